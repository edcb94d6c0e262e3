//! One value of an event, with as much of a type as its format has.

use std::borrow::Cow;
use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;

use crate::{Members, Time, time};

/// A value on its way to a column. It borrows from its event where it can.
#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float, which need not be finite.
    Float(f64),
    /// Its digits, and then the precision and the scale of its type.
    Decimal(i128, u8, u8),
    /// Text that its format says is text.
    Text(Cow<'a, str>),
    /// Text that may spell a time, from a format that has no type for times.
    Quoted(Cow<'a, str>),
    /// Text that may spell anything, from a format that has no types.
    Untyped(Cow<'a, str>),
    /// Text that its reader knows is not of its column's type, whatever it may spell.
    Stray(Cow<'a, str>),
    /// Bytes.
    Binary(Cow<'a, [u8]>),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970.
    Timestamp(i64),
    /// The time in a line's header.
    Time(Time<'a>),
    /// Valid JSON that has not been looked into, and so keeps its spelling.
    Json(&'a str),
    /// An array.
    List(Vec<Value<'a>>),
    /// An object.
    Object(Members<'a>),
    /// An object whose keys are data, according to its format.
    Map(Members<'a>),
}

/// What kind of value a scalar was, before it was formatted as text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A number or a boolean.
    Literal,
    /// Text with no type.
    Untyped,
    /// Text, or what JSON would write as text.
    Text,
}

/// How JSON holds a decimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decimals {
    /// As a string, whose digits no reader rounds.
    Text,
    /// As a number with all its digits.
    Number,
}

impl<'a> Value<'a> {
    /// Whether it is null.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::Json("null"))
    }

    /// Whether it is an array or an object.
    #[inline]
    pub fn is_container(&self) -> bool {
        match self {
            Self::Json(json) => json.starts_with(['{', '[']),
            _ => matches!(self, Self::List(_) | Self::Object(_) | Self::Map(_)),
        }
    }

    /// An array or an object of JSON, with one level parsed. `None` for any other value.
    pub fn opened(&self) -> Option<Self> {
        match self {
            Self::Json(json) if json.starts_with('{') => {
                Some(Members::parse(json).map_or(Self::Null, Self::Object))
            }
            Self::Json(json) if json.starts_with('[') => {
                let items: Vec<&'a RawValue> = serde_json::from_str(json).unwrap_or_default();
                Some(Self::List(items.into_iter().map(|item| Self::Json(item.get())).collect()))
            }
            _ => None,
        }
    }

    /// A scalar as text, which may be put in `room`. `None` for a null, an array and an object.
    #[inline]
    pub fn spell<'b>(&'b self, room: &'b mut String) -> Option<(&'b str, Source)> {
        match self {
            Self::Text(text) | Self::Quoted(text) | Self::Stray(text) => Some((text, Source::Text)),
            Self::Untyped(text) => Some((text, Source::Untyped)),
            Self::Json(json) => match json.as_bytes().first()? {
                b'n' | b'{' | b'[' => None,
                b'"' if memchr::memchr(b'\\', json.as_bytes()).is_none() => {
                    Some((&json[1..json.len() - 1], Source::Text))
                }
                b'"' => {
                    *room = serde_json::from_str(json).ok()?;
                    Some((room, Source::Text))
                }
                _ => Some((json, Source::Literal)),
            },
            _ => self.spell_typed(room).map(|source| (room.as_str(), source)),
        }
    }

    fn spell_typed(&self, room: &mut String) -> Option<Source> {
        room.clear();
        match self {
            Self::Bool(truth) => _ = write!(room, "{truth}"),
            Self::Int(number) => _ = write!(room, "{number}"),
            Self::Float(number) if number.is_finite() => {
                _ = write!(room, "{}", serde_json::Value::from(*number))
            }
            Self::Float(number) => _ = write!(room, "{number}"),
            Self::Decimal(digits, _, scale) => {
                let (sign, scale) = (if *digits < 0 { "-" } else { "" }, usize::from(*scale));
                _ = write!(room, "{sign}{:0width$}", digits.unsigned_abs(), width = scale + 1);
                if scale > 0 {
                    room.insert(room.len() - scale, '.');
                }
            }
            Self::Binary(bytes) => BASE64_STANDARD.encode_string(bytes, room),
            Self::Date(days) => time::write_date(*days, room),
            Self::Timestamp(micros) => time::write(*micros, room),
            Self::Time(time) => time.write(room),
            _ => return None,
        }
        Some(match self {
            Self::Float(number) if !number.is_finite() => Source::Text,
            Self::Bool(_) | Self::Int(_) | Self::Float(_) | Self::Decimal(..) => Source::Literal,
            _ => Source::Text,
        })
    }

    /// Appends it as JSON with no white space, so that the same value is the same text however it was laid out.
    pub fn write_json(&self, decimals: Decimals, out: &mut Vec<u8>) {
        match self {
            Self::Json(json) => write_compact(json, out),
            Self::Object(members) | Self::Map(members) => members.write_json(decimals, out),
            Self::List(items) => {
                out.push(b'[');
                for (at, item) in items.iter().enumerate() {
                    out.extend((at > 0).then_some(b','));
                    item.write_json(decimals, out);
                }
                out.push(b']');
            }
            _ => match self.spell(&mut String::new()) {
                None => out.extend_from_slice(b"null"),
                Some((text, source)) => {
                    let is_bare = match source {
                        Source::Literal => decimals == Decimals::Number || !matches!(self, Self::Decimal(..)),
                        Source::Untyped => is_same_as_number(text) || matches!(text, "true" | "false"),
                        Source::Text => false,
                    };
                    if is_bare {
                        out.extend_from_slice(text.as_bytes())
                    } else {
                        _ = serde_json::to_writer(out, text)
                    }
                }
            },
        }
    }

    /// The same value with nothing borrowed. JSON is parsed for that, and a header's time is spelled.
    pub fn into_owned(self) -> Value<'static> {
        let owned = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
            Self::Decimal(digits, precision, scale) => Value::Decimal(digits, precision, scale),
            Self::Text(text) => Value::Text(owned(text)),
            Self::Quoted(text) => Value::Quoted(owned(text)),
            Self::Untyped(text) => Value::Untyped(owned(text)),
            Self::Stray(text) => Value::Stray(owned(text)),
            Self::Binary(bytes) => Value::Binary(bytes.into_owned().into()),
            Self::Date(days) => Value::Date(days),
            Self::Timestamp(micros) => Value::Timestamp(micros),
            Self::Time(_) => self
                .spell(&mut String::new())
                .map_or(Value::Null, |(text, _)| Value::Quoted(owned(text.into()))),
            Self::Json(json) => {
                serde_json::from_str::<serde_json::Value>(json).map_or(Value::Null, Value::from)
            }
            Self::List(items) => Value::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Object(members) => Value::Object(members.into_owned()),
            Self::Map(members) => Value::Map(members.into_owned()),
        }
    }

    /// Its approximate size as JSON.
    pub fn weight(&self) -> usize {
        match self {
            Self::Text(text) | Self::Quoted(text) | Self::Untyped(text) | Self::Stray(text) => text.len() + 3,
            Self::Json(json) => json.len(),
            Self::Binary(bytes) => bytes.len() * 4 / 3 + 3,
            Self::List(items) => 2 + items.iter().map(Self::weight).sum::<usize>(),
            Self::Object(members) | Self::Map(members) => members.weight(),
            _ => 5,
        }
    }
}

impl From<serde_json::Value> for Value<'_> {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(truth) => Self::Bool(truth),
            Json::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(int), _) => Self::Int(int),
                (_, Some(large)) => Self::Decimal(large.into(), 20, 0),
                _ => Self::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::String(text) => Self::Text(text.into()),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Json::Object(members) => Self::Object(Members(
                members.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            )),
        }
    }
}

fn write_compact(json: &str, out: &mut Vec<u8>) {
    let (mut is_quoted, mut is_escaped) = (false, false);
    out.extend(json.bytes().filter(|byte| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_quoted || *byte > b' '
    }));
}

/// Whether text is digits, perhaps with a sign and a fraction, and with no leading zero.
pub fn is_plain_number(text: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let point = unsigned.bytes().position(|byte| !byte.is_ascii_digit());
    let (whole, fraction) = unsigned.split_at(point.unwrap_or(unsigned.len()));
    text.len() <= 20
        && (whole == "0" || (!whole.is_empty() && !whole.starts_with('0')))
        && (fraction.is_empty() || fraction.strip_prefix('.').is_some_and(is_digits))
}

/// Whether text is a number that would be written back the same, as `1.10`, `007` and `12E2` would not.
pub fn is_same_as_number(text: &str) -> bool {
    let has_needless_zero = text.ends_with('0') && !text.ends_with(".0") && text.contains('.');
    is_plain_number(text) && !has_needless_zero && text != "-0"
}
