//! Lends connections, and puts a deadline on everything done with them.
//!
//! sqlx's pool would cost two more round trips a use, hide why a connection fails, and wait for ever on
//! a silent socket that is handed back to it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use babelqueue_transport::{Error, ErrorKind};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

use crate::database::Database;
use crate::dialect::Dialect;
use crate::driver::{Connection, Fault, Output, Row};
use crate::statement::Statement;

/// A connection that rested longer is tested, so that a restart of the server costs no send.
const TRUSTED_REST: Duration = Duration::from_millis(500);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Sessions {
    pub(crate) db: Arc<Database>,
    permits: Semaphore,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Sessions {
    pub(crate) fn new(db: Arc<Database>) -> Self {
        Self {
            // SQLite has one writer at a time, and its own way of waiting is to sleep.
            permits: Semaphore::new(db.dialect.pick(1, 8, 8)),
            idle: Mutex::default(),
            db,
        }
    }

    pub(crate) async fn get(&self) -> Result<Session<'_>, Fault> {
        let patience = self.db.options.timeout;
        let Ok(Ok(permit)) = timeout(patience, self.permits.acquire()).await else {
            let text = format!("every connection to the database stayed busy for {patience:?}");
            return Err(Error::passing(text).into());
        };
        let connection = match self.reuse().await {
            Some(connection) => connection,
            None => timeout(patience, self.open()).await.map_err(|_| {
                Error::passing(format!("no connection to the database within {patience:?}"))
            })??,
        };
        Ok(Session {
            home: self,
            connection: Some(connection),
            in_transaction: false,
            patience,
            _permit: permit,
        })
    }

    async fn reuse(&self) -> Option<Connection> {
        let (mut connection, since) = lock(&self.idle).pop()?;
        if since.elapsed() > TRUSTED_REST {
            let ping = timeout(self.db.options.timeout / 4, connection.ping()).await;
            if !matches!(ping, Ok(Ok(()))) {
                lock(&self.idle).clear();
                return None;
            }
        }
        Some(connection)
    }

    async fn open(&self) -> Result<Connection, Fault> {
        let db = &self.db;
        let mut connection = db.source.open().await.map_err(Fault::of_read)?;
        let settings = db.dialect.session_settings(&db.options);
        self.configure(&mut connection, &settings).await?;
        Ok(connection)
    }

    async fn configure(&self, connection: &mut Connection, settings: &str) -> Result<(), Fault> {
        let give_up = Instant::now() + self.db.options.timeout / 2;
        while let Err(error) = connection.borrow().script(settings).await {
            // SQLite does not wait for the lock that it needs to turn a file over to WAL.
            let fault = Fault::of_read(error);
            let busy = self.db.dialect == Dialect::Sqlite && fault.kind() == ErrorKind::Passing;
            if !busy || Instant::now() > give_up {
                return Err(fault);
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    pub(crate) async fn close(&self) {
        let idle = std::mem::take(&mut *lock(&self.idle));
        let goodbyes = idle.into_iter().map(|(connection, _)| connection.close());
        let patience = self.db.options.timeout.min(Duration::from_secs(1));
        // Nothing is lost if a goodbye fails.
        let _ = timeout(patience, futures_util::future::join_all(goodbyes)).await;
    }
}

/// One connection. If a call fails or is dropped, or a transaction is left open, the connection is
/// closed, which rolls back.
pub(crate) struct Session<'a> {
    home: &'a Sessions,
    connection: Option<Connection>,
    in_transaction: bool,
    patience: Duration,
    _permit: SemaphorePermit<'a>,
}

enum Call<'a> {
    Prepared(Statement),
    Script(&'a str),
}

impl Session<'_> {
    /// Allows for statements that read a whole table.
    pub(crate) fn patient(mut self) -> Self {
        self.patience = self.patience.saturating_mul(6);
        self
    }

    pub(crate) async fn read(&mut self, statement: Statement) -> Result<Vec<Row>, Fault> {
        Ok(self.call(Call::Prepared(statement), false).await?.rows)
    }

    /// For a statement that always gives a row.
    pub(crate) async fn read_one(&mut self, statement: Statement) -> Result<Row, Fault> {
        let row = self.read(statement).await?.pop();
        row.ok_or_else(|| Fault::of_read(sqlx::Error::RowNotFound))
    }

    /// The database's clock, in microseconds since the epoch.
    pub(crate) async fn now(&mut self) -> Result<i64, Fault> {
        let db = &self.home.db;
        let query = db.sql().finish(format!("SELECT {}", db.dialect.now()));
        let now = self.read_one(query).await?.int(0)?;
        db.clock.observe(now);
        Ok(now)
    }

    pub(crate) async fn write(&mut self, statement: Statement) -> Result<Output, Fault> {
        self.switch_to_wal().await?;
        let commits = !self.in_transaction;
        self.call(Call::Prepared(statement), commits).await
    }

    /// For statements that are safe to repeat.
    pub(crate) async fn script(&mut self, text: &str) -> Result<(), Fault> {
        self.switch_to_wal().await?;
        self.call(Call::Script(text), false).await.map(drop)
    }

    pub(crate) async fn begin(&mut self) -> Result<(), Fault> {
        self.in_transaction = true;
        self.script(self.home.db.dialect.begin()).await
    }

    pub(crate) async fn commit(&mut self) -> Result<(), Fault> {
        self.call(Call::Script("COMMIT"), true).await?;
        self.in_transaction = false;
        Ok(())
    }

    async fn switch_to_wal(&mut self) -> Result<(), Fault> {
        let is_due = &self.home.db.wal_is_due;
        if is_due.load(Ordering::Relaxed)
            && let Some(mut connection) = self.connection.take()
        {
            let switch = self
                .home
                .configure(&mut connection, "PRAGMA journal_mode = WAL");
            Box::pin(switch).await?;
            is_due.store(false, Ordering::Relaxed);
            self.connection = Some(connection);
        }
        Ok(())
    }

    async fn call(&mut self, call: Call<'_>, commits: bool) -> Result<Output, Fault> {
        let Some(mut connection) = self.connection.take() else {
            return Err(Error::passing("the connection to the database was closed").into());
        };
        let mut borrowed = connection.borrow();
        let work = async {
            match call {
                Call::Prepared(statement) => borrowed.run(statement).await,
                Call::Script(text) => borrowed.script(text).await.map(|()| Output::default()),
            }
        };
        let error = match timeout(self.patience, work).await {
            Ok(Ok(output)) => {
                self.connection = Some(connection);
                return Ok(output);
            }
            Ok(Err(error)) => error,
            Err(_) => sqlx::Error::Io(std::io::Error::new(
                std::io::ErrorKind::TimedOut,
                format!("no reply within {:?}", self.patience),
            )),
        };
        if matches!(error, sqlx::Error::Io(_)) {
            // Its neighbours took the same road.
            lock(&self.home.idle).clear();
        }
        Err(Fault::new(&error, commits))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Some(mut connection) = self.connection.take().filter(|_| !self.in_transaction) {
            connection.shrink_buffers();
            lock(&self.home.idle).push((connection, Instant::now()));
        }
    }
}
