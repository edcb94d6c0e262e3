//! A spool of opaque records, for several readers that each go at their own pace.

use std::io;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use lancer_wire::{BatchBuilder, Codec, Envelope, Origin, ProducerId};

use super::{Cursor, Spool};
use crate::queue::Entry;

/// Records on disk, in order, until every reader has had them. Each is the one event of a batch. Every call blocks.
pub struct SharedSpool(Spool);

impl SharedSpool {
    /// Locks a directory, and recovers what it holds.
    pub fn open(dir: &Path, max_bytes: u64) -> io::Result<Self> {
        Spool::open(dir, max_bytes).map(Self)
    }

    /// Returns the numbers of the records held, counted over the spool's whole life.
    pub fn held(&self) -> Range<u64> {
        self.0.acked..self.0.sendable.max(self.0.acked)
    }

    /// Whether it has reached its bound.
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    /// Returns the damage found since the last call.
    pub fn take_problems(&mut self) -> Vec<String> {
        std::mem::take(&mut self.0.problems)
    }

    /// Writes and syncs a prefix of `records`, at least one, and returns their numbers.
    pub fn append(&mut self, records: &[Bytes]) -> io::Result<Range<u64>> {
        let envelope = Envelope::new("records", ProducerId(0), Origin::Gateway, Codec::None)
            .map_err(io::Error::other)?;
        let entry = |(record, number): (&Bytes, u64)| {
            let mut builder = BatchBuilder::with_capacity(record.len());
            builder.push(record).map_err(io::Error::other)?;
            Ok(Entry { batch: builder.seal(&envelope, number, 0), note: None, end: 0 })
        };
        let first = self.0.taken;
        let entries = records.iter().zip(first..).map(entry).collect::<io::Result<Vec<_>>>()?;
        self.0.append(&entries).map(|count| first..first + count as u64)
    }

    /// A reader's next record, and the count after it.
    pub fn read(&mut self, cursor: &mut Cursor) -> io::Result<Option<(Bytes, u64)>> {
        let (batch, end) = loop {
            let Some(Entry { batch: Some(batch), end, .. }) = self.0.read(cursor)? else { return Ok(None) };
            // An entry's CRC does not cover its batch, so only this check detects a misplaced batch. A sequence of 0 is not
            // checked.
            if [0, end - 1].contains(&batch.header().first_seq) {
                break (batch, end);
            }
            self.0
                .problems
                .push(format!("the spool in {} is damaged, and a record is lost", self.0.dir.display()));
        };
        let mut record = Vec::new();
        batch.unpack(&mut record, 0, &mut Vec::new()).map_err(io::Error::other)?;
        record.truncate(batch.header().event_bytes as usize);
        Ok(Some((record.into(), end)))
    }

    /// Releases the records numbered below `count`, so that their segments can be deleted.
    pub fn release(&mut self, count: u64) -> io::Result<()> {
        self.0.release(count)
    }
}
