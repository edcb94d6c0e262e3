//! The JSON event that a record becomes. `docs/inputs.md` lists its fields.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

use super::messages::{AnyValue, KeyValue, Record, Resource, Scope, Value};

struct Attributes<'a>(&'a [KeyValue]);

/// A null says nothing of a type, and reads back the same as an absent key.
#[derive(Serialize)]
struct Event<'a> {
    timestamp: Option<String>,
    observed_timestamp: Option<String>,
    severity_text: Option<&'a str>,
    severity_number: Option<i32>,
    event_name: Option<&'a str>,
    /// A column has one type, so a body that is not text has a column of its own.
    body: Option<&'a AnyValue>,
    body_fields: Option<Attributes<'a>>,
    body_values: Option<&'a [AnyValue]>,
    trace_id: Option<String>,
    span_id: Option<String>,
    flags: Option<u32>,
    attributes: Option<Attributes<'a>>,
    dropped_attributes_count: Option<u32>,
    resource: Option<Attributes<'a>>,
    scope: Option<EventScope<'a>>,
}

#[derive(Serialize)]
struct EventScope<'a> {
    name: &'a str,
    version: Option<&'a str>,
    attributes: Option<Attributes<'a>>,
}

/// Returns `None` for a zero or an empty value, which Protobuf cannot tell from an absent one.
fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

pub(super) fn write(record: &Record, resource: &Resource, scope: &Scope, out: &mut Vec<u8>) {
    let time =
        |nanos: u64| jiff::Timestamp::from_nanosecond(given(nanos)?.into()).ok().map(|time| time.to_string());
    let hex = |id: &[u8]| id.iter().any(|byte| *byte != 0).then(|| hex::encode(id));
    let body = record.body.as_ref().and_then(|body| body.value.as_ref());
    let as_text = match body {
        Some(Value::Bool(_) | Value::Int(_) | Value::Double(_)) => {
            Some(AnyValue { value: serde_json::to_vec(&record.body).ok().map(Value::Text) })
        }
        _ => None,
    };
    let event = Event {
        timestamp: time(record.time_unix_nano).or_else(|| time(record.observed_time_unix_nano)),
        observed_timestamp: time(record.observed_time_unix_nano),
        severity_text: record.severity_text.as_deref().and_then(given),
        severity_number: given(record.severity_number),
        event_name: record.event_name.as_deref().and_then(given),
        body: as_text
            .as_ref()
            .or(record.body.as_ref())
            .filter(|_| !matches!(body, Some(Value::Map(_) | Value::List(_)))),
        body_fields: if let Some(Value::Map(map)) = body { Some(Attributes(&map.values)) } else { None },
        body_values: if let Some(Value::List(list)) = body { Some(&list.values) } else { None },
        trace_id: hex(&record.trace_id),
        span_id: hex(&record.span_id),
        flags: given(record.flags),
        attributes: given(&record.attributes[..]).map(Attributes),
        dropped_attributes_count: given(record.dropped_attributes_count),
        resource: given(&resource.attributes[..]).map(Attributes),
        scope: (!scope.name.is_empty() || !scope.attributes.is_empty()).then(|| EventScope {
            name: &scope.name,
            version: given(&scope.version),
            attributes: given(&scope.attributes[..]).map(Attributes),
        }),
    };
    _ = serde_json::to_writer(out, &event);
}

impl Serialize for Attributes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|pair| (&pair.key, &pair.value)))
    }
}

impl Serialize for AnyValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            None => serializer.serialize_none(),
            Some(Value::Text(text)) => serializer.serialize_str(&String::from_utf8_lossy(text)),
            Some(Value::Bool(truth)) => serializer.serialize_bool(*truth),
            Some(Value::Int(number)) => serializer.serialize_i64(*number),
            Some(Value::Double(number)) if number.is_finite() => serializer.serialize_f64(*number),
            Some(Value::Double(number)) => serializer.collect_str(number),
            Some(Value::List(list)) => list.values.serialize(serializer),
            Some(Value::Map(map)) => Attributes(&map.values).serialize(serializer),
            Some(Value::Bytes(bytes)) => serializer.serialize_str(&BASE64_STANDARD.encode(bytes)),
        }
    }
}
