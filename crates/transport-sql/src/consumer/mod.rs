//! One worker's hold on one queue.

mod claim;
mod lease;
mod settle;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use babelqueue_transport::support::MAX_DURATION;
use babelqueue_transport::{
    Action, Consumer, Delivery, Demand, Error, QueueName, Receipt, Settled,
};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use self::claim::Bookmark;
use self::lease::Lease;
use crate::batch::{each, merge, sift};
use crate::database::Database;
use crate::dialect::Dialect;
use crate::driver::{listen, past_deadlocks};
use crate::layout::Layout;
use crate::session::{Sessions, lock};
use crate::statement::MAX_ROWS;

pub(crate) struct SqlConsumer {
    sessions: Sessions,
    layout: Layout,
    queue: QueueName,
    lease: Duration,
    bookmark: Mutex<Bookmark>,
    /// Whether the last claim found nothing.
    idle: AtomicBool,
    stopped: AtomicBool,
    paused: AtomicBool,
    bell: Arc<Notify>,
    listener: JoinHandle<()>,
}

impl SqlConsumer {
    pub(crate) async fn open(
        db: Arc<Database>,
        queue: &QueueName,
        lease: Duration,
    ) -> Result<Self, Error> {
        let sessions = Sessions::new(Arc::clone(&db));
        let layout = sessions.inspect(true).await?;
        layout.jobs(&db)?;
        layout.failed(&db)?;

        let bell = db.bells.hang(queue);
        let (name, ringer) = (queue.clone(), Arc::clone(&bell));
        let listener = tokio::spawn(async move {
            let (channel, patience) = (db.channel(), db.options.timeout);
            listen(&db.source, &channel, name.as_str(), &ringer, patience).await;
        });
        let consumer = Self {
            sessions,
            layout,
            queue: queue.clone(),
            lease,
            bookmark: Mutex::default(),
            idle: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            paused: AtomicBool::new(false),
            bell,
            listener,
        };
        // Finds out now if the table is some other program's `jobs`.
        consumer.check_columns().await?;
        Ok(consumer)
    }

    async fn check_columns(&self) -> Result<(), Error> {
        let db = &self.sessions.db;
        let mut session = self.sessions.get().await?;
        for (table, own) in [
            (&db.jobs, "available_at, reserved_at"),
            (&db.failed, "reason, failed_at"),
        ] {
            let text = format!(
                "SELECT id, queue, urn, trace_id, attempts, payload, created_at, {own} \
                 FROM {table} WHERE 1 = 0"
            );
            session.read(db.sql().finish(text)).await.map_err(|fault| {
                Error::from(fault).context(format_args!("checking the table {}", table.name()))
            })?;
        }
        Ok(())
    }

    async fn claim_now(&self, demand: Demand) -> Result<Vec<Lease>, Error> {
        let is_postgres = self.sessions.db.dialect == Dialect::Postgres;
        // There an empty claim costs no more than a look.
        if !is_postgres && self.idle.load(Ordering::Relaxed) && !self.any_ready().await? {
            return Ok(Vec::new());
        }
        loop {
            let after = lock(&self.bookmark).position().filter(|_| is_postgres);
            let leases = past_deadlocks(|| self.claim(demand, after)).await?;
            lock(&self.bookmark).advance(after, &leases);
            if !leases.is_empty() || after.is_none() {
                self.idle.store(leases.is_empty(), Ordering::Relaxed);
                return Ok(leases);
            }
        }
    }

    fn is_taking(&self) -> bool {
        !self.stopped.load(Ordering::Acquire) && !self.paused.load(Ordering::Acquire)
    }

    fn doing(&self, what: &str) -> String {
        format!("{what} queue {:?}", self.queue)
    }
}

impl Drop for SqlConsumer {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

#[async_trait]
impl Consumer for SqlConsumer {
    async fn reserve(&self, demand: Demand) -> Result<Vec<Delivery>, Error> {
        let db = &self.sessions.db;
        let end = Instant::now() + demand.wait().min(MAX_DURATION);
        let usual = Duration::from_millis(db.dialect.pick(100, 100, 250));
        let longest = db.options.poll_interval.unwrap_or(usual);
        // Where no server announces messages, look again soon: they tend to come in bursts.
        let soon = Duration::from_millis(2).min(longest);
        let mut pause = db.dialect.pick(soon, soon, longest);
        while self.is_taking() && demand.messages() > 0 {
            let claimed = self.claim_now(demand).await;
            let leases = claimed.map_err(|error| error.context(self.doing("reserving from")))?;
            let left = end.saturating_duration_since(Instant::now());
            if !leases.is_empty() || left.is_zero() {
                return Ok(leases.into_iter().map(Lease::into_delivery).collect());
            }
            // The bell or the time: either way, look again.
            let _ = timeout(pause.min(left), self.bell.notified()).await;
            pause = longest.min(pause * 2);
        }
        Ok(Vec::new())
    }

    async fn settle(&self, batch: Vec<(Receipt, Action)>) -> Vec<Result<Settled, Error>> {
        let mut steps = Vec::with_capacity(batch.len());
        let checks = batch.iter().map(|(receipt, action)| {
            let lease = receipt.get::<Lease>()?;
            steps.push((lease, self.step(lease, action)?));
            Ok(())
        });
        let checks = checks.collect();
        let mut outcomes = Vec::with_capacity(steps.len());
        for steps in steps.chunks(MAX_ROWS) {
            outcomes.extend(sift(steps, |steps| self.apply(steps)).await);
        }
        if batch.iter().any(|(_, action)| *action == Action::GiveBack) {
            *lock(&self.bookmark) = Bookmark::default();
        }
        merge(checks, outcomes, self.doing("settling on"))
    }

    async fn extend(&self, receipts: &[Receipt]) -> Vec<Result<Settled, Error>> {
        let mut leases = Vec::with_capacity(receipts.len());
        let checks = receipts
            .iter()
            .map(|receipt| receipt.get::<Lease>().map(|lease| leases.push(lease)))
            .collect();
        let mut outcomes = Vec::with_capacity(leases.len());
        for leases in leases.chunks(MAX_ROWS) {
            outcomes.extend(each(
                past_deadlocks(|| self.renew(leases)).await,
                leases.len(),
            ));
        }
        merge(checks, outcomes, self.doing("renewing leases on"))
    }

    async fn set_prefetch(&self, prefetch: usize) -> Result<(), Error> {
        if self.paused.swap(prefetch == 0, Ordering::AcqRel) != (prefetch == 0) {
            self.bell.notify_one();
        }
        Ok(())
    }

    async fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
        self.listener.abort();
        self.bell.notify_one();
    }

    async fn close(&self) {
        self.stop().await;
        self.sessions.close().await;
    }
}
