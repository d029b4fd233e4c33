use std::sync::{Mutex, mpsc};

use babelqueue_envelope::Job;
use babelqueue_harness::{PATIENCE, eventually};
use babelqueue_middleware::blocking::RegisterBlocking;
use babelqueue_middleware::flow::FlowControl;
use babelqueue_middleware::idempotency::{Idempotency, MemoryStore};
use babelqueue_middleware::tracing::Tracing;
use babelqueue_routing::{Event, Observer};
use tokio::runtime::Handle;

use crate::support::*;

#[tokio::test]
async fn a_blocking_handler_leaves_the_only_async_thread_to_others() {
    let (unblock, unblocked) = mpsc::channel();
    let unblocked = Mutex::new(unblocked);
    let handlers = HandlerMap::new()
        .register_blocking(URN, move |_| {
            Ok(unblocked.lock().unwrap().recv_timeout(PATIENCE)?)
        })
        .register_fn(OTHER, move |_| {
            std::future::ready(unblock.send(()).map_err(Into::into))
        });
    let broker = TestBroker::new();
    fill(&broker.producer(QUEUE), URN, 1).await;
    fill(&broker.producer(QUEUE), OTHER, 1).await;
    let report = broker.drain(QUEUE, Dispatcher::new(handlers)).await;
    assert_eq!(
        (
            report.count(Ending::Acknowledged),
            report.count(Ending::Retried)
        ),
        (2, 0)
    );
}

#[tokio::test]
async fn a_blocking_handler_keeps_its_trace_and_its_span() {
    let spans = spans();
    let broker = TestBroker::new();
    let producer = broker.producer("next");
    let handlers = HandlerMap::new().register_blocking(URN, move |_| {
        let _rendering = tracing::info_span!("rendering").entered();
        Handle::current().block_on(producer.send(OTHER, &json!({})))?;
        Ok(())
    });
    let draft = Draft::raw(URN, "{}").with_trace_id("of-a-blocking-handler");
    broker.producer(QUEUE).send_draft(draft).await.unwrap();
    broker
        .drain(QUEUE, Dispatcher::new(handlers).layer(Tracing::new()))
        .await;

    assert_eq!(broker.sent()[1].trace_id(), "of-a-blocking-handler");
    let spans = spans.all();
    let inner = spans.iter().find(|span| span.name == "rendering").unwrap();
    let parent = spans
        .iter()
        .find(|span| span.span_context.span_id() == inner.parent_span_id);
    assert_eq!(parent.unwrap().name, format!("process {URN}"));
}

#[tokio::test]
async fn a_blocking_jobs_panic_is_retried_and_data_that_does_not_fit_is_not() {
    #[derive(serde::Deserialize)]
    struct Render {
        page: u32,
    }
    impl Job for Render {
        const URN: &str = URN;
    }
    let handlers =
        HandlerMap::new().register_blocking_job(|job: Render, _| panic!("no page {}", job.page));
    let broker = TestBroker::new();
    for page in [json!("first"), json!(9)] {
        broker
            .producer(QUEUE)
            .send(URN, &json!({"page": page}))
            .await
            .unwrap();
    }
    let options = WorkerOptions::default()
        .with_concurrency(1)
        .with_backoff(Backoff::list([Duration::ZERO]));
    broker
        .drain_with(QUEUE, Dispatcher::new(handlers), options)
        .await;

    let dead = broker.dead_letters(QUEUE);
    assert!(dead[0].error().contains("data.page"), "{dead:?}");
    assert_eq!(dead[1].error(), "the handler panicked: no page 9");
    assert_eq!(
        [0, 1].map(|n| dead[n].message().unwrap().attempts()),
        [1, 3]
    );
}

#[tokio::test]
async fn a_thread_that_outlives_its_call_keeps_its_claim_and_its_place_until_it_ends() {
    let (finish, finished) = mpsc::channel();
    let (finished, runs) = (Mutex::new(finished), Log::new());
    let log = runs.clone();
    let handlers = HandlerMap::new().register_blocking(URN, move |message| {
        log.push(message.id().to_owned());
        if message.header("slow").is_some() {
            finished.lock().unwrap().recv_timeout(PATIENCE)?;
        }
        Ok(())
    });
    let dispatcher = Dispatcher::new(handlers)
        .layer(Idempotency::new(MemoryStore::new()))
        .layer(FlowControl::new().with_cap(URN, 1));
    tokio::select! {
        _ = dispatcher.dispatch(incoming("first").with_header("slow", "1")) => unreachable!(),
        () = eventually("the thread starts", async || runs.len() == 1) => {}
    }
    for id in ["first", "second"] {
        assert!(
            is_deferred(&dispatcher.dispatch(incoming(id)).await),
            "{id}"
        );
    }

    finish.send(()).unwrap();
    for id in ["first", "second"] {
        settle(&dispatcher, incoming(id)).await;
    }
    assert_eq!(runs.all(), ["first", "first", "second"]);
}

#[tokio::test]
async fn the_retry_after_a_timeout_waits_for_the_thread_and_spends_no_further_attempt() {
    let (finish, finished) = mpsc::channel();
    let (finished, steps) = (Mutex::new(finished), Log::new());
    let log = steps.clone();
    let handlers = HandlerMap::new().register_blocking(URN, move |message| {
        log.push(("starts", message.attempts()));
        if message.attempts() == 0 {
            finished.lock().unwrap().recv_timeout(PATIENCE)?;
        }
        log.push(("ends", message.attempts()));
        Ok(())
    });
    let broker = TestBroker::new();
    fill(&broker.producer(QUEUE), URN, 1).await;
    let dispatcher = Dispatcher::new(handlers)
        .layer(Idempotency::new(MemoryStore::new()))
        .observe(OnDeferral(finish));
    let options = WorkerOptions::default()
        .with_handler_timeout(SECOND * 2)
        .with_backoff(Backoff::list([Duration::ZERO]));
    let report = broker.drain_with(QUEUE, dispatcher, options).await;
    assert_eq!(
        steps.all(),
        [("starts", 0), ("ends", 0), ("starts", 1), ("ends", 1)]
    );
    assert_eq!(report.count(Ending::Acknowledged), 1);
}

struct OnDeferral(mpsc::Sender<()>);

impl Observer for OnDeferral {
    fn on_event(&self, event: &Event<'_>) {
        if matches!(event, Event::Settled(settled) if settled.ending() == Ending::Released) {
            _ = self.0.send(());
        }
    }
}
