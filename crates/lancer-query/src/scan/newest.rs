//! Keeping only the rows that may be among the newest.

use std::sync::Mutex;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::TimestampMicrosecondType;
use lancer_tasks::lock;

/// The latest times of the rows that have passed a filter so far.
#[derive(Debug)]
pub(crate) struct Newest {
    count: usize,
    /// Once there are `count` times, the last is the earliest.
    times_us: Mutex<Vec<i64>>,
}

pub(crate) fn times_us(batch: &RecordBatch) -> &[i64] {
    batch["_time"].as_primitive::<TimestampMicrosecondType>().values()
}

impl Newest {
    /// Creates a tracker of the newest `count` rows.
    pub(crate) fn new(count: usize) -> Self {
        Self { count: count.max(1), times_us: Mutex::default() }
    }

    /// Returns the time before which no row is among the newest.
    pub(crate) fn floor_us(&self) -> i64 {
        lock(&self.times_us).get(self.count - 1).copied().unwrap_or(i64::MIN)
    }

    /// Records the times of the selected rows, and deselects the rows that cannot be among the newest.
    pub(super) fn narrow(&self, batches: &mut [(RecordBatch, &mut BooleanBuffer)]) {
        let floor_us = self.floor_us();
        let chosen = batches.iter().flat_map(|(batch, rows)| {
            let times = times_us(batch);
            rows.set_indices().map(move |row| times[row])
        });
        let later = Vec::from_iter(chosen.filter(|us| *us > floor_us));
        if !later.is_empty() {
            let mut latest = lock(&self.times_us);
            latest.extend(later);
            if latest.len() >= self.count {
                latest.select_nth_unstable_by(self.count - 1, |a, b| b.cmp(a));
                latest.truncate(self.count);
            }
        }
        let floor_us = self.floor_us();
        for (batch, rows) in batches {
            let times = times_us(batch);
            **rows = &**rows & &BooleanBuffer::collect_bool(times.len(), |row| times[row] >= floor_us);
        }
    }
}
