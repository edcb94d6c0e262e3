//! One column being filled, in order. A place that is skipped is null, so a key that an event lacks costs nothing.
//!
//! A place is a row; or inside a list or a map, an item of any row.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use lancer_model::Type;

use crate::layout::arrow_type;

/// Short strings are copied as this many bytes and then cut, which is faster than a copy of their true length.
const SHORT: usize = 32;

/// Appends the first `len` bytes of `source`.
#[inline(always)]
pub(crate) fn append_start(text: &mut Vec<u8>, source: &[u8], len: usize) {
    match source.first_chunk::<SHORT>() {
        Some(chunk) if len <= SHORT => {
            let end = text.len() + len;
            text.extend_from_slice(chunk);
            text.truncate(end);
        }
        _ => text.extend_from_slice(&source[..len]),
    }
}

/// Appends some bytes. Up to 32 are copied as two pieces that overlap, which is faster than a variable-length copy.
#[inline(always)]
fn append(text: &mut Vec<u8>, bytes: &[u8]) {
    #[inline(always)]
    fn by_ends<const N: usize>(text: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
        let (first, last, end) =
            (bytes.first_chunk::<N>()?, bytes.last_chunk::<N>()?, text.len() + bytes.len());
        text.extend_from_slice(first);
        text.truncate(end - N);
        text.extend_from_slice(last);
        Some(())
    }
    match bytes.len() {
        16..=32 => _ = by_ends::<16>(text, bytes),
        8..16 => _ = by_ends::<8>(text, bytes),
        4..8 => _ = by_ends::<4>(text, bytes),
        _ => text.extend_from_slice(bytes),
    }
}

/// One bit for each place. Bits past the end are unset.
#[derive(Debug, Default, Clone)]
pub(crate) struct Bits(Vec<u64>);

impl Bits {
    #[inline(always)]
    pub(crate) fn set(&mut self, at: usize) {
        self.join(at / 64, 1 << (at % 64));
    }

    #[inline(always)]
    fn join(&mut self, word: usize, bits: u64) {
        match self.0.get_mut(word) {
            Some(word) => *word |= bits,
            None => self.extend(word, bits),
        }
    }

    #[cold]
    fn extend(&mut self, word: usize, bits: u64) {
        self.0.resize((word + 1).next_power_of_two().max(8), 0);
        self.0[word] = bits;
    }

    /// ORs `bits` into the 64 places that start at `at`.
    pub(crate) fn set_from(&mut self, at: usize, bits: u64) {
        if bits != 0 {
            let both = u128::from(bits) << (at % 64);
            self.join(at / 64 + 1, (both >> 64) as u64);
            self.join(at / 64, both as u64);
        }
    }

    /// Clears the bits from `at` on.
    pub(crate) fn truncate(&mut self, at: usize) {
        self.0.truncate(at / 64 + 1);
        self.0.get_mut(at / 64).into_iter().for_each(|word| *word &= (1 << (at % 64)) - 1);
    }

    pub(crate) fn any(&self) -> bool {
        self.0.iter().any(|word| *word != 0)
    }

    pub(crate) fn finish(mut self, len: usize) -> BooleanBuffer {
        self.0.resize(len.div_ceil(64), 0);
        self.0.iter_mut().for_each(|word| *word = word.to_le());
        BooleanBuffer::new(Buffer::from_vec(self.0), 0, len)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Builder {
    pub(crate) valid: Bits,
    /// The places whose value did not fit, and those whose key came with a null.
    pub(crate) wrong_type: Bits,
    pub(crate) null: Bits,
    /// Numbers, times and booleans, as their bits.
    words: Vec<u64>,
    decimals: Vec<i128>,
    /// A leading zero, and then the end offset of each place's bytes, or of its items in a list or a map.
    ends: Vec<i32>,
    text: Vec<u8>,
    /// How many places and bytes to make room for at the first value.
    room: (usize, usize),
}

impl Builder {
    /// Creates a builder that expects `places` places and about `text_bytes` of text.
    pub(crate) fn new(places: usize, text_bytes: usize) -> Self {
        Self { room: (places, text_bytes), ..Self::default() }
    }

    pub(crate) fn text_bytes(&self) -> usize {
        self.text.len()
    }

    #[inline(always)]
    fn pad_words(&mut self, at: usize) {
        if self.words.len() != at || self.words.is_empty() {
            self.words.reserve(self.room.0.saturating_sub(self.words.len()));
            self.words.resize(at, 0);
        }
    }

    #[inline(always)]
    fn pad_ends(&mut self, at: usize) {
        if self.ends.len() != at + 1 {
            if self.ends.is_empty() {
                self.ends.reserve(self.room.0 + 1);
                self.text.reserve(self.room.1 + self.room.1 / 16 + SHORT);
            }
            self.ends.resize(at + 1, self.items() as i32);
        }
    }

    /// Where the last place ends.
    #[inline(always)]
    pub(crate) fn items(&self) -> usize {
        self.ends.last().map_or(0, |end| *end as usize)
    }

    #[inline(always)]
    pub(crate) fn put_word(&mut self, at: usize, word: u64) {
        self.pad_words(at);
        self.words.push(word);
        self.valid.set(at);
    }

    /// Stores words from `at` on, and leaves it to the caller to say which are valid.
    pub(crate) fn put_words(&mut self, at: usize, words: &[u64]) {
        self.pad_words(at);
        self.words.extend_from_slice(words);
    }

    pub(crate) fn put_decimal(&mut self, at: usize, digits: i128) {
        self.decimals.resize(at, 0);
        self.decimals.push(digits);
        self.valid.set(at);
    }

    /// Stores the first `len` bytes of `source`.
    #[inline(always)]
    pub(crate) fn put_text(&mut self, at: usize, source: &[u8], len: usize) {
        self.write_text(at, |text| append_start(text, source, len));
    }

    /// Stores some bytes, which must be UTF-8 unless the column is of bytes.
    #[inline(always)]
    pub(crate) fn put_bytes(&mut self, at: usize, bytes: &[u8]) {
        self.pad_ends(at);
        append(&mut self.text, bytes);
        self.ends.push(self.text.len() as i32);
        self.valid.set(at);
    }

    /// Stores the first `len` bytes of each `source` at its place. The caller must mark which places are valid.
    #[inline]
    pub(crate) fn put_texts<'a>(&mut self, texts: impl Iterator<Item = (usize, &'a [u8], usize)>) {
        for (at, source, len) in texts {
            self.pad_ends(at);
            append_start(&mut self.text, source, len);
            self.ends.push(self.text.len() as i32);
        }
    }

    /// Stores what `write` appends, which must be UTF-8 unless the column is of bytes.
    #[inline(always)]
    pub(crate) fn write_text<T>(&mut self, at: usize, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.pad_ends(at);
        let written = write(&mut self.text);
        self.ends.push(self.text.len() as i32);
        self.valid.set(at);
        written
    }

    /// Stores a list or a map, whose items end at `end`.
    #[inline]
    pub(crate) fn put_items(&mut self, at: usize, end: usize) {
        self.pad_ends(at);
        self.ends.push(end as i32);
        self.valid.set(at);
    }

    /// Whether two of the texts from `at` on are the same.
    pub(crate) fn has_repeats(&self, at: usize) -> bool {
        let ends = self.ends.get(at..).unwrap_or_default();
        let mut texts = ends.windows(2).map(|ends| &self.text[ends[0] as usize..ends[1] as usize]);
        if ends.len() > 16 {
            return texts.collect::<foldhash::HashSet<_>>().len() < ends.len() - 1;
        }
        std::iter::from_fn(|| Some((texts.next()?, texts.clone())))
            .any(|(text, mut later)| later.any(|other| other == text))
    }

    /// Discards the places from `at` on.
    pub(crate) fn truncate(&mut self, at: usize) {
        [&mut self.valid, &mut self.wrong_type, &mut self.null]
            .into_iter()
            .for_each(|bits| bits.truncate(at));
        self.words.truncate(at);
        self.decimals.truncate(at);
        self.ends.truncate(at + 1);
        self.text.truncate(self.items());
    }

    pub(crate) fn take_nulls(&mut self, len: usize) -> Option<NullBuffer> {
        Some(NullBuffer::new(std::mem::take(&mut self.valid).finish(len)))
            .filter(|nulls| nulls.null_count() > 0)
    }

    pub(crate) fn take_offsets(&mut self, len: usize) -> OffsetBuffer<i32> {
        self.ends.resize(len + 1, self.items() as i32);
        OffsetBuffer::new(std::mem::take(&mut self.ends).into())
    }

    /// Builds the array of a scalar column, padded with nulls to `len` places.
    pub(crate) fn finish(mut self, kind: Type, len: usize) -> ArrayRef {
        let (nulls, mut words) = (self.take_nulls(len), std::mem::take(&mut self.words));
        let mut words = || {
            words.resize(len, 0);
            Buffer::from_vec(std::mem::take(&mut words))
        };
        if self.text.capacity() > self.text.len() * 5 / 4 + SHORT {
            self.text.shrink_to_fit();
        }
        match kind {
            Type::Int => Arc::new(Int64Array::new(ScalarBuffer::new(words(), 0, len), nulls)),
            Type::Float => Arc::new(Float64Array::new(ScalarBuffer::new(words(), 0, len), nulls)),
            Type::Timestamp => Arc::new(
                TimestampMicrosecondArray::new(ScalarBuffer::new(words(), 0, len), nulls)
                    .with_timezone("UTC"),
            ),
            Type::Date => Arc::new(Date32Array::new(
                words().typed_data::<i64>().iter().map(|days| *days as i32).collect(),
                nulls,
            )),
            Type::Bool => Arc::new(BooleanArray::new(
                words().typed_data::<u64>().iter().map(|word| *word != 0).collect(),
                nulls,
            )),
            Type::Decimal(..) => {
                self.decimals.resize(len, 0);
                Arc::new(Decimal128Array::new(self.decimals.into(), nulls).with_data_type(arrow_type(kind)))
            }
            Type::Binary => {
                Arc::new(BinaryArray::new(self.take_offsets(len), Buffer::from_vec(self.text), nulls))
            }
            _ => Arc::new(StringArray::new(self.take_offsets(len), Buffer::from_vec(self.text), nulls)),
        }
    }
}
