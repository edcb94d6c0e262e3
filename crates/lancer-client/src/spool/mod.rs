//! The spool: a producer's batches on disk, from before they are sent until they are acknowledged.
//!
//! Events are counted through the spool's whole life, and each entry has the count before it. So whatever
//! is damaged, the entries around it say how much is gone.

mod ending;
mod entry;
mod shared;
mod task;

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

pub(crate) use entry::MAX_NOTE_BYTES;
use entry::{Head, encode_head};
pub use shared::SharedSpool;
pub(crate) use task::run;

use crate::Note;
use crate::queue::Entry;

const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 16 << 10..=16 << 20;

pub(crate) struct Spool {
    dir: PathBuf,
    max_bytes: u64,
    _lock: File,
    acked_file: File,
    /// Oldest first.
    segments: VecDeque<Segment>,
    /// The last segment, and the length at which it is full. `None` once writing to it has failed.
    writer: Option<(File, u64)>,
    cursor: Cursor,
    pub(crate) notes: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The event counts up to the last event taken, the last that can be sent, and the last acknowledged.
    pub(crate) taken: u64,
    pub(crate) sendable: u64,
    pub(crate) acked: u64,

    /// Problems to report. The spool's owner drains this list.
    pub(crate) problems: Vec<String>,
}

struct Segment {
    number: u64,
    /// How much of it is synced.
    len: u64,
    /// The event count at the end of the segment's last batch.
    end: u64,
}

/// How far one reader of a spool has come.
#[derive(Debug, Default)]
pub struct Cursor {
    /// The count after the last event that it has read.
    read: u64,
    /// The segment's number, and the offset in it.
    at: (u64, u64),
    file: Option<File>,
}

impl Cursor {
    /// Creates a cursor that has read the first `read` events of the spool's whole life.
    pub fn after(read: u64) -> Self {
        Self { read, ..Self::default() }
    }
}

impl Spool {
    /// Locks a directory, and recovers what it holds.
    pub(crate) fn open(dir: &Path, max_bytes: u64) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        sync_parents(dir)?;
        let open =
            |name| File::options().read(true).write(true).create(true).truncate(false).open(dir.join(name));
        let (lock, acked_file, mut hint) = (open("lock")?, open("acked")?, [0; 12]);
        lock.try_lock().map_err(|error| {
            if let TryLockError::Error(error) = error {
                error
            } else {
                io::Error::other("another process is using it")
            }
        })?;
        let is_hint = acked_file.read_exact_at(&mut hint, 0).is_ok()
            && hint[8..] == crc32fast::hash(&hint[..8]).to_le_bytes();
        let hint = hint.first_chunk().copied().map(u64::from_le_bytes).filter(|_| is_hint);

        let names = fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()?;
        let mut numbers: Vec<u64> = names
            .iter()
            .filter_map(|entry| entry.file_name().to_str()?.strip_suffix(".spool")?.parse().ok())
            .collect();
        numbers.sort_unstable();
        let (segments, writer, cursor, notes, problems) = Default::default();
        let mut spool = Self {
            dir: dir.to_owned(),
            max_bytes,
            _lock: lock,
            acked_file,
            segments,
            writer,
            cursor,
            notes,
            taken: 0,
            sendable: 0,
            acked: 0,

            problems,
        };
        let mut oldest = None;
        for number in &numbers {
            oldest = oldest.or(spool.recover(*number, Some(number) == numbers.last())?);
        }
        spool.acked = hint.or(oldest).unwrap_or(0);
        (spool.cursor.read, spool.taken) = (spool.acked, spool.taken.max(spool.acked));
        Ok(spool)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:020}.spool"))
    }

    /// Loads a segment's notes and counts, and returns the event count at its start.
    fn recover(&mut self, number: u64, is_last: bool) -> io::Result<Option<u64>> {
        let file = File::options().read(true).write(true).open(self.path(number))?;
        if entry::is_newer(&file) {
            return Err(io::Error::other("it was written by a newer Lancer: upgrade this one"));
        } else if is_last {
            ending::mend(&file)?;
        }
        let (size, mut at, mut len, mut first) = (file.metadata()?.len(), 0, 0, None);
        while let Some(head) = Head::find(&file, at, size)? {
            // If events were lost too, that is reported when their turn comes to be sent.
            if head.at > at && head.first <= self.taken {
                self.problems.push(format!(
                    "{} is damaged; no event is lost, but lines of files may be sent again",
                    self.path(number).display()
                ));
            }
            // Only the last segment can end in a write that never finished.
            let is_whole = head.events == 0
                || if is_last { head.batch(&file, size)?.is_some() } else { head.end() <= size };
            (at, first) = (head.end(), first.or(Some(head.first)));
            if is_whole || head.note.is_none() {
                self.taken = self.taken.max(head.first + u64::from(head.events));
            }
            if is_whole {
                (len, self.sendable) = (at, if head.events > 0 { self.taken } else { self.sendable });
                head.note.into_iter().for_each(|note| self.take_note(note));
            }
        }
        if is_last && len < size {
            self.problems.push(format!(
                "the last {} bytes of {} are an unfinished write or damaged, and are cut off",
                size - len,
                self.path(number).display()
            ));
            file.set_len(len)?;
        }
        // A process that was killed may have left the segment unsynced.
        file.sync_all()?;
        self.segments.push_back(Segment { number, len, end: self.sendable });
        Ok(first)
    }

    fn take_note(&mut self, Note { key, value }: Note) {
        _ = if value.is_empty() { self.notes.remove(&key) } else { self.notes.insert(key, value) };
    }

    /// Whether the spool is at its limit. It may exceed the limit by one batch, so that any batch can fit.
    pub(crate) fn is_full(&self) -> bool {
        self.acked < self.sendable
            && self.segments.iter().map(|segment| segment.len).sum::<u64>() >= self.max_bytes
    }

    /// Starts a segment, which repeats every note so that older segments can be deleted.
    pub(crate) fn start_segment(&mut self) -> io::Result<()> {
        let (number, temporary) =
            (self.segments.back().map_or(0, |last| last.number + 1), self.dir.join("new"));
        let mut start = encode_head(self.taken, None, None);
        for (key, value) in &self.notes {
            start.extend(encode_head(
                self.taken,
                Some(&Note { key: key.clone(), value: value.clone() }),
                None,
            ));
        }
        start.extend(encode_head(self.taken, None, None));
        let mut file = File::create(&temporary)?;
        file.write_all(&start)?;
        file.sync_all()?;
        fs::rename(temporary, self.path(number))?;
        File::open(&self.dir)?.sync_all()?;
        let len = start.len() as u64;
        self.segments.push_back(Segment { number, len, end: self.sendable });
        self.writer =
            Some((file, len + (self.max_bytes / 8).clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end())));
        Ok(())
    }

    /// Writes and syncs as many entries as the last segment has room for, and returns how many.
    pub(crate) fn append(&mut self, entries: &[Entry]) -> io::Result<usize> {
        if self
            .writer
            .as_ref()
            .zip(self.segments.back())
            .is_none_or(|((_, full_at), last)| last.len >= *full_at)
        {
            self.start_segment()?;
        }
        // After a failure the writer is not put back: a second fsync could succeed though the bytes are gone.
        let Some(((mut file, full_at), last)) = self.writer.take().zip(self.segments.back_mut()) else {
            return Ok(0);
        };
        let (mut len, mut taken, mut count) = (last.len, self.taken, 0);
        let mut write = || {
            let mark = encode_head(taken, None, None);
            file.write_all(&mark)?;
            len += mark.len() as u64;
            while let Some(Entry { batch, note, .. }) =
                entries.get(count).filter(|_| count == 0 || len < full_at)
            {
                let (head, body) = (
                    encode_head(taken, note.as_ref(), batch.as_ref()),
                    batch.as_ref().map_or(&[][..], |batch| batch.bytes()),
                );
                file.write_all(&head).and_then(|()| file.write_all(body))?;
                (len, taken, count) = (
                    len + (head.len() + body.len()) as u64,
                    taken + batch.as_ref().map_or(0, |batch| batch.header().events.into()),
                    count + 1,
                );
            }
            file.sync_data()
        };
        write().inspect_err(|_| _ = file.set_len(last.len).and_then(|()| file.sync_data()))?;
        self.sendable = if taken > self.taken { taken } else { self.sendable };
        (last.len, last.end, self.taken, self.writer) = (len, self.sendable, taken, Some((file, full_at)));
        entries[..count].iter().filter_map(|entry| entry.note.clone()).for_each(|note| self.take_note(note));
        Ok(count)
    }

    /// Returns the next batch to send, if any. The batch reports any unreadable events before it.
    pub(crate) fn next(&mut self) -> io::Result<Option<Entry>> {
        let mut cursor = std::mem::take(&mut self.cursor);
        let next = self.read(&mut cursor);
        self.cursor = cursor;
        next
    }

    fn read(&mut self, cursor: &mut Cursor) -> io::Result<Option<Entry>> {
        while let Some(segment) = self
            .segments
            .iter()
            .find(|segment| (segment.number, segment.len) > cursor.at && segment.end > cursor.read)
        {
            if segment.number > cursor.at.0 {
                (cursor.at, cursor.file) = ((segment.number, 0), None);
            }
            let file = match &mut cursor.file {
                Some(file) => file,
                slot => match File::open(self.path(segment.number)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        cursor.at.1 = segment.len;
                        continue;
                    }
                    opened => slot.insert(opened?),
                },
            };
            let head = Head::find(file, cursor.at.1, segment.len)?;
            let batch = head
                .as_ref()
                .filter(|head| head.events > 0 && head.first >= cursor.read)
                .map(|head| head.batch(file, segment.len))
                .transpose()?;
            cursor.at.1 = head.as_ref().map_or(segment.len, Head::end);
            let Some((head, batch)) = head.zip(batch.flatten()) else { continue };
            let lost = head.first - std::mem::replace(&mut cursor.read, head.first + u64::from(head.events));
            if lost > 0 {
                self.problems.push(format!("the spool in {} is damaged, and {lost} of its events are lost; the ledger will count them as missing", self.dir.display()));
            }
            return Ok(Some(Entry {
                batch: Some(if lost > 0 { batch.after_loss(lost) } else { batch }),
                note: None,
                end: cursor.read,
            }));
        }
        Ok(None)
    }

    /// Records the acknowledged count, and deletes the segments that are fully acknowledged, except the last.
    pub(crate) fn release(&mut self, acked: u64) -> io::Result<()> {
        if acked > self.acked {
            self.acked = acked;
            self.write_acked()?;
        }
        while self.segments.len() > 1 && self.segments[0].end <= self.acked {
            // Sync the count first, or a power cut could make the events look lost. Write it again in case an fsync failed.
            self.write_acked()?;
            self.acked_file.sync_data()?;
            fs::remove_file(self.path(self.segments[0].number))
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
            let gone = self.segments.pop_front().map(|segment| segment.number);
            self.cursor.file.take_if(|_| Some(self.cursor.at.0) == gone);
        }
        Ok(())
    }

    fn write_acked(&self) -> io::Result<()> {
        let count = self.acked.to_le_bytes();
        self.acked_file.write_all_at(&[&count[..], &crc32fast::hash(&count).to_le_bytes()].concat(), 0)
    }
}

/// Syncs a directory's ancestors, so that its path is durable. Skips any that cannot be synced: none holds our files.
///
/// The server's `create_dir_synced` refuses such a file system. An SDK runs wherever its application does, and
/// brings none of the server's crates.
fn sync_parents(dir: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem, Unsupported};
    let dir = dir.canonicalize()?;
    dir.ancestors().skip(1).flat_map(File::open).try_for_each(|parent| match parent.sync_all() {
        Err(error) if matches!(error.kind(), InvalidInput | ReadOnlyFilesystem | Unsupported) => Ok(()),
        synced => synced,
    })
}

#[cfg(test)]
mod tests;
