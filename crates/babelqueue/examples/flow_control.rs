//! Texts are limited to two a second and videos to one at a time, and the mail server is down for the
//! first two seconds. Nothing is dead-lettered, and the receipt behind them all does not wait its turn.
//!
//!     cargo run --example flow_control --features flow

use std::time::{Duration, Instant};

use babelqueue::middleware::flow::{Breaker, FlowControl, Rate};
use babelqueue::{
    BoxError, Dispatcher, Ending, HandlerMap, MemoryTransport, Producer, Worker, WorkerOptions,
};
use serde_json::json;

const TEXT: &str = "urn:babel:texts:requested";
const VIDEO: &str = "urn:babel:videos:uploaded";
const MAIL: &str = "urn:babel:mail:requested";
const RECEIPT: &str = "urn:babel:receipts:requested";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let transport = MemoryTransport::new();
    let producer = Producer::new(transport.clone(), "jobs");
    for (urn, count) in [(TEXT, 6), (VIDEO, 3), (MAIL, 3), (RECEIPT, 1)] {
        for _ in 0..count {
            producer.send(urn, &json!({})).await?;
        }
    }

    let began = Instant::now();
    let done = move |what| {
        println!("{:.1} s  {what}", began.elapsed().as_secs_f64());
        Ok(())
    };
    let handlers = HandlerMap::new()
        .register_fn(TEXT, move |_| async move { done("text") })
        .register_fn(RECEIPT, move |_| async move { done("receipt") })
        .register_fn(VIDEO, move |_| async move {
            tokio::time::sleep(Duration::from_millis(700)).await;
            done("video")
        })
        .register_fn(MAIL, move |_| async move {
            if began.elapsed() < Duration::from_secs(2) {
                return Err("the mail server is down".into());
            }
            done("mail")
        });
    let flow = FlowControl::new()
        .with_rate(TEXT, Rate::per_second(2))
        .with_cap(VIDEO, 1)
        .with_breaker(MAIL, Breaker::new(2, Duration::from_millis(500)));

    let worker = Worker::new(
        transport,
        Dispatcher::new(handlers).layer(flow),
        WorkerOptions::default(),
    );
    let report = worker
        .run_until("jobs", tokio::time::sleep(Duration::from_secs(4)))
        .await?;
    println!(
        "{} handled, {} deferrals, {} dead-lettered",
        report.count(Ending::Acknowledged),
        report.count(Ending::Released),
        report.count(Ending::DeadLettered),
    );
    Ok(())
}
