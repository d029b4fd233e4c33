//! Checks for what breaks a mixed fleet on RabbitMQ.

use std::time::Duration;

use babelqueue_transport::admin::{Finding, Severity};
use babelqueue_transport::{Error, QueueName};
use lapin::BasicProperties;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{FieldTable, ShortString};
use tokio::time::sleep;

use super::existing;
use crate::connection::{Connection, Dialer};
use crate::fault::{PRECONDITION_FAILED, judge, reply_code};
use crate::queues;

pub(super) async fn examine(
    dialer: &Dialer,
    connection: &Connection,
    queue: &QueueName,
) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    let work = existing(connection, vec![queue.clone()]).await?;
    let dead = existing(connection, queues::dead_letter_queues(queue)).await?;
    if work.is_empty() {
        findings.push(Finding::new(
            Severity::Note,
            "missing_queue",
            format!("the queue {queue:?} does not exist"),
            "check the name and the virtual host; the first send or worker creates it",
        ));
    } else if dead.is_empty() {
        findings.push(Finding::new(
            Severity::Note,
            "missing_dead_letter_queue",
            format!("the queue {queue:?} has no dead-letter queue"),
            "a Rust worker creates it; Python and Go workers drop failed messages unless their \
             dead-letter queue is turned on",
        ));
    }
    if let [(first, in_first @ 1..), (second, in_second @ 1..)] = &dead[..] {
        findings.push(Finding::new(
            Severity::Problem,
            "split_dead_letters",
            format!(
                "dead letters are split: {in_first} in {first:?} and {in_second} in {second:?}"
            ),
            "watch both queues, or use compat=initphp if the other workers are all InitPHP",
        ));
    }
    for (name, _) in work.iter().chain(&dead) {
        findings.extend(check_arguments(connection, name).await?);
    }
    findings.extend(check_alarm(dialer).await?);
    Ok(findings)
}

/// Declares an existing queue as the other languages do, which changes nothing.
async fn check_arguments(
    connection: &Connection,
    queue: &QueueName,
) -> Result<Option<Finding>, Error> {
    let spare = connection.channel().await?;
    let declared = queues::declare_on(&spare, queue, FieldTable::default());
    match connection.in_time(declared).await? {
        Ok(()) => Ok(None),
        Err(error) if reply_code(&error) == Some(PRECONDITION_FAILED) => Ok(Some(Finding::new(
            Severity::Problem,
            "queue_arguments",
            format!("PHP, Python and Go cannot declare {queue:?}: {error}"),
            "if they use it, create it durable and with no arguments; set limits by policy, and the \
             quorum type as the virtual host's default queue type",
        ))),
        Err(error) => unchecked("the queue's arguments", judge(error)),
    }
}

/// The broker reveals an alarm only to a connection that publishes, so this sends a message to no queue.
async fn check_alarm(dialer: &Dialer) -> Result<Option<Finding>, Error> {
    let connection = dialer.dial("doctor").await?;
    let channel = connection.channel().await?;
    connection
        .ask(channel.confirm_select(ConfirmSelectOptions::default()))
        .await?;
    let confirmed = connection.ask(async {
        let nowhere = ShortString::default;
        let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
        channel
            .basic_publish(nowhere(), nowhere(), options, b"?", properties)
            .await?
            .await
    });
    let blocked = async {
        while !connection.is_blocked() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        confirmed = confirmed => if let Err(error) = confirmed {
            return unchecked("alarms", error);
        },
        () = blocked => {}
    }
    Ok(connection.is_blocked().then(|| {
        Finding::new(
            Severity::Problem,
            "resource_alarm",
            "a memory or disk alarm on the broker blocks sends, retries and dead letters",
            "free memory or disk space; `rabbitmq-diagnostics alarms` says which",
        )
    }))
}

/// A check that the user's permissions forbid is a note, not a failure.
fn unchecked(what: &str, error: Error) -> Result<Option<Finding>, Error> {
    if !error.is_permanent() {
        return Err(error);
    }
    Ok(Some(Finding::new(
        Severity::Note,
        "not_checked",
        format!("{what} could not be checked: {error}"),
        "run the check as a user with a worker's permissions",
    )))
}
