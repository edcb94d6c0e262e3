//! The time at the start of a text, in the spellings that logging libraries use.

use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};

use crate::dates::MONTHS;
use crate::digits::Digits;
use crate::{header_time, time, zones};

const MINUTE_US: i64 = 60_000_000;
const DAY_US: i64 = 1440 * MINUTE_US;
const WEEKDAYS: [&[u8; 3]; 7] = [b"Mon", b"Tue", b"Wed", b"Thu", b"Fri", b"Sat", b"Sun"];

/// A time as it was written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stamp<'a> {
    day: Day,
    pub(crate) clock: Time,
    /// An offset or a zone's name, if it has one.
    pub(crate) zone: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Day {
    Known(Date),
    /// A month and a day.
    Yearless(i8, i8),
    /// Numbers that can be read in several orders, and the reading that their layout usually has.
    OneOf([Option<Date>; 3], Option<Date>),
    Missing,
}

fn date(year: i64, month: i64, day: i64) -> Option<Date> {
    Date::new(year as i16, month as i8, day as i8).ok().filter(|_| (1970..2200).contains(&year))
}

impl<'a> Stamp<'a> {
    /// The time that a text starts with, and the rest. A bare number counts as a time only if `may_be_epoch`.
    #[inline]
    pub(crate) fn scan(text: &'a [u8], may_be_epoch: bool) -> Option<(Self, &'a [u8])> {
        let mut rest = Digits(text);
        let stamp = match text.iter().take_while(|byte| byte.is_ascii_digit()).count() {
            0 => Self::month_first(&mut rest),
            1 | 2 => Self::short_first(&mut rest),
            10 | 13 if may_be_epoch => Self::epoch(&mut rest),
            digits @ (4 | 6 | 8) => Self::year_first(&mut rest, digits),
            _ => None,
        };
        Some((stamp?, rest.0)).filter(|(_, rest)| !rest.first().is_some_and(u8::is_ascii_digit))
    }

    /// The digits of `2026-12-01 08:00:00,123` at the start of a text, with no zone, and the rest.
    #[inline]
    pub(crate) fn of_iso(text: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (start, rest) = text.split_first_chunk::<19>()?;
        let [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] = start else {
            return None;
        };
        let pair = |at: usize| {
            let [tens, ones] = [start[at], start[at + 1]].map(|digit| digit.wrapping_sub(b'0'));
            (tens.max(ones) < 10).then(|| i64::from(tens * 10 + ones))
        };
        let (day, mut rest) = (date(pair(0)? * 100 + pair(2)?, pair(5)?, pair(8)?)?, Digits(rest));
        let micros = if matches!(rest.0, [b'.' | b',', b'0'..=b'9', ..]) && rest.skip(b".,") {
            rest.fraction(6)
        } else {
            0
        };
        let clock =
            Time::new(pair(11)? as i8, pair(14)? as i8, pair(17)? as i8, micros as i32 * 1000).ok()?;
        Some((Self { day: Day::Known(day), clock, zone: &[] }, rest.0))
    }

    /// Whether [`Self::of_iso`] read the whole clock, judging by the text that follows.
    pub(crate) fn is_whole_clock(rest: &[u8]) -> bool {
        matches!(rest, [b' ' | b'Z' | b'+' | b'-', ..])
            && !rest.get(2).is_some_and(|byte| b"Mm".contains(byte))
    }

    /// A whole text such as `Tue, 01 Dec 2026 08:00:00 GMT` or `Dec 1, 2026 8:00:00 AM`.
    pub(crate) fn with_month_name(text: &'a [u8]) -> Option<Self> {
        let has_name = text.iter().take(8).any(u8::is_ascii_alphabetic);
        let (stamp, rest) = Self::scan(text, false).filter(|_| has_name)?;
        matches!(rest, [] | [b' ', b'(', .., b')']).then_some(stamp)
    }

    /// A whole text such as `08:15`, `8:15:00 PM` or `08:15:00.5+01:00`.
    pub(crate) fn time_of_day(text: &'a [u8]) -> Option<Self> {
        let mut rest = Digits(text);
        Self::after(Day::Missing, &mut rest, b":").filter(|_| rest.0.is_empty())
    }

    /// klog's `1230 08:00:00.123456` and glog's `20261230 08:00:00.123456`, which follow the letter of a level.
    pub(crate) fn of_klog(text: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut rest = Digits(text);
        let day = match rest.number(4, 8)? {
            short @ ..10_000 => Day::Yearless((short / 100) as i8, (short % 100) as i8),
            long => Day::Known(date(long / 10_000, long / 100 % 100, long % 100)?),
        };
        rest.skip(b" ").then_some(())?;
        Some((Self::after(day, &mut rest, b":")?, rest.0))
    }

    /// `2026-12-30 08:00:00`, `20261230T080000`, `261230 080000` or `2026 Dec 30 08:00:00`.
    #[inline]
    fn year_first(rest: &mut Digits<'a>, digits: usize) -> Option<Self> {
        let (year, month, day) = if digits == 4 {
            let year = rest.number(4, 4)?;
            rest.skip(b"-/. ").then_some(())?;
            let month = rest.number(1, 2).or_else(|| month_name(rest))?;
            rest.skip(b"-/. ").then_some(())?;
            (year, month, rest.number(1, 2)?)
        } else {
            let number = rest.number(digits, digits)?;
            (number / 10_000 + if digits == 6 { 2000 } else { 0 }, number / 100 % 100, number % 100)
        };
        let day = Day::Known(date(year, month, day)?);
        rest.skip(b",");
        rest.skip(b"T _-.\t").then_some(())?;
        rest.skip(b" -");
        rest.skip(b" ");
        Self::after(day, rest, if digits == 4 { b":." } else { b":\0" })
    }

    /// `08:00:00`, `30 Dec 2026 08:00:00`, `30.12.2026 08:00:00`, `26/12/30 08:00:00` or `12-30 08:00:00.123`.
    fn short_first(rest: &mut Digits<'a>) -> Option<Self> {
        if let [_, _, b':', _, _, b':', ..] | [_, b':', _, _, b':', ..] = rest.0 {
            return Self::after(Day::Missing, rest, b":");
        }
        let (first, mark) = (rest.number(1, 2)?, *rest.0.first()?);
        rest.skip(b"-/. ").then_some(())?;
        if let Some(month) = month_name(rest) {
            rest.skip(b"-/. ").then_some(())?;
            let day = Day::Known(date(rest.number(4, 4)?, month, first)?);
            rest.skip(b",");
            return rest.skip(b": ").then(|| Self::after(day, rest, b":"))?;
        }
        let second = rest.number(1, 2).filter(|_| mark != b' ')?;
        if let (b'-', [b' ', _, _, b':', _, _, b':', _, _, b'.', ..]) = (mark, rest.0) {
            rest.skip(b" ");
            return Self::after(Day::Yearless(first as i8, second as i8), rest, b":");
        }
        let third = rest.skip(&[mark]).then(|| rest.number(2, 4))??;
        rest.skip(b",");
        rest.skip(b" ").then_some(())?;
        let year = if third < 100 { third + 2000 } else { third };
        let (day_first, year_first) =
            (date(year, second, first), date(first + 2000, second, third).filter(|_| third < 100));
        let mut stamp = Self::after(Day::Missing, rest, b":")?;
        // Only Spark and Hadoop are known to put a level right after a date with two digits for its year.
        let is_spark = mark == b'/'
            && [&b" INFO "[..], b" WARN ", b" ERROR ", b" DEBUG "]
                .iter()
                .any(|level| rest.0.starts_with(level));
        stamp.day = match mark {
            b'.' if third >= 100 => Day::Known(day_first?),
            _ => Day::OneOf(
                [day_first, date(year, first, second), year_first],
                year_first.filter(|_| is_spark),
            ),
        };
        Some(stamp)
    }

    /// `Dec 30 08:00:00`, perhaps after a weekday, and with a year before the clock, after it or after its zone.
    fn month_first(rest: &mut Digits<'a>) -> Option<Self> {
        if WEEKDAYS.contains(&rest.0.first_chunk()?) {
            letters(rest);
            rest.skip(b",");
            rest.skip(b" ").then_some(())?;
            if rest.0.first()?.is_ascii_digit() {
                return Self::short_first(rest);
            }
        }
        let month = month_name(rest)?;
        rest.skip(b" ").then_some(())?;
        rest.skip(b" ");
        let day = rest.number(1, 2)?;
        rest.skip(b",");
        let year = |rest: &mut Digits<'a>| {
            let mut after = *rest;
            let year =
                after.skip(b" ").then(|| after.number(4, 5))?.filter(|year| (1970..2200).contains(year))?;
            *rest = after;
            Some(year)
        };
        let before = year(rest);
        rest.skip(b",");
        let mut stamp = rest.skip(b" ").then(|| Self::after(Day::Missing, rest, b":"))??;
        stamp.day = match before.or_else(|| year(rest)) {
            Some(year) => Day::Known(date(year, month, day)?),
            None => Day::Yearless(month as i8, day as i8),
        };
        if stamp.zone.is_empty() {
            stamp.zone = zone(rest);
        }
        Some(stamp)
    }

    /// Reads an epoch time: milliseconds, or seconds that have a fraction or are in brackets, which an id would not.
    fn epoch(rest: &mut Digits<'a>) -> Option<Self> {
        let micros = match rest.number(10, 13)? {
            millis @ 1_000_000_000_000.. => millis * 1000,
            seconds if rest.skip(b".") => seconds * 1_000_000 + rest.fraction(6),
            seconds => rest.0.starts_with(b"]").then_some(seconds * 1_000_000)?,
        };
        let utc = time::civil(i128::from(micros) * 1000).filter(|utc| (2001..2040).contains(&utc.year()))?;
        Some(Self { day: Day::Known(utc.date()), clock: utc.time(), zone: b"Z" })
    }

    /// The clock and the zone after a day. The clock's parts have one of `marks` between them; a NUL stands for none.
    #[inline]
    fn after(day: Day, rest: &mut Digits<'a>, marks: &[u8]) -> Option<Self> {
        let mut hour = rest.number(1, 2)?;
        let mark = *rest.0.first()?;
        let is_compact = !rest.skip(marks);
        (!is_compact || marks.contains(&0)).then_some(())?;
        let (minute, mut second, mut micros) = (rest.number(2, 2)?, 0, 0);
        if is_compact || (rest.0.get(1).is_some_and(u8::is_ascii_digit) && rest.skip(&[mark])) {
            second = rest.number(2, 2)?;
            if let [b'.' | b',' | b':', b'0'..=b'9', ..] = rest.0 {
                rest.0 = &rest.0[1..];
                micros = rest.fraction(6);
            }
        } else if mark != b':' {
            return None;
        }
        if let [b' ', half @ (b'A' | b'P' | b'a' | b'p'), b'M' | b'm', after @ ..]
        | [half @ (b'A' | b'P'), b'M', after @ ..] = rest.0
            && hour <= 12
            && !after.first().is_some_and(u8::is_ascii_alphabetic)
        {
            (hour, rest.0) = (hour % 12 + if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 }, after);
        }
        // A leap second is read as second 59.
        let clock = Time::new(
            hour as i8,
            minute as i8,
            (second - i64::from(second == 60)) as i8,
            micros as i32 * 1000,
        )
        .ok()?;
        Some(Self { day, clock, zone: zone(rest) })
    }

    pub(crate) fn has_day(&self) -> bool {
        self.day != Day::Missing
    }

    /// Microseconds since the epoch, if it has a whole date.
    pub(crate) fn as_written(&self, zone: &TimeZone) -> Option<i64> {
        let Day::Known(day) = self.day else { return None };
        time::instant(day.to_datetime(self.clock), self.zone, zone)
    }

    /// Returns microseconds since the epoch, for a line that arrived at `received_ms`. `None` if they cannot be known.
    ///
    /// `logged` is when a container's runtime took the line. It shows the container's zone.
    #[inline]
    pub fn instant(&self, reader: &time::Reader, received_ms: i64, logged: Option<i64>) -> Option<i64> {
        let on = |day: Date| time::instant(day.to_datetime(self.clock), self.zone, &reader.zone);
        let near = logged.unwrap_or(received_ms * 1000);
        let written = match self.day {
            Day::Known(day) => on(day)?,
            Day::Yearless(month, day) => on(header_time::without_year(month, day, near / 1000)?)?,
            Day::OneOf(days, usual) => {
                let all = || days.into_iter().flatten().filter_map(on);
                let mut past = all().filter(|time| *time < near + 2 * DAY_US);
                let only = past.next().filter(|first| past.all(|other| other == *first));
                all().find(|time| (time - near).abs() < 2 * DAY_US).or_else(|| on(usual?)).or(only)?
            }
            Day::Missing => {
                let today = on(Offset::UTC.to_datetime(lancer_model::timestamp(near / 1000)).date())?;
                near + (today - near + DAY_US / 2).rem_euclid(DAY_US) - DAY_US / 2
            }
        };
        let time = match logged.filter(|_| self.zone.is_empty()) {
            Some(logged) => {
                let offset =
                    (written - logged + 15 * MINUTE_US / 2).div_euclid(15 * MINUTE_US) * 15 * MINUTE_US;
                let is_zone =
                    offset.abs() <= 14 * 60 * MINUTE_US && (written - offset - logged).abs() <= MINUTE_US;
                if is_zone { written - offset } else { written }
            }
            None => written,
        };
        (self.has_day() || (-10 * MINUTE_US..MINUTE_US).contains(&(time - near))).then_some(time)
    }
}

fn letters<'a>(rest: &mut Digits<'a>) -> &'a [u8] {
    let word;
    (word, rest.0) = rest.0.split_at(rest.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
    word
}

/// Takes a month's English name, whole or shortened.
fn month_name(rest: &mut Digits<'_>) -> Option<i64> {
    let mut after = *rest;
    let word = Some(letters(&mut after)).filter(|word| word.len() >= 3)?;
    let at = MONTHS.iter().position(|name| {
        name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    })?;
    *rest = after;
    Some(at as i64 + 1)
}

/// Takes the offset or the zone's name after a clock, if there is one.
#[inline]
fn zone<'a>(rest: &mut Digits<'a>) -> &'a [u8] {
    let mut after = *rest;
    let is_apart = after.skip(b" ");
    let (start, name) = (after.0, letters(&mut after));
    if zones::is_area(name) && after.skip(b"/") {
        let len =
            start.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"/_-+".contains(byte)).count();
        rest.0 = &start[len..];
        return &start[..len];
    }
    let (mut signed, mut is_doubtful) = (after, zones::is_word(name));
    let has_offset = matches!(name, b"" | b"UTC" | b"GMT")
        && signed.skip(b"+-")
        && signed.number(if name.is_empty() { 2 } else { 1 }, 2).is_some_and(|hours| hours <= 14);
    if has_offset {
        match signed.0.strip_prefix(b":").unwrap_or(signed.0) {
            [b'0' | b'3', b'0', more @ ..] | [b'4', b'5', more @ ..] => signed.0 = more,
            _ => is_doubtful = name.is_empty(),
        }
        after = signed;
    }
    // This could be the start of a message, such as `-12 degrees` or `CAT scan`.
    if is_apart
        && is_doubtful
        && matches!(
            after.0,
            [b' ', b'a'..=b'z', ..] | [b' ', b'A'..=b'Z', b'a'..=b'z', ..] | [b'.' | b'%', ..]
        )
    {
        return &[];
    }
    // Capitals that touch the clock are a zone's name, even if it is not a known one.
    let is_named =
        zones::is_name(name) || (!is_apart && !name.is_empty() && name.iter().all(u8::is_ascii_uppercase));
    if !(has_offset || is_named)
        || after.0.first().is_some_and(|next| next.is_ascii_alphanumeric() || b"_=".contains(next))
    {
        return &[];
    }
    *rest = after;
    // Go writes the name after the offset.
    if has_offset && after.skip(b" ") && zones::is_name(letters(&mut after)) {
        return &start[..start.len() - std::mem::replace(rest, after).0.len()];
    }
    &start[..start.len() - rest.0.len()]
}
