//! Keeps a set of tasks equal to the set that is wanted.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::{Stop, pause};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_secs(5);
/// How long a task that was asked to stop is waited for. All its work is safe to abandon.
const PATIENCE: Duration = Duration::from_secs(5);

/// Runs one task for each key, and restarts it only when its settings change.
pub struct Supervisor<Key, Settings> {
    tasks: HashMap<Key, Task<Settings>>,
}

struct Task<Settings> {
    /// `None` once it is no longer wanted.
    settings: Option<Settings>,
    stop: Stop,
    handle: JoinHandle<()>,
}

impl<Key, Settings> Default for Supervisor<Key, Settings> {
    fn default() -> Self {
        Self { tasks: HashMap::new() }
    }
}

impl<Key: Eq + Hash, Settings: PartialEq> Supervisor<Key, Settings> {
    /// Stops unwanted and changed tasks, and starts missing ones. It does not wait: each new task waits for its predecessor,
    /// so one stuck task holds up no other.
    pub fn reconcile<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        wanted: HashMap<Key, Settings>,
        start: impl Fn(&Key, &Settings, Stop) -> F,
    ) {
        self.tasks.retain(|key, task| {
            if task.settings.as_ref() != wanted.get(key) {
                task.settings = None;
                task.stop.cancel();
            }
            task.settings.is_some() || !task.handle.is_finished()
        });
        for (key, settings) in wanted {
            if self.tasks.get(&key).is_some_and(|task| task.settings.is_some()) {
                continue;
            }
            let predecessor = self.tasks.remove(&key).map(|task| task.handle);
            let stop = Stop::new();
            let work = start(&key, &settings, stop.clone());
            let handle = tokio::spawn(async move {
                finish(predecessor, Instant::now() + PATIENCE).await;
                work.await;
            });
            self.tasks.insert(key, Task { settings: Some(settings), stop, handle });
        }
    }

    /// Stops every task, and waits a bounded time for them.
    pub async fn stop(self) {
        self.tasks.values().for_each(|task| task.stop.cancel());
        finish(self.tasks.into_values().map(|task| task.handle), Instant::now() + PATIENCE).await;
    }
}

async fn finish(handles: impl IntoIterator<Item = JoinHandle<()>>, deadline: Instant) {
    for mut handle in handles {
        if tokio::time::timeout_at(deadline, &mut handle).await.is_err() {
            handle.abort();
        }
    }
}

/// Runs `attempt` until it succeeds or `stop` is asked, with back-off. A panic counts as a failure.
/// A failure is logged once for as long as it stays the same.
pub async fn keep_running<F, E>(what: String, stop: Stop, attempt: impl Fn() -> F)
where
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Display + Send + 'static,
{
    let mut backoff = FIRST_BACKOFF;
    let mut last_failure = String::new();
    loop {
        let started = Instant::now();
        let failure = match tokio_util::task::AbortOnDropHandle::new(tokio::spawn(attempt())).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(panic) => panic.to_string(),
        };
        if started.elapsed() > LAST_BACKOFF {
            backoff = FIRST_BACKOFF;
        }
        if !pause(&stop, backoff).await {
            return;
        }
        if failure != last_failure {
            tracing::warn!("{what} failed, and will be tried again: {failure}");
        }
        (last_failure, backoff) = (failure, (backoff * 2).min(LAST_BACKOFF));
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn only_changed_tasks_restart_and_never_overlap() {
        let (log, mut entries) = mpsc::unbounded_channel();
        let start = |key: &char, settings: &u8, stop: Stop| {
            let (log, name) = (log.clone(), format!("{key}{settings}"));
            async move {
                log.send(format!("start {name}")).unwrap();
                stop.cancelled().await;
                tokio::task::yield_now().await;
                log.send(format!("stop {name}")).unwrap();
            }
        };
        let mut supervisor = Supervisor::default();
        supervisor.reconcile(HashMap::from([('a', 1)]), start);
        assert_eq!(entries.recv().await.unwrap(), "start a1");
        supervisor.reconcile(HashMap::from([('a', 1), ('b', 1)]), start);
        assert_eq!(entries.recv().await.unwrap(), "start b1");
        supervisor.reconcile(HashMap::from([('a', 1), ('b', 2)]), start);
        assert_eq!(entries.recv().await.unwrap(), "stop b1");
        assert_eq!(entries.recv().await.unwrap(), "start b2");
        supervisor.stop().await;
        assert_eq!(entries.len(), 2);
    }
}
