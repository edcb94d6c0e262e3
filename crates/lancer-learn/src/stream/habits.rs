//! Remembers changes, to suppress the changes that a user expects or that recur on a schedule.

use serde::{Deserialize, Serialize};

use super::pace::{DAY_MS, HOUR_MS, MINUTE_MS, Pace, WEEK_MS};
use super::signal::{Key, Kind};

/// The most changes that are remembered, and the most of one key and reason.
const MAX_HABITS: usize = 24;
const MAX_ALIKE: usize = 4;
/// A change is the same as an earlier one up to this factor beyond it, which is less than a further halving.
const TOLERANCE: f64 = 1.6;
/// A change is forgotten if it has not come for this long, which covers a monthly job.
const MEMORY_MS: i64 = 5 * WEEK_MS;
/// The periods of jobs that run more than once a day, in minutes.
const PERIODS: [i64; 9] = [15, 20, 30, 60, 120, 180, 240, 360, 720];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    /// The change happened before.
    Seen,
    /// A user marked the change as expected.
    Expected,
    /// The change would undo an earlier change that became the baseline.
    Return,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Habit {
    key: Key,
    reason: Reason,
    size: f64,
    /// When it began, in local time.
    local_ms: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Habits(Vec<Habit>);

impl Habits {
    pub fn add(&mut self, key: Key, reason: Reason, size: f64, local_ms: i64) {
        let is_alike = |habit: &Habit| habit.key == key && habit.reason == reason;
        let most = if reason == Reason::Return { 1 } else { MAX_ALIKE };
        if self.0.iter().filter(|habit| is_alike(habit)).count() >= most {
            self.0.remove(self.0.iter().position(is_alike).unwrap_or(0));
        } else if self.0.len() >= MAX_HABITS {
            self.0.remove(self.0.iter().position(|habit| habit.reason != Reason::Expected).unwrap_or(0));
        }
        self.0.push(Habit { key, reason, size, local_ms });
    }

    /// Returns the reason to suppress a change that begins now, if there is a reason.
    pub fn excuse(&mut self, key: &Key, size: f64, local_ms: i64, pace: Pace) -> Option<Reason> {
        self.0.retain(|habit| {
            local_ms - habit.local_ms < if habit.reason == Reason::Return { WEEK_MS } else { MEMORY_MS }
        });
        let covers = |habit: &Habit| match key.kind.is_fall() {
            true => habit.key == *key && size >= habit.size / TOLERANCE,
            false => habit.key == *key && size <= habit.size * TOLERANCE,
        };
        // With windows of a day, every change is at the same time of day.
        let cycle = if pace.0 > DAY_MS / 2 { WEEK_MS } else { DAY_MS };
        let off_cycle = |ago: i64| (ago + cycle / 2).rem_euclid(cycle) - cycle / 2;
        if let Some(at) = self.0.iter().position(|habit| covers(habit) && habit.reason == Reason::Return) {
            return Some(self.0.remove(at).reason);
        }
        // Silence that is expected at night is not excused at noon.
        let is_due = |habit: &Habit| {
            !key.kind.is_loss_of_rows() || off_cycle(local_ms - habit.local_ms).abs() <= HOUR_MS
        };
        if let Some(habit) =
            self.0.iter_mut().find(|habit| covers(habit) && habit.reason == Reason::Expected && is_due(habit))
        {
            habit.local_ms = local_ms - off_cycle(local_ms - habit.local_ms);
            return Some(Reason::Expected);
        }
        let seen = self.0.iter().filter(|habit| habit.reason == Reason::Seen && covers(habit));
        let agos = Vec::from_iter(seen.map(|habit| local_ms - habit.local_ms));
        // Extra rows at one time of day are a nightly job far more often than a fault.
        let times = if key.kind == Kind::MoreRows { 1 } else { 2 };
        let is_daily =
            agos.iter().filter(|ago| **ago > cycle / 2 && off_cycle(**ago).abs() <= HOUR_MS / 2).count()
                >= times;
        let is_periodic = PERIODS.map(|minutes| minutes * MINUTE_MS).into_iter().any(|period| {
            [period, 2 * period].iter().all(|due| agos.iter().any(|ago| (ago - due).abs() <= slack(period)))
        });
        (is_daily || is_periodic || (!key.kind.is_loss_of_rows() && is_in_phase(&agos, pace)))
            .then_some(Reason::Seen)
    }
}

/// How far a job with this period may start from its time.
fn slack(period_ms: i64) -> i64 {
    MINUTE_MS + period_ms / 30
}

/// Whether three or more earlier changes were whole periods apart, and one is due now. A small job stands out only in some runs.
fn is_in_phase(agos: &[i64], pace: Pace) -> bool {
    let is_multiple =
        |ms: i64, period: i64| ((ms + period / 2).rem_euclid(period) - period / 2).abs() <= slack(period);
    let periods = PERIODS.into_iter().map(|minutes| minutes * MINUTE_MS).chain([DAY_MS]);
    let longest = periods.rev().find(|period| agos.iter().all(|ago| is_multiple(ago - agos[0], *period)));
    // Long windows are in phase with any period.
    longest.is_some_and(|period| {
        agos.len() >= 3 && (10 * pace.0..DAY_MS).contains(&period) && is_multiple(agos[0], period)
    })
}
