//! Sealed batches, in order, until whoever takes them has made them durable.

use std::collections::VecDeque;
use std::sync::Mutex;

use lancer_wire::Batch;
use tokio::sync::Notify;

use crate::{Note, lock};

/// A unit that is stored atomically. Only an entry on its way to a spool has a note, or lacks a batch.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) batch: Option<Batch>,
    pub(crate) note: Option<Note>,
    /// The total count of events up to the end of this entry.
    pub(crate) end: u64,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.batch.as_ref().map_or(0, |batch| batch.bytes().len())
            + self.note.as_ref().map_or(0, |note| note.value.len())
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    pub(crate) pushed: Notify,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    bytes: usize,
    /// How many entries have been released, which is also the first entry's number.
    gone: u64,
}

impl Queue {
    pub(crate) fn bytes(&self) -> usize {
        lock(&self.state).bytes
    }

    pub(crate) fn push(&self, entry: Entry) {
        let mut state = lock(&self.state);
        state.bytes += entry.bytes();
        state.entries.push_back(entry);
        self.pushed.notify_waiters();
    }

    /// Returns the first entry's number, and all the entries.
    pub(crate) fn entries(&self) -> (u64, Vec<Entry>) {
        let state = lock(&self.state);
        (state.gone, state.entries.iter().cloned().collect())
    }

    /// Waits until there is an entry, and returns its number.
    pub(crate) async fn first(&self) -> u64 {
        let number = lock(&self.state).gone;
        self.batch(number).await;
        number
    }

    /// Waits for the entry with this number. `None` if it has been released, or has no batch.
    pub(crate) async fn batch(&self, number: u64) -> Option<Batch> {
        loop {
            let pushed = self.pushed.notified();
            {
                let state = lock(&self.state);
                if let Some(entry) = state.entries.get(number.checked_sub(state.gone)? as usize) {
                    return entry.batch.clone();
                }
            }
            pushed.await;
        }
    }

    /// Removes every entry numbered below `number`, and returns the `end` of the last.
    pub(crate) fn release(&self, number: u64) -> Option<u64> {
        let (mut state, mut end) = (lock(&self.state), None);
        while state.gone < number
            && let Some(entry) = state.entries.pop_front()
        {
            (state.gone, state.bytes, end) = (state.gone + 1, state.bytes - entry.bytes(), Some(entry.end));
        }
        end
    }
}
