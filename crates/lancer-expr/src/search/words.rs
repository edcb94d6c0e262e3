//! Values as the keys of a word index. Equal words, in any letter case, have equal keys, and so have equal numbers.
//!
//! Keys are stored in files, so nothing here may change without a new version of the index.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use wide::i8x16;

/// The bit that makes an ASCII letter lowercase, in every byte. Digits have it already.
const SMALL: u64 = u64::MAX / 255 * 0x20;
const RECENT: usize = 4096;

/// Chinese and Japanese have no spaces, so each of their characters is a word.
fn stands_alone(c: char) -> bool {
    matches!(c, '\u{2e80}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

pub(super) fn continues_word(c: char) -> bool {
    c.is_alphanumeric() && !stands_alone(c)
}

/// Collects the keys of values. Most repeats of a recent key are dropped.
pub struct Keys {
    all: Vec<u64>,
    recent: Box<[u64; RECENT]>,
    /// The number of the part whose values are being added. It is stored in each key's last byte.
    pub part: u8,
}

impl Default for Keys {
    fn default() -> Self {
        // Each slot starts with a key that belongs in the next slot, so no key is mistaken for a repeat at first.
        Self { all: Vec::new(), recent: Box::new(std::array::from_fn(|at| (at as u64 + 1) << 8)), part: 0 }
    }
}

impl Keys {
    /// Returns a key with its last byte set to `part`.
    #[inline]
    pub fn in_part(key: u64, part: u8) -> u64 {
        key & !0xff | u64::from(part)
    }

    #[inline]
    fn add(&mut self, key: u64) {
        let key = Self::in_part(key, self.part);
        let is_repeat = std::mem::replace(&mut self.recent[(key >> 8) as usize % RECENT], key) == key;
        // Branchless, because the processor could not predict this branch.
        self.all.push(key);
        self.all.truncate(self.all.len() - usize::from(is_repeat));
    }

    /// Adds the words of one text.
    pub fn add_text(&mut self, text: &str) {
        words(text, |key, _| self.add(key));
    }

    /// Adds the words of texts, or numbers. Values of any other type have no keys.
    // Inlined so that it is compiled with its caller, for speed. This crate is optimised for size, which doubles the index's cost.
    #[inline]
    pub fn add_scalars(&mut self, values: &dyn Array) {
        if let Some(texts) = values.as_string_opt::<i32>() {
            let (bytes, ends) = (texts.value_data(), texts.value_offsets());
            let is_ascii = bytes[ends[0] as usize..ends[texts.len()] as usize].is_ascii();
            for row in (0..texts.len()).filter(|row| texts.is_valid(*row)) {
                match is_ascii || texts.value(row).is_ascii() {
                    true => {
                        ascii_words(bytes, ends[row] as usize..ends[row + 1] as usize, |key| self.add(key))
                    }
                    false => self.add_text(texts.value(row)),
                }
            }
        } else if let Some(numbers) = values.as_primitive_opt::<Int64Type>() {
            numbers.iter().flatten().for_each(|number| self.add(key_of_number(number as f64)));
        } else if let Some(numbers) = values.as_primitive_opt::<Float64Type>() {
            numbers.iter().flatten().for_each(|number| self.add(key_of_number(number)));
        } else if values.data_type().is_decimal() {
            // A comparison casts a decimal, and a word is matched with its text. The two can round differently.
            let parsed = cast(values, &DataType::Utf8).and_then(|texts| cast(&texts, &DataType::Float64));
            [cast(values, &DataType::Float64), parsed].iter().flatten().for_each(|all| self.add_scalars(all));
        }
    }

    /// Returns all the keys, possibly with repeats.
    pub fn finish(self) -> Vec<u64> {
        self.all
    }
}

/// Whether values of this type have keys.
pub(super) fn has_keys(kind: &DataType) -> bool {
    matches!(kind, DataType::Utf8 | DataType::Int64 | DataType::Float64) || kind.is_decimal()
}

#[inline]
pub(super) fn key_of_number(number: f64) -> u64 {
    let bits = if number.is_nan() { u64::MAX } else { (number + 0.0).to_bits() };
    mix(mix(bits ^ 0xa409_3822_299f_31d0))
}

/// Gives `each` the key and the length of every word, and of every two Chinese or Japanese characters side by side. A pair
/// is far more selective than single characters, which nearly every row group has.
pub(super) fn words(text: &str, mut each: impl FnMut(u64, usize)) {
    let (mut word, mut previous) = (String::new(), None);
    let mut end = |word: &mut String| {
        if !word.is_empty() {
            each(key_of(word.as_bytes(), 0..word.len()), word.len());
            word.clear();
        }
    };
    for c in text.chars() {
        let before = previous.take();
        if c.is_ascii_alphanumeric() {
            word.push(c);
        } else if c.is_ascii() || !c.is_alphanumeric() {
            end(&mut word);
        } else if stands_alone(c) {
            end(&mut word);
            word.push(c);
            end(&mut word);
            word.extend(before.into_iter().flat_map(|before| [before, c]));
            end(&mut word);
            previous = Some(c);
        } else {
            // Converts to uppercase and back, since some letters have several lowercase or uppercase forms.
            word.extend(c.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase));
        }
    }
    end(&mut word);
}

/// Gives `each` the same keys as `words` for a range of ASCII, scanning 64 bytes at a time.
#[inline]
fn ascii_words(bytes: &[u8], Range { start: mut at, end }: Range<usize>, mut each: impl FnMut(u64)) {
    // The start of the unfinished word, if any.
    let mut open = None;
    while at < end {
        let len = (end - at).min(64);
        let letters = match bytes[at..].first_chunk() {
            Some(whole) => letters_in(whole),
            None => letters_in(&std::array::from_fn(|more| bytes.get(at + more).copied().unwrap_or(0))),
        } & (u64::MAX >> (64 - len));
        let after_letters = letters << 1 | u64::from(open.is_some());
        let (mut starts, mut ends) = (letters & !after_letters, !letters & after_letters);
        while ends != 0 {
            let start = open.take().unwrap_or_else(|| at + take_lowest(&mut starts));
            each(key_of(bytes, start..at + take_lowest(&mut ends)));
        }
        open = open.or((starts != 0).then(|| at + starts.trailing_zeros() as usize));
        at += len;
    }
    open.into_iter().for_each(|start| each(key_of(bytes, start..end)));
}

#[inline]
fn take_lowest(bits: &mut u64) -> usize {
    std::mem::replace(bits, *bits & bits.wrapping_sub(1)).trailing_zeros() as usize
}

/// A bit for each ASCII byte that is a letter or a digit.
#[inline]
fn letters_in(bytes: &[u8; 64]) -> u64 {
    let within = |bytes: i8x16, first: u8, last: u8| {
        bytes.simd_gt(i8x16::splat(first as i8 - 1)) & i8x16::splat(last as i8 + 1).simd_gt(bytes)
    };
    bytes.as_chunks::<16>().0.iter().rev().fold(0, |all, some| {
        let some = i8x16::from_array(some.map(|byte| byte as i8));
        let letters = within(some, b'0', b'9') | within(some | i8x16::splat(0x20), b'a', b'z');
        all << 16 | u64::from(letters.to_bitmask())
    })
}

/// Eight bytes, with zeros past the end.
#[inline]
fn load(bytes: &[u8], at: usize) -> u64 {
    match bytes[at..].first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => bytes[at..].iter().rev().fold(0, |all, byte| all << 8 | u64::from(*byte)),
    }
}

/// Hashes a word. The hash is custom, because a library's would need a lowercase copy of each word.
#[inline]
fn key_of(bytes: &[u8], Range { start: mut at, end }: Range<usize>) -> u64 {
    let mut key = 0x243f_6a88_85a3_08d3;
    while end - at > 8 {
        key = mix(key ^ (load(bytes, at) | SMALL));
        at += 8;
    }
    mix(key ^ (load(bytes, at) | SMALL) << (64 - 8 * (end - at)))
}

#[inline]
fn mix(bits: u64) -> u64 {
    let product = u128::from(bits) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
