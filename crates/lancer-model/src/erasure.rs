//! The events that `lancer erase` has chosen. Only their identities are kept, so the record of an erasure reveals nothing.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The most events in one erasure.
pub const MAX_ERASED: usize = 1_000_000;

/// One erased event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Erased {
    /// Its producer.
    pub producer: u128,
    /// Its sequence number.
    pub seq: u64,
    /// When it arrived.
    pub received_ms: i64,
    /// Its record's offset, if the buffer still had the event.
    pub offset: Option<u64>,
}

/// A set of erased events.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    /// Sorted by producer and sequence.
    events: Vec<Erased>,
    /// Whether the events come from a Kafka source, where an event may get another arrival time when it is read again.
    is_source: bool,
}

impl Erasure {
    /// Creates the set. If an event is given twice, the entry with an offset is kept.
    pub fn new(mut events: Vec<Erased>, is_source: bool) -> Self {
        let key = |event: &Erased| (event.producer, event.seq, if is_source { 0 } else { event.received_ms });
        events.sort_unstable_by_key(|event| (key(event), event.offset.is_none()));
        events.dedup_by_key(|event| key(event));
        Self { events, is_source }
    }

    /// Its events, ordered by producer and sequence.
    pub fn events(&self) -> &[Erased] {
        &self.events
    }

    /// Returns one producer's events within a range of sequences.
    pub fn between(&self, producer: u128, seqs: Range<u64>) -> &[Erased] {
        let before = |seq| self.events.partition_point(|event| (event.producer, event.seq) < (producer, seq));
        &self.events[before(seqs.start)..before(seqs.end)]
    }

    /// Finds an event's entry. A forgotten producer may reuse sequences, so the arrival time must match too.
    pub fn find(&self, producer: u128, seq: u64, received_ms: i64) -> Option<&Erased> {
        let alike = self.between(producer, seq..seq.saturating_add(1));
        alike.iter().find(|event| self.is_source || event.received_ms == received_ms)
    }

    /// The times between which its events arrived.
    pub fn arrivals_ms(&self) -> Range<i64> {
        let times = || self.events.iter().map(|event| event.received_ms);
        match (times().min(), times().max()) {
            (Some(first), Some(last)) if !self.is_source => first..last + 1,
            (Some(_), _) => 0..i64::MAX,
            (None, _) => 0..0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_that_comes_again_is_another_event_unless_a_source_has_read_it_again() {
        let event = |received_ms, offset| Erased { producer: 7, seq: 3, received_ms, offset };
        let erasure = Erasure::new(vec![event(10, None), event(10, Some(4))], false);
        assert_eq!(erasure.events(), [event(10, Some(4))]);
        assert!(erasure.find(7, 3, 10).is_some() && erasure.find(7, 3, 11).is_none());
        assert!(Erasure::new(vec![event(10, None)], true).find(7, 3, 11).is_some());
    }
}
