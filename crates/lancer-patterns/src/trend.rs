//! A small histogram of when a shape's messages arrived, for a time span of any length.

use std::collections::BTreeMap;

const MAX_BUCKETS: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Trend {
    /// A bucket is 2 to the power of this many milliseconds wide.
    shift: u32,
    counts: BTreeMap<i64, u64>,
    times_ms: Option<(i64, i64)>,
}

impl Trend {
    pub(crate) fn add(&mut self, ms: i64) {
        self.times_ms = crate::span(self.times_ms, Some((ms, ms)));
        *self.counts.entry(ms >> self.shift).or_default() += 1;
        while self.counts.len() > MAX_BUCKETS {
            self.shift += 1;
            for (bucket, count) in std::mem::take(&mut self.counts) {
                *self.counts.entry(bucket >> 1).or_default() += count;
            }
        }
    }

    pub(crate) fn times_ms(&self) -> Option<(i64, i64)> {
        self.times_ms
    }

    /// Adds each bucket to the step that contains its midpoint. `steps` divide a span that covers all the times.
    pub(crate) fn spread(&self, (first_ms, last_ms): (i64, i64), steps: &mut [u64]) {
        for (bucket, count) in &self.counts {
            let middle = ((bucket << self.shift) + (1 << self.shift) / 2).clamp(first_ms, last_ms);
            let share = (middle - first_ms) as f64 / (last_ms - first_ms + 1) as f64;
            steps[((share * steps.len() as f64) as usize).min(steps.len() - 1)] += count;
        }
    }
}
