//! What becomes of a scalar in a column of some type.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_formats::{Source, Value, is_plain_number, is_same_as_number, time};
use lancer_model::Type;

use crate::number::{self, MAX_EXACT, Number};

pub(crate) enum Fit<'a> {
    /// It converts without loss, to these bits.
    Word(u64),
    /// These bits have the value's meaning, but its text cannot be recovered from them. So it goes to `_extra` too.
    Near(u64),
    /// It converts without loss, to the digits of a decimal.
    Digits(i128),
    Bytes(Cow<'a, [u8]>),
    /// Its text is the column's text.
    AsWritten,
    /// The column must hold numbers of this type too.
    Widen(Type),
    /// The `int` column must promise never to become `float`, which would round this value.
    Pin,
    WrongType,
}

/// Fits a value that already has its column's type. Any other value is formatted as text, and given to [`fit`].
#[inline]
pub(super) fn typed<'a>(
    kind: Type,
    is_pinned: bool,
    value: &'a Value<'_>,
    clock: &mut time::Reader,
) -> Option<Fit<'a>> {
    Some(match (kind, value) {
        (Type::Json, _) => Fit::AsWritten,
        (_, Value::Stray(_)) => Fit::WrongType,
        (Type::Int, Value::Int(int)) if is_pinned || int.unsigned_abs() <= MAX_EXACT => {
            Fit::Word(*int as u64)
        }
        (Type::Float, Value::Float(float)) if float.is_finite() => Fit::Word(float.to_bits()),
        (Type::Bool, Value::Bool(truth)) => Fit::Word((*truth).into()),
        (Type::Timestamp, Value::Timestamp(micros)) => Fit::Word(*micros as u64),
        (Type::Timestamp, Value::Time(time)) if is_pinned => Fit::Word(clock.of_header(time)? as u64),
        (Type::Date, Value::Date(days)) => Fit::Word(i64::from(*days) as u64),
        (Type::Binary, Value::Binary(bytes)) => Fit::Bytes(Cow::Borrowed(bytes)),
        (Type::Decimal(precision, scale), Value::Decimal(digits, _, own))
            if scale == *own && digits.unsigned_abs() < 10_u128.pow(precision.into()) =>
        {
            Fit::Digits(*digits)
        }
        _ => return None,
    })
}

/// Fits a scalar by its text. A column that `is_pinned` says what its values mean, so their spelling need not be kept.
#[inline]
pub(crate) fn fit(
    kind: Type,
    is_pinned: bool,
    text: &str,
    source: Source,
    clock: &mut time::Reader,
) -> Fit<'static> {
    let bytes = text.as_bytes();
    let number = || number::whole(text);
    let may_widen =
        || !is_pinned && (source == Source::Literal || (source == Source::Untyped && is_plain_number(text)));
    let word = |word| {
        if is_pinned || source == Source::Literal || is_same_as_number(text) {
            Fit::Word(word)
        } else {
            Fit::Near(word)
        }
    };
    match kind {
        Type::Int => match number() {
            Some(Number::Int(value)) if value.unsigned_abs() > MAX_EXACT && !is_pinned => Fit::Pin,
            Some(Number::Int(value)) => Fit::Word(value as u64),
            Some(Number::Float(_) | Number::Rounded(_)) if may_widen() => Fit::Widen(Type::Float),
            Some(Number::Float(value)) if value.fract() == 0.0 && value.abs() < MAX_EXACT as f64 => {
                word(value as i64 as u64)
            }
            _ => Fit::WrongType,
        },
        Type::Float => match number() {
            Some(Number::Int(value)) if value.unsigned_abs() <= MAX_EXACT => {
                Fit::Word((value as f64).to_bits())
            }
            Some(Number::Float(value)) => word(value.to_bits()),
            Some(Number::Rounded(value)) => Fit::Near(value.to_bits()),
            _ => Fit::WrongType,
        },
        Type::Decimal(precision, scale) => match number::decimal(text) {
            Some(own) => match own.rescaled(precision, scale) {
                Some(digits) => Fit::Digits(digits),
                None if may_widen() => Fit::Widen(own.kind()),
                None => Fit::WrongType,
            },
            None if may_widen() && number().is_some() => Fit::Widen(Type::Float),
            None => Fit::WrongType,
        },
        Type::Bool if text.eq_ignore_ascii_case("true") => Fit::Word(1),
        Type::Bool if text.eq_ignore_ascii_case("false") => Fit::Word(0),
        Type::Timestamp if is_pinned || number().is_none() => match clock.parse(bytes) {
            Some(micros) if time::is_exact(bytes) || (is_pinned && !time::is_finer_than_micros(bytes)) => {
                Fit::Word(micros as u64)
            }
            Some(micros) => Fit::Near(micros as u64),
            None => Fit::WrongType,
        },
        Type::Date => {
            time::parse_date(bytes).map_or(Fit::WrongType, |days| Fit::Word(i64::from(days) as u64))
        }
        Type::Binary if source != Source::Literal => {
            BASE64_STANDARD.decode(text).map_or(Fit::WrongType, |bytes| Fit::Bytes(bytes.into()))
        }
        Type::String | Type::Json => Fit::AsWritten,
        _ => Fit::WrongType,
    }
}
