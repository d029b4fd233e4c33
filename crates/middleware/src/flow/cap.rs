//! A concurrency cap, which learns how fast its places come free.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::waiting::Patience;
use crate::lock;

/// Where places come free less often than this, messages return sooner than they can run. Those few
/// deferrals cost less than a place that stands empty.
const SLOW_GAP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Cap {
    max: u32,
    places: Semaphore,
    usage: Mutex<Usage>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    /// A running mean of how long a place is held.
    mean: Option<Duration>,
    taken_at: Option<Instant>,
    waiters: u32,
}

/// A place, which is free again when this is dropped.
pub(super) struct Permit {
    cap: Arc<Cap>,
    taken_at: Instant,
}

struct Waiter<'a>(&'a Cap);

impl Cap {
    pub(super) fn new(max: u32) -> Self {
        let places = Semaphore::new(Semaphore::MAX_PERMITS.min(max as usize));
        Self {
            max,
            places,
            usage: Mutex::default(),
        }
    }

    pub(super) async fn acquire(self: &Arc<Self>, patience: &mut Patience<'_>) -> Option<Permit> {
        let place = match self.places.try_acquire() {
            Ok(place) => place,
            Err(_) => {
                let deadline = patience.for_wait(self.expected_wait())?;
                let _waiter = Waiter::join(self);
                timeout_at(deadline, self.places.acquire())
                    .await
                    .ok()?
                    .ok()?
            }
        };
        place.forget();
        let taken_at = *lock(&self.usage).taken_at.insert(Instant::now());
        Some(Permit {
            cap: self.clone(),
            taken_at,
        })
    }

    /// How far apart deferred messages should return.
    pub(super) fn gap(&self) -> Duration {
        let usage = *lock(&self.usage);
        // Handlers that have not finished are not in the mean, but they take at least this long.
        let gap = usage.mean.unwrap_or_default().max(usage.since_taken()) / self.max;
        gap.min(SLOW_GAP.max(gap / 8))
    }

    fn expected_wait(&self) -> Duration {
        let usage = *lock(&self.usage);
        let gap = usage.mean.unwrap_or_default() / self.max;
        gap.saturating_mul(usage.waiters + 1)
            .saturating_sub(usage.since_taken())
    }
}

impl Usage {
    fn since_taken(&self) -> Duration {
        self.taken_at.map_or(Duration::ZERO, |at| at.elapsed())
    }
}

impl Permit {
    /// Learns from a handler that has returned how long a place is held.
    pub(super) fn record_time(&self) {
        let (held, mut usage) = (self.taken_at.elapsed(), lock(&self.cap.usage));
        usage.mean = Some(usage.mean.map_or(held, |mean| (mean * 7 + held) / 8));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.cap.places.add_permits(1);
    }
}

impl<'a> Waiter<'a> {
    fn join(cap: &'a Cap) -> Self {
        lock(&cap.usage).waiters += 1;
        Self(cap)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        lock(&self.0.usage).waiters -= 1;
    }
}
