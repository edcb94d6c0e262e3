//! Decides whether a newly found file is new, or has been read before.
//!
//! A family is a live file and its rotated forms. A rotated file that is not open is one of three things: an unfinished
//! copy, which is left alone; the new location of bytes that were being read, which resumes from their position; or a
//! generation that was written and rotated unseen, which is read from its start.

use std::fs::{File, Metadata};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flate2::read::MultiGzDecoder;
use lancer_framing::Packing;
use rustix::process::{Resource, getrlimit};

use super::Tail;
use super::file::{Followed, Open};
use super::names::UNREAD_ENDINGS;
use super::position::{FileId, Head, Position, modified_ns, nanos, read_at};

/// Longer than any banner that a program writes at the start of each of its logs.
const LONG_LIKENESS_BYTES: u64 = 16 << 10;
const MAX_FILES: usize = 20_000;
/// A quarter of the file descriptor limit, up to this many, is reserved for spools and connections.
const MAX_RESERVED: u64 = 1024;

/// A path that is not known to be open.
pub(super) struct Candidate {
    pub(super) path: PathBuf,
    pub(super) family: PathBuf,
    pub(super) found_as: Option<PathBuf>,
    pub(super) input: usize,
    /// Whether a glob matches the path. Otherwise it is only in the same directory as a match.
    pub(super) is_named: bool,
    /// An excluded file may only resume from a known position.
    pub(super) is_excluded: bool,
    /// Whether the writer may have chosen the name, as with `worker.1.log`. If its bytes are new, it starts its own family.
    pub(super) may_be_live: bool,
    pub(super) metadata: Metadata,
}

impl Tail<'_> {
    pub(super) fn adopt(&mut self, candidate: Candidate) -> io::Result<Adopted> {
        let mut file = File::open(&candidate.path)?;
        let (metadata, is_rotated) = (file.metadata()?, candidate.path != candidate.family);
        let (id, is_packed) =
            (FileId::of(&metadata), Packing::of(&read_at(&file, 0, 4)?) == Some(Packing::Gzip));
        if id != FileId::of(&candidate.metadata) {
            return Ok(Adopted::NotYet);
        } else if let Some(never) = self.rule_out_by_name(&candidate, &metadata) {
            return Ok(never);
        }
        let mut own = None;
        for (at, followed) in
            self.files.iter_mut().enumerate().filter(|(_, followed)| followed.position.id == id)
        {
            let is_same_device = |open: &Open| {
                open.is_unpacked || open.file.metadata().is_ok_and(|open| open.dev() == metadata.dev())
            };
            if followed.open.as_ref().is_some_and(is_same_device)
                || (followed.position.is_done && followed.position.family == candidate.family)
            {
                followed.open.iter_mut().for_each(|open| open.is_rotated = is_rotated);
                followed.seen_at = Instant::now();
                return Ok(Adopted::Yes);
            } else if followed.open.is_none() && (is_packed || followed.position.holds_in(&file)?) {
                own = Some(at);
            }
        }
        let head = if is_packed { Head::read(MultiGzDecoder::new(&file), 0) } else { Head::read(&file, 0) };
        let is_unfinished = candidate.path.extension().is_some_and(|extension| extension == "gz")
            && (!is_packed || is_being_packed(&candidate, head.as_ref().ok()));
        if is_unfinished || (is_rotated && metadata.len() == 0 && own.is_none() && !candidate.is_named) {
            return Ok(Adopted::NotYet);
        }
        let head = head?;
        if own.is_none() && !is_rotated && !is_packed {
            own = self.replaced_by(&file, &metadata, &candidate.family)?;
        }
        let is_old = candidate.is_excluded || (!candidate.is_named && modified_ns(&metadata) < self.since_ns);
        let mut homeless = Vec::new();
        if own.is_none() && is_rotated {
            // Checking whether a compressed file is a copy costs too much, so its original is given time to be truncated.
            let is_recent = metadata.modified()?.elapsed().is_ok_and(|age| age < TRUNCATION_PATIENCE);
            let starts_alike =
                |(position, open): (&Position, &Open)| !open.is_unpacked && position.head.agrees_with(&head);
            let is_copy = if is_packed {
                is_recent && self.open_in(&candidate.family).any(starts_alike)
            } else {
                self.is_copy(&file, &head, &candidate.family)?
            };
            if is_copy || !self.is_settled(&candidate.family, &head)? {
                return Ok(Adopted::NotYet);
            }
            homeless = self.homeless(&candidate.family, &head, is_packed);
            if homeless.is_empty() && is_old {
                return Ok(Adopted::Never(None));
            }
        }

        leave_reserve(&file)?;
        if is_packed {
            // A gzip file ends with its uncompressed length, so a file that was read to its end need not be unpacked.
            let length = read_at(&file, metadata.len().saturating_sub(4), 4)?;
            let is_whole = |position: &Position| {
                length == (position.copy_size.unwrap_or(position.offset) as u32).to_le_bytes()
            };
            if let Some(at) = homeless.iter().find(|at| is_whole(&self.files[**at].position)) {
                return Ok(self.move_to(*at, id, None));
            } else if self.files.iter().flat_map(|followed| &followed.open).any(|open| open.is_unpacked) {
                // One at a time, so that a year of archives does not fill the disk.
                return Ok(Adopted::NotYet);
            }
            homeless.retain(|at| !self.files[*at].position.is_done);
            let mut unpacked = tempfile::tempfile_in(&self.scratch_dir)?;
            match file.rewind().and_then(|()| io::copy(&mut MultiGzDecoder::new(&file), &mut unpacked)) {
                Err(error) if error.raw_os_error().is_none() => {
                    return Ok(Adopted::Never(Some(format!(
                        "it is a truncated or damaged gzip file: {error}"
                    ))));
                }
                copied => file = copied.map(|_| unpacked)?,
            }
        }
        for at in &homeless {
            own = if own.is_none() && self.files[*at].position.holds_in(&file)? { Some(*at) } else { own };
        }
        // Lines that came between a copy and its truncation may have been read, and are not in the copy.
        let size = file.metadata()?.len();
        let is_short_of = |position: &Position| {
            size < position.offset && modified_ns(&metadata) <= position.modified_ns + COPY_NS
        };
        let open = Open::new(file, candidate.input, is_rotated && !candidate.may_be_live, is_packed);
        Ok(match (own, homeless.into_iter().find(|at| is_short_of(&self.files[*at].position))) {
            (Some(at), _) => self.move_to(at, id, Some(open)),
            (None, Some(at)) => {
                self.files[at].position.copy_size = Some(size);
                self.move_to(at, id, None)
            }
            _ if is_old => Adopted::Never(None),
            _ if self.files.len() >= MAX_FILES => {
                return Err(io::Error::other(format!("the limit is {MAX_FILES} files for a stream")));
            }
            _ => {
                let position = Position {
                    family: if candidate.may_be_live { candidate.path } else { candidate.family },
                    found_as: candidate.found_as,
                    id,
                    offset: head.at,
                    head,
                    modified_ns: modified_ns(&metadata),
                    size,
                    ..Position::default()
                };
                self.files.push(Followed {
                    key: fastrand::u64(..),
                    position,
                    open: Some(open),
                    seen_at: Instant::now(),
                });
                self.unsaved.insert(self.files.len() - 1);
                Adopted::Yes
            }
        })
    }

    /// Finds the position of the file that a live file replaced with a copy, as `sed -i`, editors and `rsync` do.
    ///
    /// A copy is created before its original is deleted, and holds all its bytes. A log that is deleted and restarted with
    /// the same lines is created afterwards. If the deletion was not seen, only a long match identifies a copy.
    fn replaced_by(&self, file: &File, metadata: &Metadata, family: &Path) -> io::Result<Option<usize>> {
        for (at, Followed { open, position, .. }) in self.files.iter().enumerate() {
            if position.family != family || position.is_done || position.head.bytes.is_empty() {
                continue;
            }
            let is_copy = match open.as_ref().filter(|open| open.is_deleted()) {
                Some(open) => {
                    let old = open.file.metadata()?;
                    let deleted_ns = old.ctime() as u64 * 1_000_000_000 + old.ctime_nsec() as u64;
                    let (end_at, end_len) = (old.len().saturating_sub(1024), old.len().min(1024) as usize);
                    metadata.created().map_or(modified_ns(metadata), nanos) <= deleted_ns
                        && read_at(&open.file, end_at, end_len)? == read_at(file, end_at, end_len)?
                }
                None => open.is_none() && position.offset - position.head.at >= LONG_LIKENESS_BYTES,
            };
            if is_copy && position.holds_in(file)? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    /// `Some` if a file's name alone shows that it cannot be read.
    fn rule_out_by_name(&self, candidate: &Candidate, metadata: &Metadata) -> Option<Adopted> {
        if candidate.family.to_str().is_none()
            || candidate.found_as.iter().any(|path| path.to_str().is_none())
        {
            return Some(Adopted::Never(Some("its name is not UTF-8".into())));
        }
        if !candidate.path.extension().is_some_and(|end| UNREAD_ENDINGS.iter().any(|unread| end == *unread)) {
            return None;
        }
        let has_unread = candidate.is_named || self.unwatched_ns.contains(&modified_ns(metadata));
        Some(Adopted::Never(has_unread.then(|| {
            "it has lines that were never sent, and the agent can decompress only gzip; decompress it in the same directory".into()
        })))
    }

    /// Returns the family's positions that have no open file and may match this head, the furthest first.
    fn homeless(&self, family: &Path, head: &Head, is_packed: bool) -> Vec<usize> {
        let is_homeless = |Followed { open, position, .. }: &Followed| {
            open.is_none()
                && (!position.is_done || (is_packed && position.copy_size.is_some()))
                && position.family == family
                && position.head.agrees_with(head)
        };
        let mut homeless: Vec<_> = (0..self.files.len()).filter(|at| is_homeless(&self.files[*at])).collect();
        homeless.sort_by_key(|at| std::cmp::Reverse(self.files[*at].position.offset));
        homeless
    }

    /// Moves a position to the file that now holds its bytes. If `open` is `None`, nothing is left to read there.
    fn move_to(&mut self, at: usize, id: FileId, open: Option<Open>) -> Adopted {
        let followed = &mut self.files[at];
        if followed.position.id != id {
            self.unsaved.insert(at);
        }
        (followed.position.id, followed.position.is_done, followed.open, followed.seen_at) =
            (id, open.is_none(), open, Instant::now());
        Adopted::Yes
    }

    fn open_in<'a>(&'a self, family: &'a Path) -> impl Iterator<Item = (&'a Position, &'a Open)> {
        self.files
            .iter()
            .filter(move |followed| followed.position.family == family)
            .filter_map(|followed| Some((&followed.position, followed.open.as_ref()?)))
    }

    /// Whether a file starts and ends with the same bytes as an open file of its family, up to the same length.
    fn is_copy(&self, file: &File, head: &Head, family: &Path) -> io::Result<bool> {
        let size = file.metadata()?.len();
        let (end_at, end_len) = (size.saturating_sub(1024), size.min(1024) as usize);
        for (_, open) in self.open_in(family) {
            if read_at(&open.file, head.at, head.bytes.len())? == head.bytes
                && read_at(&open.file, end_at, end_len)? == read_at(file, end_at, end_len)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns false while a file with this head may be a copy of an open file of its family that has been truncated or
    /// deleted but not yet closed.
    fn is_settled(&self, family: &Path, head: &Head) -> io::Result<bool> {
        self.open_in(family).try_fold(true, |is_settled, (position, open)| {
            let is_its_copy =
                open.is_deleted() && read_at(&open.file, head.at, head.bytes.len())? == head.bytes;
            Ok(is_settled && !is_its_copy && position.holds_in(&open.file)?)
        })
    }
}

/// Fails if keeping a file open could leave the agent unable to send. A new descriptor has the lowest free number.
fn leave_reserve(file: &File) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserved = MAX_RESERVED.min(limit / 4);
    if (file.as_raw_fd() as u64) < limit - reserved {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "the limit is {limit} open files, of which {reserved} are kept for sending; raise the hard limit"
    )))
}

/// Whether gzip is still writing a file. Its source exists until gzip ends, but a new file may have taken that name since.
fn is_being_packed(packed: &Candidate, head: Option<&Head>) -> bool {
    let Ok(plain) = File::open(packed.path.with_extension("")) else { return false };
    let births = plain.metadata().and_then(|plain| plain.created()).ok().zip(packed.metadata.created().ok());
    let starts_alike = |head: &Head| Head::read(&plain, 0).is_ok_and(|own| own.agrees_with(head));
    births.is_none_or(|(plain, packed)| plain <= packed) && head.is_none_or(starts_alike)
}

const TRUNCATION_PATIENCE: Duration = Duration::from_secs(60);
/// How long after the last line was read a copy that lacks the line may have been finished.
const COPY_NS: u64 = 2_000_000_000;

#[derive(Clone)]
pub(super) enum Adopted {
    Yes,
    NotYet,
    /// The file is skipped while it has this size, perhaps with a reason to report.
    Never(Option<String>),
}
