//! Passes over long and changing lists of dead letters.

use babelqueue_transport::admin::{Admin, Cursor, Disposal, Section, Stored};
use babelqueue_transport::{ErrorKind, Outgoing};

use crate::support::*;

const MANY: usize = 80_000;

fn numbers(ids: impl IntoIterator<Item = usize>) -> Vec<String> {
    ids.into_iter().map(|id| id.to_string()).collect()
}

fn redrive(record: &Stored) -> Disposal {
    let message = Outgoing::new(record.body().clone());
    Disposal::Move {
        queue: q(),
        message,
    }
}

/// Redrives the chosen records of one page. Returns how many it took, or `None` at the end.
async fn step(cursor: &mut Box<dyn Cursor>, chosen: fn(usize) -> bool) -> Option<usize> {
    let page = cursor.next_page(500).await.unwrap();
    page.first()?;
    let batch = (page.iter())
        .filter(|record| chosen(text(record.body()).parse().unwrap()))
        .map(|record| (record.receipt().clone(), redrive(record)));
    let results = cursor.dispose(batch.collect()).await;
    Some(
        results
            .into_iter()
            .filter(|taken| *taken.as_ref().unwrap())
            .count(),
    )
}

async fn sweep(fixture: &Fixture, chosen: fn(usize) -> bool) -> usize {
    let (mut cursor, mut taken) = (fixture.dead().await, 0);
    while let Some(more) = step(&mut cursor, chosen).await {
        taken += more;
    }
    cursor.finish().await.unwrap();
    taken
}

async fn read_all(mut cursor: Box<dyn Cursor>) -> Vec<String> {
    let mut all = Vec::new();
    while let page @ [_, ..] = &cursor.next_page(1000).await.unwrap()[..] {
        all.extend(page.iter().map(|record| text(record.body())));
    }
    cursor.finish().await.unwrap();
    all
}

fn even(id: usize) -> bool {
    id.is_multiple_of(2)
}

async fn with_many() -> Fixture {
    let fixture = Fixture::new("").await;
    fixture.put("RPUSH q.dlq", numbers(0..MANY));
    fixture
}

/// A pass that has begun to turn the list, and the number of records that it has read.
async fn turning(fixture: &Fixture) -> (Box<dyn Cursor>, usize) {
    let (mut cursor, mut read) = (fixture.dead().await, 0);
    while fixture.calls("lmove") == 0 {
        step(&mut cursor, even).await.expect("the list is turned");
        read += 500;
    }
    (cursor, read)
}

#[tokio::test]
async fn taking_every_other_record_moves_each_of_the_rest_once_and_keeps_their_order() {
    let fixture = with_many().await;
    assert_eq!(sweep(&fixture, even).await, MANY / 2);
    assert!(fixture.list("q") == numbers((0..MANY).step_by(2)));
    assert!(fixture.list("q.dlq") == numbers((1..MANY).step_by(2)));
    assert_eq!(fixture.calls("lmove"), MANY as u64 / 2);
    assert!(fixture.get::<i64>("TTL q.dlq:bq:pass") > 0);
}

#[tokio::test]
async fn taking_a_few_records_from_a_long_list_moves_no_other() {
    let fixture = with_many().await;
    assert_eq!(sweep(&fixture, |id| id % 20_000 == 7).await, 4);
    assert!(fixture.list("q.dlq") == numbers((0..MANY).filter(|id| id % 20_000 != 7)));
    assert_eq!(fixture.calls("lmove"), 0);
}

#[tokio::test]
async fn a_pass_that_ends_early_restores_the_order() {
    let fixture = with_many().await;
    let (cursor, read) = turning(&fixture).await;
    cursor.finish().await.unwrap();
    assert!(fixture.list("q.dlq") == numbers((0..MANY).filter(|id| *id >= read || !even(*id))));
}

#[tokio::test]
async fn a_killed_pass_leaves_every_record_on_the_list_and_the_next_restores_the_order() {
    let fixture = with_many().await;
    let (cursor, read) = turning(&fixture).await;
    drop(cursor);
    let left = numbers((0..MANY).filter(|id| *id >= read || !even(*id)));
    let stored = fixture.list("q.dlq");
    assert!(stored != left && sorted(stored.clone()) == sorted(left.clone()));
    assert!(read_all(fixture.dead().await).await == left);
    assert!(fixture.list("q.dlq") == stored, "reading changed the list");
    let findings = fixture.transport.diagnose(&q()).await.unwrap();
    assert_eq!(findings[0].code(), "dead_letters_turned");

    fixture.put("HSET q.dlq:bq:pass turner_until", 0);
    sweep(&fixture, even).await;
    assert!(fixture.list("q") == numbers((0..MANY).step_by(2)));
    assert!(fixture.list("q.dlq") == numbers((1..MANY).step_by(2)));
}

#[tokio::test]
async fn two_passes_and_a_reader_at_once_miss_nothing_and_take_nothing_twice() {
    let fixture = with_many().await;
    let reader = fixture.dead().await;
    let thirds = |id: usize| id.is_multiple_of(3);
    let (first, second, read) = tokio::join!(
        sweep(&fixture, even),
        sweep(&fixture, thirds),
        read_all(reader)
    );
    let (taken, kept): (Vec<_>, Vec<_>) = (0..MANY).partition(|id| even(*id) || thirds(*id));
    assert_eq!(first + second, taken.len());
    assert!(sorted(fixture.list("q")) == sorted(numbers(taken)));
    assert!(fixture.list("q.dlq") == numbers(kept.clone()));
    let read = read.iter().map(|id| id.parse().unwrap());
    assert!(read.filter(|id| !even(*id) && !thirds(*id)).eq(kept));
}

#[tokio::test]
async fn a_turning_pass_ends_while_records_arrive_and_takes_none_of_them() {
    let fixture = with_many().await;
    let (mut cursor, _) = turning(&fixture).await;
    let mut arrived = Vec::new();
    while step(&mut cursor, even).await.is_some() {
        arrived.push((MANY + 2 * arrived.len()).to_string());
        fixture.put("RPUSH q.dlq", arrived.last());
    }
    let left = fixture.list("q.dlq").into_iter();
    let (new, old): (Vec<_>, Vec<_>) = left.partition(|id| arrived.contains(id));
    assert!(new == arrived && old == numbers((1..MANY).step_by(2)));
}

#[tokio::test]
async fn a_record_that_a_peer_took_is_not_moved_and_the_others_are_found() {
    let fixture = Fixture::new("").await;
    fixture.put("RPUSH q.dlq", numbers(0..6));
    let mut cursor = fixture.dead().await;
    let page = cursor.next_page(5).await.unwrap();
    fixture.put("LPOP q.dlq", 2);
    let batch = [1, 2, 4, 4].map(|at| (page[at].receipt().clone(), redrive(&page[at])));
    let results = cursor.dispose(batch.into()).await.into_iter();
    assert!(results.map(Result::unwrap).eq([false, true, true, false]));
    assert_eq!(fixture.list("q"), ["2", "4"]);
    assert_eq!(fixture.list("q.dlq"), ["3", "5"]);
}

#[tokio::test]
async fn a_record_stays_when_its_target_is_broken_and_moves_when_the_server_is_full() {
    let fixture = Fixture::new("compat=laravel").await;
    let stored = fixture
        .transport
        .store_dead(&q(), vec![Outgoing::new("0"); 2])
        .await;
    assert!(stored.iter().all(Result::is_ok));
    fixture.put("SET queues:q:notify", "x");
    let mut cursor = fixture.dead().await;
    let page = cursor.next_page(1).await.unwrap();
    let batch = vec![(page[0].receipt().clone(), redrive(&page[0]))];
    let error = cursor.dispose(batch.clone()).await.remove(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Configuration);

    fixture.put("DEL", "queues:q:notify");
    fixture.put("CONFIG SET maxmemory", 1);
    assert!(cursor.dispose(batch).await.remove(0).unwrap());
    for list in ["queues:q", "queues:q.dlq"] {
        assert_eq!(fixture.list(list), ["0"]);
        assert_eq!(fixture.list(&format!("{list}:notify")), ["1"]);
    }
}

#[tokio::test]
async fn reading_covers_both_names_in_bounded_pages_and_needs_no_right_to_write() {
    let fixture = Fixture::new("").await;
    let outside = r#"{"__bq_frame":1,"headers":{"k":"v"},"body":"{}","dead_letter":{}}"#;
    let large = "x".repeat(3 << 20);
    fixture.put("RPUSH q.dlq", &[&large, &large, &large]);
    fixture.put("RPUSH q:failed", outside);
    fixture.send([body(1)]).await;
    fixture.put("ACL SETUSER default", "-@write");

    let stats = fixture.transport.stats(&q()).await.unwrap();
    assert_eq!((stats.ready(), stats.dead()), (1, 4));
    assert!(stats.oldest_age().unwrap() > LONG);
    let mut cursor = fixture.dead().await;
    assert_eq!(cursor.next_page(1000).await.unwrap().len(), 2);
    assert!(read_all(cursor).await == [&large, outside]);
    let ready = fixture.transport.browse(&q(), Section::Ready, false).await;
    assert_eq!(read_all(ready.unwrap()).await, bodies([1]));
    fixture.transport.diagnose(&q()).await.unwrap();
}
