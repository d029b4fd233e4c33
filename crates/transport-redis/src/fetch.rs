//! Takes messages off the ready list, and mends a reserve whose reply was lost.

use std::time::Duration;

use babelqueue_transport::{Action, Delivery, Demand, Error};
use bytes::Bytes;
use redis::Value;
use tokio::time::Instant;

use crate::consumer::Queue;
use crate::lease::{self, Lease};
use crate::settle::Step;
use crate::{batch, padding, pieces, scripts};

/// How often an idle consumer looks for delayed messages that others have added. Nothing announces them.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

pub(crate) enum Fetched {
    Messages(Vec<Delivery>),
    /// Unless a message is pushed, there is no need to ask again for this long.
    NothingFor(Duration),
}

pub(crate) struct Fetcher {
    calls: u64,
    /// The last call whose messages arrived. The server gives back those of any other.
    received: u64,
    delivered: u64,
    /// Leases that may exist, but that no worker was told of.
    abandoned: Vec<Lease>,
    reap_after: Option<Duration>,
    next_reap: Instant,
}

impl Fetcher {
    pub(crate) fn new(reap_after: Option<Duration>) -> Self {
        Self {
            calls: 0,
            received: 0,
            delivered: 0,
            abandoned: Vec::new(),
            reap_after,
            next_reap: Instant::now(),
        }
    }

    pub(crate) async fn fetch(&mut self, queue: &Queue, demand: Demand) -> Result<Fetched, Error> {
        self.reap(queue).await?;
        let members = match self.reserve(queue, demand).await? {
            Value::Array(members) => members,
            Value::Int(micros) => {
                let pause = Duration::from_micros(micros.unsigned_abs());
                return Ok(Fetched::NothingFor(pause.min(LOOK_AGAIN)));
            }
            _ => return Err(Error::unknown_outcome("Redis sent an unexpected reply")),
        };
        self.received = self.calls;
        let orders = self.delivered..;
        self.delivered += members.len() as u64;
        let members = members.into_iter().zip(orders);
        let members = members.filter_map(|(member, order)| match member {
            Value::BulkString(member) => Some((Bytes::from(member), order)),
            _ => None,
        });
        let mut deliveries = Vec::with_capacity(members.size_hint().1.unwrap_or(0));
        if queue.keys.is_laravel() {
            deliveries = self.stamp(queue, members).await?;
        } else {
            deliveries.extend(members.map(|(member, order)| lease::from_list(member, order)));
        }
        Ok(if deliveries.is_empty() {
            Fetched::NothingFor(Duration::ZERO)
        } else {
            Fetched::Messages(deliveries)
        })
    }

    /// Gives back what a failed reserve may have taken, and removes this consumer's key.
    pub(crate) async fn sign_off(&mut self, queue: &Queue) -> Result<(), Error> {
        if self.calls > 0 {
            self.reserve(queue, Demand::new(0, Duration::ZERO)).await?;
        }
        Ok(())
    }

    async fn reserve(&mut self, queue: &Queue, demand: Demand) -> Result<Value, Error> {
        if !self.abandoned.is_empty() {
            let steps =
                (self.abandoned.iter()).map(|lease| Ok(Step::new(lease, &Action::GiveBack)));
            for result in queue.settle(steps).await {
                result?;
            }
            self.abandoned.clear();
        }
        let (script, nonce) = if queue.keys.is_laravel() {
            (&scripts::LARAVEL_RESERVE, padding::stem())
        } else {
            let nonce = format!("{:05x}", padding::random() >> 44);
            (&scripts::LIST_RESERVE, nonce.into_bytes())
        };
        drop(queue.long_settles.write().await);
        self.calls += 1;
        let mut script = script.on(&queue.script_keys);
        script
            .arg(self.calls)
            .arg(self.received)
            .arg(demand.messages().min(batch::MAX_MESSAGES))
            .arg(demand.bytes().min(batch::MAX_BYTES))
            .duration(queue.lease)
            .arg(nonce)
            .duration(LOOK_AGAIN);
        queue.link.run(&script).await
    }

    /// The second half of a reserve in Laravel's layout, which raises `attempts` in each member.
    async fn stamp(
        &mut self,
        queue: &Queue,
        members: impl Iterator<Item = (Bytes, u64)>,
    ) -> Result<Vec<Delivery>, Error> {
        let mut deliveries = Vec::new();
        for (member, order) in members {
            let (taken, delivery) = lease::from_laravel(member, order);
            let stamped = delivery.receipt().get::<Lease>()?.clone();
            // If the call fails, just one of the two exists.
            self.abandoned.extend([taken, stamped]);
            deliveries.push(delivery);
        }
        let mut arguments = vec![pieces::duration(queue.lease)];
        arguments.extend(self.abandoned.iter().map(|lease| lease.member[..].into()));
        let stamp = queue.run_in_pieces(&scripts::LARAVEL_STAMP, &queue.script_keys, &arguments);
        let lost: Vec<usize> = stamp.await?;
        self.abandoned.clear();
        let held = (deliveries.into_iter().enumerate()).filter(|(index, _)| !lost.contains(index));
        Ok(held.map(|(_, delivery)| delivery).collect())
    }

    async fn reap(&mut self, queue: &Queue) -> Result<(), Error> {
        let Some(grace) = self.reap_after.filter(|_| self.next_reap <= Instant::now()) else {
            return Ok(());
        };
        let mut keys = queue.script_keys.to_vec();
        keys.push(queue.keys.with(":bq:unleased"));
        let mut script = scripts::LIST_REAP.on(&keys);
        let reaped: u64 = queue.link.run(script.duration(grace)).await?;
        if reaped > 0 {
            let queue = queue.keys.ready();
            tracing::warn!(?queue, reaped, "requeued messages that had no lease");
        } else {
            let pause = (grace / 4).clamp(Duration::from_millis(100), Duration::from_secs(10));
            self.next_reap = Instant::now() + pause;
        }
        Ok(())
    }
}
