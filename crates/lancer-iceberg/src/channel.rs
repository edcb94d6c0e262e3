//! What a stream's sink adds to a table: a mark for each channel, and a column that tells its rows from other writers'.
//!
//! Kafka Connect and Flink keep their marks only in snapshots' summaries, and find the last by walking back through the
//! history, so an expiry can take it away. Here a mark is a property of the table too, set in the same commit. A commit
//! names the snapshot that it builds on, so a stale owner must read the table again, and then sees its successor's epoch.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use lancer_files::{Batches, Locations, edited};
use lancer_model::{CHANNEL_COLUMN, SinkSpec, Stream, StreamId, resolve};
use serde::{Deserialize, Serialize};

use crate::storage::store_properties;
use crate::{Address, DataFile, Error, Metadata, RestSettings, Result, Scan, unreadable};

/// A channel's last commit to a table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The epoch of the channel's last owner. No earlier owner may commit.
    pub epoch: i64,
    /// Tells the commit from all others of the channel. 0 before the first.
    pub number: i64,
    /// The partition position (offset, event count, clock) up to which the table has the channel's events.
    pub position: (u64, u64, i64),
}

impl Mark {
    /// The name of a channel's property.
    pub fn key(stream: StreamId, sink: &str, partition: u32) -> String {
        format!("lancer.mark.{stream}.{sink}.{partition}")
    }

    /// Reads the mark stored under `key`.
    pub fn of(table: &Metadata, key: &str) -> Result<Self> {
        let decode = |text| lancer_model::stored::FIRST.decode(text).map_err(|error| unreadable(key, error));
        table.properties.get(key).map_or(Ok(Self::default()), decode)
    }

    /// Returns the table properties that store this mark.
    pub fn to_properties(self, key: &str) -> Result<BTreeMap<String, String>> {
        let text = lancer_model::stored::FIRST.encode(self).map_err(|error| unreadable(key, error))?;
        Ok(BTreeMap::from([(key.to_owned(), text)]))
    }
}

impl Address {
    /// Builds the settings from a sink of type `iceberg`.
    pub fn of_sink(locations: &Locations, stream: &Stream, sink: &str, spec: &SinkSpec) -> Result<Self> {
        let unusable = |problem| Error::Lasting(format!("cannot use the table's settings: {problem}"));
        let resolved = |setting: &String| resolve(setting, lancer_tasks::look_up).map_err(unusable);
        let all = |settings: &BTreeMap<String, String>| {
            settings
                .iter()
                .map(|(key, value)| Ok((key.clone(), resolved(value)?)))
                .collect::<Result<BTreeMap<_, _>>>()
        };
        let Some(catalog) = &spec.catalog else {
            let spec =
                SinkSpec { properties: store_properties(&spec.properties, &BTreeMap::new()), ..spec.clone() };
            let store = locations.of(stream, sink, &spec).store().cloned();
            return Ok(Self::Directory(
                store.map_err(|error| Error::Lasting(error.to_string()))?,
                all(&spec.properties)?,
            ));
        };
        Ok(Self::Rest(RestSettings {
            url: resolved(catalog)?,
            table: spec.table.clone().unwrap_or_default(),
            location: spec.url.as_ref().map(resolved).transpose()?,
            properties: all(&spec.properties)?,
            headers: all(&spec.headers)?,
            ca_cert: spec.ca_cert.as_ref().map(resolved).transpose()?.map(PathBuf::from),
        }))
    }
}

impl Scan {
    /// Like [`read`](Self::read), for the rows whose `_channel` starts with `prefix`. They have that column too.
    pub async fn read_channel(
        &self,
        file: &DataFile,
        prefix: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Batches> {
        let (batches, prefix) =
            (self.read(file, |name| name == CHANNEL_COLUMN || is_wanted(name)).await?, prefix.to_owned());
        Ok(edited(batches, move |batch| {
            match batch.column_by_name(CHANNEL_COLUMN).and_then(|all| all.as_string_opt::<i32>()) {
                Some(channels) => filter_record_batch(
                    &batch,
                    &BooleanArray::from_unary(channels, |channel| channel.starts_with(&prefix)),
                ),
                None => Ok(batch.slice(0, 0)),
            }
        }))
    }
}
