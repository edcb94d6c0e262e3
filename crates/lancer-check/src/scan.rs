//! One pass over some inputs, on every core, in bounded memory.
//!
//! Workers take chunks in order and decode them side by side. A column's first value decides its type,
//! so a chunk that needs a larger schema waits until all those before it have been decoded.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use lancer_decode::{Decoder, Input, Outgrown, Projection, Rows};
use lancer_formats::Texts;
use lancer_model::{Format, MAX_COLUMNS, Schema, Type, now_ms};

use crate::chunks::{Chunk, Reader};
use crate::format::Kind;
use crate::input::{Inputs, Source};
use crate::rewrite::{Events, Rewriter};
use crate::{Error, Result, lock, parquet};

/// What to read.
#[derive(Clone)]
pub(crate) struct Pass<'a> {
    /// Only the input of this name.
    pub(crate) input: Option<&'a str>,
    pub(crate) projection: Projection,
    /// What an earlier pass found.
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
    /// The first of those, with its chunk's number.
    pub(crate) first_malformed: Option<(u64, String)>,
    /// By column, how many values did not fit.
    pub(crate) wrong_type: BTreeMap<String, u64>,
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
    /// What is asked of a file. A transform may use any of its columns.
    wanted: Projection,
    feed: Mutex<Feed<'a>>,
    state: Mutex<State>,
    changed: Condvar,
}

impl Inputs {
    /// Shows every row to one of some workers, until one of them breaks. Returns the workers.
    pub(crate) fn scan<W: Send>(
        &self,
        pass: Pass<'_>,
        start: impl Fn() -> W + Sync,
        each: impl Fn(&mut W, &Rows) -> ControlFlow<()> + Sync,
    ) -> Result<(Vec<W>, Scanned)> {
        let sources: Vec<_> = self
            .sources
            .iter()
            .filter(|source| pass.input.is_none_or(|input| input == source.input))
            .collect();
        let bytes: u64 = sources.iter().map(|source| source.bytes).sum();
        self.progress.done.store(self.progress.total.fetch_add(bytes, Relaxed), Relaxed);
        let schema = Arc::new(pass.schema.map_or_else(|| self.first_schema(&sources), Ok)?);
        let scan = Scan {
            inputs: self,
            wanted: if self.options.transform.is_empty() { pass.projection.clone() } else { Projection::All },
            projection: pass.projection,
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

    /// The declared columns, and those that headers and footers tell of.
    pub(crate) fn first_schema(&self, sources: &[&Source]) -> Result<Schema> {
        let mut schema = Schema::default();
        for (keys, kind) in sources.iter().flat_map(|source| &source.types) {
            let Some((key, above)) = keys.split_last() else { continue };
            let Some(parent) = above.iter().try_fold(None, |parent, key| schema.child(parent, key).map(Some))
            else {
                continue;
            };
            let kind = self.options.schema.get(&keys.join(".")).unwrap_or(kind);
            match schema.child(parent, key) {
                Some(at) if *kind == Type::Float => schema.widen(at),
                None if schema.columns().len() < MAX_COLUMNS
                    && parent.is_none_or(|at| schema.columns()[at].kind == Type::Struct) =>
                {
                    _ = schema.add(parent, key, *kind)
                }
                _ => {}
            }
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
        let mut rewriter = Rewriter::new(&self.inputs.options)?;
        while let Some((number, source, chunk)) = self.next_chunk(&mut text)? {
            let mut batch = None;
            match chunk {
                Chunk::Events(events) => text = events,
                Chunk::Csv(records) => {
                    records.to_json(&self.wanted, &self.inputs.options.time, true, &mut text)
                }
                Chunk::Parquet(read) => {
                    parquet::to_json(batch.insert(read), &mut text).map_err(unreadable(source))?
                }
            }
            let mut left = Events { text: &text.bytes, spans: &text.spans, received_ms };
            loop {
                let rewritten = rewriter.rewrite(source, left).map_err(unreadable(source))?;
                let piece = left.or(rewritten.as_ref());
                let Some(mut rows) = piece.with_input(|input| self.decode(number, input, &mut decoder))
                else {
                    return Ok(ControlFlow::Continue(()));
                };
                if let Some((bad, rewritten)) = rows.malformed.first_mut().zip(rewritten.as_ref())
                    && let Some(reason) = rewritten.failure(bad.event)
                {
                    reason.clone_into(&mut bad.reason);
                }
                if let Some(batch) = &batch {
                    parquet::restore(&mut rows, batch, &self.inputs.options.time)
                        .map_err(unreadable(source))?;
                }
                lock(&self.state).scanned.add(number, source, left, &rows);
                left.spans = &left.spans[piece.spans.len()..];
                if left.spans.is_empty() {
                    self.note_decoded(number);
                }
                if each(&rows).is_break() {
                    return Ok(ControlFlow::Break(()));
                } else if left.spans.is_empty() {
                    break;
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

    fn next_chunk(&self, spare: &mut Texts) -> Result<Option<(u64, &'a Source, Chunk)>> {
        let mut feed = lock(&self.feed);
        while !lock(&self.state).is_stopped {
            if let Some((source, mut reader)) = feed.current.take() {
                let warn = |warning| self.inputs.warn(format!("{}: {warning}", source.name));
                if let Some(chunk) = reader.next(spare, &warn).map_err(unreadable(source))? {
                    (feed.current, feed.chunks) = (Some((source, reader)), feed.chunks + 1);
                    return Ok(Some((feed.chunks - 1, source, chunk)));
                }
            }
            let Some(source) = feed.sources.next() else { break };
            feed.current =
                Some((source, Reader::open(self.inputs, source, &self.wanted).map_err(unreadable(source))?));
        }
        Ok(None)
    }

    /// `None` if the scan has been stopped.
    fn decode(
        &self,
        number: u64,
        input: Input<'_>,
        decoder: &mut Option<(Arc<Schema>, Decoder)>,
    ) -> Option<Rows> {
        loop {
            let schema = lock(&self.state).schema.clone();
            decoder.take_if(|(known, _)| !Arc::ptr_eq(known, &schema));
            let new = || (schema.clone(), Decoder::new(&schema, &self.inputs.options.time, &self.projection));
            let outcome = decoder.get_or_insert_with(new).1.decode(input);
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
    fn add(&mut self, number: u64, source: &Source, events: Events<'_>, rows: &Rows) {
        self.rows += rows.batch.num_rows() as u64;
        self.untimed += rows.untimed.count_set_bits() as u64;
        self.malformed += rows.malformed.len() as u64;
        rows.wrong_type.iter().for_each(|(name, rows)| {
            *self.wrong_type.entry(name.clone()).or_default() += rows.count_set_bits() as u64
        });
        if let Some(bad) = rows
            .malformed
            .first()
            .filter(|_| self.first_malformed.as_ref().is_none_or(|(first, _)| number < *first))
        {
            let event = events.bytes(&events.spans[bad.event]);
            let event = String::from_utf8_lossy(&event[..event.len().min(200)]);
            let detail = if matches!(source.kind, Kind::Csv(_)) {
                event.into_owned()
            } else {
                format!("{}: {event}", bad.reason)
            };
            self.first_malformed = Some((number, format!("{}: {detail}", source.name)));
        }
    }
}
