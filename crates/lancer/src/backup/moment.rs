//! Holds a data directory as it is at one moment, whether its server is running or not.
//!
//! A server renames or deletes a file only after a commit has said so. While the catalog is frozen, the files therefore
//! soon stop changing, except that the buffer grows. What is then open here is what a crash at that moment would have
//! left, and a server recovers from that. An open file stays readable after the server has deleted it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Take};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use lancer_catalog::Freeze;
use walkdir::{DirEntry, WalkDir};

use crate::data_dir::CATALOG;

const MAX_LISTINGS: usize = 100;

/// By relative path, each with its inode.
type Held = BTreeMap<PathBuf, (u64, File)>;

/// A data directory but for its catalog, by relative paths.
pub(super) struct Moment {
    /// Each is cut to the length that it had.
    pub(super) files: BTreeMap<PathBuf, Take<File>>,
    /// Those with no file in them. A sink takes a missing one for a disk that is not mounted.
    pub(super) directories: BTreeSet<PathBuf>,
}

/// Copies the catalog into the empty file `catalog_copy`, and returns all else as it was at that moment.
pub(super) fn hold(data_dir: &Path, catalog_copy: &Path) -> Result<Moment> {
    crate::serve::raise_file_limit();
    let (runtime, mut held) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, Held::new());
    let mut directories = BTreeSet::new();
    let mut has_changed = |held: &mut Held| catch_up(data_dir, held, &mut directories);
    // Most files are opened here, while the server still commits.
    has_changed(&mut held)?;
    let freeze =
        runtime.block_on(Freeze::take(&data_dir.join(CATALOG))).context("cannot lock the catalog")?;
    for _ in 0..MAX_LISTINGS {
        // A listing can miss a file that is renamed meanwhile, but not twice in a row without a trace.
        if !has_changed(&mut held)? && !has_changed(&mut held)? {
            let cut = |(path, (_, file)): (_, (_, File))| {
                Ok((path, file.metadata().map(|known| known.len()).map(|len| file.take(len))?))
            };
            held.keys().flat_map(|path| path.ancestors()).for_each(|parent| _ = directories.remove(parent));
            let files = held.into_iter().map(cut).collect::<io::Result<_>>()?;
            runtime.block_on(freeze.copy_to(catalog_copy)).context("cannot copy the catalog")?;
            return Ok(Moment { files, directories });
        }
    }
    bail!("the files in {} keep changing; is another program writing there?", data_dir.display())
}

/// Makes `held` the files that are there now, and returns whether that has changed it. Links are followed, as the buffer
/// or the warehouse may have been moved to another disk.
fn catch_up(data_dir: &Path, held: &mut Held, directories: &mut BTreeSet<PathBuf>) -> Result<bool> {
    directories.clear();
    let is_wanted = |entry: &DirEntry| {
        let (name, is_on_top) = (entry.file_name(), entry.depth() == 1);
        !(is_on_top
            && (super::is_incidental(name)
                || name == "scratch"
                || name.to_string_lossy().starts_with(CATALOG)))
    };
    let (mut earlier, mut has_changed) = (std::mem::take(held), false);
    for entry in
        WalkDir::new(data_dir).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted)
    {
        let opened = entry.map_err(io::Error::from).and_then(|entry| {
            let (path, found) =
                (entry.path().strip_prefix(data_dir).map_err(io::Error::other)?, entry.metadata()?);
            directories.extend((found.is_dir() && entry.depth() > 0).then(|| path.to_owned()));
            let known = earlier.remove(path).filter(|(inode, _)| *inode == found.ino());
            has_changed |= found.is_file() && known.is_none();
            let open = || File::open(entry.path()).and_then(|file| Ok((file.metadata()?.ino(), file)));
            let file = found.is_file().then(|| known.map_or_else(open, Ok)).transpose()?;
            Ok(file.map(|file| (path.to_owned(), file)))
        });
        match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => has_changed = true,
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) => {
                bail!(
                    "a backup opens every file at once, and there are over {}; raise `ulimit -n`",
                    held.len()
                )
            }
            opened => held
                .extend(opened.with_context(|| format!("cannot read the files in {}", data_dir.display()))?),
        }
    }
    Ok(has_changed || !earlier.is_empty())
}
