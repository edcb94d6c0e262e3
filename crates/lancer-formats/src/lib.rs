//! Rewrites events of every format as JSON objects. No I/O.
//!
//! So there is one decoder, and types, `_extra` and transforms mean the same whatever an event came as.
//! `docs/formats.md` says what each format gives.

mod access_log;
mod avro;
mod csv;
mod detect;
mod header_time;
mod labels;
mod logfmt;
mod object;
mod pattern;
mod protobuf;
mod registry;
mod syslog;
mod texts;
pub mod time;

pub use avro::AvroFile;
use base64::prelude::{BASE64_STANDARD, Engine};
pub use detect::{detect, fits};
pub use labels::Labels;
use lancer_model::{Csv, Format};
use object::Object;
pub use registry::{LookUp, SchemaId, no_registry};
pub use texts::Texts;

/// An event's JSON may be this much larger than it, and then [`GROWTH_FACTOR`] times its size.
const GROWTH_BYTES: usize = 32 << 10;
const GROWTH_FACTOR: usize = 64;

fn is_bloated(json_bytes: usize, event: &[u8]) -> bool {
    json_bytes > GROWTH_BYTES + GROWTH_FACTOR * event.len()
}

fn bloated() -> String {
    format!("its fields are over {GROWTH_FACTOR} times its own size")
}

/// One event, as it came.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    bytes: &'a [u8],
    /// When it arrived, which tells the year of a time that has none.
    received_ms: i64,
    labels: &'a Labels,
    prefix: &'a [u8],
}

impl<'a> Event<'a> {
    /// One that its batch has stored like this.
    pub fn new(stored: &'a [u8], received_ms: i64, labels: &'a Labels) -> Self {
        let (prefix, bytes) = labels.split(stored);
        Self { bytes, received_ms, labels, prefix }
    }
}

/// Events as JSON. One that could not be read is empty, and has its reason beside its position.
#[derive(Debug, Default)]
pub struct Transcoded {
    /// An object for each event.
    pub json: Texts,
    /// In ascending order.
    failures: Vec<(usize, String)>,
}

impl Transcoded {
    /// Why the event at a position could not be read, if it could not.
    pub fn failure(&self, event: usize) -> Option<&str> {
        Some(&self.failures[self.failures.binary_search_by_key(&event, |(at, _)| *at).ok()?].1)
    }
}

/// Reads the events of one format.
pub struct Transcoder {
    parser: Parser,
    keeps_bytes: bool,
    enough_bytes: usize,
}

enum Parser {
    Json,
    Text,
    Syslog,
    Logfmt,
    AccessLog,
    Csv(Csv),
    Pattern(pattern::Pattern),
    Avro(Box<avro::Schemas>),
    Protobuf(protobuf::Message),
}

impl Transcoder {
    /// Fails if the format's settings are wrong. With `keeps_bytes`, an event that its JSON does not hold
    /// exactly also has its bytes there, in Base64; that would undo a mask.
    pub fn new(format: &Format, keeps_bytes: bool) -> Result<Self, String> {
        let parser = match format {
            Format::Json => Parser::Json,
            Format::Text => Parser::Text,
            Format::Syslog => Parser::Syslog,
            Format::Logfmt => Parser::Logfmt,
            Format::AccessLog => Parser::AccessLog,
            Format::Csv(layout) => csv::check(layout).map(|()| Parser::Csv(layout.clone()))?,
            Format::Regex(pattern) => Parser::Pattern(pattern::Pattern::new(pattern)?),
            Format::Avro(settings) => Parser::Avro(Box::new(avro::Schemas::new(settings)?)),
            Format::Protobuf(settings) => Parser::Protobuf(protobuf::Message::new(settings)?),
        };
        Ok(Self { parser, keeps_bytes, enough_bytes: usize::MAX })
    }

    /// One whose runs leave the rest of their events once they have made so much JSON. Small events can make a lot.
    #[must_use]
    pub fn stopping_at(self, enough_bytes: usize) -> Self {
        Self { enough_bytes, ..self }
    }

    /// Rewrites some events. It fails only if `look_up` does, and the same events can then be tried again.
    pub fn run<'a>(
        &mut self,
        events: impl Iterator<Item = Event<'a>> + Clone,
        look_up: LookUp<'_>,
    ) -> Result<Transcoded, String> {
        let Self { keeps_bytes, enough_bytes, .. } = *self;
        let lines =
            |copy_key, parse: &mut dyn FnMut(&str, &Event<'_>, &mut Object<'_>) -> Result<(), String>| {
                each(events.clone(), enough_bytes, |event, object| {
                    match simdutf8::basic::from_utf8(event.bytes) {
                        Ok(line) => parse(line, event, object),
                        Err(_) => {
                            parse(&String::from_utf8_lossy(event.bytes), event, object)?;
                            object.optional(
                                copy_key,
                                keeps_bytes.then(|| BASE64_STANDARD.encode(event.bytes)).as_deref(),
                            );
                            Ok(())
                        }
                    }
                })
            };
        Ok(match &mut self.parser {
            Parser::Json => until(events, enough_bytes, |event, out| {
                with_labels(event, out);
                Ok(())
            }),
            Parser::Text => lines("message_base64", &mut |line, _, object| {
                object.text("message", line);
                Ok(())
            }),
            Parser::Syslog => lines(COPY_KEY, &mut |line, event, object| {
                syslog::parse(line, event.received_ms).write(event.labels.sender(event.prefix), object);
                Ok(())
            }),
            Parser::Logfmt => lines(COPY_KEY, &mut |line, _, object| logfmt::write(line, object)),
            Parser::AccessLog => lines(COPY_KEY, &mut |line, _, object| access_log::write(line, object)),
            Parser::Csv(layout) => lines(COPY_KEY, &mut |line, _, object| csv::write(layout, line, object)),
            Parser::Pattern(pattern) => {
                lines(COPY_KEY, &mut |line, _, object| pattern.write(line, keeps_bytes, object))
            }
            Parser::Protobuf(message) => {
                each(events, enough_bytes, |event, object| message.write(event.bytes, keeps_bytes, object))
            }
            Parser::Avro(schemas) => {
                let readers = schemas.readers(events.clone().map(|event| event.bytes), look_up)?;
                each(events, enough_bytes, |event, object| readers.write(event.bytes, object))
            }
        })
    }
}

/// Where an event's exact bytes go.
const COPY_KEY: &str = "event_base64";

/// Writes events one after another, until they have made enough.
fn until<'a>(
    events: impl Iterator<Item = Event<'a>>,
    enough_bytes: usize,
    mut write: impl FnMut(&Event<'_>, &mut Vec<u8>) -> Result<(), String>,
) -> Transcoded {
    let Transcoded { mut json, mut failures } = Transcoded::default();
    for (at, event) in events.enumerate() {
        json.push(|out| {
            let start = out.len();
            if let Err(reason) = write(&event, out) {
                out.truncate(start);
                failures.push((at, reason));
            }
        });
        if json.bytes.len() >= enough_bytes {
            break;
        }
    }
    Transcoded { json, failures }
}

/// Makes an object of each event, with the members that `write` gives it and then its labels.
fn each<'a>(
    events: impl Iterator<Item = Event<'a>>,
    enough_bytes: usize,
    mut write: impl FnMut(&Event<'_>, &mut Object<'_>) -> Result<(), String>,
) -> Transcoded {
    until(events, enough_bytes, |event, out| {
        let (start, mut object) = (out.len(), Object::open(out));
        write(event, &mut object)?;
        event.labels.write(event.prefix, &mut object);
        object.close();
        if is_bloated(out.len() - start, event.bytes) { Err(bloated()) } else { Ok(()) }
    })
}

/// Writes a JSON event with its labels. What is not valid stays so, for the decoder to explain.
fn with_labels(event: &Event<'_>, out: &mut Vec<u8>) {
    match event.bytes.trim_ascii_end().strip_suffix(b"}") {
        Some(open) if !open.trim_ascii().is_empty() => {
            out.extend_from_slice(open);
            let mut object = Object::resume(out, open.trim_ascii() == b"{");
            event.labels.write(event.prefix, &mut object);
            object.close();
        }
        _ => out.extend_from_slice(event.bytes),
    }
}

#[cfg(test)]
mod tests;
