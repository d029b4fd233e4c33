//! Sends whatever has finished as one batch, with no timer, and repeats a settle until it is answered.

use std::time::Duration;

use babelqueue_routing::{Ending, Event, Settlement};
use babelqueue_transport::support::Pauses;
use babelqueue_transport::{Action, Error, ErrorKind, Settled};
use tokio::time::Instant;
use tracing::{error, warn};

use super::held::{Held, Key, Stage};
use super::running::group_of;
use super::source::{Source, is_paused};
use super::{Engine, Reply, answers};
use crate::execute::Verdict;

/// How long a message stays away when the broker will not store its retry or its dead letter.
const REFUSED_REST: Duration = Duration::from_secs(30);

/// Acknowledgements have a lane of their own, so that they go on while a full broker stores nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LaneKind {
    Acks,
    Moves,
}

/// Verdicts that wait for the broker.
#[derive(Default)]
pub(super) struct Lane {
    queued: Vec<Key>,
    /// How many have been sent and not yet answered.
    under_way: usize,
    pauses: Pauses,
    /// Set from a failure until the next success.
    pub(super) paused_until: Option<Instant>,
}

impl Source {
    /// How many held messages the broker will have let go of before it sees a call that is made now.
    pub(super) fn leaving(&self) -> usize {
        if self.executor.capabilities.is_pipelined() && self.acks.paused_until.is_none() {
            (self.acks.under_way).min(self.executor.options.concurrency.saturating_mul(2))
        } else {
            0
        }
    }

    fn lane(&mut self, kind: LaneKind) -> &mut Lane {
        match kind {
            LaneKind::Acks => &mut self.acks,
            LaneKind::Moves => &mut self.moves,
        }
    }
}

impl Engine {
    /// Queues a message to be settled as `verdict` says.
    pub(super) fn conclude(&mut self, key: Key, verdict: Verdict) {
        let Some(held) = self.held.get_mut(key) else {
            return;
        };
        let kind = if verdict.action == Action::Ack {
            LaneKind::Acks
        } else {
            LaneKind::Moves
        };
        self.sources[held.source].lane(kind).queued.push(key);
        held.stage = Stage::Settling {
            verdict,
            sent: false,
        };
    }

    pub(super) fn settle(&mut self) {
        let is_rested =
            |(until, _): &mut (Instant, Key)| *until <= self.now || self.stopping.is_some();
        for (_, key) in self.resting.extract_if(.., is_rested) {
            if let Some(held) = self.held.get(key) {
                self.sources[held.source].moves.queued.push(key);
            }
        }
        for index in 0..self.sources.len() {
            self.send_lane(index, LaneKind::Acks);
            // On SQS a renewal that landed after a retry would overwrite its back-off.
            if !self.sources[index].extending {
                self.send_lane(index, LaneKind::Moves);
            }
        }
    }

    fn send_lane(&mut self, index: usize, kind: LaneKind) {
        let source = &mut self.sources[index];
        // One batch at a time makes large batches. But a pipeline would idle while a large one waited.
        let follows = kind == LaneKind::Acks
            && source.leaving() > 0
            && source.acks.queued.len() >= self.options.concurrency.div_ceil(2);
        let lane = source.lane(kind);
        let is_busy = lane.under_way > 0 && !follows;
        if lane.queued.is_empty() || is_busy || is_paused(lane.paused_until, self.now) {
            return;
        }
        let Some(consumer) = source.consumer.clone() else {
            return;
        };
        let lane = source.lane(kind);
        let mut keys = std::mem::take(&mut lane.queued);
        let mut batch = Vec::with_capacity(keys.len());
        keys.retain(|key| {
            let Some(Held {
                delivery,
                stage: Stage::Settling { verdict, sent },
                ..
            }) = self.held.get_mut(*key)
            else {
                return false;
            };
            *sent = true;
            batch.push((delivery.receipt().clone(), verdict.action.clone()));
            true
        });
        self.sources[index].lane(kind).under_way += keys.len();
        self.call(index, async move {
            Reply::Settled(kind, keys, consumer.settle(batch).await)
        });
    }

    pub(super) fn on_settled(
        &mut self,
        index: usize,
        kind: LaneKind,
        keys: Vec<Key>,
        results: Vec<Result<Settled, Error>>,
    ) {
        self.sources[index].lane(kind).under_way -= keys.len();
        let mut again = Vec::new();
        let mut fault = None;
        for (key, result) in answers(keys, results) {
            match result {
                Ok(settled) => self.let_go(key, Some(settled)),
                Err(error) => {
                    if self.plan_repeat(key, &error) {
                        again.push(key);
                        fault = Some(error);
                    }
                }
            }
        }

        let lane = self.sources[index].lane(kind);
        if let Some(error) = fault {
            again.append(&mut lane.queued);
            lane.queued = again;
            lane.paused_until = Some(self.now + lane.pauses.after_failure());
            self.report_fault(index, "settling", &error);
        } else if lane.pauses.after_success() {
            lane.paused_until = None;
            self.report_contact(index);
        }
        self.report_in_flight(index);
    }

    /// Decides what follows a failed settle, and returns whether the message goes back into its lane.
    fn plan_repeat(&mut self, key: Key, error: &Error) -> bool {
        let Some(Held {
            source,
            delivery,
            stage: Stage::Settling { verdict, sent },
            ..
        }) = self.held.get_mut(key)
        else {
            return false;
        };
        *sent = false;
        if !error.is_permanent() {
            return true;
        }
        let queue = self.sources[*source].queue();
        let mendable = error.kind() == ErrorKind::Configuration;
        let error = error.to_string();
        // Without its delay, a retry still counts and a release still lets others by. So the worker waits instead.
        if let Action::Retry { delay, .. } | Action::Release { delay } = &mut verdict.action
            && !delay.is_zero()
        {
            error!(%queue, ?error, "the broker will not delay a message; holding it for up to {REFUSED_REST:?}");
            self.resting
                .push((self.now + std::mem::take(delay).min(REFUSED_REST), key));
            return false;
        }
        match &verdict.action {
            // The bare body was stored once, so it may fit where its record does not.
            Action::DeadLetter { body } if !mendable && body != delivery.body() => {
                verdict.action = Action::DeadLetter {
                    body: delivery.body().clone(),
                };
            }
            // Holding it until someone mends the broker would end with every slot taken.
            Action::DeadLetter { .. } | Action::Retry { .. } => {
                error!(%queue, ?error, "the broker will not store a retry or a dead letter; releasing the message");
                verdict.action = Action::Release {
                    delay: REFUSED_REST,
                };
                verdict.ending = Ending::Released;
            }
            Action::Release { .. } => verdict.action = Action::GiveBack,
            Action::Ack | Action::GiveBack if mendable => {}
            Action::Ack | Action::GiveBack => {
                error!(%queue, ?error, "the broker will not settle a message; it returns when its lease ends");
                self.let_go(key, None);
                return false;
            }
        }
        true
    }

    fn let_go(&mut self, key: Key, settled: Option<Settled>) {
        let Some(held) = self.held.remove(key) else {
            return;
        };
        let Stage::Settling { verdict, .. } = &held.stage else {
            return;
        };
        self.end_isolation_of(key);
        let source = &mut self.sources[held.source];
        source.held -= 1;
        let queue = source.queue().as_str();

        if settled == Some(Settled::Done) {
            self.tally.add(verdict.ending);
            let mut settlement = Settlement::new(queue, verdict.ending);
            if let Some((message, handler_time)) = &verdict.run {
                settlement = settlement.with_run(message, *handler_time);
            }
            self.dispatcher.notify(&Event::Settled(settlement));
        } else {
            self.tally.lost_leases += 1;
            warn!(
                queue,
                "a lease was lost before its message was settled, so the message may run again"
            );
            self.dispatcher.notify(&Event::LeaseLost { queue });
        }

        let left_queue = settled == Some(Settled::Done)
            && matches!(verdict.action, Action::Ack | Action::DeadLetter { .. });
        if let Some(group) = group_of(&held).filter(|_| !left_queue) {
            self.give_back_waiting(|follower| group_of(follower).as_ref() == Some(&group));
        }
        if self.options.stop_when_empty && self.held.is_empty() {
            // The look that can end the run need not wait for its turn.
            self.sources
                .iter_mut()
                .filter(|source| !source.faulted)
                .for_each(|source| source.paused_until = None);
        }
    }
}
