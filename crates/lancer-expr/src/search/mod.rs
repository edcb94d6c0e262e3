//! The language of `lancer search`: words, phrases, fields and comparisons. `docs/search.md` is its reference.

mod function;
mod needs;
mod parse;
mod phrase;
mod strays;
#[cfg(test)]
mod tests;
mod words;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, StringArray, StructArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Fields};
pub(crate) use function::function;
pub use needs::Needs;
use phrase::Phrase;
pub use words::Keys;

use crate::{is_present, is_true};

/// Lancer's own columns, which are not searched for words.
const PROVENANCE: [&str; 4] = ["_time", "_received", "_producer", "_seq"];

/// A parsed search query.
#[derive(Debug, Clone)]
pub struct Search(Node);

#[derive(Debug, Clone)]
enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Not(Box<Node>),
    /// Matches in any field.
    Text(Phrase),
    /// A dotted name, the test for that field, and the whole term as plain text for a stream that has no such field.
    Field(String, Test, Phrase),
}

#[derive(Debug, Clone)]
enum Test {
    IsPresent,
    Has(Phrase),
    Compares(Order, String),
}

#[derive(Debug, Clone, Copy)]
enum Order {
    Below,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Above,
}

impl Search {
    /// Checks the syntax.
    pub fn parse(text: &str) -> Result<Self, String> {
        parse::query(text).map(Self)
    }

    /// The rows that match.
    pub fn select(&self, rows: &StructArray) -> BooleanBuffer {
        self.0.select(rows)
    }

    /// Returns the dotted field names in the search that are not among `columns`.
    pub fn unknown_fields(&self, columns: &Fields) -> Vec<&str> {
        let names = self.terms().into_iter().flatten();
        names.filter(|name| at_path(&no_rows(columns), name, &is_present).is_none()).collect()
    }

    /// Returns the subset of `columns` that the search reads. The other columns do not affect which rows match.
    pub fn reads(&self, columns: &Fields) -> Fields {
        let names = Vec::from_iter(self.terms().into_iter().flatten());
        let looks_anywhere = self.terms().contains(&None) || !self.unknown_fields(columns).is_empty();
        let is_read = |field: &&arrow::datatypes::FieldRef| {
            let alone = no_rows(&[(*field).clone()].into());
            (field.name() == strays::EXTRA && names.iter().any(|name| Needs::is_indexed(name)))
                || (looks_anywhere && !PROVENANCE.contains(&field.name().as_str()))
                || names.iter().any(|name| at_path(&alone, name, &is_present).is_some())
        };
        columns.iter().filter(is_read).cloned().collect()
    }

    /// For each term: the field that it names, if any.
    fn terms(&self) -> Vec<Option<&str>> {
        let (mut unread, mut names) = (vec![&self.0], Vec::new());
        while let Some(node) = unread.pop() {
            match node {
                Node::All(nodes) | Node::Any(nodes) => unread.extend(nodes),
                Node::Not(node) => unread.push(node),
                Node::Field(name, ..) => names.push(Some(name.as_str())),
                Node::Text(_) => names.push(None),
            }
        }
        names
    }
}

impl Node {
    fn select(&self, rows: &StructArray) -> BooleanBuffer {
        let anywhere = |phrase: &Phrase| {
            let own = rows
                .fields()
                .iter()
                .zip(rows.columns())
                .filter(|(field, _)| !PROVENANCE.contains(&field.name().as_str()));
            any(rows.len(), own.map(|(_, values)| in_scalars(values, &|values| phrase.find(values, false))))
        };
        match self {
            Self::All(nodes) => {
                nodes.iter().fold(BooleanBuffer::new_set(rows.len()), |all, node| match all.has_true() {
                    true => &all & &node.select(rows),
                    false => all,
                })
            }
            Self::Any(nodes) => any(rows.len(), nodes.iter().map(|node| node.select(rows))),
            Self::Not(node) => !&node.select(rows),
            Self::Text(phrase) => anywhere(phrase),
            Self::Field(name, test, whole) => {
                let passes = |values: &ArrayRef| match test {
                    Test::IsPresent => is_present(values),
                    Test::Has(phrase) => in_scalars(values, &|values| phrase.find(values, true)),
                    Test::Compares(order, constant) => {
                        in_scalars(values, &|values| compare(values, *order, constant))
                    }
                };
                let chosen = at_path(rows, name, &passes).unwrap_or_else(|| anywhere(whole));
                let strays = strays::at_path(rows, name).filter(|_| Needs::is_indexed(name));
                strays.map_or(chosen.clone(), |texts| &chosen | &passes(&texts))
            }
        }
    }
}

type Select<'a> = &'a dyn Fn(&ArrayRef) -> BooleanBuffer;

fn no_rows(columns: &Fields) -> StructArray {
    StructArray::new_null(columns.clone(), 0)
}

fn any(rows: usize, each: impl Iterator<Item = BooleanBuffer>) -> BooleanBuffer {
    each.fold(BooleanBuffer::new_unset(rows), |any, one| &any | &one)
}

/// The lists or maps that have a chosen item.
fn with_any(offsets: &[i32], items: &BooleanBuffer) -> BooleanBuffer {
    BooleanBuffer::collect_bool(offsets.len() - 1, |row| {
        (offsets[row]..offsets[row + 1]).any(|item| items.value(item as usize))
    })
}

/// The rows with a value or a map's key, at any depth, that `select` chooses.
fn in_scalars(values: &ArrayRef, select: Select<'_>) -> BooleanBuffer {
    let chosen = if let Some(object) = values.as_struct_opt() {
        any(values.len(), object.columns().iter().map(|member| in_scalars(member, select)))
    } else if let Some(list) = values.as_list_opt::<i32>() {
        with_any(list.value_offsets(), &in_scalars(list.values(), select))
    } else if let Some(map) = values.as_map_opt() {
        with_any(map.value_offsets(), &(&select(map.keys()) | &in_scalars(map.values(), select)))
    } else {
        select(values)
    };
    &chosen & &is_present(values)
}

/// The rows that `select` chooses by the field with a dotted name, in any letter case. `None` if there is no such column.
fn at_path(object: &StructArray, path: &str, select: Select<'_>) -> Option<BooleanBuffer> {
    fn inside(values: &ArrayRef, path: &str, select: Select<'_>) -> Option<BooleanBuffer> {
        let chosen = if let Some(list) = values.as_list_opt::<i32>() {
            with_any(list.value_offsets(), &inside(list.values(), path, select)?)
        } else if let Some(map) = values.as_map_opt() {
            let has_key = cmp::eq(map.keys(), &StringArray::new_scalar(path)).ok()?;
            with_any(map.value_offsets(), &(has_key.values() & &select(map.values())))
        } else {
            at_path(values.as_struct_opt()?, path, select)?
        };
        Some(&chosen & &is_present(values))
    }
    object.fields().iter().zip(object.columns()).find_map(|(field, values)| {
        let (name, rest) = path
            .split_at_checked(field.name().len())
            .filter(|(name, _)| name.eq_ignore_ascii_case(field.name()))?;
        if name == path { Some(select(values)) } else { inside(values, rest.strip_prefix('.')?, select) }
    })
}

/// Compares values with a constant. Text compared with a number is parsed as a number. A constant of another type matches
/// nothing.
fn compare(values: &ArrayRef, order: Order, constant: &str) -> BooleanBuffer {
    let is_exact = (values.data_type().is_integer() && constant.parse::<i64>().is_ok())
        || (matches!(order, Order::Equal | Order::Unequal) && values.data_type().is_string());
    let is_number = constant.parse::<f64>().is_ok()
        && (values.data_type().is_numeric() || values.data_type().is_string());
    let kind = if is_number && !is_exact { &DataType::Float64 } else { values.data_type() };
    let chosen = || {
        let (values, constant) =
            (cast(values, kind)?, Scalar::new(cast(&StringArray::from(vec![constant]), kind)?));
        match order {
            Order::Below => cmp::lt(&values, &constant),
            Order::AtMost => cmp::lt_eq(&values, &constant),
            Order::Equal => cmp::eq(&values, &constant),
            Order::Unequal => cmp::neq(&values, &constant),
            Order::AtLeast => cmp::gt_eq(&values, &constant),
            Order::Above => cmp::gt(&values, &constant),
        }
    };
    is_true(
        &(std::sync::Arc::new(chosen().unwrap_or_else(|_| BooleanArray::new_null(values.len()))) as ArrayRef),
    )
}
