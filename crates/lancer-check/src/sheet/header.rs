//! Finds the header among a file's first rows, if it has one. A row above it is skipped only if it cannot be data.

use std::ops::Range;

use lancer_formats::dates;

use super::columns::{as_bool, essence, is_marker};
use super::layout::usual_width;
use super::numbers;
use crate::Options;

const MAX_TITLE_ROWS: usize = 20;

/// One of the first rows.
#[derive(Debug, Clone)]
pub(super) struct Line {
    /// The cells, trimmed.
    pub(super) cells: Vec<String>,
    pub(super) text: String,
    /// The row's byte range, including its line ending.
    pub(super) span: Range<usize>,
}

impl Line {
    /// Its first cells, for a message.
    pub(super) fn start(&self) -> String {
        Vec::from_iter(self.cells.iter().take(5).map(|cell| format!("{cell:.40}"))).join(", ")
    }

    /// Counts the non-empty cells. The first cell always counts, since a table's index column may have no name.
    fn filled(&self) -> usize {
        self.cells.iter().enumerate().filter(|(at, cell)| *at == 0 || !cell.is_empty()).count()
    }

    fn has_values(&self) -> bool {
        self.cells.iter().any(|cell| is_value(cell))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Class {
    Blank,
    Word,
    Year,
    Number,
    /// Another value that is unlikely as a column name: a date, an address, a boolean.
    Other,
}

fn class(cell: &str) -> Class {
    let is_figures = cell.contains(|c: char| c.is_ascii_digit()) && !cell.contains(char::is_alphabetic);
    let is_address = cell.contains("://")
        || cell.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    match cell.parse() {
        _ if cell.is_empty() || is_marker(cell) => Class::Blank,
        Ok(1900..=2100) if cell.len() == 4 => Class::Year,
        _ if numbers::readings(cell) != [None, None] => Class::Number,
        _ if is_figures || is_address || as_bool(cell).is_some() || dates::readings(cell) != [None, None] => {
            Class::Other
        }
        _ => Class::Word,
    }
}

/// Whether a cell is a number, a date or the like, as a name would not be.
pub(super) fn is_value(cell: &str) -> bool {
    !matches!(class(cell), Class::Blank | Class::Word)
}

/// How the first row's cells differ from those below them.
#[derive(Default)]
struct Contrasts {
    /// How many are words above values.
    words: usize,
    /// How many are years or dates above plain numbers.
    labels: usize,
    /// How many are values like those below.
    alike: usize,
    /// How many are missing above values. A table's index may have no name.
    gaps: usize,
}

fn contrasts(rows: &[Line]) -> Contrasts {
    let mut all = Contrasts::default();
    for (at, cell) in rows[0].cells.iter().enumerate() {
        let below =
            rows[1..].iter().filter(|row| row.text != rows[0].text).filter_map(|row| row.cells.get(at));
        let below = Vec::from_iter(below.map(|cell| class(cell)).filter(|class| *class != Class::Blank));
        let is_most = |classes: &[Class]| {
            3 * below.iter().filter(|class| classes.contains(class)).count() > 2 * below.len()
        };
        match class(cell) {
            Class::Blank => {
                all.gaps += usize::from(at > 0 && is_most(&[Class::Year, Class::Number, Class::Other]))
            }
            Class::Word => all.words += usize::from(is_most(&[Class::Year, Class::Number, Class::Other])),
            Class::Year | Class::Other if is_most(&[Class::Number]) => all.labels += 1,
            _ => all.alike += 1,
        }
    }
    all
}

/// Whether a later row that equals the first is a repeated header. In a single text column, it may be a value.
pub(super) fn may_repeat(rows: &[Line]) -> bool {
    rows[0].cells.len() > 1 || contrasts(rows).words > 0
}

/// The position of the table's first row, and whether that is its header.
pub(super) fn find(rows: &[Line], options: &Options) -> Result<(usize, bool), String> {
    if options.csv.skip_lines.is_some() || options.csv.has_header == Some(false) {
        return Ok((0, options.csv.has_header.unwrap_or(true)));
    }
    let (width, used) =
        (usual_width(rows).0, Vec::from_iter(options.used.iter().flatten().map(|name| essence(name))));
    let named = |row: &Line| {
        row.cells.iter().filter(|cell| !cell.is_empty() && used.contains(&essence(cell))).count()
    };
    let is_under_titles = |at: &usize| {
        let (header, Contrasts { words, labels, alike, .. }) = (&rows[*at], contrasts(&rows[*at..]));
        let is_evident = words > 0 || labels > 1 || 2 * named(header) > width;
        let is_title = |(above, row): (usize, &Line)| {
            let (filled, first) = (row.filled(), &row.cells[0]);
            let is_apart = rows[above..=*at].windows(2).any(|pair| pair[0].span.end < pair[1].span.start);
            let is_remark = first.starts_with(if filled == 1 { "#" } else { "# " }) || first.ends_with(':');
            let is_sentence = first.contains(' ') || row.has_values();
            match filled < header.filled() {
                _ if class(first) == Class::Number && row.cells.len() == width => false,
                true if filled == 1 => {
                    width > 2 || is_evident || is_apart || is_remark || first.contains(' ')
                }
                true if is_evident => {
                    is_remark
                        || is_apart
                        || (*at == 1 && is_sentence)
                        || 2 * filled <= width
                        || named(header) > named(row)
                }
                true => is_remark || (is_apart && 2 * filled <= width),
                false => {
                    is_evident && (is_remark || (named(header) > 0 && named(row) == 0 && !row.has_values()))
                }
            }
        };
        header.cells.len() >= width
            && 2 * header.filled() > width
            && ((labels > 1 && alike == 0) || !header.has_values())
            && rows[..*at].iter().enumerate().all(is_title)
    };
    if let Some(at) = (1..rows.len().min(MAX_TITLE_ROWS + 1)).rfind(is_under_titles) {
        return Ok((at, true));
    }
    let (first, Contrasts { words, labels, alike, gaps }) = (&rows[0], contrasts(rows));
    if first.cells.len() == 1 && width > 1 {
        return Err(format!(
            "`{}` may be a title, or the name of the only column; skip it with --skip-lines, perhaps with --no-header, or give another --delimiter",
            first.start()
        ));
    }
    let comes_again = |(at, cell): (usize, &String)| {
        let is_again = |row: &&Line| row.cells.get(at) == Some(cell) && row.cells != first.cells;
        !cell.is_empty() && rows.iter().filter(is_again).count() > 1
    };
    let values = Vec::from_iter(first.cells.iter().filter(|cell| is_value(cell)));
    let is_counting = values.len() > 1 && values.iter().enumerate().all(|(at, cell)| cell.parse() == Ok(at));
    match options.csv.has_header {
        Some(has_header) => Ok((0, has_header)),
        None if values.is_empty() && (gaps == 0 || words + named(first) > 0) => {
            Ok((0, words + named(first) > 0 || !first.cells.iter().enumerate().any(comes_again)))
        }
        None if (alike == 0 && words + labels > 1) || (words > 0 && named(first) > 0) => Ok((0, true)),
        None if 4 * (words + labels) > alike || is_counting || values.is_empty() => Err(format!(
            "`{}` may be the header or a data row; say which with --header or --no-header, or skip it with --skip-lines",
            first.start()
        )),
        None => Ok((0, false)),
    }
}

/// A warning if the row under the header has no values and all after it do, as under a title that is as wide as the table.
pub(super) fn doubt(rows: &[&Line]) -> Option<String> {
    let [_, next, rest @ ..] = rows else { return None };
    (!rest.is_empty()
        && next.cells.iter().all(|cell| class(cell) == Class::Word)
        && rest.iter().all(|row| row.has_values()))
    .then(|| format!("`{}` is read as a row; if it is the header, say so with --skip-lines", next.start()))
}

/// Whether text that is not declared as CSV has a header over rows of equal width. Logs and prose have commas and bars too,
/// but names are short, hold no time, and do not come again below.
pub(super) fn is_plainly_table(rows: &[Line]) -> bool {
    let width = usual_width(rows).0;
    let Some(at) =
        rows.iter().take(MAX_TITLE_ROWS).position(|row| row.cells.len() == width && 2 * row.filled() > width)
    else {
        return false;
    };
    let (header, body) = (&rows[at], &rows[at + 1..]);
    let has_time =
        |name: &str| name.as_bytes().windows(3).any(|part| matches!(part, [b'0'..=b'9', b':', b'0'..=b'9']));
    let is_prose = |name: &String| name.len() > 64 || name.matches(' ').count() > 3 || has_time(name);
    let repeats = |row: &&Line| {
        row.cells.iter().zip(&header.cells).any(|(cell, name)| cell == name && !name.is_empty())
    };
    let is_bare_word = |name: &String| name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let are_plain_names =
        at == 0 && body.len() > 1 && header.cells.iter().all(is_bare_word) && !header.text.contains(' ');
    let Contrasts { words, labels, .. } = contrasts(&rows[at..]);
    width > 1
        && 10 * body.iter().filter(|row| row.cells.len() == width).count() >= 8 * body.len().max(1)
        && (words > 0 || labels > 1 || are_plain_names)
        && (labels > 1 || !header.has_values())
        && !header.cells.iter().any(is_prose)
        && body.iter().filter(repeats).count() <= 2
}
