//! Every stream at a glance, and the report of a day.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use jiff::ToSpan;
use lancer_alerts::Alerts;
use lancer_auth::Caller;
use lancer_catalog::{Flow, LEDGER, Reach};
use lancer_model::api::{Alert, AlertState, Health, Report, StreamOverview, Verdict};
use lancer_model::{BUILT_IN_PREFIX, Count, Minutes, Period, Stream, Zone, now_ms, timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{Api, Error, Result};

const MINUTES: usize = 15;

/// Every stream with its rate, loss, delay, lag and rules, the worst first.
#[utoipa::path(get, path = "/v1/overview", responses((status = OK, body = Vec<StreamOverview>)))]
pub(crate) async fn overview(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<StreamOverview>>> {
    let mut all = glance(&api, &api.streams(&caller)).await?;
    all.sort_by_key(|row| (row.health, row.priority, Reverse(row.problems.len())));
    Ok(Json(all))
}

/// One for each of some streams.
pub(crate) async fn glance(api: &Api, streams: &[Arc<Stream>]) -> Result<Vec<StreamOverview>> {
    let (catalog, now_ms) = (api.buffer.catalog(), now_ms());
    let longest = streams
        .iter()
        .flat_map(|stream| &stream.rules)
        .map(|rule| rule.window)
        .fold(Period::DAY, Period::max);
    let first_day = Zone::default().day_of(now_ms - longest.ms() - Period::DAY.ms());
    // Before the verdicts, so that a new alert is not seen without the failure that raised it.
    let alerts = catalog.all_alerts().await?;
    let (flows, verdicts, reaches) = tokio::try_join!(
        catalog.flows(None, Minutes::start_of(now_ms) - MINUTES as i64 * 60_000..now_ms + 1, 60_000),
        catalog.last_verdicts(&first_day),
        catalog.reaches(),
    )?;
    let describe = |stream: &Arc<Stream>| {
        let flows = flows.get(&stream.id).map_or(vec![Flow::default(); MINUTES + 1], Vec::clone);
        let (reaches, rules) = (
            reaches.get(&stream.id).map_or(&[][..], Vec::as_slice),
            count_rules(stream, verdicts.get(&stream.id)),
        );
        let whole = Flow { counts: flows.iter().map(|flow| flow.counts).sum(), ..Flow::default() };
        let mut minutes: Vec<_> = flows.iter().map(|flow| flow.counts.get(Count::Accepted)).collect();
        let counted_ms = now_ms - stream.created_ms.max(Minutes::start_of(now_ms) - 60_000);
        let rate = (minutes[MINUTES - 1] + minutes[MINUTES]) as f64 * 1000.0 / counted_ms.max(1000) as f64;
        minutes.pop();
        let mut problems = problems(stream, &whole, reaches, &rules);
        if let Some(body) =
            alerts.get(&stream.id).filter(|_| !rules.keys().any(|verdict| verdict.is_failing()))
        {
            problems.extend(still_firing(&Alerts::decode(body)?.list(stream.name())));
        }
        problems.sort_by_key(|(health, _)| *health);
        let quiet = if whole.counts.get(Count::Accepted) > 0 { Health::Ok } else { Health::Idle };
        Ok(StreamOverview {
            stream: stream.name().to_owned(),
            owner: stream.spec.owner.clone(),
            priority: stream.spec.priority,
            health: problems.first().map_or(quiet, |(health, _)| *health),
            problems: problems.into_iter().map(|(_, problem)| problem).collect(),
            rate,
            minutes,
            loss_percent: whole.loss_percent(),
            delay_ms: flows.iter().rev().find_map(|flow| flow.delay_ms),
            sink_lag: stream
                .spec
                .sinks
                .keys()
                .map(|sink| lancer_cluster::lag(reaches, sink))
                .max()
                .unwrap_or(0),
            rules,
        })
    };
    streams.iter().map(describe).collect()
}

fn count_rules(stream: &Stream, last: Option<&BTreeMap<String, (Verdict, bool)>>) -> BTreeMap<Verdict, u64> {
    let own = stream.rules.iter().filter(|rule| rule.until_ms.is_none()).map(|rule| rule.spec.name());
    let recorded = last
        .into_iter()
        .flatten()
        .filter(|(_, (_, is_recorded))| *is_recorded)
        .map(|(name, _)| name.as_str());
    let mut counts = BTreeMap::new();
    for name in own.chain(recorded) {
        let verdict = last.and_then(|last| last.get(name)).map_or(Verdict::NoData, |(verdict, _)| *verdict);
        if verdict.is_failing() || !name.starts_with(BUILT_IN_PREFIX) {
            *counts.entry(verdict).or_default() += 1;
        }
    }
    counts
}

/// An alert outlasts its rule's last failure, until its group has been seen to pass.
fn still_firing(alerts: &[Alert]) -> Option<(Health, String)> {
    let firing: Vec<_> = alerts.iter().filter(|alert| alert.state == AlertState::Firing).collect();
    let health = |alert: &&Alert| {
        if alert.result.verdict == Verdict::Warn { Health::Warning } else { Health::Failing }
    };
    let words = if firing.len() == 1 { "alert fires" } else { "alerts fire" };
    Some((firing.iter().map(health).min()?, format!("{} {words}", firing.len())))
}

fn problems(
    stream: &Stream,
    flow: &Flow,
    reaches: &[Reach],
    rules: &BTreeMap<Verdict, u64>,
) -> Vec<(Health, String)> {
    use Health::{Failing, Warning};
    let is_stuck = |reader: &str| reaches.iter().any(|reach| reach.reader == reader && reach.error.is_some());
    let mut problems = Vec::from_iter(is_stuck(LEDGER).then(|| (Failing, "it cannot be read".to_owned())));
    for sink in stream.spec.sinks.keys() {
        match stream.steering(sink).is_paused {
            true => problems.push((Warning, format!("sink {sink} is paused"))),
            false => problems.extend(is_stuck(sink).then(|| (Failing, format!("sink {sink} is failing")))),
        }
    }
    let with = |verdict| rules.get(&verdict).copied().unwrap_or(0);
    for (health, count, one, many) in [
        (Failing, flow.lost(), "event lost", "events lost"),
        (Failing, with(Verdict::Fail), "rule fails", "rules fail"),
        (Failing, with(Verdict::Error), "rule in error", "rules in error"),
        (Warning, with(Verdict::Warn), "rule warns", "rules warn"),
        (Warning, flow.counts.get(Count::DeadLettered), "dead letter", "dead letters"),
    ] {
        problems.extend(
            (count > 0).then(|| (health, format!("{count} {}", if count == 1 { one } else { many }))),
        );
    }
    problems
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ReportOptions {
    /// Such as `2026-12-01`, or `today`. By default, yesterday in UTC.
    day: Option<String>,
}

/// A day's volume, loss and rule results for each stream, beside those of a day, a week and a month before.
#[utoipa::path(get, path = "/v1/report", params(ReportOptions), responses((status = OK, body = Report)))]
pub(crate) async fn report(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Query(ReportOptions { day }): Query<ReportOptions>,
) -> Result<Json<Report>> {
    let today = Zone::default().0.to_datetime(timestamp(now_ms())).date();
    let date = match day.as_deref() {
        None | Some("yesterday") => today.saturating_sub(1.day()),
        Some("today") => today,
        Some(day) => {
            day.parse().map_err(|_| Error::invalid(format!("`{day}` is not a day; write one as {today}")))?
        }
    };
    if !(today.saturating_sub(366.days())..=today.saturating_add(1.day())).contains(&date) {
        let why = if date > today { "that day is still to come" } else { "they are kept for a year" };
        return Err(Error::invalid(format!("there is no report of {date}; {why}")));
    }
    Ok(Json(lancer_alerts::report(api.buffer.catalog(), &api.streams(&caller), date).await?))
}
