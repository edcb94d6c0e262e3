//! Between two commits: entries are decoded, filtered and given to the sink, and each event is counted.

use std::sync::Arc;

use lancer_buffer::{Content, Entry};
use lancer_catalog::{Catalog, Commit, Position, Timing};
use lancer_decode::{Projection, Rows};
use lancer_expr::Predicate;
use lancer_model::{Count, Stream, is_believable};
use lancer_reader::{RowDecoder, Run};

use crate::dead_letters::Gatherer;
use crate::inherited::Inherited;
use crate::sink::{Refusal, Sink};
use crate::{Error, Result, dead_letters};

/// A commit is made early once it has this much in dead letters, and in events that may become some.
const MAX_HELD_BYTES: usize = 8 << 20;

pub(crate) struct Delivery {
    pub(crate) sink: Box<dyn Sink>,
    /// What the next commit will store.
    pub(crate) commit: Commit,
    pub(crate) decoder: RowDecoder,
    pub(crate) inherited: Option<Inherited>,
    filter: Option<Predicate>,
    /// What has been added and not yet decoded, and what has been refused of the rest.
    undecoded: Vec<Entry>,
    malformed: Gatherer,
    refusals: Vec<Refusal>,
    /// The entries whose rows the sink may yet refuse.
    held: Vec<Entry>,
    held_bytes: usize,
    is_replay: bool,
}

impl Delivery {
    pub(crate) fn new(
        catalog: &Catalog,
        stream: &Arc<Stream>,
        name: &str,
        sink: Box<dyn Sink>,
    ) -> Result<Self> {
        let decoder = RowDecoder::new(catalog.clone(), stream.clone(), Projection::All);
        Ok(Self {
            sink,
            inherited: None,
            undecoded: Vec::new(),
            malformed: Gatherer::default(),
            refusals: Vec::new(),
            commit: Commit::default(),
            decoder: if stream.spec.sinks[name].filter.is_some() {
                decoder.for_expressions()
            } else {
                decoder
            },
            filter: stream.spec.sinks[name]
                .filter
                .as_deref()
                .map(Predicate::parse)
                .transpose()
                .map_err(filter_failed)?,
            held: Vec::new(),
            held_bytes: 0,
            is_replay: false,
        })
    }

    /// Takes entries. They must be worked through before any others, and before a commit.
    pub(crate) fn add(&mut self, entries: Vec<Entry>) {
        for lost in entries.iter().filter(|entry| matches!(entry.content, Content::Lost)) {
            self.commit.counts.at(lost.time_ms)[Count::Lost] += lost.accepted() as i64;
        }
        let size = |entry: &Entry| {
            if let Content::Events { batch, .. } = &entry.content { batch.bytes().len() + 200 } else { 200 }
        };
        self.held_bytes += entries.iter().map(size).sum::<usize>();
        self.held.extend_from_slice(&entries);
        self.undecoded = entries;
    }

    /// Gives the sink as many of its entries' events as one turn allows. Returns whether that was all of them.
    pub(crate) fn work(&mut self) -> Result<bool> {
        let Self { sink, commit, filter, decoder, inherited, undecoded, malformed, refusals, .. } = self;
        decoder.decode_some(undecoded, |run: Run<'_>| {
            let counts = commit.counts.at(run.received_ms);
            for rejected in &run.rejected {
                counts[Count::DeadLettered] += rejected.event.map_or(rejected.entry.accepted() as i64, |_| 1);
                malformed.add_malformed(rejected)?;
            }
            counts[Count::Filtered] += run.filtered as i64;
            counts[Count::Delivered] += run.erased as i64;
            counts[Count::Erased] += run.erased as i64;
            let Some(mut rows) = run.rows else { return Ok(()) };

            if let Some(lacks) = inherited.as_ref().map(|inherited| inherited.lacks(&rows.batch)) {
                let held = (lacks.len() - lacks.count_set_bits()) as i64;
                counts[Count::Delivered] += held;
                counts[Count::Inherited] -= held;
                rows = rows.filter(lacks).map_err(|error| Error::Sink(error.to_string()))?;
            }

            if let Some(filter) = filter {
                let keep = filter.select(&rows.batch).map_err(filter_failed)?;
                counts[Count::Filtered] += (keep.len() - keep.count_set_bits()) as i64;
                rows = rows.filter(keep).map_err(filter_failed)?;
            }
            add_times(&mut commit.timing, &rows);
            counts[Count::Delivered] += rows.batch.num_rows() as i64;
            counts[Count::Unparsed] += rows.unparsed.count_set_bits() as i64;
            counts[Count::WrongType] +=
                rows.wrong_type.iter().map(|(_, rows)| rows.count_set_bits() as i64).sum::<i64>();
            *counts += sink.write(rows, &run.stream.schema, refusals)?;
            Result::Ok(())
        })?;
        if !undecoded.is_empty() {
            return Ok(false);
        }
        commit.letters.extend(malformed.take()?);
        let refusals = std::mem::take(refusals);
        self.refuse(refusals)?;
        if !self.sink.refuses_late() {
            (self.held, self.held_bytes) = Default::default();
        }
        Ok(true)
    }

    /// Takes the events of the stored dead letters with this key, which the next commit deletes.
    pub(crate) fn add_again(&mut self, key: (u64, u64), entries: Vec<Entry>) {
        if !entries.is_empty() {
            self.is_replay = true;
            self.commit.removed_letters.push(key);
            entries.iter().for_each(|entry| self.commit.counts.at(entry.time_ms)[Count::DeadLettered] -= 1);
        }
        self.add(entries);
    }

    /// Makes dead letters of events that had been counted as delivered.
    pub(crate) fn refuse(&mut self, refusals: Vec<Refusal>) -> Result<()> {
        for (identity, _) in &refusals {
            let counts = self.commit.counts.at(identity.received_ms);
            counts[Count::Delivered] -= 1;
            counts[Count::DeadLettered] += 1;
        }
        self.commit.letters.extend(dead_letters::of_refused(&self.held, refusals)?);
        Ok(())
    }

    pub(crate) fn is_full(&self) -> bool {
        let letters: usize = self.commit.letters.iter().map(|stored| stored.letters.len() + 1000).sum();
        self.sink.is_full()
            || self.held_bytes + letters + 1000 * self.commit.removed_letters.len() >= MAX_HELD_BYTES
    }

    pub(crate) fn take_commit(&mut self, position: Position) -> Commit {
        let mut commit = Commit { position, ..std::mem::take(&mut self.commit) };
        if std::mem::take(&mut self.is_replay) {
            commit.timing = Timing::default();
            for (minute, counts) in commit.counts.clone().iter() {
                commit.counts.at(minute)[Count::Replayed] = -counts[Count::DeadLettered];
            }
        }
        (self.held, self.held_bytes) = Default::default();
        commit
    }
}

fn add_times(timing: &mut Timing, rows: &Rows) {
    let (mut times_us, mut arrivals_us) = (0, 0);
    for (time, arrival) in rows.micros("_time").iter().zip(rows.micros("_received")) {
        times_us +=
            i128::from(*if is_believable(time / 1000, arrival / 1000) { time.min(arrival) } else { arrival });
        arrivals_us += i128::from(*arrival);
    }
    timing.events += rows.batch.num_rows() as u64;
    timing.times_ms += times_us / 1000;
    timing.arrivals_ms += arrivals_us / 1000;
}

fn filter_failed(problem: impl std::fmt::Display) -> Error {
    Error::Stopped(format!("its `where` cannot be evaluated: {problem}"))
}
