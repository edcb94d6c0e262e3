//! Conditions on text that repeats, worked out once for each value in a row group's dictionary.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Int32Type, Schema, SchemaRef};
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use lancer_expr::is_true;
use lancer_files::{Leaves, SeekableFile};

use super::Filter;
use super::bounds::{flatten, typed_leaf};
use super::groups::within;
use super::members::path_of;
use crate::Result;

/// A larger dictionary, as it is stored, may have about as many values as a batch has rows.
const MAX_DICTIONARY_BYTES: i64 = 16 << 10;

/// Returns the type of dictionary-encoded text.
pub(crate) fn coded_text() -> DataType {
    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
}

/// Texts as a dictionary with an entry for each row, which takes no hashing.
pub(super) fn each_alone(texts: ArrayRef) -> std::result::Result<ArrayRef, ArrowError> {
    let codes = Int32Array::new((0..texts.len() as i32).collect(), texts.nulls().cloned());
    Ok(Arc::new(DictionaryArray::try_new(codes, texts)?))
}

/// The leaf of text at a path, if it has a small dictionary in a row group.
pub(super) fn small_dictionary(file: &SeekableFile, group: usize, path: &[String]) -> Option<usize> {
    let leaf = typed_leaf(file, path, &DataType::Utf8)?;
    let chunk = file.footer().row_group(group).column(leaf);
    (chunk.data_page_offset() - chunk.dictionary_page_offset()? <= MAX_DICTIONARY_BYTES).then_some(leaf)
}

/// A filter split into conditions on dictionaries, and the rest.
pub(super) struct Coded {
    /// Each condition, with the path of its one leaf and a schema of only that leaf.
    conditions: Vec<(Vec<String>, SchemaRef, Arc<dyn PhysicalExpr>)>,
    /// The other conditions.
    rest: Arc<Filter>,
}

/// Whether a condition compares one leaf of text with constants. No value can make such a condition fail.
fn is_of_one_text(condition: &Expr, columns: &DFSchema) -> bool {
    let (text, constants) = match condition {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => (left, vec![&**right]),
        Expr::Like(like) => (&like.expr, vec![&*like.pattern]),
        Expr::InList(list) => (&list.expr, list.list.iter().collect()),
        _ => return false,
    };
    path_of(text).is_some()
        && text.get_type(columns).is_ok_and(|kind| kind == DataType::Utf8)
        && constants.iter().all(|constant| constant.as_literal().is_some())
}

impl Coded {
    /// Splits a filter. `None` unless some of its conditions compare one text leaf with constants.
    pub(super) fn new(
        conditions: &[Expr],
        table: &Schema,
        columns: &DFSchema,
        props: &ExecutionProps,
    ) -> Result<Option<Self>> {
        let (own, rest): (Vec<_>, Vec<_>) =
            conditions.iter().cloned().partition(|condition| is_of_one_text(condition, columns));
        if own.is_empty() {
            return Ok(None);
        }
        let compile = |condition| {
            flatten(condition, columns, props)
                .map(|(flat, schema, mut paths)| (paths.remove(0), schema, flat))
        };
        let conditions = own.iter().map(compile).collect::<datafusion::error::Result<_>>()?;
        Ok(Some(Self { conditions, rest: Filter::new(&rest, table, props)?.into() }))
    }

    /// Whether each of its leaves has a small dictionary in a row group.
    pub(super) fn serves(&self, file: &SeekableFile, group: usize) -> bool {
        self.conditions.iter().all(|(path, ..)| small_dictionary(file, group, path).is_some())
    }

    /// Takes the rows that fail out of `rows`, and returns the filter that the others must still pass.
    pub(super) fn narrow(
        &self,
        rows: &mut BooleanBuffer,
        file: &SeekableFile,
        group: usize,
    ) -> Result<Arc<Filter>> {
        for (path, schema, condition) in &self.conditions {
            let positions = Vec::from_iter(typed_leaf(file, path, &DataType::Utf8));

            let leaves =
                Leaves { texts_as: positions.iter().map(|leaf| (*leaf, coded_text())).collect(), positions };
            let select = |batch: std::io::Result<RecordBatch>| {
                let (batch, mut nulls) = (batch?, None);
                let leaf = std::iter::successors(Some(batch.column(0)), |values| {
                    Some(values.as_struct_opt()?.column(0))
                });
                let leaf =
                    leaf.inspect(|values| nulls = NullBuffer::union(nulls.as_ref(), values.nulls())).last();
                let texts = leaf.unwrap_or(batch.column(0)).as_dictionary::<Int32Type>();
                // The last entry is the result for null.
                let values = concat(&[texts.values(), &new_null_array(&DataType::Utf8, 1)])?;
                let count = values.len();
                let answers = condition
                    .evaluate(&RecordBatch::try_new(schema.clone(), vec![values])?)?
                    .into_array(count)?;
                let (answers, keys) = (Vec::from_iter(is_true(&answers).iter()), texts.keys().values());
                let passing = BooleanBuffer::collect_bool(keys.len(), |row| {
                    answers.get(keys[row] as usize) == Some(&true)
                });
                Ok(match nulls {
                    Some(nulls) if answers[count - 1] => &passing | &!nulls.inner(),
                    Some(nulls) => &passing & nulls.inner(),
                    None => passing,
                })
            };
            let passing = file.read(group, &leaves, rows)?.map(select).collect::<Result<Vec<_>>>()?;
            *rows = within(rows, 0, passing.into_iter());
        }
        Ok(self.rest.clone())
    }
}
