//! What the learned checks see of one window. Summaries of disjoint rows merge in any order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The most fields that are watched.
pub const MAX_FIELDS: usize = 200;
/// A field with more values than this in a window does not have few values.
pub const MAX_VALUES: usize = 32;
/// The most shapes of error messages that a window keeps.
pub const MAX_MESSAGES: usize = 50;
/// The most of an error message that is kept as an example.
const MAX_EXAMPLE_BYTES: usize = 200;

/// A window's rows, in brief.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The rows whose fields were looked at, which may be a sample of the window's.
    pub rows: u64,
    /// By dotted path, the fields that some of those rows have.
    pub fields: BTreeMap<String, Field>,
    /// The rows with a level of error or worse, of those that have a level.
    pub errors: Share,
    /// The rows with a 5xx status, of those that have an HTTP status.
    pub server_errors: Share,
    /// A sample of the messages of error rows: by shape, an example and how many had that shape.
    pub messages: BTreeMap<u64, (String, u64)>,
}

/// A count of rows out of a total.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// The rows that are counted.
    pub hits: u64,
    /// The rows that could have been counted.
    pub of: u64,
}

/// One field in a window.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The rows in which it is not null.
    pub present: u64,
    /// How often each value came, in a sample of the rows. Empty once there are over [`MAX_VALUES`].
    pub values: BTreeMap<String, u64>,
    /// Whether it had too many values, or has a type whose values are not watched.
    pub has_many_values: bool,
    /// For a number, in a sample of the rows: how many that are not zero have each [`magnitude`].
    pub magnitudes: BTreeMap<i16, u64>,
}

/// A number's size, in halves of a doubling. `None` for zero, NaN and infinity.
pub fn magnitude(number: f64) -> Option<i16> {
    number.is_normal().then(|| (2.0 * number.abs().log2()).floor() as i16)
}

impl Summary {
    /// Takes note of the message of an error row.
    pub fn add_message(&mut self, message: &str) {
        let line = message.trim().lines().next().unwrap_or_default();
        let example = &line[..line.floor_char_boundary(MAX_EXAMPLE_BYTES)];
        self.add_shape(lancer_patterns::shape_hash(example), example, 1);
    }

    /// Adds the summary of other rows. Over a limit, the lowest names and shapes stay, whatever the order of merging.
    pub fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.errors.add(other.errors);
        self.server_errors.add(other.server_errors);
        for (name, field) in other.fields {
            self.fields.entry(name).or_default().merge(field);
        }
        while self.fields.len() > MAX_FIELDS {
            self.fields.pop_last();
        }
        for (shape, (example, count)) in other.messages {
            self.add_shape(shape, &example, count);
        }
    }

    fn add_shape(&mut self, shape: u64, example: &str, count: u64) {
        let (kept, total) = self.messages.entry(shape).or_insert_with(|| (example.to_owned(), 0));
        *total += count;
        if example < kept.as_str() {
            example.clone_into(kept);
        }
        while self.messages.len() > MAX_MESSAGES {
            self.messages.pop_last();
        }
    }
}

impl Share {
    pub(super) fn add(&mut self, other: Self) {
        self.hits += other.hits;
        self.of += other.of;
    }

    /// Returns the hits as a fraction, or 0 if there are no rows.
    pub(super) fn fraction(self) -> f64 {
        self.hits as f64 / self.of.max(1) as f64
    }
}

impl Field {
    fn merge(&mut self, other: Self) {
        self.present += other.present;
        for (value, count) in other.values {
            *self.values.entry(value).or_default() += count;
        }
        self.has_many_values |= other.has_many_values || self.values.len() > MAX_VALUES;
        if self.has_many_values {
            self.values.clear();
        }
        for (magnitude, count) in other.magnitudes {
            *self.magnitudes.entry(magnitude).or_default() += count;
        }
    }
}
