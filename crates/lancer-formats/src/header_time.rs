//! Times with a month's name, as syslog and web servers write them, respelled as ISO 8601.

use jiff::civil::Date;
use jiff::tz::Offset;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// A time with no year may be this far ahead of its arrival, for zones and wrong clocks.
const AHEAD_MS: i64 = 7 * 86_400_000;

/// A date and a time of day. One with no offset and no zone's name is in its stream's zone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Time<'a> {
    pub(crate) date: Date,
    pub(crate) clock: &'a str,
    pub(crate) offset: &'a str,
}

impl Time<'_> {
    pub(crate) fn write(&self, out: &mut String) {
        let Self { date, clock, offset } = self;
        let pair = |number: i16| [number / 10, number % 10].map(|digit| char::from(b'0' + digit as u8));
        let [[a, b], [c, d], [e, f], [g, h]] =
            [date.year() / 100, date.year() % 100, date.month().into(), date.day().into()].map(pair);
        out.extend([a, b, c, d, '-', e, f, '-', g, h, 'T']);
        out.push_str(clock);
        out.extend(crate::zones::is_name(offset.as_bytes()).then_some(' '));
        out.push_str(offset);
    }
}

pub(crate) fn month(name: &str) -> Option<i8> {
    let name = <[u8; 3]>::try_from(name.as_bytes()).ok()?.map(|byte| byte.to_ascii_lowercase());
    MONTHS.iter().position(|month| month.as_bytes().first_chunk() == Some(&name)).map(|at| at as i8 + 1)
}

pub(crate) fn year(text: &str) -> Option<i16> {
    text.parse().ok().filter(|year| text.len() == 4 && (1970..2200).contains(year))
}

/// The latest date with this month and day that is not far ahead of the arrival time.
pub(crate) fn without_year(month: i8, day: i8, received_ms: i64) -> Option<Date> {
    let latest = Offset::UTC.to_datetime(lancer_model::timestamp(received_ms + AHEAD_MS)).date();
    (0..=8).filter_map(|back| Date::new(latest.year() - back, month, day).ok()).find(|date| *date <= latest)
}

/// Whether this is `8:00:00` or `08:00:00`, with any fraction.
pub(crate) fn is_clock(text: &str) -> bool {
    let is_digits = |digits: &[u8]| digits.iter().all(u8::is_ascii_digit);
    let (digits, rest) = match *text.as_bytes() {
        [a, b, b':', c, d, b':', e, f, ref rest @ ..] => ([a, b, c, d, e, f], rest),
        [b, b':', c, d, b':', e, f, ref rest @ ..] => ([b'0', b, c, d, e, f], rest),
        _ => return false,
    };
    is_digits(&digits)
        && rest.split_first().is_none_or(|(mark, fraction)| b".,".contains(mark) && is_digits(fraction))
}

/// Whether this is `+0800` or `-05:00`.
pub(crate) fn is_offset(text: &str) -> bool {
    text.strip_prefix(['+', '-']).is_some_and(|rest| {
        (4..=5).contains(&rest.len()) && rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b':')
    })
}
