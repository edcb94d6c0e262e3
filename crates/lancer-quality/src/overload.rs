//! Sheds load under overload, one step at a time, and restores it.
//!
//! A backlog alone is no overload: it may be shrinking, or be waiting for something other than the processor. A step is
//! taken when a worker is late, is falling further behind, and the rules are busy. It is undone when the events that are
//! arriving would fit without it, at their recent cost.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use lancer_buffer::{Partition, Reader};
use lancer_catalog::Position;
use lancer_model::cluster::{Checking, Degradation, Strain};
use lancer_model::{Priority, Stream, now_ms};
use lancer_tasks::lock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// A sample is about one batch in this many.
pub(crate) const SAMPLING: u64 = 10;
/// A step is undone only if the rules would then take at most this much of their time.
const COMFORTABLE: f64 = 0.7;
const PRIORITIES: [Priority; 3] = [Priority::P0, Priority::P1, Priority::P2];

/// Watches the workers of one node. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Governor {
    gauges: Arc<Mutex<Vec<Weak<Gauge>>>>,
    pub(crate) strain: watch::Sender<Strain>,
}

/// One worker's load measurements.
#[derive(Debug)]
pub(crate) struct Gauge {
    priority: Priority,
    partition: Partition,
    state: Mutex<GaugeState>,
}

#[derive(Debug, Default)]
struct GaugeState {
    position: Position,
    /// When it was last seen to have read everything.
    caught_up_ms: i64,
    /// The backlog in records at the last reading.
    backlog: Option<u64>,
    /// The work finished since the last reading.
    work: Work,
    /// When the current work began.
    busy_since: Option<Instant>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Work {
    events: u64,
    checked: u64,
    seconds: f64,
}

/// All the workers, over one interval.
#[derive(Debug, Default)]
struct Reading {
    /// For each priority that has workers.
    work: [Option<Work>; 3],
    /// The seconds that the workers were busy, and the seconds that were available.
    busy_s: f64,
    capacity: f64,
    busy_workers: usize,
    lag_ms: i64,
    is_losing: bool,
}

/// Decides the degradation step. It reads no clock.
#[derive(Debug, Default)]
struct Policy {
    step: Degradation,
    /// The seconds that an event of each priority takes.
    costs: [f64; 3],
    /// For how many intervals in a row the last step could have been undone.
    calm: u8,
}

impl Gauge {
    pub(crate) fn begin(&self) {
        lock(&self.state).busy_since = Some(Instant::now());
    }

    /// Records finished events, and how many of them were checked.
    pub(crate) fn finish(&self, events: u64, checked: u64) {
        let mut state = lock(&self.state);
        let seconds = state.busy_since.take().map_or(0.0, |since| since.elapsed().as_secs_f64());
        state.work.add(Work { events, checked, seconds });
    }

    pub(crate) fn reach(&self, reader: &Reader) {
        let mut state = lock(&self.state);
        state.position = reader.position();
        if !reader.is_behind() {
            state.caught_up_ms = now_ms();
        }
    }

    fn read_into(&self, reading: &mut Reading, interval_s: f64, max_lag_ms: i64) {
        let mut state = lock(&self.state);
        let busy_s = state.work.seconds + state.busy_since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        reading.busy_s += busy_s.min(interval_s);
        let backlog = self.partition.end().offset.saturating_sub(state.position.offset);
        if backlog == 0 {
            state.caught_up_ms = now_ms();
        }
        let lag_ms = now_ms() - state.caught_up_ms.max(state.position.clock_ms);
        let is_growing = state.backlog.replace(backlog).is_some_and(|last| backlog > last);
        reading.is_losing |= is_growing && lag_ms > max_lag_ms;
        reading.lag_ms = reading.lag_ms.max(lag_ms);
        reading.busy_workers += usize::from(state.work.events > 0 || busy_s > 0.0);
        reading.work[self.priority as usize].get_or_insert_default().add(std::mem::take(&mut state.work));
    }
}

impl Work {
    fn add(&mut self, more: Self) {
        *self = Self {
            events: self.events + more.events,
            checked: self.checked + more.checked,
            seconds: self.seconds + more.seconds,
        };
    }
}

impl Governor {
    /// Creates a worker's gauge. The worker is monitored until it drops the gauge.
    pub(crate) fn gauge(&self, stream: &Stream, partition: &Partition, position: Position) -> Arc<Gauge> {
        let state =
            Mutex::new(GaugeState { position, caught_up_ms: stream.created_ms, ..GaugeState::default() });
        let gauge = Arc::new(Gauge { priority: stream.spec.priority, partition: partition.clone(), state });
        lock(&self.gauges).push(Arc::downgrade(&gauge));
        gauge
    }

    pub(crate) fn checking(&self, priority: Priority) -> Checking {
        self.strain.borrow().degradation.checking(priority)
    }

    pub(crate) async fn run(&self, threads: usize, max_lag: Duration) {
        let (mut policy, max_lag_ms) = (Policy::default(), max_lag.as_millis() as i64);
        loop {
            let started = Instant::now();
            sleep((max_lag / 4).clamp(Duration::from_millis(500), Duration::from_secs(5))).await;
            let (mut reading, seconds) = (Reading::default(), started.elapsed().as_secs_f64());
            lock(&self.gauges).retain(|gauge| {
                gauge.upgrade().map(|gauge| gauge.read_into(&mut reading, seconds, max_lag_ms)).is_some()
            });
            // A partition is checked by one thread at a time.
            reading.capacity = seconds * reading.busy_workers.clamp(1, threads) as f64;
            let (before, degradation) = (policy.step, policy.decide(&reading, max_lag_ms));
            if degradation != before {
                let [p1, p2] = [Priority::P1, Priority::P2]
                    .map(|priority| format!("{:?}", degradation.checking(priority)).to_lowercase());
                let cause = if degradation > before {
                    "rules cannot keep up"
                } else {
                    "the load on rules has fallen"
                };
                tracing::warn!("{cause}: rules of P2 streams are now {p2}, and rules of P1 streams are {p1}");
            }
            let busy_percent = (100.0 * reading.busy_s / (seconds * threads as f64)).min(100.0) as u8;
            self.strain.send_replace(Strain {
                degradation,
                busy_percent,
                lag_s: reading.lag_ms as u64 / 1000,
            });
        }
    }
}

impl Policy {
    fn decide(&mut self, reading: &Reading, max_lag_ms: i64) -> Degradation {
        for (cost, work) in self.costs.iter_mut().zip(reading.work) {
            // The cost of paused rules is slowly forgotten, so that they are tried again.
            *cost = work
                .filter(|work| work.checked > 0)
                .map_or(*cost * 0.95, |work| work.seconds / work.checked as f64);
        }
        let present = || {
            PRIORITIES
                .into_iter()
                .zip(reading.work)
                .zip(self.costs)
                .filter_map(|((priority, work), cost)| Some((priority, work?, cost)))
        };
        // A step that changes nothing for this node's streams is skipped.
        let differs = |step: &Degradation| {
            present().any(|(priority, ..)| step.checking(priority) != self.step.checking(priority))
        };
        let next = Degradation::ALL.into_iter().filter(|step| *step > self.step).find(differs);
        let last =
            Degradation::ALL.into_iter().filter(|step| *step < self.step).rfind(differs).unwrap_or_default();
        let share = |priority| match last.checking(priority) {
            Checking::Exact => 1.0,
            Checking::Sampled => 1.0 / SAMPLING as f64,
            Checking::Paused => 0.0,
        };
        let needed: f64 =
            present().map(|(priority, work, cost)| work.events as f64 * cost * share(priority)).sum();

        let is_calm = reading.lag_ms <= max_lag_ms / 2 && needed <= COMFORTABLE * reading.capacity;
        self.calm = if is_calm { self.calm + 1 } else { 0 };
        if reading.is_losing && reading.busy_s >= reading.capacity / 2.0 {
            self.step = next.unwrap_or(self.step);
        } else if self.calm == 2 {
            (self.step, self.calm) = (last, 0);
        }
        self.step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps that a node goes through. Each phase has the load of each priority, in percent of what it can check.
    fn steps(phases: &[[u64; 3]]) -> String {
        let (mut policy, mut backlog, mut steps) = (Policy::default(), 0.0_f64, vec![Degradation::None]);
        for loads in phases.iter().flat_map(|phase| [phase; 12]) {
            let work = PRIORITIES.map(|priority| {
                let events = Some(loads[priority as usize]).filter(|load| *load > 0)? * 10;
                let checked = [events, events / SAMPLING, 0][policy.step.checking(priority) as usize];
                Some(Work { events, checked, seconds: checked as f64 / 1000.0 })
            });
            let mut reading = Reading { work, capacity: 1.0, ..Reading::default() };
            reading.busy_s = work.iter().flatten().map(|work| work.seconds).sum();
            backlog = (backlog + reading.busy_s - 1.0).clamp(0.0, 1.0);
            (reading.is_losing, reading.lag_ms) = (reading.busy_s > 1.0, (backlog * 1000.0) as i64);
            steps.push(policy.decide(&reading, 1000));
        }
        steps.dedup();
        format!("{:?}", &steps[1..])
    }

    #[test]
    fn it_cuts_back_no_more_than_it_must_and_undoes_each_step() {
        assert_eq!(steps(&[[30, 30, 35]]), "[]");
        assert_eq!(steps(&[[20, 20, 300], [20, 20, 300]]), "[P2Sampled]");
        assert_eq!(steps(&[[50, 0, 950], [10, 0, 10]]), "[P2Sampled, P2Paused, P2Sampled, None]");
        assert_eq!(
            steps(&[[50, 900, 50], [5, 5, 5]]),
            "[P2Sampled, P2Paused, P1Sampled, P1Paused, P1Sampled, P2Paused, P2Sampled, None]"
        );
        assert_eq!(steps(&[[500, 0, 0]]), "[]", "P0 is never cut back");
        assert_eq!(steps(&[[0, 300, 0], [0, 10, 0]]), "[P1Sampled, P2Paused, None]");
    }
}
