//! The learned checks: what has changed in a stream, with no rule written.
//!
//! The [`Learner`] hands each window to the checks: `volume` (with `level` and `season`), `proportion` for nulls and
//! errors, `values`, `scale` and `patterns`. A check that finds something gives a `signal` in each window while that
//! lasts. `habits` drops the signals that are expected or come on a schedule, and `incidents` groups the rest.

mod fields;
mod habits;
mod incidents;
mod learner;
mod level;
mod newcomer;
mod pace;
mod patterns;
mod pauses;
mod proportion;
mod scale;
mod season;
mod serial;
mod signal;
mod summary;
mod surge;
mod values;
mod volume;
mod words;

pub use learner::Learner;
pub use pace::HISTORY_WINDOWS;
use serde::{Deserialize, Serialize};
pub use summary::{Field, MAX_FIELDS, MAX_MESSAGES, MAX_VALUES, Share, Summary, magnitude};

/// One window of a stream.
#[derive(Debug, Clone, Copy)]
pub struct Window<'a> {
    /// The window's start, in milliseconds since the epoch. Windows may be skipped, as when the server is off.
    pub start_ms: i64,
    /// Its length.
    pub length_ms: i64,
    /// Its start in local time, in milliseconds since Monday's midnight.
    pub week_ms: i64,
    /// How many rows it has.
    pub rows: u64,
    /// A summary of the rows, or of a sample of them.
    pub summary: &'a Summary,
}

/// What a [`Change`] is about.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// The number of rows, which may be none.
    Volume,
    /// This field's share of nulls.
    Nulls(String),
    /// The share of error levels.
    Errors,
    /// The share of 5xx statuses.
    ServerErrors,
    /// A field, and its values that have not been seen before.
    NewValues(String, Vec<String>),
    /// A field, and its values that no longer come.
    VanishedValues(String, Vec<String>),
    /// A field whose numbers have another scale.
    Scale {
        /// The field.
        field: String,
        /// An absolute value that separates the new numbers from the usual ones.
        boundary: f64,
        /// Whether the new numbers are above it.
        is_larger: bool,
    },
    /// A template of error messages that has not been seen before.
    NewPattern(String),
}

/// One thing that is not as usual.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// What it is about.
    pub subject: Subject,
    /// A sentence for people, such as "user_id is null in 41% of the rows, where about 1% is usual".
    pub text: String,
}

/// Changes that began together.
#[derive(Debug, Clone, PartialEq)]
pub struct Incident {
    /// A few words from its first change, such as "nulls in user_id". It is fixed, and no two open incidents share one.
    pub name: String,
    /// What is unusual, the most telling first. Empty in the window that ends it.
    pub changes: Vec<Change>,
}

/// A [`Learner`]'s result for one window.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Findings {
    /// The incidents that are open, and those that this window ends.
    pub incidents: Vec<Incident>,
    /// The fewest and the most rows that were expected.
    pub expected_rows: Option<(f64, f64)>,
}

#[cfg(test)]
mod tests;
