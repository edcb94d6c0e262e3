//! Finds the files of a stream: those that its globs name, and their rotated forms.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Tail;
use super::adopt::{Adopted, Candidate};
use super::file::Followed;
use super::names::{unpacked, unrotated};
use super::position::{FileId, Position, modified_ns};

impl Tail<'_> {
    /// Opens new and rediscovered files. Returns the problems, by subject.
    pub(super) fn scan(&mut self) -> BTreeMap<String, String> {
        let mut problems = BTreeMap::new();
        let mut candidates = self.list(&mut problems);
        // Live files first, so that their copies are recognised as copies.
        candidates
            .sort_by_key(|candidate| (candidate.path != candidate.family, modified_ns(&candidate.metadata)));
        let (passed_over, mut unopened) =
            (std::mem::take(&mut self.passed_over), std::mem::take(&mut self.unopened));
        for candidate in candidates {
            let family = candidate.family.clone();
            unopened.remove(&FileId::of(&candidate.metadata));
            let (path, state) = (
                candidate.path.display().to_string(),
                (FileId::of(&candidate.metadata), candidate.metadata.len()),
            );
            let outcome = passed_over.get(&state).cloned().map_or_else(|| self.adopt(candidate), Ok);
            match outcome {
                Ok(Adopted::Yes | Adopted::NotYet) => {}
                Ok(Adopted::Never(problem)) => {
                    problems.extend(
                        problem
                            .clone()
                            .map(|problem| (path.clone(), format!("cannot read {path}: {problem}"))),
                    );
                    self.passed_over.insert(state, Adopted::Never(problem));
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    problems.insert(path.clone(), format!("cannot read {path}: {error}"));
                    // A file that has a position has its loss counted through that position.
                    if self.files.iter().all(|followed| followed.position.id != state.0) {
                        self.unopened.insert(state.0, (family, state.1));
                    }
                }
            }
        }
        for (path, bytes) in unopened.into_values().filter(|(_, bytes)| *bytes > 0) {
            self.count_lost(&path, bytes, &[]);
        }
        problems
    }

    /// The files that globs name, each with its input and the link that led to it.
    fn named(&self, problems: &mut BTreeMap<String, String>) -> HashMap<PathBuf, (usize, Option<PathBuf>)> {
        let mut named = HashMap::new();
        for (input, found) in self
            .inputs
            .iter()
            .enumerate()
            .flat_map(|(input, files)| files.find().map(move |found| (input, found)))
        {
            match found {
                // A symlink's target is rotated in its own directory.
                Ok(path) => match path.is_symlink().then(|| fs::canonicalize(&path).ok()).flatten() {
                    Some(real) => _ = named.entry(real).or_insert((input, Some(path))),
                    None => _ = named.entry(path).or_insert((input, None)),
                },
                Err((dir, error)) => {
                    _ = problems
                        .insert(dir.display().to_string(), format!("cannot list {}: {error}", dir.display()))
                }
            }
        }
        named
    }

    fn list(&mut self, problems: &mut BTreeMap<String, String>) -> Vec<Candidate> {
        let named = self.named(problems);
        let input_of = |position: &Position| self.inputs.iter().position(|files| position.is_named_by(files));
        let mut families: HashMap<&Path, _> =
            named.iter().map(|(path, (input, link))| (path.as_path(), (*input, link.as_ref()))).collect();
        for position in self
            .files
            .iter()
            .map(|followed| &followed.position)
            .filter(|position| !named.contains_key(&position.family))
        {
            families.extend(
                input_of(position)
                    .map(|input| (position.family.as_path(), (input, position.found_as.as_ref()))),
            );
        }
        let by_inode: HashMap<_, _> = self
            .files
            .iter()
            .filter(|followed| !followed.position.is_done)
            .map(|followed| ((followed.position.id.inode, followed.position.family.parent()), followed))
            .collect();

        let followed: HashSet<_> =
            self.files.iter().map(|followed| followed.position.family.as_path()).collect();
        let (mut candidates, mut live) = (Vec::new(), HashSet::new());
        for dir in families.keys().filter_map(|path| path.parent()).collect::<BTreeSet<_>>() {
            // A directory may let its files be read and not be listed.
            let listed = fs::read_dir(dir)
                .map(|entries| entries.flatten().map(|entry| (entry.path(), entry.ino())).collect());
            let entries: Vec<_> = listed.unwrap_or_else(|_| {
                named.keys().filter(|path| path.parent() == Some(dir)).map(|path| (path.clone(), 0)).collect()
            });
            for (path, inode) in entries {
                let (is_named, known) = (named.contains_key(&path), by_inode.get(&(inode, Some(dir))));
                if let Some(followed) =
                    known.filter(|followed| followed.open.as_ref().is_some_and(|open| !open.is_unpacked))
                {
                    live.extend((path == followed.position.family).then_some(followed.key));
                    continue;
                }
                if !is_named && self.inputs.iter().any(|files| files.matches(&path)) {
                    // The entry is a link, or appeared after the globs were expanded.
                    continue;
                }
                let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
                // A file that has been read under a dated name may since have been compressed.
                let before_packing = Some(dir.join(unpacked(name)))
                    .filter(|plain| *plain != path && followed.contains(plain.as_path()));
                let mut bases =
                    unrotated(name).into_iter().map(|(base, is_certain)| (dir.join(base), is_certain));
                let base = before_packing.map(|plain| (plain, true)).or_else(|| {
                    bases.find(|(base, is_certain)| {
                        families.contains_key(base.as_path()) || (is_named && *is_certain)
                    })
                });
                let may_be_live = is_named
                    && unpacked(name) == name
                    && base.as_ref().is_some_and(|(_, is_certain)| !is_certain);
                let family = base.map(|(base, _)| base).or_else(|| is_named.then(|| path.clone()));
                let Some(family) = family.or_else(|| Some(known?.position.family.clone())) else { continue };
                let Some((input, link)) = families.get(family.as_path()).or(families.get(path.as_path()))
                else {
                    continue;
                };
                let is_excluded = self.inputs[*input].excludes(&path);
                let found_as = link.cloned().or_else(|| (is_named && path != family).then(|| path.clone()));
                match fs::metadata(&path) {
                    Ok(metadata) if metadata.is_file() => candidates.push(Candidate {
                        path,
                        family,
                        found_as,
                        input: *input,
                        is_named,
                        is_excluded,
                        may_be_live,
                        metadata,
                    }),
                    Err(error) if error.kind() != io::ErrorKind::NotFound => {
                        _ = problems.insert(
                            path.display().to_string(),
                            format!("cannot read {}: {error}", path.display()),
                        )
                    }
                    _ => {}
                }
            }
        }
        self.files.iter_mut().for_each(|Followed { key, open, .. }| {
            open.iter_mut().for_each(|open| open.is_rotated = !live.contains(key))
        });
        candidates
    }
}
