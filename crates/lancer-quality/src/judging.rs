//! Advances one rule version through time, turning the partitions' partials into judged windows.

use std::collections::BTreeMap;
use std::ops::Range;

use lancer_catalog::Catalog;
use lancer_model::api::{RuleResult, Verdict};
use lancer_model::clock::SLACK_MS;
use lancer_model::influx::RulePath;
use lancer_model::{BUILT_IN_PREFIX, RuleVersion, Stream, now_ms};
use lancer_rules::{Judge, Judged, MAX_EMPTY_WINDOWS, Moment, Observed, Partial, Partials, Rule, Timeline};
use lancer_tasks::blocking;
use serde::{Deserialize, Serialize};

use crate::memos::recall;
use crate::observed::Health;
use crate::{Job, Result, decode, influx, slices_of};

/// How many slices are taken in before each commit.
pub(crate) const SLICES_AT_ONCE: usize = 32;
/// For a sliding or still-open window with more rows than this, evidence is read only from the newest step or slices.
const MAX_REREAD_ROWS: u64 = 1_000_000;

/// How far one rule version has been judged.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The start of its next slice of arrival time.
    pub(crate) next_ms: i64,
    judge: Judge,
    timeline: Timeline,
    /// The start of an incomplete arrival-time window, and the partials of its slices so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    open: Option<(i64, Partials)>,
    /// When the server came back, if it has been off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dark_until_ms: Option<i64>,
    /// The slices that start before this may quote erased events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    erased_ms: Option<i64>,
    /// Whether its last window had a verdict worse than a pass.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_found: bool,
    /// How many events the stream had lost by its last window.
    lost: Option<u64>,
    /// Whether its last window had too many groups for InfluxDB.
    is_untagged: bool,
}

/// A complete window.
pub(crate) struct Whole {
    pub(crate) moment: Moment,
    pub(crate) partial: Partial,
    pub(crate) arrivals: Range<i64>,
    pub(crate) path: Option<RulePath>,
}

/// A window that has been judged.
pub(crate) struct Outcome {
    /// The position of its rule in the job.
    pub(crate) rule: usize,
    /// When its rows arrived.
    pub(crate) arrivals: Range<i64>,
    pub(crate) judged: Judged,
    /// Whether it is still open, and these are only the failures that are certain.
    pub(crate) is_foreseen: bool,
    /// Whether the outcome is worth storing.
    pub(crate) is_news: bool,
}

impl Progress {
    pub(crate) fn new(version: &RuleVersion) -> Self {
        Self { next_ms: version.from_ms, lost: version.is_original().then_some(0), ..Self::default() }
    }

    /// Inherits the state of the previous version with the same name. Called before the first slice.
    pub(crate) fn succeed(
        &mut self,
        (version, rule): &(RuleVersion, Rule),
        job: &Job,
        all: &BTreeMap<i64, Self>,
    ) {
        let earlier = job
            .rules
            .iter()
            .filter(|(other, _)| other.id < version.id && other.spec.name() == version.spec.name());
        let last = earlier
            .max_by_key(|(other, _)| other.id)
            .and_then(|(other, old)| Some((old, all.get(&other.id)?)));
        if let Some((old, progress)) = last.filter(|_| self.next_ms == version.from_ms) {
            self.judge = progress.judge.handed_over(old, rule);
            self.timeline = progress.timeline.succeeded_at(version.from_ms, &version.windows());
        }
    }

    /// The memory that the exact counts of its open windows take.
    pub(crate) fn exact_bytes(&self, rule: &Rule) -> usize {
        let open = self.open.as_ref().map_or(0, |(_, partials)| partials.exact_bytes(rule));
        open + self.timeline.exact_bytes(rule) + self.judge.exact_bytes()
    }

    /// Forgets all the event text that the learned checks hold, because some events have been erased.
    pub(crate) fn forget_values(&mut self) {
        self.judge.forget_values();
        self.timeline.forget_values();
        self.erased_ms = Some(now_ms());
    }

    /// Drops the rows of the open windows, which will be errors.
    pub(crate) fn fail(&mut self, error: &str) {
        self.open.iter_mut().for_each(|(_, partials)| partials.fail(error));
        self.timeline.fail(error);
        self.judge.fail(error);
    }

    /// Rewinds progress if a wrong clock has put it ahead of the partitions' current arrival time. Returns whether it
    /// rewound.
    pub(crate) async fn step_back(
        &mut self,
        catalog: &Catalog,
        stream: &Stream,
        version: &RuleVersion,
        passed_ms: i64,
    ) -> Result<bool> {
        if passed_ms == 0 || self.next_ms <= passed_ms.max(version.from_ms) + SLACK_MS / 2 {
            return Ok(false);
        }
        let first_ms =
            catalog.first_partial(stream.id, version.id, version.from_ms).await?.unwrap_or(passed_ms);
        let slice = version.slices().containing(first_ms.min(passed_ms));
        // The jump ahead has closed the window that was open then. Its result stands, and its other rows join the next.
        let is_closed = catalog.has_judged_rows(stream.id, version.id, slice.end).await?;
        let next_ms = if is_closed { slice.end } else { slice.start }.max(version.from_ms);
        if next_ms >= self.next_ms {
            return Ok(false);
        }
        self.next_ms = next_ms;
        (self.timeline, self.dark_until_ms) = Default::default();
        self.open.iter_mut().for_each(|(start_ms, _)| *start_ms = version.slices().containing(next_ms).start);
        catalog.forget_last_results(stream.id, version.id, self.next_ms).await?;
        Ok(true)
    }

    /// The next slices that every partition has passed. Empty ones of one window are joined.
    pub(crate) async fn ready_slices(
        &self,
        catalog: &Catalog,
        stream: &Stream,
        rule @ (version, _): &(RuleVersion, Rule),
        passed_ms: i64,
    ) -> Result<Vec<Range<i64>>> {
        let (fine, coarse) = (slices_of(rule), version.slices());
        let longest_silence = MAX_EMPTY_WINDOWS * coarse.length().ms();
        let passed_ms = passed_ms.min(version.reads_until_ms().unwrap_or(i64::MAX));
        let (mut next_ms, mut busy_ms) = (self.next_ms, self.next_ms);
        if passed_ms - next_ms > SLICES_AT_ONCE as i64 * fine.length().ms() {
            busy_ms = catalog
                .first_partial(stream.id, version.id, next_ms)
                .await?
                .unwrap_or(passed_ms)
                .min(passed_ms);
            next_ms = next_ms.max(coarse.containing(busy_ms - longest_silence).start);
        }
        let from = |start_ms| {
            let slice = fine.containing(start_ms);
            slice.start..coarse.containing(start_ms).end.min(fine.containing(busy_ms).start).max(slice.end)
        };
        let all = std::iter::successors(Some(from(next_ms)), |slice| Some(from(slice.end)));
        Ok(all.take_while(|slice| slice.end <= passed_ms).take(SLICES_AT_ONCE).collect())
    }

    /// Takes in some slices of the job's rule at this position, and judges the windows that they complete.
    pub(crate) async fn advance(
        mut self,
        job: &Job,
        at: usize,
        slices: Vec<Range<i64>>,
        partials: Vec<lancer_catalog::Partial>,
        health: &mut Health,
        deadline: tokio::time::Instant,
    ) -> Result<(Self, Vec<Outcome>)> {
        let (catalog, (version, rule)) = (job.quality.buffer.catalog(), &job.rules[at]);
        let (rules, taken) = (job.rules.clone(), slices[0].start..slices[slices.len() - 1].end);
        let whole;
        (whole, self) = blocking(move || (self.take_in(&rules[at], slices, &partials), self)).await;
        let mut whole = whole?;
        if let Some(influx) = &job.quality.influx {
            influx::read_windows(influx, job, at, &mut whole, &mut self.is_untagged, deadline).await;
        }

        let lessons = whole.first().and_then(|first| self.judge.lessons(rule, &first.moment));
        let mut past = recall(catalog, &job.stream, (version, rule), &whole, lessons).await?;
        self.judge.hear(&*catalog.refresh(&job.stream)?);
        let totals =
            if rule.is_observed() && !whole.is_empty() { Some(health.read(job).await?) } else { None };
        let (rules, created_ms) = (job.rules.clone(), job.stream.created_ms);
        let judge = move || {
            let (version, rule) = &rules[at];
            let judge = |Whole { moment, mut partial, arrivals, path }| {
                let observed = totals.clone().map(|totals: Observed| Observed {
                    lost: totals.lost.saturating_sub(self.lost.replace(totals.lost).unwrap_or(totals.lost)),
                    processing_ms: (now_ms() - arrivals.end).max(0),
                    ..totals
                });
                // The window in which a stream was created is partial, so it is not a baseline.
                partial.is_cut_short |=
                    rule.learns() && moment.span.start < created_ms && created_ms < moment.span.end;
                let mut judged = self.judge.judge(rule, &moment, &partial, &past, observed);
                judged.results.iter_mut().for_each(|result| result.path.clone_from(&path));
                past.extend(judged.memo.clone());
                let whole = arrivals.start - (moment.span.start - judged.span.start)..arrivals.end;
                // A thousand idle streams would otherwise fill the catalog with their built-in checks' empty results.
                let has_found = Verdict::worst(&judged.results).severity() > Verdict::Pass.severity();
                let is_empty = |result: &RuleResult| {
                    result.group.is_empty()
                        && (result.rows == 0 || (rule.is_observed() && result.value.is_none()))
                };
                let is_news = std::mem::replace(&mut self.has_found, has_found)
                    || has_found
                    || !version.spec.name().starts_with(BUILT_IN_PREFIX)
                    || !judged.results.iter().all(is_empty);
                Outcome {
                    rule: at,
                    is_news,
                    arrivals: to_reread(&judged, whole, arrivals),
                    judged,
                    is_foreseen: false,
                }
            };
            let mut outcomes = Vec::from_iter(whole.into_iter().map(judge));
            let by_arrival =
                self.open.iter().map(|(start_ms, partials)| (*start_ms, &partials.rest, *start_ms));
            // An event from a fast clock waits in a window that has not begun.
            for (start_ms, partial, since_ms) in
                by_arrival.chain(self.timeline.open()).filter(|(start_ms, ..)| *start_ms < taken.end)
            {
                let moment = moment_of(version, version.windows().containing(start_ms));
                let judged = self
                    .judge
                    .foresee(rule, &moment, partial)
                    .filter(|_| version.until_ms.is_none_or(|until_ms| moment.span.end <= until_ms));
                outcomes.extend(judged.map(|judged| Outcome {
                    rule: at,
                    arrivals: to_reread(&judged, since_ms..taken.end, taken.clone()),
                    judged,
                    is_foreseen: true,
                    is_news: true,
                }));
            }
            (self, outcomes)
        };
        Ok(blocking(judge).await)
    }

    fn take_in(
        &mut self,
        (version, rule): &(RuleVersion, Rule),
        slices: Vec<Range<i64>>,
        partials: &[lancer_catalog::Partial],
    ) -> Result<Vec<Whole>> {
        let (windows, mut whole) = (version.windows(), Vec::new());
        let moment = |span| moment_of(version, span);
        let mut partials = partials.iter().peekable();
        for slice in slices {
            let mut merged = Partials::default();
            while let Some(partial) = partials.next_if(|partial| partial.window_ms <= slice.start) {
                merged.merge(decode(&partial.state)?, rule);
            }
            self.next_ms = slice.end;
            self.erased_ms.take_if(|erased_ms| *erased_ms <= slice.start);
            if self.erased_ms.is_some() {
                merged.forget_values();
            }
            let Some(grace_ms) = version.grace.map(|grace| grace.ms()) else {
                let window = windows.containing(slice.start);
                self.dark_until_ms = self.dark_until_ms.max(merged.dark_until_ms);
                // The events that producers held meanwhile arrive in a burst, which may reach into the next window.
                let is_dark =
                    self.dark_until_ms.is_some_and(|until_ms| window.start <= until_ms + version.window.ms());
                merged.rest.is_cut_short |= is_dark && rule.is_learned();
                let ended = self.open.take_if(|(start_ms, _)| *start_ms != window.start);
                let (_, open) = self.open.get_or_insert((window.start, Partials::default()));
                open.merge(merged, rule);
                for (start_ms, Partials { rest, path, .. }) in
                    ended.into_iter().chain(self.open.take_if(|_| slice.end == window.end))
                {
                    let span = windows.containing(start_ms);
                    whole.push(Whole { moment: moment(span.clone()), partial: rest, arrivals: span, path });
                }
                continue;
            };
            self.timeline.absorb(
                rule,
                &windows,
                slice.clone(),
                merged,
                Some(version.from_ms).filter(|_| !version.is_original()),
            );
            while let Some((span, partial, since_ms)) = self.timeline.close(rule, &windows, grace_ms) {
                if version.until_ms.is_none_or(|until_ms| span.end <= until_ms) {
                    whole.push(Whole {
                        moment: moment(span),
                        partial,
                        arrivals: since_ms..slice.end,
                        path: None,
                    });
                }
            }
        }
        Ok(whole)
    }
}

fn moment_of(version: &RuleVersion, span: Range<i64>) -> Moment {
    Moment { span, windows: Some(version.windows()), zone: version.zone.clone() }
}

/// Returns the arrival times to read again for a window's evidence: the `whole` window, or only the `last` slice.
fn to_reread(judged: &Judged, whole: Range<i64>, last: Range<i64>) -> Range<i64> {
    if judged.results.iter().map(|result| result.rows).sum::<u64>() <= MAX_REREAD_ROWS { whole } else { last }
}
