//! The gateway: bytes in, batches appended.
//!
//! It checks a batch and hands it to the buffer, and answers only once the buffer has made it durable.
//! It finds the boundaries of events where an input needs that, but decodes none. Only OTLP, whose
//! records mean nothing outside their request, is rewritten here.

mod flume;
mod http;
mod listener;
mod logstream;
mod memory;
mod rates;
mod refusal;
mod sockets;
mod stats;
mod store;
mod tls;

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use flume::{FlumeInput, flume_events};
pub use http::{Elasticsearch, otlp_events};
use lancer_auth::{Access, Caller, Door};
use lancer_buffer::Buffer;
use lancer_model::{Format, Stream, StreamId};
use lancer_tasks::{Failpoints, Threads, Turns, lock};
use lancer_wire::{Batch, ProducerId};
pub use listener::Listener;
use memory::{Lease, Memory};
pub use refusal::Refusal;
pub use sockets::{Protocol, SocketInput};
pub use stats::{ListenerStats, Stats};
pub use tls::{Tls, TlsFiles};
use tokio::time::{Instant, sleep};

/// A sender that stops for this long in the middle of a batch or a body is cut off.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a batch waits for room in the buffer before its sender is told.
const PATIENCE: Duration = Duration::from_secs(1);

/// What an operator chooses.
#[derive(Debug)]
pub struct Settings {
    /// False on a node that only serves the API.
    pub takes_events: bool,
    /// Whether the first event for an unknown stream creates it.
    pub creates_streams: bool,
    /// The connection limit of each listener.
    pub max_connections: usize,
    /// How long a connection may send nothing, in place of each protocol's own limit.
    pub idle_timeout: Option<Duration>,
    /// How it stands in for Elasticsearch.
    pub elasticsearch: Elasticsearch,
    /// The points at which a test can kill the server.
    pub failpoints: Failpoints,
}

/// The listeners' shared state. Clones share it.
#[derive(Debug, Clone)]
pub struct Gateway(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    buffer: Buffer,
    access: Access,
    settings: Settings,
    stats: Arc<Stats>,
    memory: Memory,
    rates: rates::Rates,
    /// The gateway has its own CPU turns, so that ingestion never queues behind delivery.
    turns: Turns,
    threads: Threads,
    numberings: Mutex<HashMap<StreamId, store::Numbering>>,
}

impl Gateway {
    /// A gateway to a buffer.
    pub fn new(buffer: Buffer, access: Access, settings: Settings) -> Self {
        let (stats, rates, numberings) = Default::default();
        Self(Arc::new(Shared {
            buffer,
            access,
            settings,
            stats,
            memory: Memory::new(),
            rates,
            turns: Turns::per_core(),
            threads: Threads::new("gateway"),
            numberings,
        }))
    }

    /// Its counters.
    pub fn stats(&self) -> Arc<Stats> {
        self.0.stats.clone()
    }

    /// How long a sender may pause in the middle of a handshake, a batch or a body.
    fn longest_pause(&self) -> Duration {
        self.0.settings.idle_timeout.unwrap_or(STALL_TIMEOUT).min(STALL_TIMEOUT)
    }

    /// The stream of this name, created with this format if it is new and that is allowed.
    async fn stream(&self, name: &str, format: &Format) -> Result<Arc<Stream>, Refusal> {
        self.stream_of(name, format, false).await
    }

    /// Like `stream`. If the events `are_logs`, a new stream has a word index whatever its format.
    async fn stream_of(&self, name: &str, format: &Format, are_logs: bool) -> Result<Arc<Stream>, Refusal> {
        match self.0.buffer.catalog().stream(name) {
            Some(stream) => Ok(stream),
            None if self.0.settings.creates_streams => self.create(name, format, are_logs).await,
            None => Err(Refusal::UnknownStream(name.to_owned())),
        }
    }

    async fn create(&self, name: &str, format: &Format, are_logs: bool) -> Result<Arc<Stream>, Refusal> {
        Ok(self.0.buffer.catalog().create_on_first_use(name, format, are_logs).await?)
    }

    /// Queues a batch, and returns a future that resolves once it is durable. The future takes over the batch's `lease`.
    async fn append(
        &self,
        stream: &Stream,
        batch: &Batch,
        lease: &mut Lease,
    ) -> Result<impl Future<Output = Result<(), Refusal>> + use<>, Refusal> {
        let admitted = self.admit(stream, batch, lease).await?;
        Ok(self.queue(admitted, lease))
    }

    /// The first half of [`Self::append`], which stores nothing.
    async fn admit(
        &self,
        stream: &Stream,
        batch: &Batch,
        lease: &mut Lease,
    ) -> Result<lancer_buffer::Admitted, Refusal> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let refusal = match self.0.rates.admit(stream, batch.header()) {
                Ok(()) => match self.0.buffer.admit(stream, batch.clone()).await {
                    Err(lancer_buffer::Error::Full(full)) => {
                        self.0.rates.refund(stream, batch.header());
                        Refusal::Full(full)
                    }
                    admitted => return Ok(admitted?),
                },
                Err(too_fast) => too_fast,
            };
            let has_room = lease.park(batch.bytes().len());
            if !has_room || !matches!(refusal, Refusal::Full(_)) || Instant::now() >= deadline {
                self.0.stats.pushed_back.fetch_add(1, Relaxed);
                return Err(if has_room { refusal } else { Refusal::Busy(refusal.to_string()) });
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    fn queue(
        &self,
        admitted: lancer_buffer::Admitted,
        lease: &mut Lease,
    ) -> impl Future<Output = Result<(), Refusal>> + use<> {
        let (durable, queued, times) =
            (admitted.append(), Instant::now(), self.0.stats.acknowledgements.clone());
        let (failpoints, lease) =
            (self.0.settings.failpoints.clone(), std::mem::replace(lease, self.0.memory.lease()));
        async move {
            durable.await?;
            times.observe(queued.elapsed());
            drop(lease);
            failpoints.reach("gateway.durable");
            Ok(())
        }
    }
}

/// A random id, which may map to any of the stream's partitions.
fn new_producer(stream: &Stream) -> Result<ProducerId, Refusal> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|error| Refusal::Unavailable(error.to_string()))?;
    let id = ProducerId(u128::from_le_bytes(id));
    Ok(stream.id_prefix().map_or(id, |prefix| id.with_prefix(prefix)))
}
