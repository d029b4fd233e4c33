//! Turns each action into a delete, a change of visibility, or a copy and then a delete.

use std::time::Duration;

use babelqueue_transport::{Action, Error, ErrorKind, Receipt, Settled};

use super::lease::Lease;
use super::{Results, SqsConsumer, still_held};
use crate::api::lock;
use crate::attributes::CARRY;
use crate::parcel::{MAX_DELAY, Parcel};
use crate::received::Carry;

enum Step {
    Delete,
    Hide,
    Requeue(Parcel),
    Bury(Result<Parcel, Error>),
}

impl SqsConsumer {
    pub(super) async fn settle_batch(&self, batch: &[(Receipt, Action)]) -> Results {
        let (held, mut results) = still_held(batch.iter().map(|(receipt, _)| receipt));
        let (mut to_delete, mut to_hide) = (Vec::new(), Vec::new());
        let (mut requeued, mut buried) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
        for &(index, lease) in &held {
            match self.plan(lease, &batch[index].1) {
                Step::Delete => to_delete.push((index, lease)),
                Step::Hide => to_hide.push((index, lease)),
                Step::Requeue(copy) => requeued.extend([((index, lease), Ok(copy))]),
                Step::Bury(record) => buried.extend([((index, lease), record)]),
            }
        }

        let (copies, records) = tokio::join!(
            self.api.send(&self.queue, requeued.1),
            self.api.send(&self.dead_letters, buried.1),
        );
        let sent = requeued
            .0
            .into_iter()
            .zip(copies)
            .chain(buried.0.into_iter().zip(records));
        for ((index, lease), stored) in sent {
            let is_dead_letter = matches!(batch[index].1, Action::DeadLetter { .. });
            match stored {
                Ok(()) => {
                    lease.mark_copied();
                    to_delete.push((index, lease));
                }
                // A worker that may not send to its own queue can still put a message back.
                Err(error) if error.is_permanent() && !is_dead_letter => {
                    if error.kind() == ErrorKind::Configuration {
                        tracing::warn!(error = ?error.to_string(), "no copy could be sent, so a release counts as an attempt");
                    }
                    to_hide.push((index, lease));
                }
                Err(error) => results[index] = Err(error),
            }
        }

        let handles = to_delete
            .iter()
            .map(|(_, lease)| lease.message.handle.as_str());
        let deleted = self.api.delete(&self.queue, handles.collect()).await;
        for ((index, lease), reply) in to_delete.into_iter().zip(deleted) {
            results[index] = lease.judge(reply);
        }
        let changes = to_hide
            .into_iter()
            .map(|(index, lease)| (index, lease, self.hiding_time(lease, &batch[index].1)));
        self.hide(&changes.collect::<Vec<_>>(), &mut results).await;

        for (index, lease) in held {
            if matches!(results[index], Ok(Settled::Done)) {
                self.conclude(lease, &batch[index].1);
            }
        }
        results
    }

    fn plan(&self, lease: &Lease, action: &Action) -> Step {
        let delay = delay_of(action);
        let requeue = |body: &[u8], receives| {
            self.copy(lease, body, receives, delay)
                .map_or(Step::Hide, Step::Requeue)
        };
        match action {
            _ if lease.is_copied() => Step::Delete,
            Action::Ack => Step::Delete,
            Action::DeadLetter { body } => Step::Bury(self.record(lease, body)),
            // A copy would go behind the rest of its group.
            _ if self.queue.is_fifo() => Step::Hide,
            Action::Retry { .. } if lease.clamp(delay) >= delay => Step::Hide,
            Action::Retry { body, .. } => requeue(body, lease.receives.saturating_add(1)),
            Action::Release { .. } | Action::GiveBack => {
                requeue(&lease.message.body, lease.receives)
            }
        }
    }

    /// `None` when the message leaves no room for what its copy must carry.
    fn copy(&self, lease: &Lease, body: &[u8], receives: u64, delay: Duration) -> Option<Parcel> {
        let mut copy = Parcel::copy(&self.queue, body, &lease.message.attributes).ok()?;
        copy.delay = Some(delay.min(MAX_DELAY));
        // On a standard queue a group names the tenant of a fair queue.
        copy.group.clone_from(&lease.message.group);
        let wait = if delay > MAX_DELAY {
            delay
        } else {
            Duration::ZERO
        };
        let carry = Carry { receives, wait };
        (carry == Carry::default() || copy.add_note(CARRY, &carry.write(), self.api.options()))
            .then_some(copy)
    }

    fn record(&self, lease: &Lease, body: &[u8]) -> Result<Parcel, Error> {
        let message = &lease.message;
        let mut record = Parcel::copy(&self.dead_letters, body, &message.attributes)?;
        if self.queue.is_fifo() {
            // The id that SQS gave is new with every send, and the same when this settle is repeated.
            record.deduplication_id = Some(message.id.clone());
            record.set_apart(&message.id, message.group.as_deref(), self.api.options());
        }
        Ok(record)
    }

    fn hiding_time(&self, lease: &Lease, action: &Action) -> Duration {
        let wanted = delay_of(action);
        let time = lease.clamp(wanted);
        if time < wanted {
            tracing::warn!(
                queue = self.queue.name(),
                ?wanted,
                ?time,
                "SQS cannot hide a message that long, so it will return early"
            );
        }
        if self.queue.is_fifo() {
            // Before the request, since the very next receive may find the message.
            let mut fifo = lock(&self.fifo);
            fifo.be_cautious(time);
            if !matches!(action, Action::Retry { .. }) {
                fifo.spare(&lease.message, lease.receives);
            }
        }
        time
    }

    fn conclude(&self, lease: &Lease, action: &Action) {
        lease.end();
        if matches!(action, Action::Ack | Action::DeadLetter { .. }) {
            lock(&self.fifo).forget(&lease.message);
        }
    }
}

fn delay_of(action: &Action) -> Duration {
    match action {
        Action::Retry { delay, .. } | Action::Release { delay } => *delay,
        Action::Ack | Action::GiveBack | Action::DeadLetter { .. } => Duration::ZERO,
    }
}
