//! Says what a driver's error means.

use std::io;

use babelqueue_transport::{Error, ErrorKind};
use sqlx::error::DatabaseError;

/// An error, and whether the database undid the work only to break a deadlock.
#[derive(Debug)]
pub(crate) struct Fault {
    error: Error,
    deadlock: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let deadlock = false;
        Self { error, deadlock }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

enum Verdict {
    Deadlock,
    /// The connection or the server ended, perhaps after the commit.
    Broken,
    Known(ErrorKind),
}

impl Fault {
    /// For a call that cannot have committed anything.
    pub(crate) fn of_read(error: sqlx::Error) -> Self {
        Self::new(&error, false)
    }

    pub(crate) fn new(error: &sqlx::Error, commits: bool) -> Self {
        use sqlx::Error as E;
        let verdict = match error {
            E::Database(error) => judge(&**error),
            // How rustls reports a certificate that it does not trust.
            E::Io(error) if error.kind() == io::ErrorKind::InvalidData && !commits => {
                Verdict::Known(ErrorKind::Configuration)
            }
            E::Configuration(_) | E::Tls(_) | E::ColumnDecode { .. } => {
                Verdict::Known(ErrorKind::Configuration)
            }
            E::Encode(_) => Verdict::Known(ErrorKind::Refused),
            _ => Verdict::Broken,
        };
        let kind = match verdict {
            Verdict::Known(kind) => kind,
            Verdict::Broken if commits => ErrorKind::UnknownOutcome,
            Verdict::Broken | Verdict::Deadlock => ErrorKind::Passing,
        };
        // A server may quote a message's text back.
        let text = error.to_string().replace(char::is_control, " ");
        Self {
            error: Error::new(kind, text),
            deadlock: matches!(verdict, Verdict::Deadlock),
        }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.error.kind()
    }
}

fn judge(error: &dyn DatabaseError) -> Verdict {
    use ErrorKind::{Configuration, Passing, Refused};
    use Verdict::{Broken, Deadlock, Known};

    let code = error.code().unwrap_or_default();
    #[cfg(feature = "sqlite")]
    if error
        .try_downcast_ref::<sqlx::sqlite::SqliteError>()
        .is_some()
    {
        return match code.parse().unwrap_or(0) & 0xff {
            // Busy, locked, out of memory, interrupted, disk full, a race for the WAL.
            5 | 6 | 7 | 9 | 13 | 15 => Known(Passing),
            // An I/O error.
            10 => Broken,
            // Too big, against a constraint, of the wrong type.
            18..=20 => Known(Refused),
            _ => Known(Configuration),
        };
    }
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        match error.number() {
            // Too many connections, for the server or the user; too many prepared statements.
            1040 | 1203 | 1226 | 1461 => return Known(Passing),
            // A lock; a full disk; read-only.
            1205 | 1021 | 1114 | 1290 | 1792 | 1836 => return Known(Passing),
            // A login from the wrong host, by an unknown method, expired, locked, or without TLS.
            1130 | 1251 | 1820 | 1862 | 3118 | 4151 | 3159 => return Known(Configuration),
            // Over `max_allowed_packet`; a character that the column lacks.
            1153 | 1366 => return Known(Refused),
            // A column that we do not fill has no default; a log format that needs gap locks.
            1364 | 1665 => return Known(Configuration),
            _ => {}
        }
    }
    match code.get(..2).unwrap_or_default() {
        _ if code == "40001" || code == "40P01" => Deadlock,
        // Bad data, a constraint, a limit, a trigger's veto.
        "22" | "23" | "45" | "54" | "P0" => Known(Refused),
        // Unsupported, credentials, no such database or schema, no such table or privilege.
        "0A" | "28" | "3D" | "3F" | "42" => Known(Configuration),
        // Read-only, out of resources, a lock.
        "25" | "53" | "55" => Known(Passing),
        _ => Broken,
    }
}

/// Repeats work that lost a deadlock, a few times. The winner has gone on, so there is no need to pause.
pub(crate) async fn past_deadlocks<T, F>(mut work: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Fault>>,
{
    for _ in 0..8 {
        match work().await {
            Err(fault) if fault.deadlock => {}
            result => return Ok(result?),
        }
    }
    Ok(work().await?)
}
