//! `anomaly_score`: how far a metric is from its own history.
//!
//! A series is seen through five views: the value and its means over 6 and 24 windows, and the value's
//! distance from the season, alone and as a mean. Each view has a limit on either side of its centre, and
//! the score is [`THRESHOLD`] times the largest share of a limit that any view has reached.
//!
//! A limit is the wider of two. Several deviations keep ordinary noise quiet, but a spiky series passes
//! them every day. The peaks of the last weeks keep a spiky series quiet, but noise often beats its record.
//!
//! `season` says what earlier days suggest, `peaks` remembers how far a view has gone, `view` sets the
//! limits, and `detector` joins them and follows an incident from its start to its end.

mod detector;
mod peaks;
mod season;
#[cfg(test)]
mod tests;
mod view;

pub use detector::Detector;

/// The score at which a value leaves its expected range.
pub const THRESHOLD: f64 = 6.0;
/// How long peaks and seasons are remembered. Averages fade instead, so a replay of this many days gives
/// nearly the same detector, and not exactly the same.
pub const HISTORY_DAYS: i64 = 35;
/// The earlier days whose same window gives the season.
pub const SEASON_DAYS: [u64; 11] = [1, 2, 3, 4, 5, 6, 7, 14, 21, 28, 35];

const DAY_MS: i64 = 86_400_000;

/// One window's value.
#[derive(Debug, Clone, Copy)]
pub struct Observation {
    /// The window's start, in milliseconds since the epoch. Windows without a value are left out.
    pub at_ms: i64,
    /// The window's length. `None` for a job that checks a whole input whenever it runs.
    pub length_ms: Option<i64>,
    /// The local day of the week: 0 is Monday.
    pub weekday: u8,
    /// The metric, which is finite.
    pub value: f64,
    /// The least by which the metric can change: 1 for a count, one row's worth for a share, or else 0.
    pub step: f64,
    /// The metric in the same window on each of the [`SEASON_DAYS`] before.
    pub earlier: [Option<f64>; SEASON_DAYS.len()],
}

/// A [`Detector`]'s result for one value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scored {
    /// From 0 up. It is under [`THRESHOLD`] for a usual value.
    pub score: f64,
    /// The lowest and the highest value that were expected.
    pub expected: (f64, f64),
    /// How many windows were averaged, if the score comes from a mean and not from this value alone.
    pub mean_of: Option<u32>,
}
