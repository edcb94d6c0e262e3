//! Inserting rows with bound parameters. The database converts each text to its column's type.

use sqlx::{AssertSqlSafe, MySqlConnection, PgConnection};

use crate::{Connection, Error, Result};

/// MySQL numbers a statement's parameters with 16 bits.
const MAX_MYSQL_PARAMETERS: usize = u16::MAX as usize;

/// A table and the columns that each row has values for.
#[derive(Debug)]
pub struct Insert {
    /// The table's name, quoted.
    pub table: String,
    /// The columns, in the order of a row's values.
    pub columns: Vec<InsertColumn>,
}

/// A column that gets values.
#[derive(Debug)]
pub struct InsertColumn {
    /// The column's name, quoted.
    pub name: String,
    /// In PostgreSQL, the type that text must be cast to. `None` for a column of text, where a cast could cut a long value.
    pub cast: Option<String>,
    /// Whether its values are bytes, and not UTF-8 text.
    pub is_binary: bool,
}

impl Connection {
    /// Inserts rows, whose values come one row after another. This may take several statements, so use a transaction.
    pub async fn insert(&mut self, insert: &Insert, values: &[Option<&[u8]>]) -> Result<()> {
        match self {
            Self::Mysql(connection) => insert.run_in_mysql(connection, values).await,
            Self::Postgres(connection) => insert.run_in_postgres(connection, values).await,
            Self::Sqlite(_) => {
                Err(Error::Refused("cannot insert into SQLite: it is opened read-only".into()))
            }
        }
    }
}

impl Insert {
    fn start(&self) -> String {
        let names = Vec::from_iter(self.columns.iter().map(|column| column.name.as_str()));
        format!("INSERT INTO {} ({})", self.table, names.join(", "))
    }

    async fn run_in_mysql(&self, connection: &mut MySqlConnection, values: &[Option<&[u8]>]) -> Result<()> {
        let width = self.columns.len();
        let row = format!("({})", vec!["?"; width].join(","));
        for values in values.chunks(MAX_MYSQL_PARAMETERS / width * width) {
            let sql =
                format!("{} VALUES {}", self.start(), vec![row.as_str(); values.len() / width].join(","));
            let mut query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
            for (value, column) in values.iter().zip(self.columns.iter().cycle()) {
                query = if column.is_binary {
                    query.bind(*value)
                } else {
                    query.bind(value.map(String::from_utf8_lossy))
                };
            }
            query.execute(&mut *connection).await?;
        }
        Ok(())
    }

    /// Binds an array for each column. `COPY` would refuse views, and tables with row-level security.
    async fn run_in_postgres(&self, connection: &mut PgConnection, values: &[Option<&[u8]>]) -> Result<()> {
        let list = |item: &dyn Fn(usize, &InsertColumn) -> String| {
            Vec::from_iter((1..).zip(&self.columns).map(|(at, column)| item(at, column))).join(", ")
        };
        let sql = format!(
            "{} SELECT {} FROM unnest({}) AS given ({})",
            self.start(),
            list(&|at, column| column
                .cast
                .as_ref()
                .map_or(format!("c{at}"), |kind| format!("CAST(c{at} AS {kind})"))),
            list(&|at, _| format!("${at}::text[]")),
            list(&|at, _| format!("c{at}")),
        );
        // The statement has no name, so that it works through PgBouncer.
        let mut query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        for (at, column) in self.columns.iter().enumerate() {
            let text = |bytes| {
                if column.is_binary { escape_bytes(bytes).into() } else { String::from_utf8_lossy(bytes) }
            };
            let own = values.iter().skip(at).step_by(self.columns.len());
            query = query.bind(Vec::from_iter(own.map(|value| value.map(text))));
        }
        Ok(query.execute(connection).await.map(drop)?)
    }
}

/// Bytes in PostgreSQL's hexadecimal notation.
fn escape_bytes(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}
