//! Grouping by text as views. A view holds a short text itself, so reading, hashing and comparing it copies nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, TableScan, cast};

use super::StreamTable;

/// The field as a view, if it is one of `names`.
pub(super) fn as_view(field: &FieldRef, names: &BTreeSet<String>) -> FieldRef {
    match names.contains(field.name()) {
        true => Arc::new((**field).clone().with_data_type(DataType::Utf8View)),
        false => field.clone(),
    }
}

/// A plan with the same result, if `step` groups a stream's rows by columns of text that it has no other use for.
pub(super) fn by_views(step: &LogicalPlan) -> Result<Option<LogicalPlan>> {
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
    let views = BTreeSet::from_iter(keys.map(|key| key.name.clone()).filter(is_text));
    if views.is_empty() {
        return Ok(None);
    }
    let fields = scan.projected_schema.iter().map(|(table, field)| (table.cloned(), as_view(field, &views)));
    let projected_schema =
        DFSchema::new_with_metadata(fields.collect(), scan.projected_schema.metadata().clone())?.into();
    let input = StreamTable { views, ..table }.put_in(&TableScan { projected_schema, ..scan.clone() });
    let grouped = Aggregate::try_new(input.into(), group_expr.clone(), aggr_expr.clone())?;
    let as_before = grouped.schema.iter().map(|(table, field)| match Expr::from((table, field)) {
        view if *field.data_type() == DataType::Utf8View
            && schema
                .field_with_name(table, field.name())
                .is_ok_and(|old| *old.data_type() == DataType::Utf8) =>
        {
            cast(view, DataType::Utf8).alias_qualified(table.cloned(), field.name())
        }
        other => other,
    });
    let columns = as_before.collect();
    Ok(Some(LogicalPlan::Projection(Projection::try_new(columns, LogicalPlan::Aggregate(grouped).into())?)))
}
