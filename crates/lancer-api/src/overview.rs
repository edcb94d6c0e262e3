//! Every stream at a glance, the worst affected first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use lancer_alerts::Alerts;
use lancer_auth::Caller;
use lancer_catalog::{Flow, Heard};
use lancer_model::api::{Health, ReceiverStatus, StreamOverview, Verdict};
use lancer_model::cluster::Role;
use lancer_model::{BUILT_IN_PREFIX, Count, Minutes, Period, Stream, Zone, now_ms};

use crate::problems::{Signs, problems};
use crate::{Api, Result};

const MINUTES: usize = 15;

/// Lists every stream with its rate, loss, delay, lag and rules, the worst affected first.
#[utoipa::path(get, path = "/v1/overview", responses((status = OK, body = Vec<StreamOverview>)))]
pub(crate) async fn overview(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<StreamOverview>>> {
    let mut all = glance(&api, &api.streams(&caller)).await?;
    all.sort_by_key(|(row, harms)| {
        (row.health, Reverse(harms.first().copied()), row.priority, Reverse(harms.clone()))
    });
    Ok(Json(all.into_iter().map(|(row, _)| row).collect()))
}

/// The status of the roles, agents and receivers that streams depend on.
pub(crate) struct Outside {
    pub(crate) missing_roles: Vec<Role>,
    /// By stream: when any of its agents last reported.
    heard_ms: HashMap<String, i64>,
    receivers: Vec<ReceiverStatus>,
}

impl Outside {
    pub(crate) async fn load(api: &Api) -> Result<Self> {
        let catalog = api.buffer.catalog();
        let (missing_roles, agents, receivers) =
            tokio::try_join!(api.node.missing_roles(), catalog.agents(), catalog.receiver_statuses())?;
        let mut heard_ms = HashMap::new();
        for (stream, heard) in agents {
            let last_ms = heard_ms.entry(stream).or_default();
            *last_ms = heard.seen_ms.max(*last_ms);
        }
        Ok(Self { missing_roles, heard_ms, receivers })
    }

    pub(crate) fn has_only_silent_agents(&self, stream: &Stream) -> bool {
        self.heard_ms.get(stream.name()).is_some_and(|heard_ms| now_ms() - heard_ms > Heard::SILENT_MS)
    }

    /// Returns the name and error of each of a stream's failing receivers.
    pub(crate) fn failing_receivers<'a>(
        &'a self,
        stream: &'a Stream,
    ) -> impl Iterator<Item = (&'a str, String)> {
        let own = self.receivers.iter().filter(|status| stream.spec.notifies(&status.receiver));
        own.filter_map(|status| Some((status.receiver.as_str(), status.failure()?)))
    }
}

/// Returns an overview of each stream, with the harm of each of its problems.
pub(crate) async fn glance(api: &Api, streams: &[Arc<Stream>]) -> Result<Vec<(StreamOverview, Vec<u32>)>> {
    let (catalog, now_ms) = (api.buffer.catalog(), now_ms());
    let longest = streams
        .iter()
        .flat_map(|stream| &stream.rules)
        .map(|rule| rule.window)
        .fold(Period::DAY, Period::max);
    let first_day = Zone::default().day_of(now_ms - longest.ms() - Period::DAY.ms());
    let from_ms = Minutes::start_of(now_ms) - MINUTES as i64 * 60_000;
    // Alerts are read before verdicts, so that a new alert is not seen without the failure that raised it.
    let (alerts, outside) = (catalog.all_alerts().await?, Outside::load(api).await?);
    let (flows, verdicts, reaches, totals) = tokio::try_join!(
        catalog.flows(None, from_ms..now_ms + 1, 60_000),
        catalog.last_verdicts(&first_day),
        catalog.reaches(),
        catalog.totals(),
    )?;
    let [is_counted, is_checked] =
        [Role::Collector, Role::Quality].map(|role| !outside.missing_roles.contains(&role));
    let describe = |stream: &Arc<Stream>| {
        let flows = flows.get(&stream.id).map_or(vec![Flow::default(); MINUTES + 1], Vec::clone);
        let (last, totals) = (
            verdicts.get(&stream.id).filter(|_| is_checked),
            totals.get(&stream.id).cloned().unwrap_or_default(),
        );
        let flow = Flow { counts: flows.iter().map(|flow| flow.counts).sum(), ..Flow::default() };
        let (accepted, counted_ms) =
            (flow.counts.get(Count::Accepted), now_ms - stream.created_ms.max(from_ms));
        let alerts = alerts.get(&stream.id).map(|body| Alerts::decode(body)).transpose()?.unwrap_or_default();
        let problems = problems(&Signs {
            stream,
            flow: &flow,
            totals: &totals,
            reaches: reaches.get(&stream.id).map_or(&[][..], Vec::as_slice),
            verdicts: &verdicts_of(stream, last),
            alerts: &alerts.list(stream.name()),
            outside: &outside,
        });
        let mut rules = BTreeMap::new();
        for (_, verdict) in verdicts_of(stream, last)
            .into_iter()
            .filter(|(name, verdict)| verdict.is_failing() || !name.starts_with(BUILT_IN_PREFIX))
        {
            *rules.entry(verdict).or_default() += 1;
        }
        let row = StreamOverview {
            stream: stream.name().to_owned(),
            owner: stream.spec.owner.clone(),
            priority: stream.spec.priority,
            health: problems
                .first()
                .map_or(if accepted > 0 { Health::Ok } else { Health::Idle }, |problem| problem.health),
            problems: problems.iter().map(|problem| problem.text.clone()).collect(),
            rate: is_counted.then(|| accepted as f64 * 1000.0 / counted_ms.max(1000) as f64),
            minutes: flows[..MINUTES].iter().map(|flow| flow.counts.get(Count::Accepted)).collect(),
            loss_percent: flow.loss_percent().filter(|percent| is_counted || *percent > 0.0),
            delay_ms: flows.iter().rev().find_map(|flow| flow.delay_ms).filter(|_| is_counted),
            sink_lag: is_counted.then(|| totals.sink_lag(stream)),
            rules,
        };
        Ok((row, problems.iter().map(|problem| problem.harm).collect()))
    };
    streams.iter().map(describe).collect()
}

/// The last verdict of each of a stream's rules, and of those that are recorded for it.
fn verdicts_of<'a>(
    stream: &'a Stream,
    last: Option<&'a BTreeMap<String, (Verdict, bool)>>,
) -> BTreeMap<&'a str, Verdict> {
    let own = stream.rules.iter().filter(|rule| rule.until_ms.is_none()).map(|rule| rule.spec.name());
    let recorded = last
        .into_iter()
        .flatten()
        .filter(|(_, (_, is_recorded))| *is_recorded)
        .map(|(name, _)| name.as_str());
    let verdict =
        |name: &str| last.and_then(|last| last.get(name)).map_or(Verdict::NoData, |(verdict, _)| *verdict);
    own.chain(recorded).map(|name| (name, verdict(name))).collect()
}
