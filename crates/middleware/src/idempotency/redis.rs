//! A store in Redis, under our own keys or a peer's.

use std::time::Duration;

use async_trait::async_trait;
use babelqueue_transport::Error;
use babelqueue_transport_redis::{RedisTransport, Reply, Script};

use super::{Claim, IdempotencyStore};
use crate::redis_call::{count_of, eval};

static CLAIM: Script = Script::new(include_str!("lua/claim.lua"));
static RELEASE: Script = Script::new(include_str!("lua/release.lua"));
static COMMAND: Script = Script::new(include_str!("lua/command.lua"));

const MILLISECOND: Duration = Duration::from_millis(1);
const CLAIMED: &str = "claimed";

/// Whose keys a [`RedisStore`] uses. Go and PHP cannot read each other's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RedisKeys {
    /// `bq:once:<key>`, which no peer reads.
    #[default]
    Own,
    /// `bq:idemp:<key>`, as the Go SDK. It takes any value there for done, so claims are kept elsewhere.
    Go,
    /// `bq:idem:<key>`, as the PHP SDK and Laravel. Each side also honours the other's claims.
    Php,
}

/// Keeps keys in Redis or Valkey.
#[derive(Debug)]
#[must_use]
pub struct RedisStore {
    redis: RedisTransport,
    keys: RedisKeys,
    prefix: Option<String>,
}

impl RedisStore {
    /// A store on the transport's server, with a connection of its own. The queues may be on any broker.
    pub fn new(transport: &RedisTransport) -> Self {
        Self {
            redis: transport.with_own_connection(),
            keys: RedisKeys::default(),
            prefix: None,
        }
    }

    /// Shares a peer's keys.
    pub fn with_keys(self, keys: RedisKeys) -> Self {
        Self { keys, ..self }
    }

    /// Replaces the whole text before each key, such as `bq:idem:`.
    pub fn with_prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            prefix: Some(prefix.into()),
            ..self
        }
    }

    fn done_key(&self, key: &str) -> String {
        let default = match self.keys {
            RedisKeys::Own => "bq:once:",
            RedisKeys::Go => "bq:idemp:",
            RedisKeys::Php => "bq:idem:",
        };
        [self.prefix.as_deref().unwrap_or(default), key].concat()
    }

    /// Where a Go worker saw a claim, a crash of its holder would swallow the message.
    fn claim_key(&self, key: &str) -> String {
        match self.keys {
            RedisKeys::Go => format!("bq:claim:{}", self.done_key(key)),
            _ => self.done_key(key),
        }
    }

    fn done_value(&self) -> &'static str {
        match self.keys {
            RedisKeys::Php => "2",
            _ => "done",
        }
    }

    async fn on_done_key(&self, key: &str, command: &[&str]) -> Result<Reply, Error> {
        eval(&self.redis, &COMMAND, &self.done_key(key), command).await
    }
}

/// PHP takes every value but `2` for a claim, so ours can carry its token.
fn claim_value(token: &str) -> String {
    format!("{CLAIMED}:{token}")
}

#[async_trait]
impl IdempotencyStore for RedisStore {
    async fn claim(&self, key: &str, token: &str, ttl: Duration) -> Result<Claim, Error> {
        let args = [&*claim_value(token), &count_of(MILLISECOND, ttl)];
        if let Reply::Bytes(value) = eval(&self.redis, &CLAIM, &self.claim_key(key), &args).await? {
            let is_done = value == self.done_value().as_bytes();
            return Ok(if is_done { Claim::Done } else { Claim::Held });
        }
        // Two steps cannot race: a holder records its success before it lets go of its claim.
        if self.keys == RedisKeys::Go
            && let Reply::Bytes(value) = self.on_done_key(key, &["GET"]).await?
        {
            self.release(key, token).await?;
            // InitPHP/Queue has Go's prefix, and puts its claims there.
            let is_claim = value == CLAIMED.as_bytes();
            return Ok(if is_claim { Claim::Held } else { Claim::Done });
        }
        Ok(Claim::Acquired)
    }

    async fn complete(&self, key: &str, token: &str, retention: Duration) -> Result<(), Error> {
        let command = [
            "SET",
            self.done_value(),
            "PX",
            &count_of(MILLISECOND, retention),
        ];
        self.on_done_key(key, &command).await?;
        match self.keys {
            RedisKeys::Go => self.release(key, token).await,
            _ => Ok(()),
        }
    }

    async fn release(&self, key: &str, token: &str) -> Result<(), Error> {
        eval(
            &self.redis,
            &RELEASE,
            &self.claim_key(key),
            &[&claim_value(token)],
        )
        .await
        .map(drop)
    }

    async fn forget(&self, key: &str) -> Result<(), Error> {
        self.on_done_key(key, &["DEL"]).await.map(drop)
    }
}
