//! The number of rows that the next window should have, and how far chance moves it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::pace::{PROOF, Pace};

/// The numbers of windows that are summed to find a fall. The longest is for streams with few rows.
const SPANS: [usize; 4] = [1, 2, 3, 10];
/// The proof that a fall needs over each span of short windows. An alert is due within three windows, so that span gets most of
/// the allowance for false alarms.
const PROOFS: [f64; 4] = [1.2 * PROOF, 1.2 * PROOF, 0.72 * PROOF, 1.2 * PROOF];
/// A fall is a drop to this fraction of the level or less. It lies between a halving and an ordinary dip.
const FALL: f64 = 0.68;
/// Above so many rows, a window varies more from changes in demand (3%) than from counting.
const COUNTING_ROWS: f64 = 1000.0;
/// The dispersion is averaged over so many windows: enough to be sure, and less than a night.
const MEMORY: f64 = 240.0;
/// The least level, so that a ratio to it is finite.
const FLOOR: f64 = 1e-3;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Level {
    rows: f64,
    /// The growth from window to window, as a fraction.
    trend: f64,
    /// For each of the [`SPANS`], the variance as a multiple of that of independent rows.
    dispersions: [f64; 4],
    /// How many windows the dispersions are based on.
    weight: f64,
    /// The dispersion and its weight when rows were few. Clumps only show then, so it is kept for the next night.
    sparse: (f64, f64),
    /// The latest windows, newest first: their rows, and the level and the trend before them.
    recent: VecDeque<[f32; 3]>,
}

/// How the latest windows have left the level.
pub(super) enum Step {
    Fall,
    Rise,
}

/// The log-likelihood ratio of a count against its expected value, for independent rows.
pub(super) fn surprise(count: f64, expected: f64) -> f64 {
    let expected = expected.max(FLOOR);
    (if count > 0.0 { count * (count / expected).ln() } else { 0.0 }) - count + expected
}

impl Level {
    pub fn new(rows: f64) -> Self {
        // Rows are taken to come in clumps until the stream shows otherwise.
        Self {
            rows: rows.max(FLOOR),
            trend: 0.0,
            dispersions: [5.0; 4],
            weight: 2.0,
            sparse: (5.0, 2.0),
            recent: VecDeque::new(),
        }
    }

    pub fn rows(&self) -> f64 {
        self.rows
    }

    /// Returns the clump size: how many rows count as one independent observation.
    pub fn clump(&self) -> f64 {
        self.dispersions[0].max(self.sparse.0 / (1.0 + self.rows / COUNTING_ROWS))
    }

    /// The variance of a window's rows, divided by their number.
    pub fn noise_at(&self, rows: f64) -> f64 {
        self.clump() * (1.0 + rows / COUNTING_ROWS)
    }

    /// The standard deviation of a window's rows.
    pub fn deviation(&self) -> f64 {
        (self.noise_at(self.rows) * self.rows.max(1.0)).sqrt()
    }

    /// The rows outside which a window looks unusual.
    pub fn range(&self) -> (f64, f64) {
        let margin = (4.0 * self.deviation()).max((1.0 - FALL) * self.rows);
        ((self.rows - margin).max(0.0), self.rows + margin)
    }

    /// Starts again from another level, and keeps what is known of the noise.
    pub fn restart(&mut self, rows: f64) {
        self.rows = rows.max(FLOOR);
        self.recent.clear();
    }

    /// Follows a step of the season, from the rows that were usual in the last window to those usual in this one.
    pub fn follow(&mut self, before: f64, now: f64) {
        // A step that chance could have made is mostly left out.
        let (square, fewer) = ((now - before).powi(2), now.min(before).max(1.0));
        let now = before + (now - before) * square / (square + 6.0 * fewer);
        // A near-empty hour says little about how busy the next will be.
        let cushion = 0.2 * (now - before).max(0.0) + 1.0;
        let rows = (now * (self.rows + cushion) / (before + cushion)).max(FLOOR);
        let factor = (rows / self.rows) as f32;
        self.recent
            .iter_mut()
            .for_each(|[rows, level, _]| (*rows, *level) = (*rows * factor, *level * factor));
        self.recent.truncate(2);
        self.rows = rows;
    }

    /// Learns from a window. If the latest windows are a step, returns it with their mean and the level before them.
    pub fn observe(&mut self, rows: f64, pace: Pace) -> Option<(Step, f64, f64)> {
        self.recent.truncate(SPANS[3] + 6);
        self.recent.push_front([rows, self.rows, self.trend].map(|number| number as f32));

        // A window with few rows says little about the noise.
        let weight = (self.rows / 5.0).min(1.0);
        self.weight = (self.weight + weight).min(if pace.is_long() { MEMORY / 6.0 } else { MEMORY });
        for (at, span) in SPANS.into_iter().enumerate().filter(|(_, span)| *span <= self.recent.len()) {
            let [first, level, trend] = self.recent[span - 1].map(f64::from);
            // A short job may have lifted the level just before.
            let earlier = self
                .recent
                .iter()
                .skip(span)
                .take(7)
                .map(|[_, level, _]| 1.15 * f64::from(*level))
                .fold(level, f64::min);
            let sum = self.recent.iter().take(span).map(|[rows, ..]| f64::from(*rows)).sum::<f64>();
            let mean = level * (trend.min(0.0) * (span - 1) as f64 / 2.0).exp();
            let (expected, unit) = (mean * span as f64, 1.0 + level / COUNTING_ROWS);
            let dispersion = self.dispersions[at];
            // Long windows have at most a sixtieth as many chances of a false alarm.
            let proof = if pace.is_long() { PROOF - 60_f64.ln() } else { PROOFS[at] };
            if span >= pace.patience(2) as usize
                && sum <= FALL * expected * earlier / level
                && first.max(rows) <= (1.0 + FALL) / 2.0 * mean
                && surprise(sum, expected)
                    >= proof * unit * dispersion.max(self.dispersions[0]) * self.clump() / self.dispersions[0]
            {
                return Some((Step::Fall, sum / span as f64, level));
            }
            // A rise alerts nobody, so it needs less proof.
            if span > 1
                && self.deviation() > 0.08 * level
                && sum * FALL >= expected
                && rows > mean
                && surprise(sum, expected) >= PROOF / 2.0 * unit * dispersion
            {
                return Some((Step::Rise, sum / span as f64, level));
            }
            // One outlier counts as three deviations at most.
            let square = ((sum - expected).powi(2) / (expected.max(1.0) * unit)).min(9.0 * dispersion);
            if span == 1 && level < COUNTING_ROWS {
                let known = (self.sparse.1 + weight).min(4.0 * MEMORY);
                self.sparse = (self.sparse.0 + (square - self.sparse.0) * weight / known, known);
            }
            self.dispersions[at] = (dispersion + (square - dispersion) * weight / self.weight).max(1.0);
        }
        // As in a Kalman filter: the less noise, the faster the level follows. Demand moves by about 3% a window.
        let gain = (0.03 * self.rows / self.deviation()).clamp(0.05, 0.4);
        let error = (rows - self.rows).max(-3.0 * self.deviation());
        if !pace.is_long() {
            self.trend =
                0.95 * self.trend + gain * gain / 4.0 * (error / self.rows.max(5.0)).clamp(-1.0, 1.0);
        }
        self.rows = ((self.rows + gain * error) * (1.0 + self.trend)).max(FLOOR);
        None
    }
}
