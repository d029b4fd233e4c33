//! Delays that bring deferred messages back one after another.
//!
//! With one fixed delay, a whole backlog would return at once and be deferred again, for as long as the
//! cause lasts.

use std::time::Duration;

use babelqueue_transport::support::MAX_DURATION;
use tokio::time::Instant;

/// The gap between returns while nothing can run at all.
pub(crate) const OUTAGE_PACE: Duration = Duration::from_millis(5);
/// How far ahead a turn is booked when the pace is only a guess.
pub(crate) const LONGEST_GUESS: Duration = Duration::from_secs(300);

/// The latest turn that has been booked.
#[derive(Debug, Default)]
pub(crate) struct Turns(Option<Instant>);

impl Turns {
    /// Books the turn that is `pace` after the latest and no sooner than `at_least`, and returns the time
    /// until it.
    pub(crate) fn book(
        &mut self,
        at_least: Duration,
        pace: Duration,
        longest: Duration,
    ) -> Duration {
        let now = Instant::now();
        let after_latest = self.0.map_or(Duration::ZERO, |latest| {
            (latest + pace.min(MAX_DURATION)).saturating_duration_since(now)
        });
        let at_least = at_least.min(MAX_DURATION);
        if after_latest > at_least.max(longest) {
            return overflow(at_least, longest);
        }
        let delay = after_latest.max(at_least);
        self.0 = Some(now + delay);
        delay
    }
}

/// The delay of a message for which no turn is left within `longest`.
pub(crate) fn overflow(at_least: Duration, longest: Duration) -> Duration {
    at_least.max(longest.mul_f64(0.5 + fastrand::f64() / 2.0))
}
