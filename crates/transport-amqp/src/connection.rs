//! Connections on which every request has a deadline.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use babelqueue_transport::Error;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Ready, ready};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, ConnectionProperties, DefaultConnectionBuilder};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::AmqpOptions;
use crate::fault::{judge, no_reply};

const REPLY_SUCCESS: u16 = 200;
const HEARTBEAT_SECONDS: u16 = 30;

/// Opens connections to one broker.
#[derive(Clone)]
pub(crate) struct Dialer {
    uri: Arc<AMQPUri>,
    pub(crate) options: Arc<AmqpOptions>,
    heartbeat: u16,
}

/// Leaves out the password.
impl std::fmt::Debug for Dialer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let authority = &self.uri.authority;
        f.debug_struct("Dialer")
            .field("host", &authority.host)
            .field("port", &authority.port)
            .field("vhost", &self.uri.vhost)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl Dialer {
    pub(crate) fn new(uri: AMQPUri, options: AmqpOptions) -> Self {
        Self {
            uri: Arc::new(uri),
            options: Arc::new(options),
            heartbeat: HEARTBEAT_SECONDS,
        }
    }

    /// A dialer whose connections the broker drops about one lease after their process freezes. It
    /// does so after two to three silent heartbeats.
    pub(crate) fn for_lease(&self, lease: Duration) -> Self {
        Self {
            heartbeat: (lease.as_secs() / 3).clamp(2, 10) as u16,
            ..self.clone()
        }
    }

    /// Connects on the current runtime. `role` names the connection in the broker's listings.
    pub(crate) async fn dial(&self, role: &str) -> Result<Connection, Error> {
        let options = &self.options;
        let mut uri = AMQPUri::clone(&self.uri);
        uri.query.heartbeat.get_or_insert(self.heartbeat);
        let name = format!("babelqueue {role}");
        let builder = DefaultConnectionBuilder::new()
            .map_err(judge)?
            .with_uri(uri)
            .with_tls_config(self.tls()?)
            .with_properties(ConnectionProperties::default().with_connection_name(name.into()));
        let connected = match timeout(options.timeout, builder.connect()).await {
            Ok(connected) => connected.map_err(judge),
            Err(_) => Err(no_reply(options.timeout)),
        };
        let (host, port) = (&self.uri.authority.host, self.uri.authority.port);
        Ok(Connection {
            client: connected.map_err(|error| {
                error.context(format_args!("cannot connect to RabbitMQ at {host}:{port}"))
            })?,
            timeout: options.timeout,
            abandoned: AtomicBool::new(false),
            runtime: tokio::spawn(std::future::pending()),
        })
    }

    /// Read for each connection, so that renewed certificates need no restart.
    fn tls(&self) -> Result<OwnedTLSConfig, Error> {
        let options = &self.options;
        let has_files = options.ca_file.is_some() || options.identity_files.is_some();
        if has_files && self.uri.scheme != AMQPScheme::AMQPS {
            return Err(Error::configuration(
                "ca_file and cert_file need a RabbitMQ URL that starts with amqps://",
            ));
        }
        let identity = match &options.identity_files {
            Some((cert_file, key_file)) => Some(OwnedIdentity::PKCS8 {
                pem: read_pem("cert_file", cert_file)?.into_bytes(),
                key: read_pem("key_file", key_file)?.into_bytes(),
            }),
            None => None,
        };
        let ca_file = options.ca_file.as_deref();
        Ok(OwnedTLSConfig {
            identity,
            cert_chain: ca_file.map(|path| read_pem("ca_file", path)).transpose()?,
        })
    }
}

fn read_pem(option: &str, path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path)
        .map_err(|cause| Error::configuration(format!("cannot read {option} {path:?}: {cause}")))
}

/// A connection that is given up for good once the broker is late. It closes when it and its channels
/// are dropped.
pub(crate) struct Connection {
    client: lapin::Connection,
    timeout: Duration,
    abandoned: AtomicBool,
    /// An idle task that ends with the runtime. The client's own tasks end then too, without a word.
    runtime: tokio::task::JoinHandle<()>,
}

impl Connection {
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn frame_max(&self) -> usize {
        self.client.configuration().frame_max() as usize
    }

    pub(crate) fn is_usable(&self) -> bool {
        !self.abandoned.load(Ordering::Relaxed)
            && self.client.status().connected()
            && !self.runtime.is_finished()
    }

    /// Whether a resource alarm has made the broker stop reading from it.
    pub(crate) fn is_blocked(&self) -> bool {
        self.client.status().blocked() && self.is_usable()
    }

    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// Awaits a request that stores nothing.
    pub(crate) async fn ask<T>(
        &self,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, Error> {
        self.in_time(request).await?.map_err(judge)
    }

    /// Awaits a reply, and abandons the connection if none comes. A blocked connection is kept, since a
    /// new one would be blocked too and what was written to this one may still be confirmed.
    pub(crate) async fn in_time<T>(&self, reply: impl Future<Output = T>) -> Result<T, Error> {
        timeout(self.timeout, reply).await.map_err(|_| {
            if !self.is_blocked() {
                self.abandon();
            }
            no_reply(self.timeout)
        })
    }

    pub(crate) async fn channel(&self) -> Result<Channel, Error> {
        self.ask(self.client.create_channel()).await
    }

    /// Returns once the broker has acted on everything that was written to `channel`.
    pub(crate) async fn close_channel(&self, channel: &Channel) -> Result<(), Error> {
        self.ask(channel.close(REPLY_SUCCESS, "done".into())).await
    }

    pub(crate) async fn close(&self) {
        if self.is_usable() && !self.is_blocked() {
            // If this fails the connection is gone, which is what was asked for.
            let _ = self
                .ask(self.client.close(REPLY_SUCCESS, "done".into()))
                .await;
        }
        self.abandon();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.runtime.abort();
    }
}

/// Holds something that lives on a connection, and replaces it when it has failed.
pub(crate) struct Slot<T> {
    current: std::sync::Mutex<Option<Arc<T>>>,
    opening: Mutex<()>,
}

impl<T> Slot<T> {
    pub(crate) fn new() -> Self {
        Self {
            current: std::sync::Mutex::new(None),
            opening: Mutex::new(()),
        }
    }

    pub(crate) fn current(&self) -> Option<Arc<T>> {
        lock(&self.current).clone()
    }

    /// The current value if it is usable, or else a new one. Callers open one at a time, and wait at
    /// most `patience` for their turn.
    pub(crate) async fn get<F: Future<Output = Result<T, Error>>>(
        &self,
        is_usable: fn(&T) -> bool,
        patience: Duration,
        open: impl FnOnce() -> F,
    ) -> Result<Arc<T>, Error> {
        let usable = || self.current().filter(|value| is_usable(value));
        if let Some(value) = usable() {
            return Ok(value);
        }
        let turn = timeout(patience, self.opening.lock()).await;
        let _turn = turn.map_err(|_| no_reply(patience))?;
        if let Some(value) = usable() {
            return Ok(value);
        }
        *lock(&self.current) = None;
        let value = Arc::new(Box::pin(open()).await?);
        *lock(&self.current) = Some(value.clone());
        Ok(value)
    }
}

/// Locks a mutex whose contents are valid at every point where its holder could panic.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A client call whose frames are already queued.
pub(crate) type Started<'a, T> = Either<Ready<T>, BoxFuture<'a, T>>;

/// The client queues a call's frames on its first poll, so starting calls in order sends them in order,
/// with no wait between them.
pub(crate) fn start<'a, T>(call: impl Future<Output = T> + Send + 'a) -> Started<'a, T> {
    let mut call = call.boxed();
    match (&mut call).now_or_never() {
        Some(output) => Either::Left(ready(output)),
        None => Either::Right(call),
    }
}
