//! Turns a stream's batches into rows under its registered schema.
//!
//! Sinks, rules and queries all read through here, so they agree on what an event means: it is decoded
//! in the format that it came in, transformed, and any column that it needs is in the catalog before it is used.

mod pace;
mod registry;
mod rewrite;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lancer_buffer::{Content, Entry};
use lancer_catalog::Catalog;
use lancer_decode::{Decoder, Input, Outgrown, Projection, Provenance, Rows};
use lancer_formats::Labels;
use lancer_model::{Minutes, Stream};
use lancer_wire::Batch;
use pace::Pace;
pub use registry::registry_url;
pub use rewrite::labels_of;
use rewrite::{Rewriter, Writing, as_input, first_events};
use tokio::runtime::Handle;

/// Why events have no rows yet. They are not at fault, so try them again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The catalog failed.
    #[error(transparent)]
    Catalog(#[from] lancer_catalog::Error),
    /// A mask's key, or a schema registry, is not to be had.
    #[error("{0}")]
    Lacking(String),
}

/// Batches are decoded together until they have this much text. Each rule has a fixed cost for each run.
pub const RUN_BYTES: usize = 2 << 20;

/// About the longest that a reader decodes in one turn at the processor.
const TURN: Duration = Duration::from_millis(100);

thread_local! {
    /// Room to unpack in. New room has to be cleared first, and there are far more decoders than threads.
    static ROOM: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Decoded events that all arrived within one minute.
pub struct Run<'a> {
    /// When the first arrived.
    pub received_ms: i64,
    /// Those that could be decoded. `None` for a batch that could not even be unpacked.
    pub rows: Option<Rows>,
    /// The stream, with the schema that those rows have.
    pub stream: &'a Stream,
    /// Those that could not.
    pub rejected: Vec<Rejected<'a>>,
}

/// Events that have no row.
pub struct Rejected<'a> {
    /// Their record.
    pub entry: &'a Entry,
    /// Its batch.
    pub batch: &'a Batch,
    /// The first one's sequence.
    pub seq: u64,
    /// The event as its batch has it. `None` stands for all those of a batch that could not be unpacked.
    pub event: Option<&'a [u8]>,
    /// What is wrong.
    pub reason: String,
}

/// Decodes the entries that a reader of one stream returns.
pub struct RowDecoder {
    catalog: Catalog,
    runtime: Handle,
    stream: Arc<Stream>,
    projection: Projection,
    rewriter: Rewriter,
    decoder: Decoder,
    pace: Pace,
}

/// The first event that has not been decoded: the position of its entry, and its sequence.
type Unfinished = Option<(usize, u64)>;

/// Unpacked events, waiting to be decoded.
#[derive(Default)]
struct Pending {
    writing: Writing,
    text: Vec<u8>,
    spans: Vec<Range<u32>>,
    /// Runs that cover `spans`, each with the position of its entry.
    origins: VecDeque<(usize, Provenance)>,
    /// By the position of their entry.
    labels: BTreeMap<usize, Labels>,
    /// When the turn is over, once it has begun.
    deadline: Option<Instant>,
}

impl RowDecoder {
    /// A decoder of some of a stream's columns. Make it on the runtime that the catalog works on.
    pub fn new(catalog: Catalog, stream: Arc<Stream>, projection: Projection) -> Self {
        let decoder = Decoder::new(&stream.schema, &stream.spec.time, &projection);
        Self {
            catalog,
            runtime: Handle::current(),
            rewriter: Rewriter::new(&stream),
            pace: Pace::default(),
            stream,
            projection,
            decoder,
        }
    }

    /// The same, for a reader that runs users' expressions on its rows, and so may take long over a few.
    #[must_use]
    pub fn for_expressions(self) -> Self {
        Self { pace: Pace::for_expressions(), ..self }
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

    /// The same for as many as one turn allows, which are taken out of `entries`. It waits for no schema registry,
    /// but stops short: call [`prepare`](Self::prepare) between two turns.
    pub fn decode_some<E: From<Error>>(
        &mut self,
        entries: &mut Vec<Entry>,
        mut each: impl FnMut(Run<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.follow(self.catalog.refresh(&self.stream).map_err(Error::from)?);
        let mut pending = Pending { text: ROOM.take(), ..Pending::default() };
        match self.gather(entries, &mut pending, &mut each)? {
            Some((at, seq)) => {
                entries.drain(..at);
                entries[0].skip_to(seq);
            }
            None => {
                entries.clear();
                self.rewriter.unknown.clear();
            }
        }
        if pending.text.len() <= 2 * RUN_BYTES {
            ROOM.set(pending.text);
        }
        Ok(())
    }

    /// Whether it stopped short for want of a schema.
    pub fn is_unprepared(&self) -> bool {
        !self.rewriter.wanted.is_empty()
    }

    /// Asks the registry for the schemas that it has stopped short for.
    pub async fn prepare(&mut self) -> Result<(), Error> {
        for (registry, id) in std::mem::take(&mut self.rewriter.wanted) {
            let found = registry::look_up(&registry, id).await.map_err(Error::Lacking)?;
            self.rewriter.unknown.extend(found.is_none().then_some(id));
        }
        Ok(())
    }

    fn gather<E: From<Error>>(
        &mut self,
        entries: &[Entry],
        pending: &mut Pending,
        each: &mut impl FnMut(Run<'_>) -> Result<(), E>,
    ) -> Result<Unfinished, E> {
        for (position, entry) in entries.iter().enumerate() {
            let Content::Events { batch, fresh, revision } = &entry.content else { continue };
            let (header, writing) = (batch.header(), Writing::of(batch, &self.stream, *revision));
            if !pending.can_take(&writing, entry.time_ms)
                && let Some(rest) = self.drain(entries, pending, each)?
            {
                return Ok(Some(rest));
            }

            let (at, first) = (pending.text_len(), pending.spans.len());
            if let Err(error) = batch.unpack(&mut pending.text, at, &mut pending.spans) {
                pending.spans.truncate(first);
                if let Some(rest) = self.drain(entries, pending, each)? {
                    return Ok(Some(rest));
                }
                let whole =
                    Rejected { entry, batch, seq: header.first_seq, event: None, reason: error.to_string() };
                each(Run {
                    received_ms: entry.time_ms,
                    rows: None,
                    stream: &self.stream,
                    rejected: vec![whole],
                })?;
                continue;
            }
            if entry.accepted() < header.events.into() {
                let all = pending.spans.split_off(first);
                pending.spans.extend(
                    fresh.iter().cloned().flatten().map(|seq| all[(seq - header.first_seq) as usize].clone()),
                );
            }
            pending.writing = writing;
            pending.labels.insert(position, labels_of(batch));
            pending.origins.extend(fresh.iter().map(|range| {
                let events = (range.end - range.start) as usize;
                (
                    position,
                    Provenance {
                        events,
                        received_ms: entry.time_ms,
                        producer: header.producer.0,
                        first_seq: range.start,
                    },
                )
            }));
        }
        self.drain(entries, pending, each)
    }

    /// Decodes what is pending, in pieces that fit the processor's cache and the turn.
    fn drain<E: From<Error>>(
        &mut self,
        entries: &[Entry],
        pending: &mut Pending,
        each: &mut impl FnMut(Run<'_>) -> Result<(), E>,
    ) -> Result<Unfinished, E> {
        let mut spans = &pending.spans[..];
        while let Some((position, first)) = pending.origins.front() {
            let (started, rest) = (Instant::now(), Some((*position, first.first_seq)));
            if started >= *pending.deadline.get_or_insert(started + TURN) {
                return Ok(rest);
            }
            let piece = self.pace.cut(&self.stream, &spans[..spans.len().min(self.decoder.events_at_once())]);
            let provenance = first_events(pending.origins.iter().map(|(_, run)| run), piece.len());
            let positions =
                Vec::from_iter(pending.origins.range(..provenance.len()).map(|(position, _)| *position));
            let labels = Vec::from_iter(positions.iter().map(|position| &pending.labels[position]));
            let input = Input { text: &pending.text, spans: piece, provenance: &provenance };
            let Some(rows) = self.rows(&pending.writing, &labels, input)? else { return Ok(rest) };

            let done = rows.batch.num_rows() + rows.malformed.len();
            skip_events(&mut pending.origins, done);
            spans = &spans[done..];

            // The run that a malformed event is in, and that run's first event.
            let (mut run, mut start) = (0, 0);
            let rejected = rows.malformed.iter().map(|bad| {
                while bad.event >= start + provenance[run].events {
                    (start, run) = (start + provenance[run].events, run + 1);
                }
                let (entry, span) = (&entries[positions[run]], &piece[bad.event]);
                let Content::Events { batch, .. } = &entry.content else { return None };
                Some(Rejected {
                    entry,
                    batch,
                    seq: provenance[run].first_seq + (bad.event - start) as u64,
                    event: Some(&pending.text[span.start as usize..span.end as usize]),
                    reason: bad.reason.clone(),
                })
            });
            let rejected = rejected.flatten().collect();
            each(Run {
                received_ms: provenance[0].received_ms,
                rows: Some(rows),
                stream: &self.stream,
                rejected,
            })?;
            self.pace.note(&piece[..done], started.elapsed());
        }
        pending.spans.clear();
        pending.labels.clear();
        Ok(None)
    }

    /// It may stop short of the last events, if those before have made much JSON. `None` if it is unprepared.
    fn rows(
        &mut self,
        writing: &Writing,
        labels: &[&Labels],
        input: Input<'_>,
    ) -> Result<Option<Rows>, Error> {
        loop {
            let rewritten = self.rewriter.rewrite(&self.stream, writing, input, labels);
            if self.is_unprepared() {
                return Ok(None);
            }
            let rewritten = rewritten.map_err(Error::Lacking)?;
            match as_input(rewritten.as_ref(), input, |input| self.decoder.decode(input)) {
                Ok(mut rows) => {
                    for bad in &mut rows.malformed {
                        rewritten
                            .iter()
                            .filter_map(|read| read.failure(bad.event))
                            .for_each(|reason| reason.clone_into(&mut bad.reason));
                    }
                    return Ok(Some(rows));
                }
                // Should another reader register first, or the spec change, the events are tried under that.
                Err(Outgrown(schema)) => self.follow(
                    self.runtime.block_on(self.catalog.register_schema(self.stream.clone(), schema))?,
                ),
            }
        }
    }

    fn follow(&mut self, stream: Arc<Stream>) {
        if !Arc::ptr_eq(&stream, &self.stream)
            && (stream.schema != self.stream.schema || stream.spec.time != self.stream.spec.time)
        {
            self.decoder = Decoder::new(&stream.schema, &stream.spec.time, &self.projection);
        }
        if stream.revision != self.stream.revision {
            self.rewriter = Rewriter::new(&stream);
        }
        self.stream = stream;
    }
}

impl Pending {
    fn text_len(&self) -> usize {
        self.spans.last().map_or(0, |span| span.end as usize)
    }

    fn can_take(&self, writing: &Writing, time_ms: i64) -> bool {
        let same_minute = |(_, first): &(usize, Provenance)| {
            Minutes::start_of(first.received_ms) == Minutes::start_of(time_ms)
        };
        *writing == self.writing
            && self.text_len() < RUN_BYTES
            && self.origins.front().is_some_and(same_minute)
    }
}

/// Removes the runs of the next so many events, and shortens the last if it has more.
fn skip_events(origins: &mut VecDeque<(usize, Provenance)>, mut events: usize) {
    while let Some((_, run)) = origins.front_mut() {
        if run.events > events {
            (run.events, run.first_seq) = (run.events - events, run.first_seq + events as u64);
            return;
        }
        events -= run.events;
        origins.pop_front();
    }
}
