//! A Redis worker with shared state: it adds up the orders that are waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use babelqueue::{
    BoxError, Dispatcher, Handler, HandlerMap, HandlerResult, Message, Worker, WorkerOptions,
    async_trait,
};

#[derive(serde::Deserialize)]
struct Order {
    cents: u64,
}

#[derive(Default)]
struct Till {
    cents: AtomicU64,
}

#[async_trait]
impl Handler for Till {
    async fn handle(&self, message: Message) -> HandlerResult {
        let order: Order = message.data()?;
        self.cents.fetch_add(order.cents, Ordering::Relaxed);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let transport = babelqueue::connect(&std::env::var("BROKER_URL")?).await?;
    let till = Arc::new(Till::default());
    let handlers = HandlerMap::new().register("urn:babel:orders:created", till.clone());
    let options = WorkerOptions::default().with_stop_when_empty(true);
    Worker::new(transport, Dispatcher::new(handlers), options)
        .run("orders")
        .await?;
    println!("{}", till.cents.load(Ordering::Relaxed));
    Ok(())
}
