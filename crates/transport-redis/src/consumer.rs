//! One worker's hold on one queue.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use babelqueue_transport::support::MAX_DURATION;
use babelqueue_transport::{
    Action, ConsumeOptions, Consumer, Delivery, Demand, Error, QueueName, Receipt, Settled,
};
use tokio::sync::{Mutex, Notify, RwLock};
use tokio::time::{Instant, sleep_until, timeout};

use crate::fetch::{Fetched, Fetcher};
use crate::keys::Keys;
use crate::lease::Lease;
use crate::link::Link;
use crate::settle::Step;
use crate::wake::Waker;
use crate::{RedisTransport, errors, padding, scripts};

/// Signing off is a courtesy, so a server that is down must not hold up a shutdown.
const SIGN_OFF: Duration = Duration::from_secs(2);

/// What a consumer's scripts run on.
pub(crate) struct Queue {
    pub(crate) link: Link,
    pub(crate) keys: Keys,
    pub(crate) script_keys: [String; 7],
    pub(crate) lease: Duration,
    /// Read by each settle that takes several calls. A reserve waits for those, and so never overtakes
    /// the acknowledgements that made room for it.
    pub(crate) long_settles: RwLock<()>,
}

pub(crate) struct RedisConsumer {
    name: QueueName,
    queue: Queue,
    fetching: Mutex<(Fetcher, Waker)>,
    stopped: AtomicBool,
    /// Makes a waiting reserve look again, after a stop or after this consumer delayed a message.
    nudge: Notify,
}

impl RedisConsumer {
    pub(crate) async fn open(
        transport: &RedisTransport,
        name: &QueueName,
        options: &ConsumeOptions,
    ) -> Result<Self, Error> {
        let keys = transport.keys(name)?;
        let link = transport.link().sibling();
        let typed_keys = keys.for_consuming(padding::random());
        (check(&link, &typed_keys).await)
            .map_err(|error| error.context(format_args!("consuming {name:?}")))?;
        let fetcher = Fetcher::new(transport.options().reap_after);
        let waker = Waker::new(link.sibling(), keys.ready());
        Ok(Self {
            name: name.clone(),
            queue: Queue {
                link,
                keys,
                script_keys: typed_keys.map(|(key, _)| key),
                lease: options.lease(),
                long_settles: RwLock::default(),
            },
            fetching: Mutex::new((fetcher, waker)),
            stopped: AtomicBool::new(false),
            nudge: Notify::new(),
        })
    }

    async fn fetch(&self, demand: Demand) -> Result<Vec<Delivery>, Error> {
        let give_up = Instant::now() + demand.wait().min(MAX_DURATION);
        let (fetcher, waker) = &mut *self.fetching.lock().await;
        while demand.messages() > 0 && !self.stopped.load(Ordering::Relaxed) {
            let pause = match fetcher.fetch(&self.queue, demand).await? {
                Fetched::Messages(deliveries) => return Ok(deliveries),
                Fetched::NothingFor(Duration::ZERO) => continue,
                Fetched::NothingFor(pause) => pause,
            };
            let now = Instant::now();
            if now >= give_up {
                break;
            }
            tokio::select! {
                () = self.nudge.notified() => {}
                () = sleep_until(give_up.min(now + pause)) => {}
                woken = waker.wait() => woken?,
            }
        }
        Ok(Vec::new())
    }
}

#[async_trait]
impl Consumer for RedisConsumer {
    async fn reserve(&self, demand: Demand) -> Result<Vec<Delivery>, Error> {
        (self.fetch(demand).await)
            .map_err(|error| error.context(format_args!("reserving from {:?}", self.name)))
    }

    async fn settle(&self, batch: Vec<(Receipt, Action)>) -> Vec<Result<Settled, Error>> {
        let steps = batch
            .iter()
            .map(|(receipt, action)| Ok(Step::new(receipt.get()?, action)));
        let results = self.queue.settle(steps).await;
        let delays = |action: &Action| match action {
            Action::Retry { delay, .. } | Action::Release { delay } => !delay.is_zero(),
            _ => false,
        };
        if batch.iter().any(|(_, action)| delays(action)) {
            self.nudge.notify_one();
        }
        errors::in_context(results, format_args!("settling on {:?}", self.name))
    }

    async fn extend(&self, receipts: &[Receipt]) -> Vec<Result<Settled, Error>> {
        let leases = receipts.iter().map(Receipt::get::<Lease>);
        let results = self.queue.extend(leases).await;
        errors::in_context(results, format_args!("renewing a lease on {:?}", self.name))
    }

    async fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
        self.nudge.notify_one();
    }

    async fn close(&self) {
        self.stop().await;
        let sign_off = async { self.fetching.lock().await.0.sign_off(&self.queue).await };
        if let Ok(Err(error)) = timeout(SIGN_OFF, sign_off).await {
            tracing::debug!(queue = ?self.name, error = ?error.to_string(), "could not sign off");
        }
    }
}

async fn check(link: &Link, keys: &[(String, &str)]) -> Result<(), Error> {
    let names: Vec<_> = keys.iter().map(|(name, _)| name).collect();
    let (types, denied): (Vec<String>, Vec<String>) = link.run(&scripts::CHECK.on(&names)).await?;
    for ((key, expected), found) in keys.iter().zip(types) {
        if found != *expected && found != "none" {
            return Err(Error::configuration(format!(
                "the key {key:?} has the wrong type (WRONGTYPE): it holds a {found}, not a \
                 {expected}; rename the queue or remove that key"
            )));
        }
    }
    if denied.is_empty() {
        return Ok(());
    }
    Err(Error::configuration(format!(
        "this Redis user may not run {}; allow them in its ACL",
        denied.join(", ")
    )))
}
