//! `key=value key="a value" flag`.

use std::borrow::Cow;

use crate::scan::until;
use crate::{Members, Value};

/// A word of a line: a value, with the key before it if there is one.
pub(crate) struct Pair<'a> {
    pub(crate) key: Option<&'a str>,
    pub(crate) value: Cow<'a, str>,
    pub(crate) is_quoted: bool,
}

/// The words of a line. `unescape` is given the inside of quotes that hold a backslash.
pub(crate) fn pairs(mut text: &str, unescape: fn(&str) -> String) -> impl Iterator<Item = Pair<'_>> {
    std::iter::from_fn(move || next_pair(&mut text, unescape))
}

/// Takes the first word off a text.
#[inline(always)]
pub(crate) fn next_pair<'a>(text: &mut &'a str, unescape: fn(&str) -> String) -> Option<Pair<'a>> {
    let start = Some(text.trim_ascii_start()).filter(|text| !text.is_empty())?;
    let end = if start.starts_with('"') { 0 } else { word_end(start, 0, *b"=\"") };
    let (key, rest) = if end > 0 && start[end..].starts_with('=') {
        (Some(&start[..end]), &start[end + 1..])
    } else {
        (None, start)
    };
    if let Some(quote) = rest.bytes().next().filter(|byte| *byte == b'"' || (*byte == b'\'' && key.is_some()))
    {
        let value;
        (value, *text) = quoted(&rest[1..], quote, unescape);
        return Some(Pair { key, value, is_quoted: true });
    }
    let mut len = if key.is_none() && start[end..].starts_with(' ') { end } else { word_end(rest, 0, []) };
    // A comma and a space do not end a bare word: nginx lists the upstreams that it tried that way.
    while key.is_none()
        && rest[..len].ends_with(',')
        && rest.as_bytes().get(len + 1).is_some_and(u8::is_ascii_digit)
    {
        len = word_end(rest, len + 1, []);
    }
    *text = &rest[len..];
    Some(Pair { key, value: rest[..len].into(), is_quoted: false })
}

/// Where the next white space, or one of some other bytes, is.
#[inline(always)]
fn word_end<const N: usize>(text: &str, mut at: usize, others: [u8; N]) -> usize {
    loop {
        at += until(&text[at..], b'!', others);
        match text.as_bytes().get(at) {
            Some(control @ ..b' ') if !control.is_ascii_whitespace() => at += 1,
            _ => return at,
        }
    }
}

/// A value up to the quote that ends a word, and what follows. An unterminated value takes the rest of the line.
#[inline(always)]
fn quoted(text: &str, quote: u8, unescape: fn(&str) -> String) -> (Cow<'_, str>, &str) {
    let (bytes, mut at, mut is_escaped) = (text.as_bytes(), 0, false);
    let end = loop {
        let Some(found) =
            bytes.get(at..).and_then(|rest| memchr::memchr2(quote, b'\\', rest)).map(|found| at + found)
        else {
            break text.len();
        };
        if bytes[found] == quote
            && bytes.get(found + 1).is_none_or(|next| next.is_ascii_whitespace() || b",;".contains(next))
        {
            break found;
        }
        (at, is_escaped) = if bytes[found] == quote { (found + 1, is_escaped) } else { (found + 2, true) };
    };
    (
        if is_escaped { unescape(&text[..end]).into() } else { text[..end].into() },
        text.get(end + 1..).unwrap_or_default(),
    )
}

/// Escapes are JSON's. Any others, as in a Windows path, stay as they are.
pub(crate) fn unescape(text: &str) -> String {
    serde_json::from_str(&format!("\"{text}\"")).unwrap_or_else(|_| text.replace("\\\"", "\""))
}

/// Adds a line's fields, or says why it has none.
pub fn read<'a>(line: &'a str, fields: &mut Members<'a>) -> Result<(), String> {
    let is_flag = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    };
    let (mut has_pairs, mut loose) = (false, Vec::new());
    // The separator after the first bare value applies to all of them: nothing, a comma or a semicolon.
    let mut separator = None;
    for Pair { key, mut value, is_quoted } in pairs(line, unescape) {
        if let (Some(_), false, Cow::Borrowed(bare)) = (key, is_quoted, &mut value)
            && let Some(mark) = *separator
                .get_or_insert_with(|| bare.chars().next_back().filter(|last| [',', ';'].contains(last)))
        {
            *bare = bare.strip_suffix(mark).unwrap_or(bare);
        }
        match key {
            Some(key) if is_quoted => fields.push(key, Value::Quoted(value)),
            Some(key) => fields.untyped(key, value),
            // Words before the first pair are a logger's prefix, not flags.
            None if has_pairs && !is_quoted && is_flag(&value) => fields.push(value, Value::Bool(true)),
            None => loose.push(value),
        }
        has_pairs |= key.is_some();
    }
    fields.text("unparsed", Some(loose.join(" ")).filter(|text| !text.is_empty()));
    if has_pairs { Ok(()) } else { Err("it is not logfmt: it has no key=value".into()) }
}
