//! Which hour an event is filed under, and when that hour is complete.

use jiff::tz::TimeZone;
use lancer_decode::Rows;
use lancer_model::{Count, Counts, Late, SinkSpec, Zone, is_believable, timestamp};
use serde::{Deserialize, Serialize};

use crate::cells::micros;

const HOUR_MS: i64 = 3_600_000;

/// An hour of local time, identified by its end. When the clocks go back, one `Hour` lasts two hours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Hour(i64);

#[derive(Clone)]
pub(crate) struct Calendar {
    zone: TimeZone,
    grace_ms: i64,
    late: Late,
}

impl Hour {
    /// The last hour of each row's UTC day. An Iceberg table files a row under that day, even if the row is late.
    pub(super) fn days_of(rows: &Rows) -> Vec<Self> {
        let day = |time_us: &i64| Self((time_us.div_euclid(24_000 * HOUR_MS) + 1) * 24 * HOUR_MS);
        micros(&rows.batch, "_time").iter().map(day).collect()
    }

    /// Its date in UTC.
    pub(super) fn date(self) -> String {
        timestamp(self.0 - 1).strftime("%Y-%m-%d").to_string()
    }
}

impl Calendar {
    pub(crate) fn new(zone: &Zone, spec: &SinkSpec) -> Self {
        Self { zone: zone.0.clone(), grace_ms: spec.grace().ms(), late: spec.late }
    }

    pub(crate) fn hour_of(&self, ms: i64) -> Hour {
        let local = |ms| ms + i64::from(self.zone.to_offset(timestamp(ms)).seconds()) * 1000;
        let end = ms + HOUR_MS - local(ms).rem_euclid(HOUR_MS);
        if local(end).div_euclid(HOUR_MS) == local(ms).div_euclid(HOUR_MS) {
            self.hour_of(end)
        } else {
            Hour(end)
        }
    }

    pub(crate) fn directory(&self, hour: Hour) -> String {
        self.zone.to_datetime(timestamp(hour.0 - 1)).strftime("dt=%Y-%m-%d/hour=%H").to_string()
    }

    /// Events of the hour that arrive from this time on are late.
    pub(crate) fn due_ms(&self, hour: Hour) -> i64 {
        hour.0 + self.grace_ms
    }

    pub(super) fn first_due_after(&self, ms: i64) -> Hour {
        self.hour_of(ms - self.grace_ms)
    }

    /// The hours that fall due after `after_ms` and no later than `by_ms`.
    pub(super) fn due_between(&self, after_ms: i64, by_ms: i64) -> impl Iterator<Item = Hour> {
        let next = |hour: &Hour| Some(self.first_due_after(self.due_ms(*hour)));
        std::iter::successors(Some(self.first_due_after(after_ms)), next)
            .take_while(move |hour| self.due_ms(*hour) <= by_ms)
    }

    /// The hour that each row goes to, and the counts of late and untimed rows. It depends on no clock, so after
    /// a crash every row is filed the same. A replayed dead letter counts as having arrived at `floor_ms`.
    pub(super) fn file(&self, rows: &Rows, floor_ms: i64) -> (Vec<Hour>, Counts) {
        let mut counts = Counts::default();
        // The hour last looked up, and the earliest instant known to be in it.
        let mut last = (i64::MAX, Hour(0));
        let mut hour_of = |ms: i64| {
            if !(last.0..last.1.0).contains(&ms) {
                last = (ms, self.hour_of(ms));
            }
            last.1
        };
        let times = micros(&rows.batch, "_time").iter().zip(micros(&rows.batch, "_received"));
        let file = |((time, received), is_untimed): ((&i64, &i64), bool)| {
            let (time, received) = (time.div_euclid(1000), received / 1000);
            let is_untimed = is_untimed || !is_believable(time, received);
            let (own, arrival) = (hour_of(if is_untimed { received } else { time }), received.max(floor_ms));
            let is_late = arrival >= self.due_ms(own);
            counts[Count::Untimed] += i64::from(is_untimed);
            counts[Count::Late] += i64::from(is_late);
            if is_late && self.late == Late::ArrivalHour { self.hour_of(arrival) } else { own }
        };
        (times.zip(&rows.untimed).map(file).collect(), counts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_follow_the_zones_clocks() {
        let ms = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        for (zone, at, directory, end) in [
            ("Asia/Shanghai", "2026-11-30T16:00:00Z", "dt=2026-12-01/hour=00", "2026-11-30T17:00:00Z"),
            ("Asia/Kolkata", "2026-12-01T08:00:00Z", "dt=2026-12-01/hour=13", "2026-12-01T08:30:00Z"),
            ("Europe/Berlin", "2026-03-29T00:59:59Z", "dt=2026-03-29/hour=01", "2026-03-29T01:00:00Z"),
            ("Europe/Berlin", "2026-10-25T00:30:00Z", "dt=2026-10-25/hour=02", "2026-10-25T02:00:00Z"),
            ("Europe/Berlin", "2026-10-25T01:30:00Z", "dt=2026-10-25/hour=02", "2026-10-25T02:00:00Z"),
        ] {
            let calendar = Calendar::new(&zone.parse().unwrap(), &SinkSpec::default());
            let hour = calendar.hour_of(ms(at));
            assert_eq!((calendar.directory(hour).as_str(), hour), (directory, Hour(ms(end))), "{zone} {at}");
        }
    }
}
