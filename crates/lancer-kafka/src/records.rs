//! Kafka's record batches, in format 2. They are read in place: nothing is allocated for a record.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use crate::{Error, Result};

const HEADER_LEN: usize = 61;
/// The size of the base offset and length fields, which the length does not count.
const PREFIX_LEN: usize = 12;
const CRC_AT: Range<usize> = 17..21;
const MAGIC: u8 = 2;
const CODEC: u16 = 0b111;
const HAS_APPEND_TIME: u16 = 1 << 3;
const IS_TRANSACTIONAL: u16 = 1 << 4;
const IS_CONTROL: u16 = 1 << 5;
const MAX_UNPACKED_BYTES: usize = 128 << 20;

/// Records that were appended together, still compressed.
#[derive(Debug)]
pub struct RecordBatch {
    /// The offsets that it spans. Compaction may have left some of them without a record.
    pub offsets: Range<u64>,
    /// The epoch of the leader that appended the batch, or -1.
    pub leader_epoch: i32,
    attributes: u16,
    first_ms: i64,
    /// The latest time of its records.
    pub last_ms: i64,
    /// Whether it still has a record at each of its offsets.
    pub is_whole: bool,
    /// Empty if it is a transaction's marker, or was aborted.
    records: Bytes,
}

/// One record.
#[derive(Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its offset.
    pub offset: u64,
    /// The record's timestamp: the producer's or the broker's, as the topic is configured.
    pub time_ms: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl Record<'_> {
    /// The name and the value of each of its headers.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = self.headers;
        (0..varint(&mut rest).unwrap_or(0)).map_while(move |_| Some((sized(&mut rest)??, sized(&mut rest)?)))
    }

    /// The value of its last header of this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|(key, _)| *key == name.as_bytes()).last()?.1
    }
}

/// A record to be written.
#[derive(Debug, Clone, Copy, Default)]
pub struct Outgoing<'a> {
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: &'a [u8],
    /// Its headers' names and values.
    pub headers: &'a [(&'a str, &'a [u8])],
}

/// A transactional producer's id and epoch, and the sequence of its next record in a partition.
pub(crate) type Numbering = (i64, i16, i32);

pub(crate) fn encode(records: &[Outgoing<'_>], numbering: Option<Numbering>) -> Bytes {
    let mut out = vec![0; HEADER_LEN];
    out.reserve(records.iter().map(|record| record.value.len() + 100).sum());
    let (mut head, mut tail) = (Vec::new(), Vec::new());
    for (delta, Outgoing { key, value, headers }) in records.iter().enumerate() {
        // No attributes, and the time of the batch.
        head.extend([0, 0]);
        put_varint(&mut head, delta);
        put_sized(&mut head, *key);
        put_varint(&mut head, value.len());
        put_varint(&mut tail, headers.len());
        headers
            .iter()
            .flat_map(|(name, value)| [name.as_bytes(), value])
            .for_each(|part| put_sized(&mut tail, Some(part)));
        put_varint(&mut out, head.len() + value.len() + tail.len());
        out.append(&mut head);
        out.put_slice(value);
        out.append(&mut tail);
    }
    let (len, now_ms) = (out.len() - PREFIX_LEN, lancer_model::now_ms());
    let (producer, epoch, sequence) = numbering.unwrap_or((-1, -1, -1));
    let mut header = &mut out[8..HEADER_LEN];
    header.put_u32(len as u32);
    header.put_i32(-1);
    header.put_u8(MAGIC);
    header.put_bytes(0, CRC_AT.len());
    header.put_u16(if numbering.is_some() { IS_TRANSACTIONAL } else { 0 });
    header.put_u32(records.len() as u32 - 1);
    header.put_i64(now_ms);
    header.put_i64(now_ms);
    header.put_i64(producer);
    header.put_i16(epoch);
    header.put_i32(sequence);
    header.put_u32(records.len() as u32);
    let crc = crc32c::crc32c(&out[CRC_AT.end..]);
    out[CRC_AT].copy_from_slice(&crc.to_be_bytes());
    out.into()
}

/// The whole batches of a fetch. `aborted` has the producer and the first offset of each aborted transaction.
pub fn split(mut bytes: Bytes, mut aborted: Vec<(i64, i64)>) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    while let Some(len) = bytes.get(8..PREFIX_LEN).map(|mut len| PREFIX_LEN + len.get_u32() as usize)
        && len <= bytes.len()
    {
        let mut batch = bytes.split_to(len);
        if len < HEADER_LEN || batch[CRC_AT.start - 1] != MAGIC {
            return Err(Error::Refused("the topic has records in a format from before Kafka 0.11".into()));
        } else if batch[CRC_AT] != crc32c::crc32c(&batch[CRC_AT.end..]).to_be_bytes() {
            return Err(Error::Unavailable(format!("the records at offset {} are damaged", batch.get_u64())));
        }
        // The checksum does not cover these.
        let (base, leader_epoch) = ((&batch[..]).get_i64(), (&batch[PREFIX_LEN..]).get_i32());
        if base < 0 {
            return Err(Error::Unavailable("some records have a negative offset".into()));
        }
        let mut fields = &batch[CRC_AT.end..];
        let (attributes, last_delta) = (fields.get_u16(), fields.get_u32());
        let (first_ms, last_ms, producer) = (fields.get_i64(), fields.get_i64(), fields.get_i64());
        let is_whole = u64::from((&batch[HEADER_LEN - 4..]).get_u32()) == u64::from(last_delta) + 1;
        let has_begun = |(id, first): &(i64, i64)| *id == producer && *first <= base;
        let is_aborted = attributes & IS_TRANSACTIONAL != 0 && aborted.iter().any(has_begun);
        if attributes & IS_CONTROL != 0 {
            aborted.retain(|transaction| !has_begun(transaction));
        }
        let records = if is_aborted || attributes & IS_CONTROL != 0 {
            Bytes::new()
        } else {
            batch.split_off(HEADER_LEN)
        };
        let offsets = base as u64..base as u64 + u64::from(last_delta) + 1;
        batches.push(RecordBatch { offsets, leader_epoch, attributes, first_ms, last_ms, is_whole, records });
    }
    Ok(batches)
}

impl RecordBatch {
    /// Calls `each` with the records in order. `None` if they cannot be unpacked, possibly after some calls.
    pub fn read(&self, mut each: impl FnMut(Record<'_>)) -> Option<()> {
        let unpacked = self.unpack().ok().filter(|bytes| bytes.len() <= MAX_UNPACKED_BYTES)?;
        let mut rest = &unpacked[..];
        while !rest.is_empty() {
            let fields = &mut sized(&mut rest)??.get(1..)?;
            let own_ms = self.first_ms.saturating_add(varint(fields)?);
            each(Record {
                time_ms: if self.attributes & HAS_APPEND_TIME != 0 { self.last_ms } else { own_ms },
                offset: self
                    .offsets
                    .start
                    .checked_add_signed(varint(fields)?)
                    .filter(|offset| self.offsets.contains(offset))?,
                key: sized(fields)?,
                value: sized(fields)?,
                headers: fields,
            });
        }
        Some(())
    }

    fn unpack(&self) -> io::Result<Cow<'_, [u8]>> {
        let packed = &self.records[..];
        let reader: Box<dyn Read> = match self.attributes & CODEC {
            codec if codec == 0 || packed.is_empty() => return Ok(packed.into()),
            1 => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            2 => return unsnap(packed).map(Cow::Owned).ok_or_else(|| io::ErrorKind::InvalidData.into()),
            3 => Box::new(lz4::Decoder::new(packed)?),
            _ => Box::new(zstd::Decoder::with_buffer(packed)?),
        };
        let mut bytes = Vec::with_capacity(4 * packed.len());
        reader.take(MAX_UNPACKED_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes.into())
    }
}

/// Decompresses Snappy. Java writes blocks with their lengths, after a header. Other clients write one bare block.
fn unsnap(packed: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut add = |block: &[u8]| {
        let start = bytes.len();
        bytes.resize(
            Some(start + snap::raw::decompress_len(block).ok()?).filter(|len| *len <= MAX_UNPACKED_BYTES)?,
            0,
        );
        snap::raw::Decoder::new().decompress(block, &mut bytes[start..]).ok()
    };
    match packed.strip_prefix(b"\x82SNAPPY\0").and_then(|rest| rest.get(8..)) {
        None => _ = add(packed)?,
        Some(mut rest) => {
            while let Ok(len) = rest.try_get_u32() {
                add(rest.split_off(..len as usize)?)?;
            }
        }
    }
    Some(bytes)
}

fn put_varint(out: &mut Vec<u8>, value: usize) {
    let mut zigzag = value << 1;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn put_sized(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => {
            put_varint(out, bytes.len());
            out.put_slice(bytes);
        }
        None => out.push(1),
    }
}

fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

/// Reads length-prefixed bytes. A negative length is a null.
fn sized<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    usize::try_from(varint(bytes)?).map_or(Some(None), |len| bytes.split_off(..len).map(Some))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(records: &[(&[u8], &[u8])]) -> Bytes {
        let outgoing = records.iter().map(|(key, value)| Outgoing { key: Some(key), value, headers: &[] });
        super::encode(&Vec::from_iter(outgoing), None)
    }

    #[test]
    fn a_fetch_that_ends_inside_a_batch_gives_those_before() {
        let long = [7; 300];
        let batch = encode(&[(b"k", b"one"), (b"", &long)]);
        for kept in 0..batch.len() {
            let batches = split([&batch[..], &batch[..kept]].concat().into(), Vec::new()).unwrap();
            let mut records = Vec::new();
            batches.iter().for_each(|batch| {
                batch.read(|record| records.push((record.offset, record.value.unwrap().to_vec()))).unwrap()
            });
            assert_eq!(records, [(0, b"one".to_vec()), (1, long.to_vec())]);
        }
    }

    #[test]
    fn nonsense_under_a_good_checksum_is_refused_without_a_panic() {
        let good = encode(&[(b"k", b"one"), (b"", b"two")]);
        let mut refused = 0;
        for (at, byte) in
            (CRC_AT.end..good.len()).flat_map(|at| [1, 2, 3, 4, 0x7f, 0xff].map(|byte| (at, byte)))
        {
            let mut bytes = good.to_vec();
            bytes[at] = byte;
            let crc = crc32c::crc32c(&bytes[CRC_AT.end..]);
            bytes[CRC_AT].copy_from_slice(&crc.to_be_bytes());
            refused += usize::from(split(bytes.into(), Vec::new()).unwrap()[0].read(|_| {}).is_none());
        }
        assert!(refused > 20);
    }
}
