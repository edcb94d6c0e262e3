//! Rows of CSV as they arrive one by one. `lancer-check` handles whole files and their dialects.

mod split;

use std::borrow::Cow;

use lancer_model::{Csv, Delimiter, MAX_COLUMNS};
pub use split::{Cell, Quoting, Row, Splitter, Syntax};

use crate::Cut;

/// A quote that is still open after this much is taken to be a mistake, and ends with its line.
const MAX_QUOTED_BYTES: usize = 1 << 20;

/// Finds the end of a row: the first line break outside quotes. A blank line is not an event.
pub(crate) fn cut_row(text: &[u8], delimiter: u8, at_eof: bool) -> Cut {
    let (syntax, scope) = (Syntax::usual(delimiter), &text[..text.len().min(MAX_QUOTED_BYTES)]);
    let is_all = scope.len() == text.len();
    let by_line = || Splitter::new(text, Syntax { quoting: Quoting::None, ..syntax }, at_eof).row(0, drop);
    match Splitter::new(scope, syntax, at_eof && is_all)
        .row(0, drop)
        .or_else(|| if is_all { None } else { by_line() })
    {
        None => Cut::More,
        Some(row) if text[..row.end].iter().all(|byte| *byte != delimiter && byte.is_ascii_whitespace()) => {
            Cut::Skip(row.next)
        }
        Some(row) => Cut::Event { len: row.end, next: row.next },
    }
}

/// Gives each cell of a row, without its quotes. False if a quote is never closed, or more text follows the row.
pub fn each_cell<'a>(row: &'a str, delimiter: u8, mut each: impl FnMut(Cow<'a, str>)) -> bool {
    let after = |at: usize| row.as_bytes().get(at + 1).is_none_or(|byte| *byte == b' ');
    let is_padded =
        memchr::memchr_iter(delimiter, row.as_bytes()).all(after) && row.contains(char::from(delimiter));
    let syntax = Syntax { is_padded, ..Syntax::usual(delimiter) };
    let split = Splitter::new(row.as_bytes(), syntax, true).row(0, |cell| each(cell.text(row, syntax)));
    split.is_some_and(|split| !split.is_broken && row[split.next..].trim_ascii().is_empty())
}

fn names(line: &str, delimiter: u8) -> Vec<String> {
    let mut names = Vec::new();
    each_cell(line, delimiter, |name| {
        names.extend((names.len() <= MAX_COLUMNS).then(|| name.trim().to_owned()))
    });
    names
}

/// The columns that a text's first line names, if it is a plain header.
pub fn layout_of(head: &[u8]) -> Option<Csv> {
    let line = String::from_utf8_lossy(head.split(|byte| b"\r\n".contains(byte)).next()?);
    let delimiter = b"|\t;,".iter().copied().max_by_key(|delimiter| names(&line, *delimiter).len())?;
    let columns = names(&line, delimiter);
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
    /// The columns' names, in order.
    Header,
    /// Mostly the columns' names, but the values below would land in the wrong columns.
    OtherHeader,
}

impl FirstRow {
    /// Classifies a first row. Names are compared case-insensitively.
    pub fn of(row: &[u8], layout: &Csv) -> Self {
        let (cells, columns) = (names(&String::from_utf8_lossy(row), layout.delimiter.0), &layout.columns);
        let is_named = |cell: &String, name: &String| cell.eq_ignore_ascii_case(name);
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
