//! Numbers as spreadsheets show them: `1,234.5`, `1.234,5`, `1 234,5`, `+5`, `−5`, `(5)`, `5-`, `1.2E+03`.

use lancer_formats::{Value, is_plain_number};
use lancer_model::{MAX_DIGITS, Type};

/// A column with at most this many decimal places is exact, as money must be. With more, it is a float.
const MAX_EXACT_PLACES: u8 = 6;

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

/// Writes a number as JSON, or as `inf`. On `None`, the output must be discarded.
fn write(text: &str, decimal: Decimal, json: &mut Vec<u8>) -> Option<()> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if unsigned.eq_ignore_ascii_case("inf") || unsigned.eq_ignore_ascii_case("infinity") {
        json.extend(if text.starts_with('-') { "-inf" } else { "inf" }.bytes());
        return Some(());
    }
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
        (is_digits(digits) && digits.parse::<u16>().ok()? <= 324)
            .then(|| json.extend(b"e".iter().chain(exponent.as_bytes())))?;
    }
    (text.len() <= 100
        && (exponent.is_none() || str::from_utf8(json).ok()?.parse().is_ok_and(f64::is_finite)))
    .then_some(())
}

/// A number as programs write it, in up to 18 bytes: its digits, and how many are before and after its point.
#[derive(Clone, Copy)]
pub(super) struct Plain {
    pub(super) digits: i64,
    pub(super) whole: u8,
    pub(super) places: u8,
}

impl Plain {
    /// Parses the last `len` bytes as an integer of up to eight digits, without a loop over the digits.
    #[inline(always)]
    pub(super) fn of_digits(bytes: [u8; 8], len: usize) -> Option<Self> {
        const ONES: u64 = u64::MAX / 0xff;
        let first = bytes[8_usize.checked_sub(len).filter(|first| *first < 8)?];
        let word = (u64::from_le_bytes(bytes) ^ (ONES * 0x30)) & (u64::MAX << (64 - 8 * len));
        let is_plain =
            ((word | word.wrapping_add(ONES * 0x76)) & (ONES * 0x80) == 0) & ((first != b'0') | (len == 1));
        // Neighbours are joined into pairs, fours, and then all eight.
        let word = word.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
        let word = word.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
        is_plain.then_some(Self {
            digits: (word.wrapping_mul(10_000 << 32 | 1) >> 32) as i64,
            whole: len as u8,
            places: 0,
        })
    }

    #[inline(always)]
    pub(super) fn of(text: &str) -> Option<Self> {
        let unsigned = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
        let (mut digits, mut whole) = (0, unsigned.len());
        for (at, byte) in Some(unsigned).filter(|_| text.len() <= 18)?.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ ..10 => digits = digits * 10 + i64::from(digit),
                _ if *byte == b'.' && whole == unsigned.len() && at + 1 < whole => whole = at,
                _ => return None,
            }
        }
        let (digits, places) = (
            if unsigned.len() < text.len() { -digits } else { digits },
            unsigned.len().saturating_sub(whole + 1),
        );
        (whole == 1 || (whole > 1 && unsigned[0] != b'0')).then_some(Self {
            digits,
            whole: whole as u8,
            places: places as u8,
        })
    }

    #[inline]
    pub(super) fn shape(self) -> Shape {
        let has_zeros = self.places > 1 && self.digits % 10 == 0;
        Shape { whole: self.whole, places: (self.places, self.places), has_zeros, is_float: false }
    }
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
        _ if json.contains(['.', 'e', 'i']) => Value::Float(json.parse().ok()?),
        _ => Value::Text(json.into()),
    })
}

/// A cell's JSON under each of [`Decimal::BOTH`].
pub(super) fn readings(text: &str) -> [Option<String>; 2] {
    let may_be = text.starts_with(|c: char| c.is_ascii_digit() || "+-\u{2212}(.,iI".contains(c));
    Decimal::BOTH.map(|decimal| {
        let mut json = Vec::new();
        may_be.then(|| write(text, decimal, &mut json)).flatten().and_then(|()| String::from_utf8(json).ok())
    })
}

/// Whether text would lose information if read as a number: `02134`, `+4930123456`, `555 123 456`, `12E2`, an address, or
/// too many digits.
pub(super) fn is_code(text: &str) -> bool {
    let digits = || text.bytes().filter(u8::is_ascii_digit);
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+' | b'-', b'0', b'0'..=b'9', ..])
        || (text.matches(' ').count() > 1 && !text.contains(['.', ',']))
        || (text.contains('.')
            && !text.contains(['e', 'E'])
            && digits().skip_while(|digit| *digit == b'0').count() > 17)
        || text.strip_prefix('+').is_some_and(|rest| rest.len() >= 7 && !rest.contains(['.', ',']))
        || text.split_once(['e', 'E']).is_some_and(|(digits, more)| is_digits(digits) && is_digits(more))
        || text.parse::<std::net::Ipv4Addr>().is_ok()
        || (is_digits(text.trim_start_matches('-')) && text.parse::<i64>().is_err())
}

/// The digits that a column needs in order to hold some numbers.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Shape {
    /// The most digits before the point.
    pub(super) whole: u8,
    /// The fewest and the most digits of a fraction. Both are 0 if there is none.
    pub(super) places: (u8, u8),
    /// Whether a fraction ends in a zero that a float would not be written with, as in `4.10`.
    has_zeros: bool,
    is_float: bool,
}

impl Shape {
    /// Returns the shape of one JSON number.
    #[inline]
    pub(super) fn of(json: &str) -> Self {
        let json = json.strip_prefix('-').unwrap_or(json).as_bytes();
        let whole = json.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let places = json.len().saturating_sub(whole + 1) as u8;
        match json[whole..].iter().any(u8::is_ascii_alphabetic) {
            true => Self { is_float: true, ..Self::default() },
            false => Self {
                whole: whole as u8,
                places: (places, places),
                has_zeros: places > 1 && json.ends_with(b"0"),
                is_float: false,
            },
        }
    }

    #[inline]
    pub(super) fn join(&mut self, other: Self) {
        // Zero places wraps to the maximum, so that integers do not lower the minimum.
        let fewest = self.places.0.wrapping_sub(1).min(other.places.0.wrapping_sub(1)).wrapping_add(1);
        *self = Self {
            whole: self.whole.max(other.whole),
            places: (fewest, self.places.1.max(other.places.1)),
            has_zeros: self.has_zeros || other.has_zeros,
            is_float: self.is_float || other.is_float,
        };
    }

    /// Whether the zeros may tell one value from another, as in the sections `4.1` and `4.10`.
    pub(super) fn may_be_sections(self) -> bool {
        self.has_zeros && self.places.0 < self.places.1 && !self.is_float
    }

    /// Whether only a decimal column would write the numbers back unchanged, as with `4.10` and `4.25`.
    pub(super) fn has_fixed_places(self) -> bool {
        self.has_zeros && self.places.0 == self.places.1 && matches!(self.kind(true), Type::Decimal(..))
    }

    /// Returns the column's type. Unless `is_exact`, fractions of several lengths are floats, which are shown as they were
    /// written.
    pub(super) fn kind(self, is_exact: bool) -> Type {
        match self.places {
            _ if self.is_float => Type::Float,
            (_, 0) => Type::Int,
            (fewest, most)
                if most <= MAX_EXACT_PLACES && self.whole <= 30 && (is_exact || fewest == most) =>
            {
                Type::Decimal(self.whole.max(12) + most, most)
            }
            _ => Type::Float,
        }
    }
}

#[test]
fn both_ways_to_read_digits_agree() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100_000 {
        let (bytes, len) = ([(); 8].map(|()| random.u8(b'.'..=b':')), random.usize(1..=8));
        let parts = |number: Plain| (number.digits, number.whole, number.places);
        let slow = Plain::of(str::from_utf8(&bytes[8 - len..]).unwrap()).filter(|number| number.places == 0);
        assert_eq!(Plain::of_digits(bytes, len).map(parts), slow.map(parts));
    }
}
