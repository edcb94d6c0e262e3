use lancer_wire::{BatchBuilder, Codec, Envelope};

use super::*;

#[derive(Default)]
struct Log(Seen, u64);

impl Log {
    /// Returns accepted, missing and forgotten.
    fn add(&mut self, origin: Origin, producer: u128, first: u64, lowest: u64, hours: i64) -> [i64; 3] {
        let counts = self.admit(origin, producer, first, lowest, hours);
        [counts[Count::Accepted], counts[Count::Missing], counts[Count::Forgotten]]
    }

    /// Appends ten events from `first` on.
    fn admit(&mut self, origin: Origin, producer: u128, first: u64, lowest: u64, hours: i64) -> Counts {
        let mut builder = BatchBuilder::default();
        (0..10).for_each(|_| builder.push(b"x").unwrap());
        let envelope = Envelope::new("s", ProducerId(producer), origin, Codec::None).unwrap();
        self.1 += 1;
        let batch = builder.seal(&envelope, first, lowest).unwrap();
        self.0.admit(batch.header(), self.1, hours * 3_600_000).1
    }
}

#[test]
fn a_retry_is_dropped_even_out_of_order_or_in_part() {
    let mut log = Log::default();
    assert_eq!(log.add(Origin::Client, 1, 10, 0, 0), [10, 0, 0]);
    assert_eq!(log.add(Origin::Client, 1, 0, 0, 0), [10, 0, 0]);
    assert_eq!(log.add(Origin::Client, 1, 10, 0, 0), [0, 0, 0]);
    assert_eq!(log.add(Origin::Client, 1, 15, 15, 0), [5, 0, 0]);
    assert_eq!(log.add(Origin::Client, 2, 0, 0, 0), [10, 0, 0]);
}

#[test]
fn a_gap_is_missing_only_once_its_producer_has_moved_on() {
    let mut log = Log::default();
    assert_eq!(log.add(Origin::Client, 1, 500, 500, 0), [10, 0, 0], "forgotten history is not loss");
    assert_eq!(log.add(Origin::Client, 1, 520, 510, 0), [10, 0, 0]);
    assert_eq!(log.add(Origin::Client, 1, 530, 530, 0), [10, 10, 0]);
    assert_eq!(log.add(Origin::Client, 1, 510, 510, 0), [10, -10, 0]);
    log.add(Origin::Gateway, 2, 0, 0, 0);
    assert_eq!(log.add(Origin::Gateway, 2, 50, 50, 0), [10, 0, 0], "a failed append is not loss");
}

#[test]
fn keys_expire_by_the_logs_clock_and_producers_do_not() {
    let mut log = Log::default();
    for (origin, id, hours, accepted) in [
        (Origin::Client, 1, 0, 10),
        (Origin::Keyed, 2, 0, 10),
        (Origin::Keyed, 2, 0, 0),
        (Origin::Keyed, 2, 1, 10),
        (Origin::Client, 1, 23, 0),
        (Origin::Client, 1, 24 * 400, 0),
    ] {
        assert_eq!(log.add(origin, id, 0, 0, hours), [accepted, 0, 0]);
    }
}

#[test]
fn early_evictions_are_counted_and_keys_evict_no_producer() {
    let mut log = Log::default();
    log.add(Origin::Client, 0, 0, 0, 0);
    let keys = 1..=MAX_IDENTITIES as u128 + 3;
    assert_eq!(keys.map(|key| log.add(Origin::Keyed, key, 0, 0, 0)[2]).sum::<i64>(), 3);
    assert_eq!(log.add(Origin::Client, 0, 0, 0, 0), [0, 0, 0]);
    assert_eq!(log.add(Origin::Keyed, 4, 0, 0, 0), [0, 0, 0], "only the three oldest are forgotten");
    assert_eq!(log.add(Origin::Keyed, 3, 0, 0, 0), [10, 0, 1]);
    assert_eq!(Seen::decode(&log.0.encode()), Some(log.0));
}

#[test]
fn a_snapshot_of_version_1_is_read_and_a_newer_one_is_not() {
    let mut log = Log::default();
    log.add(Origin::Client, 1, 0, 0, 0);
    log.add(Origin::Client, 1, 20, 20, 0);
    log.add(Origin::Keyed, 2, 0, 0, 0);
    let mut stored = include_bytes!("../../../lancer/tests/stored/1/snapshot").to_vec();
    assert_eq!(Seen::decode(&stored), Some(log.0));
    stored[0] = 4;
    assert_eq!(Seen::decode(&stored), None);
}

#[test]
fn a_snapshot_of_version_2_keeps_open_gaps_and_forgotten_producers() {
    let mut log = Log::default();
    log.add(Origin::Client, 1, 0, 0, 1);
    log.0.pools[0].forget_oldest();
    log.add(Origin::Client, 1, 5, 0, 1);
    log.add(Origin::Client, 1, 30, 0, 1);
    assert_eq!(Seen::decode(include_bytes!("../../../lancer/tests/stored/2/snapshot")), Some(log.0));
}

#[test]
fn a_snapshot_of_version_3_keeps_a_producers_host_and_counts() {
    let stored = include_bytes!("../../../lancer/tests/stored/3/snapshot");
    let seen = Seen::decode(stored).unwrap();
    assert_eq!(seen.encode(), stored);
    let producer = seen.pools[0].producers.values().next().unwrap();
    assert_eq!((producer.received, producer.dropped, producer.host.as_deref()), (10, 25, Some("web-1")));
}

#[test]
fn a_gap_that_stays_open_for_a_minute_is_missing_until_it_is_filled() {
    let mut log = Log::default();
    for first in [500, 520, 540, 510] {
        assert_eq!(log.add(Origin::Client, 1, first, 0, 0), [10, 0, 0]);
    }
    let mut missing = |ms| log.0.pass_time(ms)[Count::Missing];
    assert_eq!([GAP_MS - 1, GAP_MS, 2 * GAP_MS].map(&mut missing), [0, 10, 0]);
    assert_eq!(log.0.next_gap_ms(), None);
    assert_eq!(log.add(Origin::Client, 1, 530, 0, 1), [10, -10, 0]);
    assert_eq!(log.add(Origin::Client, 1, 490, 0, 1), [10, 0, 0], "it was never counted");
}

#[test]
fn a_retry_from_a_forgotten_producer_is_reported() {
    let mut log = Log::default();
    (0..=MAX_IDENTITIES as u128).for_each(|producer| _ = log.add(Origin::Client, producer, 0, 0, 0));
    let mut unjudged =
        |producer, first| log.admit(Origin::Client, producer, first, first, 0)[Count::Unjudged];
    assert_eq!([unjudged(0, 5), unjudged(0, 15), unjudged(1 << 40, 0), unjudged(1, 10)], [5, 0, 0, 0]);
}

#[test]
fn a_reader_that_starts_from_any_snapshot_agrees_with_one_that_has_read_it_all() {
    let (mut live, mut restored, mut hours, mut repeats) = (Log::default(), Log::default(), 0, 0);
    for step in 0..1000_u64 {
        // Now and then the keys expire, and gaps fall due.
        hours += i64::from(step % 40 == 0) + 24 * i64::from(step % 300 == 0);
        let (origin, id) = [(Origin::Client, 1), (Origin::Client, 2), (Origin::Keyed, 3)][step as usize % 3];
        let first = step * step % 23 * 15;
        let counts = live.add(origin, id, first, first / 2, hours);
        restored.0 = Seen::decode(&restored.0.encode()).unwrap();
        assert_eq!(restored.add(origin, id, first, first / 2, hours), counts, "step {step}");
        repeats += u32::from(counts[0] == 0);
    }
    assert!((100..900).contains(&repeats), "{repeats}");
}
