//! The API types for rule results, alerts and silences.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};
use utoipa::ToSchema;

use crate::Period;
use crate::api::{SourceFile, is_zero};

/// A rule's judgement of one window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The check holds.
    Pass,
    /// The check holds, but the softer threshold does not.
    Warn,
    /// The check does not hold.
    Fail,
    /// There was nothing to judge.
    #[default]
    NoData,
    /// The rule could not be evaluated.
    Error,
}

impl Verdict {
    /// Every verdict, from the least severe to the most.
    pub const BY_SEVERITY: [Self; 5] = [Self::NoData, Self::Pass, Self::Warn, Self::Error, Self::Fail];

    /// Its place in [`Self::BY_SEVERITY`].
    pub fn severity(self) -> usize {
        Self::BY_SEVERITY.into_iter().take_while(|other| *other != self).count()
    }

    /// The most severe of some results' verdicts.
    pub fn worst(results: &[RuleResult]) -> Self {
        results
            .iter()
            .map(|result| result.verdict)
            .max_by_key(|verdict| verdict.severity())
            .unwrap_or_default()
    }

    /// Whether it starts or keeps an alert.
    pub fn is_failing(self) -> bool {
        matches!(self, Self::Fail | Self::Error)
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["pass", "warn", "fail", "no_data", "error"][*self as usize])
    }
}

/// One rule's result for one window and group.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
pub struct RuleResult {
    /// The rule's name, or its check.
    pub rule: String,
    /// When the window starts.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub window_start: Option<Timestamp>,
    /// The values of the rule's `by`.
    #[schema(value_type = Object)]
    pub group: Map<String, Value>,
    /// The metric's value.
    #[schema(value_type = Option<f64>)]
    pub value: Option<Number>,
    /// The judgement.
    pub verdict: Verdict,
    /// The rows in the window and group that `where` let through.
    pub rows: u64,
    /// Of `rows`: the rows that the metric could not use.
    pub skipped: u64,
    /// The cause of an `error`, or why the result does not cover every event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Under overload: the share of the rows that were checked. Counts and sums are scaled up from that sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled: Option<f64>,
    /// With InfluxDB: where the rule's aggregates were computed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<crate::influx::RulePath>,
    /// Rows that missed their own window, and arrived while this window was the next to close.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub late: u64,
    /// The actual value and the expected range: of the metric for `anomaly_score`, or of the rows for the learned checks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Expected>,
    /// Whether the window is outside the rule's `during`, and so was not judged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub off_hours: bool,
    /// For an incident of the learned checks: a SQL predicate that selects the rows it blames, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub culprits: Option<String>,
    /// For a failure: the values that best distinguish the failing rows from the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    /// For a failure: up to 20 of the failing rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub samples: Vec<Value>,
}

impl RuleResult {
    /// Returns the result for a window outside its rule's `during`.
    pub fn off_hours() -> Self {
        Self { off_hours: true, note: Some("it is outside the rule's hours".into()), ..Self::default() }
    }

    /// Removes everything that quotes event data, and returns whether there was any.
    pub fn drop_evidence(&mut self) -> bool {
        let is_incident = self.group.contains_key(crate::CHANGE);
        let told = self.note.take_if(|_| is_incident).into_iter().chain(self.culprits.take()).count();
        told + std::mem::take(&mut self.samples).len() + std::mem::take(&mut self.causes).len() > 0
    }
}

/// A metric's value, and the range expected from its history.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Expected {
    /// The metric in this window.
    pub actual: f64,
    /// The lowest value that was expected.
    pub low: f64,
    /// The highest value that was expected.
    pub high: f64,
}

/// Says that an incident of the learned checks was expected.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ExpectedChange {
    /// The `change` in the alert's group. By default, every open incident.
    pub change: Option<String>,
}

/// What a release or a discard did with one sink's quarantined events.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QuarantineReport {
    /// The sink.
    pub sink: String,
    /// How many events were released, or discarded.
    pub events: u64,
    /// Why the sink has not yet received the released events, if it has not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
}

/// A value that sets a failure's rows apart from the rest of their group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cause {
    /// The field.
    pub field: String,
    /// Its value.
    pub value: Value,
    /// The percentage of the failing rows that have it.
    pub percent: f64,
    /// The percentage of the other rows that have it.
    pub others_percent: f64,
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { field, value, percent, others_percent } = self;
        write!(
            f,
            "{percent:.0}% of the failing rows have {field} {}, against {others_percent:.0}% of the rest",
            plain(value)
        )
    }
}

/// Formats a value for people: a string without its quotes, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Rounds a float to a few digits, for display.
pub fn rounded(number: &Number) -> Number {
    let float = number.as_f64().filter(|_| number.is_f64());
    let shorter = |float: f64| if float.abs() < 0.1 { format!("{float:.3e}") } else { format!("{float:.4}") };
    float.and_then(|float| Number::from_f64(shorter(float).parse().ok()?)).unwrap_or_else(|| number.clone())
}

/// Formats a group as `key=value key=value`.
pub fn describe_group(group: &Map<String, Value>) -> String {
    group.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect::<Vec<_>>().join(" ")
}

/// One rule's results for one group, over a calendar day.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DailyResult {
    /// The day, in the stream's zone.
    pub day: String,
    /// The rule.
    pub rule: String,
    /// The group.
    #[schema(value_type = Object)]
    pub group: Map<String, Value>,
    /// How many windows had each verdict.
    pub verdicts: BTreeMap<Verdict, u64>,
    /// The rows of all the windows.
    pub rows: u64,
    /// How many windows had a value.
    pub values: u64,
    /// The least of those values.
    pub min: Option<f64>,
    /// Their mean.
    pub mean: Option<f64>,
    /// The greatest.
    pub max: Option<f64>,
}

impl DailyResult {
    /// Creates a day's summary from a single window.
    pub fn of(day: String, result: &RuleResult) -> Self {
        let value = result.value.as_ref().and_then(Number::as_f64);
        let (rule, group, verdicts) =
            (result.rule.clone(), result.group.clone(), BTreeMap::from([(result.verdict, 1)]));
        Self {
            day,
            rule,
            group,
            verdicts,
            rows: result.rows,
            values: value.is_some().into(),
            min: value,
            mean: value,
            max: value,
        }
    }

    /// Adds more windows of the same day, rule and group.
    fn merge(&mut self, other: Self) {
        other
            .verdicts
            .into_iter()
            .for_each(|(verdict, windows)| *self.verdicts.entry(verdict).or_default() += windows);
        (self.rows, self.values) = (self.rows + other.rows, self.values + other.values);
        let both = |a: Option<f64>, b: Option<f64>, join: &dyn Fn(f64, f64) -> f64| {
            a.zip(b).map(|(a, b)| join(a, b)).or(a).or(b)
        };
        let (theirs, all) = (other.values as f64, self.values as f64);
        self.mean = both(self.mean, other.mean, &|a, b| a + (b - a) * theirs / all);
        (self.min, self.max) = (both(self.min, other.min, &f64::min), both(self.max, other.max, &f64::max));
    }
}

/// Sums results up by day, rule and group.
#[derive(Debug, Default)]
pub struct Days(BTreeMap<(String, String, String), DailyResult>);

impl Days {
    /// Adds some windows of one day.
    pub fn add(&mut self, daily: DailyResult) {
        match self.0.entry((
            daily.day.clone(),
            daily.rule.clone(),
            Value::from(daily.group.clone()).to_string(),
        )) {
            Entry::Occupied(sum) => sum.into_mut().merge(daily),
            Entry::Vacant(slot) => _ = slot.insert(daily),
        }
    }

    /// How many sums there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The sums, by day and then by rule.
    pub fn finish(self) -> Vec<DailyResult> {
        self.0.into_values().collect()
    }
}

/// The state of an alert.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertState {
    /// It has failed, but not yet for as many windows as its `for`.
    Pending,
    /// Its receivers are notified.
    Firing,
    /// It has passed again.
    Resolved,
    /// Its group has had no rows for an hour, or its rule has been removed.
    Gone,
}

/// One rule and group that is failing, or has just stopped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    /// The stream.
    pub stream: String,
    /// The rule's check, with its threshold.
    pub check: String,
    /// Its state.
    pub state: AlertState,
    /// The start of its first failing window.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// When the silence that covers it ends, if one does.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub silenced_until: Option<Timestamp>,
    /// Its last failing result, or the one that resolved it.
    #[serde(flatten)]
    pub result: RuleResult,
}

/// Stops notifications for some of a stream's alerts for a while.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Silence {
    /// Silence only this rule's alerts.
    pub rule: Option<String>,
    /// Silence only the alerts of groups with these values.
    #[serde(default)]
    pub group: BTreeMap<String, String>,
    /// When it ends. A time in the past lifts an earlier silence of the same rule and group.
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
    /// The reason for the silence.
    pub comment: Option<String>,
}

/// Adds, replaces or lifts a silence. It has either `for` or `until`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SilenceRequest {
    /// Only this rule's alerts.
    pub rule: Option<String>,
    /// Only the alerts of groups with these values.
    pub group: BTreeMap<String, String>,
    /// For how long, by the server's clock. `0s` lifts the silence of the same rule and group.
    #[serde(rename = "for")]
    #[schema(value_type = Option<String>)]
    pub period: Option<Period>,
    /// When it ends. A time in the past lifts it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    /// The reason for the silence.
    pub comment: Option<String>,
    /// Refuse with 409 if a silence of the same rule and group is in force.
    pub if_absent: bool,
}

impl Silence {
    /// Whether it is about this result's rule and group.
    pub fn covers(&self, result: &RuleResult) -> bool {
        let has = |(key, value): (&String, &String)| {
            result.group.get(key).is_some_and(|found| plain(found) == *value)
        };
        self.rule.as_ref().is_none_or(|rule| *rule == result.rule) && self.group.iter().all(has)
    }
}

/// A receiver, and the delivery status of its messages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ReceiverStatus {
    /// Its name.
    pub receiver: String,
    /// Messages that are waiting to be delivered.
    pub waiting: u64,
    /// Messages that Lancer gave up delivering.
    pub dropped: u64,
    /// Why the last try failed, if it did.
    pub error: Option<String>,
}

impl ReceiverStatus {
    /// Returns an error message if the receiver is failing while messages wait for it.
    pub fn failure(&self) -> Option<String> {
        self.error
            .as_ref()
            .filter(|_| self.waiting > 0)
            .map(|error| format!("receiver {} is failing: {error}", self.receiver))
    }
}

/// A request to run rules over a stream's past events.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BacktestRequest {
    /// A stream's YAML, or only rules.
    pub file: SourceFile,
    /// The stream, if the file names none or several.
    pub stream: Option<String>,
    /// How far back to go.
    #[schema(value_type = String)]
    pub since: Period,
}

/// The results of a backtest.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Backtest {
    /// The results, rule by rule and oldest first.
    pub results: Vec<RuleResult>,
    /// Warnings about the results.
    pub warnings: Vec<String>,
}

/// The results of a check that ran elsewhere, for a server to keep and alert on.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Recording {
    /// The rule, with its receivers.
    #[schema(value_type = Object)]
    pub rule: crate::RuleSpec,
    /// The series that its history is kept under.
    pub series: i64,
    /// How long that history is kept, in milliseconds.
    pub keep_ms: i64,
    /// Its windows, oldest first.
    pub windows: Vec<RecordedWindow>,
}

/// One window of a [`Recording`]. A check of a whole input starts and ends when it ran.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RecordedWindow {
    /// Its start, in milliseconds since the epoch.
    pub start_ms: i64,
    /// Its end.
    pub end_ms: i64,
    /// A result for each group.
    pub results: Vec<RuleResult>,
    /// The state that later windows need from this window, in the rule engine's own format.
    pub memo: Option<String>,
    /// For a sliding window: the start of its last step, under which its memo is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_ms: Option<i64>,
}
