//! apalis, tuned: large batches, a 1 ms poll, no events and no lock step. It still acknowledges.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use apalis::prelude::*;
use apalis_postgres::{PgPool, PostgresStorage};
use apalis_redis::RedisStorage;
use apalis_sqlite::{SqlitePool, SqliteStorage};
use redis::Commands;
use serde::{Deserialize, Serialize};

use crate::{Arguments, Result, Verb, batches, print_exit};

static HANDLED: AtomicUsize = AtomicUsize::new(0);
static FIRST_START: OnceLock<Instant> = OnceLock::new();

#[derive(Serialize, Deserialize)]
struct Job {
    order_id: u64,
    note: String,
}

async fn handle(_: Job) -> std::result::Result<(), BoxDynError> {
    FIRST_START.get_or_init(Instant::now);
    HANDLED.fetch_add(1, Ordering::Relaxed);
    Ok(())
}

async fn all_handled(count: usize) -> std::io::Result<()> {
    while HANDLED.load(Ordering::Relaxed) < count {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

/// The three storages share no trait that could be named more briefly than this.
macro_rules! drive {
    ($arguments:ident, $storage:expr) => {{
        if let Verb::Send = $arguments.verb {
            let (mut storage, started, mut sent) = ($storage, Instant::now(), 0);
            for lines in batches($arguments.batch) {
                sent += lines.len();
                let jobs = lines
                    .iter()
                    .map(|line| serde_json::from_str(line))
                    .collect::<serde_json::Result<Vec<Job>>>()?;
                storage.push_bulk(jobs).await?;
            }
            print_exit("sent", sent, started);
            return Ok(());
        }
        let mut workers = Vec::new();
        for index in 0..$arguments.workers {
            let worker = WorkerBuilder::new(format!("{}-{index}", $arguments.queue))
                .backend($storage.poll_with_interval(Duration::from_millis(1)))
                .concurrency($arguments.concurrency.div_ceil($arguments.workers))
                .build(handle);
            workers.push(tokio::spawn(
                worker.run_until(all_handled($arguments.max_jobs)),
            ));
        }
        for worker in workers {
            worker.await??;
        }
        print_exit(
            "handled",
            HANDLED.load(Ordering::Relaxed),
            *FIRST_START.get().ok_or("no jobs")?,
        );
        Ok(())
    }};
}

/// apalis stores every job as scheduled, and fails when 8,000 are due at once.
fn promote(url: &str, config: &apalis_redis::Config) -> Result {
    let mut redis = redis::Client::open(url)?.get_connection()?;
    let ids: Vec<String> = redis.zrange(config.scheduled_jobs_set(), 0, -1)?;
    redis.rpush::<_, _, ()>(config.active_jobs_list(), ids)?;
    Ok(redis.del(config.scheduled_jobs_set())?)
}

pub(crate) async fn run(arguments: &Arguments) -> Result {
    let Arguments {
        url, queue, batch, ..
    } = arguments;
    if url.starts_with("redis") {
        let config = apalis_redis::Config::default()
            .queue(queue)
            .batch_size(*batch)
            .lock_tasks(false)
            .emit_events(false);
        let driven: Result = async {
            drive!(
                arguments,
                RedisStorage::<Job, _>::new(apalis_redis::connect(url.as_str()).await?)
                    .with_config(config.clone())
            )
        }
        .await;
        driven?;
        if let Verb::Send = arguments.verb {
            promote(url, &config)?;
        }
        Ok(())
    } else if url.starts_with("sqlite") {
        let pool = SqlitePool::connect(&format!("{url}?mode=rwc")).await?;
        SqliteStorage::setup(&pool).await?;
        let config = apalis_sqlite::Config::default()
            .queue(queue)
            .batch_size(*batch)
            .lock_tasks(false);
        drive!(
            arguments,
            SqliteStorage::<Job>::new(&pool).with_config(config.clone())
        )
    } else {
        let pool = PgPool::connect(url).await?;
        PostgresStorage::setup(&pool).await?;
        let config = apalis_postgres::Config::default()
            .queue(queue)
            .batch_size(*batch)
            .lock_tasks(false);
        drive!(
            arguments,
            PostgresStorage::<Job>::new(&pool).with_config(config.clone())
        )
    }
}
