//! Events that a sink set aside, with everything needed to read them again.
//!
//! Letters from one record are stored in sets, as a version byte and then JSON in zstd. The grouping depends on the record
//! alone, so every sink produces the same bytes for its malformed events, and the catalog stores them once.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_buffer::{Content, Entry};
use lancer_catalog::{DeadLetters, Pile};
use lancer_model::api::{DeadLetter, Discard};
use lancer_model::{Count, Counts, Erasure, Minutes, Stream, timestamp};
use lancer_reader::{Rejected, labels_of};
use lancer_tasks::blocking;
use lancer_wire::{Batch, BatchBuilder, Codec, Envelope, Origin, ProducerId};
use serde::{Deserialize, Serialize};

use crate::identity::Identity;
use crate::journal::Journal;
use crate::sink::Refusal;
use crate::{Collector, Error, Result};

const VERSION: u8 = 1;
/// The most letters in one stored set, and its approximate size limit.
const LETTERS_AT_ONCE: usize = 4096;
const BYTES_AT_ONCE: usize = 2 << 20;
/// How many such sets are discarded in one transaction.
pub(crate) const DISCARDED_AT_ONCE: usize = 200;
const MAX_REASON_BYTES: usize = 1000;
/// A listing stops once it holds this much.
const MAX_LISTED_BYTES: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    received_ms: i64,
    producer: String,
    labels: Vec<(String, String)>,
    reading: Reading,
    letters: Vec<Letter>,
}

/// How a replay decodes the letters.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reading {
    /// In the stream's format at replay time, because their original format did not fit.
    Afresh,
    /// In the format of this revision, which decoded them successfully.
    AsOf(u32),
    /// Not at all: it is a whole batch that could not be unpacked.
    Never,
}

#[derive(Serialize, Deserialize)]
struct Letter {
    seq: u64,
    reason: String,
    /// In base64: the batch's prefix before the event, and the event.
    prefix: String,
    event: String,
}

/// Gathers letters, given in order, into the sets that are stored.
#[derive(Default)]
pub(crate) struct Gatherer {
    /// The set that may still grow: its record's offset, its size, and the set.
    open: Option<(u64, usize, Stored)>,
    closed: Vec<DeadLetters>,
}

impl Gatherer {
    /// Adds an event that could not be decoded, or a batch that could not be unpacked.
    pub(crate) fn add_malformed(
        &mut self,
        Rejected { entry, batch, seq, event, reason }: &Rejected<'_>,
    ) -> Result<()> {
        let (reading, bytes) =
            event.map_or((Reading::Never, &batch.bytes()[..]), |event| (Reading::Afresh, event));
        self.add((entry, batch), reading, (*seq, reason, bytes))
    }

    fn add(
        &mut self,
        (entry, batch): (&Entry, &Batch),
        reading: Reading,
        (seq, reason, stored): (u64, &str, &[u8]),
    ) -> Result<()> {
        if self.open.as_ref().is_some_and(|(offset, bytes, set)| {
            (*offset, set.reading) != (entry.offset, reading)
                || set.letters.len() >= LETTERS_AT_ONCE
                || *bytes >= BYTES_AT_ONCE
        }) {
            self.close()?;
        }
        let (_, bytes, set) = self.open.get_or_insert_with(|| {
            let labels = batch.labels().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
            let producer = batch.header().producer.to_string();
            (
                entry.offset,
                0,
                Stored { received_ms: entry.time_ms, producer, labels, reading, letters: Vec::new() },
            )
        });
        let has_prefix = reading != Reading::Never && batch.label(lancer_wire::PREFIX_LABEL).is_some();
        let event = if has_prefix { labels_of(batch).split(stored).1 } else { stored };
        *bytes += stored.len();
        set.letters.push(Letter {
            seq,
            reason: as_reason(reason).to_owned(),
            prefix: BASE64_STANDARD.encode(&stored[..stored.len() - event.len()]),
            event: BASE64_STANDARD.encode(event),
        });
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some((offset, _, stored)) = self.open.take() else { return Ok(()) };
        self.closed.push(encode(offset, &stored)?);
        Ok(())
    }

    /// Takes all the sets gathered since the last call.
    pub(crate) fn take(&mut self) -> Result<Vec<DeadLetters>> {
        self.close().map(|()| std::mem::take(&mut self.closed))
    }
}

/// Truncates a text to the length of a letter's reason.
pub(crate) fn as_reason(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_REASON_BYTES)]
}

/// Encodes a non-empty set for the catalog.
fn encode(offset: u64, stored: &Stored) -> Result<DeadLetters> {
    let compress = || {
        let mut encoder = io::BufWriter::new(zstd::Encoder::new(vec![VERSION], 1)?);
        serde_json::to_writer(&mut encoder, stored)?;
        encoder.into_inner()?.finish()
    };
    let letters =
        compress().map_err(|error: io::Error| Error::Sink(format!("cannot encode dead letters: {error}")))?;
    Ok(DeadLetters { offset, first_seq: stored.letters[0].seq, letters })
}

fn unreadable() -> Error {
    lancer_catalog::Error::Unreadable("dead letters are damaged, or from a newer Lancer".into()).into()
}

fn decode(stored: &DeadLetters) -> Result<Stored> {
    let json = stored.letters.strip_prefix(&[VERSION]).and_then(|packed| zstd::decode_all(packed).ok());
    json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(unreadable)
}

/// An entry with its position among the others, its batch, and the revision that it came in under.
type Found<'a> = (usize, &'a Entry, &'a Batch, u32);

/// Finds the entry that holds an event. Each run of sequences is keyed by its first event's identity.
pub(crate) struct Index<'a>(BTreeMap<Identity, Found<'a>>);

impl<'a> Index<'a> {
    pub(crate) fn new(entries: &'a [Entry]) -> Self {
        let mut index = BTreeMap::new();
        for (position, entry) in entries.iter().enumerate() {
            let Content::Events { batch, fresh, revision } = &entry.content else { continue };
            let first =
                |seq| Identity { received_ms: entry.time_ms, producer: batch.header().producer.0, seq };
            index.extend(fresh.iter().map(|run| (first(run.start), (position, entry, batch, *revision))));
        }
        Self(index)
    }

    pub(crate) fn find(&self, identity: Identity) -> Result<Found<'a>> {
        let found = self.0.range(..=identity).next_back().map(|(_, found)| *found);
        found.ok_or_else(|| {
            Error::Sink("cannot make a dead letter: the refused event is not in the batches read".into())
        })
    }
}

/// Makes dead letters of the events whose rows a sink refused.
pub(crate) fn of_refused(entries: &[Entry], mut refusals: Vec<Refusal>) -> Result<Vec<DeadLetters>> {
    let (mut all, mut text, mut spans) = (Gatherer::default(), Vec::new(), Vec::new());
    if refusals.is_empty() {
        return all.take();
    }
    refusals.sort();
    let (index, mut rest) = (Index::new(entries), &refusals[..]);
    while let Some((first, _)) = rest.first() {
        let (position, entry, batch, revision) = index.find(*first)?;
        let is_in_it =
            |(identity, _): &&Refusal| index.find(*identity).is_ok_and(|(other, ..)| other == position);
        let own;
        (own, rest) = rest.split_at(rest.iter().take_while(is_in_it).count());
        spans.clear();
        batch.unpack(&mut text, 0, &mut spans).map_err(|error| Error::Sink(error.to_string()))?;
        for (Identity { seq, .. }, reason) in own {
            let span = &spans[(seq - batch.header().first_seq) as usize];
            all.add(
                (entry, batch),
                Reading::AsOf(revision),
                (*seq, reason, &text[span.start as usize..span.end as usize]),
            )?;
        }
    }
    all.take()
}

/// A set's first reason, and how many events it has. In quarantine, the reason is a rule's name, and is the same for all.
pub(crate) fn reason_and_size(stored: &DeadLetters) -> Result<(String, u64)> {
    let letters = decode(stored)?.letters;
    Ok((letters.first().map(|letter| letter.reason.clone()).unwrap_or_default(), letters.len() as u64))
}

/// Whether a set's events were decoded, and so have been through quarantine.
pub(crate) fn were_decoded(stored: &DeadLetters) -> Result<bool> {
    Ok(matches!(decode(stored)?.reading, Reading::AsOf(_)))
}

/// Converts stored letters to reader entries, with one event in each. Returns no entries if they cannot be read again.
pub(crate) fn entries(stream: &Stream, stored: &DeadLetters) -> Result<Vec<Entry>> {
    let Stored { received_ms, producer, labels, reading, letters } = decode(stored)?;
    let revision = match reading {
        Reading::Afresh => stream.revision,
        Reading::AsOf(revision) => revision,
        Reading::Never => return Ok(Vec::new()),
    };
    let make = || {
        let producer = ProducerId(u128::from_str_radix(&producer, 16).ok()?);
        let bare = Envelope::new(stream.name(), producer, Origin::Gateway, Codec::None).ok()?;
        let envelope =
            labels.iter().try_fold(bare, |envelope, (key, value)| envelope.with_label(key, value))?;
        let mut builder = BatchBuilder::default();
        let entry = |Letter { seq, prefix, event, .. }: &Letter| {
            builder
                .push_after(&BASE64_STANDARD.decode(prefix).ok()?, &BASE64_STANDARD.decode(event).ok()?)
                .ok()?;
            let (batch, fresh) =
                (builder.seal(&envelope, *seq, 0)?, Vec::from_iter(std::iter::once(*seq..seq + 1)));
            let counts = Counts::of(Count::Accepted, 1);
            Some(Entry {
                offset: stored.offset,
                time_ms: received_ms,
                counts,
                content: Content::Events { batch, fresh, revision },
            })
        };
        letters.iter().map(entry).collect::<Option<_>>()
    };
    make().ok_or_else(unreadable)
}

/// Takes erased events out of one of a channel's piles. The ledger then counts them as delivered and erased.
pub(crate) async fn erase(journal: &mut Journal, pile: Pile, erasure: &Arc<Erasure>) -> Result<()> {
    let (catalog, claim, mut after) = (journal.catalog.clone(), journal.claim.clone(), None);
    while let Some(stored) =
        catalog.next_dead_letters(claim.stream, (&claim.reader, pile), claim.partition, after).await?
    {
        let (key, erasure, mut commit) =
            (*after.insert((stored.offset, stored.first_seq)), erasure.clone(), journal.unmoved());
        let sort_out = move || {
            let mut set = decode(&stored)?;
            let (producer, received_ms, before) =
                (u128::from_str_radix(&set.producer, 16).unwrap_or(0), set.received_ms, set.letters.len());
            set.letters.retain(|letter| {
                set.reading == Reading::Never || erasure.find(producer, letter.seq, received_ms).is_none()
            });
            let (erased, counts) = ((before - set.letters.len()) as i64, commit.counts.at(received_ms));
            let aside = if pile == Pile::Dead { Count::DeadLettered } else { Count::Quarantined };
            (counts[aside], counts[Count::Delivered], counts[Count::Erased]) = (-erased, erased, erased);
            if erased > 0 {
                let (removed, added) = match pile {
                    Pile::Dead => (&mut commit.removed_letters, &mut commit.letters),
                    Pile::Quarantined => (&mut commit.removed_quarantined, &mut commit.quarantined),
                    Pile::Released => (&mut commit.removed_released, &mut commit.released),
                };
                removed.push(key);
                added.extend((!set.letters.is_empty()).then(|| encode(key.0, &set)).transpose()?);
            }
            Result::Ok((erased > 0).then_some(commit))
        };
        if let Some(commit) = blocking(sort_out).await? {
            journal.record(commit).await?;
        }
    }
    Ok(())
}

/// What discarding a set adds to one of the ledger's counts.
pub(crate) fn discarded(stored: &DeadLetters, count: Count) -> Result<Minutes> {
    let (Stored { received_ms, reading, letters, .. }, mut counts) = (decode(stored)?, Minutes::default());
    let whole_batch =
        || lancer_wire::Header::parse(&BASE64_STANDARD.decode(&letters.first()?.event).ok()?).ok();
    counts.at(received_ms)[count] = match reading {
        Reading::Never => whole_batch().map_or(1, |header| header.events.into()),
        _ => letters.len() as i64,
    };
    Ok(counts)
}

impl Collector {
    /// Deletes the dead letters of one of a stream's sinks, or of all that it has ever had, and counts them.
    pub async fn discard(&self, stream: &Stream, only: Option<&str>) -> Result<Vec<Discard>> {
        let (catalog, mut sums) = (self.catalog(), BTreeMap::new());
        let survey = catalog.survey(stream.id).await?;
        for checkpoint in survey
            .all()
            .iter()
            .filter(|at| only.map_or(!at.reader.starts_with('_'), |only| only == at.reader))
        {
            let (sink, partition, mut after) = (checkpoint.reader.as_str(), checkpoint.partition, None);
            let (sum, mut is_done) = (sums.entry(sink).or_default(), false);
            while !is_done {
                let mut some = Vec::new();
                while !is_done && some.len() < DISCARDED_AT_ONCE {
                    // Letters that arrive meanwhile are kept, or a flood of them would keep this loop from ending.
                    let next =
                        catalog.next_dead_letters(stream.id, (sink, Pile::Dead), partition, after).await?;
                    match next.filter(|stored| stored.offset < checkpoint.position.offset) {
                        Some(stored) => some.push((
                            *after.insert((stored.offset, stored.first_seq)),
                            blocking(move || discarded(&stored, Count::Discarded)).await?,
                        )),
                        None => is_done = true,
                    }
                }
                if !some.is_empty() {
                    *sum += catalog
                        .discard_dead_letters(stream.id, (sink, Pile::Dead, partition), some)
                        .await?
                        .total()
                        .get(Count::Discarded);
                }
            }
        }
        self.wake_channels(stream).await?;
        let shown = sums.into_iter().filter(|(sink, sum)| *sum > 0 || stream.spec.sinks.contains_key(*sink));
        Ok(shown.map(|(sink, discarded)| Discard { sink: sink.to_owned(), discarded }).collect())
    }

    /// Wakes the channels that stopped because dead letters filled the quota, after some were removed.
    pub(crate) async fn wake_channels(&self, stream: &Stream) -> Result<()> {
        self.buffer.measure_dead_letters().await?;
        for partition in self.buffer.partitions(stream).await?.iter() {
            partition.hurry(partition.end().offset).await?;
        }
        Ok(())
    }

    /// A channel's next set of dead letters, with its key.
    async fn next_set(
        &self,
        stream: &Stream,
        (sink, partition): (&str, u32),
        after: Option<(u64, u64)>,
    ) -> Result<Option<((u64, u64), Stored)>> {
        let next = self.catalog().next_dead_letters(stream.id, (sink, Pile::Dead), partition, after).await?;
        next.map(|stored| Ok(((stored.offset, stored.first_seq), decode(&stored)?))).transpose()
    }

    /// The oldest `limit` dead letters of a stream, or of one of its sinks.
    pub async fn dead_letters(
        &self,
        stream: &Stream,
        only: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>> {
        // Each channel's next set, by when it arrived.
        let (mut heads, mut all, mut bytes) = (BTreeMap::new(), Vec::new(), 0);
        let sinks = stream.spec.sinks.keys().filter(|sink| only.is_none_or(|only| only == *sink));
        for (sink, partition) in
            Vec::from_iter(sinks.flat_map(|sink| (0..stream.partitions()).map(move |at| (sink, at))))
        {
            heads.extend(
                self.next_set(stream, (sink, partition), None)
                    .await?
                    .map(|(key, set)| ((set.received_ms, partition, key, sink), set)),
            );
        }
        // Every sink has its own set of the same events, and those are listed side by side.
        let mut last = None;
        while bytes < MAX_LISTED_BYTES
            && let Some(((_, partition, key, sink), Stored { received_ms, producer, letters, .. })) =
                heads.pop_first()
            && (last.replace((partition, key)) == Some((partition, key)) || all.len() < limit)
        {
            for Letter { seq, reason, event, .. } in letters {
                let exact = BASE64_STANDARD.decode(&event).map_err(|_| unreadable())?;
                bytes += exact.len() + 256;
                let letter = DeadLetter {
                    sink: sink.clone(),
                    received: timestamp(received_ms),
                    producer: producer.clone(),
                    seq,
                    reason,
                    event: String::from_utf8_lossy(&exact).into_owned(),
                    event_base64: str::from_utf8(&exact).is_err().then_some(event),
                };
                all.push(((received_ms, partition, key.0, seq), letter));
            }
            heads.extend(
                self.next_set(stream, (sink, partition), Some(key))
                    .await?
                    .map(|(key, set)| ((set.received_ms, partition, key, sink), set)),
            );
        }
        all.sort_by_key(|(place, _)| *place);
        Ok(all.into_iter().take(limit).map(|(_, letter)| letter).collect())
    }
}
