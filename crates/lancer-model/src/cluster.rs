//! Nodes, what they do, and how they are coping.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Priority;
use crate::units::serde_as_text;

/// A part of the work, which a node takes on or leaves to others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(rename_all = "snake_case")]
pub enum Role {
    /// Takes events.
    Gateway,
    /// Delivers them, and keeps the ledger.
    Collector,
    /// Checks them, and sends alerts.
    Quality,
    /// Serves the pages.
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

/// Capacity that is held for a known event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reservation {
    /// The events a second that are expected.
    pub events: u64,
    /// When they begin. Without it, now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub from: Option<Timestamp>,
    /// When they end. Without it, never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub until: Option<Timestamp>,
}

impl Reservation {
    /// Streams are moved this long ahead, so that the move is over when the event begins.
    const LEAD_MS: i64 = 300_000;

    /// The rate that is held at an instant: the highest of those that cover it.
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
    /// On some.
    Sampled,
    /// On none.
    Paused,
}

impl Degradation {
    /// Every step, in order.
    pub const ALL: [Self; 5] = [Self::None, Self::P2Sampled, Self::P2Paused, Self::P1Sampled, Self::P1Paused];

    /// What it means for streams of a priority.
    pub fn checking(self, priority: Priority) -> Checking {
        match (priority, self) {
            (Priority::P2, Self::P2Sampled) | (Priority::P1, Self::P1Sampled) => Checking::Sampled,
            (Priority::P2, Self::P2Paused | Self::P1Sampled | Self::P1Paused)
            | (Priority::P1, Self::P1Paused) => Checking::Paused,
            _ => Checking::Exact,
        }
    }
}

/// How a node's rules are coping.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
pub struct Strain {
    /// What has been cut back.
    pub degradation: Degradation,
    /// How much of the time that its rules could have, they take.
    pub busy_percent: u8,
    /// How long the oldest event that it has not checked has waited.
    pub lag_s: u64,
}

/// What a node says of itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeReport {
    /// Its name.
    pub node: String,
    /// What it does.
    pub roles: Vec<Role>,
    /// Its Lancer's version.
    pub version: String,
    /// How it is coping.
    #[serde(flatten)]
    pub strain: Strain,
    /// What is wrong with its machine, such as its clock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// One node, as the others see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeStatus {
    /// What it last said.
    #[serde(flatten)]
    pub report: NodeReport,
    /// `up`, or `gone` once its lease has run out.
    pub state: String,
}

/// Where one stream is worked on, and how far behind that is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StreamStatus {
    /// Its name.
    pub stream: String,
    /// Its priority.
    pub priority: Priority,
    /// Its class.
    pub tier: Tier,
    /// Events a second, as last measured. Null while no node reads it.
    pub rate: Option<u64>,
    /// The rate that is held for it now.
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
    /// How they are being run. Null if they are not.
    pub checking: Option<Checking>,
}

/// The whole of a cluster, or of one server.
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
    /// What an operator should mend.
    pub warnings: Vec<String>,
}
