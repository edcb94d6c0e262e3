//! `anomaly_score`: a detector for each of a rule's groups. `lancer-learn` has the method.
//!
//! Memos hold each window's value. They give the seasons, and detectors are made again from them when a rule has none.

use std::collections::BTreeMap;
use std::ops::Range;

use lancer_learn::series::{Detector, HISTORY_DAYS, Observation, Scored};
use lancer_model::Period;
use serde::{Deserialize, Serialize};

use crate::MAX_GROUPS;
use crate::groups::GroupKey;
use crate::history::{Moment, Recall, Seasons};
use crate::scope::Window;

pub(crate) const HISTORY_MS: i64 = HISTORY_DAYS * Period::DAY.ms();

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Detectors {
    /// For each group: the start of its last window, and its detectors by comparison index.
    groups: BTreeMap<GroupKey, (i64, BTreeMap<usize, Detector>)>,
    /// Whether the detectors have learned from the stored history.
    is_taught: bool,
}

impl Detectors {
    pub(crate) fn is_empty(&self) -> bool {
        !self.is_taught
    }

    /// Returns the range of window starts whose memos the detectors have yet to learn from.
    pub(crate) fn lessons(&self, moment: &Moment) -> Option<Range<i64>> {
        (!self.is_taught).then(|| moment.span.start - HISTORY_MS..moment.span.start)
    }

    /// Scores one comparison of one group, and learns from it unless some of the window's events were missed.
    pub(crate) fn score(
        &mut self,
        window: &Window<'_>,
        series: (&GroupKey, usize),
        value: f64,
        step: f64,
    ) -> Option<Scored> {
        let (moment, past) = (window.moment, window.past);
        for (start, memo) in self.lessons(moment).into_iter().flat_map(|starts| past.range(starts)) {
            let span = moment.windows.as_ref().map_or(*start..*start, |windows| windows.containing(*start));
            let then = Moment { span, ..moment.clone() };
            let seasons = then.seasons(past);
            for (key, remembered) in &memo.0 {
                for (at, recall) in remembered.recalls.iter().enumerate() {
                    if let Some(Recall::Point(point)) = recall {
                        let step = if at == series.1 { step } else { 0.0 };
                        self.of(&then, (key, at)).observe(&observation(
                            &then,
                            &seasons,
                            (key, at),
                            point.value,
                            step,
                        ));
                    }
                }
            }
            self.forget(*start);
        }
        self.is_taught = true;
        let (observation, detector) =
            (observation(moment, window.seasons, series, value, step), self.of(moment, series));
        if window.partial.is_incomplete {
            detector.clone().observe(&observation)
        } else {
            detector.observe(&observation)
        }
    }

    fn of(&mut self, moment: &Moment, (key, at): (&GroupKey, usize)) -> &mut Detector {
        let (last_ms, detectors) = self.groups.entry(key.clone()).or_default();
        *last_ms = moment.span.start;
        detectors.entry(at).or_default()
    }

    /// Forgets the groups that have been absent for the whole history and, over the limit, the groups absent the longest.
    pub(crate) fn forget(&mut self, now_ms: i64) {
        let mut lasts = Vec::from_iter(self.groups.values().map(|(last_ms, _)| *last_ms));
        lasts.sort_unstable_by(|a, b| b.cmp(a));
        let oldest_ms =
            lasts.get(2 * MAX_GROUPS).map_or(i64::MIN, |last_ms| last_ms + 1).max(now_ms - HISTORY_MS);
        self.groups.retain(|_, (last_ms, _)| *last_ms >= oldest_ms);
    }
}

fn observation(
    moment: &Moment,
    seasons: &Seasons<'_>,
    (key, at): (&GroupKey, usize),
    value: f64,
    step: f64,
) -> Observation {
    let earlier = seasons.map(|memo| match memo?.of(key, at)? {
        Recall::Point(point) => Some(point.value),
        _ => None,
    });
    Observation {
        at_ms: moment.span.start,
        length_ms: moment.windows.as_ref().map(|windows| windows.length().ms()),
        weekday: (moment.zone.week_ms(moment.span.start) / Period::DAY.ms()) as u8,
        value,
        step,
        earlier,
    }
}

pub(crate) fn describe(value: f64, Scored { expected: (low, high), mean_of, .. }: &Scored) -> String {
    let [value, low, high] =
        [value, *low, *high].map(|number| format!("{number:.3e}").parse().unwrap_or(number));
    let lasting = mean_of
        .map_or(String::new(), |windows| format!("; the score covers the last {windows} windows together"));
    format!("the metric is {value}, where {low} to {high} is expected{lasting}")
}
