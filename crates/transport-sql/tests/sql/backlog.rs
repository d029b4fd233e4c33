//! A claim's work does not grow with the table. The databases count it, so nothing here is timed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use babelqueue_harness::{MariaDb, eventually};
use babelqueue_transport::Action;
use babelqueue_transport_sql::{SqlOptions, SqlTransport};

use crate::support::*;

/// Of each kind. Reading any one kind once is more than the tests allow.
const ROWS: usize = 20_000;

/// Another queue's rows and delayed ones, and behind them a backlog. No statistics are gathered.
async fn fill(db: &Db) {
    let digits = (0..10)
        .map(|n| format!("SELECT {n} AS n"))
        .collect::<Vec<_>>()
        .join(" UNION ALL ");
    let many = format!(
        "({digits}) a, ({digits}) b, ({digits}) c, ({digits}) d, (SELECT 0 AS n UNION SELECT 1) e"
    );
    let (past, future) = (wall(0, -100), wall(0, 100_000));
    for (queue, due) in [
        ("other", &past),
        ("orders", &future),
        ("later", &future),
        ("orders", &past),
    ] {
        db.run(&format!(
            "INSERT INTO jobs (queue, urn, payload, available_at, created_at) \
             SELECT '{queue}', 'u', '{{}}', '{due}', '{past}' FROM {many}"
        ))
        .await;
    }
}

/// Claims, renews and settles in every way, and looks into a queue that has only delayed rows.
async fn work(transport: &SqlTransport, taker: Taker) {
    for round in 0..10 {
        let held = taker.ready(10).await;
        assert_eq!(held.len(), 10);
        taker.extend(&held[0]).await.unwrap();
        let release = Action::Release { delay: LONG };
        taker
            .finish(
                &held[0],
                if round % 2 == 0 {
                    release
                } else {
                    Action::GiveBack
                },
            )
            .await;
        taker.ack_all(&held[1..]).await;
    }
    let options = babelqueue_transport::ConsumeOptions::new(LONG, 1);
    let later = "later".parse().unwrap();
    let idle = Taker(
        babelqueue_transport::Transport::consume(transport, &later, options)
            .await
            .unwrap(),
    );
    for _ in 0..3 {
        assert!(idle.ready(10).await.is_empty());
    }
    idle.0.close().await;
    taker.0.close().await;
}

/// A consumer that prepared its statements while the table was empty.
async fn warmed_up(transport: &SqlTransport) -> Taker {
    let taker = Taker::new(transport).await;
    for label in 0..8 {
        send(transport, [body(label)]).await;
        taker.drain(10).await;
    }
    taker
}

#[tokio::test]
async fn sqlite_reads_only_what_it_claims() {
    let db = Db::fresh(Kind::Sqlite).with_initphp_tables().await;
    let steps = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&steps);
    let pool = sqlx::sqlite::SqlitePoolOptions::new().after_connect(move |connection, _| {
        let counter = Arc::clone(&counter);
        Box::pin(async move {
            let count = move || counter.fetch_add(1, Ordering::Relaxed) < usize::MAX;
            connection
                .lock_handle()
                .await?
                .set_progress_handler(1, count);
            Ok(())
        })
    });
    let pool = pool.connect_lazy(&db.url).unwrap();
    let transport = SqlTransport::from_pool(pool, SqlOptions::new())
        .await
        .unwrap();
    let taker = warmed_up(&transport).await;
    fill(&db).await;
    let before = steps.load(Ordering::Relaxed);
    work(&transport, taker).await;
    // A row takes at least three steps of SQLite's machine.
    let steps = steps.load(Ordering::Relaxed) - before;
    assert!((100..3 * ROWS).contains(&steps), "{steps} steps");
}

#[tokio::test]
async fn mysql_reads_only_what_it_claims() {
    let server = MariaDb::start();
    let db = Db::at(Kind::MySql, server.fresh_database())
        .with_initphp_tables()
        .await;
    let transport = db.transport().await;
    let taker = warmed_up(&transport).await;
    fill(&db).await;
    let reads = async || -> usize {
        let sum = "SELECT CAST(SUM(variable_value) AS SIGNED) FROM information_schema.global_status \
                   WHERE variable_name LIKE 'HANDLER_READ%' OR variable_name = 'HANDLER_ICP_ATTEMPTS'";
        db.value(sum).await.parse().unwrap()
    };
    let before = reads().await;
    work(&transport, taker).await;
    let reads = reads().await - before;
    assert!((100..ROWS).contains(&reads), "{reads} rows read");
}

#[tokio::test]
async fn postgres_reads_only_what_it_claims() {
    let db = Db::fresh(Kind::Postgres);
    let transport = db.transport().await;
    let taker = warmed_up(&transport).await;
    fill(&db).await;
    work(&transport, taker).await;
    // A connection reports its counts when it ends.
    let reported = "pg_stat_user_tables WHERE relname = 'jobs' AND n_tup_del >= 103";
    eventually("the counts", || async { db.count(reported).await == 1 }).await;
    let reads = "SELECT seq_tup_read + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes) \
                 FROM pg_stat_user_tables WHERE relname = 'jobs'";
    let reads: usize = db.value(reads).await.parse().unwrap();
    assert!((100..ROWS).contains(&reads), "{reads} rows read");
}

#[tokio::test]
async fn deep_in_a_postgres_backlog_what_comes_back_at_the_front_is_found() {
    let db = Db::fresh(Kind::Postgres);
    let transport = db.transport().await;
    send(&transport, (0..3000).map(body)).await;
    let (rival, taker) = (Taker::new(&transport).await, Taker::new(&transport).await);
    let held = rival.ready(2).await;
    for _ in 0..5 {
        taker.ack_all(&taker.ready(500).await).await;
    }
    rival.finish(&held[0], Action::GiveBack).await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert_eq!(label(taker.one().await.body()), 0);

    assert_eq!(taker.ready(1000).await.len(), 498);
    rival.finish(&held[1], Action::GiveBack).await;
    assert_eq!(taker.drain(10).await, [1]);
}
