//! Files and directories that outlast a power cut.

use std::fs::{self, File};
use std::io;
use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

/// Rewrites and syncs a file from `at` on, to make an earlier process's writes durable.
///
/// If that process had an fsync fail, Linux holds the pages as clean. They can be read, but no fsync stores them.
pub fn sync_again(file: &File, mut at: u64) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    while let read @ 1.. = file.read_at(&mut chunk, at)? {
        file.write_all_at(&chunk[..read], at)?;
        at += read as u64;
    }
    file.sync_all()
}

/// Makes the names in a directory durable.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

/// Creates a directory and its parents, durably.
///
/// Existing directories are synced too: their creator may have died before syncing, or may still be at work.
pub fn create_dir_synced(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::new(io::ErrorKind::NotADirectory, "a file is in the way"),
        _ => error,
    })?;
    let (dir, device) = (dir.canonicalize()?, dir.metadata()?.dev());
    let is_beside = |parent: &&Path| parent.metadata().is_ok_and(|facts| facts.dev() == device);
    dir.ancestors().skip(1).take_while(is_beside).try_for_each(|parent| match sync_dir(parent) {
        // This process cannot have created an entry in such a directory.
        Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => Ok(()),
        synced => synced,
    })
}
