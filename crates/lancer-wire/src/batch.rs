//! Reading a batch. All integers are little-endian.
//!
//! ```text
//!  0  magic "LB"      2    24  first sequence          8    48  origin         1
//!  2  version         1    32  lowest unacknowledged   8    49  stream length  1
//!  3  codec           1    40  event count             4    50  labels length  2
//!  4  CRC-32          4    44  event bytes             4    52  stream, labels, payload
//!  8  producer id    16
//! ```
//!
//! Uncompressed, the payload is the events back to back, then a `u32` length for each. Keeping the
//! lengths apart lets a decoder treat all the events as one run of text.

use std::fmt;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use crate::{BadName, Codec, DROPPED_LABEL, MAX_BATCH_BYTES, MAX_BATCH_EVENTS, check_name};

const MAGIC: [u8; 2] = *b"LB";
const VERSION: u8 = 1;
const CRC_AT: Range<usize> = 4..8;

/// Who numbered a batch's events. An event's identity is its producer and its sequence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProducerId(pub u128);

/// The first bytes of a producer's id. A stream that has gained partitions uses them to decide which ids may use the new
/// partitions.
pub type IdPrefix = [u8; 7];

impl ProducerId {
    /// Its first bytes.
    pub fn prefix(self) -> IdPrefix {
        std::array::from_fn(|at| self.0.to_be_bytes()[at])
    }

    /// The same id with other first bytes.
    pub fn with_prefix(self, prefix: IdPrefix) -> Self {
        let mut bytes = self.0.to_be_bytes();
        bytes[..prefix.len()].copy_from_slice(&prefix);
        Self(u128::from_be_bytes(bytes))
    }
}

impl fmt::Display for ProducerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// What kind of producer made a batch. It decides how long the identity is remembered, and whether
/// gaps in its sequences mean loss.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Origin {
    /// An SDK or an agent, which numbers its events without gaps.
    Client = 0,
    /// A gateway, on behalf of an input that has no identities.
    Gateway = 1,
    /// One HTTP request with an `Idempotency-Key`.
    Keyed = 2,
}

impl Origin {
    /// The origin that `byte` stands for.
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Client, Self::Gateway, Self::Keyed].into_iter().find(|origin| *origin as u8 == byte)
    }
}

/// Why bytes are not a batch.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// Written by a newer Lancer.
    #[error("the batch has format version {0}, and this Lancer reads {VERSION}: upgrade it")]
    Version(u8),
    /// The bytes changed after they were sealed.
    #[error("the batch's checksum does not match its bytes")]
    Checksum,
    /// The stream's name is unusable.
    #[error(transparent)]
    Name(#[from] BadName),
    /// A field is out of range, or the bytes end early.
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
    /// The payload does not hold what the header says.
    #[error("the batch's payload cannot be unpacked: {0}")]
    Payload(String),
}

/// The fixed part of a batch: all that is needed to count it and to tell whether it is a repeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// Who numbered the events.
    pub producer: ProducerId,
    /// What kind of producer that is.
    pub origin: Origin,
    /// The first event's sequence; the rest follow without gaps.
    pub first_seq: u64,
    /// The producer had an acknowledgement for every sequence below this one.
    pub lowest_unacked: u64,
    /// How many events there are; at least one.
    pub events: u32,
    /// Their size together, uncompressed.
    pub event_bytes: u32,
    /// The value of the label [`DROPPED_LABEL`]. It is not among the fixed bytes, so [`Self::parse`] leaves it 0.
    pub dropped: u32,
    pub(crate) codec: Codec,
    pub(crate) stream_len: u8,
    pub(crate) labels_len: u16,
}

impl Header {
    /// Whether it is the first batch of a program that numbers its own events.
    pub fn introduces_producer(&self) -> bool {
        self.origin == Origin::Client && self.first_seq == 0
    }

    /// How many of its batch's bytes come before the events.
    pub fn head_len(&self) -> usize {
        self.labels_at().end
    }

    /// Returns the labels in `head`, the first bytes of the batch.
    pub fn labels<'a>(&self, head: &'a [u8]) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let mut rest = head.get(self.labels_at()).unwrap_or_default();
        let mut next = move || {
            let len = rest.split_off_first()?;
            str::from_utf8(rest.split_off(..usize::from(*len))?).ok()
        };
        std::iter::from_fn(move || next().zip(next()))
    }

    /// Returns the value of a label in `head`, the first bytes of the batch.
    pub fn label<'a>(&self, head: &'a [u8], key: &str) -> Option<&'a str> {
        self.labels(head).find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// The encoded size.
    pub const LEN: usize = 52;

    /// Reads the start of a batch without checking its CRC.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        use BatchError::Malformed;
        let mut buf = bytes.get(..Self::LEN).ok_or(Malformed("it is shorter than a header"))?;
        if buf.get_u16_le().to_le_bytes() != MAGIC {
            return Err(Malformed("it does not start with \"LB\""));
        }
        match buf.get_u8() {
            VERSION => {}
            other => return Err(BatchError::Version(other)),
        }
        let codec = Codec::from_byte(buf.get_u8()).ok_or(Malformed("its codec is unknown"))?;
        buf.advance(CRC_AT.len());
        let header = Self {
            dropped: 0,
            codec,
            producer: ProducerId(buf.get_u128()),
            first_seq: buf.get_u64_le(),
            lowest_unacked: buf.get_u64_le(),
            events: buf.get_u32_le(),
            event_bytes: buf.get_u32_le(),
            origin: Origin::from_byte(buf.get_u8()).ok_or(Malformed("its origin is unknown"))?,
            stream_len: buf.get_u8(),
            labels_len: buf.get_u16_le(),
        };
        if header.events == 0 || header.events as usize > MAX_BATCH_EVENTS {
            Err(Malformed("it must hold between 1 and 1,000,000 events"))
        } else if header.event_bytes as usize > MAX_BATCH_BYTES {
            Err(Malformed("its events exceed 32 MiB"))
        } else if header.first_seq.saturating_add(header.events.into()) > i64::MAX as u64 {
            Err(Malformed("its sequences exceed 2^63"))
        } else if header.lowest_unacked > header.first_seq {
            Err(Malformed("its lowest unacknowledged sequence is after its first sequence"))
        } else {
            Ok(header)
        }
    }

    /// The sequences of the batch's events.
    pub fn sequences(&self) -> Range<u64> {
        self.first_seq..self.first_seq + u64::from(self.events)
    }

    fn labels_at(&self) -> Range<usize> {
        let start = Self::LEN + usize::from(self.stream_len);
        start..start + usize::from(self.labels_len)
    }
}

/// A run of events with its identity, checked and ready to be sent or stored. Clones share the bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch {
    header: Header,
    bytes: Bytes,
}

impl Batch {
    /// Checks the header and the CRC. The payload stays compressed.
    pub fn parse(bytes: Bytes) -> Result<Self, BatchError> {
        let header = Header::parse(&bytes)?;
        if bytes[CRC_AT] != checksum(&bytes) {
            return Err(BatchError::Checksum);
        }
        if bytes.len() < header.labels_at().end {
            return Err(BatchError::Malformed("it ends inside its labels"));
        }
        let batch = Self::new(header, bytes);
        check_name(batch.stream())?;
        Ok(batch)
    }

    /// Writes `header` over the first [`Header::LEN`] bytes, which the caller left free for it.
    pub(crate) fn seal(header: Header, mut bytes: Vec<u8>) -> Self {
        let mut buf = &mut bytes[..Header::LEN];
        buf.put_slice(&MAGIC);
        buf.put_u8(VERSION);
        buf.put_u8(header.codec as u8);
        buf.put_u32_le(0);
        buf.put_u128(header.producer.0);
        buf.put_u64_le(header.first_seq);
        buf.put_u64_le(header.lowest_unacked);
        buf.put_u32_le(header.events);
        buf.put_u32_le(header.event_bytes);
        buf.put_u8(header.origin as u8);
        buf.put_u8(header.stream_len);
        buf.put_u16_le(header.labels_len);
        let crc = checksum(&bytes);
        bytes[CRC_AT].copy_from_slice(&crc);
        Self::new(header, bytes.into())
    }

    fn new(header: Header, bytes: Bytes) -> Self {
        let mut batch = Self { header, bytes };
        let dropped = batch.label(DROPPED_LABEL).and_then(|count| count.parse::<u64>().ok());
        batch.header.dropped = dropped.map_or(0, |count| count.try_into().unwrap_or(u32::MAX));
        batch
    }

    /// Returns the same batch with `more` added to its count of dropped events.
    pub fn with_dropped(&self, more: u64) -> Self {
        let count = (u64::from(self.header.dropped) + more).to_string();
        let labels =
            self.labels().filter(|(key, _)| *key != DROPPED_LABEL).chain([(DROPPED_LABEL, count.as_str())]);
        let mut bytes = self.bytes[..self.header.labels_at().start].to_vec();
        labels
            .flat_map(|(key, value)| [key, value])
            .for_each(|text| bytes.extend([text.len() as u8].iter().chain(text.as_bytes())));
        let Ok(labels_len) = u16::try_from(bytes.len() - self.header.labels_at().start) else {
            return self.clone();
        };
        bytes.extend_from_slice(&self.bytes[self.header.labels_at().end..]);
        Self::seal(Header { labels_len, ..self.header }, bytes)
    }

    /// Returns the same batch, changed so that the server counts the `lost` numbered events just before it, once.
    ///
    /// If its producer sent earlier events, the server sees a gap, and the batch says that the gap will not be filled. Otherwise
    /// the batch reports the events as dropped.
    pub fn after_loss(&self, lost: u64) -> Self {
        let batch = if lost < self.header.first_seq { self.clone() } else { self.with_dropped(lost) };
        Self::seal(Header { lowest_unacked: self.header.first_seq, ..batch.header }, batch.bytes.to_vec())
    }

    /// The identity and the counts.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The encoded batch.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The stream that the events belong to.
    pub fn stream(&self) -> &str {
        str::from_utf8(&self.bytes[Header::LEN..self.header.labels_at().start]).unwrap_or_default()
    }

    /// Its labels, which are stored as a key and a value in turn, each after a one-byte length.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.header.labels(&self.bytes)
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.header.label(&self.bytes, key)
    }

    /// Returns a long value that may be split over several labels with the same key.
    pub fn long_label(&self, key: &str) -> Option<String> {
        self.label(key)
            .map(|_| self.labels().filter(|(name, _)| *name == key).map(|(_, piece)| piece).collect())
    }

    /// Decompresses the events into `text` from `at` on, growing it if need be, and appends where each
    /// one lies to `spans`. Bytes after the last event are scratch, so `text` can be reused uncleared.
    pub fn unpack(
        &self,
        text: &mut Vec<u8>,
        at: usize,
        spans: &mut Vec<Range<u32>>,
    ) -> Result<(), BatchError> {
        let events_end = at + self.header.event_bytes as usize;
        let end = events_end + 4 * self.header.events as usize;
        if text.len() < end {
            text.resize(end, 0);
        }
        let payload = &self.bytes[self.header.labels_at().end..];
        let unpacked = self.header.codec.decompress(payload, &mut text[at..end]);
        unpacked.map_err(|error| BatchError::Payload(error.to_string()))?;

        let lengths = text[events_end..end].as_chunks().0.iter().map(|len| u32::from_le_bytes(*len));
        if lengths.clone().map(u64::from).sum::<u64>() != u64::from(self.header.event_bytes) {
            return Err(BatchError::Payload("its events' lengths do not add up".into()));
        }
        let mut start = at as u32;
        spans.extend(lengths.map(|len| {
            start += len;
            start - len..start
        }));
        Ok(())
    }
}

/// Computes the CRC of every byte except the CRC's own four.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&bytes[..CRC_AT.start]);
    crc.update(&bytes[CRC_AT.end..]);
    crc.finalize().to_le_bytes()
}
