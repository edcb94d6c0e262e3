//! Freeing the buffer.
//!
//! Records go once every reader has committed them and they are older than the stream's retention.
//! When room is tight they go sooner. When it has all but run out, they go even though rules, or sinks
//! that may skip, have not read them. Those readers find the gap, and count it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lancer_catalog::{LEDGER, Position, QUALITY, Survey};
use lancer_model::clock::is_future;
use lancer_model::cluster::Role;
use lancer_model::{OnFull, Stream};
use lancer_tasks::blocking;

use crate::admission::{SHORT, bytes_of};
use crate::partition::Log;
use crate::{Buffer, Depth, Error, Partition, Result, Start, Store, disk, lock};

/// How often the size of a Kafka partition is read from the catalog: up to a quarter of the quota, and above that.
const MEASURE_INTERVALS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(1)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Room {
    Ample,
    /// Over three quarters of the quota is used, or the disk is short.
    Tight,
    /// Over nine tenths is used, or the disk is refusing streams.
    Exhausted,
}

impl Buffer {
    pub(crate) async fn free_once(&self, now_ms: i64, must_measure: bool) {
        lock(&self.0.streams).retain(|_, opened| {
            let is_deleted = |_: &_| self.0.catalog.set_warning(cannot_free(&opened.stream), None);
            self.0.catalog.refresh(&opened.stream).inspect_err(is_deleted).is_ok()
        });
        for partitions in self.open_partitions() {
            let failure = match self.free_stream(partitions.to_vec(), now_ms, must_measure).await {
                Ok(()) | Err(Error::Closed | Error::Catalog(_)) => None,
                Err(error) => Some(error.to_string()),
            };
            self.0.catalog.set_warning(cannot_free(&partitions[0].stream), failure);
        }
        if let Store::Disk(dir) = &self.0.store
            && let Ok(free) = disk::free_bytes(dir)
        {
            self.0.free_bytes.store(free, Relaxed);
        }
    }

    async fn free_stream(
        &self,
        mut partitions: Vec<Partition>,
        now_ms: i64,
        must_measure: bool,
    ) -> Result<()> {
        let stream = &*partitions[0].stream()?;
        let interval =
            MEASURE_INTERVALS[usize::from(bytes_of(&partitions) > stream.spec.buffer.quota.bytes / 4)];
        for partition in &partitions {
            partition.measure(if must_measure { Duration::ZERO } else { interval }).await?;
        }
        partitions.sort_by_key(|partition| std::cmp::Reverse(partition.bytes()));
        // Records stamped by a wrong clock would otherwise hold up all later records.
        let is_expired = |time_ms| {
            time_ms <= now_ms - stream.spec.buffer.retention.ms()
                || (time_ms > now_ms && is_future(time_ms - stream.spec.buffer.retention.ms()))
        };
        for partition in partitions
            .iter()
            .filter(|partition| self.0.catalog.owns(stream.id, Role::Collector, partition.index))
        {
            // A log is trimmed only at a cut, so the part being written must be sealed before it can be deleted.
            let is_wanted = |first_ms| is_expired(first_ms) || self.room(stream, &partitions) > Room::Ample;
            if partition.first_cut().is_none() && partition.unsealed_since().is_some_and(is_wanted) {
                partition.seal().await?;
            }
            while let Some(cut) = partition.first_cut() {
                let room = self.room(stream, &partitions);
                if room == Room::Ample && !is_expired(cut.clock_ms) {
                    break;
                } else if room > Room::Ample {
                    partition.hurry(cut.offset).await?;
                }
                let survey = self.0.catalog.survey(stream.id).await?;
                if cut.offset > needed_from(stream, &survey, partition.index, room) {
                    break;
                }
                partition.trim(cut).await?;
            }
        }
        Ok(())
    }

    fn room(&self, stream: &Stream, partitions: &[Partition]) -> Room {
        let room = stream.spec.buffer.quota.bytes.saturating_sub(self.letter_bytes(stream.id));
        let percent_used =
            bytes_of(partitions) / (room.max(stream.spec.buffer.quota.bytes / 100) / 100).max(1);
        let reserves_free = self.0.free_bytes.load(Relaxed) / self.0.reserve.bytes.max(1);
        match (percent_used, reserves_free) {
            _ if stream.spec.source.is_some() => Room::Ample,
            (90.., _) | (_, ..3) => Room::Exhausted,
            (75.., _) | (_, ..SHORT) => Room::Tight,
            _ => Room::Ample,
        }
    }
}

pub(crate) fn cannot_free(stream: &Stream) -> String {
    format!("cannot free the buffer of stream {}", stream.name())
}

/// The first offset that some reader must still be able to read.
fn needed_from(stream: &Stream, survey: &Survey, partition: u32, room: Room) -> u64 {
    let waits_for_all = room < Room::Exhausted;
    let sinks = stream.spec.sinks.iter().filter(|(_, sink)| waits_for_all || sink.on_full == OnFull::Block);
    let rules = (waits_for_all && stream.is_checked()).then_some(QUALITY);
    let readers = sinks.map(|(name, _)| name.as_str()).chain(rules).chain([LEDGER]);
    readers.map(|reader| survey.of(reader, partition).position.offset).min().unwrap_or(0)
}

/// A disk log is cut between its segments, and one in Kafka at its snapshots.
impl Partition {
    /// Reads a Kafka partition's size from the catalog, if the last reading is older than `age`.
    async fn measure(&self, age: Duration) -> Result<()> {
        if let Log::Kafka(log) = &self.log
            && log.usage().is_none_or(|(_, at)| at.elapsed() >= age)
        {
            log.set_usage(self.catalog.usage(self.stream.id, self.index).await?);
        }
        Ok(())
    }

    fn first_cut(&self) -> Option<Position> {
        match &self.log {
            Log::Disk(log) => log.first_cut(),
            Log::Kafka(log) => log.usage()?.0.first_cut,
        }
    }

    /// About when the first record after the last cut arrived, if there is one.
    fn unsealed_since(&self) -> Option<i64> {
        match &self.log {
            Log::Disk(log) => log.unsealed_since(),
            Log::Kafka(log) => {
                let (usage, _) = log.usage()?;
                (usage.counted.offset > usage.start.offset)
                    .then_some(usage.start.clock_ms.max(self.stream.created_ms))
            }
        }
    }

    /// Makes a cut after its last record.
    async fn seal(&self) -> Result<()> {
        match self.log.clone() {
            Log::Disk(log) => blocking(move || log.seal()).await,
            Log::Kafka(log) => {
                let counted = log.usage().map(|(usage, _)| usage.counted).unwrap_or_default();
                self.reader(Start::At(counted), Depth::Headers).await?.save_snapshot(false).await?;
                self.measure(Duration::ZERO).await
            }
        }
    }

    /// Trims up to `cut`. The snapshot is stored first, so that a reader that starts at the cut still recognises retries.
    async fn trim(&self, cut: Position) -> Result<()> {
        if let Log::Kafka(log) = &self.log {
            // If Kafka refuses to delete, the start must stay where it is, or the quota would look free.
            log.trim(log.usage().map_or(0, |(usage, _)| usage.start.offset)).await?;
        }
        self.reader(Start::At(cut), Depth::Headers).await?.save_snapshot(true).await?;
        match self.log.clone() {
            Log::Disk(log) => blocking(move || log.trim(cut.offset)).await,
            Log::Kafka(log) => self.measure(Duration::ZERO).await.and(log.trim(cut.offset).await),
        }
    }
}
