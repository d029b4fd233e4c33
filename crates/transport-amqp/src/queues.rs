//! Naming, finding and creating the queues that every language shares.

use babelqueue_transport::{Error, QueueName};
use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use lapin::types::{FieldTable, ShortString};

use crate::AmqpOptions;
use crate::connection::Connection;
use crate::fault::{NOT_FOUND, judge, reply_code};

const DEFAULT_SUFFIX: &str = ".dlq";
const INITPHP_SUFFIX: &str = ".failed";

/// The name on the wire. It is never cut, since a queue name is at most 255 bytes too.
pub(crate) fn wire_name(queue: &QueueName) -> ShortString {
    ShortString::truncated(queue.as_str())
}

/// Where this transport writes a queue's dead letters.
pub(crate) fn dead_letter_queue(
    queue: &QueueName,
    options: &AmqpOptions,
) -> Result<QueueName, Error> {
    let suffix = if options.initphp {
        INITPHP_SUFFIX
    } else {
        DEFAULT_SUFFIX
    };
    QueueName::new(&format!("{queue}{suffix}"))
        .map_err(|error| error.context(format_args!("its name leaves no room for {suffix:?}")))
}

/// Everywhere that a peer may have written them.
pub(crate) fn dead_letter_queues(queue: &QueueName) -> Vec<QueueName> {
    [DEFAULT_SUFFIX, INITPHP_SUFFIX]
        .iter()
        .filter_map(|suffix| QueueName::new(&format!("{queue}{suffix}")).ok())
        .collect()
}

/// Counts the ready messages. The broker closes `channel` if the queue is missing.
pub(crate) async fn count_on(channel: &Channel, queue: &QueueName) -> lapin::Result<u64> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..QueueDeclareOptions::default()
    };
    let found = channel.queue_declare(wire_name(queue), passive, FieldTable::default());
    Ok(found.await?.message_count().into())
}

/// Counts the ready messages on a spare channel. `None` means that the queue is missing.
pub(crate) async fn count(
    connection: &Connection,
    queue: &QueueName,
) -> Result<Option<u64>, Error> {
    let spare = connection.channel().await?;
    match connection.in_time(count_on(&spare, queue)).await? {
        Ok(ready) => Ok(Some(ready)),
        // A queue whose node is down has the same code, and other words.
        Err(error)
            if reply_code(&error) == Some(NOT_FOUND) && error.to_string().contains("no queue") =>
        {
            Ok(None)
        }
        Err(error) => Err(judge(error)),
    }
}

pub(crate) async fn declare_on(
    channel: &Channel,
    queue: &QueueName,
    arguments: FieldTable,
) -> lapin::Result<()> {
    let durable = QueueDeclareOptions {
        durable: true,
        ..QueueDeclareOptions::default()
    };
    let declared = channel.queue_declare(wire_name(queue), durable, arguments);
    declared.await.map(drop)
}

/// Creates a missing queue as every peer does: durable, with no arguments. One that exists is left
/// alone, since declaring it with other arguments than it has is an error.
pub(crate) async fn ensure(connection: &Connection, queue: &QueueName) -> Result<(), Error> {
    if count(connection, queue).await?.is_none() {
        let spare = connection.channel().await?;
        let declared = declare_on(&spare, queue, FieldTable::default());
        connection.ask(declared).await?;
    }
    Ok(())
}
