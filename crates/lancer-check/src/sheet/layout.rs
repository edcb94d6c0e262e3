//! Detects a file's delimiter, and where its rows start, from its first MiB.

use std::collections::BTreeMap;
use std::io::{self, Read};

use lancer_framing::{Quoting, Splitter, Syntax};
use lancer_model::MAX_COLUMNS;

use super::header::{self, Line, is_value};
use super::numbers::{self, Decimal};
use crate::Options;

const SAMPLE_BYTES: usize = 1 << 20;
/// The delimiter and the header are detected from this many rows.
const SAMPLE_ROWS: usize = 100;
/// If two delimiters fit equally well, the earlier one wins, because it is less likely to be part of the text.
const DELIMITERS: [u8; 4] = *b"\t;|,";

/// How one file's rows are written.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(super) syntax: Syntax,
    /// Whether spaces after a cell only line up the columns.
    pub(super) is_aligned: bool,
    pub(super) width: usize,
    pub(super) header: Option<Line>,
    /// Whether a row that is the same as the header is skipped.
    pub(super) may_repeat: bool,
    /// How many lines are above the table, and how many are above its first row of values.
    pub(super) lines_above: u64,
    pub(super) lines_before: u64,
    pub(super) notes: Vec<String>,
}

impl Layout {
    /// Detects the layout. `None` if the text has no rows, or if it does not look like CSV and `is_certain` is false.
    pub(crate) fn of(
        text: impl Read,
        quoting: Quoting,
        options: &Options,
        is_certain: bool,
    ) -> io::Result<Option<Self>> {
        let mut sample = Vec::new();
        text.take(SAMPLE_BYTES as u64).read_to_end(&mut sample)?;
        let (is_whole, sample) = (sample.len() < SAMPLE_BYTES, String::from_utf8_lossy(&sample));
        let stated = sample.split(['\r', '\n']).next().and_then(|line| match line.as_bytes() {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter]
            | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => Some(*delimiter),
            _ => None,
        });
        let skip = options.csv.skip_lines.unwrap_or(stated.is_some().into());
        let start = line_ends(&sample).take(skip as usize).last().unwrap_or(0);
        let read = |syntax| lines(&sample, start, syntax, is_whole);
        let unpadded = |delimiter| Syntax { delimiter, quoting, is_padded: false };
        let padded = |delimiter| Syntax { is_padded: true, ..unpadded(delimiter) };
        let delimiter = options
            .csv
            .delimiter
            .or(stated)
            .unwrap_or_else(|| delimiter(|delimiter| read(padded(delimiter))));
        let rows = read(padded(delimiter));
        if rows.is_empty() && !is_whole && is_certain {
            return Err(io::Error::other(
                "its header does not end within the limit of 1 MiB; is a quote never closed?",
            ));
        } else if rows.is_empty() || !(is_certain || stated.is_some() || header::is_plainly_table(&rows)) {
            return Ok(None);
        } else if rows[0].text.contains('\0') {
            return Err(io::Error::other(
                "it has NUL bytes, so it is binary, or UTF-16 with no byte-order mark; for UTF-16, add --encoding utf-16le",
            ));
        }

        let (at, has_header) = header::find(&rows, options).map_err(io::Error::other)?;
        let (first, may_repeat, mut notes) = (&rows[at], header::may_repeat(&rows[at..]), Vec::new());
        let rows = Vec::from_iter(rows[at..].iter().filter(|row| row.cells.len() == first.cells.len()));
        let is_filled = |at: &usize| !has_header || rows.iter().any(|row| !row.cells[*at].is_empty());
        let width = (0..first.cells.len()).rfind(is_filled).map_or(1, |last| last + 1);
        if width > MAX_COLUMNS {
            return Err(io::Error::other(format!("it has {width} columns, and the limit is {MAX_COLUMNS}")));
        }
        // The header shows whether spaces are the file's padding, or part of a value.
        let models = if has_header { &rows[..1] } else { &rows[..] };
        let pieces = || {
            models.iter().flat_map(|row| {
                row.text.split(char::from(delimiter)).collect::<Vec<_>>().into_iter().enumerate()
            })
        };
        let is_padded =
            width > 1 && pieces().all(|(at, piece)| at == 0 || piece.starts_with(' ') || piece.is_empty());
        let is_aligned = 2 * pieces().filter(|(_, piece)| piece.ends_with(' ')).count()
            >= (models.len() * width).max(3) - 1;
        if at > 0 && has_header {
            notes.push(format!(
                "the header is taken to be `{}`; use --skip-lines to choose another line",
                first.start()
            ));
        } else if !has_header && options.csv.has_header.is_none() {
            notes.push(format!(
                "`{}` is read as a data row; if it is the header, add --header",
                first.start()
            ));
        }
        notes.extend(header::doubt(&rows).filter(|_| has_header && options.csv.skip_lines.is_none()));
        let lines_up_to = |end| line_ends(&sample[..end]).count() as u64;
        Ok(Some(Self {
            syntax: Syntax { is_padded, ..unpadded(delimiter) },
            is_aligned,
            width,
            lines_above: lines_up_to(first.span.start),
            lines_before: lines_up_to(if has_header { first.span.end } else { first.span.start }),
            may_repeat,
            header: has_header.then(|| first.clone()),
            notes,
        }))
    }
}

/// The syntax in which each line is a row.
pub(super) const BY_LINE: Syntax = Syntax { delimiter: b',', quoting: Quoting::None, is_padded: false };

/// Where the line after each line starts.
fn line_ends(text: &str) -> impl Iterator<Item = usize> {
    let (mut splitter, mut at) = (Splitter::new(text.as_bytes(), BY_LINE, true), 0);
    std::iter::from_fn(move || {
        at = (at < text.len()).then(|| splitter.row(at, drop))??.next;
        Some(at)
    })
}

/// The first rows that are not blank.
fn lines(sample: &str, mut at: usize, syntax: Syntax, is_whole: bool) -> Vec<Line> {
    let (mut splitter, mut rows) = (Splitter::new(sample.as_bytes(), syntax, true), Vec::new());
    while at < sample.len() && rows.len() < SAMPLE_ROWS {
        let mut cells = Vec::new();
        let row = splitter.row(at, |cell| cells.push(cell.text(sample, syntax).trim().to_owned()));
        let Some(row) = row.filter(|row| is_whole || row.end < sample.len()) else { break };
        if cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(Line { cells, text: sample[at..row.end].to_owned(), span: at..row.next });
        }
        at = row.next;
    }
    rows
}

fn delimiter(read: impl Fn(u8) -> Vec<Line>) -> u8 {
    let fit = |delimiter: &u8| {
        let rows = read(*delimiter);
        let (width, count) = usual_width(&rows);
        // Decimal commas cut every row of a `;` file evenly too, but not its header.
        let is_rarer =
            |byte: u8| DELIMITERS.iter().take_while(|own| *own != delimiter).any(|rarer| *rarer == byte);
        let is_name = |cell: &String| !is_value(cell) && !cell.bytes().any(is_rarer);
        let has_header = rows.iter().any(|row| row.cells.len() == width && row.cells.iter().all(is_name));
        let is_even = 10 * count >= 8 * rows.len();
        (width > 1, is_even && has_header, is_even, has_header, has_header.then_some((width, count)))
    };
    let is_amount = |row: &Line| numbers::read(row.text.trim(), Decimal::Comma).is_some();
    match (&read(b',')[..], DELIMITERS.into_iter().rev().max_by_key(fit).filter(|best| fit(best).0)) {
        // One column of numbers with decimal commas.
        ([first, rest @ ..], Some(b',')) if first.cells.len() == 1 && rest.iter().all(is_amount) => b';',
        (_, best) => best.unwrap_or(b','),
    }
}

/// The number of cells that most rows have, and how many do. A lone cell is a title if any rows have more.
pub(super) fn usual_width(rows: &[Line]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.cells.len()).or_insert(0) += 1);
    let alone = counts.get(&1).copied().unwrap_or(0);
    let usual = counts.into_iter().max_by_key(|(width, count)| (*width > 1, *count));
    usual
        .filter(|(_, count)| *count >= 2 || alone == 0)
        .filter(|(_, count)| alone <= 10 + count)
        .unwrap_or((1, alone))
}
