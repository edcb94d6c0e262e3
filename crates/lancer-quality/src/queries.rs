//! Runs a stream's `query:` rules, once for each period. The period's result is committed with the note that it is done.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use lancer_catalog::{Commit, Findings, QUERIES, WindowResults};
use lancer_model::api::RuleResult;
use lancer_model::{RuleVersion, now_ms, timestamp};
use lancer_tasks::pause;

use crate::{Job, Result, decode, encode};

/// After downtime, only this many of the latest missed periods are run.
const MAX_MISSED: i64 = 24;
/// The shortest wait before a query whose inputs were incomplete is tried again.
const POLL_MS: i64 = 2000;

type Answer = BoxFuture<'static, Option<RuleResult>>;

/// Runs a rule's query for a window. Returns `None` if the query must wait, unless the flag says that the wait is over.
#[derive(Clone)]
pub struct Queries(pub Arc<dyn Fn(RuleVersion, Range<i64>, bool) -> Answer + Send + Sync>);

impl std::fmt::Debug for Queries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Queries")
    }
}

pub(crate) async fn run(job: &Job) -> Result<()> {
    let versions = Vec::from_iter(job.stream.rules.iter().filter(|version| version.spec.query.is_some()));
    let Some(queries) = job.quality.queries.as_ref().filter(|_| !versions.is_empty()) else { return Ok(()) };
    let catalog = job.quality.buffer.catalog();
    let claim = catalog.claim(job.stream.id, QUERIES, 0).await?;
    // By rule version: the start of its next period.
    let mut next: BTreeMap<i64, i64> = decode(&claim.state)?;
    next.retain(|id, _| versions.iter().any(|version| version.id == *id));
    loop {
        let mut wake_ms = now_ms() + 60_000;
        for version in &versions {
            let (periods, grace_ms) = (version.windows(), version.grace.map_or(0, |grace| grace.ms()));
            let (now_ms, length_ms) = (now_ms(), periods.length().ms());
            // A wrong clock may have taken it past the present.
            let start_ms = next
                .get(&version.id)
                .map_or(version.from_ms, |next_ms| now_ms.min(*next_ms).max(version.from_ms));
            let period = periods.containing(start_ms.max(now_ms - grace_ms - MAX_MISSED * length_ms));
            // No event could arrive while the server was off, so the grace period counts from the server's start.
            let started_ms = now_ms - job.quality.started.elapsed().as_millis() as i64;
            let (window, due_ms) = (
                periods.ending_with(&period, version.window.ms() / length_ms),
                period.end.max(started_ms) + grace_ms,
            );
            if version.until_ms.is_some_and(|until_ms| until_ms < period.end) {
                continue;
            } else if now_ms < due_ms {
                wake_ms = wake_ms.min(due_ms);
                continue;
            }
            let is_within =
                version.spec.during.as_ref().is_none_or(|hours| hours.cover(&period, &version.zone).0);
            let result = match is_within {
                true => {
                    let answer = queries.0((*version).clone(), window.clone(), now_ms >= due_ms + length_ms);
                    let Some(result) = job.stop.run_until_cancelled(answer).await else { return Ok(()) };
                    result
                }
                false => Some(RuleResult::off_hours()),
            };
            let Some(result) = result else {
                wake_ms = wake_ms.min(lancer_model::now_ms() + POLL_MS.max(grace_ms / 2));
                continue;
            };
            let (rule, window_start) = (version.spec.name().to_owned(), Some(timestamp(window.start)));
            let results = vec![RuleResult { rule: rule.clone(), window_start, ..result }];
            next.insert(version.id, period.end);
            let (end_ms, closed_ms) = (window.end, lancer_model::now_ms());
            let stored =
                WindowResults { version: version.id, rule, end_ms, closed_ms, results: results.clone() };
            let progress = Commit { state: encode(&next)?, ..Commit::default() };
            job.quality.failpoints.reach("quality.queried");
            let mut locked = catalog.lock_alerts(job.stream.id).await?;
            locked
                .add(Findings { results: vec![stored], memos: Vec::new() }, Some((&claim, progress)))
                .await?;
            let stream = catalog.refresh(&job.stream)?;
            lancer_alerts::update(locked, &stream, |session| {
                session.alerts.observe(&version.spec, window, &results)
            })
            .await?;
            wake_ms = now_ms;
        }
        if !pause(&job.stop, Duration::from_millis((wake_ms - now_ms()).max(0) as u64)).await {
            return Ok(());
        }
    }
}
