//! The operator's view, as far as AMQP gives one.

mod cursor;
mod doctor;
mod reader;

use std::sync::Arc;

use async_trait::async_trait;
use babelqueue_transport::admin::{Admin, Cursor, Finding, Section, Stats};
use babelqueue_transport::{Error, Outgoing, QueueName};

use crate::connection::{Connection, Dialer, Slot};
use crate::fault::{each_on_queue, on_queue};
use crate::message::Message;
use crate::publisher::{Publisher, Wait};
use crate::{delay, queues};
use cursor::AmqpCursor;

pub(crate) struct AmqpAdmin {
    dialer: Dialer,
    publisher: Arc<Publisher>,
    /// Never publishes, so that counting works during an alarm.
    connection: Slot<Connection>,
}

impl AmqpAdmin {
    pub(crate) fn new(dialer: Dialer, publisher: Arc<Publisher>) -> Self {
        Self {
            dialer,
            publisher,
            connection: Slot::new(),
        }
    }

    async fn connection(&self) -> Result<Arc<Connection>, Error> {
        let patience = self.dialer.options.timeout;
        let open = || self.dialer.dial("admin");
        self.connection
            .get(Connection::is_usable, patience, open)
            .await
    }

    async fn count(&self, queue: &QueueName) -> Result<Stats, Error> {
        let connection = self.connection().await?;
        let ready = queues::count(&connection, queue).await?;
        let dead = existing(&connection, queues::dead_letter_queues(queue)).await?;
        let mut delayed = 0;
        let rungs = (0..delay::RUNGS).map(|rung| delay::rung_name(queue, rung));
        // Against the flow, so that a message that moves meanwhile is not counted twice.
        for helper in std::iter::once(delay::exit_name(queue)).chain(rungs) {
            match queues::count(&connection, &helper).await? {
                Some(count) => delayed += count,
                None => break,
            }
        }
        let dead = dead.iter().map(|(_, count)| count).sum();
        Ok(Stats::new(ready.unwrap_or(0), dead).with_delayed(delayed))
    }
}

/// Those of the queues that exist, each with its count of ready messages.
async fn existing(
    connection: &Connection,
    names: Vec<QueueName>,
) -> Result<Vec<(QueueName, u64)>, Error> {
    let mut found = Vec::new();
    for name in names {
        found.extend(
            queues::count(connection, &name)
                .await?
                .map(|count| (name, count)),
        );
    }
    Ok(found)
}

#[async_trait]
impl Admin for AmqpAdmin {
    async fn stats(&self, queue: &QueueName) -> Result<Stats, Error> {
        self.count(queue)
            .await
            .map_err(|error| on_queue(queue, &error))
    }

    async fn browse(
        &self,
        queue: &QueueName,
        section: Section,
        may_redeliver: bool,
    ) -> Result<Box<dyn Cursor>, Error> {
        let unsupported = |why| Err(on_queue(queue, &Error::unsupported(why)));
        let names = match section {
            Section::Dead => queues::dead_letter_queues(queue),
            Section::Ready if may_redeliver => vec![queue.clone()],
            Section::Ready => {
                return unsupported(
                    "the broker shows a waiting message only by delivering it, which costs it an attempt",
                );
            }
            Section::InFlight => return unsupported("the broker does not show messages in flight"),
            Section::Delayed => {
                return unsupported("the broker can count delayed messages, but not show them");
            }
        };
        let opened = AmqpCursor::open(&self.dialer, self.publisher.clone(), queue, section, names);
        match opened.await {
            Ok(cursor) => Ok(Box::new(cursor)),
            Err(error) => Err(on_queue(queue, &error)),
        }
    }

    async fn store_dead(&self, queue: &QueueName, batch: Vec<Outgoing>) -> Vec<Result<(), Error>> {
        let target = queues::dead_letter_queue(queue, &self.dialer.options);
        let build = |record: &Outgoing| Message::outgoing(&target.clone()?, record, None);
        each_on_queue(
            queue,
            self.publisher.store(&batch, build, Wait::Timeout).await,
        )
    }

    async fn diagnose(&self, queue: &QueueName) -> Result<Vec<Finding>, Error> {
        let findings =
            async { doctor::examine(&self.dialer, &*self.connection().await?, queue).await };
        findings.await.map_err(|error| on_queue(queue, &error))
    }
}
