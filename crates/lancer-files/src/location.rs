//! Where a sink's files are.
//!
//! Messages name a place as its spec does, because a resolved `${NAME}` may be a secret.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use lancer_model::{DataFile, SinkSpec, Stream, WAREHOUSE, resolve};

use crate::{Draft, RangedFile, STAGING, Store, hidden};

/// Under the data directory: files on their way to and from S3 or HDFS.
const SCRATCH: &str = "scratch";
/// The directory of files that have been merged into others, and that a running query may still want.
pub const MERGED: &str = "_merged";

/// Why something could not be done with a sink's files.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Try again soon.
    #[error("{0}")]
    Passing(String),
    /// The location or its settings must be fixed.
    #[error("{0}")]
    Lasting(String),
}

type Result<T> = std::result::Result<T, Error>;

/// Where a server's sinks have their files.
#[derive(Debug, Clone)]
pub struct Locations {
    data_dir: Arc<PathBuf>,
    is_cluster: bool,
}

/// The directory of one sink of one stream.
#[derive(Debug, Clone)]
pub struct Location {
    server: Locations,
    /// If its stream has moved into a cluster: the directory, shared by every node, that relative paths are under.
    former_data_dir: Option<PathBuf>,
    /// The path to use when there is no `url`.
    default: String,
    url: Option<String>,
    properties: Arc<BTreeMap<String, String>>,
    store: Arc<OnceLock<Store>>,
    /// Where it puts hidden files, once it has been prepared.
    work_dir: Arc<OnceLock<Store>>,
}

impl Locations {
    /// Relative paths are under `data_dir`, and are refused in a cluster. This empties the scratch directory.
    pub fn new(data_dir: &Path, is_cluster: bool) -> Self {
        _ = std::fs::remove_dir_all(data_dir.join(SCRATCH));
        Self { data_dir: Arc::new(data_dir.to_owned()), is_cluster }
    }

    /// Where files wait on their way to and from S3 or HDFS.
    pub fn scratch(&self) -> PathBuf {
        self.data_dir.join(SCRATCH)
    }

    /// The directory that a sink writes to.
    pub fn of(&self, stream: &Stream, sink: &str, spec: &SinkSpec) -> Location {
        let default = match sink {
            WAREHOUSE => format!("{WAREHOUSE}/{}", stream.name()),
            _ => format!("sinks/{sink}/{}", stream.name()),
        };
        Location {
            server: self.clone(),
            former_data_dir: stream.moved_from.as_ref().map(|home| home.data_dir.clone()),
            default,
            url: spec.root().map(str::to_owned),
            properties: Arc::new(spec.properties.clone()),
            store: Arc::default(),
            work_dir: Arc::default(),
        }
    }
}

impl Location {
    /// Whether a resolved `url` is the same place on every node.
    pub fn is_shared(url: &str) -> bool {
        Store::is_remote_url(url) || url.starts_with('/') || url.starts_with("file:///")
    }

    /// Whether two sinks write to the same directory.
    pub fn is_same_place(&self, other: &Self) -> bool {
        self.store().ok().zip(other.store().ok()).is_some_and(|(own, other)| own.uri() == other.uri())
    }

    /// Opens a committed file, whether it has been published yet or not, or merged since.
    pub async fn open(&self, file: &DataFile) -> Result<File> {
        let (location, doing) = (self.with_url(file.url.as_deref()), format!("open {} in", file.path));
        let missing = || location.failing(&doing)(io::Error::other("there is no such file"));
        self.open_if_there(file).await?.ok_or_else(missing)
    }

    /// Like `open`, but returns `None` if the file has been removed.
    pub async fn open_if_there(&self, file: &DataFile) -> Result<Option<File>> {
        let (location, doing) = (self.with_url(file.url.as_deref()), format!("open {} in", file.path));
        let store = location.store()?;
        for (dir, path) in places(store, &file.path) {
            let opened = store.or_empty(&dir, dir.read(&path, &self.server.scratch()).await);
            if let Some(opened) = opened.map_err(location.failing(&doing))? {
                return Ok(Some(opened));
            }
        }
        Ok(None)
    }

    /// Like `open_if_there`, for reading only parts of the file. It blocks.
    pub fn open_ranged(&self, file: &DataFile) -> Result<Option<RangedFile>> {
        let (location, doing) = (self.with_url(file.url.as_deref()), format!("open {} in", file.path));
        let (store, failed) = (location.store()?, location.failing(&doing));
        let places = places(store, &file.path);
        let open = |at: usize| store.or_empty(&places[at].0, RangedFile::open(&places[at..])).transpose();
        (0..places.len()).find_map(open).transpose().map_err(failed)
    }

    /// Its sink's `url`, unresolved, and without any directories that events name.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// The sink's location under another `url` that it once had.
    pub fn with_url(&self, url: Option<&str>) -> Self {
        if url == self.url() {
            self.clone()
        } else {
            Self {
                url: url.map(str::to_owned),
                store: Arc::default(),
                work_dir: Arc::default(),
                ..self.clone()
            }
        }
    }

    /// Its directory, with its references resolved.
    pub fn store(&self) -> Result<&Store> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let unusable = |problem| Error::Lasting(format!("cannot use {}: {problem}", self.name()));
        let resolved = |setting: &str| resolve(setting, lancer_tasks::look_up).map_err(unusable);
        let url = self.url().map_or(Ok(self.default.clone()), resolved)?;
        let home = self.former_data_dir.as_ref().filter(|_| !Self::is_shared(&url));
        if let Some(missing) = home.filter(|dir| !dir.is_dir()) {
            return Err(unusable(format!(
                "it is under {}, which this node does not have",
                missing.display()
            )));
        } else if self.server.is_cluster && home.is_none() && !Self::is_shared(&url) {
            return Err(unusable(
                "in a cluster, it must be an absolute path, or an s3:// or hdfs:// URL".into(),
            ));
        }
        let properties = self.properties.iter().map(|(key, value)| Ok((key.clone(), resolved(value)?)));
        let store =
            Store::open(&url, home.unwrap_or(&self.server.data_dir), &properties.collect::<Result<_>>()?);
        let store = store.map_err(|error| unusable(error.to_string()))?;
        Ok(self.store.get_or_init(|| store))
    }

    fn name(&self) -> &str {
        self.url.as_ref().unwrap_or(&self.default)
    }

    /// Returns a function that turns an I/O error into "cannot `doing` this location".
    pub fn failing<'a>(&'a self, doing: &'a str) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| {
            let message = format!("cannot {doing} {}: {cause}", self.name());
            if cause.kind() == ErrorKind::PermissionDenied {
                Error::Lasting(message)
            } else {
                Error::Passing(message)
            }
        }
    }

    /// Chooses the directory for hidden files, once. Call this before any draft.
    pub async fn prepare(&self) -> Result<&Store> {
        if let Some(chosen) = self.work_dir.get() {
            return Ok(chosen);
        }
        let chosen = self.store()?.choose_work_dir().await.map_err(self.failing("write to"))?;
        Ok(self.work_dir.get_or_init(|| chosen))
    }

    /// Starts the hidden file that will be published as `path`.
    pub fn draft(&self, path: &str) -> Result<(File, Draft)> {
        let dir = self.work_dir.get().map_or_else(|| self.store(), Ok)?;
        dir.draft(hidden(STAGING, path), &self.server.scratch()).map_err(self.failing("write to"))
    }

    /// Gives the committed file that was drafted as `drafted` its real name. If there is no hidden file, it was published
    /// before a crash, and a reader may even have moved it since.
    pub async fn publish(&self, drafted: &str, path: &str) -> Result<()> {
        let (store, failed) = (self.store()?, self.failing("publish a file in"));
        let (mut has_staging, mut refusal) = (store.is_remote(), None);
        for dir in self.work_dir.get().cloned().into_iter().chain(store.work_dirs()) {
            let publish = async {
                let may_be_there = store.is_remote() || dir.has(STAGING).await?;
                has_staging |= may_be_there;
                io::Result::Ok(may_be_there && dir.move_to(&hidden(STAGING, drafted), store, path).await?)
            };
            match publish.await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied && dir.uri() != store.uri() => {
                    refusal = Some(error)
                }
                Err(error) => return Err(failed(error)),
            }
        }
        match refusal {
            Some(error) if !store.has(path).await.map_err(&failed)? => Err(failed(error)),
            // A disk that is not mounted would look the same.
            _ if !has_staging => Err(failed(io::Error::other(format!("its {STAGING} directory is gone")))),
            _ => Ok(()),
        }
    }

    /// Hides a published file from readers, but keeps it available to running queries. Safe to repeat.
    pub async fn retire(&self, path: &str) -> Result<()> {
        let (store, dir) = (self.store()?, self.prepare().await?);
        store
            .move_to(path, dir, &hidden(MERGED, path))
            .await
            .map(drop)
            .map_err(self.failing("merge files in"))
    }

    /// Deletes the hidden files in [`STAGING`] or [`MERGED`] whose names `is_due` chooses.
    pub async fn clear(&self, directory: &str, is_due: impl Fn(&str) -> bool) -> Result<()> {
        let (store, failed) = (self.store()?, self.failing("write to"));
        for dir in store.work_dirs() {
            let files = store.or_empty(&dir, dir.list(directory).await).map_err(&failed)?;
            for file in files {
                if is_due(&file.path) {
                    dir.delete(&file.path).await.map_err(&failed)?;
                }
            }
        }
        Ok(())
    }
}

/// Where a committed file may be, in the order to look. It may be renamed between two looks.
fn places(store: &Store, path: &str) -> Vec<(Store, String)> {
    let published = || std::iter::once((store.clone(), path.to_owned()));
    let hidden_in = |directory| store.work_dirs().map(move |dir| (dir, hidden(directory, path)));
    published().chain(hidden_in(STAGING)).chain(published()).chain(hidden_in(MERGED)).collect()
}
