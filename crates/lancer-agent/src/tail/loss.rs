//! Keeping files that would be lost while the spool is full, and counting the events that are lost anyway.
//!
//! An open file can be read even after rotation has deleted it. So while events wait for room, new files are still
//! opened. An open file's disk space is not freed, so free space limits how many are kept.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use super::file::{Followed, Open};
use super::names::unrotated;
use super::{REMEMBERED_FOR, Tail};

/// A file that has vanished counts as lost after this long, in case it turns up: compressed, or mounted again.
const MISSED_AFTER: Duration = Duration::from_secs(10);
/// Deleted files are kept open while their disk has this many times their size free.
const FREE_FACTOR: u64 = 4;
/// The event size that is assumed before any event has been read.
const USUAL_EVENT_BYTES: u64 = 200;

impl Tail<'_> {
    /// Checks open files and opens new ones: the work that cannot wait for room in the spool.
    pub(super) fn hold_files(&mut self) {
        for at in 0..self.files.len() {
            let Followed { open: Some(open), position, .. } = &mut self.files[at] else { continue };
            let look = open.extend_head(position).and_then(|()| open.file.metadata());
            match look.and_then(|metadata| Ok((metadata.len(), position.holds_in(&open.file)?))) {
                Ok((size, true)) if size == position.size => {}
                Ok((size, true)) => {
                    position.size = size;
                    self.unsaved.insert(at);
                }
                // It has been truncated, and a copy may have its bytes.
                Ok((_, false)) => self.let_go(at),
                Err(_) => {}
            }
        }
        let mut problems = self.look_for_files();
        if self.free_disk() > 0 {
            let problem =
                "deleted files are kept open, because their events wait for the spool or the rate limit";
            problems.insert("held".into(), problem.into());
        }
        if let Err(error) = self.write_held() {
            problems.insert(
                "unnoted".into(),
                format!("cannot save the list of files that wait for the spool: {error}"),
            );
        }
        self.feed.outlet.set_problems(problems);
        self.measure();
    }

    fn let_go(&mut self, at: usize) {
        (self.files[at].open, self.files[at].seen_at) = (None, Instant::now());
        self.unsaved.insert(at);
    }

    /// Closes the newest deleted files, if their disk is too full. Returns how many are still held.
    fn free_disk(&mut self) -> usize {
        let (mut held, mut bytes) = (0, 0);
        for at in 0..self.files.len() {
            let Followed { open: Some(open), position, .. } = &self.files[at] else { continue };
            if open.is_deleted() && position.size > position.offset {
                if (bytes + position.size) * FREE_FACTOR <= free_bytes(open) {
                    (held, bytes) = (held + 1, bytes + position.size);
                } else {
                    self.let_go(at);
                }
            }
        }
        held
    }

    /// Counts as lost the unread bytes of each vanished file, unless a listing or read error may be hiding the file.
    pub(super) fn count_vanished(&mut self, problems: &BTreeMap<String, String>) {
        let is_unpacking = self.files.iter().flat_map(|followed| &followed.open).any(|open| open.is_unpacked);
        for at in 0..self.files.len() {
            let Followed { open, position, seen_at, .. } = &self.files[at];
            let may_hide = |about: &String| {
                let about = Path::new(about);
                let bases = unrotated(&about.file_name().unwrap_or_default().to_string_lossy());
                position.family.starts_with(about)
                    || bases.iter().any(|(base, _)| about.with_file_name(base) == position.family)
            };
            let is_gone =
                open.is_none() && !position.is_done && !is_unpacking && seen_at.elapsed() > MISSED_AFTER;
            if is_gone
                && position.size > position.offset
                && (seen_at.elapsed() > REMEMBERED_FOR / 2 || !problems.keys().any(may_hide))
                && self.inputs.iter().any(|files| position.is_named_by(files))
            {
                self.count_lost(&position.family, position.size - position.offset, &position.head.bytes);
                self.files[at].position.size = self.files[at].position.offset;
                self.unsaved.insert(at);
            }
        }
    }

    /// Estimates the events in some bytes of a file: from those that have been read, or else from the lines of its head.
    pub(super) fn count_lost(&self, path: &Path, bytes: u64, head: &[u8]) {
        let lines = memchr::memchr_iter(b'\n', head);
        let of_head = lines.enumerate().last().map(|(count, end)| [count as u64 + 1, end as u64 + 1]);
        let [events, of_bytes] =
            Some(self.read).filter(|[events, _]| *events > 0).or(of_head).unwrap_or([1, USUAL_EVENT_BYTES]);
        let lost = (bytes as f64 * events as f64 / of_bytes.max(1) as f64).round().max(1.0) as u64;
        self.feed.outlet.count_lost(lost);
        self.feed.outlet.say(&format!(
            "a file once at {} has been deleted or truncated with at least {bytes} bytes unread; about {lost} events count as missing",
            path.display()
        ));
    }
}

fn free_bytes(open: &Open) -> u64 {
    rustix::fs::fstatvfs(&open.file).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
