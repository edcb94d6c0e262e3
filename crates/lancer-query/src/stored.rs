//! The files that a query reads: those of a directory, or of an Iceberg table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::exec_datafusion_err;
use lancer_catalog::{DataFile, Position};
use lancer_files::Location;
use lancer_iceberg::{Address, Mark, Scan};
use lancer_model::{SinkSpec, SinkType, Stream};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use tokio::runtime::Handle;

use crate::{Engine, Error, Result};

/// A file with some of a stream's events.
#[derive(Debug)]
pub(crate) struct StoredFile {
    /// About how many.
    pub(crate) events: u64,
    /// No `_time` in it is outside these.
    pub(crate) time_us: (i64, i64),
    place: Place,
}

#[derive(Debug)]
enum Place {
    Directory(Location, DataFile),
    /// A scan with the start of its sink's `_channel`, and the file's position in it.
    Table(Arc<(Scan, String)>, usize),
}

/// What a sink holds.
pub(crate) struct Stored {
    pub(crate) files: Vec<StoredFile>,
    /// For each partition: where the events in them end.
    pub(crate) ends: Vec<Position>,
    pub(crate) warnings: Vec<String>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Failed(error.to_string())
}

impl Stored {
    pub(crate) async fn of(
        engine: &Engine,
        stream: &Stream,
        (sink, spec): (&str, &SinkSpec),
    ) -> Result<Self> {
        let mut view = engine.0.buffer.catalog().view().await?;
        let (survey, listed) = (view.survey(stream.id, None).await?, view.files(stream.id, sink).await?);
        drop(view);
        let ends = (0..stream.partitions()).map(|index| survey.of(sink, index).position).collect();
        let mut stored = Self { files: Vec::new(), ends, warnings: Vec::new() };
        match spec.kind {
            SinkType::Iceberg => stored.add_table(engine, stream, (sink, spec)).await.map_err(failed)?,
            _ => stored.add_directory(engine.0.locations.of(stream, sink, spec), sink, listed).await?,
        }
        Ok(stored)
    }

    async fn add_directory(&mut self, location: Location, sink: &str, listed: Vec<DataFile>) -> Result<()> {
        let (parquet, other): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|file| file.path.ends_with(".parquet"));
        let committed = parquet.len();
        let stored = |file: DataFile| StoredFile {
            events: file.events,
            time_us: file.time_us,
            place: Place::Directory(location.clone(), file),
        };
        self.files = location.present(parquet).await.map_err(failed)?.into_iter().map(stored).collect();
        if self.files.len() < committed {
            let gone = committed - self.files.len();
            self.warnings.push(format!(
                "{gone} of the files of sink {sink} have been deleted or moved, and their events are left out"
            ));
        }
        if !other.is_empty() {
            self.warnings.push(format!("the {} NDJSON files of sink {sink} are not read", other.len()));
        }
        Ok(())
    }

    /// The table is read after the checkpoints, so it has all that they have, and its marks say how much more.
    async fn add_table(
        &mut self,
        engine: &Engine,
        stream: &Stream,
        (sink, spec): (&str, &SinkSpec),
    ) -> lancer_iceberg::Result<()> {
        let address = Address::of_sink(&engine.0.locations, stream, sink, spec)?;
        let Some(mut table) = address.open(&engine.0.locations.scratch()).await? else { return Ok(()) };
        for (end, index) in self.ends.iter_mut().zip(0..) {
            let (offset, events, clock_ms) =
                Mark::of(table.metadata(), &Mark::key(stream.id, sink, index))?.position;
            *end = Position { offset, events, clock_ms }.max(*end);
        }
        let time = table.metadata().schema().id("_time").unwrap_or(0);
        let scan = Arc::new((table.scan(&[time]).await?, stream.channel_prefix(sink)));
        let stored = |(at, live): (usize, &lancer_iceberg::LiveFile)| StoredFile {
            events: live.file.rows,
            time_us: live.file.range(time).unwrap_or((i64::MIN, i64::MAX)),
            place: Place::Table(scan.clone(), at),
        };
        self.files = scan.0.files.iter().enumerate().map(stored).collect();
        Ok(())
    }
}

impl StoredFile {
    /// Gives `each` those of `schema`'s columns that it has. It may pass over rows that arrived before `since_ms`. It blocks.
    pub(crate) fn read(
        &self,
        schema: &SchemaRef,
        since_ms: i64,
        mut each: impl FnMut(RecordBatch) -> datafusion::error::Result<()>,
    ) -> datafusion::error::Result<()> {
        let (location, file) = match &self.place {
            Place::Directory(location, file) => (location, file),
            Place::Table(table, at) => {
                let (scan, prefix) = &**table;
                let (file, is_wanted) =
                    (&scan.files[*at].file, |name: &str| schema.fields().find(name).is_some());
                let batches = Handle::current().block_on(scan.read_channel(file, prefix, is_wanted));
                let unreadable = |error| {
                    exec_datafusion_err!("cannot read {}: {error}", lancer_files::file_name(&file.path))
                };
                return batches
                    .map_err(|error| exec_datafusion_err!("{error}"))?
                    .try_for_each(|batch| each(batch.map_err(unreadable)?));
            }
        };
        let unreadable =
            |error: &dyn std::fmt::Display| exec_datafusion_err!("cannot read {}: {error}", file.path);
        let opened = Handle::current()
            .block_on(location.open(file))
            .map_err(|error| exec_datafusion_err!("{error}"))?;
        let builder = ParquetRecordBatchReaderBuilder::try_new(opened).map_err(|error| unreadable(&error))?;
        let columns = schema.fields().iter().filter_map(|field| builder.schema().index_of(field.name()).ok());
        let mask = ProjectionMask::roots(builder.parquet_schema(), columns);
        let is_earlier = |column: &ColumnChunkMetaData| match column.statistics() {
            Some(Statistics::Int64(bounds)) => {
                column.column_path().parts() == ["_received"]
                    && bounds.max_opt().is_some_and(|us| us / 1000 < since_ms)
            }
            _ => false,
        };
        let groups = builder.metadata().row_groups().iter().enumerate();
        let wanted =
            groups.filter(|(_, group)| !group.columns().iter().any(is_earlier)).map(|(at, _)| at).collect();
        let builder = builder.with_projection(mask).with_row_groups(wanted).with_batch_size(8192);
        builder
            .build()
            .map_err(|error| unreadable(&error))?
            .try_for_each(|batch| each(batch.map_err(|error| unreadable(&error))?))
    }
}
