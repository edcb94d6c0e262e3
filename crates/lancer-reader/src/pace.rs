//! How many events to take at once, so that no piece outlasts a turn however costly each event is.

use std::ops::Range;
use std::time::Duration;

use lancer_model::{Format, Stream};

use crate::{RUN_BYTES, TURN};

const FIRST_BYTES: usize = 16 << 10;
/// With `set`, a piece is never larger than this, in case its events suddenly cost more than those before.
const SET_BYTES: usize = 256 << 10;

pub(crate) struct Pace {
    has_expressions: bool,
    bytes: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self { has_expressions: false, bytes: FIRST_BYTES }
    }
}

impl Pace {
    pub(crate) fn for_expressions() -> Self {
        Self { has_expressions: true, ..Self::default() }
    }

    /// The first of some events: at least one. Where no user's expression runs, all of them.
    pub(crate) fn cut<'a>(&self, stream: &Stream, spans: &'a [Range<u32>]) -> &'a [Range<u32>] {
        let bytes = match &stream.spec {
            spec if !spec.transform.set.is_empty() => self.bytes.min(SET_BYTES),
            spec if self.has_expressions || matches!(spec.format, Format::Regex(_)) => self.bytes,
            _ => return spans,
        };
        &spans[..spans.partition_point(|span| (span.end - spans[0].start) as usize <= bytes).max(1)]
    }

    /// Aims the next piece at half a turn.
    pub(crate) fn note(&mut self, piece: &[Range<u32>], took: Duration) {
        let bytes = piece.first().zip(piece.last()).map_or(0, |(first, last)| last.end - first.start);
        let fitting =
            (f64::from(bytes) * (TURN / 2).div_duration_f64(took.max(Duration::from_micros(1)))) as usize;
        // A few events say little of many: most of their time is what any piece costs.
        let next = if took > TURN / 2 { fitting } else { fitting.min(4 * self.bytes).max(self.bytes) };
        self.bytes = next.clamp(1, 2 * RUN_BYTES);
    }
}
