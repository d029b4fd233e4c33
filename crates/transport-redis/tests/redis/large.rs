//! Messages so large that they are settled in pieces.

use std::time::Duration;

use babelqueue_transport::{Action, Outgoing, QueueName, Transport};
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
async fn a_full_server_settles_them_and_keeps_no_piece_even_if_it_evicts() {
    for (options, ready, _) in LAYOUTS {
        for policy in ["noeviction", "volatile-lru"] {
            let fixture = Fixture::new(options).await;
            fixture.send([large("a")]).await;
            fixture.put("CONFIG SET maxmemory-policy", policy);
            fixture.put("CONFIG SET maxmemory", 1);

            let worker = fixture.worker().await;
            let held = worker.take(1).await;
            worker.renew(&held).await;
            worker.finish(&held, bury(&large("b"))).await;

            assert!(fixture.list(&format!("{ready}.dlq")) == [large("b")]);
            let keys = fixture.keys();
            assert!(!keys.iter().any(|key| key.contains("pieces")), "{keys:?}");
        }
    }
}

#[tokio::test]
async fn a_reserve_does_not_overtake_their_acknowledgements() {
    let fixture = Fixture::new("").await;
    fixture.send([large("a"), large("b"), body(0)]).await;
    let worker = fixture.worker().await;
    let held = worker.take(2).await;

    let take_next = async {
        worker.take(1).await;
        fixture.get::<usize>("LLEN q:processing")
    };
    let ((), in_flight) = tokio::join!(biased; worker.finish(&held, Action::Ack), take_next);

    assert_eq!(in_flight, 1);
}
