//! The server's time, which follows the system clock but does not trust a jump.
//!
//! Three things depend on the time, and each needs more certainty than the one before:
//!
//! - [`now_ms`] gives arrival times. After a jump it goes on from the uptime until the new time has lasted for
//!   [`PROOF_MS`]. At start-up there is no uptime to go by, so a clock that is ahead is followed as a guess.
//! - Hours are marked only while the time is not a guess: see [`unsettled_until_ms`].
//! - [`proved_ms`] decides what is old enough to delete. It closes a gap slowly, so a clock that stays wrong for
//!   hours still cannot empty a warehouse.

use std::sync::{Mutex, PoisonError};

use nix::time::{ClockId, clock_gettime};

use crate::{Period, timestamp};

/// Clocks that are further apart than this disagree. A partition's arrival time goes back only by more than this.
pub const SLACK_MS: i64 = 60_000;
/// A step of the system clock up to this size is followed at once.
const TOLERANCE_MS: i64 = 10_000;
const PROOF_MS: i64 = 10 * 60_000;
/// How many times faster than the uptime the proved time may run.
const CATCH_UP: i64 = 24;
/// How long `status` keeps reporting a jump that is over.
const NOTICE_MS: i64 = 24 * 3_600_000;

static CLOCK: Mutex<Option<Clock>> = Mutex::new(None);

/// The times that a server stores, to check the system clock at its next start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Known {
    /// The last time that was not a guess.
    pub settled_ms: i64,
    /// The last [`proved_ms`].
    pub proved_ms: i64,
}

/// The clock's state. Each offset is a time minus the uptime.
#[derive(Debug)]
struct Clock {
    up_ms: i64,
    offset_ms: i64,
    /// The offset if no time had passed while the server was stopped.
    least_offset_ms: i64,
    /// The uptime until which `offset_ms` is a guess.
    guess_until_ms: i64,
    /// The system clock's offset while it is not followed, and the uptime at which it jumped there.
    jump: Option<(i64, i64)>,
    proved_ms: i64,
    /// The last thing that went wrong, and the uptime then.
    notice: Option<(String, i64)>,
    /// Whether its warnings have changed since they were logged.
    has_news: bool,
}

impl Clock {
    fn start(wall_ms: i64, up_ms: i64, known: Known) -> Self {
        let offset_ms = known.settled_ms - up_ms;
        let mut clock = Self {
            up_ms,
            offset_ms,
            least_offset_ms: offset_ms,
            guess_until_ms: up_ms + PROOF_MS,
            jump: None,
            proved_ms: known.proved_ms,
            notice: None,
            has_news: true,
        };
        clock.guess(wall_ms - up_ms);
        clock.read(wall_ms, up_ms);
        clock
    }

    /// Follows the system clock, unless it is earlier than a time at which the server has already run.
    fn guess(&mut self, offset_ms: i64) -> bool {
        let gap_ms = offset_ms - self.least_offset_ms;
        if gap_ms >= -TOLERANCE_MS {
            self.offset_ms = offset_ms;
            self.guess_until_ms = self.up_ms + if gap_ms > SLACK_MS { gap_ms.min(PROOF_MS) } else { 0 };
            self.jump = None;
        }
        gap_ms >= -TOLERANCE_MS
    }

    fn read(&mut self, wall_ms: i64, up_ms: i64) {
        let (passed_ms, was_guess) = ((up_ms - self.up_ms).max(0), self.is_guess());
        self.up_ms += passed_ms;
        let seen_ms = wall_ms - up_ms;
        let ahead_ms = seen_ms - self.offset_ms;
        if ahead_ms.abs() <= TOLERANCE_MS {
            if let Some((jumped_ms, since_ms)) = self.jump.take() {
                let (by, lasted) = (distance(jumped_ms - seen_ms), span(up_ms - since_ms));
                self.tell(format!("the system clock was {by} for {lasted}; Lancer kept its own time"));
            }
            self.offset_ms = seen_ms;
        } else if was_guess && self.guess(seen_ms) {
            self.tell(format!("the server started with a clock that was {}", distance(-ahead_ms)));
        } else {
            self.jump.take_if(|(jumped_ms, _)| (*jumped_ms - seen_ms).abs() > TOLERANCE_MS);
            self.has_news |= self.jump.is_none();
            if up_ms - self.jump.get_or_insert((seen_ms, up_ms)).1 >= PROOF_MS {
                (self.offset_ms, self.jump) = (seen_ms, None);
                let by = distance(ahead_ms);
                self.tell(format!("the system clock jumped to {by} and stayed there, so Lancer followed it"));
            }
        }
        let speed = if was_guess { 1 } else { CATCH_UP };
        self.proved_ms = self.now_ms().min(self.proved_ms + passed_ms * speed);
    }

    fn now_ms(&self) -> i64 {
        self.up_ms + self.offset_ms
    }

    fn is_guess(&self) -> bool {
        self.up_ms < self.guess_until_ms
    }

    fn tell(&mut self, what: String) {
        self.has_news |= self.notice.as_ref().is_none_or(|(_, at_ms)| self.up_ms - at_ms > SLACK_MS);
        self.notice = Some((format!("at {:.0}, {what}", timestamp(self.now_ms())), self.up_ms));
    }

    fn warnings(&self) -> Vec<String> {
        let doubt = match self.jump {
            Some((jumped_ms, since_ms)) => Some(format!(
                "the system clock has jumped to {}; Lancer keeps its own time, and follows in {} unless the clock is corrected",
                distance(jumped_ms - self.offset_ms),
                span(since_ms + PROOF_MS - self.up_ms)
            )),
            None => self.is_guess().then(|| format!(
                "by the system clock the server was stopped for {}; in case the clock is wrong, no hour is marked complete until {:.0}",
                span(self.offset_ms - self.least_offset_ms),
                timestamp(self.guess_until_ms + self.offset_ms)
            )),
        };
        let past = self.notice.iter().filter(|(_, at_ms)| self.up_ms - at_ms < NOTICE_MS);
        doubt.into_iter().chain(past.map(|(what, _)| what.clone())).collect()
    }
}

fn span(ms: i64) -> Period {
    let unit_s = if ms.abs() < 600_000 { 1 } else { 60 };
    Period::seconds((ms.unsigned_abs() / 1000 + unit_s / 2) / unit_s * unit_s)
}

/// Describes a clock difference, such as `8h ahead`.
pub fn distance(ahead_ms: i64) -> String {
    format!("{} {}", span(ahead_ms), if ahead_ms < 0 { "behind" } else { "ahead" })
}

/// Reads the system clock and the uptime at one moment. The uptime includes a laptop's sleep.
fn sample() -> (i64, i64) {
    #[cfg(target_os = "linux")]
    const UPTIME: ClockId = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    const UPTIME: ClockId = ClockId::CLOCK_MONOTONIC;
    let up_ms = || clock_gettime(UPTIME).map_or(0, |up| std::time::Duration::from(up).as_millis() as i64);
    loop {
        // A process that is suspended between the two readings would see a jump.
        let (before_ms, wall_ms) = (up_ms(), jiff::Timestamp::now().as_millisecond());
        if up_ms() - before_ms < 1000 {
            return (wall_ms, before_ms);
        }
    }
}

/// Returns the system time, and the result of `ask`, which is `None` in a process that has not called [`start`].
fn with_clock<T>(ask: impl FnOnce(&mut Clock) -> T) -> (i64, Option<T>) {
    let (wall_ms, up_ms) = sample();
    let mut clock = CLOCK.lock().unwrap_or_else(PoisonError::into_inner);
    clock.iter_mut().for_each(|clock| clock.read(wall_ms, up_ms));
    (wall_ms, clock.as_mut().map(ask))
}

/// Starts checking the system clock for jumps. Only a server calls this.
pub fn start(known: Known) {
    let (wall_ms, up_ms) = sample();
    *CLOCK.lock().unwrap_or_else(PoisonError::into_inner) = Some(Clock::start(wall_ms, up_ms, known));
}

/// The time, in milliseconds since the epoch.
pub fn now_ms() -> i64 {
    let (wall_ms, own_ms) = with_clock(|clock| clock.now_ms());
    own_ms.unwrap_or(wall_ms)
}

/// Returns a time that has certainly been reached. All deletion by age uses this.
pub fn proved_ms() -> i64 {
    let (wall_ms, proved_ms) = with_clock(|clock| clock.proved_ms);
    proved_ms.unwrap_or(wall_ms)
}

/// How far [`proved_ms`] is behind [`now_ms`].
pub fn unproved_ms() -> i64 {
    with_clock(|clock| clock.now_ms() - clock.proved_ms).1.unwrap_or(0)
}

/// While the time is a guess, returns when it will have lasted long enough for hours to be marked.
pub fn unsettled_until_ms() -> Option<i64> {
    with_clock(|clock| clock.is_guess().then_some(clock.guess_until_ms + clock.offset_ms)).1?
}

/// Returns the times to store for the next start, or `None` while the time is a guess.
pub fn known() -> Option<Known> {
    let known = |clock: &mut Clock| Known { settled_ms: clock.now_ms(), proved_ms: clock.proved_ms };
    with_clock(|clock| (!clock.is_guess()).then(|| known(clock))).1?
}

/// Whether a stored time can only have come from a wrong clock.
pub fn is_future(time_ms: i64) -> bool {
    time_ms > now_ms() + SLACK_MS
}

/// Returns the arrival time of a record stamped `time_ms` that follows a record that arrived at `last_ms`. Arrival time
/// stands still through a small step back, and follows a large step.
pub fn arrival_after(last_ms: i64, time_ms: i64) -> i64 {
    if time_ms < last_ms - SLACK_MS { time_ms } else { time_ms.max(last_ms) }
}

/// Adds a clock problem that was found elsewhere to the warnings of `status`.
pub fn report(what: String) {
    with_clock(|clock| clock.tell(what));
}

/// Returns the clock's problems: current, or from the last day.
pub fn warnings() -> Vec<String> {
    with_clock(|clock| clock.warnings()).1.unwrap_or_default()
}

/// The [`warnings`], if there is a new one to log.
pub fn take_news() -> Vec<String> {
    with_clock(|clock| std::mem::take(&mut clock.has_news).then(|| clock.warnings()))
        .1
        .flatten()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: i64 = 1_796_126_400_000;
    const HOUR: i64 = 3_600_000;

    fn started_after(stopped_ms: i64) -> Clock {
        Clock::start(NOON + stopped_ms, 0, Known { settled_ms: NOON, proved_ms: NOON })
    }

    /// Runs for a while with the system clock `ahead_ms` from noon plus the uptime. Returns the errors of both times.
    fn run(clock: &mut Clock, lasting_ms: i64, ahead_ms: i64) -> [i64; 2] {
        for up_ms in (clock.up_ms..=clock.up_ms + lasting_ms).step_by(1000) {
            clock.read(NOON + up_ms + ahead_ms, up_ms);
        }
        [clock.now_ms(), clock.proved_ms].map(|ms| ms - NOON - clock.up_ms)
    }

    #[test]
    fn a_jump_that_is_corrected_changes_nothing() {
        for ahead_ms in [8 * HOUR, 960 * HOUR, -8 * HOUR] {
            let mut clock = started_after(0);
            assert_eq!(run(&mut clock, 8000, ahead_ms), [0, 0]);
            assert!(clock.warnings()[0].contains("follows in 592s"), "{:?}", clock.warnings());
            assert_eq!(run(&mut clock, 1000, 0), [0, 0]);
            assert!(clock.warnings()[0].contains(&format!("was {} for 8s", distance(ahead_ms))));
            run(&mut clock, NOTICE_MS, 0);
            assert_eq!(clock.warnings(), [""; 0]);
        }
    }

    #[test]
    fn a_jump_that_lasts_is_followed_and_deleting_catches_up_slowly() {
        let mut clock = started_after(0);
        assert_eq!(run(&mut clock, PROOF_MS - 1000, 960 * HOUR), [0, 0]);
        assert_eq!(run(&mut clock, HOUR, 960 * HOUR), [960 * HOUR, 23 * HOUR]);
        assert_eq!(run(&mut clock, 41 * HOUR, 960 * HOUR), [960 * HOUR; 2]);
    }

    #[test]
    fn a_long_stop_is_a_guess_that_a_correction_ends_at_once() {
        assert!(!started_after(SLACK_MS).is_guess());
        let mut clock = started_after(960 * HOUR);
        assert_eq!((run(&mut clock, 8000, 960 * HOUR), clock.is_guess()), ([960 * HOUR, 0], true));
        assert_eq!((run(&mut clock, 0, 5000)[0], clock.is_guess()), (5000, false));

        let mut clock = started_after(2 * HOUR);
        assert_eq!((run(&mut clock, PROOF_MS, 2 * HOUR), clock.is_guess()), ([2 * HOUR, 0], false));
    }

    #[test]
    fn a_start_in_the_past_goes_on_from_the_last_known_time() {
        let mut clock = started_after(-NOON);
        assert_eq!(run(&mut clock, 8000, -NOON), [0, 0]);
        assert_eq!(run(&mut clock, 0, 2 * HOUR), [2 * HOUR, 0]);
    }
}
