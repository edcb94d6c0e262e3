//! Reads a log from an offset on, across its segments.

use std::io;

use super::log::Log;
use super::scan::Scan;
use crate::record::{Body, Found};
use crate::{Depth, Result};

/// One read stops after this many bytes of events, uncompressed, or this many records.
const READ_BYTES: usize = 4 << 20;
const READ_RECORDS: usize = 4096;

#[derive(Debug)]
pub(crate) struct Cursor {
    log: Log,
    /// The next offset to return.
    offset: u64,
    /// The open segment's first offset, the scan of it, and the least offset that the scan may meet next.
    open: Option<(u64, Scan, u64)>,
}

impl Log {
    pub(crate) fn cursor(&self, offset: u64) -> Cursor {
        Cursor { log: self.clone(), offset, open: None }
    }
}

impl Cursor {
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Reads the next records before `end`, which must not be past the log's end. Blocks.
    pub(crate) fn read(&mut self, end: u64, depth: Depth) -> Result<Vec<Found>> {
        let (mut all, mut bytes) = (Vec::new(), 0);
        while self.offset < end && bytes < READ_BYTES && all.len() < READ_RECORDS {
            let found = self.next(depth)?;
            if let Found::Record { body: Body::Batch { batch, .. }, .. } = &found {
                bytes += batch.bytes().len().max(batch.header().event_bytes as usize);
            }
            let (Found::Record { after, .. } | Found::Gap { after }) = found;
            self.offset = after.offset;
            all.push(found);
        }
        self.open.iter_mut().for_each(|(_, scan, _)| scan.rest());
        Ok(all)
    }

    fn next(&mut self, depth: Depth) -> Result<Found> {
        let (segment, segment_end) = self.log.segment_of(self.offset)?;
        let Some(segment) = segment else { return Ok(Found::Gap { after: segment_end }) };
        let opened = match &mut self.open {
            Some(open) if open.0 == segment.base.offset => open.1.file().map(drop).map(|()| open),
            slot => Scan::open(&segment.path, segment.bytes)
                .map(|scan| slot.insert((segment.base.offset, scan, segment.base.offset))),
        };
        let (_, scan, min_offset) = match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // Either retention deleted the file, which this call reports, or somebody else did.
                self.log.segment_of(self.offset)?;
                return Ok(Found::Gap { after: segment_end });
            }
            opened => opened?,
        };
        scan.limit = segment.bytes;
        loop {
            let Some(located) = scan.peek(*min_offset)? else {
                scan.set_aside(scan.at..scan.limit, "damage");
                scan.at = scan.limit;
                return Ok(Found::Gap { after: segment_end });
            };
            scan.set_aside(scan.at..located.bytes.start, "damage");
            scan.at = located.bytes.start;
            let at = located.record.at;
            if at.offset > self.offset {
                return Ok(Found::Gap { after: at });
            }
            *min_offset = at.offset + 1;
            let body = scan.take(&located, if at.offset == self.offset { depth } else { Depth::Headers })?;
            if let Body::Damaged(_) = body {
                scan.set_aside(located.bytes.clone(), "a damaged batch");
            }
            if at.offset == self.offset {
                return Ok(Found::Record { after: located.after(), body });
            }
        }
    }
}
