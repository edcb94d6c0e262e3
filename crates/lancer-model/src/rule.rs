//! A rule as its owner writes it. `docs/rules.md` is the reference.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::shorthand::{Shorthand, TextOrMap, one_or_many, some_one_or_many};
use crate::spec::is_default;
use crate::{Hours, Period};

/// What the names of the built-in checks start with.
pub const BUILT_IN_PREFIX: &str = "lancer.";

/// The name of the built-in rule that holds the learned checks.
pub const LEARNED: &str = "lancer.learned";
/// The key of the group under which the learned checks report an incident.
pub const CHANGE: &str = "change";

/// The checks that every stream has, each with its name, its check and its warning threshold. Checks that must never page
/// anybody have a condition that cannot fail.
const BUILT_IN: [(&str, &str, Option<&str>); 11] = [
    ("loss", "lost_count() = 0", None),
    ("malformed", "100 * malformed_count() / (count() + malformed_count()) < 1%", Some("= 0")),
    ("wrong-types", "100 * wrong_type_count() / count() <= 1%", Some("= 0")),
    ("new-fields", "new_field_count() >= 0", Some("= 0")),
    ("vanished-fields", "vanished_field_count() >= 0", Some("= 0")),
    ("delay", "delay(0.99) >= 0", Some("< 5m")),
    ("processing-time", "processing_time() >= 0", Some("< 1m")),
    ("sink-lag", "sink_lag() < 5m", None),
    ("learned", "unusual_count() = 0", None),
    ("agents", "silent_agent_percent() < 100%", None),
    ("receivers", "failing_receiver_count() = 0", None),
];

pub(crate) fn built_in_rules() -> impl Iterator<Item = RuleSpec> {
    BUILT_IN.into_iter().map(|(name, check, warn)| RuleSpec {
        name: Some(format!("{BUILT_IN_PREFIX}{name}")),
        warn: warn.map(str::to_owned),
        ..RuleSpec::new(check)
    })
}

/// Which time a rule's windows follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// When events reached the buffer. Nothing is ever late.
    #[default]
    Arrival,
    /// The time that events carry.
    Event,
}

/// One rule: a check alone, or a check with options.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct RuleSpec {
    /// The rule's name in results and alerts. By default, its check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// `METRIC OP THRESHOLD`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: String,
    /// In place of a check: SQL over streams or named inputs, whose rows are the failures. A server needs `every` too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// Offline only: the named input to check. By default, all inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// A softer `OP THRESHOLD`, which gives `warn` when it does not hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warn: Option<String>,
    /// Only rows for which this SQL predicate is true are checked.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Each combination of these expressions' values is judged on its own.
    #[serde(default, deserialize_with = "one_or_many", skip_serializing_if = "is_default")]
    #[schema(value_type = crate::Names)]
    pub by: Vec<String>,
    /// Replaces the stream's window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Period>,
    /// How often the rule is evaluated. A longer `window` then slides by this much.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every: Option<Period>,
    /// The days and hours in which it applies, in the stream's zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub during: Option<Hours>,
    /// Whether the events that fail it are kept out of the sinks, until they are released or discarded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quarantine: bool,
    /// Fewer rows than this give `no_data`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_rows: u64,
    /// The verdict when there is nothing to judge.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_no_data: OnNoData,
    /// Replaces the stream's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<Clock>,
    /// Replaces the stream's grace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Period>,
    /// How many windows in a row must fail before it alerts; one by default.
    #[serde(default, rename = "for", deserialize_with = "windows", skip_serializing_if = "Option::is_none")]
    pub fire_after: Option<u32>,
    /// How many windows in a row must pass before its alert is resolved; one by default.
    #[serde(default, deserialize_with = "windows", skip_serializing_if = "Option::is_none")]
    pub resolve_after: Option<u32>,
    /// Replaces the stream's receivers. An empty list notifies nobody.
    #[serde(default, deserialize_with = "some_one_or_many", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<crate::Names>)]
    pub notify: Option<Vec<String>>,
}

/// Reads a number of windows. The error says that it is a count, because other tools take a duration here.
fn windows<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    struct Count(u32);
    impl std::str::FromStr for Count {
        type Err = String;

        fn from_str(text: &str) -> Result<Self, String> {
            text.parse().map(Self).map_err(|_| {
                format!("give a number of windows, not `{text}`; with `window: 1m`, five minutes is 5")
            })
        }
    }
    deserializer
        .deserialize_any(crate::units::FromText(std::marker::PhantomData))
        .map(|Count(count)| Some(count))
}

impl RuleSpec {
    /// A rule with no options.
    pub fn new(check: &str) -> Self {
        Self { check: check.to_owned(), ..Self::default() }
    }

    /// What results call the rule: its name, or else its query or its check.
    pub fn name(&self) -> &str {
        self.name.as_deref().or(self.query.as_deref()).unwrap_or(&self.check)
    }

    /// Whether two rules measure the same thing: they have the same metric or query, `input`, `where` and `by`.
    pub fn measures_as(&self, other: &Self) -> bool {
        let metric = |rule: &Self| rule.check.rfind(')').map(|end| rule.check[..end].to_owned());
        (metric(self), &self.query, &self.input, &self.filter, &self.by)
            == (metric(other), &other.query, &other.input, &other.filter, &other.by)
    }

    /// Returns the rule's window, or the stream's `default`. A query without a `window` uses its `every`.
    pub fn window_or(&self, default: Period) -> Period {
        self.window.or(self.every.filter(|_| self.query.is_some())).unwrap_or(default)
    }

    /// Returns the rule without the options that only control what a failure triggers, and so change no result.
    pub fn without_actions(&self) -> Self {
        Self { fire_after: None, resolve_after: None, notify: None, quarantine: false, ..self.clone() }
    }
}

impl Serialize for RuleSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if *self == Self::new(&self.check) {
            self.check.serialize(serializer)
        } else {
            Self::serialize(self, serializer)
        }
    }
}

impl<'de> Deserialize<'de> for RuleSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrMap::<Self>(std::marker::PhantomData))
    }
}

impl Shorthand for RuleSpec {
    const EXPECTING: &str = "a check such as `count() > 0`, or a mapping with `check:`";

    fn from_text(check: &str) -> Self {
        Self::new(check)
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<Self, D::Error> {
        Self::deserialize(map)
    }
}

/// The verdict of a rule that has nothing to judge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnNoData {
    /// `no_data`.
    #[default]
    NoData,
    /// `fail`.
    Fail,
}
