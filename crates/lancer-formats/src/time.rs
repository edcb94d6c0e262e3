//! Reading an instant from the many ways that programs write one.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use lancer_model::{Schema, TimeSpec};

/// Tried in this order, in any letter case, when a stream names no time field.
const USUAL_FIELDS: [&str; 10] = [
    "ts",
    "timestamp",
    "@timestamp",
    "event_time",
    "eventtime",
    "time",
    "_time",
    "datetime",
    "date",
    "_logged",
];

const POWERS: [i64; 7] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000];

/// Whether an event's time may be under this dotted key, and how early it is tried.
pub fn rank(time: &TimeSpec, key_path: &str) -> Option<usize> {
    match &time.field {
        Some(field) => (field == key_path).then_some(0),
        None => USUAL_FIELDS.iter().position(|usual| usual.eq_ignore_ascii_case(key_path)),
    }
}

/// The columns that may hold an event's time, best first.
pub fn columns(time: &TimeSpec, schema: &Schema) -> Vec<usize> {
    let ranked = (0..schema.columns().len()).filter_map(|at| Some((rank(time, &schema.key_path(at))?, at)));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, at)| at).collect()
}

/// Microseconds since the epoch. A time with no offset is in `zone`: one that the clocks skipped is
/// read by the offset before the change, and one that they repeated is the earlier.
pub fn parse(text: &[u8], zone: &TimeZone) -> Option<i64> {
    let text = text.trim_ascii();
    year_first(text, zone).or_else(|| epoch(text)).or_else(|| with_month_name(text))
}

/// Reads times as [`parse`] does. Of one in the same minute as the last, it works out only the seconds.
pub struct Reader {
    /// That of times with no offset.
    pub zone: TimeZone,
    /// What came before and after the last time's seconds, and when its minute began.
    last: Option<([u8; 16], Vec<u8>, i64)>,
}

impl Reader {
    /// One that has read nothing yet.
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, last: None }
    }

    /// Microseconds since the epoch.
    #[inline]
    pub fn parse(&mut self, text: &[u8]) -> Option<i64> {
        let Some((minute, micros, offset)) = around_seconds(text) else { return parse(text, &self.zone) };
        match &mut self.last {
            Some((known, zone, began)) if known == minute && zone.iter().eq(offset) => Some(*began + micros),
            last => {
                let time = parse(text, &self.zone)?;
                let (known, zone, began) = last.get_or_insert_default();
                (*known, *began) = (*minute, time - micros);
                offset.clone_into(zone);
                Some(time)
            }
        }
    }
}

/// `2026-12-01T08:00`, the microseconds since, and the offset. Since 2000, clocks have changed only on the minute.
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
    // A leap second is the second before it.
    let [hour, minute, second] =
        [clock[0], clock[1], clock[2] - i64::from(clock[2] == 60)].map(|part| part as i8);
    let civil = DateTime::new(year as i16, month as i8, day as i8, hour, minute, second, 0).ok()?;
    let instant = match rest.0 {
        [] => zone.to_timestamp(civil),
        b"Z" => Offset::UTC.to_timestamp(civil),
        other => offset(other)?.to_timestamp(civil),
    };
    Some(instant.ok()?.as_second() * 1_000_000 + micros)
}

/// `+08:00`, `-0500`, `+08` or `UTC`, with or without a zone's name after it.
fn offset(text: &[u8]) -> Option<Offset> {
    let text = text.trim_ascii_start();
    let named = [&b"UTC"[..], b"GMT", b"Z", b"z"].iter().find_map(|name| text.strip_prefix(*name));
    let (sign, mut rest) = match named.unwrap_or(text) {
        [] | [b'[', ..] if named.is_some() => return Some(Offset::UTC),
        [b'+', rest @ ..] => (1, Digits(rest)),
        [b'-', rest @ ..] => (-1, Digits(rest)),
        _ => return None,
    };
    let hours = rest.number(1, 2)?;
    rest.skip(b":");
    let seconds = hours * 3600 + rest.number(2, 2).unwrap_or(0) * 60;
    matches!(rest.0, [] | [b' ' | b'[', ..]).then_some(())?;
    Offset::from_seconds(sign * seconds as i32).ok()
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

/// Mail's `Tue, 01 Dec 2026 08:00:00 GMT` and web servers' `01/Dec/2026:08:00:00 +0000`.
fn with_month_name(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok().filter(|text| (16..48).contains(&text.len()))?;
    let mail = || jiff::fmt::rfc2822::parse(text).map(|zoned| zoned.timestamp());
    Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).or_else(|_| mail()).ok().map(Timestamp::as_microsecond)
}

struct Digits<'a>(&'a [u8]);

impl Digits<'_> {
    #[inline(always)]
    fn number(&mut self, least: usize, most: usize) -> Option<i64> {
        let (mut value, mut len) = (0_u64, 0);
        while len < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(len)
        {
            (value, len) = (value * 10 + u64::from(digit - b'0'), len + 1);
        }
        self.0 = &self.0[len..];
        i64::try_from(value).ok().filter(|_| len >= least)
    }

    /// A fraction's first `places` digits. The rest are passed over.
    #[inline(always)]
    fn fraction(&mut self, places: u32) -> i64 {
        let before = self.0.len();
        let value = self.number(0, places as usize).unwrap_or(0);
        let scaled = value * POWERS[places as usize - (before - self.0.len())];
        self.0 = &self.0[self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
        scaled
    }

    #[inline(always)]
    fn skip(&mut self, one_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|byte| one_of.iter().any(|wanted| wanted == byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }
}
