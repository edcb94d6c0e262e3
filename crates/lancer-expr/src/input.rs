//! A field as an expression sees it: its value, its text, or only whether it is there.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::error::ArrowError;

use crate::{Use, is_present};

/// The original text of values that a column does not store as written, by the column's dotted name.
pub type Written = [(Arc<str>, ArrayRef)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Value,
    Text,
    Presence,
}

#[derive(Debug)]
pub(crate) struct Input {
    pub(crate) name: String,
    /// The column's index at each level of nesting, outermost first.
    pub(crate) path: Vec<usize>,
    /// The type of its column.
    pub(crate) kind: DataType,
    pub(crate) view: View,
}

impl View {
    pub(crate) fn of(role: Use, kind: &DataType) -> Self {
        match role {
            Use::Presence => Self::Presence,
            Use::Text | Use::Spelling if !kind.is_nested() && *kind != DataType::Binary => Self::Text,
            Use::Word if kind.is_numeric() || *kind == DataType::Boolean => Self::Text,
            _ => Self::Value,
        }
    }
}

impl Input {
    /// Returns the field that describes this input to the planner.
    pub(crate) fn field(&self) -> Field {
        match self.view {
            View::Value => Field::new(&self.name, self.kind.clone(), true),
            View::Text => Field::new(format!("{} (as text)", self.name), DataType::Utf8, true),
            View::Presence => Field::new(format!("{} (if any)", self.name), DataType::Boolean, true),
        }
    }

    pub(crate) fn written<'a>(&self, written: &'a Written) -> Option<&'a ArrayRef> {
        written.iter().find(|(name, _)| **name == *self.name).map(|(_, texts)| texts)
    }

    pub(crate) fn values(&self, batch: &RecordBatch, written: &Written) -> Result<ArrayRef, ArrowError> {
        let (values, texts) = (column_at(batch, &self.path), self.written(written));
        match (self.view, texts) {
            (View::Value, Some(texts)) if let Some(floats) = values.as_primitive_opt::<Float64Type>() => {
                let infinity =
                    |text: Option<&str>| text?.parse().ok().filter(|number: &f64| number.is_infinite());
                let both = floats.iter().zip(texts.as_string::<i32>());
                Ok(Arc::new(
                    both.map(|(float, text)| float.or_else(|| infinity(text))).collect::<Float64Array>(),
                ))
            }
            (View::Value, _) => Ok(values.clone()),
            (View::Text, None) => cast(values, &DataType::Utf8),
            (View::Text, Some(texts)) => {
                zip(&is_present(texts).into(), texts, &cast(values, &DataType::Utf8)?)
            }
            (View::Presence, _) => {
                let present =
                    texts.iter().fold(is_present(values), |present, texts| &present | &is_present(texts));
                Ok(Arc::new(BooleanArray::new(present.clone(), Some(present.into()))))
            }
        }
    }
}

/// Returns the column at an index path, outermost index first.
pub fn column_at<'a>(batch: &'a RecordBatch, path: &[usize]) -> &'a ArrayRef {
    path[1..].iter().fold(batch.column(path[0]), |outer, at| outer.as_struct().column(*at))
}

/// The column with a dotted name, in any letter case.
pub fn column_named<'a>(batch: &'a RecordBatch, path: &str) -> Option<&'a ArrayRef> {
    let mut level = (batch.schema_ref().fields(), batch.columns());
    let mut rest = path;
    loop {
        let find = |name: &str| {
            level.0.iter().position(|field| field.name().eq_ignore_ascii_case(name)).map(|at| &level.1[at])
        };
        if let Some(values) = find(rest) {
            return Some(values);
        }
        let (outer, inner) = rest.split_once('.')?;
        let object = find(outer)?.as_struct_opt()?;
        (level, rest) = ((object.fields(), object.columns()), inner);
    }
}
