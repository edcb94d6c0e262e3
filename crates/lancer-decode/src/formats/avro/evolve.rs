//! Adapts a record to the stream's schema, by applying that schema's field names, aliases and defaults.
//!
//! Values keep the meaning that their own schema gave them. Avro's resolving would move a decimal's point if its
//! scale has changed, and would drop the fields that the stream's schema lacks.

use apache_avro::Schema;
use apache_avro::schema::{NamesRef, RecordSchema};
use apache_avro::types::Value as Datum;
use lancer_formats::{Members, Value};
use serde_json::Value as Json;

use super::values::{named, value};

/// Applies a reader's schema. It holds that schema's named types.
pub(super) struct Evolution<'a>(pub(super) &'a NamesRef<'a>);

impl<'a> Evolution<'a> {
    pub(super) fn apply(&self, value: &mut Value<'static>, schema: &'a Schema) {
        match (value, named(schema, self.0)) {
            (value, Schema::Union(union)) => {
                let fit = |branch: &&'a Schema| match (&*value, named(branch, self.0)) {
                    (Value::Object(members), Schema::Record(record)) => 2 + matching_fields(members, record),
                    (Value::Map(_), Schema::Map(_)) | (Value::List(_), Schema::Array(_)) => 1,
                    _ => 0,
                };
                let best = union.variants().iter().rev().max_by_key(fit);
                best.into_iter().for_each(|branch| self.apply(value, branch));
            }
            (Value::List(items), Schema::Array(array)) => {
                items.iter_mut().for_each(|item| self.apply(item, &array.items))
            }
            (Value::Map(entries), Schema::Map(map)) => {
                entries.0.iter_mut().for_each(|(_, value)| self.apply(value, &map.types))
            }
            (Value::Object(members), Schema::Record(record)) => {
                for field in &record.fields {
                    let mut names = [&field.name].into_iter().chain(&field.aliases);
                    let at = names.find_map(|name| members.0.iter().position(|(key, _)| key == name));
                    let value = match (at.map(|at| members.0.remove(at).1), &field.default) {
                        (Some(mut value), _) => {
                            self.apply(&mut value, &field.schema);
                            value
                        }
                        (None, Some(default)) => self.default(default, &field.schema, 0),
                        (None, None) => continue,
                    };
                    members.push(field.name.clone(), value);
                }
            }
            _ => {}
        }
    }

    /// A default as it would read if a record had held it: `0` for a date is 1970-01-01.
    fn default(&self, default: &Json, schema: &'a Schema, depth: usize) -> Value<'static> {
        let inner = |value, schema| self.default(value, schema, depth + 1);
        // In a default, each character of a string stands for one byte.
        let bytes = |text: &str| text.chars().map(|c| c as u8).collect::<Vec<_>>();
        let (schema, number) = (named(schema, self.0), default.as_i64().unwrap_or(0));
        let datum = match (default, schema) {
            _ if depth > MAX_DEPTH => return Value::Null,
            (Json::Null, _) => return Value::Null,
            (_, Schema::Union(union)) => {
                return union
                    .variants()
                    .iter()
                    .find(|branch| **branch != Schema::Null)
                    .map_or(Value::Null, |first| inner(default, first));
            }
            (Json::Array(items), Schema::Array(array)) => {
                return Value::List(items.iter().map(|item| inner(item, &array.items)).collect());
            }
            (Json::Object(entries), Schema::Map(map)) => {
                return Value::Map(Members(
                    entries
                        .iter()
                        .map(|(key, value)| (key.clone().into(), inner(value, &map.types)))
                        .collect(),
                ));
            }
            (Json::Object(members), Schema::Record(record)) => {
                let given = record
                    .fields
                    .iter()
                    .filter_map(|field| Some((field, members.get(&field.name).or(field.default.as_ref())?)));
                return Value::Object(Members(
                    given
                        .map(|(field, value)| (field.name.clone().into(), inner(value, &field.schema)))
                        .collect(),
                ));
            }
            (Json::String(text), Schema::Bytes | Schema::Fixed(_)) => Datum::Bytes(bytes(text)),
            (Json::String(text), Schema::Decimal(_)) => {
                apache_avro::Decimal::new(bytes(text)).map_or(Datum::Null, Datum::Decimal)
            }
            (Json::Number(_), Schema::Date) => Datum::Date(number as i32),
            (Json::Number(_), Schema::TimeMillis) => Datum::TimeMillis(number as i32),
            (Json::Number(_), Schema::TimeMicros) => Datum::TimeMicros(number),
            (Json::Number(_), Schema::TimestampMillis) => Datum::TimestampMillis(number),
            (Json::Number(_), Schema::TimestampMicros) => Datum::TimestampMicros(number),
            (Json::Number(_), Schema::TimestampNanos) => Datum::TimestampNanos(number),
            (Json::Number(_), Schema::LocalTimestampMillis) => Datum::LocalTimestampMillis(number),
            (Json::Number(_), Schema::LocalTimestampMicros) => Datum::LocalTimestampMicros(number),
            (Json::Number(_), Schema::LocalTimestampNanos) => Datum::LocalTimestampNanos(number),
            (Json::Number(given), Schema::Float | Schema::Double) => {
                Datum::Double(given.as_f64().unwrap_or(0.0))
            }
            _ => return default.clone().into(),
        };
        value(datum, schema, self.0)
    }
}

/// A depth limit, because a default of a recursive type may never end.
const MAX_DEPTH: usize = 32;

/// How many of an object's members a record has a field for.
fn matching_fields(members: &Members<'_>, record: &RecordSchema) -> usize {
    let is_there = |name: &String| members.0.iter().any(|(key, _)| key == name);
    record.fields.iter().filter(|field| is_there(&field.name) || field.aliases.iter().any(is_there)).count()
}
