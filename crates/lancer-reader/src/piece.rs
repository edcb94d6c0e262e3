//! Decoded events, known by their places in the log, so that any reader can take those that it wants.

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
    /// Those of some entries, each with the position of its entry.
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

    /// The position among its events of another part's first.
    fn position_of(&self, other: &Self) -> Option<usize> {
        ((self.offset, self.time_ms) == (other.offset, other.time_ms)
            && self.seqs.contains(&other.seqs.start))
        .then(|| (other.seqs.start - self.seqs.start) as usize)
    }
}

pub(crate) struct Piece {
    /// The spec and the schema that it was decoded under.
    pub(crate) stream: Arc<Stream>,
    /// In order, and never none.
    pub(crate) parts: Vec<Part>,
    /// Or why its one batch could not be unpacked.
    pub(crate) rows: Result<Rows, String>,
    /// Where each event lay in its text, and the bytes of those that are malformed.
    pub(crate) spans: Vec<Range<u32>>,
    pub(crate) malformed: Vec<Vec<u8>>,
    /// About its memory.
    pub(crate) bytes: usize,
}

impl Piece {
    pub(crate) fn offsets(&self) -> Range<u64> {
        self.parts[0].offset..self.parts[self.parts.len() - 1].offset + 1
    }

    /// The position among its events of a part's first, if it has that as a stream now decodes it.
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

    /// The first of a reader's parts, for as long as they are its own next events, and up to so many events.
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
