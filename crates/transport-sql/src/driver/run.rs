//! Runs statements and reads their rows.

use bytes::Bytes;
use futures_util::TryStreamExt;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Database, Either, Encode, Executor, Row as _, Type};

use super::{Borrowed, Fault, SqlConnection, on_each, per_database};
use crate::statement::{Kind, Statement, Value};

per_database! {
    pub(crate) enum Row { sqlx::sqlite::SqliteRow, sqlx::mysql::MySqlRow, sqlx::postgres::PgRow }
}

impl Row {
    pub(crate) fn optional_int(&self, column: usize) -> Result<Option<i64>, Fault> {
        on_each!(self, Row(row) => row.try_get_unchecked(column)).map_err(Fault::of_read)
    }

    /// A number. Null, which is what a time that cannot be read becomes, gives zero.
    pub(crate) fn int(&self, column: usize) -> Result<i64, Fault> {
        Ok(self.optional_int(column)?.unwrap_or(0))
    }

    pub(crate) fn size(&self, column: usize) -> Result<usize, Fault> {
        Ok(usize::try_from(self.int(column)?).unwrap_or(usize::MAX))
    }

    pub(crate) fn bytes(&self, column: usize) -> Result<Bytes, Fault> {
        on_each!(self, Row(row) => row.try_get_unchecked::<Option<Vec<u8>>, _>(column))
            .map(|bytes| bytes.unwrap_or_default().into())
            .map_err(Fault::of_read)
    }

    pub(crate) fn text(&self, column: usize) -> Result<String, Fault> {
        Ok(String::from_utf8_lossy(&self.bytes(column)?).into_owned())
    }
}

#[derive(Default)]
pub(crate) struct Output {
    pub(crate) rows: Vec<Row>,
    pub(crate) changed: u64,
}

impl SqlConnection<'_> {
    pub(crate) async fn run(&mut self, statement: Statement) -> sqlx::Result<Output> {
        let mut output = Output::default();
        on_each!(&mut self.inner, Borrowed(connection) => {
            let query = sqlx::query(AssertSqlSafe(statement.text)).persistent(statement.cached);
            let mut steps = connection.fetch_many(statement.values.iter().fold(query, bind));
            while let Some(step) = steps.try_next().await? {
                match step {
                    Either::Left(result) => output.changed += result.rows_affected(),
                    Either::Right(row) => output.rows.push(Driver::row(row)),
                }
            }
        });
        Ok(output)
    }

    /// Runs statements that have no parameters, without preparing them.
    pub(crate) async fn script(&mut self, text: &str) -> sqlx::Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(text));
        on_each!(&mut self.inner, Borrowed(connection) => connection.execute(script).await.map(drop))
    }
}

type Bound<DB> = Query<'static, DB, <DB as Database>::Arguments>;

/// What differs between the drivers, keyed on their row types.
trait Driver: sqlx::Row {
    fn row(self) -> Row;

    fn bind_list(query: Bound<Self::Database>, _: Kind, _: &[Value]) -> Bound<Self::Database> {
        query
    }
}

#[cfg(feature = "sqlite")]
impl Driver for sqlx::sqlite::SqliteRow {
    fn row(self) -> Row {
        Row::Sqlite(self)
    }
}

#[cfg(feature = "mysql")]
impl Driver for sqlx::mysql::MySqlRow {
    fn row(self) -> Row {
        Row::MySql(self)
    }
}

#[cfg(feature = "postgres")]
impl Driver for sqlx::postgres::PgRow {
    fn row(self) -> Row {
        Row::Postgres(self)
    }

    fn bind_list(
        query: Bound<sqlx::Postgres>,
        kind: Kind,
        list: &[Value],
    ) -> Bound<sqlx::Postgres> {
        let bytes = list.iter().map(|value| match value {
            Value::Text(Some(bytes)) | Value::Blob(bytes) => Some(&bytes[..]),
            _ => None,
        });
        let numbers = list.iter().map(|value| match value {
            Value::Int(number) => Some(*number),
            _ => None,
        });
        match kind {
            Kind::Text | Kind::Staged => {
                let texts = bytes.map(|bytes| str::from_utf8(bytes?).ok());
                query.bind(texts.collect::<Vec<_>>())
            }
            Kind::Blob => query.bind(bytes.collect::<Vec<_>>()),
            _ => query.bind(numbers.collect::<Vec<_>>()),
        }
    }
}

fn bind<DB>(query: Bound<DB>, value: &Value) -> Bound<DB>
where
    DB: Database<Row: Driver>,
    for<'a> i64: Encode<'a, DB> + Type<DB>,
    for<'a> Option<&'a str>: Encode<'a, DB> + Type<DB>,
    for<'a> &'a [u8]: Encode<'a, DB> + Type<DB>,
{
    match value {
        Value::Int(number) => query.bind(*number),
        Value::Text(None) => query.bind(None::<&str>),
        Value::Text(Some(bytes)) => match str::from_utf8(bytes) {
            Ok(text) => query.bind(Some(text)),
            Err(_) => query.bind(&bytes[..]),
        },
        Value::Blob(bytes) => query.bind(&bytes[..]),
        Value::List(kind, list) => DB::Row::bind_list(query, *kind, list),
    }
}
