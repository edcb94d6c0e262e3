//! What this node knows of one Kafka partition.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lancer_catalog::{Catalog, Position, Usage};
use lancer_kafka::{Client, Edge, Fetched, Place, retrying};
use lancer_model::Stream;
use lancer_model::clock::{arrival_after, is_future};
use lancer_wire::ProducerId;
use tokio::sync::watch;
use tokio::time::Instant;

use super::link::Link;
use super::own::Queue;
use crate::{Result, lock};

const FETCH_BYTES: i32 = 1 << 20;
const FETCH_PATIENCE: Duration = Duration::from_secs(1);
const REFRESH_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone)]
pub(crate) struct Log(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    link: Arc<Link>,
    pub(super) place: Place,
    /// What readers add to Kafka's offsets. A log that has moved from a disk keeps the offsets that it had there.
    pub(super) base: u64,
    /// For a source topic: the producer id that its events are given.
    pub(super) source: Option<ProducerId>,
    /// The furthest known offset and time. The event count is not kept.
    end: watch::Sender<Position>,
    pub(super) queue: Mutex<Queue>,
    /// The most bytes that its topic takes in one append.
    pub(super) limit: AtomicUsize,
    pub(super) trail: tokio::sync::Mutex<super::lineage::Trail>,
    gauge: Mutex<Gauge>,
    /// Whether the partition was seen to lose records, so that its offsets now refer to different records.
    is_rewound: AtomicBool,
}

/// The inputs for estimating a log's size.
#[derive(Debug, Default)]
struct Gauge {
    usage: Option<(Usage, Instant)>,
    /// The recent size of a record.
    record_bytes: Option<u64>,
}

impl Log {
    pub(super) fn new(link: Arc<Link>, place: Place, base: u64, source: Option<ProducerId>) -> Self {
        Self(Arc::new(Shared {
            link,
            place,
            base,
            source,
            end: Default::default(),
            queue: Mutex::default(),
            limit: AtomicUsize::new(usize::MAX),
            trail: Default::default(),
            gauge: Mutex::default(),
            is_rewound: AtomicBool::new(false),
        }))
    }

    pub(super) fn client(&self) -> &Client {
        &self.0.link.client
    }

    pub(crate) fn is_source(&self) -> bool {
        self.0.source.is_some()
    }

    pub(crate) fn end(&self) -> Position {
        *self.0.end.borrow()
    }

    /// Watches the log's end, which is kept up to date while any receiver exists.
    pub(crate) fn watch(&self) -> watch::Receiver<Position> {
        self.0.end.subscribe()
    }

    pub(super) fn has_reader(&self) -> bool {
        self.0.end.receiver_count() > 0
    }

    /// Records that the log has reached at least `offset`.
    pub(crate) fn extend(&self, offset: u64) {
        self.0.end.send_if_modified(|end| (offset > end.offset).then(|| end.offset = offset).is_some());
    }

    /// Records the arrival time at an offset. Only the last record's time can turn the log's clock back.
    pub(crate) fn set_clock(&self, offset: u64, clock_ms: i64) {
        self.0.end.send_if_modified(|end| {
            let clock_ms = match offset >= end.offset {
                true => arrival_after(end.clock_ms, clock_ms),
                false if is_future(clock_ms) => end.clock_ms,
                false => clock_ms.max(end.clock_ms),
            };
            let further = Position { offset: offset.max(end.offset), events: 0, clock_ms };
            std::mem::replace(end, further) != further
        });
    }

    /// Asks Kafka where it ends now.
    pub(crate) async fn refresh(&self) -> Result<()> {
        let known = self.end().offset;
        let end = self.edge(Edge::End).await?;
        self.hear_end(known, end);
        Ok(if end < known { Err(self.rewound()) } else { self.require_whole() }?)
    }

    /// Sets each log's known end to the furthest offset that the catalog has for it.
    pub(super) async fn recall(logs: &[Self], catalog: &Catalog, stream: &Stream) -> Result<()> {
        for log in logs {
            log.extend(catalog.extent(stream.id, log.0.place.partition as u32).await?.1.offset);
        }
        Ok(())
    }

    /// Records the end that a broker reports. `known` is the end before the request. A deposed leader may lag, but is not
    /// empty.
    pub(super) fn hear_end(&self, known: u64, end: u64) {
        if end == self.0.base && known > end { self.rewind() } else { self.extend(end) }
    }

    pub(super) fn rewind(&self) {
        if !self.0.is_rewound.swap(true, Relaxed) {
            tracing::error!("{}", self.rewound());
        }
    }

    pub(super) fn require_whole(&self) -> lancer_kafka::Result<()> {
        if self.0.is_rewound.load(Relaxed) { Err(self.rewound()) } else { Ok(()) }
    }

    fn rewound(&self) -> lancer_kafka::Error {
        let Place { topic, partition } = &self.0.place;
        lancer_kafka::Error::Refused(format!(
            "partition {partition} of topic {topic} ends before the offset that Lancer has already read; if the topic was recreated or has lost records, delete its stream with --force and apply it again"
        ))
    }

    pub(super) async fn edge(&self, edge: Edge) -> Result<u64> {
        Ok(self.0.base + retrying(REFRESH_PATIENCE, || self.client().edge(&self.0.place, edge)).await?)
    }

    /// Fetches from `offset`. The returned records have Kafka's own offsets.
    pub(super) async fn fetch(&self, offset: u64) -> lancer_kafka::Result<Fetched> {
        self.require_whole()?;
        let offset = offset.checked_sub(self.0.base).ok_or(lancer_kafka::Error::OutOfRange)?;
        let fetched =
            retrying(FETCH_PATIENCE, || self.client().fetch(&self.0.place, offset, FETCH_BYTES)).await?;
        self.extend(self.0.base + fetched.end);
        if fetched.batches.is_empty() {
            // A new leader may not yet show all that the old one did.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(fetched)
    }

    /// Returns the log's size: the ledger's count, plus an estimate for later records. A source uses none of our space.
    pub(crate) fn bytes(&self) -> u64 {
        let Gauge { usage: Some((usage, _)), record_bytes } = *lock(&self.0.gauge) else { return 0 };
        let uncounted = self.end().offset.saturating_sub(usage.counted.offset) * record_bytes.unwrap_or(0);
        if self.is_source() { 0 } else { usage.bytes + uncounted }
    }

    pub(super) fn note_record(&self, bytes: usize) {
        let average = &mut lock(&self.0.gauge).record_bytes;
        *average = Some(average.map_or(bytes as u64, |average| (average * 15 + bytes as u64) / 16));
    }

    /// Returns the usage last read from the catalog, and when it was read.
    pub(crate) fn usage(&self) -> Option<(Usage, Instant)> {
        lock(&self.0.gauge).usage
    }

    pub(crate) fn set_usage(&self, usage: Usage) {
        lock(&self.0.gauge).usage = Some((usage, Instant::now()));
    }

    /// Deletes the records before `offset`, unless the topic is a source.
    pub(crate) async fn trim(&self, offset: u64) -> Result<()> {
        if self.is_source() {
            Ok(())
        } else {
            Ok(self.client().delete_records(&self.0.place, offset.saturating_sub(self.0.base)).await?)
        }
    }
}
