//! Sorting rows into directories and hidden files. Rows wait in memory until there are enough for a row group.

use std::collections::BTreeMap;
use std::io;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use lancer_catalog::DataFile;
use lancer_decode::Rows;
use lancer_files::{Draft, ROW_GROUP_ROWS};
use lancer_model::{Counts, FileFormat, Schema, SinkSpec, partition_name};
use lancer_tasks::Failpoints;

use super::Location;
use super::encode::OpenFile;
use super::hours::{Calendar, Hour};
use super::names::{Namer, check_for_hive, push_partition};
use crate::budget::Share;
use crate::identity::Identity;
use crate::sink::{Refusal, Variety};
use crate::{Collector, Result, cells};

/// A backfill may touch thousands of hours, and each open file takes a descriptor. The second is with `partition_by`.
const MAX_OPEN_FILES: [usize; 2] = [8, 256];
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
    /// Each is a batch, with the rows of it that belong there unless all do.
    waiting: BTreeMap<Directory, Vec<(RecordBatch, Option<UInt32Array>)>>,
    waiting_rows: usize,
    schema: Option<SchemaRef>,
    open: BTreeMap<Directory, OpenFile>,
    finished: Vec<(Hour, DataFile, Draft)>,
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
            waiting: BTreeMap::new(),
            waiting_rows: 0,
            schema: None,
            open: BTreeMap::new(),
            finished: Vec::new(),
            uncommitted_bytes: 0,
        }
    }

    pub(super) fn write(
        &mut self,
        rows: Rows,
        schema: &Schema,
        refusals: &mut Vec<Refusal>,
    ) -> Result<Counts> {
        if self.schema.replace(rows.batch.schema()).is_some_and(|old| old != rows.batch.schema()) {
            self.write_waiting(0)?;
        }
        if lancer_model::clock::is_future(self.floor_ms) {
            self.floor_ms = lancer_model::now_ms();
        }
        let (hours, counts) = self.calendar.file(&rows, self.floor_ms);
        let mut bytes = rows.batch.get_array_memory_size();
        for (directory, indices) in self.sort(&rows.batch, schema, &hours, refusals) {
            bytes += indices.as_ref().map_or(0, |indices| 4 * indices.len() + 512);
            self.waiting.entry(directory).or_default().push((rows.batch.clone(), indices));
        }
        self.waiting_rows += rows.batch.num_rows();
        if !self.memory.grow(bytes)
            || self.waiting_rows >= ROW_GROUP_ROWS
            || self.memory.bytes() >= ROW_GROUP_BYTES
        {
            self.write_waiting(MAX_OPEN_FILES[usize::from(!self.partition_by.is_empty())])?;
        }
        Ok(counts)
    }

    /// The directories that rows go to, each with its rows unless it has them all.
    fn sort(
        &mut self,
        batch: &RecordBatch,
        schema: &Schema,
        hours: &[Hour],
        refusals: &mut Vec<Refusal>,
    ) -> Vec<(Directory, Option<UInt32Array>)> {
        if self.partition_by.is_empty() && hours.iter().all(|hour| *hour == hours[0]) {
            return hours.first().map(|hour| ((*hour, String::new()), None)).into_iter().collect();
        }
        let (columns, identity) = (cells::columns(batch, schema), Identity::of(batch));
        let levels: Vec<_> = self
            .partition_by
            .iter()
            .map(|field| (partition_name(field), cells::find(&columns, field)))
            .collect();
        let (mut sorted, arrivals) =
            (BTreeMap::<Directory, Vec<u32>>::new(), cells::micros(batch, "_received"));
        for (row, hour) in hours.iter().enumerate() {
            let mut below = String::new();
            let named = levels.iter().try_for_each(|(key, column)| {
                push_partition(&mut below, key, column.and_then(|column| column.text(row)).as_deref())
            });
            let named = named.and_then(|()| if self.has_hive { check_for_hive(&below) } else { Ok(()) });
            match named.and_then(|()| self.variety.admit(&below, arrivals[row] / 1000)) {
                Ok(()) => sorted.entry((*hour, below)).or_default().push(row as u32),
                Err(reason) => refusals.push((identity(row), reason)),
            }
        }
        sorted.into_iter().map(|(directory, rows)| (directory, Some(rows.into()))).collect()
    }

    /// Writes a row group for each directory that has rows, and leaves at most `keep_open` files open.
    pub(super) fn write_waiting(&mut self, keep_open: usize) -> Result<()> {
        while let Some((directory, parts)) = self.waiting.pop_first() {
            let select = |(batch, rows): (RecordBatch, Option<UInt32Array>)| {
                rows.map_or(Ok(batch.clone()), |rows| {
                    take_record_batch(&batch, &rows).map_err(io::Error::other)
                })
            };
            let batches = parts
                .into_iter()
                .map(select)
                .collect::<io::Result<Vec<_>>>()
                .map_err(self.location.failing("write to"))?;
            let mut file = match self.open.remove(&directory) {
                Some(file) => file,
                None => {
                    let path = format!(
                        "{}{}/{}",
                        self.calendar.directory(directory.0),
                        directory.1,
                        self.namer.next(self.format)
                    );
                    OpenFile::create(&self.location, path, self.format, &batches[0])?
                }
            };
            self.uncommitted_bytes += file.write(&batches).map_err(self.location.failing("write to"))?;
            self.open.insert(directory, file);
            self.failpoints.reach("files.written");
            self.finish_files(keep_open)?;
        }
        self.waiting_rows = 0;
        self.memory.release();
        self.finish_files(keep_open)
    }

    /// Finishes the files of the earliest directories that have no rows waiting.
    fn finish_files(&mut self, keep_open: usize) -> Result<()> {
        let idle: Vec<_> =
            self.open.keys().filter(|directory| !self.waiting.contains_key(*directory)).cloned().collect();
        for directory in &idle[..idle.len().saturating_sub(keep_open)] {
            if let Some(file) = self.open.remove(directory) {
                let (listing, draft) = file.finish().map_err(self.location.failing("write to"))?;
                self.finished.push((directory.0, listing, draft));
            }
        }
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        self.uncommitted_bytes >= COMMIT_BYTES || self.finished.len() >= COMMIT_FILES
    }

    pub(super) fn take_finished(&mut self) -> Vec<(Hour, DataFile, Draft)> {
        self.uncommitted_bytes = 0;
        std::mem::take(&mut self.finished)
    }
}
