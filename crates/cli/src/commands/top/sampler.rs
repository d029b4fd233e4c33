//! The tasks that keep the screen's figures fresh.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use babelqueue::QueueName;
use babelqueue::ops::{self, Control, Filter, Operator};

use super::model::Watched;

/// Explaining reads every dead letter, so it takes at most a tenth of the time.
const REST_FACTOR: u32 = 9;
const SHORTEST_REST: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Board {
    queues: Vec<QueueName>,
    watched: Mutex<Vec<Watched>>,
    /// The user asked for the failures to be read again.
    pub(super) wants_failures: AtomicBool,
    /// Set where reading dead letters hides them from the counts and from a redrive. They are then read
    /// only on request, and nothing is counted meanwhile.
    pub(super) reading_hides: AtomicBool,
    turn: tokio::sync::Mutex<()>,
}

impl Board {
    pub(super) fn new(queues: &[QueueName]) -> Self {
        Self {
            queues: queues.to_vec(),
            watched: Mutex::new(queues.iter().map(Watched::new).collect()),
            wants_failures: AtomicBool::new(true),
            reading_hides: AtomicBool::new(false),
            turn: tokio::sync::Mutex::new(()),
        }
    }

    pub(super) fn watched(&self) -> MutexGuard<'_, Vec<Watched>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs until `control` is stopped. A broker's error is shown, and tried again.
    pub(super) async fn keep_fresh(
        self: Arc<Self>,
        operator: Operator,
        control: Control,
        interval: Duration,
    ) {
        let counting = async {
            while !control.is_stopped() {
                self.count(&operator).await;
                _ = control.pause(interval).await;
            }
        };
        tokio::join!(counting, self.keep_explaining(&operator, &control));
    }

    async fn count(&self, operator: &Operator) {
        let _turn = self.turn.lock().await;
        for (index, queue) in self.queues.iter().enumerate() {
            let stats = operator.stats(queue).await;
            let watched = &mut self.watched()[index];
            match stats {
                Ok(stats) => watched.record(Instant::now(), stats),
                Err(error) => watched.fault = Some(error.to_string()),
            }
        }
    }

    async fn keep_explaining(&self, operator: &Operator, control: &Control) {
        let mut due = Instant::now();
        while control.pause(CHECK_EVERY).await.is_ok() {
            let asked = self.wants_failures.swap(false, Ordering::Relaxed);
            let began = Instant::now();
            if !asked && (began < due || self.reading_hides.load(Ordering::Relaxed)) {
                continue;
            }
            for (index, queue) in self.queues.iter().enumerate() {
                if asked || self.is_stale(index) {
                    let failures = self.explain(operator, queue).await;
                    self.watched()[index].failures = Some(failures.map_err(|e| e.to_string()));
                }
            }
            due = Instant::now() + (began.elapsed() * REST_FACTOR).max(SHORTEST_REST);
        }
    }

    fn is_stale(&self, index: usize) -> bool {
        let watched = &self.watched()[index];
        match (&watched.failures, watched.stats()) {
            (Some(Ok(failures)), Some(stats)) => failures.total() != stats.dead(),
            _ => true,
        }
    }

    async fn explain(
        &self,
        operator: &Operator,
        queue: &QueueName,
    ) -> Result<ops::Explanation, ops::Error> {
        let hides = operator.reads_by_delivery(queue).await?;
        self.reading_hides.store(hides, Ordering::Relaxed);
        let _turn = if hides {
            Some(self.turn.lock().await)
        } else {
            None
        };
        operator.explain(queue, &Filter::new()).await
    }
}
