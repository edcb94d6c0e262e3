//! A table or a query, as of one moment. Each database has its own way to name columns' types and to send rows.

mod mysql;
mod postgres;
mod sqlite;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use lancer_files::Draft;
use lancer_model::suggest;
use lancer_sql_client::{Connection, Dialect};
use lancer_tasks::lock;
use tokio::task::JoinHandle;

use crate::columns::{Rows, Scale};
use crate::cursor::Cursor;
use crate::files::Files;
use crate::merge::Keys;
use crate::{Error, Progress, Relation, Request, Result};

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) kind: DataType,
    /// The expression that reads it.
    select: String,
}

/// One connection's view of the rows.
pub(crate) struct Source {
    connection: Connection,
    request: Request,
    /// What follows `FROM`.
    from: String,
    pub(crate) columns: Vec<Column>,
    /// The type that each column already has in the output.
    pub(crate) known_types: BTreeMap<String, String>,
    pub(crate) warnings: Vec<String>,
}

/// Takes batches of rows, and may block.
type Consumer = Box<dyn FnMut(RecordBatch) -> Result<()> + Send>;

/// Gathers rows, and hands each batch to the consumer on another thread while the next batch is read.
struct Sink {
    rows: Rows,
    progress: Arc<Progress>,
    writing: JoinHandle<Result<Consumer>>,
}

impl Sink {
    async fn flush(&mut self) -> Result<()> {
        let (batch, mut each) = (self.rows.take()?, self.written().await?);
        self.progress.done.fetch_add(batch.num_rows() as u64, Relaxed);
        self.progress.nulled.fetch_add(std::mem::take(&mut self.rows.nulled), Relaxed);
        self.writing = tokio::task::spawn_blocking(move || each(batch).map(|()| each));
        Ok(())
    }

    async fn written(&mut self) -> Result<Consumer> {
        (&mut self.writing).await.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
    }
}

impl Source {
    pub(crate) async fn open(request: &Request) -> Result<Self> {
        let connection = Connection::open(&request.url).await?;
        let from = match &request.relation {
            Relation::Table(table) => connection.dialect().table(table),
            // The line break ends a comment.
            Relation::Query(sql) => format!("({}\n) AS source", sql.trim().trim_end_matches(';')),
        };
        Ok(Self {
            connection,
            request: request.clone(),
            from,
            columns: Vec::new(),
            known_types: BTreeMap::new(),
            warnings: Vec::new(),
        })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.connection.dialect()
    }

    /// Takes a snapshot and reads the columns. Returns up to `more` further connections that see the same snapshot.
    pub(crate) async fn take_snapshot(&mut self, more: usize) -> Result<Vec<Self>> {
        let mut others = Vec::new();
        for _ in 0..if self.dialect() == Dialect::Sqlite { 0 } else { more } {
            others.push(Self::open(&self.request).await?);
        }
        self.columns = match self.dialect() {
            Dialect::Mysql => mysql::begin(self, &mut others).await?,
            Dialect::Postgres => postgres::begin(self, &mut others).await?,
            Dialect::Sqlite => sqlite::begin(self).await?,
        };
        for (at, column) in self.columns.iter().enumerate() {
            if self.columns[..at].iter().any(|earlier| earlier.name.eq_ignore_ascii_case(&column.name)) {
                return Err(Error(format!(
                    "two columns are called `{}`; a --query can give one another name",
                    column.name
                )));
            }
        }
        if self.columns.is_empty() {
            return Err(Error("the table or query has no columns".into()));
        }
        others.iter_mut().for_each(|other| other.columns.clone_from(&self.columns));
        Ok(others)
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(
            self.columns
                .iter()
                .map(|column| Field::new(&column.name, column.kind.clone(), true))
                .collect::<Vec<_>>(),
        ))
    }

    /// The position of the column that a flag names.
    pub(crate) fn find(&self, flag: &str, name: &str) -> Result<usize> {
        let hint = || suggest(name, self.columns.iter().map(|column| column.name.as_str()));
        let found = self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error(format!("{flag}: there is no column `{name}`{}", hint())))
    }

    /// Like `find`, and also returns how the column's values are ordered.
    pub(crate) fn find_ordered(&self, flag: &str, name: &str) -> Result<(usize, Scale)> {
        let at = self.find(flag, name)?;
        let is_time_as_text = self.dialect() == Dialect::Sqlite && self.columns[at].kind == DataType::Utf8;
        let scale = Scale::of(&self.columns[at].kind).or(is_time_as_text.then_some(Scale::TimeAsText));
        Ok((
            at,
            scale.ok_or_else(|| {
                Error(format!(
                    "{flag} takes a column of whole numbers, dates or times, and `{name}` is none of those"
                ))
            })?,
        ))
    }

    /// Evaluates aggregate expressions over the rows that meet a condition, and returns them as text.
    pub(crate) async fn aggregate(&mut self, values: &str, condition: &str) -> Result<Vec<Option<String>>> {
        Ok(self
            .connection
            .rows(format!("SELECT {values} FROM {} WHERE {condition}", self.from))
            .await?
            .pop()
            .unwrap_or_default())
    }

    /// The names of the columns of a table's primary key.
    pub(crate) async fn primary_key(&mut self) -> Result<Vec<String>> {
        let (Relation::Table(table), dialect) = (&self.request.relation, self.dialect()) else {
            return Ok(Vec::new());
        };
        let sql = match dialect {
            Dialect::Mysql => format!("SELECT column_name FROM information_schema.statistics WHERE {} AND index_name = 'PRIMARY'", mysql::is_table(table)),
            Dialect::Postgres => format!(
                "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey)
                 WHERE indisprimary AND indrelid = {}::regclass",
                dialect.literal(&self.from)
            ),
            Dialect::Sqlite => format!("SELECT name FROM pragma_table_info({}) WHERE pk > 0", dialect.literal(lancer_sql_client::split_table(table).1)),
        };
        Ok(self.connection.rows(sql).await?.into_iter().flatten().flatten().collect())
    }

    /// Counts the rows that meet a condition, and splits them into a limited number of ranges, each given as a condition.
    pub(crate) async fn plan(
        &mut self,
        condition: &str,
        split_by: Option<&str>,
        ranges: usize,
    ) -> Result<(u64, Vec<String>)> {
        let count = self
            .aggregate("COUNT(*)", condition)
            .await?
            .pop()
            .flatten()
            .and_then(|count| count.parse().ok())
            .unwrap_or(0);
        let whole = vec!["1 = 1".to_owned()];
        let Some((at, scale)) =
            split_by.map(|name| self.find_ordered("--split-by", name)).transpose()?.filter(|_| ranges > 1)
        else {
            return Ok((count, whole));
        };
        let name = self.dialect().name(&self.columns[at].name);
        let ends = self.aggregate(&format!("MIN({name}), MAX({name})"), condition).await?;
        let [Some(low), Some(high)] = [0, 1].map(|end| scale.parse(ends.get(end)?.as_ref()?)) else {
            return Ok((count, whole));
        };
        let cuts: Vec<_> = (1..ranges as i128)
            .map(|cut| scale.literal(low + high.saturating_sub(low).saturating_add(1) / ranges as i128 * cut))
            .collect();
        let middle = cuts.windows(2).map(|pair| format!("{name} >= {} AND {name} < {}", pair[0], pair[1]));
        let outer = [
            format!("{name} < {} OR {name} IS NULL", cuts[0]),
            format!("{name} >= {}", cuts[cuts.len() - 1]),
        ];
        Ok((count, outer.into_iter().chain(middle).collect()))
    }

    /// The keys of all its rows.
    pub(crate) async fn keys(&mut self, key: &[String]) -> Result<Keys> {
        let own = key
            .iter()
            .map(|name| Ok(self.columns[self.find("--key", name)?].clone()))
            .collect::<Result<_>>()?;
        let (all, keys) = (std::mem::replace(&mut self.columns, own), Arc::new(Mutex::new(Keys::default())));
        let (key, gathered) = (key.to_vec(), keys.clone());
        self.read_into("1 = 1", Box::new(move |batch| lock(&gathered).add(&batch, &key)), Arc::default())
            .await?;
        self.columns = all;
        let mut keys = std::mem::take(&mut *lock(&keys));
        keys.sort();
        Ok(keys)
    }

    /// Writes the rows that meet a condition to files. With a cursor, only the new ones.
    pub(crate) async fn read(
        mut self,
        condition: String,
        (files, cursor): (Files, Option<Arc<Cursor>>),
        progress: Arc<Progress>,
    ) -> Result<Vec<(String, Draft)>> {
        let files = Arc::new(Mutex::new(files));
        let own = files.clone();
        let write = move |batch: RecordBatch| {
            lock(&own).write(&cursor.as_ref().map_or(Ok(batch.clone()), |cursor| cursor.only_new(&batch))?)
        };
        self.read_into(&condition, Box::new(write), progress).await?;
        lancer_tasks::blocking(move || lock(&files).finish()).await
    }

    async fn read_into(&mut self, condition: &str, each: Consumer, progress: Arc<Progress>) -> Result<()> {
        let selected: Vec<_> = self.columns.iter().map(|column| column.select.as_str()).collect();
        let select = format!("SELECT {} FROM {} WHERE {condition}", selected.join(", "), self.from);
        let mut sink = Sink {
            rows: Rows::new(self.schema(), self.request.nulls_invalid),
            progress,
            writing: tokio::spawn(async { Ok(each) }),
        };
        match &mut self.connection {
            Connection::Mysql(connection) => mysql::read(connection, select, &mut sink).await?,
            Connection::Postgres(connection) => {
                postgres::read(connection, select, &self.columns, &mut sink).await?
            }
            Connection::Sqlite(connection) => sqlite::read(connection, select, &mut sink).await?,
        }
        sink.flush().await?;
        sink.written().await.map(drop)
    }
}
