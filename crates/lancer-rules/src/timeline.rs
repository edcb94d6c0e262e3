//! Decides when an event-time window is complete.
//!
//! Partitions hand in their rows by slices of arrival time, and a slice is taken in only once every partition has passed it.
//! So a partition holds a window open only while it has a backlog, and the watermark is a function of the log: a replay
//! finds the same rows late.

use std::collections::BTreeMap;
use std::ops::Range;

use lancer_model::{MAX_HANDOVER_MS, Windows};
use serde::{Deserialize, Serialize};

use crate::{Partial, Partials, Rule};

/// After a long silence, such as a server that was off, only so many empty windows get results.
pub const MAX_EMPTY_WINDOWS: i64 = 1440;

/// One rule's open event-time windows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// The open windows by start, each with the time when its first rows began to arrive.
    open: BTreeMap<i64, (Partial, i64)>,
    /// Rows that came too late, to be reported with the next window.
    late: Partial,
    clocks: Option<Clocks>,
    /// Set until the first window closes. Meanwhile, earlier rows are not late: they belong to another version of the rule.
    is_joining: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Clocks {
    /// The current event time: the newest event's time, or later while no events arrive.
    event_ms: i64,
    /// The arrival time at which these clocks were last updated.
    arrival_ms: i64,
    /// The start of the next window to close.
    next_ms: i64,
    /// Until the first event, which may be from long ago, event time is taken to be arrival time.
    is_guessed: bool,
}

impl Timeline {
    /// The timeline of a rule that takes over from this one at the start of a window.
    pub fn succeeded_at(&self, from_ms: i64, windows: &Windows) -> Self {
        let clocks = self.clocks.filter(|clocks| !clocks.is_guessed).map(|clocks| {
            let event_ms = clocks.event_ms.min(from_ms);
            let next_ms = if event_ms >= from_ms - MAX_HANDOVER_MS {
                from_ms
            } else {
                windows.containing(event_ms).end
            };
            Clocks { event_ms, arrival_ms: from_ms, next_ms, is_guessed: false }
        });
        Self { is_joining: clocks.is_some(), clocks, ..Self::default() }
    }

    /// Takes in the rows that arrived in a slice. Close the complete windows before the next call.
    ///
    /// A rule that joins a stream under way gives the start of its first whole window as `joins_at`. Unless the first rows
    /// are a backfill from long before, earlier windows are not the rule's to judge.
    pub fn absorb(
        &mut self,
        rule: &Rule,
        windows: &Windows,
        slice: Range<i64>,
        partials: Partials,
        joins_at: Option<i64>,
    ) {
        let clocks = match &mut self.clocks {
            Some(clocks) if !clocks.is_guessed || partials.is_empty() => {
                // If all the rows are late, event time advances as it does during silence.
                match partials.newest_ms.filter(|newest_ms| {
                    *newest_ms >= clocks.next_ms || (self.is_joining && *newest_ms > clocks.event_ms)
                }) {
                    Some(newest_ms) => clocks.event_ms = clocks.event_ms.max(newest_ms),
                    None => {
                        clocks.event_ms +=
                            (slice.end - clocks.arrival_ms).min(slice.end - clocks.event_ms).max(0)
                    }
                }
                clocks
            }
            unset => {
                let event_ms = partials.newest_ms.unwrap_or(slice.start);
                let own_ms =
                    partials.windows.keys().copied().fold(windows.containing(event_ms).start, i64::min);
                let joins_at = joins_at.filter(|start| {
                    event_ms >= start - MAX_HANDOVER_MS && unset.is_none_or(|guess| guess.next_ms == *start)
                });
                self.is_joining = joins_at.is_some();
                let is_guessed = partials.is_empty();
                unset.insert(Clocks {
                    event_ms: if is_guessed { slice.end } else { event_ms },
                    arrival_ms: slice.end,
                    next_ms: joins_at.unwrap_or(own_ms),
                    is_guessed,
                })
            }
        };
        clocks.arrival_ms = clocks.arrival_ms.max(slice.end).max(partials.dark_until_ms.unwrap_or(slice.end));
        // Events that were skipped under overload may belong to any window that is open.
        for (partial, _) in self.open.values_mut() {
            partial.is_paused |= partials.rest.is_paused;
            partial.unsampled_rows = partial.unsampled_rows.or(partials.rest.unsampled_rows.map(|_| 0.0));
        }
        // Rows without a time go in the newest window.
        let now_ms = windows.containing(clocks.event_ms).start.max(clocks.next_ms);
        for (start, partial) in partials.windows.into_iter().chain([(now_ms, partials.rest)]) {
            if start >= clocks.next_ms {
                self.open.entry(start).or_insert((Partial::default(), slice.start)).0.merge(partial, rule);
            } else if !self.is_joining {
                self.late.merge(partial.into_late(), rule);
            }
        }
    }

    /// Closes the next window if it ended at least `grace_ms` ago in event time. Returns it, its rows,
    /// and when they began to arrive.
    pub fn close(
        &mut self,
        rule: &Rule,
        windows: &Windows,
        grace_ms: i64,
    ) -> Option<(Range<i64>, Partial, i64)> {
        let clocks = self.clocks.as_mut()?;
        let watermark_ms = clocks.event_ms - grace_ms;
        let busy_ms = self.open.keys().next().map_or(watermark_ms, |first| watermark_ms.min(*first));
        let window =
            windows.containing(clocks.next_ms.max(busy_ms - MAX_EMPTY_WINDOWS * windows.length().ms()));
        if window.end > watermark_ms {
            return None;
        }
        (clocks.next_ms, self.is_joining) = (window.end, false);
        let (mut partial, since_ms) =
            self.open.remove(&window.start).unwrap_or((Partial::default(), clocks.arrival_ms));
        partial.merge(std::mem::take(&mut self.late), rule);
        Some((window, partial, since_ms))
    }

    /// Its open windows, each with its start, its rows so far, and when they began to arrive.
    pub fn open(&self) -> impl Iterator<Item = (i64, &Partial, i64)> {
        self.open.iter().map(|(start, (partial, since_ms))| (*start, partial, *since_ms))
    }

    /// The memory that a rule's exact counts take in its open windows.
    pub fn exact_bytes(&self, rule: &Rule) -> usize {
        rule.max_exact_values()
            .map_or(0, |_| self.open.values().map(|(partial, _)| partial.exact_bytes()).sum())
    }

    /// Drops the summaries of the learned checks, which quote events.
    pub fn forget_values(&mut self) {
        self.open.values_mut().for_each(|(partial, _)| partial.forget_values());
    }

    /// Drops the rows of the open windows, which will be errors.
    pub fn fail(&mut self, error: &str) {
        self.open.values_mut().for_each(|(partial, _)| partial.fail(error.to_owned()));
    }

    /// Moves event time to the end of the last window that has rows, because no more will come.
    pub(crate) fn finish(&mut self, windows: &Windows) {
        if let (Some(clocks), Some(last)) = (&mut self.clocks, self.open.keys().last()) {
            clocks.event_ms = windows.containing(*last).end;
        }
    }
}
