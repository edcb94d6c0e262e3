//! Lancer's retention policies and continuous queries, kept in step with the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use lancer_catalog::Catalog;
use lancer_influx::Failure;
use lancer_influx::identifier;
use lancer_model::influx::RulePath;
use lancer_model::{RuleVersion, Stream, now_ms};
use lancer_rules::{Rule, Tabulation};
use tokio::time::{Instant, sleep};

use super::{CQ, FULL, Influx, measurement, tabulation};

/// InfluxDB is asked this often even if no rule has changed, in case somebody else has changed it.
const RECHECK: Duration = Duration::from_secs(30);
const STATEMENTS_AT_ONCE: usize = 20;

/// One rule version's continuous query. Its `n`th aggregate goes in the field `a{n}`.
pub(super) struct Query {
    /// The name of both the query and the measurement that it writes.
    pub(super) name: String,
    pub(super) tabulation: Tabulation,
    /// The target measurement, qualified with `lancer_cq`.
    target: String,
    source: String,
    window_ms: i64,
}

impl Query {
    pub(super) fn of(stream: &Stream, version: &RuleVersion, rule: &Rule) -> Option<Self> {
        let name = format!("lancer_{}_{}", stream.id, version.id);
        Some(Self {
            tabulation: tabulation(stream, version, rule).ok()?,
            target: format!("{}.{name}", CQ.0),
            source: format!("{}.{}", FULL.0, identifier(&measurement(stream))),
            window_ms: version.window.ms(),
            name,
        })
    }

    /// Returns the query's `SELECT`, optionally limited to a time span.
    pub(super) fn select(&self, span_ms: Option<&Range<i64>>) -> String {
        let Self { tabulation, target, source, window_ms, .. } = self;
        let aggregates = tabulation
            .aggregates
            .iter()
            .enumerate()
            .map(|(at, (function, field))| format!("{function}({field}) AS a{at}"));
        let tags: String = tabulation
            .tags
            .iter()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|tag| format!(", {}", identifier(tag)))
            .collect();
        let (aggregates, condition) =
            (aggregates.collect::<Vec<_>>().join(", "), span_ms.map(within).unwrap_or_default());
        format!(
            "SELECT {aggregates} INTO {target} FROM {source} {condition} GROUP BY time({window_ms}ms){tags} fill(none)"
        )
    }

    /// Returns a `SELECT` that reads the query's output for a time span.
    pub(super) fn read(&self, span_ms: &Range<i64>) -> String {
        format!("SELECT * FROM {} {} GROUP BY *", self.target, within(span_ms))
    }

    /// Returns the statement that creates the query. Each window is run twice, to correct a row written before the window's
    /// last points.
    fn create(&self, database: &str) -> String {
        let (name, database, resample_ms) = (&self.name, identifier(database), 2 * self.window_ms);
        format!(
            "CREATE CONTINUOUS QUERY {name} ON {database} RESAMPLE FOR {resample_ms}ms BEGIN {} END",
            self.select(None)
        )
    }
}

fn within(span_ms: &Range<i64>) -> String {
    format!("WHERE time >= {}ms AND time < {}ms", span_ms.start, span_ms.end)
}

fn is_own(name: &str) -> bool {
    let parts = name.strip_prefix("lancer_").and_then(|rest| rest.split_once('_'));
    parts.is_some_and(|(stream, version)| {
        stream.len() == 16 && u64::from_str_radix(stream, 16).is_ok() && version.parse::<i64>().is_ok()
    })
}

/// Creates the database and the retention policies that are missing. Existing ones are left for the operator to alter.
pub(super) async fn prepare(influx: &Influx) -> Result<(), Failure> {
    if influx.state().is_prepared {
        return Ok(());
    }
    let (backend, database) = (&influx.0.backend, identifier(&influx.0.database));
    let (known, mut statements) =
        match backend.query("", &format!("SHOW RETENTION POLICIES ON {database}")).await {
            Err(Failure::Refused(_, why)) if why.contains("database not found") => {
                (Vec::new(), vec![format!("CREATE DATABASE {database}")])
            }
            known => (known?, Vec::new()),
        };
    for (policy, keeps) in [FULL, CQ] {
        if !known.iter().any(|all| all.values.iter().any(|row| all.get(row, "name") == policy)) {
            statements.push(format!(
                "CREATE RETENTION POLICY {policy} ON {database} DURATION {}ms REPLICATION 1",
                keeps.ms()
            ));
        }
    }
    if !statements.is_empty() {
        backend.query("", &statements.join("; ")).await?;
    }
    influx.state().is_prepared = true;
    Ok(())
}

/// Keeps one continuous query for each rule on the table path, for ever.
pub(super) async fn keep(influx: &Influx, catalog: &Catalog) {
    let (mut changes, mut last) = (catalog.watch(), None);
    loop {
        let (streams, large) = (changes.borrow_and_update().clone(), influx.state().large.clone());
        let revisions: Vec<_> =
            streams.values().map(|stream| (stream.id, stream.revision, large.contains(&stream.id))).collect();
        if last
            .as_ref()
            .is_none_or(|(known, at): &(_, Instant)| *known != revisions || at.elapsed() >= RECHECK)
        {
            let own = influx.clone();
            let wanted = lancer_tasks::blocking(move || {
                streams.values().flat_map(|stream| wanted(&own, stream)).collect()
            })
            .await;
            last = reconcile(influx, wanted).await.map(|()| (revisions, Instant::now()));
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(Duration::from_secs(1)) => {}
        }
    }
}

/// Each query's name, and the statement that creates it.
fn wanted(influx: &Influx, stream: &Stream) -> Vec<(String, String)> {
    let query = |version: &RuleVersion| {
        let rule = crate::rule_of(version)
            .ok()
            .filter(|rule| influx.path(stream, version, rule) == RulePath::Table)?;
        Query::of(stream, version, &rule).map(|query| (query.name.clone(), query.create(&influx.0.database)))
    };
    stream
        .rules
        .iter()
        .filter(|version| version.until_ms.is_none_or(|until_ms| now_ms() < until_ms))
        .filter_map(query)
        .collect()
}

async fn reconcile(influx: &Influx, mut wanted: BTreeMap<String, String>) -> Option<()> {
    let (databases, database) = (influx.query("SHOW CONTINUOUS QUERIES").await?, &influx.0.database);
    let existing = databases
        .iter()
        .filter(|all| all.name == *database)
        .flat_map(|all| all.values.iter().filter_map(|row| all.get(row, "name").as_str()));
    let unwanted = existing.filter(|name| is_own(name) && wanted.remove(*name).is_none());
    let mut statements: Vec<_> = unwanted
        .map(|name| format!("DROP CONTINUOUS QUERY {} ON {}", identifier(name), identifier(database)))
        .collect();
    statements.extend(wanted.into_values());
    for some in statements.chunks(STATEMENTS_AT_ONCE) {
        influx.query(&some.join("; ")).await?;
    }
    Some(())
}
