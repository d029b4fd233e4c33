//! Messages so large that they are settled in pieces.

use std::time::Duration;

use babelqueue_transport::{Action, ErrorKind, Outgoing, QueueName, Transport};
use babelqueue_transport_redis::RedisTransport;

use crate::support::*;

/// About 2.5 MB, in which no two pieces are alike.
fn large(mark: &str) -> String {
    (0..350_000).map(|n| format!("{mark}{n:06}")).collect()
}

pub(crate) async fn renew_and_retry(transport: &RedisTransport, queue: &QueueName) {
    let sent = [large("a"), "small".to_owned(), large("b")];
    let batch = sent.iter().cloned().map(Outgoing::new).collect();
    for result in transport.publish(queue, batch).await {
        result.unwrap();
    }
    let worker = Worker::on(transport, queue, LONG).await;
    let held = worker.take(3).await;
    assert!(texts(&held) == sent);
    worker.renew(&held).await;

    let again = ["shrunk".to_owned(), large("c"), large("d")];
    let retries = (held.iter().zip(&again))
        .map(|(held, body)| (held.receipt().clone(), retry(body, Duration::ZERO)));
    for result in worker.0.settle(retries.collect()).await {
        result.unwrap();
    }

    let held = worker.take(3).await;
    assert!(texts(&held) == again);
    worker.finish(&held, Action::Ack).await;
}

#[tokio::test]
async fn a_full_server_takes_the_pieces_and_keeps_none() {
    for (options, ready, _) in LAYOUTS {
        let fixture = Fixture::new(options).await;
        fixture.send([large("a")]).await;
        fixture.put("CONFIG SET maxmemory", 1);

        let worker = fixture.worker().await;
        worker
            .finish(&worker.take(1).await, bury(&large("b")))
            .await;

        assert!(fixture.list(&format!("{ready}.dlq")) == [large("b")]);
        let keys = fixture.keys();
        assert!(!keys.iter().any(|key| key.contains("pieces")), "{keys:?}");
    }
}

#[tokio::test]
async fn a_settle_whose_pieces_were_lost_changes_nothing_and_can_be_repeated() {
    let fixture = Fixture::new("").await;
    fixture.send([body(0)]).await;
    let worker = fixture.worker().await;
    let held = worker.take(1).await;

    // On this runtime's one thread, each round deletes the pieces that have arrived so far.
    let lose_pieces = async {
        loop {
            for key in fixture.keys().iter().filter(|key| key.contains("pieces")) {
                fixture.put("DEL", key);
            }
            tokio::task::yield_now().await;
        }
    };
    let record = large("a");
    let results = tokio::select! {
        biased;
        () = lose_pieces => unreachable!(),
        results = worker.settle(&held, bury(&record)) => results,
    };

    let error = results[0].as_ref().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Passing, "{error}");
    assert!(error.to_string().contains("piece"), "{error}");
    assert_eq!(fixture.list("q:processing"), [body(0)]);
    assert!(fixture.list("q.dlq").is_empty());
    worker.finish(&held, bury(&record)).await;
    assert!(fixture.list("q.dlq") == [record]);
}
