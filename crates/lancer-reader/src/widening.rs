//! Which of a reader's jobs are decoded with all their columns, for the learned checks.

/// All jobs are wide, up to this many bytes for each second of arrival time.
const BYTES_A_SECOND: i64 = 1 << 20;
/// Beyond that rate, one byte in this many is decoded wide.
const SPARSEST: i64 = 16;

/// Tracks the credit of bytes that may still be decoded with all columns.
#[derive(Debug, Default)]
pub(crate) struct Widening {
    credit: i64,
    last_ms: i64,
}

impl Widening {
    /// Whether the next job is wide, given when its events arrived and their size.
    pub(crate) fn chooses(&mut self, (arrived_ms, bytes): (i64, usize)) -> bool {
        let passed_ms = (arrived_ms - std::mem::replace(&mut self.last_ms, arrived_ms)).clamp(0, 60_000);
        let earned = passed_ms * BYTES_A_SECOND / 1000 + bytes as i64 / SPARSEST;
        self.credit = (self.credit + earned).min(4 * BYTES_A_SECOND);
        let is_wide = self.credit > 0;
        self.credit -= if is_wide { bytes as i64 } else { 0 };
        is_wide
    }
}
