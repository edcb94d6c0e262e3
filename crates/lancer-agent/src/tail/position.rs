//! How far a file has been read, and how to recognise it later: by its inode, and by its contents.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use lancer_framing::Wrapper;
use lancer_model::stored;
use serde::{Deserialize, Serialize};

use super::names::Files;

/// Version 2 has `taken`.
pub(super) const FORMAT: stored::Version = stored::Version(2);
pub(super) const HEAD_BYTES: usize = 256;
/// How much before the offset is checked with each read.
pub(super) const TAIL_BYTES: usize = 256;

/// Identifies a file by inode and creation time, since inodes are reused. Device numbers may change at boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
pub(super) struct FileId {
    pub(super) inode: u64,
    born_ns: Option<u64>,
}

impl FileId {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), born_ns: metadata.created().ok().map(nanos) }
    }
}

pub(super) fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

pub(super) fn modified_ns(metadata: &Metadata) -> u64 {
    metadata.modified().map_or(0, nanos)
}

/// Strips trailing NULs.
pub(super) fn unpadded(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}

/// A file's first bytes, after any hole of NULs, and without NULs that are yet to be overwritten.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) at: u64,
    pub(super) bytes: Vec<u8>,
}

impl Head {
    /// Reads the head from a source positioned at `from`. All bytes before `from` must be NULs.
    pub(super) fn read(source: impl Read, from: u64) -> io::Result<Self> {
        let (mut source, mut bytes, mut at) = (BufReader::new(source), Vec::new(), from);
        while let zeros @ 1.. = source.fill_buf()?.iter().take_while(|byte| **byte == 0).count() {
            source.consume(zeros);
            at += zeros as u64;
        }
        source.take(HEAD_BYTES as u64).read_to_end(&mut bytes)?;
        bytes.truncate(unpadded(&bytes).len());
        Ok(Self { at: if bytes.is_empty() { from } else { at }, bytes })
    }

    /// Whether both heads could belong to the same file, at different lengths.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        self.at == other.at
            && !self.bytes.is_empty()
            && !other.bytes.is_empty()
            && self.bytes.iter().zip(&other.bytes).all(|(a, b)| a == b)
    }
}

/// How far a file has been read. It is stored in the same spool entry as the lines before it.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// The path that it had when it was being written.
    pub(super) family: PathBuf,
    /// The path that a glob found it by, if that is a link or a rotated name.
    pub(super) found_as: Option<PathBuf>,
    pub(super) id: FileId,
    pub(super) head: Head,
    /// Where reading goes on: the start of the first line that is in no event yet.
    pub(super) offset: u64,
    /// The CRC-32 of the bytes just before `offset`.
    pub(super) tail_crc: u32,
    /// Where the last event of a container's stdout, and of its stderr, ended. Either may be past `offset`.
    pub(super) sent: [u64; 2],
    pub(super) wrapper: Option<Wrapper>,
    /// Its size and its modification time, when it was last read.
    pub(super) size: u64,
    pub(super) modified_ns: u64,
    /// Nothing more will be read from it: it is compressed, or a copy that ends before the offset.
    pub(super) is_done: bool,
    /// The size of a copy that ends before the offset.
    pub(super) copy_size: Option<u64>,
    /// The older file whose last lines were sent with this one's first.
    pub(super) taken: Option<Taken>,
}

/// Another file's key, and the position up to which it has been sent.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Taken {
    pub(super) key: u64,
    pub(super) offset: u64,
    pub(super) tail_crc: u32,
}

/// Reads up to `len` bytes at offset `at`.
pub(super) fn read_at(file: &File, at: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let len = file.read_at(&mut bytes, at)?;
    bytes.truncate(len);
    Ok(bytes)
}

impl Position {
    pub(super) fn is_named_by(&self, files: &Files) -> bool {
        files.matches(&self.family) || self.found_as.as_ref().is_some_and(|path| files.matches(path))
    }

    /// Whether it is a container's log.
    pub(super) fn is_wrapped(&self) -> bool {
        self.wrapper.is_some_and(|wrapper| wrapper != Wrapper::None)
    }

    pub(super) fn tail_len(&self) -> usize {
        (self.offset - self.head.at).min(TAIL_BYTES as u64) as usize
    }

    pub(super) fn has_head_in(&self, file: &File) -> io::Result<bool> {
        let bytes = read_at(file, self.head.at, self.head.bytes.len())?;
        Ok(self.head.bytes.is_empty() || self.head.agrees_with(&Head { at: self.head.at, bytes }))
    }

    /// Whether `file` holds the bytes that were read up to this position.
    pub(super) fn holds_in(&self, file: &File) -> io::Result<bool> {
        let tail = read_at(file, self.offset - self.tail_len() as u64, self.tail_len())?;
        Ok(tail.len() == self.tail_len()
            && crc32fast::hash(&tail) == self.tail_crc
            && self.has_head_in(file)?)
    }
}

#[test]
fn the_stored_form_is_read() {
    let position: Position =
        FORMAT.decode(include_str!("../../../lancer/tests/stored/2/position.json")).unwrap();
    assert_eq!((position.offset, position.taken), (16, Some(Taken { key: 9, offset: 120, tail_crc: 7 })));
}
