//! Sends inside the application's transaction, and how workers hear of sends.

use std::time::Duration;

use babelqueue_harness::eventually;
use babelqueue_producer::{Draft, Producer};
use babelqueue_transport::ErrorKind::{Configuration, Refused};
use babelqueue_transport::{Action, Headers, Outgoing};
use tokio::time::{Instant, sleep};

use crate::support::*;

on_every_database! {
    a_message_exists_only_if_its_transaction_commits
    a_delay_counts_from_the_send_and_not_from_the_transactions_start
    what_cannot_be_sent_leaves_the_transaction_usable
}

async fn a_message_exists_only_if_its_transaction_commits(db: Db) {
    let transport = db.transport().await;
    let (taker, mut app) = (Taker::new(&transport).await, db.client().await);
    assert!(taker.ready(1).await.is_empty());
    for (label, end) in [(0, "ROLLBACK"), (1, "COMMIT")] {
        app.run("BEGIN").await;
        transport
            .send_in(app.connection(), (queue(), Outgoing::new(body(label))))
            .await
            .unwrap();
        assert!(taker.ready(1).await.is_empty());
        app.run(end).await;
    }
    assert_eq!(taker.drain(10).await, [1]);
}

async fn a_delay_counts_from_the_send_and_not_from_the_transactions_start(db: Db) {
    let transport = db.transport().await;
    let (taker, mut app) = (Taker::new(&transport).await, db.client().await);
    match db.kind {
        Kind::Sqlite => app.run("BEGIN").await,
        Kind::MySql => app.run("SET time_zone = '-08:00'; BEGIN").await,
        Kind::Postgres => app.run("SET TIME ZONE 'America/Los_Angeles'; BEGIN").await,
    };
    let delay = Duration::from_millis(1200);
    sleep(delay).await;
    let sent = Instant::now();
    let message = Outgoing::new(body(0)).with_delay(delay);
    transport
        .send_in(app.connection(), (queue(), message))
        .await
        .unwrap();
    app.run("COMMIT").await;
    taker.one().await;
    assert!(sent.elapsed() >= delay);
}

async fn what_cannot_be_sent_leaves_the_transaction_usable(db: Db) {
    let (transport, mut app) = (db.transport().await, db.client().await);
    app.run("BEGIN").await;
    let plain = Outgoing::new(body(0));
    let headed = plain
        .clone()
        .with_headers(Headers::from_iter([("tenant", "eu")]));
    assert_error(
        transport.send_in(app.connection(), (queue(), headed)).await,
        Refused,
        "headers",
    );
    transport
        .send_in(app.connection(), (queue(), plain))
        .await
        .unwrap();
    app.run("COMMIT").await;
    assert_eq!(db.count("jobs").await, 1);
}

#[tokio::test]
async fn a_prepared_message_goes_into_a_sqlx_transaction_of_the_same_database_only() {
    let db = Db::fresh(Kind::Postgres);
    let transport = db.transport().await;
    let producer = Producer::new(transport.clone(), "orders");
    let prepare = move || {
        producer
            .prepare(Draft::raw("urn:babel:x", r#"{"n":5}"#))
            .unwrap()
    };

    let other = Db::fresh(Kind::Sqlite);
    let sent = transport
        .send_in(other.client().await.connection(), prepare())
        .await;
    assert_error(sent, Configuration, "the transaction is on sqlite");

    let (pool, sender) = (
        sqlx::PgPool::connect(&db.url).await.unwrap(),
        transport.clone(),
    );
    let request = tokio::spawn(async move {
        let mut transaction = pool.begin().await.unwrap();
        sender.send_in(&mut transaction, prepare()).await.unwrap();
        transaction.commit().await.unwrap();
    });
    request.await.unwrap();
    assert_eq!(Taker::new(&transport).await.drain(1).await, [5]);
}

#[tokio::test]
async fn postgres_wakes_a_worker_that_never_polls_even_after_losing_its_listener() {
    let db = Db::fresh(Kind::Postgres);
    let (sender, receiver) = (
        db.transport().await,
        db.transport_with("poll_interval=3600&timeout=60").await,
    );
    let (rival, taker) = (Taker::new(&sender).await, Taker::new(&receiver).await);
    let listeners = "pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    eventually("both to listen", || async {
        db.count(listeners).await == 2
    })
    .await;

    woken_by(&taker, send(&sender, [body(0)])).await;

    woken_by(&taker, async {
        let message = (queue(), Outgoing::new(body(1)));
        sender
            .send_in(db.client().await.connection(), message)
            .await
            .unwrap();
    })
    .await;

    send(&sender, [body(2)]).await;
    let held = rival.one().await;
    woken_by(&taker, rival.finish(&held, Action::GiveBack)).await;

    let ended = db
        .run(&format!(
            "SELECT pg_terminate_backend(pid) FROM {listeners}"
        ))
        .await;
    assert!(!ended.is_empty());
    woken_by(&taker, send(&sender, [body(3)])).await;
}

/// Acts once the reserve has had time to find nothing. Its wait is longer than the test's patience.
async fn woken_by(taker: &Taker, act: impl Future<Output = ()>) {
    let waiting = taker.0.reserve(babelqueue_transport::Demand::new(1, LONG));
    let later = async {
        sleep(Duration::from_millis(500)).await;
        act.await;
    };
    let (woken, ()) = tokio::join!(
        tokio::time::timeout(babelqueue_harness::PATIENCE, waiting),
        later
    );
    assert_eq!(woken.expect("a notification").unwrap().len(), 1);
}
