//! One worker's hold on one queue.

mod intake;
mod lease;
mod ledger;
mod session;
mod window;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use babelqueue_transport::support::MAX_DURATION;
use babelqueue_transport::{
    Action, Consumer, Delivery, Demand, Error, QueueName, Receipt, Settled,
};
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::connection::Dialer;
use crate::fault::{each_on_queue, on_queue};
use crate::publisher::Publisher;
use crate::queues;
use intake::Intake;
use lease::{Lease, Settler};
use session::Session;

/// A message that stays in the buffer for one to two of these goes back to the queue.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct AmqpConsumer {
    dialer: Dialer,
    settler: Arc<Settler>,
    state: Mutex<State>,
    prefetch: AtomicUsize,
    stopped: AtomicBool,
    /// Makes a waiting `reserve` let go of `state` and look at the two values above.
    interrupt: Notify,
}

struct State {
    /// `None` after a failure, until the next `reserve` connects again.
    intake: Option<Intake>,
    /// Buffered messages on their way back.
    returning: JoinSet<()>,
}

impl AmqpConsumer {
    pub(crate) async fn open(
        dialer: Dialer,
        queue: &QueueName,
        prefetch: usize,
    ) -> Result<Arc<Self>, Error> {
        let dead_letter_queue = queues::dead_letter_queue(queue, &dialer.options)?;
        let session = Session::open(&dialer, queue).await?;
        queues::ensure(&session.connection, &dead_letter_queue).await?;
        let consumer = Arc::new(Self {
            settler: Arc::new(Settler {
                queue: queue.clone(),
                dead_letter_queue,
                publisher: Arc::new(Publisher::new(dialer.clone())),
            }),
            dialer,
            state: Mutex::new(State {
                intake: Some(Intake::new(session, queue.clone(), prefetch)),
                returning: JoinSet::new(),
            }),
            prefetch: AtomicUsize::new(prefetch),
            stopped: AtomicBool::new(false),
            interrupt: Notify::new(),
        });
        tokio::spawn(sweep(Arc::downgrade(&consumer)));
        Ok(consumer)
    }

    /// How many messages may be unsettled now.
    fn limit(&self) -> usize {
        if self.stopped.load(Ordering::SeqCst) {
            return 0;
        }
        self.prefetch.load(Ordering::SeqCst)
    }

    /// Takes `state` from a waiting `reserve`. The lock is fair, so queueing for it before the interrupt
    /// puts this call ahead of that one's next turn.
    async fn seize(&self) -> MutexGuard<'_, State> {
        let lock = tokio::task::unconstrained(self.state.lock());
        let interrupt = async { self.interrupt.notify_one() };
        futures_util::future::join(lock, interrupt).await.0
    }

    /// One turn of `reserve`. `None` asks for another.
    async fn try_reserve(
        &self,
        intake: &mut Intake,
        demand: Demand,
        deadline: Instant,
    ) -> Result<Option<Vec<Delivery>>, Error> {
        intake.drain()?;
        intake.record_crashes(&self.settler).await;
        intake.fit_window(self.limit(), demand).await?;
        if !intake.is_empty() {
            return Ok(Some(intake.take(demand)).filter(|taken| !taken.is_empty()));
        }
        let session = intake.session.clone();
        tokio::select! {
            biased;
            received = intake.receive() => received?,
            () = self.interrupt.notified() => {}
            () = session.changed.notified() => {}
            () = sleep_until(deadline), if !demand.wait().is_zero() => return last_look(intake).await,
            () = async {}, if demand.wait().is_zero() => return last_look(intake).await,
        }
        Ok(None)
    }

    /// Brings the subscription and the buffer within the limit.
    async fn shrink(&self) -> Result<(), Error> {
        let mut state = self.seize().await;
        let State {
            intake: slot,
            returning,
        } = &mut *state;
        let Some(intake) = slot else { return Ok(()) };
        let limit = self.limit();
        let shrunk = async {
            if intake.window() > limit {
                intake.unsubscribe().await?;
            }
            intake.drain()?;
            let room = limit.saturating_sub(intake.session.ledger().handed_out());
            self.give_back(intake, room, returning);
            if limit > 0 {
                return Ok(true);
            }
            // The process may be about to crash or exit, and the broker would count what is left.
            let returned = async { while returning.join_next().await.is_some() {} };
            let returned = timeout(self.dialer.options.timeout, returned).await;
            intake.count_ready().await.map(|_| returned.is_ok())
        };
        match shrunk.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::passing(
                "the broker has not confirmed that the buffered messages are back",
            )),
            Err(error) => {
                discard(slot);
                Err(error)
            }
        }
    }

    /// Sends back the buffered messages after the first `keep`. An alarm can make that take long, and
    /// consuming must go on meanwhile.
    fn give_back(&self, intake: &mut Intake, keep: usize, returning: &mut JoinSet<()>) {
        while returning.try_join_next().is_some() {}
        let leases = intake.surplus(keep);
        if leases.is_empty() {
            return;
        }
        let (settler, session) = (self.settler.clone(), intake.session.clone());
        returning.spawn(async move {
            let batch: Vec<_> = leases
                .iter()
                .map(|lease| (lease, &Action::GiveBack))
                .collect();
            settler
                .settle(&session, &batch, Instant::now() + MAX_DURATION)
                .await;
        });
    }

    /// Groups receipts by session. The results are those for a session that has ended.
    fn by_session<'a>(
        receipts: impl Iterator<Item = &'a Receipt>,
    ) -> (Vec<Result<Settled, Error>>, Vec<Group<'a>>) {
        let (mut results, mut groups) = (Vec::new(), Vec::<Group<'a>>::new());
        for (index, receipt) in receipts.enumerate() {
            let lease = receipt.get::<Lease>();
            results.push(lease.clone().map(|_| Settled::LeaseLost));
            let Ok(lease) = lease else { continue };
            if let Some(group) = groups
                .iter_mut()
                .find(|group| lease.is_from(&group.session))
            {
                group.leases.push((index, lease));
            } else if let Some(session) = lease.session.upgrade() {
                let leases = vec![(index, lease)];
                groups.push(Group { session, leases });
            }
        }
        (results, groups)
    }
}

/// The leases of one session in a batch, with their positions.
struct Group<'a> {
    session: Arc<Session>,
    leases: Vec<(usize, &'a Lease)>,
}

/// Ends a wait, unless a message is on its way.
async fn last_look(intake: &mut Intake) -> Result<Option<Vec<Delivery>>, Error> {
    intake.await_arrivals(|intake| !intake.is_empty()).await?;
    Ok(intake.is_empty().then(Vec::new))
}

/// Gives up a failed session, whose messages the broker then redelivers.
fn discard(slot: &mut Option<Intake>) {
    if let Some(intake) = slot.take() {
        intake.session.abandon();
    }
}

/// Sends back what waits in the buffer of a worker that has stopped asking, so that others can run it.
async fn sweep(consumer: Weak<AmqpConsumer>) {
    let mut seen: Option<(Weak<Session>, u64)> = None;
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(consumer) = consumer.upgrade() else {
            return;
        };
        let Ok(mut state) = consumer.state.try_lock() else {
            continue;
        };
        let State {
            intake: slot,
            returning,
        } = &mut *state;
        let Some(intake) = slot else { continue };
        let mut swept = intake.drain();
        let session = Arc::downgrade(&intake.session);
        let stale = seen.take().zip(intake.buffered_tags()).is_some_and(
            |((seen_on, newest_then), (oldest, _))| {
                seen_on.ptr_eq(&session) && oldest <= newest_then
            },
        );
        if swept.is_ok() && stale && !consumer.settler.publisher.is_blocked() {
            swept = intake.unsubscribe().await;
            consumer.give_back(intake, 0, returning);
        }
        seen = intake.buffered_tags().map(|(_, newest)| (session, newest));
        if let Err(error) = swept {
            tracing::warn!(queue = ?consumer.settler.queue, error = ?error.to_string(), "the consumer must reconnect");
            discard(slot);
        }
    }
}

#[async_trait]
impl Consumer for AmqpConsumer {
    async fn reserve(&self, demand: Demand) -> Result<Vec<Delivery>, Error> {
        let queue = &self.settler.queue;
        let deadline = Instant::now() + demand.wait().min(MAX_DURATION);
        loop {
            let mut state = self.state.lock().await;
            if self.limit() == 0 || demand.messages() == 0 {
                return Ok(Vec::new());
            }
            let Some(intake) = &mut state.intake else {
                tokio::select! {
                    session = Box::pin(Session::open(&self.dialer, queue)) => {
                        let session = session.map_err(|error| on_queue(queue, &error))?;
                        state.intake = Some(Intake::new(session, queue.clone(), self.limit()));
                    }
                    () = self.interrupt.notified() => {}
                }
                continue;
            };
            match self.try_reserve(intake, demand, deadline).await {
                Ok(Some(deliveries)) => return Ok(deliveries),
                Ok(None) => {}
                Err(error) => {
                    discard(&mut state.intake);
                    return Err(on_queue(queue, &error));
                }
            }
        }
    }

    async fn settle(&self, batch: Vec<(Receipt, Action)>) -> Vec<Result<Settled, Error>> {
        let deadline = Instant::now() + self.dialer.options.timeout;
        let (mut results, groups) = Self::by_session(batch.iter().map(|(receipt, _)| receipt));
        for Group { session, leases } in groups {
            let actions: Vec<_> = leases
                .iter()
                .map(|&(index, lease)| (lease, &batch[index].1))
                .collect();
            let settled = self.settler.settle(&session, &actions, deadline).await;
            for ((index, _), result) in leases.into_iter().zip(settled) {
                results[index] = result;
            }
        }
        each_on_queue(&self.settler.queue, results)
    }

    async fn extend(&self, receipts: &[Receipt]) -> Vec<Result<Settled, Error>> {
        let (mut results, groups) = Self::by_session(receipts.iter());
        for Group { session, leases } in groups {
            if session.prove_alive().await {
                let ledger = session.ledger();
                for (index, _) in leases.iter().filter(|(_, lease)| ledger.is_open(lease.tag)) {
                    results[*index] = Ok(Settled::Done);
                }
            }
        }
        each_on_queue(&self.settler.queue, results)
    }

    async fn set_prefetch(&self, prefetch: usize) -> Result<(), Error> {
        if prefetch > self.prefetch.swap(prefetch, Ordering::SeqCst) {
            self.interrupt.notify_one();
            return Ok(());
        }
        let shrunk = self.shrink().await;
        shrunk.map_err(|error| on_queue(&self.settler.queue, &error))
    }

    async fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        if let Err(error) = self.shrink().await {
            tracing::warn!(queue = ?self.settler.queue, error = ?error.to_string(), "buffered messages may count as crashed");
        }
    }

    async fn close(&self) {
        if !self.stopped.load(Ordering::SeqCst) {
            self.stop().await;
        }
        let intake = self.seize().await.intake.take();
        if let Some(intake) = intake {
            intake.session.close().await;
        }
        self.settler.publisher.close().await;
    }
}
