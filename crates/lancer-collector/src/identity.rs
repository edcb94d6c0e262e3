//! Events' identities, and order-independent digests of them.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use lancer_model::{Count, Counts, DIGEST_MODULUS, Erasure};

use crate::cells::micros;

/// Identifies an event within its partition. Producers are eventually forgotten, so sequence numbers may recur.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Identity {
    pub(crate) received_ms: i64,
    pub(crate) producer: u128,
    pub(crate) seq: u64,
}

/// The columns that an identity is in.
pub(crate) const COLUMNS: [&str; 3] = ["_received", "_producer", "_seq"];

/// An event that a sink holds: when it arrived, and its producer and sequence if the sink has those.
pub(crate) type Held = (i64, Option<(u128, u64)>);
/// A callback for each event that a sink holds.
pub(crate) type Visitor<'a> = &'a mut (dyn FnMut(Held) + Send);

impl Identity {
    /// Returns a function from a row's position in `batch` to its identity.
    pub(crate) fn of(batch: &RecordBatch) -> impl Fn(usize) -> Self {
        let (arrivals, producers) = (micros(batch, "_received"), batch["_producer"].as_string::<i32>());
        let sequences = batch["_seq"].as_primitive::<Int64Type>();
        |row| Self {
            received_ms: arrivals[row] / 1000,
            producer: u128::from_str_radix(producers.value(row), 16).unwrap_or_default(),
            seq: sequences.value(row) as u64,
        }
    }

    pub(crate) fn is_in(self, erasure: &Erasure) -> bool {
        erasure.find(self.producer, self.seq, self.received_ms).is_some()
    }

    pub(crate) fn held(self) -> Held {
        (self.received_ms, Some((self.producer, self.seq)))
    }
}

/// Parses a producer and a sequence that a sink stores as text.
pub(crate) fn parse(producer: Option<&str>, seq: Option<&str>) -> Option<(u128, u64)> {
    Some((u128::from_str_radix(producer?, 16).ok()?, seq?.parse().ok()?))
}

/// One event's share of a digest: the low 40 bits of XXH3 over its producer and sequence, both little-endian.
pub(crate) fn hash(producer: u128, seq: u64) -> i64 {
    let mut bytes = [0; 24];
    bytes[..16].copy_from_slice(&producer.to_le_bytes());
    bytes[16..].copy_from_slice(&seq.to_le_bytes());
    (xxhash_rust::xxh3::xxh3_64(&bytes) % DIGEST_MODULUS as u64) as i64
}

/// Adds an event to the digest of some counts.
pub(crate) fn digest_into(counts: &mut Counts, (producer, seq): (u128, u64)) {
    counts[Count::Digested] += 1;
    counts[Count::Digest] = (counts[Count::Digest] + hash(producer, seq)) % DIGEST_MODULUS;
}

/// Takes an event out of the digest of some counts.
pub(crate) fn undigest(counts: &mut Counts, (producer, seq): (u128, u64)) {
    counts[Count::Digested] -= 1;
    counts[Count::Digest] = (counts[Count::Digest] + DIGEST_MODULUS - hash(producer, seq)) % DIGEST_MODULUS;
}

/// The digest of some of a batch's rows.
pub(crate) fn digest_of(batch: &RecordBatch, rows: impl Iterator<Item = usize>) -> i64 {
    let (producers, mut last) = (batch["_producer"].as_string::<i32>(), ("", 0));
    let sequences = batch["_seq"].as_primitive::<Int64Type>().values();
    let hashes = rows.map(|row| {
        if producers.value(row) != last.0 {
            last = (producers.value(row), u128::from_str_radix(producers.value(row), 16).unwrap_or_default());
        }
        hash(last.1, sequences[row] as u64)
    });
    hashes.fold(0, |sum, hash| (sum + hash) % DIGEST_MODULUS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_is_part_of_the_stored_format() {
        assert_eq!(super::hash(7, 10), 689557588616);
    }
}
