//! Reading an instant from the many ways that programs write one.

use std::fmt::Write;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, date};
use jiff::tz::TimeZone;

use crate::digits::{Digits, POWERS};
pub use crate::own_time::{HEADER_RANK, NO_TIME, Times, columns, nested_fields, rank};
use crate::stamp::Stamp;
use crate::zones;

/// Instants are counted from here by hand, because `Timestamp` ends a day before 9999-12-31, which tables use for "never".
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const DAY_US: i64 = 86_400_000_000;

/// Parses a time to microseconds since the epoch. A time with no offset is in `zone`: a time that the clocks skipped uses
/// the offset before the change, and a repeated time is the earlier instant.
pub fn parse(text: &[u8], zone: &TimeZone) -> Option<i64> {
    let text = text.trim_ascii();
    year_first(text, zone).or_else(|| epoch(text)).or_else(|| Stamp::with_month_name(text)?.as_written(zone))
}

/// The instant of a clock, by the offset or the zone's name that was written after it, or else by `zone`.
#[inline]
pub(crate) fn instant(clock: DateTime, written: &[u8], zone: &TimeZone) -> Option<i64> {
    let offset = zones::offset(written, clock, zone)?;
    Some(clock.duration_since(EPOCH).as_micros() as i64 - i64::from(offset.seconds()) * 1_000_000)
}

/// Days since the epoch, of a date with its year first and no time of day.
pub fn parse_date(text: &[u8]) -> Option<i32> {
    year_first(text, &TimeZone::UTC).filter(|_| text.len() <= 10).map(|micros| (micros / DAY_US) as i32)
}

/// Whether a readable time is RFC 3339, with no digits past the microsecond, so that a timestamp loses nothing.
#[inline]
pub fn is_exact(text: &[u8]) -> bool {
    let Some((
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b't' | b' ', _, _, b':', _, _, b':', b'0'..=b'5', _],
        rest,
    )) = text.split_first_chunk()
    else {
        return false;
    };
    let ([fraction @ .., b'Z' | b'z'] | [fraction @ .., b'+' | b'-', _, _, b':', _, _]) = rest else {
        return false;
    };
    match fraction {
        [] => true,
        [b'.', digits @ ..] => {
            digits.iter().all(u8::is_ascii_digit) && digits.iter().skip(6).all(|digit| *digit == b'0')
        }
        _ => false,
    }
}

/// Whether a readable time has digits past the microsecond.
pub fn is_finer_than_micros(text: &[u8]) -> bool {
    let digits = |from: &[u8]| from.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let lost = match text.iter().rposition(|byte| b".,".contains(byte)) {
        Some(mark) => text[mark + 1..][..digits(&text[mark + 1..])].get(6..),
        None if digits(text) == text.len() && text.len() >= 18 => text.get(text.len() - 3..),
        None => None,
    };
    lost.is_some_and(|lost| lost.iter().any(|digit| *digit != b'0'))
}

/// The UTC date and time `nanos` nanoseconds after the epoch, if its year has four digits.
pub fn civil(nanos: i128) -> Option<DateTime> {
    let since =
        SignedDuration::new(i64::try_from(nanos / 1_000_000_000).ok()?, (nanos % 1_000_000_000) as i32);
    EPOCH.checked_add(since).ok().filter(|clock| clock.year() >= 0)
}

/// Appends an instant in RFC 3339. An instant that is out of range is written as its number.
pub fn write(micros: i64, out: &mut String) {
    _ = match civil(i128::from(micros) * 1000) {
        Some(clock) => write!(out, "{clock}Z"),
        None => write!(out, "{micros}"),
    };
}

/// Like `write`, for a date.
pub fn write_date(days: i32, out: &mut String) {
    _ = match civil(i128::from(days) * i128::from(DAY_US) * 1000) {
        Some(clock) => write!(out, "{}", clock.date()),
        None => write!(out, "{days}"),
    };
}

/// Reads times as [`parse`] does. For a time in a recently seen minute, it computes only the seconds.
pub struct Reader {
    pub(crate) zone: TimeZone,
    /// The two most recent minutes, latest first: events may straddle a minute's end, or be spelled in two ways.
    minutes: [Minute; 2],
    /// The same cache for the times in line headers, with the date kept separately.
    headers: [(Date, [u8; 5], String, i64); 2],
}

/// What came before and after a time's seconds, and when its minute began.
#[derive(Default)]
struct Minute([u8; 16], Vec<u8>, i64);

impl Reader {
    /// Creates a reader that puts times with no offset in `zone`.
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, minutes: Default::default(), headers: Default::default() }
    }

    /// The time of a line's header, if its clock has the usual digits, so that none is lost.
    #[inline]
    pub fn of_header(&mut self, time: &crate::Time<'_>) -> Option<i64> {
        let (minute, rest) = time.clock.as_bytes().split_first_chunk()?;
        let [b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9', fraction @ ..] = rest else { return None };
        let fraction = fraction
            .get(1..)
            .map_or(Some(0), |digits| (digits.len() <= 6).then(|| Digits(digits).fraction(6)))?;
        let micros = i64::from((tens - b'0') * 10 + (ones - b'0')) * 1_000_000 + fraction;
        let is_known = |(date, own, offset, _): &&(Date, _, String, _)| {
            (*date, own) == (time.date, minute) && offset.bytes().eq(time.offset.bytes())
        };
        if let Some((.., began)) = self.headers.iter().find(is_known) {
            return Some(began + micros);
        }
        let mut text = String::new();
        time.write(&mut text);
        let instant = parse(text.as_bytes(), &self.zone).filter(|_| time.date.year() >= 2000)?;
        self.headers.swap(0, 1);
        self.headers[0] = (time.date, *minute, time.offset.to_owned(), instant - micros);
        Some(instant)
    }

    /// Microseconds since the epoch.
    #[inline]
    pub fn parse(&mut self, text: &[u8]) -> Option<i64> {
        let Some((minute, micros, offset)) = around_seconds(text) else { return parse(text, &self.zone) };
        for Minute(known, zone, began) in &self.minutes {
            if known == minute && zone.iter().eq(offset) {
                return Some(began + micros);
            }
        }
        let time = parse(text, &self.zone)?;
        self.minutes.swap(0, 1);
        let Minute(known, zone, began) = &mut self.minutes[0];
        (*known, *began) = (*minute, time - micros);
        offset.clone_into(zone);
        Some(time)
    }
}

/// Splits a time into its minute, the microseconds since, and the offset. Since 2000, clocks have changed only on the
/// minute.
#[inline(always)]
fn around_seconds(text: &[u8]) -> Option<(&[u8; 16], i64, &[u8])> {
    let (minute, rest) = text.split_first_chunk()?;
    let [b'2', _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _] = minute else { return None };
    let [b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9', rest @ ..] = rest else { return None };
    let (seconds, mut rest) = (i64::from((tens - b'0') * 10 + (ones - b'0')), Digits(rest));
    let fraction = if rest.skip(b".,") { rest.fraction(6) } else { 0 };
    matches!(rest.0, [] | [b'Z' | b'+' | b'-', ..]).then_some((
        minute,
        seconds * 1_000_000 + fraction,
        rest.0,
    ))
}

/// `2026-12-01T08:00:00.123Z`, and its variants with a space, slashes, a comma, an offset, or fewer parts.
fn year_first(text: &[u8], zone: &TimeZone) -> Option<i64> {
    let mut rest = Digits(text);
    let year = rest.number(4, 4)?;
    let is_compact = !rest.skip(b"-/.");
    // Of bare numbers, only 8 and 14 digits can be dates: as epochs those would be in 1970.
    if is_compact && !matches!(text.iter().take_while(|byte| byte.is_ascii_digit()).count(), 8 | 14) {
        return None;
    }
    let month = rest.number(1, 2)?;
    (is_compact || rest.skip(b"-/.")).then_some(())?;
    let day = rest.number(1, 2)?;

    let (mut clock, mut micros) = ([0; 3], 0);
    if !rest.0.is_empty() {
        (rest.skip(b"Tt _") || is_compact).then_some(())?;
        clock[0] = rest.number(1, 2)?;
        rest.skip(b":");
        clock[1] = rest.number(2, 2)?;
        if rest.skip(b":") || is_compact {
            clock[2] = rest.number(2, 2)?;
            micros = if rest.skip(b".,") { rest.fraction(6) } else { 0 };
        }
    }
    // A leap second is read as second 59.
    let [hour, minute, second] =
        [clock[0], clock[1], clock[2] - i64::from(clock[2] == 60)].map(|part| part as i8);
    let civil = DateTime::new(year as i16, month as i8, day as i8, hour, minute, second, 0).ok()?;
    Some(instant(civil, rest.0, zone)? + micros)
}

/// Seconds, milliseconds, microseconds or nanoseconds, told apart by their size, with any fraction.
fn epoch(text: &[u8]) -> Option<i64> {
    if text.iter().any(|byte| matches!(byte, b'e' | b'E')) {
        let number = str::from_utf8(text).ok()?.parse::<f64>().ok().filter(|number| number.is_finite())?;
        return epoch(number.to_string().as_bytes());
    }
    let mut rest = Digits(text);
    let whole = rest.number(1, 19)?;
    let places = match whole {
        ..100_000_000_000 => 6,
        100_000_000_000..100_000_000_000_000 => 3,
        100_000_000_000_000..100_000_000_000_000_000 => 0,
        _ => return rest.0.is_empty().then_some(whole / 1000),
    };
    let fraction = if rest.skip(b".") { rest.fraction(places) } else { 0 };
    rest.0.is_empty().then_some(whole * POWERS[places as usize] + fraction)
}
