//! A value or an error pattern in its first windows, while it is not known whether it is rare or here to stay.

use serde::{Deserialize, Serialize};

use super::pace::{Context, PROOF};

/// The number of windows in which a newcomer can prove common. After that it counts as known and rare.
const TRIAL_WINDOWS: u32 = 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Newcomer {
    /// The newcomer's rows in total, and the most in one window.
    pub count: u64,
    most: u64,
    /// All the rows since it first came.
    rows: u64,
    /// The windows that it came in.
    windows: u32,
    age: u32,
    pub is_reported: bool,
}

impl Newcomer {
    /// Adds a window of `rows` rows, of which `count` have the newcomer.
    pub fn add(&mut self, count: u64, rows: u64) {
        self.count += count;
        self.most = self.most.max(count);
        self.rows += rows.max(count);
        self.windows += u32::from(count > 0);
        self.age += 1;
    }

    pub fn share(&self) -> f64 {
        self.count as f64 / self.rows.max(1) as f64
    }

    /// Its rows outside its largest window, which one clump cannot raise.
    pub fn steady_count(&self, context: &Context) -> f64 {
        (self.count - if context.pace.is_long() { 0 } else { self.most }) as f64
    }

    pub fn has_lasted(&self, patience: u32, context: &Context) -> bool {
        self.windows >= context.pace.patience(patience)
    }

    /// Whether it came in enough windows, and so often that it cannot have been missed in the `seen` rows so far.
    pub fn is_proven(&self, seen: f64, patience: u32, context: &Context) -> bool {
        let surprise = self.count as f64 * (seen / self.rows.max(1) as f64).max(1.0).ln();
        self.has_lasted(patience, context) && surprise >= 1.5 * PROOF * context.clump.min(5.0)
    }

    pub fn report(&mut self) {
        (self.is_reported, self.age) = (true, 0);
    }

    /// Whether its trial is over, or it has been reported for as long.
    pub fn is_over(&self, context: &Context) -> bool {
        self.age >= if context.pace.is_long() { 2 } else { TRIAL_WINDOWS }
    }
}
