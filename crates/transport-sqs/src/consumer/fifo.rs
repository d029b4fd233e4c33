//! Spares the attempts of FIFO messages that were received but never run.
//!
//! A FIFO message can return to its queue only by visibility, so SQS counts a receive each time the
//! message ahead of it fails. This takes such receives off the count, and avoids making more of them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::received::Received;

/// How long receives stay single after a failed message is due again.
const CAUTION: Duration = Duration::from_secs(30);
/// Messages that other workers finish are never forgotten one by one.
const MAX_REMEMBERED: usize = 20_000;

#[derive(Default)]
pub(super) struct Fifo {
    /// By message id, how many of its receives were no attempt.
    unrun: HashMap<String, u64>,
    single_until: Option<Instant>,
}

impl Fifo {
    /// Whether a group may be stuck behind a failing message, whose followers a batch would take again.
    pub(super) fn wants_single_receives(&self) -> bool {
        self.single_until
            .is_some_and(|until| Instant::now() < until)
    }

    /// The earlier attempts of each message of one receive.
    pub(super) fn count(&mut self, messages: &[Received]) -> Vec<u64> {
        let mut groups = HashSet::new();
        let count = |message: &Received| {
            let is_follower = !groups.insert(message.group.clone());
            if message.earlier_receives == 0 {
                return 0;
            }
            // No worker has run a message whose predecessor is still in the queue.
            if is_follower {
                *self.unrun(&message.id) = message.earlier_receives;
            }
            let unrun = self.unrun.get(&message.id).copied().unwrap_or(0);
            message.earlier_receives.saturating_sub(unrun)
        };
        messages.iter().map(count).collect()
    }

    /// Notes that a message is about to return to its queue for `delay`.
    pub(super) fn be_cautious(&mut self, delay: Duration) {
        self.single_until = self
            .single_until
            .max(Some(Instant::now() + delay + CAUTION));
    }

    /// Notes that a message went back with only `receives` of its receives counting.
    pub(super) fn spare(&mut self, message: &Received, receives: u64) {
        *self.unrun(&message.id) = message
            .earlier_receives
            .saturating_add(1)
            .saturating_sub(receives);
    }

    pub(super) fn forget(&mut self, message: &Received) {
        self.unrun.remove(&message.id);
    }

    fn unrun(&mut self, id: &str) -> &mut u64 {
        if self.unrun.len() >= MAX_REMEMBERED {
            self.unrun.clear();
        }
        self.unrun.entry(id.to_owned()).or_default()
    }
}
