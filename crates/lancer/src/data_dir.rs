//! The data directory: what is in it, and who holds it.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub const DEFAULT: &str = "lancer-data";
pub const CATALOG: &str = "catalog.db";
pub const LOCK: &str = "lock";
/// Marks a directory whose streams a cluster has taken over.
pub const MOVED: &str = "moved";
/// Emptied at each start.
pub const SCRATCH: &str = "tmp";

/// Holds the directory until the file is closed, which the system does however the process ends.
pub fn lock(data_dir: &Path) -> Result<File> {
    try_lock(data_dir).with_context(|| format!("cannot use {} as the data directory", data_dir.display()))
}

/// The path of the catalog, whose specs may hold secrets. A new one is made empty, for only this user to read.
pub fn private_catalog(data_dir: &Path) -> Result<PathBuf> {
    let path = data_dir.join(CATALOG);
    let created = File::options().create(true).append(true).mode(0o600).open(&path);
    created.with_context(|| format!("cannot open {}", path.display()))?;
    Ok(path)
}

fn try_lock(data_dir: &Path) -> Result<File> {
    lancer_tasks::create_dir_synced(data_dir)?;
    let path = data_dir.join(LOCK);
    let mut file = File::options().create(true).append(true).open(&path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("it is locked: another Lancer (process {}) is using it", fs::read_to_string(path)?.trim())
        }
        locked => locked?,
    }
    // The number is only for that message, so a full disk need not stop the server.
    _ = file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()));
    Ok(file)
}
