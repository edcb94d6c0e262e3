//! A table, and where it is kept.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use arrow::datatypes::Fields;
use lancer_files::{Draft, Store};
use parquet::file::metadata::ParquetMetaData;

use crate::directory::Directory;
use crate::manifest::Manifest;
use crate::rest::Rest;
use crate::storage::{Storage, url_of};
use crate::{Error, Layout, Metadata, RestSettings, Result};

/// Where a table is kept.
#[derive(Clone)]
pub enum Address {
    /// In a directory, with the properties of its store.
    Directory(Store, BTreeMap<String, String>),
    /// In a REST catalog.
    Rest(RestSettings),
}

pub(crate) enum Keeper {
    Directory(Directory),
    Rest(Box<Rest>),
}

/// A table as it was when it was last read or committed to.
pub struct Table {
    pub(crate) keeper: Keeper,
    pub(crate) storage: Storage,
    pub(crate) metadata: Metadata,
    /// The name prefix of the manifests that this writer creates.
    pub(crate) writer: String,
    /// The URL and the contents of the last manifest list read or written.
    pub(crate) manifests: (String, Vec<Manifest>),
}

impl Address {
    async fn connect(&self) -> Result<Keeper> {
        Ok(match self {
            Self::Directory(store, _) => Keeper::Directory(Directory::new(store.clone())),
            Self::Rest(settings) => Keeper::Rest(Rest::connect(settings.clone()).await?.into()),
        })
    }

    /// The table, if there is one. Its files wait in `scratch` on their way to and from S3 or HDFS.
    pub async fn open(&self, scratch: &Path) -> Result<Option<Table>> {
        let mut keeper = self.connect().await?;
        let Some(metadata) = keeper.load().await? else { return Ok(None) };
        let properties = match (self, &keeper) {
            (_, Keeper::Rest(rest)) => rest.store_properties(),
            (Self::Directory(_, properties), _) => properties.clone(),
            _ => BTreeMap::new(),
        };
        let storage = Storage::new(properties, scratch);
        let mut table =
            Table { keeper, storage, metadata, writer: String::new(), manifests: Default::default() };
        table.note_any_move();
        Ok(Some(table))
    }

    /// Opens the table, first creating it with these columns and properties if necessary. `writer` is the name prefix of new
    /// manifests.
    pub async fn open_to_write(
        &self,
        (columns, signature): (&Fields, &str),
        mut properties: BTreeMap<String, String>,
        writer: String,
        scratch: &Path,
    ) -> Result<Table> {
        if let Some(table) = self.open(scratch).await? {
            return Ok(table.for_writer(writer));
        }
        let Layout { schema, last_id, .. } = Layout::first(columns, signature)?;
        match self.connect().await? {
            Keeper::Directory(mut directory) => {
                directory
                    .create(&Metadata::new(url_of(&directory.store), schema, last_id, properties))
                    .await?
            }
            Keeper::Rest(mut rest) => {
                // Otherwise the catalog keeps a file of every commit for ever.
                properties.insert("write.metadata.delete-after-commit.enabled".into(), "true".into());
                rest.create(&schema, properties).await?
            }
        }
        let table = self
            .open(scratch)
            .await?
            .ok_or_else(|| Error::Passing("the table was created, but then could not be found".into()))?;
        Ok(table.for_writer(writer))
    }
}

impl Keeper {
    async fn load(&mut self) -> Result<Option<Metadata>> {
        match self {
            Self::Directory(directory) => directory.load().await,
            Self::Rest(rest) => rest.load().await,
        }
    }
}

impl Table {
    /// The table's metadata.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Sets `writer` as the name prefix of new manifests.
    pub fn for_writer(self, writer: String) -> Self {
        Self { writer, ..self }
    }

    /// The URL of its metadata, if the table is kept in a directory.
    pub fn metadata_url(&self) -> Option<String> {
        let Keeper::Directory(directory) = &self.keeper else { return None };
        Some(format!("{}/{}", url_of(&directory.store), directory.path()))
    }

    /// Reloads the metadata, to see other writers' commits.
    pub async fn refresh(&mut self) -> Result<()> {
        let same =
            self.keeper.load().await?.filter(|metadata| metadata.table_uuid == self.metadata.table_uuid);
        self.metadata = same.ok_or_else(|| Error::Passing("the table has been dropped".into()))?;
        self.note_any_move();
        Ok(())
    }

    /// Whether its directory has been moved or copied, so that its manifests name files in another place.
    pub fn has_moved(&self) -> bool {
        self.storage.moved.is_some()
    }

    pub(crate) fn note_any_move(&mut self) {
        if let Keeper::Directory(directory) = &self.keeper {
            let (old, new) = (self.metadata.location(), url_of(&directory.store));
            let is_here = Store::open(old, Path::new("/"), &BTreeMap::new())
                .is_ok_and(|old| !old.is_remote() && url_of(&old) == new);
            self.storage.moved = (old != new && !is_here).then(|| (old.to_owned(), new));
        }
    }

    /// The URL of a path under the table's directory.
    pub fn url(&self, path: &str) -> String {
        self.storage.present_url(&format!("{}/{path}", self.metadata.location()))
    }

    /// Returns a blocking function that creates a file under the table's directory. The file is invisible until committed.
    pub fn drafts(&self) -> impl Fn(&str) -> io::Result<(File, Draft)> + Send + Sync + use<> {
        let (storage, directory) = (self.storage.clone(), self.url(""));
        move |path| storage.draft(&format!("{directory}{path}"))
    }

    /// The size and footer of the Parquet file with a URL, if there is one.
    pub async fn footer(&self, url: &str) -> io::Result<Option<(u64, ParquetMetaData)>> {
        let (store, path) = self.storage.find(url)?;
        store.footer(&path).await
    }

    /// Renames a file within the table's directory, if the file exists.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let ((store, from), (_, to)) = (self.storage.find(from)?, self.storage.find(to)?);
        Ok(store.move_to(&from, &store, &to).await.map(drop)?)
    }

    /// The bytes of the small file with a URL.
    pub async fn get(&self, url: &str) -> Result<Vec<u8>> {
        Ok(self.storage.get(url).await?)
    }

    /// Writes a small file with a URL.
    pub async fn put(&self, url: &str, bytes: Vec<u8>) -> Result<()> {
        Ok(self.storage.put(url, bytes).await?)
    }

    /// Deletes the file with a URL, if there is one.
    pub async fn delete(&self, url: &str) -> Result<()> {
        Ok(self.storage.delete(url).await?)
    }

    /// The manifests of its current snapshot.
    pub(crate) async fn current_manifests(&mut self) -> Result<Vec<Manifest>> {
        let Some(url) = self.metadata.snapshot().map(|snapshot| &snapshot.manifest_list) else {
            return Ok(Vec::new());
        };
        if self.manifests.0 != *url {
            self.manifests = (url.clone(), Manifest::read_list(&self.storage.get(url).await?)?);
        }
        Ok(self.manifests.1.clone())
    }
}
