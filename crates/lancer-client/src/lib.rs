//! The Rust SDK: sends events to Lancer over LogStream, exactly once.
//!
//! ```no_run
//! # async fn example() -> Result<(), lancer_client::Error> {
//! use lancer_client::{Options, Producer};
//!
//! let producer = Producer::start("127.0.0.1:7071", "playback", Options::default())?;
//! producer.send(br#"{"event":"play","user_id":42}"#).await?;
//! producer.flush().await?; // Everything sent so far is now durable.
//! # Ok(())
//! # }
//! ```
//!
//! A [`Producer`] numbers its events, gathers them into compressed batches, and keeps each batch
//! until the server has acknowledged it. When a connection breaks it connects again and resends the
//! same batches under the same identity, so that the server can drop what it already has.
//! With a [spool](Options::spool), batches outlive the process too.

mod connection;
mod outbox;
mod queue;
mod spool;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use connection::{Sender, Target};
pub use lancer_tls::Tls;
use lancer_wire::{BadName, Envelope, MAX_BATCH_BYTES, Origin, ProducerId};
pub use lancer_wire::{BatchBuilder, Codec};
use outbox::Outbox;
use spool::Spool;
pub use spool::{Cursor, SharedSpool};
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// How a [`Producer`] batches and retries. Start from the default and change what you need.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// A batch is sealed once it holds this much, uncompressed.
    pub batch_bytes: usize,
    /// A batch that is not full is sealed this long after its first event.
    pub linger: Duration,
    /// The limit on compressed bytes held in memory. With a spool, up to twice this is held.
    pub max_unacked_bytes: usize,
    /// How batches are compressed.
    pub codec: Codec,
    /// Fail once the server has been unreachable for this long. `None` tries for ever.
    pub give_up_after: Option<Duration>,
    /// Carried by every batch, such as `host`. `format` sets the format of a stream that is new.
    pub labels: Vec<(String, String)>,
    /// The token sent to the server when connecting.
    pub token: Option<String>,
    /// The TLS settings. Without them, the connection is plain TCP.
    pub tls: Option<Tls>,
    /// A directory for this stream alone. Each batch is synced there before it is sent, and one that a
    /// process leaves behind is sent by the next.
    pub spool: Option<PathBuf>,
    /// The spool's disk space limit.
    pub spool_bytes: u64,
    /// Called once for each non-fatal problem: drops, a full or damaged spool, a refusal. The default prints to standard
    /// error.
    pub on_problem: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            batch_bytes: 512 << 10,
            linger: Duration::from_millis(20),
            max_unacked_bytes: 16 << 20,
            codec: Codec::Lz4,
            give_up_after: None,
            labels: Vec::new(),
            token: None,
            tls: None,
            spool: None,
            spool_bytes: 1 << 30,
            on_problem: Arc::new(|problem| eprintln!("lancer: {problem}")),
        }
    }
}

/// Why a producer did not take an event, or has stopped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The stream's name is unusable.
    #[error(transparent)]
    Name(#[from] BadName),
    /// The producer could not be started.
    #[error("cannot start a producer: {0}")]
    Start(String),
    /// A certificate or a key cannot be used.
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    /// The event was not taken. The producer goes on.
    #[error("an event of {0} bytes is over the limit of 32 MiB")]
    EventTooLarge(usize),
    /// The server will not take the next batch. The producer has stopped, unless it has a spool.
    #[error("the server refused the events: {0}")]
    Refused(String),
    /// [`Options::give_up_after`] has passed. The producer has stopped.
    #[error("gave up on the server: {0}")]
    Unreachable(String),
}

/// How far a producer has come.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Events that the server has made durable.
    pub acknowledged: u64,
    /// Events that the spool has made durable.
    pub spooled: u64,
    /// Events that earlier processes left in the spool, and that are not yet acknowledged.
    pub earlier: u64,
    /// Events that [`Producer::try_send`] had no room for, or that were passed to [`Producer::count_dropped`].
    pub dropped: u64,
    /// Why the spool takes nothing, while it is full or failing.
    pub spool_trouble: Option<String>,
    /// Why the server refuses what is in the spool, while it does.
    pub refused: Option<String>,
    /// Why nothing is moving, while the server is away or pushing back.
    pub waiting: Option<String>,
    /// Why the producer stopped.
    pub failure: Option<Error>,
}

/// Something to remember with a batch, such as how far its file has been read. It is in the spool if and
/// only if the batch is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// A later note with the same key replaces it.
    pub key: Vec<u8>,
    /// If this is empty, the key is forgotten. With the key, it is under 64 KiB.
    pub value: Vec<u8>,
}

/// Sends one stream's events. Share it between tasks by reference or in an `Arc`.
///
/// Dropping it abandons whatever is only in memory, so [`flush`](Self::flush) or [`sync`](Self::sync) first.
pub struct Producer {
    outbox: Arc<Outbox>,
    target: watch::Sender<Target>,
    notes: BTreeMap<Vec<u8>, Vec<u8>>,
    tasks: Vec<JoinHandle<()>>,
}

impl Producer {
    /// Starts a producer with a fresh identity, on the current Tokio runtime. `addresses` are the LogStream
    /// `host:port` of one or more gateways, with commas between. It connects when there is something to send.
    pub fn start(addresses: &str, stream: &str, options: Options) -> Result<Self, Error> {
        let mut id = [0; 16];
        getrandom::fill(&mut id).map_err(|error| Error::Start(error.to_string()))?;
        let bare = Envelope::new(stream, ProducerId(u128::from_le_bytes(id)), Origin::Client, options.codec)?;
        let envelope =
            labelled(bare, options.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())))?;
        let runtime =
            tokio::runtime::Handle::try_current().map_err(|error| Error::Start(error.to_string()))?;
        let open = |dir: &PathBuf| {
            Spool::open(dir, options.spool_bytes)
                .map_err(|error| Error::Start(format!("cannot open the spool in {}: {error}", dir.display())))
        };
        let (spool, target) = (
            options.spool.as_ref().map(open).transpose()?,
            watch::Sender::new(target(addresses, options.token.clone())),
        );

        let outbox = Arc::new(Outbox::new(envelope, options));
        let mut sender = Sender {
            outbox: outbox.clone(),
            queue: outbox.sealed.clone(),
            target: target.subscribe(),
            spool: None,
        };
        let (mut tasks, mut notes) = (vec![runtime.spawn(outbox.clone().seal_lingering())], BTreeMap::new());
        if let Some(mut spool) = spool {
            // Start a segment at once, to record what the last one lost. On a full disk, sending must still go on.
            _ = spool.start_segment();
            outbox
                .progress
                .send_modify(|progress| progress.earlier = spool.sendable.saturating_sub(spool.acked));
            let acked = sender.spool.insert(watch::Sender::new(spool.acked)).subscribe();
            (sender.queue, notes) = (Arc::default(), spool.notes.clone());
            tasks.push(runtime.spawn(spool::run(spool, outbox.clone(), sender.queue.clone(), acked)));
        }
        tasks.push(runtime.spawn(sender.deliver()));
        Ok(Self { outbox, target, notes, tasks })
    }

    /// Sets the addresses and the token for the next connection.
    pub fn redirect(&self, addresses: &str, token: Option<String>) {
        let new = target(addresses, token);
        self.target.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
    }

    /// Queues one event, and never waits. While there is no room the newest events are dropped; they are
    /// counted, and the ledger shows them as missing.
    pub fn try_send(&self, event: &[u8]) -> Result<(), Error> {
        if event.len() > MAX_BATCH_BYTES {
            return Err(Error::EventTooLarge(event.len()));
        } else if !self.outbox.try_push(event)? {
            self.outbox.set_aside(event);
        }
        Ok(())
    }

    /// Queues some events as one batch, with more labels and a note for the spool, and leaves `events` empty.
    /// It waits while there is no room; if it is cancelled then, nothing has been taken.
    pub async fn send_batch(
        &self,
        events: &mut BatchBuilder,
        labels: &[(&str, &str)],
        note: Option<Note>,
    ) -> Result<(), Error> {
        let envelope = labelled(self.outbox.envelope.clone(), labels.iter().copied())?;
        if note.as_ref().is_some_and(|note| 2 + note.key.len() + note.value.len() > spool::MAX_NOTE_BYTES) {
            return Err(Error::Start("a note is over 64 KiB".into()));
        }
        self.wait_until(|_| self.outbox.has_room()).await?;
        self.outbox.push_batch(events, &envelope, note);
        Ok(())
    }

    /// Counts events that the caller had to drop, together with the events that [`try_send`](Self::try_send) drops.
    pub fn count_dropped(&self, events: u64) {
        self.outbox.count_dropped(events);
    }

    /// The notes that the spool held when this producer started.
    pub fn take_notes(&mut self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        std::mem::take(&mut self.notes)
    }

    /// Queues one event, waiting while there is no room. It is durable only after a flush or a sync.
    pub async fn send(&self, event: &[u8]) -> Result<(), Error> {
        if event.len() > MAX_BATCH_BYTES {
            return Err(Error::EventTooLarge(event.len()));
        }
        while !self.outbox.try_push(event)? {
            self.wait_until(|_| self.outbox.has_room()).await?;
        }
        Ok(())
    }

    /// Returns once every event sent before the call, and all that the spool held, is durable on the server.
    pub async fn flush(&self) -> Result<(), Error> {
        let sent = self.outbox.seal();
        let is_done = |progress: &Progress| progress.earlier == 0 && progress.acknowledged >= sent;
        self.wait_until(|progress| is_done(progress) || progress.refused.is_some()).await?;
        let progress = self.outbox.progress.borrow();
        progress
            .refused
            .clone()
            .filter(|_| !is_done(&progress))
            .map_or(Ok(()), |reason| Err(Error::Refused(reason)))
    }

    /// Returns once every event sent before the call would outlive the process: it is in the spool, or
    /// on the server.
    pub async fn sync(&self) -> Result<(), Error> {
        let sent = self.outbox.seal();
        self.wait_until(|progress| progress.spooled.max(progress.acknowledged) >= sent).await
    }

    /// Lifts the memory and spool limits, so that an exiting process can [`sync`](Self::sync) everything it holds.
    pub fn lift_bounds(&self) {
        self.outbox.is_closing.store(true, std::sync::atomic::Ordering::Relaxed);
        self.outbox.sealed.pushed.notify_waiters();
        self.outbox.progress.send_modify(|_| {});
    }

    /// Follows acknowledgements and stalls.
    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.outbox.progress.subscribe()
    }

    async fn wait_until(&self, ready: impl Fn(&Progress) -> bool) -> Result<(), Error> {
        let mut updates = self.progress();
        loop {
            let progress = updates.borrow_and_update().clone();
            match progress.failure {
                _ if ready(&progress) => return Ok(()),
                Some(failure) => return Err(failure),
                // The sender lives as long as `self`, so this only returns on a change.
                None => _ = updates.changed().await,
            }
        }
    }
}

fn labelled<'a>(
    envelope: Envelope,
    mut labels: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<Envelope, Error> {
    let labelled = labels.try_fold(envelope, |envelope, (key, value)| envelope.with_label(key, value));
    labelled.ok_or_else(|| Error::Start("a label is over 255 bytes, or the labels total over 64 KiB".into()))
}

fn target(addresses: &str, token: Option<String>) -> Target {
    Target {
        addresses: addresses
            .split(',')
            .map(str::trim)
            .filter(|address| !address.is_empty())
            .map(str::to_owned)
            .collect(),
        token,
    }
}

/// Locks a mutex even if it is poisoned. No state here can be left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

impl From<lancer_tls::Error> for Error {
    fn from(lancer_tls::Error(cause): lancer_tls::Error) -> Self {
        Self::Tls(cause)
    }
}

#[cfg(test)]
mod tests;
