//! Turns a window's merged partial into results.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use lancer_learn::series::SEASON_DAYS;
use lancer_model::api::{RuleResult, Verdict};
use lancer_model::{Period, Stream, timestamp};
use serde::{Deserialize, Serialize};

use crate::anomaly::Detectors;
use crate::formula::Kind;
use crate::groups::GroupKey;
use crate::history::Remembered;
use crate::learned::Learned;
use crate::metric::Function;
use crate::number::Number;
use crate::partial::Group;
use crate::scope::{Scope, Window};
use crate::sliding::Steps;
use crate::state::Value;
use crate::{MAX_GROUPS, Memo, Moment, Partial, Past, Rule};

const PAUSED: &str = "the rule was paused for some or all of this window, because its worker was overloaded";
/// A group that has had no rows for this long is no longer judged.
const GONE_MS: i64 = 3_600_000;
/// A field has vanished if it is absent after being in this many windows in a row.
const STEADY_WINDOWS: u32 = 3;
const NO_SEASONS: [Option<&Memo>; SEASON_DAYS.len()] = [None; SEASON_DAYS.len()];

/// What a server knows of a stream apart from its rows, at the time that a window is judged.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    /// Events lost or found missing since the window before.
    pub lost: u64,
    /// How long the slowest sink is overdue.
    pub sink_lag_ms: i64,
    /// How long ago the window could first have been judged.
    pub processing_ms: i64,
    /// How many of its agents are silent, and how many it has, if that is known.
    pub agents: Option<(u64, u64)>,
    /// The error of each failing receiver. `None` if the stream has no receivers.
    pub receivers: Option<Vec<String>>,
}

/// One window, judged.
#[derive(Debug, Clone)]
pub struct Judged {
    /// The window.
    pub span: Range<i64>,
    /// A result for each group, in the order of their values.
    pub results: Vec<RuleResult>,
    /// What to keep for later windows, if the rule looks back, and the start of the window or step to keep it under.
    pub memo: Option<(i64, Memo)>,
}

/// Judges one rule's windows in order, and remembers the groups and fields that it has seen.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Judge {
    groups: BTreeMap<GroupKey, Met>,
    /// Each field ever seen, and in how many windows in a row.
    fields: BTreeMap<Arc<str>, u32>,
    #[serde(default, skip_serializing_if = "Detectors::is_empty")]
    detectors: Detectors,
    #[serde(default, skip_serializing_if = "Steps::is_empty")]
    steps: Steps,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    learned: Option<Box<Learned>>,
    /// By the start of a window that is still open: how many of its groups have been found to fail.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    foreseen: BTreeMap<i64, usize>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Met {
    /// The end of the last window that the group had rows in.
    until_ms: i64,
    newest_us: Option<i64>,
}

impl Judge {
    /// Returns the state that a new version of a rule inherits from the judge of the `old` version.
    pub fn handed_over(&self, old: &Rule, new: &Rule) -> Self {
        let [old_spec, new_spec] = [old, new].map(Rule::spec);
        let has_same_windows =
            (old.window, old_spec.every, &old_spec.during) == (new.window, new_spec.every, &new_spec.during);
        match (&old_spec.by, &old_spec.filter) == (&new_spec.by, &new_spec.filter) {
            true if has_same_windows && old_spec.measures_as(new_spec) => {
                Self { foreseen: BTreeMap::new(), ..self.clone() }
            }
            true => Self { groups: self.groups.clone(), fields: self.fields.clone(), ..Self::default() },
            false => Self::default(),
        }
    }

    /// Tells the learned checks which incidents users have marked as expected.
    pub fn hear(&mut self, stream: &Stream) {
        self.learned.iter_mut().for_each(|learned| learned.hear(stream));
    }

    /// Makes the learned checks forget all text taken from events.
    pub fn forget_values(&mut self) {
        self.learned.iter_mut().for_each(|learned| learned.learner.forget_values());
    }

    /// Returns the starts of the windows whose memos the anomaly detectors must first learn from, in addition to the rule's
    /// look-back.
    pub fn lessons(&self, rule: &Rule, moment: &Moment) -> Option<Range<i64>> {
        self.detectors.lessons(moment).filter(|_| rule.has_anomaly_score())
    }

    /// The memory that the exact counts of a sliding window take.
    pub fn exact_bytes(&self) -> usize {
        self.steps.exact_bytes()
    }

    /// Drops the rows of a sliding window.
    pub fn fail(&mut self, error: &str) {
        self.steps.fail(error);
    }

    /// Judges a window, or the sliding window that ends with a step.
    ///
    /// A group that has lately had rows and now has none is judged as empty, and a window with no
    /// group at all still has one result.
    pub fn judge(
        &mut self,
        rule: &Rule,
        moment: &Moment,
        partial: &Partial,
        past: &Past,
        observed: Option<Observed>,
    ) -> Judged {
        self.foreseen.retain(|start, _| *start > moment.span.start);
        let span = moment.window(rule);
        let slid =
            (span != moment.span).then(|| self.steps.slide(rule, span.start, (moment.span.start, partial)));
        let (partial, lacks_steps) = slid.as_ref().map_or((partial, false), |(whole, lacks)| (whole, *lacks));
        let blank = blank(rule, moment, &span);
        let alone = |result| Judged { span: span.clone(), results: vec![result], memo: None };

        let hours = rule.spec.during.as_ref().filter(|_| moment.windows.is_some());
        let (is_within, is_all_within) = hours.map_or((true, true), |hours| hours.cover(&span, &rule.zone));
        if !is_within {
            self.meet(rule, moment, partial);
            return alone(RuleResult {
                rule: blank.rule,
                window_start: blank.window_start,
                ..RuleResult::off_hours()
            });
        } else if let Some(error) = &partial.error {
            return alone(RuleResult { verdict: Verdict::Error, note: Some(error.clone()), ..blank });
        } else if partial.is_paused && !rule.is_observed() {
            return alone(RuleResult { note: Some(PAUSED.into()), sampled: Some(0.0), ..blank });
        }
        // A window of a day or more already covers all of the rule's hours.
        let lacks_hours = !is_all_within && rule.row_hours().is_some() && rule.window < Some(Period::DAY);
        let window = Window {
            rule,
            moment,
            partial,
            past,
            seasons: &if rule.has_anomaly_score() { moment.seasons(past) } else { NO_SEASONS },
            observed: observed.as_ref(),
            changed_fields: &self.meet(rule, moment, partial),
            is_cut_short: partial.is_cut_short || lacks_steps || lacks_hours,
        };
        if rule.is_learned() {
            return Judged {
                span,
                results: self.learned.get_or_insert_default().judge(window, blank),
                memo: None,
            };
        }
        let (results, memo) = self.judge_groups(window, &blank);
        self.detectors.forget(moment.span.start);
        let is_kept = !rule.comparisons.is_empty() && !partial.is_incomplete && !window.is_cut_short;
        Judged { span, results, memo: is_kept.then_some((moment.span.start, memo)) }
    }

    /// Returns the groups of an open window that are already certain to fail, if there are more than at the last call.
    pub fn foresee(&mut self, rule: &Rule, moment: &Moment, partial: &Partial) -> Option<Judged> {
        if !rule.can_fail_early() || partial.error.is_some() || partial.is_degraded() {
            return None;
        }
        let (past, seasons, changed_fields) = (&Past::new(), &NO_SEASONS, &Default::default());
        let window = Window {
            rule,
            moment,
            partial,
            past,
            seasons,
            observed: None,
            changed_fields,
            is_cut_short: false,
        };
        let (mut results, _) = Self::default().judge_groups(window, &blank(rule, moment, &moment.span));
        results.retain(|result| {
            let value = result.value.as_ref().and_then(|value| Number::parse(&value.to_string()));
            result.rows >= rule.spec.min_rows && value.is_some_and(|value| rule.is_certain_to_fail(value))
        });
        for result in &mut results {
            result.note.get_or_insert("this window is still open, and no more rows can make it pass".into());
        }
        let known = self.foreseen.get(&moment.span.start).copied().unwrap_or(0);
        (results.len() > known).then(|| {
            self.foreseen.insert(moment.span.start, results.len());
            Judged { span: moment.span.clone(), results, memo: None }
        })
    }

    fn judge_groups(&mut self, window: Window<'_>, blank: &RuleResult) -> (Vec<RuleResult>, Memo) {
        let Window { rule, partial, .. } = window;
        // With an `(other)` group, a key above the named keys may be in that group rather than absent. And a group that a
        // sample lacks may well have had rows.
        let is_sampled = partial.scale().is_some() && !rule.is_observed();
        let could_be_other =
            |key| is_sampled || (partial.other.is_some() && partial.groups.keys().last() < Some(key));
        let (empty, whole, other) = (Group::default(), GroupKey::whole(), GroupKey::other(rule.by.len()));
        let vanished =
            self.groups.keys().filter(|key| !partial.groups.contains_key(key) && !could_be_other(key));
        let mut groups: Vec<_> = partial.groups.iter().chain(vanished.map(|key| (key, &empty))).collect();
        groups.sort_by_key(|(key, _)| &key.json);
        groups.extend(partial.other.iter().map(|group| (&other, group)));
        if groups.is_empty() {
            groups.push((&whole, &empty));
        }

        let names = rule
            .by
            .iter()
            .zip(&rule.spec.by)
            .map(|(sql, text)| sql.as_field().unwrap_or_else(|| text.clone()));
        let (mut results, mut memo) = (Vec::new(), Memo::default());
        for (key, group) in groups {
            let newest_us = self.groups.get(key).and_then(|met| met.newest_us);
            let mut scope = Scope::new(window, (key, group), newest_us, &mut self.detectors);
            results.push(
                scope
                    .result(RuleResult { group: names.clone().zip(key.values()).collect(), ..blank.clone() }),
            );
            memo.0.insert(key.clone(), Remembered { recalls: scope.recalls });
        }
        (results, memo)
    }

    /// Records the window's groups and fields. Returns the fields that are new, and those that have vanished.
    fn meet(&mut self, rule: &Rule, moment: &Moment, partial: &Partial) -> [Vec<Arc<str>>; 2] {
        self.groups.retain(|_, met| rule.by.is_empty() || moment.span.start - met.until_ms < GONE_MS);
        let mut fields = None;
        for (key, group) in &partial.groups {
            let met = self.groups.entry(key.clone()).or_default();
            met.until_ms = moment.span.end;
            for (metric, state) in rule.metrics.iter().zip(&group.states) {
                match (metric.function, &state.value) {
                    (Function::Freshness, Value::Number(Number::Int(us))) => {
                        met.newest_us = met.newest_us.max(Some(*us as i64))
                    }
                    (_, Value::Fields(present)) => fields = Some(present),
                    _ => {}
                }
            }
        }
        while self.groups.len() > MAX_GROUPS {
            self.groups.pop_last();
        }
        fields.filter(|_| !partial.is_degraded()).map(|present| self.meet_fields(present)).unwrap_or_default()
    }

    fn meet_fields(&mut self, present: &BTreeSet<Arc<str>>) -> [Vec<Arc<str>>; 2] {
        let new = present
            .iter()
            .filter(|name| !self.fields.is_empty() && !self.fields.contains_key(*name))
            .cloned()
            .collect();
        let absent = self.fields.iter_mut().filter(|(name, _)| !present.contains(*name));
        let vanished = absent
            .filter_map(|(name, windows)| (std::mem::take(windows) >= STEADY_WINDOWS).then(|| name.clone()))
            .collect();
        present.iter().for_each(|name| *self.fields.entry(name.clone()).or_default() += 1);
        [new, vanished]
    }
}

impl Rule {
    fn has_anomaly_score(&self) -> bool {
        self.comparisons.iter().any(|comparison| comparison.kind == Kind::Anomaly)
    }
}

fn blank(rule: &Rule, moment: &Moment, window: &Range<i64>) -> RuleResult {
    let window_start = moment.windows.as_ref().map(|_| timestamp(window.start));
    RuleResult { rule: rule.spec.name().to_owned(), window_start, ..RuleResult::default() }
}
