//! A producer whose broker is a feature and a URL.

use babelqueue::{BoxError, Producer};

#[derive(serde::Serialize)]
struct Order {
    cents: u64,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let producer = Producer::new(
        babelqueue::connect(&std::env::var("BROKER_URL")?).await?,
        "orders",
    );
    for cents in [1000, 42] {
        producer
            .send("urn:babel:orders:created", &Order { cents })
            .await?;
    }
    Ok(())
}
