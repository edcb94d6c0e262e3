//! How many events to take at once, so that no piece outlasts a turn however costly each event is.

use std::ops::Range;
use std::time::Duration;

use crate::{RUN_BYTES, TURN};

const FIRST_BYTES: usize = 16 << 10;

pub(crate) struct Pace {
    bytes: usize,
    most_bytes: usize,
}

impl Pace {
    /// For work that runs no user code: all the events at once.
    pub(crate) const FULL: Self = Self { bytes: usize::MAX, most_bytes: usize::MAX };
    /// For users' patterns and expressions.
    pub(crate) const CAREFUL: Self = Self { bytes: FIRST_BYTES, most_bytes: 2 * RUN_BYTES };
    /// For `set` and `filter`, where an event may suddenly cost far more than the events before it.
    pub(crate) const SHORT: Self = Self { bytes: FIRST_BYTES, most_bytes: 512 << 10 };

    /// Returns the leading events that fit in one piece: at least one event.
    pub(crate) fn cut<'a>(&self, spans: &'a [Range<u32>]) -> &'a [Range<u32>] {
        &spans[..spans.partition_point(|span| (span.end - spans[0].start) as usize <= self.bytes).max(1)]
    }

    /// Records how long a piece took, and sizes the next piece to take half a turn.
    pub(crate) fn note(&mut self, piece: &[Range<u32>], took: Duration) {
        if self.most_bytes == usize::MAX {
            return;
        }
        let bytes = piece.first().zip(piece.last()).map_or(0, |(first, last)| last.end - first.start);
        let fitting =
            (f64::from(bytes) * (TURN / 2).div_duration_f64(took.max(Duration::from_micros(1)))) as usize;
        // A small piece predicts a large piece badly, because most of its time is fixed overhead.
        let next = if took > TURN / 2 { fitting } else { fitting.min(4 * self.bytes).max(self.bytes) };
        self.bytes = next.clamp(1, self.most_bytes);
    }
}
