//! Takes, renews and ends each claim in a task of its own, away from the handlers' threads.
//!
//! The task outlives a call that is cancelled, and it makes one store call at a time, so a renewal can
//! never land after the release.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use babelqueue_transport::Error;
use babelqueue_transport::support::{MAX_DURATION, Pauses};
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tracing::instrument::WithSubscriber;
use tracing::warn;
use uuid::Uuid;

use super::{Claim, IdempotencyStore};
use crate::lock;
use crate::outage::STORE_PATIENCE;

/// The handler's end of a claim. Dropping it frees the key.
pub(super) struct Kept(Mutex<Option<oneshot::Sender<Ending>>>);

struct Ending {
    succeeded: bool,
    /// Dropped once the store has been asked.
    tried: oneshot::Sender<()>,
}

struct Keeper {
    store: Arc<dyn IdempotencyStore>,
    key: String,
    token: String,
    ttl: Duration,
    retention: Duration,
}

impl Kept {
    pub(super) async fn claim(
        store: &Arc<dyn IdempotencyStore>,
        key: String,
        ttl: Duration,
        retention: Duration,
    ) -> Result<(Claim, Self), Error> {
        let (token, ttl) = (Uuid::new_v4().simple().to_string(), ttl.min(MAX_DURATION));
        let keeper = Keeper {
            store: store.clone(),
            key,
            token,
            ttl,
            retention,
        };
        let ((answer, answered), (end, ended)) = (oneshot::channel(), oneshot::channel());
        runtime_for(store)?.spawn(keeper.run(answer, ended).with_current_subscriber());
        let claim = answered.await.map_err(|_| panicked())??;
        Ok((claim, Self(Mutex::new(Some(end)))))
    }

    /// Waits for the store's first answer, so that a retry finds the key free.
    pub(super) async fn finish(&self, succeeded: bool) {
        let (tried, has_tried) = oneshot::channel();
        let Some(end) = lock(&self.0).take() else {
            return;
        };
        _ = end.send(Ending { succeeded, tried });
        _ = timeout(STORE_PATIENCE, has_tried).await;
    }
}

impl Keeper {
    async fn run(
        self,
        answer: oneshot::Sender<Result<Claim, Error>>,
        mut ended: oneshot::Receiver<Ending>,
    ) {
        let claimed = self.claim().await;
        _ = answer.send(claimed.clone());
        match claimed {
            Ok(Claim::Acquired) => {}
            Ok(_) => return,
            // It may have been stored all the same. If this fails too, the claim runs out.
            Err(_) => return drop(self.store.release(&self.key, &self.token).await),
        }
        let mut pause = Some(self.ttl / 4);
        let ending = loop {
            let Some(until_renewal) = pause else {
                break ended.await;
            };
            match timeout(until_renewal, &mut ended).await {
                Ok(ending) => break ending,
                Err(_) => pause = self.renew().await,
            }
        };
        match ending {
            Ok(Ending { succeeded, tried }) => self.end(succeeded, Some(tried)).await,
            Err(_) => self.end(false, None).await,
        }
    }

    async fn claim(&self) -> Result<Claim, Error> {
        self.store.claim(&self.key, &self.token, self.ttl).await
    }

    /// Returns the time until the next renewal, if there is still a claim to renew.
    async fn renew(&self) -> Option<Duration> {
        match self.claim().await {
            Ok(Claim::Acquired) => Some(self.ttl / 4),
            Ok(_) => {
                warn!("an idempotency claim ran out and was taken, so its message may run twice");
                None
            }
            Err(error) => {
                warn!(error = ?error.to_string(), "an idempotency claim was not renewed");
                Some(self.ttl / 8)
            }
        }
    }

    /// Keeps trying for as long as the claim could last.
    async fn end(&self, succeeded: bool, mut tried: Option<oneshot::Sender<()>>) {
        let (began, mut pauses) = (Instant::now(), Pauses::default());
        loop {
            let result = if succeeded {
                self.store
                    .complete(&self.key, &self.token, self.retention)
                    .await
            } else {
                self.store.release(&self.key, &self.token).await
            };
            drop(tried.take());
            let Err(error) = result else { return };
            if began.elapsed() >= self.ttl {
                return warn!(succeeded, error = ?error.to_string(), "the end of an idempotency claim was not recorded");
            }
            sleep(pauses.after_failure()).await;
        }
    }
}

pub(super) async fn forget(store: &Arc<dyn IdempotencyStore>, key: &str) -> Result<(), Error> {
    let (runtime, store, key) = (runtime_for(store)?, store.clone(), key.to_owned());
    let forgetting = runtime.spawn(async move { store.forget(&key).await });
    forgetting.await.map_err(|_| panicked())?
}

fn panicked() -> Error {
    Error::unknown_outcome("the idempotency store panicked")
}

/// The thread lasts as long as the process, since the stores' connections belong to it.
fn runtime_for(store: &Arc<dyn IdempotencyStore>) -> Result<Handle, Error> {
    static SHARED: Mutex<Option<Handle>> = Mutex::new(None);

    let current = Handle::current();
    if store.is_in_process() && current.runtime_flavor() == RuntimeFlavor::CurrentThread {
        return Ok(current);
    }
    let mut shared = lock(&SHARED);
    match &*shared {
        Some(handle) => Ok(handle.clone()),
        None => Ok(shared.insert(start_thread()?).clone()),
    }
}

fn start_thread() -> Result<Handle, Error> {
    let (report, started) = std::sync::mpsc::channel();
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            _ = report.send(Ok(runtime.handle().clone()));
            runtime.block_on(std::future::pending())
        }
        Err(cause) => _ = report.send(Err(cause)),
    };
    let thread = std::thread::Builder::new().name("babelqueue-claims".to_owned());
    let started = thread
        .spawn(run)
        .and_then(|_| started.recv().map_err(std::io::Error::other)?);
    started.map_err(|cause| Error::passing(format_args!("starting the thread for claims: {cause}")))
}
