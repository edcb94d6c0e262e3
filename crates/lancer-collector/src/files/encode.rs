//! Writing one file.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use arrow::array::RecordBatch;
use arrow::json::LineDelimitedWriter;
use lancer_catalog::DataFile;
use lancer_files::{Draft, ParquetWriter};
use lancer_model::{DIGEST_MODULUS, FileFormat};

use super::Location;
use crate::cells::micros;
use crate::{Result, identity};

pub(super) struct OpenFile {
    listing: DataFile,
    draft: Draft,
    writer: Writer,
}

enum Writer {
    Parquet(Box<ParquetWriter>),
    Ndjson(File),
}

impl OpenFile {
    /// Starts a hidden file for rows like those of `first`.
    pub(super) fn create(
        location: &Location,
        path: String,
        format: FileFormat,
        first: &RecordBatch,
    ) -> Result<Self> {
        let (file, draft) = location.draft(&path)?;
        let writer = match format {
            FileFormat::Ndjson => Writer::Ndjson(file),
            FileFormat::Parquet => Writer::Parquet(Box::new(
                ParquetWriter::new(file, first).map_err(location.failing("write to"))?,
            )),
        };
        let url = location.url().map(str::to_owned);
        Ok(Self {
            listing: DataFile { url, path, time_us: (i64::MAX, i64::MIN), ..DataFile::default() },
            draft,
            writer,
        })
    }

    /// Writes the batches as one row group, keeps nothing of them in memory, and returns the bytes added.
    pub(super) fn write(&mut self, batches: &[RecordBatch]) -> io::Result<u64> {
        for batch in batches {
            let times = micros(batch, "_time").iter();
            self.listing.time_us =
                times.fold(self.listing.time_us, |(min, max), time| (min.min(*time), max.max(*time)));
            self.listing.received_ms = micros(batch, "_received")
                .iter()
                .fold(self.listing.received_ms, |last, us| last.max(us / 1000));
            self.listing.events += batch.num_rows() as u64;
            self.listing.digest =
                Some((self.listing.digest.unwrap_or(0) + identity::digest_of(batch)) % DIGEST_MODULUS);
        }
        match &mut self.writer {
            Writer::Parquet(writer) => {
                let before = writer.bytes_written();
                writer.write_group(batches)?;
                Ok((writer.bytes_written() - before) as u64)
            }
            Writer::Ndjson(file) => {
                let before = file.stream_position()?;
                let mut writer = LineDelimitedWriter::new(BufWriter::with_capacity(256 << 10, &*file));
                batches.iter().try_for_each(|batch| writer.write(batch)).map_err(io::Error::other)?;
                writer.into_inner().flush()?;
                Ok(file.stream_position()? - before)
            }
        }
    }

    /// Ends the file, and makes its bytes durable.
    pub(super) fn finish(self) -> io::Result<(DataFile, Draft)> {
        match self.writer {
            Writer::Parquet(writer) => writer.finish()?,
            Writer::Ndjson(file) => file.sync_all()?,
        }
        let hash = Some(super::inspect::hash(&File::open(self.draft.local_path())?)?);
        Ok((DataFile { hash, ..self.listing }, self.draft))
    }
}
