//! What layers do while a store that they share is down.

use std::time::Duration;

use babelqueue_transport::Error;
use tokio::time::Instant;

use crate::deferral::{LONGEST_GUESS, OUTAGE_PACE, Turns};

/// How long a handler's slot waits for a store.
pub(crate) const STORE_PATIENCE: Duration = Duration::from_secs(2);
/// How long a store that failed is left alone, so that a silent one does not tie up every slot.
const STORE_REST: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Outage {
    resting_until: Option<Instant>,
    turns: Turns,
}

impl Outage {
    /// Whether the store failed too recently to be asked.
    pub(crate) fn is_resting(&self) -> bool {
        self.resting_until
            .is_some_and(|until| Instant::now() < until)
    }

    pub(crate) fn report(&mut self, store: &str, error: &Error) {
        if !self.is_resting() {
            tracing::warn!(error = ?error.to_string(), "the {store} failed, so messages are deferred");
            self.resting_until = Some(Instant::now() + STORE_REST);
        }
    }

    /// The delay of a message that needs the store.
    pub(crate) fn book(&mut self) -> Duration {
        self.turns.book(STORE_REST, OUTAGE_PACE, LONGEST_GUESS)
    }
}

/// Gives a store's call [`STORE_PATIENCE`] to answer.
pub(crate) async fn patiently<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(STORE_PATIENCE, call)
        .await
        .unwrap_or_else(|_| {
            Err(Error::unknown_outcome(format_args!(
                "no answer within {STORE_PATIENCE:?}"
            )))
        })
}
