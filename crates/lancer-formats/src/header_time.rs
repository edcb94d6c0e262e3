//! Times with a month's name, as syslog and web servers write them, respelled as ISO 8601.

use jiff::civil::Date;
use jiff::tz::Offset;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// A time with no year may be this far ahead of its arrival, for zones and wrong clocks.
const AHEAD_MS: i64 = 7 * 86_400_000;

/// A date and a time of day. One with no offset is in its stream's zone.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Time<'a> {
    pub(crate) date: Date,
    pub(crate) clock: &'a str,
    pub(crate) offset: &'a str,
}

impl Time<'_> {
    /// As a JSON string. No part of it needs escaping.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let pair = |number: i16| [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8];
        let [century, year, month, day] = [
            self.date.year() / 100,
            self.date.year() % 100,
            self.date.month().into(),
            self.date.day().into(),
        ]
        .map(pair);
        for part in [
            &b"\""[..],
            &century,
            &year,
            b"-",
            &month,
            b"-",
            &day,
            b"T",
            self.clock.as_bytes(),
            self.offset.as_bytes(),
            b"\"",
        ] {
            out.extend_from_slice(part);
        }
    }
}

pub(crate) fn month(name: &str) -> Option<i8> {
    MONTHS.iter().position(|month| month.eq_ignore_ascii_case(name)).map(|at| at as i8 + 1)
}

pub(crate) fn year(text: &str) -> Option<i16> {
    text.parse().ok().filter(|year| text.len() == 4 && (1970..2200).contains(year))
}

/// The latest such day that is not far ahead of an arrival.
pub(crate) fn without_year(month: i8, day: i8, received_ms: i64) -> Option<Date> {
    let latest = Offset::UTC.to_datetime(lancer_model::timestamp(received_ms + AHEAD_MS)).date();
    (0..=8).filter_map(|back| Date::new(latest.year() - back, month, day).ok()).find(|date| *date <= latest)
}

/// Whether this is `8:00:00` or `08:00:00`, with any fraction.
pub(crate) fn is_clock(text: &str) -> bool {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    let has_colons = matches!(whole.as_bytes(), [_, b':', _, _, b':', _, _] | [_, _, b':', _, _, b':', _, _]);
    has_colons
        && whole.bytes().filter(u8::is_ascii_digit).count() == whole.len() - 2
        && fraction.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether this is `+0800` or `-05:00`.
pub(crate) fn is_offset(text: &str) -> bool {
    text.strip_prefix(['+', '-']).is_some_and(|rest| {
        (4..=5).contains(&rest.len()) && rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b':')
    })
}
