//! The bytes of a segment: a header, then records. All integers are little-endian.
//!
//! ```text
//! segment header                       record header
//!  0  magic "LSEG"          4           0  magic "LREC"               4
//!  4  CRC-32 of 8..36       4           4  CRC-32, see below          4
//!  8  version               4           8  batch length; 0: a tick    4
//! 12  first offset          8          12  revision of the spec       4
//! 20  events before         8          16  offset                     8
//! 28  last arrival before   8          24  events before              8
//!                                      32  arrival time, ms           8
//!                                      40  first offset of its group  8
//!                                      48  dropped before it          4
//! ```
//!
//! A record's CRC covers the rest of its header and the batch's fixed header, and the batch has its own
//! CRC. So a record can be counted without reading its events, and damaged events are still counted
//! exactly. A group is the records that one fsync made durable.

use std::io;

use bytes::{Buf, BufMut};
use lancer_catalog::Position;
use lancer_wire::Header;

const VERSION: u32 = 1;
const SEGMENT_MAGIC: &[u8; 4] = b"LSEG";
pub(super) const RECORD_MAGIC: &[u8; 4] = b"LREC";
pub(super) const SEGMENT_HEADER_LEN: usize = 36;
pub(super) const RECORD_HEADER_LEN: usize = 52;
/// How much of a record its CRC can cover.
pub(super) const RECORD_HEAD_LEN: usize = RECORD_HEADER_LEN + Header::LEN;

pub(super) fn segment_name(offset: u64) -> String {
    format!("{offset:020}.seg")
}

pub(super) fn encode_segment_header(base: Position) -> [u8; SEGMENT_HEADER_LEN] {
    let mut bytes = [0; SEGMENT_HEADER_LEN];
    let mut fields = &mut bytes[8..];
    fields.put_u32_le(VERSION);
    fields.put_u64_le(base.offset);
    fields.put_u64_le(base.events);
    fields.put_i64_le(base.clock_ms);
    seal(&mut bytes, SEGMENT_MAGIC, &[]);
    bytes
}

/// `None` if the header is damaged; an error if it is whole but newer than this code.
pub(super) fn parse_segment_header(bytes: &[u8]) -> io::Result<Option<Position>> {
    let header = bytes.get(..SEGMENT_HEADER_LEN).filter(|header| is_sealed(header, SEGMENT_MAGIC));
    let Some(mut fields) = header.map(|header| &header[8..]) else { return Ok(None) };
    match fields.get_u32_le() {
        VERSION => Ok(Some(Position {
            offset: fields.get_u64_le(),
            events: fields.get_u64_le(),
            clock_ms: fields.get_i64_le(),
        })),
        other => Err(io::Error::other(format!(
            "a segment has format version {other}, and this Lancer reads {VERSION}: upgrade it"
        ))),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RecordHeader {
    pub(super) batch_len: u32,
    pub(super) revision: u32,
    /// The record's own offset and arrival time, and the events before it.
    pub(super) at: Position,
    pub(super) group_offset: u64,
    /// The batch's count of dropped events, copied from its label, which a header-only reader does not read.
    pub(super) dropped: u32,
}

impl RecordHeader {
    pub(super) fn encode(&self, batch: &[u8]) -> [u8; RECORD_HEADER_LEN] {
        let mut bytes = [0; RECORD_HEADER_LEN];
        let mut fields = &mut bytes[8..];
        fields.put_u32_le(self.batch_len);
        fields.put_u32_le(self.revision);
        fields.put_u64_le(self.at.offset);
        fields.put_u64_le(self.at.events);
        fields.put_i64_le(self.at.clock_ms);
        fields.put_u64_le(self.group_offset);
        fields.put_u32_le(self.dropped);
        seal(&mut bytes, RECORD_MAGIC, &batch[..batch.len().min(Header::LEN)]);
        bytes
    }

    /// Reads the start of a record, with its batch's header unless it is a tick. `None` if it is damaged.
    pub(super) fn parse(bytes: &[u8]) -> Option<(Self, Option<Header>)> {
        let mut fields = bytes.get(8..RECORD_HEADER_LEN)?;
        let record = Self {
            batch_len: fields.get_u32_le(),
            revision: fields.get_u32_le(),
            at: Position {
                offset: fields.get_u64_le(),
                events: fields.get_u64_le(),
                clock_ms: fields.get_i64_le(),
            },
            group_offset: fields.get_u64_le(),
            dropped: fields.get_u32_le(),
        };
        let head =
            bytes.get(..record.len().min(RECORD_HEAD_LEN)).filter(|head| is_sealed(head, RECORD_MAGIC))?;
        let mut batch =
            if record.batch_len == 0 { None } else { Some(Header::parse(&head[RECORD_HEADER_LEN..]).ok()?) };
        batch.iter_mut().for_each(|batch| batch.dropped = record.dropped);
        Some((record, batch))
    }

    /// The whole record's length.
    pub(super) fn len(&self) -> usize {
        RECORD_HEADER_LEN + self.batch_len as usize
    }
}

fn seal(header: &mut [u8], magic: &[u8; 4], also_covered: &[u8]) {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&header[8..]);
    crc.update(also_covered);
    header[..4].copy_from_slice(magic);
    header[4..8].copy_from_slice(&crc.finalize().to_le_bytes());
}

fn is_sealed(bytes: &[u8], magic: &[u8; 4]) -> bool {
    bytes.starts_with(magic) && bytes[4..8] == crc32fast::hash(&bytes[8..]).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_segment_is_refused_and_not_taken_for_damage() {
        let mut bytes = encode_segment_header(Position::default());
        bytes[8] = 2;
        assert!(parse_segment_header(&bytes).unwrap().is_none());
        seal(&mut bytes, SEGMENT_MAGIC, &[]);
        let refusal = parse_segment_header(&bytes).unwrap_err().to_string();
        assert_eq!(refusal, "a segment has format version 2, and this Lancer reads 1: upgrade it");
    }
}
