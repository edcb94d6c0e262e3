//! Dictionary-encoding text that repeats, so that work is done once for each value.
//!
//! A hash map would do, but it hashes and compares with branches on each value's length, which the processor cannot predict.
//! So a short value is first looked for as four words, in a table that needs no such branch.

use arrow::array::{Array, StringArray};

const SHORT: usize = 32;
const SLOT_BITS: u32 = 11;
/// How many values are added between checks of whether they repeat.
const TRIAL: usize = 512;
/// Ids are 16 bits, and Parquet's readers expect about this much in a dictionary.
const MAX_VALUES: usize = 32 << 10;
const MAX_BYTES: usize = 1 << 20;

/// A short value's bytes with zeros after them, and its length.
type Key = ([u64; SHORT / 8], usize);
const NO_KEY: Key = ([0; SHORT / 8], usize::MAX);

/// The distinct values of some text, and an id for each occurrence.
#[derive(Debug)]
pub struct Dictionary<'a> {
    /// In the order of their ids.
    pub values: Vec<&'a [u8]>,
    /// One for each value that was added.
    pub ids: Vec<u16>,
    bytes: usize,
    known: foldhash::HashMap<&'a [u8], u16>,
    /// Each value's key, by id.
    keys: Vec<Key>,
    /// The last id that was seen for each key hash.
    slots: Box<[u16; 1 << SLOT_BITS]>,
}

impl<'a> Dictionary<'a> {
    /// Creates an empty dictionary, with room for `ids` ids.
    pub fn with_capacity(ids: usize) -> Self {
        let (values, bytes, known, keys) = Default::default();
        Self {
            values,
            ids: Vec::with_capacity(ids),
            bytes,
            known,
            keys,
            slots: Box::new([0; 1 << SLOT_BITS]),
        }
    }

    /// Adds the values in some rows. `None` if they repeat too little for a dictionary to pay.
    pub fn add(&mut self, texts: &'a StringArray, rows: std::ops::Range<usize>) -> Option<()> {
        let text = texts.value_data();
        for from in rows.clone().step_by(TRIAL) {
            for ends in texts.value_offsets()[from..=rows.end.min(from + TRIAL)].windows(2) {
                let (rest, len) = (&text[ends[0] as usize..], (ends[1] - ends[0]) as usize);
                let id = match key_of(rest, len) {
                    Some(key) => self.short_id(key, &rest[..len]),
                    None => self.id(&rest[..len]),
                };
                self.ids.push(id);
            }
            let limit = (self.ids.len().max(TRIAL) * 3 / 4).min(MAX_VALUES);
            (self.values.len() <= limit && self.bytes <= MAX_BYTES).then_some(())?;
        }
        Some(())
    }

    /// Builds the dictionary of a whole column. A null counts as whatever text lies under it.
    pub fn of(texts: &'a StringArray) -> Option<Self> {
        let mut dictionary = Self::with_capacity(texts.len());
        dictionary.add(texts, 0..texts.len()).map(|()| dictionary)
    }

    #[inline(always)]
    fn short_id(&mut self, key: Key, value: &'a [u8]) -> u16 {
        let [a, b, c, d] = key.0;
        let folded = a ^ b.rotate_left(19) ^ c.rotate_left(37) ^ d.rotate_left(51);
        let slot = (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
        let ([e, f, g, h], len) = *self.keys.get(usize::from(self.slots[slot])).unwrap_or(&NO_KEY);
        if (a ^ e) | (b ^ f) | (c ^ g) | (d ^ h) | (key.1 ^ len) as u64 != 0 {
            self.slots[slot] = self.id(value);
            self.keys[usize::from(self.slots[slot])] = key;
        }
        self.slots[slot]
    }

    #[inline(never)]
    fn id(&mut self, value: &'a [u8]) -> u16 {
        *self.known.entry(value).or_insert_with(|| {
            self.bytes += value.len();
            self.keys.push(NO_KEY);
            self.values.push(value);
            (self.values.len() - 1) as u16
        })
    }
}

/// The key of the first `len` bytes of a text, unless they are too many or too near its end.
#[inline(always)]
fn key_of(text: &[u8], len: usize) -> Option<Key> {
    const MASKS: &[u8] = [[0xff; SHORT], [0; SHORT]].as_flattened();
    let mask = MASKS[SHORT.checked_sub(len)?..].first_chunk::<SHORT>()?.as_chunks::<8>().0;
    let words = text.first_chunk::<SHORT>()?.as_chunks::<8>().0;
    Some((std::array::from_fn(|at| u64::from_le_bytes(words[at]) & u64::from_le_bytes(mask[at])), len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_and_no_others_share_an_id() {
        let mut random = fastrand::Rng::with_seed(3);
        let choices: Vec<String> = (0..300)
            .map(|_| (0..random.usize(..2 * SHORT)).map(|_| ['\0', '\0', 'é'][random.usize(..3)]).collect())
            .collect();
        let texts = StringArray::from_iter_values((0..5000).map(|_| &choices[random.usize(..300)]));
        let Dictionary { values, ids, .. } = Dictionary::of(&texts).unwrap();
        assert!(ids.iter().map(|id| values[usize::from(*id)]).eq(texts.iter().flatten().map(str::as_bytes)));
        assert_eq!(values.iter().collect::<foldhash::HashSet<_>>().len(), values.len());
    }

    #[test]
    fn text_that_hardly_repeats_has_none() {
        let texts = |rows, value: fn(usize) -> usize| {
            StringArray::from_iter_values((0..rows).map(|row| value(row).to_string()))
        };
        assert!(Dictionary::of(&texts(1000, |row| row)).is_none());
        assert!(Dictionary::of(&texts(100_000, |row| row / 2)).is_none());
        assert_eq!(Dictionary::of(&texts(100_000, |row| row / 4)).unwrap().values.len(), 25_000);
    }
}
