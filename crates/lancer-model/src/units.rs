//! Lengths of time and amounts of data, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// Implements serde for a type through its `FromStr` and `Display`. Given an example, it also implements a schema.
macro_rules! serde_as_text {
    ($name:ident, $example:literal) => {
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                utoipa::openapi::ObjectBuilder::new()
                    .schema_type(utoipa::openapi::Type::String)
                    .examples([$example])
                    .into()
            }
        }

        impl utoipa::ToSchema for $name {}

        serde_as_text!($name);
    };
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any($crate::units::FromText(std::marker::PhantomData))
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Parses inside the visitor, where the YAML reader still knows the position to blame.
pub(crate) struct FromText<T>(pub(crate) std::marker::PhantomData<T>);

impl<T: FromStr<Err = String>> serde::de::Visitor<'_> for FromText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// A length of time, such as `500ms`, `1m` or `1h30m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Period {
    ms: u64,
}

const PERIOD_UNITS: [(&str, u64); 6] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1), ("w", 604_800_000)];

impl Period {
    /// Twenty-four hours, or a calendar day where windows are cut.
    pub const DAY: Self = Self::seconds(86_400);
    const MAX: Self = Self::seconds(36_500 * 86_400);

    /// Creates a period from a number of seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self { ms: seconds * 1000 }
    }

    /// The length in milliseconds.
    pub const fn ms(self) -> i64 {
        self.ms as i64
    }
}

impl From<Period> for Duration {
    fn from(period: Period) -> Self {
        Self::from_millis(period.ms)
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ms = sum_of_units(text, &PERIOD_UNITS).filter(|ms| *ms <= Self::MAX.ms);
        let help = || format!("`{text}` is not a length of time: write it like 500ms, 30s, 5m, 1h or 7d");
        ms.map(|ms| Self { ms }).ok_or_else(help)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in_units(f, self.ms, &PERIOD_UNITS, "0s")
    }
}

serde_as_text!(Period, "1m30s");

/// An amount of data, such as `512MiB` or `10GB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size {
    /// The amount in bytes.
    pub bytes: u64,
}

const SIZE_UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("KB", 1000),
    ("B", 1),
];

impl Size {
    /// Creates a size from a number of mebibytes.
    pub const fn mib(mib: u64) -> Self {
        Self { bytes: mib << 20 }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let help = || format!("`{text}` is not a size: write it like 512MiB or 10GB");
        sum_of_units(text, &SIZE_UNITS).map(|bytes| Self { bytes }).ok_or_else(help)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in_units(f, self.bytes, &SIZE_UNITS, "0B")
    }
}

serde_as_text!(Size, "512MiB");

/// Reads one or more numbers, each with its unit. Zero needs none.
fn sum_of_units(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.trim();
    if rest == "0" {
        return Some(0);
    }
    let mut sum = 0_u64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        // A capital M is as likely to mean months as minutes.
        let unit = unit.trim();
        let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit) && unit != "M")?;
        sum = sum.checked_add((number.parse::<f64>().ok()? * *scale as f64).round() as u64)?;
        rest = tail;
        if rest.is_empty() {
            return Some(sum);
        }
    }
}

fn write_in_units(f: &mut fmt::Formatter<'_>, amount: u64, units: &[(&str, u64)], zero: &str) -> fmt::Result {
    match units.iter().find(|(_, scale)| amount.is_multiple_of(*scale)) {
        Some((name, scale)) if amount > 0 => write!(f, "{}{name}", amount / scale),
        _ => f.write_str(zero),
    }
}
