//! A stream as its owner describes it. `docs/streams.md` is the reference.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::cluster::Reservation;
use crate::rule::built_in_rules;
use crate::shorthand::one_or_many;
use crate::units::serde_as_text;
use crate::{
    Clock, Format, Layer, Period, RuleSpec, SinkSpec, Size, SourceSpec, Templates, TransformSpec, Type,
    secrets,
};

/// The name of the sink that a stream has unless it says otherwise.
pub const WAREHOUSE: &str = "warehouse";

/// One stream's settings. Only `stream` is required. A rules file for `lancer check` has the same keys, but needs no name
/// and has its own kind of `format`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StreamSpec<F: Default = Format> {
    /// The stream's name.
    #[serde(default)]
    pub stream: String,
    /// In place of `stream`: the name of a template, whose settings streams take with `extends`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// In a template: patterns of stream names. A stream that is created by its first event extends the template if its name
    /// matches. `*` matches any text.
    #[serde(default, rename = "match", deserialize_with = "one_or_many", skip_serializing_if = "is_default")]
    #[schema(value_type = crate::Names)]
    pub patterns: Vec<String>,
    /// The template that supplies every setting which is not given here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extends: Option<String>,
    /// Whom to ask about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Under overload, a higher priority's rules are cut back last. When disk runs short, its events are refused last.
    #[serde(default)]
    pub priority: Priority,
    /// How the stream's events are decoded.
    #[serde(default)]
    #[schema(value_type = Format)]
    pub format: F,
    /// An external Kafka topic to read the events from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceSpec>,
    /// Capacity that is reserved for expected peaks in traffic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserve: Vec<Reservation>,
    /// How many partitions the stream's buffer has. The number can be raised, but never lowered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions: Option<u32>,
    /// Where an event's time is found.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: TimeSpec,
    /// Declared types, by dotted path: `int`, `float`, `decimal(P,S)`, `bool`, `string`, `binary`, `date`, `timestamp`, `json`, `list<TYPE>` or `map<TYPE>`. Other fields are inferred.
    #[serde(default, deserialize_with = "crate::types::declarations", skip_serializing_if = "is_default")]
    pub schema: BTreeMap<String, Type>,
    /// What is done to each event before anything else sees it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transform: TransformSpec,
    /// The highest rate at which the stream accepts events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_limit: RateLimit,
    /// How much the buffer keeps, and for how long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub buffer: BufferSpec,
    /// The stream's destinations, by name.
    #[serde(default = "default_sinks")]
    pub sinks: BTreeMap<String, SinkSpec>,
    /// Whether its Parquet files get a word index, for searches. By default they do if its format is `log`, `text`, `syslog` or `access_log`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<bool>,
    /// The default window of the stream's rules.
    #[serde(default = "default_window")]
    pub window: Period,
    /// The default clock of the stream's rules.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clock: Clock,
    /// The default grace of the stream's rules: how long an event-time window waits for late events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Period>,
    /// The default receivers of the stream's rules.
    #[serde(default, deserialize_with = "one_or_many", skip_serializing_if = "is_default")]
    #[schema(value_type = crate::Names)]
    pub notify: Vec<String>,
    /// False turns the built-in checks off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_in_checks: Option<bool>,
    /// False turns the learned checks off, and leaves the other built-in checks on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub learned_checks: Option<bool>,
    /// The rules that check the stream's events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<RuleSpec>,
}

impl<F: Default> StreamSpec<F> {
    /// A stream with every default.
    pub fn new(name: &str, format: F) -> Self {
        Self {
            stream: name.to_owned(),
            template: None,
            patterns: Vec::new(),
            extends: None,
            owner: None,
            priority: Priority::default(),
            format,
            source: None,
            reserve: Vec::new(),
            partitions: None,
            time: TimeSpec::default(),
            schema: BTreeMap::new(),
            transform: TransformSpec::default(),
            rate_limit: RateLimit::default(),
            buffer: BufferSpec::default(),
            sinks: default_sinks(),
            search: None,
            window: default_window(),
            clock: Clock::default(),
            grace: None,
            notify: Vec::new(),
            built_in_checks: None,
            learned_checks: None,
            rules: Vec::new(),
        }
    }

    /// Returns the stream's own rules, and then the built-in checks that no own rule replaces by name.
    pub fn all_rules(&self) -> impl Iterator<Item = RuleSpec> {
        let is_wanted = |rule: &RuleSpec| {
            self.built_in_checks != Some(false)
                && (self.learned_checks != Some(false) || rule.name() != crate::LEARNED)
                && self.rules.iter().all(|own| own.name() != rule.name())
        };
        self.rules.iter().cloned().chain(built_in_rules().filter(is_wanted))
    }

    /// A rule's grace, if it follows event time. A query always does.
    pub fn grace_of(&self, rule: &RuleSpec) -> Option<Period> {
        let grace = rule.grace.or(self.grace).unwrap_or(Period::seconds(10));
        (rule.clock.unwrap_or(self.clock) == Clock::Event || rule.query.is_some()).then_some(grace)
    }

    /// Whether any of its alerts go to a receiver.
    pub fn notifies(&self, receiver: &str) -> bool {
        self.notify
            .iter()
            .chain(self.rules.iter().flat_map(|rule| rule.notify.iter().flatten()))
            .any(|name| name == receiver)
    }

    /// The receivers of a rule's alerts.
    pub fn receivers_of<'a>(&'a self, rule: &'a RuleSpec) -> &'a [String] {
        rule.notify.as_deref().unwrap_or(&self.notify)
    }
}

impl StreamSpec {
    /// Whether its Parquet files get a word index.
    pub fn is_indexed(&self) -> bool {
        self.search
            .unwrap_or(matches!(self.format, Format::Log | Format::Text | Format::Syslog | Format::AccessLog))
    }

    /// Returns the spec with its secrets masked, for display.
    pub fn masked(&self) -> Self {
        let mut shown = self.clone();
        shown.secrets().into_values().for_each(|secret| *secret = secrets::masked(secret));
        shown
    }

    /// Restores from `stored` each secret that this spec has only in masked form.
    pub fn keep_secrets_of(&mut self, stored: &Self) {
        let mut stored = stored.clone();
        let stored = stored.secrets();
        for (name, given) in self.secrets() {
            if let Some(stored) = stored.get(&name).filter(|stored| *given == secrets::masked(stored)) {
                given.clone_from(stored);
            }
        }
    }

    /// Returns the key of a secret that this spec has only in masked form, if any.
    pub fn hidden_secret(&self) -> Option<String> {
        let is_hidden = |secret: &str| secret == "***" || secret.ends_with("/***");
        self.clone()
            .secrets()
            .into_iter()
            .find(|(_, secret)| is_hidden(secret))
            .map(|((_, key), _)| key.to_owned())
    }

    /// Returns the spec's secrets, by their sink, if any, and their key.
    pub(crate) fn secrets(&mut self) -> BTreeMap<(&str, &str), &mut String> {
        let registry = match &mut self.format {
            Format::Avro(avro) => {
                avro.registry.as_mut().filter(|url| url.contains('@') || url.ends_with("***"))
            }
            _ => None,
        };
        let properties = self.source.iter_mut().flat_map(|source| &mut source.kafka.properties);
        let of_source = properties.filter(|(key, value)| {
            let has_secret_part = value.contains(['@', '?']) || value.ends_with("***");
            key.ends_with("password") || key.ends_with("secret") || (key.ends_with("url") && has_secret_part)
        });
        let mask_key = self.transform.mask.as_mut().map(|mask| &mut mask.key).filter(|key| !key.is_empty());
        let own = [("key", mask_key), ("registry", registry)];
        let own = own.into_iter().chain(of_source.map(|(key, value)| (key.as_str(), Some(value))));
        let of_sinks = self
            .sinks
            .iter_mut()
            .flat_map(|(name, sink)| sink.secrets().map(|(key, secret)| ((name.as_str(), key), secret)));
        own.filter_map(|(key, secret)| Some((("", key), secret?))).chain(of_sinks).collect()
    }
}

/// A server's defaults for the settings that streams leave out.
#[derive(Debug, Clone, Default)]
pub struct StreamDefaults {
    /// The number of partitions of a new stream.
    pub partitions: Option<u32>,
    /// The directory of the `warehouse` sinks, if it is not under the data directory.
    pub warehouse: Option<String>,
    /// Whether there are other nodes, which cannot see this one's data directory.
    pub is_cluster: bool,
}

impl StreamDefaults {
    /// Returns the spec of a stream that is created by its first events.
    pub fn spec(&self, name: &str, format: Format) -> StreamSpec {
        StreamSpec { partitions: self.partitions, sinks: self.sinks(name), ..StreamSpec::new(name, format) }
    }

    /// The spec of a stream that its first events create, and its own keys if a template matches its name.
    pub fn first_spec(
        &self,
        name: &str,
        format: Format,
        templates: &Templates,
    ) -> Result<(StreamSpec, Option<Layer>), String> {
        let Some(template) = templates.matching(name) else { return Ok((self.spec(name, format), None)) };
        let own = Layer::bare(name, template);
        let merged = templates.expand(&own)?;
        let mut spec = merged.spec()?;
        spec.partitions = spec.partitions.or(self.partitions);
        if !merged.gives("format") {
            spec.format = format;
        }
        if !merged.gives("sinks") {
            spec.sinks = self.sinks(name);
        }
        Ok((spec, Some(own)))
    }

    /// The sinks of a stream that names none, and has no source.
    pub fn sinks(&self, stream: &str) -> BTreeMap<String, SinkSpec> {
        let url = self.warehouse.as_ref().map(|dir| format!("{}/{stream}", dir.trim_end_matches('/')));
        let has_place = url.is_some() || !self.is_cluster;
        has_place
            .then(|| (WAREHOUSE.to_owned(), SinkSpec { url, ..SinkSpec::default() }))
            .into_iter()
            .collect()
    }
}

fn default_sinks() -> BTreeMap<String, SinkSpec> {
    BTreeMap::from([(WAREHOUSE.to_owned(), SinkSpec::default())])
}

fn default_window() -> Period {
    Period::seconds(60)
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How much a stream matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize, ToSchema)]
pub enum Priority {
    /// The highest priority.
    #[serde(alias = "p0")]
    P0,
    /// The middle priority.
    #[serde(alias = "p1")]
    P1,
    /// The lowest priority.
    #[default]
    #[serde(alias = "p2")]
    P2,
}

/// Where an event's time is found.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TimeSpec {
    /// The dotted path of the time field. Without it, the usual names are tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// The time zone for times without a zone, for the warehouse's directories, and for day-long windows.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Zone,
}

/// A time zone, by its IANA name.
#[derive(Debug, Clone, PartialEq)]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name.eq_ignore_ascii_case("UTC") {
            return Ok(Self::default());
        }
        let help = |_| format!("`{name}` is not a time zone: use a name such as UTC or Asia/Shanghai");
        TimeZone::get(name).map(Self).map_err(help)
    }
}

impl Zone {
    /// The calendar day of an instant, as `2026-12-01`.
    pub fn day_of(&self, ms: i64) -> String {
        self.0.to_datetime(crate::timestamp(ms)).date().to_string()
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}

serde_as_text!(Zone, "Asia/Shanghai");

/// A limit on the average rate of events.
#[derive(Debug, Clone, Copy, PartialEq, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RateLimit {
    /// Events a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    /// Uncompressed bytes a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<Size>,
}

/// How much of a stream the buffer keeps.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct BufferSpec {
    /// The most disk space that the stream's buffer may use.
    pub quota: Size,
    /// How long delivered events are kept, while there is room.
    pub retention: Period,
}

impl Default for BufferSpec {
    fn default() -> Self {
        Self { quota: Size::mib(10 << 10), retention: Period::seconds(3600) }
    }
}
