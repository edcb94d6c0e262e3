//! Converting Avro values to event values. The schema is walked alongside, because only it has a decimal's scale.

use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value as Datum;
use apache_avro::{BigDecimal, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::SignedDuration;
use jiff::civil::Time;
use lancer_formats::{Members, Value};
use lancer_model::{ITEM, KnownType, MAX_COLUMNS, MAX_DIGITS, Type};

use crate::arrays::instant;

fn own_schema<'a>(shape: &'a ResolvedSchema<'_>) -> &'a Schema {
    shape.get_schemata().last().copied().unwrap_or(&Schema::Null)
}

/// Resolves a reference to a named schema.
pub(super) fn named<'a>(schema: &'a Schema, names: &NamesRef<'a>) -> &'a Schema {
    match schema {
        Schema::Ref { name } => names.get(name).copied().unwrap_or(&Schema::Null),
        _ => schema,
    }
}

pub(super) fn record(datum: Datum, shape: &ResolvedSchema<'_>) -> Result<Members<'static>, String> {
    match value(datum, own_schema(shape), shape.get_names()) {
        Value::Object(fields) => Ok(fields),
        _ => Err("it is not an Avro record".into()),
    }
}

pub(super) fn value(datum: Datum, schema: &Schema, names: &NamesRef<'_>) -> Value<'static> {
    let time = |count: i64, unit_ns: i128, has_zone| instant(i128::from(count) * unit_ns, has_zone);
    let clock = |micros| {
        let time = Time::midnight().checked_add(SignedDuration::from_micros(micros));
        time.map_or(Value::Int(micros), |time| Value::Text(time.to_string().into()))
    };
    match (datum, named(schema, names)) {
        (Datum::Union(at, datum), Schema::Union(union)) => {
            value(*datum, union.variants().get(at as usize).unwrap_or(&Schema::Null), names)
        }
        (Datum::Union(_, datum), schema) => value(*datum, schema, names),
        (Datum::Record(fields), Schema::Record(record)) => {
            let fields = fields.into_iter().zip(&record.fields);
            Value::Object(Members(
                fields
                    .map(|((name, datum), field)| (name.into(), value(datum, &field.schema, names)))
                    .collect(),
            ))
        }
        (Datum::Map(entries), Schema::Map(map)) => {
            let mut entries = Vec::from_iter(entries);
            entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            Value::Map(Members(
                entries
                    .into_iter()
                    .map(|(key, datum)| (key.into(), value(datum, &map.types, names)))
                    .collect(),
            ))
        }
        (Datum::Array(items), Schema::Array(array)) => {
            Value::List(items.into_iter().map(|item| value(item, &array.items, names)).collect())
        }
        (Datum::String(text) | Datum::Enum(_, text), _) => Value::Text(text.into()),
        (Datum::Boolean(truth), _) => Value::Bool(truth),
        (Datum::Int(number), _) => Value::Int(number.into()),
        (Datum::Long(number), _) => Value::Int(number),
        (Datum::Float(number), _) => Value::Float(number.to_string().parse().unwrap_or(f64::NAN)),
        (Datum::Double(number), _) => Value::Float(number),
        (Datum::Bytes(bytes) | Datum::Fixed(_, bytes), _) => Value::Binary(bytes.into()),
        (Datum::Uuid(uuid), _) => Value::Text(uuid.to_string().into()),
        (Datum::Decimal(digits), schema @ Schema::Decimal(decimal)) => {
            let number = BigDecimal::new(digits.into(), decimal.scale as i64);
            match (scalar_type(schema), i128::try_from(&*number.as_bigint_and_scale().0)) {
                (Some(Type::Decimal(precision, scale)), Ok(digits)) => {
                    Value::Decimal(digits, precision, scale)
                }
                _ => long_decimal(&number),
            }
        }
        (Datum::BigDecimal(number), _) => long_decimal(&number),
        (Datum::Date(days), _) => Value::Date(days),
        (Datum::TimeMillis(millis), _) => clock(1000 * i64::from(millis)),
        (Datum::TimeMicros(micros), _) => clock(micros),
        (Datum::TimestampMillis(count), _) => time(count, 1_000_000, true),
        (Datum::TimestampMicros(count), _) => time(count, 1000, true),
        (Datum::TimestampNanos(count), _) => time(count, 1, true),
        (Datum::LocalTimestampMillis(count), _) => time(count, 1_000_000, false),
        (Datum::LocalTimestampMicros(count), _) => time(count, 1000, false),
        (Datum::LocalTimestampNanos(count), _) => time(count, 1, false),
        (Datum::Duration(span), _) => {
            let [months, days, millis]: [u32; 3] =
                [span.months().into(), span.days().into(), span.millis().into()];
            serde_json::json!({"months": months, "days": days, "millis": millis}).into()
        }
        _ => Value::Null,
    }
}

/// Converts a long decimal to text, which keeps every digit. A huge number is too slow to format, so gives bytes and scale.
fn long_decimal(number: &BigDecimal) -> Value<'static> {
    let (digits, scale) = number.as_bigint_and_scale();
    if digits.bits() > 4096 || scale.unsigned_abs() > 1000 {
        return serde_json::json!({"unscaled_base64": BASE64_STANDARD.encode(digits.to_signed_bytes_be()), "scale": scale}).into();
    }
    Value::Text(number.to_plain_string().into())
}

fn scalar_type(schema: &Schema) -> Option<Type> {
    Some(match schema {
        Schema::Boolean => Type::Bool,
        Schema::Int | Schema::Long => Type::Int,
        Schema::Float | Schema::Double => Type::Float,
        Schema::Bytes | Schema::Fixed(_) => Type::Binary,
        Schema::Decimal(decimal)
            if (decimal.scale..=MAX_DIGITS.into()).contains(&decimal.precision.get()) =>
        {
            Type::Decimal(decimal.precision.get() as u8, decimal.scale as u8)
        }
        Schema::Date => Type::Date,
        Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => Type::Timestamp,
        Schema::LocalTimestampMillis | Schema::LocalTimestampMicros | Schema::LocalTimestampNanos => {
            Type::Timestamp
        }
        Schema::String
        | Schema::Enum(_)
        | Schema::Uuid(_)
        | Schema::TimeMillis
        | Schema::TimeMicros
        | Schema::Decimal(_) => Type::String,
        _ => return None,
    })
}

/// The columns for a schema's records. Unions of several types, and records inside themselves, are left to inference.
pub(super) fn known_types(shape: &ResolvedSchema<'_>) -> Vec<KnownType> {
    fn add<'a>(
        keys: Vec<String>,
        schema: &'a Schema,
        around: &[&'a Schema],
        names: &NamesRef<'a>,
        all: &mut Vec<KnownType>,
    ) {
        let schema = named(schema, names);
        let (kind, inside): (_, Vec<(&str, &Schema)>) = match schema {
            _ if all.len() >= MAX_COLUMNS || around.iter().any(|outer| std::ptr::eq(*outer, schema)) => {
                return;
            }
            Schema::Union(union) => {
                match Vec::from_iter(union.variants().iter().filter(|branch| **branch != Schema::Null))[..] {
                    [only] => return add(keys, only, around, names, all),
                    _ => return,
                }
            }
            Schema::Record(record) => (
                Type::Struct,
                record.fields.iter().map(|field| (field.name.as_str(), &field.schema)).collect(),
            ),
            Schema::Array(array) => (Type::List, vec![(ITEM, &*array.items)]),
            Schema::Map(map) => (Type::Map, vec![(ITEM, &*map.types)]),
            _ => return all.extend(scalar_type(schema).map(|kind| (keys, kind))),
        };
        all.extend((!keys.is_empty()).then(|| (keys.clone(), kind)));
        for (key, inner) in inside {
            add([&keys[..], &[key.to_owned()]].concat(), inner, &[around, &[schema]].concat(), names, all);
        }
    }
    let mut all = Vec::new();
    add(Vec::new(), own_schema(shape), &[], shape.get_names(), &mut all);
    all
}
