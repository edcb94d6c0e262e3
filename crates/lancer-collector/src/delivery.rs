//! Between two commits: entries are decoded, filtered and given to the sink, and each event is counted.

use std::collections::BTreeMap;
use std::sync::Arc;

use lancer_buffer::{Content, Entry};
use lancer_catalog::{Catalog, Commit, DeadLetters, Pile, Position, Timing};
use lancer_decode::{Projection, Rows};
use lancer_expr::Predicate;
use lancer_model::{Count, Fate, Stream, is_believable};
use lancer_reader::{RowDecoder, Run};

use lancer_rules::Quarantine;

use crate::dead_letters::Gatherer;
use crate::identity::Identity;
use crate::inherited::Inherited;
use crate::sink::{Refusal, Sink};
use crate::{Error, Result, dead_letters};

/// Commit early once dead letters, and events that may become dead letters, take this many bytes.
const MAX_HELD_BYTES: usize = 8 << 20;

pub(crate) struct Delivery {
    pub(crate) sink: Box<dyn Sink>,
    /// What the next commit will store.
    pub(crate) commit: Commit,
    pub(crate) decoder: RowDecoder,
    pub(crate) inherited: Option<Inherited>,
    filter: Option<Predicate>,
    /// The entries not yet decoded, and the rejects among the decoded entries.
    undecoded: Vec<Entry>,
    malformed: Gatherer,
    refusals: Vec<Refusal>,
    name: String,
    quarantine: Quarantine,
    /// The events that failed a rule, by the rule's name.
    failing: BTreeMap<Arc<str>, Vec<Refusal>>,
    /// Whether the current entries have already been through quarantine.
    is_vetted: bool,
    /// The entries whose rows the sink may yet refuse.
    held: Vec<Entry>,
    held_bytes: usize,
    /// The pile that the events of the next commit come from, unless they come from the buffer.
    again: Option<Pile>,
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
            name: name.to_owned(),
            quarantine: Quarantine::default(),
            failing: BTreeMap::new(),
            is_vetted: false,
            commit: Commit::default(),
            decoder: if stream.spec.sinks[name].filter.is_some() || stream.has_quarantine() {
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
            again: None,
        })
    }

    /// Adds entries. They must be processed before more are added, and before a commit.
    pub(crate) fn add(&mut self, entries: Vec<Entry>) {
        for lost in entries.iter().filter(|entry| matches!(entry.content, Content::Lost)) {
            self.commit.counts.at(lost.time_ms)[Count::Lost] += lost.accepted() as i64;
        }
        let size = |entry: &Entry| {
            if let Content::Events { batch, .. } = &entry.content { batch.bytes().len() + 200 } else { 200 }
        };
        self.held_bytes += entries.iter().map(size).sum::<usize>();
        self.held.extend_from_slice(&entries);
        (self.undecoded, self.is_vetted) = (entries, false);
    }

    /// Gives the sink as many of its entries' events as one turn allows. Returns whether that was all of them.
    pub(crate) fn work(&mut self) -> Result<bool> {
        let Self { sink, name, commit, filter, decoder, inherited, undecoded, malformed, refusals, .. } =
            self;
        let (quarantine, failing, is_vetted) = (&mut self.quarantine, &mut self.failing, self.is_vetted);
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

            let mut released = Vec::new();
            if run.stream.has_quarantine() && !is_vetted {
                let held;
                (rows, held) = quarantine.sort(run.stream, run.revision, rows).map_err(Error::Stopped)?;
                for (rule, rows) in held {
                    let count = rows.batch.num_rows();
                    match run.stream.fate_before(name, &rule, run.received_ms) {
                        Some(Fate::Release) => {
                            counts[Count::Released] += count as i64;
                            released.push(rows);
                            continue;
                        }
                        Some(Fate::Discard) => counts[Count::QuarantineDiscarded] += count as i64,
                        None => {
                            let events = (0..count).map(Identity::of(&rows.batch));
                            failing
                                .entry(rule.clone())
                                .or_default()
                                .extend(events.map(|event| (event, rule.to_string())));
                        }
                    }
                    counts[Count::Quarantined] += count as i64;
                }
            }

            for mut rows in [rows].into_iter().chain(released) {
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
            }
            Result::Ok(())
        })?;
        if !undecoded.is_empty() {
            return Ok(false);
        }
        commit.letters.extend(malformed.take()?);
        for events in std::mem::take(failing).into_values() {
            commit.quarantined.extend(dead_letters::of_refused(&self.held, events)?);
        }
        let refusals = std::mem::take(refusals);
        self.refuse(refusals)?;
        if !self.sink.refuses_late() {
            (self.held, self.held_bytes) = Default::default();
        }
        Ok(true)
    }

    /// Adds the events of stored dead letters, or of a released set. The next commit deletes them from their pile.
    pub(crate) fn add_again(&mut self, stream: &Stream, pile: Pile, stored: &DeadLetters) -> Result<()> {
        let (key, entries) = ((stored.offset, stored.first_seq), dead_letters::entries(stream, stored)?);
        if !entries.is_empty() {
            self.again = Some(pile);
            if pile == Pile::Dead {
                &mut self.commit.removed_letters
            } else {
                &mut self.commit.removed_released
            }
            .push(key);
        }
        for entry in &entries {
            let counts = self.commit.counts.at(entry.time_ms);
            counts[if pile == Pile::Dead { Count::DeadLettered } else { Count::Quarantined }] -= 1;
            counts[Count::Released] += i64::from(pile == Pile::Released);
        }
        self.add(entries);
        self.is_vetted = stream.has_quarantine() && dead_letters::were_decoded(stored)?;
        Ok(())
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
        let Commit { letters, quarantined, removed_letters, removed_released, .. } = &self.commit;
        let added: usize = letters.iter().chain(quarantined).map(|stored| stored.letters.len() + 1000).sum();
        self.sink.is_full()
            || self.held_bytes + added + 1000 * (removed_letters.len() + removed_released.len())
                >= MAX_HELD_BYTES
    }

    pub(crate) fn take_commit(&mut self, position: Position) -> Commit {
        let mut commit = Commit { position, ..std::mem::take(&mut self.commit) };
        if let Some(pile) = self.again.take() {
            commit.timing = Timing::default();
            for (minute, counts) in commit.counts.clone().iter().filter(|_| pile == Pile::Dead) {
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
    Error::Stopped(format!("the sink's `where` cannot be evaluated: {problem}"))
}
