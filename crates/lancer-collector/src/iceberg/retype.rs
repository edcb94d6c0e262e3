//! Giving a table's column another type.
//!
//! This needs a new column of the same name, which older files lack. So those files are rewritten first, and one commit
//! then swaps the files and the schema. Until then the table stays as it was, and the sink's events wait in the buffer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lancer_iceberg::{Change, DataFile, Layout, LiveFile, Operation, Scan};
use lancer_model::Stream;
use tokio::time::Instant;

use super::remove::directory_for;
use super::unreadable;
use super::writing::Writing;
use crate::journal::Journal;
use crate::rewrite::refitted;
use crate::upkeep::Upkeep;
use crate::{Error, Result};

/// How often the other partitions' channels check whether the first partition's channel has finished.
const POLL: Duration = Duration::from_millis(250);
/// How often the first partition's channel checks the table while another channel may still commit a column's old type.
const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Progress {
    stream: Arc<Stream>,
    layout: Layout,
    scan: Scan,
    /// The positions in the scan of the files that are yet to be looked at.
    unread: Vec<usize>,
    /// The new files, by the URL of the file that each replaces.
    rewritten: BTreeMap<String, DataFile>,
    /// The URLs of the channel's files that no snapshot has, by the ends of their names.
    uncommitted: BTreeMap<String, String>,
}

impl Progress {
    /// Returns how urgent the rewrite is. If it only brings values back from `_extra`, delivery can continue meanwhile.
    fn urgency(&self) -> Upkeep {
        if self.layout.replaced.is_empty() { Upkeep::More } else { Upkeep::Urgent }
    }
}

/// Whether another partition's channel has not yet taken up the stream's last change of a type. That channel may be about to
/// add the column to the table with its old type, and would then wait for the first partition's channel to retype it.
async fn others_lag(journal: &Journal, stream: &Stream) -> Result<bool> {
    if stream.partitions() == 1 || stream.schema.retyped() == 0 {
        return Ok(false);
    }
    let survey = journal.catalog.survey(stream.id).await?;
    let version = |partition| survey.of(&journal.claim.reader, partition).schema.unwrap_or(0);
    Ok((1..stream.partitions()).any(|partition| version(partition) < stream.schema.retyped()))
}

impl Writing {
    /// Does one step of giving the table the stream's types. Returns `Done` if there is nothing to do now.
    pub(super) async fn retype_some(&mut self, journal: &mut Journal) -> Result<Upkeep> {
        if let Some(progress) = self.retyping.take() {
            return self.go_on(journal, progress).await;
        }
        let stream = journal.catalog.refresh(&self.stream)?;
        let (version, is_declared) =
            (stream.schema.version(), journal.schema.is_some_and(|known| known < stream.schema.retyped()));
        if journal.schema >= Some(version) && self.schedule.has_looked_at_types {
            return Ok(Upkeep::Done);
        } else if self.has_rows() {
            // Uncommitted rows use the table's field ids, so other writers' ids must not be loaded before the rows are
            // committed.
            return if is_declared { Err(Error::Again) } else { Ok(Upkeep::Done) };
        }
        self.schedule.has_looked_at_types = false;
        // This is asked before the refresh, so that the table then has every commit of the channels that have caught up.
        let must_recheck = journal.claim.partition == 0 && others_lag(journal, &stream).await?;
        self.table.refresh().await?;
        if let Some(wider) = self.wider(&stream.schema) {
            journal.catalog.register_schema(stream, wider).await?;
            return Ok(Upkeep::Urgent);
        }
        let layout = self.layout(&stream.schema)?;
        match (layout.replaced.is_empty(), journal.claim.partition) {
            (false, 1..) => {
                tokio::time::sleep(POLL).await;
                return Ok(Upkeep::Urgent);
            }
            (false, 0) => return self.begin(stream, layout, BTreeMap::new()).await,
            (true, 0) if is_declared => return self.begin(stream, layout, BTreeMap::new()).await,
            (true, _) => self.schedule.has_looked_at_types = !must_recheck,
        }
        if journal.schema < Some(version) {
            journal.record_schema(version).await?;
        }
        Ok(if must_recheck { Upkeep::At(Instant::now() + RECHECK) } else { Upkeep::Done })
    }

    async fn begin(
        &mut self,
        stream: Arc<Stream>,
        layout: Layout,
        rewritten: BTreeMap<String, DataFile>,
    ) -> Result<Upkeep> {
        let ids = Vec::from_iter(layout.replaced.iter().copied().chain(layout.schema.id("_extra")));
        let namer = &self.writer.namer;
        let orphans = self.table.orphans(|name| namer.is_stale(name)).await?;
        let uncommitted =
            orphans.into_iter().filter_map(|url| Some((url.rsplit_once('-')?.1.to_owned(), url))).collect();
        let scan = self.table.scan(&ids).await?;
        let may_change = |file: &DataFile| ids.iter().any(|id| file.may_have(*id));
        let is_left = |file: &DataFile| {
            may_change(file) && (!rewritten.contains_key(&file.path) || scan.has_deletes(file))
        };
        let unread = (0..scan.files.len()).filter(|at| is_left(&scan.files[*at].file)).collect();
        Ok(self.retyping.insert(Progress { stream, layout, scan, unread, rewritten, uncommitted }).urgency())
    }

    async fn go_on(&mut self, journal: &mut Journal, mut progress: Progress) -> Result<Upkeep> {
        let Some(at) = progress.unread.pop() else { return self.swap(journal, progress).await };
        let (Progress { stream, layout, scan, .. }, live) = (&progress, &progress.scan.files[at]);
        let is_needed = layout.replaced.iter().any(|id| live.file.may_have(*id)) || {
            let gains = self.collector.gains_from_extra(
                scan.read(&live.file, |_| true).await?,
                stream,
                layout.schema.to_arrow(),
            );
            gains.await.map_err(|error| unreadable(&live.file.path, &error))?
        };
        if is_needed {
            let new = self.rewrite_once(&progress, live).await?;
            progress.rewritten.insert(live.file.path.clone(), new);
        }
        Ok(self.retyping.insert(progress).urgency())
    }

    /// Rewrites a file. The new name's ending is derived from the inputs, so after a restart the file is found and reused.
    /// It then gets this owner's epoch, because an earlier owner may still delete its own orphans.
    async fn rewrite_once(
        &mut self,
        Progress { stream, layout, scan, uncommitted, .. }: &Progress,
        live: &LiveFile,
    ) -> Result<DataFile> {
        let recipe = serde_json::json!([
            live.file.path,
            layout.schema,
            stream.schema,
            stream.spec.time,
            env!("CARGO_PKG_VERSION")
        ]);
        let ending = format!("{}.parquet", &blake3::hash(recipe.to_string().as_bytes()).to_hex()[..32]);
        let name = self.writer.namer.ending_in(&ending);
        let (url, columns) =
            (self.table.url(&format!("{}/{name}", directory_for(&live.file))), layout.schema.to_arrow());
        // Without a schema change, the earlier file may already be committed and replaced, and soon be deleted as an orphan.
        let is_lasting = !scan.has_deletes(&live.file) && !layout.replaced.is_empty();
        if let Some(earlier) = uncommitted.get(&ending).filter(|_| is_lasting) {
            self.table.rename(earlier, &url).await?;
        }
        if is_lasting
            && let Some((bytes, footer)) =
                self.table.footer(&url).await.map_err(lancer_iceberg::Error::from)?
        {
            return Ok(live.file.replacement(url, (bytes, &footer)));
        }
        let mut new = self
            .rewrite((scan, &[live]), columns.clone(), |rows| refitted(rows, stream, columns.clone()))
            .await?;
        if is_lasting {
            self.table.rename(&std::mem::replace(&mut new.path, url), &new.path).await?;
        }
        Ok(new)
    }

    async fn swap(
        &mut self,
        journal: &mut Journal,
        Progress { stream, layout, scan, rewritten, .. }: Progress,
    ) -> Result<Upkeep> {
        let pairs =
            scan.files.iter().filter_map(|live| Some((live, rewritten.get(&live.file.path)?.clone())));
        let (removed, added): (Vec<_>, Vec<_>) = pairs.unzip();
        let is_idle = removed.is_empty() && layout.replaced.is_empty();
        let (operation, removed) = (Operation::Replace, Some((&scan, removed)));
        let change = Change { operation, layout: Some(&layout), added: &added, removed, ..Change::default() };
        if is_idle || self.commit(journal, change, journal.unmoved()).await? {
            return journal.record_schema(stream.schema.version()).await.map(|()| Upkeep::More);
        }
        // Another writer has added or compacted files. The rewrites of the other files are still usable.
        self.table.refresh().await?;
        let again = self.layout(&stream.schema)?;
        let rewritten = if again == layout { rewritten } else { BTreeMap::new() };
        self.begin(stream, again, rewritten).await
    }
}
