use std::time::Duration;

use babelqueue_transport::QueueName;
use babelqueue_transport::support::MAX_DURATION;

use crate::Error;

/// How [`Operator::redrive`](crate::Operator::redrive) replays.
#[derive(Clone, Debug)]
#[must_use]
pub struct RedriveOptions {
    pub(super) dry_run: bool,
    pub(super) rate: Option<f64>,
    pub(super) destination: Option<QueueName>,
    pub(super) bypass: bool,
    pub(super) canary: Option<u64>,
    pub(super) watch: Duration,
}

impl Default for RedriveOptions {
    fn default() -> Self {
        Self {
            dry_run: false,
            rate: None,
            destination: None,
            bypass: false,
            canary: None,
            watch: Duration::from_secs(30),
        }
    }
}

impl RedriveOptions {
    /// Replays everything selected, as fast as the broker takes it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only reports what would be replayed. There is then no rate and no canary.
    pub fn with_dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Replays at most this many a second.
    pub fn with_rate(self, per_second: f64) -> Self {
        Self {
            rate: Some(per_second),
            ..self
        }
    }

    /// Replays to this queue. Otherwise a message goes to its `original_queue`, else its `meta.queue`,
    /// else the queue whose dead letter it is.
    pub fn with_destination(self, queue: QueueName) -> Self {
        Self {
            destination: Some(queue),
            ..self
        }
    }

    /// Adds the header `bq-replay-bypass: 1`, which asks handlers to skip their external effects.
    pub fn with_bypass(self, bypass: bool) -> Self {
        Self { bypass, ..self }
    }

    /// Replays this many first, and the rest only if workers finish them and none dies again.
    pub fn with_canary(self, count: u64) -> Self {
        Self {
            canary: Some(count),
            ..self
        }
    }

    /// How long canaries have to finish, their retries included. The default is 30 s.
    pub fn with_watch(self, watch: Duration) -> Self {
        Self {
            watch: watch.min(MAX_DURATION),
            ..self
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let broken = if self.rate.is_some_and(|rate| rate.is_nan() || rate <= 0.0) {
            "the rate must be above zero"
        } else if self.canary == Some(0) {
            "there must be at least one canary"
        } else if self.watch.is_zero() {
            "the time to watch canaries must be above zero"
        } else {
            return Ok(());
        };
        Err(Error::Options(broken.to_owned()))
    }
}
