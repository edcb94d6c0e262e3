//! A metric's value. Integers and decimals stay exact for as long as they meet no float.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Number {
    Int(i128),
    Float(#[serde(with = "bits")] f64),
    /// Its digits, and how many of them are after the point.
    Decimal(i128, u8),
}

impl Number {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let float = || text.parse().ok().filter(|value: &f64| value.is_finite()).map(Self::Float);
        let decimal = || {
            let (whole, fraction) = text
                .split_once('.')
                .filter(|(_, fraction)| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
            Some(Self::exact([whole, fraction].concat().parse().ok()?, fraction.len().try_into().ok()?))
        };
        text.parse().ok().map(Self::Int).or_else(decimal).or_else(float)
    }

    /// Creates a number from its digits and its scale, the count of digits after the point.
    pub(crate) fn exact(digits: i128, scale: u8) -> Self {
        match scale {
            0 => Self::Int(digits),
            _ if digits % 10 == 0 => Self::exact(digits / 10, scale - 1),
            _ => Self::Decimal(digits, scale),
        }
    }

    fn digits(self) -> Option<(i128, u8)> {
        match self {
            Self::Int(digits) => Some((digits, 0)),
            Self::Decimal(digits, scale) => Some((digits, scale)),
            Self::Float(_) => None,
        }
    }

    /// Returns the digits of both numbers at a common scale, and that scale.
    fn aligned(self, other: Self) -> Option<(i128, i128, u8)> {
        let ((a, a_scale), (b, b_scale)) = (self.digits()?, other.digits()?);
        let scale = a_scale.max(b_scale);
        let shifted = |digits: i128, own: u8| digits.checked_mul(10_i128.checked_pow((scale - own).into())?);
        Some((shifted(a, a_scale)?, shifted(b, b_scale)?, scale))
    }

    pub(crate) fn as_float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
            // Both operands are exact, so the quotient is correctly rounded.
            Self::Decimal(digits, scale @ ..=18) if digits.unsigned_abs() < 1 << 53 => {
                digits as f64 / 10_i64.pow(scale.into()) as f64
            }
            Self::Decimal(digits, scale) => format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let exact = self.aligned(other).and_then(|(a, b, scale)| Some(Self::exact(a.checked_add(b)?, scale)));
        exact.unwrap_or_else(|| Self::Float(self.as_float() + other.as_float()))
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        self.plus(other.times(Self::Int(-1)))
    }

    pub(crate) fn times(self, other: Self) -> Self {
        let both = self.digits().zip(other.digits());
        let exact = both.and_then(|((a, a_scale), (b, b_scale))| {
            Some(Self::exact(a.checked_mul(b)?, a_scale.checked_add(b_scale)?))
        });
        exact.unwrap_or_else(|| Self::Float(self.as_float() * other.as_float()))
    }

    /// Divides. `None` when dividing by zero.
    pub(crate) fn over(self, divisor: Self) -> Option<Self> {
        (divisor.as_float() != 0.0).then(|| Self::Float(self.as_float() / divisor.as_float()))
    }

    /// `None` for an infinity, which JSON cannot hold.
    pub(crate) fn to_json(self) -> Option<serde_json::Number> {
        let exact = if let Self::Int(value) = self { serde_json::Number::from_i128(value) } else { None };
        exact.or_else(|| serde_json::Number::from_f64(self.as_float()))
    }
}

impl From<u64> for Number {
    fn from(count: u64) -> Self {
        Self::Int(count.into())
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match self.aligned(*other) {
            Some((a, b, _)) => a.partial_cmp(&b),
            _ => self.as_float().partial_cmp(&other.as_float()),
        }
    }
}

/// Stores a float as its bits, so that infinities survive.
pub(crate) mod bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}
