//! Sentinel replaces the master while messages flow.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use babelqueue_harness::{Redis, eventually};
use babelqueue_transport::{Action, Demand, Error, ErrorKind, Outgoing};
use babelqueue_transport_redis::RedisTransport;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::servers::Sentinel;
use crate::suite::SENTINEL;
use crate::support::*;

async fn ride_out(error: &Error) {
    assert!(!error.is_permanent(), "{error}");
    sleep(BRIEF).await;
}

#[tokio::test]
async fn no_confirmed_message_is_lost_when_the_master_dies_under_load() {
    let group = Sentinel::start(2);
    let transport = RedisTransport::connect(&(group.url() + "&replicas=1"))
        .await
        .unwrap();
    let worker = Worker::on(&transport, &q(), Duration::from_secs(2)).await;
    let confirmed = RefCell::new(HashSet::new());
    let handled = RefCell::new(HashSet::new());

    let send = async |lane: usize| {
        for id in (lane..2000).step_by(8) {
            while let Err(error) = send_one(&transport, Outgoing::new(body(id))).await {
                ride_out(&error).await;
            }
            confirmed.borrow_mut().insert(body(id));
        }
    };
    // Slower than the senders, so that the master dies with a backlog.
    let work = async {
        loop {
            match worker.0.reserve(Demand::new(16, LONG)).await {
                Ok(held) => {
                    handled.borrow_mut().extend(texts(&held));
                    sleep(Duration::from_millis(20)).await;
                    for result in worker.settle(&held, Action::Ack).await {
                        assert!(!result.is_err_and(|error| error.is_permanent()));
                    }
                }
                Err(error) => ride_out(&error).await,
            }
        }
    };
    let kill = async {
        while confirmed.borrow().len() < 500 {
            sleep(Duration::from_millis(1)).await;
        }
        group.master.kill();
        assert!(confirmed.borrow().len() < 2000, "the load had ended");
        eventually("all are confirmed and handled", async || {
            confirmed.borrow().len() == 2000 && handled.borrow().len() == 2000
        })
        .await;
    };
    let load = async { tokio::join!(join_all((0..8).map(send)), work) };
    tokio::select! {
        () = kill => assert!(*confirmed.borrow() == *handled.borrow()),
        _ = load => unreachable!("the worker never ends"),
    }
}

#[tokio::test]
async fn connections_leave_a_master_that_was_replaced_but_still_answers() {
    let group = Sentinel::start(1);
    let transport = RedisTransport::connect(&group.url()).await.unwrap();
    let worker = Worker::on(&transport, &q(), LONG).await;
    // The sentinel can then neither demote the old master nor close its clients.
    let keep = [
        "ACL",
        "SETUSER",
        "default",
        "-slaveof",
        "-replicaof",
        "-client|kill",
    ];
    assert_eq!(group.master.cli(&keep), "OK");
    eventually("the failover starts", async || {
        group.cli(&["SENTINEL", "FAILOVER", "main"]) == "OK"
    })
    .await;
    let successor = &group.replicas[0];
    eventually("the replica is promoted", async || {
        successor.cli(&["ROLE"]).starts_with("master")
    })
    .await;

    successor.cli(&["-n", "1", "RPUSH", "q", "new"]);
    assert_eq!(texts(&worker.take(1).await), ["new"]);
    eventually("a send reaches it", async || {
        send_one(&transport, Outgoing::new("x")).await.unwrap();
        successor.cli(&["-n", "1", "LLEN", "q"]) != "0"
    })
    .await;

    group.process.kill();
    sleep(Duration::from_secs(1)).await;
    send_one(&transport, Outgoing::new("x")).await.unwrap();
}

#[tokio::test]
async fn a_wrong_master_name_or_sentinel_password_fails_at_once() {
    for (right, wrong, cause) in [
        ("/main", "/other", "no master"),
        ("=watch", "=x", "password"),
    ] {
        let error = RedisTransport::connect(&SENTINEL.url().replace(right, wrong)).await;
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Configuration, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_send_that_no_replica_confirms_has_an_unknown_outcome() {
    let redis = Redis::start();
    let transport = connect(redis.port(), "replicas=1").await;
    let error = send_one(&transport, Outgoing::new("x")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownOutcome, "{error}");
}

#[tokio::test]
async fn a_server_that_turns_into_a_replica_is_a_passing_fault_and_is_dialled_again() {
    let (fixture, other) = (Fixture::new("").await, Redis::start());
    let worker = fixture.worker().await;
    fixture.put("REPLICAOF 127.0.0.1", other.port());
    let sent = send_one(&fixture.transport, Outgoing::new("x")).await;
    for error in [sent.unwrap_err(), worker.poll().await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Passing, "{error}");
    }
    fixture.put("REPLICAOF NO", "ONE");
    let hellos = fixture.calls("hello");
    fixture.send([body(1)]).await;
    assert_eq!(texts(&worker.take(1).await), bodies([1]));
    assert_eq!(fixture.calls("hello"), hellos + 2);
}
