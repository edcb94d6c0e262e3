//! OTLP's messages, in both of its encodings.
//!
//! Generated types would decode a request whole, and an empty record of two bytes takes 200 in memory.
//! So the lists around records are walked as they are, and only one record is decoded at a time.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{Message, Oneof};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::Refusal;

const MAX_RECORD_BYTES: usize = 4 << 20;

/// A message that has not been decoded.
#[derive(Clone, Copy)]
pub(super) enum Encoded<'a> {
    Protobuf(&'a [u8]),
    Json(&'a [u8]),
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Invalid(format!("this is not an OTLP request for logs, and none of it was stored: {cause}"))
}

impl Encoded<'_> {
    /// Visits the messages in the field of this number, or this name.
    pub(super) fn each(
        self,
        number: u32,
        name: &str,
        mut visit: impl FnMut(Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        match self {
            Self::Protobuf(mut rest) => {
                while !rest.is_empty() {
                    let (found, kind) = decode_key(&mut rest).map_err(invalid)?;
                    if (found, kind) != (number, WireType::LengthDelimited) {
                        skip_field(kind, found, &mut rest, DecodeContext::default()).map_err(invalid)?;
                        continue;
                    }
                    let len = decode_varint(&mut rest).map_err(invalid)?;
                    visit(Self::Protobuf(
                        rest.split_off(..len as usize).ok_or_else(|| invalid("it is cut short"))?,
                    ))?;
                }
                Ok(())
            }
            Self::Json(text) => {
                let members: HashMap<&str, &RawValue> = serde_json::from_slice(text).map_err(invalid)?;
                let is_named = |key: &str| key.replace('_', "").eq_ignore_ascii_case(name);
                let items: Vec<&RawValue> =
                    match members.iter().find(|(key, _)| is_named(key)).map(|(_, value)| *value) {
                        // Unknown members are to be ignored, but a request with nothing else is a mistake.
                        None if name == "resourceLogs" && !members.is_empty() => {
                            return Err(invalid("it has no `resourceLogs`"));
                        }
                        Some(list) if list.get().starts_with('[') => {
                            serde_json::from_str(list.get()).map_err(invalid)?
                        }
                        other => other.into_iter().filter(|value| value.get() != "null").collect(),
                    };
                items.into_iter().try_for_each(|item| visit(Self::Json(item.get().as_bytes())))
            }
        }
    }

    /// The message in a field that is not repeated.
    pub(super) fn one<T: Message + Default + DeserializeOwned>(
        self,
        number: u32,
        name: &str,
    ) -> Result<T, Refusal> {
        let mut found = T::default();
        self.each(number, name, |message| message.decode().map(|message| found = message).map_err(invalid))?;
        Ok(found)
    }

    pub(super) fn is_too_large(self) -> bool {
        matches!(self, Self::Protobuf(bytes) | Self::Json(bytes) if bytes.len() > MAX_RECORD_BYTES)
    }

    pub(super) fn decode<T: Message + Default + DeserializeOwned>(self) -> Result<T, String> {
        match self {
            _ if self.is_too_large() => Err("the limit for one record is 4 MiB".into()),
            Self::Protobuf(bytes) => T::decode(bytes).map_err(|error| error.to_string()),
            Self::Json(text) => serde_json::from_slice(text)
                .or_else(|_| serde_json::from_str(&mended(text)?))
                .map_err(|error| error.to_string()),
        }
    }
}

/// Repairs what senders write but the decoder refuses: nulls, text that is not UTF-8, and the half of an emoji that
/// JavaScript leaves when it cuts a string.
fn mended(text: &[u8]) -> serde_json::Result<String> {
    fn drop_nulls(value: &mut serde_json::Value) {
        value.as_array_mut().into_iter().flatten().for_each(drop_nulls);
        if let Some(members) = value.as_object_mut() {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
    }
    let (text, mut whole) = (String::from_utf8_lossy(text), String::new());
    let (mut rest, unit) =
        (&*text, |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok());
    while let Some(at) = rest.find('\\') {
        let escape = &rest[at..];
        let (len, is_whole) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, true),
            (Some(0xd800..0xe000), _) => (6, false),
            _ => (escape.ceil_char_boundary(2), true),
        };
        whole.extend([&rest[..at], if is_whole { &escape[..len] } else { "\u{fffd}" }]);
        rest = &escape[len..];
    }
    let mut value = serde_json::from_str(&(whole + rest))?;
    drop_nulls(&mut value);
    Ok(value.to_string())
}

/// The answer to a request that is not to be sent again.
#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Answer {
    #[prost(message, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) partial_success: Option<PartialSuccess>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub(super) rejected_log_records: i64,
    #[prost(string, tag = "2")]
    pub(super) error_message: String,
}

#[derive(Message, Serialize)]
pub(super) struct Status {
    #[prost(string, tag = "2")]
    pub(super) message: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub(super) attributes: Vec<KeyValue>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Scope {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) version: String,
    #[prost(message, repeated, tag = "3")]
    pub(super) attributes: Vec<KeyValue>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    #[prost(fixed64, tag = "1")]
    #[serde(deserialize_with = "number")]
    pub(super) time_unix_nano: u64,
    #[prost(fixed64, tag = "11")]
    #[serde(deserialize_with = "number")]
    pub(super) observed_time_unix_nano: u64,
    #[prost(int32, tag = "2")]
    #[serde(deserialize_with = "severity")]
    pub(super) severity_number: i32,
    #[prost(string, optional, tag = "3")]
    pub(super) severity_text: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub(super) body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    pub(super) attributes: Vec<KeyValue>,
    #[prost(uint32, tag = "7")]
    #[serde(deserialize_with = "number")]
    pub(super) dropped_attributes_count: u32,
    #[prost(fixed32, tag = "8")]
    #[serde(deserialize_with = "number")]
    pub(super) flags: u32,
    #[prost(bytes = "vec", tag = "9")]
    #[serde(deserialize_with = "id")]
    pub(super) trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "10")]
    #[serde(deserialize_with = "id")]
    pub(super) span_id: Vec<u8>,
    #[prost(string, optional, tag = "12")]
    pub(super) event_name: Option<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    #[prost(message, optional, tag = "2")]
    pub(super) value: Option<AnyValue>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(from = "JsonValue")]
pub(super) struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub(super) value: Option<Value>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Value {
    /// Bytes, so that text which is not UTF-8 does not fail a whole request.
    #[prost(bytes, tag = "1")]
    Text(Vec<u8>),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(double, tag = "4")]
    Double(f64),
    #[prost(message, tag = "5")]
    List(List),
    #[prost(message, tag = "6")]
    Map(Map),
    #[prost(bytes, tag = "7")]
    Bytes(Vec<u8>),
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub(super) struct List {
    #[prost(message, repeated, tag = "1")]
    pub(super) values: Vec<AnyValue>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub(super) struct Map {
    #[prost(message, repeated, tag = "1")]
    pub(super) values: Vec<KeyValue>,
}

/// An [`AnyValue`] as JSON has it: an object with one of these members, or none.
#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonValue {
    #[serde(rename = "stringValue")]
    text: Option<String>,
    #[serde(rename = "boolValue")]
    bool: Option<bool>,
    #[serde(rename = "intValue", deserialize_with = "whole")]
    int: Option<Value>,
    #[serde(rename = "doubleValue", deserialize_with = "optional_number")]
    double: Option<f64>,
    #[serde(rename = "arrayValue")]
    list: Option<List>,
    #[serde(rename = "kvlistValue")]
    map: Option<Map>,
    #[serde(rename = "bytesValue")]
    base64: Option<String>,
}

impl From<JsonValue> for AnyValue {
    fn from(JsonValue { text, bool, int, double, list, map, base64 }: JsonValue) -> Self {
        let bytes = base64.map(|text| from_base64(&text).map_or(Value::Text(text.into()), Value::Bytes));
        let all = [
            text.map(|text| Value::Text(text.into())),
            bool.map(Value::Bool),
            int,
            double.map(Value::Double),
            list.map(Value::List),
            map.map(Value::Map),
            bytes,
        ];
        Self { value: all.into_iter().flatten().next() }
    }
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
        .iter()
        .find_map(|alphabet| alphabet.decode(text.trim_end_matches('=')).ok())
}

/// A scalar's text, whether it is quoted or not.
fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de str>, D::Error> {
    Ok(Option::<&RawValue>::deserialize(deserializer)?.map(|json| json.get().trim_matches('"')))
}

fn optional_number<'de, D: Deserializer<'de>, T: std::str::FromStr>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    scalar(deserializer)?
        .map(|text| text.parse().map_err(|_| D::Error::custom("a number is invalid or out of range")))
        .transpose()
}

/// Parses an `intValue`, which may not fit an integer: JavaScript calls 1e21 a whole number too.
fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    let value = |text: &str| {
        text.parse()
            .map(Value::Int)
            .or_else(|_| text.parse().map(Value::Double))
            .unwrap_or_else(|_| Value::Text(text.into()))
    };
    Ok(scalar(deserializer)?.map(value))
}

fn number<'de, D: Deserializer<'de>, T: std::str::FromStr + Default>(deserializer: D) -> Result<T, D::Error> {
    optional_number(deserializer).map(Option::unwrap_or_default)
}

/// A number, as OTLP says; or a name such as `SEVERITY_NUMBER_WARN2`, as Protobuf's own JSON has it.
fn severity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    let text = scalar(deserializer)?.unwrap_or_default().trim_start_matches("SEVERITY_NUMBER_");
    let mut levels = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"].into_iter().zip((0..).step_by(4));
    let named = levels.find_map(|(name, below)| {
        Some(below + i32::from(text.strip_prefix(name)?.parse::<u8>().unwrap_or(1)))
    });
    Ok(named.or(text.parse().ok()).unwrap_or(0))
}

/// Hexadecimal, as OTLP says; or Base64, as Protobuf's own JSON has it.
fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
    let hex = (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok())
        .collect::<Option<_>>();
    hex.or_else(|| from_base64(&text))
        .ok_or_else(|| D::Error::custom("a trace's or span's id is not hexadecimal"))
}
