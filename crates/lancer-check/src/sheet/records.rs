//! Some rows of a file, as fields or as columns.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, PrimitiveArray, RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, FieldRef, Float64Type, Int64Type, SchemaRef,
};
use lancer_decode::{Projection, ReadFields};

use lancer_formats::time::rank as time_rank;
use lancer_framing::Cell;
use lancer_model::TimeSpec;

use super::columns::Spelling;
use super::numbers::Plain;
use super::tally::Tally;
use super::{Decimal, Layout, Sheet};

pub(crate) struct Records {
    layout: Arc<Layout>,
    pub(super) text: String,
    /// One for each column of each row.
    pub(super) cells: Vec<Cell>,
    /// The line that each row starts on.
    pub(super) lines: Vec<u64>,
    /// The positions of the rows that do not fit the header, each with the reason.
    pub(super) malformed: Vec<(usize, String)>,
}

impl Records {
    pub(super) fn new(layout: Arc<Layout>) -> Self {
        let (text, cells, lines, malformed) = Default::default();
        Self { layout, text, cells, lines, malformed }
    }

    pub(crate) fn len(&self) -> usize {
        self.lines.len()
    }

    #[inline(always)]
    fn cell(&self, row: usize, column: usize) -> Cow<'_, str> {
        let cell = self.cells[row * self.layout.width + column];
        match cell.text(&self.text, self.layout.syntax) {
            Cow::Borrowed(text) if self.layout.is_aligned && !cell.is_quoted() => {
                text.trim_matches(' ').into()
            }
            text => text,
        }
    }

    fn flaw_of(&self, row: usize) -> Option<&String> {
        self.malformed.binary_search_by_key(&row, |(own, _)| *own).ok().map(|at| &self.malformed[at].1)
    }

    /// A cell's bytes with any escapes, and its number if it is a short integer.
    #[inline(always)]
    fn raw(&self, row: usize, column: usize) -> (&[u8], Option<Plain>) {
        let (text, raw) =
            (self.text.as_bytes(), self.cells[row * self.layout.width + column].raw(self.text.as_bytes()));
        let end = raw.as_ptr_range().end.addr() - text.as_ptr().addr();
        (raw, text[..end].last_chunk().and_then(|bytes| Plain::of_digits(*bytes, raw.len())))
    }

    /// Adds a column to its tally.
    pub(super) fn tally(&self, column: usize, tally: &mut Tally) {
        if !self.malformed.is_empty() || self.layout.is_aligned {
            return self.each_of(column, |line, cell| tally.add(line, cell));
        } else if tally.is_text() {
            return tally.add_words((0..self.len()).map(|row| self.raw(row, column).0));
        }
        let (mut integers, mut longest) = (0, 0);
        for (row, line) in self.lines.iter().enumerate() {
            match self.raw(row, column).1 {
                Some(integer) => (integers, longest) = (integers + 1, integer.whole.max(longest)),
                None => tally.add(*line, &self.cell(row, column)),
            }
        }
        tally.add_integers(integers, longest);
    }

    /// Calls `each` with the line number and the column's cell, for each row that is not malformed.
    #[inline]
    fn each_of(&self, column: usize, mut each: impl FnMut(u64, &str)) {
        for (row, line) in self.lines.iter().enumerate().filter(|(row, _)| self.flaw_of(*row).is_none()) {
            each(*line, &self.cell(row, column));
        }
    }

    /// Gives each row's fields, including at least the wanted fields.
    pub(crate) fn fields<'a>(
        &'a self,
        sheet: &'a Sheet,
        projection: &Projection,
        time: &TimeSpec,
    ) -> Box<ReadFields<'a, 'a>> {
        let is_wanted = |name: &str| match projection {
            Projection::All => true,
            Projection::Only(names) => {
                names.contains(name)
                    || names.contains(&format!("{name}_2"))
                    || (names.contains("_time") && time_rank(time, name).is_some())
            }
        };
        let wanted =
            Vec::from_iter(sheet.columns.iter().enumerate().filter(|(_, column)| is_wanted(&column.name)));
        Box::new(move |row, fields| {
            self.flaw_of(row).cloned().map_or(Ok(()), Err)?;
            for (at, column) in &wanted {
                let value = match self.cell(row, *at) {
                    Cow::Borrowed(text) => column.spelling.read(text),
                    Cow::Owned(text) => column.spelling.read(&text).into_owned(),
                };
                fields.push(&column.name, value);
            }
            Ok(())
        })
    }

    /// Returns a column's original text, in the rows that are not malformed. `None` if the column already holds that text.
    pub(crate) fn written(&self, sheet: &Sheet, name: &str) -> Option<ArrayRef> {
        let (at, mut texts) = (sheet.names().position(|own| own == name)?, StringBuilder::new());
        let spelling =
            Some(sheet.columns[at].spelling).filter(|spelling| !matches!(spelling, Spelling::Text { .. }))?;
        self.each_of(at, |_, cell| {
            texts.append_option(Some(cell).filter(|cell| !spelling.read(cell).is_null()))
        });
        Some(Arc::new(texts.finish()))
    }

    /// Builds the rows that a decoder would make of [`Self::fields`], with less work. `None` unless every cell is plain text or a
    /// plain number.
    pub(crate) fn plain_batch(&self, sheet: &Sheet, schema: &SchemaRef) -> Option<RecordBatch> {
        let column = |field: &FieldRef| -> Option<ArrayRef> {
            let at = sheet.names().position(|name| name == field.name())?;
            Some(match (sheet.columns[at].spelling, field.data_type()) {
                (Spelling::Text { has_markers: false }, DataType::Utf8) => {
                    let mut texts =
                        StringBuilder::with_capacity(self.len(), 2 * self.text.len() / self.layout.width);
                    self.each_of(at, |_, cell| {
                        if matches!(cell, "" | "\\N") {
                            texts.append_null()
                        } else {
                            texts.append_value(cell)
                        }
                    });
                    Arc::new(texts.finish())
                }
                (Spelling::Number(_), DataType::Int64) => Arc::new(
                    self.numbers::<Int64Type>(at, |number| (number.places == 0).then_some(number.digits))?,
                ),
                (Spelling::Number(Decimal::Point), DataType::Float64) => {
                    // Both operands are exact, so the quotient is correctly rounded.
                    let read = |Plain { digits, places, .. }| {
                        (digits.unsigned_abs() < 1 << 53)
                            .then(|| digits as f64 / 10_u64.pow(places.into()) as f64)
                    };
                    Arc::new(self.numbers::<Float64Type>(at, read)?)
                }
                (Spelling::Number(Decimal::Point), kind @ DataType::Decimal128(precision, scale)) => {
                    let read = |Plain { digits, whole, places }| {
                        let factor = 10_i64.checked_pow((*scale as u8).checked_sub(places)?.into())?;
                        (whole + *scale as u8 <= *precision).then(|| i128::from(digits) * i128::from(factor))
                    };
                    Arc::new(self.numbers::<Decimal128Type>(at, read)?.with_data_type(kind.clone()))
                }
                _ => return None,
            })
        };
        self.malformed.is_empty().then_some(())?;
        let columns = schema.fields().iter().map(column).collect::<Option<_>>()?;
        RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(self.len())),
        )
        .ok()
    }

    fn numbers<T: ArrowPrimitiveType>(
        &self,
        at: usize,
        read: impl Fn(Plain) -> Option<T::Native>,
    ) -> Option<PrimitiveArray<T>> {
        let mut numbers = PrimitiveArray::builder(self.len());
        for row in 0..self.len() {
            match self.raw(row, at) {
                (_, Some(integer)) => numbers.append_value(read(integer)?),
                ([], _) => numbers.append_null(),
                _ => numbers.append_value(read(Plain::of(&self.cell(row, at))?)?),
            }
        }
        Some(numbers.finish())
    }
}
