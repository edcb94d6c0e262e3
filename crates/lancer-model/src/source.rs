//! An external Kafka topic as the source of a stream.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::one_or_many;
use crate::spec::is_default;

/// Where a stream's events are read from, if they are not sent to Lancer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceSpec {
    /// A topic, which is read in place.
    pub kafka: KafkaSource,
}

/// A Kafka topic. Each record's value is one event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaSource {
    /// The brokers. Each is `HOST:PORT`, or several separated by commas.
    #[serde(deserialize_with = "one_or_many")]
    #[schema(value_type = crate::Names)]
    pub brokers: Vec<String>,
    /// The topic's name.
    pub topic: String,
    /// Where a new stream starts.
    #[serde(default)]
    pub start: SourceStart,
    /// The parts of each record that become columns beside its value: `key` as `_key`, and `headers` as `_headers`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub columns: BTreeSet<RecordPart>,
    /// Client settings for TLS and SASL, under Kafka's own names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: BTreeMap<String, String>,
}

/// A part of a Kafka record other than its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RecordPart {
    /// Its key.
    Key,
    /// Its headers.
    Headers,
}

/// Where in its topic a new stream starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceStart {
    /// After the records that are already in the topic.
    #[default]
    Latest,
    /// At the oldest record that the topic retains.
    Earliest,
}
