//! A store on a local or shared disk. Each step syncs the file, and then its directory.

use std::collections::HashSet;
use std::fs::{self, DirEntry, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use lancer_tasks::{create_dir_synced, sync_dir};
use tempfile::TempPath;

use crate::{Listed, found};

const MAX_KNOWN: usize = 4096;

/// The directories known to be durable. Making a directory durable takes an fsync at each level above it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Known(Arc<Mutex<HashSet<PathBuf>>>);

impl Known {
    fn create(&self, dir: &Path) -> io::Result<()> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !(dir.is_dir() && known().contains(dir)) {
            known().remove(dir);
            create_dir_synced(dir)?;
            let mut known = known();
            if known.len() >= MAX_KNOWN {
                known.clear();
            }
            known.insert(dir.to_owned());
        }
        Ok(())
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub(crate) fn create(known: &Known, path: PathBuf) -> io::Result<(File, TempPath)> {
    known.create(parent(&path))?;
    Ok((File::create_new(&path)?, TempPath::try_from_path(path)?))
}

/// Keeps a temporary file, and syncs its directory. The file's writer syncs its contents.
pub(crate) fn keep(file: TempPath) -> io::Result<()> {
    file.metadata()?;
    sync_dir(parent(&file.keep()?))
}

/// Makes an empty file, unless it is there.
pub(crate) fn mark(known: &Known, path: &Path) -> io::Result<()> {
    known.create(parent(path))?;
    if !path.try_exists()? {
        File::create(path)?;
    }
    sync_dir(parent(path))
}

/// Writes a whole file. Fails with `AlreadyExists` if the file exists, unless `may_replace` is set.
pub(crate) fn put(known: &Known, path: &Path, bytes: &[u8], may_replace: bool) -> io::Result<()> {
    let name = format!(".{}.{:016x}.tmp", path.file_name().unwrap_or_default().display(), fastrand::u64(..));
    let (mut file, draft) = create(known, path.with_file_name(name))?;
    file.write_all(bytes).and_then(|()| file.sync_all())?;
    if may_replace { draft.persist(path) } else { draft.persist_noclobber(path) }?;
    sync_dir(parent(path))
}

/// A file's size, and its last bytes.
pub(crate) fn read_end(path: &Path, bytes: u64) -> io::Result<(u64, Bytes)> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut end = vec![0; bytes.min(size) as usize];
    file.read_exact_at(&mut end, size.saturating_sub(bytes)).map(|()| (size, end.into()))
}

pub(crate) fn rename(known: &Known, from: &Path, to: &Path) -> io::Result<bool> {
    known.create(parent(to))?;
    let is_moved = found(fs::rename(from, to))?.is_some();
    sync_dir(parent(to)).map(|()| is_moved)
}

fn entries(directory: &Path) -> io::Result<Vec<DirEntry>> {
    found(fs::read_dir(directory))?.into_iter().flatten().collect()
}

pub(crate) fn list(root: &Path, directory: &str) -> io::Result<Vec<Listed>> {
    let (mut files, mut unread) = (Vec::new(), vec![PathBuf::from(directory)]);
    while let Some(directory) = unread.pop() {
        for entry in entries(&root.join(&directory))? {
            let path = directory.join(entry.file_name());
            match found(entry.metadata())? {
                Some(facts) if facts.is_dir() => unread.push(path),
                Some(facts) => {
                    files.push(Listed { path: path.to_string_lossy().into_owned(), bytes: facts.len() })
                }
                None => {}
            }
        }
    }
    Ok(files)
}

pub(crate) fn directories(root: &Path) -> io::Result<Vec<String>> {
    let directories = entries(root)?.into_iter().filter(|entry| entry.path().is_dir());
    Ok(directories.filter_map(|entry| entry.file_name().into_string().ok()).collect())
}
