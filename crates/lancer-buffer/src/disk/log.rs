//! A log's appends, with group commit, and its list of segments.
//!
//! An append joins a queue. If nobody is writing, it starts a blocking task that writes and syncs all
//! that is queued, again and again until the queue is empty. So a lone append waits for one fsync, a
//! busy log shares each fsync among many, and an idle log has no task at all.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lancer_catalog::Position;
use lancer_model::now_ms;
use lancer_wire::Batch;
use tokio::sync::{oneshot, watch};

use super::format::RECORD_HEADER_LEN;
use super::writer::{WriteError, Writer};
use super::{create_dir_synced, recovery, sync_dir};
use crate::{Error, Result, lock};

const MIN_SEGMENT_BYTES: u64 = 16 << 10;
const MAX_SEGMENT_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone)]
pub(super) struct Segment {
    pub(super) path: Arc<Path>,
    /// The position before its first record.
    pub(super) base: Position,
    /// Its durable length.
    pub(super) bytes: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Log(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    dir: PathBuf,
    /// Held while writing, so never taken on an async thread.
    writer: Mutex<Writer>,
    state: Mutex<State>,
    end: watch::Sender<Position>,
    /// The size of the segments and the queue together.
    bytes: AtomicU64,
    segment_bytes: AtomicU64,
}

#[derive(Debug)]
struct State {
    /// Offsets before this were trimmed on purpose.
    start: u64,
    /// Never empty. The last is being written.
    segments: VecDeque<Segment>,
    end: Position,
    /// When the last segment's first record arrived, or soon after.
    unsealed_since: Option<i64>,
    queue: Vec<Append>,
    is_writing: bool,
    closers: usize,
    failure: Option<Error>,
}

#[derive(Debug)]
struct Append {
    batch: Option<Batch>,
    revision: u32,
    done: oneshot::Sender<Result<()>>,
}

impl Append {
    fn bytes(&self) -> u64 {
        (RECORD_HEADER_LEN + self.batch.as_ref().map_or(0, |batch| batch.bytes().len())) as u64
    }
}

impl Log {
    /// Recovers or creates the log. Blocks. If its records end before `known`, the log continues from `known`, because a
    /// reader would skip records at offsets that it has already passed.
    pub(crate) fn open(dir: PathBuf, start: u64, known: Position) -> io::Result<Self> {
        create_dir_synced(&dir)?;
        let (mut segments, end) = recovery::recover(&dir, known)?;
        let writer =
            match end.filter(|end| end.offset >= known.offset).and_then(|end| Some((segments.pop()?, end))) {
                Some((last, end)) => sync_dir(&dir).and_then(|()| Writer::resume(last, end))?,
                None => {
                    Writer::create(&dir, known).map_err(|(WriteError::Undone(e) | WriteError::Fatal(e))| e)?
                }
            };
        segments.push(writer.segment.clone());
        let end = writer.end;
        Ok(Self(Arc::new(Shared {
            dir,
            end: watch::Sender::new(end),
            bytes: AtomicU64::new(segments.iter().map(|segment| segment.bytes).sum()),
            segment_bytes: AtomicU64::new(MAX_SEGMENT_BYTES),
            state: Mutex::new(State {
                start,
                segments: segments.into(),
                end,
                unsealed_since: (end.offset > writer.segment.base.offset).then_some(end.clock_ms),
                queue: Vec::new(),
                is_writing: false,
                closers: 0,
                failure: None,
            }),
            writer: Mutex::new(writer),
        })))
    }

    pub(crate) fn end(&self) -> Position {
        *self.0.end.borrow()
    }

    /// The position before its first record.
    pub(crate) fn start(&self) -> Position {
        lock(&self.0.state).segments[0].base
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Position> {
        self.0.end.subscribe()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.bytes.load(Relaxed)
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        lock(&self.0.state).failure.clone()
    }

    pub(crate) fn set_segment_bytes(&self, bytes: u64) {
        self.0.segment_bytes.store(bytes.clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES), Relaxed);
    }

    /// Queues a batch, or a tick, now. The answer comes once it is durable.
    pub(crate) fn append(&self, batch: Option<Batch>, revision: u32) -> oneshot::Receiver<Result<()>> {
        let (done, outcome) = oneshot::channel();
        let append = Append { batch, revision, done };
        let mut state = lock(&self.0.state);
        // A closed log drops the append, and with it the sender.
        if state.closers == 0 {
            self.0.bytes.fetch_add(append.bytes(), Relaxed);
            state.queue.push(append);
            if !std::mem::replace(&mut state.is_writing, true) {
                let log = self.clone();
                tokio::task::spawn_blocking(move || log.write_queue());
            }
        }
        outcome
    }

    fn write_queue(&self) {
        loop {
            let group = {
                let mut state = lock(&self.0.state);
                state.is_writing = !state.queue.is_empty();
                std::mem::take(&mut state.queue)
            };
            if group.is_empty() {
                return;
            }
            let outcome = self.with_writer(|writer| {
                if writer.segment.bytes >= self.0.segment_bytes.load(Relaxed) {
                    self.start_segment(writer)?;
                }
                writer.write(group.iter().map(|append| (append.revision, append.batch.as_ref())), now_ms())
            });
            for append in group {
                if outcome.is_err() {
                    self.0.bytes.fetch_sub(append.bytes(), Relaxed);
                }
                _ = append.done.send(outcome.clone());
            }
        }
    }

    /// Runs a change of the files, and then shows readers what is durable.
    fn with_writer(
        &self,
        change: impl FnOnce(&mut Writer) -> std::result::Result<(), WriteError>,
    ) -> Result<()> {
        let mut writer = lock(&self.0.writer);
        self.failure().map_or(Ok(()), Err)?;
        let outcome = change(&mut writer);

        let mut state = lock(&self.0.state);
        state.segments.pop_back_if(|last| last.base == writer.segment.base);
        state.segments.push_back(writer.segment.clone());
        state.end = writer.end;
        if writer.end.offset > writer.segment.base.offset {
            state.unsealed_since.get_or_insert(writer.end.clock_ms);
        }
        self.0.end.send_if_modified(|end| std::mem::replace(end, writer.end) != writer.end);
        outcome.map_err(|error| match error {
            WriteError::Undone(error) => error.into(),
            WriteError::Fatal(error) => {
                tracing::error!(
                    "cannot sync {}: {error}; this partition takes no events until the server restarts",
                    self.0.dir.display()
                );
                state.failure.insert(error.into()).clone()
            }
        })
    }

    fn start_segment(&self, writer: &mut Writer) -> std::result::Result<(), WriteError> {
        if writer.end.offset > writer.segment.base.offset {
            *writer = Writer::create(&self.0.dir, writer.end)?;
            self.0.bytes.fetch_add(writer.segment.bytes, Relaxed);
            lock(&self.0.state).unsealed_since = None;
        }
        Ok(())
    }

    /// Ends the segment being written, so that it can be trimmed. It blocks.
    pub(crate) fn seal(&self) -> Result<()> {
        self.with_writer(|writer| self.start_segment(writer))
    }

    pub(crate) fn unsealed_since(&self) -> Option<i64> {
        lock(&self.0.state).unsealed_since
    }

    /// The first place where the log can be trimmed.
    pub(crate) fn first_cut(&self) -> Option<Position> {
        lock(&self.0.state).segments.get(1).map(|second| second.base)
    }

    /// Deletes the records before `offset`. Blocks.
    pub(crate) fn trim(&self, offset: u64) -> Result<()> {
        let mut state = lock(&self.0.state);
        state.start = state.start.max(offset);
        let whole = state.segments.iter().skip(1).take_while(|next| next.base.offset <= offset).count();
        let freed: Vec<_> = state.segments.drain(..whole).collect();
        drop(state);
        self.0.bytes.fetch_sub(freed.iter().map(|segment| segment.bytes).sum(), Relaxed);
        Ok(freed.iter().try_for_each(|segment| std::fs::remove_file(&segment.path))?)
    }

    /// The segment that should hold `offset`, if there is one, and where the records after it start.
    pub(super) fn segment_of(&self, offset: u64) -> Result<(Option<Segment>, Position)> {
        let state = lock(&self.0.state);
        if offset < state.start {
            return Err(Error::Trimmed);
        }
        let next = state.segments.partition_point(|segment| segment.base.offset <= offset);
        let segment = next.checked_sub(1).map(|at| state.segments[at].clone());
        Ok((segment, state.segments.get(next).map_or(state.end, |next| next.base)))
    }

    /// Refuses appends for as long as the result is kept, and waits for those already queued.
    pub(crate) async fn close(&self) -> Closed {
        lock(&self.0.state).closers += 1;
        let closed = Closed(self.clone());
        while lock(&self.0.state).is_writing {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        closed
    }

    #[cfg(test)]
    pub(crate) fn swap_file(&self, file: std::fs::File) -> std::fs::File {
        lock(&self.0.writer).swap_file(file)
    }
}

pub(crate) struct Closed(Log);

impl Closed {
    pub(crate) fn for_good(self) {
        lock(&self.0.0.state).closers += 1;
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        lock(&self.0.0.state).closers -= 1;
    }
}
