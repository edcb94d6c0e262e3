//! One reader's hidden Parquet files.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lancer_files::{Draft, Encodings, ParquetWriter, STAGING, Store, hidden};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::Result;

const FILE_BYTES: usize = 256 << 20;

pub(crate) struct Files {
    store: Store,
    scratch: PathBuf,
    /// What their names start with.
    prefix: String,
    /// The writer of the last draft, until that draft is finished.
    writer: Option<ParquetWriter>,
    /// Each with the name that it will be published under.
    drafts: Vec<(String, Draft)>,
}

impl Files {
    pub(crate) fn new(store: Store, scratch: &Path, prefix: String) -> Self {
        Self { store, scratch: scratch.to_owned(), prefix, writer: None, drafts: Vec::new() }
    }

    pub(crate) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(if batch.num_rows() > 0 { self.append(batch) } else { Ok(()) }?)
    }

    fn append(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            slot => {
                let name = format!("{}-{:04}.parquet", self.prefix, self.drafts.len());
                let (file, draft) = self.store.draft(hidden(STAGING, &name), &self.scratch)?;
                self.drafts.push((name, draft));
                slot.insert(ParquetWriter::new(file, batch.schema(), Encodings::Delta)?)
            }
        };
        writer.gather(batch.clone())?;
        if writer.bytes_written() >= FILE_BYTES { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> io::Result<()> {
        self.writer.take().map_or(Ok(()), ParquetWriter::finish)
    }

    pub(crate) fn finish(&mut self) -> Result<Vec<(String, Draft)>> {
        self.close()?;
        Ok(std::mem::take(&mut self.drafts))
    }

    /// A file with no rows, so that readers of an empty table still find its columns.
    pub(crate) fn only_columns(mut self, schema: SchemaRef) -> Result<Vec<(String, Draft)>> {
        self.append(&RecordBatch::new_empty(schema))?;
        self.finish()
    }
}

/// The total rows, from the footers, and the total bytes of finished files.
pub(crate) fn measure(drafts: &[(String, Draft)]) -> io::Result<(u64, u64)> {
    drafts.iter().try_fold((0, 0), |(rows, bytes), (_, draft)| {
        let footer = ParquetRecordBatchReaderBuilder::try_new(File::open(draft.local_path())?)?;
        Ok((
            rows + footer.metadata().file_metadata().num_rows() as u64,
            bytes + draft.local_path().metadata()?.len(),
        ))
    })
}
