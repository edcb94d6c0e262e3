//! Which rows a scan gives.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use lancer_expr::{Needs, is_true};

use super::bounds::Bounds;
use super::coded::Coded;
use super::needs::needs_of;
use crate::Result;

type Test = Box<dyn Fn(&RecordBatch) -> BooleanBuffer + Send + Sync>;

/// Conditions that must all hold, and what they ask of statistics and of a word index.
pub(crate) struct Filter {
    /// The columns that the filter reads.
    pub(super) columns: SchemaRef,
    pub(super) bounds: Bounds,
    pub(super) needs: Needs,
    /// An equivalent filter that works on dictionaries.
    pub(super) coded: Option<Coded>,
    condition: Option<Arc<dyn PhysicalExpr>>,
    test: Option<Test>,
}

impl Default for Filter {
    fn default() -> Self {
        let (columns, bounds) = (Schema::empty().into(), Bounds::default());
        Self { columns, bounds, needs: Needs::NOTHING, coded: None, condition: None, test: None }
    }
}

pub(super) fn compile(
    expr: &Expr,
    columns: &SchemaRef,
    props: &ExecutionProps,
) -> datafusion::error::Result<Arc<dyn PhysicalExpr>> {
    create_physical_expr(expr, &DFSchema::try_from(columns.clone())?, props, &Default::default())
}

impl Filter {
    /// Creates a filter from conditions on a table with these columns. Their types must already be coerced.
    pub(crate) fn new(conditions: &[Expr], table: &Schema, props: &ExecutionProps) -> Result<Self> {
        let names =
            BTreeSet::from_iter(conditions.iter().flat_map(Expr::column_refs).map(|column| &column.name));
        let used = table.fields().iter().filter(|field| names.contains(field.name()));
        let columns = Arc::new(Schema::new(Fields::from_iter(used.cloned())));
        let schema = DFSchema::try_from(columns.clone())?;
        let condition = conjunction(conditions.iter().cloned());
        Ok(Self {
            bounds: Bounds::new(conditions, &schema, props),
            needs: Needs::All(conditions.iter().map(|condition| needs_of(condition, &schema)).collect()),
            coded: Coded::new(conditions, table, &schema, props)?,
            condition: condition.map(|all| compile(&all, &columns, props)).transpose()?,
            columns,
            test: None,
        })
    }

    /// Adds a `test` that reads `columns`, and that passes no row unless the index meets its `needs`.
    pub(crate) fn and(
        self,
        columns: &Fields,
        needs: Needs,
        test: impl Fn(&RecordBatch) -> BooleanBuffer + Send + Sync + 'static,
    ) -> Self {
        let own = self.columns.fields();
        let all = own.iter().chain(columns.iter().filter(|field| own.find(field.name()).is_none()));
        Self {
            columns: Schema::new(Fields::from_iter(all.cloned())).into(),
            needs: Needs::All(vec![self.needs, needs]),
            coded: None,
            test: Some(Box::new(test)),
            ..self
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.condition.is_none() && self.test.is_none()
    }

    /// Returns the rows that pass. The batch must have the filter's columns.
    pub(super) fn select(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let passing = match &self.condition {
            Some(condition) => is_true(&condition.evaluate(batch)?.into_array(batch.num_rows())?),
            None => BooleanBuffer::new_set(batch.num_rows()),
        };
        Ok(match &self.test {
            Some(test) if passing.has_true() => &passing & &test(batch),
            _ => passing,
        })
    }
}

/// The times outside which a condition is false, as far as its comparisons of `_time` with constants tell.
pub(crate) fn times_of(condition: &Expr) -> RangeInclusive<i64> {
    let all = i64::MIN..=i64::MAX;
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return all };
    if let Operator::And | Operator::Or = op {
        let [(a, b), (c, d)] = [left, right].map(|side| times_of(side).into_inner());
        return if *op == Operator::And { a.max(c)..=b.min(d) } else { a.min(c)..=b.max(d) };
    }
    let is_time = |expr: &Expr| matches!(expr, Expr::Column(column) if column.name == "_time");
    let us = match (&**left, right.as_literal()) {
        (time, Some(ScalarValue::TimestampMicrosecond(Some(us), _))) if is_time(time) => *us,
        (Expr::Cast(cast), Some(ScalarValue::TimestampNanosecond(Some(ns), Some(_))))
            if is_time(&cast.expr) =>
        {
            ns.div_euclid(1000)
        }
        _ => return all,
    };
    match op {
        Operator::Gt | Operator::GtEq => us..=i64::MAX,
        Operator::Lt | Operator::LtEq => i64::MIN..=us,
        Operator::Eq => us..=us,
        _ => all,
    }
}

/// A constant of the type of a table's `_time`.
pub(crate) fn time_literal(us: i64, table: &Schema) -> Expr {
    let zone = match table.fields().find("_time").map(|(_, field)| field.data_type()) {
        Some(arrow::datatypes::DataType::Timestamp(_, zone)) => zone.clone(),
        _ => None,
    };
    datafusion::logical_expr::lit(ScalarValue::TimestampMicrosecond(Some(us), zone))
}
