//! Follows the files of one stream, on a thread of its own.
//!
//! It polls: every file once a second, and those that are being written more often. That works the same
//! on every file system, and no notification can be missed.

mod adopt;
mod file;
mod handover;
mod held;
mod kind;
mod loss;
mod names;
mod position;
mod scan;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use file::{Followed, Gathered, Look};
use lancer_client::{BatchBuilder, Note};
use lancer_framing::Decoding;
use lancer_tasks::pause;
use lancer_wire::{FORMAT_LABEL, PREFIX_LABEL};
pub use names::{Files, Layout};
use position::FileId;
use tokio::runtime::Handle;

use crate::kubernetes::Container;
use crate::lock;
use crate::outlet::Feed;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Scans for new files are spaced by this many times their own duration, up to [`MAX_SCAN_INTERVAL`].
const SCAN_SHARE: u32 = 500;
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(5);
/// While the spool is full, new files are looked for this often, if that takes at most a tenth of the time.
const HOLD_INTERVAL: Duration = Duration::from_millis(200);
const MAX_LABEL_BYTES: usize = 255;
/// A file that has changed within [`BUSY_FOR`] is looked at this often.
const BUSY_INTERVAL: Duration = Duration::from_millis(50);
const BUSY_FOR: Duration = Duration::from_secs(2);
/// A file that has vanished is remembered for this long, in case it turns up: compressed, or mounted again.
const REMEMBERED_FOR: Duration = Duration::from_secs(86_400);
/// The key of the note that says when a stream's files were first looked for.
const SINCE_KEY: &[u8] = b"since";

struct Tail<'a> {
    inputs: Vec<Files>,
    feed: &'a Feed,
    scratch_dir: PathBuf,
    files: Vec<Followed>,
    /// The indexes in `files` of the files whose positions have changed without an event, and are not saved yet.
    unsaved: BTreeSet<usize>,
    /// The contents of the [`held`] positions file, while it exists.
    held: Option<Vec<u8>>,
    /// Files that are not to be read, by their ids and sizes.
    passed_over: HashMap<(FileId, u64), adopt::Adopted>,
    /// Rotated files last modified before this are skipped, unless a glob names them.
    since_ns: u64,
    /// The period before this start during which the agent was not watching.
    unwatched_ns: std::ops::Range<u64>,
    /// By key, why files that are open cannot be read.
    unreadable: HashMap<u64, String>,
    /// The files that the last scan could not open, each with its path and size.
    unopened: HashMap<FileId, (PathBuf, u64)>,
    /// The events read since the start, and their bytes in the files. Used to estimate lost events.
    read: [u64; 2],
    buffer: Vec<u8>,
    events: BatchBuilder,
}

/// Returns an error message if a spool's notes are in a newer format. Without them, every file would be sent again.
pub fn newer_format(notes: &BTreeMap<Vec<u8>, Vec<u8>>) -> Option<String> {
    notes.values().find_map(|value| Some(position::FORMAT.refuse_newer(value).err()?.to_string()))
}

/// Blocks until its feed is asked to stop.
pub fn run(inputs: Vec<Files>, feed: &Feed, scratch_dir: PathBuf) {
    let notes = lock(&feed.outlet.notes).clone();
    let followed = |(key, value): (&Vec<u8>, &Vec<u8>)| {
        let position = position::FORMAT.decode(value).ok()?;
        Some(Followed {
            key: u64::from_le_bytes(key[..].try_into().ok()?),
            position,
            open: None,
            seen_at: Instant::now(),
        })
    };
    let since_ns = notes.get(SINCE_KEY).and_then(|value| value[..].try_into().ok()).map(u64::from_le_bytes);
    let (files, (unsaved, passed_over, unreadable, events)) =
        (notes.iter().filter_map(followed).collect::<Vec<_>>(), Default::default());
    // A file system's clock is coarser than this one.
    let now_ns = position::nanos(SystemTime::now() - Duration::from_millis(20));
    let last_ns =
        files.iter().map(|followed| followed.position.modified_ns).fold(since_ns.unwrap_or(now_ns), u64::max);
    let mut tail = Tail {
        unwatched_ns: last_ns + 1..now_ns,
        inputs,
        feed,
        scratch_dir,
        files,
        unsaved,
        passed_over,
        since_ns: since_ns.unwrap_or(now_ns),
        unreadable,
        unopened: HashMap::new(),
        held: None,
        read: [0; 2],
        buffer: file::buffer(),
        events,
    };
    drop(notes);
    tail.recall_handovers();
    tail.recall_held();
    tail.follow(since_ns.is_none());
    feed.outlet.set_problems(BTreeMap::new());
    [&feed.outlet.files, &feed.outlet.unread_bytes].into_iter().for_each(|count| count.store(0, Relaxed));
}

impl Tail<'_> {
    /// Polls the files. Returns `None` once asked to stop.
    fn follow(&mut self, mut is_first: bool) -> Option<()> {
        let mut scan_at = Instant::now();
        loop {
            if let started = Instant::now()
                && started >= scan_at
            {
                self.rescan()?;
                scan_at = started + MAX_SCAN_INTERVAL.min(SCAN_SHARE * started.elapsed());
            }
            if std::mem::take(&mut is_first) {
                self.send(&[], Note { key: SINCE_KEY.into(), value: self.since_ns.to_le_bytes().into() })?;
                if self.files.is_empty() {
                    self.feed.outlet.say("no file matches yet");
                }
            }
            let (look_at, mut only_busy) = (Instant::now() + LOOK_INTERVAL, false);
            while let Some(left) = look_at.checked_duration_since(Instant::now()) {
                let has_moved = self.read(std::mem::replace(&mut only_busy, true))?;
                let is_busy = self
                    .files
                    .iter()
                    .flat_map(|followed| &followed.open)
                    .any(|open| open.changed_at.elapsed() < BUSY_FOR);
                if is_busy {
                    // It may be about to be rotated.
                    scan_at = scan_at.min(look_at);
                }
                if !has_moved {
                    Handle::current()
                        .block_on(pause(&self.feed.stop, if is_busy { BUSY_INTERVAL } else { left }))
                        .then_some(())?;
                }
            }
        }
    }

    /// Opens new files, and counts those that are lost. Returns the problems, by what they are about.
    fn look_for_files(&mut self) -> BTreeMap<String, String> {
        let mut problems = self.scan();
        self.count_vanished(&problems);
        problems.extend(self.unreadable.iter().map(|(key, problem)| (key.to_string(), problem.clone())));
        problems
    }

    /// Sends the positions that have changed without an event. The count of lost events goes first, so that a crash cannot
    /// hide it.
    fn save(&mut self) -> Option<()> {
        loop {
            match self
                .feed
                .outlet
                .unsaved_loss()
                .or_else(|| self.unsaved.pop_first().map(|at| self.files[at].note()))
            {
                Some(note) => self.send(&[], note)?,
                None => return Some(()),
            }
        }
    }

    fn rescan(&mut self) -> Option<()> {
        let problems = self.look_for_files();
        self.feed.outlet.set_problems(problems);
        self.save()?;
        while let Some(at) = self
            .files
            .iter()
            .position(|followed| followed.open.is_none() && followed.seen_at.elapsed() > REMEMBERED_FOR)
        {
            let key = self.files.remove(at).key;
            self.send(&[], Note { key: key.to_le_bytes().into(), value: Vec::new() })?;
            self.save()?;
        }
        // A failure is reported when the file is next written.
        _ = self.settle_held();
        // So that a family's older files are read before its newer ones.
        self.files.sort_by_key(|followed| {
            (followed.open.as_ref().is_some_and(|open| !open.is_rotated), followed.position.modified_ns)
        });
        Some(())
    }

    /// Reads once from each file, unless an older file of its family has more. Returns whether a file that
    /// advanced still has unread bytes.
    fn read(&mut self, only_busy: bool) -> Option<bool> {
        let (mut behind, mut has_moved) = (HashSet::new(), false);
        for at in 0..self.files.len() {
            let Followed { open: Some(open), position, .. } = &self.files[at] else { continue };
            let is_due = !only_busy || open.changed_at.elapsed() < BUSY_FOR || open.has_more;
            if is_due && !behind.contains(&position.family) && self.read_file(at)? {
                let position = &self.files[at].position;
                has_moved |= position.size > position.offset;
                behind.extend((position.size > position.offset).then(|| position.family.clone()));
            }
        }
        self.measure();
        Some(has_moved)
    }

    fn measure(&self) {
        let open = || self.files.iter().filter(|followed| followed.open.is_some());
        self.feed.outlet.files.store(open().count() as u64, Relaxed);
        self.feed.outlet.unread_bytes.store(
            open().map(|followed| followed.position.size.saturating_sub(followed.position.offset)).sum(),
            Relaxed,
        );
    }

    /// Reads once from a file, and returns whether its position advanced.
    fn read_file(&mut self, at: usize) -> Option<bool> {
        let (older, rest) = self.rest_before(at).unzip();
        let (Followed { key, open, position, seen_at }, outlet) = (&mut self.files[at], &self.feed.outlet);
        let Some(file) = open else { return Some(false) };
        let told = |file: &file::Open| file.decoding.as_ref().and_then(Decoding::told);
        let (offset, charset) = (position.offset, told(file));
        let look = file.look(
            position,
            &self.inputs[file.input],
            rest.as_ref(),
            &mut self.buffer,
            &mut Gathered {
                batch: &mut self.events,
                limits: self.feed.limiter.batch_limits(),
                charset: None,
            },
        );
        if let Some(decoding) = file.decoding.as_ref().filter(|_| told(file) != charset) {
            decoding
                .warning(&position.family.to_string_lossy(), "`encoding`")
                .iter()
                .for_each(|warning| outlet.say(warning));
        }
        let look = look.or_else(|error| if file.is_deleted() { Ok(Look::Gone) } else { Err(error) });
        file.has_more = matches!(look, Ok(Look::Moved { .. }));
        match &look {
            Err(error) => {
                _ = self
                    .unreadable
                    .insert(*key, format!("cannot read {}: {error}", position.family.display()))
            }
            Ok(_) => _ = self.unreadable.remove(key),
        }
        match look.unwrap_or(Look::Quiet) {
            Look::Quiet => Some(false),
            Look::Gone => {
                (position.is_done, *open, *seen_at) = (file.is_unpacked, None, Instant::now());
                let note = self.files[at].note();
                self.send(&[], note).map(|()| false)
            }
            Look::Moved { was_cut } => {
                self.read = [
                    self.read[0] + self.events.events() as u64,
                    self.read[1] + position.offset.saturating_sub(offset),
                ];
                if was_cut && outlet.cut.fetch_add(1, Relaxed) == 0 {
                    outlet.say(&format!(
                        "an event of {} is over the limit of 1 MiB; such events are cut into several",
                        position.family.display()
                    ));
                }
                let format = file.kind.as_ref().map(|kind| kind.format.clone()).unwrap_or_default();
                let (path, prefix) = (
                    position.family.to_string_lossy().into_owned(),
                    position.wrapper.unwrap_or_default().prefix(),
                );
                let container = position
                    .found_as
                    .iter()
                    .chain([&position.family])
                    .find_map(|path| Container::of(path))
                    .filter(|_| prefix.is_some());
                let of_pod = container.map(|container| self.feed.pods.labels(&container)).unwrap_or_default();
                let mut labels = vec![(
                    "file",
                    &path[path.ceil_char_boundary(path.len().saturating_sub(MAX_LABEL_BYTES))..],
                )];
                labels.extend(lancer_wire::label_pieces(&format).map(|piece| (FORMAT_LABEL, piece)));
                labels.extend(prefix.map(|names| (PREFIX_LABEL, names)));
                let is_free = |name: &String| self.feed.labels.iter().all(|(own, _)| own != name);
                labels.extend(
                    of_pod
                        .iter()
                        .filter(|(name, _)| is_free(name))
                        .map(|(name, value)| (name.as_str(), value.as_str())),
                );
                older.into_iter().for_each(|older| self.hand_over(older, at));
                let note = self.files[at].note();
                self.send(&labels, note).map(|()| true)
            }
        }
    }

    /// Sends the gathered events with a note, and holds files open while it waits. `None` if it is asked to stop first.
    fn send(&mut self, labels: &[(&str, &str)], note: Note) -> Option<()> {
        let (feed, mut events, mut patience) = (self.feed, std::mem::take(&mut self.events), HOLD_INTERVAL);
        let outcome = {
            let mut sending =
                std::pin::pin!(feed.stop.run_until_cancelled(feed.send(&mut events, labels, Some(note))));
            loop {
                if let Ok(outcome) =
                    Handle::current().block_on(async { tokio::time::timeout(patience, &mut sending).await })
                {
                    break outcome;
                }
                let started = Instant::now();
                self.hold_files();
                patience = HOLD_INTERVAL.max(10 * started.elapsed());
            }
        };
        self.events = events;
        outcome
    }
}

impl Followed {
    fn note(&self) -> Note {
        let value =
            position::FORMAT.encode(&self.position).expect("only files whose paths are text are followed");
        Note { key: self.key.to_le_bytes().into(), value: value.into() }
    }
}
