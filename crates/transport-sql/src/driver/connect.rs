//! Opens connections.

use std::fmt;

use babelqueue_transport::Error;
use sqlx::{ConnectOptions, Connection as _, Database, Pool};

use super::{SqlConnection, on_each, per_database};
use crate::dialect::Dialect;

/// Where the connections of one database come from.
pub(crate) enum Origin<DB: Database> {
    Url(Box<<DB::Connection as sqlx::Connection>::Options>),
    Pool(Pool<DB>),
}

impl<DB: Database> Origin<DB> {
    /// A pool of one connection, made as the application's pool would make it.
    pub(super) fn private_pool(&self) -> Pool<DB> {
        let (pool, connect) = match self {
            Self::Url(options) => (sqlx::pool::PoolOptions::new(), (**options).clone()),
            Self::Pool(pool) => (pool.options().clone(), (*pool.connect_options()).clone()),
        };
        pool.min_connections(0)
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None)
            .connect_lazy_with(connect.disable_statement_logging())
    }

    async fn open(&self) -> sqlx::Result<DB::Connection> {
        match self {
            Self::Url(options) => DB::Connection::connect_with(options).await,
            Self::Pool(_) => Ok(self.private_pool().acquire().await?.detach()),
        }
    }
}

per_database! {
    pub(crate) enum Source { Origin<sqlx::Sqlite>, Origin<sqlx::MySql>, Origin<sqlx::Postgres> }
}

impl Source {
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(crate) fn parse(dialect: Dialect, url: &str, create_file: bool) -> Result<Self, Error> {
        match dialect {
            #[cfg(feature = "sqlite")]
            Dialect::Sqlite => {
                // sqlx would take a scheme in capitals for a part of the path.
                let path = url.split_once(':').map_or(url, |(_, path)| path);
                let options: sqlx::sqlite::SqliteConnectOptions = parse(&format!("sqlite:{path}"))?;
                // Anchored now, so that a change of directory cannot split the queue over two files.
                let file = std::path::absolute(options.get_filename())
                    .ok()
                    .filter(|_| !url.contains(":memory:") && !url.contains("mode=memory"))
                    .ok_or_else(|| {
                        Error::configuration(
                            "a SQLite URL names a file, as in sqlite://queue.db; \
                             for a queue in memory use memory://",
                        )
                    })?;
                let options = options.filename(file).create_if_missing(create_file);
                Ok(Self::Sqlite(Origin::Url(Box::new(options))))
            }
            #[cfg(feature = "mysql")]
            Dialect::MySql => Ok(Self::MySql(Origin::Url(Box::new(parse(url)?)))),
            #[cfg(feature = "postgres")]
            Dialect::Postgres => Ok(Self::Postgres(Origin::Url(Box::new(parse(url)?)))),
            #[allow(unreachable_patterns)]
            absent => Err(Error::configuration(format!(
                "this build lacks the Cargo feature `{}`",
                absent.name()
            ))),
        }
    }

    pub(crate) async fn open(&self) -> sqlx::Result<Connection> {
        Ok(on_each!(self, Source(origin) => Connection::same(origin.open().await?)))
    }
}

fn parse<O: ConnectOptions>(url: &str) -> Result<O, Error> {
    url.parse()
        .map(O::disable_statement_logging)
        .map_err(|error| Error::configuration(format!("the SQL URL is not valid: {error}")))
}

per_database! {
    pub(crate) enum Connection { sqlx::SqliteConnection, sqlx::MySqlConnection, sqlx::PgConnection }
}

impl Connection {
    pub(crate) fn borrow(&mut self) -> SqlConnection<'_> {
        on_each!(self, Connection(connection) => connection.into())
    }

    pub(crate) async fn ping(&mut self) -> sqlx::Result<()> {
        on_each!(self, Connection(connection) => connection.ping().await)
    }

    /// sqlx would keep buffers the size of the largest message for as long as the connection lasts.
    pub(crate) fn shrink_buffers(&mut self) {
        on_each!(self, Connection(connection) => connection.shrink_buffers());
    }

    pub(crate) async fn close(self) -> sqlx::Result<()> {
        on_each!(self, Connection(connection) => connection.close().await)
    }
}

/// The application's own sqlx pool. Pass a clone of the pool, which converts.
pub struct SqlPool {
    pub(crate) dialect: Dialect,
    pub(crate) source: Source,
}

impl fmt::Debug for SqlPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqlPool").field(&self.dialect).finish()
    }
}

macro_rules! pool_from {
    ($feature:literal, $database:ident) => {
        #[cfg(feature = $feature)]
        impl From<Pool<sqlx::$database>> for SqlPool {
            fn from(pool: Pool<sqlx::$database>) -> Self {
                Self {
                    dialect: Dialect::$database,
                    source: Source::$database(Origin::Pool(pool)),
                }
            }
        }
    };
}

pool_from!("sqlite", Sqlite);
pool_from!("mysql", MySql);
pool_from!("postgres", Postgres);
