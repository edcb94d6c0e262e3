//! Reading a record as a newer schema has it: with its names for fields, and its defaults.
//!
//! Values keep the meaning that their own schema gave them. Avro's resolving would move a decimal's point if its
//! scale has changed, and would drop the fields that the newer schema lacks.

use apache_avro::Schema;
use apache_avro::schema::{NamesRef, RecordSchema};
use apache_avro::types::Value as Datum;
use serde_json::{Map, Value};

/// A schema with the types that its names stand for.
pub(super) struct Evolution<'a>(pub(super) &'a NamesRef<'a>);

impl<'a> Evolution<'a> {
    fn named(&self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.0.get(name).copied().unwrap_or(&Schema::Null),
            _ => schema,
        }
    }

    pub(super) fn apply(&self, value: &mut Value, schema: &'a Schema) {
        match (value, self.named(schema)) {
            (value, Schema::Union(union)) => {
                let fit = |branch: &&'a Schema| match (&*value, self.named(branch)) {
                    (Value::Object(members), Schema::Record(record)) => 2 + matching_fields(members, record),
                    (Value::Object(_), Schema::Map(_)) | (Value::Array(_), Schema::Array(_)) => 1,
                    _ => 0,
                };
                let best = union.variants().iter().rev().max_by_key(fit);
                best.into_iter().for_each(|branch| self.apply(value, branch));
            }
            (Value::Array(items), Schema::Array(array)) => {
                items.iter_mut().for_each(|item| self.apply(item, &array.items))
            }
            (Value::Object(entries), Schema::Map(map)) => {
                entries.values_mut().for_each(|value| self.apply(value, &map.types))
            }
            (Value::Object(members), Schema::Record(record)) => {
                for field in &record.fields {
                    let mut names = [&field.name].into_iter().chain(&field.aliases);
                    let value = match (names.find_map(|name| members.shift_remove(name)), &field.default) {
                        (Some(mut value), _) => {
                            self.apply(&mut value, &field.schema);
                            value
                        }
                        (None, Some(default)) => self.default(default, &field.schema, 0),
                        (None, None) => continue,
                    };
                    members.insert(field.name.clone(), value);
                }
            }
            _ => {}
        }
    }

    /// A default as it would read if a record had held it: `0` for a date is 1970-01-01.
    fn default(&self, default: &Value, schema: &'a Schema, depth: usize) -> Value {
        let inner = |value, schema| self.default(value, schema, depth + 1);
        // In a default, each character of a string stands for one byte.
        let bytes = |text: &str| text.chars().map(|c| c as u8).collect::<Vec<_>>();
        let (schema, number) = (self.named(schema), default.as_i64().unwrap_or(0));
        let datum = match (default, schema) {
            _ if depth > MAX_DEPTH => return Value::Null,
            (Value::Null, _) => return Value::Null,
            (_, Schema::Union(union)) => {
                return union
                    .variants()
                    .iter()
                    .find(|branch| **branch != Schema::Null)
                    .map_or(Value::Null, |first| inner(default, first));
            }
            (Value::Array(items), Schema::Array(array)) => {
                return items.iter().map(|item| inner(item, &array.items)).collect();
            }
            (Value::Object(entries), Schema::Map(map)) => {
                return entries.iter().map(|(key, value)| (key.clone(), inner(value, &map.types))).collect();
            }
            (Value::Object(members), Schema::Record(record)) => {
                let given = record
                    .fields
                    .iter()
                    .filter_map(|field| Some((field, members.get(&field.name).or(field.default.as_ref())?)));
                return given
                    .map(|(field, value)| (field.name.clone(), inner(value, &field.schema)))
                    .collect();
            }
            (Value::String(text), Schema::Bytes | Schema::Fixed(_)) => Datum::Bytes(bytes(text)),
            (Value::String(text), Schema::Decimal(_)) => {
                apache_avro::Decimal::new(bytes(text)).map_or(Datum::Null, Datum::Decimal)
            }
            (Value::Number(_), Schema::Date) => Datum::Date(number as i32),
            (Value::Number(_), Schema::TimeMillis) => Datum::TimeMillis(number as i32),
            (Value::Number(_), Schema::TimeMicros) => Datum::TimeMicros(number),
            (Value::Number(_), Schema::TimestampMillis) => Datum::TimestampMillis(number),
            (Value::Number(_), Schema::TimestampMicros) => Datum::TimestampMicros(number),
            (Value::Number(_), Schema::TimestampNanos) => Datum::TimestampNanos(number),
            (Value::Number(_), Schema::LocalTimestampMillis) => Datum::LocalTimestampMillis(number),
            (Value::Number(_), Schema::LocalTimestampMicros) => Datum::LocalTimestampMicros(number),
            (Value::Number(_), Schema::LocalTimestampNanos) => Datum::LocalTimestampNanos(number),
            (Value::Number(given), Schema::Float | Schema::Double) => {
                Datum::Double(given.as_f64().unwrap_or(0.0))
            }
            _ => return default.clone(),
        };
        super::json::scalar_of(&datum, schema)
    }
}

/// A default of a recursive type may never end.
const MAX_DEPTH: usize = 32;

/// How many of an object's members a record has a field for.
fn matching_fields(members: &Map<String, Value>, record: &RecordSchema) -> usize {
    let is_there = |name: &String| members.contains_key(name);
    record.fields.iter().filter(|field| is_there(&field.name) || field.aliases.iter().any(is_there)).count()
}
