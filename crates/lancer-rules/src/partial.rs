//! One rule's partial aggregate over some rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Rule;
use crate::groups::GroupKey;
use crate::state::{State, Value};

/// The most groups that a rule names in one window. The rest are one group, `(other)`.
pub const MAX_GROUPS: usize = 1000;
/// The most windows that one rule has rows in at once.
const MAX_WINDOWS: usize = 100_000;

/// A rule's state over some rows of one window. Partials of disjoint rows merge into the partial of their union.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Partial {
    pub(crate) groups: BTreeMap<GroupKey, Group>,
    pub(crate) other: Option<Group>,
    /// Malformed events, which have no row.
    pub malformed: u64,
    /// Why some of the rows could not be evaluated.
    pub(crate) error: Option<String>,
    /// Whether events were missed: skipped at the buffer's quota, or damaged on disk.
    pub is_incomplete: bool,
    /// If only a sample was checked: about how many more rows there were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unsampled_rows: Option<f64>,
    /// Whether events came while its rule was paused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_paused: bool,
    /// Whether events could not arrive for part of the window, because the stream did not exist yet or the server was off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_short: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) rows: u64,
    pub(crate) late: u64,
    /// About how many more rows were left out of a sample. Partitions may be sampled differently, and hold different groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unsampled_rows: Option<f64>,
    /// One for each of the rule's metrics, or none while there are no rows.
    pub(crate) states: Vec<State>,
}

/// A rule's state over some rows, by window.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Partials {
    /// By the window's start.
    pub(crate) windows: BTreeMap<i64, Partial>,
    /// The rows outside any window: all rows if there are no windows, otherwise the rows with no plausible time.
    pub rest: Partial,
    /// The latest time of any row in `windows`, ignoring times that were in the future when the row arrived.
    pub(crate) newest_ms: Option<i64>,
    /// When the server came back, if it was off after these rows. No event could arrive meanwhile, so the gap is not
    /// silence.
    pub dark_until_ms: Option<i64>,
    /// Until it is [extrapolated](Self::extrapolate): the events that were checked, and those left out of the sample.
    #[serde(default)]
    pub sample: (u64, u64),
    /// With InfluxDB, once there are events: whether all of them are written to its full table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<lancer_model::influx::RulePath>,
}

impl Partial {
    /// Returns the number of rows.
    pub fn rows(&self) -> u64 {
        self.groups.values().chain(&self.other).map(|group| group.rows).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty()
            && self.malformed == 0
            && self.error.is_none()
            && !self.is_incomplete
            && !self.is_cut_short
            && !self.is_degraded()
    }

    pub(crate) fn is_degraded(&self) -> bool {
        self.is_paused || self.unsampled_rows.is_some()
    }

    /// Returns how many rows each checked row represents, if only a sample was checked.
    pub(crate) fn scale(&self) -> Option<f64> {
        Some(1.0 + self.unsampled_rows? / self.rows().max(1) as f64)
    }

    /// Adds another partial of the same rule.
    pub(crate) fn merge(&mut self, other: Self, rule: &Rule) {
        other.groups.into_iter().for_each(|(key, group)| self.add(key, group, rule));
        other.other.into_iter().for_each(|group| self.other.get_or_insert_default().merge(group, rule));
        self.malformed += other.malformed;
        self.error = self.error.take().or(other.error);
        self.is_incomplete |= other.is_incomplete;
        self.is_paused |= other.is_paused;
        self.is_cut_short |= other.is_cut_short;
        self.unsampled_rows =
            self.unsampled_rows.into_iter().chain(other.unsampled_rows).reduce(|a, b| a + b);
        self.enforce_bound(rule);
    }

    /// Adds a group. An evicted group always has [`MAX_GROUPS`] lower keys, here and in any merge, so a group that is still
    /// named at the end has all its rows.
    pub(crate) fn add(&mut self, key: GroupKey, group: Group, rule: &Rule) {
        if self.error.is_some() {
            return;
        }
        self.groups.entry(key).or_default().merge(group, rule);
        if self.groups.len() > MAX_GROUPS
            && let Some((_, highest)) = self.groups.pop_last()
        {
            self.other.get_or_insert_default().merge(highest, rule);
        }
    }

    /// Fails the partial, and frees its memory, once its exact counts hold too many values.
    pub(crate) fn enforce_bound(&mut self, rule: &Rule) {
        self.give_up_past(rule, self.exact_values(rule));
    }

    fn exact_values(&self, rule: &Rule) -> usize {
        let states = self.groups.values().chain(&self.other).flat_map(|group| &group.states);
        rule.max_exact_values().map_or(0, |_| states.map(State::exact_values).sum())
    }

    /// The memory that its exact counts take.
    pub(crate) fn exact_bytes(&self) -> usize {
        self.groups.values().chain(&self.other).flat_map(|group| &group.states).map(State::exact_bytes).sum()
    }

    fn give_up_past(&mut self, rule: &Rule, values: usize) {
        if let Some(limit) = rule.max_exact_values().filter(|limit| values > *limit) {
            self.fail(format!("there are over {limit} distinct values, the most that are counted exactly; use `approx_distinct`, or check fewer rows at once"));
        }
    }

    pub(crate) fn fail(&mut self, error: String) {
        (self.groups, self.other) = Default::default();
        self.error.get_or_insert(error);
    }

    pub(crate) fn forget_values(&mut self) {
        let states = self.groups.values_mut().flat_map(|group| &mut group.states);
        states
            .filter(|state| matches!(state.value, Value::Summary(_)))
            .for_each(|state| state.value = Value::Empty);
    }

    /// The same rows, counted as late and as nothing else.
    pub(crate) fn into_late(self) -> Self {
        let late = |group: Group| Group { late: group.rows + group.late, ..Group::default() };
        Self {
            groups: self.groups.into_iter().map(|(key, group)| (key, late(group))).collect(),
            other: self.other.map(late),
            ..Self::default()
        }
    }
}

impl Group {
    /// Returns how many rows each checked row represents. `None` if the group has no rows.
    pub(crate) fn scale(&self) -> Option<f64> {
        (self.rows > 0).then(|| 1.0 + self.unsampled_rows.unwrap_or(0.0) / self.rows as f64)
    }

    fn merge(&mut self, other: Self, rule: &Rule) {
        (self.rows, self.late) = (self.rows + other.rows, self.late + other.late);
        self.unsampled_rows =
            self.unsampled_rows.into_iter().chain(other.unsampled_rows).reduce(|a, b| a + b);
        self.states.resize_with(self.states.len().max(other.states.len()), State::default);
        for ((metric, into), state) in rule.metrics.iter().zip(&mut self.states).zip(other.states) {
            into.merge(state, metric.function);
        }
    }
}

impl Partials {
    /// The memory that a rule's exact counts take here.
    pub fn exact_bytes(&self, rule: &Rule) -> usize {
        rule.max_exact_values()
            .map_or(0, |_| self.windows.values().chain([&self.rest]).map(Partial::exact_bytes).sum())
    }

    /// Drops the rows. Their windows will be errors.
    pub fn fail(&mut self, error: &str) {
        self.windows.values_mut().chain([&mut self.rest]).for_each(|partial| partial.fail(error.to_owned()));
    }

    /// Drops the summaries of the learned checks, which quote events.
    pub fn forget_values(&mut self) {
        self.windows.values_mut().chain([&mut self.rest]).for_each(Partial::forget_values);
    }

    /// Whether the partials hold nothing.
    pub fn is_empty(&self) -> bool {
        self.windows.is_empty() && self.rest.is_empty()
    }

    /// Extrapolates from the sample, assuming that the unchecked events resemble the checked events.
    pub fn extrapolate(&mut self) {
        let (checked, left_out @ 1..) = std::mem::take(&mut self.sample) else { return };
        for partial in self.windows.values_mut().chain([&mut self.rest]) {
            let unsampled = |rows| Some(rows as f64 * left_out as f64 / checked.max(1) as f64);
            partial.unsampled_rows = unsampled(partial.rows());
            partial
                .groups
                .values_mut()
                .chain(&mut partial.other)
                .for_each(|group| group.unsampled_rows = unsampled(group.rows));
        }
    }

    /// Merges in other partials of the same rule.
    pub fn merge(&mut self, other: Self, rule: &Rule) {
        other.windows.into_iter().for_each(|(start, partial)| self.of(Some(start)).merge(partial, rule));
        self.rest.merge(other.rest, rule);
        self.path = self.path.take().max(other.path);
        self.newest_ms = self.newest_ms.max(other.newest_ms);
        self.dark_until_ms = self.dark_until_ms.max(other.dark_until_ms);
        self.rest.give_up_past(rule, self.windows.values().map(|partial| partial.exact_values(rule)).sum());
        if self.rest.error.is_some() {
            self.windows.values_mut().for_each(|partial| {
                *partial = Partial { error: self.rest.error.clone(), ..Partial::default() }
            });
        }
    }

    /// The starts of the first and the last window.
    pub fn extent(&self) -> Option<(i64, i64)> {
        Some((*self.windows.keys().next()?, *self.windows.keys().next_back()?))
    }

    /// Makes sure that the window with this start is judged, even if it has no rows.
    pub fn include(&mut self, start: i64) {
        self.of(Some(start));
    }

    /// The partial of the window with this start, or of the rest.
    pub(crate) fn of(&mut self, start: Option<i64>) -> &mut Partial {
        match start {
            Some(start) if self.windows.len() < MAX_WINDOWS || self.windows.contains_key(&start) => {
                self.windows.entry(start).or_default()
            }
            Some(_) => {
                self.rest.fail(format!("the rows fall in over {MAX_WINDOWS} windows; use a longer window"));
                &mut self.rest
            }
            None => &mut self.rest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_counts_have_more_room_offline() {
        let live = Rule::parse(&lancer_model::RuleSpec::new("distinct_count(v) > 0")).unwrap();
        for (rule, limit) in [(live.clone(), 1_000_000), (live.offline(), 14_000_000)] {
            let mut partial = Partial::default();
            partial.give_up_past(&rule, limit);
            assert_eq!(partial.error, None);
            partial.give_up_past(&rule, limit + 1);
            assert!(partial.error.unwrap().contains(&format!("over {limit} distinct values")));
        }
    }
}
