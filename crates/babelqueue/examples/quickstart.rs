//! Orders are produced and handled: each sends a follow-up under its trace, one is retried, and one is
//! dead-lettered.
//!
//!     cargo run --example quickstart
//!     cargo run --example quickstart --features redis -- redis://127.0.0.1

use std::time::Duration;

use babelqueue::{
    Backoff, BoxError, Dispatcher, Ending, Handler, HandlerError, HandlerMap, HandlerResult,
    Message, Producer, Worker, WorkerOptions, async_trait,
};
use serde::{Deserialize, Serialize};

const QUEUE: &str = "quickstart";
const ORDER_CREATED: &str = "urn:babel:orders:created";
const RECEIPT_REQUESTED: &str = "urn:babel:receipts:requested";

#[derive(Serialize, Deserialize)]
struct Order {
    order_id: u64,
    card: String,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    order_id: u64,
}

struct ChargeOrder {
    producer: Producer,
}

#[async_trait]
impl Handler for ChargeOrder {
    async fn handle(&self, message: Message) -> HandlerResult {
        let Order { order_id, card } = message.data()?;
        if card == "expired" {
            println!("order {order_id}: the card has expired, so it goes to the dead letters");
            return Err(HandlerError::permanent("the card has expired"));
        }
        if card == "slow bank" && message.attempts() == 0 {
            println!("order {order_id}: the bank timed out, so it will be retried");
            return Err("the bank timed out".into());
        }
        println!(
            "order {order_id}: charged on try {}   trace {}",
            message.attempts() + 1,
            message.trace_id()
        );
        self.producer
            .send(RECEIPT_REQUESTED, &Receipt { order_id })
            .await?;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "memory://".to_owned());
    let transport = babelqueue::connect(&url)
        .await
        .map_err(|error| error.to_string())?;

    let producer = Producer::new(transport.clone(), QUEUE);
    for (order_id, card) in [(1041, "good"), (1042, "slow bank"), (1043, "expired")] {
        let sent = producer
            .send(
                ORDER_CREATED,
                &Order {
                    order_id,
                    card: card.to_owned(),
                },
            )
            .await?;
        println!(
            "order {order_id}: sent               trace {}",
            sent.trace_id()
        );
    }

    let handlers = HandlerMap::new()
        .register(ORDER_CREATED, ChargeOrder { producer })
        .register_fn(RECEIPT_REQUESTED, |message| async move {
            let Receipt { order_id } = message.data()?;
            println!(
                "order {order_id}: receipt emailed    trace {}",
                message.trace_id()
            );
            Ok(())
        });
    // A service would take the defaults and run until SIGTERM. This one retries at once, and then ends.
    let options = WorkerOptions::default()
        .with_backoff(Backoff::list([Duration::ZERO]))
        .with_stop_when_empty(true);
    let report = Worker::new(transport, Dispatcher::new(handlers), options)
        .run(QUEUE)
        .await?;

    println!(
        "{} handled, {} retried, {} dead-lettered",
        report.count(Ending::Acknowledged),
        report.count(Ending::Retried),
        report.count(Ending::DeadLettered),
    );
    Ok(())
}
