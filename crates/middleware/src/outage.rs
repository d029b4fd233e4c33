//! What layers do while a store that they share is down.

use std::time::Duration;

use babelqueue_transport::Error;
use tokio::time::Instant;

use crate::deferral::{LONGEST_GUESS, OUTAGE_PACE, Turns};

/// How long a handler's slot waits for a store.
pub(crate) const STORE_PATIENCE: Duration = Duration::from_secs(2);
/// How long a store that failed is left alone.
const STORE_REST: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Outage {
    /// Set from a failure until the store's next answer.
    resting_until: Option<Instant>,
    logged_at: Option<Instant>,
    turns: Turns,
}

impl Outage {
    /// Whether the store may be asked. After a failure, one call at a time finds out whether it is back, so
    /// that a silent store ties up only one slot.
    pub(crate) fn admit(&mut self) -> bool {
        match &mut self.resting_until {
            None => true,
            Some(until) if Instant::now() < *until => false,
            Some(until) => {
                *until = Instant::now() + STORE_PATIENCE + STORE_REST;
                true
            }
        }
    }

    pub(crate) fn answered(&mut self) {
        self.resting_until = None;
    }

    pub(crate) fn failed(&mut self, store: &str, error: &Error) {
        let now = Instant::now();
        self.resting_until = Some(now + STORE_REST);
        if self.logged_at.is_none_or(|at| now - at >= STORE_REST) {
            tracing::warn!(error = ?error.to_string(), "the {store} failed, so messages are deferred");
            self.logged_at = Some(now);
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
