//! A rule's values over time, with its failures.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use lancer_catalog::WindowResults;
use lancer_model::api::{Expected, RuleHistory, RuleLine, RuleResult, SourceFile, Verdict};
use lancer_model::{LEARNED, Period, RuleVersion, Stream, StreamSpec, now_ms, yaml};
use lancer_rules::Rule;
use serde::Deserialize;
use serde_json::{Map, Number, Value};
use utoipa::IntoParams;

use crate::results::require_rule;
use crate::{Api, Error, Named, Result};

const MAX_POINTS: i64 = 360;
const MAX_LINES: usize = 12;
const MAX_FAILURES: usize = 20;
/// Roughly the most results of failing windows that are read: two weeks of one-minute windows, with five groups.
const MAX_SEARCHED: usize = 100_000;
const PAGE: i64 = 500;

type Key = Map<String, Value>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Options {
    /// The rule's name.
    rule: String,
    /// How far back. An hour by default.
    #[param(value_type = Option<String>)]
    since: Option<Period>,
    /// A group, as JSON. Only this group's failures are returned, and its line comes first.
    group: Option<String>,
}

/// Returns a rule's values by group, and its failures. Where there are more windows than points, each point is its group's
/// worst window.
#[utoipa::path(get, path = "/v1/streams/{stream}/rules/history", params(("stream" = String, Path), Options), responses((status = OK, body = RuleHistory)))]
pub(crate) async fn history(
    State(api): State<Api>,
    Named(stream): Named,
    Query(Options { rule, since, group }): Query<Options>,
) -> Result<Json<RuleHistory>> {
    let (catalog, length_ms) = (api.buffer.catalog(), since.map_or(3_600_000, Period::ms));
    let (since_ms, step_ms) = (now_ms() - length_ms, (length_ms / MAX_POINTS).max(1));
    let mut chart = Chart { chosen: parse_group(group.as_deref())?, step_ms, ..Chart::default() };
    catalog.worst_results(stream.id, &rule, since_ms, step_ms, |window| chart.add(window)).await?;
    if chart.points.is_empty() {
        require_rule(&api, &stream, &rule).await?;
    }
    // The rule's worst window may not be every group's.
    let (mut until_ms, mut searched) = (Some(i64::MAX), 0);
    while let Some(last_ms) = until_ms.filter(|_| searched < MAX_SEARCHED) {
        let page = catalog.troubled_results(stream.id, &rule, since_ms + 1..=last_ms, PAGE).await?;
        until_ms = page.get(PAGE as usize - 1).map(|oldest| oldest.end_ms - 1);
        searched += page.iter().map(|window| window.results.len().max(4)).sum::<usize>();
        page.into_iter().for_each(|window| chart.add(window));
    }
    let (mut versions, mut thresholds) = (Versions::default(), Vec::new());
    for (_, version) in chart.points.keys() {
        let then = versions.of(&api, &stream, *version, &rule).await?;
        thresholds.push(then.and_then(|then| Some(then.rule.as_ref()?.thresholds())).unzip());
    }
    let mut history = RuleHistory { searched_from_ms: until_ms, ..chart.finish() };
    (history.thresholds, history.warn_thresholds) = thresholds.into_iter().unzip();
    Ok(Json(history))
}

/// A rule as it was in one version.
pub(crate) struct Then {
    pub(crate) version: RuleVersion,
    /// The parsed rule. `None` for a query.
    pub(crate) rule: Option<Rule>,
}

/// Finds a rule's versions, in its stream or in the revisions that introduced them.
#[derive(Default)]
pub(crate) struct Versions(HashMap<i64, Option<Arc<Then>>>);

impl Versions {
    /// Returns one version of a rule. `None` for a rule that is checked elsewhere.
    pub(crate) async fn of(
        &mut self,
        api: &Api,
        stream: &Stream,
        id: i64,
        name: &str,
    ) -> Result<Option<Arc<Then>>> {
        if let Some(known) = self.0.get(&id) {
            return Ok(known.clone());
        }
        let mut version = stream.rules.iter().find(|version| version.id == id).cloned();
        if version.is_none() && id > 0 {
            let revision = api.buffer.catalog().revisions(stream.id, (id >> 16) as u32 + 1, 1).await?.pop();
            let file = revision.map(|revision| SourceFile { name: String::new(), text: revision.yaml });
            let spec = file.and_then(|file| yaml::parse::<StreamSpec>(&file).ok()?.pop());
            version = spec.and_then(|spec| {
                Stream::create(stream.id, spec, 0)
                    .ok()?
                    .rules
                    .into_iter()
                    .find(|version| version.spec.name() == name)
            });
        }
        let then =
            version.map(|version| Arc::new(Then { rule: lancer_quality::rule_of(&version).ok(), version }));
        Ok(self.0.entry(id).or_insert(then).clone())
    }
}

#[derive(Default)]
struct Chart {
    chosen: Option<Key>,
    step_ms: i64,
    /// By step and rule version: the start of the rule's worst window there.
    points: BTreeMap<(i64, i64), i64>,
    groups: HashMap<Key, Group>,
    /// Ordered by their window's end, the newest first, and then by their position in the window.
    failures: BTreeMap<(Reverse<i64>, usize), RuleResult>,
}

#[derive(Default)]
struct Group {
    /// By step and rule version: the group's worst window, or the latest of equally bad windows.
    points: BTreeMap<(i64, i64), Point>,
}

struct Point {
    end_ms: i64,
    rows: u64,
    value: Option<f64>,
    verdict: Verdict,
    expected: Option<Expected>,
}

impl Chart {
    /// Adds a window's results. The same window may be added twice.
    fn add(&mut self, WindowResults { end_ms, version, results, .. }: WindowResults) {
        let (key, start) =
            (((end_ms - 1) / self.step_ms, version), results.first().and_then(|result| result.window_start));
        self.points.entry(key).or_insert(start.map_or(end_ms, |start| start.as_millisecond()));
        for (place, result) in results.into_iter().enumerate() {
            // The learned checks have a group for each incident, and one line.
            let line = if result.rule == LEARNED { Map::new() } else { result.group.clone() };
            let (points, RuleResult { rows, verdict, expected, .. }) =
                (&mut self.groups.entry(line).or_default().points, &result);
            if points
                .get(&key)
                .is_none_or(|known| (known.verdict.severity(), known.end_ms) < (verdict.severity(), end_ms))
            {
                let value = result.value.as_ref().and_then(Number::as_f64);
                points.insert(
                    key,
                    Point { end_ms, rows: *rows, value, verdict: *verdict, expected: *expected },
                );
            }
            if verdict.is_failing()
                && self.chosen.as_ref().is_none_or(|chosen| is_same(chosen, &result.group))
            {
                self.failures.insert((Reverse(end_ms), place), result);
                if self.failures.len() > MAX_FAILURES {
                    self.failures.pop_last();
                }
            }
        }
    }

    fn finish(self) -> RuleHistory {
        let Self { chosen, points, groups, failures, .. } = self;
        // A group's weight: how often it failed, and then its rows.
        let weight = |group: &Group| {
            let all = || group.points.values();
            (
                all().filter(|point| point.verdict.is_failing()).count(),
                all().map(|point| point.rows).sum::<u64>(),
            )
        };
        // A grouped rule's empty window has one result with no group.
        let is_grouped = groups.len() > 1;
        let mut groups = Vec::from_iter(
            groups
                .into_iter()
                .filter(|(key, group)| !(is_grouped && key.is_empty() && weight(group) == (0, 0))),
        );
        groups.sort_by_cached_key(|(key, group)| {
            Reverse((chosen.as_ref().is_some_and(|chosen| is_same(chosen, key)), weight(group)))
        });
        let more_groups = groups.len().saturating_sub(MAX_LINES);
        let line = |(group, own): (Key, Group)| {
            let each = || points.keys().map(|key| own.points.get(key));
            let has_range = own.points.values().any(|point| point.expected.is_some());
            RuleLine {
                group,
                values: each().map(|point| point?.value).collect(),
                verdicts: each().map(|point| point.map_or(Verdict::NoData, |point| point.verdict)).collect(),
                expected: each().filter(|_| has_range).map(|point| point?.expected).collect(),
            }
        };
        RuleHistory {
            lines: groups.into_iter().take(MAX_LINES).map(line).collect(),
            starts_ms: points.into_values().collect(),
            more_groups,
            thresholds: Vec::new(),
            warn_thresholds: Vec::new(),
            failures: failures.into_values().collect(),
            searched_from_ms: None,
        }
    }
}

pub(crate) fn parse_group(text: Option<&str>) -> Result<Option<Key>> {
    let group = text.map(serde_json::from_str).transpose();
    group.map_err(|_| Error::invalid(r#"`group` must be a JSON object, such as {"os":"ios"}"#))
}

/// Whether two groups are equal. Numbers are compared by value, because JavaScript writes 1.0 as 1.
pub(crate) fn is_same(a: &Key, b: &Key) -> bool {
    let is_equal = |a: &Value, b: &Value| a == b || (b.is_f64() && a.as_f64() == b.as_f64());
    a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_equal(a, b)))
}
