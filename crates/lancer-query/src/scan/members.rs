//! The members of structs that a query uses, so that it reads no other leaves.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{DataType, Fields};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use parquet::file::metadata::ParquetMetaData;

/// The wanted member paths, by top-level column name. A column that is not listed is read whole.
#[derive(Debug, Default)]
pub(crate) struct Members(BTreeMap<String, BTreeSet<Vec<String>>>);

/// The names in `column`, `column.member` or `column['key']`.
pub(super) fn path_of(expr: &Expr) -> Option<Vec<String>> {
    match expr {
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => Some(vec![column.name.clone()]),
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            let (object, keys) = call.args.split_first()?;
            let keys = keys.iter().map(|key| Some(key.as_literal()?.try_as_str()??.to_owned()));
            path_of(object)?.into_iter().map(Some).chain(keys).collect()
        }
        _ => None,
    }
}

impl Members {
    /// Finds the members of a table's columns that a plan uses. The plan must not have been optimised, so that it names all
    /// that it passes on.
    pub(crate) fn of(plan: &LogicalPlan, columns: &Fields) -> datafusion::error::Result<Self> {
        let whole = |plan: &LogicalPlan| {
            Vec::from_iter(plan.schema().fields().iter().map(|field| vec![field.name().clone()]))
        };
        let mut paths = whole(plan);
        plan.apply_with_subqueries(|step| {
            use LogicalPlan::*;
            if !matches!(
                step,
                Projection(_)
                    | Aggregate(_)
                    | Filter(_)
                    | Sort(_)
                    | Limit(_)
                    | SubqueryAlias(_)
                    | Join(_)
                    | Window(_)
            ) {
                paths.extend(step.inputs().into_iter().flat_map(whole));
            }
            step.apply_expressions(|expr| {
                expr.apply(|part| {
                    let path = path_of(part).map(|path| paths.push(path));
                    Ok(if path.is_some() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
                })
            })
        })?;
        let mut members = Self::default();
        for mut path in paths {
            // A map's keys are not members, and an unknown name is that of another table's column.
            let (mut level, mut depth) = (Some(columns), 0);
            while let Some((_, field)) =
                level.zip(path.get(depth)).and_then(|(fields, name)| fields.find(name))
            {
                depth += 1;
                level = if let DataType::Struct(fields) = field.data_type() { Some(fields) } else { None };
            }
            if depth > 0 {
                path.truncate(depth);
                members.0.entry(path[0].clone()).or_default().insert(path);
            }
        }
        Ok(members)
    }

    /// The positions of a file's wanted leaves in some top-level columns.
    pub(super) fn leaves(&self, footer: &ParquetMetaData, columns: &BTreeSet<String>) -> Vec<usize> {
        let file = footer.file_metadata().schema_descr();
        let is_wanted = |leaf: &[String]| {
            let is_along = |path: &Vec<String>| path.iter().zip(leaf).all(|(a, b)| a == b);
            columns.contains(&leaf[0]) && self.0.get(&leaf[0]).is_none_or(|paths| paths.iter().any(is_along))
        };
        (0..file.num_columns()).filter(|at| is_wanted(file.columns()[*at].path().parts())).collect()
    }
}
