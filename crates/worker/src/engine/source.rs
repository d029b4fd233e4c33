//! The state of one queue's consumer.

use std::sync::Arc;

use babelqueue_transport::support::Pauses;
use babelqueue_transport::{Consumer, Feature, QueueName};
use tokio::time::Instant;

use super::lap::Lap;
use super::settler::Lane;
use crate::execute::Executor;

pub(super) struct Source {
    pub(super) executor: Arc<Executor>,
    pub(super) consumer: Option<Arc<dyn Consumer>>,
    pub(super) held: usize,
    /// A reserve has worked, so the set-up is right, and any later error is a fault to outlive.
    pub(super) proven: bool,
    /// The latest call failed.
    pub(super) faulted: bool,

    /// The open or the reserve that is under way.
    pub(super) ask: Option<Ask>,
    pub(super) supply: Supply,
    /// Suspects come in runs, and whatever is fetched beside one must go back. So after one, messages are
    /// fetched singly until a trusted one comes.
    pub(super) wary: bool,
    pub(super) prefetch: usize,
    pub(super) setting_prefetch: bool,
    /// No open, reserve or change of prefetch is tried before this.
    pub(super) paused_until: Option<Instant>,
    pub(super) fetch_pauses: Pauses,
    pub(super) lap: Lap,

    pub(super) acks: Lane,
    pub(super) moves: Lane,

    pub(super) extending: bool,
    pub(super) renew_from: Option<Instant>,
    pub(super) renewal_pauses: Pauses,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Ask {
    /// The slots that are set aside for its result.
    pub(super) slots: usize,
    pub(super) messages: usize,
    /// The worker has held nothing since it was made, so an empty result is conclusive.
    pub(super) idle: bool,
}

/// What the latest reserve showed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Supply {
    Flowing,
    /// It was empty, but what the worker held meanwhile may have sent more.
    Dry,
    Empty,
}

impl Source {
    pub(super) fn new(executor: Executor) -> Self {
        Self {
            // Where a give-back spends an attempt, even a restarted worker's first fetch must not need one.
            wary: !executor.capabilities.has(Feature::UncountedRelease),
            executor: Arc::new(executor),
            consumer: None,
            held: 0,
            proven: false,
            faulted: false,
            ask: None,
            supply: Supply::Flowing,
            prefetch: 0,
            setting_prefetch: false,
            paused_until: None,
            fetch_pauses: Pauses::default(),
            lap: Lap::default(),
            acks: Lane::default(),
            moves: Lane::default(),
            extending: false,
            renew_from: None,
            renewal_pauses: Pauses::default(),
        }
    }

    pub(super) fn queue(&self) -> &QueueName {
        &self.executor.queue
    }

    pub(super) fn has(&self, feature: Feature) -> bool {
        self.executor.capabilities.has(feature)
    }

    /// What is fetched ahead may have to go back. That must spend no attempt, and must not upset the order
    /// that a worker with one handler keeps.
    pub(super) fn may_fetch_ahead(&self) -> bool {
        self.has(Feature::UncountedRelease)
            && (self.executor.options.concurrency > 1 || self.has(Feature::GiveBackInPlace))
    }

    pub(super) fn pauses(&self) -> impl Iterator<Item = Instant> {
        let pauses = [
            self.paused_until,
            self.lap.resting_until,
            self.acks.paused_until,
            self.moves.paused_until,
        ];
        pauses.into_iter().flatten()
    }
}

pub(super) fn is_paused(until: Option<Instant>, now: Instant) -> bool {
    until.is_some_and(|until| until > now)
}
