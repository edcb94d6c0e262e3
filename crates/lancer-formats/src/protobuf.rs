//! Protobuf messages, by a `.proto` that is compiled here.

use std::collections::BTreeMap;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_model::{Protobuf, suggest};
use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions, Value};
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::object::Object;
use crate::{COPY_KEY, SchemaId, bloated, is_bloated};

const MAIN: &str = "proto";
/// A message takes many times its size while it is read.
const MAX_BYTES: usize = 4 << 20;
const MAX_JSON_BYTES: usize = 64 << 20;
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
            (_, []) => Err("there is no message; give a `.proto` as `file`, or its text as `proto`".into()),
            (None, [only]) => Ok(only.clone()),
            (None, _) => Err(format!(
                "say with `message` which of these an event is: {}",
                names().collect::<Vec<_>>().join(", ")
            )),
            (Some(name), _) => (pool.get_message_by_name(name))
                .or_else(|| own.iter().find(|message| message.name() == name).cloned())
                .ok_or_else(|| format!("there is no message `{name}`{}", suggest(name, names()))),
        }
        .map(Self)
    }

    /// A message without what a schema registry's serialisers put before it: an id, which no message starts with, and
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

    pub(crate) fn write(
        &self,
        event: &[u8],
        keeps_bytes: bool,
        object: &mut Object<'_>,
    ) -> Result<(), String> {
        if event.len() > MAX_BYTES {
            return Err("it is over the limit of 4 MiB for a Protobuf message".into());
        }
        let unreadable =
            |cause: &dyn std::fmt::Display| format!("it is not the message {}: {cause}", self.0.full_name());
        let message =
            DynamicMessage::decode(self.0.clone(), self.unframed(event).map_err(|cause| unreadable(&cause))?)
                .map_err(|error| unreadable(&error))?;
        let mut json = Json { bytes: Vec::new(), event };
        message
            .serialize_with_options(&mut serde_json::Serializer::new(&mut json), &AS_JSON)
            .map_err(|error| if error.is_io() { error.to_string() } else { unreadable(&error) })?;
        let json = json.bytes;
        json.starts_with(b"{")
            .then(|| object.splice_object(&json))
            .ok_or_else(|| unreadable(&"it has no fields"))?;
        if keeps_bytes && has_unknown_fields(&message) {
            object.text(COPY_KEY, &BASE64_STANDARD.encode(event));
        }
        Ok(())
    }
}

/// An event's JSON, which is given up as soon as it is too large: two bytes can be a message full of defaults.
struct Json<'a> {
    bytes: Vec<u8>,
    event: &'a [u8],
}

impl io::Write for Json<'_> {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        match self.bytes.len() + more.len() {
            len if is_bloated(len, self.event) => Err(io::Error::other(bloated())),
            len if len > MAX_JSON_BYTES => {
                Err(io::Error::other("its fields are over the limit of 64 MiB as JSON"))
            }
            _ => self.bytes.write(more),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn has_unknown_fields(message: &DynamicMessage) -> bool {
    fn inside(value: &Value) -> bool {
        match value {
            Value::Message(message) => has_unknown_fields(message),
            Value::List(values) => values.iter().any(inside),
            Value::Map(entries) => entries.values().any(inside),
            _ => false,
        }
    }
    message.unknown_fields().next().is_some() || message.fields().any(|(_, value)| inside(value))
}
