//! The pieces of SQL in which the three databases differ.

use std::fmt::Display;
use std::time::Duration;

use babelqueue_transport::Error;

use crate::SqlOptions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    MySql,
    Postgres,
}

impl Dialect {
    pub(crate) fn of_url(url: &str) -> Result<Self, Error> {
        let scheme = url
            .split_once(':')
            .map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref() {
            Some("sqlite") => Ok(Self::Sqlite),
            Some("mysql" | "mariadb") => Ok(Self::MySql),
            Some("postgres" | "postgresql") => Ok(Self::Postgres),
            _ => Err(Error::configuration(
                "a SQL URL starts with sqlite://, mysql:// or postgres://",
            )),
        }
    }

    /// The name of its Cargo feature.
    pub(crate) fn name(self) -> &'static str {
        self.pick("sqlite", "mysql", "postgres")
    }

    pub(crate) fn pick<T>(self, sqlite: T, mysql: T, postgres: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::MySql => mysql,
            Self::Postgres => postgres,
        }
    }

    /// The database's clock, in microseconds since the epoch, whatever the session's zone.
    pub(crate) fn now(self) -> &'static str {
        self.pick(
            "CAST(unixepoch('subsec') * 1000000 AS INTEGER)",
            "TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))",
            "(date_part('epoch', statement_timestamp()) * 1000000)::bigint",
        )
    }

    /// The value for a time column that lies `seconds` after the wall clock's 1970.
    pub(crate) fn stamp(self, seconds: impl Display) -> String {
        match self {
            Self::Sqlite => format!("datetime({seconds}, 'unixepoch')"),
            Self::MySql => {
                format!("(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL ({seconds}) SECOND)")
            }
            Self::Postgres => format!("(timestamp 'epoch' + ({seconds}) * interval '1 second')"),
        }
    }

    /// The value for a time column that a shift of the [`Clock`](crate::clock::Clock) gives.
    pub(crate) fn shifted(self, shift: impl Display) -> String {
        let divided = self.pick("/", "DIV", "/");
        self.stamp(format_args!("({} + {shift}) {divided} 1000000", self.now()))
    }

    /// The inverse of [`stamp`](Self::stamp).
    pub(crate) fn seconds(self, column: &str) -> String {
        match self {
            Self::Sqlite => format!("unixepoch({column})"),
            Self::MySql => format!("TIMESTAMPDIFF(SECOND, '1970-01-01 00:00:00', {column})"),
            Self::Postgres => format!("floor(date_part('epoch', {column}))::bigint"),
        }
    }

    /// Follows a table's name, to read it by `id` however small or stale its statistics are.
    pub(crate) fn by_id(self) -> &'static str {
        self.pick("NOT INDEXED", "FORCE INDEX (PRIMARY)", "")
    }

    /// Locks the rows of a `SELECT`. A SQLite transaction has the whole file.
    pub(crate) fn for_update(self) -> &'static str {
        self.pick("", "FOR UPDATE", "FOR UPDATE")
    }

    /// On SQLite a transaction that read first could fail at once when it came to write.
    pub(crate) fn begin(self) -> &'static str {
        self.pick("BEGIN IMMEDIATE", "BEGIN", "BEGIN")
    }

    /// What a new connection of ours runs first.
    ///
    /// A server gives up on a lock before we give up on the server, so that the outcome is known, and
    /// ends the transaction of a frozen client, whose locks would hold its messages for ever.
    pub(crate) fn session_settings(self, options: &SqlOptions) -> String {
        let timeout = options.timeout.min(Duration::from_secs(86_400));
        let lock_ms = (timeout / 2).as_millis().max(1);
        let (lock_s, idle_s) = (lock_ms.div_ceil(1000), timeout.as_secs().max(1));
        match self {
            Self::Sqlite => format!(
                "PRAGMA busy_timeout = {lock_ms}; PRAGMA synchronous = {}",
                if options.sync_commits {
                    "FULL"
                } else {
                    "NORMAL"
                }
            ),
            Self::MySql => format!(
                "SET NAMES utf8mb4; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                 SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
                 innodb_lock_wait_timeout = {lock_s}, lock_wait_timeout = {lock_s} \
                 /*M!100300 , idle_transaction_timeout = {idle_s} */"
            ),
            // A queue's statistics are always stale. Trusting them, the planner would read and sort
            // the whole backlog for each claim.
            Self::Postgres => format!(
                "SET default_transaction_isolation = 'read committed'; \
                 SET lock_timeout = {lock_ms}; SET idle_in_transaction_session_timeout = '{idle_s}s'; \
                 SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; \
                 SET plan_cache_mode = force_generic_plan; SET client_min_messages = warning; {}",
                if options.sync_commits {
                    ""
                } else {
                    "SET synchronous_commit = off"
                }
            ),
        }
    }
}
