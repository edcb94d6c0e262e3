//! Converting database values to Arrow values, exactly or not at all.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder,
    RecordBatch, StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, SchemaRef, TimeUnit};
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use crate::{Error, Result};

pub(crate) const DAY_US: i64 = 86_400_000_000;
/// A batch ends at this many rows, or this many bytes.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

pub(crate) fn timestamp(is_utc: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, is_utc.then(|| "UTC".into()))
}

/// Parquet's readers take 38 digits. With more, or with no fixed scale, a number stays text.
pub(crate) fn decimal(precision: i64, scale: i64) -> DataType {
    if (1..=38).contains(&precision) && (0..=precision).contains(&scale) {
        DataType::Decimal128(precision as u8, scale as i8)
    } else {
        DataType::Utf8
    }
}

/// One value, as a database sends it.
pub(crate) enum Cell<'a> {
    Null,
    /// An integer; in a date or time column, days or microseconds since 1970.
    Int(i64),
    Float(f64),
    /// Text, bytes, or any other value as it is written.
    Bytes(&'a [u8]),
}

enum Builder {
    Bool(BooleanBuilder),
    /// Also used for dates and times.
    Int(Int64Builder),
    Float(Float64Builder),
    Decimal(Decimal128Builder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
}

/// Gathers rows into batches.
pub(crate) struct Rows {
    schema: SchemaRef,
    builders: Vec<Builder>,
    rows: usize,
    bytes: usize,
    nulls_invalid: bool,
    pub(crate) nulled: u64,
}

impl Rows {
    pub(crate) fn new(schema: SchemaRef, nulls_invalid: bool) -> Self {
        let builder = |kind: &DataType| match kind {
            DataType::Boolean => Builder::Bool(BooleanBuilder::new()),
            DataType::Float32 | DataType::Float64 => Builder::Float(Float64Builder::new()),
            DataType::Decimal128(..) => {
                Builder::Decimal(Decimal128Builder::new().with_data_type(kind.clone()))
            }
            DataType::Utf8 => Builder::Text(StringBuilder::new()),
            DataType::Binary => Builder::Binary(BinaryBuilder::new()),
            _ => Builder::Int(Int64Builder::new()),
        };
        let builders = schema.fields().iter().map(|field| builder(field.data_type())).collect();
        Self { schema, builders, rows: 0, bytes: 0, nulls_invalid, nulled: 0 }
    }

    #[inline]
    pub(crate) fn push(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        self.bytes += if let Cell::Bytes(bytes) = cell { bytes.len() + 4 } else { 8 };
        match (append(&mut self.builders[column], self.schema.field(column).data_type(), &cell), cell) {
            (Some(()), _) => Ok(()),
            (None, Cell::Bytes(bytes)) => {
                self.refuse(column, &String::from_utf8_lossy(&bytes[..bytes.len().min(60)]))
            }
            (None, _) => self.refuse(column, "a value"),
        }
    }

    /// Handles a value that its column cannot hold: appends a null if `nulls_invalid` is set, and otherwise fails.
    #[cold]
    pub(crate) fn refuse(&mut self, column: usize, value: &str) -> Result<()> {
        if !self.nulls_invalid {
            let (name, kind) = (self.schema.field(column).name(), self.schema.field(column).data_type());
            return Err(Error(format!(
                "column `{name}` holds `{value}`, which Parquet cannot hold as {kind}; --null-invalid makes such values null, or a --query can cast them to text"
            )));
        }
        self.nulled += 1;
        self.push(column, Cell::Null)
    }

    /// Ends a row, and returns whether there are enough rows for a batch.
    pub(crate) fn end_row(&mut self) -> bool {
        self.rows += 1;
        self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    pub(crate) fn take(&mut self) -> Result<RecordBatch> {
        (self.rows, self.bytes) = (0, 0);
        let finish = |(builder, field): (&mut Builder, &arrow::datatypes::FieldRef)| {
            let values: ArrayRef = match builder {
                Builder::Bool(values) => Arc::new(values.finish()),
                Builder::Int(values) => Arc::new(values.finish()),
                Builder::Float(values) => Arc::new(values.finish()),
                Builder::Decimal(values) => Arc::new(values.finish()),
                Builder::Text(values) => Arc::new(values.finish()),
                Builder::Binary(values) => Arc::new(values.finish()),
            };
            cast(&values, field.data_type())
        };
        let columns = self
            .builders
            .iter_mut()
            .zip(self.schema.fields())
            .map(finish)
            .collect::<std::result::Result<_, _>>();
        columns
            .and_then(|columns| RecordBatch::try_new(self.schema.clone(), columns))
            .map_err(|error| Error(error.to_string()))
    }
}

#[inline]
fn append(builder: &mut Builder, kind: &DataType, cell: &Cell<'_>) -> Option<()> {
    let text = |bytes| str::from_utf8(bytes).ok();
    match (builder, cell) {
        (Builder::Bool(values), Cell::Null) => values.append_null(),
        (Builder::Int(values), Cell::Null) => values.append_null(),
        (Builder::Float(values), Cell::Null) => values.append_null(),
        (Builder::Decimal(values), Cell::Null) => values.append_null(),
        (Builder::Text(values), Cell::Null) => values.append_null(),
        (Builder::Binary(values), Cell::Null) => values.append_null(),
        (Builder::Bool(values), Cell::Int(value)) => values.append_value(*value != 0),
        (Builder::Int(values), Cell::Int(value)) => values.append_value(*value),
        (Builder::Int(values), Cell::Bytes(bytes)) => values.append_value(match kind {
            DataType::Date32 => micros(text(bytes)?)?.div_euclid(DAY_US),
            DataType::Timestamp(..) => micros(text(bytes)?)?,
            _ => text(bytes)?.parse().ok()?,
        }),
        (Builder::Float(values), Cell::Float(value)) => values.append_value(*value),
        (Builder::Float(values), Cell::Int(value)) => values.append_value(*value as f64),
        (Builder::Float(values), Cell::Bytes(bytes)) => values.append_value(text(bytes)?.parse().ok()?),
        (Builder::Decimal(values), Cell::Bytes(bytes)) => values.append_value(unscaled(text(bytes)?, kind)?),
        (Builder::Text(values), Cell::Bytes(bytes)) => values.append_value(text(bytes)?),
        (Builder::Text(values), Cell::Int(value)) => values.append_value(value.to_string()),
        (Builder::Text(values), Cell::Float(value)) => values.append_value(format!("{value:?}")),
        (Builder::Binary(values), Cell::Bytes(bytes)) => values.append_value(bytes),
        (Builder::Binary(values), Cell::Int(value)) => values.append_value(value.to_string()),
        (Builder::Binary(values), Cell::Float(value)) => values.append_value(format!("{value:?}")),
        _ => return None,
    }
    Some(())
}

/// The digits of a decimal, unless its column has no room for them all.
fn unscaled(text: &str, kind: &DataType) -> Option<i128> {
    let DataType::Decimal128(precision, scale) = *kind else { return None };
    let (whole, fraction) =
        text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let zeros = std::iter::repeat_n('0', (scale as usize).checked_sub(fraction.len())?);
    let digits = whole
        .chars()
        .chain(fraction.chars())
        .chain(zeros)
        .try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into()))?;
    (digits < 10_i128.pow(precision.into())).then_some(if text.starts_with('-') { -digits } else { digits })
}

/// A date, or a time with or without an offset, in microseconds since 1970.
pub(crate) fn micros(text: &str) -> Option<i64> {
    let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
    let clock = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset_us = i64::from(pieces.to_numeric_offset().unwrap_or(Offset::UTC).seconds()) * 1_000_000;
    Some(clock.duration_since(epoch()).as_micros() as i64 - offset_us)
}

fn epoch() -> DateTime {
    Date::constant(1970, 1, 1).into()
}

/// How the values of a column are put in order, as numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scale {
    Whole,
    /// In microseconds.
    Time,
    /// In microseconds, parsed from a text column.
    TimeAsText,
}

impl Scale {
    pub(crate) fn of(kind: &DataType) -> Option<Self> {
        match kind {
            DataType::Int16 | DataType::Int32 | DataType::Int64 | DataType::Decimal128(_, 0) => {
                Some(Self::Whole)
            }
            DataType::Date32 | DataType::Timestamp(..) => Some(Self::Time),
            _ => None,
        }
    }

    /// Parses a value, as a database writes it, into a number.
    pub(crate) fn parse(self, text: &str) -> Option<i128> {
        if self == Self::Whole { text.parse().ok() } else { micros(text).map(i128::from) }
    }

    /// Formats a number as an SQL literal. A time is clamped to the years 1000 to 9999, which every database supports.
    pub(crate) fn literal(self, number: i128) -> String {
        if self == Self::Whole {
            return number.to_string();
        }
        let since = jiff::SignedDuration::from_micros(
            number.clamp(-30_610_224_000_000_000, 253_402_300_799_999_999) as i64,
        );
        format!("'{}'", epoch().saturating_add(since).strftime("%Y-%m-%d %H:%M:%S%.6f"))
    }

    /// Converts a column's values to numbers. Text that is not a time gives `None`, like a null.
    pub(crate) fn numbers(self, values: &ArrayRef) -> Vec<Option<i128>> {
        let per_unit = if *values.data_type() == DataType::Date32 { i128::from(DAY_US) } else { 1 };
        match (values.as_string_opt::<i32>(), values.as_primitive_opt::<Decimal128Type>()) {
            (Some(texts), _) => texts.iter().map(|text| self.parse(text?)).collect(),
            (_, Some(decimals)) => decimals.iter().collect(),
            _ => cast(values, &DataType::Int64).map_or_else(
                |_| vec![None; values.len()],
                |numbers| {
                    numbers
                        .as_primitive::<Int64Type>()
                        .iter()
                        .map(|number| Some(i128::from(number?) * per_unit))
                        .collect()
                },
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_every_digit_or_is_refused() {
        let read = |text| unscaled(text, &DataType::Decimal128(38, 10));
        assert_eq!(read("-9999999999999999999999999999.9999999999"), Some(1 - 10_i128.pow(38)));
        assert_eq!((read("-0.5"), read("7")), (Some(-5_000_000_000), Some(70_000_000_000)));
        assert_eq!(["0.00000000001", "10000000000000000000000000000", "NaN"].map(read), [None; 3]);
    }

    #[test]
    fn a_time_survives_the_trip_through_sql() {
        for text in ["1000-01-01 00:00:00.000000", "2026-12-01 08:00:00.000001", "9999-12-31 23:59:59.999999"]
        {
            assert_eq!(Scale::Time.literal(Scale::Time.parse(text).unwrap()), format!("'{text}'"));
        }
        assert_eq!(
            (micros("1970-01-01 08:00:01+08"), micros("1970-01-02"), micros("0000-00-00")),
            (Some(1_000_000), Some(DAY_US), None)
        );
    }
}
