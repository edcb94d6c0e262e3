//! Copying a whole SQLite catalog: into a file for a backup, or into PostgreSQL for a cluster.

use std::path::Path;

use lancer_model::Stream;
use sqlx::any::AnyRow;
use sqlx::{Any, AnyConnection, AssertSqlSafe, Connection, Row};

use crate::open::sqlite_url;
use crate::{Catalog, Error, Result, streams};

/// These describe the running nodes and the database itself, and the new cluster has its own.
const NOT_MOVED: [&str; 6] = ["catalog_format", "buffer", "nodes", "placements", "loads", "hurries"];
/// At most so many rows go in one statement. Tables with large values take fewer.
const ROWS_AT_ONCE: [i64; 2] = [1000, 20];

/// Holds the write lock of a SQLite catalog that another process is using. That process commits nothing meanwhile.
pub struct Freeze {
    locker: AnyConnection,
    reader: AnyConnection,
}

impl Freeze {
    /// Waits for the commit that is under way. It changes nothing, and migrates nothing.
    pub async fn take(file: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let url = sqlite_url(file, "rw")?;
        let (mut locker, reader) = (AnyConnection::connect(&url).await?, AnyConnection::connect(&url).await?);
        sqlx::raw_sql("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").execute(&mut locker).await?;
        Ok(Self { locker, reader })
    }

    /// Writes the catalog as it is into an empty file, and then lets the other process go on.
    pub async fn copy_to(mut self, file: &Path) -> Result<()> {
        let name = file.to_str().ok_or_else(|| Error::Refused(format!("{} is not UTF-8", file.display())))?;
        sql!("VACUUM INTO $1", name).execute(&mut self.reader).await?;
        self.reader.close().await?;
        Ok(self.locker.close().await?)
    }
}

impl Catalog {
    /// Fails unless this catalog has never had a stream or a token, and no node is running on it.
    pub async fn require_unused(&self) -> Result<()> {
        let is_used =
            self.has_had_streams().await || self.tokens().any_ever || !self.templates().0.is_empty();
        if is_used || !self.receivers().await?.is_empty() {
            return Err(Error::Refused(
                "the cluster's catalog is already in use; give it a new database".into(),
            ));
        } else if self.members().await?.iter().any(|member| member.silent_for.as_secs() < 10) {
            return Err(Error::Refused("a node is running on the cluster's catalog; stop it first".into()));
        }
        Ok(())
    }

    /// Copies all of a SQLite catalog into this unused one, in one transaction, with `moved` in place of its streams.
    pub async fn import(&self, from: &Self, moved: &[Stream]) -> Result<()> {
        let (mut source, mut tx) = (from.readers.begin().await?, self.writers.begin().await?);
        // In the order of their creation, which puts each table after those that it refers to.
        let tables: Vec<(String,)> = select!(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid"
        )
        .fetch_all(&mut *source)
        .await?;
        sqlx::raw_sql("DELETE FROM versions; DELETE FROM clock").execute(&mut *tx).await?;
        for (table,) in tables.iter().filter(|(table,)| !NOT_MOVED.contains(&table.as_str())) {
            copy_table(table, &mut source, &mut tx).await?;
        }
        for stream in moved {
            streams::store(&mut tx, stream, 0).await?;
        }
        Ok(tx.commit().await?)
    }
}

/// Copies one table. The table and column names come from our own migrations.
pub(crate) async fn copy_table(table: &str, from: &mut AnyConnection, to: &mut AnyConnection) -> Result<()> {
    let columns: Vec<(String, String)> =
        select!("SELECT name, type FROM pragma_table_info($1)", table).fetch_all(&mut *from).await?;
    let names = Vec::from_iter(columns.iter().map(|(name, _)| name.as_str())).join(", ");
    let is_heavy = ["streams", "snapshots", "letters", "partials", "erasures"].contains(&table);
    let page = format!("SELECT {names}, rowid FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT $2");
    let mut after = 0_i64;
    loop {
        let query =
            sqlx::query(AssertSqlSafe(page.clone())).bind(after).bind(ROWS_AT_ONCE[usize::from(is_heavy)]);
        let rows: Vec<AnyRow> = query.fetch_all(&mut *from).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        after = last.try_get(columns.len())?;

        let tuple = |row: usize| {
            let places = (1..=columns.len()).map(|column| format!("${}", row * columns.len() + column));
            format!("({})", Vec::from_iter(places).join(", "))
        };
        let values = Vec::from_iter((0..rows.len()).map(tuple)).join(", ");
        let mut insert =
            sqlx::query::<Any>(AssertSqlSafe(format!("INSERT INTO {table} ({names}) VALUES {values}")));
        for row in &rows {
            for (at, (_, kind)) in columns.iter().enumerate() {
                insert = match kind.as_str() {
                    "BIGINT" => insert.bind(row.try_get::<Option<i64>, _>(at)?),
                    "BLOB" => insert.bind(row.try_get::<Option<Vec<u8>>, _>(at)?),
                    "TEXT" => {
                        insert.bind(row.try_get::<Option<String>, _>(at)?.map(|text| text.replace('\0', "")))
                    }
                    _ => insert.bind(row.try_get::<f64, _>(at)?),
                };
            }
        }
        insert.execute(&mut *to).await?;
    }
}
