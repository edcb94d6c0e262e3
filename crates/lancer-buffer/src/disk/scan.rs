//! Walks the records of one segment, and finds its way past damage.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use lancer_catalog::Position;
use lancer_wire::{Batch, Header};

use super::format::{
    self, RECORD_HEAD_LEN, RECORD_HEADER_LEN, RECORD_MAGIC, RecordHeader, SEGMENT_HEADER_LEN,
};
use crate::Depth;
use crate::record::Body;

const READ_AHEAD: usize = 8 << 10;
const SEARCH_BYTES: usize = 1 << 20;

/// A record whose header is whole.
#[derive(Debug, Clone)]
pub(super) struct Located {
    pub(super) record: RecordHeader,
    batch: Option<Header>,
    /// Where it lies in the file.
    pub(super) bytes: Range<u64>,
}

impl Located {
    pub(super) fn after(&self) -> Position {
        let (at, events) = (self.record.at, self.batch.map_or(0, |batch| batch.events));
        Position { offset: at.offset + 1, events: at.events + u64::from(events), clock_ms: at.clock_ms }
    }
}

#[derive(Debug)]
pub(super) struct Scan {
    path: PathBuf,
    /// Closed while the scan is idle, so that an idle reader holds no descriptor.
    file: Option<File>,
    /// Where the next record should start.
    pub(super) at: u64,
    /// Nothing at or past this is read: it may not be durable.
    pub(super) limit: u64,
    /// The last bytes read, and where they start.
    held: (Bytes, u64),
}

impl Scan {
    pub(super) fn open(path: &Path, limit: u64) -> io::Result<Self> {
        let at = SEGMENT_HEADER_LEN as u64;
        Ok(Self { path: path.to_owned(), file: Some(File::open(path)?), at, limit, held: Default::default() })
    }

    /// Where the segment starts: by its header, or else by its first whole record.
    pub(super) fn base(&mut self) -> io::Result<Option<Position>> {
        match format::parse_segment_header(&self.read(0, SEGMENT_HEADER_LEN)?)? {
            Some(base) => Ok(Some(base)),
            None => Ok(self.peek(0)?.map(|first| first.record.at)),
        }
    }

    /// The next whole record with an offset of at least `min_offset`, after any damage.
    pub(super) fn peek(&mut self, min_offset: u64) -> io::Result<Option<Located>> {
        let mut at = self.at;
        while at + RECORD_HEADER_LEN as u64 <= self.limit {
            if let Some((record, batch)) = RecordHeader::parse(&self.read(at, RECORD_HEAD_LEN)?)
                && record.at.offset >= min_offset
                && at + record.len() as u64 <= self.limit
            {
                return Ok(Some(Located { record, batch, bytes: at..at + record.len() as u64 }));
            }
            let ahead = self.read(at + 1, SEARCH_BYTES)?;
            let unsearched = ahead.len().saturating_sub(RECORD_MAGIC.len() - 1);
            at += 1 + memchr::memmem::find(&ahead, RECORD_MAGIC).unwrap_or(unsearched) as u64;
        }
        Ok(None)
    }

    /// Steps over a record that was peeked, and returns what it holds.
    pub(super) fn take(&mut self, located: &Located, depth: Depth) -> io::Result<Body> {
        self.at = located.bytes.end;
        Ok(match (located.batch, depth) {
            (None, _) => Body::Tick,
            (Some(header), Depth::Headers) if header.introduces_producer() => Body::Header(
                header,
                self.read(located.bytes.start + RECORD_HEADER_LEN as u64, header.head_len())?,
            ),
            (Some(header), Depth::Headers) => Body::Header(header, Bytes::new()),
            (Some(header), Depth::Events) => {
                let bytes = self.read(
                    located.bytes.start + RECORD_HEADER_LEN as u64,
                    located.record.batch_len as usize,
                )?;
                let revision = located.record.revision;
                Batch::parse(bytes).map_or(Body::Damaged(header), |batch| Body::Batch { batch, revision })
            }
        })
    }

    /// Copies bytes that could not be read as records to `damaged/`, where retention leaves them.
    pub(super) fn set_aside(&mut self, bytes: Range<u64>, what: &str) {
        let name = self.path.with_extension(format!("{}.bin", bytes.start));
        let copy = self.path.with_file_name("damaged").join(name.file_name().unwrap_or_default());
        if bytes.is_empty() || copy.exists() {
            return;
        }
        let len = bytes.end - bytes.start;
        let copied = fs::create_dir_all(self.path.with_file_name("damaged"))
            .and_then(|()| fs::write(&copy, self.read(bytes.start, len as usize)?));
        match copied {
            Ok(()) => {
                tracing::warn!("found {what} in the buffer; its {len} bytes are kept in {}", copy.display())
            }
            Err(error) => {
                tracing::warn!("found {what} in {}, and cannot copy it: {error}", self.path.display())
            }
        }
    }

    /// Closes the file, and frees the read-ahead bytes, which may be attached to a large batch.
    pub(super) fn rest(&mut self) {
        (self.file, self.held) = Default::default();
    }

    /// Returns the file, and reopens it if `rest` closed it.
    pub(super) fn file(&mut self) -> io::Result<&File> {
        Ok(match &mut self.file {
            Some(file) => file,
            slot => slot.insert(File::open(&self.path)?),
        })
    }

    /// Up to `len` bytes from `at`; fewer only at the limit.
    fn read(&mut self, at: u64, len: usize) -> io::Result<Bytes> {
        let available = self.limit.saturating_sub(at) as usize;
        let len = len.min(available);
        let (held, held_at) = &self.held;
        if at < *held_at || at + len as u64 > held_at + held.len() as u64 {
            // Read the next record's head too, so that a large record costs a single call.
            let mut bytes = vec![0; (len + RECORD_HEAD_LEN).max(READ_AHEAD).min(available)];
            self.file()?.read_exact_at(&mut bytes, at)?;
            self.held = (bytes.into(), at);
        }
        let start = (at - self.held.1) as usize;
        Ok(self.held.0.slice(start..start + len))
    }
}
