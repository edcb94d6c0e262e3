//! Files that were in a sink's directory before its channel began.
//!
//! A deleted stream's files are listed so that queries read them, as any other reader of the directory does. They are in no
//! ledger, and only an erasure or a change of type rewrites them. A recovered stream takes its files back as its own.

use std::collections::BTreeSet;
use std::io;

use lancer_catalog::{Commit, DataFile};
use lancer_model::{Count, Minutes};
use lancer_tasks::blocking;

use super::inspect::inspect;
use super::names::Namer;
use super::{FilesSink, verify};
use crate::Result;
use crate::identity::Visitor;
use crate::journal::Journal;

const FILES_AT_ONCE: usize = 100;

impl FilesSink {
    pub(super) async fn adopt_files(&mut self, journal: &mut Journal) -> Result<()> {
        let (is_recovered, is_first) = (!self.stream.recovered_to.is_empty(), journal.claim.partition == 0);
        let mut paths = if is_recovered || is_first {
            verify::list(&self.location, &self.spec).await?
        } else {
            BTreeSet::new()
        };
        // Sync after listing, so that a stream which another node has just created is not mistaken for a deleted stream.
        journal.catalog.sync().await?;
        let streams = journal.catalog.streams();
        let is_deleted = |path: &str| {
            Namer::stream_of(path).is_some_and(|id| streams.values().all(|stream| stream.id != id))
        };
        paths.retain(|path| {
            (is_recovered && self.writer.namer.is_own(path)) || (is_first && is_deleted(path))
        });
        if !paths.is_empty() {
            let known = journal.catalog.view().await?.files(self.stream.id, &journal.claim.reader).await?;
            known.iter().for_each(|file| _ = paths.remove(&file.path));
        }
        let mut commit = journal.unmoved();
        while paths.iter().any(|path| is_deleted(path)) {
            let stream = journal.catalog.refresh(&self.stream)?;
            let schema = stream.schema.beside_earlier_files();
            if schema == stream.schema {
                break;
            }
            journal.catalog.register_schema(stream, schema).await?;
        }
        for path in paths {
            let named = DataFile { url: self.url(), path, ..DataFile::default() };
            let (opened, is_own) = (self.location.open(&named).await?, self.writer.namer.is_own(&named.path));
            let (found, counts) = blocking(move || {
                let mut counts = Minutes::default();
                let found = inspect(opened, &named, |event| {
                    counts.at(event.received_ms)[Count::Inherited] += i64::from(is_own)
                });
                (found.map_err(|error| format!("{}: {error}", named.path)), counts)
            })
            .await;
            match found {
                Ok(file) => {
                    commit.files.push(file);
                    commit.counts.add(&counts);
                }
                Err(error) => {
                    tracing::warn!("stream {} cannot read the earlier file {error}", self.stream.name())
                }
            }
            if commit.files.len() == FILES_AT_ONCE {
                journal.record(std::mem::replace(&mut commit, journal.unmoved())).await?;
            }
        }
        journal.record(Commit { has_adopted: true, ..commit }).await
    }

    /// Whether this channel is responsible for rewriting a file. Partition 0's channel rewrites an earlier stream's files.
    pub(super) fn looks_after(&self, journal: &Journal, file: &DataFile) -> bool {
        self.writer.namer.is_own(&file.path) || (journal.claim.partition == 0 && self.is_adopted(file))
    }

    pub(super) fn is_adopted(&self, file: &DataFile) -> bool {
        Namer::stream_of(&file.path) != Some(self.stream.id)
    }

    pub(super) async fn visit_files(&mut self, journal: &Journal, each: Visitor<'_>) -> Result<()> {
        for file in self.all_own_files(journal).await? {
            let events = self.events_of(&file, |_| true).await?;
            let events =
                events.unwrap_or_else(|| Err(io::Error::other(format!("there is no {}", file.path))));
            events.map_err(self.location.failing("read"))?.into_iter().for_each(|event| each(event.held()));
        }
        Ok(())
    }
}
