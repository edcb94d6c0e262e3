//! Which partition a producer's batches go to, in a stream that may have gained partitions.
//!
//! Deduplication needs a retry in the same partition as its original, so a producer's partition never changes. An
//! ordinary id maps to one of the partitions that its stream was created with. Each time that a stream grows, it gets a
//! new prefix for ids, and an id with that prefix maps to one of the partitions that the stream had from then on.
//! Gateways offer the newest prefix to producers, which use it in a new id for the events that they have not numbered yet.

use std::hash::{DefaultHasher, Hash, Hasher};

use lancer_wire::{IdPrefix, ProducerId};
use serde::{Deserialize, Serialize};

use crate::Stream;

/// How many of a prefix's bytes are the same for all growths of one stream.
const TAG_BYTES: usize = 4;

/// One increase in a stream's partitions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Growth {
    prefix: IdPrefix,
    partitions: u32,
    at_ms: i64,
}

impl Stream {
    pub(crate) fn grow(&mut self, partitions: u32, now_ms: i64) {
        // The time is hashed too, so that a stream which is restored from a backup and grows again gets another prefix.
        let mut hasher = DefaultHasher::new();
        (self.id, now_ms).hash(&mut hasher);
        let mut prefix = self.tag();
        prefix[TAG_BYTES..].copy_from_slice(&[
            (partitions - 1) as u8,
            hasher.finish() as u8,
            (hasher.finish() >> 8) as u8,
        ]);
        self.growths.push(Growth { prefix, partitions, at_ms: now_ms });
    }

    fn tag(&self) -> IdPrefix {
        std::array::from_fn(|at| self.id.0.to_le_bytes()[at])
    }

    fn growth_of(&self, producer: ProducerId) -> Option<&Growth> {
        self.growths.iter().find(|growth| growth.prefix == producer.prefix())
    }

    /// The one partition that a producer's batches go to.
    pub fn partition_of(&self, producer: ProducerId) -> u32 {
        let partitions = match (&self.spec.source, self.growth_of(producer)) {
            (Some(_), _) => return producer.0 as u32 % self.partitions(),
            (None, Some(growth)) => growth.partitions,
            (None, None) => self.first_partitions,
        };
        (producer.0 % u128::from(partitions)) as u32
    }

    /// Whether a producer's id seems to come from a growth that this copy of the stream does not have yet.
    pub fn is_behind(&self, producer: ProducerId) -> bool {
        producer.prefix()[..TAG_BYTES] == self.tag()[..TAG_BYTES] && self.growth_of(producer).is_none()
    }

    /// Returns the prefix of the ids that spread over all partitions. `None` if the stream never grew, so that all ids do.
    pub fn id_prefix(&self) -> Option<IdPrefix> {
        self.growths.last().map(|growth| growth.prefix)
    }

    /// When one of its partitions was created.
    pub fn partition_created_ms(&self, index: u32) -> i64 {
        let growth =
            self.growths.iter().find(|growth| (self.first_partitions..growth.partitions).contains(&index));
        growth.map_or(self.created_ms, |growth| growth.at_ms)
    }

    pub(crate) fn turn_growths_back(&mut self, now_ms: i64) {
        self.growths.iter_mut().for_each(|growth| growth.at_ms = growth.at_ms.min(now_ms));
    }

    pub(crate) fn last_grown_ms(&self) -> i64 {
        self.growths.iter().map(|growth| growth.at_ms).fold(self.created_ms, i64::max)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{Format, StreamId, StreamSpec};

    #[test]
    fn every_id_keeps_its_partition_and_new_ids_reach_all_partitions() {
        let with =
            |partitions| StreamSpec { partitions: Some(partitions), ..StreamSpec::new("s", Format::Json) };
        let mut stream = Stream::create(StreamId(0x1234_5678_9abc_def0), with(2), 0).unwrap();
        let mut placed = Vec::new();
        for partitions in [3, 7, 256] {
            let ids =
                (0..4000_u128).map(|n| ProducerId(n.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)));
            let ids = ids.map(|id| stream.id_prefix().map_or(id, |prefix| id.with_prefix(prefix)));
            let new = Vec::from_iter(ids.map(|id| (id, stream.partition_of(id))));
            assert_eq!(
                BTreeSet::from_iter(new.iter().map(|(_, index)| *index)),
                (0..stream.partitions()).collect()
            );
            placed.extend(new);

            let earlier = stream.clone();
            stream = stream.revise(with(partitions), 1000 * i64::from(partitions), 0).unwrap();
            assert!(
                placed.iter().all(|(id, index)| stream.partition_of(*id) == *index && !stream.is_behind(*id))
            );
            assert!(earlier.is_behind(ProducerId(5).with_prefix(stream.id_prefix().unwrap())));
        }
        assert_eq!([1, 2, 3, 255].map(|index| stream.partition_created_ms(index)), [0, 3000, 7000, 256_000]);
        assert!(stream.revise(with(8), 0, 0).unwrap_err().contains("can only be raised"));
    }
}
