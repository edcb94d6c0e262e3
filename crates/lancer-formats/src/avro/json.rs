//! Avro values as JSON. The schema is walked beside them, because only it knows a decimal's scale.

use apache_avro::schema::ResolvedSchema;
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::civil::{Time, date};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::object::{Object, quote};

pub(super) fn write_record(
    value: &Value,
    shape: &ResolvedSchema<'_>,
    object: &mut Object<'_>,
) -> Result<(), String> {
    let own = shape.get_schemata().last().copied().unwrap_or(&Schema::Null);
    match unwrap(value, own, shape) {
        (Value::Record(fields), schema) => {
            write_fields(fields, schema, shape, object);
            Ok(())
        }
        _ => Err("it is not an Avro record".into()),
    }
}

/// A union's branch, and what a name stands for.
fn unwrap<'a>(
    value: &'a Value,
    schema: &'a Schema,
    shape: &'a ResolvedSchema<'_>,
) -> (&'a Value, &'a Schema) {
    match (value, schema) {
        (Value::Union(at, value), Schema::Union(union)) => {
            unwrap(value, union.variants().get(*at as usize).unwrap_or(&Schema::Null), shape)
        }
        (_, Schema::Ref { name }) => (value, shape.get_names().get(name).copied().unwrap_or(&Schema::Null)),
        _ => (value, schema),
    }
}

fn write_fields(
    fields: &[(String, Value)],
    schema: &Schema,
    shape: &ResolvedSchema<'_>,
    object: &mut Object<'_>,
) {
    for (at, (name, value)) in fields.iter().enumerate() {
        let field = if let Schema::Record(record) = schema { record.fields.get(at) } else { None };
        write(value, field.map_or(&Schema::Null, |field| &field.schema), shape, object.member(name));
    }
}

fn write(value: &Value, schema: &Schema, shape: &ResolvedSchema<'_>, out: &mut Vec<u8>) {
    let (value, schema) = unwrap(value, schema, shape);
    let inner = match schema {
        Schema::Array(array) => &*array.items,
        Schema::Map(map) => &*map.types,
        _ => &Schema::Null,
    };
    match value {
        Value::Union(_, value) => write(value, schema, shape, out),
        Value::Record(fields) => {
            let mut object = Object::open(out);
            write_fields(fields, schema, shape, &mut object);
            object.close();
        }
        Value::Map(entries) => {
            let (mut object, mut entries) = (Object::open(out), Vec::from_iter(entries));
            entries.sort_unstable_by_key(|(key, _)| *key);
            entries.into_iter().for_each(|(key, value)| write(value, inner, shape, object.member(key)));
            object.close();
        }
        Value::Array(items) => {
            out.push(b'[');
            for (at, item) in items.iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                write(item, inner, shape, out);
            }
            out.push(b']');
        }
        Value::String(text) | Value::Enum(_, text) => quote(text, out),
        scalar => _ = serde_json::to_writer(out, &scalar_of(scalar, schema)),
    }
}

pub(super) fn scalar_of(value: &Value, schema: &Schema) -> serde_json::Value {
    // A time that is out of range stays the number that it was.
    let time = |count: i64, nanos: i128, spell: fn(Timestamp) -> String| {
        Timestamp::from_nanosecond(i128::from(count) * nanos)
            .map_or(count.into(), |instant| spell(instant).into())
    };
    let (utc, local) =
        (|instant: Timestamp| instant.to_string(), |instant| Offset::UTC.to_datetime(instant).to_string());
    let clock = |micros| {
        Time::midnight()
            .checked_add(SignedDuration::from_micros(micros))
            .map_or(micros.into(), |time| time.to_string().into())
    };
    let float = |number: f64| if number.is_finite() { number.into() } else { number.to_string().into() };
    match value {
        Value::Boolean(truth) => (*truth).into(),
        Value::Int(number) => (*number).into(),
        Value::Long(number) => (*number).into(),
        Value::Float(number) => float(number.to_string().parse().unwrap_or(f64::NAN)),
        Value::Double(number) => float(*number),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::Uuid(uuid) => uuid.to_string().into(),
        Value::Decimal(digits) => {
            let scale = if let Schema::Decimal(decimal) = schema { decimal.scale } else { 0 };
            decimal(&BigDecimal::new(digits.clone().into(), scale as i64))
        }
        Value::BigDecimal(number) => decimal(number),
        Value::Date(days) => date(1970, 1, 1)
            .checked_add(SignedDuration::from_hours(24 * i64::from(*days)))
            .map_or((*days).into(), |day| day.to_string().into()),
        Value::TimeMillis(millis) => clock(1000 * i64::from(*millis)),
        Value::TimeMicros(micros) => clock(*micros),
        Value::TimestampMillis(count) => time(*count, 1_000_000, utc),
        Value::TimestampMicros(count) => time(*count, 1000, utc),
        Value::TimestampNanos(count) => time(*count, 1, utc),
        Value::LocalTimestampMillis(count) => time(*count, 1_000_000, local),
        Value::LocalTimestampMicros(count) => time(*count, 1000, local),
        Value::LocalTimestampNanos(count) => time(*count, 1, local),
        Value::Duration(span) => {
            serde_json::json!({"months": u32::from(span.months()), "days": u32::from(span.days()), "millis": u32::from(span.millis())})
        }
        _ => serde_json::Value::Null,
    }
}

/// Text keeps every digit. Spelling out a huge number would take too long, so it is its bytes and scale.
fn decimal(number: &BigDecimal) -> serde_json::Value {
    let (digits, scale) = number.as_bigint_and_scale();
    if digits.bits() > 4096 || scale.unsigned_abs() > 1000 {
        return serde_json::json!({"unscaled_base64": BASE64_STANDARD.encode(digits.to_signed_bytes_be()), "scale": scale});
    }
    number.to_plain_string().into()
}
