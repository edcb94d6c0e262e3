//! What the same window on earlier days suggests, and how far values usually miss it.

use serde::{Deserialize, Serialize};

use super::{Observation, SEASON_DAYS};

/// Noise at a level of zero is taken to be at least a fifth of the noise at the mean level.
const MAX_SLOPE: f64 = 0.8;
/// Levels beyond this multiple of the mean level count as this multiple.
const MAX_LEVEL: f64 = 100.0;
/// The median of five days outvotes an incident that touched two of them.
const RECENT_DAYS: usize = 5;
/// Days older than this lag too far behind a series that grows.
const OLDEST_RECENT_DAY: u64 = 14;

/// The values that earlier days suggest for one window.
#[derive(Debug, Clone, Copy)]
pub(super) struct Season {
    /// The median of recent days of the same kind: working days, or weekends.
    pub(super) likeliest: f64,
    /// The expected range is `low` to `high`. It extends to the median of the same weekday.
    pub(super) low: f64,
    pub(super) high: f64,
    /// One day alone can excuse a value. It cannot fail a value, because that day may have been the odd one.
    pub(super) is_confirmed: bool,
}

impl Season {
    /// The season according to the last `max_days` days.
    pub(super) fn of(observation: &Observation, max_days: f64) -> Option<Self> {
        let known = || {
            let days = SEASON_DAYS.into_iter().zip(observation.earlier);
            days.filter(|(back, _)| *back as f64 <= max_days).filter_map(|(back, value)| Some((back, value?)))
        };
        let is_weekend = |back: u64| (u64::from(observation.weekday) + 7 - back % 7) % 7 >= 5;
        let alike =
            known().filter(|(back, _)| *back <= OLDEST_RECENT_DAY && is_weekend(*back) == is_weekend(0));
        let (mut days, mut weeks) = ([0.0; RECENT_DAYS], [0.0; SEASON_DAYS.len()]);
        let days = sorted(&mut days, alike);
        let weeks = sorted(&mut weeks, known().filter(|(back, _)| back % 7 == 0));

        let likeliest = median(days)?;
        // Two days cannot outvote each other, so either may be right.
        let (low, high) = if let [low, high] = *days { (low, high) } else { (likeliest, likeliest) };
        let weekly = median(weeks).unwrap_or(likeliest);
        Some(Self { likeliest, low: low.min(weekly), high: high.max(weekly), is_confirmed: days.len() > 1 })
    }

    /// The size of the largest value that is expected.
    pub(super) fn level(&self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    /// By how much a value is above the range, or below it if negative.
    pub(super) fn distance(&self, value: f64) -> f64 {
        value - value.max(self.low).min(self.high)
    }
}

fn sorted(room: &mut [f64], values: impl Iterator<Item = (u64, f64)>) -> &[f64] {
    let mut count = 0;
    for (slot, (_, value)) in room.iter_mut().zip(values) {
        *slot = value;
        count += 1;
    }
    room[..count].sort_unstable_by(f64::total_cmp);
    &room[..count]
}

fn median(sorted: &[f64]) -> Option<f64> {
    Some(sorted.get(sorted.len() / 2)?.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// How far values miss the season. Busy hours are often noisier, so it fits a line to miss against level.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Misses {
    /// How many misses it has learned from, with old ones counting for less.
    pub(super) weight: f64,
    pub(super) mean: f64,
    level: f64,
    /// The covariance of level and miss, each as a multiple of its mean.
    #[serde(rename = "cov")]
    covariance: f64,
    /// The variance of the level, as a multiple of its mean.
    #[serde(rename = "var")]
    variance: f64,
}

impl Misses {
    /// The usual miss at a level, as a multiple of the mean miss.
    pub(super) fn factor(&self, level: f64) -> f64 {
        let (offset, variance) = (self.offset(level), self.variance.max(f64::EPSILON));
        // The slope is uncertain, so it is moved by one standard error towards the wider range.
        let doubt = offset.signum() / (self.weight.max(1.0) * variance).sqrt();
        1.0 + offset * (self.covariance / variance + doubt).clamp(0.0, MAX_SLOPE)
    }

    /// Learns one miss, after the weight of the earlier ones has shrunk to the share `kept`.
    pub(super) fn learn(&mut self, miss: f64, level: f64, kept: f64) {
        self.weight = self.weight * kept + 1.0;
        let share = 1.0 / self.weight;
        self.level += share * (level.abs() - self.level);
        self.mean += share * (miss - self.mean);
        let offset = self.offset(level);
        let excess = if self.mean > 0.0 { miss / self.mean - 1.0 } else { 0.0 };
        self.covariance += share * (offset * excess - self.covariance);
        self.variance += share * (offset * offset - self.variance);
    }

    fn offset(&self, level: f64) -> f64 {
        if self.level > 0.0 { (level.abs() / self.level).min(MAX_LEVEL) - 1.0 } else { 0.0 }
    }
}
