//! Counting crashes beside bytes that must not change.

use std::time::Duration;

use babelqueue_transport::Action;

use crate::support::*;

const LEASES: &str = "q:processing:deadlines";

#[tokio::test]
async fn identical_bodies_have_counts_of_their_own() {
    for (options, _, leases) in LAYOUTS {
        let fixture = Fixture::new(options).await;
        let worker = fixture.worker().await;
        for count in 1..=3 {
            fixture.expire(leases);
            fixture.send([body(1)]).await;
            let held = worker.take(count).await;
            assert_eq!(sorted(crashes(&held)), Vec::from_iter(0..count as u64));
            assert_eq!(texts(&held), vec![body(1); count]);
        }
    }
}

#[tokio::test]
async fn a_count_outlives_a_delay_during_which_the_queue_is_empty_and_then_leaves_no_key() {
    let fixture = Fixture::new("").await;
    let worker = fixture.worker().await;
    fixture.send([body(1)]).await;
    worker.take(1).await;
    fixture.expire(LEASES);
    let release = Action::Release { delay: LONG };
    worker.finish(&worker.take(1).await, release).await;
    assert!(worker.poll().await.unwrap().is_empty());
    fixture.expire("q:delayed");
    let held = worker.take(1).await;
    assert_eq!(crashes(&held), [1]);
    worker.finish(&held, Action::Ack).await;
    worker.0.close().await;
    assert_eq!(fixture.keys(), [""; 0]);
}

#[tokio::test]
async fn the_count_of_a_message_that_a_peer_took_is_dropped() {
    let fixture = Fixture::new("").await;
    let worker = fixture.worker().await;
    fixture.send([body(1)]).await;
    worker.finish(&worker.take(1).await, Action::GiveBack).await;
    worker.take(1).await;
    fixture.send([body(2)]).await;
    fixture.expire(LEASES);
    assert_eq!(texts(&worker.take(1).await), bodies([2]));
    assert_eq!(fixture.get::<String>("LPOP q"), body(1));
    assert!(fixture.get::<bool>("EXISTS q:bq:crashes"));

    assert!(worker.poll().await.unwrap().is_empty());
    fixture.send([body(1)]).await;
    assert_eq!(crashes(&worker.take(1).await), [0]);
}

#[tokio::test]
async fn peers_leases_are_swept_by_their_rules() {
    let fixture = Fixture::new("").await;
    let member = |id| format!("{}:{}", "f".repeat(32), body(id));
    fixture.put("RPUSH q:processing", bodies([1, 2, 3]));
    let add = format!("ZADD {LEASES}");
    fixture.put(&add, ("+inf", member(1)));
    fixture.put(&add, &[(1, member(3)), (1, member(4)), (1, body(2))]);
    fixture.put(&add, ("-inf", ""));

    let held = fixture.worker().await.poll().await.unwrap();
    assert_eq!((texts(&held), crashes(&held)), (bodies([3]), vec![1]));
    assert_eq!(fixture.list("q:processing"), bodies([1, 2, 3]));
    assert_eq!(fixture.members(LEASES)[1..], [member(1)]);
}

#[tokio::test]
async fn reaping_takes_only_the_copies_with_no_lease_and_only_after_the_grace() {
    let fixture = Fixture::new("").await;
    fixture.send([body(1)]).await;
    let owner = fixture.worker().await;
    let owned = owner.take(1).await;
    fixture.put("RPUSH q:processing", bodies([1, 2]));
    assert!(owner.poll().await.unwrap().is_empty());

    let started = std::time::Instant::now();
    let reaping = connect(fixture.redis.port(), "timeout=60&reap_after=0.7").await;
    let reaper = Worker::on(&reaping, &q(), LONG).await;
    let reaped = reaper.take(2).await;
    assert!(started.elapsed() >= Duration::from_millis(700));
    assert_eq!(
        (texts(&reaped), crashes(&reaped)),
        (bodies([1, 2]), vec![1, 1])
    );
    assert_eq!(fixture.list("q:processing"), bodies([1, 1, 2]));

    reaper.finish(&reaped, Action::Ack).await;
    owner.finish(&owned, Action::Ack).await;
    tokio::join!(reaper.0.close(), owner.0.close());
    assert_eq!(fixture.keys(), [""; 0]);
}
