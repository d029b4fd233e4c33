//! Counting, reading and checking queues.

use babelqueue_harness::eventually;
use babelqueue_transport::ErrorKind;
use babelqueue_transport::admin::{Disposal, Section, Severity};
use lapin::types::{AMQPValue, FieldTable};

use crate::support::{Fixture, envelope, message, number, table, text};

async fn bury(fixture: &Fixture, count: usize) {
    let records = (0..count).map(message).collect();
    for stored in fixture.admin().store_dead(&fixture.queue, records).await {
        stored.unwrap();
    }
}

/// Reads all dead letters, and deletes the chosen ones.
async fn pass(fixture: &Fixture, delete: fn(usize) -> bool) -> Vec<usize> {
    let browsing = fixture.admin().browse(&fixture.queue, Section::Dead, false);
    let mut cursor = browsing.await.unwrap();
    let mut seen = Vec::new();
    loop {
        let page = cursor.next_page(500).await.unwrap();
        if page.is_empty() {
            cursor.finish().await.unwrap();
            return seen;
        }
        seen.extend(page.iter().map(|stored| number(stored.body())));
        let chosen = page.iter().filter(|stored| delete(number(stored.body())));
        let batch = chosen.map(|stored| (stored.receipt().clone(), Disposal::Delete));
        for taken in cursor.dispose(batch.collect()).await {
            assert!(taken.unwrap());
        }
    }
}

#[tokio::test]
async fn a_pass_over_several_channels_keeps_the_order_of_what_it_leaves() {
    for (fixture, count) in [(Fixture::new().await, 5000), (Fixture::quorum().await, 300)] {
        bury(&fixture, count).await;
        assert_eq!(
            pass(&fixture, |number| number % 3 == 0).await,
            Vec::from_iter(0..count)
        );
        let left = Vec::from_iter((0..count).filter(|number| number % 3 != 0));
        assert_eq!(pass(&fixture, |_| false).await, left);
        assert_eq!(pass(&fixture, |_| true).await, left);
        assert_eq!(
            fixture.admin().stats(&fixture.queue).await.unwrap().dead(),
            0
        );
    }
}

#[tokio::test]
async fn a_quorum_queue_keeps_its_order_when_a_pass_ends_on_a_burst_of_removals() {
    let fixture = Fixture::quorum().await;
    bury(&fixture, 500).await;
    pass(&fixture, |number| number >= 40).await;
    assert_eq!(pass(&fixture, |_| false).await, Vec::from_iter(0..40));
}

#[tokio::test]
async fn a_quorum_queue_keeps_no_dead_letter_that_a_pass_removed_just_before_its_end() {
    let fixture = Fixture::quorum().await;
    for _ in 0..3 {
        bury(&fixture, 200).await;
        assert_eq!(pass(&fixture, |_| true).await, Vec::from_iter(0..200));
    }
    assert_eq!(pass(&fixture, |_| false).await, [0; 0]);
}

#[tokio::test]
async fn a_pass_that_ends_early_keeps_the_order() {
    for fixture in [Fixture::new().await, Fixture::quorum().await] {
        bury(&fixture, 80).await;
        for length in [50, 3] {
            let browsing = fixture.admin().browse(&fixture.queue, Section::Dead, false);
            let mut cursor = browsing.await.unwrap();
            assert_eq!(cursor.next_page(length).await.unwrap().len(), length);
            cursor.finish().await.unwrap();
        }
        assert_eq!(pass(&fixture, |_| false).await, Vec::from_iter(0..80));
    }
}

#[tokio::test]
async fn reading_again_and_again_does_not_reach_a_quorum_queues_delivery_limit() {
    let fixture = Fixture::new().await;
    let limited = table([
        ("x-queue-type", text("quorum")),
        ("x-delivery-limit", AMQPValue::LongInt(20)),
    ]);
    fixture.declare(&fixture.dlq(), limited).await;
    bury(&fixture, 5).await;
    for _ in 0..25 {
        assert_eq!(pass(&fixture, |_| false).await, [0, 1, 2, 3, 4]);
    }
}

#[tokio::test]
async fn a_page_of_large_records_is_cut_short() {
    let fixture = Fixture::new().await;
    let record = babelqueue_transport::Outgoing::new(vec![b'a'; 3 << 20]);
    for stored in fixture
        .admin()
        .store_dead(&fixture.queue, vec![record; 4])
        .await
    {
        stored.unwrap();
    }
    let browsing = fixture.admin().browse(&fixture.queue, Section::Dead, false);
    assert_eq!(
        browsing.await.unwrap().next_page(100).await.unwrap().len(),
        2
    );
    fixture.delete(&fixture.dlq()).await;
}

#[tokio::test]
async fn a_waiting_message_cannot_be_disposed_of() {
    let fixture = Fixture::new().await;
    fixture.send([message(0)]).await;
    let browsing = fixture.admin().browse(&fixture.queue, Section::Ready, true);
    let mut cursor = browsing.await.unwrap();
    let receipt = cursor.next_page(1).await.unwrap()[0].receipt().clone();
    let error = cursor
        .dispose(vec![(receipt, Disposal::Delete)])
        .await
        .remove(0)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    drop(cursor);
    eventually("it is back", || async { fixture.ready().await == 1 }).await;
}

async fn findings(fixture: &Fixture) -> Vec<(&'static str, Severity)> {
    let findings = fixture.admin().diagnose(&fixture.queue).await.unwrap();
    findings
        .iter()
        .map(|finding| (finding.code(), finding.severity()))
        .collect()
}

#[tokio::test]
async fn the_doctor_finds_missing_queues_and_split_dead_letters_and_creates_nothing() {
    let fixture = Fixture::new().await;
    assert_eq!(fixture.ready().await, 0);
    assert_eq!(pass(&fixture, |_| false).await, [0; 0]);
    for _ in 0..2 {
        assert_eq!(
            findings(&fixture).await,
            [("missing_queue", Severity::Note)]
        );
    }
    fixture.send([message(0)]).await;
    assert_eq!(
        findings(&fixture).await,
        [("missing_dead_letter_queue", Severity::Note)]
    );
    bury(&fixture, 1).await;
    assert_eq!(findings(&fixture).await, []);

    let failed = format!("{}.failed", fixture.queue);
    fixture.declare(&failed, FieldTable::default()).await;
    fixture
        .peer_sends(&failed, &envelope(1, 0), Default::default())
        .await;
    assert_eq!(
        findings(&fixture).await,
        [("split_dead_letters", Severity::Problem)]
    );
    assert_eq!(
        fixture.admin().stats(&fixture.queue).await.unwrap().dead(),
        2
    );
    assert_eq!(pass(&fixture, |_| false).await, [0, 1]);
}

#[tokio::test]
async fn the_doctor_finds_queues_that_peers_cannot_declare() {
    let found = findings(&Fixture::quorum().await).await;
    assert_eq!(found, [("queue_arguments", Severity::Problem); 2]);
}
