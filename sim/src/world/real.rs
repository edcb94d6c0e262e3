//! What the simulation needs of the real system, and the standard library does not offer.
#![allow(unsafe_code, reason = "these are calls of the C library")]

use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::atomic::AtomicU32;

/// A seed that takes this long in real time is stuck.
const PATIENCE_SECONDS: u32 = 300;

/// The C library's own function of a name that this program defines too.
macro_rules! original {
    ($name:ident($($argument:ty),*) -> $result:ty) => {{
        // No lock, which would come back here.
        static FOUND: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let order = std::sync::atomic::Ordering::Relaxed;
        if FOUND.load(order) == 0 {
            FOUND.store(libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()) as usize, order);
        }
        std::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> $result>(FOUND.load(order))
    }};
}
pub(super) use original;

pub(super) fn futex(word: &AtomicU32, operation: i32, value: usize) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word outlives the call, and there is no timeout to read.
    unsafe {
        original!(syscall(i64, *mut u32, i32, usize, usize) -> i64)(
            libc::SYS_futex,
            word.as_ptr(),
            operation,
            value,
            0,
        )
    };
}

/// Returns the descriptors that have something to read now.
pub(super) fn readable(fds: impl Iterator<Item = i32>) -> Vec<i32> {
    let mut asked: Vec<_> = fds.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    // SAFETY: the pointer and the length are of one vector.
    unsafe { libc::poll(asked.as_mut_ptr(), asked.len() as libc::nfds_t, 0) };
    asked.into_iter().filter(|asked| asked.revents != 0).map(|asked| asked.fd).collect()
}

pub(super) fn shut_down(socket: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::shutdown(socket, libc::SHUT_RDWR) };
}

/// A copy of this process. A world's threads can never be ended, so each world has its own.
pub struct Fork {
    pid: libc::pid_t,
    report: PipeReader,
}

impl Fork {
    /// Runs `work` in a copy that keeps to the `nth` core: it then behaves the same on any machine, and
    /// switches threads cheaply. The caller must have no other thread.
    pub fn start(nth: usize, work: impl FnOnce(PipeWriter) + Send) -> io::Result<Self> {
        let (report, writer) = io::pipe()?;
        // SAFETY: with one thread, the copy inherits no lock that is held. What is zeroed is plain bits.
        unsafe {
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    let mut cores: libc::cpu_set_t = std::mem::zeroed();
                    libc::sched_getaffinity(0, size_of_val(&cores), &mut cores);
                    let allowed: Vec<_> = (0..libc::CPU_SETSIZE as usize)
                        .filter(|core| libc::CPU_ISSET(*core, &cores))
                        .collect();
                    libc::CPU_ZERO(&mut cores);
                    libc::CPU_SET(allowed[nth % allowed.len()], &mut cores);
                    libc::sched_setaffinity(0, size_of_val(&cores), &cores);
                    // A thread that is woken then waits until its waker sleeps, which saves a switch.
                    libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
                    libc::alarm(PATIENCE_SECONDS);
                    // A new thread has drawn no random keys yet.
                    std::thread::scope(|scope| _ = scope.spawn(|| work(writer)));
                    Self::exit()
                }
                pid => Ok(Self { pid, report }),
            }
        }
    }

    /// Ends the calling copy at once.
    pub fn exit() -> ! {
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(0) }
    }

    /// Waits for its end, and returns what it has written.
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        let mut report = Vec::new();
        self.report.read_to_end(&mut report)?;
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(self.pid, std::ptr::null_mut(), 0) };
        Ok(report)
    }
}
