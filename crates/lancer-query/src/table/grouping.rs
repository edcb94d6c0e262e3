//! Grouping by text that is stored in dictionaries. A row's dictionary codes give its group, so no row is hashed.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, Int32Type, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Aggregate, EmitTo, Expr, LogicalPlan, Projection, TableScan, cast};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, evaluate_many};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt};

use super::StreamTable;
use crate::scan::coded_text;

/// The field as a dictionary, if it is one of `names`.
pub(super) fn as_coded(field: &FieldRef, names: &BTreeSet<String>) -> FieldRef {
    match names.contains(field.name()) {
        true => Arc::new((**field).clone().with_data_type(coded_text())),
        false => field.clone(),
    }
}

/// Returns an equivalent plan, if `step` groups a stream's rows by text columns that it uses only as keys.
///
/// The scan returns those columns as dictionaries, and the group keys are string views, which DataFusion hashes and compares
/// the fastest.
pub(super) fn by_codes(step: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) = step else {
        return Ok(None);
    };
    let Some((scan, table)) = StreamTable::of(input) else { return Ok(None) };
    let (keys, others): (Vec<_>, Vec<_>) = group_expr.iter().partition(|key| matches!(key, Expr::Column(_)));
    let used = BTreeSet::from_iter(others.into_iter().chain(aggr_expr).flat_map(Expr::column_refs));
    let is_text = |name: &String| {
        table.schema.field_with_name(name).is_ok_and(|field| *field.data_type() == DataType::Utf8)
    };
    let keys = keys.into_iter().flat_map(Expr::column_refs).filter(|key| !used.contains(key));
    let coded = BTreeSet::from_iter(keys.map(|key| key.name.clone()).filter(is_text));
    if coded.is_empty() {
        return Ok(None);
    }
    let retyped = |expr: &Expr, kind: DataType| match expr {
        Expr::Column(column) if coded.contains(&column.name) => {
            cast(expr.clone(), kind).alias_qualified(column.relation.clone(), &column.name)
        }
        other => other.clone(),
    };
    let fields = scan.projected_schema.iter().map(|(table, field)| (table.cloned(), as_coded(field, &coded)));
    let projected_schema =
        DFSchema::new_with_metadata(fields.collect(), scan.projected_schema.metadata().clone())?.into();
    let input =
        StreamTable { coded: coded.clone(), ..table }.put_in(&TableScan { projected_schema, ..scan.clone() });
    let keys = group_expr.iter().map(|key| retyped(key, DataType::Utf8View)).collect();
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new(input.into(), keys, aggr_expr.clone())?);
    let as_before = schema.iter().map(|column| retyped(&Expr::from(column), DataType::Utf8)).collect();
    Ok(Some(LogicalPlan::Projection(Projection::try_new(as_before, grouped.into())?)))
}

/// Pre-aggregates each batch by its dictionary codes, in the steps that [`by_codes`] has left with no other key.
pub(crate) fn sum_up_batches(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    // A recursive query resets its steps before each round, and would miss those inside `Sums`.
    if plan.exists(|step| Ok(step.downcast_ref::<RecursiveQueryExec>().is_some()))? {
        return Ok(plan);
    }
    let changed = plan.transform_up(|step| {
        let Some((grouping, keys)) = step.downcast_ref::<AggregateExec>().and_then(with_coded_keys) else {
            return Ok(Transformed::no(step));
        };
        let (schema, grouping) = (step.schema(), Arc::new(grouping.clone()));
        let parts = (0..grouping.input().output_partitioning().partition_count()).map(|thread| {
            Arc::new(Sums { grouping: grouping.clone(), keys: keys.clone(), schema: schema.clone(), thread })
                as Arc<dyn PartitionStream>
        });
        let sums = StreamingTableExec::try_new(schema.clone(), parts.collect(), None, [], false, None)?;
        let merged = AggregateExec::try_new(
            AggregateMode::PartialReduce,
            grouping.group_expr().as_final(),
            grouping.aggr_expr().to_vec(),
            vec![None; grouping.aggr_expr().len()],
            Arc::new(sums),
            grouping.input_schema(),
        )?;
        Ok(Transformed::yes(Arc::new(merged) as _))
    });
    Ok(changed?.data)
}

type Keys = Vec<Arc<dyn PhysicalExpr>>;

/// The step with its keys before they are cast, if all of those are dictionaries, and its aggregates need only their arguments.
fn with_coded_keys(step: &AggregateExec) -> Option<(&AggregateExec, Keys)> {
    let is_plain = *step.mode() == AggregateMode::Partial
        && step.group_expr().is_single()
        && !step.group_expr().is_empty()
        && step.limit_options().is_none()
        && step.properties().output_ordering().is_none()
        && step.filter_expr().iter().all(Option::is_none)
        && step
            .aggr_expr()
            .iter()
            .all(|sum| sum.groups_accumulator_supported() && sum.order_bys().is_empty());
    let coded = |(key, _): &(Arc<dyn PhysicalExpr>, String)| {
        let key = key.downcast_ref::<CastExpr>().filter(|key| *key.cast_type() == DataType::Utf8View)?.expr();
        (key.data_type(&step.input().schema()).ok()? == coded_text()).then(|| key.clone())
    };
    Some((step, step.group_expr().expr().iter().map(coded).collect::<Option<_>>().filter(|_| is_plain)?))
}

/// One thread's rows, with each batch as the partial results of its groups.
#[derive(Debug, Clone)]
struct Sums {
    grouping: Arc<AggregateExec>,
    keys: Keys,
    schema: SchemaRef,
    thread: usize,
}

impl PartitionStream for Sums {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (own, rows) = (self.clone(), self.grouping.input().execute(self.thread, context));
        let sums = futures::stream::iter([rows]).try_flatten().map(move |batch| own.of(&batch?));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), sums))
    }
}

impl Sums {
    fn of(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let keys = evaluate_many(std::slice::from_ref(&self.keys), batch)?.remove(0);
        let groups = groups_of(&keys, batch.num_rows());
        let as_view = |key: &ArrayRef| {
            let key = groups.as_ref().map_or(Ok(key.clone()), |(_, firsts)| take(key, firsts, None))?;
            arrow::compute::cast(&key, &DataType::Utf8View)
        };
        let mut columns = keys.iter().map(as_view).collect::<std::result::Result<Vec<_>, _>>()?;
        for aggregate in self.grouping.aggr_expr() {
            let values = evaluate_many(&[aggregate.expressions()], batch)?.remove(0);
            let mut sums = aggregate.create_groups_accumulator()?;
            columns.extend(match &groups {
                Some((of_rows, firsts)) => {
                    sums.update_batch(&values, of_rows, None, firsts.len())?;
                    sums.state(EmitTo::All)?
                }
                None => sums.convert_to_state(&values, None)?,
            });
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

/// The group of each row, and the first row of each group. `None` if the codes can make more groups than there are rows.
fn groups_of(keys: &[ArrayRef], rows: usize) -> Option<(Vec<usize>, UInt32Array)> {
    let keys = Vec::from_iter(keys.iter().map(|key| key.as_dictionary::<Int32Type>()));
    // A null has the code after the last.
    let codes = |key: &DictionaryArray<Int32Type>| key.values().len() + 1;
    let count = keys.iter().try_fold(1, |count, key| Some(count * codes(key)).filter(|all| *all <= rows))?;
    let mut groups = vec![0; rows];
    for key in keys {
        let (codes, own): (_, &Int32Array) = (codes(key), key.keys());
        let add = |(group, code): (&mut usize, usize)| *group = *group * codes + code;
        match own.null_count() {
            0 => groups.iter_mut().zip(own.values().iter().map(|code| *code as usize)).for_each(add),
            _ => groups
                .iter_mut()
                .zip(own.iter().map(|code| code.map_or(codes - 1, |code| code as usize)))
                .for_each(add),
        }
    }
    let (mut numbers, mut firsts) = (vec![usize::MAX; count], Vec::new());
    for (row, group) in groups.iter_mut().enumerate() {
        if numbers[*group] == usize::MAX {
            numbers[*group] = firsts.len();
            firsts.push(row as u32);
        }
        *group = numbers[*group];
    }
    Some((groups, firsts.into()))
}
