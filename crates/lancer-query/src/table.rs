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
use lancer_decode::{Projection, Rows, arrow_schema, conform, find_strays};
use tokio::sync::mpsc::Sender;

use crate::Error;
use crate::snapshot::Snapshot;

/// A table smaller than this is read by one thread, and so in order.
const EVENTS_PER_THREAD: u64 = 250_000;

#[derive(Debug)]
pub(crate) struct StreamTable {
    snapshot: Arc<Snapshot>,
    schema: SchemaRef,
}

impl StreamTable {
    pub(crate) fn new(snapshot: Arc<Snapshot>) -> Self {
        Self { schema: arrow_schema(&snapshot.stream.schema, &Projection::All), snapshot }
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
            let (first, last) = self.snapshot.files[*at].time_us;
            wanted.iter().all(|times| first <= *times.end() && *times.start() <= last)
        };
        let files: Vec<usize> = (0..self.snapshot.files.len()).filter(may_match).collect();
        let events: u64 = files.iter().map(|at| self.snapshot.files[*at].events).sum();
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
                let projection = part.projection();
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
    /// What it reads. With any column of the events that is `_extra` too, which may have values of theirs.
    fn projection(&self) -> Projection {
        let names = || self.schema.fields().iter().map(|field| field.name().clone());
        let has_own = names().any(|name| self.snapshot.stream.schema.named(None, &name).is_some());
        Projection::Only(names().chain(has_own.then(|| "_extra".to_owned())).collect())
    }

    fn read_files(&self, batches: &Sender<Result<RecordBatch>>) -> Result<()> {
        let columns = arrow_schema(&self.snapshot.stream.schema, &self.projection());
        self.files.iter().try_for_each(|at| {
            self.snapshot.files[*at].read(&columns, i64::MIN, |batch| self.send(&batch, batches))
        })
    }

    fn send(&self, batch: &RecordBatch, batches: &Sender<Result<RecordBatch>>) -> Result<()> {
        let mut strays = lancer_tasks::lock(&self.snapshot.strays).clone();
        find_strays(batch, &self.snapshot.stream.schema, &mut strays);
        lancer_tasks::lock(&self.snapshot.strays).extend(strays);
        batches
            .blocking_send(Ok(conform(batch, &self.schema, &self.snapshot.stream.spec.time.zone)?))
            .map_err(|_| exec_datafusion_err!("the query has ended"))
    }
}
