//! The API's summaries over time and over streams, which the console draws.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::access::Scope;
use crate::api::{Alert, RuleResult, Silence, Verdict};
use crate::{Period, Priority, Type};

/// The caller of a request, as the server has identified them.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CallerInfo {
    /// The token's name. Null if the server has no tokens.
    pub name: Option<String>,
    /// The caller's scopes.
    pub scopes: BTreeSet<Scope>,
    /// The streams that the scopes apply to.
    pub streams: Vec<String>,
    /// Further permits, for a person in several groups.
    pub also: Vec<crate::access::Permit>,
    /// Whether a sign-in made the token.
    pub is_session: bool,
}

/// How a stream is doing. The worst comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// It is losing events, or a sink or a rule is failing.
    Failing,
    /// Nothing is known to be failing, but it is not being counted or checked.
    Unknown,
    /// A rule warns, a sink is paused, or events are becoming dead letters.
    Warning,
    /// Events are flowing.
    Ok,
    /// No events have arrived lately.
    Idle,
}

/// One stream at a glance. Its figures are of the last 15 minutes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StreamOverview {
    /// Its name.
    pub stream: String,
    /// Whom to ask about it.
    pub owner: Option<String>,
    /// Its priority.
    pub priority: Priority,
    /// How it is doing.
    pub health: Health,
    /// The reasons for `health`, in a few words each, unless it is `ok` or `idle`.
    pub problems: Vec<String>,
    /// Events a second. Null while no collector counts them.
    pub rate: Option<f64>,
    /// The events of each whole minute, the oldest first.
    pub minutes: Vec<u64>,
    /// See [`TrafficPoint::loss_percent`].
    pub loss_percent: Option<f64>,
    /// The same as [`TrafficPoint::delay_ms`], of the last minute that had a commit.
    pub delay_ms: Option<f64>,
    /// Events that its slowest sink has not committed. Null while no collector counts them.
    pub sink_lag: Option<u64>,
    /// How many of its rules have each verdict now. Built-in checks count only while they fail.
    pub rules: BTreeMap<Verdict, u64>,
}

/// A stream's ledger over time.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Traffic {
    /// How long each step is: a whole number of minutes.
    pub step_ms: i64,
    /// Every step, the oldest first. The last is not over yet.
    pub points: Vec<TrafficPoint>,
}

/// One step of [`Traffic`]. A figure is null if there is no data for it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct TrafficPoint {
    /// Its start, in milliseconds since the epoch.
    pub start_ms: i64,
    /// Events accepted a second.
    pub events: Option<f64>,
    /// Their bytes a second.
    pub bytes: Option<f64>,
    /// The percentage of all sent events that went missing before the gateway, or that the worst sink lost.
    pub loss_percent: Option<f64>,
    /// The mean time from an event's own time to its commit, at the slowest sink.
    pub delay_ms: Option<f64>,
    /// The mean time from an event's arrival to its commit, at the slowest sink.
    pub processing_ms: Option<f64>,
    /// Whether the point is made-up demo data.
    pub made_up: bool,
}

/// One run of a program that numbers its events: an SDK, an agent or `lancer send`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ProducerStatus {
    /// Its id, as in the column `_producer`.
    pub producer: String,
    /// Its label `host`, which an agent has.
    pub host: Option<String>,
    /// How many of its events have arrived.
    pub events: u64,
    /// How many of its events have not arrived: the gaps in its numbering, and the events that it reports as dropped.
    pub missing: u64,
    /// When it last sent events.
    #[schema(value_type = String, format = DateTime)]
    pub last_seen: Timestamp,
    /// Whether that is over five minutes ago. It may simply have ended.
    pub silent: bool,
}

/// A column that was added, or that changed its type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ColumnChange {
    /// When the column was added or changed.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// Its dotted name.
    pub column: String,
    /// Its type before, unless it is new.
    pub from: Option<Type>,
    /// Its new type.
    pub to: Type,
}

/// One revision of a stream's spec.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    /// Counts from 1.
    pub revision: u32,
    /// When it was applied.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The name of the token that applied it. Null if there are no tokens, or Lancer made the change itself.
    pub by: Option<String>,
    /// The spec, without its secrets. Applying it again rolls back to it.
    pub yaml: String,
    /// The YAML as its author wrote it, with comments and without secrets, if that is known.
    pub source: Option<String>,
    /// Distinguishes its stream from an earlier stream of the same name.
    pub stream_id: String,
    /// What it changed, as a unified diff.
    pub diff: String,
}

/// What a stream's newest events suggest.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Suggestion {
    /// How many events were looked at.
    pub events: u64,
    /// The revision that it builds on.
    pub revision: u32,
    /// The stream's spec, with its columns declared and rules added.
    pub yaml: String,
}

/// A rule and its current status.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RuleStatus {
    /// Its name, or its check.
    pub rule: String,
    /// Its keys, as in its YAML.
    #[schema(value_type = Object)]
    pub spec: crate::RuleSpec,
    /// The length of its windows, unless it is checked elsewhere and recorded here.
    #[schema(value_type = Option<String>)]
    pub window: Option<Period>,
    /// Whether it is one of Lancer's own checks.
    pub built_in: bool,
    /// The values at which it starts to fail: one, or the two ends of a range.
    pub thresholds: Vec<f64>,
    /// The values at which it starts to warn.
    pub warn_thresholds: Vec<f64>,
    /// With InfluxDB: where its aggregates are computed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<crate::influx::RulePath>,
    /// The worst of `results`.
    pub verdict: Verdict,
    /// The results of its last window, the worst first: up to 50, without samples.
    pub results: Vec<RuleResult>,
}

/// A rule's values over time.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RuleHistory {
    /// When each point's window starts, in milliseconds since the epoch. There are at most 360.
    pub starts_ms: Vec<i64>,
    /// A line for each of up to 12 groups: those that failed most, and then the largest.
    pub lines: Vec<RuleLine>,
    /// How many more groups there are.
    pub more_groups: usize,
    /// At each point: the values at which the rule then began to fail, if that is known.
    pub thresholds: Vec<Option<Vec<f64>>>,
    /// At each point: the values at which the rule then began to warn, if that is known.
    pub warn_thresholds: Vec<Option<Vec<f64>>>,
    /// The newest failures, with their causes and samples: up to 20.
    pub failures: Vec<RuleResult>,
    /// Set if there were too many failing windows to read. Before this time, a point has only the rule's worst window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub searched_from_ms: Option<i64>,
}

/// One failure, with SQL that finds its rows.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RuleFailure {
    /// Its result.
    #[serde(flatten)]
    pub result: RuleResult,
    /// The rule's check as it then was, if that is known.
    pub check: Option<String>,
    /// A query for the failing rows of its window and group.
    pub sql: Option<String>,
    /// A predicate for the failing rows of its group at any time, as a tail takes it.
    #[serde(rename = "where")]
    pub filter: Option<String>,
}

/// A request to preview a draft's transform on a stream's newest events.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PreviewRequest {
    /// The stream's YAML.
    pub file: crate::api::SourceFile,
}

/// One event under a stream's spec, and under a draft's.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    /// The event's row under the current spec. Null if it gives no row.
    #[schema(value_type = Option<Object>)]
    pub before: Option<Value>,
    /// Its row under the draft.
    #[schema(value_type = Option<Object>)]
    pub after: Option<Value>,
    /// Why the event would give no row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// One group of a [`RuleHistory`].
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RuleLine {
    /// The values of the rule's `by`.
    #[schema(value_type = Object)]
    pub group: Map<String, Value>,
    /// At each point: the value of the group's worst window there.
    pub values: Vec<Option<f64>>,
    /// At each point: that window's verdict.
    pub verdicts: Vec<Verdict>,
    /// At each point: that window's metric and expected range. Empty if no point has a range.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expected: Vec<Option<crate::api::Expected>>,
}

/// An alert that began to fire, or that ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AlertChange {
    /// When the alert changed.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The alert as it then was.
    #[serde(flatten)]
    pub alert: Alert,
}

/// A silence, with its stream.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StreamSilence {
    /// The stream.
    pub stream: String,
    /// The silence.
    #[serde(flatten)]
    pub silence: Silence,
}
