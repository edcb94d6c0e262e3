//! Decoding a few batches, on any thread.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry as Slot;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use lancer_buffer::{Content, Entry};
use lancer_decode::{Decoder, Input, Outgrown, Parser, Projection, Provenance, Rows, SchemaId, Transform};
use lancer_formats::Labels;
use lancer_model::{Avro, Format, KnownType, Minutes, Schema, Stream};
use lancer_tasks::lock;

use crate::pace::Pace;
use crate::piece::{Part, Piece};
use crate::writing::{Writing, Written, labels_of};
use crate::{RUN_BYTES, TURN, registry};

const MAX_PARSERS: usize = 64;
/// A job leaves the rest of its events once its rows take this much. Few bytes can make many columns.
const ROW_BYTES: usize = 4 * RUN_BYTES;

thread_local! {
    /// A per-thread buffer to unpack into. A new buffer must be zeroed first, and decoders far outnumber threads.
    static ROOM: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Batches that are written alike, and arrived within one minute.
pub(crate) struct Job {
    writing: Writing,
    entries: Vec<Entry>,
    bytes: usize,
    /// Whether it is to be decoded with all its columns, whatever its reader needs.
    pub(crate) is_wide: bool,
}

/// Why a job has not decoded all its events.
pub(crate) enum Halt {
    /// The job has used its share of time or memory.
    Tired,
    /// The next events need this schema.
    Outgrown(Schema),
    /// The next events need these schemas from this registry.
    Unprepared(String, Vec<SchemaId>),
    /// A mask's key, or a schema registry, is unavailable.
    Lacking(String),
}

impl Job {
    /// Cuts entries into jobs.
    pub(crate) fn all_of(entries: &[Entry], stream: &Stream) -> Vec<Self> {
        let mut jobs: Vec<Self> = Vec::new();
        for entry in entries.iter().filter(|entry| entry.accepted() > 0) {
            let Content::Events { batch, revision, .. } = &entry.content else { continue };
            let (writing, bytes) =
                (Writing::of(batch, stream, *revision), batch.header().event_bytes as usize);
            let can_take = |job: &&mut Self| {
                job.bytes < RUN_BYTES
                    && job.writing == writing
                    && Minutes::start_of(job.entries[0].time_ms) == Minutes::start_of(entry.time_ms)
            };
            match jobs.last_mut().filter(can_take) {
                Some(job) => {
                    job.entries.push(entry.clone());
                    job.bytes += bytes;
                }
                None => jobs.push(Self { writing, entries: vec![entry.clone()], bytes, is_wide: false }),
            }
        }
        jobs
    }

    /// The arrival time of the job's first events, and the job's size in bytes.
    pub(crate) fn extent(&self) -> (i64, usize) {
        (self.entries[0].time_ms, self.bytes)
    }
}

/// The decoders for one stream under one spec and schema. Each job borrows a decoder, which keeps what it has learned.
pub(crate) struct Decoders {
    pub(crate) stream: Arc<Stream>,
    projection: Projection,
    transform: Result<Option<Arc<Transform>>, String>,
    /// Idle decoders: one pool for the projection, and one for wide jobs.
    idle: [Mutex<Vec<Tools>>; 2],
    /// The schema ids that the registry has just reported unknown. Looking up many ids can outlast the cache of its answers.
    pub(crate) unknown: Mutex<HashSet<SchemaId>>,
}

struct Tools {
    decoder: Decoder,
    /// A parser for each format, with its schema registry, if any.
    parsers: HashMap<Written, (Parser, String)>,
    pace: Pace,
    /// The last file types that the schema was checked to have.
    known_types: Option<String>,
}

/// Unpacked events, waiting to be decoded.
#[derive(Default)]
struct Unpacked {
    text: Vec<u8>,
    spans: Vec<Range<u32>>,
    /// The parts that cover `spans`, each with its producer and its index in `labels`.
    parts: VecDeque<(Part, u128, usize)>,
    labels: Vec<Labels>,
}

impl Decoders {
    pub(crate) fn new(stream: Arc<Stream>, projection: Projection) -> Self {
        let (transform, (idle, unknown)) =
            (Transform::new(&stream.spec, lancer_tasks::look_up), Default::default());
        Self { stream, projection, transform, idle, unknown }
    }

    /// Frees idle decoders, keeping only enough for a trickle of events.
    pub(crate) fn rest(&self) {
        self.idle.iter().for_each(|idle| lock(idle).truncate(1));
    }

    /// Decodes a job's events: all of them, or the first few if it halts.
    pub(crate) fn decode(&self, job: &Job) -> (Vec<Piece>, Option<Halt>) {
        let (idle, projection) = (
            &self.idle[usize::from(job.is_wide)],
            if job.is_wide { &Projection::All } else { &self.projection },
        );
        let tools = lock(idle).pop();
        let mut tools = match tools.map_or_else(|| self.new_tools(projection), Ok) {
            Ok(tools) => tools,
            Err(problem) => return (Vec::new(), Some(Halt::Lacking(problem))),
        };
        let (mut pieces, mut unpacked) = (Vec::new(), Unpacked { text: ROOM.take(), ..Unpacked::default() });
        let halt = self.decode_with(&mut tools, job, &mut unpacked, &mut pieces).err();
        if unpacked.text.len() <= 2 * RUN_BYTES {
            ROOM.set(unpacked.text);
        }
        lock(idle).push(tools);
        (pieces, halt)
    }

    fn new_tools(&self, projection: &Projection) -> Result<Tools, String> {
        let Stream { schema, spec, .. } = &*self.stream;
        let decoder = Decoder::transforming(schema, &spec.time, projection, self.transform.clone()?)
            .for_rules(&spec.rules);
        let pace = match spec.format {
            _ if !spec.transform.parse.is_empty() || !spec.transform.redact.is_empty() => Pace::CAREFUL,
            _ if !spec.transform.set.is_empty() || spec.transform.filter.is_some() => Pace::SHORT,
            Format::Regex(_) => Pace::CAREFUL,
            _ => Pace::FULL,
        };
        Ok(Tools { decoder, parsers: HashMap::new(), pace, known_types: None })
    }

    fn decode_with(
        &self,
        tools: &mut Tools,
        job: &Job,
        unpacked: &mut Unpacked,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), Halt> {
        let started = Instant::now();
        self.require_types(tools, job)?;
        for entry in &job.entries {
            if let Err(reason) = unpacked.add(entry) {
                self.drain(tools, job, unpacked, pieces, started)?;
                let parts = Part::all_of(std::slice::from_ref(entry)).map(|(_, part)| part).collect();
                pieces.push(Piece {
                    stream: self.stream.clone(),
                    parts,
                    rows: Err(reason),
                    spans: Vec::new(),
                    malformed: Vec::new(),
                    bytes: 0,
                });
            }
        }
        self.drain(tools, job, unpacked, pieces, started)
    }

    /// Halts unless the schema has the columns of the file that the events were read from.
    fn require_types(&self, tools: &mut Tools, job: &Job) -> Result<(), Halt> {
        let Stream { schema, spec, .. } = &*self.stream;
        let Some(types) =
            job.writing.types.as_ref().filter(|types| tools.known_types.as_ref() != Some(*types))
        else {
            return Ok(());
        };
        if schema.may_grow_at(job.entries[0].time_ms) {
            let mut larger = schema.clone();
            larger.suggest(
                &serde_json::from_str::<Vec<KnownType>>(types).unwrap_or_default(),
                &spec.transform,
                // A later CSV file may have more decimal places.
                !matches!(spec.format, Format::Csv(_)),
            );
            if larger != *schema {
                return Err(Halt::Outgrown(larger));
            }
            tools.known_types = Some(types.clone());
        }
        Ok(())
    }

    /// Decodes what has been unpacked, in pieces that fit the processor's cache and the turn.
    fn drain(
        &self,
        tools: &mut Tools,
        job: &Job,
        unpacked: &mut Unpacked,
        pieces: &mut Vec<Piece>,
        started: Instant,
    ) -> Result<(), Halt> {
        let mut spans = &unpacked.spans[..];
        while !spans.is_empty() {
            if !pieces.is_empty()
                && (started.elapsed() > TURN
                    || pieces.iter().map(|piece| piece.bytes).sum::<usize>() > ROW_BYTES)
            {
                return Err(Halt::Tired);
            }
            // Use equal pieces, so that the last piece is not short.
            let even = spans.len().div_ceil(spans.len().div_ceil(tools.decoder.events_at_once()));
            let (began, some) = (Instant::now(), tools.pace.cut(&spans[..even]));
            let (mut provenance, mut labels, mut left) = (Vec::new(), Vec::new(), some.len());
            for (part, producer, at) in &unpacked.parts {
                let events = part.len().min(left);
                provenance.push(Provenance {
                    events,
                    received_ms: part.time_ms,
                    producer: *producer,
                    first_seq: part.seqs.start,
                });
                labels.push(&unpacked.labels[*at]);
                left -= events;
                if left == 0 {
                    break;
                }
            }
            let rows = self.rows(
                tools,
                &job.writing.format,
                Input { text: &unpacked.text, spans: some, provenance: &provenance },
                &labels,
            )?;
            let done;
            (done, spans) = spans.split_at(rows.events());
            let bytes_of = |span: &Range<u32>| unpacked.text[span.start as usize..span.end as usize].to_vec();
            let malformed = Vec::from_iter(rows.malformed.iter().map(|bad| bytes_of(&done[bad.event])));
            pieces.push(Piece {
                stream: self.stream.clone(),
                parts: take_events(&mut unpacked.parts, done.len()),
                bytes: rows.bytes()
                    + 8 * done.len()
                    + malformed.iter().map(|event| event.len() + 200).sum::<usize>(),
                rows: Ok(rows),
                spans: done.to_vec(),
                malformed,
            });
            tools.pace.note(done, began.elapsed());
        }
        unpacked.spans.clear();
        Ok(())
    }

    fn rows(
        &self,
        tools: &mut Tools,
        written: &Written,
        input: Input<'_>,
        labels: &[&Labels],
    ) -> Result<Rows, Halt> {
        if tools.parsers.len() >= MAX_PARSERS {
            tools.parsers.retain(|written, _| !matches!(written, Written::Csv(..)));
        }
        let (parser, registry) = match tools.parsers.entry(written.clone()) {
            Slot::Occupied(known) => known.into_mut(),
            Slot::Vacant(new) => {
                let (spec, format) = (&self.stream.spec, written.format(&self.stream));
                // The newest address serves older events too, so that a registry can move.
                let registry = [&spec.format, &format].into_iter().find_map(|format| match format {
                    Format::Avro(Avro { registry, .. }) => registry.clone(),
                    _ => None,
                });
                let parser =
                    Parser::new(&format, spec.transform.allows_copies(&format)).map_err(Halt::Lacking)?;
                new.insert((parser, registry.unwrap_or_default()))
            }
        };
        let wanted = RefCell::new(Vec::new());
        let look_up = |id| {
            let known = lock(&self.unknown).contains(&id).then_some(Ok(None));
            known.or_else(|| registry::remembered(registry, id)).unwrap_or_else(|| {
                wanted.borrow_mut().push(id);
                Ok(None)
            })
        };
        let prepared = parser.prepare(input, labels, &look_up);
        if !wanted.borrow().is_empty() {
            return Err(Halt::Unprepared(registry.clone(), wanted.take()));
        }
        prepared.map_err(Halt::Lacking)?;
        tools.decoder.decode_as(parser, input, labels).map_err(|Outgrown(schema)| Halt::Outgrown(schema))
    }
}

impl Unpacked {
    /// Adds an entry's events, except duplicates.
    fn add(&mut self, entry: &Entry) -> Result<(), String> {
        let Content::Events { batch, fresh, .. } = &entry.content else { return Ok(()) };
        let (header, first) = (batch.header(), self.spans.len());
        let end = self.spans.last().map_or(0, |span| span.end as usize);
        batch
            .unpack(&mut self.text, end, &mut self.spans)
            .inspect_err(|_| self.spans.truncate(first))
            .map_err(|error| error.to_string())?;
        if entry.accepted() < header.events.into() {
            let all = self.spans.split_off(first);
            self.spans.extend(
                fresh.iter().cloned().flatten().map(|seq| all[(seq - header.first_seq) as usize].clone()),
            );
        }
        let labels = labels_of(batch);
        if self.labels.last() != Some(&labels) {
            self.labels.push(labels);
        }
        self.parts.extend(
            Part::all_of(std::slice::from_ref(entry))
                .map(|(_, part)| (part, header.producer.0, self.labels.len() - 1)),
        );
        Ok(())
    }
}

/// Removes and returns the parts of the next `events` events, splitting the last part if necessary.
fn take_events(parts: &mut VecDeque<(Part, u128, usize)>, mut events: usize) -> Vec<Part> {
    let mut taken = Vec::new();
    while let Some((part, ..)) = parts.front_mut().filter(|_| events > 0) {
        let end = part.seqs.start + part.len().min(events) as u64;
        events -= taken.push_mut(Part { seqs: part.seqs.start..end, ..*part }).len();
        part.seqs.start = end;
        parts.pop_front_if(|(part, ..)| part.seqs.is_empty());
    }
    taken
}
