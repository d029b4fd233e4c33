//! A whole service: HTTP routes that send, a worker that shares their state, Prometheus metrics, health
//! routes, and a graceful shutdown.
//!
//!     cargo run --example service --features health,metrics
//!     curl -X POST 127.0.0.1:8080/orders/1042
//!     curl 127.0.0.1:8080/orders/1042 127.0.0.1:8080/metrics 127.0.0.1:8080/readyz
//!
//! `BROKER_URL` names the broker, and `LISTEN` the address. In a container, set that to `0.0.0.0:8080`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use babelqueue::middleware::health::Health;
use babelqueue::middleware::metrics::{Metrics, watch_depth};
use babelqueue::{
    BoxError, Dispatcher, HandlerMap, HandlerResult, Job, Producer, Worker, WorkerOptions,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, oneshot};

const QUEUE: &str = "orders";
const BUCKETS: [f64; 8] = [0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0];
const PERIOD: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct ShipOrder {
    order_id: u64,
}

impl Job for ShipOrder {
    const URN: &str = "urn:babel:orders:placed";
}

/// What the routes and the handlers share.
struct App {
    producer: Producer,
    shipped: Mutex<BTreeSet<u64>>,
    health: Health,
    prometheus: PrometheusHandle,
}

type Shared = State<Arc<App>>;

async fn ship(app: Arc<App>, job: ShipOrder) -> HandlerResult {
    tokio::time::sleep(Duration::from_secs(1)).await;
    app.shipped.lock().await.insert(job.order_id);
    tracing::info!(job.order_id, "shipped");
    Ok(())
}

async fn place_order(app: Shared, Path(order_id): Path<u64>) -> StatusCode {
    match app.producer.send_job(&ShipOrder { order_id }).await {
        Ok(_) => StatusCode::ACCEPTED,
        Err(error) => {
            tracing::error!(order_id, error = ?error.to_string(), "the order was not placed");
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

async fn show_order(app: Shared, Path(order_id): Path<u64>) -> &'static str {
    if app.shipped.lock().await.contains(&order_id) {
        "shipped\n"
    } else {
        "not shipped\n"
    }
}

fn probe(passes: bool) -> StatusCode {
    if passes {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

fn routes(app: Arc<App>) -> Router {
    Router::new()
        .route("/orders/{order_id}", get(show_order).post(place_order))
        .route(
            "/livez",
            get(async |app: Shared| probe(app.health.is_live())),
        )
        .route(
            "/readyz",
            get(async |app: Shared| probe(app.health.is_ready())),
        )
        .route("/metrics", get(async |app: Shared| app.prometheus.render()))
        .with_state(app)
}

/// Without this, samples pile up in memory for as long as nobody scrapes them.
async fn keep_up(prometheus: PrometheusHandle) {
    loop {
        tokio::time::sleep(PERIOD).await;
        prometheus.run_upkeep();
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let setting = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.to_owned());
    let transport = babelqueue::connect(&setting("BROKER_URL", "memory://")).await?;
    let listener = TcpListener::bind(setting("LISTEN", "127.0.0.1:8080")).await?;
    println!("listening on http://{}", listener.local_addr()?);

    let app = Arc::new(App {
        producer: Producer::new(transport.clone(), QUEUE),
        shipped: Mutex::default(),
        health: Health::new(),
        prometheus: PrometheusBuilder::new()
            .set_buckets(&BUCKETS)?
            .install_recorder()?,
    });
    tokio::spawn(keep_up(app.prometheus.clone()));
    tokio::spawn(watch_depth(transport.clone(), [QUEUE], PERIOD));

    let (stop_serving, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, routes(app.clone()))
        .with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(server.into_future());

    let health = app.health.clone();
    let handlers = HandlerMap::new().register_job(move |job, _| ship(app.clone(), job));
    let dispatcher = Dispatcher::new(handlers)
        .observe(Metrics::new())
        .observe(health);
    // On SIGTERM the worker drains. The server stays up meanwhile: not ready, and still live.
    let report = Worker::new(transport, dispatcher, WorkerOptions::default())
        .run(QUEUE)
        .await;

    drop(stop_serving);
    // A client that never finishes its request must not keep the process alive.
    _ = tokio::time::timeout(Duration::from_secs(2), server).await;
    println!("stopped: {:?}", report?.stop_reason());
    Ok(())
}
