//! One group's value in one window, and its verdict.

use std::sync::Arc;

use lancer_model::OnNoData;
use lancer_model::api::{Expected, RuleResult, Verdict};

use crate::anomaly::{self, Detectors};
use crate::formula::{Formula, Kind};
use crate::groups::GroupKey;
use crate::history::{Point, Recall, Seasons};
use crate::metric::{Function, Hit, Scale, Unit};
use crate::number::Number;
use crate::partial::Group;
use crate::state::{State, Value, stability_index};
use crate::{Moment, Observed, Partial, Past, Rule};

const INCOMPLETE: &str = "some events were not checked: they left the buffer first, or were damaged on disk";
const CUT_SHORT: &str = "the rule saw only part of this window";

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

/// What the groups of one window share.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a> {
    pub(crate) rule: &'a Rule,
    pub(crate) moment: &'a Moment,
    pub(crate) partial: &'a Partial,
    pub(crate) past: &'a Past,
    pub(crate) seasons: &'a Seasons<'a>,
    pub(crate) observed: Option<&'a Observed>,
    /// The fields that are new, and those that have vanished.
    pub(crate) changed_fields: &'a [Vec<Arc<str>>; 2],
    /// Whether the rule saw only part of the window, which alone may make a count too low.
    pub(crate) is_cut_short: bool,
}

/// The inputs to one group's value, and the by-products of computing it.
pub(crate) struct Scope<'a> {
    window: Window<'a>,
    key: &'a GroupKey,
    group: &'a Group,
    newest_us: Option<i64>,
    scale: Option<f64>,
    detectors: &'a mut Detectors,
    pub(crate) recalls: Vec<Option<Recall>>,
    note: Option<String>,
    expected: Option<Expected>,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(
        window: Window<'a>,
        (key, group): (&'a GroupKey, &'a Group),
        newest_us: Option<i64>,
        detectors: &'a mut Detectors,
    ) -> Self {
        let whole = window.partial.scale().filter(|_| !window.rule.is_observed());
        let (scale, recalls) =
            (whole.map(|whole| group.scale().unwrap_or(whole)), vec![None; window.rule.comparisons.len()]);
        Self { window, key, group, newest_us, scale, detectors, recalls, note: None, expected: None }
    }

    /// Fills in a result that so far only names its rule, window and group.
    pub(crate) fn result(&mut self, blank: RuleResult) -> RuleResult {
        let (Window { rule, partial, is_cut_short, .. }, group, scale) =
            (self.window, self.group, self.scale);
        let value = self
            .value(&rule.formula)
            .filter(|value| !value.as_float().is_nan() && (group.rows > 0 || !partial.is_incomplete));
        let wants_more = |value| {
            rule.threshold.wants_more_than(value)
                && rule.formula.unit(&rule.metrics, &rule.comparisons) != Unit::Percent
                && rule.metrics.iter().any(|metric| metric.function.adds_up())
        };
        let verdict = match value.filter(|_| group.rows >= rule.spec.min_rows) {
            value if is_cut_short && value.is_none_or(wants_more) => {
                self.note = Some(CUT_SHORT.into());
                Verdict::NoData
            }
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
            expected: self.expected,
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
                self.window.rule.metrics[*at].function,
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

    /// Returns the metric for all the rows, estimated if only a sample was checked.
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
                self.note = Some("this metric cannot be estimated from a sample".into());
                None
            }
            _ => value,
        }
    }

    /// Returns the metric for only the rows that were checked.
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
            (
                Function::Stddev
                | Function::Quantile(_)
                | Function::Delay(_)
                | Function::Distribution
                | Function::Unusual,
                _,
            ) => None,
            (Function::Freshness, _) => {
                seconds((self.window.moment.span.end - self.newest_us? / 1000).max(0))
            }
            (Function::NewFields | Function::VanishedFields, _) => {
                let names = &self.window.changed_fields[usize::from(function == Function::VanishedFields)];
                self.note = names.chunks(20).next().map(|names| names.join(", "));
                Some((names.len() as u64).into())
            }
            (Function::Late, _) => Some(self.group.late.into()),
            (Function::Malformed, _) => {
                self.note = (self.window.rule.is_live && self.window.partial.malformed > 0)
                    .then(|| "`lancer dead-letters list` shows them".into());
                Some(self.window.partial.malformed.into())
            }
            (Function::Lost, _) => Some(self.window.observed?.lost.into()),
            (Function::SinkLag, _) => seconds(self.window.observed?.sink_lag_ms),
            (Function::SilentAgents, _) => {
                let (silent, all) = self.window.observed?.agents?;
                self.note = (silent > 0).then(|| format!("{silent} of {all} agents are silent; `lancer agents` lists them, and can forget one that is gone for good"));
                Some(Number::Float(100.0 * silent as f64 / all.max(1) as f64))
            }
            (Function::FailingReceivers, _) => {
                let failures = self.window.observed?.receivers.as_ref()?;
                self.note = (!failures.is_empty()).then(|| failures.join("; "));
                Some((failures.len() as u64).into())
            }
            (Function::ProcessingTime, _) => seconds(self.window.observed?.processing_ms),
        }
    }

    fn compare(&mut self, at: usize) -> Option<Number> {
        let (comparison, past, key) = (&self.window.rule.comparisons[at], self.window.past, self.key);
        if self.window.is_cut_short {
            return None;
        }
        let earlier = |back| self.window.moment.recall(past, back).and_then(|memo| memo.of(key, at));
        let (outcome, recall) = match (comparison.kind, &comparison.subject) {
            (Kind::Drift(back), Formula::Metric(metric)) => {
                let now = self.group.states.get(*metric)?;
                let bins = match (&now.value, earlier(back)) {
                    (
                        Value::Spread(now),
                        Some(Recall::Distribution(State { value: Value::Spread(then), .. })),
                    ) => Some(now.binned_with(then)),
                    (
                        Value::Categories(now),
                        Some(Recall::Distribution(State { value: Value::Categories(then), .. })),
                    ) => Some(now.binned_with(then)),
                    _ => None,
                };
                (bins.map(|bins| stability_index(&bins)), Recall::Distribution(now.clone()))
            }
            (Kind::Change(back) | Kind::Drift(back), subject) => {
                let then =
                    if let Some(Recall::Value(then)) = earlier(back) { Some(then.as_float()) } else { None };
                let now = self.value(subject)?;
                let change = then.map(|then| {
                    if now.as_float() == then { 0.0 } else { (now.as_float() - then) * 100.0 / then.abs() }
                });
                self.note = change
                    .filter(|change| change.is_infinite())
                    .map(|_| format!("the earlier value was 0, and the current value is {}", now.as_float()));
                (change, Recall::Value(now))
            }
            (Kind::Anomaly, subject) => {
                let value = self.value(subject).map(Number::as_float).filter(|value| value.is_finite())?;
                let step = match subject.unit(&self.window.rule.metrics, &[]) {
                    Unit::Rows => 1.0,
                    Unit::Percent => 100.0 / self.group.rows.max(1) as f64,
                    Unit::Plain | Unit::Seconds => 0.0,
                };
                let scored = self.detectors.score(&self.window, (key, at), value, step);
                self.note = scored.map(|scored| anomaly::describe(value, &scored));
                self.expected = scored.map(|scored| Expected {
                    actual: value,
                    low: scored.expected.0,
                    high: scored.expected.1,
                });
                (scored.map(|scored| scored.score), Recall::Point(Point { value }))
            }
        };
        self.recalls[at] = Some(recall);
        if outcome.is_none() {
            self.note = Some("there is not enough history yet".to_owned());
        }
        outcome.map(Number::Float)
    }
}
