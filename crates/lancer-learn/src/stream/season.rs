//! The rows of each hour in the last two weeks, and whether the latest hours fall short of them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::level::surprise;
use super::pace::{HOUR_MS, PROOF, Pace};

const WEEK: usize = 168;
/// Two weeks, and the hours around them that a comparison looks at.
const HOURS: usize = 2 * WEEK + 24;
/// Hours fall short at this fraction of the usual minimum. One week may well have half the rows of another.
const SHORT: f64 = 0.3;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Season {
    /// The rows per window in each past hour, newest first, as steps of 9%. 0 is for an hour that is not known.
    hours: VecDeque<u16>,
    /// The current hour, counted in local time.
    hour: i64,
    rows: f64,
    windows: u32,
    /// Whether the current hour had an incident, and so is not learned.
    is_spoiled: bool,
    /// The actual rows per window in the last three hours, incident or not, newest first.
    latest: VecDeque<f64>,
    /// The hours for which no shortfall is reported, because the volume has a new baseline.
    paused_hours: usize,
    /// While hours fall short: their rows per window, and the usual minimum.
    pub shortfall: Option<(f64, f64)>,
}

impl Season {
    /// Returns the rows per window `hours` before the current hour.
    fn ago(&self, hours: usize) -> Option<f64> {
        let step = *self.hours.get(hours.checked_sub(1)?).filter(|step| **step > 0)?;
        Some((f64::from(step - 1) / 8.0).exp2() / 16.0 - 1.0 / 16.0)
    }

    /// Returns the usual rows per window some hours before this time, and at this time: a week ago, or else a day ago.
    pub fn step(&self, hours: usize) -> Option<(f64, f64)> {
        let at = |lag: usize| Some((self.ago(lag + hours)?, self.ago(lag)?));
        match (at(WEEK), at(2 * WEEK)) {
            (Some(last), Some(earlier)) => {
                let [one, other] = [last, earlier].map(|(before, now)| ((now + 1.0) / (before + 1.0)).ln());
                // A large step that only one of the weeks had is not seasonal.
                let calmer = if one.abs() < other.abs() { last } else { earlier };
                let mean = (last.0.midpoint(earlier.0), last.1.midpoint(earlier.1));
                Some(if (one - other).abs() > 0.4 { calmer } else { mean })
            }
            (last, _) => last.or_else(|| at(24).filter(|_| hours < 24)),
        }
    }

    /// Moves on to the hour of a window, and judges the hour that this ends.
    pub fn advance(&mut self, local_ms: i64, pace: Pace, clump: f64) {
        let hour = local_ms.div_euclid(HOUR_MS);
        let passed = hour.saturating_sub(self.hour).clamp(0, HOURS as i64) as usize;
        self.hour = hour;
        if passed == 0 || self.windows == 0 {
            return;
        }
        let rate = self.rows / f64::from(self.windows);
        let is_whole = i64::from(self.windows).saturating_mul(pace.0) >= HOUR_MS * 3 / 4;
        self.latest.truncate(2);
        self.latest.push_front(rate);
        if is_whole && !pace.is_long() {
            self.judge(clump);
        }
        if !is_whole || passed > 1 {
            self.latest.clear();
        }
        let covered = (pace.0 / HOUR_MS).max(1) as usize;
        let is_usual = is_whole && !self.is_spoiled && self.shortfall.is_none();
        for at in 0..passed {
            let step = 1 + (8.0 * (1.0 + 16.0 * rate).log2()).round() as u16;
            let last_week = self.hours.get(WEEK - 1).copied().unwrap_or(0);
            self.hours.push_front(if is_usual && at < covered { step } else { last_week });
        }
        self.hours.truncate(HOURS);
        self.paused_hours = self.paused_hours.saturating_sub(passed);
        (self.rows, self.windows, self.is_spoiled) = (0.0, 0, false);
    }

    pub fn add(&mut self, rows: f64, is_incident: bool) {
        self.rows += rows;
        self.windows += 1;
        self.is_spoiled |= is_incident;
    }

    /// Unlearns the last two long windows, or the last hour, in which a fall that is only now proven may have begun.
    pub fn retract(&mut self, pace: Pace) {
        for at in 0..self.hours.len().min((2 * (pace.0 / HOUR_MS)).max(1) as usize) {
            self.hours[at] = self.hours.get(at + WEEK).copied().unwrap_or(self.hours[at]);
        }
    }

    /// Accepts the current volume: reports no shortfall until a week of it has been learned.
    pub fn pause(&mut self) {
        self.paused_hours = WEEK + 2;
    }

    /// Looks for a shortfall. One hour shows a missing morning rise. Three hours show a missing batch job, whenever in them
    /// it runs.
    fn judge(&mut self, clump: f64) {
        let was_short = self.shortfall.take();
        if self.paused_hours > 0 {
            return;
        }
        for span in [1, 3].into_iter().filter(|span| *span <= self.latest.len()) {
            // A burst can fill three hours of one week, so those need a second week.
            let Some(least) = self.least(span).filter(|_| span == 1 || self.ago(2 * WEEK).is_some()) else {
                continue;
            };
            let rate = self.latest.iter().take(span).sum::<f64>() / span as f64;
            let windows = f64::from(self.windows) * span as f64;
            let is_proven = surprise(rate * windows, least * windows) >= 2.0 * PROOF * clump;
            let goes_on = span == 1 && was_short.is_some() && rate <= 2.0 * SHORT * least;
            if goes_on || (rate <= SHORT * least && is_proven) {
                self.shortfall = Some((rate, least));
                return;
            }
        }
    }

    /// Returns the fewest rows per window over some hours up to this time, give or take an hour, in the last two weeks.
    fn least(&self, span: usize) -> Option<f64> {
        let mean =
            |lag: usize| Some((0..span).map(|at| self.ago(lag + at)).sum::<Option<f64>>()? / span as f64);
        mean(WEEK - 1).and(mean(WEEK + 1))?;
        [WEEK, 2 * WEEK].into_iter().flat_map(|lag| lag - 1..=lag + 1).filter_map(mean).reduce(f64::min)
    }
}
