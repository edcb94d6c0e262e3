//! How long things take, in windows, and what every check is told about the window at hand.

pub(super) const MINUTE_MS: i64 = 60_000;
pub(super) const HOUR_MS: i64 = 60 * MINUTE_MS;
pub(super) const DAY_MS: i64 = 24 * HOUR_MS;
pub(super) const WEEK_MS: i64 = 7 * DAY_MS;

/// How many windows are used only for learning, counted from the first that has rows.
pub const HISTORY_WINDOWS: u64 = 60;
/// The log-likelihood ratio that proves a change. Chance gives it less than once in a million windows.
pub(super) const PROOF: f64 = 13.0;
/// The part of the evidence that is left a window later, so that a slow drift never adds up to proof.
pub(super) const EVIDENCE_KEPT: f64 = 0.9;

/// The length of a stream's windows, in milliseconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pace(pub i64);

impl Pace {
    /// Whether the time of day changes much from one window to the next, and one window is too long for a blip.
    pub fn is_long(self) -> bool {
        self.0 >= HOUR_MS
    }

    /// Returns how many windows a change must last: `short` for short windows, otherwise 1.
    pub fn patience(self, short: u32) -> u32 {
        if self.is_long() { 1 } else { short }
    }

    /// Returns the number of windows after which a change becomes the baseline: a day's worth, within limits.
    pub fn lasting(self) -> u64 {
        (DAY_MS / self.0).clamp(14, 1440) as u64
    }

    /// Changes that begin within so many windows are one incident, and so many quiet windows end it.
    pub fn nearby(self) -> u64 {
        if self.is_long() { 2 } else { 10 }
    }

    /// Returns the decay factor per window for a record. A record halves in two weeks, so a weekly event is remembered.
    pub fn fading(self) -> f64 {
        1.0 - 0.05 / self.lasting() as f64
    }
}

/// What the checks of a window's contents need to know about the stream.
#[derive(Debug, Clone, Copy)]
pub(super) struct Context {
    pub pace: Pace,
    /// The windows that came before this one.
    pub age: u64,
    /// The part of the rows that a burst or a batch job has added. Those rows may be of any kind.
    pub extra: f64,
    /// The greatest part of the rows that a job too small to stand out could have added.
    pub room: f64,
    /// The rows of the window, of which the summary may be a sample.
    pub rows: f64,
    /// The factor by which the volume has recently dropped, at least 1. The share of the remaining rows grows by the same
    /// factor.
    pub ebb: f64,
    /// How many rows count as one, because rows come in clumps.
    pub clump: f64,
    /// Whether the volume is far below its level.
    pub is_low: bool,
    /// Whether the usual mix of rows is out of date, as after a long gap.
    pub is_stale: bool,
    /// Whether a surge has been steady for so long that its own mix of rows can be watched.
    pub is_settled: bool,
    /// Whether such a surge has just settled, or ended.
    pub is_turning: bool,
}

impl Context {
    /// Returns the context for shares, which are learned quickly: a long job's mix is the baseline while the job runs.
    pub fn for_shares(&self) -> Self {
        let extra = if self.is_settled { 0.0 } else { self.extra };
        Self { extra, is_stale: self.is_stale || self.is_turning, ..*self }
    }

    pub fn is_ready(&self) -> bool {
        self.age >= HISTORY_WINDOWS
    }

    /// Whether so many rows are extra that the window does not show the usual mix.
    pub fn is_crowded(&self) -> bool {
        self.extra > 0.2
    }

    /// Whether something that has been there for some windows is permanent, and not from a temporary job.
    pub fn is_established(&self, windows: u64) -> bool {
        self.is_ready() && windows >= (self.age * 2 / 3).min(self.pace.lasting())
    }
}
