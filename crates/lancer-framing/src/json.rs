//! Finds where JSON events end.
//!
//! A newline cannot occur inside a JSON string, and `{` cannot follow `}` inside a value. So `}`, a
//! line break and `{` is always a boundary, and NDJSON is cut without being parsed. Anything else is
//! parsed, and whatever does not parse is given up one line at a time, so that a broken event cannot
//! swallow its neighbours.

use memchr::{memchr, memchr2_iter};
use serde::de::IgnoredAny;

use crate::Cut;

const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Default)]
pub(crate) struct JsonSplitter {
    /// Inside a top-level array, whose elements are the events.
    in_array: bool,
    /// How many of the coming bytes a failed parse has already read. Until they are passed, a parse
    /// may not leave its paragraph; otherwise a run of unclosed lines would take quadratic time.
    doubtful: usize,
}

impl JsonSplitter {
    /// Looks for one event at the front of `text`, which is not empty.
    pub(crate) fn cut(&mut self, text: &[u8], at_eof: bool) -> Cut {
        let cut = self.find(text, at_eof);
        if let Cut::Event { next: passed, .. } | Cut::Skip(passed) = cut {
            self.doubtful = self.doubtful.saturating_sub(passed);
        }
        cut
    }

    fn find(&mut self, text: &[u8], at_eof: bool) -> Cut {
        match text[0] {
            b'{' if !self.in_array => ndjson_line(text).unwrap_or_else(|| self.parse(text, at_eof)),
            b' ' | b'\t' | b'\r' | b'\n' | b',' => Cut::Skip(1),
            b']' if self.in_array => {
                self.in_array = false;
                Cut::Skip(1)
            }
            _ if self.in_array => self.parse(text, at_eof),
            b'[' => match text[1..].trim_ascii_start().first() {
                Some(b'{' | b']') => {
                    self.in_array = true;
                    Cut::Skip(1)
                }
                None if !at_eof => Cut::More,
                _ => broken(text, at_eof),
            },
            // Files that were joined with `cat` keep their byte-order marks.
            _ if text.starts_with(BOM) => Cut::Skip(BOM.len()),
            _ => broken(text, at_eof),
        }
    }

    fn parse(&mut self, text: &[u8], at_eof: bool) -> Cut {
        let paragraph = if self.doubtful > 0 { paragraph_len(text) } else { None };
        let scope = &text[..paragraph.unwrap_or(text.len())];
        let complete = at_eof || paragraph.is_some();

        let mut values = serde_json::Deserializer::from_slice(scope).into_iter::<IgnoredAny>();
        let read = match values.next() {
            Some(Ok(_)) => {
                let len = values.byte_offset();
                if !self.in_array && memchr(b'\n', &text[..len]).is_none() {
                    return with_excess(text, len, at_eof);
                }
                let number_may_go_on = len == scope.len() && !complete && scope[len - 1].is_ascii_digit();
                return if number_may_go_on { Cut::More } else { Cut::Event { len, next: len } };
            }
            Some(Err(error)) => {
                let lines = scope.split_inclusive(|b| *b == b'\n').take(error.line().saturating_sub(1));
                let read = lines.map(<[u8]>::len).sum::<usize>() + error.column();
                // A number cut short by the end of the text is reported as invalid, not as unfinished.
                if !complete && (error.is_eof() || read >= scope.len()) {
                    return Cut::More;
                }
                read
            }
            None => scope.len(),
        };
        let cut = broken(text, at_eof);
        if cut != Cut::More {
            self.doubtful = self.doubtful.max(read);
        }
        cut
    }
}

/// The first line, if it is bounded as a line of NDJSON is and holds no second object.
fn ndjson_line(text: &[u8]) -> Option<Cut> {
    for at in memchr2_iter(b'}', b'\n', text) {
        if text[at] == b'\n' {
            return None;
        }
        match text[at + 1..] {
            [b'\n', b'{', ..] => return Some(Cut::Event { len: at + 1, next: at + 2 }),
            [b'\r', b'\n', b'{', ..] => return Some(Cut::Event { len: at + 1, next: at + 3 }),
            [b'}' | b']' | b'"', ..] | [b',', b'"', ..] | [b',', b' ', b'"', ..] => {}
            _ => return None,
        }
    }
    None
}

/// The object in the first `len` bytes of a line; or the whole line, if that goes on as though the object had not
/// ended, as `{"a":1}}` does. [`ndjson_line`] takes such a line whole, but only if the next has arrived with it.
fn with_excess(text: &[u8], len: usize, at_eof: bool) -> Cut {
    let object = Cut::Event { len, next: len };
    match text[len..] {
        [] | [b','] | [b',', b' '] if !at_eof => Cut::More,
        [b'}' | b']' | b'"', ..] | [b',', b'"', ..] | [b',', b' ', b'"', ..] => match broken(text, at_eof) {
            Cut::Event { len: line, .. } if text[line - 1] != b'}' => object,
            line => line,
        },
        _ => object,
    }
}

/// Gives up on the event at the front: its line, or all its lines if it is pretty-printed.
fn broken(text: &[u8], at_eof: bool) -> Cut {
    let line = memchr(b'\n', text);
    let pretty = line.is_some_and(|len| text[..len].trim_ascii() == b"{");
    let end = if pretty { pretty_len(text) } else { line };
    match end.or(at_eof.then_some(text.len())) {
        Some(next) => Cut::Event { len: text[..next].trim_ascii_end().len(), next },
        None => Cut::More,
    }
}

/// The length up to the next line that is neither indented nor closes a bracket.
fn paragraph_len(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'\n', text).find(|at| text.get(at + 1).is_some_and(|b| !b" \t\r\n}]".contains(b)))
}

/// The length of a pretty-printed object: up to the first line that is indented less than its first
/// member, and with that line if it closes the object.
fn pretty_len(text: &[u8]) -> Option<usize> {
    let mut starts = memchr::memchr_iter(b'\n', text).map(|at| at + 1).peekable();
    let indent = |start: usize| text[start..].iter().take_while(|b| b" \t".contains(b)).count();
    let members = indent(*starts.peek()?).max(1);
    starts.find_map(|start| match text.get(start + indent(start))? {
        _ if indent(start) >= members => None,
        b'\r' | b'\n' => None,
        b'}' => Some(start + indent(start) + 1),
        _ => Some(start),
    })
}
