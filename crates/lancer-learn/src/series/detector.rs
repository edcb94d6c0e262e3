//! Scores each value through all the views, and decides what to learn from it.

use std::f64::consts::SQRT_2;

use serde::{Deserialize, Serialize};

use super::season::{Misses, Season};
use super::view::{Context, DEVIATION_PER_DISTANCE, Limits, View};
use super::{DAY_MS, HISTORY_DAYS, Observation, Scored, THRESHOLD};

/// How many windows each view averages. Each list starts with the single value.
const PLAIN_WINDOWS: [u32; 3] = [1, 6, 24];
const SEASONAL_WINDOWS: [u32; 2] = [1, 12];
/// The fewest values that give a score.
const MIN_VALUES: u8 = 8;
/// In this many days, a value's weight in the averages shrinks to 1/e.
const MEMORY_DAYS: f64 = 10.0;
/// Averages span at least this many windows, however long the windows are.
const MEMORY_WINDOWS: f64 = 35.0;
/// The season can fail a value only if its mean error is under this share of the series' spread.
const USEFUL_SEASON: f64 = 0.8;
/// Within this many deviations of a useful season, a value passes even if it is the highest in weeks.
const SEASON_DEVIATIONS: f64 = 4.0;
/// The least deviation, as a share of the level.
const MIN_RELATIVE_DEVIATION: f64 = 0.002;
/// An incident that single values showed is over when a value alone scores less than this.
const RECOVERED_SCORE: f64 = 4.0;
/// After failing for this many days and this many windows in a row, the series has a new level.
const NEW_LEVEL_DAYS: f64 = 2.0;
const NEW_LEVEL_WINDOWS: u32 = 5;
/// For this many days after a new level, a return to the former level is no incident.
const RETURN_DAYS: f64 = 7.0;
/// Larger values count as this, which leaves room for differences and limits.
const MAX_VALUE: f64 = 1e302;

/// The learned model of one series.
///
/// The stored form names its version. Reading another version fails: replay the history into a new detector.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Detector {
    #[serde(rename = "v1")]
    state: Option<State>,
}

impl Detector {
    /// Scores a value and learns from it. `None` until there is enough history.
    pub fn observe(&mut self, observation: &Observation) -> Option<Scored> {
        let bounded = |value: f64| value.clamp(-MAX_VALUE, MAX_VALUE);
        let observation = &Observation {
            value: bounded(observation.value),
            earlier: observation.earlier.map(|value| value.map(bounded)),
            ..*observation
        };
        let is_stale = |state: &mut State| state.elapsed_ms(observation) > HISTORY_DAYS * DAY_MS;
        self.state.take_if(is_stale);
        let state = self.state.get_or_insert_with(|| State::new(observation, Origin::First));
        if state.has_new_level() {
            *state = State::new(observation, Origin::NewLevel { former: state.plain[0].centre });
        }
        let scored = state.observe(observation);
        if state.incident.is_some() && state.has_returned(observation.value) {
            *state = State::new(observation, Origin::Return);
            return state.observe(observation);
        }
        scored
    }
}

/// Why learning started.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Origin {
    First,
    NewLevel { former: f64 },
    Return,
}

/// A run of failing windows.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Incident {
    /// The time from its first window to its last.
    ms: i64,
    windows: u32,
    /// Whether a value failed alone, and not only in a mean.
    sharp: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct State {
    origin: Origin,
    at_ms: i64,
    /// The time since learning started. Unlike `at_ms`, it never goes back.
    age_ms: i64,
    /// How many values have been seen, up to `MIN_VALUES`.
    values: u8,
    /// How many values it has learned from, with old ones counting for less.
    weight: f64,
    /// The mean distance from one value to the next.
    jitter: f64,
    /// Whether any value was negative.
    signed: bool,
    plain: [View; PLAIN_WINDOWS.len()],
    seasonal: [View; SEASONAL_WINDOWS.len()],
    misses: Misses,
    incident: Option<Incident>,
}

/// What a window is measured against.
struct Frame {
    season: Option<Season>,
    /// Whether the season can fail a value.
    is_seasonal: bool,
    /// The seasonal views divide distances by this, to make quiet hours and busy hours alike.
    factor: f64,
    plain: [Context; PLAIN_WINDOWS.len()],
    seasonal: [Context; SEASONAL_WINDOWS.len()],
}

impl State {
    fn new(observation: &Observation, origin: Origin) -> Self {
        Self {
            origin,
            at_ms: observation.at_ms,
            age_ms: 0,
            values: 0,
            weight: 0.0,
            jitter: 0.0,
            signed: false,
            plain: PLAIN_WINDOWS.map(|_| View::starting_at(observation.value)),
            seasonal: Default::default(),
            misses: Misses::default(),
            incident: None,
        }
    }

    fn elapsed_ms(&self, observation: &Observation) -> i64 {
        observation.at_ms.saturating_sub(self.at_ms).max(0)
    }

    fn has_new_level(&self) -> bool {
        self.incident.is_some_and(|run| run.windows >= NEW_LEVEL_WINDOWS && days(run.ms) >= NEW_LEVEL_DAYS)
    }

    /// Whether a value is much nearer to the former level than to the new one, as when a long outage ends.
    fn has_returned(&self, value: f64) -> bool {
        let Origin::NewLevel { former } = self.origin else { return false };
        days(self.age_ms) < RETURN_DAYS && 2.0 * (value - former).abs() < (value - self.plain[0].centre).abs()
    }

    fn observe(&mut self, observation: &Observation) -> Option<Scored> {
        let (value, elapsed_ms) = (observation.value, self.elapsed_ms(observation));
        self.age_ms = self.age_ms.saturating_add(elapsed_ms);
        for view in self.plain.iter_mut().chain(&mut self.seasonal) {
            view.expire(days(self.age_ms), self.at_ms, observation.at_ms);
        }
        self.at_ms = observation.at_ms;
        self.signed |= value < 0.0;

        let frame = self.frame(observation);
        let jump = (value - self.plain[0].mean()).abs();
        for (view, context) in self.plain.iter_mut().zip(frame.plain) {
            view.push(value, &context);
        }
        if let Some(season) = frame.confirmed_season() {
            for (view, context) in self.seasonal.iter_mut().zip(frame.seasonal) {
                view.push(season.distance(value) / frame.factor, &context);
            }
        }

        let is_ready = self.values >= MIN_VALUES;
        let (scored, is_sharp) = self.judge(&frame);
        let was_failing = self.incident.is_some();
        self.incident = (is_ready && scored.score >= THRESHOLD).then(|| match self.incident {
            Some(run) => Incident {
                ms: run.ms.saturating_add(elapsed_ms),
                windows: run.windows.saturating_add(1),
                sharp: run.sharp || is_sharp,
            },
            None => Incident { ms: 0, windows: 1, sharp: is_sharp },
        });
        self.track_peaks(&frame, was_failing);
        if self.incident.is_none() {
            self.learn(&frame, value, jump, elapsed_ms);
        }
        self.values = MIN_VALUES.min(self.values.saturating_add(1));

        if is_ready {
            return Some(scored);
        }
        // A new level passes while it is being learned, so that the alert about it ends.
        let centre = self.plain[0].centre;
        let expected = (centre.min(value), centre.max(value));
        (self.origin != Origin::First).then_some(Scored { score: 0.0, expected, mean_of: None })
    }

    fn frame(&self, observation: &Observation) -> Frame {
        let (today, whole) = (days(self.age_ms), &self.plain[0]);
        // Days from before a change of level say nothing about the new level.
        let season = Season::of(observation, if self.origin == Origin::First { f64::MAX } else { today });
        let level = season.map_or(0.0, |season| season.level());
        let factor = self.misses.factor(level);
        let plain = Context {
            windows: 1,
            weight: self.weight,
            today,
            // The difference between two values includes the noise of both.
            noise: DEVIATION_PER_DISTANCE * self.jitter / SQRT_2,
            step: observation.step,
            floor: MIN_RELATIVE_DEVIATION * whole.centre.abs(),
        };
        let seasonal = Context {
            // The misses give both a mean and a slope, so each has half of the evidence.
            weight: self.misses.weight / 2.0,
            noise: DEVIATION_PER_DISTANCE * self.misses.mean,
            step: observation.step / factor,
            floor: MIN_RELATIVE_DEVIATION * level / factor,
            ..plain
        };
        let is_seasonal = season.is_some_and(|season| season.is_confirmed)
            && self.misses.weight >= f64::from(MIN_VALUES)
            && self.misses.mean <= USEFUL_SEASON * whole.spread;
        let mut seasonal = contexts(seasonal, SEASONAL_WINDOWS);
        // A mean also holds the quietest windows, in which a step counts for the most.
        for context in &mut seasonal[1..] {
            context.step = observation.step / self.misses.factor(0.0);
        }
        Frame { season, is_seasonal, factor, plain: contexts(plain, PLAIN_WINDOWS), seasonal }
    }

    /// A plain view's limits, widened to let through what the season expects, such as a weekly batch.
    fn plain_limits(&self, view: &View, context: &Context, frame: &Frame) -> Limits {
        let limits = view.limits(context, self.incident.is_some());
        let Some(season) = frame.season else { return limits };
        let noise = if frame.is_seasonal { frame.seasonal[0].noise * frame.factor } else { 0.0 };
        let floor = MIN_RELATIVE_DEVIATION * season.level();
        let room = SEASON_DEVIATIONS * context.averaged(noise).max(floor).max(context.floor);
        Limits {
            below: limits.below.max(view.centre - season.low + room),
            above: limits.above.max(season.high - view.centre + room),
        }
    }

    /// The score of the value just pushed, and whether the value fails alone.
    fn judge(&mut self, frame: &Frame) -> (Scored, bool) {
        let (mut scored, alone) = self.judge_value(frame);
        let is_sharp = scored.score >= THRESHOLD;
        if self.incident.is_some_and(|run| run.sharp) && !is_sharp && alone < RECOVERED_SCORE {
            // The means would go on failing long after the values are usual again.
            self.plain[1..].iter_mut().chain(&mut self.seasonal[1..]).for_each(View::settle);
        }
        let mut consider = |score: f64, context: Context| {
            if score > scored.score {
                // A value that fails alone is the plainer explanation.
                (scored.score, scored.mean_of) = (score, (!is_sharp).then_some(context.windows));
            }
        };
        for (view, context) in self.plain.iter().zip(frame.plain).skip(1) {
            consider(view.score(self.plain_limits(view, &context, frame)), context);
        }
        if frame.is_seasonal {
            for (view, context) in self.seasonal.iter().zip(frame.seasonal).skip(1) {
                consider(view.score(view.limits(&context, self.incident.is_some())), context);
            }
        }
        (scored, is_sharp)
    }

    /// The score of the value alone, and its score in the view that follows the series most closely.
    fn judge_value(&self, frame: &Frame) -> (Scored, f64) {
        let (plain, seasonal) = (&self.plain[0], &self.seasonal[0]);
        let limits = self.plain_limits(plain, &frame.plain[0], frame);
        let (mut low, mut high) = (plain.centre - limits.below, plain.centre + limits.above);
        let score = plain.score(limits);
        let mut closest = score;
        if let Some(season) = frame.season.filter(|_| frame.is_seasonal) {
            let limits = seasonal.limits(&frame.seasonal[0], self.incident.is_some());
            low = low.max(season.low - limits.below * frame.factor);
            high = high.min(season.high + limits.above * frame.factor);
            closest = seasonal.score(limits);
        }
        let expected = (low.max(if self.signed { f64::MIN } else { 0.0 }).min(high), high.min(f64::MAX));
        (Scored { score: score.max(closest), expected, mean_of: None }, closest)
    }

    fn track_peaks(&mut self, frame: &Frame, was_failing: bool) {
        let is_failing = self.incident.is_some();
        for (view, context) in self.plain.iter_mut().zip(frame.plain) {
            view.track_peak(&context, is_failing, was_failing);
        }
        if frame.confirmed_season().is_some() {
            for (view, context) in self.seasonal.iter_mut().zip(frame.seasonal) {
                view.track_peak(&context, is_failing, was_failing);
            }
        }
    }

    /// Adds a value that passed to the averages.
    fn learn(&mut self, frame: &Frame, value: f64, jump: f64, elapsed_ms: i64) {
        let kept = 1.0 - (days(elapsed_ms) / MEMORY_DAYS).min(1.0 / MEMORY_WINDOWS);
        // The last value or an earlier day may have been a huge incident, which must not count as noise.
        let limits = self.plain[0].limits(&frame.plain[0], true);
        let width = if self.values < MIN_VALUES { f64::MAX } else { limits.below + limits.above };

        self.weight = self.weight * kept + 1.0;
        let share = 1.0 / self.weight;
        self.jitter += share * (jump.min(width) - self.jitter);
        for view in &mut self.plain {
            view.learn_spread(share);
            view.learn_centre(share);
        }
        if let Some(season) = frame.confirmed_season() {
            let miss = (season.likeliest - value).clamp(-width, width);
            self.misses.learn(miss.abs(), value + miss, kept);
            for view in &mut self.seasonal {
                view.learn_spread(1.0 / self.misses.weight);
            }
        }
    }
}

impl Frame {
    fn confirmed_season(&self) -> Option<Season> {
        self.season.filter(|season| season.is_confirmed)
    }
}

fn contexts<const N: usize>(context: Context, windows: [u32; N]) -> [Context; N] {
    windows.map(|windows| Context { windows, ..context })
}

fn days(ms: i64) -> f64 {
    ms as f64 / DAY_MS as f64
}
