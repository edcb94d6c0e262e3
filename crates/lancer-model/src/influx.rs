//! The API types for InfluxDB's status, when InfluxDB is used.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where a rule's aggregates are computed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RulePath {
    /// In InfluxDB, by a continuous query over the full table.
    Table,
    /// In Lancer, for this reason.
    Streaming(String),
}

impl fmt::Display for RulePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table => f.write_str("table: a continuous query in InfluxDB"),
            Self::Streaming(why) => write!(f, "streaming: {why}"),
        }
    }
}

/// Whether an InfluxDB server can be queried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BackendState {
    /// It does not answer.
    #[default]
    Down,
    /// It answers, and is receiving the writes that it missed.
    CatchingUp,
    /// It is up to date.
    Up,
}

/// The status of one InfluxDB server. Figures that the server does not report are absent.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
pub struct BackendStatus {
    /// Its host and port.
    pub backend: String,
    /// Whether it can be queried.
    pub state: BackendState,
    /// Points written a second.
    pub points_per_s: Option<f64>,
    /// Queries answered a second.
    pub queries_per_s: Option<f64>,
    /// The number of series in all its databases.
    pub series: Option<u64>,
    /// The size of its heap.
    pub memory_bytes: Option<u64>,
    /// The writes and statements that the proxy holds for it.
    pub backlog: u64,
    /// How long the oldest item in the backlog has waited.
    pub backlog_s: u64,
    /// The total of points and statements that it has permanently refused.
    pub refused: u64,
    /// The bytes of line protocol that it has been given since the proxy started.
    pub plain_bytes: u64,
    /// The size of that data as it was sent.
    pub sent_bytes: u64,
}

impl BackendStatus {
    /// Its figures for Prometheus, each with its name and its help.
    pub fn metrics(&self) -> impl Iterator<Item = (&'static str, &'static str, f64)> {
        let count = |count: u64| Some(count as f64);
        let all = [
            ("influx_up", "1 while the backend answers.", count((self.state != BackendState::Down).into())),
            (
                "influx_caught_up",
                "1 while the backend may answer queries.",
                count((self.state == BackendState::Up).into()),
            ),
            ("influx_points_per_second", "Points that the backend takes each second.", self.points_per_s),
            (
                "influx_queries_per_second",
                "Queries that the backend answers each second.",
                self.queries_per_s,
            ),
            ("influx_series", "The backend's series.", self.series.and_then(count)),
            ("influx_memory_bytes", "The backend's heap.", self.memory_bytes.and_then(count)),
            (
                "influx_backlog",
                "Writes and statements that the proxy holds for the backend.",
                count(self.backlog),
            ),
            ("influx_backlog_seconds", "The age of the oldest entry in the backlog.", count(self.backlog_s)),
            (
                "influx_refused_total",
                "Points and statements that the backend refused for good.",
                count(self.refused),
            ),
            (
                "influx_plain_bytes_total",
                "Line protocol sent to the backend, uncompressed.",
                count(self.plain_bytes),
            ),
            (
                "influx_sent_bytes_total",
                "Line protocol sent to the backend, as sent.",
                count(self.sent_bytes),
            ),
        ];
        all.into_iter().filter_map(|(name, help, value)| Some((name, help, value?)))
    }
}
