//! Ends and renews leases.

use std::time::Duration;

use babelqueue_transport::{Action, Error, Settled};
use bytes::Bytes;

use crate::consumer::Queue;
use crate::lease::Lease;
use crate::pieces::Piecewise;
use crate::{batch, errors, frame, padding, scripts};

type Results = Vec<Result<Settled, Error>>;

const ACK: &str = "ack";
const GIVE_BACK: &str = "give_back";
/// Checking a run takes three commands.
const SHORTEST_RUN: usize = 5;

/// An action in the terms of `settle.lua`.
pub(crate) struct Step<'a> {
    lease: &'a Lease,
    action: &'static str,
    delay: Duration,
    value: Bytes,
}

impl<'a> Step<'a> {
    pub(crate) fn new(lease: &'a Lease, action: &Action) -> Self {
        let framed = |body| frame::wrap(body, &lease.headers).unwrap_or_else(|| body.clone());
        let (action, delay, value) = match action {
            Action::Ack => (ACK, Duration::ZERO, Bytes::new()),
            Action::Retry { body, delay, .. } => ("retry", *delay, framed(body)),
            Action::Release { delay } => ("release", *delay, lease.stored.clone()),
            Action::GiveBack => (GIVE_BACK, Duration::ZERO, lease.stored.clone()),
            Action::DeadLetter { body } => ("dead", Duration::ZERO, framed(body)),
        };
        Self {
            lease,
            action,
            delay,
            value,
        }
    }

    fn size(&self) -> usize {
        self.lease.member.len() + self.value.len()
    }
}

impl Queue {
    pub(crate) async fn settle(
        &self,
        steps: impl Iterator<Item = Result<Step<'_>, Error>>,
    ) -> Results {
        let (mut results, mut steps) = split(steps);
        steps.sort_by_key(|(_, step)| match step.action {
            ACK => (0, step.lease.order),
            // Each goes to the head, so the newest must go first.
            GIVE_BACK => (2, u64::MAX - step.lease.order),
            _ => (1, 0),
        });
        let script = if self.keys.is_laravel() {
            &scripts::LARAVEL_SETTLE
        } else {
            &scripts::LIST_SETTLE
        };
        let mut failure = None;
        for (chunk, bytes) in batch::chunks(&steps, |(_, step)| step.size()) {
            let only_acks = chunk.iter().all(|(_, step)| step.action == ACK);
            let mut call = Piecewise::new(self, script, chunk.len(), bytes);
            if only_acks {
                call.script.arg(self.runs(chunk)).arg("acks");
            } else {
                call.script.arg(padding::stem()).arg("mixed");
            }
            for (_, step) in chunk {
                call.body(&step.lease.member);
                if !only_acks {
                    call.script.arg(step.action).duration(step.delay);
                    call.body(&step.value);
                }
            }
            let misses: Result<Vec<(usize, String)>, _> = match &failure {
                None => call.run().await,
                Some(error) => Err(batch::not_sent(error)),
            };
            failure = record(&mut results, chunk, misses);
        }
        results
    }

    /// The runs among `acks` that are long enough for `settle.lua` to check by their ends.
    fn runs(&self, acks: &[(usize, Step<'_>)]) -> String {
        let (mut runs, mut first) = (String::new(), 0);
        // Laravel's members start with their bodies, so they sort in any order.
        if !self.keys.is_laravel() {
            for run in acks.chunk_by(|(_, one), (_, next)| next.lease.follows(one.lease)) {
                if run.len() >= SHORTEST_RUN {
                    runs += &format!("{first}-{} ", first + run.len() - 1);
                }
                first += run.len();
            }
        }
        runs
    }

    pub(crate) async fn extend(
        &self,
        leases: impl Iterator<Item = Result<&Lease, Error>>,
    ) -> Results {
        let (mut results, leases) = split(leases);
        let mut failure = None;
        for (chunk, bytes) in batch::chunks(&leases, |(_, lease)| lease.member.len()) {
            let mut call = Piecewise::new(self, &scripts::EXTEND, chunk.len(), bytes);
            call.script.duration(self.lease);
            for (_, lease) in chunk {
                call.body(&lease.member);
            }
            let lost: Result<Vec<usize>, _> = match &failure {
                None => call.run().await,
                Some(error) => Err(batch::not_sent(error)),
            };
            let misses = lost.map(|lost| lost.into_iter().map(|at| (at, String::new())).collect());
            failure = record(&mut results, chunk, misses);
        }
        results
    }
}

/// A result for each item that assumes success, and the valid items with their indexes.
fn split<T>(items: impl Iterator<Item = Result<T, Error>>) -> (Results, Vec<(usize, T)>) {
    let mut valid = Vec::with_capacity(items.size_hint().0);
    let results = items.enumerate().map(|(index, item)| {
        valid.push((index, item?));
        Ok(Settled::Done)
    });
    (results.collect(), valid)
}

/// Notes the items of a call that did not succeed, and returns the error if the call itself failed.
fn record<T>(
    results: &mut Results,
    chunk: &[(usize, T)],
    misses: Result<Vec<(usize, String)>, Error>,
) -> Option<Error> {
    match &misses {
        Ok(misses) => {
            for (position, cause) in misses {
                if let Some((index, _)) = chunk.get(*position) {
                    results[*index] = match cause.as_str() {
                        "" => Ok(Settled::LeaseLost),
                        cause => Err(errors::from_text(cause)),
                    };
                }
            }
        }
        Err(error) => {
            for (index, _) in chunk {
                results[*index] = Err(error.clone());
            }
        }
    }
    misses.err()
}
