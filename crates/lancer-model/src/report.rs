//! The daily report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::Verdict;

/// One calendar day of every stream, each in its own zone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// Such as `2026-12-01`.
    pub day: String,
    /// The streams. Streams with loss or failures come first.
    pub streams: Vec<StreamReport>,
}

/// One stream's day.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StreamReport {
    /// Its name.
    pub stream: String,
    /// Whom to ask about it.
    pub owner: Option<String>,
    /// Whether it has been deleted since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// Whether the day is over in its zone. Until then, part of a day is compared with whole ones.
    pub complete: bool,
    /// Events accepted.
    pub events: Figure,
    /// Their bytes.
    pub bytes: Figure,
    /// Events that went missing before the gateway, or that the worst sink lost.
    pub lost: Figure,
    /// The lost events as a percentage of all that were sent.
    pub loss_percent: Option<f64>,
    /// Events that the worst sink has set aside.
    pub dead_lettered: Figure,
    /// How many of its rules' windows failed, or were in error.
    pub failed_windows: Figure,
    /// How many of its rules' windows had each verdict.
    pub verdicts: BTreeMap<Verdict, u64>,
    /// The number of failed windows of each rule that failed.
    pub failed_rules: BTreeMap<String, u64>,
}

/// A day's count, and its changes in percent. A change is null if the stream did not exist for all of the earlier day, or if
/// the count has risen from 0.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Figure {
    /// The count.
    pub value: u64,
    /// The change from the day before.
    pub day_over_day: Option<f64>,
    /// The change from a week before.
    pub week_over_week: Option<f64>,
    /// The change from the same day of the month before, or from that month's last day.
    pub month_over_month: Option<f64>,
}

impl Figure {
    /// Compares a count with the counts of a day, a week and a month before.
    pub fn new(value: u64, earlier: [Option<u64>; 3]) -> Self {
        let change = |earlier: u64| match earlier {
            0 => (value == 0).then_some(0.0),
            _ => Some((1000.0 * (value as f64 / earlier as f64 - 1.0)).round() / 10.0),
        };
        let [day_over_day, week_over_week, month_over_month] =
            earlier.map(|earlier| earlier.and_then(change));
        Self { value, day_over_day, week_over_week, month_over_month }
    }
}

impl std::fmt::Display for Figure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let changes = [("d", self.day_over_day), ("w", self.week_over_week), ("m", self.month_over_month)];
        let is_news = |percent: &f64| self.value > 0 || *percent != 0.0;
        let said = changes.map(|(period, percent)| {
            percent.filter(is_news).map(|percent| format!("{percent:+}% {period}/{period}"))
        });
        match &said.into_iter().flatten().collect::<Vec<_>>()[..] {
            [] => write!(f, "{}", self.value),
            said => write!(f, "{} ({})", self.value, said.join(", ")),
        }
    }
}
