//! Finds an abrupt change in a share of the rows, such as the share of nulls.
//!
//! The usual share follows the stream closely, so a mix that drifts from day to night is no change. Windows that lean
//! far to one side start a *run*, which is kept apart until it proves a change or fades, as in a CUSUM test.

use serde::{Deserialize, Serialize};

use super::Share;
use super::pace::{Context, EVIDENCE_KEPT, PROOF};

/// The usual share is based on this many windows, or on as many rows as hold this many clumps of the rarer kind.
const MEMORY: f64 = 25.0;
/// A change is over after this many windows with rows that are near the usual share.
const CALM_WINDOWS: u32 = 3;
/// Fewer rows than this prove nothing, as they may be one or two clumps.
const FEWEST_ROWS: u64 = 40;
/// A run that proves nothing in this many windows is learned.
const LONGEST_RUN: u32 = 15;

/// Which changes of a share matter.
#[derive(Debug, Clone, Copy)]
pub(super) enum Test {
    /// Either way, such as from 0% to 9%, 1% to 15% or 50% to 78%.
    Nulls,
    /// Upwards, to four times the odds and by at least half a percentage point.
    Errors,
    /// Upwards, such as from 0% to 27% or 5% to 49%.
    Outliers,
}

impl Test {
    /// Returns the lowest share that counts as a change from `usual`.
    fn bar(self, usual: f64) -> f64 {
        // Equal steps in the arcsine of a share's root are equally hard to get by chance.
        let turned = |(sine, cosine): (f64, f64)| match usual.sqrt() < cosine {
            true => (usual.sqrt() * cosine + (1.0 - usual).sqrt() * sine).powi(2),
            false => 2.0,
        };
        match self {
            Self::Nulls => turned((0.296, 0.955)),
            Self::Errors => (4.0 * usual / (1.0 + 3.0 * usual)).max(usual + 0.005),
            Self::Outliers => turned((0.523, 0.852)),
        }
    }

    /// The windows that a change must last. Errors often come in blips of a window or two.
    fn patience(self) -> u32 {
        if matches!(self, Self::Nulls) { 2 } else { 3 }
    }

    /// The highest share that the extra rows of a surge may have. A flood of errors is no batch job.
    fn among_extra(self, usual: f64) -> f64 {
        if matches!(self, Self::Errors) { (2.0 * usual).clamp(0.005, 1.0) } else { 1.0 }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Proportion {
    usual: f32,
    /// The lowest that the usual share has been. It decays. A share that falls back to this value is not reported.
    least: f32,
    /// The number of rows that the usual share is based on.
    weight: f32,
    /// The variance as a multiple of that of independent rows, and the windows that this is based on.
    dispersion: (f32, f32),
    /// Downwards and upwards: the most rows per window in a short-lived change, such as a small job causes. It decays.
    passing: [f32; 2],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<Run>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Run {
    is_up: bool,
    evidence: f64,
    /// Its rows. Once it is proven, only the latest.
    rows: Share,
    windows: u32,
    /// How many windows deviated enough to be a change, and the most rows beyond the usual share in any of them.
    far: (u32, f32),
    /// Once it is proven: the latest windows that were near the usual share, and their rows.
    calm: Option<(u32, Share)>,
}

/// A share that has changed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shift {
    pub now: f64,
    pub usual: f64,
}

impl Shift {
    /// The odds now and as usual. Shares near 0 or 1 count as the same.
    pub fn odds(self) -> (f64, f64) {
        let odds = |share: f64| (share + 0.02) / (1.02 - share);
        (odds(self.now), odds(self.usual))
    }
}

/// The log-likelihood ratio, for each row, of a share against an expected one.
fn divergence(share: f64, expected: f64) -> f64 {
    let term =
        |share: f64, expected: f64| if share > 0.0 { share * (share / expected.max(1e-9)).ln() } else { 0.0 };
    term(share, expected) + term(1.0 - share, 1.0 - expected)
}

/// A share as seen from one side, so that every change is upwards.
fn facing(share: f64, is_up: bool) -> f64 {
    if is_up { share } else { 1.0 - share }
}

impl Proportion {
    /// Judges a window and learns from it. Returns the change, while there is one.
    pub fn observe(&mut self, rows: Share, test: Test, context: &Context, may_alert: bool) -> Option<Shift> {
        let rows = Share { hits: rows.hits.min(rows.of), ..rows };
        if self.has_changed() {
            self.follow(rows, test, context);
            return self.shift();
        }
        if context.is_stale {
            (self.weight, self.run) = (0.0, None);
        }
        if rows.of == 0 {
            self.run.iter_mut().for_each(|run| run.evidence *= EVIDENCE_KEPT.sqrt());
            return None;
        }
        let is_up = !matches!(test, Test::Nulls) || rows.fraction() > f64::from(self.usual);
        // A rise cuts a downward run short, so that it is weighed from its first window.
        let is_up = self.run.as_ref().map_or(is_up, |run| run.is_up || is_up);
        if let Some(run) = self.run.take_if(|run| run.is_up != is_up) {
            self.learn(run.rows, run.windows, context);
        }
        let (evidence, bar) =
            if may_alert { self.weigh(rows, is_up, test, context) } else { (0.0, f64::MAX) };
        if evidence <= 0.0 && context.is_crowded() {
            return None;
        }
        let mut run = self.run.take().unwrap_or(Run { is_up, ..Run::default() });
        run.evidence = run.evidence * EVIDENCE_KEPT + evidence;
        run.rows.add(rows);
        run.windows += 1;
        let (share, usual) = (facing(rows.fraction(), is_up), facing(f64::from(self.usual), is_up));
        if share >= bar {
            // Extra rows that are known to be a surge, or that are errors, say nothing about small jobs.
            let beyond = if context.is_crowded() || context.is_settled || matches!(test, Test::Errors) {
                0.0
            } else {
                context.rows * (share - usual) / (1.0 - usual)
            };
            run.far = (run.far.0 + 1, run.far.1.max(beyond as f32));
        }
        let pooled = facing(run.rows.fraction(), is_up);
        let is_far =
            pooled >= bar && share >= pooled / 2.0 && run.far.0 >= context.pace.patience(test.patience());
        if run.evidence >= PROOF && is_far && run.rows.of >= FEWEST_ROWS {
            self.run = Some(Run { rows, calm: Some(Default::default()), ..run });
        } else if run.evidence > 0.0 && run.windows < LONGEST_RUN {
            self.run = Some(run);
        } else {
            self.passing[usize::from(is_up)] = self.passing[usize::from(is_up)].max(run.far.1);
            self.learn(run.rows, run.windows, context);
        }
        self.shift()
    }

    /// Whether no window leans to one side.
    pub fn is_quiet(&self) -> bool {
        self.run.is_none()
    }

    pub fn has_changed(&self) -> bool {
        self.shift().is_some()
    }

    /// Accepts the current share as the baseline, if it has changed.
    pub fn accept(&mut self) {
        if let Some(run) = self.run.take_if(|run| run.calm.is_some()) {
            (self.usual, self.weight) = (run.rows.fraction() as f32, run.rows.of as f32);
            self.least = self.least.min(self.usual);
        }
    }

    fn shift(&self) -> Option<Shift> {
        let run = self.run.as_ref().filter(|run| run.calm.is_some())?;
        Some(Shift { now: run.rows.fraction(), usual: f64::from(self.usual) })
    }

    /// A window's evidence for a change, which is negative if it speaks against one, and the share that a change needs.
    fn weigh(&self, rows: Share, is_up: bool, test: Test, context: &Context) -> (f64, f64) {
        let (count, weight) = (rows.of as f64, f64::from(self.weight));
        let (share, usual) =
            (facing(rows.fraction(), is_up), f64::from(if is_up { self.usual } else { 1.0 - self.least }));
        // What has never been seen may still be as common as one clump in the rows so far.
        let usual = (usual * weight + context.clump) / (weight + context.clump);
        let usual = usual * context.ebb / (1.0 + usual * (context.ebb - 1.0));
        let job = 1.5 * f64::from(self.passing[usize::from(is_up)]) / context.rows.max(1.0);
        let plain_bar = test.bar(usual);
        let usual = usual + context.extra.max(job.min(context.room)) * (test.among_extra(usual) - usual);
        // The extra rows are taken at their worst, so half the margin is enough on top of them.
        let bar = if matches!(test, Test::Errors) {
            test.bar(usual)
        } else {
            plain_bar.max(usual.midpoint(test.bar(usual)))
        };
        if bar > 1.0
            || (matches!(test, Test::Nulls) && context.extra > 0.5)
            || (self.run.is_none() && share < usual + (bar - usual) / 8.0)
        {
            return (-PROOF, bar);
        }
        let ratio = divergence(share, usual) - if share < bar { divergence(share, bar) } else { 0.0 };
        let dispersion = f64::from(self.dispersion.0).max(context.clump.min(7.0)) * unit(count, usual);
        let evidence = count * ratio / (dispersion * (1.0 + count / weight.max(1.0)));
        // Caps each window's evidence, so that proof takes at least the required number of windows.
        let windows = (0..context.pace.patience(test.patience())).map(|age| EVIDENCE_KEPT.powi(age as i32));
        let most = 1.2 * PROOF / windows.sum::<f64>();
        (evidence.min(most), bar)
    }

    fn learn(&mut self, rows: Share, windows: u32, context: &Context) {
        let (count, usual, weight) = (rows.of as f64, f64::from(self.usual), f64::from(self.weight));
        let variance = count * usual * (1.0 - usual);
        if weight > 0.0 {
            let (dispersion, known) = (f64::from(self.dispersion.0).max(1.0), f64::from(self.dispersion.1));
            let square =
                (rows.hits as f64 - count * usual).powi(2) / (variance.max(1.0) * unit(count, usual));
            // One outlier counts as four deviations at most, unless it may be a night.
            let square = if context.pace.is_long() { square } else { square.min(16.0 * dispersion) };
            let part = variance.clamp(0.01, 1.0);
            let known = (known.max(5.0) + part).min(300.0);
            self.dispersion = ((dispersion + (square - dispersion) * part / known) as f32, known as f32);
        }
        let is_first = self.dispersion.1 == 0.0;
        let enough =
            MEMORY * (count / f64::from(windows)).max(context.clump / (usual * (1.0 - usual)).max(1e-4));
        let weight = (weight * 0.99).min(enough) + count;
        self.usual = (usual + (rows.fraction() - usual) * count / weight).clamp(0.0, 1.0) as f32;
        self.weight = weight as f32;
        let faded = self.usual + (self.least - self.usual) * context.pace.fading() as f32;
        self.least = if is_first { self.usual } else { faded.min(self.usual) };
        self.passing =
            self.passing.map(|rows| if rows < 0.5 { 0.0 } else { rows * context.pace.fading() as f32 });
    }

    /// Follows a proven change, until the share is halfway back from the least that counts as one.
    fn follow(&mut self, rows: Share, test: Test, context: &Context) {
        let Some(run) = self.run.as_mut().filter(|_| rows.of > 0) else { return };
        let (usual, (windows, mut calm)) =
            (facing(f64::from(self.usual), run.is_up), run.calm.unwrap_or_default());
        calm.add(rows);
        let halfway = usual.midpoint(test.bar(usual).min(1.0));
        if facing(calm.fraction(), run.is_up) > halfway {
            (run.rows, run.calm) = (calm, Some(Default::default()));
        } else if context.is_crowded() {
            // A batch job's rows can hide the change.
        } else if windows + 1 < context.pace.patience(CALM_WINDOWS) || calm.of as f64 * halfway < 3.0 {
            run.calm = Some((windows + 1, calm));
        } else {
            let passing = &mut self.passing[usize::from(run.is_up)];
            // Only part of the change is learned, so it must recur a few times before it is no longer reported.
            *passing = passing.max(run.far.1.min(*passing + run.far.1 / 3.0));
            (self.weight, self.run) = (self.weight.min(calm.of as f32), None);
            self.learn(calm, windows + 1, context);
        }
    }
}

/// How much more than independent rows a large window varies. A share itself wanders by about 6%.
fn unit(count: f64, share: f64) -> f64 {
    1.0 + count * share * (1.0 - share) / 300.0
}
