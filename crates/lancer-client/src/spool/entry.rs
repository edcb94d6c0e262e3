//! One entry of a segment. `docs/disk-format.md` specifies it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::{Buf, BufMut};
use lancer_wire::{Batch, MAX_ENCODED_BYTES};

use crate::Note;

const MAGIC: &[u8; 4] = b"LSE1";
const HEADER_LEN: usize = 28;
pub(crate) const MAX_NOTE_BYTES: usize = 64 << 10;

/// An entry whose header and note are whole. Its batch has not been read.
#[derive(Debug)]
pub(super) struct Head {
    /// Where it starts.
    pub(super) at: u64,
    /// How many events the spool had taken before it.
    pub(super) first: u64,
    pub(super) events: u32,
    pub(super) note: Option<Note>,
    batch_at: u64,
    batch_len: u32,
}

/// Encodes an entry, except for its batch.
pub(super) fn encode_head(first: u64, note: Option<&Note>, batch: Option<&Batch>) -> Vec<u8> {
    let mut head = [&MAGIC[..], &[0; 4]].concat();
    head.put_u64_le(first);
    head.put_u32_le(batch.map_or(0, |batch| batch.header().events));
    head.put_u32_le(note.map_or(0, |note| 2 + note.key.len() + note.value.len()) as u32);
    head.put_u32_le(batch.map_or(0, |batch| batch.bytes().len()) as u32);
    if let Some(Note { key, value }) = note {
        head.put_u16_le(key.len() as u16);
        head.extend(key.iter().chain(value));
    }
    let crc = crc32fast::hash(&head[8..]);
    head[4..8].copy_from_slice(&crc.to_le_bytes());
    head
}

/// Reads `len` bytes at `at`. `None` if they lie past `end`.
fn read_bytes(file: &File, at: u64, len: usize, end: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = vec![0; if at + len as u64 <= end { len } else { return Ok(None) }];
    match file.read_exact_at(&mut bytes, at) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(bytes)),
    }
}

impl Head {
    /// Finds the first entry that starts at or after `at`.
    pub(super) fn find(file: &File, mut at: u64, end: u64) -> io::Result<Option<Self>> {
        while at < end {
            if let Some(head) = Self::read(file, at, end)? {
                return Ok(Some(head));
            }
            let Some(ahead) = read_bytes(file, at + 1, (end - at - 1).min(64 << 10) as usize, end)? else {
                break;
            };
            at += 1 + ahead
                .windows(4)
                .position(|bytes| bytes == MAGIC)
                .unwrap_or(ahead.len().saturating_sub(4)) as u64;
        }
        Ok(None)
    }

    fn read(file: &File, at: u64, end: u64) -> io::Result<Option<Self>> {
        let Some(header) = read_bytes(file, at, HEADER_LEN, end)?.filter(|header| header.starts_with(MAGIC))
        else {
            return Ok(None);
        };
        let mut fields = &header[4..];
        let (crc, first, events, note_len, batch_len) = (
            fields.get_u32_le(),
            fields.get_u64_le(),
            fields.get_u32_le(),
            fields.get_u32_le() as usize,
            fields.get_u32_le(),
        );
        if note_len > MAX_NOTE_BYTES || batch_len as usize > MAX_ENCODED_BYTES {
            return Ok(None);
        }
        let note = read_bytes(file, at + HEADER_LEN as u64, note_len, end)?
            .filter(|note| crc32fast::hash(&[&header[8..], note].concat()) == crc);
        Ok(note.map(|note| {
            let parts = note
                .split_first_chunk()
                .and_then(|(len, rest)| rest.split_at_checked(u16::from_le_bytes(*len).into()));
            Self {
                at,
                first,
                events,
                note: parts.map(|(key, value)| Note { key: key.into(), value: value.into() }),
                batch_at: at + (HEADER_LEN + note_len) as u64,
                batch_len,
            }
        }))
    }

    /// Where the next entry starts.
    pub(super) fn end(&self) -> u64 {
        self.batch_at + u64::from(self.batch_len)
    }

    /// Reads the entry's batch. `None` if it has no batch, or the batch is damaged.
    pub(super) fn batch(&self, file: &File, end: u64) -> io::Result<Option<Batch>> {
        Ok(read_bytes(file, self.batch_at, self.batch_len as usize, end)?
            .and_then(|bytes| Batch::parse(bytes.into()).ok()))
    }
}

/// Whether a segment is in a newer format.
pub(super) fn is_newer(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic[..3] == MAGIC[..3] && (b'2'..=b'9').contains(&magic[3])
}
