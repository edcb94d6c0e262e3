//! Read-only SQL over streams, searches and live samples of them, and rules tried on their past.
//!
//! A stream is a table of each of its events once: the files that its warehouse has committed, and
//! the buffer from where that commit left off. Both come from one view of the catalog. SQL is given
//! those tables and nothing else, so it can open no file and change nothing.

mod answer;
mod backtest;
mod depth;
mod floats;
mod headings;
mod memory;
mod messages;
mod offline;
pub mod postgres;
mod quarantined;
mod rule;
mod scan;
mod search;
mod session;
mod snapshot;
mod stored;
mod table;
mod tail;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use answer::Answer;
use answer::Lines;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::StreamExt;
use lancer_buffer::Buffer;
use lancer_files::{Footers, Locations};
use lancer_model::access::Grant;
use lancer_model::api::{QueryRequest, RowsLine};
use lancer_model::{Size, Stream};
pub use offline::{ReadTable, Table, query_offline};
use postgres::Binding;
pub use rule::inputs_of;
use snapshot::{Snapshot, Wants};
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_SQL_BYTES: usize = 64 << 10;
const MAX_ROWS: u64 = 10_000_000;
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_QUERIES: usize = 16;
/// A PostgreSQL client can leave a query waiting for minutes, so some query slots are kept for other clients.
const MAX_POSTGRES_QUERIES: usize = 12;
const MAX_TAILS: usize = 32;

/// Why a query failed, before or during its answer.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The request is invalid, or exceeds a limit.
    #[error("{0}")]
    Refused(String),
    /// The request names a stream that its token may not read, whether or not the stream exists.
    #[error("this token may not read a stream called `{0}`")]
    Forbidden(String),
    /// Too many requests are running already.
    #[error("the server is already running its limit of {0}; try again shortly")]
    Busy(String),
    /// Retention deleted events before they were read. Retry with a new snapshot.
    #[error("the buffer was trimmed while it was being read; try again")]
    Trimmed,
    /// A file cannot be read.
    #[error("{0}")]
    Unreadable(String),
    /// The server is at fault.
    #[error("{0}")]
    Failed(String),
}

impl From<lancer_buffer::Error> for Error {
    fn from(error: lancer_buffer::Error) -> Self {
        match error {
            lancer_buffer::Error::Trimmed => Self::Trimmed,
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<lancer_catalog::Error> for Error {
    fn from(error: lancer_catalog::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<lancer_reader::Error> for Error {
    fn from(error: lancer_reader::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::External(cause) if let Some(own) = cause.downcast_ref::<Self>() => own.clone(),
            DataFusionError::ResourcesExhausted(_) => {
                Self::Refused("the query needs more memory than --query-memory allows".into())
            }
            // DataFusion has no kind of error for this, and its words name a setting that Lancer does not have.
            _ if error.to_string().contains("spilling process has exceeded") => Self::Refused(format!(
                "the query needs more disk than the limit of {} GiB of spill, which running queries share; read fewer rows or columns",
                session::MAX_SPILL_BYTES >> 30
            )),
            _ => Self::Refused(messages::of(&error)),
        }
    }
}

type Result<T> = std::result::Result<T, Error>;

pub use quarantined::{Held, NextHeld};

/// The query engine. Clones share its threads and its memory limit.
#[derive(Debug, Clone)]
pub struct Engine(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    buffer: Buffer,
    locations: Locations,
    next_held: NextHeld,
    footers: Arc<Footers>,
    spill_dir: PathBuf,
    memory: Size,
    /// Made by the first query. Queries have threads of their own, so that none delays an acknowledgement.
    runtime: OnceLock<(Runtime, Arc<RuntimeEnv>)>,
    queries: Arc<Semaphore>,
    postgres_queries: Arc<Semaphore>,
    tails: Arc<Semaphore>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(|(runtime, _)| runtime.shutdown_background());
    }
}

impl Engine {
    /// An engine whose queries together use up to `memory`, and put what does not fit in `spill_dir`.
    pub fn new(
        buffer: Buffer,
        locations: Locations,
        next_held: NextHeld,
        spill_dir: &Path,
        memory: Size,
    ) -> Self {
        let [queries, postgres_queries, tails] =
            [MAX_QUERIES, MAX_POSTGRES_QUERIES, MAX_TAILS].map(|limit| Arc::new(Semaphore::new(limit)));
        Self(Arc::new(Shared {
            buffer,
            locations,
            next_held,
            footers: Arc::default(),
            spill_dir: spill_dir.to_owned(),
            memory,
            runtime: OnceLock::new(),
            queries,
            postgres_queries,
            tails,
        }))
    }

    /// The stream with the columns of every event that it has accepted, delivered yet or not.
    pub async fn describe(&self, stream: Arc<Stream>) -> Result<Arc<Stream>> {
        Ok(Snapshot::take(self, stream, &Wants::NO_FILES).await?.stream)
    }

    /// Plans a query over the streams that a grant may read, and starts it. Dropping the answer cancels it.
    pub async fn query(&self, request: QueryRequest, grant: Grant) -> Result<Answer> {
        self.start(request, None, grant).await
    }

    /// Like `query`, for a PostgreSQL client, which may also query PostgreSQL's catalog about the streams.
    pub async fn query_as_postgres(&self, sql: String, binding: Binding, grant: Grant) -> Result<Answer> {
        self.start(QueryRequest { sql, types: true }, Some(binding), grant).await
    }

    async fn start(&self, request: QueryRequest, binding: Option<Binding>, grant: Grant) -> Result<Answer> {
        if request.sql.len() > MAX_SQL_BYTES {
            return Err(Error::Refused("a query must be at most 64 KiB".into()));
        }
        let own = binding.as_ref().map(|_| self.0.postgres_queries.clone().try_acquire_owned()).transpose();
        let permit = (
            self.permit()?,
            own.map_err(|_| Error::Busy(format!("{MAX_POSTGRES_QUERIES} queries from PostgreSQL clients")))?,
        );
        let engine = self.clone();
        Answer::start(&self.runtime()?.0, move |lines| {
            Box::pin(async move {
                let _permit = permit;
                within(TIMEOUT, engine.run(&request, binding.as_ref(), &grant, lines)).await
            })
        })
        .await
    }

    fn permit(&self) -> Result<OwnedSemaphorePermit> {
        self.0.queries.clone().try_acquire_owned().map_err(|_| Error::Busy(format!("{MAX_QUERIES} queries")))
    }

    async fn run(
        &self,
        QueryRequest { sql, types }: &QueryRequest,
        binding: Option<&Binding>,
        grant: &Grant,
        lines: &mut Lines,
    ) -> Result<()> {
        depth::check(sql)?;
        let environment = self.runtime()?.1.clone();
        let (batches, names, snapshots) = match postgres::answer(self, &environment, (sql, binding), grant)
            .await?
        {
            Some((batches, names)) => (batches, names, Vec::new()),
            None => {
                let (batches, snapshots) = session::plan(self, environment, (sql, binding), grant).await?;
                let names = headings::names(sql, &batches.schema());
                (batches, names, snapshots)
            }
        };
        let (warnings, schema) =
            (snapshots.iter().flat_map(|snapshot| snapshot.warnings.clone()), batches.schema());
        let mut head = Vec::from_iter(warnings.map(RowsLine::Warning));
        head.push(RowsLine::Columns(names));
        let name_of = if binding.is_some() { postgres::type_name } else { headings::type_name };
        let kinds = schema.fields().iter().map(|field| name_of(field.data_type()));
        head.extend((*types).then(|| RowsLine::Types(kinds.collect())));
        send(batches, head, lines).await?;
        for warning in snapshots.iter().flat_map(|snapshot| snapshot.later_warnings()) {
            lines.warn(warning).await;
        }
        Ok(())
    }

    fn runtime(&self) -> Result<&(Runtime, Arc<RuntimeEnv>)> {
        if let Some(started) = self.0.runtime.get() {
            return Ok(started);
        }
        let environment = session::environment(&self.0.spill_dir, self.0.memory)?;
        let runtime = threads()?;
        if let Err((spare, _)) = self.0.runtime.set((runtime, environment)) {
            spare.shutdown_background();
        }
        self.runtime()
    }
}

/// Writes the `head` lines, and then the query's rows. Fails if there are over [`MAX_ROWS`].
async fn send(mut batches: SendableRecordBatchStream, head: Vec<RowsLine>, lines: &mut Lines) -> Result<()> {
    // Waiting for the first rows lets most failures be a plain refusal.
    let mut next = batches.next().await.transpose()?;
    for line in &head {
        lines.line(line).await;
    }
    while let Some(batch) = next {
        if lines.rows_sent() + batch.num_rows() as u64 > MAX_ROWS {
            return Err(Error::Refused(format!(
                "the result is over the limit of {MAX_ROWS} rows; add a LIMIT"
            )));
        }
        lines.rows(&batch).await?;
        next = batches.next().await.transpose()?;
    }
    Ok(())
}

fn threads() -> Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.thread_name("query").thread_stack_size(32 << 20).enable_all().build();
    runtime.map_err(|error| Error::Failed(format!("cannot start the query threads: {error}")))
}

/// Runs `work`, and fails if it takes longer than `limit`.
async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let too_slow = |_| Error::Refused(format!("the query ran for longer than the limit of {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(too_slow)?
}

#[cfg(test)]
mod tests;
