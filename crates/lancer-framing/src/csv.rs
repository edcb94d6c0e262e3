//! Rows of CSV as they arrive one by one. Whole files, with their dialects, are `lancer-check`'s.

use std::borrow::Cow;

use lancer_model::{Csv, Delimiter, MAX_COLUMNS};

use crate::Cut;

/// A quote that is still open after this much is taken to be a mistake, and ends with its line.
const MAX_QUOTED_BYTES: usize = 1 << 20;

/// The length of a quoted cell at the start of a text, quotes included.
fn quoted_len(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr(b'"', &text[at..])? + 1;
        if text.get(at) != Some(&b'"') {
            return Some(at);
        }
        at += 1;
    }
}

/// A row ends with its line, unless that is inside quotes. A row of empty cells is no event.
pub(crate) fn cut_row(text: &[u8], delimiter: u8, at_eof: bool) -> Cut {
    let mut at = 0;
    loop {
        if text.get(at) == Some(&b'"') {
            let scope = &text[at..text.len().min(at + MAX_QUOTED_BYTES)];
            match quoted_len(scope) {
                // A quote that closes in the middle of a cell opens one of a later row.
                Some(len)
                    if text
                        .get(at + len)
                        .is_none_or(|next| [delimiter, b'\r', b'\n', b' '].contains(next)) =>
                {
                    at += len
                }
                None if !at_eof && scope.len() < MAX_QUOTED_BYTES => return Cut::More,
                _ => {}
            }
        }
        let Some(len) = memchr::memchr3(delimiter, b'\n', b'\r', &text[at..])
            .map(|len| at + len)
            .or(at_eof.then_some(text.len()))
        else {
            return Cut::More;
        };
        at = (len + 1).min(text.len());
        if text.get(len) != Some(&delimiter) {
            let is_blank = text[..len].iter().all(|byte| *byte == delimiter || byte.is_ascii_whitespace());
            return if is_blank { Cut::Skip(at) } else { Cut::Event { len, next: at } };
        }
    }
}

/// A row's cells, without their quotes. The last is `None` if its quote is never closed.
pub fn cells(row: &str, delimiter: u8) -> impl Iterator<Item = Option<Cow<'_, str>>> {
    let mut rest = Some(row);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some(quoted) = (if text.starts_with('"') { quoted_len(text.as_bytes()) } else { Some(0) }) else {
            return Some(None);
        };
        let end =
            memchr::memchr(delimiter, &text.as_bytes()[quoted..]).map_or(text.len(), |len| quoted + len);
        rest = text.get(end + 1..);
        Some(Some(if quoted == 0 {
            text[..end].into()
        } else {
            (text[1..quoted - 1].replace("\"\"", "\"") + &text[quoted..end]).into()
        }))
    })
}

/// The columns that a text's first line names, if it is a plain header.
pub fn layout_of(head: &[u8]) -> Option<Csv> {
    let line = String::from_utf8_lossy(head.split(|byte| b"\r\n".contains(byte)).next()?);
    let delimiter = b"|\t;,".iter().copied().max_by_key(|delimiter| cells(&line, *delimiter).count())?;
    let columns: Vec<String> = cells(&line, delimiter).flatten().map(|name| name.trim().to_owned()).collect();
    let is_name =
        |(at, name): (usize, &String)| name.contains(char::is_alphabetic) && !columns[..at].contains(name);
    ((2..=MAX_COLUMNS).contains(&columns.len()) && columns.iter().enumerate().all(is_name))
        .then(|| Csv { columns: columns.clone(), delimiter: Delimiter(delimiter) })
}

/// What the first row of an input is to a stream of known columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FirstRow {
    /// An event.
    Values,
    /// Their names, in their order.
    Header,
    /// Mostly their names, but the values under it would land in the wrong columns.
    OtherHeader,
}

impl FirstRow {
    /// Names are compared in any letter case.
    pub fn of(row: &[u8], layout: &Csv) -> Self {
        let (row, columns) = (String::from_utf8_lossy(row), &layout.columns);
        let cells: Vec<_> = cells(&row, layout.delimiter.0).flatten().take(2 * columns.len()).collect();
        let is_named = |cell: &str, name: &String| cell.trim().eq_ignore_ascii_case(name);
        if cells.len() == columns.len() && cells.iter().zip(columns).all(|(cell, name)| is_named(cell, name))
        {
            Self::Header
        } else if 2 * columns.iter().filter(|name| cells.iter().any(|cell| is_named(cell, name))).count()
            > columns.len()
        {
            Self::OtherHeader
        } else {
            Self::Values
        }
    }
}
