//! The buffer: a durable log for each partition of each stream, and the reader that drops duplicates.
//!
//! A log is on [`disk`] or in [`kafka`]. Everything else here knows it only as records at rising offsets, each
//! with an arrival time, that can be appended, read and trimmed. Repeats are stored like any other
//! batch, and dropped by each [`Reader`], so that any number of gateways can append without talking.

mod admission;
mod disk;
mod kafka;
mod orphans;
mod partition;
mod ranges;
mod reader;
mod record;
mod retention;
mod seen;
mod upkeep;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use admission::{Admitted, Full};
use futures::future::BoxFuture;
pub use kafka::Kafka;
use lancer_catalog::Catalog;
pub use lancer_kafka::check_properties as check_kafka_properties;
use lancer_model::{KafkaSource, Size, Stream, StreamId};
use lancer_tasks::lock;
use lancer_wire::Batch;
pub use orphans::Orphan;
use partition::Log;
pub use partition::Partition;
pub use reader::{Content, Depth, Entry, Reader, Start};
use tokio::sync::{Notify, OnceCell};

/// With the catalog out of reach, events are taken under the settings and tokens last known for this long.
const MAX_STALENESS: Duration = Duration::from_secs(3600);

/// Why the buffer did not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Back-pressure. Nothing was stored; try again later.
    #[error(transparent)]
    Full(#[from] Full),
    /// The records to be read are no longer kept. Open a new reader.
    #[error("the buffer has deleted events that had not been read yet")]
    Trimmed,
    /// The stream is being deleted.
    #[error("the stream is being deleted")]
    Closed,
    /// The disk failed. Whether an append was stored is unknown.
    #[error("the buffer's disk failed: {0}")]
    Disk(Arc<io::Error>),
    /// Kafka failed. Whether an append was stored is unknown.
    #[error(transparent)]
    Kafka(#[from] lancer_kafka::Error),
    /// A topic cannot be used as it is.
    #[error("{0}")]
    Source(String),
    /// One of a batch's events is larger than Kafka takes. Nothing was stored.
    #[error("{0}")]
    TooLarge(String),
    /// The stream takes no events, because it has a source.
    #[error("stream {0} reads a Kafka topic, so send its events to that topic instead")]
    ReadOnly(String),
    /// This node's settings and tokens may be far out of date.
    #[error("this node has not reached the catalog for an hour")]
    Stale,
    /// The catalog failed.
    #[error(transparent)]
    Catalog(Arc<lancer_catalog::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Disk(Arc::new(error))
    }
}

impl From<lancer_catalog::Error> for Error {
    fn from(error: lancer_catalog::Error) -> Self {
        Self::Catalog(Arc::new(error))
    }
}

/// The result of a buffer call.
pub type Result<T> = std::result::Result<T, Error>;

/// A stream's partitions, in order.
pub type Partitions = Arc<[Partition]>;

/// Every stream's log. Clones share them.
#[derive(Debug, Clone)]
pub struct Buffer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    store: Store,
    sources: kafka::Sources,
    catalog: Catalog,
    /// [`MAX_STALENESS`], except in tests that cannot wait so long.
    max_staleness: Duration,
    streams: Mutex<HashMap<StreamId, Arc<Opened>>>,
    /// Disk space that appends keep free, so that commits can always go on and a full buffer can drain.
    reserve: Size,
    /// The free disk space as last measured, less what has been appended since.
    free_bytes: AtomicU64,
    /// The room that each stream's dead letters take, as last measured.
    letter_bytes: Mutex<HashMap<StreamId, u64>>,
    /// Wakes retention when a stream is refused, or has used over three quarters of its quota.
    pressed: Notify,
}

/// Where the logs of streams without a source are.
#[derive(Debug)]
enum Store {
    Disk(PathBuf),
    Kafka(Kafka),
}

/// A stream's partitions, and the stream as it was when they were first asked for.
#[derive(Debug)]
struct Opened {
    stream: Arc<Stream>,
    partitions: OnceCell<Partitions>,
    /// If the stream has grown: its partitions before that. They are kept, because a log must have only one writer.
    earlier: Option<Arc<Opened>>,
    /// The error from the last attempt to open the partitions.
    failure: Mutex<Option<Error>>,
}

impl Buffer {
    /// Opens the buffer in `dir`, and recovers every stream's log.
    pub async fn open(dir: &Path, catalog: Catalog, reserve: Size) -> Result<Self> {
        catalog.require_buffer("the data directory").await?;
        std::fs::create_dir_all(dir)?;
        let buffer = Self::new(Store::Disk(dir.to_owned()), catalog, reserve, disk::free_bytes(dir)?);
        for stream in buffer.0.catalog.streams().values().filter(|stream| stream.spec.source.is_none()) {
            if let Err(error) = buffer.partitions(stream).await {
                tracing::error!("cannot open the buffer of stream {}: {error}", stream.name());
            }
        }
        Ok(buffer)
    }

    /// Opens a buffer in Kafka, which must answer.
    pub async fn open_kafka(kafka: Kafka, catalog: Catalog) -> Result<Self> {
        let cluster = kafka.client().cluster_id().await?;
        catalog
            .require_buffer(&format!("Kafka with the prefix {} in cluster {cluster}", kafka.prefix))
            .await?;
        Ok(Self::new(Store::Kafka(kafka), catalog, Size::mib(0), u64::MAX / 2))
    }

    fn new(store: Store, catalog: Catalog, reserve: Size, free_bytes: u64) -> Self {
        Self(Arc::new(Shared {
            store,
            sources: kafka::Sources::default(),
            catalog,
            max_staleness: MAX_STALENESS,
            streams: Mutex::default(),
            reserve,
            free_bytes: free_bytes.into(),
            letter_bytes: Mutex::default(),
            pressed: Notify::new(),
        }))
    }

    /// The catalog that this buffer keeps its snapshots in.
    pub fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    /// A stream's partitions as they are now, created if it is new. It may have gained some.
    pub async fn partitions(&self, stream: &Stream) -> Result<Partitions> {
        let opened = {
            let mut streams = lock(&self.0.streams);
            let stream = self.0.catalog.refresh(stream).map_err(|_| Error::Closed)?;
            let is_current = |opened: &&Arc<Opened>| {
                (&opened.stream.spec.source, opened.stream.partitions())
                    == (&stream.spec.source, stream.partitions())
            };
            let known = streams.get(&stream.id).filter(is_current).cloned();
            known.unwrap_or_else(|| {
                let earlier = streams.get(&stream.id).filter(|_| stream.spec.source.is_none()).cloned();
                let opened = Arc::new(Opened {
                    stream,
                    partitions: OnceCell::new(),
                    earlier,
                    failure: Mutex::default(),
                });
                streams.insert(opened.stream.id, opened.clone());
                opened
            })
        };
        if let Some(partitions) = opened.partitions.get() {
            return Ok(partitions.clone());
        }
        // In a task of its own, so that a caller who gives up cannot leave two recoveries running.
        let buffer = self.clone();
        let open = async move {
            let outcome = buffer.open_once(&opened).await;
            *lock(&opened.failure) = outcome.as_ref().err().cloned();
            outcome
        };
        tokio::spawn(open).await.map_err(io::Error::from)?
    }

    fn open_once<'a>(&'a self, opened: &'a Opened) -> BoxFuture<'a, Result<Partitions>> {
        let open = || async {
            let kept = match &opened.earlier {
                Some(earlier) => self.open_once(earlier).await?,
                None => Partitions::default(),
            };
            self.open_stream(&opened.stream, &kept).await
        };
        Box::pin(async move { opened.partitions.get_or_try_init(open).await.cloned() })
    }

    async fn open_stream(&self, stream: &Arc<Stream>, kept: &[Partition]) -> Result<Partitions> {
        let (catalog, mut logs, first) = (&self.0.catalog, Vec::new(), kept.len() as u32);
        match (&stream.spec.source, &self.0.store) {
            (Some(source), _) => logs.extend(
                self.0.sources.open(catalog, stream, &source.kafka).await?.into_iter().map(Log::Kafka),
            ),
            (None, Store::Kafka(kafka)) => {
                logs.extend(kafka.open(catalog, stream, first).await?.into_iter().map(Log::Kafka))
            }
            (None, Store::Disk(root)) => {
                for index in first..stream.partitions() {
                    let (dir, (start, furthest)) = (
                        dir_of(root, stream).join(index.to_string()),
                        catalog.extent(stream.id, index).await?,
                    );
                    logs.push(Log::Disk(
                        lancer_tasks::blocking(move || disk::Log::open(dir, start, furthest)).await?,
                    ));
                }
                // If this fails, upkeep writes the copy later.
                let (dir, stream) = (dir_of(root, stream), stream.clone());
                _ = lancer_tasks::blocking(move || orphans::write_copy(&dir, &stream)).await;
            }
        }
        let new = logs.into_iter().zip(first..);
        let new = new.map(|(log, index)| Partition::new(log, catalog.clone(), stream.clone(), index));
        Ok(kept.iter().cloned().chain(new).collect())
    }

    /// Creates the Kafka partitions that a stream is about to have, so that a refusal by Kafka comes before the spec changes.
    pub async fn prepare_growth(&self, stream: &Stream) -> Result<()> {
        match &self.0.store {
            Store::Kafka(kafka) if stream.spec.source.is_none() => kafka.widen(stream).await.map(drop),
            _ => Ok(()),
        }
    }

    /// How many partitions a source has. It fails if the source cannot be reached.
    pub async fn source_partitions(&self, source: &KafkaSource) -> Result<u32> {
        self.0.sources.partitions(source).await
    }

    /// Queues a batch behind those queued before it, or refuses it at once. The future that this
    /// returns resolves when the batch is durable; dropping it does not take the batch back.
    pub async fn append(
        &self,
        stream: &Stream,
        batch: Batch,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        Ok(self.admit(stream, batch).await?.append())
    }

    /// The first half of [`append`](Self::append), for a request that is stored in all its streams or in none.
    pub async fn admit(&self, stream: &Stream, batch: Batch) -> Result<Admitted> {
        if stream.spec.source.is_some() {
            return Err(Error::ReadOnly(stream.name().to_owned()));
        } else if self.is_stale() {
            return Err(Error::Stale);
        }
        let producer = batch.header().producer;
        let index = match stream.is_behind(producer) {
            true => {
                self.0.catalog.sync().await?;
                self.0.catalog.refresh(stream).map_err(|_| Error::Closed)?.partition_of(producer)
            }
            false => stream.partition_of(producer),
        };
        let partitions = self.partitions(stream).await?;
        self.require_room(stream, &partitions, batch.bytes().len() as u64)?;
        let partition = partitions[index as usize].clone();
        let pieces = match &partition.log {
            Log::Disk(log) => {
                log.set_segment_bytes(segment_bytes(stream));
                vec![batch]
            }
            Log::Kafka(log) => log.fit(batch).await?,
        };
        Ok(Admitted { partition, pieces, revision: stream.revision })
    }

    /// Deletes a stream and its log, if `approve` agrees. On disk, appends are refused while it decides.
    pub async fn delete<E: From<Error>>(
        &self,
        stream: &Stream,
        approve: impl Future<Output = std::result::Result<(), E>>,
    ) -> std::result::Result<(), E> {
        let mut closed = Vec::new();
        for partition in self.partitions(stream).await.iter().flat_map(|all| all.iter()) {
            if let Log::Disk(log) = &partition.log {
                closed.push(log.close().await);
            }
        }
        approve.await?;
        if let (Store::Disk(root), None) = (&self.0.store, &stream.spec.source) {
            let dir = dir_of(root, stream);
            lancer_tasks::blocking(move || orphans::mark_deleted(&dir)).await.map_err(Error::from)?;
        }
        // From here on the logs stay closed, even if the caller goes away while the catalog works.
        closed.into_iter().for_each(disk::Closed::for_good);
        self.0.catalog.delete_stream(stream).await.map_err(Error::from)?;
        lock(&self.0.streams).remove(&stream.id);
        self.0.catalog.set_warning(retention::cannot_free(stream), None);
        Ok(match &self.0.store {
            _ if stream.spec.source.is_some() => Ok(()),
            Store::Kafka(kafka) => {
                kafka.client().delete_topic(&kafka.topic_of(stream)).await.map_err(Error::from)
            }
            Store::Disk(root) => {
                let dir = dir_of(root, stream);
                lancer_tasks::blocking(move || orphans::remove(&dir)).await.map_err(Error::from)
            }
        }?)
    }

    /// Fails if it can take no events.
    pub async fn check_health(&self) -> Result<()> {
        match &self.0.store {
            _ if self.is_stale() => Err(Error::Stale),
            Store::Kafka(kafka) => Ok(kafka.client().ping().await?),
            Store::Disk(_) => {
                let failure = |partition: &Partition| {
                    if let Log::Disk(log) = &partition.log { log.failure() } else { None }
                };
                let unopened = |opened: &Arc<Opened>| {
                    lock(&opened.failure).clone().filter(|error| matches!(error, Error::Disk(_)))
                };
                let unopened = lock(&self.0.streams).values().find_map(unopened);
                let failed = || self.open_partitions().iter().flat_map(|all| all.iter()).find_map(failure);
                unopened.or_else(failed).map_or(Ok(()), Err)
            }
        }
    }

    /// Returns the bytes that a stream takes, if this node has it open.
    pub fn bytes(&self, stream: StreamId) -> Option<u64> {
        lock(&self.0.streams).get(&stream)?.partitions.get().map(|partitions| admission::bytes_of(partitions))
    }

    /// The size of all the records that this node has fetched from Kafka.
    pub fn fetched_bytes(&self) -> u64 {
        self.0.sources.fetched_bytes()
            + if let Store::Kafka(kafka) = &self.0.store { kafka.client().fetched_bytes() } else { 0 }
    }

    fn is_stale(&self) -> bool {
        self.0.catalog.staleness() > self.0.max_staleness
    }

    fn open_partitions(&self) -> Vec<Partitions> {
        lock(&self.0.streams).values().filter_map(|opened| opened.partitions.get().cloned()).collect()
    }
}

fn dir_of(root: &Path, stream: &Stream) -> PathBuf {
    root.join(format!("{}-{}", stream.name(), stream.id))
}

/// A partition is freed in steps of at most this much.
fn segment_bytes(stream: &Stream) -> u64 {
    stream.spec.buffer.quota.bytes / 16 / u64::from(stream.partitions())
}

#[cfg(test)]
mod tests;
