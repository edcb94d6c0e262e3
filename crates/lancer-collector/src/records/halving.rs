//! Finding the bad records when a store refuses a whole batch.

use super::Record;
use crate::sink::Refusal;

/// Records to be sent in parts, in order. A part that is refused is halved, until only the bad records remain.
pub(super) struct Halving<'a> {
    /// The parts left to send, taken from the end.
    parts: Vec<&'a [&'a Record]>,
    pub(super) refusals: Vec<Refusal>,
}

impl<'a> Halving<'a> {
    /// Splits records into parts of up to `max_bytes`, with at least one record in each.
    pub(super) fn new(mut records: &'a [&'a Record], max_bytes: usize) -> Self {
        let mut parts = Vec::new();
        while !records.is_empty() {
            let sizes = records.iter().scan(0, |bytes, record| {
                *bytes += record.body.len() + 200;
                Some(*bytes)
            });
            let part;
            (part, records) = records.split_at(sizes.take_while(|bytes| *bytes <= max_bytes).count().max(1));
            parts.push(part);
        }
        parts.reverse();
        Self { parts, refusals: Vec::new() }
    }

    pub(super) fn next_part(&mut self) -> Option<&'a [&'a Record]> {
        self.parts.pop()
    }

    /// Halves a refused part, or gives up on a single record. None of the part has been stored.
    pub(super) fn refuse(&mut self, part: &'a [&'a Record], reason: String) {
        match (part, part.split_at(part.len() / 2)) {
            ([record], _) => self.refusals.push((record.identity, reason)),
            (_, (first, second)) => self.parts.extend([second, first]),
        }
    }
}
