//! Cutting a file into rows, and accounting for each of its lines.

use std::io::{self, Read};
use std::sync::Arc;

use lancer_framing::{Cell, Row, Splitter};
use lancer_wire::MAX_BATCH_BYTES;

use super::layout::BY_LINE;
use super::{Layout, Records, Text};
use crate::chunks::{CHUNK_BYTES, CHUNK_ROWS};
use crate::counted;

/// A chunk has a place for every cell, however short its rows are.
const CHUNK_CELLS: usize = 256 << 10;

/// Statistics of the lines read so far.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Census {
    /// The line of the last row that has a value, and whether its first value is a word such as `total`.
    pub(super) last_line: u64,
    is_last_total: bool,
    blank_lines: u64,
    repeated_headers: u64,
    /// The rows with no value in any cell: those above `last_line`, and those below it.
    empty: [u64; 2],
    short: u64,
    malformed: u64,
    /// The rows with a cell in quotes, and those with a quote that is text.
    quoted: u64,
    pub(super) loose: u64,
    /// Whether a row that is loose, short, malformed or broken has a backslash.
    pub(super) has_backslash: bool,
    /// The line of a quote that is not closed as it should be.
    pub(super) broken: Option<u64>,
    /// The first line and the line count of the longest multi-line row whose lines mostly look like whole rows.
    swallowing: Option<(u64, usize)>,
    swallowing_rows: u64,
}

impl Census {
    /// The rows that are not as wide as the header.
    pub(super) fn misfits(&self) -> u64 {
        self.short + self.malformed
    }

    pub(super) fn require_closed_quotes(&self) -> io::Result<()> {
        self.broken.map_or(Ok(()), |line| {
            Err(io::Error::other(format!(
                "line {line} has a quote that is never closed where a field ends, or a row over the limit of 32 MiB; \
                 if its quotes are only text, add --quote none"
            )))
        })
    }

    /// Fails if quotes span whole rows, unless the file clearly quotes its cells.
    pub(super) fn require_plain_breaks(&self, delimiter: u8) -> io::Result<()> {
        let is_right = |lines| {
            self.quoted + self.swallowing_rows > 3
                && self.loose == 0
                && (lines < 3 || b",;".contains(&delimiter))
        };
        self.swallowing.filter(|(_, lines)| !is_right(*lines)).map_or(Ok(()), |(line, lines)| {
            Err(io::Error::other(format!(
                "a quote on line {line} joins {lines} lines that look like rows; add --quote double if they are one row, \
                 or --quote none if the quotes are only text"
            )))
        })
    }

    pub(super) fn notes(&self, lines_above: u64) -> impl Iterator<Item = String> + use<> {
        let passed = [
            (lines_above, "line", " above the table"),
            (self.blank_lines, "blank line", ""),
            (self.repeated_headers, "repeated header", ""),
            (self.empty[1], "empty row", " at the end"),
        ];
        let passed = passed.iter().filter(|(count, ..)| *count > 0);
        let passed = Vec::from_iter(passed.map(|(count, what, place)| counted(*count, what) + place));
        let notes = [
            (!passed.is_empty(), format!("skipping {}", passed.join(", "))),
            (
                self.empty[0] > 0,
                format!("counting {} with no value in any field", counted(self.empty[0], "row")),
            ),
            (
                self.swallowing.is_some(),
                format!(
                    "the quote on line {} joins lines that look like rows",
                    self.swallowing.unwrap_or_default().0
                ),
            ),
            (
                self.short > 0,
                format!("the last fields are missing from {}", counted(self.short, "short row")),
            ),
            (
                self.is_last_total,
                format!(
                    "line {} looks like a row of totals, and is counted as a row; a rule's `where` can leave it out",
                    self.last_line
                ),
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note)
    }

    fn note_quotes(&mut self, row: Row, text: &[u8], line: u64, layout: &Layout) {
        let is_full =
            |line: &&[u8]| memchr::memchr_iter(layout.syntax.delimiter, line).count() + 1 == layout.width;
        let lines = || text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
        let [full, all] =
            if row.has_break { [lines().filter(is_full).count(), lines().count()] } else { [0, 0] };
        if full > 1 && 2 * full > all {
            self.swallowing_rows += 1;
            self.swallowing = self.swallowing.filter(|(_, longest)| *longest >= all).or(Some((line, all)));
        } else {
            self.quoted += u64::from(row.has_quoted);
        }
        self.loose += u64::from(row.has_loose);
        self.broken = row.is_broken.then_some(line);
    }
}

pub(crate) struct Reader {
    layout: Arc<Layout>,
    text: Text,
    buffer: Vec<u8>,
    /// The part of `buffer` that is not rows yet, and the line that it starts on.
    unread: std::ops::Range<usize>,
    line: u64,
    at_eof: bool,
    /// Empty rows below this line are skipped.
    last_line: u64,
    pub(super) census: Census,
}

impl Reader {
    pub(super) fn new(text: Text, layout: Arc<Layout>) -> Self {
        Self {
            layout,
            text,
            buffer: Vec::new(),
            unread: 0..0,
            line: 1,
            at_eof: false,
            last_line: 0,
            census: Census::default(),
        }
    }

    pub(super) fn up_to(self, last_line: u64) -> Self {
        Self { last_line, ..self }
    }

    pub(crate) fn next(&mut self) -> io::Result<Option<Records>> {
        loop {
            let (mut records, first_line) = (Records::new(self.layout.clone()), self.line);
            let len = self.split(&mut records);
            self.census.require_closed_quotes()?;
            let text = &self.buffer[self.unread.start..][..len];
            self.unread.start += len;
            if !records.lines.is_empty() {
                records.text =
                    simdutf8::basic::from_utf8(text).map_err(|_| undecoded(text, first_line))?.to_owned();
                return Ok(Some(records));
            } else if len == 0 && self.at_eof {
                return Ok(None);
            } else if len == 0 {
                self.fill()?;
            }
        }
    }

    fn fill(&mut self) -> io::Result<()> {
        let mut end = self.unread.len();
        if end >= MAX_BATCH_BYTES {
            self.census.broken = Some(self.line);
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        self.buffer.resize((2 * end).clamp(CHUNK_BYTES / 2, MAX_BATCH_BYTES).max(self.buffer.len()), 0);
        while end < self.buffer.len() && !self.at_eof {
            let len = self.text.read(&mut self.buffer[end..])?;
            (end, self.at_eof) = (end + len, len == 0);
        }
        self.unread = 0..end;
        self.census.require_closed_quotes()
    }

    /// Adds the whole rows at the start of what is unread, and returns how many bytes they take.
    fn split(&mut self, records: &mut Records) -> usize {
        let (layout, census, mut text) = (&*self.layout, &mut self.census, &self.buffer[self.unread.clone()]);
        // The rest of a line's end may be yet to come.
        for _ in 0..2 {
            text = text.strip_suffix(b"\r").filter(|_| !self.at_eof).unwrap_or(text);
        }
        let (mut at, width) = (0, layout.width);
        while self.line <= layout.lines_before && at < text.len() {
            let Some(row) = Splitter::new(text, BY_LINE, self.at_eof).row(at, drop) else { return at };
            (at, self.line) = (row.next, self.line + 1);
        }
        let (mut splitter, header) = (
            Splitter::new(text, layout.syntax, self.at_eof),
            layout.header.as_ref().filter(|_| layout.may_repeat),
        );
        let Records { cells, lines, malformed, .. } = records;
        let is_blank = |cell: &Cell| cell.raw(text).trim_ascii().is_empty();
        let rows = CHUNK_ROWS.min(CHUNK_CELLS / width);
        cells.reserve(width * rows.min(text.len() / width + 1));
        while at < text.len() && lines.len() < rows && census.broken.is_none() {
            let (first, mut count, mut is_too_wide) = (cells.len(), 0, false);
            let row = splitter.row(at, |cell| {
                if count < width {
                    cells.push(cell)
                } else {
                    is_too_wide |= !is_blank(&cell)
                }
                count += 1;
            });
            let Some(row) = row else {
                cells.truncate(first);
                break;
            };
            let (raw, line) = (&text[at..row.end], self.line);
            let breaks = |end| memchr::memchr_iter(end, raw).count() as u64;
            (at, self.line) =
                (row.next, line + 1 + if row.has_break { breaks(b'\n').max(breaks(b'\r')) } else { 0 });
            if row.has_quoted || row.has_loose || row.is_broken {
                census.note_quotes(row, raw, line, layout);
            }
            let is_malformed = is_too_wide || (count == 1 && width > 1);
            census.has_backslash |=
                (is_malformed || count < width || row.has_loose || row.is_broken) && raw.contains(&b'\\');
            // In a single-column file, a blank line is an empty row, and `""` is one even at the end.
            let value =
                cells[first..].iter().find(|cell| !is_blank(cell) || (width == 1 && cell.is_quoted()));
            // Files that were joined with `cat` repeat their header.
            let is_header = header.is_some_and(|header| {
                raw.strip_prefix("\u{feff}".as_bytes()).unwrap_or(raw) == header.text.as_bytes()
            });
            let is_row = match value {
                _ if raw == b"\x1a" || (value.is_none() && count == 1 && width > 1) => {
                    (census.blank_lines += 1, false).1
                }
                _ if is_header => (census.repeated_headers += 1, false).1,
                None if !is_too_wide => (census.empty[1] += 1, line < self.last_line).1,
                _ => {
                    (census.last_line, census.empty) = (line, [census.empty[0] + census.empty[1], 0]);
                    census.is_last_total = value.is_some_and(|cell| is_total(cell.raw(text)));
                    census.short += u64::from((2..width).contains(&count));
                    if is_malformed {
                        census.malformed += 1;
                        let raw = String::from_utf8_lossy(raw);
                        malformed.push((
                            lines.len(),
                            format!(
                                "line {line} has {count} fields, and the table has {width} columns: {raw}"
                            ),
                        ));
                    }
                    true
                }
            };
            cells.resize(if is_row { first + width } else { first }, Cell::default());
            lines.extend(is_row.then_some(line));
        }
        at
    }
}

fn is_total(cell: &[u8]) -> bool {
    cell.len() < 16
        && ["total", "totals", "grand total", "total:", "summe"]
            .iter()
            .any(|word| cell.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

fn undecoded(text: &[u8], first_line: u64) -> io::Error {
    let valid = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    io::Error::other(format!(
        "line {} is not in the encoding of the lines around it; set the encoding with --encoding, which replaces invalid bytes",
        first_line + valid.matches('\n').count() as u64
    ))
}
