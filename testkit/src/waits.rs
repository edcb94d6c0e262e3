//! Waiting for a condition, in place of a fixed sleep.

use std::time::{Duration, Instant};

/// The longest that a test waits for anything.
pub const LONG_WAIT: Duration = Duration::from_secs(120);

/// Waits for a condition, and fails after 30 seconds. The suites that use other programs wait as long as [`patiently`].
#[track_caller]
pub fn eventually<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    // Cargo names a test's executable after its suite.
    let executable = std::env::current_exe().unwrap();
    let name = executable.file_name().unwrap().to_string_lossy();
    let is_slow = ["peers-", "cluster-", "stores-"].iter().any(|suite| name.starts_with(suite));
    wait_up_to(if is_slow { LONG_WAIT } else { LONG_WAIT / 4 }, what, look)
}

/// Waits for a condition that needs a long timer or much work, and fails after two minutes.
#[track_caller]
pub fn patiently<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_up_to(LONG_WAIT, what, look)
}

#[track_caller]
fn wait_up_to<T>(limit: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let seconds = std::env::var("LANCER_TEST_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    let deadline = Instant::now() + seconds.map_or(limit, Duration::from_secs);
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "gave up waiting for {what}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
