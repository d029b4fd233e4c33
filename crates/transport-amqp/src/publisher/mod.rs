//! Stores messages, on a connection that does nothing else: a resource alarm blocks a connection that
//! publishes, and acknowledgements must go on.

mod confirms;
mod link;

use std::sync::Arc;
use std::time::Duration;

use babelqueue_transport::Error;

use crate::connection::{Dialer, Slot};
use crate::message::Message;
use confirms::Verdict;
use link::Link;

/// A batch goes out in rounds of at most this size, so that the client's copies of it stay small and
/// each round has a deadline of its own.
const ROUND_MESSAGES: usize = 1024;
const ROUND_BYTES: usize = 16 << 20;

/// How long a caller waits for a confirm that an alarm holds up.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    Timeout,
    /// Until the alarm or the connection ends, for a caller that would otherwise send a second copy.
    Verdict,
}

pub(crate) struct Publisher {
    dialer: Dialer,
    link: Slot<Link>,
}

impl Publisher {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            link: Slot::new(),
        }
    }

    fn timeout(&self) -> Duration {
        self.dialer.options.timeout
    }

    pub(crate) async fn connect(&self) -> Result<Arc<Link>, Error> {
        let open = || Link::open(&self.dialer);
        self.link.get(Link::is_usable, self.timeout(), open).await
    }

    pub(crate) fn is_blocked(&self) -> bool {
        let link = self.link.current();
        link.is_some_and(|link| link.connection.is_blocked())
    }

    pub(crate) async fn close(&self) {
        if let Some(link) = self.link.current() {
            link.connection.close().await;
        }
    }

    /// Stores ready-made messages in order.
    pub(crate) async fn store_all(
        &self,
        messages: &[Message],
        wait: Wait,
    ) -> Vec<Result<(), Error>> {
        self.store(messages, |message| Ok(message.clone()), wait)
            .await
    }

    /// Stores one message for each item, in order. `build` runs again for a message that must be resent,
    /// which spares the others a copy.
    pub(crate) async fn store<T: Sync>(
        &self,
        items: &[T],
        build: impl Fn(&T) -> Result<Message, Error> + Sync,
        wait: Wait,
    ) -> Vec<Result<(), Error>> {
        let mut results = Vec::with_capacity(items.len());
        while results.len() < items.len() {
            let start = results.len();
            let mut round = Vec::new();
            let mut bytes = 0;
            for item in items[start..].iter().take(ROUND_MESSAGES) {
                let message = build(item);
                bytes += message.as_ref().map_or(0, |message| message.body.len());
                round.push(message);
                if bytes >= ROUND_BYTES {
                    break;
                }
            }
            let mut verdicts = self.send(round, wait).await;

            // Its queue was deleted since the link declared it. The link now declares it again.
            let returned: Vec<_> = (0..verdicts.len())
                .filter(|&index| matches!(verdicts[index], Verdict::Returned))
                .collect();
            if !returned.is_empty() {
                let again = returned.iter().map(|index| build(&items[start + index]));
                let second = self.send(again.collect(), wait).await;
                for (index, verdict) in returned.into_iter().zip(second) {
                    verdicts[index] = verdict;
                }
            }
            results.extend(verdicts.into_iter().map(Verdict::into_result));

            // Each further round would wait out the same outage.
            if let Some(Err(cause)) = results.last()
                && !cause.is_permanent()
                && results.len() < items.len()
            {
                let unsent = Error::passing(format!("not sent, after an earlier failure: {cause}"));
                results.resize(items.len(), Err(unsent));
            }
        }
        results
    }

    async fn send(&self, round: Vec<Result<Message, Error>>, wait: Wait) -> Vec<Verdict> {
        let link = match self.connect().await {
            Ok(link) if link.connection.is_blocked() => Err(Error::passing(
                "not sent, since a memory or disk alarm on the broker blocks publishing",
            )),
            other => other,
        };
        match link {
            Ok(link) => link.send(round, wait).await,
            Err(outage) => round
                .into_iter()
                .map(|message| Verdict::Failed(message.err().unwrap_or_else(|| outage.clone())))
                .collect(),
        }
    }
}
