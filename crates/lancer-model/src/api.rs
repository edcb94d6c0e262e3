//! The messages of the management API. The CLI prints them as they are under `--output json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use utoipa::ToSchema;

pub use crate::findings::*;
pub use crate::report::*;
pub use crate::views::*;
use crate::{Priority, Type};

/// The body of every error response.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    /// A human-readable error message.
    pub error: String,
}

/// The response to a request that sent events.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    /// How many events are now durable.
    pub accepted: u64,
    /// For numbered events, once the stream has gained partitions: the id prefix that a producer needs to use them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub producer_prefix: Option<String>,
}

/// What a client needs to know of a server.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ServerInfo {
    /// Lancer's version.
    pub version: String,
    /// The `host:port` of LogStream, unless it is off. An unspecified host means the server's own.
    pub logstream: Option<String>,
}

impl ServerInfo {
    /// Returns the LogStream address for a client that reached the server as `host`.
    pub fn logstream_for(&self, host: &str, has_tls: bool) -> Option<String> {
        let address = self.logstream.as_ref()?;
        Some(match address.parse::<std::net::SocketAddr>() {
            // A certificate is for the name that the server is known by.
            Ok(bound) if bound.ip().is_unspecified() || has_tls => format!("{host}:{}", bound.port()),
            _ => address.clone(),
        })
    }
}

/// What a client needs to know about a stream to send files to it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Intake {
    /// The format of the stream's events.
    #[schema(value_type = Object)]
    pub format: crate::Format,
    /// The declared types, by the field names used in events.
    pub schema: BTreeMap<String, Type>,
    /// The fields that it renames.
    pub renamed: Vec<String>,
    /// The fields that it masks or drops.
    pub hidden: Vec<String>,
}

/// An agent's status report for one stream.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct AgentReport {
    /// The agent's host name.
    pub host: String,
    /// The agent's version.
    pub version: String,
    /// How many files it follows.
    pub files: u64,
    /// The bytes in those files that the agent has not read yet.
    pub unread_bytes: u64,
    /// Events that it has read and the server has not acknowledged.
    pub spooled: u64,
    /// How long the agent has had a backlog without a break, in seconds.
    pub behind_s: u64,
    /// The problems that stop the agent from reading or sending.
    pub problems: Vec<String>,
    /// The events that disappeared from its files before they were read, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<AgentLoss>,
}

/// The events that disappeared from an agent's files before it read them, over the lifetime of one spool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AgentLoss {
    /// The spool's unique id.
    pub spool: String,
    /// The number of events, estimated from their bytes.
    pub events: u64,
}

/// An agent's status, as of its last report.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AgentStatus {
    /// The stream.
    pub stream: String,
    /// `ok`, `lagging`, `failing` or `silent`.
    pub state: String,
    /// When the agent last reported.
    #[schema(value_type = String, format = DateTime)]
    pub last_seen: Timestamp,
    /// The agent's last report.
    #[serde(flatten)]
    pub report: AgentReport,
}

/// A YAML file of streams.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SourceFile {
    /// The file's name in error messages.
    pub name: String,
    /// Its contents.
    pub text: String,
}

/// Creates or changes streams: all of them, or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ApplyRequest {
    /// The streams as they should be.
    pub files: Vec<SourceFile>,
    /// The schema files that the streams' formats refer to, each named by its path as resolved from the YAML file.
    #[serde(default)]
    pub attachments: Vec<SourceFile>,
    /// Only check, and say what would change.
    #[serde(default)]
    pub dry_run: bool,
    /// In a dry run, do not try the sinks' connections.
    #[serde(default)]
    pub skip_probes: bool,
    /// Refuse with 409 unless these streams are still at these revisions. Revision 0 means that the stream must not exist.
    #[serde(default)]
    pub if_revisions: BTreeMap<String, u32>,
    /// Refuse with 409 unless these streams still have these ids. A stream that is deleted and recreated gets a new id.
    #[serde(default)]
    pub if_ids: BTreeMap<String, String>,
}

/// What `apply` did to one stream, template or receiver.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Applied {
    /// `stream`, `template` or `receiver`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// What happened to it.
    pub change: Change,
    /// The lines of its YAML that changed, as a unified diff.
    pub diff: String,
    /// For an unchanged stream: whether the comments or the layout of its YAML changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rewritten: bool,
    /// Warnings about settings that are allowed but may be mistakes.
    pub warnings: Vec<String>,
}

/// What `apply` can do to a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// It is new.
    Created,
    /// Its spec is different.
    Changed,
    /// It already matched the file.
    Unchanged,
    /// Only from `lancer apply --prune`: the stream is in none of the files.
    Absent,
    /// The stream is in none of the files, and has been deleted.
    Deleted,
}

/// One line of the list of streams.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StreamSummary {
    /// Its name.
    pub stream: String,
    /// Whom to ask about it.
    pub owner: Option<String>,
    /// Its priority.
    pub priority: Priority,
    /// The name of its format.
    pub format: String,
    /// Distinct events, as of the ledger's last commit.
    pub accepted: u64,
    /// Its sinks' names.
    pub sinks: Vec<String>,
    /// How many rules it has.
    pub rules: usize,
    /// The template that it extends.
    pub extends: Option<String>,
    /// False if its first event created it, and no file has described it since.
    pub is_from_file: bool,
}

/// One line of the list of templates.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TemplateSummary {
    /// Its name.
    pub template: String,
    /// The template that it extends.
    pub extends: Option<String>,
    /// Name patterns. A stream that is created by its first event extends this template if its name matches.
    #[serde(rename = "match")]
    pub patterns: Vec<String>,
    /// How many of the caller's streams name it in their `extends`.
    pub streams: usize,
    /// Its YAML, without its secrets.
    pub yaml: String,
}

/// One column of a stream.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ColumnInfo {
    /// Its field id in Parquet files, which never changes.
    pub id: u32,
    /// Its dotted name in files, rules and queries.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: Type,
    /// The dotted keys that lead to it in an event; null for Lancer's own columns.
    pub field: Option<String>,
    /// `declared`, `format`, `inferred` or `lancer`.
    pub source: String,
}

/// Columns to remove from a stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Removal {
    /// Their dotted names. A `*` stands for any text.
    pub columns: Vec<String>,
}

/// A stream's ledger: where its events are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Audit {
    /// The stream.
    pub stream: String,
    /// Distinct events.
    pub accepted: u64,
    /// Repeats that were dropped.
    pub duplicates: u64,
    /// Gaps in producers' sequence numbers, plus the drops that they report: a lower bound on loss before the gateway.
    pub missing: u64,
    /// Of `missing`: the events whose count is estimated from the bytes that agents could not read.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub estimated: u64,
    /// Of `accepted`: events that may be repeats, because their producer's earlier sequences had been forgotten.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unjudged: u64,
    /// What became of the `accepted` events at each sink.
    pub sinks: BTreeMap<String, SinkAudit>,
}

/// What became of a stream's events at one sink. `delivered`, `dead_lettered`, `filtered`, `pending`, `lost` and
/// `quarantined` add up to `accepted`.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
pub struct SinkAudit {
    /// In the sink.
    pub delivered: u64,
    /// Set aside, with their bytes and a reason.
    pub dead_lettered: u64,
    /// Left out by the stream's `filter` or the sink's `where`, or gone from the buffer before the sink existed.
    pub filtered: u64,
    /// In the buffer, and on their way.
    pub pending: u64,
    /// Skipped at the quota, or damaged on disk.
    pub lost: u64,
    /// Kept out by a rule with `quarantine`, and not released.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub quarantined: u64,
    /// Of `quarantined`: deleted since by `lancer quarantine discard`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub quarantine_discarded: u64,
    /// Events that were quarantined, and have been released since.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub released: u64,
    /// Of `filtered`: gone from the buffer before the sink existed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub before_start: u64,
    /// Of `delivered`: arrived after their hour's grace.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub late: u64,
    /// Of `delivered`: filed under their arrival hour because they had no plausible time.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub untimed: u64,
    /// Delivered values that did not fit their column, and are in `_extra`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub wrong_type: u64,
    /// Delivered events with text that a `parse` could not read.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unparsed: u64,
    /// Of `delivered`: deleted since by the sink's `retention`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub expired: u64,
    /// Of `delivered`: removed by `lancer erase`, from the sink or on their way to it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub erased: u64,
    /// Of `dead_lettered`: deleted since by `lancer dead-letters discard`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub discarded: u64,
    /// In addition to `delivered`: events that the sink already held when the stream was recovered from its buffer.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub inherited: u64,
    /// Whether it has been paused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// With `verify`: how many events the sink really holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<u64>,
    /// Of `verified`: events that could only be counted, because they are too new or have no recorded digest.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub counted_only: u64,
    /// With `verify`: up to 20 files and hours that differ from what was committed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damage: Vec<String>,
    /// Why the sink is not making progress, or could not be verified.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl SinkAudit {
    /// How many events the sink should hold.
    pub fn kept(&self) -> u64 {
        (self.delivered + self.inherited).saturating_sub(self.expired + self.erased)
    }
}

/// Which events to erase.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EraseRequest {
    /// A SQL predicate over the stream's columns.
    #[serde(rename = "where")]
    pub filter: String,
    /// Whether to erase the events. Otherwise they are only counted.
    #[serde(default)]
    pub confirm: bool,
}

/// What an erasure has done, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct EraseReport {
    /// How many events match.
    pub matched: u64,
    /// Whether they have been erased.
    pub erased: bool,
    /// The places that may still hold some of the events, each with the reason.
    pub unreached: Vec<String>,
}

pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Audit {
    /// Lists every way in which the ledger shows loss or does not balance. Empty if all is well.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if self.missing > 0 {
            let about = if self.estimated > 0 { "an estimated " } else { "" };
            problems.push(format!(
                "{about}{} events were dropped or lost on their way to the server",
                self.missing
            ));
        }
        for (name, sink) in &self.sinks {
            let sum = sink.delivered
                + sink.dead_lettered
                + sink.quarantined
                + sink.filtered
                + sink.pending
                + sink.lost;
            if sink.lost > 0 {
                problems.push(format!("sink {name} lost {} events", sink.lost));
            }
            if sum != self.accepted {
                problems.push(format!("sink {name} accounts for {sum} of {} events", self.accepted));
            }
            problems.extend(sink.damage.iter().map(|damage| format!("sink {name}: {damage}")));
            let kept = sink.kept();
            if let Some(held) = sink.verified.filter(|held| *held != kept) {
                let unexpired = match (sink.expired, sink.erased) {
                    (0, 0) => "",
                    (_, 0) => " and have not expired",
                    _ => " and have not expired or been erased",
                };
                problems
                    .push(format!("sink {name} holds {held} events, but {kept} were delivered{unexpired}"));
            }
        }
        problems
    }
}

/// An event that a sink set aside.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    /// The sink.
    pub sink: String,
    /// When it arrived.
    #[schema(value_type = String, format = DateTime)]
    pub received: Timestamp,
    /// Its producer.
    pub producer: String,
    /// Its sequence number.
    pub seq: u64,
    /// Why it was set aside.
    pub reason: String,
    /// Its bytes as text, with anything that is not UTF-8 replaced.
    pub event: String,
    /// Its exact bytes, if `event` is not exact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_base64: Option<String>,
}

/// The result of replaying one sink's dead letters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Replay {
    /// The sink.
    pub sink: String,
    /// How many events the sink has now delivered, or left out by its `where`.
    pub replayed: u64,
    /// How many events are still dead letters.
    pub remaining: u64,
    /// Why the sink has not retried the events yet, if it has not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The result of discarding one sink's dead letters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Discard {
    /// The sink.
    pub sink: String,
    /// How many events were deleted.
    pub discarded: u64,
}

/// Whether an hour's events are all in a stream's sinks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HourState {
    /// Whether the hour is complete.
    pub complete: bool,
    /// What an incomplete hour is waiting for.
    pub waiting_for: Option<String>,
}

/// A read-only SQL query.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct QueryRequest {
    /// One `SELECT`, in which each stream is a table; or `SHOW TABLES`, or `DESCRIBE STREAM`.
    pub sql: String,
    /// Whether the response has a `types` line after the `columns` line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub types: bool,
}

impl QueryRequest {
    /// Creates a request that asks for no types.
    pub fn of(sql: String) -> Self {
        Self { sql, types: false }
    }
}

/// A search of some streams. Each row of its answer has a `stream`, a `distance` from the event that matched, and an `event`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SearchRequest {
    /// Words, "phrases", `field:value`, comparisons, `-not` and `or`.
    pub query: String,
    /// The streams to search. In a name, `*` matches any text. By default, all that the token may read.
    pub streams: Vec<String>,
    /// The earliest `_time`.
    #[schema(value_type = Option<String>)]
    pub since: Option<jiff::Timestamp>,
    /// The end of the `_time` range, exclusive.
    #[schema(value_type = Option<String>)]
    pub until: Option<jiff::Timestamp>,
    /// How many events to return before and after each match.
    pub context: u32,
    /// The most events to find; 1,000 by default.
    pub limit: Option<usize>,
    /// Whether to keep returning events as they arrive.
    pub follow: bool,
    /// A summary to return in place of the events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<SearchSummary>,
}

/// A summary of the events that a search finds.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum SearchSummary {
    /// A row of `start` and `count` for each step from `since` to `until`, which must both be given.
    Histogram {
        /// The length of a step. There can be at most 2,000 steps.
        step_ms: u64,
    },
    /// A row of `pattern`, `count`, `first`, `last`, `trend` and `example` for each template of their messages.
    Patterns {
        /// The field with the message. By default it is `message`, `msg`, `body`, `log` or `text`.
        #[serde(default)]
        field: Option<String>,
    },
}

/// One line of the NDJSON that answers a query, a search or a tail.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RowsLine {
    /// The names of the values in the rows that follow.
    Columns(Vec<String>),
    /// The columns' types, if the request asks for them.
    Types(Vec<String>),
    /// One row.
    #[schema(value_type = Vec<Object>)]
    Row(Vec<Box<serde_json::value::RawValue>>),
    /// A warning about the rows.
    Warning(String),
    /// The last line of an answer that failed.
    Error(String),
    /// The last line of a complete response, with its number of rows.
    Done(u64),
}
