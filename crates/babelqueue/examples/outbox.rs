//! An order and its message are saved in one transaction, and a relay takes the message to the broker.
//!
//!     cargo run --example outbox --features sqlite
//!     cargo run --example outbox --features sqlite,redis -- redis://127.0.0.1

use babelqueue::sql::sqlx::{self, SqlitePool};
use babelqueue::sql::{SqlOptions, SqlTransport};
use babelqueue::{BoxError, Dispatcher, Draft, HandlerMap, Producer, Worker, WorkerOptions};
use serde::{Deserialize, Serialize};

const QUEUE: &str = "outbox-example";
const ORDER_CREATED: &str = "urn:babel:orders:created";

#[derive(Serialize, Deserialize)]
struct Order {
    order_id: i64,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = std::env::args().nth(1);
    let broker = babelqueue::connect(url.as_deref().unwrap_or("memory://")).await?;
    let producer = Producer::new(broker.clone(), QUEUE);

    // The application's own database. A real one would be a file, MySQL or PostgreSQL.
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::query("CREATE TABLE orders (id INTEGER PRIMARY KEY)")
        .execute(&pool)
        .await?;
    let database = SqlTransport::from_pool(pool.clone(), SqlOptions::default()).await?;
    let outbox = database.outbox().await?;

    for (order_id, paid) in [(1041, true), (1042, false), (1043, true)] {
        let mut transaction = pool.begin().await?;
        sqlx::query("INSERT INTO orders (id) VALUES (?)")
            .bind(order_id)
            .execute(&mut *transaction)
            .await?;
        let message = producer.prepare(Draft::new(ORDER_CREATED, &Order { order_id }))?;
        outbox.save(&mut transaction, message).await?;
        if paid {
            transaction.commit().await?;
            println!("order {order_id}: committed");
        } else {
            transaction.rollback().await?;
            println!("order {order_id}: rolled back, and its message with it");
        }
    }

    // A service would call `run_until(shutdown)` in a task of its own.
    let pass = outbox.relay(broker.clone()).pass().await?;
    println!("{} relayed, {} left", pass.sent(), outbox.pending().await?);

    let handlers = HandlerMap::new().register_fn(ORDER_CREATED, |message| async move {
        let Order { order_id } = message.data()?;
        println!("order {order_id}: handled");
        Ok(())
    });
    let options = WorkerOptions::default().with_stop_when_empty(true);
    Worker::new(broker, Dispatcher::new(handlers), options)
        .run(QUEUE)
        .await?;
    Ok(())
}
