//! CSV, as people and spreadsheets really save it.
//!
//! A file's [`layout`] is detected from its start. Then all of it is read once, to see that its quotes make sense and to
//! [`tally`] what its cells could be. The [`columns`] are settled from the tallies of all the files together. An ambiguous
//! file is refused, with the option that settles it.

mod columns;
mod header;
mod layout;
mod numbers;
mod reader;
mod records;
mod tally;

use std::io::{self, Read};
use std::sync::Arc;

pub(crate) use columns::{essence, settle};
use lancer_formats::dates::DateOrder;
use lancer_framing::{Charset, InputError, Quoting};
use lancer_model::{Csv, Delimiter, KnownType};
pub(crate) use layout::Layout;
pub use numbers::Decimal;
pub(crate) use reader::Reader;
pub(crate) use records::Records;

use self::columns::Column;
use self::reader::Census;
use self::tally::Tally;
use crate::Options;

/// The options that cannot always be detected from a text file.
#[derive(Debug, Clone, Default)]
pub struct CsvOptions {
    /// The field delimiter.
    pub delimiter: Option<u8>,
    /// How a field holds a delimiter or a quote.
    pub quoting: Option<Quoting>,
    /// The decimal mark.
    pub decimal: Option<Decimal>,
    /// Whether `01/02/2026` is in January or in February.
    pub date_order: Option<DateOrder>,
    /// How many lines are above the table.
    pub skip_lines: Option<u64>,
    /// Whether its first row has the columns' names.
    pub has_header: Option<bool>,
    /// Its encoding, whatever its format.
    pub encoding: Option<Charset>,
}

impl CsvOptions {
    /// Whether a CSV-only option is given.
    pub fn says_csv(&self) -> bool {
        self.delimiter.is_some() || self.quoting.is_some() || self.has_header.is_some()
    }
}

pub(crate) type Text = Box<dyn Read + Send>;

/// One file, which has been read to its end.
#[derive(Debug)]
pub(crate) struct Sheet {
    layout: Arc<Layout>,
    census: Census,
    columns: Vec<Column>,
    /// A column that no rule reads is tallied only in the first chunk, as evidence of the file's decimal mark and date order.
    tallies: Vec<Tally>,
}

impl Sheet {
    /// Reads a whole file. `None` if the text has no rows, or if it does not look like CSV and `is_certain` is false.
    pub(crate) fn survey(
        open: &dyn Fn() -> Result<Text, InputError>,
        options: &Options,
        is_certain: bool,
    ) -> Result<Option<Self>, InputError> {
        let read = |quoting| {
            let layout = Layout::of(open()?, quoting, options, is_certain)?;
            layout.map(|layout| Self::read(open()?, layout, options).map_err(InputError::from)).transpose()
        };
        let other =
            |quoting| read(quoting).ok().flatten().filter(|other: &Self| other.census.broken.is_none());
        let mut sheet = match read(options.csv.quoting.unwrap_or_default()) {
            Ok(None) => return Ok(None),
            Ok(Some(sheet)) => sheet,
            // Escaped line breaks may have hidden its header.
            Err(error) => {
                let escaped = options.csv.quoting.is_none().then(|| other(Quoting::Backslash)).flatten();
                return escaped.filter(|other| other.census.misfits() == 0).map(Some).ok_or(error);
            }
        };
        if options.csv.quoting.is_none() {
            let (Census { broken, loose, has_backslash, .. }, misfits) =
                (sheet.census, sheet.census.misfits());
            let is_better = |Self { census, .. }: &Self| {
                (census.loose == 0 && (broken.is_some() || census.misfits() < misfits + loose))
                    || (census.misfits() == 0 && misfits > 0)
            };
            // Most programs that write tabs or bars never quote, but those that write commas have to.
            let may_be_bare =
                b"\t|".contains(&sheet.layout.syntax.delimiter) && (broken.is_some() || loose > 0);
            let fits = |other: &Self| other.layout.width == sheet.layout.width && other.census.misfits() == 0;
            let escaped = has_backslash.then(|| other(Quoting::Backslash)).flatten().filter(is_better);
            let found = escaped.or_else(|| may_be_bare.then(|| other(Quoting::None)).flatten().filter(fits));
            sheet = found.unwrap_or(sheet);
            sheet.census.require_plain_breaks(sheet.layout.syntax.delimiter)?;
        }
        sheet.census.require_closed_quotes()?;
        Ok(Some(sheet))
    }

    /// Reads and tallies the rows. It stops at a misplaced quote, which is recorded in the census.
    fn read(text: Text, layout: Layout, options: &Options) -> io::Result<Self> {
        let (columns, layout) = (columns::named(&layout, options), Arc::new(layout));
        let tally = |Column { name, .. }: &Column| {
            let is_unnamed = layout.header.is_none();
            Tally::new(is_unnamed || options.reads(name), is_unnamed || options.takes_strays(name))
        };
        let (mut tallies, mut reader) =
            (Vec::from_iter(columns.iter().map(tally)), Reader::new(text, layout.clone()));
        let mut is_first = true;
        loop {
            match reader.next() {
                Ok(Some(rows)) => {
                    for (at, tally) in
                        tallies.iter_mut().enumerate().filter(|(_, tally)| tally.is_whole || is_first)
                    {
                        rows.tally(at, tally);
                    }
                    is_first = false;
                }
                Err(error) if reader.census.broken.is_none() => return Err(error),
                _ => return Ok(Self { layout, census: reader.census, columns, tallies }),
            }
        }
    }

    /// Reads its rows again.
    pub(crate) fn open(&self, text: Text) -> Reader {
        Reader::new(text, self.layout.clone()).up_to(self.census.last_line)
    }

    /// Returns notes about the file for the user.
    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let escapes = self.layout.syntax.quoting == Quoting::Backslash;
        let escapes = escapes.then(|| {
            "a backslash is taken to escape a quote, a delimiter or another backslash; see --quote".into()
        });
        self.layout.notes.iter().cloned().chain(escapes).chain(self.census.notes(self.layout.lines_above))
    }

    /// Returns the format that a stream needs to accept more such rows.
    pub(crate) fn format(&self) -> Csv {
        Csv {
            columns: self.names().map(str::to_owned).collect(),
            delimiter: Delimiter(self.layout.syntax.delimiter),
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// The columns that are read as text because they could be read in two ways.
    pub(crate) fn doubtful(&self) -> impl Iterator<Item = &str> {
        let doubtful = self.columns.iter().filter(|column| column.spelling == columns::Spelling::Doubtful);
        doubtful.map(|column| column.name.as_str())
    }

    /// Returns the known column types or, if `is_for_json`, only the fixed-place decimals, which JSON would not preserve.
    pub(crate) fn types(&self, is_for_json: bool) -> Vec<KnownType> {
        let columns = self.columns.iter().filter(|column| !is_for_json || column.has_fixed_places);
        columns.filter_map(|column| Some((vec![column.name.clone()], column.kind?))).collect()
    }
}

#[cfg(test)]
mod random;
#[cfg(test)]
mod tests;
