//! What the ledger counts.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};

/// Digests of identities are sums modulo this, which leaves a database room to add millions of them.
pub const DIGEST_MODULUS: i64 = 1 << 40;

/// One of the ledger's counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    /// Distinct events in the buffer.
    Accepted,
    /// Their size, uncompressed.
    Bytes,
    /// Repeats of accepted events, which no reader is given.
    Duplicates,
    /// Events that a producer numbered and that never came.
    Missing,
    /// Identities that were forgotten early, to bound memory.
    Forgotten,
    /// Events that a sink holds.
    Delivered,
    /// Events that a sink set aside, with their bytes and a reason.
    DeadLettered,
    /// Events that the stream's `filter` or a sink's `where` left out.
    Filtered,
    /// Events that left the buffer before the sink existed.
    BeforeStart,
    /// Events that a sink will never have: skipped at the quota, or damaged on disk.
    Lost,
    /// Delivered events that arrived after their hour's grace.
    Late,
    /// Delivered events with no readable time, or one too far from their arrival to be believed.
    Untimed,
    /// Values that did not fit their column, and are in `_extra`.
    WrongType,
    /// Delivered events that a sink's `retention` has deleted.
    Expired,
    /// Dead letters that a replay has delivered or filtered.
    Replayed,
    /// Missing events whose number is an estimate.
    Estimated,
    /// Dead letters that somebody has deleted.
    Discarded,
    /// Accepted events that may be repeats, because their producer's earlier sequences had been forgotten.
    Unjudged,
    /// Events that a sink held when its stream was recovered, and that the ledger does not otherwise count.
    Inherited,
    /// Events whose identities are in [`Self::Digest`].
    Digested,
    /// The sum of the hashes of the event identities that a record sink was given.
    Digest,
    /// Delivered events with text that a `parse` could not read.
    Unparsed,
    /// Delivered events that `lancer erase` has removed, from a sink or on their way to it.
    Erased,
    /// Events that a rule has kept out of a sink, and that have not been released.
    Quarantined,
    /// Events that were quarantined, and have since been given to the sink.
    Released,
    /// Quarantined events that somebody has deleted.
    QuarantineDiscarded,
}

impl Count {
    /// Every count, with the name that it is stored under.
    pub const ALL: [(Self, &str); 26] = [
        (Self::Accepted, "accepted"),
        (Self::Bytes, "bytes"),
        (Self::Duplicates, "duplicates"),
        (Self::Missing, "missing"),
        (Self::Forgotten, "forgotten"),
        (Self::Delivered, "delivered"),
        (Self::DeadLettered, "dead_lettered"),
        (Self::Filtered, "filtered"),
        (Self::BeforeStart, "before_start"),
        (Self::Lost, "lost"),
        (Self::Late, "late"),
        (Self::Untimed, "untimed"),
        (Self::WrongType, "wrong_type"),
        (Self::Expired, "expired"),
        (Self::Replayed, "replayed"),
        (Self::Estimated, "estimated"),
        (Self::Discarded, "discarded"),
        (Self::Unjudged, "unjudged"),
        (Self::Inherited, "inherited"),
        (Self::Digested, "digested"),
        (Self::Digest, "digest"),
        (Self::Unparsed, "unparsed"),
        (Self::Erased, "erased"),
        (Self::Quarantined, "quarantined"),
        (Self::Released, "released"),
        (Self::QuarantineDiscarded, "quarantine_discarded"),
    ];
}

/// A number for each [`Count`]. They are signed because a missing event can turn up after all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Counts([i64; Count::ALL.len()]);

impl Counts {
    /// Returns counts with one value set, and zero for the rest.
    pub fn of(count: Count, value: u64) -> Self {
        let mut counts = Self::default();
        counts[count] = value as i64;
        counts
    }

    /// Returns counts with the value stored under `name` set, and zero for the rest.
    pub fn named(name: &str, value: i64) -> Self {
        Self(Count::ALL.map(|(_, known)| if known == name { value } else { 0 }))
    }

    /// Returns the non-zero counts, each with its stored name.
    pub fn by_name(self) -> impl Iterator<Item = (&'static str, i64)> {
        Count::ALL.into_iter().map(move |(count, name)| (name, self[count])).filter(|(_, value)| *value != 0)
    }

    /// A count as it is shown: never below zero.
    pub fn get(&self, count: Count) -> u64 {
        self[count].max(0) as u64
    }

    /// How many events a sink with these counts holds.
    pub fn held(&self) -> u64 {
        use Count::*;
        (self.get(Delivered) + self.get(Inherited)).saturating_sub(self.get(Expired) + self.get(Erased))
    }

    /// How many events wait in the quarantine of a sink with these counts.
    pub fn in_quarantine(&self) -> u64 {
        self.get(Count::Quarantined).saturating_sub(self.get(Count::QuarantineDiscarded))
    }

    /// How many accepted events a sink with these counts has dealt with, one way or another.
    pub fn settled(&self) -> u64 {
        use Count::*;
        [Delivered, DeadLettered, Quarantined, Filtered, BeforeStart, Lost]
            .map(|count| self.get(count))
            .iter()
            .sum()
    }
}

impl Index<Count> for Counts {
    type Output = i64;

    fn index(&self, count: Count) -> &i64 {
        &self.0[count as usize]
    }
}

impl IndexMut<Count> for Counts {
    fn index_mut(&mut self, count: Count) -> &mut i64 {
        &mut self.0[count as usize]
    }
}

impl AddAssign for Counts {
    #[expect(clippy::suspicious_op_assign_impl, reason = "digests add up modulo a number")]
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, value)| *sum += value);
        self[Count::Digest] %= DIGEST_MODULUS;
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|counts| sum += counts);
        sum
    }
}

/// Counts by the minute that their events arrived in.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Minutes(BTreeMap<i64, Counts>);

impl Minutes {
    /// The start of the minute that holds an instant.
    pub fn start_of(ms: i64) -> i64 {
        ms - ms.rem_euclid(60_000)
    }

    /// The counts of the minute that holds an instant.
    pub fn at(&mut self, ms: i64) -> &mut Counts {
        self.0.entry(Self::start_of(ms)).or_default()
    }

    /// Each minute's start and counts, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (i64, Counts)> {
        self.0.iter().map(|(minute, counts)| (*minute, *counts))
    }

    /// The sum of the minutes that start at or after an instant.
    pub fn since(&self, ms: i64) -> Counts {
        self.0.range(ms..).map(|(_, counts)| *counts).sum()
    }

    /// Adds other counts, each to its own minute.
    pub fn add(&mut self, other: &Self) {
        other.iter().for_each(|(minute, counts)| *self.at(minute) += counts);
    }

    /// The sum of all minutes.
    pub fn total(&self) -> Counts {
        self.since(i64::MIN)
    }
}
