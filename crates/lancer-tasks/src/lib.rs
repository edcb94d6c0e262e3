//! How background work runs: supervised, off the I/O threads, and with places where a test can kill it.

mod durability;
mod failpoints;
mod side_by_side;
mod supervisor;
mod threads;
mod turns;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use durability::{create_dir_synced, sync_again, sync_dir};
pub use failpoints::Failpoints;
pub use side_by_side::SideBySide;
pub use supervisor::{Supervisor, keep_running};
pub use threads::Threads;
/// Asks a task to finish what it is doing and return.
pub use tokio_util::sync::CancellationToken as Stop;
pub use turns::{Turn, Turns};

/// Runs `work` on a thread where it may block. A panic in it is propagated to the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels blocking work, and it drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Sleeps, or returns false as soon as `stop` is cancelled.
pub async fn pause(stop: &Stop, duration: Duration) -> bool {
    stop.run_until_cancelled(tokio::time::sleep(duration)).await.is_some()
}

/// Resolves a spec's `${NAME}` or `${file:PATH}` on this server.
pub fn look_up(reference: &str) -> Result<String, String> {
    match reference.strip_prefix("file:") {
        Some(path) => std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}")),
        None => std::env::var(reference)
            .map_err(|_| format!("{reference} is not set in the server's environment")),
    }
}

/// How many cores this process may use.
pub fn cores() -> usize {
    // Cached, because the lookup reads several files.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, std::num::NonZero::get));
    *CORES
}

/// Locks a mutex even if it is poisoned. It is for state that a panic cannot leave half changed, or that
/// is not used after one.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
