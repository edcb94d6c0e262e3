//! CSV, as people and spreadsheets really save it.
//!
//! The [`dialect`] is told from the start of a file: its delimiter, its header, and how each column
//! spells its [`numbers`] or [`dates`]. What cannot be told is refused, with the option that settles it.

mod columns;
mod dates;
mod dialect;
mod numbers;

use std::borrow::Cow;
use std::io::{self, Cursor, Read, Take};
use std::sync::Arc;

pub(crate) use columns::essence;
use csv::ByteRecord;
pub use dates::DateOrder;
pub(crate) use dialect::Dialect;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use lancer_decode::{Projection, ReadFields};
use lancer_formats::time::rank as time_rank;
use lancer_framing::InputError;
use lancer_model::TimeSpec;
use lancer_wire::MAX_BATCH_BYTES;
pub use numbers::Decimal;

use crate::chunks::{CHUNK_BYTES, CHUNK_ROWS};

/// Put after the last line. If it does not come out as a row of its own, a quote was never closed.
const END: &[u8] = b"\0the end\0";

/// What a CSV file cannot always say of itself.
#[derive(Debug, Clone, Default)]
pub struct CsvOptions {
    /// What is between fields.
    pub delimiter: Option<u8>,
    /// What is before a fraction.
    pub decimal: Option<Decimal>,
    /// Whether `01/02/2026` is in January or in February.
    pub date_order: Option<DateOrder>,
    /// How many lines are above the header.
    pub skip_lines: Option<u64>,
    /// The name of its encoding, if that is not UTF-8 and it has no byte-order mark.
    pub encoding: Option<String>,
}

type Source = Box<dyn Read + Send>;

/// A file's text in UTF-8, as far as its encoding is known.
fn decoded(file: impl Read + Send + 'static, encoding: Option<&str>) -> Result<Source, InputError> {
    let (mut source, mut head) = (lancer_framing::text_of(file)?, Vec::new());
    source.by_ref().take(64).read_to_end(&mut head)?;
    let zeros = |first| head.iter().skip(first).step_by(2).filter(|byte| **byte == 0).count();
    let unknown = |name| {
        io::Error::other(format!("`{name}` is not an encoding; use one such as gbk, shift_jis or latin1"))
    };
    let encoding = match encoding {
        Some(name) => Some(Encoding::for_label(name.as_bytes()).ok_or_else(|| unknown(name))?),
        None => [(1, UTF_16LE), (0, UTF_16BE)]
            .into_iter()
            .find(|(first, _)| zeros(*first) > head.len() / 4)
            .map(|(_, encoding)| encoding),
    };
    let source = Cursor::new(head).chain(source);
    Ok(match encoding {
        Some(_) => Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().encoding(encoding).build(source)),
        None => Box::new(source),
    })
}

fn records<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(256 << 10)
        .from_reader(text)
}

/// A cell's text. One that is not UTF-8 is most likely from Windows in the West.
fn text_of(cell: &[u8]) -> Cow<'_, str> {
    str::from_utf8(cell).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(cell).0, Into::into)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

pub(crate) struct Reader {
    dialect: Arc<Dialect>,
    records: csv::Reader<Take<Source>>,
    record: ByteRecord,
    has_ended: bool,
    /// The line of the last row so far, if that is called a total.
    totals_line: Option<u64>,
}

/// Some rows of a file, with their cells back to back.
pub(crate) struct Records {
    dialect: Arc<Dialect>,
    cells: ByteRecord,
    /// Each row's line, the position of its first cell, and its number of cells.
    rows: Vec<(u64, usize, usize)>,
}

impl Reader {
    pub(crate) fn open(file: impl Read + Send + 'static, dialect: Arc<Dialect>) -> Result<Self, InputError> {
        let mut text = decoded(file, dialect.encoding.as_deref())?;
        io::copy(&mut text.by_ref().take(dialect.body.byte()), &mut io::sink())?;
        let text: Source = Box::new(text.chain(&b"\n"[..]).chain(END));
        Ok(Self {
            records: records(text.take(0), dialect.delimiter),
            dialect,
            record: ByteRecord::new(),
            has_ended: false,
            totals_line: None,
        })
    }

    pub(crate) fn next(&mut self, warn: &dyn Fn(String)) -> io::Result<Option<Records>> {
        let (mut cells, mut rows, width) = (
            ByteRecord::with_capacity(CHUNK_BYTES / 2, 8 * CHUNK_ROWS),
            Vec::new(),
            self.dialect.columns.len(),
        );
        let mut is_short = false;
        while !self.has_ended && rows.len() < CHUNK_ROWS && cells.as_slice().len() < CHUNK_BYTES {
            self.records.get_mut().set_limit(MAX_BATCH_BYTES as u64);
            let has_more = self.records.read_byte_record(&mut self.record)?;
            let (record, line) = (
                &self.record,
                self.dialect.body.line() + self.record.position().map_or(1, csv::Position::line) - 1,
            );
            self.has_ended = record.as_slice() == END;
            if !self.has_ended
                && (!has_more || record.as_slice().ends_with(END) || self.records.get_ref().limit() == 0)
            {
                return Err(io::Error::other(format!(
                    "the row on line {line} has a quote that is never closed, or is over the limit of 32 MiB"
                )));
            }
            // Files that were joined with `cat` repeat their header.
            let is_header = || {
                record.as_slice().strip_prefix("\u{feff}".as_bytes()).unwrap_or(record.as_slice())
                    == self.dialect.header
            };
            // Under a single name, `""` is how a missing value is told from an empty line.
            let is_row =
                !is_blank(record.as_slice()) || (width == 1 && record.len() == 1 && record[0].is_empty());
            if !self.has_ended && is_row && record.as_slice() != b"\x1a" && !is_header() {
                is_short |= (2..width).contains(&record.len());
                self.totals_line =
                    record.iter().find(|cell| !is_blank(cell)).filter(|cell| is_total(cell)).map(|_| line);
                rows.push((line, cells.len(), record.len()));
                cells.extend(record);
            }
        }
        if let Some(line) = self.totals_line.filter(|_| self.has_ended) {
            warn(format!(
                "line {line} looks like a row of totals, and is counted as a row; a rule's `where` can leave it out"
            ));
        }
        if is_short {
            warn("some rows have fewer fields than the header, so their last fields are missing".into());
        }
        if self.dialect.encoding.is_none() && str::from_utf8(cells.as_slice()).is_err() {
            warn("it is not UTF-8, and is read as Windows-1252; --encoding names another".into());
        }
        Ok((!rows.is_empty()).then(|| Records { dialect: self.dialect.clone(), cells, rows }))
    }
}

fn is_total(cell: &[u8]) -> bool {
    ["total", "totals", "grand total", "total:", "summe"]
        .iter()
        .any(|word| cell.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

impl Records {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn fields<'a>(
        &'a self,
        projection: &Projection,
        time: &TimeSpec,
        is_checked: bool,
    ) -> Box<ReadFields<'a, 'a>> {
        let is_wanted = |name: &str| match projection {
            Projection::All => true,
            Projection::Only(names) => {
                names.contains(name)
                    || names.contains(&format!("{name}_2"))
                    || (names.contains("_time") && time_rank(time, name).is_some())
            }
        };
        let wanted = Vec::from_iter(
            self.dialect.columns.iter().enumerate().filter(|(_, column)| is_wanted(&column.name)),
        );
        Box::new(move |row, fields| {
            let ((line, first, len), width) = (self.rows[row], self.dialect.columns.len());
            let cell = |at: usize| if at < len { &self.cells[first + at] } else { &[] };
            if (len == 1 && width > 1) || (width..len).any(|at| !is_blank(cell(at))) {
                let cells: Vec<_> = (0..len).map(|at| text_of(cell(at))).collect();
                return Err(format!("line {line} has {len} fields, and the header has {width}: {cells:?}"));
            }
            for (at, column) in &wanted {
                let value = match text_of(cell(*at)) {
                    Cow::Borrowed(text) => column.spelling.read(text, is_checked),
                    Cow::Owned(text) => column.spelling.read(&text, is_checked).into_owned(),
                };
                fields.push(&column.name, value);
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests;
