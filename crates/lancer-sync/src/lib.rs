//! Copies a MySQL, PostgreSQL or SQLite table or query into Parquet. `docs/sync.md` is the reference.
//!
//! A [`source`] is read as of one moment, in ranges side by side, into hidden [`files`]. Their rows are counted against the
//! source, and replace the old [`output`] only once they are whole. With a [`cursor`], they hold only what is new, and are
//! added to the output, where they may [`merge`] with older versions of their rows.

mod columns;
mod cursor;
mod files;
mod merge;
mod output;
mod source;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::SchemaRef;
use cursor::{Cursor, Window};
use files::Files;
use lancer_files::Draft;
use lancer_hive::Address;
use merge::{Merge, Merged};
pub use output::Destination;
use output::Output;
use serde::{Deserialize, Serialize};
use source::Source;
use tempfile::TempDir;
use tokio::task::JoinSet;

/// The most parallel readers. More would only queue at the database.
pub const MAX_PARALLEL: usize = 64;

/// Why a run failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The result of a call here.
pub type Result<T> = std::result::Result<T, Error>;

impl From<lancer_sql_client::Error> for Error {
    fn from(error: lancer_sql_client::Error) -> Self {
        Self(format!("cannot read the database: {error}"))
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        lancer_sql_client::Error::from(error).into()
    }
}

impl From<lancer_iceberg::Error> for Error {
    fn from(error: lancer_iceberg::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self(format!("cannot write the output: {error}"))
    }
}

/// Which rows to read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// The rows of the table `NAME` or `SCHEMA.NAME`.
    Table(String),
    /// The rows of a `SELECT`.
    Query(String),
}

/// What to read, and how.
#[derive(Clone)]
pub struct Request {
    /// The database's URL.
    pub url: String,
    /// The table or query to read.
    pub relation: Relation,
    /// The column whose ranges are read in parallel.
    pub split_by: Option<String>,
    /// In PostgreSQL: whether to copy only the rows that policies let the account see, rather than fail.
    pub row_security: bool,
    /// How many ranges to read in parallel.
    pub parallel: usize,
    /// Read only what is new since the last time.
    pub increment: Option<Increment>,
    /// Whether a value that Parquet cannot hold, such as `0000-00-00`, becomes null instead of an error.
    pub nulls_invalid: bool,
    /// In PostgreSQL: whether a `numeric` with no scale gets the type that its values need, rather than being text.
    /// That may differ from one run to the next.
    pub measures_numbers: bool,
}

/// How an incremental run detects new rows.
#[derive(Debug, Clone)]
pub struct Increment {
    /// A column that grows: an id, or a time.
    pub cursor: String,
    /// How far behind its highest value a row may still turn up: a number of ids, or a time such as `10m`.
    pub lookback: Option<String>,
    /// The columns that tell rows apart. By default the primary key, and failing that all of them.
    pub key: Vec<String>,
    /// Whether to start again from nothing.
    pub is_afresh: bool,
    /// Whether a new output keeps every version of a row, and not only the last.
    pub keeps_versions: bool,
    /// Whether to remove the rows whose keys the database no longer has.
    pub deletes: bool,
}

/// How far the reading has come.
#[derive(Debug, Default)]
pub struct Progress {
    /// The rows read so far.
    pub done: AtomicU64,
    /// The database's row count, once it is known.
    pub total: AtomicU64,
    /// The values that were made null.
    pub nulled: AtomicU64,
}

/// What a run has done.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    /// The rows that it wrote.
    pub rows: u64,
    /// The rows that it read, which the database counted too. With a cursor, this includes rows already copied.
    pub source_rows: u64,
    /// The old versions of changed rows that it removed.
    pub replaced: u64,
    /// The rows that it removed because the database no longer has them.
    pub deleted: u64,
    /// The files of new rows that it wrote.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// Warnings for the user.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// Rows that have been read and counted, and that nobody can see yet. Dropping this discards them.
pub struct Copy {
    output: Output,
    drafts: Vec<(String, Draft)>,
    merged: Merged,
    schema: SchemaRef,
    window: Option<Window>,
    /// What it has done so far.
    pub report: Report,
    _scratch: TempDir,
}

impl Copy {
    /// Reads rows for a destination. First it finishes any earlier run that was cut short while it was publishing.
    pub async fn read(request: &Request, destination: Destination, progress: Arc<Progress>) -> Result<Self> {
        let scratch = TempDir::new()?;
        let mut output = Output::open(destination, request, scratch.path()).await?;
        let mut source = Source::open(request).await?;
        source.known_types = output.types.clone();
        let mut others =
            source.take_snapshot(request.split_by.as_ref().map_or(0, |_| request.parallel - 1)).await?;
        output.admit(&source.schema())?;
        let cursor = match &request.increment {
            Some(increment) => {
                Some(Arc::new(Cursor::new(&mut source, increment, output.window().await?).await?))
            }
            None => None,
        };
        let condition = cursor.as_ref().map_or("1 = 1", |cursor| cursor.condition());
        let (total, ranges) = source.plan(condition, request.split_by.as_deref(), others.len() + 1).await?;
        progress.total.store(total, Relaxed);
        let live = match cursor
            .as_ref()
            .filter(|_| !output.replaces() && request.increment.iter().any(|asked| asked.deletes))
        {
            Some(cursor) => Some(source.keys(cursor.key()).await?),
            None => None,
        };

        let (schema, mut warnings, mut readers) =
            (source.schema(), std::mem::take(&mut source.warnings), JoinSet::new());
        others.push(source);
        for (number, (source, range)) in others.into_iter().zip(ranges).enumerate() {
            let files = (
                Files::new(output.drafts.clone(), scratch.path(), format!("part-{}-{number:02}", output.run)),
                cursor.clone(),
            );
            readers.spawn(source.read(format!("({condition}) AND ({range})"), files, progress.clone()));
        }
        let mut drafts = Vec::new();
        while let Some(read) = readers.join_next().await {
            drafts.extend(read.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))?);
        }
        let read = progress.done.load(Relaxed);
        if read != total {
            return Err(Error(format!(
                "the database counts {total} rows, but gave {read}; a table without transactions must not change meanwhile, and a query must give the same rows each time"
            )));
        }
        let changed = cursor.as_ref().map(|cursor| cursor.take_changed()).transpose()?.flatten();
        let merged = match cursor.as_ref().zip(changed).filter(|_| !output.replaces()) {
            Some((cursor, changed)) => {
                Merge { key: cursor.key().to_vec(), changed, live }.run(&output, scratch.path()).await?
            }
            None => Merged::default(),
        };
        let is_emptied = merged.drafts.is_empty()
            && !merged.outdated.is_empty()
            && merged.outdated.len() == output.files().await?.len();
        if drafts.is_empty() && (output.replaces() || is_emptied) {
            drafts = Files::new(output.drafts.clone(), scratch.path(), format!("part-{}-00", output.run))
                .only_columns(schema.clone())?;
        }
        let (rows, bytes) = files::measure(&drafts)?;
        let wanted = read - cursor.as_ref().map_or(0, |cursor| cursor.repeats());
        if rows != wanted {
            return Err(Error(format!(
                "the new files hold {rows} rows instead of {wanted}, so nothing was published"
            )));
        }
        warnings.extend(
            Some(progress.nulled.load(Relaxed))
                .filter(|count| *count > 0)
                .map(|count| format!("{count} invalid values were made null")),
        );
        let report = Report {
            rows,
            source_rows: total,
            replaced: merged.replaced,
            deleted: merged.deleted,
            files: drafts.len(),
            bytes,
            warnings,
        };
        Ok(Self {
            output,
            drafts,
            merged,
            schema,
            window: cursor.map(|cursor| cursor.next_window()),
            report,
            _scratch: scratch,
        })
    }

    /// Where its files can be read meanwhile.
    pub fn local_paths(&self) -> Vec<PathBuf> {
        self.drafts.iter().map(|(_, draft)| draft.local_path()).map(Path::to_owned).collect()
    }

    /// Puts its files in their place, and registers them in Hive.
    pub async fn publish(mut self, hive: Option<&Address>) -> Result<Report> {
        let unusable = |error| Error(format!("cannot update the Hive table: {error}"));
        if let Some((address, uri)) = hive.zip(self.output.uri()) {
            let layout = lancer_hive::Layout { location: &uri, partition_keys: &[] };
            // Do this before the files, so that a refusal by the metastore leaves the old output unchanged.
            address.open().await.map_err(unusable)?.ensure(layout, &self.schema).await.map_err(unusable)?;
        }
        self.drafts.extend(self.merged.drafts);
        self.output
            .commit((self.drafts, self.schema), self.merged.outdated, self.window)
            .await
            .map(|()| self.report)
    }
}
