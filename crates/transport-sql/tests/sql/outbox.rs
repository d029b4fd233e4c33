//! The outbox and its relay.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use babelqueue_harness::eventually;
use babelqueue_transport::{
    Capabilities, ConsumeOptions, Consumer, Error, Headers, Outgoing, QueueName, Transport,
};
use babelqueue_transport_sql::{Outbox, SqlTransport};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::support::*;

on_every_database! {
    what_commits_is_relayed_with_its_bytes_headers_and_group
    a_delayed_message_waits_in_the_outbox
    two_relays_send_each_message_once
    a_relay_keeps_its_batch_while_it_lives_and_loses_nothing_when_it_dies
    bad_rows_block_no_others_and_stay_with_their_cause
    a_relay_outlasts_an_outage_of_the_broker
}

#[derive(Clone, Debug, Default)]
struct Broker {
    stored: watch::Sender<Vec<Outgoing>>,
    calls: watch::Sender<usize>,
    /// Calls that fail before it comes up.
    down_for: usize,
    hangs: bool,
}

#[async_trait]
impl Transport for Broker {
    async fn publish(&self, queue: &QueueName, batch: Vec<Outgoing>) -> Vec<Result<(), Error>> {
        self.calls.send_modify(|calls| *calls += 1);
        if self.hangs {
            std::future::pending::<()>().await;
        }
        assert_eq!(queue.as_str(), "orders");
        let store = |message: Outgoing| {
            if *self.calls.borrow() <= self.down_for {
                return Err(Error::passing("down"));
            }
            if message.body() == "bad" {
                return Err(Error::refused("too ugly"));
            }
            self.stored.send_modify(|stored| stored.push(message));
            Ok(())
        };
        batch.into_iter().map(store).collect()
    }

    async fn consume(&self, _: &QueueName, _: ConsumeOptions) -> Result<Arc<dyn Consumer>, Error> {
        Err(Error::unsupported("this broker only stores"))
    }

    fn capabilities(&self, _: &QueueName) -> Capabilities {
        Capabilities::all()
    }
}

impl Broker {
    async fn has(&self, count: usize) {
        eventually("the relayed messages", || async {
            self.stored.borrow().len() >= count
        })
        .await;
    }

    fn labels(&self) -> Vec<usize> {
        self.stored
            .borrow()
            .iter()
            .map(|message| label(message.body()))
            .collect()
    }
}

/// On a server, the database has no queue tables.
async fn open(db: &Db) -> Outbox {
    let transport = SqlTransport::connect(&format!("{}?timeout=60", db.url))
        .await
        .unwrap();
    transport.outbox().await.unwrap()
}

async fn save(db: &Db, outbox: &Outbox, messages: impl IntoIterator<Item = Outgoing>, end: &str) {
    let mut app = db.client().await;
    app.run("BEGIN").await;
    for message in messages {
        outbox
            .save(app.connection(), (queue(), message))
            .await
            .unwrap();
    }
    app.run(end).await;
}

fn samples(count: usize) -> impl Iterator<Item = Outgoing> {
    (0..count).map(body).map(Outgoing::new)
}

async fn what_commits_is_relayed_with_its_bytes_headers_and_group(db: Db) {
    let (outbox, broker) = (open(&db).await, Broker::default());
    let message = Outgoing::new(&b"\xff\0 not text"[..])
        .with_headers(Headers::from_iter([("a.b=c", "é & \0 +"), ("group", "")]))
        .with_optional_headers(Headers::from_iter([("traceparent", "00-ab")]))
        .with_group("eu west");
    save(&db, &outbox, samples(3), "ROLLBACK").await;
    save(&db, &outbox, [message.clone()], "COMMIT").await;
    assert_eq!(outbox.pending().await.unwrap(), 1);
    assert_eq!(outbox.relay(broker.clone()).pass().await.unwrap().sent(), 1);
    assert_eq!(
        format!("{:?}", *broker.stored.borrow()),
        format!("{:?}", [message])
    );
    assert_eq!(outbox.pending().await.unwrap(), 0);
}

async fn a_delayed_message_waits_in_the_outbox(db: Db) {
    let (outbox, broker) = (open(&db).await, Broker::default());
    let (saved, delay) = (Instant::now(), Duration::from_millis(800));
    let messages = samples(2)
        .zip([Duration::MAX, delay])
        .map(|(message, delay)| message.with_delay(delay));
    save(&db, &outbox, messages, "COMMIT").await;
    outbox
        .relay(broker.clone())
        .run_until(broker.has(1))
        .await
        .unwrap();
    assert!(saved.elapsed() >= delay);
    assert_eq!(broker.labels(), [1]);
}

async fn two_relays_send_each_message_once(db: Db) {
    let (outbox, broker) = (open(&db).await, Broker::default());
    save(&db, &outbox, samples(300), "COMMIT").await;
    let mut relays = Vec::new();
    for outbox in [outbox.clone(), open(&db).await] {
        let (relay, broker) = (
            outbox.relay(broker.clone()).with_batch_size(7),
            broker.clone(),
        );
        relays.push(tokio::spawn(async move {
            relay.run_until(broker.has(300)).await
        }));
    }
    for relay in relays {
        relay.await.unwrap().unwrap();
    }
    assert_each_once(broker.labels(), 300);
    assert_eq!(outbox.pending().await.unwrap(), 0);
}

async fn a_relay_keeps_its_batch_while_it_lives_and_loses_nothing_when_it_dies(db: Db) {
    let (outbox, broker) = (open(&db).await, Broker::default());
    save(&db, &outbox, samples(5), "COMMIT").await;
    let slow = Broker {
        hangs: true,
        ..Broker::default()
    };
    let doomed = outbox
        .relay(slow.clone())
        .with_lease(Duration::from_secs(2));
    let doomed = tokio::spawn(async move { doomed.pass().await });
    slow.calls
        .subscribe()
        .wait_for(|calls| *calls == 1)
        .await
        .unwrap();
    let due = "SELECT MIN(due_at) FROM jobs_outbox";
    let leased = db.value(due).await;
    eventually("a renewal", || async { db.value(due).await > leased }).await;
    doomed.abort();

    outbox
        .relay(broker.clone())
        .run_until(broker.has(5))
        .await
        .unwrap();
    assert_eq!(broker.labels(), [0, 1, 2, 3, 4]);
}

async fn bad_rows_block_no_others_and_stay_with_their_cause(db: Db) {
    let (outbox, broker) = (open(&db).await, Broker::default());
    let bad = vec![Outgoing::new("bad"); 4];
    save(&db, &outbox, bad.into_iter().chain(samples(5)), "COMMIT").await;
    db.run("UPDATE jobs_outbox SET queue = '' WHERE id = 1")
        .await;
    outbox
        .relay(broker.clone())
        .with_batch_size(3)
        .run_until(broker.has(5))
        .await
        .unwrap();
    assert_eq!(broker.labels(), [0, 1, 2, 3, 4]);
    let causes = db
        .run("SELECT last_error FROM jobs_outbox WHERE failures > 0 ORDER BY id")
        .await;
    assert_eq!(
        causes.concat(),
        [
            "the queue name is blank",
            "too ugly",
            "too ugly",
            "too ugly"
        ]
    );

    db.run("UPDATE jobs_outbox SET queue = 'orders', payload = 'mended', due_at = 0")
        .await;
    assert_eq!(outbox.relay(broker).pass().await.unwrap().sent(), 4);
}

async fn a_relay_outlasts_an_outage_of_the_broker(db: Db) {
    let (outbox, broker) = (
        open(&db).await,
        Broker {
            down_for: 3,
            ..Broker::default()
        },
    );
    save(&db, &outbox, samples(10), "COMMIT").await;
    let relay = outbox.relay(broker.clone());
    let first = relay.pass().await.unwrap();
    assert_eq!((first.sent(), first.failed()), (0, 10));
    relay.run_until(broker.has(10)).await.unwrap();
    assert_each_once(broker.labels(), 10);
}
