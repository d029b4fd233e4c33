//! Where the server is, and how to open a connection to it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use babelqueue_transport::Error;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, PushInfo, PushKind, RedisResult, Value};

use crate::errors;
use crate::sentinel::Sentinels;

pub(crate) enum Endpoint {
    Server(Client),
    Sentinel(Sentinels),
    /// A cluster, and its first nodes for display.
    Cluster(Box<ClusterClient>, String),
}

/// Set once a connection is known to be of no more use, so that the next call opens another.
#[derive(Clone, Default)]
pub(crate) struct Retired(Arc<AtomicBool>);

impl Retired {
    pub(crate) fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone)]
pub(crate) enum Wire {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Wire {
    pub(crate) async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        let reply = match self {
            Self::Server(connection) => connection.send_packed_command(command).await?,
            Self::Cluster(connection) => connection.req_packed_command(command).await?,
        };
        match reply {
            Value::ServerError(error) => Err(error.into()),
            reply => Ok(reply),
        }
    }
}

impl Endpoint {
    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(..))
    }

    /// Connects. The caller bounds the whole of it by `timeout`.
    pub(crate) async fn open(&self, timeout: Duration, retired: &Retired) -> Result<Wire, Error> {
        let wire = match self {
            Self::Server(client) => connect(client, retired).await.map(Wire::Server),
            Self::Sentinel(sentinels) => {
                let master = sentinels.follow_master(timeout, retired).await?;
                connect(&master, retired).await.map(Wire::Server)
            }
            Self::Cluster(client, _) => client.get_async_connection().await.map(Wire::Cluster),
        };
        wire.map_err(|error| errors::while_connecting(&error))
    }
}

/// Opens a connection with no timeouts of its own, which sets `retired` when it ends. A server that
/// restarts or drops idle clients then costs the next call nothing.
pub(crate) async fn connect(
    client: &Client,
    retired: &Retired,
) -> RedisResult<MultiplexedConnection> {
    struct RetireOnDrop(Retired);
    impl Drop for RetireOnDrop {
        fn drop(&mut self) {
            self.0.set();
        }
    }

    // The connection's task owns this callback, so the end of its runtime is noticed too.
    let guard = RetireOnDrop(retired.clone());
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(1024)
        .set_push_sender(move |push: PushInfo| {
            let guard = &guard;
            if push.kind == PushKind::Disconnection {
                guard.0.set();
            }
            Ok::<(), ()>(())
        });
    // The client reports a disconnection only under RESP3.
    let info = client.get_connection_info().clone();
    let settings = info.redis_settings().clone();
    Client::open(info.set_redis_settings(settings.set_protocol(redis::ProtocolVersion::RESP3)))?
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(client) => write!(f, "Redis at {}", client.get_connection_info().addr()),
            Self::Sentinel(sentinels) => write!(f, "the Redis master {:?}", sentinels.master()),
            Self::Cluster(_, nodes) if nodes.is_empty() => f.write_str("Redis Cluster"),
            Self::Cluster(_, nodes) => write!(f, "Redis Cluster at {nodes}"),
        }
    }
}
