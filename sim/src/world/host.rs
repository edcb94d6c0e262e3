//! A machine, and what can go wrong with it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use super::disk::Disk;
use super::scheduler::{Event, ThreadId, wait};
use super::{World, enter, real};

/// A machine with one process, one disk and one clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Host(usize);

/// Something that befalls a host in the middle of its work on the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Its process dies. What that wrote can still be read, and is as unsynced as it was.
    Kill,
    /// Any part of what was not synced is lost.
    PowerCut,
    /// The next fsync fails. As on Linux, its pages then count as clean, so no later fsync writes them.
    FailedSync,
    /// The disk has room for only so many more bytes.
    Full(u64),
}

/// The work on the disk that a fault waits for. Rare work would seldom be hit by chance.
#[derive(Debug, Clone, Copy)]
pub enum Aim {
    Anything,
    Directories,
    /// The files whose names end so.
    Files(&'static str),
    /// Only the start of an fsync of such a file.
    Syncs(&'static str),
}

impl Aim {
    fn is_at(self, file: &File, starts_sync: bool) -> bool {
        match self {
            Self::Anything => true,
            Self::Directories => file.metadata().is_ok_and(|facts| facts.is_dir()),
            Self::Files(ending) => has_ending(file, ending),
            Self::Syncs(ending) => starts_sync && has_ending(file, ending),
        }
    }
}

pub(super) struct HostState {
    /// What its wall clock read at the start.
    pub(super) epoch: Duration,
    disk: Option<Disk>,
    is_down: bool,
    pub(super) is_unplugged: bool,
    /// A fault, and how many more steps of the work that it waits for come before it.
    fuse: Option<(Fault, Aim, u32)>,
    fails_next_sync: bool,
    room: Option<u64>,
    listing_delay: Option<Duration>,
    /// While it is being measured: how much has been read from the buffer's segments.
    segment_bytes_read: Option<u64>,
}

impl HostState {
    pub(super) fn new(epoch: Duration, disk: Option<Disk>) -> Self {
        Self {
            epoch,
            disk,
            is_down: true,
            is_unplugged: false,
            fuse: None,
            fails_next_sync: false,
            room: None,
            listing_delay: None,
            segment_bytes_read: None,
        }
    }
}

impl Host {
    pub(super) const STORYTELLER: Self = Self(0);

    /// One whose disk is a new directory.
    pub fn new(root: &Path) -> io::Result<Self> {
        let disk = Disk::new(root)?;
        Ok(Self::STORYTELLER.with(|world| {
            world.hosts.push(HostState::new(world.hosts[0].epoch, Some(disk)));
            Self(world.hosts.len() - 1)
        }))
    }

    fn with<T>(self, work: impl FnOnce(&mut World) -> T) -> T {
        enter(|world, _| work(world)).expect("the world has begun")
    }

    /// Starts its process.
    pub fn boot(self, process: impl FnOnce() + Send + 'static) {
        std::thread::spawn(process);
        self.with(|world| {
            world.threads.iter_mut().rev().take(1).for_each(|thread| thread.host = self);
            world.hosts[self.0].is_down = false;
        });
    }

    /// Whether it has crashed since it was booted.
    pub fn is_down(self) -> bool {
        self.with(|world| world.hosts[self.0].is_down)
    }

    /// Has a fault strike after so many writes and syncs, or else after `patience`, and returns once it has.
    pub fn suffer(self, fault: Fault, aim: Aim, steps: u32, patience: Duration) {
        self.with(|world| world.hosts[self.0].fuse = Some((fault, aim, steps)));
        if !wait(Event::FaultOf(self), Some(patience)) {
            self.with(|world| world.strike(self));
        }
    }

    /// Gives its disk room again, and calls off a failure that has not come yet.
    pub fn mend(self) {
        self.with(|world| (world.hosts[self.0].room, world.hosts[self.0].fails_next_sync) = (None, false));
    }

    /// Has each listing of a directory that begins from now on wait so long first.
    pub fn delay_listings(self, delay: Option<Duration>) {
        self.with(|world| world.hosts[self.0].listing_delay = delay);
    }

    /// Breaks all its connections.
    pub fn disconnect(self) {
        self.with(|world| {
            world.disconnect(self);
            world.count("connections cut", 1);
        });
    }

    /// Keeps it from the server, or lets it through again.
    pub fn set_unplugged(self, is_unplugged: bool) {
        self.with(|world| world.hosts[self.0].is_unplugged = is_unplugged);
        if is_unplugged {
            self.disconnect();
        }
    }

    /// Moves its wall clock.
    pub fn shift_clock(self, seconds: i64) {
        self.with(|world| {
            let epoch = &mut world.hosts[self.0].epoch;
            *epoch = Duration::from_secs(epoch.as_secs().saturating_add_signed(seconds));
            world.count("clock jumps", 1);
        });
    }

    /// How much it reads from the buffer's segments while `work` runs.
    pub fn reads_during<T>(self, work: impl FnOnce() -> T) -> (T, u64) {
        self.with(|world| world.hosts[self.0].segment_bytes_read = Some(0));
        (work(), self.with(|world| world.hosts[self.0].segment_bytes_read.take()).unwrap_or(0))
    }
}

impl World {
    pub(super) fn host_of(&mut self, thread: ThreadId) -> &mut HostState {
        &mut self.hosts[self.threads[thread].host.0]
    }

    fn disconnect(&self, host: Host) {
        self.sockets.iter().filter(|(_, owner)| **owner == host).for_each(|(fd, _)| real::shut_down(*fd));
    }

    fn strike(&mut self, host: Host) {
        let state = &mut self.hosts[host.0];
        let Some(((fault, ..), disk)) = state.fuse.take().zip(state.disk.as_mut()) else { return };
        match fault {
            Fault::FailedSync => state.fails_next_sync = true,
            Fault::Full(room) => state.room = Some(room),
            Fault::Kill | Fault::PowerCut => {
                let crashed =
                    if fault == Fault::Kill { disk.release_locks() } else { disk.lose_power(&mut self.rng) };
                crashed.expect("the simulated disk's directory is usable");
                state.is_down = true;
                self.threads.iter_mut().for_each(|thread| thread.has_ended |= thread.host == host);
                self.disconnect(host);
                self.count(if fault == Fault::Kill { "kills" } else { "power cuts" }, 1);
            }
        }
        self.wake(Event::FaultOf(host), 1);
    }
}

/// One step of work on the disk, at which the caller's host may crash. Then this never returns.
fn step(file: &File, starts_sync: bool) {
    let has_crashed = enter(|world, me| {
        match world.host_of(me).fuse.as_mut().filter(|(_, aim, _)| aim.is_at(file, starts_sync)) {
            Some((.., 0)) => world.strike(world.threads[me].host),
            Some((.., steps)) => *steps -= 1,
            None => {}
        }
        world.threads[me].has_ended
    });
    if has_crashed == Some(true) {
        wait(Event::Nothing, None);
    }
}

/// Writes `len` bytes to a file, at a place or else at its cursor. `write` does that for real, with as many as fit.
pub(super) fn write(
    mut file: &File,
    at: Option<u64>,
    len: usize,
    write: impl FnOnce(usize) -> io::Result<usize>,
) -> io::Result<usize> {
    // SQLite writes at places, twice for each page, and would leave few faults for the others.
    if at.is_none() {
        step(file, false);
    }
    let attempt = |world: &mut World, me| {
        let (facts, at) = (file.metadata()?, at.map_or_else(|| io::Seek::stream_position(&mut file), Ok)?);
        world.record((at, len));
        let host = world.host_of(me);
        let fits = host.room.map_or(u64::MAX, |room| (facts.len() + room).saturating_sub(at)).min(len as u64);
        if fits == 0 && len > 0 {
            world.count("writes to a full disk", 1);
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        host.room.iter_mut().for_each(|room| *room -= (at + fits).saturating_sub(facts.len()));
        host.disk.iter_mut().for_each(|disk| disk.written(&facts, at..at + fits));
        write(fits as usize)
    };
    enter(attempt).unwrap_or(Ok(0))
}

/// Syncs a file or a directory. It takes time, in which others run.
pub(super) fn sync(file: &File) -> io::Result<()> {
    step(file, true);
    wait(Event::Nothing, enter(|world, _| world.some_time(world.weather.longest_sync)));
    let synced = enter(|world, me| {
        let host = world.host_of(me);
        let fails = std::mem::take(&mut host.fails_next_sync);
        host.disk.iter_mut().try_for_each(|disk| disk.sync(&link_to(file), fails))?;
        world.count(if fails { "fsyncs failed" } else { "fsyncs" }, 1);
        if fails { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    });
    step(file, false);
    synced.unwrap_or(Ok(()))
}

pub(super) fn begin_listing() {
    if let Some(delay) = enter(|world, me| world.host_of(me).listing_delay).flatten() {
        wait(Event::Nothing, Some(delay));
    }
}

pub(super) fn note_read(file: &File, bytes: usize) {
    enter(|world, me| {
        world
            .host_of(me)
            .segment_bytes_read
            .iter_mut()
            .filter(|_| has_ending(file, ".seg"))
            .for_each(|all| *all += bytes as u64);
    });
}

fn has_ending(file: &File, ending: &str) -> bool {
    link_to(file).read_link().is_ok_and(|path| path.to_string_lossy().ends_with(ending))
}

/// A path to an open file, by which it can be read even if it was opened for writing.
fn link_to(file: &File) -> std::path::PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
