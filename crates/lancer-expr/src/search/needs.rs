//! The keys that a word index must have, for any of its rows to match.

use std::cell::RefCell;
use std::cmp::Reverse;

use arrow::array::{ArrayRef, AsArray, new_empty_array};
use arrow::datatypes::{DataType, Fields};

use super::strays::EXTRA;
use super::words::{continues_word, has_keys, key_of_number, words};
use super::{Node, Order, PROVENANCE, Phrase, Search, Test, at_path, in_scalars};

/// Each key costs a read for each row group, and the longest words are the most selective.
const MAX_KEYS_OF_TEXT: usize = 4;

/// A condition on the keys of an index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Needs {
    /// The index has this key.
    Key(u64),
    /// All of these hold.
    All(Vec<Needs>),
    /// At least one of these holds.
    Any(Vec<Needs>),
}

impl Needs {
    /// The condition that every index meets.
    pub const NOTHING: Self = Self::All(Vec::new());

    /// Whether the values of a top-level column are in an index.
    pub fn is_indexed(column: &str) -> bool {
        !PROVENANCE.contains(&column)
    }

    /// The condition that some text contains the words of `text`.
    pub fn text(text: &str) -> Self {
        let mut keys = Vec::new();
        words(text, |key, len| keys.push((Reverse(len), key)));
        keys.sort_unstable();
        keys.dedup();
        Self::All(keys.into_iter().take(MAX_KEYS_OF_TEXT).map(|(_, key)| Self::Key(key)).collect())
    }

    /// The condition that some number equals `number`.
    pub fn number(number: f64) -> Self {
        Self::Key(key_of_number(number))
    }

    /// Whether an index meets the condition. `may_have` must be true for every key in the index.
    pub fn is_met(&self, may_have: &impl Fn(u64) -> bool) -> bool {
        match self {
            Self::Key(key) => may_have(*key),
            Self::All(needs) => needs.iter().all(|need| need.is_met(may_have)),
            Self::Any(needs) => needs.iter().any(|need| need.is_met(may_have)),
        }
    }

    /// The keys that are worth looking up, in order and each once.
    pub fn keys(&self) -> Vec<u64> {
        let mut keys = match self {
            _ if self.is_met(&|_| false) => Vec::new(),
            Self::Key(key) => vec![*key],
            Self::All(needs) | Self::Any(needs) => needs.iter().flat_map(Self::keys).collect(),
        };
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}

impl Search {
    /// Returns the condition that an index of rows with these columns must meet for the search to match.
    pub fn needs(&self, columns: &Fields) -> Needs {
        self.0.needs(&new_empty_array(&DataType::Struct(columns.clone())))
    }
}

/// The types of the scalars in some values, at any depth.
fn scalars_in(values: &ArrayRef, kinds: &RefCell<Vec<DataType>>) -> arrow::buffer::BooleanBuffer {
    in_scalars(values, &|scalars| {
        kinds.borrow_mut().push(scalars.data_type().clone());
        crate::is_present(scalars)
    })
}

impl Node {
    /// `rows` is an empty struct of the columns.
    fn needs(&self, rows: &ArrayRef) -> Needs {
        let kinds = RefCell::default();
        let anywhere = |phrase: &Phrase| {
            let own = rows.as_struct().fields().iter().zip(rows.as_struct().columns());
            own.filter(|(field, _)| Needs::is_indexed(field.name()))
                .for_each(|(_, values)| _ = scalars_in(values, &kinds));
            let mut kinds = kinds.take();
            kinds.retain(|kind| kind.is_string() || (phrase.is_number && kind.is_numeric()));
            of_value(&phrase.text, phrase.is_prefix, &kinds)
        };
        match self {
            Self::All(nodes) => Needs::All(nodes.iter().map(|node| node.needs(rows)).collect()),
            Self::Any(nodes) => Needs::Any(nodes.iter().map(|node| node.needs(rows)).collect()),
            Self::Not(_) => Needs::NOTHING,
            Self::Text(phrase) => anywhere(phrase),
            Self::Field(name, test, whole) => {
                let has_column =
                    at_path(rows.as_struct(), name, &|values| scalars_in(values, &kinds)).is_some();
                let mut kinds = kinds.take();
                kinds.extend(rows.as_struct().column_by_name(EXTRA).map(|_| DataType::Utf8));
                let own = match test {
                    _ if kinds.is_empty() => Needs::Any(Vec::new()),
                    _ if !Needs::is_indexed(&name.to_ascii_lowercase()) => Needs::NOTHING,
                    Test::Has(phrase) => of_value(&phrase.text, phrase.is_prefix, &kinds),
                    Test::Compares(Order::Equal, constant) => of_value(constant, false, &kinds),
                    _ => Needs::NOTHING,
                };
                if has_column { own } else { Needs::Any(vec![own, anywhere(whole)]) }
            }
        }
    }
}

/// The condition that a scalar of one of these types contains `text`, or equals `text` read as a number.
fn of_value(text: &str, is_prefix: bool, kinds: &[DataType]) -> Needs {
    let need = |kind: &DataType| match (kind, text.parse()) {
        (DataType::Utf8, _) if is_prefix => Needs::text(text.trim_end().trim_end_matches(continues_word)),
        (DataType::Utf8, _) => Needs::text(text),
        (_, Ok(number)) if has_keys(kind) && !is_prefix => Needs::number(number),
        _ => Needs::NOTHING,
    };
    let mut needs = Vec::new();
    for need in kinds.iter().map(need) {
        needs.extend((!needs.contains(&need)).then_some(need));
    }
    Needs::Any(needs)
}
