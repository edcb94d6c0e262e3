//! The queries' memory, as DataFusion counts it and as the system does.
//!
//! DataFusion misses some, such as the long rows that it reads back from a spill, and that has no bound.

use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use lancer_model::Size;
use lancer_tasks::lock;

/// Room for whatever else the process does meanwhile.
const SLACK_BYTES: u64 = 512 << 20;
/// A query asks for memory with every batch. In this time the process can grow by only a small part of the slack.
const MEASURE_EVERY: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct Pool {
    counted: FairSpillPool,
    most_growth: u64,
    /// The number of current users, and the size of the process before the first user started.
    users: Mutex<(usize, u64)>,
    /// When the size of the process was last read, and that size.
    measured: Mutex<(Instant, u64)>,
}

impl Pool {
    pub(crate) fn new(memory: Size) -> Self {
        Self {
            counted: FairSpillPool::new(memory.bytes as usize),
            most_growth: memory.bytes.saturating_mul(2).saturating_add(SLACK_BYTES),
            users: Mutex::default(),
            measured: Mutex::new((Instant::now(), 0)),
        }
    }

    fn recent_bytes(&self) -> u64 {
        let mut measured = lock(&self.measured);
        if measured.0.elapsed() >= MEASURE_EVERY {
            *measured = (Instant::now(), resident_bytes());
        }
        measured.1
    }
}

/// Returns the process's resident memory, or zero if the system does not report it.
fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    kib.and_then(|kib| kib.trim().parse().ok()).unwrap_or(0) << 10
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.counted.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        let mut users = lock(&self.users);
        *users = (users.0 + 1, if users.0 == 0 { resident_bytes() } else { users.1 });
        self.counted.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        lock(&self.users).0 -= 1;
        self.counted.unregister(consumer);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if self.recent_bytes().saturating_sub(lock(&self.users).1) > self.most_growth {
            // The usual kind of error would only make the query spill.
            return exec_err!(
                "the server's memory use has grown by more than the limit of {} MiB while queries ran; read fewer rows or shorter texts",
                self.most_growth >> 20
            );
        }
        self.counted.try_grow(reservation, additional)
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.counted.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.counted.shrink(reservation, less);
    }

    fn reserved(&self) -> usize {
        self.counted.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.counted.memory_limit()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.counted, f)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn memory_that_nobody_has_counted_fails_a_query_and_not_the_next() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(Size::mib(1)));
        let first = MemoryConsumer::new("first").register(&pool);
        first.try_grow(1).unwrap();
        let _uncounted = std::hint::black_box(vec![1_u8; 600 << 20]);
        assert!(first.try_grow(1).unwrap_err().to_string().contains("limit of 514 MiB"));
        drop(first);
        MemoryConsumer::new("next").register(&pool).try_grow(1).unwrap();
    }
}
