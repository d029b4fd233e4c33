//! `probe work`.

use std::sync::{Arc, Once};
use std::time::Duration;

use babelqueue::middleware::idempotency::{Idempotency, MemoryStore, RedisStore, SqlStore};
use babelqueue::middleware::metrics::Metrics;
use babelqueue::middleware::tracing::Tracing;
use babelqueue::redis::RedisTransport;
use babelqueue::sql::SqlTransport;
use babelqueue::{
    Backoff, BoxError, Dispatcher, Event, Observer, Producer, UnknownUrn, Worker, WorkerOptions,
};

use crate::events::Line;
use crate::handler::{Probe, Routes};
use crate::{seconds, telemetry};

/// A flag that is left out takes the library's default. Times are seconds, and may have fractions.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[arg(long)]
    url: String,
    #[arg(long = "queue", required = true)]
    queues: Vec<String>,
    #[arg(long)]
    concurrency: Option<usize>,
    #[arg(long)]
    max_attempts: Option<u64>,
    #[arg(long, value_parser = seconds, value_delimiter = ',')]
    backoff: Option<Vec<Duration>>,
    #[arg(long, value_parser = seconds)]
    lease: Option<Duration>,
    #[arg(long, value_parser = seconds)]
    timeout: Option<Duration>,
    #[arg(long, value_parser = seconds)]
    drain: Option<Duration>,
    #[arg(long, default_value_t)]
    unknown_urn: UnknownUrn,
    /// Recovers Redis entries that have had no lease for this long.
    #[arg(long, value_parser = seconds)]
    reap_after: Option<Duration>,
    /// Runs each message id once, with the record in the same Redis or SQL database.
    #[arg(long)]
    idempotent: bool,
    /// Traces every message and records metrics, and throws both away.
    #[arg(long)]
    pub(crate) telemetry: bool,
    /// The share of traces that `--telemetry` samples.
    #[arg(long, default_value_t = 1.0)]
    sample_ratio: f64,
    #[arg(long)]
    max_jobs: Option<u64>,
    #[arg(long)]
    stop_when_empty: bool,
    /// Drops the `start` and `done` events.
    #[arg(long)]
    quiet: bool,
}

impl Arguments {
    fn url(&self) -> String {
        let Some(grace) = self.reap_after else {
            return self.url.clone();
        };
        let separator = if self.url.contains('?') { '&' } else { '?' };
        format!("{}{separator}reap_after={}", self.url, grace.as_secs_f64())
    }

    fn options(&self) -> WorkerOptions {
        fn set<T>(
            options: WorkerOptions,
            value: Option<T>,
            with: fn(WorkerOptions, T) -> WorkerOptions,
        ) -> WorkerOptions {
            value.into_iter().fold(options, with)
        }
        let mut options = WorkerOptions::default().with_stop_when_empty(self.stop_when_empty);
        options = set(options, self.concurrency, WorkerOptions::with_concurrency);
        options = set(options, self.max_attempts, WorkerOptions::with_max_attempts);
        options = set(
            options,
            self.backoff.clone().map(Backoff::list),
            WorkerOptions::with_backoff,
        );
        options = set(options, self.lease, WorkerOptions::with_lease);
        options = set(options, self.timeout, WorkerOptions::with_handler_timeout);
        options = set(options, self.drain, WorkerOptions::with_drain_time);
        set(options, self.max_jobs, WorkerOptions::with_max_jobs)
    }
}

/// A worker catches its signals before it opens its first queue.
struct AnnounceReady(Once);

impl Observer for AnnounceReady {
    fn on_event(&self, event: &Event<'_>) {
        if let Event::Opening { .. } = event {
            self.0.call_once(|| Line::Ready.print());
        }
    }
}

async fn idempotency(url: &str) -> Result<Idempotency, BoxError> {
    let url = url.trim();
    let is = |scheme: &str| url.to_ascii_lowercase().starts_with(scheme);
    Ok(if is("redis") {
        Idempotency::new(RedisStore::new(&RedisTransport::connect(url).await?))
    } else if is("memory") {
        Idempotency::new(MemoryStore::new())
    } else if is("amqp") || is("sqs") {
        return Err("--idempotent needs a Redis or SQL URL to keep its records in".into());
    } else {
        Idempotency::new(SqlStore::new(&SqlTransport::connect(url).await?))
    })
}

pub(crate) async fn run(arguments: Arguments) -> Result<(), BoxError> {
    let transport = babelqueue::connect(&arguments.url()).await?;
    let probe = Arc::new(Probe::new(
        Producer::new(transport.clone(), &arguments.queues[0]),
        arguments.quiet,
    ));
    let mut dispatcher = Dispatcher::new(Routes(probe.clone()))
        .on_unknown_urn(arguments.unknown_urn)
        .observe(AnnounceReady(Once::new()));
    if arguments.telemetry {
        telemetry::record_metrics()?;
        let tracing = Tracing::new().with_sample_ratio(arguments.sample_ratio);
        dispatcher = dispatcher.layer(tracing).observe(Metrics::new());
    }
    if arguments.idempotent {
        dispatcher = dispatcher.layer(idempotency(&arguments.url).await?);
    }

    let result = Worker::new(transport, dispatcher, arguments.options())
        .run(arguments.queues)
        .await;
    probe.print_exit();
    Ok(result.map(drop)?)
}
