//! Keeping a table small: which snapshots go, and which files no snapshot needs.

use std::collections::BTreeSet;

use lancer_files::file_name;

use crate::commit::ENGINE;
use crate::manifest::Manifest;
use crate::metadata::{MAIN, Requirement, Snapshot, Update};
use crate::{Outcome, Result, Table};

/// Which of Lancer's snapshots a table keeps. Other writers must expire their own snapshots.
#[derive(Debug, Clone, Copy)]
pub struct Expiry {
    /// Keep at most this many.
    pub kept: usize,
    /// Keep none from before this time.
    pub since_ms: i64,
}

impl Table {
    /// Whether a tag or another branch has a snapshot.
    fn is_pinned(&self, snapshot: &Snapshot) -> bool {
        self.metadata
            .refs
            .iter()
            .any(|(name, reference)| name != MAIN && reference.snapshot_id == snapshot.snapshot_id)
    }

    /// The snapshots to expire when another is added. After a move all expire, because they name files in the old place.
    pub(crate) fn expired(&self, expiry: Option<Expiry>) -> Vec<i64> {
        let Expiry { kept, since_ms } = expiry.unwrap_or(Expiry { kept: usize::MAX, since_ms: i64::MIN });
        let is_own =
            |snapshot: &Snapshot| snapshot.summary.get(ENGINE.0).is_some_and(|engine| engine == ENGINE.1);
        let mut own = Vec::from_iter(
            self.metadata.snapshots.iter().filter(|snapshot| self.has_moved() || is_own(snapshot)),
        );
        own.sort_by_key(|snapshot| -snapshot.sequence_number);
        let is_due = |(newer, snapshot): &(usize, &Snapshot)| {
            (self.has_moved() || newer + 1 >= kept || snapshot.timestamp_ms < since_ms)
                && !self.is_pinned(snapshot)
        };
        own.into_iter().enumerate().filter(is_due).map(|(_, snapshot)| snapshot.snapshot_id).collect()
    }

    /// Whether a snapshot other than the current one is due to go.
    pub fn has_expired_snapshots(&self, since_ms: i64) -> bool {
        let expired = self.expired(Some(Expiry { kept: usize::MAX, since_ms }));
        expired.iter().any(|id| Some(*id) != self.metadata.current_snapshot_id)
    }

    /// The names of its tags and other branches, whose snapshots never expire.
    pub fn pins(&self) -> Vec<&str> {
        self.metadata.refs.keys().map(String::as_str).filter(|name| *name != MAIN).collect()
    }

    /// The URLs of the lists, manifests and files of some snapshots. With `may_be_gone`, a missing list or manifest is passed over.
    pub(crate) async fn reach(
        &self,
        snapshots: Vec<&Snapshot>,
        may_be_gone: bool,
    ) -> Result<BTreeSet<String>> {
        let mut urls = BTreeSet::new();
        let get = async |url: &str| match self.storage.get(url).await {
            Err(error) if may_be_gone && error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            got => got.map(Some),
        };
        for snapshot in snapshots {
            urls.insert(snapshot.manifest_list.clone());
            let Some(list) = get(&snapshot.manifest_list).await? else { continue };
            for manifest in lancer_tasks::blocking(move || Manifest::read_list(&list)).await? {
                if urls.insert(manifest.path.clone())
                    && let Some(bytes) = get(&manifest.path).await?
                {
                    let entries = lancer_tasks::blocking(move || manifest.read(&bytes)).await?;
                    urls.extend(entries.into_iter().map(|entry| entry.file.path));
                }
            }
        }
        Ok(urls)
    }

    /// The URLs of the files in the table's directory that `is_own` selects and no snapshot needs. This includes files that
    /// are about to be committed.
    pub async fn orphans(&mut self, is_own: impl Fn(&str) -> bool) -> Result<BTreeSet<String>> {
        let (root, mut own) = (self.url(""), Vec::new());
        let (store, directory) = self.storage.find(&root)?;
        for part in ["data", "metadata"] {
            let listed = store.list(&format!("{directory}{part}")).await?;
            own.extend(listed.into_iter().filter(|file| is_own(file_name(&file.path))).map(|file| file.path));
        }
        self.refresh().await?;
        // Another writer may be forgetting the history, and has then deleted some of it already.
        let mut needed = self.reach(self.metadata.snapshots.iter().collect(), true).await?;
        needed.extend(self.reach(Vec::from_iter(self.metadata.snapshot()), false).await?);
        // Compare by file name, because one location has several URLs.
        let needed = BTreeSet::from_iter(needed.iter().map(|url| file_name(url)));
        own.retain(|path| !needed.contains(file_name(path)));
        Ok(own
            .into_iter()
            .filter_map(|path| Some(format!("{root}{}", path.strip_prefix(&directory)?)))
            .collect())
    }

    /// Removes every snapshot, from any writer, except the current and pinned snapshots, and deletes the files that only
    /// they used. The files are deleted first, so that none is left behind if this is interrupted.
    pub async fn forget_history(&mut self) -> Result<()> {
        loop {
            self.refresh().await?;
            let is_kept = |snapshot: &&Snapshot| {
                Some(snapshot.snapshot_id) == self.metadata.current_snapshot_id || self.is_pinned(snapshot)
            };
            let (kept, old): (Vec<_>, Vec<_>) = self.metadata.snapshots.iter().partition(is_kept);
            let snapshot_ids = Vec::from_iter(old.iter().map(|snapshot| snapshot.snapshot_id));
            if old.is_empty() {
                return Ok(());
            }
            let (needed, mut lists) = (
                self.reach(kept, false).await?,
                Vec::from_iter(old.iter().map(|snapshot| &snapshot.manifest_list)),
            );
            let mut unneeded =
                Vec::from_iter(self.reach(old, true).await?.into_iter().filter(|url| !needed.contains(url)));
            // Delete each file before the manifest or list that names it.
            lists.sort();
            unneeded.sort_by_key(|url| (lists.binary_search(&url).is_ok(), url.ends_with(".avro")));
            for url in &unneeded {
                self.storage.delete(url).await?;
            }
            let requirements = vec![Requirement::Uuid { uuid: self.metadata.table_uuid.clone() }];
            if self.update(requirements, vec![Update::RemoveSnapshots { snapshot_ids }]).await?
                == Outcome::Done
            {
                return Ok(());
            }
        }
    }
}
