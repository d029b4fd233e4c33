//! Renews the lease of everything held, and gives back what has waited too long for a slot.

use std::time::Duration;

use babelqueue_routing::Event;
use babelqueue_transport::{Error, Feature, Settled};
use tokio::time::Instant;

use super::held::{Held, Key, Stage};
use super::source::is_paused;
use super::{Engine, Reply, answers};

const IDLE_ROUND: Duration = Duration::from_secs(1);
const BUSY_ROUND: Duration = Duration::from_millis(250);
/// Even a long lease is renewed this often, so that a handler soon learns if it is gone.
const LONGEST_RENEWAL: Duration = Duration::from_secs(10);
/// A message that has waited this long for a slot is better off with another worker.
const STALE: Duration = Duration::from_millis(500);

impl Engine {
    pub(super) fn keep_at(&self) -> Instant {
        self.kept_at
            + if self.held.is_empty() {
                IDLE_ROUND
            } else {
                BUSY_ROUND.min(self.options.lease / 8)
            }
    }

    pub(super) fn keep(&mut self) {
        if self.now < self.keep_at() {
            return;
        }
        self.kept_at = self.now;
        self.dispatcher.notify(&Event::Heartbeat);
        self.check_memory();
        for index in 0..self.sources.len() {
            self.flag_lapsed(index);
            self.renew(index);
        }

        // A suspect waits on purpose, and a group's messages wait for each other.
        let now = self.now;
        let is_stale =
            |held: &Held| now - held.fetched_at >= STALE && held.delivery.group().is_none();
        if self.isolation.suspect.is_none() && self.give_back_waiting(is_stale) {
            self.pace.stalled(now);
        }
    }

    /// Tells handlers whose lease has run out unrenewed. Renewal goes on, since it may not be too late.
    fn flag_lapsed(&self, index: usize) {
        if !self.sources[index].has(Feature::LeaseExpiry) {
            return;
        }
        for (_, held) in self.held.iter().filter(|(_, held)| held.source == index) {
            if held
                .renewed_at
                .is_some_and(|at| self.now - at > self.options.lease)
            {
                held.lease.lose();
            }
        }
    }

    fn renew(&mut self, index: usize) {
        let source = &self.sources[index];
        let is_free = !source.extending && !is_paused(source.renew_from, self.now);
        let Some(consumer) = source.consumer.clone().filter(|_| is_free) else {
            return;
        };
        let is_older = |held: &Held, age| {
            let being_settled = matches!(held.stage, Stage::Settling { sent: true, .. });
            held.source == index
                && !being_settled
                && held.renewed_at.is_some_and(|at| self.now - at >= age)
        };
        let period = LONGEST_RENEWAL.min(self.options.lease / 4);
        if !self.held.iter().any(|(_, held)| is_older(held, period)) {
            return;
        }
        // Those that are half due come along, so that renewals gather into few calls.
        let keys = self.held.keys_where(|held| is_older(held, period / 2));
        let receipts: Vec<_> = keys
            .iter()
            .filter_map(|key| Some(self.held.get(*key)?.delivery.receipt().clone()))
            .collect();
        let asked_at = self.now;
        self.sources[index].extending = true;
        self.call(index, async move {
            Reply::Extended(asked_at, keys, consumer.extend(&receipts).await)
        });
    }

    pub(super) fn on_extended(
        &mut self,
        index: usize,
        asked_at: Instant,
        keys: Vec<Key>,
        results: Vec<Result<Settled, Error>>,
    ) {
        self.sources[index].extending = false;
        let mut fault = None;
        for (key, result) in answers(keys, results) {
            let Some(held) = self.held.get_mut(key) else {
                continue;
            };
            match result {
                Ok(Settled::Done) => {
                    held.renewed_at = Some(asked_at);
                }
                Ok(Settled::LeaseLost) => {
                    held.renewed_at = None;
                    held.lease.lose();
                }
                Err(error) => fault = Some(error),
            }
        }
        let source = &mut self.sources[index];
        match fault {
            Some(error) => {
                // Never so long a pause that a broker which is back in time finds the leases gone.
                let pause = source
                    .renewal_pauses
                    .after_failure()
                    .min(self.options.lease / 8);
                source.renew_from = Some(self.now + pause);
                self.report_fault(index, "renewing leases", &error);
            }
            None if source.renewal_pauses.after_success() => self.report_contact(index),
            None => {}
        }
    }
}
