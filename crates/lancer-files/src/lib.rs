//! A directory of data files on a disk, S3 or HDFS, with the operations that exactly-once delivery needs.
//!
//! A file is drafted on a local disk, kept under a hidden name, and renamed to publish it. Every step but
//! the first can be repeated. Paths are relative, with `/` between their parts. No message repeats a URL.

mod disk;
mod encoding;
mod index;
mod location;
mod profile;
mod ranges;
mod reading;
mod remote;
mod seeking;
mod signer;
mod work;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use encoding::{Encodings, ParquetWriter, ROW_GROUP_ROWS};
use lancer_tasks::{blocking, sync_dir};
pub use location::{Error, Location, Locations, MERGED};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
pub use ranges::RangedFile;
pub use reading::{Batches, ParquetFile, edited, invalid};
use remote::Remote;
pub use seeking::{Footers, Leaves, SeekableFile};
pub use signer::Signer;
use tempfile::TempPath;

/// The directory of files that are durable and not yet published.
pub const STAGING: &str = "_staging";
/// The empty file that marks its directory as complete.
pub const SUCCESS: &str = "_SUCCESS";

/// A name in `directory` for the file that is published as `path`. No reader takes it for data.
pub fn hidden(directory: &str, path: &str) -> String {
    format!("{directory}/.{}.tmp", file_name(path))
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether readers take a file for data: no part of its path starts with `.` or `_`.
pub fn is_data(path: &str) -> bool {
    !path.split('/').any(|part| part.starts_with(['.', '_']))
}

/// A directory. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Store(Place);

#[derive(Debug, Clone)]
enum Place {
    Disk(PathBuf, disk::Known),
    Remote(Remote),
}

/// A local file that is on its way into a store. Unless it gets there, it is deleted.
#[derive(Debug)]
pub struct Draft {
    store: Store,
    path: String,
    local: TempPath,
}

impl Draft {
    /// Where it can be read meanwhile.
    pub fn local_path(&self) -> &Path {
        &self.local
    }

    /// Makes the finished, synced draft durable in its store. Fails if the draft has been deleted meanwhile.
    pub async fn keep(self) -> io::Result<()> {
        match &self.store.0 {
            Place::Disk(..) => blocking(move || disk::keep(self.local)).await,
            Place::Remote(remote) => remote.upload(&self.local, &self.path).await,
        }
    }
}

/// One file of a listing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    /// Its path in the store.
    pub path: String,
    /// Its size.
    pub bytes: u64,
}

impl Store {
    /// Whether a URL is that of S3 or HDFS.
    pub fn is_remote_url(url: &str) -> bool {
        remote::SCHEMES
            .iter()
            .any(|scheme| url.strip_prefix(scheme).is_some_and(|rest| rest.starts_with("://")))
    }

    /// Fails if a URL can never work.
    pub fn check_url(url: &str) -> Result<(), String> {
        match local_path(url) {
            _ if Self::is_remote_url(url) => remote::split(url).map(drop),
            path if path.trim().is_empty() => Err("it is empty".into()),
            path if path.starts_with("~/") => {
                Err("`~` is not expanded; write `${HOME}` or an absolute path".into())
            }
            path if path.contains("://") => {
                Err("files go to a path, or a file://, s3:// or hdfs:// URL".into())
            }
            _ => Ok(()),
        }
    }

    /// Opens a store, without any I/O. A relative path is under `base`, and `properties` are for the client of S3 or HDFS.
    pub fn open(url: &str, base: &Path, properties: &BTreeMap<String, String>) -> io::Result<Self> {
        Self::check_url(url).map_err(io::Error::other)?;
        Ok(Self(match Self::is_remote_url(url) {
            true => Place::Remote(Remote::open(url, properties)?),
            false => Place::Disk(
                std::path::absolute(base.join(local_path(url)))?.components().collect(),
                disk::Known::default(),
            ),
        }))
    }

    /// The store's URI, in Hadoop's form.
    pub fn uri(&self) -> String {
        match &self.0 {
            Place::Disk(root, _) => format!("file:{}", root.display()),
            Place::Remote(remote) => remote.uri.clone(),
        }
    }

    /// Whether it is on S3 or HDFS.
    pub fn is_remote(&self) -> bool {
        matches!(self.0, Place::Remote(_))
    }

    /// Starts the file that will be kept as `path`. For a remote store, it is in `scratch` until then. It blocks.
    pub fn draft(&self, path: String, scratch: &Path) -> io::Result<(File, Draft)> {
        let (file, local) = match &self.0 {
            Place::Disk(root, known) => disk::create(known, root.join(&path))?,
            Place::Remote(_) => std::fs::create_dir_all(scratch)
                .and_then(|()| tempfile::NamedTempFile::new_in(scratch))?
                .into_parts(),
        };
        Ok((file, Draft { store: self.clone(), path, local }))
    }

    /// Writes a small file whole, in place of any other.
    pub async fn put(&self, path: &str, bytes: Vec<u8>) -> io::Result<()> {
        match &self.0 {
            Place::Disk(root, known) => {
                let known = known.clone();
                on_disk(root, path, move |path| disk::put(&known, path, &bytes, true)).await
            }
            Place::Remote(remote) => remote.put(path, bytes).await,
        }
    }

    /// Creates a small file, and returns whether it did. If several writers try the same name, only the first succeeds.
    pub async fn create(&self, path: &str, bytes: Vec<u8>) -> io::Result<bool> {
        let created = match &self.0 {
            Place::Disk(root, known) => {
                let known = known.clone();
                on_disk(root, path, move |path| disk::put(&known, path, &bytes, false)).await
            }
            Place::Remote(remote) => remote.create(path, bytes).await,
        };
        match created {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|()| true),
        }
    }

    /// A small file's bytes, if there is one.
    pub async fn get(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(found(self.read_end(path, u64::MAX).await)?.map(|(_, bytes)| bytes.into()))
    }

    /// A Parquet file's size and footer, if there is such a file. It reads no more than that.
    pub async fn footer(&self, path: &str) -> io::Result<Option<(u64, ParquetMetaData)>> {
        let (mut reader, mut bytes) = (ParquetMetaDataReader::new(), 64 << 10);
        while let Some((size, end)) = found(self.read_end(path, bytes).await)? {
            match reader.try_parse_sized(&end, size) {
                Err(ParquetError::NeedMoreData(needed)) if needed as u64 > bytes => bytes = needed as u64,
                parsed => return Ok(Some((size, parsed.and_then(|()| reader.finish()).map_err(invalid)?))),
            }
        }
        Ok(None)
    }

    async fn read_end(&self, path: &str, bytes: u64) -> io::Result<(u64, bytes::Bytes)> {
        match &self.0 {
            Place::Disk(root, _) => on_disk(root, path, move |path| disk::read_end(path, bytes)).await,
            Place::Remote(remote) => remote.read_end(path, bytes).await,
        }
    }

    /// Makes an empty file, unless it is there. On a disk it is synced either way: its maker may have died first.
    pub async fn mark(&self, path: &str) -> io::Result<()> {
        match &self.0 {
            Place::Disk(root, known) => {
                let known = known.clone();
                on_disk(root, path, move |path| disk::mark(&known, path)).await
            }
            Place::Remote(remote) if remote.has(path).await? => Ok(()),
            Place::Remote(remote) => remote.put(path, Vec::new()).await,
        }
    }

    /// Moves a file within the store and its [work directories](Self::work_dirs), replacing any file with the new name.
    /// Returns whether the source existed.
    pub async fn move_to(&self, from: &str, other: &Self, to: &str) -> io::Result<bool> {
        match (&self.0, &other.0) {
            (Place::Disk(root, _), Place::Disk(other, known)) => {
                let (known, to) = (known.clone(), other.join(to));
                on_disk(root, from, move |from| disk::rename(&known, from, &to)).await
            }
            (Place::Remote(remote), Place::Remote(other)) => remote.rename(from, other, to).await,
            _ => Err(io::ErrorKind::CrossesDevices.into()),
        }
    }

    /// Deletes a file, if there is one.
    pub async fn delete(&self, path: &str) -> io::Result<()> {
        let delete =
            |path: &Path| std::fs::remove_file(path).and_then(|()| path.parent().map_or(Ok(()), sync_dir));
        match &self.0 {
            Place::Disk(root, _) => found(on_disk(root, path, delete).await).map(drop),
            Place::Remote(remote) => found(remote.delete(path).await).map(drop),
        }
    }

    /// Deletes a directory if it is empty.
    pub async fn prune(&self, directory: &str) {
        _ = match &self.0 {
            Place::Disk(root, _) => {
                on_disk(root, directory, |directory| std::fs::remove_dir(directory)).await
            }
            Place::Remote(remote) => remote.prune(directory).await,
        };
    }

    /// Whether there is such a file.
    pub async fn has(&self, path: &str) -> io::Result<bool> {
        match &self.0 {
            Place::Disk(root, _) => on_disk(root, path, Path::try_exists).await,
            Place::Remote(remote) => remote.has(path).await,
        }
    }

    /// Opens a file, if it exists. A remote file is copied to an unnamed file in `scratch`.
    pub async fn read(&self, path: &str, scratch: &Path) -> io::Result<Option<File>> {
        match &self.0 {
            Place::Disk(root, _) => found(on_disk(root, path, |path| File::open(path)).await),
            Place::Remote(remote) => {
                let copy = std::fs::create_dir_all(scratch).and_then(|()| tempfile::tempfile_in(scratch))?;
                found(remote.download(path, copy).await)
            }
        }
    }

    /// Copies a file to a local one.
    pub async fn download(&self, path: &str, mut to: File) -> io::Result<()> {
        match &self.0 {
            Place::Disk(root, _) => {
                on_disk(root, path, move |path| io::copy(&mut File::open(path)?, &mut to)).await.map(drop)
            }
            Place::Remote(remote) => remote.download(path, to).await.map(drop),
        }
    }

    /// The files in a directory and below it, in order. `""` is the store itself.
    pub async fn list(&self, directory: &str) -> io::Result<Vec<Listed>> {
        let mut files = match &self.0 {
            Place::Disk(root, _) => {
                let (root, directory) = (root.clone(), directory.to_owned());
                blocking(move || disk::list(&root, &directory)).await?
            }
            Place::Remote(remote) => remote.list(directory).await?,
        };
        files.sort();
        Ok(files)
    }

    /// The names of the directories at the top.
    pub async fn directories(&self) -> io::Result<Vec<String>> {
        match &self.0 {
            Place::Disk(root, _) => on_disk(root, "", disk::directories).await,
            Place::Remote(remote) => remote.directories().await,
        }
    }
}

fn local_path(url: &str) -> &str {
    url.strip_prefix("file://")
        .or(url.strip_prefix("file:").filter(|path| path.starts_with('/')))
        .unwrap_or(url)
}

async fn on_disk<T: Send + 'static>(
    root: &Path,
    path: &str,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let path = root.join(path);
    blocking(move || work(&path)).await
}

/// Turns a `NotFound` error into `None`.
fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome
        .map(Some)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_marker_that_is_there_keeps_its_time() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open("lake", dir.path(), &BTreeMap::new()).unwrap();
        store.mark("hour/_SUCCESS").await.unwrap();
        let marker = File::open(dir.path().join("lake/hour/_SUCCESS")).unwrap();
        marker.set_modified(std::time::UNIX_EPOCH).unwrap();
        store.mark("hour/_SUCCESS").await.unwrap();
        assert_eq!(marker.metadata().unwrap().modified().unwrap(), std::time::UNIX_EPOCH);
    }
}
