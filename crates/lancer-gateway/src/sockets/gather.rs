//! Gathers a listener's events into batches, and stores each however long that takes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lancer_model::{Format, Stream, StreamId};
use lancer_tasks::Stop;
use lancer_wire::{Batch, BatchBuilder, Codec, Envelope, IdPrefix, Origin, PREFIX_LABEL, WRITTEN_LABEL};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Protocol;
use crate::{Gateway, PATIENCE, Refusal, lock, new_producer};

/// Readers wait while this much is gathered, which is back-pressure on their senders.
const BATCH_BYTES: usize = 1 << 20;
/// How long a batch that is not full waits for more.
const LINGER: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Gatherer {
    events: Mutex<BatchBuilder>,
    is_full: AtomicBool,
    /// Events that were sent but never read, and are not yet counted in the ledger.
    pub(super) missed: AtomicU64,
    started: Notify,
    filled: Notify,
    emptied: Notify,
}

/// The producer of one stream's batches.
struct Producer {
    /// The stream's id and its producer id prefix. A stream that grows gets a new producer, which may have a new partition.
    stream: (StreamId, Option<IdPrefix>),
    envelope: Envelope,
    next_seq: u64,
}

impl Gatherer {
    pub(super) fn has_room(&self) -> bool {
        !self.is_full.load(Relaxed)
    }

    pub(super) async fn room(&self) {
        while let emptied = self.emptied.notified()
            && !self.has_room()
        {
            emptied.await;
        }
    }

    /// Lets `read` add the events of one read, each with its sender's address and a space.
    pub(super) fn add(&self, read: impl FnOnce(&mut dyn FnMut(&str, &[u8]))) {
        let mut events = lock(&self.events);
        let was_empty = events.events() == 0;
        read(&mut |peer, event| {
            if events.push_after(peer.as_bytes(), event).is_err() {
                self.missed.fetch_add(1, Relaxed);
            }
        });
        if was_empty && events.events() > 0 {
            self.started.notify_one();
        }
        if events.bytes() >= BATCH_BYTES && !self.is_full.swap(true, Relaxed) {
            self.filled.notify_one();
        }
    }

    /// Stores what is gathered, until no more can come.
    pub(super) async fn deliver(&self, gateway: &Gateway, protocol: Protocol, stream: &str, ended: &Stop) {
        let (mut events, mut producer) = (BatchBuilder::default(), None);
        while !ended.is_cancelled() || lock(&self.events).events() > 0 {
            ended.run_until_cancelled(self.started.notified()).await;
            if self.has_room() {
                _ = timeout(LINGER, self.filled.notified()).await;
            }
            {
                let mut gathered = lock(&self.events);
                std::mem::swap(&mut *gathered, &mut events);
                self.is_full.store(false, Relaxed);
            }
            self.emptied.notify_waiters();
            if events.events() > 0 {
                self.store(gateway, protocol, stream, &mut events, &mut producer).await;
            }
        }
    }

    async fn store(
        &self,
        gateway: &Gateway,
        protocol: Protocol,
        name: &str,
        events: &mut BatchBuilder,
        producer: &mut Option<Producer>,
    ) {
        let (format, mut batch, mut is_told) = (protocol.format_of(events.contents()), None, false);
        loop {
            let attempt = async {
                let stream = stream_of(gateway, name, &format).await?;
                if batch.is_none() {
                    batch = self.seal(gateway, &stream, protocol, events, producer).await?;
                }
                let Some(batch) = &batch else { return Ok(()) };
                gateway.append(&stream, batch, &mut gateway.0.memory.lease()).await?.await
            };
            match attempt.await {
                Ok(()) => return,
                Err(Refusal::TooFast(_, wait)) => sleep(wait.min(PATIENCE / 10)).await,
                Err(refusal) => {
                    if !std::mem::replace(&mut is_told, true) {
                        tracing::warn!(
                            "the {protocol} listener of stream {name} is waiting to store its events, which will be lost if the server stops: {refusal}"
                        );
                    }
                    sleep(PATIENCE / 4).await;
                }
            }
        }
    }

    async fn seal(
        &self,
        gateway: &Gateway,
        stream: &Stream,
        protocol: Protocol,
        events: &mut BatchBuilder,
        producer: &mut Option<Producer>,
    ) -> Result<Option<Batch>, Refusal> {
        let producer = match producer {
            Some(producer) if producer.stream == (stream.id, stream.id_prefix()) => producer,
            other => {
                let bare = Envelope::new(stream.name(), new_producer(stream)?, Origin::Gateway, Codec::Lz4)
                    .map_err(Refusal::invalid)?;
                let mut labels = [(PREFIX_LABEL, "peer")]
                    .into_iter()
                    .chain((protocol == Protocol::Syslog).then_some((WRITTEN_LABEL, "syslog")));
                let envelope = labels
                    .try_fold(bare, |envelope, (key, value)| envelope.with_label(key, value))
                    .ok_or_else(|| Refusal::invalid("a label is too long"))?;
                other.insert(Producer { stream: (stream.id, stream.id_prefix()), envelope, next_seq: 0 })
            }
        };
        let (mut taken, envelope, first_seq) =
            (std::mem::take(events), producer.envelope.clone(), producer.next_seq);
        producer.next_seq += taken.events() as u64;
        let batch;
        (batch, *events) =
            gateway.0.threads.run(move || (taken.seal(&envelope, first_seq, first_seq), taken)).await;
        let missed = self.missed.swap(0, Relaxed);
        Ok(batch.map(|batch| if missed > 0 { batch.with_dropped(missed) } else { batch }))
    }
}

/// Returns the listener's stream. An operator declared the listener, so the stream is created even if auto-creation is off.
async fn stream_of(gateway: &Gateway, name: &str, format: &Format) -> Result<Arc<Stream>, Refusal> {
    match gateway.0.buffer.catalog().stream(name) {
        Some(stream) => Ok(stream),
        None => gateway.create(name, format, false).await,
    }
}
