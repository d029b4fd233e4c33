//! Logs, and for `--telemetry` the whole pipelines of spans and metrics, short of the network.

use std::io::IsTerminal;
use std::time::Duration;

use babelqueue::BoxError;
use metrics_exporter_prometheus::PrometheusBuilder;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt, registry};

#[derive(Debug)]
struct Discard;

impl SpanExporter for Discard {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        Ok(())
    }
}

pub(crate) fn subscribe(export_spans: bool) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "babelqueue=info".into());
    let logs = fmt::layer()
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr);
    if !export_spans {
        return registry().with(logs.and_then(filter)).init();
    }
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(Discard)
        .build();
    let spans = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("probe"))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false);
    // Left to see spans, the log layer would format the fields of each, for lines that are never written.
    let logs = logs.with_filter(filter_fn(|metadata| metadata.is_event()));
    registry().with(logs).with(spans).with(filter).init();
}

pub(crate) fn record_metrics() -> Result<(), BoxError> {
    let buckets = [0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0];
    let prometheus = PrometheusBuilder::new()
        .set_buckets(&buckets)?
        .install_recorder()?;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            prometheus.render();
        }
    });
    Ok(())
}
