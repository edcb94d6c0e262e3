//! Rules' results, their daily roll-ups, and what rules remember of earlier windows.

use std::ops::Range;

use lancer_model::api::{DailyResult, Days, RuleResult, Verdict};
use lancer_model::{Period, Stream, StreamId, Zone, clock};
use sqlx::AnyConnection;

use crate::{Catalog, Result, packing, verdicts};

/// How long daily roll-ups are kept.
const ROLLUP_MS: i64 = 400 * Period::DAY.ms();

/// One rule version's results for one window.
#[derive(Debug, Clone, PartialEq)]
pub struct WindowResults {
    /// The rule version; or below zero, a rule that was checked elsewhere.
    pub version: i64,
    /// The rule's name.
    pub rule: String,
    /// The window's end.
    pub end_ms: i64,
    /// The arrival time at which the window closed.
    pub closed_ms: i64,
    /// A result for each group.
    pub results: Vec<RuleResult>,
}

/// A place in the order of results.
pub type ResultsCursor = (i64, i64, i64);

impl WindowResults {
    /// Returns the cursor just after these results.
    pub fn cursor(&self) -> ResultsCursor {
        (self.closed_ms, self.end_ms, self.version)
    }

    /// Converts each result into a daily result that covers one window.
    pub fn as_daily(&self, zone: &Zone) -> impl Iterator<Item = DailyResult> {
        let start_ms =
            |result: &RuleResult| result.window_start.map_or(self.end_ms, |start| start.as_millisecond());
        self.results.iter().map(move |result| DailyResult::of(zone.day_of(start_ms(result)), result))
    }
}

/// What one window leaves for the comparisons of later ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredMemo {
    /// Distinguishes this rule's memos from other rules'.
    pub series: i64,
    /// The window's start.
    pub window_ms: i64,
    /// When it can be deleted.
    pub expires_ms: i64,
    /// The memo, in the rule engine's own format.
    pub body: String,
}

/// All that is stored of some judged windows.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    /// Their results.
    pub results: Vec<WindowResults>,
    /// Their memos.
    pub memos: Vec<StoredMemo>,
}

/// Returns the latest plausible closing time. A result that closed later came from a clock that has since gone back.
pub(crate) fn present_until_ms() -> i64 {
    clock::now_ms() + clock::SLACK_MS
}

/// Stores findings. An existing window is replaced, unless a clock has passed it twice: then each result with rows is kept.
/// NULs are removed from rule names, because PostgreSQL's text cannot hold them.
pub(crate) async fn store(
    tx: &mut AnyConnection,
    stream: StreamId,
    zone: &Zone,
    findings: Findings,
) -> Result<()> {
    for window in &findings.results {
        let WindowResults { version, rule, end_ms, closed_ms, results } = window;
        let severity = Verdict::worst(results).severity() as i64;
        let (body, packed) = encode(results)?;
        let insert = || {
            sql!(
                "INSERT INTO results VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
                stream.0,
                closed_ms,
                end_ms,
                version,
                severity,
                rule.replace('\0', ""),
                &body,
                packed.clone(),
            )
        };
        if insert().execute(&mut *tx).await?.rows_affected() == 0 {
            if *version > 0 && results.iter().all(|result| result.rows + result.late == 0) {
                continue;
            }
            make_way(tx, (stream, zone), window).await?;
            insert().execute(&mut *tx).await?;
        }
        verdicts::add(tx, (stream, zone), window, severity, 1).await?;
    }
    for StoredMemo { series, window_ms, expires_ms, body } in findings.memos {
        let upsert = sql!(
            "INSERT INTO memos VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (stream, series, window_ms) DO UPDATE SET expires_ms = excluded.expires_ms, body = excluded.body",
            stream.0, series, window_ms, expires_ms, body,
        );
        upsert.execute(&mut *tx).await?;
    }
    Ok(())
}

async fn window_at(
    connection: &mut AnyConnection,
    stream: StreamId,
    version: i64,
    end_ms: i64,
) -> Result<Option<WindowResults>> {
    let query = select!(
        "SELECT closed_ms, end_ms, version, rule, body, packed FROM results
         WHERE stream = $1 AND version = $2 AND end_ms = $3",
        stream.0,
        version,
        end_ms
    );
    query.fetch_optional(connection).await?.map(parse).transpose()
}

/// Frees the key of a window that already has a result.
async fn make_way(
    tx: &mut AnyConnection,
    (stream, zone): (StreamId, &Zone),
    window: &WindowResults,
) -> Result<()> {
    let WindowResults { version, end_ms, closed_ms, .. } = window;
    let Some(old) = window_at(tx, stream, *version, *end_ms).await? else { return Ok(()) };
    if *version > 0 && old.closed_ms == *closed_ms && old.results.iter().any(|result| result.rows > 0) {
        // The old result is about other events, so keep it, under a free millisecond just before.
        let update = sql!(
            "UPDATE results SET end_ms = (
                 SELECT min(end_ms) - 1 FROM results WHERE stream = $1 AND version = $2 AND end_ms > $3 - 1000
             ) WHERE stream = $1 AND version = $2 AND end_ms = $3",
            stream.0,
            version,
            end_ms
        );
        return Ok(update.execute(tx).await.map(drop)?);
    }
    let delete = sql!(
        "DELETE FROM results WHERE stream = $1 AND version = $2 AND end_ms = $3",
        stream.0,
        version,
        end_ms
    );
    delete.execute(&mut *tx).await?;
    verdicts::add(tx, (stream, zone), window, Verdict::worst(&old.results).severity() as i64, -1).await
}

/// Encodes results as the columns `body` and `packed`.
pub(crate) fn encode(results: &[RuleResult]) -> Result<(String, Option<Vec<u8>>)> {
    Ok(match results.len() {
        ..packing::FEWEST => (serde_json::to_string(results)?, None),
        _ => (String::new(), Some(packing::pack(results)?)),
    })
}

pub(crate) type Row = (i64, i64, i64, String, String, Option<Vec<u8>>);

pub(crate) fn parse((closed_ms, end_ms, version, rule, body, packed): Row) -> Result<WindowResults> {
    let results =
        packed.map_or_else(|| Ok(serde_json::from_str(&body)?), |packed| packing::unpack(&packed))?;
    Ok(WindowResults { version, rule, end_ms, closed_ms, results })
}

impl Catalog {
    /// Makes a rule version's next result its latest, although the clock has gone back past other results. Those results
    /// stay, because either clock may have been wrong, and are not listed until their time.
    pub async fn forget_last_results(&self, stream: StreamId, version: i64, after_ms: i64) -> Result<()> {
        let update = sql!(
            "UPDATE daily_verdicts SET last_ms = $3 - 1 WHERE stream = $1 AND version = $2 AND last_ms > $3",
            stream.0,
            version,
            after_ms
        );
        Ok(update.execute(&self.writers).await.map(drop)?)
    }

    /// Whether a rule version has judged a window, and found rows in it.
    pub async fn has_judged_rows(&self, stream: StreamId, version: i64, end_ms: i64) -> Result<bool> {
        let window = window_at(&mut *self.readers.acquire().await?, stream, version, end_ms).await?;
        Ok(window.is_some_and(|window| window.results.iter().any(|result| result.rows > 0)))
    }

    /// A page of results, in the order that their windows closed.
    pub async fn results(
        &self,
        stream: StreamId,
        rule: Option<&str>,
        after: ResultsCursor,
    ) -> Result<Vec<WindowResults>> {
        self.results_until(stream, rule, after, present_until_ms()).await
    }

    /// Returns a page of the results that closed by `until_ms`, which may be in the future, where a wrong clock can put
    /// results.
    pub async fn results_until(
        &self,
        stream: StreamId,
        rule: Option<&str>,
        after: ResultsCursor,
        until_ms: i64,
    ) -> Result<Vec<WindowResults>> {
        let rows: Vec<Row> = select!(
            "SELECT closed_ms, end_ms, version, rule, body, packed FROM results
             WHERE stream = $1 AND (closed_ms, end_ms, version) > ($2, $3, $4) AND rule = COALESCE($5, rule)
                 AND closed_ms <= $6
             ORDER BY closed_ms, end_ms, version LIMIT 200",
            stream.0,
            after.0,
            after.1,
            after.2,
            rule,
            until_ms,
        )
        .fetch_all(&self.readers)
        .await?;
        rows.into_iter().map(parse).collect()
    }

    /// The roll-ups from a day on. They hold only what [`Self::results`] no longer does.
    pub async fn rollups(
        &self,
        stream: StreamId,
        rule: Option<&str>,
        first_day: &str,
    ) -> Result<Vec<DailyResult>> {
        let query = select!(
            "SELECT body FROM rollups WHERE stream = $1 AND day >= $2 AND rule = COALESCE($3, rule)",
            stream.0,
            first_day,
            rule
        );
        let rows: Vec<(String,)> = query.fetch_all(&self.readers).await?;
        let days = rows.iter().map(|(body,)| serde_json::from_str::<Vec<DailyResult>>(body));
        Ok(days.collect::<serde_json::Result<Vec<_>>>()?.concat())
    }

    /// A series' memos of the windows that start in this range, each with that start.
    pub async fn memos(
        &self,
        stream: StreamId,
        series: i64,
        starts: Range<i64>,
    ) -> Result<Vec<(i64, String)>> {
        let query = select!(
            "SELECT window_ms, body FROM memos WHERE stream = $1 AND series = $2 AND window_ms >= $3 AND window_ms < $4",
            stream.0,
            series,
            starts.start,
            starts.end,
        );
        Ok(query.fetch_all(&self.readers).await?)
    }

    /// Rolls up and deletes the results that closed before `before_ms`, and deletes what has expired.
    pub(crate) async fn forget_results(&self, stream: &Stream, before_ms: i64, now_ms: i64) -> Result<()> {
        while self.roll_up_some(stream, before_ms).await? {}
        let first_day = stream.spec.time.zone.day_of(now_ms - ROLLUP_MS);
        let mut tx = self.writers.begin().await?;
        for delete in [
            sql!("DELETE FROM rollups WHERE stream = $1 AND day < $2", stream.id.0, &first_day),
            sql!("DELETE FROM daily_counts WHERE stream = $1 AND day < $2", stream.id.0, &first_day),
            sql!("DELETE FROM daily_verdicts WHERE stream = $1 AND day < $2", stream.id.0, &first_day),
            sql!("DELETE FROM delays WHERE stream = $1 AND minute_ms < $2", stream.id.0, before_ms),
            sql!("DELETE FROM alert_changes WHERE stream = $1 AND at_ms < $2", stream.id.0, before_ms),
            sql!("DELETE FROM memos WHERE stream = $1 AND expires_ms < $2", stream.id.0, now_ms),
            sql!(
                "DELETE FROM partials WHERE stream = $1 AND window_ms < $2",
                stream.id.0,
                now_ms - ROLLUP_MS
            ),
        ] {
            delete.execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Moves a few results into their roll-ups, so that other writers never wait for long.
    async fn roll_up_some(&self, stream: &Stream, before_ms: i64) -> Result<bool> {
        let mut tx = self.writers.begin().await?;
        let rows: Vec<Row> = select!(
            "DELETE FROM results WHERE stream = $1 AND (version, end_ms) IN
               (SELECT version, end_ms FROM results WHERE stream = $1 AND closed_ms < $2 ORDER BY closed_ms LIMIT 500)
             RETURNING closed_ms, end_ms, version, rule, body, packed",
            stream.id.0, before_ms,
        )
        .fetch_all(&mut *tx)
        .await?;
        let (has_more, mut days) = (!rows.is_empty(), Days::default());
        for row in rows {
            parse(row)?.as_daily(&stream.spec.time.zone).for_each(|daily| days.add(daily));
        }
        for added in days.finish().chunk_by(|a, b| (&a.day, &a.rule) == (&b.day, &b.rule)) {
            let (day, rule, mut sum) = (&added[0].day, &added[0].rule, Days::default());
            let query = select!(
                "SELECT body FROM rollups WHERE stream = $1 AND day = $2 AND rule = $3",
                stream.id.0,
                day,
                rule
            );
            let stored: Option<(String,)> = query.fetch_optional(&mut *tx).await?;
            let stored: Vec<DailyResult> =
                stored.map_or(Ok(Vec::new()), |(body,)| serde_json::from_str(&body))?;
            stored.into_iter().chain(added.iter().cloned()).for_each(|daily| sum.add(daily));
            let upsert = sql!(
                "INSERT INTO rollups VALUES ($1, $2, $3, $4) ON CONFLICT (stream, day, rule) DO UPDATE SET body = excluded.body",
                stream.id.0,
                day,
                rule,
                serde_json::to_string(&sum.finish())?,
            );
            upsert.execute(&mut *tx).await?;
        }
        tx.commit().await?;
        Ok(has_more)
    }
}
