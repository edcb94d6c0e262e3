//! Finding some text in values, in any letter case, and never as a part of a longer word.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use regex::{Regex, RegexBuilder};

use super::words::continues_word;

#[derive(Debug, Clone)]
pub(super) struct Phrase {
    pattern: Regex,
    pub(super) text: String,
    /// Whether the phrase may end in the middle of a word.
    pub(super) is_prefix: bool,
    pub(super) is_number: bool,
}

impl Phrase {
    pub(super) fn new(text: &str, is_prefix: bool) -> Result<Self, String> {
        let words = Vec::from_iter(text.split_whitespace().map(regex::escape));
        if words.is_empty() {
            return Err("there is nothing between the quotes, or before the `*`".into());
        }
        let pattern = RegexBuilder::new(&words.join(r"\s+"))
            .case_insensitive(true)
            .build()
            .map_err(|_| "a phrase is too long")?;
        Ok(Self { pattern, text: text.to_owned(), is_prefix, is_number: text.parse::<f64>().is_ok() })
    }

    /// Returns the scalars that contain the phrase. Numbers and booleans must match whole. Times match only if their field
    /// `is_named`.
    pub(super) fn find(&self, values: &ArrayRef, is_named: bool) -> BooleanBuffer {
        let kind = values.data_type();
        let is_whole = kind.is_numeric() || *kind == DataType::Boolean;
        let may_have = kind.is_string() || is_named || (self.is_number && kind.is_numeric());
        match may_have.then(|| cast(values, &DataType::Utf8).ok()).flatten() {
            Some(texts) => self.find_in(texts.as_string(), is_whole),
            None => BooleanBuffer::new_unset(values.len()),
        }
    }

    /// Searches all the values as one text, which is far faster than one at a time.
    fn find_in(&self, texts: &StringArray, is_whole: bool) -> BooleanBuffer {
        let (ends, mut found) = (texts.value_offsets(), BooleanBufferBuilder::new(texts.len()));
        found.append_n(texts.len(), false);
        let (first, last) = (ends[0] as usize, ends[texts.len()] as usize);
        let all = str::from_utf8(&texts.value_data()[first..last]).unwrap_or_default();
        let mut from = 0;
        while let Some(hit) = self.pattern.find_at(all, from) {
            let row = ends.partition_point(|end| *end as usize <= first + hit.start()) - 1;
            found.set_bit(row, self.is_in(texts.value(row), is_whole));
            from = ends[row + 1] as usize - first;
        }
        found.finish()
    }

    fn is_in(&self, text: &str, is_whole: bool) -> bool {
        let mut from = 0;
        while let Some(hit) = self.pattern.find_at(text, from) {
            let (before, after) = (&text[..hit.start()], &text[hit.end()..]);
            let joins =
                |left: &str, right: &str| left.ends_with(continues_word) && right.starts_with(continues_word);
            let is_apart = match is_whole {
                true => {
                    before.is_empty()
                        && (self.is_prefix
                            || after.is_empty()
                            || after
                                .strip_prefix('.')
                                .is_some_and(|zeros| zeros.bytes().all(|digit| digit == b'0')))
                }
                false => !joins(before, hit.as_str()) && (self.is_prefix || !joins(hit.as_str(), after)),
            };
            if is_apart {
                return true;
            }
            from = text.ceil_char_boundary(hit.start() + 1);
        }
        false
    }
}
