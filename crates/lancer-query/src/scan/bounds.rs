//! Ruling out row groups and pages by the least and the greatest of their values.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use lancer_files::SeekableFile;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;

use super::filter::compile;
use super::is_same_type;
use super::members::path_of;

/// The conditions of a filter that statistics can tell something about.
#[derive(Default)]
pub(super) struct Bounds(Vec<Condition>);

struct Condition {
    /// Its columns are named by their positions in `leaves`, since DataFusion knows no statistics of members.
    predicate: PruningPredicate,
    leaves: Vec<(Vec<String>, FieldRef)>,
}

impl Condition {
    fn new(condition: &Expr, columns: &DFSchema, props: &ExecutionProps) -> datafusion::error::Result<Self> {
        let mut leaves = Vec::<(Vec<String>, FieldRef)>::new();
        let flat = condition.clone().transform_down(|part| {
            let Some(path) = path_of(&part) else { return Ok(Transformed::no(part)) };
            let at = leaves.iter().position(|(known, _)| *known == path).unwrap_or(leaves.len());
            if at == leaves.len() {
                leaves.push((path, Field::new(at.to_string(), part.get_type(columns)?, true).into()));
            }
            Ok(Transformed::new(
                Column::new_unqualified(at.to_string()).into(),
                true,
                TreeNodeRecursion::Jump,
            ))
        })?;
        let schema = Arc::new(Schema::new(Vec::from_iter(leaves.iter().map(|(_, field)| field.clone()))));
        let flat = compile(&flat.data, &schema, props)?;
        Ok(Self {
            predicate: PruningPredicateBuilder::new().with_file_schema(schema).try_build(flat)?,
            leaves,
        })
    }

    /// A value that did not fit its column is in `_extra`, where the query must see it to warn of it. No time is.
    fn holds_with_strays(&self) -> bool {
        self.leaves.iter().all(|(path, _)| ["_time", "_received"].contains(&path[0].as_str()))
    }
}

impl Bounds {
    pub(super) fn new(conditions: &[Expr], columns: &DFSchema, props: &ExecutionProps) -> Self {
        let known = conditions.iter().filter_map(|condition| Condition::new(condition, columns, props).ok());
        Self(known.filter(|condition| !condition.predicate.always_true()).collect())
    }

    /// Those of some row groups in which a row may pass.
    pub(super) fn groups(
        &self,
        file: &SeekableFile,
        mut groups: Vec<usize>,
        has_strays: &dyn Fn(usize) -> bool,
    ) -> Vec<usize> {
        for condition in &self.0 {
            let stretches = Stretches { file, condition, kind: Kind::Groups(&groups) };
            let mut may_pass = condition.predicate.prune(&stretches).unwrap_or_default().into_iter();
            groups.retain(|group| {
                may_pass.next() != Some(false) || (has_strays(*group) && !condition.holds_with_strays())
            });
        }
        groups
    }

    /// The rows of a row group's pages in which one may pass.
    pub(super) fn rows(&self, file: &SeekableFile, group: usize, has_strays: bool) -> RowSelection {
        let count = file.footer().row_group(group).num_rows();
        let by_pages = |condition: &Condition| {
            let [(path, _)] = &condition.leaves[..] else { return None };
            let (index, leaf) =
                (file.footer().page_index_for_row_group(group), leaf_at(file.footer(), path)?);
            let pages =
                index.column_index(leaf).and(index.page_locations(leaf)).filter(|pages| pages.len() > 1)?;
            let ends = pages.iter().skip(1).map(|page| page.first_row_index).chain([count]);
            let rows = Vec::from_iter(ends.zip(pages).map(|(end, page)| (end - page.first_row_index) as u64));
            let may_pass = condition
                .predicate
                .prune(&Stretches { file, condition, kind: Kind::Pages(group, &rows) })
                .ok()?;
            let selector =
                |(rows, may_pass): (&u64, bool)| RowSelector { row_count: *rows as usize, skip: !may_pass };
            Some(RowSelection::from_iter(rows.iter().zip(may_pass).map(selector)))
        };
        let usable = self.0.iter().filter(|condition| !has_strays || condition.holds_with_strays());
        usable
            .filter_map(by_pages)
            .fold(vec![RowSelector::select(count as usize)].into(), |all, some| all.intersection(&some))
    }
}

/// The position of the leaf at a path of members.
fn leaf_at(footer: &ParquetMetaData, path: &[impl AsRef<str>]) -> Option<usize> {
    let mut leaves = footer.file_metadata().schema_descr().columns().iter();
    leaves.position(|leaf| {
        leaf.max_rep_level() == 0 && leaf.path().parts().iter().eq(path.iter().map(AsRef::as_ref))
    })
}

/// No `_time` in a row group is later.
pub(super) fn latest_us(footer: &ParquetMetaData, group: usize) -> i64 {
    match leaf_at(footer, &["_time"]).and_then(|leaf| footer.row_group(group).column(leaf).statistics()) {
        Some(Statistics::Int64(bounds)) => bounds.max_opt().copied().unwrap_or(i64::MAX),
        _ => i64::MAX,
    }
}

/// Whether a column may have any value in a row group.
pub(super) fn has_values(footer: &ParquetMetaData, group: usize, column: &str) -> bool {
    leaf_at(footer, &[column]).map(|leaf| footer.row_group(group).column(leaf)).is_some_and(|chunk| {
        chunk.statistics().and_then(Statistics::null_count_opt) != Some(chunk.num_values() as u64)
    })
}

/// Stretches of a file's rows, as a condition sees them.
struct Stretches<'a> {
    file: &'a SeekableFile,
    condition: &'a Condition,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Groups(&'a [usize]),
    /// Of one leaf in a row group, with the number of rows in each.
    Pages(usize, &'a [u64]),
}

#[derive(Clone, Copy)]
enum Fact {
    Least,
    Greatest,
    Nulls,
    Nans,
}

impl Stretches<'_> {
    /// `None` unless the file has the column, with the type that the condition expects.
    fn facts(&self, column: &Column, fact: Fact) -> Option<ArrayRef> {
        let ((path, field), footer) =
            (self.condition.leaves.get(column.name.parse::<usize>().ok()?)?, self.file.footer());
        let mut stored = &DataType::Struct(self.file.schema().fields().clone());
        for name in path {
            let DataType::Struct(members) = stored else { return None };
            stored = members.find(name)?.1.data_type();
        }
        let leaf = leaf_at(footer, path).filter(|_| is_same_type(stored, field.data_type()))?;
        let converter =
            StatisticsConverter::from_column_index(leaf, field, footer.file_metadata().schema_descr())
                .ok()?;
        let converter = converter
            .with_missing_null_counts_as_zero(false)
            .with_column_orders(footer.file_metadata().column_orders().map(Vec::as_slice));
        let counts = |counts: UInt64Array| Arc::new(counts) as ArrayRef;
        let facts = match self.kind {
            Kind::Groups(groups) => {
                let groups = groups.iter().map(|group| footer.row_group(*group));
                match fact {
                    Fact::Least => converter.row_group_mins(groups),
                    Fact::Greatest => converter.row_group_maxes(groups),
                    Fact::Nulls => converter.row_group_null_counts(groups).map(counts),
                    Fact::Nans => converter.row_group_nan_counts(groups).map(counts),
                }
            }
            Kind::Pages(group, _) => {
                let index = &**footer.page_index()?;
                match fact {
                    Fact::Least => converter.data_page_mins(index, [&group]),
                    Fact::Greatest => converter.data_page_maxes(index, [&group]),
                    Fact::Nulls => converter.data_page_null_counts(index, [&group]).map(counts),
                    Fact::Nans => converter.data_page_nan_counts(index, [&group]).map(counts),
                }
            }
        };
        facts.ok().filter(|facts| facts.len() == self.num_containers())
    }

    /// Parquet's bounds leave out NaN, which SQL here takes for the greatest of all numbers.
    fn bounds(&self, column: &Column, fact: Fact) -> Option<ArrayRef> {
        let bounds = self.facts(column, fact)?;
        if !bounds.data_type().is_floating() {
            return Some(bounds);
        }
        let nans = UInt64Array::from(self.facts(column, Fact::Nans)?.to_data());
        nullif(&bounds, &BooleanArray::from_iter(nans.iter().map(|count| Some(count != Some(0))))).ok()
    }
}

impl PruningStatistics for Stretches<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, Fact::Least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, Fact::Greatest)
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.facts(column, Fact::Nulls)
    }

    fn num_containers(&self) -> usize {
        match self.kind {
            Kind::Groups(groups) => groups.len(),
            Kind::Pages(_, rows) => rows.len(),
        }
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let of_group = |group: &usize| self.file.footer().row_group(*group).num_rows() as u64;
        Some(Arc::new(match self.kind {
            Kind::Groups(groups) => UInt64Array::from_iter_values(groups.iter().map(of_group)),
            Kind::Pages(_, rows) => rows.to_vec().into(),
        }))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
