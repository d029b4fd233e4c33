//! Waiting on conditions rather than on the clock.

use std::time::{Duration, Instant};

/// How long a test waits before it fails. Generous, because only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Waits until `condition` holds, and panics with `what` after [`PATIENCE`].
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut condition: impl FnMut() -> F) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, polling).await;
    assert!(outcome.is_ok(), "timed out waiting until {what}");
}

/// The blocking form of [`eventually`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}
