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

/// Locks the directory until the returned file is closed, or the process ends.
pub fn lock(data_dir: &Path) -> Result<File> {
    try_lock(data_dir).with_context(|| format!("cannot use {} as the data directory", data_dir.display()))
}

/// Returns the catalog's path. Specs may hold secrets, so a new catalog is created empty and readable only by this user.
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
    // The process id is only for the error message above, so a full disk need not stop the server.
    _ = file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()));
    Ok(file)
}
