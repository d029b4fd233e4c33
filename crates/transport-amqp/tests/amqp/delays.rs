//! Delays, which the broker completes by itself.

use std::time::{Duration, Instant};

use babelqueue_harness::RabbitMq;
use babelqueue_transport::Action;
use lapin::types::FieldTable;

use crate::support::{Fixture, message, number};

#[tokio::test]
async fn many_different_delays_share_a_few_durable_queues_and_none_is_early() {
    let fixture = Fixture::new().await;
    let delay = |index: usize| Duration::from_millis(1 + 37 * index as u64);
    let worker = fixture.worker(100).await;
    let sent = Instant::now();
    fixture
        .send(
            (0..100)
                .rev()
                .map(|index| message(index).with_delay(delay(index))),
        )
        .await;
    for _ in 0..100 {
        let delivery = worker.one().await;
        assert!(sent.elapsed() >= delay(number(delivery.body())));
        worker.finish(&delivery, Action::Ack).await;
    }
    let listing = RabbitMq::shared().ctl(&["list_queues", "name", "durable"]);
    let prefix = format!("{}.bq-delay.", fixture.queue);
    let mut helpers: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_prefix(&prefix))
        .collect();
    helpers.sort_unstable();
    let expected = ["00", "01", "02", "03", "04", "due"];
    assert_eq!(helpers, expected.map(|name| format!("{name}\ttrue")));
}

#[tokio::test]
async fn a_delay_completes_after_its_sender_has_gone_and_its_queue_was_replaced() {
    let (sender, observer) = (Fixture::new().await, Fixture::new().await);
    let sent = Instant::now();
    sender
        .send([message(3).with_delay(Duration::from_secs(5))])
        .await;
    let (transport, queue) = sender.into_parts();
    drop(transport);
    observer.delete(queue.as_str()).await;
    observer
        .declare(queue.as_str(), FieldTable::default())
        .await;
    assert_eq!(number(&observer.peer_takes(queue.as_str()).await.data), 3);
    assert!(sent.elapsed() >= Duration::from_secs(5));
}

#[tokio::test]
async fn a_deleted_rung_is_declared_again_rather_than_skipped() {
    let fixture = Fixture::new().await;
    let delayed = |index| message(index).with_delay(Duration::from_secs(1));
    fixture.send([delayed(0)]).await;
    fixture.await_ready(1).await;
    fixture
        .delete(&format!("{}.bq-delay.02", fixture.queue))
        .await;
    let sent = Instant::now();
    fixture.send([delayed(1)]).await;
    fixture.await_ready(2).await;
    assert!(sent.elapsed() >= Duration::from_secs(1));
}
