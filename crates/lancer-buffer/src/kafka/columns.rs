//! Encodes a source record's key and headers as space-separated words in front of its event.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_kafka::Record;
use lancer_model::RecordPart;
use lancer_wire::json_word;
use serde_json::Value;

/// Returns the value of the label that names the prefix words. `None` if there are none.
pub(super) fn label(parts: &BTreeSet<RecordPart>) -> Option<String> {
    let names = parts.iter().map(|part| match part {
        RecordPart::Key => "key:json,key_base64",
        RecordPart::Headers => "headers:json",
    });
    (!parts.is_empty()).then(|| Vec::from_iter(names).join(","))
}

/// Adds a record's words, each followed by a space.
pub(super) fn write(parts: &BTreeSet<RecordPart>, record: &Record<'_>, words: &mut Vec<u8>) {
    for part in parts {
        let written = match (part, record.key.map(as_text)) {
            (RecordPart::Key, None) => "- - ".to_owned(),
            (RecordPart::Key, Some(Ok(key))) => json_word(&Value::from(key).to_string()) + "- ",
            (RecordPart::Key, Some(Err(encoded))) => format!("- {encoded} "),
            (RecordPart::Headers, _) if record.headers().next().is_none() => "- ".to_owned(),
            (RecordPart::Headers, _) => {
                let member = |(name, value): (&[u8], Option<&[u8]>)| {
                    let (name, value) = (String::from_utf8_lossy(name), value.map(as_text).transpose());
                    let (name, value) = match value {
                        Ok(text) => (Value::from(name), Value::from(text)),
                        Err(encoded) => (format!("{name}_base64").into(), encoded.into()),
                    };
                    format!("{name}:{value}")
                };
                // Not through a map, which would lose all but the last of a repeated header.
                json_word(&format!("{{{}}}", Vec::from_iter(record.headers().map(member)).join(",")))
            }
        };
        words.extend_from_slice(written.as_bytes());
    }
}

/// Bytes as text, or else in Base64. A number in binary is often valid UTF-8, but has control characters.
fn as_text(bytes: &[u8]) -> Result<&str, String> {
    let is_binary = |text: &&str| text.contains(|c: char| c.is_control() && !c.is_ascii_whitespace());
    str::from_utf8(bytes).ok().filter(|text| !is_binary(text)).ok_or_else(|| BASE64_STANDARD.encode(bytes))
}
