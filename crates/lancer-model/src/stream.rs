//! A stream as the catalog keeps it: its spec, and what Lancer must remember of its earlier specs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::growth::Growth;
use crate::{
    BufferSpec, Format, LEARNED, Layer, Period, RuleSpec, Schema, Size, StreamDefaults, StreamSpec, Windows,
    Zone,
};

/// When an event-time rule changes, events that lag by up to this much lose no window.
pub const MAX_HANDOVER_MS: i64 = 60_000;

/// How many "this is expected" answers are kept for the learned checks to read.
const MAX_EXPECTED: usize = 100;
const MAX_RULINGS: usize = 100;

/// What becomes of quarantined events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// They are delivered after all.
    Release,
    /// They are deleted.
    Discard,
}

/// A release or a discard, recorded so that a sink that is added later can repeat it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Ruling {
    revision: u32,
    at_ms: i64,
    rule: Option<String>,
    fate: Fate,
}

/// Distinguishes a stream from an earlier stream of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub i64);

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Where a stream's spec has come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    /// The server made it, and no file has described the stream since.
    Server,
    /// A file that was applied.
    File,
}

/// A stream that exists.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    /// Never reused.
    pub id: StreamId,
    /// Counts changes to the spec, from 1. Each record in the buffer carries the revision that it arrived under.
    pub revision: u32,
    /// When it was created.
    pub created_ms: i64,
    /// Its settings now.
    pub spec: StreamSpec,
    /// Its columns.
    pub schema: Schema,
    /// The rules that apply, will apply, or still have windows to finish.
    pub rules: Vec<RuleVersion>,
    /// How many partitions it was created with.
    pub first_partitions: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) growths: Vec<Growth>,
    /// If it extends a template: the keys that the stream sets itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<Layer>,
    /// Where its spec came from. Unknown if it was last created or applied before catalog version 5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    /// If it has moved from one machine into a cluster: where it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<FormerHome>,
    /// Whether its first events chose its format, and no spec has changed that.
    pub is_format_found: bool,
    /// If it was recovered from its buffer: where each partition then ended. Its sinks may hold events before that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recovered_to: Vec<u64>,
    /// How many erasures have been asked for.
    #[serde(default, skip_serializing_if = "crate::spec::is_default")]
    pub erasures: u32,
    /// The last incidents that users have said were expected, each with its number, from 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expected: Vec<(u32, String)>,
    /// Each set of rules with `quarantine` that it has had, with the revision that introduced the set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    quarantines: Vec<(u32, Vec<RuleSpec>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rulings: Vec<Ruling>,
    /// The name and SQL of each `query:` rule that it no longer has. Their results may still have samples.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    former_queries: BTreeSet<(String, String)>,
    /// Each format that it has had, with the revision that introduced the format.
    formats: Vec<(u32, Format)>,
    /// For each sink that was added after the stream was created: the revision that added it.
    added_sinks: BTreeMap<String, u32>,
    steering: BTreeMap<String, Steering>,
}

/// What a stream keeps of the single server that it was moved from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerHome {
    /// That server's data directory. The stream's sinks with a relative `url`, or none, are still under it.
    pub data_dir: std::path::PathBuf,
    /// For each partition: the disk offset of the first record in its Kafka topic. Readers still see that offset.
    pub first_offsets: Vec<u64>,
}

/// The requests that commands have made of a sink. `apply` never changes them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Steering {
    /// Whether the sink is paused, so that its events wait in the buffer.
    pub is_paused: bool,
    /// How many replays of its dead letters have been asked for.
    pub replays: u32,
    /// How many releases of its quarantined events have been asked for.
    #[serde(default, skip_serializing_if = "crate::spec::is_default")]
    pub releases: u32,
}

/// One version of a rule, which applies over a range of arrival time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleVersion {
    /// Unique in the stream: made of the revision that introduced the rule, and its position in that revision.
    pub id: i64,
    /// The rule.
    pub spec: RuleSpec,
    /// Its window: its own, or the stream's.
    pub window: Period,
    /// The zone of its calendar days.
    pub zone: Zone,
    /// If it follows event time: how long a window waits for stragglers.
    pub grace: Option<Period>,
    /// Where its first window starts.
    pub from_ms: i64,
    /// Once the rule has been changed or removed: none of this version's windows ends after this time.
    pub until_ms: Option<i64>,
}

impl RuleVersion {
    /// Whether the stream has had it from the start.
    pub fn is_original(&self) -> bool {
        self.id >> 16 == 1
    }

    /// Returns the rule's windows, or for a sliding window, its steps.
    pub fn windows(&self) -> Windows {
        Windows::new(self.spec.every.unwrap_or(self.window), &self.zone)
    }

    /// Returns the slices that arrival time is cut into. An event-time rule checks its watermark once in each slice.
    pub fn slices(&self) -> Windows {
        let seconds = (self.windows().length().ms() as u64 / 12_000).clamp(1, 10);
        self.grace.map_or(self.windows(), |_| Windows::new(Period::seconds(seconds), &self.zone))
    }

    /// Once the rule has been changed or removed, returns the time after which none of this version's slices ends.
    pub fn reads_until_ms(&self) -> Option<i64> {
        Some(
            self.until_ms?
                + self.grace.map_or(0, |grace| grace.ms() + MAX_HANDOVER_MS + self.slices().length().ms()),
        )
    }

    /// Whether it reads the events that arrive in one of its slices.
    pub fn covers(&self, slice: &std::ops::Range<i64>) -> bool {
        self.from_ms < slice.end && self.reads_until_ms().is_none_or(|until| slice.end <= until)
    }

    fn means_the_same(&self, other: &Self) -> bool {
        let has_days =
            self.window >= Period::DAY || self.spec.during.is_some() || self.spec.name() == LEARNED;
        let same_days = !has_days || self.zone == other.zone;
        let same_windows = (self.window, self.grace) == (other.window, other.grace) && same_days;
        self.spec.without_actions() == other.spec.without_actions() && same_windows
    }
}

impl Stream {
    /// Creates a stream. It has no earlier events, so its rules start with the window that is already open.
    pub fn create(id: StreamId, mut spec: StreamSpec, now_ms: i64) -> Result<Self, String> {
        let first_partitions = *spec.partitions.get_or_insert(1);
        let mut schema = Schema::default();
        schema.declare(&spec.schema, &spec.format, &spec.transform).map_err(|(_, problem)| problem)?;
        let rules = versions(&spec, 1, |windows| windows.containing(now_ms).start);
        let (formats, added_sinks) = (vec![(1, spec.format.clone())], BTreeMap::new());
        let quarantines =
            Vec::from_iter(Some((1, quarantining(&spec))).filter(|(_, rules)| !rules.is_empty()));
        Ok(Self {
            id,
            revision: 1,
            created_ms: now_ms,
            spec,
            schema,
            rules,
            first_partitions,
            growths: Vec::new(),
            layer: None,
            provenance: Some(Provenance::Server),
            moved_from: None,
            is_format_found: false,
            recovered_to: Vec::new(),
            erasures: 0,
            expected: Vec::new(),
            quarantines,
            rulings: Vec::new(),
            former_queries: BTreeSet::new(),
            formats,
            added_sinks,
            steering: BTreeMap::new(),
        })
    }

    /// The stream under a new spec. A new or changed rule starts with its next whole window.
    ///
    /// `judged_ms` is how far results are complete; rule versions that ended before it are forgotten.
    pub fn revise(&self, mut spec: StreamSpec, now_ms: i64, judged_ms: i64) -> Result<Self, String> {
        let topic = |spec: &StreamSpec| spec.source.as_ref().map(|source| source.kafka.topic.clone());
        let partitions = *spec.partitions.get_or_insert(self.partitions());
        if topic(&spec) != topic(&self.spec) {
            return Err(
                "a stream's `source` topic is fixed once it exists; use another name, or delete it first"
                    .into(),
            );
        } else if partitions < self.partitions() {
            return Err(format!("`partitions` is {}, and can only be raised", self.partitions()));
        }
        let mut next = self.clone();
        if spec == self.spec && !self.has_outdated_rules() {
            return Ok(next);
        }
        next.revision += 1;
        if partitions > self.partitions() && spec.source.is_none() {
            next.grow(partitions, now_ms);
        }
        next.schema.declare(&spec.schema, &spec.format, &spec.transform).map_err(|(_, problem)| problem)?;
        if spec.format != self.spec.format {
            next.is_format_found = false;
            next.formats.push((next.revision, spec.format.clone()));
        }
        if quarantining(&spec) != quarantining(&self.spec) {
            next.quarantines.push((next.revision, quarantining(&spec)));
        }
        let removed = self.spec.rules.iter().filter(|rule| !spec.rules.contains(rule));
        next.former_queries
            .extend(removed.filter_map(|rule| Some((rule.name().to_owned(), rule.query.clone()?))));
        let added = spec.sinks.keys().filter(|name| !self.spec.sinks.contains_key(*name));
        next.steering
            .iter_mut()
            .for_each(|(name, steering)| steering.is_paused &= spec.sinks.contains_key(name));
        next.added_sinks.extend(added.map(|name| (name.clone(), next.revision)));

        let mut new = versions(&spec, next.revision, |windows| windows.containing(now_ms).end);
        for old in next.rules.iter_mut().filter(|rule| rule.until_ms.is_none()) {
            match new.iter().position(|rule| rule.means_the_same(old)) {
                Some(at) => old.spec = new.remove(at).spec,
                None => old.until_ms = Some(i64::MAX),
            }
        }
        // A version that was already being replaced may now have to end sooner.
        for old in &mut next.rules {
            let name = old.spec.name();
            let end_ms = match new.iter().find(|rule| rule.spec.name() == name) {
                Some(successor) => successor.from_ms,
                None if spec.all_rules().any(|rule| rule.name() == name) => continue,
                None => now_ms,
            };
            old.until_ms = old.until_ms.map(|until_ms| until_ms.min(end_ms));
        }
        next.rules.retain(|rule| {
            rule.until_ms.is_none()
                || (rule.until_ms > Some(rule.from_ms) && rule.reads_until_ms() > Some(judged_ms))
        });
        next.rules.extend(new);
        next.spec = spec;
        Ok(next)
    }

    /// Whether it lacks a built-in rule, or runs an earlier release's definition. Revising it with its own spec fixes that.
    pub fn has_outdated_rules(&self) -> bool {
        let is_outdated = |rule: RuleSpec| {
            let mut running = self.rules.iter().filter(|version| version.until_ms.is_none());
            !running.any(|version| version.spec.name() == rule.name() && version.spec.check == rule.check)
        };
        self.spec.all_rules().any(is_outdated)
    }

    /// Returns the stream with the future dates from a wrong clock corrected. `None` if it has no such dates.
    pub fn turned_back(&self, now_ms: i64) -> Option<Self> {
        let latest_ms = now_ms + crate::clock::SLACK_MS;
        let is_late = |rule: &RuleVersion, ms: i64| {
            ms > latest_ms + rule.window.ms() + 3_600_000 * i64::from(rule.window >= Period::DAY)
        };
        if self.last_grown_ms() <= latest_ms && !self.rules.iter().any(|rule| is_late(rule, rule.from_ms)) {
            return None;
        }
        let mut next =
            Self { revision: self.revision + 1, created_ms: self.created_ms.min(now_ms), ..self.clone() };
        next.turn_growths_back(now_ms);
        for rule in &mut next.rules {
            let window = rule.windows().containing(now_ms);
            rule.from_ms = rule.from_ms.min(if rule.is_original() { window.start } else { window.end });
            rule.until_ms = rule.until_ms.map(|until_ms| until_ms.min(window.end));
        }
        Some(next)
    }

    /// Rebuilds the stream for a catalog that has lost it. Its buffer starts at `first_ms` and ends at these offsets.
    pub fn recovered(mut self, first_ms: i64, ends: Vec<u64>) -> Self {
        self.rules = versions(&self.spec, 1, |windows| windows.containing(first_ms).start);
        self.steering.values_mut().for_each(|steering| steering.replays = 0);
        self.turn_growths_back(first_ms);
        Self { created_ms: first_ms, recovered_to: ends, erasures: 0, ..self }
    }

    /// Creates a stream of which only the buffer is left. It keeps its events, and reads none until it is given a spec.
    pub fn without_spec(id: StreamId, name: &str, partitions: u32) -> Result<Self, String> {
        let spec = StreamSpec {
            partitions: Some(partitions),
            sinks: BTreeMap::new(),
            built_in_checks: Some(false),
            buffer: BufferSpec { quota: Size::mib(1 << 30), retention: Period::seconds(3650 * 86_400) },
            ..StreamDefaults::default().spec(name, Format::Json)
        };
        Ok(Self { formats: Vec::new(), ..Self::create(id, spec, 0)? })
    }

    /// About how many file descriptors it takes: a segment and a file or connection of each sink, in each partition.
    pub fn descriptors(&self) -> u64 {
        u64::from(self.partitions()) * (u64::from(self.spec.source.is_none()) + self.spec.sinks.len() as u64)
    }

    /// Whether a file has ever described it. With unknown provenance, true unless its first events chose its format.
    pub fn is_from_file(&self) -> bool {
        self.provenance.map_or(!self.is_format_found, |provenance| provenance == Provenance::File)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.spec.stream
    }

    /// Returns the prefix of `_channel` in a sink's events, for this stream and any earlier stream of the same name.
    pub fn channel_prefix(&self, sink: &str) -> String {
        format!("{}/{sink}/", self.name())
    }

    /// Whether it has a current rule, built-in or its own, other than `query:` rules.
    pub fn is_checked(&self) -> bool {
        self.rules.iter().any(|rule| rule.until_ms.is_none() && rule.spec.query.is_none())
    }

    /// Returns the names of its current and former `query:` rules that may read `stream`.
    pub fn queries_of(&self, stream: &str) -> Vec<&str> {
        let own = self.spec.rules.iter().filter_map(|rule| Some((rule.name(), rule.query.as_ref()?)));
        let all = own.chain(self.former_queries.iter().map(|(name, sql)| (name.as_str(), sql)));
        all.filter(|(_, sql)| sql.contains(stream)).map(|(name, _)| name).collect()
    }

    /// Records the release or discard of the events that were in quarantine at `at_ms`: all, or only one rule's.
    pub fn rule_on(&mut self, rule: Option<String>, at_ms: i64, fate: Fate) {
        self.rulings.push(Ruling { revision: self.revision, at_ms, rule, fate });
        self.rulings.drain(..self.rulings.len().saturating_sub(MAX_RULINGS));
    }

    /// Returns the release or discard, made before `sink` was added, that covers a rule's events from `received_ms`.
    pub fn fate_before(&self, sink: &str, rule: &str, received_ms: i64) -> Option<Fate> {
        let added_at = self.sink_added_at(sink)?;
        let covers = |ruling: &&Ruling| {
            ruling.revision < added_at
                && received_ms <= ruling.at_ms
                && ruling.rule.as_ref().is_none_or(|own| own == rule)
        };
        self.rulings.iter().find(covers).map(|ruling| ruling.fate)
    }

    /// Records that an incident of the learned checks was expected.
    pub fn expect(&mut self, change: String) {
        self.expected.push((self.expected.last().map_or(1, |(last, _)| last + 1), change));
        self.expected.drain(..self.expected.len().saturating_sub(MAX_EXPECTED));
    }

    /// Whether any of its rules has ever had `quarantine`.
    pub fn has_quarantine(&self) -> bool {
        !self.quarantines.is_empty()
    }

    /// Every rule with `quarantine` that it has had.
    pub fn quarantining_rules(&self) -> impl Iterator<Item = &RuleSpec> {
        self.quarantines.iter().flat_map(|(_, rules)| rules)
    }

    /// Returns the quarantining rules for events that arrived under `revision`, and the revision that introduced them.
    pub fn quarantine_at(&self, revision: u32) -> (u32, &[RuleSpec]) {
        let found = self.quarantines.iter().rev().find(|(since, _)| *since <= revision);
        found.map_or((0, &[]), |(since, rules)| (*since, rules))
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> u32 {
        self.spec.partitions.unwrap_or(1)
    }

    /// The revision that last added a sink, unless the stream has had it from the start.
    pub fn sink_added_at(&self, sink: &str) -> Option<u32> {
        self.added_sinks.get(sink).copied()
    }

    /// Returns the requests that commands have made of a sink.
    pub fn steering(&self, sink: &str) -> Steering {
        self.steering.get(sink).copied().unwrap_or_default()
    }

    /// Returns a sink's steering, for changing it.
    pub fn steer(&mut self, sink: &str) -> &mut Steering {
        self.steering.entry(sink.to_owned()).or_default()
    }

    /// Returns the format of events that arrived under `revision`, and the revision that introduced the format.
    pub fn format_at(&self, revision: u32) -> (u32, &Format) {
        let found = self.formats.iter().rev().find(|(since, _)| *since <= revision);
        found.map_or((self.revision, &self.spec.format), |(since, format)| (*since, format))
    }
}

fn quarantining(spec: &StreamSpec) -> Vec<RuleSpec> {
    spec.rules.iter().filter(|rule| rule.quarantine).map(RuleSpec::without_actions).collect()
}

fn versions(spec: &StreamSpec, revision: u32, from_ms: impl Fn(Windows) -> i64) -> Vec<RuleVersion> {
    let version = |(rule, position): (RuleSpec, i64)| {
        let window = rule.window_or(spec.window);
        RuleVersion {
            id: i64::from(revision) << 16 | position,
            grace: spec.grace_of(&rule),
            from_ms: from_ms(Windows::new(rule.every.unwrap_or(window), &spec.time.zone)),
            spec: rule,
            window,
            zone: spec.time.zone.clone(),
            until_ms: None,
        }
    };
    spec.all_rules().zip(0..).map(version).collect()
}
