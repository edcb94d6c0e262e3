//! Backtests rules on a stream's past events.

use std::sync::{Arc, Mutex};

use arrow::buffer::BooleanBuffer;
use datafusion::logical_expr::ident;
use lancer_decode::{Projection, Rows, arrow_schema};
use lancer_model::api::RuleResult;
use lancer_model::{Stream, Zone, now_ms};
use lancer_rules::{Cut, Evaluator, Inquiry, Partials, Past, Rule, judge_each};
use lancer_tasks::blocking;

use crate::scan::{Filter, Scan, Share, time_literal};
use crate::snapshot::{Snapshot, Wants};

use crate::{Engine, Error, Result, TIMEOUT, within};

const MAX_RESULTS: usize = 100_000;

impl Engine {
    /// Judges the windows from the one that holds `since_ms` to the one that is open now. Returns the results, rule by rule,
    /// and warnings about them.
    pub async fn backtest(
        &self,
        stream: Arc<Stream>,
        rules: Vec<(Rule, Cut)>,
        zone: Zone,
        since_ms: i64,
    ) -> Result<(Vec<RuleResult>, Vec<String>)> {
        let _permit = self.permit()?;
        let replay = async {
            loop {
                match self.replay(stream.clone(), rules.clone(), zone.clone(), since_ms).await {
                    Err(Error::Trimmed) => continue,
                    outcome => return outcome,
                }
            }
        };
        within(TIMEOUT, replay).await
    }

    async fn replay(
        &self,
        stream: Arc<Stream>,
        rules: Vec<(Rule, Cut)>,
        zone: Zone,
        since_ms: i64,
    ) -> Result<(Vec<RuleResult>, Vec<String>)> {
        let first_of = move |rule: &Rule| {
            rule.windows().map_or(since_ms, |windows| {
                windows.ending_with(&windows.containing(since_ms), rule.steps()).start
            })
        };
        let (from_ms, now_ms) =
            (rules.iter().map(|(rule, _)| first_of(rule)).min().unwrap_or(since_ms), now_ms());
        let snapshot = Arc::new(Snapshot::take(self, stream, &Wants::ALL).await?.since(from_ms).await?);

        let evaluator = Evaluator::new(rules.clone());
        let (projection, counted) =
            (evaluator.projection(), (evaluator, vec![Partials::default(); rules.len()]));
        let count = |(evaluator, all): &mut (Evaluator, Vec<Partials>), rows: &Rows| {
            evaluator.add(rows, all.iter_mut().enumerate())
        };
        let (_, all) = fold(&snapshot, projection, from_ms, counted, count).await?;

        let judged_rules = rules.clone();
        let judge = move || {
            let mut results = Vec::new();
            for (at, ((rule, cut), mut partials)) in judged_rules.iter().zip(all).enumerate() {
                // A backfill has its own times. Otherwise, a stream that has fallen silent has its empty windows too.
                let is_current = partials.extent().is_none_or(|(_, last_ms)| last_ms >= first_of(rule))
                    || matches!(cut, Cut::Arrival(_));
                if let Some(windows) = cut.windows().filter(|_| is_current) {
                    let last_ms = windows.containing(windows.containing(now_ms).start - 1).start;
                    partials.include(partials.extent().map_or(last_ms, |(first_ms, _)| {
                        last_ms.max(first_ms.min(windows.containing(now_ms).start))
                    }));
                }
                let windows = judge_each(rule, cut, &zone, partials, Past::new(), now_ms);
                for mut judged in windows.filter(|judged| !is_current || judged.span.start >= first_of(rule))
                {
                    if judged.span.end > now_ms {
                        judged.results.iter_mut().for_each(|result| {
                            _ = result.note.get_or_insert("this window is still open".into())
                        });
                    }
                    results.extend(judged.results.into_iter().map(|result| (at, result)));
                    if results.len() > MAX_RESULTS {
                        return Err(Error::Refused(format!(
                            "there are over {MAX_RESULTS} results; try fewer rules, or a shorter time"
                        )));
                    }
                }
            }
            Ok(results)
        };
        let mut results = blocking(judge).await?;

        let inquiry = Inquiry::open(rules, results.iter().map(|(at, result)| (*at, result)));
        if !inquiry.is_closed() {
            fold(&snapshot, Projection::All, from_ms, inquiry, Inquiry::add)
                .await?
                .conclude(results.iter_mut().map(|(_, result)| result));
        }
        Ok((
            results.into_iter().map(|(_, result)| result).collect(),
            snapshot.warnings.iter().cloned().chain(snapshot.later_warnings()).collect(),
        ))
    }
}

/// Shows `state` the snapshot's rows that arrived from `from_ms` on.
async fn fold<S: Send + 'static>(
    snapshot: &Arc<Snapshot>,
    projection: Projection,
    from_ms: i64,
    state: S,
    add: fn(&mut S, &Rows),
) -> Result<S> {
    let state = Arc::new(Mutex::new(Some(state)));
    // If the caller has gone, the state has been dropped, and reading stops.
    let weak = Arc::downgrade(&state);
    let add = move |rows: Rows| {
        let state = weak.upgrade().ok_or_else(|| Error::Failed("the backtest has ended".into()))?;
        lancer_tasks::lock(&state).iter_mut().for_each(|state| add(state, &rows));
        Result::Ok(())
    };
    let table = arrow_schema(&snapshot.stream.schema, &Projection::All);
    let is_recent = ident("_received").gt_eq(time_literal(from_ms.saturating_mul(1000), &table));
    let filter = Filter::new(&[is_recent], &table, &Default::default())?.into();
    let (scan, add_file) = (Scan { filter, ..Scan::new(snapshot.clone(), &projection) }, add.clone());
    let read_files = move || {
        let mut each = |batch| {
            let mut rows = Rows::new(batch);
            let (times, arrivals) = (rows.micros("_time"), rows.micros("_received"));
            rows.untimed = BooleanBuffer::collect_bool(times.len(), |row| times[row] == arrivals[row]);
            add_file(rows)
        };
        (0..scan.snapshot.files.len())
            .try_for_each(|file| scan.read_file(Share { file, turn: 0, of: 1 }, &mut each))
    };
    blocking(read_files).await?;
    snapshot.read_buffer(projection, add).await?;
    let state = lancer_tasks::lock(&state).take();
    state.ok_or_else(|| Error::Failed("the backtest has ended".into()))
}
