//! Keeps released messages from becoming a hot loop.
//!
//! A message with an unknown URN goes straight to the back of its queue. A delay would hide it from the
//! workers that it is meant for. So the worker notices when it has been round the whole queue and found
//! nothing of its own, and then rests.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

const REST: Duration = Duration::from_millis(500);

/// Brent's cycle detection: the mark moves on after 1, 2, 4… releases, so a peer taking the marked message
/// only postpones the finding.
#[derive(Default)]
pub(super) struct Lap {
    mark: Option<Bytes>,
    since_mark: u64,
    span: u64,
    resting_until: Option<Instant>,
}

impl Lap {
    pub(super) fn passed_on(&mut self, body: &Bytes, now: Instant) {
        self.since_mark += 1;
        if self.mark.as_ref() == Some(body) {
            self.resting_until = Some(now + REST);
            self.since_mark = 0;
        } else if self.since_mark > self.span {
            self.mark = Some(body.clone());
            self.span = self.since_mark.saturating_mul(2);
            self.since_mark = 0;
        }
    }

    pub(super) fn found_work(&mut self) {
        if self.mark.is_some() {
            *self = Self::default();
        }
    }

    /// Set once a whole lap has held nothing for this worker.
    pub(super) fn resting_until(&self) -> Option<Instant> {
        self.resting_until
    }
}
