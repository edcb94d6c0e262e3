//! Sorting rows into directories and hidden files. Rows wait in memory until there are enough for a row group.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lancer_catalog::DataFile;
use lancer_decode::{Rows, stored_schema};
use lancer_files::{Draft, ROW_GROUP_ROWS};
use lancer_model::{Counts, FileFormat, Schema, SinkSpec, partition_name};
use lancer_tasks::Failpoints;

use super::encode::{Group, OpenFile, sync_together};
use super::hours::{Calendar, Hour};
use super::names::{Namer, check_for_hive, push_partition};
use super::waiting::Waiting;
use super::{AT_ONCE, Location};
use crate::budget::Share;
use crate::identity::Identity;
use crate::sink::{Refusal, Variety};
use crate::{Collector, Result, cells};

/// A backfill may touch thousands of hours, and each open file takes a descriptor. The second is with `partition_by`.
const MAX_OPEN_FILES: [usize; 2] = [8, 256];
/// The footers of open files have at most so many entries, of about 500 bytes each.
const MAX_OPEN_CHUNKS: usize = 50_000;
const ROW_GROUP_BYTES: usize = 32 << 20;
/// A commit is made early once it has this much.
const COMMIT_BYTES: u64 = 256 << 20;
const COMMIT_FILES: usize = 1000;

/// An hour, and the path below its directory.
type Directory = (Hour, String);

pub(super) struct Writer {
    pub(super) namer: Namer,
    /// No row is filed as having arrived before this.
    pub(super) floor_ms: i64,
    location: Location,
    calendar: Calendar,
    format: FileFormat,
    partition_by: Vec<String>,
    has_hive: bool,
    variety: Variety,
    failpoints: Failpoints,
    memory: Share,
    waiting: Waiting,
    groups: BTreeMap<Directory, Group>,
    /// The stream's schema when the last rows were decoded, and how files have it.
    schema: (Schema, SchemaRef),
    open: BTreeMap<Directory, OpenFile>,
    finished: Vec<(Hour, DataFile, Draft)>,
    /// The last of those.
    unsynced: Vec<File>,
    uncommitted_bytes: u64,
}

impl Writer {
    pub(super) fn new(
        collector: &Collector,
        spec: &SinkSpec,
        location: Location,
        calendar: Calendar,
        namer: Namer,
    ) -> Self {
        Self {
            namer,
            floor_ms: 0,
            location,
            calendar,
            format: spec.format,
            partition_by: spec.partition_by.clone(),
            has_hive: spec.hive.is_some(),
            variety: Variety::default(),
            failpoints: collector.failpoints.clone(),
            memory: collector.budget.share(),
            waiting: Waiting::default(),
            groups: BTreeMap::new(),
            schema: (Schema::default(), stored_schema(&Schema::default())),
            open: BTreeMap::new(),
            finished: Vec::new(),
            unsynced: Vec::new(),
            uncommitted_bytes: 0,
        }
    }

    pub(super) fn write(
        &mut self,
        rows: Rows,
        schema: &Schema,
        refusals: &mut Vec<Refusal>,
    ) -> Result<Counts> {
        if self.schema.0 != *schema {
            let stored = stored_schema(schema);
            if stored != self.schema.1 {
                self.write_waiting(0)?;
            }
            self.schema = (schema.clone(), stored);
        }
        if lancer_model::clock::is_future(self.floor_ms) {
            self.floor_ms = lancer_model::now_ms();
        }
        let (hours, counts) = self.calendar.file(&rows, self.floor_ms);
        self.sort(&rows.batch, schema, &hours, refusals);
        let bytes = self
            .waiting
            .add(&rows.batch)
            .map_err(io::Error::other)
            .map_err(self.location.failing("write to"))?;
        if !self.memory.grow(bytes + 4 * hours.len())
            || self.waiting.rows >= ROW_GROUP_ROWS
            || self.groups.len() >= COMMIT_FILES
            || self.memory.bytes() >= ROW_GROUP_BYTES
        {
            self.write_waiting(MAX_OPEN_FILES[usize::from(!self.partition_by.is_empty())])?;
        }
        Ok(counts)
    }

    /// Adds the rows that are about to wait to the groups of their directories.
    fn sort(&mut self, batch: &RecordBatch, schema: &Schema, hours: &[Hour], refusals: &mut Vec<Refusal>) {
        if self.partition_by.is_empty() {
            let mut row = 0;
            for same in hours.chunk_by(Hour::eq) {
                self.groups.entry((same[0], String::new())).or_default().add(
                    batch,
                    self.waiting.rows,
                    row..row + same.len(),
                );
                row += same.len();
            }
            return;
        }
        let (columns, identity) = (cells::columns(batch, schema), Identity::of(batch));
        let levels: Vec<_> = self
            .partition_by
            .iter()
            .map(|field| (partition_name(field), cells::find(&columns, field)))
            .collect();
        let (mut sorted, arrivals) =
            (BTreeMap::<Directory, Vec<usize>>::new(), cells::micros(batch, "_received"));
        for (row, hour) in hours.iter().enumerate() {
            let mut below = String::new();
            let named = levels.iter().try_for_each(|(key, column)| {
                push_partition(&mut below, key, column.and_then(|column| column.text(row)).as_deref())
            });
            let named = named.and_then(|()| if self.has_hive { check_for_hive(&below) } else { Ok(()) });
            match named.and_then(|()| self.variety.admit(&below, arrivals[row] / 1000)) {
                Ok(()) => sorted.entry((*hour, below)).or_default().push(row),
                Err(reason) => refusals.push((identity(row), reason)),
            }
        }
        for (directory, rows) in sorted {
            self.groups.entry(directory).or_default().add(batch, self.waiting.rows, rows.into_iter());
        }
    }

    /// Writes a row group for each directory that has rows, and leaves at most `keep_open` files open.
    pub(super) fn write_waiting(&mut self, keep_open: usize) -> Result<()> {
        self.waiting.close().map_err(io::Error::other).map_err(self.location.failing("write to"))?;
        let waiting = Arc::new(std::mem::take(&mut self.waiting));
        while let Some((directory, group)) = self.groups.pop_first() {
            let mut file = match self.open.remove(&directory) {
                Some(file) => file,
                None => {
                    let path = format!(
                        "{}{}/{}",
                        self.calendar.directory(directory.0),
                        directory.1,
                        self.namer.next(self.format)
                    );
                    OpenFile::create(&self.location, path, self.format, self.schema.1.clone())?
                }
            };
            self.uncommitted_bytes +=
                file.write(&waiting, group).map_err(self.location.failing("write to"))?;
            self.failpoints.reach("files.written");
            if self.open.values().chain([&file]).map(OpenFile::chunks).sum::<usize>() > MAX_OPEN_CHUNKS {
                self.finish_file(directory.0, file)?;
            } else {
                self.open.insert(directory, file);
            }
            self.finish_files(keep_open)?;
        }
        self.memory.release();
        self.finish_files(keep_open)?;
        self.sync()
    }

    /// Finishes the files of the earliest directories that have no rows waiting.
    fn finish_files(&mut self, keep_open: usize) -> Result<()> {
        let idle: Vec<_> =
            self.open.keys().filter(|directory| !self.groups.contains_key(*directory)).cloned().collect();
        for directory in &idle[..idle.len().saturating_sub(keep_open)] {
            if let Some(file) = self.open.remove(directory) {
                self.finish_file(directory.0, file)?;
            }
        }
        Ok(())
    }

    fn finish_file(&mut self, hour: Hour, file: OpenFile) -> Result<()> {
        let (listing, draft, file) = file.end().map_err(self.location.failing("write to"))?;
        self.finished.push((hour, listing, draft));
        self.unsynced.push(file);
        if self.unsynced.len() >= AT_ONCE { self.sync() } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<()> {
        Ok(sync_together(&std::mem::take(&mut self.unsynced)).map_err(self.location.failing("write to"))?)
    }

    pub(super) fn is_full(&self) -> bool {
        self.uncommitted_bytes >= COMMIT_BYTES || self.finished.len() >= COMMIT_FILES
    }

    pub(super) fn take_finished(&mut self) -> Vec<(Hour, DataFile, Draft)> {
        self.uncommitted_bytes = 0;
        std::mem::take(&mut self.finished)
    }
}
