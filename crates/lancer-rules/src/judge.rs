//! From a window's merged partial to its results.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use lancer_model::api::{RuleResult, Verdict};
use lancer_model::{OnNoData, timestamp};
use serde::{Deserialize, Serialize};

use crate::anomaly::Series;
use crate::formula::{Formula, Kind};
use crate::groups::GroupKey;
use crate::history::{Recall, Remembered};
use crate::metric::{Function, Hit, Scale, Unit};
use crate::number::Number;
use crate::partial::Group;
use crate::state::{State, Value, stability_index};
use crate::{MAX_GROUPS, Memo, Moment, Partial, Past, Rule};

const INCOMPLETE: &str = "some events were not checked: they left the buffer first, or were damaged on disk";
const PAUSED: &str = "it was paused for some or all of this window, because its worker was overloaded";
/// A group that has had no rows for this long is no longer judged.
const GONE_MS: i64 = 3_600_000;
/// A field has vanished if it is absent after being in this many windows in a row.
const STEADY_WINDOWS: u32 = 3;

/// What a server knows of a stream beside its rows, at the time that a window is judged.
#[derive(Debug, Clone, Copy, Default)]
pub struct Observed {
    /// Events lost or found missing since the window before.
    pub lost: u64,
    /// How long the slowest sink is overdue.
    pub sink_lag_ms: i64,
    /// How long ago the window could first have been judged.
    pub processing_ms: i64,
}

/// One window, judged.
#[derive(Debug, Clone)]
pub struct Judged {
    /// The window.
    pub span: Range<i64>,
    /// A result for each group, in the order of their values.
    pub results: Vec<RuleResult>,
    /// What to keep for later windows, if the rule looks back.
    pub memo: Option<Memo>,
}

/// Judges one rule's windows in order, and carries from each to the next what it has met.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Judge {
    groups: BTreeMap<GroupKey, Met>,
    /// Each field ever seen, and in how many windows in a row.
    fields: BTreeMap<Arc<str>, u32>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Met {
    /// The end of the last window that the group had rows in.
    until_ms: i64,
    newest_us: Option<i64>,
}

impl Judge {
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
        let window_start = moment.windows.as_ref().map(|_| timestamp(moment.span.start));
        let blank = RuleResult { rule: rule.spec.name().to_owned(), window_start, ..RuleResult::default() };
        if let Some(error) = &partial.error {
            let results = vec![RuleResult { verdict: Verdict::Error, note: Some(error.clone()), ..blank }];
            return Judged { span: moment.span.clone(), results, memo: None };
        }
        if partial.is_paused && !rule.is_observed() {
            let results = vec![RuleResult {
                verdict: Verdict::NoData,
                note: Some(PAUSED.into()),
                sampled: Some(0.0),
                ..blank
            }];
            return Judged { span: moment.span.clone(), results, memo: None };
        }
        let changed_fields = self.meet(rule, moment, partial);
        let scale = partial.scale().filter(|_| !rule.is_observed());

        // With an `(other)` group, a key above those that are named may be in there rather than absent.
        // And a group that a sample lacks may well have had rows.
        let could_be_other =
            |key| scale.is_some() || (partial.other.is_some() && partial.groups.keys().last() < Some(key));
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
            let scale = scale.map(|whole| group.scale().unwrap_or(whole));
            let newest_us = self.groups.get(key).and_then(|met| met.newest_us);
            let recalls = vec![None; rule.comparisons.len()];
            let mut scope = Scope {
                rule,
                moment,
                partial,
                past,
                observed,
                key,
                group,
                newest_us,
                scale,
                changed_fields: &changed_fields,
                recalls,
                note: None,
            };
            let result = scope
                .result(RuleResult { group: names.clone().zip(key.values()).collect(), ..blank.clone() });
            memo.0.insert(
                key.clone(),
                Remembered { recalls: scope.recalls, is_incident: result.verdict == Verdict::Fail },
            );
            results.push(result);
        }
        Judged {
            span: moment.span.clone(),
            results,
            memo: Some(memo).filter(|_| !rule.comparisons.is_empty() && !partial.is_incomplete),
        }
    }

    /// Takes note of the window's groups and fields. Returns the fields that are new, and those that have vanished.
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

fn scaled(count: u64, scale: Option<f64>) -> u64 {
    scale.map_or(count, |scale| (count as f64 * scale).round() as u64)
}

fn verdict(rule: &Rule, value: Option<Number>) -> Verdict {
    match value {
        None if rule.spec.on_no_data == OnNoData::Fail => Verdict::Fail,
        None => Verdict::NoData,
        Some(value) if !rule.threshold.holds(value) => Verdict::Fail,
        Some(value) if rule.warn.as_ref().is_some_and(|warn| !warn.holds(value)) => Verdict::Warn,
        Some(_) => Verdict::Pass,
    }
}

/// All that one group's value may depend on, and what working it out leaves behind.
struct Scope<'a> {
    rule: &'a Rule,
    moment: &'a Moment,
    partial: &'a Partial,
    past: &'a Past,
    observed: Option<Observed>,
    key: &'a GroupKey,
    group: &'a Group,
    newest_us: Option<i64>,
    scale: Option<f64>,
    changed_fields: &'a [Vec<Arc<str>>; 2],
    recalls: Vec<Option<Recall>>,
    note: Option<String>,
}

impl Scope<'_> {
    /// Fills in a result that so far only names its rule, window and group.
    fn result(&mut self, blank: RuleResult) -> RuleResult {
        let (rule, partial, group, scale) = (self.rule, self.partial, self.group, self.scale);
        let value = self
            .value(&rule.formula)
            .filter(|value| !value.as_float().is_nan() && (group.rows > 0 || !partial.is_incomplete));
        let verdict = match value.filter(|_| group.rows >= rule.spec.min_rows) {
            None if scale.is_some() => Verdict::NoData,
            value => verdict(rule, value),
        };
        let sampled = scale.map(|scale| {
            let limit = self.note.take().map_or(String::new(), |note| format!("; {note}"));
            format!(
                "sampled: about {:.0}% of the rows were checked, because its worker was overloaded{limit}",
                100.0 / scale
            )
        });
        let skipped = group.states.iter().map(|state| group.rows - state.used).max().unwrap_or(0);
        let is_hollow = verdict == Verdict::Pass && skipped > 0 && skipped == group.rows;
        RuleResult {
            value: value.and_then(Number::to_json),
            verdict: if is_hollow { self::verdict(rule, None) } else { verdict },
            rows: scaled(group.rows, scale),
            late: scaled(group.late, scale),
            skipped: scaled(skipped, scale),
            sampled: scale.map(f64::recip),
            note: partial
                .is_incomplete
                .then(|| INCOMPLETE.to_owned())
                .or(sampled)
                .or(self.note.take())
                .or_else(|| {
                    is_hollow.then(|| "every row was skipped: its value is null, or of another type".into())
                }),
            ..blank
        }
    }

    fn value(&mut self, formula: &Formula) -> Option<Number> {
        match formula {
            Formula::Metric(at) => self.metric(
                self.rule.metrics[*at].function,
                self.group.states.get(*at).unwrap_or(&State::default()),
            ),
            Formula::Constant(number) => Some(*number),
            Formula::Comparison(at) => self.compare(*at),
            Formula::Arithmetic(operation, sides) => {
                // Both sides are worked out even if one has no value, so that both are remembered.
                let [left, right] = sides.each_ref().map(|side| self.value(side));
                operation(left?, right?)
            }
        }
    }

    /// Of all the rows, as far as a sample can tell.
    fn metric(&mut self, function: Function, state: &State) -> Option<Number> {
        let value = self.measure(function, state);
        let Some(scale) = self.scale else { return value };
        match function {
            Function::Count | Function::Hits(_, Scale::Count) | Function::Late | Function::Malformed => {
                Some(scaled(value?.as_float() as u64, Some(scale)).into())
            }
            Function::Sum => Some(Number::Float(value?.as_float() * scale)),
            Function::Distinct
            | Function::ApproxDistinct
            | Function::Duplicates
            | Function::NewFields
            | Function::VanishedFields => {
                self.note = Some("this metric cannot be told from a sample".into());
                None
            }
            _ => value,
        }
    }

    /// Of the rows that were checked.
    fn measure(&mut self, function: Function, state: &State) -> Option<Number> {
        let percent_of = |all: u64| Number::Float(state.number()?.as_float() * 100.0).over(all.into());
        let seconds = |ms: i64| Some(Number::Float(ms as f64 / 1000.0));
        match (function, &state.value) {
            (Function::Count, _) => Some(self.group.rows.into()),
            (Function::Hits(_, Scale::Count), _) => state.number().or(Some(0.into())),
            (Function::Hits(Hit::False, Scale::Percent), _) => percent_of(state.used),
            (Function::Hits(_, Scale::Percent), _) => percent_of(self.group.rows),
            (Function::Distinct, _) => Some((state.exact_values() as u64).into()),
            (Function::Duplicates, _) => Some((state.used - state.exact_values() as u64).into()),
            (Function::ApproxDistinct, Value::Approximate(values)) => Some(values.estimate().into()),
            (Function::ApproxDistinct, _) => Some(0.into()),
            (Function::Min | Function::Max | Function::Sum, _) => state.number(),
            (Function::Avg, _) => state.number()?.over(state.used.into()),
            (Function::Stddev, Value::Moments(_, squares)) if state.used > 1 => {
                Some(Number::Float((squares / (state.used - 1) as f64).sqrt()))
            }
            (Function::Quantile(q) | Function::Delay(q), Value::Spread(spread)) => {
                spread.quantile(q).map(Number::Float)
            }
            (Function::Stddev | Function::Quantile(_) | Function::Delay(_) | Function::Distribution, _) => {
                None
            }
            (Function::Freshness, _) => seconds((self.moment.span.end - self.newest_us? / 1000).max(0)),
            (Function::NewFields | Function::VanishedFields, _) => {
                let names = &self.changed_fields[usize::from(function == Function::VanishedFields)];
                self.note = names.chunks(20).next().map(|names| names.join(", "));
                Some((names.len() as u64).into())
            }
            (Function::Late, _) => Some(self.group.late.into()),
            (Function::Malformed, _) => {
                self.note = (self.rule.is_live && self.partial.malformed > 0)
                    .then(|| "`lancer dead-letters list` shows them".into());
                Some(self.partial.malformed.into())
            }
            (Function::Lost, _) => Some(self.observed?.lost.into()),
            (Function::SinkLag, _) => seconds(self.observed?.sink_lag_ms),
            (Function::ProcessingTime, _) => seconds(self.observed?.processing_ms),
        }
    }

    fn compare(&mut self, at: usize) -> Option<Number> {
        let (comparison, past, key) = (&self.rule.comparisons[at], self.past, self.key);
        let earlier = |back| self.moment.recall(past, back).and_then(|(_, memo)| memo.of(key, at));
        let (outcome, recall) = match (comparison.kind, &comparison.subject) {
            (Kind::Drift(back), Formula::Metric(metric)) => {
                let now = self.group.states.get(*metric)?;
                let bins = match (&now.value, earlier(back)) {
                    (
                        Value::Spread(now),
                        Some((Recall::Distribution(State { value: Value::Spread(then), .. }), _)),
                    ) => Some(now.binned_with(then)),
                    (
                        Value::Categories(now),
                        Some((Recall::Distribution(State { value: Value::Categories(then), .. }), _)),
                    ) => Some(now.binned_with(then)),
                    _ => None,
                };
                (bins.map(|bins| stability_index(&bins)), Recall::Distribution(now.clone()))
            }
            (Kind::Change(back) | Kind::Drift(back), subject) => {
                let then = if let Some((Recall::Value(then), _)) = earlier(back) {
                    Some(then.as_float())
                } else {
                    None
                };
                let now = self.value(subject)?;
                let change = then.map(|then| {
                    if now.as_float() == then { 0.0 } else { (now.as_float() - then) * 100.0 / then.abs() }
                });
                self.note = change
                    .filter(|change| change.is_infinite())
                    .map(|_| format!("it was 0, and is {}", now.as_float()));
                (change, Recall::Value(now))
            }
            (Kind::Anomaly, subject) => {
                let value = self.value(subject).map(Number::as_float).filter(|value| value.is_finite())?;
                let step = match subject.unit(&self.rule.metrics, &[]) {
                    Unit::Rows => 1.0,
                    Unit::Percent => 100.0 / self.group.rows.max(1) as f64,
                    Unit::Plain | Unit::Seconds => 0.0,
                };
                let (score, point) =
                    Series { past, moment: self.moment, group: key, comparison: at }.score(value, step);
                self.note = point.describe();
                (score, Recall::Point(point))
            }
        };
        self.recalls[at] = Some(recall);
        if outcome.is_none() {
            self.note = Some("there is not enough history yet".to_owned());
        }
        outcome.map(Number::Float)
    }
}
