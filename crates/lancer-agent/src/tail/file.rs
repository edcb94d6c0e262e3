//! One file that is being followed.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use lancer_client::BatchBuilder;
use lancer_framing::{Charset, Cutter, Decoding, GivenUp, Joining, Sink};

use super::kind::{Encoding, Kind, whole_lines};
use super::names::Files;
use super::position::{HEAD_BYTES, Head, Position, TAIL_BYTES, modified_ns, read_at, unpadded};

/// The most that is read at once. A longer event is cut.
pub(super) const READ_BYTES: usize = 1 << 20;
/// The most bytes of an unfinished event at a file's end that are kept in memory.
const MAX_PENDING_BYTES: usize = 128 << 10;
/// An event of several lines is taken to be whole after this much silence.
const LINES_PATIENCE: Duration = Duration::from_secs(1);
/// The timeout for a container's line that lacks its last piece, and for the last line of a rotated file.
const END_PATIENCE: Duration = Duration::from_secs(5);
/// The timeout for the last line of a live file.
const LINE_END_PATIENCE: Duration = Duration::from_secs(10);
/// A file whose size is a multiple of this probably ends with a flushed buffer, which may stop mid-line.
const BLOCK_BYTES: u64 = 4096;

pub(super) struct Followed {
    /// The key under which the position is stored.
    pub(super) key: u64,
    pub(super) position: Position,
    /// `None` while the location of the file's bytes is unknown, and once the file is done.
    pub(super) open: Option<Open>,
    /// When it was last open, or last seen.
    pub(super) seen_at: Instant,
}

pub(super) struct Open {
    pub(super) file: File,
    /// The index of the file's input.
    pub(super) input: usize,
    /// It no longer has the name that its writer opens.
    pub(super) is_rotated: bool,
    /// Whether `file` is the unpacked content of a compressed file.
    pub(super) is_unpacked: bool,
    /// Its size, its modification time and whether it was deleted, when it was last read.
    read_as: Option<(u64, u64, bool)>,
    pub(super) changed_at: Instant,
    /// Whether the last read advanced the position.
    pub(super) has_more: bool,
    /// When the unfinished event at the offset began waiting for its remaining bytes.
    held_since: Option<Instant>,
    /// The waiting bytes, preceded by the tail before the offset, if they ended the file. They survive a truncation.
    pub(super) pending: Vec<u8>,
    pub(super) kind: Option<Kind>,
    /// `None` until it is first read.
    pub(super) decoding: Option<Decoding>,
}

/// The result of polling a file.
#[derive(PartialEq)]
pub(super) enum Look {
    /// Nothing for now.
    Quiet,
    /// Its position has moved, perhaps with events. There may be more.
    Moved { was_cut: bool },
    /// It no longer holds what was read from it, or it has been deleted and read to its end.
    Gone,
}

/// The last lines of a container's rotated file, which may go on in the next.
pub(super) struct Rest {
    pub(super) text: Vec<u8>,
    /// As `Position::sent`, but counted from the start of `text`.
    pub(super) sent: [u64; 2],
}

/// The events that are being gathered.
pub(super) struct Gathered<'a> {
    pub(super) batch: &'a mut BatchBuilder,
    /// The event count and the size in bytes at which the batch is full.
    pub(super) limits: [usize; 2],
    /// The encoding that the events are decoded from.
    pub(super) charset: Option<Charset>,
}

impl Sink for Gathered<'_> {
    #[inline]
    fn is_full(&self) -> bool {
        self.batch.events() >= self.limits[0] || self.batch.bytes() >= self.limits[1]
    }

    #[inline]
    fn take(&mut self, prefix: &[u8], event: &[u8]) {
        let event = self.charset.map_or(event.into(), |charset| charset.decode(event));
        self.batch.push_after(prefix, &event).expect("a read is far smaller than a batch may be");
    }
}

impl Open {
    pub(super) fn new(file: File, input: usize, is_rotated: bool, is_unpacked: bool) -> Self {
        let (read_as, has_more, held_since, pending, kind) = Default::default();
        Self {
            file,
            input,
            is_rotated,
            is_unpacked,
            read_as,
            changed_at: Instant::now(),
            has_more,
            held_since,
            pending,
            kind,
            decoding: None,
        }
    }

    pub(super) fn is_deleted(&self) -> bool {
        !self.is_unpacked && self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    fn given_up(&self, size: u64, is_deleted: bool) -> GivenUp {
        match self.changed_at.elapsed() {
            quiet if self.is_unpacked || ((self.is_rotated || is_deleted) && quiet >= END_PATIENCE) => {
                GivenUp::All
            }
            quiet if quiet >= LINE_END_PATIENCE && !size.is_multiple_of(BLOCK_BYTES) => GivenUp::LineEnd,
            _ if self.held_since.is_some_and(|since| since.elapsed() >= END_PATIENCE) => GivenUp::Pieces,
            quiet if quiet >= LINES_PATIENCE => GivenUp::Lines,
            _ => GivenUp::Nothing,
        }
    }

    /// Adds the next events to `events`, and moves `position` past them. A `rest` is consumed whole or not at all.
    pub(super) fn look(
        &mut self,
        position: &mut Position,
        files: &Files,
        rest: Option<&Rest>,
        buffer: &mut [u8],
        events: &mut Gathered<'_>,
    ) -> io::Result<Look> {
        let metadata = self.file.metadata()?;
        let state @ (size, modified_ns, is_deleted) =
            (metadata.len(), modified_ns(&metadata), metadata.nlink() == 0);
        if self.read_as.is_some_and(|known| known != state) {
            self.changed_at = Instant::now();
        }
        let at_end = |open: &Self| {
            if is_deleted && open.given_up(size, true) == GivenUp::All { Look::Gone } else { Look::Quiet }
        };
        if self.read_as == Some(state) && position.offset >= size {
            return Ok(at_end(self));
        }
        let (read, pending) = (self.read(position, size, buffer)?, std::mem::take(&mut self.pending));
        let (bytes, given_up) = match read {
            Some((len, size)) => {
                if self.read_as.is_some() && size != position.size {
                    self.changed_at = Instant::now();
                }
                (position.size, position.modified_ns, self.read_as) = (size, modified_ns, Some(state));
                if self.kind.as_ref().is_none_or(|kind| !kind.is_settled) {
                    let decoding = self.decoding.get_or_insert_with(|| Decoding::new(files.encoding));
                    self.kind = Some(Kind::of(&self.file, position, files, decoding)?);
                }
                (&buffer[..len], self.given_up(size, is_deleted))
            }
            None if pending.is_empty() => return Ok(Look::Gone),
            None => (&pending[..], GivenUp::Lines),
        };
        let tail_len = position.tail_len();
        let (used, look) = self.cut(position, &bytes[tail_len..], rest, given_up, events);
        let end = tail_len + used;
        self.held_since =
            if used > 0 { None } else { self.held_since }.or((end < bytes.len()).then(Instant::now));
        position.offset += used as u64;
        let kept = &bytes[end - position.tail_len()..];
        position.tail_crc = crc32fast::hash(&kept[..position.tail_len()]);
        if read.is_some()
            && end < bytes.len()
            && kept.len() <= MAX_PENDING_BYTES
            && position.offset + (bytes.len() - end) as u64 >= position.size
        {
            self.pending = kept.to_vec();
        }
        Ok(match look {
            Look::Quiet if read.is_none() => Look::Gone,
            Look::Quiet if position.offset >= position.size => at_end(self),
            look => look,
        })
    }

    /// Splits the bytes at the offset into events, and returns how many bytes were consumed.
    fn cut(
        &self,
        position: &mut Position,
        bytes: &[u8],
        rest: Option<&Rest>,
        given_up: GivenUp,
        events: &mut Gathered<'_>,
    ) -> (usize, Look) {
        let (encoding, is_full) = (Encoding::of(position), bytes.len() == READ_BYTES);
        let Some(kind) = self.kind.as_ref().filter(|kind| {
            kind.is_settled
                || given_up == GivenUp::All
                || (given_up == GivenUp::LineEnd && !matches!(kind.joining, Joining::Rows(_)))
        }) else {
            return (0, Look::Quiet);
        };
        let mut text = encoding.decode(bytes);
        let (before, mut sent) = rest.map_or((0, position.sent), |rest| {
            (rest.text.len(), rest.sent.map(|sent| sent + position.offset))
        });
        rest.into_iter().for_each(|rest| text = [&rest.text[..], &text].concat().into());
        let start = if position.offset == position.head.at && rest.is_none() {
            kind.preamble.min(text.len())
        } else {
            0
        };
        let lines = if given_up >= GivenUp::LineEnd { &text } else { whole_lines(&text) };
        events.charset = self
            .decoding
            .as_ref()
            .filter(|_| encoding == Encoding::Utf8)
            .and_then(|decoding| decoding.of(lines));
        let mut cutter = Cutter {
            wrapper: position.wrapper.unwrap_or_default(),
            joining: &kind.joining,
            offset: position.offset + start as u64,
            sent,
            events,
        };
        let mut used = cutter.cut(&text[start..], if is_full { GivenUp::Nothing } else { given_up });
        // An event that fills a whole read cannot wait for more bytes.
        let was_cut = is_full && used == 0 && cutter.events.batch.events() == 0;
        for given_up in [GivenUp::Pieces, GivenUp::All].into_iter().filter(|_| was_cut) {
            used = if used == 0 && cutter.events.batch.events() == 0 {
                cutter.cut(&text[start..], given_up)
            } else {
                used
            };
        }
        let Some(end) = (start + used).checked_sub(before) else {
            *cutter.events.batch = BatchBuilder::default();
            return (0, Look::Quiet);
        };
        sent = cutter.sent.map(|sent| sent.saturating_sub(before as u64));
        let has_moved = std::mem::replace(&mut position.sent, sent) != sent || start + used > 0;
        (
            encoding.len_of(&text[before..][..end]),
            if has_moved { Look::Moved { was_cut } } else { Look::Quiet },
        )
    }

    /// Reads more of the file's head, if the file was short when it was last read.
    pub(super) fn extend_head(&mut self, position: &mut Position) -> io::Result<()> {
        if position.head.bytes.len() < HEAD_BYTES {
            let from = self.file.seek(SeekFrom::Start(position.head.at))?;
            let head = Head::read(&self.file, from)?;
            match position.head.bytes.is_empty() {
                true => (position.offset, position.head) = (head.at, head),
                false if head.bytes.starts_with(&position.head.bytes) && head.at == from => {
                    position.head = head
                }
                false => {}
            }
        }
        Ok(())
    }

    /// Reads from just before the offset, and returns how many bytes that is and where the file's text ends. `None` if the
    /// file has been truncated: what was read last is no longer there.
    fn read(
        &mut self,
        position: &mut Position,
        mut size: u64,
        buffer: &mut [u8],
    ) -> io::Result<Option<(usize, u64)>> {
        self.extend_head(position)?;
        // Without a head, these bytes could come from before a truncation and the head from after it.
        if position.head.bytes.is_empty() {
            return Ok(Some((0, position.offset)));
        }
        let (tail_len, from) = (position.tail_len(), position.offset - position.tail_len() as u64);
        let mut len = self.file.read_at(&mut buffer[..tail_len + READ_BYTES], from)?;
        // A preallocated file ends in NULs until its writer gets there. Bytes before the last written byte are in place by
        // now, though the first read may have passed them too early.
        if buffer[..len].ends_with(&[0])
            && Encoding::of(position) == Encoding::Utf8
            && read_at(&self.file, size.saturating_sub(1), 1)? == [0]
        {
            let written = unpadded(&buffer[..len]).len().max(tail_len);
            len = self.file.read_at(&mut buffer[..written], from)?;
            size = from + len as u64;
        }
        let holds = len >= tail_len
            && crc32fast::hash(&buffer[..tail_len]) == position.tail_crc
            && position.has_head_in(&self.file)?;
        Ok(holds.then_some((len, size)))
    }
}

/// Allocates a buffer for one read.
pub(super) fn buffer() -> Vec<u8> {
    vec![0; TAIL_BYTES + READ_BYTES]
}
