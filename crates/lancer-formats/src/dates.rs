//! Dates as spreadsheets show them: `01/12/2026 8:00 PM`, `1.12.2026`, `1 Dec 2026`, `2026年12月1日`.

use std::borrow::Cow;

use jiff::civil::Date;

pub(crate) const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Which part comes first in a date that does not start with a year of four digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    /// `31/12/2026`.
    DayFirst,
    /// `12/31/2026`.
    MonthFirst,
    /// `26/12/31`. This order is used only on request.
    YearFirst,
}

impl DateOrder {
    /// The orders that are told apart by a day above 12.
    pub const BOTH: [Self; 2] = [Self::DayFirst, Self::MonthFirst];
}

impl std::str::FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "dmy" => Ok(Self::DayFirst),
            "mdy" => Ok(Self::MonthFirst),
            "ymd" => Ok(Self::YearFirst),
            _ => Err("use dmy, mdy or ymd"),
        }
    }
}

/// A cell's ISO text under each of [`DateOrder::BOTH`].
pub fn readings(text: &str) -> [Option<Cow<'_, str>>; 2] {
    DateOrder::BOTH.map(|order| to_iso(text, Some(order)))
}

/// Whether a readable date could equally be a version or a code, such as `22.04.10`, `2026.1.2` or `13-11-12`.
pub fn is_weak(text: &str) -> bool {
    let lengths = || text.split(['.', '-']).map(str::len);
    text.bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte))
        && (lengths().all(|len| len < 4) || (text.contains('.') && lengths().next() == Some(4)))
}

/// Converts a date, with any time after it, to ISO 8601. Text that is already ISO 8601 is unchanged.
pub fn to_iso(text: &str, order: Option<DateOrder>) -> Option<Cow<'_, str>> {
    if let [b'1' | b'2', _, _, _, b'-', b'0' | b'1', b'0'..=b'9', b'-', b'0'..=b'3', b'0'..=b'9', rest @ ..] =
        text.as_bytes()
        && matches!(rest, [] | [b'T' | b' ', b'0'..=b'2', b'0'..=b'9', b':', ..])
        && !matches!(rest.last(), Some(b'M' | b'm'))
    {
        return text[..10].parse::<Date>().is_ok().then(|| text.into());
    }
    let (date, time) = split(text).filter(|_| text.len() <= 60)?;
    let parts: Vec<_> =
        date.split(|c: char| "/-., 年月日".contains(c)).filter(|part| !part.is_empty()).collect();
    let [first, second, third] = parts[..] else { return None };
    let number = |part: &str, digits: std::ops::RangeInclusive<usize>| {
        part.parse::<i16>().ok().filter(|_| digits.contains(&part.len()) && !part.starts_with('+'))
    };
    let named = |part: &str| {
        MONTHS
            .iter()
            .position(|month| part.len() >= 3 && month.starts_with(&part.to_lowercase()))
            .map(|at| at as i16 + 1)
    };
    // `8.19.22` is a version, and `01.12.26` a date.
    let is_dotted = date.contains('.');
    let short_year = |part| {
        number(part, 2..=2)
            .filter(|_| !is_dotted || date.len() == 8)
            .map(|year| year + if year < 69 { 2000 } else { 1900 })
    };
    let (small, year) = (|part| number(part, 1..=2), number(third, 4..=4).or_else(|| short_year(third)));
    let first_year =
        number(first, 4..=4).or_else(|| short_year(first).filter(|_| order == Some(DateOrder::YearFirst)));
    let (year, month, day) = match (first_year, named(first), named(second)) {
        (Some(year), _, month) => (year, month.or_else(|| small(second))?, small(third)?),
        (_, Some(month), _) => (year?, month, small(second)?),
        (_, _, Some(month)) => (year?, month, small(first)?),
        _ if date.contains([' ', ',']) => return None,
        // Nobody writes the month first with dots.
        _ if is_dotted || order == Some(DateOrder::DayFirst) || first == second => {
            (year?, small(second)?, small(first)?)
        }
        _ => (year?, small(first).filter(|_| order == Some(DateOrder::MonthFirst))?, small(second)?),
    };
    let date = Date::new(year, month as i8, day as i8).ok().filter(|_| (1000..3000).contains(&year))?;
    Some(if time.is_empty() { date.to_string() } else { format!("{date}T{}", clock(time)?) }.into())
}

/// A date, and the time after it.
fn split(text: &str) -> Option<(&str, &str)> {
    let Some(colon) = text.find(':') else { return Some((text, "")) };
    let date = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    Some((date.strip_suffix([' ', 'T'])?.trim_end_matches([' ', ',']), &text[date.len()..]))
}

/// `8:05 PM` as `20:05:00`. A fraction and an offset stay as they are.
fn clock(time: &str) -> Option<String> {
    let (hour, rest) = time.split_once(':')?;
    let (lower, mut hour) = (rest.to_ascii_lowercase(), hour.parse::<u8>().ok()?);
    let rest = match [("am", 0), ("pm", 12)].into_iter().find(|(half, _)| lower.ends_with(half)) {
        Some((_, added)) => {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + added;
            rest[..rest.len() - 2].trim_end()
        }
        None => rest,
    };
    let (minute, rest) = rest
        .split_at_checked(2)
        .filter(|(minute, _)| hour < 24 && minute.parse::<u8>().is_ok_and(|minute| minute < 60))?;
    Some(format!("{hour:02}:{minute}{}{rest}", if rest.starts_with(':') { "" } else { ":00" }))
}
