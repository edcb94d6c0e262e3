//! JSON numbers.

use lancer_model::{MAX_DIGITS, Type};

/// Every integer up to this is exactly a float.
pub(crate) const MAX_EXACT: u64 = 1 << 53;

const POWERS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Int(i64),
    /// Written with a fraction or an exponent.
    Float(f64),
    /// Like `Float`, but with more digits than the float would be written with.
    Rounded(f64),
    /// An integer beyond 64 signed bits.
    Huge,
}

/// The number at `at`, and where it ends. `None` if there is none, or if it is too large for a float.
#[inline(always)]
pub(crate) fn parse(text: &[u8], at: usize) -> Option<(Number, usize)> {
    short(text, at).or_else(|| general(text, at))
}

/// Parses a text that is exactly one number.
#[inline]
pub(crate) fn whole(text: &str) -> Option<Number> {
    let (mut digits, mut point, bytes) = (0, None, text.as_bytes());
    let is_short = bytes.len() <= 9
        && matches!(bytes, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.', ..])
        && !text.ends_with('.');
    let is_plain = is_short
        && bytes.iter().enumerate().all(|(at, byte)| match byte {
            b'0'..=b'9' => {
                digits = digits * 10 + i64::from(byte - b'0');
                true
            }
            _ => *byte == b'.' && point.replace(at).is_none(),
        });
    match point {
        _ if !is_plain => general(bytes, 0).filter(|(_, end)| *end == text.len()).map(|(number, _)| number),
        None => Some(Number::Int(digits)),
        Some(at) => Some(Number::Float(digits as f64 / POWERS[bytes.len() - at - 1] as f64)),
    }
}

/// Fast path for numbers that are not negative, have no exponent, and have 15 digits or fewer.
#[inline(always)]
fn short(text: &[u8], at: usize) -> Option<(Number, usize)> {
    let window = text.get(at..at + 32)?.first_chunk::<32>()?;
    let (mut whole, mut len) = digits(window, 0);
    if len == 8 {
        let (low, more) = digits(window, 8);
        (whole, len) = (whole * POWERS[more] + low, len + more);
    }
    if len == 0 || len > 15 || (window[0] == b'0' && len > 1) {
        return None;
    }
    match window[len] {
        b'.' => {
            let (fraction, places) = digits(window, len + 1);
            let end = len + 1 + places;
            // Both operands are exact, so the quotient is correctly rounded.
            let value = || (whole * POWERS[places] + fraction) as i64 as f64 / POWERS[places] as i64 as f64;
            let is_plain = (1..8).contains(&places) && len + places <= 15 && window[end] | 0x20 != b'e';
            is_plain.then(|| (Number::Float(value()), at + end))
        }
        b'e' | b'E' => None,
        _ => Some((Number::Int(whole as i64), at + len)),
    }
}

/// The value of the digits, up to eight, that start at `at`, and how many there are. Without a branch.
#[inline(always)]
fn digits(window: &[u8; 32], at: usize) -> (u64, usize) {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let word = window[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) ^ (ONES * 0x30);
    let len = ((word | word.wrapping_add(ONES * 0x76)) & (ONES * 0x80)).trailing_zeros() / 8;
    // With the digits moved to the top, neighbours are joined into pairs, fours, and then all eight.
    let word = word.unbounded_shl(64 - 8 * len);
    let word = (word.wrapping_mul(10) + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
    let word = (word.wrapping_mul(100) + (word >> 16)) & 0x0000_ffff_0000_ffff;
    ((word.wrapping_mul(10_000) + (word >> 32)) & 0xffff_ffff, len as usize)
}

#[inline(never)]
fn general(text: &[u8], at: usize) -> Option<(Number, usize)> {
    let is = |at: usize, one_of: &[u8]| text.get(at).is_some_and(|byte| one_of.contains(byte));
    let digits_end = |from: usize| {
        let len = text.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (len > 0).then_some(from + len)
    };
    let first = at + usize::from(is(at, b"-"));
    let whole_end = if is(first, b"0") { first + 1 } else { digits_end(first)? };
    let mut end = if is(whole_end, b".") { digits_end(whole_end + 1)? } else { whole_end };
    if is(end, b"eE") {
        end = digits_end(end + 1 + usize::from(is(end + 1, b"+-")))?;
    }

    let literal = str::from_utf8(&text[at..end]).ok()?;
    let float = || literal.parse::<f64>().ok().filter(|value| value.is_finite());
    let number = match literal.parse() {
        _ if end > whole_end || literal == "-0" => match float()? {
            value if is_same(literal, value) => Number::Float(value),
            value => Number::Rounded(value),
        },
        Ok(value) => Number::Int(value),
        Err(_) => float().map(|_| Number::Huge)?,
    };
    Some((number, end))
}

/// Whether `value`, printed with as many digits as `literal`, has the same digits.
fn is_same(literal: &str, value: f64) -> bool {
    if literal.len() <= 15 && value.is_normal() {
        return true;
    }
    let significant = |text: &str| {
        let digits = text.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
        digits.trim_matches('0').to_owned()
    };
    let digits = significant(literal);
    digits.is_empty()
        || (digits.len() <= 17 && significant(&format!("{value:.0$e}", digits.len() - 1)) == digits)
}

/// How many digits a plain number has after its point, if it has one.
pub(crate) fn places(text: &str) -> Option<u8> {
    let (_, fraction) = text.split_once('.').filter(|_| lancer_formats::is_plain_number(text))?;
    Some(fraction.len() as u8)
}

/// An exact number: its digits, and how many of them are after the point.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Decimal(i128, u8);

/// A number in decimal notation, unless it has more digits than any column.
pub(crate) fn decimal(text: &str) -> Option<Decimal> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (unsigned, fraction) =
        (whole.strip_prefix(['-', '+']).unwrap_or(whole), fraction.trim_end_matches('0'));
    let append = |sum: i128, digit: char| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
    let digits =
        unsigned.chars().chain(fraction.chars()).try_fold(0, append).filter(|_| !unsigned.is_empty())?;
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    let digits = digits.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
    let scale = u8::try_from(scale.max(0)).ok().filter(|scale| *scale <= MAX_DIGITS)?;
    (digits < 10_i128.pow(MAX_DIGITS.into()))
        .then_some(Decimal(if whole.starts_with('-') { -digits } else { digits }, scale))
}

impl Decimal {
    /// Its digits in a column, if that has room for them all.
    pub(crate) fn rescaled(self, precision: u8, scale: u8) -> Option<i128> {
        let digits = self.0.checked_mul(10_i128.pow(scale.checked_sub(self.1)?.into()))?;
        (digits.unsigned_abs() < 10_u128.pow(precision.into())).then_some(digits)
    }

    /// The smallest type that holds it.
    pub(crate) fn kind(self) -> Type {
        Type::Decimal((self.0.unsigned_abs().max(1).ilog10() as u8 + 1).max(self.1), self.1)
    }
}

/// The digits of a short number at `at` in a decimal column, and where it ends.
#[inline]
pub(crate) fn short_decimal(text: &[u8], at: usize, precision: u8, scale: u8) -> Option<(i64, usize)> {
    let (_, end) = parse(text, at)?;
    let (mut digits, mut places) = (0_i64, None);
    for byte in &text[at + usize::from(text[at] == b'-')..end] {
        match byte {
            b'.' => places = Some(0_u8),
            b'0'..=b'9' if digits < i64::MAX / 16 && places < Some(MAX_DIGITS) => {
                (digits, places) = (digits * 10 + i64::from(byte - b'0'), places.map(|places| places + 1))
            }
            _ => return None,
        }
    }
    let digits = Decimal(digits.into(), places.unwrap_or(0)).rescaled(precision, scale)?;
    Some((i64::try_from(if text[at] == b'-' { -digits } else { digits }).ok()?, end))
}
