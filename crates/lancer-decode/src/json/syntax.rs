//! JSON's grammar. It accepts exactly what `serde_json` does.

use std::ops::Range;

use super::marks::Marks;
use crate::column::append_start;
use crate::number;

/// How deep objects and arrays may nest, the event's own braces included.
const MAX_DEPTH: u32 = 127;

/// Events, back to back. Scanning may run on into the next event, so callers check where it ended.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) text: &'a [u8],
    pub(super) marks: &'a Marks,
}

impl Source<'_> {
    /// The byte at `at`, or a control byte past the end, which fits nowhere in the grammar.
    #[inline(always)]
    pub(super) fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline]
    pub(super) fn skip_space(&self, mut at: usize) -> usize {
        while matches!(self.byte(at), b' ' | b'\n' | b'\r' | b'\t') {
            at += 1;
        }
        at
    }

    /// Where the text lies, if there is a string without escapes at `at`.
    #[inline(always)]
    pub(super) fn plain_string(&self, at: usize) -> Option<Range<usize>> {
        let end = self.marks.next(at + 1);
        (self.byte(at) == b'"' && self.byte(end) == b'"').then_some(at + 1..end)
    }

    /// Appends the text of the string whose quote is at `at`, and returns where it ends.
    pub(super) fn unescape(&self, at: usize, out: &mut Vec<u8>) -> Option<usize> {
        self.string(at, |piece, len| append_start(out, piece, len))
    }

    /// Checks the string whose quote is at `at`, and returns where it ends.
    fn skip_string(&self, at: usize) -> Option<usize> {
        self.string(at, |_, _| {})
    }

    /// Reads a string. `emit` gets its text in pieces, each as a slice and the number of bytes to take from it.
    #[inline(always)]
    fn string(&self, at: usize, mut emit: impl FnMut(&[u8], usize)) -> Option<usize> {
        let (mut plain, mut mark) = (at + 1, self.marks.next(at + 1));
        loop {
            let byte = *self.text.get(mark)?;
            emit(&self.text[plain..], mark - plain);
            match (byte, self.byte(mark + 1)) {
                (b'"', _) => return Some(mark + 1),
                // The escaped byte is the first of the next piece.
                (b'\\', b'"' | b'\\') => (plain, mark) = (mark + 1, self.marks.next(mark + 2)),
                (b'\\', _) => {
                    let (character, len) = self.escape(mark)?;
                    emit(character.encode_utf8(&mut [0; 4]).as_bytes(), character.len_utf8());
                    (plain, mark) = (mark + len, self.marks.next(mark + len));
                }
                _ => return None,
            }
        }
    }

    /// The character that any other escape at `at` stands for, and the escape's length.
    fn escape(&self, at: usize) -> Option<(char, usize)> {
        let unit = |at: usize| {
            let hex = self.text.get(at..at + 6)?.strip_prefix(b"\\u")?;
            hex.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
        };
        let character = match self.byte(at + 1) {
            b'/' => '/',
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => {
                let first = unit(at)?;
                let second = (0xD800..0xDC00).contains(&first).then(|| unit(at + 6)).flatten();
                let character = char::decode_utf16([first].into_iter().chain(second)).next()?.ok()?;
                return Some((character, 6 * character.len_utf16()));
            }
        };
        Some((character, 2))
    }

    /// Reads `"key" :` from `at`. Returns where the key lies, quotes included, and where its value starts.
    pub(super) fn key(&self, at: usize) -> Option<(Range<usize>, usize)> {
        (self.byte(at) == b'"').then_some(())?;
        let end = self.skip_string(at)?;
        let colon = self.skip_space(end);
        (self.byte(colon) == b':').then(|| (at..end, self.skip_space(colon + 1)))
    }

    /// Checks the value at `at`, which is inside `depth` objects, and returns where it ends.
    pub(super) fn skip_value(&self, mut at: usize, depth: u32) -> Option<usize> {
        // The open brackets, innermost in the lowest bit, which is set for an object.
        let (mut open, mut brackets) = (0, 0_u128);
        loop {
            let word = |word: &[u8]| self.text.get(at..)?.starts_with(word).then_some(at + word.len());
            let mut is_first = false;
            at = match self.byte(at) {
                b'"' => self.skip_string(at)?,
                b't' => word(b"true")?,
                b'f' => word(b"false")?,
                b'n' => word(b"null")?,
                bracket @ (b'{' | b'[') if depth + open < MAX_DEPTH => {
                    (open, brackets, is_first) =
                        (open + 1, brackets << 1 | u128::from(bracket == b'{'), true);
                    at + 1
                }
                _ => number::parse(self.text, at)?.1,
            };
            // Close what ends here, and then move to the next value.
            loop {
                if open == 0 {
                    return Some(at);
                }
                at = self.skip_space(at);
                match (self.byte(at), brackets & 1 == 1) {
                    (b'}', true) | (b']', false) => {
                        (at, open, brackets, is_first) = (at + 1, open - 1, brackets >> 1, false)
                    }
                    _ if is_first => break,
                    (b',', _) => break at = self.skip_space(at + 1),
                    _ => return None,
                }
            }
            if brackets & 1 == 1 {
                at = self.key(at)?.1;
            }
        }
    }

    /// Whether some of the text is one object, and nothing more.
    pub(super) fn is_object(&self, span: Range<usize>) -> bool {
        let within = Source { text: &self.text[..span.end], ..*self };
        let start = within.skip_space(span.start);
        within.byte(start) == b'{'
            && within.skip_value(start, 0).is_some_and(|end| within.skip_space(end) == span.end)
    }

    /// Appends a checked value without the white space between its tokens, so that the same value is
    /// the same text however it was laid out.
    pub(super) fn write_compact(&self, value: Range<usize>, out: &mut Vec<u8>) {
        let mut at = value.start;
        while at < value.end {
            let end = if self.byte(at) == b'"' { self.skip_string(at).unwrap_or(value.end) } else { at + 1 };
            out.extend_from_slice(&self.text[at..end]);
            at = self.skip_space(end);
        }
    }
}

/// Why an event is not a JSON object. This is slow, and only for events that have already failed.
pub(super) fn explain(event: &[u8]) -> String {
    let error = match str::from_utf8(event) {
        Err(error) => return format!("not UTF-8 at byte {}", error.valid_up_to()),
        // Building the value finds more kinds of error, but takes many times the event's size.
        Ok(text) if text.len() < 1 << 20 => serde_json::from_str::<serde_json::Value>(text).err(),
        Ok(text) => serde_json::from_str::<serde::de::IgnoredAny>(text).err(),
    };
    match error {
        Some(error) if error.to_string().starts_with("recursion limit") => {
            format!("it is nested deeper than the limit of {MAX_DEPTH} levels")
        }
        Some(error) => format!("not JSON: {error}"),
        None if event.trim_ascii_start().starts_with(b"{") => {
            format!("not JSON: it has a number out of range, or over {MAX_DEPTH} levels")
        }
        None => "not a JSON object".to_owned(),
    }
}
