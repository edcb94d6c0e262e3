//! Numbers as spreadsheets show them: `1,234.5`, `1.234,5`, `1 234,5`, `+5`, `−5`, `(5)`, `5-`, `1.2E+03`.

use lancer_formats::{Value, is_plain_number};
use lancer_model::{MAX_DIGITS, Type};

/// A column with no more places than this is exact, as money must be. More are a float's.
const MAX_EXACT_PLACES: usize = 6;

/// The mark before a fraction. The other one may group thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`.
    Point,
    /// `1.234,5`.
    Comma,
}

impl Decimal {
    pub(super) const BOTH: [Self; 2] = [Self::Point, Self::Comma];
}

impl std::str::FromStr for Decimal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "." | "point" | "dot" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => Err("use point or comma"),
        }
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Writes a number as JSON. After `None`, what was written is of no use.
pub(super) fn write(text: &str, decimal: Decimal, json: &mut Vec<u8>) -> Option<()> {
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let negative = text
        .strip_prefix(['-', '\u{2212}'])
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'))
        .or_else(|| text.strip_suffix('-'));
    let text = negative.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    let (text, exponent) =
        text.split_once(['e', 'E']).map_or((text, None), |(text, exponent)| (text, Some(exponent)));
    let (whole, fraction) =
        text.split_once(mark).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    json.extend(negative.map(|_| b'-'));
    if whole.is_empty() {
        fraction.filter(|fraction| !fraction.is_empty())?;
        json.push(b'0');
    } else if is_digits(whole) {
        json.extend_from_slice(
            &whole.as_bytes()
                [whole.bytes().take(whole.len() - 1).take_while(|digit| *digit == b'0').count()..],
        );
    } else {
        let groups: Vec<_> = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']).collect();
        // India groups by twos above the last three.
        let fits = |(at, group): (usize, &&str)| {
            is_digits(group)
                && (group.len() == 3
                    || (at == 0 && (1..3).contains(&group.len()))
                    || (group.len() == 2 && at + 1 < groups.len() && other == ','))
        };
        (!whole.starts_with('0') && groups.iter().enumerate().all(fits))
            .then(|| json.extend(groups.concat().bytes()))?;
    }
    if let Some(fraction) = fraction.filter(|fraction| !fraction.is_empty()) {
        is_digits(fraction).then(|| json.extend(b".".iter().chain(fraction.as_bytes())))?;
    }
    if let Some(exponent) = exponent {
        let digits = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        (is_digits(digits) && digits.parse::<u16>().ok()? <= 290)
            .then(|| json.extend(b"e".iter().chain(exponent.as_bytes())))?;
    }
    (text.len() <= 100).then_some(())
}

/// A cell's number, with all its digits.
pub(super) fn read(text: &str, decimal: Decimal) -> Option<Value<'_>> {
    if is_plain_number(text) && (decimal == Decimal::Point || !text.contains('.')) {
        return Some(Value::Json(text));
    }
    let mut json = Vec::new();
    write(text, decimal, &mut json)?;
    let json = String::from_utf8(json).ok()?;
    let (whole, fraction) = json.split_once('.').unwrap_or((&json, ""));
    Some(match (json.parse(), [whole, fraction].concat().parse()) {
        (Ok(number), _) => Value::Int(number),
        (_, Ok(digits)) if json.len() <= MAX_DIGITS.into() => {
            Value::Decimal(digits, json.len() as u8, fraction.len() as u8)
        }
        _ if json.contains(['.', 'e']) => Value::Float(json.parse().ok()?),
        _ => Value::Text(json.into()),
    })
}

/// A cell's JSON under each of [`Decimal::BOTH`].
pub(super) fn readings(text: &str) -> [Option<Vec<u8>>; 2] {
    let may_be = text.starts_with(|c: char| c.is_ascii_digit() || "+-\u{2212}(.,".contains(c));
    Decimal::BOTH.map(|decimal| {
        let mut json = Vec::new();
        may_be.then(|| write(text, decimal, &mut json)).flatten().map(|()| json)
    })
}

/// The type that holds all of these that are numbers. `None` if there is none.
pub(super) fn kind<'a>(cells: impl Iterator<Item = &'a str>, decimal: Decimal) -> Option<Type> {
    let of_cell = |cell| {
        let mut json = Vec::new();
        write(cell, decimal, &mut json)?;
        let json = str::from_utf8(&json).ok()?;
        Some(match json.split_once('.') {
            _ if json.contains('e') => Type::Float,
            Some((whole, fraction)) if fraction.len() <= MAX_EXACT_PLACES && whole.len() <= 30 => {
                Type::Decimal((whole.len().max(12) + fraction.len()) as u8, fraction.len() as u8)
            }
            Some(_) => Type::Float,
            // Only text can keep every digit of a huge integer.
            None => json.parse::<i64>().map_or(Type::String, |_| Type::Int),
        })
    };
    cells.filter_map(of_cell).reduce(|a, b| a.widened(b).unwrap_or(Type::String))
}
