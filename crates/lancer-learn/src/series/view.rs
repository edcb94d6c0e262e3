//! One way to look at a series: its values or a running mean of them, and the limits that they keep to.

use serde::{Deserialize, Serialize};

use super::THRESHOLD;
use super::peaks::Peaks;

/// In normal noise, the standard deviation is this many times the mean distance from the centre.
/// Mean distances are kept in place of variances because a spike sways them less, and they cannot overflow.
pub(super) const DEVIATION_PER_DISTANCE: f64 = 1.25;
/// A limit is at least this many deviations of the noise. Normal noise passes it twice in a billion windows.
const NOISE_DEVIATIONS: f64 = 6.0;
/// A limit is at least this many deviations of the view itself. Slow swings have few chances to go far.
const SWING_DEVIATIONS: f64 = 3.5;
/// The first hours show only a part of the daily swing, so they get this many deviations more, which
/// shrink to 1/e each day.
const FIRST_DAY_DEVIATIONS: f64 = 4.0;
/// The share by which a view must beat earlier peaks.
const MARGIN: f64 = 0.05;
/// A few samples may all happen to be calm, so limits are twice as wide after only this many.
const FEW_SAMPLES: f64 = 2.0;
/// The first samples go to finding the centre, and do not count towards [`FEW_SAMPLES`].
const SPENT_SAMPLES: f64 = 6.0;
/// A peak is over once the view has fallen to this share of it. If it counted sooner, a slow climb would
/// raise its own limit.
const PEAK_OVER: f64 = 0.7;
/// The least deviation, for a series that has been nothing but zero.
const MIN_DEVIATION: f64 = 1e-12;

/// What a view needs to know of the series in order to set its limits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Context {
    /// How many windows the view averages.
    pub(super) windows: u32,
    /// How many values it has learned from, with old ones counting for less.
    pub(super) weight: f64,
    /// The detector's age in days.
    pub(super) today: f64,
    /// The deviation of a single value's noise.
    pub(super) noise: f64,
    /// The least by which a single value can change.
    pub(super) step: f64,
    /// The least deviation, which keeps a trivial change in a very even series from failing.
    pub(super) floor: f64,
}

impl Context {
    /// What is left of a single value's noise in the view's mean.
    pub(super) fn averaged(&self, noise: f64) -> f64 {
        noise / f64::from(self.windows).sqrt()
    }

    fn caution(&self) -> f64 {
        1.0 + FEW_SAMPLES * f64::from(self.windows) / (self.weight - SPENT_SAMPLES).max(1.0)
    }
}

/// How far a view may go from its centre.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) below: f64,
    pub(super) above: f64,
}

/// A running mean, and what is usual for it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct View {
    mean: f64,
    pub(super) centre: f64,
    /// The mean distance from the centre.
    pub(super) spread: f64,
    /// The furthest offset from the centre in the peak that is under way.
    peak: f64,
    /// Below the centre, then above it.
    peaks: [Peaks; 2],
}

type Stored = (f64, f64, f64, f64, [Peaks; 2]);

impl From<Stored> for View {
    fn from((mean, centre, spread, peak, peaks): Stored) -> Self {
        Self { mean, centre, spread, peak, peaks }
    }
}

impl From<View> for Stored {
    fn from(view: View) -> Self {
        (view.mean, view.centre, view.spread, view.peak, view.peaks)
    }
}

impl View {
    pub(super) fn starting_at(value: f64) -> Self {
        Self { mean: value, centre: value, ..Self::default() }
    }

    /// The mean as it stands, which for a view of one window is the last value.
    pub(super) fn mean(&self) -> f64 {
        self.mean
    }

    /// Adds a value to the exponentially weighted mean.
    pub(super) fn push(&mut self, value: f64, context: &Context) {
        let share = 2.0 / f64::from(context.windows + 1);
        self.mean = if context.windows == 1 { value } else { self.mean + share * (value - self.mean) };
    }

    /// Drops an incident that is over from the mean.
    pub(super) fn settle(&mut self) {
        self.mean = self.centre;
    }

    /// Returns the view's limits. While the series fails, the record peak does not widen them, so that an incident is not
    /// cut into several.
    pub(super) fn limits(&self, context: &Context, is_failing: bool) -> Limits {
        let limit = |is_above: bool| {
            let usual = self.usual_limit(is_above, context);
            if is_failing {
                return usual;
            }
            let excused = self.peaks[usize::from(is_above)].excused(context.today, usual);
            usual.max(excused * (1.0 + MARGIN) * context.caution())
        };
        Limits { below: limit(false), above: limit(true) }
    }

    fn usual_limit(&self, is_above: bool, context: &Context) -> f64 {
        // Small counts have a long upper tail, which a step more in each deviation covers.
        let noise = if is_above { context.noise + context.step } else { context.noise.max(context.step) };
        let noise = NOISE_DEVIATIONS * context.averaged(noise).max(context.floor).max(MIN_DEVIATION);
        let deviations = SWING_DEVIATIONS + FIRST_DAY_DEVIATIONS * (-context.today).exp();
        let swing = deviations * DEVIATION_PER_DISTANCE * self.spread;
        let peaks = self.peaks[usize::from(is_above)].repeated() * (1.0 + MARGIN);
        noise.max(swing).max(peaks) * context.caution()
    }

    pub(super) fn score(&self, limits: Limits) -> f64 {
        let offset = self.mean - self.centre;
        let limit = if offset > 0.0 { limits.above } else { limits.below };
        (THRESHOLD * (offset.abs() / limit)).min(f64::MAX)
    }

    /// Follows the peak that is under way. An incident is one peak, which counts once the incident is over.
    pub(super) fn track_peak(&mut self, context: &Context, is_failing: bool, was_failing: bool) {
        let offset = self.mean - self.centre;
        let has_fallen = offset * self.peak.signum() < PEAK_OVER * self.peak.abs();
        if !is_failing && (was_failing || has_fallen || context.windows == 1) {
            let is_above = self.peak > 0.0;
            let has_scale = self.spread > 0.0 || self.centre != 0.0;
            let usual = has_scale.then(|| self.usual_limit(is_above, context));
            self.peaks[usize::from(is_above)].add(self.peak.abs(), context.today, usual);
            self.peak = 0.0;
        }
        if offset.abs() > self.peak.abs() {
            self.peak = offset;
        }
    }

    /// Updates the spread from the current mean, with weight `share`.
    pub(super) fn learn_spread(&mut self, share: f64) {
        self.spread += share * ((self.mean - self.centre).abs() - self.spread);
    }

    /// Updates the centre from the current mean, with weight `share`.
    pub(super) fn learn_centre(&mut self, share: f64) {
        self.centre += share * (self.mean - self.centre);
    }

    /// Forgets the peaks that have become too old.
    pub(super) fn expire(&mut self, today: f64, from_ms: i64, to_ms: i64) {
        for peaks in &mut self.peaks {
            peaks.expire(today, from_ms, to_ms);
        }
    }
}
