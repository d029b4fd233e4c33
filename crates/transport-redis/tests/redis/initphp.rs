//! Beside an InitPHP worker, played by the Redis commands that it sends.

use std::time::Duration;

use babelqueue_transport::{Action, Demand, ErrorKind, Headers, Outgoing};

use crate::support::*;

fn reserve(fixture: &Fixture) -> String {
    fixture.get("BLMOVE q q:processing LEFT RIGHT 1")
}

fn acknowledge(fixture: &Fixture, body: &str) {
    assert_eq!(fixture.run::<u64>("LREM q:processing 1", body), 1);
}

#[tokio::test]
async fn neither_worker_takes_or_removes_what_the_other_is_running() {
    let fixture = Fixture::new("compat=initphp").await;
    fixture.send(bodies([1, 1, 2, 3])).await;
    let worker = fixture.worker().await;
    let theirs = [reserve(&fixture)];
    let ours = worker.take(2).await;
    let theirs = [&theirs[..], &[reserve(&fixture)]].concat();
    assert_eq!((texts(&ours), &theirs), (bodies([1, 2]), &bodies([1, 3])));

    let idle = worker.0.reserve(Demand::new(9, BRIEF * 4)).await;
    assert!(idle.unwrap().is_empty());
    worker.finish(&ours, Action::Ack).await;
    theirs.iter().for_each(|body| acknowledge(&fixture, body));
    worker.0.close().await;
    assert_eq!(fixture.keys(), [""; 0]);
}

#[tokio::test]
async fn each_worker_picks_up_the_others_retries_and_dead_letters_share_one_list() {
    let fixture = Fixture::new("compat=initphp").await;
    let worker = fixture.worker().await;
    let (now, _): (u64, u64) = fixture.get("TIME");
    fixture.put("ZADD q:delayed", (now + 1, body(1)));
    let held = worker.take(1).await;
    assert!(fixture.get::<(u64, u64)>("TIME").0 > now);

    worker
        .finish(&held, retry(&body(2), Duration::from_secs(100)))
        .await;
    let due_by = |second| fixture.run::<Vec<String>>("ZRANGEBYSCORE q:delayed -inf", second);
    assert_eq!(due_by(now + 100), [""; 0]);
    assert_eq!(due_by(now + 500), bodies([2]));

    fixture.send([body(3)]).await;
    worker.finish(&worker.take(1).await, bury("dead")).await;
    assert_eq!(fixture.list("q:failed"), ["dead"]);
    assert!(!fixture.get::<bool>("EXISTS q.dlq"));
}

#[tokio::test]
async fn no_send_makes_a_frame() {
    let fixture = Fixture::new("compat=initphp").await;
    let headers = Headers::from_iter([("traceparent", "00")]);
    let required = Outgoing::new(body(1)).with_headers(headers.clone());
    let error = send_one(&fixture.transport, required).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    let optional = Outgoing::new(body(2)).with_optional_headers(headers);
    send_one(&fixture.transport, optional).await.unwrap();
    assert_eq!(reserve(&fixture), body(2));
}
