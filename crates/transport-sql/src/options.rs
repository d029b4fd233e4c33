//! Settings, and how a URL gives them.

use std::time::Duration;

use babelqueue_transport::Error;
use babelqueue_transport::support::MAX_DURATION;
use url::form_urlencoded;

use crate::dialect::Dialect;

/// Leaves room for the longest suffix within PostgreSQL's 63 bytes a name.
const MAX_TABLE_NAME: usize = 51;

/// Settings of a [`SqlTransport`](crate::SqlTransport). Each is also a URL option: `with_table` is `table`.
#[derive(Clone, Debug)]
pub struct SqlOptions {
    pub(crate) table: String,
    pub(crate) failed_table: Option<String>,
    pub(crate) time_zone: String,
    pub(crate) create_tables: Option<bool>,
    pub(crate) timeout: Duration,
    pub(crate) poll_interval: Option<Duration>,
    pub(crate) sync_commits: bool,
}

impl Default for SqlOptions {
    fn default() -> Self {
        Self {
            table: "jobs".into(),
            failed_table: None,
            time_zone: "UTC".into(),
            create_tables: None,
            timeout: Duration::from_secs(10),
            poll_interval: None,
            sync_commits: true,
        }
    }
}

impl SqlOptions {
    /// The table of messages, `jobs` by default. The other tables are named after it.
    #[must_use]
    pub fn with_table(mut self, name: impl Into<String>) -> Self {
        self.table = name.into();
        self
    }

    /// The table of dead letters, `<table>_failed` by default.
    #[must_use]
    pub fn with_failed_table(mut self, name: impl Into<String>) -> Self {
        self.failed_table = Some(name.into());
        self
    }

    /// The zone of the tables' times, such as `Europe/Istanbul` or `+03:00`. The default is UTC. It
    /// must be the default time zone of any PHP that shares the tables.
    #[must_use]
    pub fn with_time_zone(mut self, zone: impl Into<String>) -> Self {
        self.time_zone = zone.into();
        self
    }

    /// Whether missing tables are created. Tables that exist are never altered.
    ///
    /// Left unset, the two queue tables are created on SQLite only, and the tables of the outbox and
    /// the idempotency store wherever those are used.
    #[must_use]
    pub fn with_create_tables(mut self, create: bool) -> Self {
        self.create_tables = Some(create);
        self
    }

    /// How long a connection or a statement may take, 10 s by default. Half of it may go on a lock.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(MAX_DURATION);
        self
    }

    /// How often an idle worker looks for messages that nothing announced: every 100 ms by default,
    /// and every 250 ms on PostgreSQL.
    #[must_use]
    pub fn with_poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = Some(interval.min(MAX_DURATION));
        self
    }

    /// Whether a commit waits for the disk, which it does by default. Without that, a power cut or a
    /// crash of the server can undo the latest sends. MySQL has no such setting for one client.
    #[must_use]
    pub fn with_sync_commits(mut self, wait: bool) -> Self {
        self.sync_commits = wait;
        self
    }

    /// Takes our options out of `url`, and returns what is left for the driver.
    pub(crate) fn absorb(mut self, dialect: Dialect, url: &str) -> Result<(Self, String), Error> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let mut rest = address.to_owned();
        for pair in query.split('&') {
            let Some((name, value)) = form_urlencoded::parse(pair.as_bytes()).next() else {
                continue;
            };
            self = match &*name {
                "table" => self.with_table(value),
                "failed_table" => self.with_failed_table(value),
                // In a query, the plus of `+03:00` reads as a space.
                "time_zone" => self.with_time_zone(value.replace(' ', "+")),
                "create_tables" => self.with_create_tables(flag(&name, &value)?),
                "sync_commits" => self.with_sync_commits(flag(&name, &value)?),
                "timeout" => self.with_timeout(seconds(&name, &value)?),
                "poll_interval" => self.with_poll_interval(seconds(&name, &value)?),
                // MySQL's driver would take these, and the tables' zone would stay UTC.
                "timezone" | "time-zone" => return Err(bad(&name, "is spelt time_zone")),
                _ if !is_for_driver(dialect, &name) => return Err(unknown(url, &name)),
                _ => {
                    rest.push(if rest.contains('?') { '&' } else { '?' });
                    rest.push_str(pair);
                    self
                }
            };
        }
        Ok((self, rest))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_table(&self.table, MAX_TABLE_NAME)?;
        if let Some(failed) = &self.failed_table {
            check_table(failed, 63)?;
            if failed.eq_ignore_ascii_case(&self.table) {
                return Err(bad("failed_table", "must differ from table"));
            }
        }
        if self.timeout.is_zero() || self.poll_interval.is_some_and(|pause| pause.is_zero()) {
            return Err(bad("timeout or poll_interval", "must be above zero"));
        }
        Ok(())
    }
}

/// The drivers of the servers pass over a misspelt option, and one of them logs its value.
fn is_for_driver(dialect: Dialect, name: &str) -> bool {
    let of_servers =
        "sslmode ssl-mode ssl-ca sslcert ssl-cert sslkey ssl-key statement-cache-capacity";
    let own = match dialect {
        Dialect::Sqlite => return true,
        Dialect::MySql => "sslca charset collation tls-sni-servername socket",
        Dialect::Postgres if name.starts_with("options[") => return true,
        Dialect::Postgres => {
            "sslrootcert ssl-root-cert host hostaddr port dbname user password application_name options"
        }
    };
    let mut known = of_servers.split(' ').chain(own.split(' '));
    known.any(|known| known == name)
}

fn unknown(url: &str, name: &str) -> Error {
    // What looks like an option may be the rest of a password.
    if url.find('?') < url.rfind('@') {
        return Error::configuration(
            "the SQL URL has an unknown option, or a password whose `?` is not written as %3F",
        );
    }
    bad(&format!("{name:?}"), "is unknown")
}

fn check_table(name: &str, longest: usize) -> Result<(), Error> {
    let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    if plain && name.len() <= longest && name.starts_with(|c: char| !c.is_ascii_digit()) {
        return Ok(());
    }
    Err(Error::configuration(format!(
        "the table name {name:?} must be 1 to {longest} letters, digits and underscores, \
         and not start with a digit"
    )))
}

fn bad(option: &str, rule: &str) -> Error {
    Error::configuration(format!("the SQL option {option} {rule}"))
}

fn flag(name: &str, value: &str) -> Result<bool, Error> {
    match value {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(bad(name, "must be true or false")),
    }
}

fn seconds(name: &str, value: &str) -> Result<Duration, Error> {
    let number = value.parse().ok();
    number
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| bad(name, "must be a number of seconds"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_options_leave_the_url_and_the_drivers_stay_as_written() {
        let url = "postgres://h/db?table=work&sslmode=require&time_zone=+03:00&options=-c%20a%3Db";
        let (options, rest) = SqlOptions::default()
            .absorb(Dialect::Postgres, url)
            .unwrap();
        assert_eq!(rest, "postgres://h/db?sslmode=require&options=-c%20a%3Db");
        assert_eq!((&*options.table, &*options.time_zone), ("work", "+03:00"));
    }
}
