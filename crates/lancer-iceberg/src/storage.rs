//! A table's files by their whole URLs, which may be in any bucket or directory.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lancer_files::{Draft, RangedFile, Store};

/// Iceberg's names for the properties of S3, and those of the store.
const S3_PROPERTIES: [(&str, &str); 6] = [
    ("s3.endpoint", "endpoint"),
    ("s3.access-key-id", "access_key_id"),
    ("s3.secret-access-key", "secret_access_key"),
    ("s3.session-token", "session_token"),
    ("s3.region", "region"),
    ("client.region", "region"),
];

/// Clones share their connections.
#[derive(Debug, Clone)]
pub(crate) struct Storage {
    properties: Arc<BTreeMap<String, String>>,
    pub(crate) scratch: Arc<PathBuf>,
    /// The open stores, by scheme and host.
    stores: Arc<Mutex<HashMap<String, Store>>>,
    /// Where the table was when its manifests were written, and where it is, if it has been moved.
    pub(crate) moved: Option<(String, String)>,
}

/// Merges the user's `own` properties, under Iceberg's names or ours, with the properties that a catalog has `offered`.
pub(crate) fn store_properties(
    own: &BTreeMap<String, String>,
    offered: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let renamed =
        |key: &str| S3_PROPERTIES.iter().find(|(theirs, _)| *theirs == key).map(|(_, ours)| ours.to_string());
    let mut all = BTreeMap::from_iter(
        own.iter().map(|(key, value)| (renamed(key).unwrap_or(key.clone()), value.clone())),
    );
    let has_keys = all.contains_key("access_key_id") || all.contains_key("profile");
    for (key, value) in offered.iter().filter_map(|(key, value)| Some((renamed(key)?, value))) {
        if !has_keys || key == "endpoint" || key == "region" {
            all.entry(key).or_insert(value.clone());
        }
    }
    all
}

/// A store's URL, in the form that Iceberg's readers use.
pub(crate) fn url_of(store: &Store) -> String {
    store.uri().replacen("s3a://", "s3://", 1).replacen("file:/", "file:///", 1)
}

impl Storage {
    pub(crate) fn new(properties: BTreeMap<String, String>, scratch: &Path) -> Self {
        Self {
            properties: properties.into(),
            scratch: scratch.to_owned().into(),
            stores: Arc::default(),
            moved: None,
        }
    }

    /// Where the file with a URL is now.
    pub(crate) fn present_url(&self, url: &str) -> String {
        let moved = self
            .moved
            .as_ref()
            .and_then(|(old, new)| Some(format!("{new}/{}", url.strip_prefix(old)?.strip_prefix('/')?)));
        moved.unwrap_or_else(|| url.to_owned())
    }

    /// The store that has a URL, and the path there.
    pub(crate) fn find(&self, url: &str) -> io::Result<(Store, String)> {
        let url = self.present_url(url);
        let (root, path) = match url.split_once("://").filter(|_| Store::is_remote_url(&url)) {
            Some((scheme, rest)) => url.split_at(scheme.len() + 3 + rest.find('/').unwrap_or(rest.len())),
            None => ("/", url.strip_prefix("file:").unwrap_or(&url)),
        };
        if !path.is_empty() && !path.starts_with('/') {
            let scheme = url.split(':').next().unwrap_or_default();
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("they are on {scheme}://, and Lancer supports only disks, S3 and HDFS"),
            ));
        }
        let mut stores = lancer_tasks::lock(&self.stores);
        if !stores.contains_key(root) {
            stores.insert(root.to_owned(), Store::open(root, Path::new("/"), &self.properties)?);
        }
        Ok((stores[root].clone(), path.trim_start_matches('/').to_owned()))
    }

    pub(crate) async fn get(&self, url: &str) -> io::Result<Vec<u8>> {
        let (store, path) = self.find(url)?;
        store.get(&path).await?.ok_or_else(|| missing(url))
    }

    pub(crate) async fn open(&self, url: &str) -> io::Result<File> {
        let (store, path) = self.find(url)?;
        store.read(&path, &self.scratch).await?.ok_or_else(|| missing(url))
    }

    pub(crate) fn open_ranged(&self, url: &str) -> io::Result<RangedFile> {
        RangedFile::open(&[self.find(url)?])?.ok_or_else(|| missing(url))
    }

    pub(crate) async fn put(&self, url: &str, bytes: Vec<u8>) -> io::Result<()> {
        let (store, path) = self.find(url)?;
        store.put(&path, bytes).await
    }

    pub(crate) async fn delete(&self, url: &str) -> io::Result<()> {
        let (store, path) = self.find(url)?;
        store.delete(&path).await
    }

    pub(crate) fn draft(&self, url: &str) -> io::Result<(File, Draft)> {
        let (store, path) = self.find(url)?;
        store.draft(path, &self.scratch)
    }
}

fn missing(url: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("{} is missing", lancer_files::file_name(url)))
}
