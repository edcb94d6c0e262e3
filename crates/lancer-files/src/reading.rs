//! Reading a Parquet file's rows in bounded memory. Every error of a file that cannot be read has the kind `InvalidData`.

use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};

/// Batches that are read lazily. Each read blocks.
pub type Batches = Box<dyn Iterator<Item = io::Result<RecordBatch>> + Send>;

/// A Parquet file that is open for reading.
pub struct ParquetFile {
    file: File,
    footer: ArrowReaderMetadata,
}

impl ParquetFile {
    /// Reads its footer. It blocks.
    pub fn open(file: File) -> io::Result<Self> {
        let footer =
            ArrowReaderMetadata::load(&file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))
                .map_err(invalid)?;
        Ok(Self { file, footer })
    }

    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    /// Its footer.
    pub fn footer(&self) -> &parquet::file::metadata::ParquetMetaData {
        self.footer.metadata()
    }

    /// Its rows, with the top-level columns that `is_wanted` chooses, about a megabyte at a time.
    pub fn read(&self, is_wanted: impl Fn(&arrow::datatypes::Field) -> bool) -> io::Result<Batches> {
        let (file, footer) = (self.file.try_clone()?, self.footer.clone());
        let wanted = footer.schema().fields().iter().enumerate().filter(|(_, field)| is_wanted(field));
        let mask = ProjectionMask::roots(footer.parquet_schema(), wanted.map(|(at, _)| at));
        let (mut groups, mut reader) = (0..footer.metadata().num_row_groups(), None);
        // Events may be megabytes each, and their encoded size can hide that. A row group once fitted in memory,
        // so no read goes past the end of one.
        let mut next = move || loop {
            if let Some(batch) = reader.as_mut().and_then(Iterator::next) {
                return Result::map(batch, Some).map_err(invalid::<ArrowError>);
            }
            let Some(number) = groups.next() else { return Ok(None) };
            let group = footer.metadata().row_group(number);
            let rows = ((1 << 20) * group.num_rows() / group.total_byte_size().max(1)).clamp(1, 4096);
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, footer.clone());
            let builder = builder.with_projection(mask.clone()).with_row_groups(vec![number]);
            reader = Some(builder.with_batch_size(rows as usize).build().map_err(invalid)?);
        };
        // The Parquet reader panics on some damage.
        let damaged = |_| Err(invalid("it is damaged"));
        Ok(Box::new(std::iter::from_fn(move || {
            catch_unwind(AssertUnwindSafe(&mut next)).unwrap_or_else(damaged).transpose()
        })))
    }
}

/// Applies `edit` to each batch.
pub fn edited(
    batches: Batches,
    mut edit: impl FnMut(RecordBatch) -> Result<RecordBatch, ArrowError> + Send + 'static,
) -> Batches {
    Box::new(batches.map(move |batch| edit(batch?).map_err(invalid)))
}

/// The error of a file that cannot be read.
pub fn invalid<E: Into<Box<dyn std::error::Error + Send + Sync>>>(cause: E) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
