//! A partition's log on local disk: a directory of segments, each named for its first offset.
//!
//! [`format`] has the layout. [`log`] appends and trims, [`cursor`] reads, and [`recovery`] decides at start-up which bytes
//! at the end were never acknowledged. Reading and recovery both go through [`scan`].

mod cursor;
mod format;
mod log;
mod recovery;
mod scan;
mod writer;

use std::io;
use std::path::Path;

pub(crate) use cursor::Cursor;
use lancer_tasks::{create_dir_synced, sync_dir};
pub(crate) use log::{Closed, Log};

pub(crate) fn free_bytes(dir: &Path) -> io::Result<u64> {
    let stats = rustix::fs::statvfs(dir)?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}
