//! Connections to users' MySQL, PostgreSQL and SQLite databases, and their ways of quoting.
//!
//! Statements are built as text, since their tables and columns are the users' own. Every name goes through
//! [`Dialect::name`]. Events' values are bound parameters, and any other value goes through [`Dialect::literal`].
//! Both ways of quoting hold in any mode of the server.

mod insert;

use std::time::Duration;

use futures::TryStreamExt;
pub use insert::{Insert, InsertColumn};
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, PgConnection, Row, SqliteConnection};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a database did not do what was asked, named for what the caller should do.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Connect again, and try again. Whether a commit took effect is unknown.
    #[error("{0}")]
    Unavailable(String),
    /// Leave out some row: one of its values cannot be stored.
    #[error("{0}")]
    BadRow(String),
    /// Tell the operator.
    #[error("{0}")]
    Refused(String),
}

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let Some(refusal) = error.as_database_error() else {
            return match error {
                sqlx::Error::Io(error) => Self::Unavailable(error.to_string()),
                sqlx::Error::Protocol(_) => Self::Unavailable(error.to_string()),
                _ => Self::Refused(error.to_string()),
            };
        };
        let (message, state) = (refusal.message().to_owned(), refusal.code().unwrap_or_default());
        let number = refusal.try_downcast_ref::<MySqlDatabaseError>().map_or(0, MySqlDatabaseError::number);
        match (state.get(..2).unwrap_or_default(), number) {
            // MySQL's codes: a truncated, invalid or missing value; a row too large or in no partition; a failed check or trigger.
            ("22" | "23" | "54", _) | (_, 1265 | 1366 | 1364 | 1118 | 1526 | 3819 | 1644) => {
                Self::BadRow(message)
            }
            _ if state == "P0001" => Self::BadRow(message),
            // MySQL's codes: a lock wait timed out, or the server is read-only.
            ("08" | "25" | "40" | "53" | "55" | "57" | "58" | "70", _) | (_, 1205 | 1290 | 1836) => {
                Self::Unavailable(message)
            }
            _ => Self::Refused(message),
        }
    }
}

/// Which database it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// MySQL or MariaDB.
    Mysql,
    /// PostgreSQL.
    Postgres,
    /// SQLite.
    Sqlite,
}

impl Dialect {
    /// The dialect that a URL's scheme names.
    pub fn of(url: &str) -> Option<Self> {
        match url.split_once(':')?.0 {
            "mysql" | "mariadb" => Some(Self::Mysql),
            "postgres" | "postgresql" => Some(Self::Postgres),
            "sqlite" | "sqlite3" => Some(Self::Sqlite),
            _ => None,
        }
    }

    /// A name, quoted.
    pub fn name(self, name: &str) -> String {
        let quote = if self == Self::Mysql { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    /// `TABLE` or `SCHEMA.TABLE`, quoted.
    pub fn table(self, table: &str) -> String {
        let (schema, name) = split_table(table);
        schema.map(|schema| self.name(schema) + ".").unwrap_or_default() + &self.name(name)
    }

    /// A text, quoted.
    pub fn literal(self, text: &str) -> String {
        match self {
            _ if !text.bytes().any(|byte| matches!(byte, b'\'' | b'\\' | 0)) => format!("'{text}'"),
            // In MySQL, the meaning of a backslash depends on `sql_mode`.
            Self::Mysql => {
                format!("_utf8mb4 x'{}'", hex::encode(text))
            }
            Self::Postgres => {
                format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\000"))
            }
            Self::Sqlite => format!("'{}'", text.replace('\'', "''")),
        }
    }
}

/// Splits `SCHEMA.NAME`. A name has a schema only if it has exactly one dot, with text on each side.
pub fn split_table(table: &str) -> (Option<&str>, &str) {
    let parts = table
        .split_once('.')
        .filter(|(schema, name)| !schema.is_empty() && !name.is_empty() && !name.contains('.'));
    parts.map_or((None, table), |(schema, name)| (Some(schema), name))
}

/// One connection. Its time zone is UTC, and a SQLite file is opened read-only.
#[derive(Debug)]
pub enum Connection {
    /// To MySQL or MariaDB.
    Mysql(MySqlConnection),
    /// To PostgreSQL.
    Postgres(PgConnection),
    /// To a SQLite file.
    Sqlite(SqliteConnection),
}

/// Runs one expression on whichever kind of connection it is.
macro_rules! with_each {
    ($connection:expr, $inner:ident => $work:expr) => {
        match $connection {
            Connection::Mysql($inner) => $work,
            Connection::Postgres($inner) => $work,
            Connection::Sqlite($inner) => $work,
        }
    };
}

impl Connection {
    /// Connects to a database. No message repeats the URL, which may hold a password.
    pub async fn open(url: &str) -> Result<Self> {
        let malformed = || {
            Error::Refused("write a database URL as mysql://USER:PASSWORD@HOST:PORT/NAME, postgres://… or sqlite:PATH; in a password, write @ / # ? as %40 %2F %23 %3F; `sslmode` takes values such as `required` or `verify_identity` for MySQL, and `require` or `verify-full` for PostgreSQL".into())
        };
        let connect = async {
            Ok(match Dialect::of(url).ok_or_else(malformed)? {
                Dialect::Mysql => {
                    let options = url.parse::<MySqlConnectOptions>().map_err(|_| malformed())?;
                    Self::Mysql(options.pipes_as_concat(false).disable_statement_logging().connect().await?)
                }
                Dialect::Postgres => {
                    let options = url.parse::<PgConnectOptions>().map_err(|_| malformed())?;
                    // PgBouncer refuses this setting at start-up. Before PostgreSQL 12, floats are rounded without it.
                    let mut connection =
                        options.extra_float_digits(None).disable_statement_logging().connect().await?;
                    if connection.server_version_num().is_none_or(|version| version < 120_000) {
                        connection.execute("SET extra_float_digits = 3").await?;
                    }
                    Self::Postgres(connection)
                }
                Dialect::Sqlite => {
                    let path =
                        url.split_once(':').map_or("", |(_, path)| path.strip_prefix("//").unwrap_or(path));
                    let options =
                        SqliteConnectOptions::new().filename(path).read_only(true).row_buffer_size(4096);
                    Self::Sqlite(options.disable_statement_logging().connect().await?)
                }
            })
        };
        let late = |_| Error::Unavailable(format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()));
        tokio::time::timeout(CONNECT_TIMEOUT, connect).await.map_err(late)?
    }

    /// Which database it is.
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Mysql(_) => Dialect::Mysql,
            Self::Postgres(_) => Dialect::Postgres,
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }

    /// Runs statements, and returns how many rows they matched.
    pub async fn execute(&mut self, sql: impl Into<String>) -> Result<u64> {
        let sql = AssertSqlSafe(sql.into());
        Ok(with_each!(self, connection => connection.execute(sql).await?.rows_affected()))
    }

    /// The rows of a short answer, as text.
    pub async fn rows(&mut self, sql: impl Into<String>) -> Result<Vec<Vec<Option<String>>>> {
        let mut rows = Vec::new();
        self.each_row(sql, |row| rows.push(row)).await.map(|()| rows)
    }

    /// Gives `each` the rows of an answer of any length, as text.
    pub async fn each_row(
        &mut self,
        sql: impl Into<String>,
        mut each: impl FnMut(Vec<Option<String>>),
    ) -> Result<()> {
        let sql = AssertSqlSafe(sql.into());
        with_each!(self, connection => {
            let mut answer = connection.fetch(sql);
            while let Some(row) = answer.try_next().await? {
                each((0..row.len()).map(|at| row.try_get_unchecked(at)).collect::<sqlx::Result<_>>()?);
            }
        });
        Ok(())
    }

    /// The first value of an answer, unless it is null or there is none.
    pub async fn value(&mut self, sql: impl Into<String>) -> Result<Option<String>> {
        Ok(self.rows(sql).await?.into_iter().flatten().next().flatten())
    }

    /// The first value of an answer, as a number.
    pub async fn number(&mut self, sql: impl Into<String>) -> Result<Option<i64>> {
        Ok(self.value(sql).await?.and_then(|text| text.parse().ok()))
    }
}
