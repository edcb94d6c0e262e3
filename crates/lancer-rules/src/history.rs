//! What a rule remembers of its earlier windows.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::{Span, ZonedDateTime};
use lancer_learn::series::SEASON_DAYS;
use lancer_model::{Period, Windows, Zone, timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::formula::Kind;
use crate::groups::GroupKey;
use crate::number::Number;
use crate::state::State;
use crate::{Rule, anomaly};

const DAY_MS: i64 = Period::DAY.ms();

/// How far back a comparison looks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Back {
    Previous,
    By(Period),
}

impl Back {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let period =
            text.parse::<Period>().ok().filter(|period| (1000..=400 * DAY_MS).contains(&period.ms()));
        period.map(Self::By).or(text.eq_ignore_ascii_case("previous").then_some(Self::Previous))
    }

    pub(crate) fn days(days: u64) -> Self {
        Self::By(Period::seconds(days * 86_400))
    }
}

/// The values that one window stores for later windows to compare with.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Memo(pub(crate) BTreeMap<GroupKey, Remembered>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Remembered {
    /// One for each of the rule's comparisons.
    pub(crate) recalls: Vec<Option<Recall>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Recall {
    Value(Number),
    Point(Point),
    Distribution(State),
}

/// The value of an `anomaly_score`'s metric.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) value: f64,
}

/// The memos of the same window on each of the earlier days that give its season.
pub(crate) type Seasons<'a> = [Option<&'a Memo>; SEASON_DAYS.len()];

/// A rule's memos, by the start of their windows.
pub type Past = BTreeMap<i64, Memo>;

/// The stretch of time that is being judged.
#[derive(Debug, Clone)]
pub struct Moment {
    /// The window. For a check of a whole input, it is an empty range at the time of the check.
    pub span: Range<i64>,
    /// How time is cut into windows. `None` for a check of a whole input.
    pub windows: Option<Windows>,
    /// The time zone that defines calendar days.
    pub zone: Zone,
}

impl Moment {
    /// Returns the possible starts of the same window a period earlier, and the best match. Whole days go by the calendar,
    /// so a change of the clocks shifts nothing. A job never runs at quite the same time twice, so for a whole input the
    /// nearest run within half the period counts.
    fn earlier(&self, back: Back) -> (Range<i64>, i64) {
        let middle = self.span.start.midpoint(self.span.end);
        let (target, slack) = match back {
            Back::Previous => (self.span.start - 1, 400 * DAY_MS),
            Back::By(period) => {
                let days = (period.ms() % DAY_MS == 0)
                    .then(|| self.local(middle).checked_sub(Span::new().days(period.ms() / DAY_MS)).ok());
                (
                    days.flatten().map_or(middle - period.ms(), |at| at.timestamp().as_millisecond()),
                    period.ms().min(DAY_MS) / 2,
                )
            }
        };
        match &self.windows {
            Some(windows) => {
                let start = windows.containing(target.min(self.span.start - 1)).start;
                (start..start + 1, start)
            }
            None => (target - slack..(target + slack).min(self.span.start), target),
        }
    }

    /// Returns the rule's window that ends with this moment. Only a sliding window is longer than the moment.
    pub fn window(&self, rule: &Rule) -> Range<i64> {
        self.windows
            .as_ref()
            .map_or(self.span.clone(), |windows| windows.ending_with(&self.span, rule.steps()))
    }

    pub(crate) fn seasons<'a>(&self, past: &'a Past) -> Seasons<'a> {
        SEASON_DAYS.map(|days| self.recall(past, Back::days(days)))
    }

    fn local(&self, ms: i64) -> ZonedDateTime {
        timestamp(ms).to_zoned_datetime(self.zone.0.clone())
    }

    /// The memo of the same window a period earlier.
    pub(crate) fn recall<'a>(&self, past: &'a Past, back: Back) -> Option<&'a Memo> {
        let (starts, best) = self.earlier(back);
        past.range(starts).min_by_key(|(start, _)| (*start - best).abs()).map(|(_, memo)| memo)
    }
}

impl Rule {
    /// Returns the starts of the earlier windows that may be needed to judge `moment`.
    pub fn looks_back_to(&self, moment: &Moment) -> Vec<Range<i64>> {
        let of = |kind| match kind {
            Kind::Change(back) | Kind::Drift(back) => vec![moment.earlier(back).0],
            Kind::Anomaly => SEASON_DAYS.map(|days| moment.earlier(Back::days(days)).0).into(),
        };
        self.comparisons.iter().flat_map(|comparison| of(comparison.kind)).collect()
    }

    /// How long after its window's end a memo may be needed. Zero if the rule never looks back.
    pub fn keeps_ms(&self, window: Option<Period>) -> i64 {
        let of = |kind| match kind {
            Kind::Change(Back::By(period)) | Kind::Drift(Back::By(period)) => period.ms(),
            Kind::Change(Back::Previous) | Kind::Drift(Back::Previous) => {
                window.map_or(400 * DAY_MS, Period::ms)
            }
            Kind::Anomaly => anomaly::HISTORY_MS,
        };
        self.comparisons.iter().map(|comparison| of(comparison.kind) + DAY_MS).max().unwrap_or(0)
    }

    /// Returns the key of the rule's memos. The key stays the same when only a threshold or a period changes, provided that
    /// the rule has a name.
    pub fn series(&self, window: Option<Period>) -> i64 {
        let subjects: Vec<_> = self.comparisons.iter().map(|comparison| &comparison.text).collect();
        let mut identity = vec![
            json!(self.spec.name()),
            json!(subjects),
            json!(self.spec.filter),
            json!(self.spec.by),
            json!(window),
        ];
        identity.extend(self.spec.every.filter(|_| self.steps() > 1).map(|every| json!(every)));
        let identity = json!(identity);
        (xxhash_rust::xxh3::xxh3_64(identity.to_string().as_bytes()) >> 1) as i64
    }
}

impl Memo {
    /// Encodes the memo under its format's version. Version 1 also said whether the rule had failed.
    pub fn encode(&self) -> String {
        serde_json::to_string(&BTreeMap::from([("2", self)])).unwrap_or_default()
    }

    /// Decodes a memo. `None` if it is damaged, or from a newer Lancer.
    pub fn decode(text: &str) -> Option<Self> {
        lancer_model::stored::Version(2).decode(text).ok()
    }

    /// Returns the value that one comparison stored for a group.
    pub(crate) fn of(&self, group: &GroupKey, comparison: usize) -> Option<&Recall> {
        self.0.get(group)?.recalls.get(comparison)?.as_ref()
    }
}
