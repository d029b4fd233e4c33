//! Claims ready rows, in the order of the table's index so that no backlog is ever read or sorted.

use std::time::Duration;

use babelqueue_transport::Demand;
use tokio::time::Instant;

use super::SqlConsumer;
use super::lease::{COUNT_TAKEOVER, Lease};
use crate::dialect::Dialect;
use crate::driver::{Fault, Row};
use crate::session::Session;
use crate::statement::{MAX_ROWS, Sql, fitting_ids};

/// `available_at` and `id`.
pub(super) type Position = (i64, i64);

/// Where a run of claims has got to.
///
/// PostgreSQL's index keeps the entries of deleted rows until a vacuum, and a claim that starts at the
/// front walks over them all. Deep in a backlog, claims therefore go on from the last row. They still
/// return to the front a few times a second, for what was given back, expired or committed late.
#[derive(Debug, Default)]
pub(super) struct Bookmark {
    claimed_in_a_row: usize,
    last: Position,
    left_the_front: Option<Instant>,
}

impl Bookmark {
    const DEEP: usize = 2000;
    const AWAY: Duration = Duration::from_millis(250);

    pub(super) fn position(&self) -> Option<Position> {
        let recent = self
            .left_the_front
            .is_some_and(|at| at.elapsed() < Self::AWAY);
        (recent && self.claimed_in_a_row >= Self::DEEP).then_some(self.last)
    }

    pub(super) fn advance(&mut self, from: Option<Position>, claimed: &[Lease]) {
        let Some(last) = claimed.last() else {
            *self = Self::default();
            return;
        };
        self.claimed_in_a_row = self.claimed_in_a_row.saturating_add(claimed.len());
        self.last = (last.available_at, last.id);
        if from.is_none() {
            self.left_the_front = Some(Instant::now());
        }
    }
}

impl SqlConsumer {
    /// Whether a claim could find anything. Unlike a claim, this locks nothing.
    pub(super) async fn any_ready(&self) -> Result<bool, Fault> {
        let mut sql = self.sessions.db.sql();
        let ready = self.ready_rows(&mut sql, None);
        let first = sql.finish(format!("SELECT 1 FROM {ready} LIMIT 1"));
        Ok(!self.sessions.get().await?.read(first).await?.is_empty())
    }

    pub(super) async fn claim(
        &self,
        demand: Demand,
        after: Option<Position>,
    ) -> Result<Vec<Lease>, Fault> {
        let mut session = self.sessions.get().await?;
        let rows = match self.sessions.db.dialect {
            Dialect::MySql => self.claim_in_steps(&mut session, demand).await?,
            _ => self.claim_at_once(&mut session, demand, after).await?,
        };
        drop(session);
        let mut leases = rows
            .iter()
            .map(Lease::read)
            .collect::<Result<Vec<_>, _>>()?;
        leases.sort_unstable_by_key(|lease| (lease.available_at, lease.id));
        Ok(leases)
    }

    /// A table, a condition and an order.
    fn ready_rows(&self, sql: &mut Sql, after: Option<Position>) -> String {
        let db = &self.sessions.db;
        let (queue, now) = (sql.bind(self.queue.as_str()), sql.shifted(db.clock.now()));
        let expired = sql.shifted(db.clock.expired(self.lease));
        let onward = after.map_or_else(String::new, |(available_at, id)| {
            let available_at = db.dialect.stamp(sql.bind(available_at));
            format!(
                "AND (available_at, id) > ({available_at}, {})",
                sql.bind(id)
            )
        });
        let order = db.jobs.claim_order();
        format!(
            "{} {} WHERE queue = {queue} AND available_at <= {now} {onward} \
             AND (reserved_at IS NULL OR reserved_at <= {expired}) ORDER BY {order}",
            db.jobs, self.layout.by_readiness
        )
    }

    /// MySQL assigns from left to right, so the count comes before the stamp that it looks at.
    fn take(&self, sql: &mut Sql) -> String {
        let db = &self.sessions.db;
        format!(
            "UPDATE {} {} SET attempts = {COUNT_TAKEOVER}, reserved_at = {}",
            db.jobs,
            db.dialect.by_id(),
            sql.shifted(db.clock.now())
        )
    }

    /// The claim does not wait for the disk. If a crash of the database undoes it, the message was in
    /// flight, and is delivered again.
    async fn claim_at_once(
        &self,
        session: &mut Session<'_>,
        demand: Demand,
        after: Option<Position>,
    ) -> Result<Vec<Row>, Fault> {
        let db = &self.sessions.db;
        let mut sql = db.sql();
        let (ready, take) = (self.ready_rows(&mut sql, after), self.take(&mut sql));
        let limit = sql.bind(demand.messages().min(MAX_ROWS));
        let budget = sql.bind(demand.bytes().max(1));
        let picked = format!(
            "WITH picked AS MATERIALIZED (SELECT id, available_at, octet_length(payload) AS size \
             FROM {ready} LIMIT {limit} {})",
            self.layout.skip_locked
        );
        let fitting = |picked: &str| {
            format!(
                "SELECT id FROM (SELECT id, sum(size) OVER (ORDER BY available_at, id \
                 ROWS UNBOUNDED PRECEDING) - size AS ahead FROM {picked}) AS sized \
                 WHERE ahead < {budget}"
            )
        };
        let columns = Lease::columns(db.dialect);
        let text = if db.dialect == Dialect::Postgres {
            let fitting = fitting("picked");
            format!(
                "{picked} {take} WHERE id = ANY(ARRAY({fitting})) \
                 AND (SELECT set_config('synchronous_commit', 'off', true)) IS NOT NULL \
                 RETURNING {columns}"
            )
        } else {
            // Nearly every batch fits whole, and SQLite's windows are slow.
            let fits_whole = format!("(SELECT sum(size) FROM picked) < {budget}");
            let fitting = fitting(&format!("picked WHERE NOT {fits_whole}"));
            let claim = format!(
                "{picked} {take} WHERE id IN \
                 (SELECT id FROM picked WHERE {fits_whole} UNION ALL {fitting}) RETURNING {columns}"
            );
            if db.options.sync_commits {
                format!("PRAGMA synchronous = NORMAL; {claim}; PRAGMA synchronous = FULL")
            } else {
                claim
            }
        };
        Ok(session.write(sql.finish(text)).await?.rows)
    }

    /// MySQL's `UPDATE` returns no rows.
    async fn claim_in_steps(
        &self,
        session: &mut Session<'_>,
        demand: Demand,
    ) -> Result<Vec<Row>, Fault> {
        let db = &self.sessions.db;
        session.begin().await?;
        let mut sql = db.sql();
        let pick = format!(
            "SELECT id, octet_length(payload) FROM {} LIMIT {} {}",
            self.ready_rows(&mut sql, None),
            sql.bind(demand.messages().min(MAX_ROWS)),
            self.layout.skip_locked
        );
        let ids = fitting_ids(&session.read(sql.finish(pick)).await?, demand.bytes())?;
        let mut rows = Vec::new();
        if !ids.is_empty() {
            let mut sql = db.sql();
            let take = format!("{} WHERE {}", self.take(&mut sql), sql.id_in(ids.clone()));
            session.write(sql.finish(take)).await?;

            let mut sql = db.sql();
            let (columns, ids) = (Lease::columns(db.dialect), sql.id_in(ids));
            let read = format!("SELECT {columns} FROM {} WHERE {ids}", db.jobs);
            rows = session.read(sql.finish(read)).await?;
        }
        session.commit().await?;
        Ok(rows)
    }
}
