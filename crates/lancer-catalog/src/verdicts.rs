//! Finding results without reading them all: each day's tally of each rule's verdicts.

use std::collections::{BTreeMap, HashMap};

use futures::TryStreamExt;
use lancer_model::api::Verdict;
use lancer_model::{BUILT_IN_PREFIX, StreamId, Zone};
use sqlx::AnyConnection;

use crate::results::{parse, present_until_ms};
use crate::{Catalog, Result, WindowResults};

/// The windows of one stream's rules on one day. Built-in checks' windows count only if they failed.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Tally {
    /// How many windows had each verdict.
    pub verdicts: BTreeMap<Verdict, u64>,
    /// How many of each rule's windows failed, or were in error.
    pub failed_rules: BTreeMap<String, u64>,
}

/// Adds one of a rule's windows to the tally, or subtracts it.
pub(crate) async fn add(
    tx: &mut AnyConnection,
    (stream, zone): (StreamId, &Zone),
    window: &WindowResults,
    severity: i64,
    windows: i64,
) -> Result<()> {
    let upsert = sql!(
        "INSERT INTO daily_verdicts VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (stream, day, version, severity) DO UPDATE
         SET windows = daily_verdicts.windows + $5, last_ms = CASE
             WHEN $5 < 0 AND daily_verdicts.last_ms = $6 THEN $6 - 1
             WHEN daily_verdicts.last_ms < $6 THEN $6 ELSE daily_verdicts.last_ms END",
        stream.0,
        zone.day_of(window.end_ms - 1),
        window.version,
        severity,
        windows,
        window.end_ms,
        window.rule.replace('\0', ""),
    );
    Ok(upsert.execute(tx).await.map(drop)?)
}

fn verdict(severity: i64) -> Verdict {
    Verdict::BY_SEVERITY.get(severity as usize).copied().unwrap_or(Verdict::Error)
}

impl Catalog {
    /// Each stream's tally of a day.
    pub async fn tallies(&self, day: &str) -> Result<HashMap<StreamId, Tally>> {
        let query = select!(
            "SELECT stream, severity, CASE WHEN severity < $2 THEN '' ELSE rule END AS failed, CAST(SUM(windows) AS BIGINT)
             FROM (
                 SELECT stream, severity, windows, rule FROM daily_verdicts WHERE stream IN (SELECT id FROM streams) AND day = $1
                 UNION ALL
                 SELECT stream, severity, windows, rule FROM deleted_verdicts WHERE stream IN (SELECT id FROM deleted_streams) AND day = $1
             ) days WHERE windows > 0 AND (severity >= $2 OR rule NOT LIKE $3)
             GROUP BY stream, severity, failed",
            day,
            Verdict::Error.severity() as i64,
            format!("{BUILT_IN_PREFIX}%"),
        );
        let rows: Vec<(i64, i64, String, i64)> = query.fetch_all(&self.readers).await?;
        let mut tallies = HashMap::<_, Tally>::new();
        for (stream, severity, rule, windows) in rows {
            let tally = tallies.entry(StreamId(stream)).or_default();
            *tally.verdicts.entry(verdict(severity)).or_default() += windows as u64;
            if verdict(severity).is_failing() {
                *tally.failed_rules.entry(rule).or_default() += windows as u64;
            }
        }
        Ok(tallies)
    }

    /// For each stream and rule that has been judged since a day began: its last verdict, and whether it is checked elsewhere.
    pub async fn last_verdicts(
        &self,
        first_day: &str,
    ) -> Result<HashMap<StreamId, BTreeMap<String, (Verdict, bool)>>> {
        let query = select!(
            "SELECT stream, rule, MAX(last_ms * 8 + severity) % 8, MIN(version) FROM daily_verdicts
             WHERE stream IN (SELECT id FROM streams) AND day >= $1 GROUP BY stream, rule",
            first_day,
        );
        let rows: Vec<(i64, String, i64, i64)> = query.fetch_all(&self.readers).await?;
        let mut all = HashMap::<_, BTreeMap<_, _>>::new();
        for (stream, rule, severity, version) in rows {
            all.entry(StreamId(stream)).or_default().insert(rule, (verdict(severity), version < 0));
        }
        Ok(all)
    }

    /// The last window of each of a stream's rules, by its name.
    pub async fn last_results(&self, stream: StreamId) -> Result<HashMap<String, WindowResults>> {
        let query = select!(
            "SELECT closed_ms, end_ms, version, rule, body, packed
             FROM (SELECT version AS own, MAX(last_ms) AS last_ms FROM daily_verdicts WHERE stream = $1 GROUP BY version) newest
             CROSS JOIN results WHERE stream = $1 AND version = own AND end_ms = last_ms ORDER BY end_ms",
            stream.0,
        );
        let windows = query.fetch_all(&self.readers).await?.into_iter().map(parse);
        windows.map(|window| window.map(|window| (window.rule.clone(), window))).collect()
    }

    /// A rule's last few windows that did not pass, of those that end in a range, the newest first.
    pub async fn troubled_results(
        &self,
        stream: StreamId,
        rule: &str,
        ends_ms: std::ops::RangeInclusive<i64>,
        limit: i64,
    ) -> Result<Vec<WindowResults>> {
        let query = select!(
            "SELECT closed_ms, end_ms, version, rule, body, packed FROM results
             WHERE stream = $1 AND version IN (SELECT version FROM daily_verdicts WHERE stream = $1 AND rule = $2)
                 AND end_ms BETWEEN $3 AND $4 AND severity >= $5 AND closed_ms <= $6
             ORDER BY end_ms DESC LIMIT $7",
            stream.0,
            rule.replace('\0', ""),
            *ends_ms.start(),
            *ends_ms.end(),
            Verdict::Warn.severity() as i64,
            present_until_ms(),
            limit,
        );
        query.fetch_all(&self.readers).await?.into_iter().map(parse).collect()
    }

    /// For each version of a rule: its first failing window that ends at or after an instant.
    pub async fn next_failures(&self, stream: StreamId, rule: &str, from_ms: i64) -> Result<Vec<(i64, i64)>> {
        let query = select!(
            "SELECT version, MIN(end_ms) FROM results
             WHERE stream = $1 AND version IN (SELECT version FROM daily_verdicts WHERE stream = $1 AND rule = $2)
                 AND end_ms >= $3 AND severity >= $4 GROUP BY version",
            stream.0,
            rule.replace('\0', ""),
            from_ms,
            Verdict::Error.severity() as i64,
        );
        Ok(query.fetch_all(&self.readers).await?)
    }

    /// Gives `each` a rule's worst window in each step of time after `since_ms`, the newest first. The latest window wins a
    /// tie.
    pub async fn worst_results(
        &self,
        stream: StreamId,
        rule: &str,
        since_ms: i64,
        step_ms: i64,
        mut each: impl FnMut(WindowResults),
    ) -> Result<()> {
        let query = select!(
            "SELECT closed_ms, end_ms, version, rule, body, packed FROM (
                 SELECT version AS own, MAX(severity * $5 + end_ms) % $5 AS worst_ms FROM results
                 WHERE stream = $1 AND end_ms > $3 AND closed_ms <= $6 AND version IN (SELECT version FROM daily_verdicts WHERE stream = $1 AND rule = $2)
                 GROUP BY version, (end_ms - 1) / $4
             ) steps CROSS JOIN results WHERE stream = $1 AND version = own AND end_ms = worst_ms ORDER BY end_ms DESC",
            stream.0,
            rule.replace('\0', ""),
            since_ms,
            step_ms,
            // Larger than any timestamp.
            1_i64 << 50,
            present_until_ms(),
        );
        let mut rows = query.fetch(&self.readers);
        while let Some(row) = rows.try_next().await? {
            each(parse(row)?);
        }
        Ok(())
    }
}
