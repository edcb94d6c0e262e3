//! The files that a query reads: those of a directory, or of an Iceberg table. No store is listed to find them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use lancer_catalog::{DataFile, Position};
use lancer_files::{Batches, Footers, Location, SeekableFile, Store};
use lancer_iceberg::{Address, Mark, Scan};
use lancer_model::{SinkSpec, SinkType, Stream};
use tokio::runtime::Handle;

use crate::{Engine, Error, Result};

/// A file with some of a stream's events.
#[derive(Debug)]
pub(crate) struct StoredFile {
    /// The approximate number of events.
    pub(crate) events: u64,
    /// The bounds of `_time` in the file.
    pub(crate) time_us: (i64, i64),
    /// When the file's last event arrived.
    pub(crate) received_us: i64,
    place: Place,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most files are in directories")]
enum Place {
    Directory(Location, DataFile),
    /// A table scan with its sink's `_channel` prefix, and the file's index in the scan.
    Table(Arc<(Scan, String)>, usize),
}

/// How a file can be read.
pub(crate) enum Opened<'a> {
    /// The file has been deleted.
    Gone,
    /// In parts. In a table, the stream's rows are those whose `_channel` starts with this text.
    Seekable(SeekableFile, Option<&'a str>),
    /// Only from end to end, since another writer has deleted some of its rows or renamed its columns.
    Whole(Batches),
}

/// What a sink holds.
pub(crate) struct Stored {
    pub(crate) files: Vec<StoredFile>,
    /// For each partition: where the events in all its files end.
    pub(crate) ends: Vec<Position>,
    pub(crate) warnings: Vec<String>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Failed(error.to_string())
}

impl Stored {
    /// Loads a sink's files, including at least the files with events in the given times.
    pub(crate) async fn of(
        engine: &Engine,
        stream: &Stream,
        (sink, spec): (&str, &SinkSpec),
        times_us: &RangeInclusive<i64>,
    ) -> Result<Self> {
        let mut view = engine.0.buffer.catalog().view().await?;
        let (survey, listed) =
            (view.survey(stream.id, None).await?, view.files_during(stream.id, sink, times_us).await?);
        drop(view);
        // The stream may have gained partitions since the query began.
        let partitions = engine
            .0
            .buffer
            .catalog()
            .refresh(stream)
            .map_or(stream.partitions(), |newest| newest.partitions());
        let ends = (0..partitions).map(|index| survey.of(sink, index).position).collect();
        let mut stored = Self { files: Vec::new(), ends, warnings: Vec::new() };
        match spec.kind {
            SinkType::Iceberg => {
                stored.add_table(engine, stream, (sink, spec), times_us).await.map_err(failed)?
            }
            _ => stored.add_directory(engine.0.locations.of(stream, sink, spec), sink, listed),
        }
        Ok(stored)
    }

    fn add_directory(&mut self, location: Location, sink: &str, listed: Vec<DataFile>) {
        let (parquet, other): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|file| file.path.ends_with(".parquet"));
        // The files of one place share its connections.
        let mut places = BTreeMap::new();
        for file in parquet {
            let place =
                places.entry(file.url.clone()).or_insert_with(|| location.with_url(file.url.as_deref()));
            let (events, time_us, received_us) = (file.events, file.time_us, file.received_ms * 1000);
            self.files.push(StoredFile {
                events,
                time_us,
                received_us,
                place: Place::Directory(place.clone(), file),
            });
        }
        if !other.is_empty() {
            self.warnings.push(format!("the {} NDJSON files of sink {sink} are not read", other.len()));
        }
    }

    /// Adds a table's files. The table is read after the checkpoints, so it has all that they cover, and its marks say how
    /// much more.
    async fn add_table(
        &mut self,
        engine: &Engine,
        stream: &Stream,
        (sink, spec): (&str, &SinkSpec),
        times_us: &RangeInclusive<i64>,
    ) -> lancer_iceberg::Result<()> {
        let address = Address::of_sink(&engine.0.locations, stream, sink, spec)?;
        let Some(mut table) = address.open(&engine.0.locations.scratch()).await? else { return Ok(()) };
        for (end, index) in self.ends.iter_mut().zip(0..) {
            let (offset, events, clock_ms) =
                Mark::of(table.metadata(), &Mark::key(stream.id, sink, index))?.position;
            *end = Position { offset, events, clock_ms }.max(*end);
        }
        let [time, received] =
            ["_time", "_received"].map(|name| table.metadata().schema().id(name).unwrap_or(0));
        let scan = Arc::new((
            table.scan_during(&[time, received], time, times_us).await?,
            stream.channel_prefix(sink),
        ));
        let stored = |(at, live): (usize, &lancer_iceberg::LiveFile)| StoredFile {
            events: live.file.rows,
            time_us: live.file.range(time).unwrap_or((i64::MIN, i64::MAX)),
            received_us: live.file.range(received).map_or(0, |(_, last)| last),
            place: Place::Table(scan.clone(), at),
        };
        self.files = scan.0.files.iter().enumerate().map(stored).collect();
        Ok(())
    }
}

impl StoredFile {
    /// Returns the file's name in messages.
    pub(crate) fn name(&self) -> &str {
        match &self.place {
            Place::Directory(_, file) => &file.path,
            Place::Table(table, at) => lancer_files::file_name(&table.0.files[*at].file.path),
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        match &self.place {
            Place::Directory(location, _) => location.store().is_ok_and(Store::is_remote),
            Place::Table(table, at) => Store::is_remote_url(&table.0.files[*at].file.path),
        }
    }

    /// Opens the file. If it must be read whole, only the thread that `is_first` reads it, with `columns`. Blocks.
    pub(crate) fn open(
        &self,
        footers: &Footers,
        columns: &BTreeSet<String>,
        is_first: bool,
    ) -> Result<Opened<'_>> {
        let refused = |error: &dyn std::fmt::Display| Error::Refused(error.to_string());
        let (table, at) = match &self.place {
            Place::Directory(location, file) => {
                let Some(opened) = location.open_ranged(file).map_err(|error| refused(&error))? else {
                    return Ok(Opened::Gone);
                };
                return Ok(Opened::Seekable(SeekableFile::open(opened, footers)?, None));
            }
            Place::Table(table, at) => (table, *at),
        };
        let ((scan, prefix), file) = (&**table, &table.0.files[at].file);
        let opened = SeekableFile::open(scan.open_ranged(file).map_err(|error| refused(&error))?, footers)?;
        if scan.is_plain(file, opened.schema().fields()) {
            return Ok(Opened::Seekable(opened, Some(prefix)));
        } else if !is_first {
            return Ok(Opened::Whole(Box::new(std::iter::empty())));
        }
        let batches =
            Handle::current().block_on(scan.read_channel(file, prefix, |name| columns.contains(name)));
        batches.map(Opened::Whole).map_err(|error| refused(&error))
    }
}
