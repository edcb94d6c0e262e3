//! A store on S3 or HDFS. Every step has a time limit, and none holds a thread while it waits.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{
    ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::{Listed, found};

pub(crate) const SCHEMES: [&str; 4] = ["s3", "s3a", "hdfs", "viewfs"];
/// S3 takes no part smaller than 5 MiB, and some S3-compatible stores need all parts to have the same size.
const PART_BYTES: u64 = 8 << 20;
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// The client's default 30 s limit covers a whole download, even a healthy one. [`step`] detects a stalled download.
const REQUEST_TIMEOUT: &str = "24h";

#[derive(Debug, Clone)]
pub(crate) struct Remote {
    pub(crate) uri: String,
    objects: Arc<dyn ObjectStore>,
    root: Path,
    is_s3: bool,
}

/// What changes when a file is replaced.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub(crate) size: u64,
    /// Its ETag, or else its time of change.
    tag: String,
}

impl From<&ObjectMeta> for Version {
    fn from(meta: &ObjectMeta) -> Self {
        Self { size: meta.size, tag: meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_string()) }
    }
}

/// A URL's scheme, its bucket or name node, and its path, which is taken as it is written.
pub(crate) fn split(url: &str) -> Result<(&str, &str, Path), String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    if scheme.starts_with("s3") && (host.is_empty() || host.contains(['@', ':'])) {
        return Err(
            "write s3://BUCKET/PATH; set the endpoint and the keys in properties, or in AWS_ variables"
                .into(),
        );
    }
    let path = Path::parse(path).map_err(|_| "its path has an empty part, a `..` or a control character")?;
    Ok((scheme, host, path))
}

pub(crate) fn s3(bucket: &str, properties: &BTreeMap<String, String>) -> io::Result<AmazonS3> {
    _ = lancer_tls::cryptography().install_default();
    let retries =
        RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries);
    // Files are deleted one at a time, and some S3-compatible stores have no bulk delete.
    builder = builder.with_disable_bulk_delete(true);
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
    }
    for (key, value) in properties.iter().filter(|(key, _)| *key != "profile") {
        let unknown = |_| {
            io::Error::other(format!(
                "unknown S3 property `{key}`; the usual ones are endpoint, region, profile, access_key_id and secret_access_key"
            ))
        };
        builder = builder.with_config(key.parse().map_err(unknown)?, value);
    }
    // As with AWS's own tools, keys in the environment come before its profile.
    let has_keys = builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some();
    let profile = properties
        .get("profile")
        .cloned()
        .or(std::env::var("AWS_PROFILE").ok().filter(|name| !has_keys && !name.is_empty()));
    if let Some(name) = &profile {
        builder = crate::profile::apply(builder, name)?;
    }
    let get = |key| builder.get_config_value(&key);
    let is_unsigned = get(AmazonS3ConfigKey::SkipSignature).is_some_and(|skip| skip == "true");
    let has_no_role =
        std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|off| off.eq_ignore_ascii_case("true"));
    let sources = [
        AmazonS3ConfigKey::AccessKeyId,
        AmazonS3ConfigKey::WebIdentityTokenFile,
        AmazonS3ConfigKey::ContainerCredentialsRelativeUri,
        AmazonS3ConfigKey::ContainerCredentialsFullUri,
    ];
    if has_no_role && !is_unsigned && profile.is_none() && sources.into_iter().all(|key| get(key).is_none()) {
        return Err(io::Error::other(
            "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
        ));
    }
    let endpoint = get(AmazonS3ConfigKey::S3Endpoint).or(get(AmazonS3ConfigKey::Endpoint));
    let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    builder
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), is_plain.to_string())
        .build()
        .map_err(plain)
}

impl Remote {
    pub(crate) fn open(url: &str, properties: &BTreeMap<String, String>) -> io::Result<Self> {
        let (scheme, host, root) = split(url).map_err(io::Error::other)?;
        let is_s3 = scheme.starts_with("s3");
        let objects: Arc<dyn ObjectStore> = if is_s3 {
            Arc::new(s3(host, properties)?)
        } else {
            let builder = HdfsObjectStoreBuilder::new().with_config(properties);
            // If the URL has no name node, Hadoop's configuration supplies it.
            let builder =
                if host.is_empty() { builder } else { builder.with_url(format!("{scheme}://{host}")) };
            Arc::new(builder.build().map_err(plain)?)
        };
        let uri = format!("{}://{host}/{root}", if is_s3 { "s3a" } else { scheme });
        Ok(Self { uri: uri.trim_end_matches('/').to_owned(), objects, root, is_s3 })
    }

    fn at(&self, path: &str) -> io::Result<Path> {
        Path::parse(format!("{}/{path}", self.root).trim_matches('/')).map_err(io::Error::other)
    }

    pub(crate) async fn put(&self, path: &str, bytes: Vec<u8>) -> io::Result<()> {
        step(self.objects.put(&self.at(path)?, bytes.into())).await.map(drop)
    }

    /// Fails with `AlreadyExists` if there is such a file.
    pub(crate) async fn create(&self, path: &str, bytes: Vec<u8>) -> io::Result<()> {
        step(self.objects.put_opts(&self.at(path)?, bytes.into(), PutMode::Create.into())).await.map(drop)
    }

    /// A file's size, and its last bytes.
    pub(crate) async fn read_end(&self, path: &str, bytes: u64) -> io::Result<(u64, Bytes)> {
        let path = self.at(path)?;
        let size = step(self.objects.head(&path)).await?.size;
        Ok((size, step(self.objects.get_range(&path, size.saturating_sub(bytes)..size)).await?))
    }

    pub(crate) async fn version(&self, path: &str) -> io::Result<Version> {
        Ok((&step(self.objects.head(&self.at(path)?)).await?).into())
    }

    /// Some of a file's bytes, and the version that they are of.
    pub(crate) async fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<(Version, Bytes)> {
        let options = GetOptions::new().with_range(Some(range));
        let answer = step(self.objects.get_opts(&self.at(path)?, options)).await?;
        Ok(((&answer.meta).into(), step(answer.bytes()).await?))
    }

    /// Returns the sibling directory whose name `rename` gives. `None` at the root.
    pub(crate) fn beside(&self, rename: impl Fn(&str) -> String) -> Option<Self> {
        let name = self.root.filename()?;
        let moved = |whole: &str| Some(whole.strip_suffix(name)?.to_owned() + &rename(name));
        Some(Self {
            uri: moved(&self.uri)?,
            root: Path::parse(moved(self.root.as_ref())?).ok()?,
            ..self.clone()
        })
    }

    pub(crate) async fn upload(&self, local: &std::path::Path, path: &str) -> io::Result<()> {
        let mut file = tokio::fs::File::open(local).await?;
        if file.metadata().await?.len() <= PART_BYTES {
            return self.put(path, tokio::fs::read(local).await?).await;
        }
        let mut upload = step(self.objects.put_multipart(&self.at(path)?)).await?;
        let parts = async {
            loop {
                let mut part = Vec::with_capacity(PART_BYTES as usize);
                if (&mut file).take(PART_BYTES).read_to_end(&mut part).await? == 0 {
                    return step(upload.complete()).await.map(drop);
                }
                step(upload.put_part(part.into())).await?;
            }
        };
        let outcome = parts.await;
        if outcome.is_err() {
            _ = step(upload.abort()).await;
        }
        outcome
    }

    pub(crate) async fn download(&self, path: &str, to: File) -> io::Result<File> {
        let mut chunks = step(self.objects.get(&self.at(path)?)).await?.into_stream();
        let mut to = tokio::io::BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(to));
        while let Some(chunk) = step(chunks.try_next()).await? {
            to.write_all(&chunk).await?;
        }
        to.flush().await?;
        to.rewind().await?;
        Ok(to.into_inner().into_std().await)
    }

    /// On S3 this copies and then deletes. If it is cut short, doing it again copies the same bytes to the same name.
    pub(crate) async fn rename(&self, from: &str, other: &Self, to: &str) -> io::Result<bool> {
        match step(self.objects.rename(&self.at(from)?, &other.at(to)?)).await {
            Ok(()) => Ok(true),
            // Stores have many ways to say that there is nothing to move.
            Err(error) => match self.has(from).await {
                Ok(false) => Ok(false),
                // S3 refuses an existence check without giving a reason, so the move's error says more.
                Ok(true) | Err(_) => Err(error),
            },
        }
    }

    pub(crate) async fn has(&self, path: &str) -> io::Result<bool> {
        Ok(found(step(self.objects.head(&self.at(path)?)).await)?.is_some())
    }

    pub(crate) async fn delete(&self, path: &str) -> io::Result<()> {
        step(self.objects.delete(&self.at(path)?)).await
    }

    /// S3 has no directories, and HDFS refuses to delete one that is not empty.
    pub(crate) async fn prune(&self, directory: &str) -> io::Result<()> {
        if self.is_s3 { Ok(()) } else { self.delete(directory).await }
    }

    pub(crate) async fn list(&self, directory: &str) -> io::Result<Vec<Listed>> {
        let (mut files, mut objects) = (Vec::new(), self.objects.list(Some(&self.at(directory)?)));
        while let Some(object) = step(objects.try_next()).await? {
            let path = object.location.as_ref().strip_prefix(self.root.as_ref()).unwrap_or_default();
            // Hadoop and S3's console mark a folder with an empty object, which is listed like a file.
            if object.size > 0 || !self.is_s3 || crate::file_name(path) == crate::SUCCESS {
                files.push(Listed { path: path.trim_start_matches('/').to_owned(), bytes: object.size });
            }
        }
        Ok(files)
    }

    pub(crate) async fn directories(&self) -> io::Result<Vec<String>> {
        let listing = step(self.objects.list_with_delimiter(Some(&self.root))).await?;
        Ok(listing.common_prefixes.iter().filter_map(|path| path.filename().map(str::to_owned)).collect())
    }
}

async fn step<T>(work: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("no answer in {} s", STEP_TIMEOUT.as_secs()));
    tokio::time::timeout(STEP_TIMEOUT, work).await.map_err(late)?.map_err(plain)
}

/// The cause at the bottom of an error, without the URLs and stack traces above and in it.
pub(crate) fn plain(error: object_store::Error) -> io::Error {
    let kind = match error {
        object_store::Error::NotFound { .. } => ErrorKind::NotFound,
        object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. } => {
            ErrorKind::AlreadyExists
        }
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
            ErrorKind::PermissionDenied
        }
        _ => ErrorKind::Other,
    };
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let element = |name: &str| Some(cause.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let message = match element("Code") {
        Some(code) => format!("{code}: {}", element("Message").unwrap_or_default()),
        None => cause
            .lines()
            .next()
            .unwrap_or_default()
            .split(' ')
            .filter(|word| !word.contains("://"))
            .collect::<Vec<_>>()
            .join(" "),
    };
    io::Error::new(kind, message)
}
