//! The global reduce: judges each window once, and commits its results with their alerts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lancer_alerts::Alerts;
use lancer_catalog::{Claim, Commit, Findings, Position, QUALITY, RESULTS, StoredMemo, WindowResults};
use lancer_model::now_ms;
use serde::{Deserialize, Serialize};

use crate::influx::{self, Export};
use crate::judging::{Outcome, Progress, SLICES_AT_ONCE};
use crate::observed::Health;
use crate::{Job, Result, decode, encode, evidence};

/// About how many results are made before each commit.
const RESULTS_AT_ONCE: usize = 20_000;
/// Slices that close no window are committed this often.
const COMMIT_INTERVAL: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// By rule version.
    rules: BTreeMap<i64, Progress>,
    export: Export,
}

pub(crate) async fn run(job: &Job) -> Result<()> {
    let catalog = job.quality.buffer.catalog();
    let claim = catalog.claim(job.stream.id, RESULTS, 0).await?;
    let mut state: State = decode(&claim.state)?;
    state.rules.retain(|id, _| job.rules.iter().any(|(version, _)| version.id == *id));
    let (mut judged_ms, mut committed_at, mut merged) =
        (claim.position.clock_ms, Instant::now(), BTreeMap::new());
    let share = job.quality.exact.share();
    let mut erasures = job.unheard_erasures(RESULTS, 0).await?;
    state.rules.values_mut().filter(|_| erasures.is_some()).for_each(Progress::forget_values);
    while !job.stop.is_cancelled() {
        let survey = catalog.survey(job.stream.id).await?;
        let passed_ms = (0..job.stream.partitions())
            .map(|index| survey.of(QUALITY, index).position.clock_ms)
            .min()
            .unwrap_or(0);
        // Asked once, so that an idle stream costs one catalog query instead of one per rule.
        let busy = catalog.versions_with_partials(job.stream.id).await?;
        let (mut outcomes, mut health, mut is_done) = (Vec::<Outcome>::new(), Health::new(survey), true);
        let deadline = tokio::time::Instant::now() + influx::PATIENCE;
        for (at, rule @ (version, _)) in job.rules.iter().enumerate() {
            let mut progress = state.rules.remove(&version.id).unwrap_or_else(|| Progress::new(version));
            if progress.step_back(catalog, &job.stream, version, passed_ms).await? {
                (judged_ms, state.export) = (judged_ms.min(progress.next_ms), Export::default());
                merged.remove(&version.id);
            }
            let has_room =
                outcomes.iter().map(|outcome| outcome.judged.results.len()).sum::<usize>() < RESULTS_AT_ONCE;
            let slices = progress.ready_slices(catalog, &job.stream, rule, passed_ms).await?;
            is_done &= slices.is_empty() || (has_room && slices.len() < SLICES_AT_ONCE);
            if has_room && !slices.is_empty() {
                progress.succeed(rule, job, &state.rules);
                // Earlier unmerged partials come from a clock that has gone back.
                let first_ms =
                    merged.get(&version.id).copied().unwrap_or(version.from_ms.min(progress.next_ms));
                let starts = first_ms..slices[slices.len() - 1].end;
                let partials = if busy.contains(&version.id) {
                    catalog.partials(job.stream.id, version.id, starts).await?
                } else {
                    Vec::new()
                };
                let more;
                (progress, more) = progress.advance(job, at, slices, partials, &mut health, deadline).await?;
                outcomes.extend(more);
                merged.insert(version.id, progress.next_ms);
            }
            state.rules.insert(version.id, progress);
        }
        let sizes = job.rules.iter().map(|(version, rule)| state.rules[&version.id].exact_bytes(rule));
        for at in share.settle(sizes.collect()) {
            state.rules.entry(job.rules[at].0.id).and_modify(|progress| progress.fail(&share.error()));
        }
        if is_done {
            judged_ms = judged_ms.max(passed_ms);
        }
        if !outcomes.is_empty()
            || (is_done && erasures.is_some())
            || (!merged.is_empty() && committed_at.elapsed() >= COMMIT_INTERVAL)
        {
            evidence::gather(job, &mut outcomes).await?;
            let position = Position { clock_ms: judged_ms, ..Position::default() };
            let progress = Commit {
                position,
                state: encode(&state)?,
                erasures: erasures.take_if(|_| is_done),
                merged: std::mem::take(&mut merged).into_iter().collect(),
                ..Commit::default()
            };
            job.quality.failpoints.reach("quality.judged");
            commit(job, &claim, progress, outcomes).await?;
            committed_at = Instant::now();
        }
        let is_exported = match &job.quality.influx {
            Some(influx) => state.export.advance(influx, job, judged_ms).await?,
            None => true,
        };
        if is_done {
            // Workers on other nodes cannot notify the reducer of their commits.
            let is_spread = job.own.len() < job.stream.partitions() as usize;
            let patience = match (is_spread, is_exported) {
                (true, _) => POLL,
                (false, false) => influx::REST,
                (false, true) => Duration::MAX,
            };
            let progressed = tokio::time::timeout(patience, job.progressed.notified());
            job.stop.run_until_cancelled(progressed).await;
        }
    }
    Ok(())
}

async fn commit(job: &Job, claim: &Claim, progress: Commit, mut outcomes: Vec<Outcome>) -> Result<()> {
    outcomes.sort_by_key(|outcome| outcome.arrivals.end);
    let (catalog, findings) = (job.quality.buffer.catalog(), findings(job, &outcomes));
    let mut locked = catalog.lock_alerts(job.stream.id).await?;
    locked.add(findings, Some((claim, progress))).await?;
    let stream = catalog.refresh(&job.stream)?;
    let observe = |session: &mut lancer_alerts::Session<'_>| {
        for together in outcomes.chunk_by(|a, b| a.arrivals.end == b.arrivals.end) {
            for Outcome { rule, judged, is_foreseen, .. } in together {
                let observe = if *is_foreseen { Alerts::foresee } else { Alerts::observe };
                observe(session.alerts, &job.rules[*rule].0.spec, judged.span.clone(), &judged.results);
            }
            session.tell();
        }
    };
    Ok(lancer_alerts::update(locked, &stream, observe).await?)
}

fn findings(job: &Job, outcomes: &[Outcome]) -> Findings {
    let mut findings = Findings::default();
    for Outcome { rule, arrivals, judged, is_news, .. } in outcomes {
        let (version, rule) = &job.rules[*rule];
        findings.memos.extend(judged.memo.iter().map(|(start_ms, memo)| StoredMemo {
            series: rule.series(Some(version.window)),
            window_ms: *start_ms,
            expires_ms: now_ms() + rule.keeps_ms(Some(version.window)),
            body: memo.encode(),
        }));
        if *is_news {
            let (rule, results) = (version.spec.name().to_owned(), judged.results.clone());
            findings.results.push(WindowResults {
                version: version.id,
                rule,
                end_ms: judged.span.end,
                closed_ms: arrivals.end,
                results,
            });
        }
    }
    findings
}
