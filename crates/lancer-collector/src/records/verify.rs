//! Checking that a sink of records holds the events that it was given, hour by hour.

use std::collections::BTreeSet;

use lancer_catalog::HISTORY_MS;
use lancer_model::{Count, Counts, Minutes, now_ms, timestamp};

use crate::audit::Verified;
use crate::identity::{Held, digest_into};

const HOUR_MS: i64 = 3_600_000;

/// A store's events, counted by hour of arrival. Events from `edge_ms` on are counted apart, as more may be arriving.
pub(crate) struct Tally {
    since_ms: i64,
    pub(crate) edge_ms: i64,
    hours: Minutes,
}

impl Tally {
    /// Starts a tally from `since_ms`. All events that arrived before `settled_ms` are committed.
    pub(crate) fn new(since_ms: i64, settled_ms: i64) -> Self {
        let step_ms = if settled_ms < now_ms() - HISTORY_MS { HOUR_MS } else { 60_000 };
        Self {
            since_ms,
            edge_ms: (settled_ms - settled_ms.rem_euclid(step_ms)).max(since_ms),
            hours: Minutes::default(),
        }
    }

    fn bucket(&self, ms: i64) -> i64 {
        if ms >= self.edge_ms { self.edge_ms } else { ms - ms.rem_euclid(HOUR_MS) }
    }

    pub(crate) fn add(&mut self, (received_ms, identity): Held) {
        let counts = self.hours.at(self.bucket(received_ms));
        counts[Count::Delivered] += 1;
        identity.into_iter().for_each(|identity| digest_into(counts, identity));
    }

    /// How many events arrived from `ms` on.
    pub(crate) fn since(&self, ms: i64) -> u64 {
        self.hours.since(ms).get(Count::Delivered)
    }

    /// Compares the tally with the ledger's digests of `delivered` events: every hour if `is_whole`, otherwise the hours
    /// before the edge. Events of the first release have no digest, and can only be counted.
    pub(crate) fn compare(&self, digests: &Minutes, delivered: u64, is_whole: bool) -> Verified {
        let mut recorded = Minutes::default();
        digests
            .iter()
            .filter(|(ms, _)| *ms >= self.since_ms)
            .for_each(|(ms, counts)| *recorded.at(self.bucket(ms)) += counts);
        let digest = |counts: Counts| (counts[Count::Digested], counts[Count::Digest]);
        let (mut held, mut verified) =
            (self.hours.clone(), Verified { held: self.since(i64::MIN), ..Verified::default() });
        // A source's event that is read again may be stored under its first arrival, and counted under its second.
        if digest(held.total()) == digest(recorded.total())
            && held.total().get(Count::Digested) == verified.held
        {
            return verified;
        }
        let mut undigested = delivered as i64 - recorded.total()[Count::Digested];
        for hour in BTreeSet::from_iter(held.iter().chain(recorded.iter()).map(|(hour, _)| hour)) {
            let (held, recorded) = (*held.at(hour), *recorded.at(hour));
            let (events, expected) = (held[Count::Delivered], recorded[Count::Digested]);
            let named = timestamp(hour - hour.rem_euclid(HOUR_MS));
            if (hour >= self.edge_ms && !is_whole) || (1..=undigested).contains(&(events - expected)) {
                undigested -= (events - expected).clamp(0, undigested.max(0));
                verified.counted_only += events as u64;
            } else if events != expected {
                verified.damage.push(format!(
                    "for the hour from {named}, it holds {events} events and was given {expected}"
                ));
            } else if digest(held) != digest(recorded) {
                verified
                    .damage
                    .push(format!("for the hour from {named}, it holds other events than it was given"));
            }
        }
        verified
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Events by their hour and sequence. The ledger has the first three, and `older` more without digests.
    fn compare(held: &[(i64, u64)], older: u64, is_whole: bool) -> (u64, Vec<String>) {
        let (mut tally, mut digests) = (Tally::new(i64::MIN, 3 * HOUR_MS), Minutes::default());
        for (hour, seq) in [(1, 0), (2, 1), (2, 2)] {
            digest_into(digests.at(hour * HOUR_MS + 60_000), (7, seq));
        }
        held.iter().for_each(|(hour, seq)| tally.add((hour * HOUR_MS, Some((7, *seq)))));
        let verified = tally.compare(&digests, 3 + older, is_whole);
        (verified.counted_only, verified.damage)
    }

    #[test]
    fn a_repeat_in_place_of_an_event_is_found_and_its_hour_is_named() {
        assert_eq!(compare(&[(1, 0), (2, 1), (2, 2)], 0, true), (0, vec![]));
        let damage = "for the hour from 1970-01-01T02:00:00Z, it holds other events than it was given";
        assert_eq!(compare(&[(1, 0), (2, 1), (2, 1)], 0, true), (0, vec![damage.into()]));
        assert_eq!(compare(&[(1, 0), (1, 0), (2, 1)], 0, true).1.len(), 2);
    }

    #[test]
    fn what_is_older_than_digests_or_still_coming_is_only_counted() {
        assert_eq!(compare(&[(0, 9), (1, 0), (2, 1), (2, 2)], 1, true), (1, vec![]));
        assert_eq!(compare(&[(1, 0), (2, 1), (2, 2), (3, 3)], 0, false), (1, vec![]));
    }
}
