//! Sorting rows into directories and hidden files. Rows wait in memory until there are enough for a row group.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lancer_catalog::DataFile;
use lancer_decode::Rows;
use lancer_files::{Draft, ROW_GROUP_ROWS};
use lancer_model::{Count, Counts, FileFormat, Schema, SinkSpec, Stream, partition_name};
use lancer_tasks::Failpoints;

use super::encode::{Group, OpenFile, sync_together};
use super::hours::{Calendar, Hour};
use super::names::{Namer, check_for_hive, push_partition};
use super::routes::Routes;
use super::waiting::Waiting;
use super::{AT_ONCE, Location};
use crate::budget::Share;
use crate::identity::Identity;
use crate::sink::{Refusal, Variety};
use crate::{Collector, Error, Result, cells};

/// A backfill may touch thousands of hours, and each open file takes a descriptor. The second limit applies when events name
/// directories.
const MAX_OPEN_FILES: [usize; 2] = [8, 256];
/// The footers of open files have at most so many entries, of about 500 bytes each.
const MAX_OPEN_CHUNKS: usize = 50_000;
const ROW_GROUP_BYTES: usize = 32 << 20;
/// Commit early once there are this many uncommitted bytes, or files.
const COMMIT_BYTES: u64 = 256 << 20;
const COMMIT_FILES: usize = 1000;

/// An hour, its route, and the path below its directory.
type Directory = (Hour, String, String);

/// Starts the file at a path in a table.
type Drafts = Box<dyn Fn(&str) -> io::Result<(File, Draft)> + Send + Sync>;

/// Where files go.
pub(crate) enum Destination {
    /// Into hours of a directory, hidden until they are published.
    Directory(Location, Calendar),
    /// Into days of an Iceberg table. Their last column is `_channel`, which has this text.
    Table(Drafts, String),
}

impl Destination {
    fn failed(&self, cause: io::Error) -> Error {
        match self {
            Self::Directory(location, _) => location.failing("write to")(cause).into(),
            Self::Table(..) => lancer_iceberg::Error::from(cause).into(),
        }
    }
}

pub(crate) struct Writer {
    pub(crate) namer: Namer,
    /// No row is filed as having arrived before this.
    pub(super) floor_ms: i64,
    destination: Destination,
    format: FileFormat,
    has_index: bool,
    pub(super) routes: Option<Routes>,
    partition_by: Vec<String>,
    has_hive: bool,
    variety: Variety,
    failpoints: Failpoints,
    memory: Share,
    waiting: Waiting,
    groups: BTreeMap<Directory, Group>,
    /// The waiting rows' columns as files store them, and their version of the stream's schema.
    columns: (SchemaRef, u32),
    open: BTreeMap<Directory, OpenFile>,
    finished: Vec<(Hour, DataFile, Draft)>,
    /// The most recently finished files, which are not yet synced.
    unsynced: Vec<File>,
    uncommitted_bytes: u64,
}

impl Writer {
    pub(crate) fn new(
        collector: &Collector,
        stream: &Stream,
        spec: &SinkSpec,
        destination: Destination,
        namer: Namer,
    ) -> Self {
        Self {
            namer,
            floor_ms: 0,
            destination,
            format: spec.format,
            has_index: stream.spec.is_indexed(),
            routes: Routes::of(spec).ok().flatten(),
            partition_by: spec.partition_by.clone(),
            has_hive: spec.hive.is_some(),
            variety: Variety::default(),
            failpoints: collector.failpoints.clone(),
            memory: collector.budget.share(),
            waiting: Waiting::default(),
            groups: BTreeMap::new(),
            columns: (arrow::datatypes::Schema::empty().into(), 0),
            open: BTreeMap::new(),
            finished: Vec::new(),
            unsynced: Vec::new(),
            uncommitted_bytes: 0,
        }
    }

    /// Sets the columns of the next rows. A file has only one set of columns.
    pub(crate) fn set_columns(&mut self, columns: SchemaRef, version: u32) -> Result<()> {
        if (&columns, version) != (&self.columns.0, self.columns.1) {
            self.write_waiting(0)?;
        }
        self.columns = (columns, version);
        Ok(())
    }

    pub(crate) fn write(
        &mut self,
        rows: Rows,
        schema: &Schema,
        refusals: &mut Vec<Refusal>,
    ) -> Result<Counts> {
        if lancer_model::clock::is_future(self.floor_ms) {
            self.floor_ms = lancer_model::now_ms();
        }
        let (hours, counts) = match &self.destination {
            Destination::Directory(_, calendar) => calendar.file(&rows, self.floor_ms),
            Destination::Table(..) => {
                (Hour::days_of(&rows), Counts::of(Count::Untimed, rows.untimed.count_set_bits() as u64))
            }
        };
        self.sort(&rows.batch, schema, &hours, refusals);
        let bytes = self
            .waiting
            .add(&rows.batch)
            .map_err(io::Error::other)
            .map_err(|cause| self.destination.failed(cause))?;
        if !self.memory.grow(bytes + 4 * hours.len())
            || self.waiting.rows >= ROW_GROUP_ROWS
            || self.groups.len() >= COMMIT_FILES
            || self.memory.bytes() >= ROW_GROUP_BYTES
        {
            self.write_waiting(MAX_OPEN_FILES[usize::from(self.is_divided())])?;
        }
        Ok(counts)
    }

    fn is_divided(&self) -> bool {
        self.routes.is_some() || !self.partition_by.is_empty()
    }

    /// Assigns each row to its directory's row group, or refuses it. Call this before adding the batch to `waiting`.
    fn sort(&mut self, batch: &RecordBatch, schema: &Schema, hours: &[Hour], refusals: &mut Vec<Refusal>) {
        if !self.is_divided() {
            let mut row = 0;
            for same in hours.chunk_by(Hour::eq) {
                self.groups.entry((same[0], String::new(), String::new())).or_default().add(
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
        let route_of = self.routes.as_ref().map(|routes| routes.of_rows(&columns));
        for (row, hour) in hours.iter().enumerate() {
            let mut directory = || {
                let (route, mut below) =
                    (route_of.as_ref().map_or(Ok(String::new()), |of| of(row))?, String::new());
                for (key, column) in &levels {
                    let value = column.and_then(|column| column.text(row));
                    push_partition(&mut below, key, value.as_deref())?;
                    // An Iceberg table distinguishes null, the empty string, and Hive's placeholder text for both.
                    if matches!(self.destination, Destination::Table(..)) {
                        below.push_str(value.map_or("?", |text| if text.is_empty() { "*" } else { "" }));
                    }
                }
                if self.has_hive {
                    check_for_hive(&below)?;
                }
                self.variety.admit(&[route.as_str(), &below].concat(), arrivals[row] / 1000)?;
                Ok((*hour, route, below))
            };
            match directory() {
                Ok(directory) => sorted.entry(directory).or_default().push(row),
                Err(reason) => refusals.push((identity(row), reason)),
            }
        }
        for (directory, rows) in sorted {
            self.groups.entry(directory).or_default().add(batch, self.waiting.rows, rows.into_iter());
        }
    }

    /// Writes a row group for each directory that has rows, and leaves at most `keep_open` files open.
    pub(crate) fn write_waiting(&mut self, keep_open: usize) -> Result<()> {
        self.waiting.close().map_err(io::Error::other).map_err(|cause| self.destination.failed(cause))?;
        let waiting = Arc::new(std::mem::take(&mut self.waiting));
        while let Some((directory, group)) = self.groups.pop_first() {
            let mut file = match self.open.remove(&directory) {
                Some(file) => file,
                None => self.create(&directory)?,
            };
            self.uncommitted_bytes +=
                file.write(&waiting, group).map_err(|cause| self.destination.failed(cause))?;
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

    fn create(&mut self, (hour, route, below): &Directory) -> Result<OpenFile> {
        let (name, (columns, version)) = (self.namer.next(self.format), self.columns.clone());
        let (url, path, draft, channel) = match &self.destination {
            Destination::Directory(location, calendar) => {
                let path = format!("{route}{}{below}/{name}", calendar.directory(*hour));
                (location.url().map(str::to_owned), path.clone(), location.draft(&path)?, None)
            }
            Destination::Table(drafts, channel) => {
                let path = format!("data/{}/{name}", hour.date());
                (
                    None,
                    path.clone(),
                    drafts(&path).map_err(|cause| self.destination.failed(cause))?,
                    Some(channel.as_str()),
                )
            }
        };
        let listing = DataFile { url, path, schema: Some(version), ..DataFile::default() };
        OpenFile::create(listing, draft, (self.format, columns, self.has_index), channel)
            .map_err(|cause| self.destination.failed(cause))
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
        let (listing, draft, file) = file.end().map_err(|cause| self.destination.failed(cause))?;
        self.finished.push((hour, listing, draft));
        self.unsynced.push(file);
        if self.unsynced.len() >= AT_ONCE { self.sync() } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<()> {
        sync_together(&std::mem::take(&mut self.unsynced)).map_err(|cause| self.destination.failed(cause))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.uncommitted_bytes >= COMMIT_BYTES || self.finished.len() >= COMMIT_FILES
    }

    pub(crate) fn take_finished(&mut self) -> Vec<(Hour, DataFile, Draft)> {
        self.uncommitted_bytes = 0;
        std::mem::take(&mut self.finished)
    }
}
