//! A connection that has a deadline for every call, and is replaced when it fails.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use babelqueue_transport::Error;
use redis::{Arg, Cmd, FromRedisValue, RedisResult, Value};
use tokio::time::{Instant, timeout, timeout_at};

use crate::endpoint::{Endpoint, Retired, Wire};
use crate::errors;
use crate::scripts::Invocation;

/// A call gets one more second for each time this many bytes that it sends.
const BYTES_A_SECOND: usize = 4 << 20;

/// Opens its connection on the runtime of the first call that needs one. It never repeats a command
/// that may have run.
pub(crate) struct Link {
    endpoint: Arc<Endpoint>,
    timeout: Duration,
    current: Mutex<Option<Arc<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
}

pub(crate) struct Connection {
    wire: Wire,
    lifetime: Lifetime,
    timeout: Duration,
    /// When the oldest unanswered call is due. Without it, callers that always give up before their
    /// deadline would keep a silent connection for ever.
    silent_after: Mutex<Option<Instant>>,
}

/// Ends whatever watches over a connection, also when opening it fails or is cancelled.
#[derive(Default)]
struct Lifetime(Retired);

impl Drop for Lifetime {
    fn drop(&mut self) {
        self.0.set();
    }
}

impl Link {
    pub(crate) fn new(endpoint: Arc<Endpoint>, timeout: Duration) -> Self {
        Self {
            endpoint,
            timeout,
            current: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
        }
    }

    /// Another link to the same server, with a connection of its own.
    pub(crate) fn sibling(&self) -> Self {
        Self::new(self.endpoint.clone(), self.timeout)
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, script: &Invocation) -> Result<T, Error> {
        self.connection().await?.run(script).await
    }

    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        match self.usable() {
            Some(connection) => Ok(connection),
            // Boxed, so that the future of every call stays small.
            None => timeout(self.timeout, Box::pin(self.reconnect()))
                .await
                .unwrap_or_else(|_| {
                    Err(Error::passing(format!(
                        "timed out after {:?}",
                        self.timeout
                    )))
                })
                .map_err(|error| error.context(format_args!("connecting to {}", self.endpoint))),
        }
    }

    fn usable(&self) -> Option<Arc<Connection>> {
        let current = lock(&self.current).clone()?;
        let silent = lock(&current.silent_after).is_some_and(|due| due < Instant::now());
        (!silent && !current.lifetime.0.is_set()).then_some(current)
    }

    async fn reconnect(&self) -> Result<Arc<Connection>, Error> {
        let _one_at_a_time = self.connecting.lock().await;
        if let Some(connection) = self.usable() {
            return Ok(connection);
        }
        *lock(&self.current) = None;
        let lifetime = Lifetime::default();
        let connection = Arc::new(Connection {
            wire: self.endpoint.open(self.timeout, &lifetime.0).await?,
            lifetime,
            timeout: self.timeout,
            silent_after: Mutex::default(),
        });
        *lock(&self.current) = Some(connection.clone());
        Ok(connection)
    }
}

impl Connection {
    /// Runs a command that the server may hold for up to `blocks`.
    pub(crate) async fn query<T: FromRedisValue>(
        &self,
        command: &Cmd,
        blocks: Duration,
    ) -> Result<T, Error> {
        self.interpret(self.exchange(command, blocks).await?)
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, script: &Invocation) -> Result<T, Error> {
        let mut reply = self.exchange(script.by_hash(), Duration::ZERO).await?;
        if matches!(&reply, Err(error) if error.code() == Some("NOSCRIPT")) {
            reply = self.exchange(&script.by_source(), Duration::ZERO).await?;
        }
        self.interpret(reply)
    }

    /// Makes the next call use a new connection.
    pub(crate) fn retire(&self) {
        self.lifetime.0.set();
    }

    async fn exchange(&self, command: &Cmd, blocks: Duration) -> Result<RedisResult<Value>, Error> {
        let sizes = command.args_iter().map(|argument| match argument {
            Arg::Simple(bytes) => bytes.len(),
            _ => 0,
        });
        let transfer = Duration::from_secs((sizes.sum::<usize>() / BYTES_A_SECOND) as u64);
        let patience = self.timeout + blocks + transfer;
        let deadline = Instant::now() + patience;
        lock(&self.silent_after).get_or_insert(deadline);
        let Ok(reply) = timeout_at(deadline, self.wire.clone().send(command)).await else {
            self.retire();
            return Err(Error::unknown_outcome(format!(
                "timed out after {patience:?} waiting for Redis to reply"
            )));
        };
        *lock(&self.silent_after) = None;
        Ok(reply)
    }

    fn interpret<T: FromRedisValue>(&self, reply: RedisResult<Value>) -> Result<T, Error> {
        let reply = reply.map_err(|cause| {
            let error = errors::after_sending(&cause, matches!(self.wire, Wire::Cluster(_)));
            // A master that became a replica keeps its sockets, and the name may lead elsewhere now.
            let demoted = matches!(cause.code(), Some("MASTERDOWN" | "UNBLOCKED"))
                || error.to_string().contains("READONLY");
            if demoted || matches!(cause.code(), None | Some("NOAUTH")) {
                self.retire();
            }
            error
        })?;
        T::from_redis_value(reply)
            .map_err(|_| Error::unknown_outcome("Redis sent a reply of an unexpected form"))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
