//! Turns a stream's batches into rows under its registered schema.
//!
//! Sinks, rules and queries all read through here, so they agree on what an event means: it is decoded
//! in the format that it came in, transformed, and any column that it needs is in the catalog before it is used.
//!
//! Batches are cut into [`jobs`], which are decoded side by side into [`piece`]s. A reader is given those in order,
//! and they are [`shared`] with the other readers of its partition.

mod hiding;
mod jobs;
mod pace;
mod piece;
mod registry;
mod shared;
mod trial;
mod widening;
mod writing;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jobs::{Decoders, Halt, Job};
use lancer_buffer::{Content, Entry};
use lancer_catalog::Catalog;
use lancer_decode::{Projection, Rows, SchemaId};
use lancer_model::{Erasure, Stream};
use lancer_tasks::{SideBySide, lock};
use lancer_wire::Batch;
use pace::Pace;
use piece::{Part, Piece};
pub use registry::registry_url;
pub use shared::SharedRuns;
use shared::{Advice, Seat};
use tokio::runtime::Handle;
pub use trial::{Trial, try_out};
use widening::Widening;
pub use writing::labels_of;

/// Why events could not be decoded yet. The events are not at fault, so retry them.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The catalog failed.
    #[error(transparent)]
    Catalog(#[from] lancer_catalog::Error),
    /// A mask's key, or a schema registry, is unavailable.
    #[error("{0}")]
    Lacking(String),
}

/// Batches are decoded together until they have this much text. Each rule has a fixed cost for each run.
pub const RUN_BYTES: usize = 2 << 20;

/// About the longest that a reader decodes in one turn at the processor.
const TURN: Duration = Duration::from_millis(100);

/// Decoded events that all arrived within one minute, and under the same rules of quarantine.
pub struct Run<'a> {
    /// When the first event arrived.
    pub received_ms: i64,
    /// The revision of the stream's spec that the events arrived under.
    pub revision: u32,
    /// The decoded events. `None` for a batch that could not even be unpacked.
    pub rows: Option<Rows>,
    /// How many further events the stream's `filter` dropped.
    pub filtered: usize,
    /// How many further events have been erased.
    pub erased: usize,
    /// The stream, with the schema that those rows have.
    pub stream: &'a Stream,
    /// The events that could not be decoded.
    pub rejected: Vec<Rejected<'a>>,
}

/// Events that have no row.
pub struct Rejected<'a> {
    /// Their record.
    pub entry: &'a Entry,
    /// Its batch.
    pub batch: &'a Batch,
    /// The first event's sequence number.
    pub seq: u64,
    /// The event's bytes in its batch. `None` stands for all the events of a batch that could not be unpacked.
    pub event: Option<&'a [u8]>,
    /// What is wrong.
    pub reason: String,
}

/// Decodes the entries that a reader of one stream returns.
pub struct RowDecoder {
    catalog: Catalog,
    runtime: Handle,
    projection: Projection,
    decoders: Arc<Decoders>,
    /// The erased events that the buffer may still hold.
    hidden: Arc<Erasure>,
    seat: Option<Seat>,
    /// Decoded pieces that have not been fully handed out.
    ready: VecDeque<Arc<Piece>>,
    /// How many events its reader is given at once.
    pace: Pace,
    awaited: Option<Awaited>,
    /// Whether it timed out waiting for another reader to decode, and now decodes for itself.
    is_impatient: bool,
    /// Whether the last job halted. Jobs after a halted job would be wasted work.
    has_halted: bool,
    ignores_filter: bool,
    widening: Option<Widening>,
}

/// What the decoder has stopped to wait for.
enum Awaited {
    Schemas(String, Vec<SchemaId>),
    /// Another reader, which must decode these events or make room on the shelf. The duration limits the wait.
    Company(Part, Duration),
}

/// The state of one CPU turn over some entries.
struct Turn<'a, F> {
    entries: &'a mut [Entry],
    deadline: Instant,
    each: F,
}

impl<F> Turn<'_, F> {
    fn first(&self) -> Option<Part> {
        Part::all_of(self.entries).next().map(|(_, part)| part)
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.deadline
    }
}

impl RowDecoder {
    /// A decoder of some of a stream's columns. Make it on the runtime that the catalog works on.
    pub fn new(catalog: Catalog, stream: Arc<Stream>, projection: Projection) -> Self {
        Self {
            catalog,
            runtime: Handle::current(),
            decoders: Arc::new(Decoders::new(stream, projection.clone())),
            projection,
            hidden: Arc::default(),
            seat: None,
            ready: VecDeque::new(),
            pace: Pace::FULL,
            awaited: None,
            is_impatient: false,
            has_halted: false,
            ignores_filter: false,
            widening: None,
        }
    }

    /// Adapts the decoder to a reader that runs users' expressions on its rows, and so may be slow even on a few rows.
    #[must_use]
    pub fn for_expressions(self) -> Self {
        Self { pace: Pace::CAREFUL, ..self }
    }

    /// Makes the decoder return all columns for events that another reader has decoded, and for a sample of the rest.
    #[must_use]
    pub fn sometimes_wide(self) -> Self {
        Self { widening: Some(Widening::default()), ..self }
    }

    /// Makes the decoder keep the rows that the stream's `filter` drops.
    #[must_use]
    pub fn unfiltered(self) -> Self {
        Self { ignores_filter: true, ..self }
    }

    /// Shares its decoding with a partition's other readers. From here on, its entries must be that partition's own,
    /// in order from `offset`.
    pub fn share(&mut self, runs: &SharedRuns, partition: u32, offset: u64) {
        self.seat =
            Some(runs.seat((self.decoders.stream.id, partition), offset, self.projection == Projection::All));
    }

    /// Gives `each` the entries' events in order, a run at a time. It blocks, so call it where that is allowed.
    pub fn decode<E: From<Error>>(
        &mut self,
        mut entries: Vec<Entry>,
        mut each: impl FnMut(Run<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        while !entries.is_empty() {
            self.decode_some(&mut entries, &mut each)?;
            self.runtime.clone().block_on(self.prepare())?;
        }
        Ok(())
    }

    /// Like `decode`, for as many events as one turn allows, which are removed from `entries`. It stops early rather than
    /// wait for a schema registry or another reader: call [`prepare`](Self::prepare) between turns.
    pub fn decode_some<E: From<Error>>(
        &mut self,
        entries: &mut Vec<Entry>,
        each: impl FnMut(Run<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.follow(self.catalog.refresh(&self.decoders.stream).map_err(Error::from)?);
        if self.decoders.stream.erasures > 0 {
            self.hidden =
                self.runtime.block_on(self.catalog.hidden(&self.decoders.stream)).map_err(Error::from)?;
        }
        let mut turn = Turn { entries, deadline: Instant::now() + TURN, each };
        while let Some(first) = turn.first().filter(|_| self.awaited.is_none()) {
            self.step(first, &mut turn)?;
            if turn.is_over() {
                break;
            }
        }
        let left = Part::all_of(turn.entries).next().map_or(0, |(at, _)| turn.entries.len() - at);
        entries.drain(..entries.len() - left);
        if entries.is_empty() {
            self.ready.clear();
            lock(&self.decoders.unknown).clear();
        }
        Ok(())
    }

    /// Whether it has stopped short, and needs [`prepare`](Self::prepare).
    pub fn is_unprepared(&self) -> bool {
        self.awaited.is_some()
    }

    /// Waits for whatever stopped the decoder early: a registry's schemas, or another reader.
    pub async fn prepare(&mut self) -> Result<(), Error> {
        match (self.awaited.take(), &mut self.seat) {
            (Some(Awaited::Schemas(registry, ids)), _) => {
                for id in ids {
                    let found = registry::look_up(&registry, id).await.map_err(Error::Lacking)?;
                    lock(&self.decoders.unknown).extend(found.is_none().then_some(id));
                }
            }
            (Some(Awaited::Company(first, limit)), Some(seat)) => {
                self.is_impatient = !seat.wait(&first, &self.decoders.stream, limit).await
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives out the first event and some after it, unless it must wait or the schema must grow.
    fn step<E: From<Error>>(
        &mut self,
        first: Part,
        turn: &mut Turn<'_, impl FnMut(Run<'_>) -> Result<(), E>>,
    ) -> Result<(), E> {
        if self.give_ready(turn)? {
            return Ok(());
        }
        self.ready.clear();
        match self.seat.as_ref().map_or(Advice::Decode, |seat| seat.advise(&first, &self.decoders.stream)) {
            Advice::Take(piece) => {
                self.ready.push_back(piece);
                self.give_ready(turn).map(drop)
            }
            Advice::Wait(limit) if !std::mem::take(&mut self.is_impatient) => {
                self.awaited = Some(Awaited::Company(first, limit));
                Ok(())
            }
            _ => {
                let end = turn.entries.last().map_or(0, |last| last.offset + 1);
                self.seat.iter().for_each(|seat| seat.claim(first.offset..end));
                let outcome = self.decode_jobs(turn);
                self.seat.iter().for_each(|seat| seat.claim(0..0));
                outcome
            }
        }
    }

    fn decode_jobs<E: From<Error>>(
        &mut self,
        turn: &mut Turn<'_, impl FnMut(Run<'_>) -> Result<(), E>>,
    ) -> Result<(), E> {
        let (mut jobs, decoders) = (Job::all_of(turn.entries, &self.decoders.stream), self.decoders.clone());
        if jobs.len() == 1 {
            decoders.rest();
        }
        jobs.truncate(if std::mem::take(&mut self.has_halted) { 1 } else { usize::MAX });
        if let Some(widening) = &mut self.widening {
            jobs.iter_mut().for_each(|job| job.is_wide = widening.chooses(job.extent()));
        }
        let (mut outcomes, mut has_given) =
            (SideBySide::new(jobs, 2, move |job| decoders.decode(&job)), false);
        while let Some((pieces, halt)) = outcomes.next() {
            for piece in pieces.into_iter().map(Arc::new) {
                if !self.seat.as_ref().is_none_or(|seat| seat.offer(&piece)) {
                    outcomes.start_no_more();
                }
                self.ready.push_back(piece);
            }
            while !(has_given && turn.is_over()) && self.give_ready(turn)? {
                has_given = true;
            }
            if let Some(halt) = halt {
                drop(outcomes);
                return Ok(self.deal_with(halt)?);
            } else if turn.is_over() {
                outcomes.start_no_more();
            }
        }
        Ok(())
    }

    fn deal_with(&mut self, halt: Halt) -> Result<(), Error> {
        self.has_halted = true;
        match halt {
            Halt::Tired => {}
            Halt::Lacking(problem) => return Err(Error::Lacking(problem)),
            Halt::Unprepared(registry, ids) => self.awaited = Some(Awaited::Schemas(registry, ids)),
            // If another reader registers first, or the spec changes, the events are retried under the new schema.
            Halt::Outgrown(schema) => self.follow(
                self.runtime.block_on(self.catalog.register_schema(self.decoders.stream.clone(), schema))?,
            ),
        }
        Ok(())
    }

    /// Gives out one run, if the first event has been decoded.
    fn give_ready<E>(
        &mut self,
        turn: &mut Turn<'_, impl FnMut(Run<'_>) -> Result<(), E>>,
    ) -> Result<bool, E> {
        let (Some(first), stream, started) = (turn.first(), &self.decoders.stream, Instant::now()) else {
            return Ok(false);
        };
        let found =
            self.ready.iter().enumerate().find_map(|(at, piece)| Some((at, piece.find(&first, stream)?)));
        let Some((at, from)) = found else { return Ok(false) };
        self.ready.drain(..at);
        let piece = self.ready[0].clone();
        let spans = if piece.rows.is_ok() { self.pace.cut(&piece.spans[from..]) } else { &[] };
        let revision_of = |at: usize| match turn.entries[at].content {
            Content::Events { revision, .. } => revision,
            _ => 0,
        };
        let revision = Part::all_of(turn.entries).next().map_or(0, |(at, _)| revision_of(at));
        let is_alike = |(at, _): &(usize, Part)| {
            stream.quarantine_at(revision_of(*at)).0 == stream.quarantine_at(revision).0
        };
        let parts = piece.common(
            Part::all_of(turn.entries).take_while(is_alike),
            if piece.rows.is_ok() { spans.len() } else { usize::MAX },
        );
        let events = parts.iter().map(|(_, part)| part.len()).sum::<usize>();
        let projection = if self.widening.is_some() { &Projection::All } else { &self.projection };
        let rows = piece.rows.as_ref().ok().map(|rows| rows.slice(from..from + events).project(projection));
        let rejected = rejected(&piece, from, rows.as_ref(), &parts, turn.entries);
        let count = |rows: &Option<Rows>| rows.as_ref().map_or(0, |rows| rows.batch.num_rows());
        let (all, rows) =
            (count(&rows), rows.map(|rows| hiding::without(rows, &self.hidden, &parts, turn.entries)));
        let (erased, filtered) = (all - count(&rows), rows.as_ref().map_or(0, Rows::filtered));
        (turn.each)(Run {
            received_ms: first.time_ms,
            revision,
            rows: if self.ignores_filter { rows } else { rows.map(Rows::kept) },
            filtered,
            erased,
            stream,
            rejected,
        })?;
        self.pace.note(&spans[..events.min(spans.len())], started.elapsed());

        let (last, part) = &parts[parts.len() - 1];
        turn.entries = &mut std::mem::take(&mut turn.entries)[*last..];
        turn.entries[0].skip_to(part.seqs.end);
        self.seat.iter().for_each(|seat| {
            seat.advance(part.offset + u64::from(turn.entries[0].accepted() == 0), part.time_ms)
        });
        Ok(true)
    }

    fn follow(&mut self, stream: Arc<Stream>) {
        let known = &self.decoders.stream;
        if !Arc::ptr_eq(&stream, known) {
            let decoders = Decoders::new(stream, self.projection.clone());
            *lock(&decoders.unknown) = std::mem::take(&mut lock(&self.decoders.unknown));
            self.decoders = Arc::new(decoders);
        }
    }
}

/// Returns a piece's undecodable events from position `from` on. `parts` and `rows` cover the events from that position.
fn rejected<'a>(
    piece: &'a Piece,
    from: usize,
    rows: Option<&Rows>,
    parts: &[(usize, Part)],
    entries: &'a [Entry],
) -> Vec<Rejected<'a>> {
    let of = |at: usize, seq: Option<u64>, event, reason: &String| {
        let Content::Events { batch, .. } = &entries[at].content else { return None };
        Some(Rejected {
            entry: &entries[at],
            batch,
            seq: seq.unwrap_or(batch.header().first_seq),
            event,
            reason: reason.clone(),
        })
    };
    let all = match &piece.rows {
        Ok(all) => all,
        Err(reason) => return Vec::from_iter(of(parts[0].0, None, None, reason)),
    };
    let events = &piece.malformed[all.malformed.partition_point(|bad| bad.event < from)..];
    // The part that an event is in, and that part's first event.
    let (mut part, mut start) = (0, 0);
    let each = rows.iter().flat_map(|rows| &rows.malformed).zip(events).filter_map(|(bad, event)| {
        while bad.event >= start + parts[part].1.len() {
            (start, part) = (start + parts[part].1.len(), part + 1);
        }
        of(
            parts[part].0,
            Some(parts[part].1.seqs.start + (bad.event - start) as u64),
            Some(&event[..]),
            &bad.reason,
        )
    });
    each.collect()
}
