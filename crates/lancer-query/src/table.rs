//! A stream as a table. Only the columns that a query uses are read, and only the files whose times it wants.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use lancer_catalog::DataFile;
use lancer_decode::{Projection, Rows, arrow_schema};
use lancer_files::Location;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use crate::Error;
use crate::conform::conform;
use crate::snapshot::Snapshot;

/// A table smaller than this is read by one thread, and so in order.
const EVENTS_PER_THREAD: u64 = 250_000;

#[derive(Debug)]
pub(crate) struct StreamTable {
    snapshot: Arc<Snapshot>,
    schema: SchemaRef,
}

impl StreamTable {
    pub(crate) fn new(snapshot: Snapshot) -> Self {
        Self { schema: arrow_schema(&snapshot.stream.schema, &Projection::All), snapshot: Arc::new(snapshot) }
    }
}

#[async_trait::async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match times_of(filter) {
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema =
            projection.map_or(Ok(self.schema()), |columns| self.schema.project(columns).map(Arc::new))?;
        let wanted: Vec<_> = filters.iter().filter_map(times_of).collect();
        let may_match = |at: &usize| {
            let (first, last) = self.snapshot.files[*at].1.time_us;
            wanted.iter().all(|times| first <= *times.end() && *times.start() <= last)
        };
        let files: Vec<usize> = (0..self.snapshot.files.len()).filter(may_match).collect();
        let events: u64 = files.iter().map(|at| self.snapshot.files[*at].1.events).sum();
        let threads = session.config().target_partitions().min(1 + (events / EVENTS_PER_THREAD) as usize);

        let part = |thread| {
            let files = files.iter().copied().skip(thread).step_by(threads).collect();
            Arc::new(Part {
                snapshot: self.snapshot.clone(),
                schema: schema.clone(),
                files,
                has_buffer: thread == threads - 1,
            }) as _
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            (0..threads).map(part).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// The times outside which a comparison of `_time` with a constant is false.
fn times_of(filter: &Expr) -> Option<RangeInclusive<i64>> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    let (Expr::Column(column), Expr::Literal(ScalarValue::TimestampMicrosecond(Some(us), _), _)) =
        (&**left, &**right)
    else {
        return None;
    };
    match op {
        _ if column.name != "_time" => None,
        Operator::Gt | Operator::GtEq => Some(*us..=i64::MAX),
        Operator::Lt | Operator::LtEq => Some(i64::MIN..=*us),
        Operator::Eq => Some(*us..=*us),
        _ => None,
    }
}

/// One thread's share of a scan.
#[derive(Debug, Clone)]
struct Part {
    snapshot: Arc<Snapshot>,
    schema: SchemaRef,
    files: Vec<usize>,
    has_buffer: bool,
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStream::builder(self.schema.clone(), 2);
        let (part, batches) = (self.clone(), builder.tx());
        builder.spawn(async move {
            let (files, sender) = (part.clone(), batches.clone());
            lancer_tasks::blocking(move || files.read_files(&sender)).await?;
            if part.has_buffer {
                let projection =
                    Projection::Only(part.schema.fields().iter().map(|field| field.name().clone()).collect());
                let snapshot = part.snapshot.clone();
                let send = move |rows: Rows| part.send(&rows.batch, &batches).map_err(Error::from);
                snapshot
                    .read_buffer(projection, send)
                    .await
                    .map_err(|error| exec_datafusion_err!("{error}"))?;
            }
            Ok(())
        });
        builder.build()
    }
}

impl Part {
    fn read_files(&self, batches: &Sender<Result<RecordBatch>>) -> Result<()> {
        let mut files = self.files.iter().map(|at| &self.snapshot.files[*at]);
        files.try_for_each(|(location, file)| {
            read_file(location, file, &self.schema, i64::MIN, |batch| self.send(&batch, batches))
        })
    }

    fn send(&self, batch: &RecordBatch, batches: &Sender<Result<RecordBatch>>) -> Result<()> {
        batches
            .blocking_send(Ok(conform(batch, &self.schema, &self.snapshot.stream.spec.time.zone)?))
            .map_err(|_| exec_datafusion_err!("the query has ended"))
    }
}

/// Gives `each` those of `schema`'s columns that a committed file has. It passes over row groups in
/// which everything arrived before `since_ms`. It blocks.
pub(crate) fn read_file(
    location: &Location,
    file: &DataFile,
    schema: &SchemaRef,
    since_ms: i64,
    mut each: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let unreadable =
        |error: &dyn std::fmt::Display| exec_datafusion_err!("cannot read {}: {error}", file.path);
    let opened =
        Handle::current().block_on(location.open(file)).map_err(|error| exec_datafusion_err!("{error}"))?;
    let builder = ParquetRecordBatchReaderBuilder::try_new(opened).map_err(|error| unreadable(&error))?;
    let columns = schema.fields().iter().filter_map(|field| builder.schema().index_of(field.name()).ok());
    let mask = ProjectionMask::roots(builder.parquet_schema(), columns);
    let is_earlier = |column: &ColumnChunkMetaData| match column.statistics() {
        Some(Statistics::Int64(bounds)) => {
            column.column_path().parts() == ["_received"]
                && bounds.max_opt().is_some_and(|us| us / 1000 < since_ms)
        }
        _ => false,
    };
    let groups = builder.metadata().row_groups().iter().enumerate();
    let wanted =
        groups.filter(|(_, group)| !group.columns().iter().any(is_earlier)).map(|(at, _)| at).collect();
    let mut batches = builder
        .with_projection(mask)
        .with_row_groups(wanted)
        .with_batch_size(8192)
        .build()
        .map_err(|error| unreadable(&error))?;
    batches.try_for_each(|batch| each(batch.map_err(|error| unreadable(&error))?))
}
