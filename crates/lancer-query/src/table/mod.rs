//! A stream as a table of SQL. It is planned with the stream's columns alone, and then bound to a snapshot.

mod grouping;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
pub(crate) use grouping::sum_up_batches;
use lancer_decode::{Projection, arrow_schema};
use lancer_model::{Stream, StreamId};

use crate::Error;
use crate::scan::{Filter, Members, Newest, Scan, Share, time_literal, times_of};
use crate::snapshot::{Snapshot, Wants};

/// A table smaller than this is read by one thread, and so in order.
const EVENTS_PER_THREAD: u64 = 250_000;
/// On S3 and HDFS a thread mostly waits, so one thread is used per this many files, up to `MAX_REMOTE_THREADS`.
const REMOTE_FILES_PER_THREAD: usize = 16;
pub(crate) const MAX_REMOTE_THREADS: usize = 8;
/// How many batches of up to half a megabyte a thread reads ahead. With few, it mostly waits to be woken.
const READ_AHEAD: usize = 16;
/// For a larger limit, keeping track of the newest rows would take more memory than it saves work.
const MAX_NEWEST: usize = 1_000_000;

#[derive(Debug, Clone)]
pub(crate) struct StreamTable {
    stream: StreamId,
    schema: SchemaRef,
    bound: Option<(Arc<Snapshot>, Arc<Members>)>,
    /// The row limit, if the query takes only the newest rows.
    newest: Option<usize>,
    /// The columns of text that it gives as dictionaries.
    coded: BTreeSet<String>,
}

impl StreamTable {
    pub(crate) fn new(stream: &Stream) -> Self {
        Self {
            stream: stream.id,
            schema: arrow_schema(&stream.schema, &Projection::All),
            bound: None,
            coded: BTreeSet::new(),
            newest: None,
        }
    }

    fn of(step: &LogicalPlan) -> Option<(&TableScan, Self)> {
        let LogicalPlan::TableScan(scan) = step else { return None };
        Some((scan, source_as_provider(&scan.source).ok()?.downcast_ref::<Self>()?.clone()))
    }

    fn put_in(self, scan: &TableScan) -> LogicalPlan {
        LogicalPlan::TableScan(TableScan { source: provider_as_source(Arc::new(self)), ..scan.clone() })
    }
}

fn times_of_all(filters: &[Expr]) -> RangeInclusive<i64> {
    let narrower = |(first, last): (i64, i64), times: RangeInclusive<i64>| {
        (first.max(*times.start()), last.min(*times.end()))
    };
    let (first, last) = filters.iter().map(times_of).fold((i64::MIN, i64::MAX), narrower);
    first..=last
}

/// Restricts an unoptimised plan to the events whose `_time` is before `until_ms`.
pub(crate) fn until(written: LogicalPlan, until_ms: i64) -> Result<LogicalPlan> {
    let limited = written.transform_up_with_subqueries(|step| {
        let Some((scan, table)) = StreamTable::of(&step) else { return Ok(Transformed::no(step)) };
        let time = Expr::Column(Column::new(Some(scan.table_name.clone()), "_time"));
        let is_before = time.lt(time_literal(until_ms.saturating_mul(1000), &table.schema));
        Ok(Transformed::yes(LogicalPlanBuilder::from(step).filter(is_before)?.build()?))
    });
    Ok(limited?.data)
}

/// What an optimised plan reads of a stream.
pub(crate) fn wants(plan: &LogicalPlan, stream: StreamId) -> Result<Wants> {
    let (mut first_us, mut last_us, mut names) =
        (i64::MAX, i64::MIN, BTreeSet::from(["_time", "_extra"].map(String::from)));
    plan.apply_with_subqueries(|step| {
        if let Some((scan, _)) = StreamTable::of(step).filter(|(_, table)| table.stream == stream) {
            let times = times_of_all(&scan.filters);
            (first_us, last_us) = (first_us.min(*times.start()), last_us.max(*times.end()));
            names.extend(scan.projected_schema.fields().iter().map(|field| field.name().clone()));
            names.extend(scan.filters.iter().flat_map(Expr::column_refs).map(|column| column.name.clone()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(Wants { times_us: first_us..=last_us, held: Some(Projection::Only(names)) })
}

/// Gives the tables of an `optimised` plan their snapshots. `written` is the plan as it was before.
pub(crate) fn bind(
    optimised: LogicalPlan,
    written: &LogicalPlan,
    snapshots: &[Arc<Snapshot>],
) -> Result<LogicalPlan> {
    let bound = optimised.transform_up_with_subqueries(|step| {
        if let LogicalPlan::Sort(sort) = &step
            && let (Some(count), Some(first)) =
                (sort.fetch.filter(|count| *count <= MAX_NEWEST), sort.expr.first())
            && let (Expr::Column(column), false) = (&first.expr, first.asc)
            && let Some(input) =
                only_newest(&sort.input, sort.input.schema().maybe_index_of_column(column), count)
        {
            return Ok(Transformed::yes(step.with_new_exprs(step.expressions(), vec![input])?));
        }
        if let Some(faster) = grouping::by_codes(&step)? {
            return Ok(Transformed::yes(faster));
        }
        let Some((scan, table)) = StreamTable::of(&step) else { return Ok(Transformed::no(step)) };
        let snapshot = snapshots.iter().find(|snapshot| snapshot.stream.id == table.stream).cloned();
        let members = Arc::new(Members::of(written, table.schema.fields())?);
        Ok(Transformed::yes(
            StreamTable { bound: snapshot.map(|snapshot| (snapshot, members)), ..table }.put_in(scan),
        ))
    });
    Ok(bound?.data)
}

/// Rewrites a plan to return only its newest rows, if it has one row per stream row and `_time` is its column `at`.
fn only_newest(plan: &LogicalPlan, at: Option<usize>, count: usize) -> Option<LogicalPlan> {
    let (input, at) = match (plan, at?) {
        (LogicalPlan::SubqueryAlias(alias), at) => (&alias.input, Some(at)),
        (LogicalPlan::Projection(projection), at) => {
            let Expr::Column(column) = projection.expr[at].clone().unalias() else { return None };
            (&projection.input, projection.input.schema().maybe_index_of_column(&column))
        }
        (_, at) => {
            let (scan, table) = StreamTable::of(plan)?;
            let is_by_time = scan.projected_schema.field(at).name() == "_time" && scan.fetch.is_none();
            return is_by_time.then(|| StreamTable { newest: Some(count), ..table }.put_in(scan));
        }
    };
    plan.with_new_exprs(plan.expressions(), vec![only_newest(input, at, count)?]).ok()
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
        let needs_more_than_a_row = |part: &Expr| {
            use Expr::*;
            let is_outside = matches!(
                part,
                ScalarSubquery(_)
                    | InSubquery(_)
                    | Exists(_)
                    | SetComparison(_)
                    | OuterReferenceColumn(..)
                    | Placeholder(_)
            );
            Ok(is_outside || part.is_volatile_node())
        };
        let support = |filter: &&Expr| match filter.exists(needs_more_than_a_row)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (snapshot, members) =
            self.bound.clone().ok_or_else(|| to_engine(Error::Failed("a table has no snapshot".into())))?;
        let columns =
            projection.map_or(Ok(self.schema()), |columns| self.schema.project(columns).map(Arc::new))?;
        let columns =
            Vec::from_iter(columns.fields().iter().map(|field| grouping::as_coded(field, &self.coded)));
        let columns = Arc::new(arrow::datatypes::Schema::new(columns));
        let filter = Filter::new(filters, &self.schema, session.execution_props()).map_err(to_engine)?.into();

        let mut files = snapshot.files_during(&times_of_all(filters));
        if self.newest.is_some() {
            files.sort_by_key(|at| std::cmp::Reverse(snapshot.files[*at].time_us.1));
        }
        let events: u64 = files.iter().map(|at| snapshot.files[*at].events).sum();
        let remote = files.iter().filter(|at| snapshot.files[**at].is_remote()).count();
        let threads = (session.config().target_partitions().min(1 + (events / EVENTS_PER_THREAD) as usize))
            .max((remote / REMOTE_FILES_PER_THREAD).min(MAX_REMOTE_THREADS));
        let shares = Vec::from_iter(files.into_iter().flat_map(|at| snapshot.shares(at, threads)));
        let scan =
            Scan { snapshot, columns: columns.clone(), members, filter, newest: None, finds_strays: true };
        let part = |thread| {
            let shares = shares.iter().copied().skip(thread).step_by(threads).collect();
            Arc::new(Part {
                scan: scan.clone(),
                shares,
                newest: self.newest,
                has_buffer: thread == threads - 1,
            }) as _
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            columns,
            (0..threads).map(part).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

fn to_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// One thread's part of a scan.
#[derive(Clone)]
struct Part {
    scan: Scan,
    shares: Vec<Share>,
    newest: Option<usize>,
    has_buffer: bool,
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.shares.fmt(f)
    }
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.scan.columns
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStream::builder(self.scan.columns.clone(), READ_AHEAD);
        let (Self { mut scan, shares, newest, has_buffer }, batches) = (self.clone(), builder.tx());
        // Made here, since a recursive query runs the same part again.
        scan.newest = newest.map(|count| Newest::new(count).into());
        let send = move |batch: RecordBatch| {
            // A large batch waits until the others have been taken.
            let room = (1 + (batch.get_array_memory_size() >> 19)).min(READ_AHEAD);
            let slot = futures::executor::block_on(batches.reserve_many(room))
                .ok()
                .and_then(|mut slots| slots.next());
            slot.map(|slot| {
                if batch.num_rows() > 0 {
                    slot.send(Ok(batch))
                }
            })
            .ok_or_else(|| Error::Failed("the query has ended".into()))
        };
        let read = async move {
            let (own, mut to_query) = (scan.clone(), send.clone());
            if has_buffer && newest.is_some() {
                scan.read_buffer(send.clone()).await?;
            }
            lancer_tasks::blocking(move || {
                let may_be_newest = |share: &&Share| {
                    own.newest
                        .as_ref()
                        .is_none_or(|newest| own.snapshot.files[share.file].time_us.1 >= newest.floor_us())
                };
                shares
                    .iter()
                    .take_while(may_be_newest)
                    .try_for_each(|share| own.read_file(*share, &mut to_query))
            })
            .await?;
            if has_buffer && newest.is_none() { scan.read_buffer(send).await } else { Ok(()) }
        };
        builder.spawn(async move { read.await.map_err(to_engine) });
        builder.build()
    }
}
