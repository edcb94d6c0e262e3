//! One pass over some inputs, on every core, in bounded memory.
//!
//! Workers take chunks in order and decode them side by side. The first chunk that has a column decides its type,
//! so a chunk that needs a larger schema waits until all those before it have been decoded.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use lancer_decode::{Decoder, Input, Outgrown, Parser, Projection, Provenance, Rows, Transform};
use lancer_formats::{Labels, Texts};
use lancer_model::{Format, Schema, Type, now_ms};

use crate::chunks::{Chunk, Reader, Records};
use crate::format::Kind;
use crate::input::{Inputs, Source};
use crate::{Error, Result, lock, parquet};

/// What to read.
#[derive(Clone)]
pub(crate) struct Pass<'a> {
    /// Only the input of this name.
    pub(crate) input: Option<&'a str>,
    pub(crate) projection: Projection,
    /// The schema that an earlier pass found.
    pub(crate) schema: Option<Schema>,
    /// Whether one worker must see all the rows, in order.
    pub(crate) is_ordered: bool,
}

/// What a pass found, beside what its workers kept.
#[derive(Debug, Default)]
pub(crate) struct Scanned {
    pub(crate) schema: Schema,
    pub(crate) rows: u64,
    pub(crate) untimed: u64,
    pub(crate) malformed: u64,
    pub(crate) filtered: u64,
    pub(crate) unparsed: u64,
    /// The first malformed row's description, with its chunk's number.
    pub(crate) first_malformed: Option<(u64, String)>,
    /// By column, how many values did not fit.
    pub(crate) wrong_type: BTreeMap<String, u64>,
    /// The columns whose key any row had, even with a null.
    pub(crate) present: BTreeSet<Arc<str>>,
}

struct Feed<'a> {
    sources: std::vec::IntoIter<&'a Source>,
    current: Option<(&'a Source, Reader)>,
    chunks: u64,
}

#[derive(Default)]
struct State {
    schema: Arc<Schema>,
    /// Every chunk below this has been decoded, and so have those in `decoded`.
    decoded_below: u64,
    decoded: BTreeSet<u64>,
    is_stopped: bool,
    scanned: Scanned,
}

struct Scan<'a> {
    inputs: &'a Inputs,
    projection: Projection,
    /// The columns to read from a file. A transform may use any column.
    wanted: Projection,
    transform: Option<Arc<Transform>>,
    feed: Mutex<Feed<'a>>,
    state: Mutex<State>,
    changed: Condvar,
}

impl Inputs {
    /// Calls `each` with every batch of rows, on one of the workers that `start` makes, until a call breaks. Returns the workers.
    pub(crate) fn scan<W: Send>(
        &self,
        pass: Pass<'_>,
        start: impl Fn() -> W + Sync,
        each: impl Fn(&mut W, &Rows) -> ControlFlow<()> + Sync,
    ) -> Result<(Vec<W>, Scanned)> {
        let mut sources = self.sources_of(pass.input);
        // Types are inferred from the first values, which must not depend on the order of the arguments.
        if !pass.is_ordered {
            sources.sort_by_key(|source| &source.name);
        }
        let bytes: u64 = sources.iter().map(|source| source.bytes).sum();
        self.progress.done.store(self.progress.total.fetch_add(bytes, Relaxed), Relaxed);
        let schema = Arc::new(pass.schema.map_or_else(|| self.first_schema(&sources), Ok)?);
        let scan = Scan {
            inputs: self,
            wanted: if self.options.transform.is_empty() { pass.projection.clone() } else { Projection::All },
            projection: pass.projection,
            transform: self.options.transform()?,
            feed: Mutex::new(Feed { sources: sources.into_iter(), current: None, chunks: 0 }),
            state: Mutex::new(State { schema, ..State::default() }),
            changed: Condvar::new(),
        };
        let cores =
            if pass.is_ordered { 1 } else { std::thread::available_parallelism().map_or(1, NonZero::get) };
        let workers = std::thread::scope(|scope| {
            let work = || {
                let mut worker = start();
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    scan.work(|rows| each(&mut worker, rows))
                }));
                if !matches!(outcome, Ok(Ok(ControlFlow::Continue(())))) {
                    lock(&scan.state).is_stopped = true;
                    scan.changed.notify_all();
                }
                outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|_| worker)
            };
            let spawn = |_| std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work);
            let threads = (0..cores)
                .map(spawn)
                .collect::<std::io::Result<Vec<_>>>()
                .map_err(|error| Error(format!("cannot start a thread: {error}")))?;
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect::<Result<_>>()
        })?;
        let state = scan.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok((workers, Scanned { schema: Arc::unwrap_or_clone(state.schema), ..state.scanned }))
    }

    /// Returns the declared columns, and the columns listed in headers and footers.
    pub(crate) fn first_schema(&self, sources: &[&Source]) -> Result<Schema> {
        let is_key = |name: &str| sources.iter().any(|source| source.partition.keys().any(|key| key == name));
        let mut schema = Schema::offline(|name| {
            !self.options.names(&format!("{name}_2")) && (self.options.names(name) || is_key(name))
        });
        // Where two files disagree on a scalar, one type holds both, and that is text if no other does.
        let mut common = BTreeMap::new();
        for (keys, kind) in sources.iter().flat_map(|source| &source.types) {
            let known: &mut Type = common.entry(keys).or_insert(*kind);
            if known != kind && !known.is_container() && !kind.is_container() {
                *known = known.widened(*kind).unwrap_or(Type::String);
            }
        }
        for source in sources {
            let types = Vec::from_iter(source.types.iter().map(|(keys, _)| (keys.clone(), common[keys])));
            schema.suggest(&types, &self.options.transform, !matches!(source.kind, Kind::Csv(_)));
        }
        schema
            .declare(&self.options.schema, &Format::Json, &self.options.transform)
            .map_err(|(_, problem)| Error(problem))?;
        Ok(schema)
    }
}

impl<'a> Scan<'a> {
    fn work(&self, mut each: impl FnMut(&Rows) -> ControlFlow<()>) -> Result<ControlFlow<()>> {
        let (mut text, mut decoder, received_ms) = (Texts::default(), None, now_ms());
        let (options, mut parser): (_, Option<(&Format, Parser)>) = (&self.inputs.options, None);
        let run_of = |events| Provenance { events, received_ms, producer: 0, first_seq: 0 };
        while let Some((number, source, chunk)) = self.next_chunk(&mut text)? {
            let mut give = |rows: &Rows, event: Option<&[u8]>, is_last| {
                let (filtered, rows) = (rows.filtered(), &rows.clone().kept());
                lock(&self.state).scanned.add(number, source, event, rows, filtered);
                if is_last {
                    self.note_decoded(number);
                }
                each(rows).is_continue()
            };
            match (chunk, &source.kind) {
                (Chunk::Events(events), kind) => {
                    let format = if let Kind::Events(format) = kind { format } else { &Format::Json };
                    let (_, parser) = match &mut parser {
                        Some(known) if known.0 == format => known,
                        slot => slot.insert((
                            format,
                            Parser::new(format, options.transform.allows_copies(format))
                                .map_err(unreadable(source))?,
                        )),
                    };
                    text = events;
                    let (mut spans, labels) =
                        (&text.spans[..], Labels::new(std::iter::empty(), source.wrapper.prefix()));
                    while !spans.is_empty() {
                        let input = Input { text: &text.bytes, spans, provenance: &[run_of(spans.len())] };
                        parser
                            .prepare(input, &[], &lancer_decode::no_registry)
                            .map_err(unreadable(source))?;
                        let Some(rows) = self.decode(number, &mut decoder, |decoder| {
                            decoder.decode_as(parser, input, &[&labels])
                        }) else {
                            return Ok(ControlFlow::Continue(()));
                        };
                        let bad = rows.malformed.first().map(|bad| {
                            &text.bytes[spans[bad.event].start as usize..spans[bad.event].end as usize]
                        });
                        spans = &spans[rows.events()..];
                        if !give(&rows, bad, spans.is_empty()) {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                }
                (Chunk::Table(records), _) => {
                    let read = records.fields(source, &self.wanted, &options.time);
                    let is_untouched = self.transform.is_none();
                    let Some(mut rows) = self.decode(number, &mut decoder, |decoder| {
                        match is_untouched.then(|| records.plain_batch(decoder.arrow_schema())).flatten() {
                            Some(batch) => Ok(Rows::new(batch)),
                            None => decoder.decode_fields(run_of(records.len()), &read),
                        }
                    }) else {
                        return Ok(ControlFlow::Continue(()));
                    };
                    match &records {
                        Records::Parquet(batch) => {
                            parquet::restore(&mut rows, batch, &options.time).map_err(unreadable(source))?
                        }
                        // Rules use a column's first entry in `written`, so the file's own text goes in front.
                        Records::Csv(sheet, records) if is_untouched => {
                            let written =
                                |name: &String| Some((name.as_str().into(), records.written(sheet, name)?));
                            rows.written.splice(..0, options.uses.spelled.iter().filter_map(written));
                        }
                        _ => {}
                    }
                    if !give(&rows, None, true) {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn note_decoded(&self, number: u64) {
        let State { decoded, decoded_below, .. } = &mut *lock(&self.state);
        decoded.insert(number);
        while decoded.remove(decoded_below) {
            *decoded_below += 1;
        }
        self.changed.notify_all();
    }

    fn next_chunk(&self, spare: &mut Texts) -> Result<Option<(u64, &'a Source, Chunk<'a>)>> {
        let mut feed = lock(&self.feed);
        while !lock(&self.state).is_stopped {
            if let Some((source, mut reader)) = feed.current.take() {
                if let Some(chunk) = reader.next(source, spare).map_err(unreadable(source))? {
                    (feed.current, feed.chunks) = (Some((source, reader)), feed.chunks + 1);
                    return Ok(Some((feed.chunks - 1, source, chunk)));
                }
                self.inputs.note_encoding(source);
                lock(&self.state).scanned.present.extend(source.names().map(Arc::from));
            }
            let Some(source) = feed.sources.next() else { break };
            feed.current =
                Some((source, Reader::open(self.inputs, source, &self.wanted).map_err(unreadable(source))?));
        }
        Ok(None)
    }

    /// Decodes a chunk, growing the shared schema if need be. `None` if the scan has been stopped.
    fn decode(
        &self,
        number: u64,
        decoder: &mut Option<(Arc<Schema>, Decoder)>,
        read: impl Fn(&mut Decoder) -> std::result::Result<Rows, Outgrown>,
    ) -> Option<Rows> {
        loop {
            let schema = lock(&self.state).schema.clone();
            decoder.take_if(|(known, _)| !Arc::ptr_eq(known, &schema));
            let new = || {
                (
                    schema.clone(),
                    Decoder::transforming(
                        &schema,
                        &self.inputs.options.time,
                        &self.projection,
                        self.transform.clone(),
                    )
                    .for_rules(&self.inputs.options.uses.rules),
                )
            };
            let outcome = read(&mut decoder.get_or_insert_with(new).1);
            match outcome {
                Ok(rows) => return Some(rows),
                Err(Outgrown(larger)) => {
                    let is_early = |state: &mut State| state.decoded_below < number && !state.is_stopped;
                    let mut state = self
                        .changed
                        .wait_while(lock(&self.state), is_early)
                        .unwrap_or_else(PoisonError::into_inner);
                    if state.is_stopped {
                        return None;
                    } else if Arc::ptr_eq(&state.schema, &schema) {
                        state.schema = Arc::new(larger);
                    }
                }
            }
        }
    }
}

fn unreadable<E: Display>(source: &Source) -> impl Fn(E) -> Error {
    |error| Error(format!("cannot read {}: {error}", source.name))
}

impl Scanned {
    /// Adds the counts of some rows. `event` is the text of their first malformed event, if the format has text.
    fn add(&mut self, number: u64, source: &Source, event: Option<&[u8]>, rows: &Rows, filtered: usize) {
        self.filtered += filtered as u64;
        self.present.extend(rows.present());
        self.unparsed += rows.unparsed.count_set_bits() as u64;
        self.rows += rows.batch.num_rows() as u64;
        self.untimed += rows.untimed.count_set_bits() as u64;
        self.malformed += rows.malformed.len() as u64;
        rows.wrong_type.iter().for_each(|(name, rows)| {
            *self.wrong_type.entry(name.to_string()).or_default() += rows.count_set_bits() as u64
        });
        if let Some(bad) = rows
            .malformed
            .first()
            .filter(|_| self.first_malformed.as_ref().is_none_or(|(first, _)| number < *first))
        {
            let start = |text: &[u8]| String::from_utf8_lossy(&text[..text.len().min(200)]).into_owned();
            let detail = event.map_or_else(
                || start(bad.reason.as_bytes()),
                |event| format!("{}: {}", bad.reason, start(event)),
            );
            self.first_malformed = Some((number, format!("{}: {detail}", source.name)));
        }
    }
}
