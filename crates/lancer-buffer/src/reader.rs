//! Reading a partition with its duplicates dropped.

use std::ops::Range;

use lancer_catalog::{Position, Snapshot};
use lancer_model::clock::{arrival_after, is_future, now_ms};
use lancer_model::{Count, Counts};
use lancer_wire::Batch;
use tokio::sync::watch;

use crate::disk::Cursor;
use crate::partition::Log;
use crate::record::{Body, Found};
use crate::seen::Seen;
use crate::{Error, Partition, Result, lock};

/// A snapshot is taken after this many records, or as many as it has identities if that is more.
const SNAPSHOT_RECORDS: usize = 4096;
/// Kafka cannot read headers without events, so there a snapshot is also taken after the first number of bytes, or the
/// second number per identity if that is more.
const SNAPSHOT_BYTES: [u64; 2] = [16 << 20, 16 << 10];
/// A partition keeps a query's snapshot in memory only if it has at most so many identities.
const BOOKMARK_IDENTITIES: usize = 1024;
/// A source's snapshots are its index by time.
const SOURCE_SNAPSHOT_MS: i64 = 10_000;

/// How much of each record a reader wants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only the headers, which are enough to count the events.
    Headers,
    /// Its events.
    Events,
}

/// Where a reader starts. If the buffer no longer goes back so far, it starts where the buffer does.
#[derive(Debug, Clone, Copy)]
pub enum Start {
    /// At a checkpoint.
    At(Position),
    /// At the first record, from a checkpoint on, that arrived at or after a time.
    Since(Position, i64),
}

/// One step through a partition.
#[derive(Debug, Clone)]
pub struct Entry {
    /// Its offset.
    pub offset: u64,
    /// Its arrival time, which goes back within a partition only after a wrong clock.
    pub time_ms: i64,
    /// What it adds to the ledger.
    pub counts: Counts,
    /// What it holds.
    pub content: Content,
}

/// What an [`Entry`] holds.
#[derive(Debug, Clone)]
pub enum Content {
    /// Nothing to deliver: a tick, a repeat, or a batch read at [`Depth::Headers`].
    Nothing,
    /// Events.
    Events {
        /// The batch.
        batch: Batch,
        /// The sequences in it that have not come before.
        fresh: Vec<Range<u64>>,
        /// The revision of the stream's spec that it came in under.
        revision: u32,
    },
    /// Accepted events that are damaged on disk.
    Lost,
}

impl Entry {
    /// Returns how many distinct events the entry adds.
    pub fn accepted(&self) -> u64 {
        self.counts.get(Count::Accepted)
    }

    /// Leaves out its events before a sequence.
    pub fn skip_to(&mut self, seq: u64) {
        if let Content::Events { fresh, .. } = &mut self.content {
            fresh.retain(|run| run.end > seq);
            fresh.iter_mut().for_each(|run| run.start = run.start.max(seq));
            self.counts[Count::Accepted] = crate::ranges::total(fresh.iter().cloned());
        }
    }
}

/// Reads one partition in order, giving each event once. It sees only what is durable.
#[derive(Debug)]
pub struct Reader {
    partition: Partition,
    depth: Depth,
    position: Position,
    seen: Seen,
    /// In Kafka: the size of all the batches before `position`.
    stored_bytes: u64,
    /// The position and `stored_bytes` at the last snapshot.
    snapshot: (Position, u64),
    /// Whether arrival time has gone back since the last snapshot. A search by time must then be able to start after that
    /// point.
    has_stepped_back: bool,
    end: watch::Receiver<Position>,
    /// Only a cache of where `position` is on disk, so a read can be cancelled.
    cursor: Option<Cursor>,
}

impl Partition {
    /// Opens a reader, by replaying headers from the nearest snapshot.
    pub async fn reader(&self, start: Start, depth: Depth) -> Result<Reader> {
        self.open_reader(start, depth, None).await
    }

    /// Opens a reader for a query. A query starts at or just after where the last one did, so it need not replay as much.
    pub async fn query_reader(&self, position: Position) -> Result<Reader> {
        let bookmark = lock(&self.bookmark).clone().filter(|known| known.position.offset <= position.offset);
        let reader = self.open_reader(Start::At(position), Depth::Events, bookmark).await?;
        let is_small = !self.is_source() && reader.seen.identities() <= BOOKMARK_IDENTITIES;
        *lock(&self.bookmark) = is_small.then(|| reader.to_snapshot());
        Ok(reader)
    }

    async fn open_reader(
        &self,
        start: Start,
        depth: Depth,
        mut bookmark: Option<Snapshot>,
    ) -> Result<Reader> {
        let (position, since_ms) = match start {
            Start::At(position) => (position, i64::MIN),
            Start::Since(position, since_ms) => (position, since_ms),
        };
        if self.latest().await?.offset < position.offset {
            let (name, index) = (self.stream.name(), self.index);
            return Err(Error::Source(format!(
                "partition {index} of stream {name} ends before the offset that Lancer has already read; if its topic was recreated, delete the stream and apply it again"
            )));
        }
        loop {
            let snapshot =
                self.catalog.snapshot(self.stream.id, self.index, position.offset, since_ms).await?;
            let nearest =
                [bookmark.take(), snapshot].into_iter().flatten().max_by_key(|known| known.position.offset);
            let mut reader = Reader::restore(self.clone(), nearest, position)?;
            match reader.skip(position, since_ms).await {
                // Retention has just moved the start, and left a snapshot there.
                Err(Error::Trimmed) => continue,
                skipped => return skipped.map(|()| Reader { depth, ..reader }),
            }
        }
    }
}

impl Reader {
    fn restore(partition: Partition, snapshot: Option<Snapshot>, wanted: Position) -> Result<Self> {
        let unreadable =
            || lancer_catalog::Error::Unreadable("a snapshot is damaged, or from a newer Lancer".into());
        let (position, seen, stored_bytes) = match snapshot {
            // A source has no repeats, so there is nothing to replay.
            Some(Snapshot { position, .. }) if partition.is_source() => {
                let position = position.max(wanted);
                (position, Seen::after(position.events), 0)
            }
            Some(Snapshot { position, state, stored_bytes }) => {
                (position, Seen::decode(&state).ok_or_else(unreadable)?, stored_bytes)
            }
            None => Default::default(),
        };
        Ok(Self {
            end: partition.watch(),
            partition,
            depth: Depth::Headers,
            position,
            seen,
            stored_bytes,
            snapshot: (position, stored_bytes),
            has_stepped_back: false,
            cursor: None,
        })
    }

    async fn skip(&mut self, position: Position, since_ms: i64) -> Result<()> {
        while self.position.offset < position.offset {
            self.read_until(position).await?;
        }
        let end = self.partition.end();
        while !self.step(end, since_ms).await?.is_empty() {}
        Ok(())
    }

    /// Returns the producers seen in the last day, the most recent first.
    pub fn producers(&self) -> impl Iterator<Item = lancer_model::api::ProducerStatus> {
        self.seen.producers(now_ms())
    }

    /// The arrival time at which a gap in some producer's sequences will count as missing.
    pub fn next_gap_ms(&self) -> Option<i64> {
        self.seen.next_gap_ms()
    }

    /// The position after the last entry read.
    pub fn position(&self) -> Position {
        self.position
    }

    /// How many distinct events the partition has before that position.
    pub fn accepted(&self) -> u64 {
        self.seen.accepted
    }

    /// Returns the byte count to store in the checkpoint, from which the buffer's size is known.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// Changes how much of each record it wants.
    pub fn set_depth(&mut self, depth: Depth) {
        self.depth = depth;
    }

    /// Whether there is something to read.
    pub fn is_behind(&self) -> bool {
        let end = *self.end.borrow();
        self.position.offset < end.offset
            || (self.partition.is_source()
                && (self.position.clock_ms < end.clock_ms || is_future(self.position.clock_ms)))
    }

    /// The next few megabytes' worth of entries. Empty if it has read all that there is.
    pub async fn read(&mut self) -> Result<Vec<Entry>> {
        let end = self.partition.end();
        if self.is_behind() && self.position.offset >= end.offset {
            let clock_ms = if is_future(self.position.clock_ms) { now_ms() } else { end.clock_ms };
            return Ok(vec![self.enter(Position { clock_ms, ..self.position }, Some(Body::Tick))]);
        }
        // A fetch may bring records that are newer than the end that was known, and should not be wasted.
        let is_open = self.is_behind() && matches!(self.partition.log, Log::Kafka(_));
        self.read_until(if is_open { Position { offset: u64::MAX, ..end } } else { end }).await
    }

    /// Like [`Self::read`], as if the partition ended at `end`.
    pub async fn read_until(&mut self, end: Position) -> Result<Vec<Entry>> {
        self.step(end, i64::MAX).await
    }

    /// Reads entries before `end` that arrived before `before_ms`.
    async fn step(&mut self, end: Position, before_ms: i64) -> Result<Vec<Entry>> {
        if self.position.offset >= end.offset || self.position.clock_ms >= before_ms {
            return Ok(Vec::new());
        }
        let mut entries = Vec::new();
        for found in self.find(end).await? {
            let (mut after, body) = match found {
                Found::Record { after, body } => (after, Some(body)),
                Found::Gap { after } => (after, None),
            };
            after.clock_ms = match body {
                Some(_) => arrival_after(self.last_ms(), after.clock_ms),
                None => after.clock_ms.max(self.last_ms()),
            };
            if after.clock_ms >= before_ms {
                break;
            }
            entries.push(self.enter(after, body));
        }
        self.cursor.take_if(|cursor| cursor.offset() != self.position.offset);
        Ok(entries)
    }

    /// The arrival time that the next record follows. A clock that is a little behind must not put events before their
    /// stream's first window, or into a window that was judged before their partition existed.
    fn last_ms(&self) -> i64 {
        let is_first = self.position.offset == 0 && !self.partition.is_source();
        if is_first {
            self.partition.stream.partition_created_ms(self.partition.index)
        } else {
            self.position.clock_ms
        }
    }

    /// Reads the log's next records without moving the reader.
    async fn find(&mut self, end: Position) -> Result<Vec<Found>> {
        let Partition { catalog, stream, index, .. } = &self.partition;
        match &self.partition.log {
            Log::Disk(log) => {
                let (mut cursor, depth) =
                    (self.cursor.take().unwrap_or_else(|| log.cursor(self.position.offset)), self.depth);
                let (found, cursor) =
                    lancer_tasks::blocking(move || (cursor.read(end.offset, depth), cursor)).await;
                self.cursor = found.is_ok().then_some(cursor);
                let cut = |found| {
                    if let Found::Gap { after } = found {
                        Found::Gap { after: end.min(after) }
                    } else {
                        found
                    }
                };
                Ok(found?.into_iter().map(cut).collect())
            }
            Log::Kafka(log) if log.is_source() => {
                log.read_source(catalog, &*self.partition.stream()?, self.position, end.offset).await
            }
            Log::Kafka(log) => {
                match log.read_own(Position { clock_ms: self.last_ms(), ..self.position }, end.offset).await {
                    Err(lancer_kafka::Error::OutOfRange)
                        if catalog.extent(stream.id, *index).await?.0 > self.position.offset =>
                    {
                        Err(Error::Trimmed)
                    }
                    found => {
                        let (found, known) = (found?, self.partition.stream()?.revision);
                        // A record's gateway may have learned of a format change before this node.
                        if found.iter().any(|found| matches!(found, Found::Record { body: Body::Batch { revision, .. }, .. } if *revision > known)) {
                        catalog.sync().await?;
                    }
                        Ok(found)
                    }
                }
            }
        }
    }

    /// Steps over a record, or over a gap if there is no body.
    fn enter(&mut self, after: Position, body: Option<Body>) -> Entry {
        let (offset, time_ms) = (self.position.offset, after.clock_ms);
        self.has_stepped_back |= time_ms < self.position.clock_ms;
        if let (Log::Kafka(_), Some(Body::Batch { batch, .. })) = (&self.partition.log, &body) {
            self.stored_bytes += batch.bytes().len() as u64;
        }
        let head = match &body {
            Some(Body::Batch { batch, .. }) => Some((batch.header(), batch.bytes())),
            Some(Body::Header(header, head)) => Some((header, head)),
            _ => None,
        };
        let introduction = head
            .filter(|(header, _)| header.introduces_producer())
            .and_then(|(header, head)| Some((header.producer, header.label(head, "host")?.into())));
        let mut admit = |header| self.seen.admit(&header, offset, time_ms);
        let (counts, content) = match body {
            Some(Body::Tick) => (self.seen.pass_time(time_ms), Content::Nothing),
            Some(Body::Header(header, _)) => (admit(header).1, Content::Nothing),
            Some(Body::Damaged(header)) => (admit(header).1, Content::Lost),
            Some(Body::Batch { batch, revision }) => match admit(*batch.header()) {
                (fresh, counts) if fresh.is_empty() || self.depth == Depth::Headers => {
                    (counts, Content::Nothing)
                }
                (fresh, counts) => (counts, Content::Events { batch, fresh, revision }),
            },
            None => {
                let events = after.events.saturating_sub(self.position.events);
                self.seen.lose(events);
                (Counts::of(Count::Accepted, events), Content::Lost)
            }
        };
        introduction.into_iter().for_each(|(producer, host)| self.seen.place(producer, host));
        self.position = after;
        Entry { offset, time_ms, counts, content }
    }

    /// Now and then, stores what this reader has seen, so that others open quickly. One reader of
    /// each partition should call it as it goes.
    pub async fn share_snapshot(&mut self) -> Result<()> {
        let (stream, (last, last_bytes), identities) =
            (self.partition.stream()?, self.snapshot, self.seen.identities());
        let records = self.position.offset - last.offset;
        let is_due = if self.partition.is_source() {
            records > 0 && self.position.clock_ms - last.clock_ms >= SOURCE_SNAPSHOT_MS
        } else {
            let bytes = SNAPSHOT_BYTES[0]
                .max(SNAPSHOT_BYTES[1] * identities as u64)
                .min(crate::segment_bytes(&stream));
            records >= SNAPSHOT_RECORDS.max(identities) as u64 || self.stored_bytes - last_bytes >= bytes
        };
        if is_due || self.has_stepped_back { self.save_snapshot(false).await } else { Ok(()) }
    }

    fn to_snapshot(&self) -> Snapshot {
        let state = if self.partition.is_source() { Vec::new() } else { self.seen.encode() };
        Snapshot { position: self.position, stored_bytes: self.stored_bytes, state }
    }

    pub(crate) async fn save_snapshot(&mut self, is_start: bool) -> Result<()> {
        let Partition { catalog, stream, index, .. } = &self.partition;
        catalog.save_snapshot(stream.id, *index, self.to_snapshot(), is_start).await?;
        (self.snapshot, self.has_stepped_back) = ((self.position, self.stored_bytes), false);
        Ok(())
    }
}
