//! Numbers a producer's events, and seals them into batches.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lancer_wire::{BatchBuilder, Envelope, IdPrefix, ProducerId};
use tokio::sync::{Notify, watch};

use crate::queue::{Entry, Queue};
use crate::{Error, Note, Options, Progress, lock};

pub(crate) struct Outbox {
    pub(crate) options: Options,
    pub(crate) progress: watch::Sender<Progress>,
    /// Sealed batches, waiting for the spool if there is one, and otherwise for the server.
    pub(crate) sealed: Arc<Queue>,
    pub(crate) envelope: Envelope,
    state: Mutex<State>,
    opened: Notify,
    /// Whether the memory and spool limits have been lifted.
    pub(crate) is_closing: AtomicBool,
}

#[derive(Default)]
struct State {
    open: BatchBuilder,
    /// The id that has replaced the envelope's, and how many events came before it. Its sequences start at 0.
    successor: Option<(ProducerId, u64)>,
    /// How many events have been sealed.
    next_seq: u64,
    /// Dropped events that no batch has reported yet.
    untold: u64,
    /// The newest event that found no room. It is kept so that there is always an event to carry the count of drops.
    aside: Option<Vec<u8>>,
}

impl Outbox {
    pub(crate) fn new(envelope: Envelope, options: Options) -> Self {
        let (progress, sealed, state, opened) = Default::default();
        Self { options, progress, sealed, envelope, state, opened, is_closing: false.into() }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.sealed.bytes() <= self.options.max_unacked_bytes || self.is_closing.load(Relaxed)
    }

    /// Takes the event, or returns false if there is no room.
    pub(crate) fn try_push(&self, event: &[u8]) -> Result<bool, Error> {
        if let Some(failure) = &self.progress.borrow().failure {
            return Err(failure.clone());
        } else if !self.has_room() {
            return Ok(false);
        }
        let mut state = lock(&self.state);
        self.take_aside(&mut state);
        self.push(&mut state, event).map(|()| true)
    }

    /// Keeps an event that found no room, and drops the one that was kept before.
    pub(crate) fn set_aside(&self, event: &[u8]) {
        let older = lock(&self.state).aside.replace(event.to_vec());
        older.into_iter().for_each(|_| self.count_dropped(1));
    }

    pub(crate) fn count_dropped(&self, events: u64) {
        let mut state = lock(&self.state);
        let is_first = state.untold == 0;
        state.untold += events;
        drop(state);
        self.progress.send_modify(|progress| progress.dropped += events);
        if is_first {
            (self.options.on_problem)(
                "there is no room for more events, so the newest are dropped; the ledger will count them as missing",
            );
        }
    }

    /// Takes a new id with this prefix for the events that are not sealed yet, so that they can go to a new partition.
    pub(crate) fn spread(&self, prefix: IdPrefix) {
        let (mut state, mut random) = (lock(&self.state), [0; 16]);
        let current = state.successor.map_or(self.envelope.producer(), |(id, _)| id);
        if current.prefix() != prefix && getrandom::fill(&mut random).is_ok() {
            state.successor =
                Some((ProducerId(u128::from_le_bytes(random)).with_prefix(prefix), state.next_seq));
        }
    }

    /// Queues the event that was set aside. Call this when there is room again.
    pub(crate) fn resume(&self) {
        if self.has_room() {
            self.take_aside(&mut lock(&self.state));
        }
    }

    fn take_aside(&self, state: &mut State) {
        if let Some(event) = state.aside.take() {
            _ = self.push(state, &event);
        }
    }

    fn push(&self, state: &mut State, event: &[u8]) -> Result<(), Error> {
        if state.open.push(event).is_err() {
            self.seal_open(state);
            state.open.push(event).map_err(|_| Error::EventTooLarge(event.len()))?;
        }
        if state.open.bytes() >= self.options.batch_bytes {
            self.seal_open(state);
        } else if state.open.events() == 1 {
            self.opened.notify_one();
        }
        Ok(())
    }

    /// Seals the open batch, and returns how many events have been taken in all.
    pub(crate) fn seal(&self) -> u64 {
        let mut state = lock(&self.state);
        self.take_aside(&mut state);
        self.seal_open(&mut state);
        state.next_seq
    }

    /// Seals some events as a batch of their own.
    pub(crate) fn push_batch(&self, events: &mut BatchBuilder, envelope: &Envelope, note: Option<Note>) {
        let mut state = lock(&self.state);
        self.seal_open(&mut state);
        self.queue(&mut state, events, envelope, note.filter(|_| self.options.spool.is_some()));
    }

    fn seal_open(&self, state: &mut State) {
        let mut open = std::mem::take(&mut state.open);
        self.queue(state, &mut open, &self.envelope, None);
        state.open = open;
    }

    fn queue(&self, state: &mut State, events: &mut BatchBuilder, envelope: &Envelope, note: Option<Note>) {
        let lowest_unacked = self.progress.borrow().acknowledged.min(state.next_seq);
        let (producer, earlier) = state.successor.unwrap_or((envelope.producer(), 0));
        let envelope = envelope.clone().with_producer(producer);
        let sealed = events.seal(&envelope, state.next_seq - earlier, lowest_unacked.saturating_sub(earlier));
        let batch = sealed.map(|batch| {
            state.next_seq += u64::from(batch.header().events);
            match std::mem::take(&mut state.untold) {
                0 => batch,
                dropped => batch.with_dropped(dropped),
            }
        });
        if batch.is_some() || note.is_some() {
            self.sealed.push(Entry { batch, note, end: state.next_seq });
        }
    }

    /// Seals the open batch once its first event has waited for the linger time.
    pub(crate) async fn seal_lingering(self: Arc<Self>) {
        loop {
            self.opened.notified().await;
            let opened_at = lock(&self.state).next_seq;
            tokio::time::sleep(self.options.linger).await;
            let mut state = lock(&self.state);
            if state.next_seq == opened_at {
                self.seal_open(&mut state);
            }
        }
    }
}
