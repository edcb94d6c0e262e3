//! Which events a partition has held before.
//!
//! This is a pure function of the log: keys expire and gaps fall due by the log's clock, and producers are evicted in
//! the log's order. So every reader, live or replaying, calls the same events duplicates.

mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use lancer_model::api::ProducerStatus;
use lancer_model::{Count, Counts, timestamp};
use lancer_wire::{Header, Origin, ProducerId};

use crate::ranges::{Ranges, total};

/// How long an `Idempotency-Key` is remembered. A producer is remembered until the cap forces it out.
const KEY_EXPIRY_MS: i64 = 3_600_000;
/// The most producers that are remembered. Keys, and each pool's list of evicted identities, have the same limit.
const MAX_IDENTITIES: usize = 50_000;
const MAX_RANGES: usize = 256;
/// A gap that its producer has not moved on from counts as missing once it has been open this long.
const GAP_MS: i64 = 60_000;
const SILENT_MS: i64 = 5 * 60_000;
const LISTED_MS: i64 = 24 * 3_600_000;

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct Seen {
    /// Distinct events so far.
    pub(crate) accepted: u64,
    /// Producers and keys are kept apart, so that a flood of keys evicts no producer.
    pools: [Pool; 2],
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
struct Pool {
    producers: HashMap<ProducerId, Producer>,
    /// The same producers, by the offset of their last batch.
    by_age: BTreeMap<u64, ProducerId>,
    /// The producers with an open gap, ordered by when the gap falls due.
    by_gap: BTreeSet<(i64, u128)>,
    /// The most recently evicted producers: each one's [`fingerprint`], and the end of its sequences.
    forgotten: VecDeque<(u64, u64)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
struct Producer {
    last_offset: u64,
    last_ms: i64,
    /// The sequences whose gaps have been counted as missing. `None` until a client's first batch, and after a loss.
    judged: Option<Range<u64>>,
    seen: Ranges,
    /// Sequences below this may have come before, although `seen` lacks them.
    forgotten_below: u64,
    /// When the gaps below a sequence will count as missing, and that sequence.
    open_gap: Option<(i64, u64)>,
    /// How many of its events have come, and how many it says that it has dropped.
    received: u64,
    dropped: u64,
    host: Option<Box<str>>,
}

fn fingerprint(id: ProducerId) -> u64 {
    id.0 as u64 ^ (id.0 >> 64) as u64
}

impl Seen {
    /// Creates a state with `accepted` events and no known producers.
    pub(crate) fn after(accepted: u64) -> Self {
        Self { accepted, ..Self::default() }
    }

    /// Takes note of a batch. Returns the sequences in it that are new, and what it adds to the ledger.
    pub(crate) fn admit(&mut self, header: &Header, offset: u64, time_ms: i64) -> (Vec<Range<u64>>, Counts) {
        let mut counts = self.pass_time(time_ms);
        let pool = &mut self.pools[usize::from(header.origin == Origin::Keyed)];
        let mut producer = pool.remove(header.producer).unwrap_or_else(|| pool.meet(header));
        let fresh = producer.seen.absent(header.sequences());
        producer.seen.insert(header.sequences());
        counts[Count::Unjudged] =
            total(fresh.iter().map(|run| run.start..run.end.min(producer.forgotten_below)));
        if header.origin == Origin::Client {
            counts[Count::Missing] += producer.judge(&fresh, header);
        }
        if fresh.first().is_some_and(|first| first.start == header.first_seq) {
            counts[Count::Missing] += i64::from(header.dropped);
            producer.dropped += u64::from(header.dropped);
        }
        producer.received += total(fresh.iter().cloned()) as u64;
        if producer.seen.0.len() > MAX_RANGES {
            let forgotten = producer.seen.0[0].end;
            if header.origin == Origin::Client {
                counts[Count::Missing] += producer.give_up_below(forgotten);
                counts[Count::Forgotten] += 1;
                producer.forgotten_below = producer.forgotten_below.max(forgotten);
            }
            producer.seen.0.remove(0);
            producer.judged = producer.judged.map(|judged| judged.start.max(forgotten)..judged.end);
        }
        producer.watch_gaps(time_ms);
        pool.insert(header.producer, Producer { last_offset: offset, last_ms: time_ms, ..producer });
        if pool.producers.len() > MAX_IDENTITIES {
            counts[Count::Missing] += pool.forget_oldest();
            counts[Count::Forgotten] += 1;
        }

        let (events, accepted) = (i64::from(header.events), total(fresh.iter().cloned()));
        counts[Count::Accepted] = accepted;
        counts[Count::Duplicates] = events - accepted;
        counts[Count::Bytes] = i64::from(header.event_bytes) * accepted / events;
        self.accepted += accepted as u64;
        (fresh, counts)
    }

    /// Takes note of the host of a producer that has just been admitted.
    pub(crate) fn place(&mut self, id: ProducerId, host: Box<str>) {
        self.pools[0].producers.entry(id).and_modify(|producer| producer.host = Some(host));
    }

    /// Lets keys expire, and counts the gaps that have fallen due.
    pub(crate) fn pass_time(&mut self, time_ms: i64) -> Counts {
        let ([producers, keys], mut counts) = (&mut self.pools, Counts::default());
        while let Some(id) = keys.oldest().filter(|id| keys.producers[id].last_ms + KEY_EXPIRY_MS <= time_ms)
        {
            keys.remove(id);
        }
        while let Some(id) = producers.with_due_gap(time_ms)
            && let Some(mut producer) = producers.remove(id)
        {
            counts[Count::Missing] +=
                producer.open_gap.take().map_or(0, |(_, end)| producer.give_up_below(end));
            producer.watch_gaps(time_ms);
            producers.insert(id, producer);
        }
        counts
    }

    /// When a gap next falls due.
    pub(crate) fn next_gap_ms(&self) -> Option<i64> {
        self.pools[0].by_gap.first().map(|(due_ms, _)| *due_ms)
    }

    /// Takes note of events whose records are gone. The gaps that they leave are not the producers' doing.
    pub(crate) fn lose(&mut self, events: u64) {
        self.accepted += events;
        self.pools[0].producers.values_mut().for_each(|producer| producer.judged = None);
    }

    /// Returns the producers that number their own events and were seen in the last day, the most recent first.
    pub(crate) fn producers(&self, now_ms: i64) -> impl Iterator<Item = ProducerStatus> {
        let pool = &self.pools[0];
        let recent =
            pool.by_age.values().rev().take_while(move |id| now_ms - pool.producers[id].last_ms < LISTED_MS);
        recent.filter_map(move |id| {
            let Producer { last_ms, judged, seen, received, dropped, host, .. } = &pool.producers[id];
            Some(ProducerStatus {
                producer: format!("{:032x}", id.0),
                host: host.as_deref().map(str::to_owned),
                events: *received,
                missing: total(seen.absent(judged.clone()?)) as u64 + dropped,
                last_seen: timestamp(*last_ms),
                silent: now_ms - last_ms > SILENT_MS,
            })
        })
    }

    pub(crate) fn identities(&self) -> usize {
        self.pools.iter().map(|pool| pool.producers.len()).sum()
    }
}

impl Pool {
    fn insert(&mut self, id: ProducerId, producer: Producer) {
        self.by_age.insert(producer.last_offset, id);
        self.by_gap.extend(producer.open_gap.map(|(due_ms, _)| (due_ms, id.0)));
        self.producers.insert(id, producer);
    }

    fn remove(&mut self, id: ProducerId) -> Option<Producer> {
        let producer = self.producers.remove(&id)?;
        self.by_age.remove(&producer.last_offset);
        producer.open_gap.iter().for_each(|(due_ms, _)| _ = self.by_gap.remove(&(*due_ms, id.0)));
        Some(producer)
    }

    /// Creates the state of an unknown producer. If its first sequence is past 0, it may have been evicted from `forgotten` too.
    fn meet(&self, header: &Header) -> Producer {
        let own = fingerprint(header.producer);
        let known = self.forgotten.iter().rev().find(|(other, _)| *other == own).map(|(_, end)| *end);
        let is_in_doubt =
            self.forgotten.len() == MAX_IDENTITIES && header.origin == Origin::Client && header.first_seq > 0;
        Producer {
            forgotten_below: known.or(is_in_doubt.then(|| header.sequences().end)).unwrap_or(0),
            ..Producer::default()
        }
    }

    fn oldest(&self) -> Option<ProducerId> {
        self.by_age.values().next().copied()
    }

    /// Evicts the oldest producer. Returns the number of events in its open gaps, which then count as missing.
    fn forget_oldest(&mut self) -> i64 {
        let Some((id, mut producer)) = self.oldest().and_then(|id| Some((id, self.remove(id)?))) else {
            return 0;
        };
        if self.forgotten.len() == MAX_IDENTITIES {
            self.forgotten.pop_front();
        }
        let end = producer.seen.0.last().map_or(0, |last| last.end);
        self.forgotten.push_back((fingerprint(id), end.max(producer.forgotten_below)));
        producer.give_up_below(end)
    }

    /// Returns a producer whose gap is due. A gap due in the far future was opened under a wrong clock, and counts as due.
    fn with_due_gap(&self, time_ms: i64) -> Option<ProducerId> {
        let due = self.by_gap.first().filter(|(due_ms, _)| *due_ms <= time_ms);
        due.or(self.by_gap.last().filter(|(due_ms, _)| *due_ms > time_ms + GAP_MS))
            .map(|(_, id)| ProducerId(*id))
    }
}

impl Producer {
    /// Returns the change in the producer's missing count. A gap counts once the producer has moved on from it, and only
    /// above the first sequence seen, because earlier events may have gone to a stream that has since been recreated.
    fn judge(&mut self, fresh: &[Range<u64>], header: &Header) -> i64 {
        // Over HTTP the lowest unacknowledged sequence is always 0, and requests may overtake each other.
        let first = if header.lowest_unacked == 0 { header.first_seq } else { header.lowest_unacked };
        let judged = self.judged.get_or_insert(first..first);
        if judged.is_empty()
            && first < judged.start
            && self.seen.0[0].start == header.first_seq
            && !fresh.is_empty()
        {
            *judged = first..first;
        }
        let turned_up =
            total(fresh.iter().map(|range| range.start.max(judged.start)..range.end.min(judged.end)));
        self.give_up_below(header.lowest_unacked) - turned_up
    }

    /// Counts the gaps below a sequence that have not been counted yet.
    fn give_up_below(&mut self, end: u64) -> i64 {
        let Some(judged) = self.judged.as_mut().filter(|judged| judged.end < end) else { return 0 };
        total(self.seen.absent(std::mem::replace(&mut judged.end, end)..end))
    }

    /// Starts to time its gaps that have not been counted, unless some are being timed already.
    fn watch_gaps(&mut self, time_ms: i64) {
        let from = self.judged.as_ref().map_or(u64::MAX, |judged| judged.end);
        let has_gap = |end: &u64| from < *end && !self.seen.absent(from..*end).is_empty();
        let newest = self.seen.0.last().map(|last| last.start).filter(has_gap);
        self.open_gap =
            self.open_gap.filter(|(_, end)| has_gap(end)).or(newest.map(|end| (time_ms + GAP_MS, end)));
    }
}
