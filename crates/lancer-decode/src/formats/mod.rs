//! Each format's events as fields. `docs/formats.md` says what each gives.

mod avro;
mod csv;
pub(crate) mod pattern;
mod protobuf;
mod registry;

pub use avro::AvroFile;
use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_formats::{Labels, Members, Stamp, access_log, log, logfmt, syslog};
use lancer_model::{Csv, Format, now_ms};
pub use registry::{LookUp, SchemaId, no_registry};

use crate::filler::Filler;
use crate::{Input, json};

/// An event's fields may take this many bytes, plus [`GROWTH_FACTOR`] times the event's size.
const GROWTH_BYTES: usize = 32 << 10;
const GROWTH_FACTOR: usize = 64;
/// Small events can have large fields. A run stops early once its fields total this many bytes.
const ENOUGH_BYTES: usize = 8 << 20;
/// Where an event's exact bytes go.
const COPY_KEY: &str = "event_base64";

/// The size limit for an event's fields.
fn allowance(event: &[u8]) -> usize {
    GROWTH_BYTES + GROWTH_FACTOR * event.len()
}

fn bloated() -> String {
    format!("the event decodes to over {GROWTH_FACTOR} times its own size")
}

/// Reads the events of one format.
pub struct Parser {
    kind: Kind,
    keeps_bytes: bool,
}

enum Kind {
    Json,
    Log,
    Text,
    Syslog,
    Logfmt,
    AccessLog,
    Csv(Csv),
    Pattern(pattern::Pattern),
    Avro(Box<avro::Schemas>),
    Protobuf(protobuf::Message),
}

/// One event, as it came.
#[derive(Clone, Copy)]
pub(crate) struct Event<'a> {
    pub(crate) bytes: &'a [u8],
    /// When it arrived, which tells the year of a time that has none.
    pub(crate) received_ms: i64,
    pub(crate) labels: &'a Labels,
    pub(crate) prefix: &'a [u8],
}

/// What a parser needs for one run of events.
struct Session<'a> {
    parser: &'a Parser,
    avro: Option<avro::Readers<'a>>,
    groups: Option<regex::CaptureLocations>,
    valid: Valid<'a>,
}

/// The text of some events, if all of it is UTF-8. Validating it once is faster than validating each event.
#[derive(Clone, Copy, Default)]
struct Valid<'a>(&'a str);

impl<'a> Valid<'a> {
    fn of(input: Input<'a>) -> Self {
        let first = input.spans.first().map_or(0, |span| span.start as usize);
        Self(simdutf8::basic::from_utf8(&input.text[first..first + input.text_bytes()]).unwrap_or_default())
    }

    /// An event's text, if it is UTF-8.
    #[inline]
    fn text(self, event: &'a [u8]) -> Option<&'a str> {
        let start = event.as_ptr().addr().wrapping_sub(self.0.as_ptr().addr());
        self.0.get(start..start.wrapping_add(event.len())).or_else(|| simdutf8::basic::from_utf8(event).ok())
    }
}

impl Parser {
    /// The parser of JSON.
    pub const JSON: Self = Self { kind: Kind::Json, keeps_bytes: false };

    /// Creates a parser. Fails if the format's settings are wrong. With `keeps_bytes`, an event that its fields do not hold
    /// exactly also gets a field with its bytes in Base64, which would defeat a mask.
    pub fn new(format: &Format, keeps_bytes: bool) -> Result<Self, String> {
        let kind = match format {
            Format::Json => Kind::Json,
            Format::Log => Kind::Log,
            Format::Text => Kind::Text,
            Format::Syslog => Kind::Syslog,
            Format::Logfmt => Kind::Logfmt,
            Format::AccessLog => Kind::AccessLog,
            Format::Csv(layout) => csv::check(layout).map(|()| Kind::Csv(layout.clone()))?,
            Format::Regex(pattern) => Kind::Pattern(pattern::Pattern::new(pattern)?),
            Format::Avro(settings) => Kind::Avro(Box::new(avro::Schemas::new(settings)?)),
            Format::Protobuf(settings) => Kind::Protobuf(protobuf::Message::new(settings)?),
        };
        Ok(Self { kind, keeps_bytes })
    }

    /// Gets the schemas that some events name. It fails only if `look_up` does, and can then be tried again.
    pub fn prepare(
        &mut self,
        input: Input<'_>,
        labels: &[&Labels],
        look_up: LookUp<'_>,
    ) -> Result<(), String> {
        match &mut self.kind {
            Kind::Avro(schemas) => schemas.prepare(events(input, labels).map(|event| event.bytes), look_up),
            _ => Ok(()),
        }
    }

    fn session<'a>(&'a self, events: impl Iterator<Item = &'a [u8]>) -> Session<'a> {
        Session {
            parser: self,
            valid: Valid::default(),
            avro: if let Kind::Avro(schemas) = &self.kind { Some(schemas.readers(events)) } else { None },
            groups: if let Kind::Pattern(pattern) = &self.kind { Some(pattern.groups()) } else { None },
        }
    }

    /// The fields of one event that is not JSON.
    pub(crate) fn fields_of<'a>(
        &'a self,
        stored: &'a [u8],
        received_ms: i64,
        labels: &'a Labels,
    ) -> Result<Members<'a>, String> {
        let ((prefix, bytes), mut fields) = (labels.split(stored), Members::default());
        self.session([bytes].into_iter()).read(Event { bytes, received_ms, labels, prefix }, &mut fields)?;
        if fields.weight() > allowance(bytes) {
            return Err(bloated());
        }
        labels.add_to(prefix, &mut fields);
        Ok(fields)
    }

    pub(crate) fn fill(
        &self,
        input: Input<'_>,
        labels: &[&Labels],
        filler: &mut Filler,
        memory: &mut json::Memory,
    ) {
        match self.kind {
            Kind::Json => return json::fill(input, labels, filler, memory, None),
            Kind::Log => return self.fill_log(input, labels, filler, memory),
            _ => {}
        }
        // The fields of the other formats are pieces of their line.
        let can_grow =
            matches!(self.kind, Kind::Csv(_) | Kind::Pattern(_) | Kind::Avro(_) | Kind::Protobuf(_));
        let mut session = self.session(events(input, labels).map(|event| event.bytes));
        let (mut fields, mut weight) = (Members::default(), 0);
        session.valid = Valid::of(input);
        for event in events(input, labels) {
            let read = session.read(event, &mut fields);
            let own = if can_grow { fields.weight() } else { 0 };
            match read.and_then(|()| if own > allowance(event.bytes) { Err(bloated()) } else { Ok(()) }) {
                Ok(()) => {
                    event.labels.add_to(event.prefix, &mut fields);
                    filler.add(&mut fields);
                }
                Err(reason) => {
                    fields.0.clear();
                    filler.reject(reason);
                }
            }
            weight += own + event.labels.weight();
            if weight >= ENOUGH_BYTES {
                break;
            }
        }
    }

    /// Adds the events of a log. A JSON object gives its fields, and anything else is text.
    fn fill_log<'a>(
        &self,
        input: Input<'a>,
        labels: &'a [&'a Labels],
        filler: &mut Filler,
        memory: &mut json::Memory,
    ) {
        let mut fields = Members::default();
        let valid = Valid::of(input);
        let mut add_text = |event: Event<'a>, filler: &mut Filler| match valid.text(event.bytes) {
            Some(text) => {
                let time = filler.layouts.read(text, &mut fields);
                event.labels.add_to(event.prefix, &mut fields);
                event.add(&mut fields, time, filler);
            }
            None => self.add_damaged(event, filler),
        };
        if events(input, labels).any(|event| event.bytes.trim_ascii_start().starts_with(b"{")) {
            json::fill(input, labels, filler, memory, Some(&mut add_text));
        } else {
            events(input, labels).for_each(|event| add_text(event, filler));
        }
    }

    /// Adds an event of a log that is not UTF-8.
    fn add_damaged(&self, event: Event<'_>, filler: &mut Filler) {
        let text = String::from_utf8_lossy(event.bytes);
        let (object, mut fields) = (json::repair(&text), Members::default());
        let time = match object.as_deref().and_then(Members::parse) {
            Some(members) => {
                fields = members;
                None
            }
            None => log::read(&text, &mut fields),
        };
        let mut fields = fields.into_owned();
        fields.text(COPY_KEY, self.keeps_bytes.then(|| BASE64_STANDARD.encode(event.bytes)));
        event.labels.add_to(event.prefix, &mut fields);
        event.add(&mut fields, time, filler);
    }
}

impl Event<'_> {
    /// Adds its row, with the time that its text starts with.
    #[inline]
    fn add(self, fields: &mut Members<'_>, time: Option<Stamp<'_>>, filler: &mut Filler) {
        let clock = &mut filler.writer.clock;
        let logged = time.and_then(|_| clock.parse(self.labels.logged(self.prefix)?));
        let time = time.and_then(|time| time.instant(clock, self.received_ms, logged));
        filler.add(fields);
        time.into_iter().for_each(|micros| filler.time_last_row(micros));
    }
}

fn events<'a>(input: Input<'a>, labels: &'a [&'a Labels]) -> impl Iterator<Item = Event<'a>> {
    input.runs(labels).flat_map(move |(spans, run, labels)| {
        spans.iter().map(move |span| {
            let (prefix, bytes) = labels.split(input.bytes(span));
            Event { bytes, received_ms: run.received_ms, labels, prefix }
        })
    })
}

impl<'a> Session<'a> {
    /// Adds an event's own fields, or says why it has none.
    #[inline]
    fn read(&mut self, event: Event<'a>, fields: &mut Members<'a>) -> Result<(), String> {
        let Parser { kind, keeps_bytes } = self.parser;
        match (kind, &self.avro) {
            (_, Some(readers)) => return readers.read(event.bytes).map(|record| *fields = record),
            (Kind::Protobuf(message), _) => {
                return message.read(event.bytes, *keeps_bytes).map(|record| *fields = record);
            }
            _ => {}
        }
        if let Some(line) = self.valid.text(event.bytes) {
            return self.line(line, event, fields);
        }
        let (line, mut borrowed) = (String::from_utf8_lossy(event.bytes), Members::default());
        self.line(&line, event, &mut borrowed)?;
        *fields = borrowed.into_owned();
        let key = if let Kind::Text = kind { "message_base64" } else { COPY_KEY };
        fields.text(key, keeps_bytes.then(|| BASE64_STANDARD.encode(event.bytes)));
        Ok(())
    }

    #[inline]
    fn line<'b>(&mut self, line: &'b str, event: Event<'a>, fields: &mut Members<'b>) -> Result<(), String>
    where
        'a: 'b,
    {
        match (&self.parser.kind, &mut self.groups) {
            (Kind::Syslog, _) => {
                syslog::read(line, event.received_ms, || event.labels.sender(event.prefix), fields)
            }
            (Kind::Logfmt, _) => logfmt::read(line, fields)?,
            (Kind::AccessLog, _) => access_log::read(line, fields)?,
            (Kind::Csv(layout), _) => csv::read(layout, line, fields)?,
            (Kind::Pattern(pattern), Some(groups)) => {
                pattern.read(line, groups, self.parser.keeps_bytes, fields)?
            }
            _ => fields.text("message", Some(line)),
        }
        Ok(())
    }
}

/// Whether an input that starts with `head` looks like `format`.
pub fn fits(format: &Format, head: &[u8]) -> bool {
    match (format, lancer_formats::detect(head)) {
        (Format::Log, found) => return matches!(found, Format::Log | Format::Json),
        (Format::Text, found) => return found == Format::Log,
        (Format::Json | Format::Syslog, found) => return found == *format,
        _ => {}
    }
    let lines = lancer_formats::sample(head);
    let failures = |parser: Parser| {
        lines.iter().filter(|line| parser.fields_of(line, now_ms(), Labels::NONE).is_err()).count()
    };
    Parser::new(format, false).is_ok_and(|parser| 2 * failures(parser) <= lines.len())
}

#[cfg(test)]
mod tests;
