//! The events that a sink held when its stream was recovered, which the buffer must not give it again.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

use crate::identity::Identity;

/// Runs of sequence numbers, as a map from (producer, start) to the exclusive end.
#[derive(Default)]
pub(crate) struct Inherited(BTreeMap<(u128, u64), u64>);

impl Inherited {
    pub(crate) fn insert(&mut self, producer: u128, seq: u64) {
        let before = self.run_before(producer, seq);
        if before.is_none_or(|(_, end)| end <= seq) {
            let start = before.filter(|(_, end)| *end == seq).map_or(seq, |(start, _)| start);
            let end = self.0.remove(&(producer, seq + 1)).unwrap_or(seq + 1);
            self.0.insert((producer, start), end);
        }
    }

    fn run_before(&self, producer: u128, seq: u64) -> Option<(u64, u64)> {
        self.0.range((producer, 0)..=(producer, seq)).next_back().map(|((_, start), end)| (*start, *end))
    }

    /// The rows that the sink lacks.
    pub(crate) fn lacks(&self, batch: &RecordBatch) -> BooleanBuffer {
        let identity = Identity::of(batch);
        let lacks =
            |Identity { producer, seq, .. }| self.run_before(producer, seq).is_none_or(|(_, end)| end <= seq);
        BooleanBuffer::collect_bool(batch.num_rows(), |row| lacks(identity(row)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sequences_join_into_runs_in_any_order() {
        let mut inherited = super::Inherited::default();
        [(1, 2), (1, 0), (2, 1), (1, 1), (1, 1), (1, 5)]
            .into_iter()
            .for_each(|(producer, seq)| inherited.insert(producer, seq));
        assert_eq!(Vec::from_iter(inherited.0), [((1, 0), 3), ((1, 5), 6), ((2, 1), 2)]);
    }
}
