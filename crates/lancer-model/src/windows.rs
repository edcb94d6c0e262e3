//! Cutting time into windows.

use std::ops::Range;

use jiff::civil::date;
use jiff::tz::TimeZone;
use jiff::{Span, ToSpan};

use crate::{Period, Zone, timestamp};

/// Back-to-back windows of one length. Whole days are calendar days in the zone, and weeks start on
/// Monday; any other length counts from the epoch.
#[derive(Debug, Clone, PartialEq)]
pub struct Windows {
    length: Period,
    zone: TimeZone,
}

impl Windows {
    /// Windows of a length above zero.
    pub fn new(length: Period, zone: &Zone) -> Self {
        Self { length, zone: zone.0.clone() }
    }

    /// Their usual length.
    pub fn length(&self) -> Period {
        self.length
    }

    /// The window that holds an instant, in milliseconds since the epoch.
    pub fn containing(&self, ms: i64) -> Range<i64> {
        let length = self.length.ms();
        let calendar =
            (length % Period::DAY.ms() == 0).then(|| self.calendar_days(ms, length / Period::DAY.ms()));
        let start = ms - ms.rem_euclid(length);
        calendar.and_then(Result::ok).unwrap_or(start..start + length)
    }

    /// Returns the span of `count` consecutive windows that ends with `last`.
    pub fn ending_with(&self, last: &Range<i64>, count: i64) -> Range<i64> {
        self.containing(last.start.midpoint(last.end) - (count - 1) * self.length.ms()).start..last.end
    }

    fn calendar_days(&self, ms: i64, days: i64) -> Result<Range<i64>, jiff::Error> {
        let monday = date(1970, 1, 5);
        let day = i64::from((self.zone.to_datetime(timestamp(ms)).date() - monday).get_days());
        let first = monday.checked_add(Span::new().try_days(day - day.rem_euclid(days))?)?;
        let midnight = |date: jiff::civil::Date| {
            date.to_zoned_datetime(self.zone.clone()).map(|at| at.timestamp().as_millisecond())
        };
        Ok(midnight(first)?..midnight(first.checked_add(days.days())?)?)
    }
}

/// Whether an event's time is plausible. Before the year 2000, or over a day after arrival, means a broken clock.
pub fn is_believable(time_ms: i64, received_ms: i64) -> bool {
    (946_684_800_000..=received_ms.saturating_add(Period::DAY.ms())).contains(&time_ms)
}
