//! Nodes, what they do, and how they are coping.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Priority;
use crate::units::serde_as_text;

/// A kind of work that a node can be given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(rename_all = "snake_case")]
pub enum Role {
    /// Accepts events.
    Gateway,
    /// Delivers events, and keeps the ledger.
    Collector,
    /// Checks events, and sends alerts.
    Quality,
    /// Serves the web console.
    Console,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 4] = [Self::Gateway, Self::Collector, Self::Quality, Self::Console];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["gateway", "collector", "quality", "console"][*self as usize])
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|role| role.to_string().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| format!("`{name}` is not a role: use gateway, collector, quality or console"))
    }
}

serde_as_text!(Role);

/// A stream's class, by its rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// It shares a worker.
    #[default]
    Small,
    /// It shares workers, a partition at a time.
    Medium,
    /// It has workers of its own.
    Large,
}

/// Capacity that is reserved for an expected peak in traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reservation {
    /// The expected rate, in events a second.
    pub events: u64,
    /// When the reservation starts. By default, now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub from: Option<Timestamp>,
    /// When the reservation ends. By default, never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub until: Option<Timestamp>,
}

impl Reservation {
    /// Streams are moved this long ahead, so that the move is over when the peak begins.
    const LEAD_MS: i64 = 300_000;

    /// Returns the reserved rate at an instant: the highest among the reservations that cover it.
    pub fn held(all: &[Self], now_ms: i64) -> u64 {
        let covers = |one: &&Self| {
            one.from.is_none_or(|from| from.as_millisecond() - Self::LEAD_MS <= now_ms)
                && one.until.is_none_or(|until| now_ms < until.as_millisecond())
        };
        all.iter().filter(covers).map(|one| one.events).max().unwrap_or(0)
    }
}

/// How far an overloaded worker has cut back. Each step includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Degradation {
    #[default]
    None,
    P2Sampled,
    P2Paused,
    P1Sampled,
    P1Paused,
}

/// How a stream's rules are being run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Checking {
    /// On every event.
    #[default]
    Exact,
    /// On a sample of the events.
    Sampled,
    /// On no events.
    Paused,
}

impl Degradation {
    /// Every step, in order.
    pub const ALL: [Self; 5] = [Self::None, Self::P2Sampled, Self::P2Paused, Self::P1Sampled, Self::P1Paused];

    /// Returns how this step affects the rules of streams with a given priority.
    pub fn checking(self, priority: Priority) -> Checking {
        match (priority, self) {
            (Priority::P2, Self::P2Sampled) | (Priority::P1, Self::P1Sampled) => Checking::Sampled,
            (Priority::P2, Self::P2Paused | Self::P1Sampled | Self::P1Paused)
            | (Priority::P1, Self::P1Paused) => Checking::Paused,
            _ => Checking::Exact,
        }
    }
}

/// The load of a node's rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
pub struct Strain {
    /// What has been cut back.
    pub degradation: Degradation,
    /// The percentage of their available time that the node's rules use.
    pub busy_percent: u8,
    /// How long the oldest unchecked event has waited.
    pub lag_s: u64,
}

/// A node's report of its own status.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeReport {
    /// Its name.
    pub node: String,
    /// Its roles.
    pub roles: Vec<Role>,
    /// Its version of Lancer.
    pub version: String,
    /// The load of its rules.
    #[serde(flatten)]
    pub strain: Strain,
    /// What is wrong with its machine, such as its clock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// One node, as the others see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeStatus {
    /// Its last report.
    #[serde(flatten)]
    pub report: NodeReport,
    /// `up`, or `gone` once its lease has run out.
    pub state: String,
}

/// Which nodes process a stream, and how far behind they are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StreamStatus {
    /// Its name.
    pub stream: String,
    /// Its priority.
    pub priority: Priority,
    /// Its tier, which depends on its rate.
    pub tier: Tier,
    /// Events a second, as last measured. Null while no node reads it.
    pub rate: Option<u64>,
    /// The rate that is reserved for it now.
    pub reserved: u64,
    /// The nodes that deliver it.
    pub collectors: Vec<String>,
    /// The nodes that check it.
    pub workers: Vec<String>,
    /// Events that its slowest sink has not committed. Null while no collector counts them.
    pub sink_lag: Option<u64>,
    /// Its sinks that are paused.
    #[serde(default)]
    pub paused: Vec<String>,
    /// Events that its rules have not committed. Null while no worker has it.
    pub rule_lag: Option<u64>,
    /// How its rules are being run. Null if they are not running.
    pub checking: Option<Checking>,
}

/// The status of a cluster, or of a single server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The nodes, oldest first.
    pub nodes: Vec<NodeStatus>,
    /// The streams, by name.
    pub streams: Vec<StreamStatus>,
    /// The InfluxDB servers, if there are any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub influx: Vec<crate::influx::BackendStatus>,
    /// The roles that are needed, and that no live node has.
    #[serde(default)]
    pub missing_roles: Vec<Role>,
    /// Problems that an operator should fix.
    pub warnings: Vec<String>,
}
