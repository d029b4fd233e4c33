//! Groups, deduplication, and the attempts of messages that wait behind a failing one.

use std::collections::HashSet;
use std::time::Duration;

use babelqueue_transport::{Action, Delivery, Headers, Outgoing, Transport};

use crate::support::*;

#[tokio::test]
async fn the_group_defaults_to_the_queue_and_the_deduplication_id_is_the_messages() {
    let sqs = Sqs::fifo();
    sqs.send([
        message(0),
        message(1).with_group("a"),
        Outgoing::new("no id"),
    ])
    .await;
    let sent = sqs.spy.entries("SendMessageBatch");
    assert_eq!(sent[0]["MessageGroupId"], sqs.queue.as_str());
    assert_eq!(sent[0]["MessageDeduplicationId"], "id-0");
    assert_eq!(sent[1]["MessageGroupId"], "a");
    assert!(sent[2]["MessageDeduplicationId"].is_string());

    let sqs = Sqs::new(
        ".fifo",
        options().with_group_id("all").with_content_dedup(true),
    );
    sqs.send([message(0)]).await;
    assert_eq!(
        sqs.spy.entries("SendMessageBatch")[0].get("MessageDeduplicationId"),
        None
    );
    assert_eq!(
        sqs.reader().await.one().await.group().unwrap().as_ref(),
        "all"
    );
}

/// The emulator forgets an id when its message is deleted and SQS does not, so this checks the ids too.
#[tokio::test]
async fn a_message_replayed_within_five_minutes_is_delivered_under_a_new_deduplication_id() {
    let sqs = Sqs::fifo();
    sqs.send([message(0).with_group("a")]).await;
    let reader = sqs.reader().await;
    reader
        .finish(&reader.one().await, retry(Duration::ZERO))
        .await;
    for _ in 0..2 {
        let delivery = reader.one().await;
        assert_eq!(delivery.group().unwrap().as_ref(), "a");
        reader.finish(&delivery, dead_letter(&delivery)).await;
        assert_eq!(sqs.redrive(Headers::new()).await.len(), 1);
    }
    assert_eq!(reader.one().await.body(), &envelope(0));
    let imported = sqs
        .transport
        .admin()
        .unwrap()
        .store_dead(&sqs.queue, vec![message(0); 2])
        .await;
    imported.into_iter().for_each(Result::unwrap);

    let sent = sqs.spy.entries("SendMessageBatch");
    let ids: HashSet<_> = sent
        .iter()
        .map(|entry| entry["MessageDeduplicationId"].as_str().unwrap())
        .collect();
    assert_eq!((sent.len(), ids.len()), (7, 7));
}

#[tokio::test]
async fn a_follower_has_no_attempts_however_often_other_workers_took_it() {
    let sqs = Sqs::fifo();
    sqs.send((0..3).map(message)).await;
    for failures in 0..5 {
        let reader = sqs.reader().await;
        let held = reader.some(10).await;
        let counts: Vec<_> = held.iter().map(Delivery::earlier_receives).collect();
        assert_eq!(counts, [failures, 0, 0]);
        reader.finish(&held[0], retry(Duration::ZERO)).await;
        for follower in &held[1..] {
            reader.finish(follower, Action::GiveBack).await;
        }
    }
}

#[tokio::test]
async fn receives_are_single_after_a_failure_or_by_option() {
    let sqs = Sqs::fifo();
    sqs.send((0..3).map(message)).await;
    let reader = sqs.reader().await;
    reader
        .finish(&reader.one().await, retry(Duration::ZERO))
        .await;
    assert_eq!(reader.some(10).await.len(), 1);

    let sqs = Sqs::new(".fifo", options().with_fifo_batches(false));
    sqs.send((0..3).map(message)).await;
    assert_eq!(sqs.reader().await.some(10).await.len(), 1);
}
