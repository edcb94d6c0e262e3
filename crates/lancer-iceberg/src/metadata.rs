//! A table's metadata, and the changes to it that the REST protocol can express.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Error, Result, Schema, Spec, unreadable};

pub(crate) const MAIN: &str = "main";
/// Partition fields have ids above this.
const NO_PARTITION_ID: i32 = 999;

/// A table as of one commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub(crate) format_version: u32,
    pub(crate) table_uuid: String,
    pub(crate) location: String,
    #[serde(default)]
    pub(crate) last_sequence_number: i64,
    pub(crate) last_updated_ms: i64,
    pub(crate) last_column_id: i32,
    pub(crate) current_schema_id: i32,
    pub(crate) schemas: Vec<Schema>,
    pub(crate) default_spec_id: i32,
    pub(crate) partition_specs: Vec<Spec>,
    pub(crate) last_partition_id: i32,
    /// Settings, and whatever writers keep there.
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
    /// The id of the current snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub(crate) refs: BTreeMap<String, Reference>,
    #[serde(default)]
    pub(crate) snapshots: Vec<Snapshot>,
    #[serde(default)]
    pub(crate) snapshot_log: Vec<Logged>,
    /// Sort orders, and whatever else another writer has added.
    #[serde(flatten)]
    pub(crate) rest: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Reference {
    pub(crate) snapshot_id: i64,
    /// Its `type`, and how long it and its snapshots are kept.
    #[serde(flatten)]
    pub(crate) rest: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    pub(crate) snapshot_id: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub(crate) sequence_number: i64,
    pub(crate) timestamp_ms: i64,
    pub(crate) manifest_list: String,
    #[serde(default)]
    pub(crate) summary: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) schema_id: Option<i32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Logged {
    snapshot_id: i64,
    timestamp_ms: i64,
}

/// A precondition of a commit. Each describes the metadata that the commit was planned on.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all_fields = "kebab-case")]
pub(crate) enum Requirement {
    #[serde(rename = "assert-table-uuid")]
    Uuid { uuid: String },
    #[serde(rename = "assert-ref-snapshot-id")]
    Branch { r#ref: &'static str, snapshot_id: Option<i64> },
    #[serde(rename = "assert-current-schema-id")]
    Schema { current_schema_id: i32 },
    #[serde(rename = "assert-last-assigned-field-id")]
    FieldIds { last_assigned_field_id: i32 },
    #[serde(rename = "assert-last-assigned-partition-id")]
    PartitionIds { last_assigned_partition_id: i32 },
    #[serde(rename = "assert-default-spec-id")]
    Spec { default_spec_id: i32 },
}

#[derive(Debug, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub(crate) enum Update {
    AddSchema {
        schema: Schema,
        last_column_id: i32,
    },
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSpec {
        spec: Spec,
    },
    SetDefaultSpec {
        spec_id: i32,
    },
    AddSnapshot {
        snapshot: Snapshot,
    },
    SetSnapshotRef {
        ref_name: &'static str,
        #[serde(flatten)]
        reference: Reference,
    },
    RemoveSnapshots {
        snapshot_ids: Vec<i64>,
    },
    SetProperties {
        updates: BTreeMap<String, String>,
    },
    SetLocation {
        location: String,
    },
}

impl Metadata {
    pub(crate) fn new(
        location: String,
        schema: Schema,
        last_column_id: i32,
        properties: BTreeMap<String, String>,
    ) -> Self {
        let uuid = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        let unsorted =
            [("default-sort-order-id", json!(0)), ("sort-orders", json!([{"order-id": 0, "fields": []}]))];
        Self {
            format_version: 2,
            table_uuid: uuid.to_string(),
            location,
            last_sequence_number: 0,
            last_updated_ms: lancer_model::now_ms(),
            last_column_id,
            current_schema_id: schema.schema_id,
            schemas: vec![schema],
            default_spec_id: 0,
            partition_specs: vec![Spec::default()],
            last_partition_id: NO_PARTITION_ID,
            properties,
            current_snapshot_id: None,
            refs: BTreeMap::new(),
            snapshots: Vec::new(),
            snapshot_log: Vec::new(),
            rest: unsorted.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        }
    }

    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        let other_version = |version| {
            Error::Lasting(format!(
                "the table has format version {version}, and Lancer supports only version 2"
            ))
        };
        match serde_json::from_slice::<Self>(json) {
            Ok(table) if table.format_version != 2 => Err(other_version(table.format_version.into())),
            Ok(table) if table.schemas.iter().any(|schema| schema.schema_id == table.current_schema_id) => {
                Ok(table)
            }
            Ok(_) => Err(unreadable("metadata", "it lacks its current schema")),
            Err(error) => {
                let version = serde_json::from_slice::<Value>(json)
                    .ok()
                    .and_then(|table| table["format-version"].as_u64());
                Err(version
                    .filter(|version| *version != 2)
                    .map_or_else(|| unreadable("metadata", error), other_version))
            }
        }
    }

    /// Its columns now.
    pub fn schema(&self) -> &Schema {
        let current = self.schemas.iter().find(|schema| schema.schema_id == self.current_schema_id);
        current.expect("parsing checks that the current schema exists")
    }

    /// The directory of its files.
    pub fn location(&self) -> &str {
        self.location.trim_end_matches('/')
    }

    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|snapshot| Some(snapshot.snapshot_id) == self.current_snapshot_id)
    }

    pub(crate) fn spec(&self, id: i32) -> Result<&Spec> {
        let spec = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        spec.ok_or_else(|| unreadable("metadata", format_args!("it lacks the partition spec {id}")))
    }

    /// The metadata after some updates, for a table that has no catalog to make them.
    pub(crate) fn updated(&self, updates: Vec<Update>) -> Self {
        let mut next = self.clone();
        next.last_updated_ms = next.last_updated_ms.max(lancer_model::now_ms());
        for update in updates {
            match update {
                Update::AddSchema { schema, last_column_id } => {
                    next.last_column_id = last_column_id;
                    next.schemas.push(schema);
                }
                Update::SetCurrentSchema { .. } => {
                    next.current_schema_id = next.schemas[next.schemas.len() - 1].schema_id
                }
                Update::AddSpec { spec } => {
                    next.last_partition_id =
                        spec.fields.iter().map(|field| field.field_id).fold(next.last_partition_id, i32::max);
                    next.partition_specs.push(spec);
                }
                Update::SetDefaultSpec { spec_id } => next.default_spec_id = spec_id,
                Update::AddSnapshot { snapshot } => {
                    next.last_sequence_number = snapshot.sequence_number;
                    next.last_updated_ms = next.last_updated_ms.max(snapshot.timestamp_ms);
                    next.snapshot_log.push(Logged {
                        snapshot_id: snapshot.snapshot_id,
                        timestamp_ms: snapshot.timestamp_ms,
                    });
                    next.snapshots.push(snapshot);
                }
                Update::SetSnapshotRef { ref_name, reference } => {
                    next.current_snapshot_id = Some(reference.snapshot_id);
                    next.refs.insert(ref_name.to_owned(), reference);
                }
                Update::RemoveSnapshots { snapshot_ids } => {
                    let gone = BTreeSet::from_iter(snapshot_ids);
                    next.snapshots.retain(|snapshot| !gone.contains(&snapshot.snapshot_id));
                    // With a gap in the log, a time-travel query for that time would get an older snapshot.
                    let last_gone =
                        next.snapshot_log.iter().rposition(|entry| gone.contains(&entry.snapshot_id));
                    next.snapshot_log.drain(..last_gone.map_or(0, |at| at + 1));
                }
                Update::SetProperties { updates } => next.properties.extend(updates),
                Update::SetLocation { location } => next.location = location,
            }
        }
        let used = BTreeSet::from_iter(
            next.snapshots.iter().filter_map(|snapshot| snapshot.schema_id).chain([next.current_schema_id]),
        );
        next.schemas.retain(|schema| used.contains(&schema.schema_id));
        next
    }
}
