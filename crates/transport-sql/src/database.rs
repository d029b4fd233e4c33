//! What every part of one transport knows about its database.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use babelqueue_transport::Error;

use crate::SqlOptions;
use crate::clock::Clock;
use crate::dialect::Dialect;
use crate::driver::{Source, SqlConnection};
use crate::layout::Layout;
use crate::schema::Table;
use crate::statement::Sql;
use crate::wake::Bells;

pub(crate) struct Database {
    pub(crate) dialect: Dialect,
    pub(crate) source: Source,
    pub(crate) options: SqlOptions,
    pub(crate) clock: Clock,
    pub(crate) jobs: Table,
    pub(crate) failed: Table,
    /// As last seen.
    pub(crate) layout: Mutex<Option<Layout>>,
    pub(crate) bells: Bells,
    /// A SQLite file has yet to be switched to WAL. That waits for a write, since reading changes nothing.
    pub(crate) wal_is_due: AtomicBool,
}

impl Database {
    pub(crate) fn new(
        dialect: Dialect,
        source: Source,
        options: SqlOptions,
    ) -> Result<Self, Error> {
        options.check()?;
        let jobs = Table::new(dialect, &options.table);
        let failed = match &options.failed_table {
            Some(name) => Table::new(dialect, name),
            None => jobs.with_suffix("failed"),
        };
        Ok(Self {
            clock: Clock::new(&options.time_zone)?,
            layout: Mutex::default(),
            bells: Bells::default(),
            wal_is_due: AtomicBool::new(dialect == Dialect::Sqlite),
            dialect,
            source,
            options,
            jobs,
            failed,
        })
    }

    pub(crate) fn sql(&self) -> Sql {
        Sql::new(self.dialect)
    }

    /// The PostgreSQL channel on which sends are announced, with their queue as the payload.
    pub(crate) fn channel(&self) -> String {
        format!("babelqueue_{}", self.jobs.name())
    }

    pub(crate) fn check_kind(&self, connection: &SqlConnection<'_>) -> Result<(), Error> {
        if connection.dialect() == self.dialect {
            return Ok(());
        }
        Err(Error::configuration(format!(
            "the transaction is on {}, but the transport is on {}",
            connection.dialect().name(),
            self.dialect.name()
        )))
    }
}
