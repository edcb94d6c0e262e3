//! Finds the silence of a stream that is often empty, such as one that gets a batch every five minutes.

use serde::{Deserialize, Serialize};

use super::pace::Pace;

/// So many equal pauses in a row are a schedule.
const REGULAR: u32 = 10;
/// From so many rows on, what comes between two pauses is a batch, whose time may vary a little.
const BATCH_ROWS: f64 = 20.0;

/// A pause is a run of empty windows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Pauses {
    /// The length of the current pause, and the rows that arrived since the previous pause.
    pub current: u64,
    rows: f64,
    /// The length of the last pause, and how many before it were as long.
    last: (u64, u32),
    /// The longest pause. It decays over time.
    longest: f64,
}

impl Pauses {
    /// Adds a window. If it ends a pause, the pause is learned, unless the pause `was_incident`.
    pub fn add(&mut self, rows: f64, pace: Pace, was_incident: bool) {
        self.longest *= pace.fading();
        if rows == 0.0 {
            self.current += 1;
            return;
        }
        let (length, (last, times)) = (std::mem::take(&mut self.current), self.last);
        if length > 0 && !was_incident {
            let slack = if self.rows >= BATCH_ROWS { 1 + last / 10 } else { 0 };
            self.last = (length, if length.abs_diff(last) <= slack { times.saturating_add(1) } else { 0 });
            self.longest = self.longest.max(length as f64);
            self.rows = 0.0;
        }
        self.rows += rows;
    }

    /// The longest pause that is usual, if it is known: from a schedule, or from a week with its nights and weekend.
    pub fn usual(&self, pace: Pace, age: u64) -> Option<u64> {
        let longest = (age >= 7 * pace.lasting() + self.current).then_some(self.longest.ceil() as u64);
        // Pauses of a window or two are often equal by chance.
        Some(self.last.0)
            .filter(|_| self.last.1 >= REGULAR && u64::from(self.last.1) * self.last.0 >= 25)
            .or(longest)
    }

    /// Whether the current pause has just become far too long.
    pub fn is_overdue(&self, pace: Pace, age: u64) -> bool {
        self.usual(pace, age).is_some_and(|usual| self.current == 3 * usual + 10)
    }
}
