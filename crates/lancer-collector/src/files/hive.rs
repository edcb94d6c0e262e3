//! Keeping a sink's Hive table in step with its files.

use std::collections::BTreeSet;
use std::io;

use arrow::datatypes::SchemaRef;
use lancer_decode::{Projection, arrow_schema};
use lancer_hive::{Address, Layout, MAX_PARTITION_NAME_BYTES, Table};
use lancer_model::{HiveSpec, SinkSpec, Stream};

use super::Location;
use super::names::{directory_of, partition_keys, partition_values};
use crate::{Error, Result, resolved};

/// The most directories to remember. Past this, the set is cleared.
const MAX_KNOWN: usize = 10_000;

pub(super) struct Registrar {
    spec: HiveSpec,
    partition_keys: Vec<String>,
    /// What the table is known to have, so that most commits need no call.
    schema: Option<SchemaRef>,
    directories: BTreeSet<String>,
}

impl Registrar {
    pub(super) fn new(spec: &SinkSpec) -> Option<Self> {
        Some(Self {
            spec: spec.hive.clone()?,
            partition_keys: partition_keys(spec),
            schema: None,
            directories: BTreeSet::new(),
        })
    }

    fn failed(&self, cause: io::Error) -> Error {
        let message =
            format!("cannot update the Hive table {} at {}: {cause}", self.spec.table, self.spec.metastore);
        if cause.kind() == io::ErrorKind::InvalidInput {
            Error::Stopped(message)
        } else {
            Error::Sink(message)
        }
    }

    /// Returns a directory's partition values. `None` for files from before a change of `partition_by`, and for files older
    /// than the table whose directory name is too long for Hive.
    fn values_of(&self, directory: &str) -> Option<Vec<String>> {
        if directory.len() > MAX_PARTITION_NAME_BYTES {
            tracing::warn!(
                "the Hive table {} gets no partition for {directory}: the name is too long for Hive",
                self.spec.table
            );
            return None;
        }
        let keys = directory.split('/').map(|level| level.split_once('=').unwrap_or_default().0);
        keys.eq(&self.partition_keys).then(|| partition_values(directory))
    }

    async fn table(&self) -> io::Result<Table> {
        let address =
            resolved(&self.spec.metastore).and_then(|metastore| Address::new(&metastore, &self.spec.table));
        address.map_err(|problem| io::Error::new(io::ErrorKind::InvalidInput, problem))?.open().await
    }

    pub(super) async fn probe(&self, location: &Location) -> Result<()> {
        let layout = Layout { location: &location.store()?.uri(), partition_keys: &self.partition_keys };
        self.table().await.and_then(|table| table.check(layout)).map_err(|cause| self.failed(cause))
    }

    /// Updates the table's columns to match the stream, and adds these files' directories as partitions.
    pub(super) async fn register(
        &mut self,
        location: &Location,
        stream: &Stream,
        paths: &[String],
    ) -> Result<()> {
        let (schema, uri) = (arrow_schema(&stream.schema, &Projection::All), location.store()?.uri());
        let new: BTreeSet<_> = paths
            .iter()
            .map(|path| directory_of(path))
            .filter(|directory| !self.directories.contains(*directory))
            .collect();
        if new.is_empty() && self.schema.as_ref() == Some(&schema) {
            return Ok(());
        }
        let partitions: Vec<_> = new
            .into_iter()
            .filter_map(|directory| Some((self.values_of(directory)?, directory.to_owned())))
            .collect();
        let register = async {
            let mut table = self.table().await?;
            table.ensure(Layout { location: &uri, partition_keys: &self.partition_keys }, &schema).await?;
            table.add_partitions(&partitions).await
        };
        register.await.map_err(|cause| self.failed(cause))?;
        if self.directories.len() > MAX_KNOWN {
            self.directories.clear();
        }
        self.directories.extend(partitions.into_iter().map(|(_, directory)| directory));
        self.schema = Some(schema);
        Ok(())
    }

    pub(super) async fn forget(&mut self, directories: &BTreeSet<String>) -> Result<()> {
        self.directories.retain(|known| !directories.contains(known));
        let all: Vec<_> = directories.iter().filter_map(|directory| self.values_of(directory)).collect();
        let forget = async {
            let mut table = self.table().await?;
            for values in &all {
                table.drop_partition(values).await?;
            }
            Ok(())
        };
        forget.await.map_err(|cause| self.failed(cause))
    }
}
