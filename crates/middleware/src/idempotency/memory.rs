//! A store for one process.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use babelqueue_transport::Error;
use babelqueue_transport::support::MAX_DURATION;
use tokio::time::Instant;

use super::{Claim, IdempotencyStore};
use crate::lock;

/// Keeps keys in this process, until it ends. Clones share them.
#[derive(Clone)]
pub struct MemoryStore {
    records: Arc<Mutex<Records>>,
    capacity: usize,
}

#[derive(Default)]
struct Records {
    by_key: HashMap<Arc<str>, Record>,
    /// Finished keys and when they expire, oldest first.
    finished: VecDeque<(Arc<str>, Instant)>,
}

#[derive(PartialEq)]
struct Record {
    /// `None` once the work is done.
    holder: Option<String>,
    expires: Instant,
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::with_capacity(100_000)
    }
}

impl MemoryStore {
    /// A store that remembers the latest 100,000 finished keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// A store that remembers the latest `capacity` finished keys.
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            records: Arc::default(),
            capacity,
        }
    }
}

#[async_trait]
impl IdempotencyStore for MemoryStore {
    async fn claim(&self, key: &str, token: &str, ttl: Duration) -> Result<Claim, Error> {
        let (now, by_key) = (Instant::now(), &mut lock(&self.records).by_key);
        let live = by_key.get(key).filter(|record| now < record.expires);
        Ok(match live.map(|record| record.holder.as_deref()) {
            Some(None) => Claim::Done,
            Some(Some(holder)) if holder != token => Claim::Held,
            _ => {
                let (holder, expires) = (Some(token.to_owned()), now + ttl.min(MAX_DURATION));
                by_key.insert(key.into(), Record { holder, expires });
                Claim::Acquired
            }
        })
    }

    async fn complete(&self, key: &str, _: &str, retention: Duration) -> Result<(), Error> {
        let Records { by_key, finished } = &mut *lock(&self.records);
        let (key, now) = (Arc::<str>::from(key), Instant::now());
        let expires = now + retention.min(MAX_DURATION);
        by_key.insert(
            key.clone(),
            Record {
                holder: None,
                expires,
            },
        );
        finished.push_back((key, expires));
        while let Some((oldest, expires)) = finished.front().cloned()
            && (expires <= now || finished.len() > self.capacity)
        {
            // It may have been claimed or finished again since.
            if by_key.get(&oldest)
                == Some(&Record {
                    holder: None,
                    expires,
                })
            {
                by_key.remove(&oldest);
            }
            finished.pop_front();
        }
        Ok(())
    }

    async fn release(&self, key: &str, token: &str) -> Result<(), Error> {
        let by_key = &mut lock(&self.records).by_key;
        if by_key
            .get(key)
            .is_some_and(|record| record.holder.as_deref() == Some(token))
        {
            by_key.remove(key);
        }
        Ok(())
    }

    async fn forget(&self, key: &str) -> Result<(), Error> {
        lock(&self.records).by_key.remove(key);
        Ok(())
    }

    fn is_in_process(&self) -> bool {
        true
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}
