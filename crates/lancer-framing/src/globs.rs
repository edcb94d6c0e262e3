//! The paths that a glob names. The `glob` crate's own walk skips a name that is not UTF-8, or panics beside it.

use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

/// As a shell matches: a wildcard stands for no `/`, and for no `.` at the start of a name.
pub const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// A path that a glob names, or a directory that cannot be listed.
pub type Found = Result<PathBuf, (PathBuf, io::Error)>;

/// Returns all current matches, in order. The paths are relative if the glob is.
pub fn find(glob: &Pattern) -> Vec<Found> {
    let mut parts: Vec<&str> = glob.as_str().split('/').filter(|part| !part.is_empty()).collect();
    if parts.last() == Some(&"**") {
        parts.push("*");
    }
    let mut found = Vec::new();
    walk(Path::new(if glob.as_str().starts_with('/') { "/" } else { "" }), &parts, &mut found);
    // `**` has already visited each directory, and a trailing `/` matches only directories.
    found.retain(|found| match found {
        Ok(path) if glob.as_str().ends_with('/') => path.is_dir(),
        Ok(path) if glob.as_str().ends_with("**") => !path.is_dir(),
        _ => true,
    });
    found
}

/// Follows the rest of a glob from a path.
fn walk(path: &Path, parts: &[&str], found: &mut Vec<Found>) {
    let Some((&part, rest)) = parts.split_first() else { return found.push(Ok(path.to_owned())) };
    let dir = or_here(path);
    if !part.contains(['*', '?', '[']) {
        let next = path.join(part);
        if next.symlink_metadata().is_ok() {
            walk(&next, rest, found);
        }
        return;
    } else if !dir.is_dir() {
        return;
    }
    let listed = fs::read_dir(dir).and_then(|entries| entries.collect::<io::Result<Vec<DirEntry>>>());
    let mut entries = match listed {
        Ok(entries) => entries,
        Err(error) => return found.push(Err((dir.to_owned(), error))),
    };
    entries.sort_by_cached_key(DirEntry::file_name);
    let is_any_depth = part == "**";
    if is_any_depth {
        walk(path, rest, found);
    }
    let Ok(pattern) = Pattern::new(if is_any_depth { "*" } else { part }) else { return };
    for entry in entries {
        let next = path.join(entry.file_name());
        let is_passed =
            is_any_depth && (entry.file_type().is_ok_and(|kind| kind.is_file()) || is_loop(&next));
        if !is_passed && pattern.matches_with(&entry.file_name().to_string_lossy(), MATCHING) {
            walk(&next, if is_any_depth { parts } else { rest }, found);
        }
    }
}

fn or_here(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

/// Whether links have led a path back to a directory that it has been through.
fn is_loop(path: &Path) -> bool {
    let identity = |path: &Path| or_here(path).metadata().ok().map(|facts| (facts.dev(), facts.ino()));
    identity(path).is_some_and(|own| path.ancestors().skip(1).any(|above| identity(above) == Some(own)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_glob_gives_relative_paths() {
        for (glob, path) in
            [("Cargo.t*", "Cargo.toml"), ("*/glob?.rs", "src/globs.rs"), ("./s*", "./src"), ("*/", "src")]
        {
            assert_eq!(
                Vec::from_iter(find(&Pattern::new(glob).unwrap()).into_iter().flatten()),
                [Path::new(path)]
            );
        }
    }
}
