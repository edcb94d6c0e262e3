//! Parquet with zstd. A row group is written one top-level column at a time, so that its cost in memory is that of a
//! few columns, and several cores can share the work.

mod column;
mod repeated;

use std::fs::File;
use std::io;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use lancer_expr::{Keys, Needs};
use lancer_tasks::SideBySide;
use parquet::arrow::ArrowSchemaConverter;
use parquet::file::writer::SerializedFileWriter;

use crate::index::Index;

/// A row group ends at about this many rows.
pub const ROW_GROUP_ROWS: usize = 128 << 10;
/// A page ends at each multiple of this many rows, so that pages match the stretches that the word index can rule out.
pub(crate) const PAGE_ROWS: usize = 16 << 10;
/// A row group also ends at this many bytes in memory, when it is gathered here.
const GATHERED_BYTES: usize = 16 << 20;

/// Which of Parquet's encodings a file's readers must know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encodings {
    /// The delta encodings too, which give the smallest files and the fastest writes.
    Delta,
    /// Only plain values and dictionaries. Iceberg's vectorised reader for Spark knew no others before version 1.11.
    Plain,
}

/// Writes one Parquet file.
pub struct ParquetWriter {
    schema: SchemaRef,
    file: SerializedFileWriter<File>,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
    encodings: Encodings,
    index: Option<Index>,
}

impl ParquetWriter {
    /// A writer of rows with these columns. A field's `PARQUET:field_id` is stored with it.
    pub fn new(file: File, schema: SchemaRef, encodings: Encodings) -> io::Result<Self> {
        let stored = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let file = SerializedFileWriter::new(file, stored, column::properties().build().into())?;
        Ok(Self { schema, file, gathered: Vec::new(), gathered_bytes: 0, encodings, index: None })
    }

    /// Turns the word index on or off. Call this before the first rows.
    pub fn indexed(self, has_index: bool) -> Self {
        Self { index: has_index.then(Index::default), ..self }
    }

    /// The columns of its rows.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The size of the row groups so far.
    pub fn bytes_written(&self) -> usize {
        self.file.bytes_written()
    }

    /// How many column chunks it has written. Each has an entry in the footer, which is in memory until the end.
    pub fn chunks(&self) -> usize {
        self.file.flushed_row_groups().len() * self.file.schema_descr().num_columns()
    }

    /// Adds rows, and writes them once there are enough for a row group.
    pub fn gather(&mut self, batch: RecordBatch) -> io::Result<()> {
        self.gathered_bytes += batch.get_array_memory_size();
        self.gathered.push(batch);
        let rows: usize = self.gathered.iter().map(RecordBatch::num_rows).sum();
        if rows >= ROW_GROUP_ROWS || self.gathered_bytes >= GATHERED_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let batches;
        (batches, self.gathered_bytes) = (std::mem::take(&mut self.gathered), 0);
        if batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(());
        }
        self.write_group(move |at| Ok(batches.iter().map(|batch| batch.column(at).clone()).collect()))
    }

    /// Writes one row group. `values` returns the values of the top-level column at a position, in any number of pieces.
    pub fn write_group(
        &mut self,
        values: impl Fn(usize) -> Result<Vec<ArrayRef>, ArrowError> + Send + Sync + 'static,
    ) -> io::Result<()> {
        let (schema, stored) = (self.schema.clone(), self.file.schema_descr().root_schema_ptr());
        let (encodings, has_index, mut keys) = (self.encodings, self.index.is_some(), Vec::new());
        let encode = move |at: usize| {
            let (field, stored) = (&schema.fields()[at], &stored.get_fields()[at]);
            let mut keys: Option<Keys> = (has_index && Needs::is_indexed(field.name())).then(Keys::default);
            let chunks = column::encode(field, stored, &values(at)?, encodings, keys.as_mut())?;
            Ok::<_, parquet::errors::ParquetError>((chunks, keys.map_or(Vec::new(), Keys::finish)))
        };
        let mut group = self.file.next_row_group()?;
        for encoded in SideBySide::new(0..self.schema.fields().len(), 16, encode) {
            let (chunks, own) = encoded?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to(&mut group))?;
            keys.push(own);
        }
        group.close()?;
        match &mut self.index {
            Some(index) => self.file.write_all(&index.add_filter(&keys, self.file.bytes_written() as u64)),
            None => Ok(()),
        }
    }

    /// Ends the file, and makes its bytes durable.
    pub fn finish(self) -> io::Result<()> {
        self.end()?.sync_all()
    }

    /// Ends the file, and leaves it to the caller to sync it.
    pub fn end(mut self) -> io::Result<File> {
        self.flush()?;
        self.index.iter().for_each(|index| self.file.append_key_value_metadata(index.to_entry()));
        Ok(self.file.into_inner()?)
    }
}

#[cfg(test)]
mod tests;
