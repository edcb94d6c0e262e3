//! A table with no catalog. Commit N is the file `metadata/vN.metadata.json`, which only one writer can create.
//!
//! This is the layout of Iceberg's Hadoop tables, so other programs can read the directory as it is.

use lancer_files::{Store, file_name, is_data};

use crate::metadata::Update;
use crate::{Error, Metadata, Result};

const HINT: &str = "metadata/version-hint.text";
/// How many earlier metadata files stay, for readers that have just read the hint.
const KEPT_VERSIONS: u64 = 20;

#[derive(Debug, Clone)]
pub(crate) struct Directory {
    pub(crate) store: Store,
    /// The commit that was last read or written. 0 before any.
    version: u64,
}

fn path_of(version: u64) -> String {
    format!("metadata/v{version}.metadata.json")
}

impl Directory {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, version: 0 }
    }

    /// The path of the metadata file that was last read or written.
    pub(crate) fn path(&self) -> String {
        path_of(self.version)
    }

    pub(crate) async fn load(&mut self) -> Result<Option<Metadata>> {
        loop {
            let hint =
                self.store.get(HINT).await?.and_then(|hint| str::from_utf8(&hint).ok()?.trim().parse().ok());
            let mut version = hint.unwrap_or(0).max(self.version);
            if version == 0 || !self.store.has(&path_of(version)).await? {
                let number = |path: &str| {
                    file_name(path).strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok()
                };
                let listed = self.store.list("metadata").await?;
                match listed.iter().filter_map(|file| number(&file.path)).max() {
                    Some(last) => version = last,
                    None if listed.iter().any(|file| file.path.ends_with(".metadata.json")) => {
                        return Err(Error::Lasting(
                            "the table in this directory belongs to a catalog; name that catalog instead"
                                .into(),
                        ));
                    }
                    None => return Ok(None),
                }
            }
            while self.store.has(&path_of(version + 1)).await? {
                version += 1;
            }
            if let Some(json) = self.store.get(&path_of(version)).await? {
                self.version = version;
                return Metadata::parse(&json).map(Some);
            }
        }
    }

    /// Makes the first commit, unless another writer has.
    pub(crate) async fn create(&mut self, metadata: &Metadata) -> Result<()> {
        let is_other =
            |path: &String| is_data(path) && !["metadata/", "data/"].iter().any(|own| path.starts_with(own));
        if let Some(other) = self.store.list("").await?.into_iter().map(|file| file.path).find(is_other) {
            return Err(Error::Lasting(format!(
                "a table needs a directory of its own, and this one has {other}"
            )));
        }
        // Some stores that speak S3 ignore the condition, and two writers would then lose each other's commits.
        let probe = format!("metadata/.{:016x}.tmp", fastrand::u64(..));
        let outcomes = [self.store.create(&probe, vec![0]).await?, self.store.create(&probe, vec![0]).await?];
        self.store.delete(&probe).await?;
        if outcomes != [true, false] {
            return Err(Error::Lasting(
                "this store ignores conditional writes (create if absent), so a table there needs a `catalog`"
                    .into(),
            ));
        }
        self.version = 0;
        self.write(metadata).await.map(drop)
    }

    /// Commits updates, and returns the new metadata. `None` if another writer committed first.
    pub(crate) async fn commit(&mut self, base: &Metadata, updates: Vec<Update>) -> Result<Option<Metadata>> {
        let next = base.updated(updates);
        Ok(self.write(&next).await?.then_some(next))
    }

    async fn write(&mut self, metadata: &Metadata) -> Result<bool> {
        let (store, version) = (&self.store, self.version + 1);
        // Old files are deleted in order. If the previous version's file has gone, this number may be free because it is old
        // too.
        let is_old = async || Result::Ok(version > 1 && !store.has(&path_of(version - 1)).await?);
        let json = serde_json::to_vec(metadata).map_err(std::io::Error::from)?;
        if is_old().await? || !store.create(&path_of(version), json).await? {
            return Ok(false);
        } else if is_old().await? {
            store.delete(&path_of(version)).await?;
            return Err(Error::Passing("the commit was overtaken by many other commits to the table".into()));
        }
        self.version = version;
        let mut newest = version;
        loop {
            store.put(HINT, newest.to_string().into()).await?;
            // A later writer's hint may just have been overwritten.
            if !store.has(&path_of(newest + 1)).await? {
                break;
            }
            newest += 1;
        }
        let mut first = version.saturating_sub(KEPT_VERSIONS);
        while first > 1 && store.has(&path_of(first - 1)).await? {
            first -= 1;
        }
        for old in first.max(1)..=version.saturating_sub(KEPT_VERSIONS) {
            store.delete(&path_of(old)).await?;
        }
        Ok(true)
    }
}
