//! Sharing one decode among the readers of a partition that are close together.
//!
//! Each reader has a [`Seat`]. A sink that decodes puts its pieces on the partition's shelf if another reader is close
//! behind, and they stay until all such readers have passed. Whoever finds no piece there decodes for itself, so positions
//! and commits stay each reader's own.
//!
//! A reader waits for another to catch up only while its next event is younger than [`PATIENCE_MS`]. It also waits, for
//! up to two turns, for events that another reader is decoding.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lancer_model::{Stream, StreamId, now_ms};
use lancer_tasks::lock;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::TURN;
use crate::piece::{Part, Piece};

const PATIENCE_MS: i64 = 2000;
/// The most bytes on one shelf, and on all shelves together.
const SHELF_BYTES: usize = 16 << 20;
const ALL_BYTES: usize = 32 << 20;
/// A reader that has not come for a piece in this long has fallen behind.
const KEEP: Duration = Duration::from_secs(5);

/// The decoded events that a process's readers share.
#[derive(Clone, Default)]
pub struct SharedRuns(Arc<Mutex<Shelves>>);

#[derive(Default)]
struct Shelves {
    by_partition: HashMap<(StreamId, u32), Shelf>,
    bytes: usize,
    seats: u64,
    reused: u64,
}

#[derive(Default)]
struct Shelf {
    /// Each piece, with its decoder's offset before the piece, and the time that it was added.
    pieces: VecDeque<(Arc<Piece>, u64, Instant)>,
    bytes: usize,
    readers: HashMap<u64, Reader>,
    changed: watch::Sender<()>,
}

#[derive(Clone)]
struct Reader {
    /// Whether it decodes every column. Only such a reader's pieces are of use to others.
    is_wide: bool,
    /// The reader has handled all events before the offset `next`. The last of them arrived at `arrived_ms`.
    next: u64,
    arrived_ms: i64,
    /// The offsets that it is decoding now.
    claim: Range<u64>,
}

/// What a reader should do about its next event.
pub(crate) enum Advice {
    Take(Arc<Piece>),
    /// Look again when something has changed, or at the latest after this long.
    Wait(Duration),
    Decode,
}

/// One reader's place at a shelf.
pub(crate) struct Seat {
    runs: SharedRuns,
    partition: (StreamId, u32),
    number: u64,
    changed: watch::Receiver<()>,
}

impl SharedRuns {
    /// How many times a reader has taken events that another had decoded.
    pub fn reused(&self) -> u64 {
        lock(&self.0).reused
    }

    pub(crate) fn seat(&self, partition: (StreamId, u32), next: u64, is_wide: bool) -> Seat {
        let mut all = lock(&self.0);
        all.seats += 1;
        let (number, shelf) = (all.seats, all.by_partition.entry(partition).or_default());
        shelf.readers.insert(number, Reader { is_wide, next, arrived_ms: 0, claim: 0..0 });
        Seat { runs: self.clone(), partition, number, changed: shelf.changed.subscribe() }
    }
}

impl std::fmt::Debug for SharedRuns {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes of shared runs", lock(&self.0).bytes)
    }
}

impl Reader {
    /// Whether this reader will soon want the events at `offset`, given that the shelf has all events from `from` on.
    fn is_coming(&self, from: u64, offset: u64) -> bool {
        self.next <= offset && (self.next >= from || now_ms() - self.arrived_ms < PATIENCE_MS)
    }
}

impl Shelf {
    /// The other readers that will soon want the events at an offset.
    fn followers(&self, number: u64, offset: u64) -> impl Iterator<Item = &Reader> {
        let from =
            self.pieces.front().map_or(u64::MAX, |(_, after, _)| *after).min(self.readers[&number].next);
        self.readers
            .iter()
            .filter(move |(other, reader)| **other != number && reader.is_coming(from, offset))
            .map(|(_, reader)| reader)
    }

    /// Drops the oldest pieces until the shelf is within `most_bytes`, and the pieces that no reader will want.
    fn prune(&mut self, most_bytes: usize) {
        while let Some((piece, after, since)) = self.pieces.front() {
            let is_wanted =
                self.readers.values().any(|reader| reader.is_coming(*after, piece.offsets().end - 1));
            if is_wanted && self.bytes <= most_bytes && since.elapsed() < KEEP {
                break;
            }
            self.bytes -= piece.bytes;
            self.pieces.pop_front();
        }
    }
}

impl Seat {
    fn with<T>(&self, act: impl FnOnce(&mut Shelf) -> T) -> T {
        let Shelves { by_partition, bytes, .. } = &mut *lock(&self.runs.0);
        let shelf = by_partition.entry(self.partition).or_default();
        let (before, outcome) = (shelf.bytes, act(shelf));
        *bytes = *bytes + shelf.bytes - before;
        outcome
    }

    fn change(&self, change: impl FnOnce(&mut Reader)) {
        self.with(|shelf| {
            shelf.readers.get_mut(&self.number).map(change);
            shelf.prune(usize::MAX);
            shelf.changed.send_replace(());
        });
    }

    pub(crate) fn advise(&self, first: &Part, stream: &Arc<Stream>) -> Advice {
        let patience_ms = PATIENCE_MS - (now_ms() - first.time_ms).abs();
        let advice = self.with(|shelf| {
            let is_claimed = |(other, reader): (&u64, &Reader)| {
                *other != self.number && reader.claim.contains(&first.offset)
            };
            let is_early = || match shelf.readers[&self.number].is_wide {
                true => shelf.bytes >= SHELF_BYTES,
                false => shelf.followers(self.number, first.offset).any(|reader| reader.is_wide),
            };
            match shelf.pieces.iter().find(|(piece, ..)| piece.find(first, stream).is_some()) {
                Some((piece, ..)) => Advice::Take(piece.clone()),
                None if patience_ms > 0 && is_early() => {
                    Advice::Wait(Duration::from_millis(patience_ms as u64))
                }
                None if shelf.readers.iter().any(is_claimed) => Advice::Wait(2 * TURN),
                None => Advice::Decode,
            }
        });
        lock(&self.runs.0).reused += u64::from(matches!(advice, Advice::Take(_)));
        advice
    }

    /// Waits until the advice is no longer to wait. False if that takes too long.
    pub(crate) async fn wait(&mut self, first: &Part, stream: &Arc<Stream>, limit: Duration) -> bool {
        let settled = async {
            while matches!(self.advise(first, stream), Advice::Wait(_))
                && self.changed.changed().await.is_ok()
            {}
        };
        tokio::time::timeout(limit, settled).await.is_ok()
    }

    /// Tells the others which offsets it is decoding, so that they wait for its pieces.
    pub(crate) fn claim(&self, offsets: Range<u64>) {
        self.change(|reader| reader.claim = if reader.is_wide { offsets } else { 0..0 });
    }

    /// Tells the other readers that this reader has handled all events before an offset.
    pub(crate) fn advance(&self, next: u64, arrived_ms: i64) {
        self.change(|reader| (reader.next, reader.arrived_ms) = (next, arrived_ms));
    }

    /// Puts a piece on the shelf if another reader is coming for it. Returns whether the shelf has room for more.
    pub(crate) fn offer(&self, piece: &Arc<Piece>) -> bool {
        let room = {
            let Shelves { by_partition, bytes, .. } = &mut *lock(&self.runs.0);
            if *bytes + piece.bytes > ALL_BYTES {
                by_partition.values_mut().for_each(|shelf| shelf.prune(usize::MAX));
                *bytes = by_partition.values().map(|shelf| shelf.bytes).sum();
            }
            ALL_BYTES.saturating_sub(*bytes)
        };
        self.with(|shelf| {
            let own = shelf.readers[&self.number].clone();
            let is_newest =
                shelf.pieces.back().is_none_or(|(last, ..)| last.parts[0].offset <= piece.parts[0].offset);
            if own.is_wide
                && is_newest
                && shelf.followers(self.number, piece.offsets().end - 1).next().is_some()
            {
                let most_bytes = shelf.bytes + room;
                shelf.pieces.push_back((piece.clone(), own.next, Instant::now()));
                shelf.bytes += piece.bytes;
                shelf.prune(most_bytes);
                shelf.changed.send_replace(());
            }
            shelf.bytes < SHELF_BYTES
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.with(|shelf| {
            shelf.readers.remove(&self.number);
            shelf.prune(usize::MAX);
            shelf.changed.send_replace(());
        });
        let all = &mut lock(&self.runs.0).by_partition;
        if all.get(&self.partition).is_some_and(|shelf| shelf.readers.is_empty()) {
            all.remove(&self.partition);
        }
    }
}
