//! The functions of the C library that this program replaces. The linker prefers a program's own.
//!
//! For a thread that is not simulated, each is the original. Each trusts its pointers as the original does.
#![allow(
    unsafe_code,
    unsafe_op_in_unsafe_fn,
    reason = "every function here has the contract of its original"
)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::time::Duration;

use libc::{sockaddr, socklen_t, timespec};

use super::real::original;
use super::scheduler::{Event, wait};
use super::{CURRENT, World, enter, host};

/// Reading a clock takes this long, so that a loop which only does that ends too.
const TICK: Duration = Duration::from_micros(1);

/// Defines functions whose bodies give `None` to leave a call to the original, which they can reach by its name.
macro_rules! replace {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            let $name = original!($name($($kind),*) -> $result);
            CURRENT.get().and_then(|_| $body).unwrap_or_else(|| $name($($argument),*))
        }
    )*};
}

// Time and randomness.
replace! {
    fn clock_gettime(clock: i32, time: *mut timespec) -> i32 {
        let now = enter(|world, me| {
            world.now += TICK;
            world.now + if clock == libc::CLOCK_REALTIME { world.host_of(me).epoch } else { Duration::ZERO }
        })?;
        *time = timespec { tv_sec: now.as_secs() as i64, tv_nsec: now.subsec_nanos().into() };
        Some(0)
    }

    fn nanosleep(time: *const timespec, left: *mut timespec) -> i32 {
        Some(wait(Event::Nothing, duration(time)).into())
    }

    fn clock_nanosleep(clock: i32, flags: i32, time: *const timespec, left: *mut timespec) -> i32 {
        Some(wait(Event::Nothing, if flags == 0 { duration(time) } else { time_until(time) }).into())
    }

    fn usleep(micros: u32) -> i32 {
        Some(wait(Event::Nothing, Some(Duration::from_micros(micros.into()))).into())
    }

    fn getrandom(bytes: *mut u8, len: usize, flags: u32) -> isize {
        enter(|world, _| (0..len).for_each(|at| *bytes.add(at) = world.rng.u8(..))).map(|()| len as isize)
    }
}

type Start = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
type Birth = (Box<dyn FnOnce()>, Start, *mut c_void);

// Threads. Rust's locks and channels all come down to futexes.
replace! {
    fn pthread_create(handle: *mut libc::pthread_t, attributes: *const c_void, start: Start, argument: *mut c_void) -> i32 {
        unsafe extern "C" fn run(birth: *mut c_void) -> *mut c_void {
            let (begin, start, argument) = *Box::from_raw(birth.cast::<Birth>());
            begin();
            start(argument)
        }
        enter(|world, me| {
            let (id, begin) = world.add_thread(me);
            let birth: Box<Birth> = Box::new((begin, start, argument));
            assert_eq!(pthread_create(handle, attributes, run, Box::into_raw(birth).cast()), 0);
            world.threads[id].handle = *handle;
            0
        })
    }

    fn pthread_join(handle: libc::pthread_t, result: *mut *mut c_void) -> i32 {
        let running = |world: &mut World, _| world.threads.iter().rposition(|thread| thread.handle == handle && !thread.has_ended);
        wait(Event::EndOf(enter(running)??), None);
        None
    }

    fn sched_yield() -> i32 {
        Some(wait(Event::Nothing, Some(TICK)).into())
    }

    fn syscall(number: i64, word: *const u32, operation: usize, value: usize, time: *const timespec, other: usize, mask: usize) -> i64 {
        let event = (number == libc::SYS_futex).then_some(Event::Futex(word as usize))?;
        let patience = match operation as i32 & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAKE => return enter(|world, _| world.wake(event, value as u32 as usize) as i64),
            libc::FUTEX_WAIT => duration(time),
            _ => time_until(time),
        };
        Some(if *word != value as u32 || wait(event, patience) { 0 } else { fail(libc::ETIMEDOUT) as i64 })
    }

    fn epoll_wait(poller: i32, events: *mut c_void, most: i32, timeout_ms: i32) -> i32 {
        wait(Event::Readable(poller), u64::try_from(timeout_ms).ok().map(Duration::from_millis));
        Some(epoll_wait(poller, events, most, 0))
    }
}

// Disks.
replace! {
    fn write(fd: i32, bytes: *const u8, len: usize) -> isize {
        let file = regular_file(fd)?;
        Some(to_code(host::write(&file, None, len, |len| from_code(write(fd, bytes, len)))))
    }

    fn pwrite64(fd: i32, bytes: *const u8, len: usize, at: u64) -> isize {
        Some(to_code(host::write(&borrow(fd), Some(at), len, |len| from_code(pwrite64(fd, bytes, len, at)))))
    }

    // Writing less is always allowed, and lets a crash come between the pieces.
    fn writev(fd: i32, pieces: *const libc::iovec, count: i32) -> isize {
        regular_file(fd)?;
        let first = std::slice::from_raw_parts(pieces, count as usize).iter().find(|piece| piece.iov_len > 0)?;
        Some(write(fd, first.iov_base.cast(), first.iov_len))
    }

    fn pread64(fd: i32, bytes: *mut u8, len: usize, at: u64) -> isize {
        host::note_read(&borrow(fd), len);
        None
    }

    fn opendir(path: *const libc::c_char) -> *mut libc::DIR {
        host::begin_listing();
        None
    }

    fn fsync(fd: i32) -> i32 {
        Some(to_code(host::sync(&borrow(fd)).map(|()| 0)) as i32)
    }

    fn fdatasync(fd: i32) -> i32 {
        Some(fsync(fd))
    }
}

// Sockets. TCP has timers of its own, even on loopback, so Unix sockets take its place.
replace! {
    fn socket(domain: i32, kind: i32, protocol: i32) -> i32 {
        adopt(socket(libc::AF_UNIX, kind, 0))
    }

    fn bind(fd: i32, address: *const sockaddr, len: socklen_t) -> i32 {
        enter(|world, _| world.listeners += 1);
        at_listener(|address, len| bind(fd, address, len))
    }

    fn connect(fd: i32, address: *const sockaddr, len: socklen_t) -> i32 {
        if enter(|world, me| world.host_of(me).is_unplugged)? {
            return Some(fail(libc::EHOSTUNREACH) as i32);
        }
        at_listener(|address, len| connect(fd, address, len))
    }

    fn accept4(fd: i32, address: *mut sockaddr, len: *mut socklen_t, flags: i32) -> i32 {
        getsockname(fd, address, len);
        adopt(accept4(fd, std::ptr::null_mut(), std::ptr::null_mut(), flags))
    }

    fn getsockname(fd: i32, address: *mut sockaddr, len: *mut socklen_t) -> i32 {
        *address = sockaddr { sa_family: libc::AF_INET as u16, sa_data: [0; 14] };
        *len = size_of::<sockaddr>() as socklen_t;
        Some(0)
    }

    fn setsockopt(fd: i32, level: i32, name: i32, value: *const c_void, len: socklen_t) -> i32 {
        Some(0)
    }

    fn close(fd: i32) -> i32 {
        enter(|world, _| world.sockets.remove(&fd));
        None
    }
}

fn adopt(socket: i32) -> Option<i32> {
    if socket >= 0 {
        enter(|world, me| world.sockets.insert(socket, world.threads[me].host));
    }
    Some(socket)
}

/// Calls with the address of the last listener, which is in Linux's abstract namespace.
fn at_listener(call: impl FnOnce(*const sockaddr, socklen_t) -> i32) -> Option<i32> {
    let name = enter(|world, _| format!("\0lancer-sim-{}-{}", std::process::id(), world.listeners))?;
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as u16, sun_path: [0; 108] };
    address.sun_path.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as libc::c_char);
    Some(call((&raw const address).cast(), size_of_val(&address) as socklen_t))
}

unsafe fn borrow(fd: i32) -> ManuallyDrop<File> {
    ManuallyDrop::new(File::from_raw_fd(fd))
}

/// The standard streams may be files too, but not on a simulated disk.
unsafe fn regular_file(fd: i32) -> Option<ManuallyDrop<File>> {
    Some(borrow(fd)).filter(|file| fd > 2 && file.metadata().is_ok_and(|facts| facts.is_file()))
}

unsafe fn duration(time: *const timespec) -> Option<Duration> {
    time.as_ref().map(|time| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

unsafe fn time_until(time: *const timespec) -> Option<Duration> {
    Some(duration(time)?.saturating_sub(enter(|world, _| world.now)?))
}

unsafe fn fail(error: i32) -> isize {
    *libc::__errno_location() = error;
    -1
}

fn from_code(code: isize) -> io::Result<usize> {
    usize::try_from(code).map_err(|_| io::Error::last_os_error())
}

unsafe fn to_code(outcome: io::Result<usize>) -> isize {
    outcome.map_or_else(|error| fail(error.raw_os_error().unwrap_or(libc::EIO)), |count| count as isize)
}
