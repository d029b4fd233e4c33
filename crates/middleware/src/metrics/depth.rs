//! Gauges of what the broker holds.

use std::convert::Infallible;
use std::time::Duration;

use babelqueue_transport::admin::Stats;
use babelqueue_transport::{Error, QueueName, Transport};
use metrics::{Unit, describe_gauge, gauge};

const DEPTH: &str = "babelqueue_queue_depth";
const OLDEST_AGE: &str = "babelqueue_oldest_age_seconds";
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

/// Asks the broker for each queue's depth and oldest age, every `period`, until the future is dropped.
///
/// What the broker cannot tell, as during an outage, reads NaN and not its last value.
///
/// # Errors
/// At once, when a queue's name is invalid or the transport cannot count messages.
pub async fn watch_depth(
    transport: impl Transport,
    queues: impl IntoIterator<Item = impl AsRef<str>>,
    period: Duration,
) -> Result<Infallible, Error> {
    let queues = queues
        .into_iter()
        .map(|queue| QueueName::new(queue.as_ref()));
    let queues = queues.collect::<Result<Vec<_>, _>>()?;
    let admin = transport.admin();
    let admin = admin
        .ok_or_else(|| Error::unsupported("this transport cannot count a queue's messages"))?;
    describe_gauge!(DEPTH, "Messages that the broker holds, by state.");
    describe_gauge!(
        OLDEST_AGE,
        Unit::Seconds,
        "The age of the first ready message."
    );
    loop {
        for queue in &queues {
            let stats = admin.stats(queue).await.inspect_err(|error| {
                tracing::warn!(%queue, error = ?error.to_string(), "the queue's depth is unknown");
            });
            record(queue, stats.ok().as_ref());
        }
        tokio::time::sleep(period.max(SHORTEST_PERIOD)).await;
    }
}

fn record(queue: &QueueName, stats: Option<&Stats>) {
    for (state, count) in [
        ("ready", stats.map(Stats::ready)),
        ("in_flight", stats.and_then(Stats::in_flight)),
        ("delayed", stats.and_then(Stats::delayed)),
        ("dead", stats.map(Stats::dead)),
    ] {
        gauge!(DEPTH, "queue" => queue.as_str().to_owned(), "state" => state)
            .set(count.map_or(f64::NAN, |count| count as f64));
    }
    let age = stats.and_then(|stats| match stats.ready() {
        0 => Some(Duration::ZERO),
        _ => stats.oldest_age(),
    });
    gauge!(OLDEST_AGE, "queue" => queue.as_str().to_owned())
        .set(age.map_or(f64::NAN, |age| age.as_secs_f64()));
}
