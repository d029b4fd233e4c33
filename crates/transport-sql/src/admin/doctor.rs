//! Looks for what silently breaks a fleet that shares the tables.

use std::collections::BTreeMap;

use babelqueue_envelope::{DeadRecord, Envelope};
use babelqueue_transport::admin::{Finding, Severity};
use babelqueue_transport::{Error, QueueName};

use crate::clock::SECOND;
use crate::database::Database;
use crate::dialect::Dialect;
use crate::driver::Fault;
use crate::layout::{Layout, reserve_index};
use crate::schema::index_keys;
use crate::session::{Session, Sessions};

/// Clocks and stamps that differ by no more seconds than this agree.
const TOLERANCE: i64 = 5;

/// Every zone's offset is a multiple of this many seconds.
const QUARTER_HOUR: i64 = 900;

/// InitPHP's `retryAfter` and a Rust worker's lease, unless they are set.
const USUAL_LEASE: i64 = 90;

fn problem(code: &'static str, description: String, remedy: impl Into<String>) -> Finding {
    Finding::new(Severity::Problem, code, description, remedy)
}

pub(super) async fn diagnose(
    sessions: &Sessions,
    queue: &QueueName,
) -> Result<Vec<Finding>, Error> {
    let db = &*sessions.db;
    let layout = sessions.inspect(false).await?;
    let mut session = sessions.get().await?.patient();
    let mut findings = tables(db, &layout);
    findings.extend(clock(db, &mut session).await?);
    if layout.jobs.is_some() {
        findings.extend(index(db, &mut session).await?);
        findings.extend(stamps(db, &mut session, queue).await?);
    }
    findings.extend(zones(db, &layout, &mut session, queue).await?);
    if db.dialect == Dialect::MySql {
        findings.extend(engines(db, &mut session).await?);
    }
    if db.dialect == Dialect::Sqlite {
        findings.extend(statistics(db, &mut session).await?);
    }
    Ok(findings)
}

fn tables(db: &Database, layout: &Layout) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (table, column, code) in [
        (db.jobs.name(), layout.jobs, "missing_table"),
        (db.failed.name(), layout.failed, "missing_dead_letter_queue"),
    ] {
        match column {
            None => findings.push(problem(
                code,
                format!("the table {table} does not exist"),
                "check the URL's table option, or create the table with create_tables=true",
            )),
            Some(column) if !column.all_of_unicode => findings.push(problem(
                "narrow_character_set",
                format!("the payload column of {table} cannot hold every character"),
                format!("ALTER TABLE {table} CONVERT TO CHARACTER SET utf8mb4"),
            )),
            Some(_) => {}
        }
    }
    if let Some((jobs, failed)) = layout.jobs.zip(layout.failed)
        && failed.max_bytes < jobs.max_bytes
    {
        findings.push(problem(
            "small_dead_letter_column",
            format!(
                "a message may have {} bytes but a dead letter only {}",
                jobs.max_bytes, failed.max_bytes
            ),
            format!(
                "ALTER TABLE {} MODIFY payload LONGTEXT NOT NULL",
                db.failed.name()
            ),
        ));
    }
    findings
}

async fn clock(db: &Database, session: &mut Session<'_>) -> Result<Option<Finding>, Fault> {
    let asked = jiff::Timestamp::now().as_microsecond();
    let now = session.now().await?;
    let answered = jiff::Timestamp::now().as_microsecond();
    // A slow reply is not skew.
    let skew = (now - now.clamp(asked.min(answered), answered)) / SECOND;
    Ok((skew.abs() > TOLERANCE).then(|| {
        problem(
            "clock_skew",
            format!(
                "the clock of the {} server is {} s {} this machine's; InitPHP goes by its own \
                 machine's, so it would take over live jobs or delay ready ones",
                db.dialect.name(),
                skew.abs(),
                if skew > 0 { "ahead of" } else { "behind" }
            ),
            "run NTP on the database server and on every PHP machine",
        )
    }))
}

async fn index(db: &Database, session: &mut Session<'_>) -> Result<Option<Finding>, Fault> {
    let (table, columns) = (db.jobs.name(), db.jobs.reserve_columns());
    let keys = index_keys(db.dialect, columns);
    Ok(reserve_index(db, session).await?.is_none().then(|| {
        problem(
            "missing_index",
            format!("{table} has no index on ({columns}), so claims slow down as it grows"),
            format!("CREATE INDEX {table}_claim_idx ON {table} {keys}"),
        )
    }))
}

/// SQLite scans a table that it believes to be short rather than look rows up, and no hint forbids it.
async fn statistics(db: &Database, session: &mut Session<'_>) -> Result<Option<Finding>, Fault> {
    let analysed = "SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_stat1'";
    if session.read(db.sql().finish(analysed)).await?.is_empty() {
        return Ok(None);
    }
    let (mut sql, table) = (db.sql(), db.jobs.name());
    let short = format!(
        "SELECT 1 FROM sqlite_stat1 WHERE tbl = {} COLLATE NOCASE AND CAST(stat AS INTEGER) < 100",
        sql.bind(table)
    );
    let is_short = !session.read(sql.finish(short)).await?.is_empty();
    Ok(is_short.then(|| {
        problem(
            "misleading_statistics",
            format!(
                "{table} was analysed while it was short, so workers slow down as it grows; \
                 restart them after the remedy"
            ),
            format!("DELETE FROM sqlite_stat1 WHERE tbl = '{table}' COLLATE NOCASE"),
        )
    }))
}

async fn engines(db: &Database, session: &mut Session<'_>) -> Result<Vec<Finding>, Fault> {
    let mut sql = db.sql();
    let text = format!(
        "SELECT table_name FROM information_schema.tables \
         WHERE table_schema = DATABASE() AND table_name IN ({}, {}) AND engine <> 'InnoDB'",
        sql.bind(db.jobs.name()),
        sql.bind(db.failed.name())
    );
    let mut findings = Vec::new();
    for row in session.read(sql.finish(text)).await? {
        let table = row.text(0)?;
        findings.push(problem(
            "no_transactions",
            format!("{table} is not an InnoDB table, so two workers can claim one message"),
            format!("ALTER TABLE {table} ENGINE=InnoDB"),
        ));
    }
    Ok(findings)
}

async fn stamps(
    db: &Database,
    session: &mut Session<'_>,
    queue: &QueueName,
) -> Result<Vec<Finding>, Fault> {
    let mut sql = db.sql();
    let future = sql.shifted(db.clock.now() + TOLERANCE * SECOND);
    let expired = sql.shifted(db.clock.now() - (USUAL_LEASE + TOLERANCE) * SECOND);
    let text = format!(
        "SELECT COUNT(CASE WHEN created_at > {future} OR reserved_at > {future} THEN 1 END), \
         COUNT(CASE WHEN reserved_at < {expired} THEN 1 END) FROM {} WHERE queue = {}",
        db.jobs,
        sql.bind(queue.as_str())
    );
    let counts = session.read_one(sql.finish(text)).await?;
    let (future, expired) = (counts.int(0)?, counts.int(1)?);
    let future = (future > 0).then(|| {
        problem(
            "stamps_in_the_future",
            format!("{future} messages were created or reserved at a time that is still to come"),
            "give every producer and worker the same time zone, and run NTP on their machines",
        )
    });
    let expired = (expired > 0).then(|| {
        Finding::new(
            Severity::Note,
            "expired_leases",
            format!("{expired} messages have been reserved for over {USUAL_LEASE} s unrenewed"),
            "unless leases are set longer, start a worker: it takes them over",
        )
    });
    Ok(future.into_iter().chain(expired).collect())
}

/// An envelope says in UTC when it was made or failed, and its row says the same in its writer's zone.
async fn zones(
    db: &Database,
    layout: &Layout,
    session: &mut Session<'_>,
    queue: &QueueName,
) -> Result<Vec<Finding>, Fault> {
    // For each language, how many rows are off by each distance.
    let mut writers = BTreeMap::<String, BTreeMap<Option<i64>, usize>>::new();
    let tables = [
        (&db.jobs, layout.jobs, false),
        (&db.failed, layout.failed, true),
    ];
    for (table, _, dead) in tables.into_iter().filter(|(_, found, _)| found.is_some()) {
        let mut sql = db.sql();
        let text = format!(
            "SELECT {}, payload FROM {table} {} \
             WHERE (queue = {} AND octet_length(payload) < 65536) IS TRUE ORDER BY id DESC LIMIT 200",
            db.dialect.seconds("created_at"),
            db.dialect.by_id(),
            sql.bind(queue.as_str())
        );
        for row in session.read(sql.finish(text)).await? {
            if let Some((lang, millis)) = written(&row.bytes(1)?, dead) {
                let instant = millis.saturating_mul(1000);
                let expected = instant.saturating_add(db.clock.offset_at(instant)) / SECOND;
                let distance = whole_zones(row.int(0)?.saturating_sub(expected));
                *writers
                    .entry(lang)
                    .or_default()
                    .entry(distance)
                    .or_default() += 1;
            }
        }
    }
    let mut findings = Vec::new();
    for (lang, distances) in writers {
        let all: usize = distances.values().sum();
        for (distance, count) in distances {
            // A few replayed messages may lie such a distance from their making by chance.
            let Some(seconds) = distance.filter(|&seconds| seconds != 0 && count * 4 >= all) else {
                continue;
            };
            findings.push(problem(
                "time_zone_skew",
                format!(
                    "{count} of the latest {all} rows from {lang:?} have times {} minutes {} the \
                     zone set here, {}; such jobs wait for hours, or are taken over while they run",
                    seconds.abs() / 60,
                    if seconds > 0 { "ahead of" } else { "behind" },
                    db.options.time_zone
                ),
                "make the URL's time_zone and PHP's date.timezone the same, at best UTC",
            ));
        }
    }
    Ok(findings)
}

/// Who wrote a payload, and when in epoch milliseconds.
fn written(payload: &[u8], dead: bool) -> Option<(String, i64)> {
    let name = |lang: Option<&str>| lang.unwrap_or("unknown").chars().take(32).collect();
    if dead {
        let record = DeadRecord::read(payload);
        return record
            .block()
            .map(|block| (name(block.lang()), block.failed_at()));
    }
    let envelope = Envelope::decode(payload).ok()?;
    Some((name(envelope.lang()), envelope.created_at()?))
}

/// The distance between two zones that `seconds` is close to, if any.
fn whole_zones(seconds: i64) -> Option<i64> {
    let nearest = seconds
        .saturating_add(QUARTER_HOUR / 2)
        .div_euclid(QUARTER_HOUR);
    let distance = (nearest.abs() <= 26 * 4).then(|| nearest * QUARTER_HOUR)?;
    ((seconds - distance).abs() <= TOLERANCE).then_some(distance)
}
