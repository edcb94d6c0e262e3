//! Opening a log after a crash, unaided.
//!
//! Only the last group of records can be unfinished, and none of it was acknowledged, so it is cut
//! off from its first flaw. A flaw before that is damage to acknowledged events: it stays where it is,
//! for readers to count as lost and step over.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;

use lancer_catalog::Position;

use super::log::Segment;
use super::scan::Scan;
use crate::Depth;
use crate::record::Body;

/// The segments in `dir`, oldest first, and the position after their last record. `known` is the
/// furthest position that a reader is known to have reached, and so proof of what was durable.
pub(super) fn recover(dir: &Path, known: Position) -> io::Result<(Vec<Segment>, Option<Position>)> {
    let mut paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "seg"));
    paths.sort();

    let mut segments = Vec::new();
    for path in paths {
        let bytes = path.metadata()?.len();
        let mut scan = Scan::open(&path, bytes)?;
        match scan.base()? {
            Some(base) => segments.push(Segment { path: path.into(), base, bytes }),
            None => {
                scan.set_aside(0..bytes, "a segment with no whole record");
                fs::remove_file(path)?;
            }
        }
    }
    let end = segments.last_mut().map(|last| cut_torn_tail(last, known)).transpose()?;
    Ok((segments, end))
}

fn cut_torn_tail(segment: &mut Segment, known: Position) -> io::Result<Position> {
    let mut scan = Scan::open(&segment.path, segment.bytes)?;
    let mut end = segment.base;
    // Each flaw's position in the file and in the log.
    let mut flaws = Vec::new();
    let (mut durable_offset, mut last_group_at) = (known.offset, scan.at);
    while let Some(located) = scan.peek(end.offset)? {
        let place = (scan.at, end);
        let is_whole = !matches!(scan.take(&located, Depth::Events)?, Body::Damaged(_));
        if !is_whole || located.bytes.start != place.0 {
            flaws.push(place);
        }
        durable_offset = durable_offset.max(located.record.group_offset);
        if located.record.group_offset == located.record.at.offset {
            last_group_at = located.bytes.start;
        }
        end = located.after();
    }

    let (bytes, end) =
        flaws.into_iter().find(|(_, at)| at.offset >= durable_offset).unwrap_or((scan.at, end));
    scan.set_aside(bytes..segment.bytes, "an unfinished write");
    let file = OpenOptions::new().read(true).write(true).open(&segment.path)?;
    file.set_len(bytes)?;
    // After a kill, whole records may still be only in memory, and readers must not see those.
    lancer_tasks::sync_again(&file, last_group_at)?;
    segment.bytes = bytes;
    Ok(end)
}
