//! Reading parts of a file, wherever it is. Every step blocks.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::runtime::Handle;

use crate::remote::Version;
use crate::{Place, Store, found};

/// On S3 and HDFS, ranges this close together are cheaper to fetch in one request.
const MAX_GAP_BYTES: u64 = 64 << 10;

/// A file as it was when it was opened. If it is replaced meanwhile, no read gives bytes of the new one.
#[derive(Debug)]
pub struct RangedFile {
    pub(crate) size: u64,
    /// Unique to this file and to this version of it.
    pub(crate) identity: String,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Disk(File),
    /// The places that the file may move through, in order; the place it has reached; and its version in the first place.
    Remote(Vec<(Store, String)>, AtomicUsize, Version),
}

impl RangedFile {
    /// Opens the file in the first of `places`, if there is one. It may be moved on to the others while it is read.
    pub fn open(places: &[(Store, String)]) -> io::Result<Option<Self>> {
        let Some((store, path)) = places.first() else { return Ok(None) };
        let open = || match &store.0 {
            Place::Disk(root, _) => {
                let file = File::open(root.join(path))?;
                let facts = file.metadata()?;
                let version = format!("{} {}.{}", facts.ino(), facts.ctime(), facts.ctime_nsec());
                Ok((facts.len(), version, Source::Disk(file)))
            }
            Place::Remote(remote) => {
                let version = Handle::current().block_on(remote.version(path))?;
                Ok((version.size, format!("{version:?}"), Source::Remote(places.into(), 0.into(), version)))
            }
        };
        let named = |(size, version, source)| Self {
            size,
            identity: format!("{}/{path} {size} {version}", store.uri()),
            source,
        };
        Ok(found(open())?.map(named))
    }

    pub(crate) fn read(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            return Err(crate::invalid("it is damaged"));
        }
        match &self.source {
            Source::Disk(file) => {
                let read = |range: &Range<u64>| {
                    let mut bytes = vec![0; (range.end - range.start) as usize];
                    file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
                };
                ranges.iter().map(read).collect()
            }
            Source::Remote(places, reached, version) => {
                let fetch = |range| fetch((places, reached, version), range);
                Handle::current().block_on(object_store::coalesce_ranges(ranges, fetch, MAX_GAP_BYTES))
            }
        }
    }
}

async fn fetch(
    (places, reached, version): (&[(Store, String)], &AtomicUsize, &Version),
    range: Range<u64>,
) -> io::Result<Bytes> {
    for (at, (store, path)) in places.iter().enumerate().skip(reached.load(Relaxed)) {
        let Place::Remote(remote) = &store.0 else { continue };
        match remote.read_range(path, range.clone()).await {
            // S3 moves a file by copying it, which keeps only its size.
            Ok((now, bytes))
                if now == *version || (places[at].1 != places[0].1 && now.size == version.size) =>
            {
                reached.fetch_max(at, Relaxed);
                return Ok(bytes);
            }
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Err(io::Error::other("it was rewritten or deleted while it was being read; try again"))
}
