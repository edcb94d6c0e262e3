//! Keeping one type for each column in all of a directory's files.
//!
//! The catalog has, for each file, the version of the stream's schema that it agrees with. After a change of type, each
//! channel looks at its older files, and rewrites those that differ.
//!
//! Meanwhile no reader may get a wrong value. DuckDB takes the types of the first file that it is given, and rounds the
//! values of the others to them. So a file with new types is published only if its hour, its day and the table each then
//! start with such a file.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Fields;
use lancer_catalog::{Commit, DataFile};
use lancer_decode::{has_types, known_types};
use lancer_files::STAGING;
use lancer_model::{Minutes, Stream};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::ParquetMetaData;
use tokio::time::Instant;

use super::FilesSink;
use super::hours::Hour;
use super::names::directory_of;
use super::replace::{Edit, Part, columns_for, is_parquet, unless_damaged};
use crate::journal::Journal;
use crate::{Error, Result};

/// While a channel has no more files and events than this, its files also get the columns that were added after them.
/// Some readers fail on a file that has more or fewer columns than the first.
const SMALL: (usize, u64) = (100, 1_000_000);
/// How many files that need no rewrite are recorded in one commit.
const EXAMINED_AT_ONCE: usize = 200;
/// How long a commit waits for another partition's channel to rewrite a file.
const PATIENCE: Duration = Duration::from_secs(120);

/// The files to examine, and the stream whose schema they must match.
pub(super) struct Outdated {
    stream: Arc<Stream>,
    is_small: bool,
    /// The files left to examine, taken from the end.
    paths: Vec<String>,
}

impl Outdated {
    fn has(&self, file: &DataFile) -> bool {
        let schema = &self.stream.schema;
        is_parquet(file)
            && file.schema < Some(if self.is_small { schema.version() } else { schema.retyped() })
    }
}

impl FilesSink {
    /// Lists outdated files: the table's first file, then each directory's first file, newest first, then the rest.
    async fn list_outdated(&mut self, journal: &Journal) -> Result<Outdated> {
        let stream = journal.catalog.refresh(&self.stream)?;
        let mut own = journal.catalog.view().await?.files(stream.id, &journal.claim.reader).await?;
        own.retain(|file| file.url.as_deref() == self.location.url() && self.looks_after(journal, file));
        let events: u64 =
            own.iter().chain(self.prepared.iter().map(|(_, file)| file)).map(|file| file.events).sum();
        let is_small = own.len() + self.prepared.len() <= SMALL.0 && events <= SMALL.1;
        let mut outdated = Outdated { stream, is_small, paths: Vec::new() };
        let is_first = |at: usize| at == 0 || directory_of(&own[at - 1].path) != directory_of(&own[at].path);
        let mut order = Vec::from_iter((0..own.len()).filter(|at| outdated.has(&own[*at])));
        order.sort_by_key(|at| (*at == 0, is_first(*at), *at));
        outdated.paths = order.into_iter().map(|at| own[at].path.clone()).collect();
        Ok(outdated)
    }

    /// Rewrites one file, or looks at many that need no rewrite. Returns whether there may be more to do.
    pub(super) async fn retype_some(&mut self, journal: &mut Journal) -> Result<bool> {
        let version = journal.catalog.refresh(&self.stream)?.schema.version();
        if journal.schema >= Some(version) {
            return Ok(false);
        }
        let known = self
            .outdated
            .take()
            .filter(|known| known.stream.schema.version() == version && !known.paths.is_empty());
        let mut outdated = match known {
            Some(known) => known,
            None => self.list_outdated(journal).await?,
        };
        if outdated.paths.is_empty() {
            return journal.record_schema(outdated.stream.schema.version()).await.map(|()| true);
        }
        let (mut examined, mut has_rewritten) = (Vec::new(), false);
        while !has_rewritten
            && examined.len() < EXAMINED_AT_ONCE
            && let Some(path) = outdated.paths.pop()
        {
            if let Some(file) = self.look_up(journal, &path).await?.filter(|file| outdated.has(file)) {
                has_rewritten = self.retype(journal, &outdated, &file).await?;
                examined.extend((!has_rewritten).then_some(file));
            }
        }
        self.record_examined(journal, examined, &outdated).await?;
        self.outdated = Some(outdated);
        Ok(true)
    }

    async fn record_examined(
        &self,
        journal: &mut Journal,
        mut files: Vec<DataFile>,
        outdated: &Outdated,
    ) -> Result<()> {
        files.iter_mut().for_each(|file| file.schema = Some(outdated.stream.schema.version()));
        let removed_files = Vec::from_iter(files.iter().map(|file| file.path.clone()));
        if files.is_empty() {
            Ok(())
        } else {
            journal.record(Commit { files, removed_files, ..journal.unmoved() }).await
        }
    }

    /// Rewrites a published file if necessary, and returns whether it did.
    async fn retype(&mut self, journal: &mut Journal, outdated: &Outdated, file: &DataFile) -> Result<bool> {
        let footer = unless_damaged(&self.location, self.location.store()?.footer(&file.path).await)?;
        let Ok(Some((_, footer))) = footer else { return Ok(false) };
        let Ok(stored) = parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None) else {
            return Ok(false);
        };
        // An earlier stream may have had fractions where this one has seen only whole numbers.
        let wider = outdated.stream.schema.widened_for(&known_types(stored.fields()));
        if let Some(wider) = wider.filter(|_| self.is_adopted(file)) {
            journal.catalog.register_schema(outdated.stream.clone(), wider).await?;
            return Err(Error::Again);
        } else if !self.needs_rewrite(outdated, file, (&footer, stored.fields())).await? {
            return Ok(false);
        }
        match self.draft_from(&mut vec![file.clone()], Edit::Refit(outdated.stream.clone())).await? {
            Ok(new) => {
                self.replace(journal, vec![file.clone()], Some(new), Minutes::default()).await.map(|()| true)
            }
            Err(flaw) => {
                tracing::warn!(
                    "cannot rewrite a file of stream {} with the new types: {flaw}",
                    self.stream.name()
                );
                Ok(false)
            }
        }
    }

    /// Whether a file needs a rewrite. Reads only the footer, unless a declaration may bring values back from `_extra`.
    async fn needs_rewrite(
        &self,
        Outdated { stream, is_small, .. }: &Outdated,
        file: &DataFile,
        (footer, stored): (&ParquetMetaData, &Fields),
    ) -> Result<bool> {
        let columns = columns_for(stream, stored);
        if !has_types(stored, columns.fields(), *is_small && !self.is_adopted(file)) {
            return Ok(true);
        }
        let mut extra = footer
            .row_groups()
            .iter()
            .flat_map(|group| group.columns())
            .filter(|chunk| chunk.column_path().parts() == ["_extra"]);
        let is_empty = extra.all(|chunk| {
            chunk.statistics().and_then(|all| all.null_count_opt()) == Some(chunk.num_values() as u64)
        });
        if is_empty || file.schema.unwrap_or(0) >= stream.schema.retyped() {
            return Ok(false);
        }
        let Ok(Part::Parquet(opened)) = self.open_part(file).await? else { return Ok(false) };
        let gains = async { self.collector.gains_from_extra(opened.read(|_| true)?, stream, columns).await };
        Ok(unless_damaged(&self.location, gains.await)?.unwrap_or(false))
    }

    /// Rewrites the next commit's files with the current types, and waits until no file with old types leads them.
    pub(super) async fn make_way(&mut self, journal: &mut Journal) -> Result<()> {
        if !self.prepared.iter().any(|(_, file)| is_parquet(file)) {
            return Ok(());
        }
        let stream = journal.catalog.refresh(&self.stream)?;
        if self.prepared.iter().any(|(_, file)| file.schema < Some(stream.schema.version())) {
            let outdated = self.list_outdated(journal).await?;
            for at in 0..self.prepared.len() {
                let (hour, file): (Hour, DataFile) = self.prepared[at].clone();
                if outdated.has(&file) {
                    let new = self
                        .draft_from(&mut vec![file.clone()], Edit::Refit(outdated.stream.clone()))
                        .await?;
                    self.prepared[at] = (
                        hour,
                        new.map_err(|flaw| {
                            Error::Sink(format!("cannot read the newly written file {flaw}"))
                        })?,
                    );
                    self.location
                        .prepare()
                        .await?
                        .delete(&lancer_files::hidden(STAGING, &file.path))
                        .await
                        .map_err(self.location.failing("write to"))?;
                }
            }
        }
        let deadline = Instant::now() + PATIENCE;
        while let Some(first) = self.first_in_the_way(journal, &stream).await? {
            if self.looks_after(journal, &first) {
                let outdated = Outdated { stream: stream.clone(), is_small: false, paths: Vec::new() };
                if !self.retype(journal, &outdated, &first).await? {
                    self.record_examined(journal, vec![first], &outdated).await?;
                }
            } else if Instant::now() > deadline {
                return Err(Error::Sink(format!(
                    "timed out waiting for another partition to rewrite {} with the new types",
                    first.path
                )));
            } else if !self.retype_some(journal).await? {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// Finds a file with old types that leads a directory about to get new types. This channel's files are returned first.
    async fn first_in_the_way(&self, journal: &Journal, stream: &Stream) -> Result<Option<DataFile>> {
        let (retyped, sink) = (stream.schema.retyped(), &journal.claim.reader);
        if retyped == 0 || (stream.partitions() == 1 && journal.schema >= Some(retyped)) {
            return Ok(None);
        }
        let mut view = journal.catalog.view().await?;
        let survey = view.survey(stream.id, None).await?;
        if (0..stream.partitions()).all(|index| survey.of(sink, index).schema >= Some(retyped)) {
            return Ok(None);
        }
        let mut files = view.files(stream.id, sink).await?;
        files.retain(|file| is_parquet(file) && file.url.as_deref() == self.location.url());
        let mut firsts = BTreeSet::new();
        for (_, new) in &self.prepared {
            for end in new.path.match_indices('/').map(|(at, _)| at + 1).chain([0]) {
                let first = files.partition_point(|file| file.path.as_str() < &new.path[..end]);
                firsts.extend(
                    files
                        .get(first)
                        .filter(|file| file.path < new.path && file.schema < Some(retyped))
                        .map(|_| first),
                );
            }
        }
        Ok(firsts
            .into_iter()
            .map(|at| &files[at])
            .min_by_key(|file| !self.looks_after(journal, file))
            .cloned())
    }
}
