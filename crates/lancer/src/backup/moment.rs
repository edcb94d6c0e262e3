//! Takes a consistent snapshot of a data directory, whether its server is running or not.
//!
//! A server renames or deletes a file only after a catalog commit allows it. While the catalog is frozen, the files therefore
//! soon stop changing, except that the buffer grows. What is then open here is what a crash at that moment would have
//! left, and a server recovers from that. An open file stays readable after the server has deleted it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Take};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use lancer_catalog::Freeze;
use walkdir::{DirEntry, WalkDir};

use crate::data_dir::CATALOG;

/// The server's commits wait while the files are listed, so a backup fails if files are still changing after this long.
const PATIENCE: Duration = Duration::from_secs(10);

/// Open files by relative path, each with its inode.
type Held = BTreeMap<PathBuf, (u64, File)>;

/// A snapshot of a data directory without its catalog, by relative paths.
pub(super) struct Moment {
    /// The open files, each limited to its length at the snapshot.
    pub(super) files: BTreeMap<PathBuf, Take<File>>,
    /// The directories that contain no file. A sink treats a missing directory as an unmounted disk.
    pub(super) directories: BTreeSet<PathBuf>,
}

/// Copies the catalog into the empty file `catalog_copy`, and returns a snapshot of everything else at that moment.
pub(super) fn hold(data_dir: &Path, catalog_copy: &Path) -> Result<Moment> {
    crate::serve::raise_file_limit();
    let (runtime, mut held) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, Held::new());
    let mut directories = BTreeSet::new();
    let mut list = |held: &mut Held| catch_up(data_dir, held, &mut directories);
    // Most files are opened here, while the server still commits.
    list(&mut held)?;
    let freeze =
        runtime.block_on(Freeze::take(&data_dir.join(CATALOG))).context("cannot lock the catalog")?;
    let (frozen, mut was_still) = (Instant::now(), false);
    loop {
        // A listing can miss a file that is renamed or added meanwhile, so the next one has to confirm it.
        match list(&mut held)? {
            Changes { other: None, segments } if was_still => {
                break segments.iter().for_each(|unconfirmed| _ = held.remove(unconfirmed));
            }
            Changes { other: Some(path), .. } if frozen.elapsed() > PATIENCE => {
                bail!("{} keeps changing; is another program writing there?", data_dir.join(path).display())
            }
            Changes { other, .. } => was_still = other.is_none(),
        }
    }
    let cut = |(path, (_, file)): (_, (_, File))| {
        Ok((path, file.metadata().map(|known| known.len()).map(|len| file.take(len))?))
    };
    held.keys().flat_map(|path| path.ancestors()).for_each(|parent| _ = directories.remove(parent));
    let files = held.into_iter().map(cut).collect::<io::Result<_>>()?;
    runtime.block_on(freeze.copy_to(catalog_copy)).context("cannot copy the catalog")?;
    Ok(Moment { files, directories })
}

/// How a listing differs from the one before it.
#[derive(Default)]
struct Changes {
    /// New segments at the ends of the buffer's logs.
    segments: Vec<PathBuf>,
    /// Any other file that was added or removed.
    other: Option<PathBuf>,
}

/// Whether a file is a segment that comes after all of its log's segments in `earlier`.
fn is_appended(path: &Path, earlier: &Held) -> bool {
    let is_segment =
        |path: &Path| path.starts_with("buffer") && path.extension().is_some_and(|end| end == "seg");
    let mut later = earlier.range(path.to_owned()..).take_while(|(other, _)| other.parent() == path.parent());
    is_segment(path) && !later.any(|(other, _)| is_segment(other))
}

/// Updates `held` to the files that exist now. Follows links, as the buffer or the warehouse may be on another disk.
fn catch_up(data_dir: &Path, held: &mut Held, directories: &mut BTreeSet<PathBuf>) -> Result<Changes> {
    directories.clear();
    let is_wanted = |entry: &DirEntry| {
        let (name, is_on_top) = (entry.file_name(), entry.depth() == 1);
        !(is_on_top
            && (super::is_incidental(name)
                || name == "scratch"
                || name.to_string_lossy().starts_with(CATALOG)))
    };
    let (mut earlier, mut changes) = (std::mem::take(held), Changes::default());
    for entry in
        WalkDir::new(data_dir).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted)
    {
        let whole =
            entry.as_ref().map_or_else(|error| error.path(), |entry| Some(entry.path())).map(Path::to_owned);
        let opened = entry.map_err(io::Error::from).and_then(|entry| {
            let (path, found) =
                (entry.path().strip_prefix(data_dir).map_err(io::Error::other)?, entry.metadata()?);
            directories.extend((found.is_dir() && entry.depth() > 0).then(|| path.to_owned()));
            let known = earlier.remove(path).filter(|(inode, _)| *inode == found.ino());
            match found.is_file() && known.is_none() {
                true if is_appended(path, &earlier) => changes.segments.push(path.to_owned()),
                true => changes.other = Some(path.to_owned()),
                false => {}
            }
            let open = || File::open(entry.path()).and_then(|file| Ok((file.metadata()?.ino(), file)));
            let file = found.is_file().then(|| known.map_or_else(open, Ok)).transpose()?;
            Ok(file.map(|file| (path.to_owned(), file)))
        });
        match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if let Some(link) = whole.as_ref().filter(|path| path.is_symlink()) {
                    bail!(
                        "the symlink {} is broken; mount the disk that it points to, or delete the link",
                        link.display()
                    );
                }
                changes.other = whole.or(changes.other);
            }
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
    changes.other = changes.other.or(earlier.into_keys().next());
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_segment_at_the_end_of_its_log_is_no_change_and_a_dead_link_is_named() {
        let (dir, mut held) = (tempfile::tempdir().unwrap(), Held::new());
        fs::create_dir_all(dir.path().join("buffer/s/0")).unwrap();
        let mut after = |name: &str| {
            fs::write(dir.path().join(name), "").unwrap();
            catch_up(dir.path(), &mut held, &mut BTreeSet::new()).map(|changes| changes.other.is_some())
        };
        let names = ["buffer/s/0/1.seg", "buffer/s/0/3.seg", "buffer/s/0/2.seg", "buffer/s/stream.json"];
        assert_eq!(names.map(|name| after(name).unwrap()), [false, false, true, true]);
        std::os::unix::fs::symlink("/nowhere", dir.path().join("lake")).unwrap();
        assert!(after("a").unwrap_err().to_string().contains("lake is broken"));
    }
}
