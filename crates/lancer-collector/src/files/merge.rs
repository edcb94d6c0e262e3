//! Merging an hour's small files, once, before it is marked.
//!
//! One commit adds the merged file and takes its parts off the list. They are then hidden, and the merged file is
//! published, so no reader ever sees an event twice. The parts are deleted once no query can still want them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};

use arrow::array::RecordBatch;
use lancer_catalog::{Commit, DataFile};
use lancer_files::{Draft, ParquetWriter, hidden};
use lancer_model::clock::{now_ms, proved_ms};
use lancer_model::{DIGEST_MODULUS, FileFormat};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use super::inspect::hash;
use super::names::directory_of;
use super::{FilesSink, Location};
use crate::Result;
use crate::journal::Journal;
use lancer_files::MERGED;

const SMALL_BYTES: u64 = 64 << 20;
const MERGED_BYTES: u64 = 256 << 20;
/// Twice the longest query.
const KEEP_PARTS_MS: i64 = 10 * 60_000;

/// A file that is being made of others.
struct Merger {
    file: File,
    draft: Draft,
    /// Of Parquet, from its first part on.
    writer: Option<ParquetWriter>,
    parts: Vec<DataFile>,
    bytes: u64,
}

impl Merger {
    /// Adds a part's rows, unless it has other columns than those before it. Damage must not get a new hash.
    fn add(&mut self, mut part: File, committed: Option<String>, format: FileFormat) -> io::Result<bool> {
        if committed.is_some() && committed != Some(hash(&part)?) {
            return Err(io::Error::other("it has changed since it was committed"));
        }
        if format == FileFormat::Ndjson {
            return io::copy(&mut part, &mut self.file).map(|_| true);
        }
        let footer = ArrowReaderMetadata::load(&part, Default::default())?;
        if self.writer.as_ref().is_some_and(|writer| writer.schema() != footer.schema()) {
            return Ok(false);
        }
        // Events may be megabytes each, and their encoded size can hide that. A row group once fitted in memory,
        // so no read goes past the end of one.
        for (number, group) in footer.metadata().row_groups().iter().enumerate() {
            let rows = ((1 << 20) * group.num_rows() / group.total_byte_size().max(1)).clamp(1, 2048);
            let reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(part.try_clone()?, footer.clone());
            for batch in reader.with_row_groups(vec![number]).with_batch_size(rows as usize).build()? {
                let batch: RecordBatch = batch.map_err(io::Error::other)?;
                let writer = match &mut self.writer {
                    Some(writer) => writer,
                    slot => slot.insert(ParquetWriter::new(self.file.try_clone()?, footer.schema().clone())?),
                };
                writer.gather(batch)?;
            }
        }
        Ok(true)
    }

    fn finish(mut self) -> io::Result<(Draft, String, Vec<DataFile>)> {
        self.writer.map(ParquetWriter::end).transpose()?;
        self.file.flush().and_then(|()| self.file.sync_all())?;
        let hash = hash(&File::open(self.draft.local_path())?)?;
        Ok((self.draft, hash, self.parts))
    }
}

/// Takes files that have been merged out of readers' sight. It can be repeated.
pub(super) async fn hide(location: &Location, paths: &[String]) -> Result<()> {
    for path in paths {
        location
            .store()?
            .rename(path, &hidden(MERGED, path))
            .await
            .map_err(location.failing("merge files in"))?;
    }
    Ok(())
}

impl FilesSink {
    /// Merges this channel's files of the hours that have fallen due since it last did.
    pub(super) async fn merge(&mut self, journal: &mut Journal) -> Result<()> {
        if journal
            .state
            .output
            .replaced_ms
            .is_some_and(|ms| ms + KEEP_PARTS_MS < proved_ms() || lancer_model::clock::is_future(ms))
        {
            self.delete_parts().await.map_err(self.location.failing("merge files in"))?;
            journal.state.output.replaced_ms = None;
        }
        let (output, clock_ms) = (&journal.state.output, journal.position.clock_ms);
        let has_fallen_due =
            |hour: &_| (output.merged_ms + 1..=clock_ms).contains(&self.calendar.due_ms(*hour));
        for directory in self.directories(output, output.unmarked.iter().copied().filter(has_fallen_due)) {
            let listed = self
                .location
                .store()?
                .list(&directory)
                .await
                .map_err(self.location.failing("merge files in"))?;
            let sizes: BTreeMap<_, _> = listed.into_iter().map(|file| (file.path, file.bytes)).collect();
            let extension = if self.spec.format == FileFormat::Parquet { ".parquet" } else { ".ndjson" };
            let mut by_directory = BTreeMap::<String, Vec<_>>::new();
            for file in self.own_files(journal, &format!("{directory}/"), &format!("{directory}0")).await? {
                if let Some(bytes) = sizes
                    .get(&file.path)
                    .filter(|bytes| **bytes < SMALL_BYTES && file.path.ends_with(extension))
                {
                    by_directory.entry(directory_of(&file.path).to_owned()).or_default().push((file, *bytes));
                }
            }
            for (directory, mut small) in by_directory {
                small.reverse();
                while small.len() > 1 {
                    self.merge_some(journal, &directory, &mut small).await?;
                }
            }
        }
        journal.state.output.merged_ms = journal.state.output.merged_ms.max(clock_ms);
        Ok(())
    }

    /// Takes files off the end of `small` for as long as they go together, and merges them if there are several.
    async fn merge_some(
        &mut self,
        journal: &mut Journal,
        directory: &str,
        small: &mut Vec<(DataFile, u64)>,
    ) -> Result<()> {
        let (location, format) = (self.location.clone(), self.spec.format);
        let path = format!("{directory}/{}", self.writer.namer.next(format));
        let ((file, draft), failed) = (location.draft(&path)?, location.failing("merge files in"));
        let mut merger = Merger { file, draft, writer: None, parts: Vec::new(), bytes: 0 };
        while let Some((part, bytes)) = small.pop_if(|(_, bytes)| merger.bytes + *bytes <= MERGED_BYTES) {
            let (opened, committed) = (location.open(&part).await?, part.hash.clone());
            let added;
            (added, merger) =
                self.collector.in_turn(move || (merger.add(opened, committed, format), merger)).await;
            match added {
                Ok(true) => merger.bytes += bytes,
                Ok(false) => {
                    small.push((part, bytes));
                    break;
                }
                // Its hour is whole without the merge, so a file that somebody has damaged must not stop the sink.
                Err(error) => {
                    tracing::warn!(
                        "the files of {directory} in stream {} are not merged: {}: {error}",
                        self.stream.name(),
                        part.path
                    );
                    small.clear();
                    return Ok(());
                }
            }
            merger.parts.push(part);
        }
        if merger.parts.len() < 2 {
            return Ok(());
        }
        let (draft, hash, parts) = self.collector.in_turn(move || merger.finish()).await.map_err(&failed)?;
        location.store()?.keep(draft).await.map_err(&failed)?;
        self.collector.failpoints.reach("merge.prepared");

        let empty = DataFile {
            url: self.url(),
            path: path.clone(),
            events: 0,
            time_us: (i64::MAX, i64::MIN),
            received_ms: 0,
            hash: Some(hash),
            digest: Some(0),
        };
        let merged = parts.iter().fold(empty, |all, part| DataFile {
            events: all.events + part.events,
            time_us: (all.time_us.0.min(part.time_us.0), all.time_us.1.max(part.time_us.1)),
            received_ms: all.received_ms.max(part.received_ms),
            digest: all.digest.zip(part.digest).map(|(all, part)| (all + part) % DIGEST_MODULUS),
            ..all
        });
        let (removed_files, output): (Vec<_>, _) =
            (parts.into_iter().map(|part| part.path).collect(), &mut journal.state.output);
        (output.unpublished, output.replaced, output.replaced_ms) =
            (vec![path], removed_files.clone(), Some(now_ms()));
        journal.record(Commit { files: vec![merged], removed_files, ..journal.unmoved() }).await?;
        self.collector.failpoints.reach("merge.recorded");
        self.publish(journal).await
    }

    async fn delete_parts(&mut self) -> io::Result<()> {
        let store = self.location.store().map_err(io::Error::other)?;
        for part in store.list(MERGED).await? {
            if self.writer.namer.is_own(&part.path) {
                store.delete(&part.path).await?;
            }
        }
        Ok(())
    }
}
