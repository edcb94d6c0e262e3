//! Ruling out row groups and pages by the least and the greatest of their values.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use lancer_files::SeekableFile;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;

use super::filter::compile;
use super::is_same_type;
use super::members::path_of;

/// The conditions of a filter that statistics can tell something about.
#[derive(Default)]
pub(super) struct Bounds(Vec<Condition>);

struct Condition {
    /// Built from the [flattened](flatten) condition, since DataFusion has no statistics for struct members.
    predicate: PruningPredicate,
    paths: Vec<Path>,
}

/// A column's name, and those of the members on the way to a leaf.
type Path = Vec<String>;

/// Rewrites a condition to use one column per leaf, named by position. Returns the condition, the columns, and each leaf's
/// path.
pub(super) fn flatten(
    condition: &Expr,
    columns: &DFSchema,
    props: &ExecutionProps,
) -> datafusion::error::Result<(Arc<dyn PhysicalExpr>, SchemaRef, Vec<Path>)> {
    let (mut paths, mut fields) = (Vec::new(), Vec::new());
    let flat = condition.clone().transform_down(|part| {
        let Some(path) = path_of(&part) else { return Ok(Transformed::no(part)) };
        let at = paths.iter().position(|known| *known == path).unwrap_or(paths.len());
        if at == paths.len() {
            paths.push(path);
            fields.push(Field::new(at.to_string(), part.get_type(columns)?, true));
        }
        Ok(Transformed::new(Column::new_unqualified(at.to_string()).into(), true, TreeNodeRecursion::Jump))
    })?;
    let schema = Arc::new(Schema::new(fields));
    Ok((compile(&flat.data, &schema, props)?, schema, paths))
}

impl Condition {
    fn new(condition: &Expr, columns: &DFSchema, props: &ExecutionProps) -> Option<Self> {
        // DataFusion casts the bounds, which stay valid only if the cast preserves order.
        let breaks_order = |part: &Expr| match part {
            Expr::Cast(Cast { expr, .. }) => Ok(!matches!(
                (expr.get_type(columns)?, part.get_type(columns)?),
                (DataType::Int64, DataType::Float64)
                    | (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, Some(_)))
            )),
            part => Ok(matches!(part, Expr::TryCast(_))),
        };
        condition.exists(breaks_order).ok().filter(|breaks| !breaks)?;
        let (flat, schema, paths) = flatten(condition, columns, props).ok()?;
        let predicate = PruningPredicateBuilder::new().with_file_schema(schema).try_build(flat).ok()?;
        (!predicate.always_true()).then_some(Self { predicate, paths })
    }

    /// Whether pruning is safe despite values in `_extra`, which the query must see to warn of them. Times are never in
    /// `_extra`.
    fn holds_with_strays(&self) -> bool {
        self.paths.iter().all(|path| ["_time", "_received"].contains(&path[0].as_str()))
    }
}

impl Bounds {
    pub(super) fn new(conditions: &[Expr], columns: &DFSchema, props: &ExecutionProps) -> Self {
        Self(conditions.iter().filter_map(|condition| Condition::new(condition, columns, props)).collect())
    }

    /// Returns the given row groups that may contain a matching row.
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

    /// Removes from a row group's `chosen` rows the pages in which no row can match.
    pub(super) fn narrow(
        &self,
        chosen: &mut BooleanBuffer,
        file: &SeekableFile,
        group: usize,
        has_strays: bool,
    ) {
        let count = file.footer().row_group(group).num_rows();
        let by_pages = |condition: &Condition| {
            let [path] = &condition.paths[..] else { return None };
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
            let mut passing = BooleanBufferBuilder::new(count as usize);
            rows.iter().zip(may_pass).for_each(|(rows, may_pass)| passing.append_n(*rows as usize, may_pass));
            Some(passing.finish()).filter(|passing| passing.len() == count as usize)
        };
        let usable = self.0.iter().filter(|condition| !has_strays || condition.holds_with_strays());
        usable.filter_map(by_pages).for_each(|passing| *chosen = &*chosen & &passing);
    }
}

/// The position of the leaf at a path of members.
fn leaf_at(footer: &ParquetMetaData, path: &[impl AsRef<str>]) -> Option<usize> {
    let mut leaves = footer.file_metadata().schema_descr().columns().iter();
    leaves.position(|leaf| {
        leaf.max_rep_level() == 0 && leaf.path().parts().iter().eq(path.iter().map(AsRef::as_ref))
    })
}

/// Like `leaf_at`, but only if the file stores the leaf with the given type.
pub(super) fn typed_leaf(file: &SeekableFile, path: &[impl AsRef<str>], kind: &DataType) -> Option<usize> {
    let mut stored = &DataType::Struct(file.schema().fields().clone());
    for name in path {
        let DataType::Struct(members) = stored else { return None };
        stored = members.find(name.as_ref())?.1.data_type();
    }
    leaf_at(file.footer(), path).filter(|_| is_same_type(stored, kind))
}

/// Returns an upper bound on `_time` in a row group.
pub(super) fn latest_us(file: &SeekableFile, group: usize) -> i64 {
    let leaf = typed_leaf(file, &["_time"], &DataType::Timestamp(TimeUnit::Microsecond, None));
    match leaf.and_then(|leaf| file.footer().row_group(group).column(leaf).statistics()) {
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
    /// The pages of one leaf in a row group, with the number of rows in each page.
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
        let (at, footer) = (column.name.parse::<usize>().ok()?, self.file.footer());
        let field = self.condition.predicate.schema().fields().get(at)?;
        let leaf = typed_leaf(self.file, &self.condition.paths[at], field.data_type())?;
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

    /// Returns the bounds. Parquet's bounds leave out NaN, which SQL here treats as the greatest number.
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
