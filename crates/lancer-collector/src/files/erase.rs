//! Taking erased events out of a directory's files, one file in each step.

use std::collections::BTreeSet;
use std::sync::Arc;

use lancer_catalog::DataFile;
use lancer_files::MERGED;
use lancer_model::{Count, Erasure, Minutes};

use super::FilesSink;
use super::expire::prune;
use super::names::directory_of;
use super::replace::Edit;
use crate::journal::Journal;
use crate::{Error, Result};

/// An erasure's progress. After a restart the erasure begins again, and finds nothing in the files already processed.
#[derive(Default)]
pub(super) struct Progress {
    listed: BTreeSet<String>,
    unread: Vec<String>,
    pub(super) has_merged: bool,
    /// The first file that could not be read.
    flaw: Option<String>,
}

impl FilesSink {
    /// Does one step of an erasure. Returns true once no file has any of the events.
    pub(super) async fn erase_some(&mut self, journal: &mut Journal, erasure: &Arc<Erasure>) -> Result<bool> {
        if self.erasing.unread.is_empty() {
            // Files that are committed from here on have none of the events, unless they are merged from these.
            let is_first_look = self.erasing.listed.is_empty();
            if !is_first_look && !std::mem::take(&mut self.erasing.has_merged) {
                return self.finish_erasure().await;
            }
            let files = journal.catalog.view().await?.files(self.stream.id, &journal.claim.reader).await?;
            let first_ms = erasure.arrivals_ms().start;
            let may_hold = |file: &DataFile| file.received_ms >= first_ms && self.looks_after(journal, file);
            let paths = Vec::from_iter(files.into_iter().filter(may_hold).map(|file| file.path));
            self.erasing.unread =
                paths.into_iter().filter(|path| self.erasing.listed.insert(path.clone())).collect();

            if self.erasing.unread.is_empty() {
                return self.finish_erasure().await;
            }
        }
        while let Some(path) = self.erasing.unread.pop() {
            if let Some(file) = self.look_up(journal, &path).await? {
                if let Err(flaw) = self.erase_from(journal, file, erasure).await? {
                    self.erasing.flaw.get_or_insert(flaw);
                }
                break;
            }
        }
        Ok(false)
    }

    async fn finish_erasure(&mut self) -> Result<bool> {
        self.location.clear(MERGED, |path| self.writer.namer.is_own(path)).await?;
        match self.erasing.flaw.take() {
            Some(flaw) => Err(Error::Stopped(format!(
                "a damaged file may hold some of the events to erase; delete it, or restore it: {flaw}"
            ))),
            None => Ok(true),
        }
    }

    async fn erase_from(
        &mut self,
        journal: &mut Journal,
        file: DataFile,
        erasure: &Arc<Erasure>,
    ) -> Result<std::result::Result<(), String>> {
        let chosen = erasure.clone();
        let events = match self.events_of(&file, move |event| event.is_in(&chosen)).await? {
            Some(Err(error)) => return Ok(Err(format!("{}: {error}", file.path))),
            Some(Ok(events)) if !events.is_empty() => events,
            _ => return Ok(Ok(())),
        };
        let mut counts = Minutes::default();
        // An earlier stream's files are in no ledger.
        for event in events.iter().filter(|_| self.writer.namer.is_own(&file.path)) {
            counts.at(event.received_ms)[Count::Erased] += 1;
        }
        let new = match events.len() as u64 == file.events {
            true => None,
            false => match self.draft_from(&mut vec![file.clone()], Edit::Erase(erasure.clone())).await? {
                Ok(new) => Some(new),
                Err(flaw) => return Ok(Err(flaw)),
            },
        };
        self.replace(journal, vec![file.clone()], new, counts).await?;
        // A directory's name may be an erased value. Hive's readers need the directory of each partition.
        if self.spec.hive.is_none() {
            prune(self.location.with_url(file.url.as_deref()).store()?, directory_of(&file.path)).await;
        }
        Ok(Ok(()))
    }
}
