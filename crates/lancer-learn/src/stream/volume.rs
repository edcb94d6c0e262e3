//! The checks of volume and silence.
//!
//! Bursts and batch jobs are ordinary, so an abrupt rise is a *surge*: the level is held until it is over, and its end is
//! no fall. A surge is reported only if it is far above the busiest windows in memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Subject;
use super::level::{Level, Step};
use super::pace::{Context, HISTORY_WINDOWS, HOUR_MS, Pace};
use super::pauses::Pauses;
use super::season::Season;
use super::signal::{Kind, Signal};
use super::surge::{Course, SURGE, Surge};
use super::words::{number, rough};

/// A surge is reported at this many times the peak. Bursts have a heavy tail, so a record alone means little.
const FLOOD: f64 = 4.0;
/// A surge has a mix of its own after so many steady windows.
const SETTLED: u64 = 6;
/// A fall is over at this part of the level before it.
const RECOVERED: f64 = 0.75;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Volume {
    level: Level,
    season: Season,
    /// The rows of the last five windows, newest first.
    latest: VecDeque<f64>,
    /// The level, averaged over about 20 windows. In a fall, the rows that are left.
    slow_level: f64,
    /// The highest row count sustained over consecutive windows. It decays.
    peak: f64,
    /// The recent fraction of windows outside surges that had rows.
    busy: f64,
    state: State,
    /// The windows since the state began.
    state_age: u64,
    pauses: Pauses,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Usual,
    Surge(Surge),
    Flood,
    /// Holds the level before the fall.
    Fall(f64),
}

impl Volume {
    pub fn new(rows: f64) -> Self {
        Self {
            level: Level::new(rows),
            season: Season::default(),
            latest: VecDeque::new(),
            slow_level: rows,
            peak: 0.0,
            busy: 1.0,
            state: State::Usual,
            state_age: 0,
            pauses: Pauses::default(),
        }
    }

    /// Moves on to the time of a window, and returns the fewest and the most rows that are expected in it.
    pub fn advance(&mut self, local_ms: i64, pace: Pace) -> (f64, f64) {
        self.season.advance(local_ms, pace, self.level.clump());
        if pace.is_long()
            && let Some((before, now)) = self.season.step((pace.0 / HOUR_MS) as usize)
        {
            self.level.follow(before, now);
        }
        self.level.range()
    }

    /// Starts again after some windows were not seen, as if they had been a surge.
    pub fn skip(&mut self, windows: u64) {
        match self.state {
            State::Usual => self.enter(State::Surge(Surge::default().skip(windows))),
            State::Surge(surge) => self.state = State::Surge(surge.skip(windows)),
            State::Flood | State::Fall(_) => {}
        }
        self.state_age += windows;
    }

    /// Judges a window and learns from it.
    pub fn observe(&mut self, rows: f64, pace: Pace, age: u64) -> Context {
        self.latest.truncate(4);
        self.latest.push_front(rows);
        self.state_age += 1;
        let (before, state_age) = (self.state, self.state_age);
        let (forecast, deviation) = (self.level.rows(), self.level.deviation());
        let is_low = rows < self.level.range().0;
        let mut is_new_level = false;
        match self.state {
            // A stream mostly begins in the middle of a window, and its producers start one by one.
            State::Usual if age < 3 => self.level.restart(rows),
            State::Usual => self.judge(rows, pace, age),
            State::Surge(surge) => is_new_level = self.follow_surge(rows, surge, pace, age),
            State::Flood => self.follow_flood(pace),
            State::Fall(held) => self.follow_fall(rows, held, pace),
        }
        self.watch_peak(pace, age);
        self.pauses.add(rows, pace, matches!(before, State::Fall(_)));
        if self.state == State::Usual && age >= HISTORY_WINDOWS && self.pauses.is_overdue(pace, age) {
            self.enter(State::Fall(self.level.rows()));
        }
        self.season.add(rows, matches!(self.state, State::Flood | State::Fall(_)));
        let level = self.level.rows();
        let is_fall = matches!(self.state, State::Fall(_));
        if is_fall {
            self.slow_level = self.slow_level.min(1.2 * self.median(pace));
        }
        let beneath = if is_fall { self.slow_level } else { level };
        self.slow_level +=
            (if is_fall { rows.min(2.0 * beneath + 1.0) } else { level } - self.slow_level) / 20.0;
        if self.state == State::Usual {
            self.busy += (f64::from(rows > 0.0) - self.busy) / (age + 1).min(pace.lasting()) as f64;
        }
        // If nearly all rows come in surges, the surges are the normal traffic.
        let is_surge = self.state != State::Usual && self.busy > 0.02;
        let was_away = before != State::Usual && self.state_age == 0 && self.busy > 0.02;
        let steady = if let State::Surge(surge) = self.state { surge.steady } else { 0 };
        Context {
            is_settled: steady >= SETTLED,
            is_turning: steady == SETTLED
                || (was_away && matches!(before, State::Surge(_)) && state_age > SETTLED),
            pace,
            age,
            extra: if is_surge { (1.0 - beneath / rows.max(1.0)).max(0.0) } else { 0.0 },
            room: if self.busy > 0.02 {
                ((rows - forecast + deviation / 2.0) / rows.max(1.0)).clamp(0.0, 1.0)
            } else {
                0.0
            },
            rows,
            ebb: (self.slow_level / level).clamp(1.0, 4.0),
            clump: self.level.clump(),
            is_low: is_low || is_fall,
            is_stale: is_new_level || (was_away && state_age > (HOUR_MS / 3 / pace.0).max(20) as u64),
        }
    }

    fn enter(&mut self, state: State) {
        (self.state, self.state_age) = (state, 0);
    }

    /// Returns the fewest rows in the latest windows, over as many windows as a change must last.
    fn sustained(&self, pace: Pace) -> f64 {
        self.latest.iter().take(pace.patience(3) as usize).copied().fold(f64::MAX, f64::min)
    }

    fn median(&self, pace: Pace) -> f64 {
        let mut latest = Vec::from_iter(self.latest.iter().take(pace.patience(3) as usize).copied());
        latest.sort_by(f64::total_cmp);
        latest.get(latest.len() / 2).copied().unwrap_or(0.0)
    }

    fn judge(&mut self, rows: f64, pace: Pace, age: u64) {
        let (level, last) = (self.level.rows(), self.latest.get(1).copied().unwrap_or(0.0));
        // A level that lags behind a steep morning makes no surge.
        let is_abrupt = rows > SURGE * last || rows > 1.5 * level;
        if is_abrupt && rows > (SURGE * level).max(level + 3.5 * self.level.deviation()) {
            self.enter(State::Surge(Surge::new(rows, self.level.rows())));
        } else if let Some((step, now, before)) = self.level.observe(rows, pace) {
            let (level, state) = match step {
                Step::Rise => (before, State::Surge(Surge::new(now, before))),
                Step::Fall if age < HISTORY_WINDOWS => (now, State::Usual),
                Step::Fall => {
                    self.season.retract(pace);
                    (before, State::Fall(before))
                }
            };
            self.level.restart(level);
            self.enter(state);
        }
    }

    /// Follows a surge, and returns whether its rows have become part of the level.
    fn follow_surge(&mut self, rows: f64, mut surge: Surge, pace: Pace, age: u64) -> bool {
        // Few batch jobs run for over three hours. A young stream has no level that is worth holding so long.
        let longest = ((3 * HOUR_MS / pace.0).clamp(2, 180) as u64).min(age / 3 + 1);
        let course = surge.follow(rows, &self.level, longest, pace);
        let (Course::Lasts(level) | Course::Over(level) | Course::Absorbed(level)) = course;
        self.level.restart(level);
        match course {
            Course::Lasts(_) => self.state = State::Surge(surge),
            Course::Absorbed(_) => self.enter(State::Usual),
            Course::Over(_) => {
                self.enter(State::Usual);
                self.judge(rows, pace, age);
            }
        }
        matches!(course, Course::Absorbed(_))
    }

    fn follow_flood(&mut self, pace: Pace) {
        if self.median(pace) < FLOOD / 2.0 * self.peak {
            self.state = State::Surge(Surge::new(self.median(pace), 0.0));
        }
    }

    fn follow_fall(&mut self, rows: f64, held: f64, pace: Pace) {
        let hours = (self.state_age as i64).saturating_mul(pace.0) / HOUR_MS;
        if !pace.is_long() {
            let step = self.season.step(hours as usize).filter(|_| hours > 0);
            self.level.restart(held * step.map_or(1.0, |(then, now)| ((now + 1.0) / (then + 1.0)).min(1.0)));
        }
        let (level, last) = (self.level.rows(), self.latest.get(1).copied().unwrap_or(0.0));
        let is_sparse = level < 10.0 * self.level.clump();
        if rows > 0.0 && (is_sparse || self.sustained(pace).min(last) >= RECOVERED * level) {
            self.level.restart(level.min(self.median(pace).max(rows)));
            self.enter(State::Usual);
        }
    }

    fn watch_peak(&mut self, pace: Pace, age: u64) {
        let sustained = self.sustained(pace);
        let is_flood =
            sustained > FLOOD * self.peak.max(self.level.range().1 / 1.5).max(5.0 * self.level.clump());
        match self.state {
            State::Surge(_) if is_flood && age >= HISTORY_WINDOWS => self.state = State::Flood,
            State::Flood | State::Fall(_) => {}
            _ => self.peak = (self.peak * pace.fading()).max(sustained),
        }
    }

    /// What is unusual, if anything.
    pub fn signal(&self, pace: Pace) -> Option<Signal> {
        let windows = self.latest.len().min(pace.patience(2) as usize);
        let (level, now) =
            (self.level.rows(), self.latest.iter().take(windows).sum::<f64>() / windows.max(1) as f64);
        let (kind, now, usual) = match (self.state, self.season.shortfall) {
            (State::Flood, _) => (Kind::MoreRows, now, level),
            (State::Fall(_), _) => (Kind::FewerRows, now, level),
            (_, Some((rate, least))) => (Kind::FewerRows, rate, least),
            _ => return None,
        };
        let (rows, about) = (number(now), rough(usual));
        let is_silent = now == 0.0;
        let text = match self.state {
            _ if is_silent && usual < 1.0 => {
                format!("no rows for {} windows, which is far longer than usual", self.pauses.current)
            }
            _ if is_silent => format!("no rows, where about {about} a window are usual"),
            State::Flood | State::Fall(_) => format!("{rows} rows a window, where about {about} are usual"),
            _ => format!("{rows} rows a window, where at least {about} are usual at this time of the week"),
        };
        let kind = if is_silent { Kind::Silence } else { kind };
        Some(Signal::new(kind, "", Subject::Volume, text).sized(now + 1.0, usual + 1.0))
    }

    /// Accepts the current volume as the baseline. If `for_good`, it is not compared with earlier weeks.
    pub fn accept(&mut self, pace: Pace, for_good: bool) {
        if for_good && (self.season.shortfall.is_some() || matches!(self.state, State::Fall(_))) {
            self.season.pause();
        }
        self.season.shortfall = None;
        match self.state {
            State::Flood if !for_good => {
                self.peak = self.median(pace);
                self.state = State::Surge(Surge::new(self.peak, 0.0));
            }
            State::Flood | State::Fall(_) => {
                self.level.restart(self.median(pace));
                self.enter(State::Usual);
            }
            _ => {}
        }
    }
}
