//! An abrupt rise of the volume, as from a burst or a batch job, kept apart from the traffic beneath it.

use serde::{Deserialize, Serialize};

use super::level::{Level, surprise};
use super::pace::Pace;

/// A surge has at least this many times the level.
pub(super) const SURGE: f64 = 1.15;
/// Unseen, the level may change by this factor in each window or minute, whichever is longer, as on a steep morning or evening.
const STEEPEST: f64 = 1.06;
/// A surge that has become small is taken into the level after this many windows.
const SMALL_WINDOWS: u64 = 10;

/// The default value stands for windows that were not seen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Surge {
    /// The total rows per window, averaged over the last few windows.
    mean: f64,
    /// The rows per window that were added abruptly.
    jump: f64,
    /// The jump before a second job started on top of the first.
    under: f64,
    /// The windows since it began.
    age: u64,
    /// The windows since its last abrupt change.
    pub steady: u64,
}

/// The state of a surge after a window. Each variant holds the level to continue with.
pub(super) enum Course {
    Lasts(f64),
    /// Its rows have gone.
    Over(f64),
    /// Its rows stay, as part of the level.
    Absorbed(f64),
}

impl Surge {
    pub fn new(rows: f64, level: f64) -> Self {
        Self { mean: rows, jump: rows - level, ..Self::default() }
    }

    pub fn skip(self, windows: u64) -> Self {
        Self { age: self.age + windows, ..self }
    }

    /// Returns a lower bound on the rows per window beneath the surge. A job's own speed may grow by half.
    fn base(self) -> f64 {
        self.mean - 1.5 * self.jump
    }

    /// Takes the next window. A surge is absorbed when it is `longest` windows old.
    pub fn follow(&mut self, rows: f64, beneath: &Level, longest: u64, pace: Pace) -> Course {
        let (level, before) = (beneath.rows(), *self);
        self.update(rows, beneath);
        let is_back = rows
            <= level
                + (2.0 * beneath.deviation()).max((SURGE - 1.0) * level).min(0.4 * (before.mean - level));
        if is_back || self.mean < SURGE * level || self.jump == 0.0 {
            let drift = STEEPEST.powf(before.age as f64 * (pace.0 as f64 / 60_000.0).min(1.0)).min(100.0);
            let most = if before.jump == 0.0 { level * drift } else { level * drift.min(2.0) };
            return Course::Over(rows.max(level / drift).max(before.base().min(level)).min(most));
        }
        // The end of so few rows will not look like a fall. Nor will the end of a burst that is fading or being outgrown.
        let extra = self.jump.min(self.mean - level);
        let is_ebbing = extra < self.jump / 3.0;
        let is_small = extra < 0.3 * level || (extra < level && (is_ebbing || self.base() > level));
        let longest = if self.under > 0.0 { 2 * longest } else { longest };
        if self.age >= if is_small { longest.min(SMALL_WINDOWS) } else { longest } {
            return Course::Absorbed(self.mean);
        }
        // Rows that the jump cannot account for are growth, as on a morning.
        Course::Lasts(level.max(self.base()))
    }

    fn update(&mut self, rows: f64, beneath: &Level) {
        self.age += 1;
        if self.jump == 0.0 {
            return;
        }
        let (step, noise) = (rows - self.mean, beneath.noise_at(self.mean));
        if step.abs() < self.mean / 4.0 || surprise(rows, self.mean) < 4.0 * noise {
            self.mean += 0.3 * step;
            self.steady += 1;
            // A job may take two windows to reach its speed. With few rows, its size is only known after some more.
            let extra = self.mean - beneath.rows();
            if self.age <= 2 || extra < 3.0 * (noise * self.mean).sqrt() {
                self.jump = self.jump.max(extra);
            }
            return;
        }
        self.steady = 0;
        if step > 0.0 {
            let under = if self.age > 2 && self.under == 0.0 { self.jump } else { self.under };
            *self = Self { mean: rows, jump: self.jump + step, under, ..*self };
        } else if -step > 0.6 * (self.jump - self.under) {
            *self = Self { mean: rows, jump: self.under, under: 0.0, ..*self };
        } else {
            (self.mean, self.jump) = (rows, self.jump + step);
        }
    }
}
