//! Delays that the broker completes by itself.
//!
//! Each queue has a ladder of helper queues whose fixed lifetimes double from rung to rung. A delay is a
//! sum of rungs, and its routing key has one word for each rung: `1` to wait there, `0` to pass. Since
//! all messages on a rung wait equally long, none is stuck behind another.
//!
//! ```text
//! exchange 2 ─0→ exchange 1 ─0→ exchange 0 ─0→ exit → the queue
//!     └1→ 1 s ──────┘ └1→ 500 ms ──┘ └1→ 250 ms ─┘
//! ```
//!
//! The exit names the queue in its arguments, so nothing is bound to the queue itself and a peer may
//! delete and declare it again.

use std::time::Duration;

use babelqueue_transport::support::MAX_DURATION;
use babelqueue_transport::{Error, QueueName};
use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::connection::Connection;
use crate::queues::{declare_on, wire_name};

const STEP_MS: u64 = 250;
/// Also the margin that keeps the broker's whole milliseconds from making a message early.
const EXIT_MS: u64 = 10;
/// The broker refuses a lifetime over ten years, so the rungs above this one are no longer than it.
const LONGEST_RUNG: u32 = 30;
/// Enough for [`MAX_DURATION`].
pub(crate) const RUNGS: u32 = 42;
/// A delay is rounded up to this many binary digits, which bounds its hops and adds under 1%.
const PRECISION: u32 = 8;

/// The rungs on which a message waits, one bit for each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path(u64);

impl Path {
    /// `None` when there is nothing to wait for.
    pub(crate) fn new(delay: Duration) -> Option<Self> {
        if delay.is_zero() {
            return None;
        }
        let step = Duration::from_millis(STEP_MS).as_nanos();
        let steps = delay.min(MAX_DURATION).as_nanos().div_ceil(step) as u64;
        let steps = steps.next_multiple_of(1 << steps.ilog2().saturating_sub(PRECISION - 1));
        let longest_rungs = (1 << (steps >> LONGEST_RUNG)) - 1;
        let rest = steps % (1 << LONGEST_RUNG);
        Some(Self(longest_rungs << LONGEST_RUNG | rest))
    }

    fn height(self) -> u32 {
        self.0.ilog2() + 1
    }

    /// How many rungs must exist before it is used: its own, and a spare one above them.
    ///
    /// The broker confirms messages to a new quorum queue up to a second before it writes down that
    /// queue's name, and if it is killed in between, they are gone. Creating another quorum queue makes
    /// it write the earlier names at once. So the newest rung never takes a message.
    pub(crate) fn rungs_needed(self) -> u32 {
        self.height() + 1
    }

    /// The exchange and the routing key to publish with.
    pub(crate) fn address(self, queue: &QueueName) -> (ShortString, ShortString) {
        let words: Vec<_> = (0..self.height())
            .map(|rung| if self.0 >> rung & 1 == 1 { "1" } else { "0" })
            .collect();
        (
            wire_name(&rung_name(queue, self.height() - 1)),
            ShortString::truncated(words.join(".")),
        )
    }
}

fn lifetime_ms(rung: u32) -> u64 {
    STEP_MS << rung.min(LONGEST_RUNG)
}

/// The name of a rung's queue, and of its exchange.
pub(crate) fn rung_name(queue: &QueueName, rung: u32) -> QueueName {
    helper_name(queue, &format!("{rung:02}"))
}

pub(crate) fn exit_name(queue: &QueueName) -> QueueName {
    helper_name(queue, "due")
}

fn helper_name(queue: &QueueName, part: &str) -> QueueName {
    QueueName::new(&format!("{queue}.bq-delay.{part}")).unwrap_or_else(|_| {
        // FNV-1a, because the name must be the same in every build.
        let bytes = queue.as_str().bytes();
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        let start: String = queue.as_str().chars().take(50).collect();
        QueueName::new(&format!("{start}~{hash:016x}.bq-delay.{part}"))
            .expect("at most 230 printable bytes")
    })
}

/// Declares a rung, given that all below it exist.
pub(crate) async fn declare_rung(
    connection: &Connection,
    queue: &QueueName,
    rung: u32,
) -> Result<(), Error> {
    let channel = connection.channel().await?;
    let (name, exit) = (rung_name(queue, rung), exit_name(queue));
    let below = rung.checked_sub(1).map(|below| rung_name(queue, below));
    let here = || wire_name(&name);
    let word_is = |word| ShortString::truncated(format!("{}{word}.#", "*.".repeat(rung as usize)));
    let bind_queue = |target, word| {
        let (options, arguments) = Default::default();
        connection.ask(channel.queue_bind(
            wire_name(target),
            here(),
            word_is(word),
            options,
            arguments,
        ))
    };

    let durable = ExchangeDeclareOptions {
        durable: true,
        ..ExchangeDeclareOptions::default()
    };
    let exchange =
        channel.exchange_declare(here(), ExchangeKind::Topic, durable, FieldTable::default());
    connection.ask(exchange).await?;
    let next = match &below {
        Some(below) => {
            let (options, arguments) = Default::default();
            let pass =
                channel.exchange_bind(wire_name(below), here(), word_is('0'), options, arguments);
            connection.ask(pass).await?;
            Next::Exchange(below)
        }
        None => {
            let arguments = waiting(EXIT_MS, Next::Queue(queue));
            connection
                .ask(declare_on(&channel, &exit, arguments))
                .await?;
            bind_queue(&exit, '0').await?;
            Next::Queue(&exit)
        }
    };
    let arguments = waiting(lifetime_ms(rung), next);
    connection
        .ask(declare_on(&channel, &name, arguments))
        .await?;
    bind_queue(&name, '1').await
}

/// Where a message goes when its wait is over.
enum Next<'a> {
    Exchange(&'a QueueName),
    Queue(&'a QueueName),
}

/// The arguments of a helper queue. Only a quorum queue with this strategy and overflow keeps an expired
/// message until the next queue has confirmed it.
fn waiting(lifetime_ms: u64, next: Next<'_>) -> FieldTable {
    let text = |text: &str| AMQPValue::LongString(text.into());
    let mut arguments = FieldTable::default();
    arguments
        .insert("x-queue-type".into(), text("quorum"))
        .insert("x-dead-letter-strategy".into(), text("at-least-once"))
        .insert("x-overflow".into(), text("reject-publish"))
        .insert(
            "x-message-ttl".into(),
            AMQPValue::LongLongInt(lifetime_ms as i64),
        );
    match next {
        Next::Exchange(name) => {
            arguments.insert("x-dead-letter-exchange".into(), text(name.as_str()))
        }
        Next::Queue(name) => arguments
            .insert("x-dead-letter-exchange".into(), text(""))
            .insert("x-dead-letter-routing-key".into(), text(name.as_str())),
    };
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_never_shorter_than_its_delay_and_longer_by_a_step_or_a_hundredth() {
        assert!(Path::new(Duration::ZERO).is_none());
        let delays = std::iter::successors(Some(Duration::from_nanos(1)), |delay| {
            delay.checked_add(*delay / 97 + Duration::from_nanos(1))
        });
        for delay in delays.chain([Duration::from_secs(1), MAX_DURATION, Duration::MAX]) {
            let path = Path::new(delay).unwrap();
            assert!(path.height() <= RUNGS, "{delay:?}");
            let rungs = (0..RUNGS).filter(|rung| path.0 >> rung & 1 == 1);
            let wait = Duration::from_millis(rungs.map(lifetime_ms).sum());
            let delay = delay.min(MAX_DURATION);
            let slack = (delay / 100).max(Duration::from_millis(STEP_MS));
            assert!(
                (delay..=delay + slack).contains(&wait),
                "{delay:?} waits {wait:?}"
            );
        }
    }

    #[test]
    fn long_queue_names_get_distinct_helpers_that_fit() {
        let name = |last| QueueName::new(&format!("{}{last}", "𝄞".repeat(63))).unwrap();
        assert_ne!(exit_name(&name('a')), exit_name(&name('b')));
        assert_ne!(rung_name(&name('a'), 1), rung_name(&name('a'), 2));
    }
}
