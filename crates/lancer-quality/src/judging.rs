//! One rule version's way through time: from the partitions' partials to judged windows.

use std::collections::BTreeMap;
use std::ops::Range;

use lancer_catalog::Catalog;
use lancer_model::clock::SLACK_MS;
use lancer_model::influx::RulePath;
use lancer_model::{RuleVersion, Stream, now_ms};
use lancer_rules::{
    Judge, Judged, MAX_EMPTY_WINDOWS, Memo, Moment, Observed, Partial, Partials, Past, Rule, Timeline,
};
use lancer_tasks::blocking;
use serde::{Deserialize, Serialize};

use crate::observed::Health;
use crate::{Job, Result, decode, influx, refuse_newer};

/// How many slices are taken in before each commit.
pub(crate) const SLICES_AT_ONCE: usize = 32;

/// How far one rule version has been judged.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The start of its next slice of arrival time.
    pub(crate) next_ms: i64,
    judge: Judge,
    pub(crate) timeline: Timeline,
    /// How many events the stream had lost by its last window.
    lost: Option<u64>,
    /// Whether its last window had too many groups for InfluxDB.
    is_untagged: bool,
}

/// A window that is whole.
pub(crate) struct Whole {
    moment: Moment,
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
}

impl Progress {
    pub(crate) fn new(version: &RuleVersion) -> Self {
        Self { next_ms: version.from_ms, lost: version.is_original().then_some(0), ..Self::default() }
    }

    /// Before its first slice, takes over what the last version of the same name has met.
    pub(crate) fn succeed(&mut self, version: &RuleVersion, job: &Job, all: &BTreeMap<i64, Self>) {
        let earlier = job
            .rules
            .iter()
            .map(|(other, _)| other)
            .filter(|other| other.id < version.id && other.spec.name() == version.spec.name());
        let last = earlier.max_by_key(|other| other.id).and_then(|other| Some((other, all.get(&other.id)?)));
        if let Some((other, progress)) = last.filter(|_| self.next_ms == version.from_ms) {
            if (&other.spec.by, &other.spec.filter) == (&version.spec.by, &version.spec.filter) {
                self.judge.clone_from(&progress.judge);
            }
            self.timeline = progress.timeline.succeeded_at(version.from_ms, &version.windows());
        }
    }

    /// Goes back with arrival time, if a wrong clock has taken it past what the partitions have now passed.
    /// Returns whether it did.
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
        self.timeline = Timeline::default();
        catalog.forget_last_results(stream.id, version.id, self.next_ms).await?;
        Ok(true)
    }

    /// The next slices that every partition has passed.
    pub(crate) async fn ready_slices(
        &self,
        catalog: &Catalog,
        stream: &Stream,
        version: &RuleVersion,
        passed_ms: i64,
    ) -> Result<Vec<Range<i64>>> {
        let slices = version.slices();
        let longest_silence = MAX_EMPTY_WINDOWS * slices.length().ms();
        let passed_ms = passed_ms.min(version.reads_until_ms().unwrap_or(i64::MAX));
        let mut next_ms = self.next_ms;
        if passed_ms - next_ms > longest_silence {
            let busy_ms = catalog.first_partial(stream.id, version.id, next_ms).await?.unwrap_or(passed_ms);
            next_ms = next_ms.max(busy_ms.min(passed_ms) - longest_silence);
        }
        let all = std::iter::successors(Some(slices.containing(next_ms)), |slice| {
            Some(slices.containing(slice.end))
        });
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
        let rules = job.rules.clone();
        let whole;
        (whole, self) = blocking(move || (self.take_in(&rules[at], slices, &partials), self)).await;
        let mut whole = whole?;
        if let Some(influx) = &job.quality.influx {
            influx::read_windows(influx, job, at, &mut whole, &mut self.is_untagged, deadline).await;
        }

        let mut past = recall(catalog, &job.stream, version, rule, &whole).await?;
        let totals =
            if rule.is_observed() && !whole.is_empty() { Some(health.read(job).await?) } else { None };
        let (rules, created_ms) = (job.rules.clone(), job.stream.created_ms);
        let judge = move || {
            let judge = |Whole { moment, partial, arrivals, path }| {
                let observed = totals.map(|(lost, sink_lag_ms)| Observed {
                    lost: lost.saturating_sub(self.lost.replace(lost).unwrap_or(lost)),
                    sink_lag_ms,
                    processing_ms: (now_ms() - arrivals.end).max(0),
                });
                let mut judged = self.judge.judge(&rules[at].1, &moment, &partial, &past, observed);
                judged.results.iter_mut().for_each(|result| result.path.clone_from(&path));
                // The window that a stream was created in is no measure of a whole one.
                judged.memo.take_if(|_| moment.span.start < created_ms && created_ms < moment.span.end);
                past.extend(judged.memo.clone().map(|memo| (moment.span.start, memo)));
                Outcome { rule: at, arrivals, judged }
            };
            let outcomes = whole.into_iter().map(judge).collect();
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
        let moment = |span| Moment { span, windows: Some(windows.clone()), zone: version.zone.clone() };
        let mut partials = partials.iter().peekable();
        for slice in slices {
            let mut merged = Partials::default();
            while let Some(partial) = partials.next_if(|partial| partial.window_ms <= slice.start) {
                merged.merge(decode(&partial.state)?, rule);
            }
            self.next_ms = slice.end;
            let Some(grace_ms) = version.grace.map(|grace| grace.ms()) else {
                whole.push(Whole {
                    moment: moment(slice.clone()),
                    partial: merged.rest,
                    arrivals: slice,
                    path: merged.path,
                });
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

/// The memos that judging these windows may look at.
async fn recall(
    catalog: &Catalog,
    stream: &Stream,
    version: &RuleVersion,
    rule: &Rule,
    whole: &[Whole],
) -> Result<Past> {
    let mut ranges: Vec<_> = whole.iter().flat_map(|window| rule.looks_back_to(&window.moment)).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, kept| {
        (later.start <= kept.end + 2 * version.window.ms())
            .then(|| kept.end = kept.end.max(later.end))
            .is_some()
    });
    let mut past = Past::new();
    for range in ranges {
        let memos = catalog.memos(stream.id, rule.series(Some(version.window)), range).await?;
        for (start, body) in memos {
            match Memo::decode(&body) {
                Some(memo) => _ = past.insert(start, memo),
                None => refuse_newer(&body)?,
            }
        }
    }
    Ok(past)
}
