//! A few threads for one kind of heavy work.
//!
//! The allocator keeps freed pages for the thread that used them. On the runtime's blocking threads, of
//! which there are dozens, a few megabytes at a time would come to hundreds. For the same reason, a job goes
//! to the thread that was last at work, so that one busy stream fills one thread's pages and not all of theirs.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::oneshot;

use crate::{cores, lock};

/// On a busy core, Linux gives a thread of this niceness about a tenth of the time of an ordinary thread.
const NICENESS: i32 = 10;

thread_local! {
    /// The pool that this thread belongs to.
    static OWN: OnceCell<(&'static str, bool, Weak<Mutex<Pool>>)> = const { OnceCell::new() };
}

/// Runs the job, and returns a closure that reports its result.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

/// A pool of up to one thread per core. Threads start as needed, and end when the last clone is dropped.
#[derive(Clone)]
pub struct Threads {
    name: &'static str,
    is_yielding: bool,
    pool: Arc<Mutex<Pool>>,
}

struct Pool {
    unstarted: usize,
    resting: Vec<oneshot::Sender<Job>>,
    waiting: VecDeque<Job>,
}

impl Threads {
    /// Ordinary threads.
    pub fn new(name: &'static str) -> Self {
        let pool = Pool { unstarted: cores(), resting: Vec::new(), waiting: VecDeque::new() };
        Self { name, is_yielding: false, pool: Arc::new(Mutex::new(pool)) }
    }

    /// Threads that give way to all others.
    pub fn yielding(name: &'static str) -> Self {
        Self { is_yielding: true, ..Self::new(name) }
    }

    /// Runs `work` on one of the pool's threads. A panic in it is propagated to the caller.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, outcome) = oneshot::channel();
        let job = Box::new(move || {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            Box::new(move || _ = done.send(outcome)) as _
        });
        self.give(job, true);
        outcome.await.expect("the threads outlast this").unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Hands a job to the pool, and returns whether a thread was free.
    fn give(&self, job: Job, may_wait: bool) -> bool {
        let mut pool = lock(&self.pool);
        if let Some(thread) = pool.resting.pop() {
            _ = thread.send(job);
        } else if pool.unstarted > 0 {
            self.start(job);
            pool.unstarted -= 1;
        } else {
            pool.waiting.extend(may_wait.then_some(job));
            return false;
        }
        true
    }

    fn start(&self, first: Job) {
        let (name, is_yielding, pool) = (self.name, self.is_yielding, Arc::downgrade(&self.pool));
        let work = move || {
            OWN.with(|own| _ = own.set((name, is_yielding, pool.clone())));
            // On other systems, `nice` would slow the whole process.
            if is_yielding && cfg!(target_os = "linux") {
                _ = rustix::process::nice(NICENESS);
            }
            let mut next = Ok(first);
            while let Ok(job) = next {
                // Ask for the next job before reporting the outcome, or the follow-up job would go to another thread.
                let (tell, asked) = (job(), ask(&pool));
                tell();
                next = asked.blocking_recv();
            }
        };
        let thread = std::thread::Builder::new().name(self.name.into()).stack_size(8 << 20);
        thread.spawn(work).expect("the system has no room for a thread");
    }
}

fn own() -> Option<Threads> {
    let (name, is_yielding, pool) = OWN.with(|own| own.get().cloned())?;
    Some(Threads { name, is_yielding, pool: pool.upgrade()? })
}

/// Gives work that cannot panic to a free thread of this thread's own pool. False if there is none.
pub(crate) fn offer(work: impl FnOnce() + Send + 'static) -> bool {
    let job = Box::new(move || {
        work();
        Box::new(|| {}) as _
    });
    own().is_some_and(|threads| threads.give(job, false))
}

/// Whether a job is waiting for a thread of this thread's own pool.
pub(crate) fn is_wanted() -> bool {
    own().is_some_and(|threads| !lock(&threads.pool).waiting.is_empty())
}

/// Returns the channel for a thread's next job. No job comes once the pool has been dropped.
fn ask(pool: &Weak<Mutex<Pool>>) -> oneshot::Receiver<Job> {
    let (give, given) = oneshot::channel();
    if let Some(pool) = pool.upgrade() {
        let mut pool = lock(&pool);
        match pool.waiting.pop_front() {
            Some(job) => _ = give.send(job),
            None => pool.resting.push(give),
        }
    }
    given
}

impl std::fmt::Debug for Threads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Threads").field(&self.name).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    async fn jobs_at_once_get_a_thread_for_each_core_and_jobs_in_a_row_stay_on_one() {
        let (threads, all_at_work) = (Threads::new("test"), Arc::new(Barrier::new(cores())));
        let mut jobs = JoinSet::new();
        for (threads, all_at_work) in std::iter::repeat_n((threads.clone(), all_at_work), 3 * cores()) {
            jobs.spawn(async move {
                threads.run(move || (all_at_work.wait(), std::thread::current().id()).1).await
            });
        }
        assert_eq!(HashSet::<_>::from_iter(jobs.join_all().await).len(), cores());

        let first = threads.run(|| std::thread::current().id()).await;
        for _ in 0..100 {
            assert_eq!(threads.run(|| std::thread::current().id()).await, first);
        }
    }
}
