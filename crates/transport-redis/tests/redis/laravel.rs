//! Beside Laravel's own `RedisQueue` class.

use std::time::Duration;

use babelqueue_harness::{eventually, output_of, program, repository};
use babelqueue_transport::{Action, Outgoing, Settled};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::support::*;

const OPTIONS: &str = "compat=laravel&prefix=app_";
const RESERVED: &str = "app_queues:q:reserved";

fn start(fixture: &Fixture, args: &[&str]) -> JoinHandle<String> {
    let mut command = program("php");
    command.arg(repository().join("conformance/peers/php/laravel.php"));
    command.args([&fixture.redis.port().to_string(), "app_", "q"]);
    command.args(args);
    spawn_blocking(move || output_of(&mut command))
}

async fn laravel(fixture: &Fixture, args: &[&str]) -> String {
    start(fixture, args).await.unwrap()
}

fn attempts(body: &str) -> u64 {
    let json: serde_json::Value = serde_json::from_str(body).unwrap();
    json["attempts"].as_u64().unwrap()
}

#[tokio::test]
async fn a_job_that_laravel_pushes_is_consumed_with_its_notify_token() {
    let fixture = Fixture::new(OPTIONS).await;
    let worker = fixture.worker().await;
    let pushing = start(&fixture, &["push", &body(1)]);
    let held = worker.take(1).await;
    pushing.await.unwrap();
    assert_eq!(texts(&held), bodies([1]));
    assert_eq!(laravel(&fixture, &["size"]).await, "1");
    worker.finish(&held, Action::Ack).await;
    worker.0.close().await;
    assert_eq!(fixture.keys(), [""; 0]);
}

#[tokio::test]
async fn a_send_or_a_give_back_wakes_a_blocked_laravel_worker() {
    let fixture = Fixture::new(OPTIONS).await;
    let worker = fixture.worker().await;
    fixture.send([body(2)]).await;
    let held = worker.take(1).await;
    for id in [1, 2] {
        let popping = start(&fixture, &["delete"]);
        eventually("Laravel blocks", async || {
            fixture.get::<String>("CLIENT LIST").contains("cmd=blpop")
        })
        .await;
        match id {
            1 => fixture.send([body(1)]).await,
            _ => worker.finish(&held, Action::GiveBack).await,
        }
        assert_eq!(popping.await.unwrap(), body(id));
    }
}

#[tokio::test]
async fn laravel_recovers_a_crashed_job_counted_and_lossless() {
    let fixture = Fixture::new(OPTIONS).await;
    let worker = fixture.worker().await;
    fixture.send([body(1)]).await;
    let held = worker.take(1).await;
    fixture.expire(RESERVED);
    let counted = body(1).replace(r#""attempts":0"#, r#""attempts":1"#);
    assert_eq!(laravel(&fixture, &["release"]).await, counted);

    let late = worker.settle(&held, retry("copy", Duration::ZERO)).await;
    assert!(matches!(late[..], [Ok(Settled::LeaseLost)]));
    let again = worker.take(1).await;
    assert_eq!(again[0].attempts(attempts(&texts(&again)[0])), 2);
    assert_eq!(laravel(&fixture, &["size"]).await, "1");
}

#[tokio::test]
async fn a_crash_that_laravel_swept_is_still_known_as_a_crash() {
    let fixture = Fixture::new(OPTIONS).await;
    let worker = fixture.worker().await;
    fixture.send(bodies([1, 2])).await;
    worker.take(1).await;
    fixture.expire(RESERVED);
    assert_eq!(laravel(&fixture, &["delete"]).await, body(2));
    let held = worker.take(1).await;
    assert_eq!((texts(&held), crashes(&held)), (bodies([1]), vec![1]));
}

#[tokio::test]
async fn a_job_that_laravel_abandons_comes_back_counted() {
    let fixture = Fixture::new(OPTIONS).await;
    fixture.send([body(1)]).await;
    laravel(&fixture, &["abandon"]).await;
    let held = fixture.worker().await.take(1).await;
    assert_eq!(attempts(&texts(&held)[0]), 1);
}

#[tokio::test]
async fn laravel_takes_identical_delayed_jobs_and_retries_one_by_one() {
    let fixture = Fixture::new(OPTIONS).await;
    let worker = fixture.worker().await;
    fixture.send(bodies([1, 1])).await;
    worker
        .finish(&worker.take(2).await, retry(&body(1), LONG))
        .await;
    let delayed = Outgoing::new(body(1)).with_delay(LONG);
    send_one(&fixture.transport, delayed).await.unwrap();
    fixture.expire("app_queues:q:delayed");
    for _ in 0..3 {
        assert_eq!(laravel(&fixture, &["delete"]).await, body(1));
    }
    assert_eq!(laravel(&fixture, &["size"]).await, "0");
}

#[tokio::test]
async fn a_dead_letter_is_a_job_of_the_dead_letter_queue() {
    let fixture = Fixture::new(OPTIONS).await;
    let worker = fixture.worker().await;
    fixture.send([body(1)]).await;
    worker.finish(&worker.take(1).await, bury("dead")).await;
    assert_eq!(fixture.list("app_queues:q.dlq"), ["dead"]);
    assert_eq!(fixture.list("app_queues:q.dlq:notify"), ["1"]);
}
