//! One trace runs from a request through two messages. The spans are printed; a service would hand them
//! to `opentelemetry-otlp`.
//!
//!     cargo run --example tracing --features tracing

use babelqueue::middleware::tracing::Tracing;
use babelqueue::{
    BoxError, Dispatcher, HandlerMap, MemoryTransport, Producer, Worker, WorkerOptions,
};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use serde_json::json;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

const ORDER_CREATED: &str = "urn:babel:orders:created";
const RECEIPT_REQUESTED: &str = "urn:babel:receipts:requested";

#[derive(Debug)]
struct Print;

impl SpanExporter for Print {
    async fn export(&self, mut spans: Vec<SpanData>) -> OTelSdkResult {
        spans.sort_by_key(|span| span.start_time);
        for span in spans {
            let (trace, id) = (span.span_context.trace_id(), span.span_context.span_id());
            println!(
                "trace {trace}  parent {}  span {id}  {}",
                span.parent_span_id, span.name
            );
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(Print)
        .build();
    let spans = tracing_opentelemetry::layer().with_tracer(provider.tracer("orders"));
    tracing_subscriber::registry().with(spans).init();

    let transport = MemoryTransport::new();
    let producer = Producer::new(transport.clone(), "orders").layer(Tracing::new());
    let order = json!({"order_id": 1042});
    producer
        .send(ORDER_CREATED, &order)
        .instrument(info_span!("POST /orders"))
        .await?;

    let handlers = HandlerMap::new()
        .register_fn(ORDER_CREATED, move |_| {
            let producer = producer.clone();
            async move {
                producer.send(RECEIPT_REQUESTED, &json!({})).await?;
                Ok(())
            }
        })
        .register_fn(RECEIPT_REQUESTED, |_| async { Ok(()) });
    let dispatcher = Dispatcher::new(handlers).layer(Tracing::new());
    let options = WorkerOptions::default().with_stop_when_empty(true);
    Worker::new(transport, dispatcher, options)
        .run("orders")
        .await?;
    Ok(provider.shutdown()?)
}
