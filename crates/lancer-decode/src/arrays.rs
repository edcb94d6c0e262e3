//! Converting Arrow values to event values, for Parquet files and the results of `set`; and Arrow values to JSON.

use std::sync::Arc;

use arrow::array::{Array, ArrayAccessor, AsArray, GenericListArray, OffsetSizeTrait};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use lancer_formats::{Decimals, Members, Value, time};
use lancer_model::{ITEM, KnownType, MAX_DIGITS, Type};

/// Gives the value in a row.
pub(crate) type Values<'a> = Box<dyn Fn(usize) -> Value<'a> + 'a>;

/// The type of column that holds Arrow's scalars of a type.
pub(crate) fn scalar_type(kind: &DataType) -> Option<Type> {
    Some(match kind {
        DataType::Boolean => Type::Bool,
        DataType::UInt64 => Type::Decimal(20, 0),
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => match u8::try_from(*scale) {
            Ok(scale) if *precision <= MAX_DIGITS => Type::Decimal(*precision, scale),
            _ => Type::String,
        },
        _ if kind.is_integer() => Type::Int,
        _ if kind.is_floating() => Type::Float,
        DataType::Date32 | DataType::Date64 => Type::Date,
        DataType::Timestamp(..) => Type::Timestamp,
        // Sixteen bytes are a UUID.
        DataType::FixedSizeBinary(16) => Type::String,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            Type::Binary
        }
        DataType::Dictionary(_, values) => return scalar_type(values),
        _ if kind.is_nested() || kind.is_null() => return None,
        _ => Type::String,
    })
}

/// Returns the key paths and column types of some Arrow fields, matching the values that [`values_of`] gives.
pub fn known_types<'a>(fields: impl IntoIterator<Item = &'a FieldRef>) -> Vec<KnownType> {
    fn add(keys: Vec<String>, kind: &DataType, all: &mut Vec<KnownType>) {
        let (own, inside): (_, Vec<(&str, &DataType)>) = match kind {
            DataType::Struct(members) => (
                Type::Struct,
                members.iter().map(|field| (field.name().as_str(), field.data_type())).collect(),
            ),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                (Type::List, vec![(ITEM, item.data_type())])
            }
            DataType::Map(entry, _) => match entry.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => (Type::Map, vec![(ITEM, pair[1].data_type())]),
                _ => return,
            },
            _ => return all.extend(scalar_type(kind).map(|kind| (keys, kind))),
        };
        all.push((keys.clone(), own));
        inside.into_iter().for_each(|(key, kind)| add([&keys[..], &[key.to_owned()]].concat(), kind, all));
    }
    let mut all = Vec::new();
    fields.into_iter().for_each(|field| add(vec![field.name().clone()], field.data_type(), &mut all));
    all
}

/// Gives the value in each row of an array. An object has no members that are null.
pub fn values_of<'a>(array: &'a dyn Array) -> Values<'a> {
    let (nulls, value_of) = (array.logical_nulls(), unchecked(array));
    match nulls.filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => Box::new(move |row| if nulls.is_null(row) { Value::Null } else { value_of(row) }),
        None => value_of,
    }
}

fn each<'a, A: ArrayAccessor + 'a>(array: A, convert: impl Fn(A::Item) -> Value<'a> + 'a) -> Values<'a> {
    Box::new(move |row| convert(array.value(row)))
}

fn integers<'a, T: ArrowPrimitiveType<Native: Into<i64>>>(array: &'a dyn Array) -> Values<'a> {
    each(array.as_primitive::<T>(), |number| Value::Int(number.into()))
}

fn lists<'a, O: OffsetSizeTrait>(array: &'a GenericListArray<O>) -> Values<'a> {
    let (item_of, ends) = (values_of(array.values()), array.value_offsets());
    Box::new(move |row| Value::List((ends[row].as_usize()..ends[row + 1].as_usize()).map(&item_of).collect()))
}

/// Converts nanoseconds since 1970. A time with no zone stays text, to be read in its stream's zone; so does a time with
/// nanoseconds.
pub(crate) fn instant(nanos: i128, has_zone: bool) -> Value<'static> {
    match time::civil(nanos) {
        Some(_) if has_zone && nanos % 1000 == 0 => Value::Timestamp((nanos / 1000) as i64),
        Some(clock) => Value::Quoted(format!("{clock}{}", if has_zone { "Z" } else { "" }).into()),
        None => Value::Text(format!("{nanos} ns after 1970").into()),
    }
}

fn times<'a, T: ArrowTimestampType>(array: &'a dyn Array, unit_ns: i128, has_zone: bool) -> Values<'a> {
    each(array.as_primitive::<T>(), move |count| instant(i128::from(count) * unit_ns, has_zone))
}

fn unchecked<'a>(array: &'a dyn Array) -> Values<'a> {
    let (text, bytes) =
        (|text: &'a str| Value::Text(text.into()), |bytes: &'a [u8]| Value::Binary(bytes.into()));
    // A short float is converted by its decimal spelling, and not by its bits.
    let short_float = |number: &dyn ToString| Value::Float(number.to_string().parse().unwrap_or(f64::NAN));
    match (array.data_type(), scalar_type(array.data_type())) {
        (DataType::Null, _) => Box::new(|_| Value::Null),
        (DataType::Boolean, _) => each(array.as_boolean(), Value::Bool),
        (DataType::Int8, _) => integers::<Int8Type>(array),
        (DataType::Int16, _) => integers::<Int16Type>(array),
        (DataType::Int32, _) => integers::<Int32Type>(array),
        (DataType::Int64, _) => integers::<Int64Type>(array),
        (DataType::UInt8, _) => integers::<UInt8Type>(array),
        (DataType::UInt16, _) => integers::<UInt16Type>(array),
        (DataType::UInt32, _) => integers::<UInt32Type>(array),
        (DataType::UInt64, _) => each(array.as_primitive::<UInt64Type>(), |number| {
            i64::try_from(number).map_or(Value::Decimal(number.into(), 20, 0), Value::Int)
        }),
        (DataType::Float16, _) => {
            each(array.as_primitive::<Float16Type>(), move |number| short_float(&number))
        }
        (DataType::Float32, _) => {
            each(array.as_primitive::<Float32Type>(), move |number| short_float(&number))
        }
        (DataType::Float64, _) => each(array.as_primitive::<Float64Type>(), Value::Float),
        (DataType::Decimal32(..), Some(Type::Decimal(p, s))) => {
            each(array.as_primitive::<Decimal32Type>(), move |digits| Value::Decimal(digits.into(), p, s))
        }
        (DataType::Decimal64(..), Some(Type::Decimal(p, s))) => {
            each(array.as_primitive::<Decimal64Type>(), move |digits| Value::Decimal(digits.into(), p, s))
        }
        (DataType::Decimal128(..), Some(Type::Decimal(p, s))) => {
            each(array.as_primitive::<Decimal128Type>(), move |digits| Value::Decimal(digits, p, s))
        }
        (DataType::Decimal256(..), Some(Type::Decimal(p, s))) => {
            each(array.as_primitive::<Decimal256Type>(), move |digits| Value::Decimal(digits.as_i128(), p, s))
        }
        (DataType::Utf8, _) => each(array.as_string::<i32>(), text),
        (DataType::LargeUtf8, _) => each(array.as_string::<i64>(), text),
        (DataType::Utf8View, _) => each(array.as_string_view(), text),
        (DataType::Binary, _) => each(array.as_binary::<i32>(), bytes),
        (DataType::LargeBinary, _) => each(array.as_binary::<i64>(), bytes),
        (DataType::BinaryView, _) => each(array.as_binary_view(), bytes),
        (DataType::FixedSizeBinary(16), _) => each(array.as_fixed_size_binary(), |id| {
            Value::Text(apache_avro::Uuid::from_slice(id).unwrap_or_default().to_string().into())
        }),
        (DataType::FixedSizeBinary(_), _) => each(array.as_fixed_size_binary(), bytes),
        (DataType::Date32, _) => each(array.as_primitive::<Date32Type>(), Value::Date),
        (DataType::Date64, _) => {
            each(array.as_primitive::<Date64Type>(), |ms| Value::Date(ms.div_euclid(86_400_000) as i32))
        }
        (DataType::Timestamp(unit, zone), _) => match unit {
            TimeUnit::Second => times::<TimestampSecondType>(array, 1_000_000_000, zone.is_some()),
            TimeUnit::Millisecond => times::<TimestampMillisecondType>(array, 1_000_000, zone.is_some()),
            TimeUnit::Microsecond => times::<TimestampMicrosecondType>(array, 1000, zone.is_some()),
            TimeUnit::Nanosecond => times::<TimestampNanosecondType>(array, 1, zone.is_some()),
        },
        (DataType::Dictionary(..), _) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            let (keys, value_of) = (dictionary.normalized_keys(), values_of(dictionary.values()));
            Box::new(move |row| value_of(keys[row]))
        }
        (DataType::List(_), _) => lists(array.as_list::<i32>()),
        (DataType::LargeList(_), _) => lists(array.as_list::<i64>()),
        (DataType::FixedSizeList(_, len), _) => {
            let (item_of, len) = (values_of(array.as_fixed_size_list().values()), *len as usize);
            Box::new(move |row| Value::List((row * len..(row + 1) * len).map(&item_of).collect()))
        }
        (DataType::Struct(fields), _) => {
            let members = Vec::from_iter(
                fields
                    .iter()
                    .zip(array.as_struct().columns())
                    .map(|(field, values)| (field.name(), values_of(values))),
            );
            Box::new(move |row| {
                let members = members.iter().map(|(name, value_of)| (name.as_str().into(), value_of(row)));
                Value::Object(Members(members.filter(|(_, value)| !value.is_null()).collect()))
            })
        }
        (DataType::Map(..), _) => {
            let map = array.as_map();
            let (key_of, value_of, ends) =
                (values_of(map.keys()), values_of(map.values()), map.value_offsets());
            Box::new(move |row| {
                let entries =
                    (ends[row] as usize..ends[row + 1] as usize).map(|at| (as_key(key_of(at)), value_of(at)));
                Value::Map(Members(entries.collect()))
            })
        }
        _ => match ArrayFormatter::try_new(array, &FormatOptions::new()) {
            Ok(formatter) => Box::new(move |row| Value::Text(formatter.value(row).to_string().into())),
            Err(_) => Box::new(|_| Value::Null),
        },
    }
}

/// A map's key of any type, as text.
fn as_key(key: Value<'_>) -> std::borrow::Cow<'_, str> {
    if let Value::Text(text) = key {
        return text;
    }
    let as_json = || {
        let mut json = Vec::new();
        key.write_json(Decimals::Number, &mut json);
        String::from_utf8_lossy(&json).into_owned()
    };
    key.spell(&mut String::new()).map_or_else(as_json, |(text, _)| text.to_owned()).into()
}

/// How rows are written as JSON: with bytes in Base64, as events have them.
pub fn json_options() -> EncoderOptions {
    EncoderOptions::default().with_encoder_factory(Arc::new(Base64))
}

#[derive(Debug)]
struct Base64;

struct Spelled<'a>(Values<'a>);

impl EncoderFactory for Base64 {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        values: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder = || NullableEncoder::new(Box::new(Spelled(unchecked(values))), values.logical_nulls());
        Ok((scalar_type(values.data_type()) == Some(Type::Binary)).then(encoder))
    }
}

impl Encoder for Spelled<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row).write_json(Decimals::Number, out);
    }
}
