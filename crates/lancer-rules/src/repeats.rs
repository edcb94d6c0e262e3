//! Evaluates an expression once for each distinct value of a text column, instead of once for each row.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray, UInt16Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use lancer_decode::Dictionary;

/// Smaller batches are not worth deduplicating.
const MIN_ROWS: usize = 256;
/// A column that did not repeat is left alone for this many batches.
const REST_BATCHES: u8 = 63;

/// A text column that is the only input of some expressions.
pub(crate) struct TextColumn {
    /// The column's index at each level of nesting, outermost first.
    pub(crate) path: Vec<usize>,
    resting: Cell<u8>,
}

/// One batch of such a column.
pub(crate) struct Repeats {
    /// The distinct values. Null comes last.
    pub(crate) values: ArrayRef,
    ids: UInt16Array,
}

impl TextColumn {
    pub(crate) fn new(path: &[usize]) -> Self {
        Self { path: path.to_vec(), resting: Cell::new(0) }
    }

    /// Deduplicates the texts. `None` unless their values repeat.
    pub(crate) fn repeats(&self, texts: &StringArray) -> Option<Repeats> {
        if texts.len() < MIN_ROWS || self.resting.replace(self.resting.get().saturating_sub(1)) > 0 {
            return None;
        }
        let dictionary =
            Dictionary::of(texts).filter(|dictionary| dictionary.values.len() <= texts.len() / 4);
        let Some(Dictionary { values, mut ids, .. }) = dictionary else {
            self.resting.set(REST_BATCHES);
            return None;
        };
        let absent = texts.nulls().map(|nulls| !nulls.inner());
        absent.iter().flat_map(BooleanBuffer::set_indices).for_each(|row| ids[row] = values.len() as u16);
        let values = values.iter().map(|value| str::from_utf8(value).ok()).chain(absent.map(|_| None));
        Some(Repeats { values: Arc::new(values.collect::<StringArray>()), ids: ids.into() })
    }
}

impl Repeats {
    /// Gives each row the outcome of its value.
    pub(crate) fn spread(&self, outcomes: &ArrayRef) -> Option<ArrayRef> {
        let Some(booleans) = outcomes.as_boolean_opt() else { return take(outcomes, &self.ids, None).ok() };
        let nulls = booleans.nulls().map(|nulls| self.spread_bits(nulls.inner()).into());
        Some(Arc::new(BooleanArray::new(self.spread_bits(booleans.values()), nulls)))
    }

    fn spread_bits(&self, bits: &BooleanBuffer) -> BooleanBuffer {
        let (ids, by_id) = (self.ids.values(), Vec::from_iter(bits));
        match bits.count_set_bits() {
            0 => BooleanBuffer::new_unset(ids.len()),
            all if all == bits.len() => BooleanBuffer::new_set(ids.len()),
            _ => BooleanBuffer::collect_bool(ids.len(), |row| by_id[usize::from(ids[row])]),
        }
    }
}
