//! How far a view has gone on one side of its centre.
//!
//! A peak that was reached once may have been an incident, so it excuses later peaks for a few days only.
//! A height that was reached twice is part of the series, and is kept for weeks.

use serde::{Deserialize, Serialize};

use super::{DAY_MS, HISTORY_DAYS};

/// Peaks within this many days of the record belong to the same event.
const SAME_EVENT_DAYS: f64 = 0.25;
/// In this many days, the record's lead over the usual limit shrinks to 1/e.
const RECORD_FADE_DAYS: f64 = 4.0;
/// An earlier event widens a limit by at most this factor, so that a huge one hides little.
const MAX_WIDENING: f64 = 2.0;
/// Repeated heights are kept for the current period and the one before.
const PERIOD_MS: i64 = HISTORY_DAYS * DAY_MS / 2;

/// The peaks on one side, as distances from the centre. Times are the detector's age in days.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Peaks {
    record: f64,
    record_hour: u32,
    /// The greatest height that was reached twice, in this period and in the last.
    repeated: [f64; 2],
}

type Stored = (f64, u32, f64, f64);

impl From<Stored> for Peaks {
    fn from((record, record_hour, this_period, last_period): Stored) -> Self {
        Self { record, record_hour, repeated: [this_period, last_period] }
    }
}

impl From<Peaks> for Stored {
    fn from(peaks: Peaks) -> Self {
        (peaks.record, peaks.record_hour, peaks.repeated[0], peaks.repeated[1])
    }
}

impl Peaks {
    /// The greatest height that was reached on two occasions.
    pub(super) fn repeated(&self) -> f64 {
        self.repeated[0].max(self.repeated[1])
    }

    /// The height that the record still excuses, where `usual` is the limit without the record.
    pub(super) fn excused(&self, today: f64, usual: f64) -> f64 {
        let age = self.record_age(today);
        let record = if age < SAME_EVENT_DAYS { self.record } else { self.record.min(MAX_WIDENING * usual) };
        self.repeated() + (record - self.repeated()) * (-age / RECORD_FADE_DAYS).exp()
    }

    /// Adds a peak that is over. `usual` is the limit without the record, if the series has shown a scale.
    pub(super) fn add(&mut self, height: f64, today: f64, usual: Option<f64>) {
        let repeated = height.min(self.record).min(usual.map_or(f64::MAX, |usual| MAX_WIDENING * usual));
        if repeated > self.repeated[0] && self.record_age(today) >= SAME_EVENT_DAYS {
            self.repeated[0] = shorten(repeated);
        }
        if height > self.record {
            (self.record, self.record_hour) = (shorten(height), (today * 24.0) as u32);
        }
    }

    /// Forgets what has become too old as the time went from `from_ms` to `to_ms`.
    pub(super) fn expire(&mut self, today: f64, from_ms: i64, to_ms: i64) {
        // Periods count from the epoch, so that they do not depend on when the detector started.
        match to_ms.div_euclid(PERIOD_MS) - from_ms.div_euclid(PERIOD_MS) {
            ..=0 => {}
            1 => self.repeated = [0.0, self.repeated[0]],
            _ => self.repeated = [0.0; 2],
        }
        if self.record_age(today) > HISTORY_DAYS as f64 {
            self.record = 0.0;
        }
    }

    fn record_age(&self, today: f64) -> f64 {
        today - f64::from(self.record_hour) / 24.0
    }
}

/// Rounds a height up to three digits, which keeps the stored state short.
fn shorten(height: f64) -> f64 {
    let places = 2 - height.log10().floor().max(-300.0) as i32;
    let power = 10_f64.powi(places.abs());
    if places > 0 { (height * power).ceil() / power } else { (height / power).ceil() * power }
}
