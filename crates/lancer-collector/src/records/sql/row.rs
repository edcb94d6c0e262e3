//! A row's values as the body of a record: each value follows its length, and a null has only a marker.

use lancer_model::Type;

use crate::cells::Column;

const NULL: u32 = u32::MAX;

/// Encodes one row, and then the name of its channel.
pub(super) fn encode(columns: &[Column<'_>], row: usize, channel: &str) -> Vec<u8> {
    let mut body = Vec::new();
    let mut push = |value: Option<&[u8]>| {
        body.extend(value.map_or(NULL, |value| value.len() as u32).to_le_bytes());
        body.extend(value.unwrap_or_default());
    };
    for column in columns {
        match (column.kind, column.text(row).as_deref()) {
            (_, None) => push(None),
            (Type::Bool, Some(truth)) => push(Some(if truth == "true" { b"1" } else { b"0" })),
            (Type::Float, Some(number)) => push(Some(number.strip_suffix(".0").unwrap_or(number).as_bytes())),
            (Type::Timestamp, Some(time)) => push(Some(datetime(time).as_bytes())),
            (Type::Binary, Some(_)) => push(column.bytes(row)),
            (_, Some(text)) => push(Some(text.as_bytes())),
        }
    }
    push(Some(channel.as_bytes()));
    body
}

/// The values of an encoded row.
pub(super) fn values(mut body: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let length = u32::from_le_bytes(body.split_off(..4)?.try_into().ok()?);
        Some(if length == NULL { None } else { body.split_off(..length as usize) })
    })
}

/// Whether the number at a position of an encoded row is not whole.
pub(super) fn has_fraction(body: &[u8], position: usize) -> bool {
    values(body).nth(position).flatten().is_some_and(|value| value.iter().any(|byte| b".e".contains(byte)))
}

/// An instant as both databases read it, given that the session is in UTC.
pub(super) fn datetime(rfc_3339: &str) -> String {
    rfc_3339.trim_end_matches('Z').replacen('T', " ", 1)
}
