//! Writes groups of records to the last segment, and makes them durable.

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::Path;

use lancer_catalog::Position;
use lancer_model::clock::arrival_after;
use lancer_wire::Batch;

use super::format::{self, RecordHeader, SEGMENT_HEADER_LEN};
use super::log::Segment;
use super::sync_dir;

/// Why a group was not written.
#[derive(Debug)]
pub(super) enum WriteError {
    /// The log is as it was, and a later write may succeed.
    Undone(io::Error),
    /// What is on disk is unknown. After a failed fsync the kernel may drop the pages and report
    /// success next time, so the log must stop until recovery has read what is really there.
    Fatal(io::Error),
}

#[derive(Debug)]
pub(super) struct Writer {
    file: File,
    pub(super) segment: Segment,
    pub(super) end: Position,
}

impl Writer {
    pub(super) fn resume(segment: Segment, end: Position) -> io::Result<Self> {
        let mut file = OpenOptions::new().write(true).open(&segment.path)?;
        file.seek(SeekFrom::Start(segment.bytes))?;
        Ok(Self { file, segment, end })
    }

    /// Starts an empty segment. It gets its name only once its header is durable.
    pub(super) fn create(dir: &Path, base: Position) -> Result<Self, WriteError> {
        let (unnamed, path) = (dir.join("next.tmp"), dir.join(format::segment_name(base.offset)));
        let create = || {
            let mut file = File::create(&unnamed)?;
            file.write_all(&format::encode_segment_header(base))?;
            file.sync_all()?;
            std::fs::rename(&unnamed, &path).map(|()| file)
        };
        let file = create().map_err(WriteError::Undone)?;
        sync_dir(dir).map_err(WriteError::Fatal)?;
        Ok(Self {
            file,
            segment: Segment { path: path.into(), base, bytes: SEGMENT_HEADER_LEN as u64 },
            end: base,
        })
    }

    /// Writes records, each a revision with a batch or with none for a tick, and syncs once for all.
    pub(super) fn write<'a>(
        &mut self,
        group: impl Iterator<Item = (u32, Option<&'a Batch>)>,
        now_ms: i64,
    ) -> Result<(), WriteError> {
        let mut end = Position { clock_ms: arrival_after(self.end.clock_ms, now_ms), ..self.end };
        let mut records = Vec::new();
        for (revision, batch) in group {
            let bytes = batch.map_or(&[][..], |batch| batch.bytes());
            let header = RecordHeader {
                batch_len: bytes.len() as u32,
                revision,
                at: end,
                group_offset: self.end.offset,
                dropped: batch.map_or(0, |batch| batch.header().dropped),
            };
            records.push((header.encode(bytes), bytes));
            end.offset += 1;
            end.events += batch.map_or(0, |batch| u64::from(batch.header().events));
        }
        let pieces =
            records.iter().flat_map(|(header, batch)| [&header[..], batch]).filter(|piece| !piece.is_empty());
        let mut slices: Vec<_> = pieces.map(IoSlice::new).collect();
        let bytes: usize = slices.iter().map(|slice| slice.len()).sum();

        if let Err(error) = write_all(&mut self.file, &mut slices) {
            self.undo().map_err(WriteError::Fatal)?;
            return Err(WriteError::Undone(error));
        }
        self.file.sync_data().map_err(WriteError::Fatal)?;
        self.segment.bytes += bytes as u64;
        self.end = end;
        Ok(())
    }

    fn undo(&mut self) -> io::Result<()> {
        self.file.set_len(self.segment.bytes)?;
        self.file.seek(SeekFrom::Start(self.segment.bytes))?;
        self.file.sync_data()
    }

    #[cfg(test)]
    pub(super) fn swap_file(&mut self, file: File) -> File {
        std::mem::replace(&mut self.file, file)
    }
}

fn write_all(file: &mut File, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !slices.is_empty() {
        match file.write_vectored(slices) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut slices, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
