//! Which rules to suggest for a field.
//!
//! A rule must hold on the data that comes next, of which the input is only a sample. So it is suggested only if it holds
//! steadily from the first rows to the last, and it leaves room for the few odd rows that all real data has.

use lancer_model::api::{RuleResult, plain};
use lancer_model::{RuleSpec, Type};
use serde::Serialize;
use serde_json::Number;

/// A field with no more values than this may be a closed list.
const MAX_LISTED: u64 = 12;
/// With fewer rows than this for each value, a list is not believed to be whole.
const ROWS_PER_VALUE: u64 = 10;
/// Words in the names of fields that get new values as time goes on, or when something goes wrong.
const OPEN_ENDED: [&str; 24] = [
    "time",
    "timestamp",
    "date",
    "day",
    "weekday",
    "week",
    "month",
    "quarter",
    "season",
    "year",
    "period",
    "version",
    "release",
    "build",
    "host",
    "hostname",
    "pod",
    "level",
    "severity",
    "error",
    "message",
    "msg",
    "logger",
    "thread",
];
/// Words in the names of amounts that are not negative.
const AMOUNTS: [&str; 22] = [
    "price",
    "cost",
    "amount",
    "total",
    "fee",
    "fare",
    "quantity",
    "qty",
    "count",
    "size",
    "bytes",
    "length",
    "weight",
    "distance",
    "age",
    "duration",
    "latency",
    "elapsed",
    "ms",
    "seconds",
    "volume",
    "population",
];
/// Words that make such an amount a difference.
const SIGNED: [&str; 8] = ["change", "delta", "diff", "net", "growth", "offset", "log", "delay"];

#[derive(Debug, Serialize)]
pub(crate) struct Field {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) kind: Type,
    pub(crate) missing: u64,
    pub(crate) wrong_type: u64,
    /// The number of distinct values, to within 2%.
    pub(crate) distinct: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) median: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max: Option<Number>,
    /// All the distinct values, if there are few.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) values: Vec<serde_json::Value>,
    #[serde(skip)]
    pub(crate) sql: String,
    #[serde(skip)]
    pub(crate) shape: Option<&'static str>,
    #[serde(skip)]
    pub(crate) spread: Spread,
}

/// How a field is spread over the input's quarters.
#[derive(Debug, Default)]
pub(crate) struct Spread {
    /// The least and the greatest percentage of rows that lack it.
    missing: (f64, f64),
    /// Whether each of the field's values appears in at least three of the four quarters.
    has_steady_values: bool,
    is_unique: bool,
}

/// The words of a name such as `order.unitPrice`, in lowercase.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut last) = (String::new(), ' ');
    for character in name.chars() {
        spaced.extend((character.is_uppercase() && last.is_lowercase()).then_some(' '));
        spaced.push(if character.is_alphabetic() { character } else { ' ' });
        last = character;
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

impl Field {
    fn has_word(&self, among: &[&str]) -> bool {
        words(&self.name).iter().any(|word| among.contains(&word.as_str()))
    }

    /// Returns a rule that measures the field's nulls and, where that may apply, one that lists its values or tests it as a key.
    pub(crate) fn follow_ups(&self, rows: u64) -> Vec<RuleSpec> {
        let (present, sql) = (rows - self.missing, &self.sql);
        let is_named_as_key = words(&self.name)
            .last()
            .is_some_and(|word| ["id", "key", "uuid", "guid"].contains(&word.as_str()));
        let second = if !matches!(self.kind, Type::Int | Type::String) || present == 0 {
            None
        } else if self.distinct <= MAX_LISTED && 2 * self.distinct <= present {
            Some(RuleSpec { by: vec![sql.clone()], ..RuleSpec::new("count() > 0") })
        } else {
            let is_key = (is_named_as_key || self.shape == Some("is_uuid"))
                && self.distinct as f64 >= 0.97 * present as f64;
            is_key.then(|| RuleSpec::new(&format!("duplicate_count({sql}) = 0")))
        };
        [RuleSpec::new(&format!("missing_percent({sql}) = 0"))].into_iter().chain(second).collect()
    }

    /// Records the results of the `follow_ups` rules, for each quarter and for the whole.
    pub(crate) fn take_in(&mut self, results: Vec<[Vec<RuleResult>; 5]>) {
        let shares = || results[0].iter().flatten().filter_map(|result| result.value.as_ref()?.as_f64());
        self.spread.missing = (shares().fold(100.0, f64::min), shares().fold(0.0, f64::max));
        let Some([quarters @ .., whole]) = results.get(1) else { return };
        self.spread.is_unique = whole[0].group.is_empty() && whole[0].value == Some(0.into());
        self.values.extend(
            whole.iter().flat_map(|result| result.group.values()).filter(|value| !value.is_null()).cloned(),
        );
        let has = |quarter: &Vec<RuleResult>, value| {
            quarter.iter().any(|result| result.group.values().any(|own| own == value))
        };
        let is_steady = |value| quarters.iter().filter(|quarter| has(quarter, value)).count() >= 3;
        self.spread.has_steady_values = self.values.iter().all(is_steady);
    }

    pub(crate) fn suggest(&self, rows: u64, is_first: bool) -> Vec<String> {
        let (sql, present, (least, most)) = (&self.sql, rows - self.missing, self.spread.missing);
        // The rule of three: something unseen in n rows may still occur in 3 of n. This allows three times that rate.
        let room = |floor: f64| (900.0 / present as f64).max(floor).ceil();
        let mostly = |test: String| {
            Some(format!("invalid_percent({test}) < {}%", room(5.0)))
                .filter(|_| self.wrong_type == 0 && room(5.0) < 50.0)
        };

        // An id of something else can be unique in a sample by chance.
        let is_own_id = is_first
            || words(&self.name).len() == 1
            || self.has_word(&["event", "request", "message", "record", "row"]);
        let is_key = self.spread.is_unique && is_own_id && self.missing == 0 && rows >= 20;
        let limit = (most + 2.0 * (most - least) + room(10.0)).ceil();
        let presence = match is_key {
            true => Some(format!("missing_count({sql}) = 0")),
            false => (limit <= 50.0).then(|| format!("missing_percent({sql}) < {limit}%")),
        };

        let is_word =
            |text: String| text.len() <= 60 && !text.contains(|c: char| c.is_control() || c.is_ascii_digit());
        let is_listed = self.kind == Type::String
            && self.values.len() > 1
            && self.values.len() as u64 * ROWS_PER_VALUE <= present
            && self.spread.has_steady_values
            && self.shape.is_none()
            && !self.has_word(&OPEN_ENDED)
            && self.values.iter().all(|value| is_word(plain(value)));
        let quoted =
            Vec::from_iter(self.values.iter().map(|value| format!("'{}'", plain(value).replace('\'', "''"))));
        let is_amount = self.has_word(&AMOUNTS)
            && !self.has_word(&SIGNED)
            && self.min.as_ref().is_some_and(|min| min.as_f64() >= Some(0.0));
        let checks = [
            presence,
            is_key.then(|| format!("duplicate_count({sql}) = 0")),
            mostly(format!("{sql} in ({})", quoted.join(", "))).filter(|_| is_listed),
            self.shape.and_then(|shape| mostly(format!("{shape}({sql})"))),
            mostly(format!("{sql} >= 0")).filter(|_| is_amount),
            // Only a value that is not a number fails this.
            mostly(format!("abs({sql}) >= 0")).filter(|_| !is_amount && self.kind == Type::Float),
        ];
        checks.into_iter().flatten().collect()
    }
}
