//! An application's tests, with no broker. In your project each is a `#[tokio::test(start_paused = true)]`.
//!
//!     cargo run --example testing

use babelqueue::{Dispatcher, HandlerMap, HandlerResult, Job, Producer};
use babelqueue_testkit::{TestBroker, TestMessage};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Charge {
    cents: u64,
}

impl Job for Charge {
    const URN: &str = "urn:babel:payments:requested";
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Receipt {
    cents: u64,
}

impl Job for Receipt {
    const URN: &str = "urn:babel:payments:taken";
}

async fn charge(job: Charge, receipts: Producer) -> HandlerResult {
    if job.cents > 10_000 {
        return Err("card declined".into());
    }
    receipts.send_job(&Receipt { cents: job.cents }).await?;
    Ok(())
}

fn application(broker: &TestBroker) -> Dispatcher {
    let receipts = broker.producer("receipts");
    Dispatcher::new(HandlerMap::new().register_job(move |job, _| charge(job, receipts.clone())))
}

async fn a_charge_sends_its_receipt() {
    let broker = TestBroker::new();
    let message = TestMessage::job(&Charge { cents: 500 });
    message.dispatch(&application(&broker)).await;

    assert_eq!(broker.sent_jobs::<Receipt>(), [Receipt { cents: 500 }]);
}

async fn a_declined_card_is_dead_lettered_after_its_retries() {
    let broker = TestBroker::new();
    let producer = broker.producer("payments");
    producer.send_job(&Charge { cents: 99_000 }).await.unwrap();
    broker.drain("payments", application(&broker)).await;

    assert_eq!(broker.dead_letters("payments")[0].error(), "card declined");
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    a_charge_sends_its_receipt().await;
    a_declined_card_is_dead_lettered_after_its_retries().await;
    println!("both tests passed");
}
