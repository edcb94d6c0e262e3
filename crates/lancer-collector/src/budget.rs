//! One budget for the rows that all channels hold in memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const LIMIT_BYTES: usize = 48 << 20;

#[derive(Debug, Clone, Default)]
pub(crate) struct Budget(Arc<AtomicUsize>);

/// One channel's part of the budget, given back when it is dropped.
#[derive(Debug)]
pub(crate) struct Share {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub(crate) fn share(&self) -> Share {
        Share { budget: self.clone(), bytes: 0 }
    }

    /// Whether the budget is nearly used up, so that the next channel will soon have to write its rows out.
    pub(crate) fn is_tight(&self) -> bool {
        self.0.load(Relaxed) > LIMIT_BYTES / 4 * 3
    }
}

impl Share {
    /// Adds to this share, and returns whether the total is within the budget. If not, the caller must write its rows out.
    pub(crate) fn grow(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.budget.0.fetch_add(bytes, Relaxed) + bytes <= LIMIT_BYTES
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn release(&mut self) {
        self.budget.0.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}
