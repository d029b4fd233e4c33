//! A store in the queue's own database.

use std::time::Duration;

use async_trait::async_trait;
use babelqueue_transport::Error;
use babelqueue_transport_sql::{SqlClaim, SqlIdempotencyStore, SqlTransport};

use super::{Claim, IdempotencyStore};

/// Keeps keys in the table `jobs_idempotency`, which is created on first use.
#[derive(Debug)]
pub struct SqlStore(SqlIdempotencyStore);

impl SqlStore {
    /// A store in the transport's database, with connections of its own. The queues may be on any broker.
    pub fn new(transport: &SqlTransport) -> Self {
        Self(transport.idempotency_store())
    }
}

#[async_trait]
impl IdempotencyStore for SqlStore {
    async fn claim(&self, key: &str, token: &str, ttl: Duration) -> Result<Claim, Error> {
        Ok(match self.0.claim(key, token, ttl).await? {
            SqlClaim::Claimed => Claim::Acquired,
            SqlClaim::Done => Claim::Done,
            _ => Claim::Held,
        })
    }

    async fn complete(&self, key: &str, token: &str, retention: Duration) -> Result<(), Error> {
        self.0.complete(key, token, retention).await.map(drop)
    }

    async fn release(&self, key: &str, token: &str) -> Result<(), Error> {
        self.0.release(key, token).await.map(drop)
    }

    async fn forget(&self, key: &str) -> Result<(), Error> {
        self.0.forget(key).await
    }
}
