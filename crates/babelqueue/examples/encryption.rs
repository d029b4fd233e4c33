//! The broker never sees the email address, and a message sent under the old key survives a rotation.
//!
//!     cargo run --example encryption --features encryption,schemas

use babelqueue::envelope::Envelope;
use babelqueue::middleware::encryption::{Encryption, Key};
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
    let registry = Registry::load(REGISTRY)?;
    let schemas = Schemas::new(&registry)?;
    // A service reads its keys from a secret, with `Key::from_base64`.
    let (old_key, new_key) = (Key::new(&[1; 32])?, Key::new(&[2; 32])?);

    // Schemas apply to cleartext: before encrypting here, and after decrypting below.
    let transport = MemoryTransport::new();
    let producer = Producer::new(transport.clone(), "users")
        .layer(schemas.clone())
        .layer(Encryption::new(&registry, old_key.clone()));
    producer
        .send(
            USER_REGISTERED,
            &json!({"user_id": 7, "email": "ada@example.com"}),
        )
        .await?;
    for body in transport.ready("users") {
        println!("the broker holds  {}", Envelope::decode(body)?.data());
    }

    let handlers = HandlerMap::new().register_fn(USER_REGISTERED, |message| async move {
        println!("the handler sees  {}", message.raw_data());
        Ok(())
    });
    let dispatcher = Dispatcher::new(handlers)
        .layer(Encryption::new(&registry, new_key).with_old_key(old_key))
        .layer(schemas);
    let options = WorkerOptions::default().with_stop_when_empty(true);
    Worker::new(transport, dispatcher, options)
        .run("users")
        .await?;
    Ok(())
}
