//! Tells whether handlers are quick enough for the worker to fetch a batch ahead.

use std::time::Duration;

use tokio::time::Instant;

const QUICK_BELOW: Duration = Duration::from_millis(50);
/// Above [`QUICK_BELOW`], so that a mean near the line does not flip the prefetch back and forth.
const SLOW_ABOVE: Duration = Duration::from_millis(100);
/// How many handlers the running mean spans, and how many must finish before it is believed.
const SAMPLES: u32 = 8;
const DISTRUST: Duration = Duration::from_secs(5);

pub(super) struct Pace {
    allowed: bool,
    quick: bool,
    mean: Duration,
    samples: u32,
    trusted_from: Instant,
}

impl Pace {
    pub(super) fn new(allowed: bool, now: Instant) -> Self {
        Self {
            allowed,
            quick: false,
            mean: Duration::ZERO,
            samples: 0,
            trusted_from: now,
        }
    }

    pub(super) fn is_quick(&self) -> bool {
        self.quick
    }

    pub(super) fn record(&mut self, handler_time: Duration, now: Instant) {
        self.samples = (self.samples + 1).min(SAMPLES);
        self.mean = (self.mean * (self.samples - 1) + handler_time) / self.samples;
        let line = if self.quick { SLOW_ABOVE } else { QUICK_BELOW };
        self.quick =
            self.allowed && self.samples == SAMPLES && self.mean < line && now >= self.trusted_from;
    }

    /// Messages were left waiting, behind handlers that the mean has not yet seen finish.
    pub(super) fn stalled(&mut self, now: Instant) {
        self.quick = false;
        self.trusted_from = now + DISTRUST;
    }
}
