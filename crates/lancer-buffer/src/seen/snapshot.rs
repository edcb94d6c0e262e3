//! [`Seen`] as bytes. Integers are little-endian, except for producer ids.
//!
//! ```text
//! version (1)  accepted (8), and then for the producers and for the keys:
//!   count (4), and for each: id (16)  last offset (8)  last arrival (8)  is judged (1)  ranges seen (2)
//!       the judged range, if any, and the ranges seen (16 each)
//!       since version 2: forgotten below (8)  an open gap's due time, or 0 (8)  its end (8)
//!       since version 3: events received (8)  events dropped (8)  its host's length, or 0 (1)  its host
//!   since version 2: count (4), and for each forgotten identity: fingerprint (8)  end of its sequences (8)
//! ```

use bytes::{Buf, BufMut};
use lancer_wire::ProducerId;

use super::{Producer, Seen};
use crate::ranges::{Ranges, total};

const VERSION: u8 = 3;

impl Seen {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        out.put_u64_le(self.accepted);
        for pool in &self.pools {
            out.put_u32_le(pool.producers.len() as u32);
            for (id, producer) in &pool.producers {
                out.put_u128(id.0);
                out.put_u64_le(producer.last_offset);
                out.put_i64_le(producer.last_ms);
                out.put_u8(producer.judged.is_some().into());
                out.put_u16_le(producer.seen.0.len() as u16);
                for range in producer.judged.iter().chain(&producer.seen.0) {
                    out.put_u64_le(range.start);
                    out.put_u64_le(range.end);
                }
                let (due_ms, gap_end) = producer.open_gap.unwrap_or_default();
                out.put_u64_le(producer.forgotten_below);
                out.put_i64_le(due_ms);
                out.put_u64_le(gap_end);
                out.put_u64_le(producer.received);
                out.put_u64_le(producer.dropped);
                let host = producer.host.as_deref().unwrap_or_default();
                out.put_u8(host.floor_char_boundary(255) as u8);
                out.put_slice(&host.as_bytes()[..host.floor_char_boundary(255)]);
            }
            out.put_u32_le(pool.forgotten.len() as u32);
            for (fingerprint, end) in &pool.forgotten {
                out.put_u64_le(*fingerprint);
                out.put_u64_le(*end);
            }
        }
        out
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let version = bytes.try_get_u8().ok().filter(|version| (1..=VERSION).contains(version))?;
        let mut seen = Self::after(bytes.try_get_u64_le().ok()?);
        for pool in &mut seen.pools {
            for _ in 0..bytes.try_get_u32_le().ok()? {
                let id = ProducerId(bytes.try_get_u128().ok()?);
                pool.insert(id, producer(bytes, version)?);
            }
            for _ in 0..if version == 1 { 0 } else { bytes.try_get_u32_le().ok()? } {
                pool.forgotten.push_back((bytes.try_get_u64_le().ok()?, bytes.try_get_u64_le().ok()?));
            }
        }
        Some(seen)
    }
}

fn producer(bytes: &mut &[u8], version: u8) -> Option<Producer> {
    let (last_offset, last_ms) = (bytes.try_get_u64_le().ok()?, bytes.try_get_i64_le().ok()?);
    let (is_judged, ranges) = (bytes.try_get_u8().ok()? != 0, bytes.try_get_u16_le().ok()?);
    let mut range = || Some(bytes.try_get_u64_le().ok()?..bytes.try_get_u64_le().ok()?);
    let judged = if is_judged { Some(range()?) } else { None };
    let seen = Ranges((0..ranges).map(|_| range()).collect::<Option<_>>()?);
    let mut producer = Producer { last_offset, last_ms, judged, seen, ..Producer::default() };
    if version > 1 {
        producer.forgotten_below = bytes.try_get_u64_le().ok()?;
        let gap = (bytes.try_get_i64_le().ok()?, bytes.try_get_u64_le().ok()?);
        producer.open_gap = Some(gap).filter(|(due_ms, _)| *due_ms != 0);
    } else if producer.judged == Some(0..0) {
        // Version 1 judged an HTTP producer from 0, wherever it began.
        producer.judged = producer.seen.0.first().map(|first| first.start..first.start);
    }
    producer.received = total(producer.seen.0.iter().cloned()) as u64;
    if version > 2 {
        (producer.received, producer.dropped) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u64_le().ok()?);
        let (length, host) = (bytes.try_get_u8().ok()?, *bytes);
        let (host, rest) = host.split_at_checked(length.into())?;
        *bytes = rest;
        producer.host = str::from_utf8(host).ok().filter(|host| !host.is_empty()).map(Into::into);
    }
    Some(producer)
}
