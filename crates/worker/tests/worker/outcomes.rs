//! What each outcome does to its message.

use std::sync::Arc;

use babelqueue_envelope::{DeadRecord, Envelope, Limits};
use babelqueue_producer::{Draft, Producer};
use babelqueue_routing::{
    BindingError, Dispatcher, Ending, Handler, HandlerMap, HandlerResolver, UnknownUrn,
};
use babelqueue_worker::{Backoff, StopReason, Worker, WorkerError};
use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;

fn gaps(rig: &Rig) -> Vec<f64> {
    rig.runs()
        .windows(2)
        .map(|pair| (pair[1].started - pair[0].started).as_secs_f64())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_failing_message_backs_off_and_is_dead_lettered_with_its_bytes() {
    let rig = Rig::default();
    let data = r#"{"fail":9, "big":18446744073709551616,"price":1.10,"list":[],"map":{}}"#;
    let rest = format!(r#""trace_id":"t","data":{data},"meta":{{"id":"a", "schema_version":1}}"#);
    rig.push(format!(
        r#"{{"urn":"{URN}",{rest},"attempts":0,"extra":1e2}}"#
    ))
    .await;
    let report = rig.drain(options()).await;

    assert_eq!(rig.log(), ["a@0", "a@1", "a@2"]);
    let gaps = gaps(&rig);
    assert!(
        (1.0..1.26).contains(&gaps[0]) && (2.0..2.51).contains(&gaps[1]),
        "{gaps:?}"
    );
    assert_eq!(
        (
            report.count(Ending::Retried),
            report.count(Ending::DeadLettered)
        ),
        (2, 1)
    );
    let kept = format!(r#"{{"job":"{URN}",{rest},"attempts":3,"extra":1e2,"dead_letter":{{"#);
    assert!(rig.broker.dead_letters(QUEUE)[0].starts_with(kept.as_bytes()));
    let block = &rig.blocks()[0];
    assert_eq!(
        (block.reason(), block.error(), block.attempts()),
        ("failed", Some("failed"), 3)
    );
    assert_eq!(
        (block.original_queue(), block.lang()),
        (QUEUE, Some("rust"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_set_its_retry_time_or_defer_without_spending_an_attempt() {
    for (data, log) in [
        (json!({"fail": 1, "retry_after": 40}), ["a@0", "a@1"]),
        (json!({"defer": 40}), ["a@0", "a@0"]),
    ] {
        let rig = Rig::default();
        rig.send("a", data).await;
        rig.drain(options()).await;
        assert_eq!(rig.log(), log);
        assert!((40.0..40.1).contains(&gaps(&rig)[0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_arrives_with_its_attempts_used_runs_once_more() {
    let rig = Rig::default();
    let meta = r#"{"id":"a","schema_version":1}"#;
    rig.push(format!(
        r#"{{"job":"{URN}","data":{{"fail":{}}},"meta":{meta},"attempts":{}}}"#,
        u64::MAX,
        i64::MAX
    ))
    .await;
    rig.drain(options()).await;
    assert_eq!(
        (rig.runs().len(), rig.blocks()[0].attempts()),
        (1, i64::MAX as u64)
    );
}

#[tokio::test(start_paused = true)]
async fn a_panic_or_a_timeout_fails_only_its_own_message() {
    let rig = Rig::default();
    rig.send("panics", json!({"panic": true})).await;
    rig.send("hangs", json!({"sleep": 999})).await;
    rig.send("fine", json!({"sleep": 1})).await;
    let report = rig
        .drain(
            options()
                .with_handler_timeout(secs(5.0))
                .with_max_attempts(1),
        )
        .await;

    assert_eq!(report.count(Ending::Acknowledged), 1);
    assert_eq!(
        rig.blocks()
            .iter()
            .map(|block| block.exception().unwrap())
            .collect::<Vec<_>>(),
        ["Panic", "Timeout"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_send_from_a_handler_joins_its_trace() {
    let rig = Rig::default();
    let producer = Producer::new(rig.broker.clone(), "next");
    let handlers = HandlerMap::new().register_fn(URN, move |_| {
        let producer = producer.clone();
        async move { Ok(producer.send("follow", &json!({})).await.map(drop)?) }
    });
    for trace_id in ["t1", "t2"] {
        rig.send_draft(Draft::raw(URN, "{}").with_trace_id(trace_id))
            .await;
    }
    rig.drain_with(Dispatcher::new(handlers), options()).await;
    let next = rig.broker.ready("next");
    assert_eq!(
        next.iter()
            .map(|body| Envelope::decode(body).unwrap().trace_id().to_owned())
            .collect::<Vec<_>>(),
        ["t1", "t2"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_unknown_urn_follows_its_strategy() {
    for (strategy, dead) in [
        (UnknownUrn::Fail, vec![3]),
        (UnknownUrn::DeadLetter, vec![0]),
        (UnknownUrn::Delete, vec![]),
    ] {
        let rig = Rig::default();
        rig.send_draft(Draft::raw("other", "{}")).await;
        rig.drain_with(rig.dispatcher().on_unknown_urn(strategy), options())
            .await;
        assert_eq!(
            rig.blocks()
                .iter()
                .map(|block| block.attempts())
                .collect::<Vec<_>>(),
            dead
        );
        assert!(
            rig.blocks()
                .iter()
                .all(|block| block.reason() == "unknown_urn")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn released_messages_stay_ready_for_peers_with_no_hot_loop_and_hold_up_no_work() {
    for strangers in [1, 200] {
        let rig = Rig::default();
        for _ in 0..strangers {
            rig.send_draft(Draft::raw("other", "{}")).await;
        }
        let mut before = rig.broker.ready(QUEUE);
        rig.send("ours", json!({})).await;
        let started = tokio::time::Instant::now();
        let running = Running::start(
            rig.broker.clone(),
            rig.dispatcher().on_unknown_urn(UnknownUrn::Release),
            options(),
        );
        sleep(secs(10.25)).await;

        let mut after = rig.broker.ready(QUEUE);
        before.sort();
        after.sort();
        assert_eq!(after, before);
        assert_eq!(rig.runs()[0].started, started);
        let laps = running.stop().await.count(Ending::Released) / strangers;
        assert!((5..100).contains(&laps), "{laps} laps in 10 s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_of_only_released_messages_counts_as_empty() {
    let rig = Rig::default();
    rig.send_draft(Draft::raw("other", "{}")).await;
    let dispatcher = rig.dispatcher().on_unknown_urn(UnknownUrn::Release);
    let report = Worker::new(
        rig.broker.clone(),
        dispatcher,
        options().with_stop_when_empty(true),
    )
    .run(QUEUE)
    .await;
    assert_eq!(
        (report.unwrap().stop_reason(), rig.broker.ready(QUEUE).len()),
        (StopReason::Empty, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn poison_is_dead_lettered_whole_even_when_unknown_urns_are_deleted() {
    let rig = Rig::default();
    let version_2 = br#"{"job":"other","data":{},"meta":{"schema_version":2},"attempts":1}"#;
    let bodies: [&[u8]; 5] = [b"", b"caf\xe9", br#"{"job":"#, version_2, &[b'['; 100_000]];
    for body in bodies {
        rig.push(body).await;
    }
    rig.drain_with(
        rig.dispatcher().on_unknown_urn(UnknownUrn::Delete),
        options().with_concurrency(1),
    )
    .await;

    let dead = rig.broker.dead_letters(QUEUE);
    assert_eq!(
        dead.iter()
            .map(|record| DeadRecord::read(record).original().unwrap().to_vec())
            .collect::<Vec<_>>(),
        bodies
    );
    assert!(
        rig.blocks()
            .iter()
            .all(|block| block.reason() == "poison" && block.error().unwrap().contains("byte"))
    );
    assert_eq!(rig.blocks()[3].attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_huge_error_is_cut_to_fit_and_a_full_message_is_kept_bare() {
    let limit = 20_000;
    for (padding, least_error, most_error) in [(0, 4000, 4096), (19_000, 50, 700), (19_680, 0, 0)] {
        let rig = Rig::default();
        rig.send(
            "a",
            json!({"fail": 9, "error": "é\u{1}", "repeat": 99_999, "pad": "x".repeat(padding)}),
        )
        .await;
        let dispatcher = rig
            .dispatcher()
            .with_limits(Limits::default().with_max_bytes(limit));
        rig.drain_with(dispatcher, options().with_backoff(Backoff::list([])))
            .await;

        let record = rig.broker.dead_letters(QUEUE).remove(0);
        assert!(record.len() <= limit);
        let block = Envelope::decode(&record).unwrap().dead_letter();
        let error_bytes = block
            .as_ref()
            .and_then(|block| block.error())
            .map_or(0, str::len);
        assert!(
            (least_error..=most_error).contains(&error_bytes),
            "{error_bytes}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_cannot_be_built_stops_the_worker_and_spends_no_attempt() {
    struct Never;

    #[async_trait::async_trait]
    impl Handler for Never {
        async fn handle(
            &self,
            _: babelqueue_routing::Message,
        ) -> babelqueue_routing::HandlerResult {
            unreachable!()
        }
    }

    let rig = Rig::default();
    rig.send("slow", json!({"sleep": 5})).await;
    rig.send_draft(Draft::raw("lazy", "{}")).await;
    let before = rig.broker.ready(QUEUE).split_off(1);
    let handlers = rig
        .handlers()
        .register_lazy_with("lazy", || async { Err::<Never, _>("no key".into()) });
    let error = Worker::new(rig.broker.clone(), Dispatcher::new(handlers), options())
        .run(QUEUE)
        .await
        .unwrap_err();

    assert!(
        matches!(&error, WorkerError::Binding(error) if error.urn() == "lazy"),
        "{error}"
    );
    assert!(rig.runs()[0].succeeded);
    assert_eq!((rig.broker.ready(QUEUE), rig.stored()), (before, 1));
}

#[tokio::test(start_paused = true)]
async fn identical_released_messages_do_not_hide_the_work_behind_them() {
    let rig = Rig::default();
    for _ in 0..200 {
        rig.push(r#"{"job":"other","meta":{"schema_version":1}}"#)
            .await;
    }
    rig.send("ours", json!({})).await;
    let dispatcher = rig.dispatcher().on_unknown_urn(UnknownUrn::Release);
    Worker::new(
        rig.broker.clone(),
        dispatcher,
        options().with_stop_when_empty(true),
    )
    .run(QUEUE)
    .await
    .unwrap();
    assert_eq!((rig.log(), rig.stored()), (vec!["ours@0".to_owned()], 200));
}

#[tokio::test(start_paused = true)]
async fn the_timeout_also_frees_a_slot_from_a_resolver_that_hangs() {
    struct Hangs;

    #[async_trait::async_trait]
    impl HandlerResolver for Hangs {
        async fn resolve(&self, _: &str) -> Result<Option<Arc<dyn Handler>>, BindingError> {
            std::future::pending().await
        }
    }

    let rig = Rig::default();
    rig.send("a", json!({})).await;
    rig.drain_with(
        Dispatcher::new(Hangs),
        options().with_handler_timeout(secs(1.0)),
    )
    .await;
    assert_eq!(rig.blocks()[0].exception(), Some("Timeout"));
}
