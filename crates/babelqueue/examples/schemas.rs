//! One schema refuses bad data at the producer, and fails it at the worker when another producer let it
//! through.
//!
//!     cargo run --example schemas --features schemas
//!     cargo run --example schemas --features schemas -- path/to/registry.json

use babelqueue::envelope::DeadRecord;
use babelqueue::middleware::registry::Registry;
use babelqueue::middleware::schemas::Schemas;
use babelqueue::{
    BoxError, Dispatcher, HandlerMap, MemoryTransport, Producer, Worker, WorkerOptions,
};
use serde_json::json;

const REGISTRY: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/examples/registry/registry.json"
);
const USER_REGISTERED: &str = "urn:babel:users:registered";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let path = std::env::args()
        .nth(1)
        .unwrap_or_else(|| REGISTRY.to_owned());
    let schemas = Registry::load(path).and_then(|registry| Schemas::new(&registry));
    let schemas = schemas.unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(1)
    });

    let transport = MemoryTransport::new();
    let careless = Producer::new(transport.clone(), "users");
    let careful = careless.clone().layer(schemas.clone());
    careful
        .send(
            USER_REGISTERED,
            &json!({"user_id": 7, "email": "ada@example.com"}),
        )
        .await?;
    let bad = json!({"user_id": 8, "email": "bo@example.com", "plan": "gold"});
    if let Err(error) = careful.send(USER_REGISTERED, &bad).await {
        println!("producer: {error}");
    }
    careless
        .send(USER_REGISTERED, &json!({"user_id": 9}))
        .await?;

    let handlers = HandlerMap::new().register_fn(USER_REGISTERED, |message| async move {
        println!("handler: {}", message.raw_data());
        Ok(())
    });
    let options = WorkerOptions::default()
        .with_max_attempts(1)
        .with_stop_when_empty(true);
    Worker::new(
        transport.clone(),
        Dispatcher::new(handlers).layer(schemas),
        options,
    )
    .run("users")
    .await?;

    for body in transport.dead_letters("users") {
        let record = DeadRecord::read(&body[..]);
        println!(
            "dead letter: {}",
            record
                .block()
                .and_then(|block| block.error())
                .unwrap_or_default()
        );
    }
    Ok(())
}
