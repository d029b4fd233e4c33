//! The library on the in-memory transport. The command's tests cover the real brokers.

mod archive;
mod canary;
mod files;
mod reading;
mod redrive;

use babelqueue_envelope::{DeadLetter, Envelope, EnvelopeBuilder};
use babelqueue_transport::{MemoryTransport, Outgoing, QueueName, Transport};

const URN: &str = "urn:babel:orders:created";

fn orders() -> QueueName {
    "orders".parse().unwrap()
}

/// Message `n`, created at second `n`.
fn message(n: i64) -> Vec<u8> {
    EnvelopeBuilder::new(URN, &format!(r#"{{"n":{n},"total":99.90}}"#))
        .id(&format!("id-{n}"))
        .trace_id(&format!("trace-{}", n % 2))
        .queue("orders")
        .lang(if n % 2 == 0 { "php" } else { "go" })
        .created_at(n * 1000)
        .encode()
        .unwrap()
}

/// Message `n`, dead since second `100 + n`.
fn dead(n: i64, error: &str) -> Vec<u8> {
    let block = DeadLetter::new("failed", "orders", (100 + n) * 1000, 3).with_error(error);
    Envelope::decode(message(n))
        .unwrap()
        .with_dead_letter(&block)
}

async fn with_dead(bodies: impl IntoIterator<Item = Vec<u8>>) -> MemoryTransport {
    let transport = MemoryTransport::new();
    bury(&transport, bodies.into_iter().map(Outgoing::new).collect()).await;
    transport
}

async fn bury(transport: &MemoryTransport, records: Vec<Outgoing>) {
    let admin = transport.admin().unwrap();
    for result in admin.store_dead(&orders(), records).await {
        result.unwrap();
    }
}
