//! Finds the master through Sentinel, and notices when it changes.

use std::sync::Arc;
use std::time::Duration;

use babelqueue_transport::Error;
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{Client, ConnectionAddr, RedisConnectionInfo};
use tokio::time::{sleep, timeout};

use crate::endpoint::{Retired, connect};
use crate::errors;

/// After a failover the old master may go on accepting writes that it will then discard.
const RECHECK: Duration = Duration::from_millis(500);

type Address = (String, u16);

#[derive(Clone)]
pub(crate) struct Sentinels {
    clients: Arc<[Client]>,
    master: Arc<str>,
    master_login: RedisConnectionInfo,
}

/// A sentinel that answered, and what it said.
struct Answer {
    sentinel: Client,
    connection: MultiplexedConnection,
    address: Address,
}

impl Sentinels {
    pub(crate) fn new(
        clients: Vec<Client>,
        master: String,
        master_login: RedisConnectionInfo,
    ) -> Self {
        Self {
            clients: clients.into(),
            master: master.into(),
            master_login,
        }
    }

    pub(crate) fn master(&self) -> &str {
        &self.master
    }

    /// A client for the present master. `retired` is set when another takes its place.
    pub(crate) async fn follow_master(
        &self,
        patience: Duration,
        retired: &Retired,
    ) -> Result<Client, Error> {
        let answer = self.first_answer().await?;
        let info = answer.sentinel.get_connection_info().clone();
        let mut address = info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = answer.address.clone();
        }
        tokio::spawn(self.clone().watch(answer, patience, retired.clone()));
        let info = info.set_addr(address);
        Client::open(info.set_redis_settings(self.master_login.clone()))
            .map_err(|error| errors::while_connecting(&error))
    }

    async fn watch(self, mut known: Answer, patience: Duration, retired: Retired) {
        while !retired.is_set() {
            sleep(RECHECK).await;
            let address = match timeout(patience, self.ask(&mut known.connection)).await {
                Ok(Ok(address)) => address,
                // With every sentinel down, the master that we have is still the best guess.
                _ => match timeout(patience, self.first_answer()).await {
                    Ok(Ok(answer)) => {
                        known.connection = answer.connection;
                        answer.address
                    }
                    _ => continue,
                },
            };
            if address != known.address {
                retired.set();
            }
        }
    }

    /// Asks all sentinels at once, so that a silent one costs nothing.
    async fn first_answer(&self) -> Result<Answer, Error> {
        let questions = self.clients.iter().map(|sentinel| self.answer_of(sentinel));
        let mut answers: FuturesUnordered<_> = questions.collect();
        let mut failure = Error::passing("no sentinel answered");
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(answer) => return Ok(answer),
                // A sentinel that is down must not hide another's refusal.
                Err(_) if failure.is_permanent() => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn answer_of(&self, sentinel: &Client) -> Result<Answer, Error> {
        let at = sentinel.get_connection_info().addr();
        let in_context = |error: Error| error.context(format_args!("Sentinel at {at}"));
        let mut connection = connect(sentinel, &Retired::default())
            .await
            .map_err(|error| in_context(errors::while_connecting(&error)))?;
        Ok(Answer {
            address: self.ask(&mut connection).await.map_err(in_context)?,
            sentinel: sentinel.clone(),
            connection,
        })
    }

    async fn ask(&self, connection: &mut MultiplexedConnection) -> Result<Address, Error> {
        let address: Option<Address> = redis::cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(&*self.master)
            .query_async(connection)
            .await
            .map_err(|error| errors::while_connecting(&error))?;
        address.ok_or_else(|| {
            Error::configuration("it knows no master of that name; check the URL's path")
        })
    }
}
