//! Writing one file.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray};
use arrow::compute::concat;
use arrow::datatypes::{Field, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::writer::make_encoder;
use lancer_catalog::DataFile;
use lancer_files::{Draft, Encodings, ParquetWriter};
use lancer_model::{DIGEST_MODULUS, FileFormat};

use super::waiting::Waiting;
use crate::cells::micros;
use crate::identity;

/// How many rows are encoded as NDJSON at once.
const LINES: usize = 512;
const CHANNEL_ROWS: usize = 1024;

pub(super) struct OpenFile {
    listing: DataFile,
    draft: Draft,
    writer: Writer,
    /// For a table: the position of `_channel`, which waiting rows lack, and an array that repeats its value.
    channel: Option<(usize, ArrayRef)>,
}

enum Writer {
    Parquet(Box<ParquetWriter>),
    Ndjson(File, SchemaRef),
}

/// The waiting rows of one row group, with their statistics for the file's catalog entry.
pub(super) struct Group {
    rows: Vec<u32>,
    time_us: (i64, i64),
    received_ms: i64,
    digest: i64,
}

impl Default for Group {
    fn default() -> Self {
        Self { rows: Vec::new(), time_us: (i64::MAX, i64::MIN), received_ms: 0, digest: 0 }
    }
}

impl Group {
    /// Adds some rows of a batch. `first` is the number of the batch's first row among the waiting rows.
    pub(super) fn add(
        &mut self,
        batch: &RecordBatch,
        first: usize,
        rows: impl Iterator<Item = usize> + Clone,
    ) {
        let (times, arrivals) = (micros(batch, "_time"), micros(batch, "_received"));
        self.time_us =
            rows.clone().fold(self.time_us, |(min, max), row| (min.min(times[row]), max.max(times[row])));
        self.received_ms =
            self.received_ms.max(rows.clone().map(|row| arrivals[row]).max().unwrap_or(0) / 1000);
        self.digest = (self.digest + identity::digest_of(batch, rows.clone())) % DIGEST_MODULUS;
        self.rows.extend(rows.map(|row| (first + row) as u32));
    }
}

impl OpenFile {
    /// Creates the file that `listing` names. Only a table's files have a `channel`.
    pub(super) fn create(
        listing: DataFile,
        (file, draft): (File, Draft),
        (format, columns, has_index): (FileFormat, SchemaRef, bool),
        channel: Option<&str>,
    ) -> io::Result<Self> {
        let channel = channel.map(|text| {
            (columns.fields().len() - 1, Arc::new(StringArray::new_repeated(text, CHANNEL_ROWS)) as _)
        });
        let encodings = if channel.is_some() { Encodings::Plain } else { Encodings::Delta };
        let writer = match format {
            FileFormat::Ndjson => Writer::Ndjson(file, columns),
            FileFormat::Parquet => {
                Writer::Parquet(ParquetWriter::new(file, columns, encodings)?.indexed(has_index).into())
            }
        };
        Ok(Self { listing: DataFile { time_us: (i64::MAX, i64::MIN), ..listing }, draft, writer, channel })
    }

    /// Writes a row group, keeps none of its rows in memory, and returns the bytes added.
    pub(super) fn write(
        &mut self,
        waiting: &Arc<Waiting>,
        Group { rows, time_us, received_ms, digest }: Group,
    ) -> io::Result<u64> {
        let listing = &mut self.listing;
        listing.time_us = (listing.time_us.0.min(time_us.0), listing.time_us.1.max(time_us.1));
        listing.received_ms = listing.received_ms.max(received_ms);
        listing.events += rows.len() as u64;
        listing.digest = Some((listing.digest.unwrap_or(0) + digest) % DIGEST_MODULUS);
        match &mut self.writer {
            Writer::Parquet(writer) => {
                let (before, waiting) = (writer.bytes_written(), waiting.clone());
                let channel = self.channel.clone();
                writer.write_group(move |column| match channel.as_ref().filter(|(at, _)| *at == column) {
                    Some((_, texts)) => {
                        Ok(rows.chunks(CHANNEL_ROWS).map(|some| texts.slice(0, some.len())).collect())
                    }
                    None => waiting.values(column, &rows),
                })?;
                Ok((writer.bytes_written() - before) as u64)
            }
            Writer::Ndjson(file, schema) => {
                let before = file.stream_position()?;
                rows.chunks(LINES).try_for_each(|rows| {
                    file.write_all(&lines(waiting, schema, rows).map_err(io::Error::other)?)
                })?;
                Ok(file.stream_position()? - before)
            }
        }
    }

    /// How many column chunks the in-memory footer describes.
    pub(super) fn chunks(&self) -> usize {
        if let Writer::Parquet(writer) = &self.writer { writer.chunks() } else { 0 }
    }

    /// Ends the file, which must then be synced.
    pub(super) fn end(self) -> io::Result<(DataFile, Draft, File)> {
        let file = match self.writer {
            Writer::Parquet(writer) => writer.end()?,
            Writer::Ndjson(file, _) => file,
        };
        // Other programs rewrite a table's files, so the catalog keeps no list of them.
        let hash = self
            .channel
            .is_none()
            .then(|| super::inspect::hash(&File::open(self.draft.local_path())?))
            .transpose()?;
        Ok((DataFile { hash, ..self.listing }, self.draft, file))
    }
}

/// Makes some files' bytes durable, all at once.
pub(super) fn sync_together(files: &[File]) -> io::Result<()> {
    let sync = |file: &File| file.sync_all();
    let Some((first, others)) = files.split_first() else { return Ok(()) };
    std::thread::scope(|scope| {
        let others = others.iter().map(|file| std::thread::Builder::new().spawn_scoped(scope, || sync(file)));
        let others = others.collect::<io::Result<Vec<_>>>()?;
        sync(first)?;
        others
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn lines(waiting: &Waiting, schema: &SchemaRef, rows: &[u32]) -> std::result::Result<Vec<u8>, ArrowError> {
    let column = |(at, field): (usize, &Arc<Field>)| {
        let values = concat(&Vec::from_iter(waiting.values(at, rows)?.iter().map(AsRef::as_ref)))?;
        Ok((Arc::new(Field::new(field.name(), values.data_type().clone(), true)), values))
    };
    let objects = StructArray::from(
        schema
            .fields()
            .iter()
            .enumerate()
            .map(column)
            .collect::<std::result::Result<Vec<_>, ArrowError>>()?,
    );
    let (field, options) =
        (Field::new_struct("", objects.fields().clone(), false).into(), lancer_decode::json_options());
    let (mut encoder, mut lines) = (make_encoder(&field, &objects, &options)?, Vec::new());
    for row in 0..rows.len() {
        encoder.encode(row, &mut lines);
        lines.push(b'\n');
    }
    Ok(lines)
}
