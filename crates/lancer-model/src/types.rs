//! What a column holds, and how that is written in a spec.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use crate::suggest;
use crate::units::{FromText, serde_as_text};

/// The most digits of a decimal, which is what Parquet's readers take.
pub const MAX_DIGITS: u8 = 38;

/// A column's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Type {
    /// A signed 64-bit integer.
    Int,
    /// A 64-bit float.
    Float,
    /// An exact number, with its precision (all digits) and scale (digits after the point).
    Decimal(u8, u8),
    /// True or false.
    Bool,
    /// Text.
    String,
    /// Bytes.
    Binary,
    /// A day.
    Date,
    /// An instant, to the microsecond.
    Timestamp,
    /// Any value, as JSON text.
    Json,
    /// An object, whose members are columns.
    Struct,
    /// An array. Its one column inside holds the items.
    List,
    /// An object whose keys are data. Its one column inside holds the values.
    Map,
}

/// The first name of each type is the one that is printed.
const NAMES: [(&str, Type); 14] = [
    ("int", Type::Int),
    ("float", Type::Float),
    ("bool", Type::Bool),
    ("string", Type::String),
    ("binary", Type::Binary),
    ("date", Type::Date),
    ("timestamp", Type::Timestamp),
    ("json", Type::Json),
    ("struct", Type::Struct),
    ("list", Type::List),
    ("map", Type::Map),
    ("integer", Type::Int),
    ("double", Type::Float),
    ("boolean", Type::Bool),
];

impl Type {
    /// Whether it has columns inside.
    pub fn is_container(self) -> bool {
        matches!(self, Self::Struct | Self::List | Self::Map)
    }

    /// The type of number that holds those of both types, if both are numbers.
    pub fn widened(self, other: Self) -> Option<Self> {
        let digits = |kind| match kind {
            Self::Int => Some((19, 0)),
            Self::Decimal(precision, scale) => Some((precision - scale, scale)),
            _ => None,
        };
        match (self, other, digits(self).zip(digits(other))) {
            (Self::Int, Self::Int, _) => Some(Self::Int),
            (.., Some(((a, a_scale), (b, b_scale)))) if a.max(b) + a_scale.max(b_scale) <= MAX_DIGITS => {
                Some(Self::Decimal(a.max(b) + a_scale.max(b_scale), a_scale.max(b_scale)))
            }
            (Self::Int | Self::Float | Self::Decimal(..), Self::Int | Self::Float | Self::Decimal(..), _) => {
                Some(Self::Float)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => f.pad(&format!("decimal({precision},{scale})")),
            _ => f.pad(NAMES.iter().find(|(_, kind)| kind == self).map_or("", |(name, _)| name)),
        }
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        if let Some(rest) = name.strip_prefix("decimal") {
            let read = || {
                let inside = rest.trim().strip_prefix('(')?.strip_suffix(')')?;
                let (precision, scale) = inside.split_once([',', ' ']).unwrap_or((inside, "0"));
                let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
                ((1..=MAX_DIGITS).contains(&precision) && scale <= precision)
                    .then_some(Self::Decimal(precision, scale))
            };
            return read().ok_or_else(|| {
                format!("a decimal needs a precision of 1 to {MAX_DIGITS} digits and a scale no larger than that, as in decimal(12,2)")
            });
        }
        NAMES.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind).ok_or_else(|| {
            let hint = Some(suggest(&name, NAMES.map(|(name, _)| name))).filter(|hint| !hint.is_empty());
            let all =
                "; use int, float, decimal(P,S), bool, string, binary, date, timestamp, json, list or map";
            format!("unknown type `{text}`{}", hint.as_deref().unwrap_or(all))
        })
    }
}

serde_as_text!(Type, "decimal(12,2)");

/// Blanks the comma of each `decimal(12,2)` in YAML, since it would end the value inside `{…}`. No byte moves.
pub(crate) fn without_decimal_commas(yaml: &str) -> String {
    let mut mended = yaml.to_owned();
    for (at, name) in yaml.to_ascii_lowercase().match_indices("decimal(") {
        let (before, digits) = (&yaml[..at], at + name.len());
        let comma = digits + yaml[digits..].bytes().take_while(u8::is_ascii_digit).count();
        if [": ", "list<", "map<"].iter().any(|start| before.ends_with(start))
            && yaml[comma..].starts_with(',')
        {
            mended.replace_range(comma..=comma, " ");
        }
    }
    mended
}

/// Reads a spec's `schema`, in which `tags: list<string>` stands for `tags: list` and `tags[]: string`.
pub(crate) fn declarations<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Type>, D::Error> {
    /// Nested types, from the outermost to the innermost.
    struct Nested(Vec<Type>);

    impl<'de> Deserialize<'de> for Nested {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_any(FromText(std::marker::PhantomData))
        }
    }

    impl FromStr for Nested {
        type Err = String;

        fn from_str(text: &str) -> Result<Self, String> {
            let kinds =
                text.trim_end_matches('>').split('<').map(str::parse).collect::<Result<Vec<Type>, _>>()?;
            match kinds[..kinds.len() - 1].iter().all(|outer| matches!(outer, Type::List | Type::Map)) {
                true => Ok(Self(kinds)),
                false => Err("only a list or a map has a type inside it, as in list<string>".into()),
            }
        }
    }

    let spread = |(path, Nested(kinds)): (String, Nested)| {
        kinds
            .into_iter()
            .enumerate()
            .map(move |(depth, kind)| (path.clone() + &crate::ITEM.repeat(depth), kind))
    };
    Ok(BTreeMap::<String, Nested>::deserialize(from)?.into_iter().flat_map(spread).collect())
}
