//! Protobuf messages, by a `.proto` that is compiled here.

use std::collections::BTreeMap;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_formats::{Members, Value};
use lancer_model::{Protobuf, suggest};
use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::{
    DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, SerializeOptions, Value as Field,
};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{COPY_KEY, SchemaId, allowance, bloated};

const MAIN: &str = "proto";
/// A message takes many times its size while it is read.
const MAX_BYTES: usize = 4 << 20;
const MAX_FIELD_BYTES: usize = 64 << 20;
const AS_JSON: SerializeOptions = SerializeOptions::new()
    .stringify_64_bit_integers(false)
    .use_proto_field_name(true)
    .skip_default_fields(false);

pub(crate) struct Message(MessageDescriptor);

/// The compiler is given texts, and can open no file.
struct Sources(BTreeMap<String, String>);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        self.0
            .get(name)
            .map_or_else(|| GoogleFileResolver::new().open_file(name), |text| File::from_source(name, text))
    }
}

impl Message {
    pub(crate) fn new(settings: &Protobuf) -> Result<Self, String> {
        let mut sources = settings.imports.clone();
        sources.insert(MAIN.into(), settings.proto.clone());
        let mut compiler = protox::Compiler::with_file_resolver(Sources(sources));
        let pool = compiler.open_file(MAIN).map_err(|error| format!("{error:?}"))?.descriptor_pool();
        let own: Vec<_> = pool
            .all_messages()
            .filter(|message| message.parent_file().name() == MAIN && message.parent_message().is_none())
            .collect();
        let names = || own.iter().map(MessageDescriptor::name);
        match (&settings.message, &own[..]) {
            (_, []) => {
                Err("no Protobuf message is defined; give a `.proto` as `file`, or its text as `proto`"
                    .into())
            }
            (None, [only]) => Ok(only.clone()),
            (None, _) => Err(format!(
                "the `.proto` has several messages; set `message` to one of these: {}",
                names().collect::<Vec<_>>().join(", ")
            )),
            (Some(name), _) => (pool.get_message_by_name(name))
                .or_else(|| own.iter().find(|message| message.name() == name).cloned())
                .ok_or_else(|| format!("there is no message `{name}`{}", suggest(name, names()))),
        }
        .map(Self)
    }

    /// Strips the header that a schema registry's serialisers put before a message: an id, which no message starts with, and
    /// the indexes that lead to its type in its file. Another type's fields would land in the wrong columns.
    fn unframed<'a>(&self, event: &'a [u8]) -> Result<&'a [u8], String> {
        let Some((_, mut rest)) = SchemaId::split(event) else { return Ok(event) };
        let mut next = || {
            decode_varint(&mut rest).map(|zigzag| zigzag as usize / 2).map_err(|_| "its header is cut short")
        };
        let indexes = match next()? {
            0 => vec![0],
            count => (0..count).map(|_| next()).collect::<Result<_, _>>()?,
        };
        let outermost = self.0.parent_file().messages().nth(indexes[0]);
        match indexes[1..].iter().fold(outermost, |outer, at| outer?.child_messages().nth(*at)) {
            Some(named) if named == self.0 => Ok(rest),
            Some(named) => Err(format!("its header says that it is {}", named.full_name())),
            None => Err(format!(
                "its header names message {indexes:?} of its file, and there is none; give the whole `.proto`, as it is registered"
            )),
        }
    }

    pub(crate) fn read(&self, event: &[u8], keeps_bytes: bool) -> Result<Members<'static>, String> {
        if event.len() > MAX_BYTES {
            return Err("it is over the limit of 4 MiB for a Protobuf message".into());
        }
        let unreadable =
            |cause: &dyn std::fmt::Display| format!("it is not the message {}: {cause}", self.0.full_name());
        let message =
            DynamicMessage::decode(self.0.clone(), self.unframed(event).map_err(|cause| unreadable(&cause))?)
                .map_err(|error| unreadable(&error))?;
        let mut walk = Walk { left: allowance(event).min(MAX_FIELD_BYTES), json: Vec::new() };
        match walk.message(&message) {
            Ok(Value::Object(mut fields)) => {
                let is_copied = keeps_bytes && has_unknown_fields(&message);
                fields.text(COPY_KEY, is_copied.then(|| BASE64_STANDARD.encode(event)));
                Ok(fields)
            }
            Ok(_) => Err(unreadable(&"it has no fields")),
            Err(error) if !error.is_io() => Err(unreadable(&error)),
            Err(_) if allowance(event) < MAX_FIELD_BYTES => Err(bloated()),
            Err(_) => Err("its fields are over the limit of 64 MiB".into()),
        }
    }
}

/// Makes values of a message, as Protobuf's JSON mapping does. It gives up as soon as they are too large, because
/// two bytes can be a message full of defaults.
struct Walk {
    left: usize,
    json: Vec<u8>,
}

impl Walk {
    fn spend(&mut self, bytes: usize) -> io::Result<()> {
        self.left = self.left.checked_sub(bytes).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(())
    }

    fn message(&mut self, message: &DynamicMessage) -> serde_json::Result<Value<'static>> {
        let descriptor = message.descriptor();
        if descriptor.package_name() == "google.protobuf" {
            message.serialize_with_options(&mut serde_json::Serializer::new(&mut *self), &AS_JSON)?;
            return Ok(match serde_json::from_slice(&std::mem::take(&mut self.json))? {
                serde_json::Value::String(time) if descriptor.name() == "Timestamp" => {
                    Value::Quoted(time.into())
                }
                json => json.into(),
            });
        }
        let mut members = Members::default();
        for field in
            descriptor.fields().filter(|field| !field.supports_presence() || message.has_field(field))
        {
            self.spend(field.name().len() + 3).map_err(serde_json::Error::io)?;
            members.push(field.name().to_owned(), self.value(&message.get_field(&field), &field.kind())?);
        }
        for (extension, value) in message.extensions() {
            members.push(extension.json_name().to_owned(), self.value(value, &extension.kind())?);
        }
        Ok(Value::Object(members))
    }

    fn value(&mut self, value: &Field, kind: &Kind) -> serde_json::Result<Value<'static>> {
        let value = match value {
            Field::Bool(truth) => Value::Bool(*truth),
            Field::I32(number) => Value::Int((*number).into()),
            Field::I64(number) => Value::Int(*number),
            Field::U32(number) => Value::Int((*number).into()),
            Field::U64(number) => serde_json::Value::from(*number).into(),
            Field::F32(number) => Value::Float(number.to_string().parse().unwrap_or(f64::NAN)),
            Field::F64(number) => Value::Float(*number),
            Field::String(text) => Value::Text(text.clone().into()),
            Field::Bytes(bytes) => Value::Binary(bytes.to_vec().into()),
            Field::EnumNumber(number) => {
                match kind.as_enum().map(|names| (names.full_name(), names.get_value(*number))) {
                    Some(("google.protobuf.NullValue", _)) => Value::Null,
                    Some((_, Some(name))) => Value::Text(name.name().to_owned().into()),
                    _ => Value::Int((*number).into()),
                }
            }
            Field::Message(message) => return self.message(message),
            Field::List(items) => {
                return items
                    .iter()
                    .map(|item| self.value(item, kind))
                    .collect::<Result<_, _>>()
                    .map(Value::List);
            }
            Field::Map(entries) => {
                let kind =
                    kind.as_message().map_or(Kind::String, |entry| entry.map_entry_value_field().kind());
                let sorted = BTreeMap::from_iter(entries.iter().map(|(key, value)| (key_text(key), value)));
                let entries =
                    sorted.into_iter().map(|(key, value)| Ok((key.into(), self.value(value, &kind)?)));
                return entries.collect::<Result<_, _>>().map(|entries| Value::Map(Members(entries)));
            }
        };
        self.spend(value.weight()).map_err(serde_json::Error::io)?;
        Ok(value)
    }
}

impl io::Write for Walk {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.spend(more.len()).and_then(|()| self.json.write(more))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(truth) => truth.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
        MapKey::String(text) => text.clone(),
    }
}

fn has_unknown_fields(message: &DynamicMessage) -> bool {
    fn inside(value: &Field) -> bool {
        match value {
            Field::Message(message) => has_unknown_fields(message),
            Field::List(values) => values.iter().any(inside),
            Field::Map(entries) => entries.values().any(inside),
            _ => false,
        }
    }
    message.unknown_fields().next().is_some() || message.fields().any(|(_, value)| inside(value))
}
