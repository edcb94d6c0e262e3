//! Spreads one reader's work over idle cores.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::{cores, lock, threads};

/// The outcomes of some jobs, in order. The thread that asks for the next outcome runs jobs itself. If it belongs to a pool
/// of [`Threads`](crate::Threads), the pool's idle threads help.
///
/// A general pool such as rayon's would ignore turns and priorities, and fill more threads' allocator pages.
pub struct SideBySide<J, T>(Arc<Shared<J, T>>);

struct Shared<J, T> {
    work: Box<dyn Fn(J) -> T + Send + Sync>,
    state: Mutex<State<J, T>>,
    finished: Condvar,
}

struct State<J, T> {
    unstarted: VecDeque<J>,
    started: usize,
    taken: usize,
    /// At most so many outcomes are made before they are asked for, which bounds their memory.
    ahead: usize,
    outcomes: HashMap<usize, std::thread::Result<T>>,
}

impl<J, T> State<J, T> {
    fn startable(&self) -> usize {
        self.unstarted.len().min((self.taken + self.ahead).saturating_sub(self.started))
    }

    fn start(&mut self) -> Option<(usize, J)> {
        let job = (self.startable() > 0).then(|| self.unstarted.pop_front())??;
        self.started += 1;
        Some((self.started - 1, job))
    }
}

impl<J, T> Shared<J, T> {
    fn run(&self, (number, job): (usize, J)) {
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.work)(job)));
        lock(&self.state).outcomes.insert(number, outcome);
        self.finished.notify_one();
    }
}

impl<J: Send + 'static, T: Send + 'static> SideBySide<J, T> {
    /// Nothing starts before the first outcome is asked for. Each core may be `lead` jobs ahead of the consumer.
    pub fn new(
        jobs: impl IntoIterator<Item = J>,
        lead: usize,
        work: impl Fn(J) -> T + Send + Sync + 'static,
    ) -> Self {
        let state = State {
            unstarted: jobs.into_iter().collect(),
            started: 0,
            taken: 0,
            ahead: lead * cores(),
            outcomes: HashMap::new(),
        };
        Self(Arc::new(Shared { work: Box::new(work), state: Mutex::new(state), finished: Condvar::new() }))
    }

    /// Drops the jobs that have not started. The outcomes of the others still come.
    pub fn start_no_more(&mut self) {
        lock(&self.0.state).unstarted.clear();
    }

    fn invite(&self, helpers: usize) {
        let help = |shared: Arc<Shared<J, T>>| {
            while let Some(job) = (!threads::is_wanted()).then(|| lock(&shared.state).start()).flatten() {
                shared.run(job);
            }
        };
        _ = std::iter::repeat_n(self.0.clone(), helpers).all(|shared| threads::offer(move || help(shared)));
    }
}

impl<J: Send + 'static, T: Send + 'static> Iterator for SideBySide<J, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let mut state = lock(&self.0.state);
        loop {
            let number = state.taken;
            if let Some(outcome) = state.outcomes.remove(&number) {
                state.taken += 1;
                self.invite(state.startable());
                return Some(outcome.unwrap_or_else(|panic| resume_unwind(panic)));
            } else if let Some(job) = state.start() {
                self.invite(state.startable());
                drop(state);
                self.0.run(job);
                state = lock(&self.0.state);
            } else if number == state.started {
                return None;
            } else {
                state = self.0.finished.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

impl<J, T> Drop for SideBySide<J, T> {
    fn drop(&mut self) {
        lock(&self.0.state).unstarted.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::Threads;

    #[tokio::test]
    async fn every_core_works_at_once_and_outcomes_keep_their_order() {
        let all_at_work = Barrier::new(cores());
        let work = move |job: usize| {
            if job < cores() {
                all_at_work.wait();
            }
            job
        };
        let outcomes = Threads::new("test").run(|| Vec::from_iter(SideBySide::new(0..100, 2, work))).await;
        assert_eq!(outcomes, Vec::from_iter(0..100));
    }

    #[test]
    fn any_other_thread_does_its_own_jobs_as_they_are_asked_for() {
        let mut jobs = SideBySide::new(0..9, 2, |job| (job, std::thread::current().id()));
        assert_eq!(jobs.next(), Some((0, std::thread::current().id())));
        jobs.start_no_more();
        assert_eq!(jobs.next(), None);
    }
}
