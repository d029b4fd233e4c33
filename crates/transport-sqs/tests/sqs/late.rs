//! Replies that come after the lease has ended, or not at all although SQS acted.

use std::sync::Once;
use std::time::Duration;

use aws_sdk_sqs::operation::send_message_batch::SendMessageBatchInput;
use babelqueue_transport::{Action, Delivery, ErrorKind, Settled, Transport};

use crate::support::*;

const LEASE: Duration = Duration::from_secs(2);

/// Outlasts a lease, even one taken in a long poll.
fn dawdle() {
    std::thread::sleep(LEASE + Duration::from_secs(4));
}

/// A held message whose settle SQS carried out as far as the first request, with no reply to say so.
async fn unanswered(sqs: &Sqs, action: impl Fn(&Delivery) -> Action) -> (Reader, Delivery) {
    sqs.send([message(0)]).await;
    let reader = sqs.reader().await;
    let delivery = reader.one().await;
    sqs.spy.fail_next(504, "GatewayTimeout", "");
    let error = reader
        .settle(&delivery, action(&delivery))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownOutcome, "{error}");
    (reader, delivery)
}

#[tokio::test]
async fn a_message_whose_lease_ended_on_its_way_here_is_not_delivered() {
    let sqs = Sqs::standard();
    sqs.send([message(0)]).await;
    let once = Once::new();
    sqs.spy.alter_received(move |_| once.call_once(dawdle));
    let delivery = sqs.consume(LEASE).await.unwrap().one().await;
    assert_ne!(delivery.earlier_receives(), 0);
}

#[tokio::test]
async fn a_lease_that_ends_while_its_copy_is_refused_is_left_alone() {
    let sqs = Sqs::standard();
    sqs.send([message(0)]).await;
    let reader = sqs.consume(LEASE).await.unwrap();
    let delivery = reader.one().await;
    sqs.spy.alter_next(|send: &mut SendMessageBatchInput| {
        send.entries.as_mut().unwrap()[0].delay_seconds = Some(901);
        dawdle();
    });
    let settled = reader.settle(&delivery, Action::GiveBack).await;
    assert_eq!(settled.unwrap(), Settled::LeaseLost);
    assert!(sqs.spy.requests("ChangeMessageVisibility").is_empty());
}

#[tokio::test]
async fn a_repeat_of_an_unanswered_retry_spares_the_next_owner() {
    let sqs = Sqs::standard();
    let (reader, delivery) = unanswered(&sqs, |_| retry(Duration::ZERO)).await;
    let _heir = reader.one().await;
    let settled = reader.settle(&delivery, retry(Duration::ZERO)).await;
    assert_eq!(settled.unwrap(), Settled::LeaseLost);
    assert!(reader.is_empty().await);
}

#[tokio::test]
async fn an_unanswered_dead_letter_keeps_its_original_and_is_stored_once_on_a_fifo_queue() {
    let sqs = Sqs::fifo();
    let (reader, delivery) = unanswered(&sqs, dead_letter).await;
    assert!(sqs.spy.requests("DeleteMessage").is_empty());
    reader.finish(&delivery, dead_letter(&delivery)).await;
    let stats = sqs
        .transport
        .admin()
        .unwrap()
        .stats(&sqs.queue)
        .await
        .unwrap();
    assert_eq!(
        (stats.ready(), stats.in_flight(), stats.dead()),
        (0, Some(0), 1)
    );
}
