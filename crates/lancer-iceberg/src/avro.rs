//! Avro files as Iceberg wants them.

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, DeflateSettings, Reader, Schema};
use serde_json::{Value as Json, json};

use crate::{Result, unreadable};

/// A field of a record's schema.
pub(crate) fn field(id: i32, name: &str, kind: Json) -> Json {
    json!({"name": name, "type": kind, "field-id": id})
}

pub(crate) fn optional(id: i32, name: &str, kind: Json) -> Json {
    json!({"name": name, "type": ["null", kind], "default": null, "field-id": id})
}

pub(crate) fn record_of(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub(crate) fn list_of(id: i32, items: Json) -> Json {
    json!({"type": "array", "items": items, "element-id": id})
}

/// A map from column ids, whose keys and values have the ids `key_id` and the next.
pub(crate) fn map_of(key_id: i32, value: &str) -> Json {
    let pair = vec![field(key_id, "key", json!("int")), field(key_id + 1, "value", json!(value))];
    json!({"type": "array", "logicalType": "map", "items": record_of(&format!("k{key_id}_v{}", key_id + 1), pair)})
}

/// A value of an optional field.
pub(crate) fn maybe(value: Option<Value>) -> Value {
    Value::Union(value.is_some().into(), value.unwrap_or(Value::Null).into())
}

pub(crate) fn record<const FIELDS: usize>(fields: [(&str, Value); FIELDS]) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// The same schema with no logical types, so that every value can be given as its bits.
fn physical(schema: &Json) -> Json {
    match schema {
        Json::Array(items) => items.iter().map(physical).collect(),
        Json::Object(members) => members
            .iter()
            .filter(|(key, _)| *key != "logicalType")
            .map(|(key, value)| (key.clone(), physical(value)))
            .collect(),
        other => other.clone(),
    }
}

/// A file of one block. The crate's own writer would spell the schema its own way, and Iceberg's readers need
/// every attribute of it: `logicalType` on an array, and `adjust-to-utc`.
pub(crate) fn write(
    schema: &Json,
    metadata: &[(&str, String)],
    records: impl ExactSizeIterator<Item = Value>,
) -> Result<Vec<u8>> {
    let encode = || {
        let (parsed, header, mut block) = (
            Schema::parse(physical(schema))?,
            Schema::parse(json!({"type": "map", "values": "bytes"}))?,
            Vec::new(),
        );
        let writer = |schema| GenericDatumWriter::builder(schema).validate(false).build();
        let (count, each) = (records.len() as i64, writer(&parsed)?);
        for record in records {
            each.write_value_ref(&mut block, &record)?;
        }
        Codec::Deflate(DeflateSettings::default()).compress(&mut block)?;

        let own = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".to_owned())];
        let entries = own
            .iter()
            .chain(metadata)
            .map(|(key, text)| (key.to_string(), Value::Bytes(text.clone().into_bytes())));
        let (mut file, marker) = (b"Obj\x01".to_vec(), fastrand::u128(..).to_le_bytes());
        writer(&header)?.write_value_ref(&mut file, &Value::Map(entries.collect()))?;
        file.extend(marker);
        if count > 0 {
            writer(&Schema::Long)?.write_value_ref(&mut file, &Value::Long(count))?;
            writer(&Schema::Bytes)?.write_value_ref(&mut file, &Value::Bytes(block))?;
            file.extend(marker);
        }
        apache_avro::AvroResult::Ok(file)
    };
    encode().map_err(|error| crate::Error::Lasting(format!("cannot write a manifest: {error}")))
}

/// Reads each record of a file with `parse`, which gives `None` for one that lacks something.
pub(crate) fn read<T>(bytes: &[u8], mut parse: impl FnMut(Record) -> Option<T>) -> Result<Vec<T>> {
    let damaged = |error: &dyn std::fmt::Display| unreadable("manifest", error);
    let each = |value: apache_avro::AvroResult<Value>| {
        Record::of(value.map_err(|error| damaged(&error))?)
            .and_then(&mut parse)
            .ok_or_else(|| damaged(&"an entry lacks a field"))
    };
    Reader::new(bytes).map_err(|error| damaged(&error))?.map(each).collect()
}

/// A record that has been read. Its fields are taken out by name.
pub(crate) struct Record(pub(crate) Vec<(String, Value)>);

/// A value without its union, unless it is null.
pub(crate) fn present(value: Value) -> Option<Value> {
    match value {
        Value::Union(_, inner) => present(*inner),
        Value::Null => None,
        value => Some(value),
    }
}

pub(crate) fn long(value: Value) -> Option<i64> {
    match value {
        Value::Int(number) => Some(number.into()),
        Value::Long(number) => Some(number),
        _ => None,
    }
}

pub(crate) fn bytes(value: Value) -> Option<Vec<u8>> {
    if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
}

impl Record {
    pub(crate) fn of(value: Value) -> Option<Self> {
        if let Value::Record(fields) = value { Some(Self(fields)) } else { None }
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<Value> {
        present(std::mem::replace(&mut self.0.iter_mut().find(|(own, _)| own == name)?.1, Value::Null))
    }

    pub(crate) fn long(&mut self, name: &str) -> Option<i64> {
        long(self.take(name)?)
    }

    pub(crate) fn text(&mut self, name: &str) -> Option<String> {
        if let Value::String(text) = self.take(name)? { Some(text) } else { None }
    }

    pub(crate) fn list(&mut self, name: &str) -> Option<Vec<Value>> {
        if let Value::Array(items) = self.take(name)? { Some(items) } else { None }
    }

    /// A map from column ids. One that is null is empty.
    pub(crate) fn map<T>(&mut self, name: &str, parse: fn(Value) -> Option<T>) -> Vec<(i32, T)> {
        let entry = |pair| {
            let mut pair = Self::of(pair)?;
            Some((pair.long("key")? as i32, parse(pair.take("value")?)?))
        };
        self.list(name).into_iter().flatten().filter_map(entry).collect()
    }
}
