//! A result's values, which come as JSON, in PostgreSQL's text and binary forms.

use base64::Engine;
use bytes::{BufMut, BytesMut};
use jiff::civil::{Date, DateTime, date};
use jiff::tz::TimeZone;
use lancer_query::postgres::Type;
use pgwire::messages::data::DataRow;
use serde_json::value::RawValue;

use crate::wire::{Failure, Result};

/// Binary dates and times are counted from this day.
pub(crate) const EPOCH: Date = date(2000, 1, 1);

/// Encodes a row. `forms` has each column's type, and whether it is wanted in binary.
pub(crate) fn row(cells: &[Box<RawValue>], forms: &[(Type, bool)]) -> Result<DataRow> {
    let mut bytes = BytesMut::new();
    for (cell, (kind, is_binary)) in cells.iter().map(|cell| cell.get()).zip(forms) {
        if cell == "null" {
            bytes.put_i32(-1);
            continue;
        }
        let unquoted = serde_json::from_str::<String>(cell).ok().filter(|_| *kind != Type::Json);
        let text = unquoted.as_deref().unwrap_or(cell);
        let value =
            if *is_binary { binary(text, *kind) } else { as_text(text, *kind).map(String::into_bytes) };
        let value = value.ok_or_else(|| {
            Failure::Told("22000", format!("{text} cannot be sent as PostgreSQL's {kind:?}"))
        })?;
        bytes.put_i32(value.len() as i32);
        bytes.put_slice(&value);
    }
    Ok(DataRow::new(bytes, cells.len() as i16))
}

/// Parses a time: in UTC if it has a zone, and cut to microseconds, which is all that PostgreSQL's clients can read.
fn time(text: &str) -> Option<DateTime> {
    let time = text.parse().map(|time| TimeZone::UTC.to_datetime(time)).or_else(|_| text.parse()).ok()?;
    time.with().nanosecond(0).build().ok()
}

fn as_text(text: &str, kind: Type) -> Option<String> {
    Some(match kind {
        Type::Bool => text.get(..1)?.into(),

        Type::Timestamp => time(text)?.strftime("%F %T%.f").to_string(),
        Type::Timestamptz => format!("{}+00", time(text)?.strftime("%F %T%.f")),
        Type::Bytea => format!("\\x{}", hex::encode(binary(text, kind)?)),
        // Most clients end a text at its first zero byte, and PostgreSQL's own texts have none.
        _ => crate::wire::without_zeros(text),
    })
}

fn binary(text: &str, kind: Type) -> Option<Vec<u8>> {
    Some(match kind {
        Type::Bool => vec![(text == "true").into()],
        Type::Int8 => text.parse::<i64>().ok()?.to_be_bytes().into(),
        Type::Float8 => text.parse::<f64>().ok()?.to_be_bytes().into(),
        Type::Date => {
            ((text.parse::<Date>().ok()?.duration_since(EPOCH).as_hours() / 24) as i32).to_be_bytes().into()
        }
        Type::Timestamp | Type::Timestamptz => {
            (time(text)?.duration_since(EPOCH.into()).as_micros() as i64).to_be_bytes().into()
        }
        Type::Bytea => base64::prelude::BASE64_STANDARD.decode(text).ok()?,
        Type::Numeric => numeric(text)?,
        Type::Text | Type::Json => as_text(text, kind)?.into(),
    })
}

/// Encodes a binary `numeric`: the count of base-10,000 digits, the first digit's power, sign, scale, and the digits.
fn numeric(text: &str) -> Option<Vec<u8>> {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let digits = padded.as_bytes().chunks(4).map(|four| str::from_utf8(four).ok()?.parse::<i16>().ok());
    let digits = digits.collect::<Option<Vec<_>>>()?;
    let zeros = digits.iter().take_while(|digit| **digit == 0).count();
    let power = if zeros == digits.len() { 0 } else { before as i16 / 4 - 1 - zeros as i16 };
    let head = [
        (digits.len() - zeros) as i16,
        power,
        if unsigned == text { 0 } else { 0x4000 },
        fraction.len() as i16,
    ];
    Some(head.iter().chain(&digits[zeros..]).flat_map(|number| number.to_be_bytes()).collect())
}
