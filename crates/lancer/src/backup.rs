//! `lancer backup` and `restore`: a checked copy of a single server's data directory.

mod moment;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Take, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{HumanBytes, ProgressBar};
use jiff::Timestamp;
use lancer_catalog::Catalog;
use lancer_tasks::{create_dir_synced, sync_dir};
use serde::{Deserialize, Serialize};

use crate::data_dir::{self, CATALOG, LOCK, MOVED, SCRATCH};

const VERSION: u64 = 2;
/// Written last, so a backup with a manifest is complete.
const MANIFEST: &str = "backup.json";
const DATA: &str = "data";

#[derive(clap::Args)]
pub struct Flags {
    /// The backup's directory
    dir: PathBuf,
    /// The server's data directory
    #[arg(long, env = "LANCER_DATA_DIR", value_name = "DIR", default_value = data_dir::DEFAULT)]
    data_dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u64,
    taken_at: Timestamp,
    files: Vec<Entry>,
    /// The directories that contain no file. Version 1 does not list them.
    #[serde(default)]
    directories: BTreeSet<PathBuf>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    path: PathBuf,
    bytes: u64,
    blake3: String,
}

pub fn backup(Flags { dir, data_dir }: Flags) -> Result<()> {
    ensure!(
        data_dir.join(CATALOG).is_file(),
        "{} has no {CATALOG}; give the --data-dir of a server that is not part of a cluster",
        data_dir.display()
    );
    ensure!(!data_dir.join(MOVED).exists(), "the streams of {} have moved to a cluster", data_dir.display());
    create_dir_synced(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    if dir.canonicalize()?.starts_with(data_dir.canonicalize()?) {
        _ = fs::remove_dir(&dir);
        bail!("a backup cannot be inside the data directory");
    }
    require_empty(&dir)?;
    // The catalog holds secrets.
    fs::set_permissions(&dir, Permissions::from_mode(0o700))?;

    let (copies, taken_at) = (dir.join(DATA), Timestamp::now());
    let take = || {
        create_dir_synced(&copies)?;
        let moment::Moment { files, directories } =
            moment::hold(&data_dir, &data_dir::private_catalog(&copies)?)?;
        let mut files = copy_all(files.into_iter().map(|(path, file)| (path, Ok(file))), &copies)?;
        files.push(describe(CATALOG.into(), &copies)?);
        anyhow::Ok(Manifest { version: VERSION, taken_at, files, directories })
    };
    let manifest = take().inspect_err(|_| _ = fs::remove_dir_all(&copies))?;

    let mut file = tempfile::NamedTempFile::new_in(&dir)?;
    file.write_all(&serde_json::to_vec_pretty(&manifest)?)?;
    file.as_file().sync_all()?;
    file.persist(dir.join(MANIFEST))?;
    sync_dir(&dir)?;
    Ok(writeln!(io::stdout(), "Backed up {} to {}", manifest.summary(), dir.display())?)
}

pub fn restore(Flags { dir, data_dir }: Flags) -> Result<()> {
    let manifest = Manifest::read(&dir)?;
    let _lock = data_dir::lock(&data_dir)?;
    require_empty(&data_dir).context("cannot restore over existing files")?;

    // The directory may be a mount point, so the copy is staged inside it and not renamed onto it.
    create_dir_synced(&data_dir.join(SCRATCH))?;
    let staging = tempfile::tempdir_in(data_dir.join(SCRATCH))?;
    let open = |Entry { path, .. }: &Entry| {
        (path.clone(), File::open(dir.join(DATA).join(path)).map(|file| file.take(u64::MAX)))
    };
    let copies = copy_all(manifest.files.iter().map(open), staging.path())?;
    if let Some((entry, _)) = manifest.files.iter().zip(&copies).find(|(entry, copy)| entry != copy) {
        bail!("the backup is damaged: {} has changed since it was taken", entry.path.display());
    }
    manifest.directories.iter().try_for_each(|path| create_dir_synced(&staging.path().join(path)))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(Catalog::revive_sqlite(&staging.path().join(CATALOG)))?;

    let mut names =
        fs::read_dir(&staging)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort_by_key(|name| name == CATALOG);
    for name in names {
        fs::rename(staging.path().join(&name), data_dir.join(name))?;
        sync_dir(&data_dir)?;
    }
    let (summary, taken_at) = (manifest.summary(), manifest.taken_at);
    eprintln!(
        "Tokens that were revoked and events that were erased after the backup are back. Revoke and erase them again."
    );
    Ok(writeln!(io::stdout(), "Restored {summary} to {}, as of {taken_at:.0}", data_dir.display())?)
}

impl Manifest {
    fn read(dir: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }
        let text = fs::read(dir.join(MANIFEST)).with_context(|| {
            format!("{} is not a finished backup: cannot read its {MANIFEST}", dir.display())
        })?;
        let damaged = || format!("the backup's {MANIFEST} is damaged");
        let Head { version } = serde_json::from_slice(&text).with_context(damaged)?;
        ensure!(version <= VERSION, "the backup was made by a newer Lancer: upgrade this one");
        let manifest: Self = serde_json::from_slice(&text).with_context(damaged)?;
        for path in manifest.files.iter().map(|entry| &entry.path).chain(&manifest.directories) {
            let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(stays_inside, "{}: {path:?} is outside the data directory", damaged());
        }
        ensure!(manifest.files.iter().any(|entry| entry.path == Path::new(CATALOG)), damaged());
        Ok(manifest)
    }

    fn summary(&self) -> String {
        let bytes = self.files.iter().map(|entry| entry.bytes).sum();
        format!("{} files of {}", self.files.len(), HumanBytes(bytes))
    }
}

/// Whether a top-level entry of a directory is not worth keeping.
fn is_incidental(name: &OsStr) -> bool {
    [LOCK, SCRATCH, "lost+found"].iter().any(|incidental| name == *incidental)
}

fn require_empty(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        ensure!(is_incidental(&name), "{} is not empty: it has {name:?}", dir.display());
    }
    Ok(())
}

/// Copies opened files durably to their relative paths under `to`, and describes the copies.
fn copy_all(
    files: impl ExactSizeIterator<Item = (PathBuf, io::Result<Take<File>>)>,
    to: &Path,
) -> Result<Vec<Entry>> {
    let progress = ProgressBar::new(files.len() as u64);
    let entries = progress.wrap_iter(files).map(|(path, file)| {
        let copied =
            file.and_then(|file| copy(file, &to.join(&path))).and_then(|()| describe(path.clone(), to));
        copied.with_context(|| format!("cannot copy {} to {}", path.display(), to.display()))
    });
    let entries: Vec<Entry> = entries.collect::<Result<_>>()?;
    let dirs: BTreeSet<_> = entries.iter().filter_map(|entry| entry.path.parent()).collect();
    dirs.into_iter().chain([Path::new("")]).try_for_each(|dir| sync_dir(&to.join(dir)))?;
    progress.finish_and_clear();
    Ok(entries)
}

/// Copies a file. The copy is writable, even if the backup was made read-only.
fn copy(mut from: Take<File>, to: &Path) -> io::Result<()> {
    create_dir_synced(to.parent().unwrap_or(to))?;
    let mode = from.get_ref().metadata()?.permissions().mode() & 0o777 | 0o200;
    io::copy(&mut from, &mut File::options().write(true).create_new(true).mode(mode).open(to)?).map(drop)
}

/// Syncs a copy, and hashes it.
fn describe(path: PathBuf, dir: &Path) -> io::Result<Entry> {
    let mut file = File::open(dir.join(&path))?;
    file.sync_all()?;
    let blake3 = blake3::Hasher::new().update_reader(&mut file)?.finalize().to_string();
    Ok(Entry { path, bytes: file.metadata()?.len(), blake3 })
}
