//! Where claims and finished keys are kept.

use std::time::Duration;

use async_trait::async_trait;
use babelqueue_transport::Error;

/// What [`IdempotencyStore::claim`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// The key is the caller's.
    Acquired,
    /// Another token holds it.
    Held,
    /// Its work is done.
    Done,
}

/// A record of keys. A `token` stands for one delivery, and no other delivery has the same.
///
/// Each call must have a deadline, and be safe to repeat after an error. Calls come from a thread of the
/// layer's own, so that handlers which block theirs cannot cost a claim: open connections on first use,
/// and share none with handlers.
#[async_trait]
pub trait IdempotencyStore: Send + Sync + 'static {
    /// Atomically claims `key` for `ttl`, unless it is done or another token holds it. If `token`
    /// holds it already, the claim lasts `ttl` from now: this is how it is renewed.
    async fn claim(&self, key: &str, token: &str, ttl: Duration) -> Result<Claim, Error>;

    /// Records `key` as done for `retention`.
    async fn complete(&self, key: &str, token: &str, retention: Duration) -> Result<(), Error>;

    /// Frees `key`, if `token` holds it.
    async fn release(&self, key: &str, token: &str) -> Result<(), Error>;

    /// Removes the record that `key` is done.
    async fn forget(&self, key: &str) -> Result<(), Error>;

    /// Whether it lives in this process. On a current-thread runtime it is then called from that
    /// runtime, so a test can pause time.
    fn is_in_process(&self) -> bool {
        false
    }
}
