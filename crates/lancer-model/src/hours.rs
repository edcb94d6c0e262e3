//! The hours of the week in which a rule applies.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::units::serde_as_text;
use crate::{Zone, timestamp};

const DAY: usize = 24 * 60;
const WEEK: usize = 7 * DAY;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Days, hours or both, such as `Mon-Fri 09:00-18:00; Sat 10:00-14:00`.
#[derive(Debug, Clone, PartialEq)]
pub struct Hours {
    text: String,
    /// For each minute of the week, from Monday 00:00, whether it is included.
    minutes: std::sync::Arc<[bool]>,
}

impl Hours {
    /// Whether an instant is within these hours, in a zone's local time.
    pub fn contain(&self, ms: i64, zone: &Zone) -> bool {
        self.minutes[(zone.week_ms(ms) / 60_000) as usize]
    }

    /// Returns whether any of a time span is within these hours, and whether all of it is.
    pub fn cover(&self, span: &Range<i64>, zone: &Zone) -> (bool, bool) {
        let first_ms = span.start - span.start.rem_euclid(60_000);
        let minutes = (first_ms..span.end).step_by(60_000).take(WEEK).map(|ms| self.contain(ms, zone));
        minutes.fold((false, true), |(some, all), is_within| (some || is_within, all && is_within))
    }
}

impl Zone {
    /// Returns the milliseconds from Monday 00:00 local time to an instant.
    pub fn week_ms(&self, ms: i64) -> i64 {
        let local_ms = ms + 1000 * i64::from(self.0.to_offset(timestamp(ms)).seconds());
        // The epoch was on a Thursday.
        (local_ms + 3 * 86_400_000).rem_euclid(WEEK as i64 * 60_000)
    }
}

/// The numbers of the days in `mon`, `mon-fri`, `weekdays` or `weekends`.
fn days(word: &str) -> Option<Vec<usize>> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name));
    let (first, last) = match word.trim_end_matches('s') {
        "weekday" => (0, 4),
        "weekend" => (5, 6),
        _ => word.split_once('-').map_or(day(word).zip(day(word)), |(a, b)| day(a).zip(day(b)))?,
    };
    Some((0..=(last + 7 - first) % 7).map(|later| (first + later) % 7).collect())
}

/// Parses `9-17` or `09:30-17:00` as minutes of a day. A range that passes midnight counts on beyond the day's end.
fn times(word: &str) -> Option<Range<usize>> {
    let minute = |time: &str| {
        let (hour, minute) = time.split_once(':').unwrap_or((time, "0"));
        let (hour, minute) = (usize::from(hour.parse::<u8>().ok()?), usize::from(minute.parse::<u8>().ok()?));
        Some(60 * hour + minute).filter(|all| minute < 60 && *all <= DAY)
    };
    let (from, until) = word.split_once('-').and_then(|(from, until)| minute(from).zip(minute(until)))?;
    (from != until).then_some(from..until + if until < from { DAY } else { 0 })
}

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let advice = "write days, hours or both, such as `Mon-Fri 09:00-18:00; Sat 10:00-14:00`";
        let (mut minutes, lower) = (vec![false; WEEK], text.to_lowercase().replace('–', "-"));
        let joined = Vec::from_iter(lower.split('-').map(str::trim)).join("-");
        for part in joined.split(';').filter(|part| !part.trim().is_empty()) {
            let (mut on, mut at) = (Vec::new(), Vec::new());
            for word in part.split([' ', ',']).filter(|word| !word.is_empty()) {
                match (days(word), times(word)) {
                    (Some(_), _) if !at.is_empty() && !on.is_empty() => {
                        return Err(format!("put `;` before `{word}`, if it has other hours; {advice}"));
                    }
                    (Some(days), _) => on.extend(days),
                    (_, Some(times)) => at.push(times),
                    _ => return Err(format!("`{word}` is neither days nor hours; {advice}")),
                }
            }
            at.extend(at.is_empty().then_some(0..DAY));
            for day in (0..7).filter(|day| on.is_empty() || on.contains(day)) {
                at.iter().cloned().flatten().for_each(|minute| minutes[(day * DAY + minute) % WEEK] = true);
            }
        }
        minutes
            .contains(&true)
            .then(|| Self { text: text.into(), minutes: minutes.into() })
            .ok_or(advice.into())
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(Hours, "Mon-Fri 09:00-18:00");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_are_read_as_people_write_them() {
        let zone: Zone = "Asia/Kolkata".parse().unwrap();
        // The 4th is a Friday.
        let times = ["04T08:59", "04T09:00", "04T17:59", "04T18:00", "04T23:00", "05T01:00", "05T11:00"];
        for (text, expected) in [
            ("Mon-Fri 09:00-18:00", "0110000"),
            ("weekdays 9 - 18; Saturday 10:00-14:00", "0110001"),
            ("09:00-18:00 fri", "0110000"),
            ("Fri 22:00-06:00", "0000110"),
            ("Sat, Sun", "0000011"),
            ("sat-thu", "0000011"),
            ("00:00-09:00, 18:00-24:00", "1001110"),
        ] {
            let hours: Hours = text.parse().unwrap();
            let ms =
                |time| format!("2026-12-{time}+05:30").parse::<jiff::Timestamp>().unwrap().as_millisecond();
            let found = times.map(|time| u8::from(hours.contain(ms(time), &zone)).to_string());
            assert_eq!(found.concat(), expected, "{text}");
        }
        for text in ["", "9am-5pm", "25:00-26:00", "09:00-09:00", "Mon 9-10, Tue 11-12", "m-f"] {
            assert!(text.parse::<Hours>().unwrap_err().contains("such as"), "{text}");
        }
    }
}
