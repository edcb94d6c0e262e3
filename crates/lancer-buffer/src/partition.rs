//! One partition, as its readers see it, wherever its log is.

use std::sync::Arc;
use std::time::Duration;

use lancer_catalog::{Catalog, Position};
use lancer_model::{Stream, now_ms};
use lancer_wire::Batch;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::{Error, Result, disk, kafka};

/// The time allowed between a source producer stamping a record and the record reaching the topic.
const SOURCE_SLACK_MS: i64 = 1000;

/// One of a stream's logs. Clones share it.
#[derive(Debug, Clone)]
pub struct Partition {
    /// The stream as it was when the partition was opened.
    pub(crate) stream: Arc<Stream>,
    pub(crate) index: u32,
    pub(crate) log: Log,
    pub(crate) catalog: Catalog,
    /// Somebody is waiting for every reader to commit up to this offset.
    awaited: watch::Sender<u64>,
    /// Where the last query opened its reader.
    pub(crate) bookmark: Arc<std::sync::Mutex<Option<lancer_catalog::Snapshot>>>,
}

#[derive(Debug, Clone)]
pub(crate) enum Log {
    Disk(disk::Log),
    Kafka(kafka::Log),
}

impl Partition {
    pub(crate) fn new(log: Log, catalog: Catalog, stream: Arc<Stream>, index: u32) -> Self {
        Self { stream, index, log, catalog, awaited: watch::Sender::default(), bookmark: Arc::default() }
    }

    /// Its number within the stream.
    pub fn index(&self) -> u32 {
        self.index
    }

    pub(crate) fn is_source(&self) -> bool {
        self.stream.spec.source.is_some()
    }

    /// Returns the stream's current state.
    pub(crate) fn stream(&self) -> Result<Arc<Stream>> {
        self.catalog.refresh(&self.stream).map_err(|_| Error::Closed)
    }

    /// The position after the last durable record that this node has heard of. Only its offset is sure to be exact.
    pub fn end(&self) -> Position {
        match &self.log {
            Log::Disk(log) => log.end(),
            Log::Kafka(log) => log.end(),
        }
    }

    /// Returns the [`end`](Self::end), including everything that any gateway acknowledged before the call.
    pub async fn latest(&self) -> Result<Position> {
        if let Log::Kafka(log) = &self.log {
            log.refresh().await?;
        }
        Ok(self.end())
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Position> {
        match &self.log {
            Log::Disk(log) => log.watch(),
            Log::Kafka(log) => log.watch(),
        }
    }

    /// Returns the bytes that the partition takes.
    pub fn bytes(&self) -> u64 {
        match &self.log {
            Log::Disk(log) => log.bytes(),
            Log::Kafka(log) => log.bytes(),
        }
    }

    /// Queues a batch, or a tick, now. The future resolves once it is durable.
    pub(crate) fn append(
        &self,
        batch: Option<Batch>,
        revision: u32,
    ) -> impl Future<Output = Result<()>> + use<> {
        let outcome = match &self.log {
            Log::Disk(log) => log.append(batch, revision),
            Log::Kafka(log) => log.append(batch, revision),
        };
        async { outcome.await.unwrap_or(Err(Error::Closed)) }
    }

    /// Asks readers, on every node, to commit as soon as they reach `offset`, instead of at their next interval.
    pub async fn hurry(&self, offset: u64) -> Result<()> {
        self.hurry_here(offset);
        Ok(self.catalog.hurry(self.stream.id, self.index, offset).await?)
    }

    pub(crate) fn hurry_here(&self, offset: u64) {
        if let Log::Kafka(log) = &self.log {
            log.extend(offset);
        }
        self.awaited.send_if_modified(|awaited| offset > std::mem::replace(awaited, offset.max(*awaited)));
    }

    /// Whether a reader that has committed up to one offset and read up to another should commit now.
    pub fn is_hurried(&self, committed: u64, read: u64) -> bool {
        (committed + 1..=read).contains(&self.awaited.borrow())
    }

    /// Returns once somebody waits for a commit past this offset.
    pub async fn hurried(&self, committed: u64) {
        _ = self.awaited.subscribe().wait_for(|awaited| *awaited > committed).await;
    }

    /// Returns once there is a record at `offset`.
    pub async fn reaches(&self, offset: u64) {
        _ = self.watch().wait_for(|end| end.offset > offset).await;
    }

    /// Returns once a record has arrived at or after `time_ms`. If the wall clock gets there first,
    /// it appends a tick: time passes for readers only by records, so a replay sees what they saw.
    pub async fn reaches_time(&self, time_ms: i64) -> Result<()> {
        let due_ms = time_ms.saturating_add(if self.is_source() { SOURCE_SLACK_MS } else { 0 });
        while self.end().clock_ms < time_ms {
            match (u64::try_from(due_ms - now_ms()), &self.log) {
                // In steps, because the wall clock may jump or the machine sleep.
                (Ok(wait @ 1..), _) => sleep(Duration::from_millis(wait.min(10_000))).await,
                (_, Log::Kafka(log)) if log.is_source() => {
                    let asked_ms = now_ms() - SOURCE_SLACK_MS;
                    log.set_clock(self.latest().await?.offset, asked_ms);
                }
                _ => {
                    self.append(None, 0).await?;
                    // A broker's clock may be behind this one.
                    sleep(Duration::from_millis((time_ms - self.end().clock_ms).clamp(0, 10_000) as u64))
                        .await;
                }
            }
        }
        Ok(())
    }
}
