//! Decoded events, identified by their positions in the log, so that any reader can take the events that it wants.

use std::ops::Range;
use std::sync::Arc;

use lancer_buffer::{Content, Entry};
use lancer_decode::Rows;
use lancer_model::Stream;

/// Events of one record with consecutive sequences.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) offset: u64,
    pub(crate) time_ms: i64,
    pub(crate) seqs: Range<u64>,
}

impl Part {
    /// The parts of some entries, each with the index of its entry.
    pub(crate) fn all_of(entries: &[Entry]) -> impl Iterator<Item = (usize, Self)> {
        entries.iter().enumerate().flat_map(|(at, Entry { offset, time_ms, content, .. })| {
            let fresh = if let Content::Events { fresh, .. } = content { &fresh[..] } else { &[] };
            fresh
                .iter()
                .map(move |seqs| (at, Self { offset: *offset, time_ms: *time_ms, seqs: seqs.clone() }))
        })
    }

    pub(crate) fn len(&self) -> usize {
        (self.seqs.end - self.seqs.start) as usize
    }

    /// The position in this part of `other`'s first event.
    fn position_of(&self, other: &Self) -> Option<usize> {
        ((self.offset, self.time_ms) == (other.offset, other.time_ms)
            && self.seqs.contains(&other.seqs.start))
        .then(|| (other.seqs.start - self.seqs.start) as usize)
    }
}

pub(crate) struct Piece {
    /// The spec and the schema that it was decoded under.
    pub(crate) stream: Arc<Stream>,
    /// The parts, in order. Never empty.
    pub(crate) parts: Vec<Part>,
    /// The rows, or why the piece's single batch could not be unpacked.
    pub(crate) rows: Result<Rows, String>,
    /// Each event's span in the unpacked text, and the bytes of the malformed events.
    pub(crate) spans: Vec<Range<u32>>,
    pub(crate) malformed: Vec<Vec<u8>>,
    /// Its approximate size in memory.
    pub(crate) bytes: usize,
}

impl Piece {
    pub(crate) fn offsets(&self) -> Range<u64> {
        self.parts[0].offset..self.parts[self.parts.len() - 1].offset + 1
    }

    /// The position in this piece of `first`'s first event, if the piece has it decoded as `stream` would decode it now.
    pub(crate) fn find(&self, first: &Part, stream: &Arc<Stream>) -> Option<usize> {
        let at = self
            .offsets()
            .contains(&first.offset)
            .then(|| self.parts.iter().position(|part| part.position_of(first).is_some()))??;
        let is_current = Arc::ptr_eq(&self.stream, stream)
            || (self.stream.revision == stream.revision && self.stream.schema == stream.schema);
        Some(self.parts[..at].iter().map(Part::len).sum::<usize>() + self.parts[at].position_of(first)?)
            .filter(|_| is_current)
    }

    /// Returns the leading `wanted` parts that match this piece's next events, up to `most` events.
    pub(crate) fn common(
        &self,
        wanted: impl Iterator<Item = (usize, Part)>,
        mut most: usize,
    ) -> Vec<(usize, Part)> {
        let mut wanted = wanted.peekable();
        let first = wanted
            .peek()
            .and_then(|(_, first)| self.parts.iter().position(|own| own.position_of(first).is_some()));
        let mut common = Vec::new();
        for (own, (at, part)) in self.parts[first.unwrap_or(self.parts.len())..].iter().zip(wanted) {
            if most == 0 || own.position_of(&part).is_none_or(|skipped| skipped > 0 && !common.is_empty()) {
                break;
            }
            let end = own.seqs.end.min(part.seqs.end).min(part.seqs.start.saturating_add(most as u64));
            let is_whole = end == own.seqs.end && end == part.seqs.end;
            most -= common.push_mut((at, Part { seqs: part.seqs.start..end, ..part })).1.len();
            if !is_whole {
                break;
            }
        }
        common
    }
}
