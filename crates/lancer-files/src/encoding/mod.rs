//! Parquet with zstd, each column in the encoding that suits it.

mod repeated;

use std::fs::File;
use std::io;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Int64Type, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use repeated::Repeated;

/// A row group ends at about this many rows.
pub const ROW_GROUP_ROWS: usize = 128 << 10;
/// And at this many bytes in memory, when it is gathered here.
const GATHERED_BYTES: usize = 16 << 20;
/// How many numbers are looked at to tell whether a column repeats itself.
const SAMPLE: usize = 1024;

/// Writes one Parquet file.
pub struct ParquetWriter {
    schema: SchemaRef,
    file: SerializedFileWriter<File>,
    columns: ArrowRowGroupWriterFactory,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
}

impl ParquetWriter {
    /// A writer of rows like those of `sample`.
    pub fn new(file: File, sample: &RecordBatch) -> io::Result<Self> {
        let options =
            ArrowWriterOptions::new().with_properties(properties(sample)).with_skip_arrow_metadata(true);
        let (file, columns) =
            ArrowWriter::try_new_with_options(file, sample.schema(), options)?.into_serialized_writer()?;
        Ok(Self { schema: sample.schema(), file, columns, gathered: Vec::new(), gathered_bytes: 0 })
    }

    /// The columns of its rows.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The size of the row groups so far.
    pub fn bytes_written(&self) -> usize {
        self.file.bytes_written()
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
        self.write_group(&batches)
    }

    /// Writes the batches as one row group.
    pub fn write_group(&mut self, batches: &[RecordBatch]) -> io::Result<()> {
        if batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(());
        }
        let stored = self.file.schema_descr().clone();
        let writers = self.columns.create_column_writers(self.file.flushed_row_groups().len())?;
        let (mut group, mut writers) =
            (self.file.next_row_group()?, writers.into_iter().enumerate().peekable());
        for (root, field) in self.schema.fields().iter().enumerate() {
            let mut leaves = Vec::new();
            while let Some((leaf, writer)) =
                writers.next_if(|(leaf, _)| stored.get_column_root_idx(*leaf) == root)
            {
                let column = stored.column(leaf);
                let encoded = Repeated::of(&column, root, batches).map(|values| values.encode(column));
                leaves.push((writer, encoded.transpose()?));
            }
            let is_encoded = leaves.iter().all(|(_, encoded)| encoded.is_some());
            for batch in batches.iter().filter(|_| !is_encoded) {
                for ((writer, encoded), values) in
                    leaves.iter_mut().zip(compute_leaves(field, batch.column(root))?)
                {
                    if encoded.is_none() {
                        writer.write(&values)?;
                    }
                }
            }
            for (writer, encoded) in leaves {
                match encoded {
                    Some((chunk, closed)) => group.append_column(&chunk, closed)?,
                    None => writer.close()?.append_to_row_group(&mut group)?,
                }
            }
        }
        Ok(group.close().map(drop)?)
    }

    /// Ends the file, and makes its bytes durable.
    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.file.into_inner()?.sync_all()
    }
}

fn properties(sample: &RecordBatch) -> WriterProperties {
    let builder = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let columns = sample.schema_ref().fields().iter().zip(sample.columns());
    columns
        .fold(builder, |builder, (field, values)| tune(builder, vec![field.name().clone()], values))
        .build()
}

/// Chooses the encoding of a column that is not [`Repeated`]. Differences leave zstd less to work on than plain values.
fn tune(
    mut builder: WriterPropertiesBuilder,
    path: Vec<String>,
    values: &ArrayRef,
) -> WriterPropertiesBuilder {
    let encoding = match values.data_type() {
        DataType::Struct(fields) => {
            let members = fields.iter().zip(values.as_struct().columns());
            return members.fold(builder, |builder, (field, values)| {
                tune(builder, [&path[..], &[field.name().clone()]].concat(), values)
            });
        }
        kind if path == ["_seq"] || kind.is_temporal() => Encoding::DELTA_BINARY_PACKED,
        DataType::Utf8 => {
            // The least and greatest of ids or free text cost two comparisons a row, and rule nothing out.
            builder = builder.set_column_statistics_enabled(path.clone().into(), EnabledStatistics::None);
            Encoding::DELTA_BYTE_ARRAY
        }
        DataType::Int64 if !repeats(values.as_primitive::<Int64Type>().iter().flatten()) => {
            Encoding::DELTA_BINARY_PACKED
        }
        DataType::Float64
            if !repeats(values.as_primitive::<Float64Type>().iter().flatten().map(f64::to_bits)) =>
        {
            Encoding::PLAIN
        }
        _ => return builder,
    };
    let path = ColumnPath::new(path);
    builder.set_column_dictionary_enabled(path.clone(), false).set_column_encoding(path, encoding)
}

/// Whether a dictionary is likely to pay. With too few values to tell, it is tried.
fn repeats<T: std::hash::Hash + Eq>(values: impl Iterator<Item = T>) -> bool {
    let mut count = 0;
    let distinct: foldhash::HashSet<T> = values.take(SAMPLE).inspect(|_| count += 1).collect();
    count < SAMPLE / 4 || distinct.len() < count / 2
}

#[cfg(test)]
mod tests;
