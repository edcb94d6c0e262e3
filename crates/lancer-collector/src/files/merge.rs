//! Merging an hour's small files, once, before it is marked.

use std::collections::BTreeMap;

use lancer_catalog::DataFile;
use lancer_files::MERGED;
use lancer_model::clock::{is_future, proved_ms};
use lancer_model::{FileFormat, Minutes};

use super::FilesSink;
use super::names::directory_of;
use super::replace::{Edit, is_parquet};
use crate::Result;
use crate::journal::Journal;

const SMALL_BYTES: u64 = 64 << 20;
const MERGED_BYTES: u64 = 256 << 20;
/// Twice the longest query.
const KEEP_PARTS_MS: i64 = 10 * 60_000;

impl FilesSink {
    /// Merges this channel's files in the hours that have fallen due since the last merge.
    pub(super) async fn merge(&mut self, journal: &mut Journal) -> Result<()> {
        if journal
            .state
            .output
            .replaced_ms
            .is_some_and(|ms| ms + KEEP_PARTS_MS < proved_ms() || is_future(ms))
        {
            self.location.clear(MERGED, |path| self.writer.namer.is_own(path)).await?;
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
            let mut by_directory = BTreeMap::<String, Vec<_>>::new();
            let (own, retyped) = (
                self.own_files(journal, &format!("{directory}/"), &format!("{directory}0")).await?,
                journal.catalog.refresh(&self.stream)?.schema.retyped(),
            );
            // A merged file sorts last, so a large file with old types would come first, and mislead readers.
            if own.iter().any(|file| {
                is_parquet(file)
                    && file.schema.unwrap_or(0) < retyped
                    && sizes.get(&file.path) >= Some(&SMALL_BYTES)
            }) {
                continue;
            }
            for file in own {
                let is_current = is_parquet(&file) == (self.spec.format == FileFormat::Parquet);
                if let Some(bytes) = sizes.get(&file.path).filter(|bytes| **bytes < SMALL_BYTES && is_current)
                {
                    by_directory.entry(directory_of(&file.path).to_owned()).or_default().push((file, *bytes));
                }
            }
            for mut small in by_directory.into_values() {
                while small.len() > 1 {
                    self.merge_some(journal, &mut small).await?;
                }
            }
        }
        journal.state.output.merged_ms = journal.state.output.merged_ms.max(clock_ms);
        Ok(())
    }

    /// Takes files off the front of `small` for as long as they go together, and merges them.
    async fn merge_some(&mut self, journal: &mut Journal, small: &mut Vec<(DataFile, u64)>) -> Result<()> {
        let sums = small.iter().scan(0, |sum, (file, bytes)| {
            *sum += bytes;
            (*sum <= MERGED_BYTES).then(|| file.clone())
        });
        let mut parts = Vec::from_iter(sums);
        let edit = match parts.iter().all(|part| part.schema == parts[0].schema) || !is_parquet(&parts[0]) {
            true => Edit::Nothing,
            false => Edit::Refit(journal.catalog.refresh(&self.stream)?),
        };
        match self.draft_from(&mut parts, edit).await? {
            Ok(merged) => {
                small.drain(..parts.len());
                self.erasing.has_merged = true;
                self.replace(journal, parts, Some(merged), Minutes::default()).await
            }
            // The hour is complete without the merge, so a damaged file must not stop the sink.
            Err(flaw) => {
                tracing::warn!("cannot merge some files of stream {}: {flaw}", self.stream.name());
                small.clear();
                Ok(())
            }
        }
    }
}
