//! Keeping a table tidy: compaction, retention, and deleting orphans. A failure here holds up no delivery.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lancer_iceberg::{Change, DataFile, LiveFile, Operation, Scan};
use lancer_model::clock::proved_ms;
use lancer_model::is_believable;
use tokio::time::Instant;

use super::writing::Writing;
use crate::Result;
use crate::files::Namer;
use crate::journal::Journal;
use crate::upkeep::Upkeep;

/// This many files of one partition, with similar row counts, are merged.
const FAN_IN: usize = 10;
const SMALL_BYTES: u64 = 32 << 20;
const MERGED_BYTES: u64 = 256 << 20;
const MAX_MERGED: usize = 200;
/// All of a partition's small files are merged once it has had no new data for this long.
const QUIET_MS: i64 = 3_600_000;
const EXPIRED_AT_ONCE: usize = 20;
/// How often to look for the other partitions' small files, and how often to review the whole table.
const GLANCE: Duration = Duration::from_secs(60);
const REVIEW: Duration = Duration::from_secs(3600);
/// An orphan is deleted by the second sweep that finds it, so a reader of an expired snapshot has this long to finish.
const SWEEP: Duration = Duration::from_secs(15 * 60);

pub(super) struct Schedule {
    pub(super) has_looked_at_types: bool,
    /// The number of appends since the last search for small files.
    pub(super) appends: usize,
    glance_at: Instant,
    review_at: Instant,
    sweep_at: Instant,
    /// The orphans that the last sweep found.
    orphans: BTreeSet<String>,
    jobs: Option<(Scan, Jobs)>,
}

/// The pending jobs, each with the positions of its files in the scan.
type Jobs = Vec<(Job, Vec<usize>)>;

#[derive(Clone, Copy)]
enum Job {
    Compact,
    Expire,
}

impl Default for Schedule {
    fn default() -> Self {
        let now = Instant::now();
        let (glance_at, review_at, sweep_at) = (now + GLANCE, now, now + GLANCE);
        Self {
            has_looked_at_types: false,
            appends: 0,
            glance_at,
            review_at,
            sweep_at,
            orphans: BTreeSet::new(),
            jobs: None,
        }
    }
}

impl Writing {
    pub(super) async fn tend(&mut self, journal: &mut Journal) -> Result<Upkeep> {
        // The next commit is soon, and an upkeep step follows it.
        if self.has_rows() {
            return Ok(Upkeep::Done);
        }
        match self.step(journal).await {
            // No commit is in doubt, so the channel's state is known.
            Err(error @ (crate::Error::Sink(_) | crate::Error::Stopped(_)))
                if journal.state.intent.is_none() =>
            {
                tracing::warn!(
                    "sink {} of stream {} cannot compact or clean up its table: {error}",
                    self.sink,
                    self.stream.name()
                )
            }
            outcome => outcome?,
        }
        let Schedule { glance_at, review_at, sweep_at, .. } = self.schedule;
        Ok(match (journal.claim.partition, self.stream.partitions()) {
            _ if self.schedule.jobs.is_some() => Upkeep::More,
            (0, 1) => Upkeep::At(sweep_at.min(review_at)),
            (0, _) => Upkeep::At(sweep_at.min(review_at).min(glance_at)),
            _ => Upkeep::At(sweep_at),
        })
    }

    async fn step(&mut self, journal: &mut Journal) -> Result<()> {
        let (now, is_first, schedule) = (Instant::now(), journal.claim.partition == 0, &mut self.schedule);
        if schedule.sweep_at <= now {
            schedule.sweep_at = now + SWEEP;
            return self.sweep(journal).await;
        }
        let is_review = schedule.review_at <= now;
        let is_glance =
            schedule.appends >= FAN_IN || (self.stream.partitions() > 1 && schedule.glance_at <= now);
        if is_first && schedule.jobs.is_none() && (is_review || is_glance) {
            (schedule.appends, schedule.glance_at) = (0, now + GLANCE);
            schedule.review_at = if is_review { now + REVIEW } else { schedule.review_at };
            self.plan(journal, is_review).await?;
        }
        let Some((scan, mut jobs)) = self.schedule.jobs.take() else { return Ok(()) };
        if let Some((job, positions)) = jobs.pop() {
            let files = Vec::from_iter(positions.into_iter().map(|at| &scan.files[at]));
            match job {
                Job::Compact => self.compact(journal, (&scan, &files)).await?,
                Job::Expire => _ = self.remove(journal, (&scan, &files), None).await?,
            }
        }
        self.schedule.jobs = (!jobs.is_empty()).then_some((scan, jobs));
        Ok(())
    }

    /// Plans compaction and expiry: over the whole table if `is_review`, and otherwise over its latest files.
    async fn plan(&mut self, journal: &mut Journal, is_review: bool) -> Result<()> {
        self.table.refresh().await?;
        if is_review && self.table.has_expired_snapshots(self.expiry().since_ms) {
            self.commit(journal, Change::default(), journal.unmoved()).await?;
        }
        let ids = ["_time", "_received"].map(|name| self.table.metadata().schema().id(name).unwrap_or(0));
        let scan =
            if is_review { self.table.scan(&ids).await? } else { self.table.scan_latest(&ids).await? };
        let newest = |file: &DataFile| {
            let [time_ms, received_ms] = ids.map(|id| file.range(id).map(|(_, last_us)| last_us / 1000));
            time_ms.zip(received_ms)
        };
        let first_kept_ms = self
            .spec()
            .retention
            .filter(|_| is_review)
            .map_or(i64::MIN, |retention| proved_ms() - retention.ms());
        let is_expired = |file: &DataFile| {
            newest(file).is_some_and(|(time, received)| if is_believable(time, received) { time } else { received } < first_kept_ms)
        };
        let (expired, kept): (Vec<_>, Vec<_>) =
            (0..scan.files.len()).partition(|at| is_expired(&scan.files[*at].file));

        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for (at, file) in kept.into_iter().map(|at| (at, &scan.files[at].file)) {
            if file.bytes < SMALL_BYTES && Namer::stream_of(&file.path) == Some(self.stream.id) {
                partitions.entry((file.spec_id, &file.partition)).or_default().push(at);
            }
        }
        let mut jobs = Vec::new();
        for mut small in partitions.into_values() {
            let file = |at: &usize| &scan.files[*at].file;
            let is_quiet = is_review
                && small.iter().all(|at| {
                    newest(file(at)).is_some_and(|(_, received)| received < proved_ms() - QUIET_MS)
                });
            let level = |at: &usize| if is_quiet { 0 } else { file(at).rows.max(1).ilog10() };
            small.sort_by_key(|at| (level(at), newest(file(at))));
            for alike in
                small.chunk_by(|a, b| level(a) == level(b)).filter(|alike| is_quiet || alike.len() >= FAN_IN)
            {
                let at_once = MERGED_BYTES / alike.iter().map(|at| file(at).bytes).max().unwrap_or(1).max(1);
                let groups = alike.chunks((at_once as usize).min(MAX_MERGED)).filter(|group| group.len() > 1);
                jobs.extend(groups.map(|group| (Job::Compact, group.to_vec())));
            }
        }
        jobs.extend(expired.chunks(EXPIRED_AT_ONCE).map(|some| (Job::Expire, some.to_vec())));
        self.schedule.jobs = (!jobs.is_empty()).then_some((scan, jobs));
        Ok(())
    }

    /// Merges some files of one partition into one. If another writer changes them first, nothing is committed.
    pub(super) async fn compact(
        &mut self,
        journal: &mut Journal,
        (scan, parts): (&Scan, &[&LiveFile]),
    ) -> Result<()> {
        let merged = self.rewrite((scan, parts), scan.schema.to_arrow(), |rows| rows).await?;
        let added = Vec::from_iter(Some(merged).filter(|merged| merged.rows > 0));
        let change = Change {
            operation: Operation::Replace,
            added: &added,
            removed: Some((scan, parts.to_vec())),
            ..Change::default()
        };
        self.commit(journal, change, journal.unmoved()).await.map(drop)
    }

    /// Lists the files that `is_own` selects and no snapshot needs. The first channel also covers deleted streams' files,
    /// except in another catalog's table, where an unknown stream may belong to another installation.
    pub(super) async fn orphans(
        &mut self,
        journal: &Journal,
        is_own: fn(&Namer, &str) -> bool,
    ) -> Result<BTreeSet<String>> {
        let (namer, is_heir) =
            (&self.writer.namer, journal.claim.partition == 0 && self.spec().catalog.is_none());
        let is_earlier =
            |name: &str| is_heir && Namer::stream_of(name).is_some_and(|id| id != self.stream.id);
        let mut orphans = self.table.orphans(|name| is_own(namer, name) || is_earlier(name)).await?;
        // Sync after listing, so that a stream which has just been recreated is not mistaken for a deleted stream.
        if orphans.iter().any(|url| is_earlier(url)) {
            journal.catalog.sync().await?;
            let streams = journal.catalog.streams();
            orphans.retain(|url| {
                !is_earlier(url) || streams.values().all(|stream| Some(stream.id) != Namer::stream_of(url))
            });
        }
        Ok(orphans)
    }

    /// Deletes this channel's files that no snapshot needs. None awaits a commit, and earlier owners can no longer commit.
    async fn sweep(&mut self, journal: &Journal) -> Result<()> {
        let mut orphans = self.orphans(journal, Namer::is_known).await?;
        for url in std::mem::take(&mut self.schedule.orphans) {
            if orphans.remove(&url) {
                self.table.delete(&url).await?;
            }
        }
        self.schedule.orphans = orphans;
        Ok(())
    }
}
