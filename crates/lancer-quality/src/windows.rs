//! One partition's open windows: the local reduce.
//!
//! Each rule has one window of arrival time open, and closes it on the first record outside it.
//! No value depends on a clock, so a replay gives what the live run gave,
//! unless that was overloaded.
//! For a rule that follows event time or can fail early, the windows here are short slices of arrival time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use lancer_buffer::{Content, Entry};
use lancer_decode::Rows;
use lancer_model::cluster::Checking;
use lancer_model::influx::RulePath;
use lancer_model::{Count, RuleVersion, Windows};
use lancer_reader::{RUN_BYTES, RowDecoder};
use lancer_rules::{Evaluator, MAX_EMPTY_WINDOWS, Partials, Rule};
use serde::{Deserialize, Serialize};

use crate::exact::Share;
use crate::influx::Points;
use crate::overload::SAMPLING;
use crate::{Result, decode, encode, slices_of};

pub(crate) struct OpenWindows {
    rules: Arc<[(RuleVersion, Rule)]>,
    /// For each rule, how arrival time is cut for it.
    slices: Vec<Windows>,
    /// Whether the stream's events all arrived after its creation, whatever the clock says. A source topic has older events.
    pub(crate) begins_empty: bool,
    /// For each rule, its open window and its partials.
    open: Vec<(Range<i64>, Partials)>,
    /// Closed, and waiting for the next commit.
    pub(crate) closed: Vec<lancer_catalog::Partial>,
    /// The rule versions whose open window has gone back in time since the last commit, each with where it went.
    pub(crate) stepped_back: Vec<(i64, i64)>,
    /// Chosen for the open windows, and not yet checked.
    unchecked: Vec<Entry>,
    share: Share,
    /// Whether a window has ended since the last commit, even an empty one.
    pub(crate) has_ended: bool,
    /// With InfluxDB: the points for its full table, and the timestamp given to the last row.
    pub(crate) points: Option<Points>,
    last_point_ns: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State<P> {
    /// By rule version.
    open: BTreeMap<i64, P>,
    last_point_ns: i64,
}

/// Returns the time at which a rule counts a record. A rule that a stream has had from the start covers all of the stream's
/// events, so its first window also takes those that a wrong clock dates earlier.
fn counted_at(version: &RuleVersion, begins_empty: bool, time_ms: i64) -> i64 {
    // A partition with no records has the time 0.
    if begins_empty && version.is_original() && time_ms > 0 { time_ms.max(version.from_ms) } else { time_ms }
}

impl OpenWindows {
    /// The windows that were open at a checkpoint.
    pub(crate) fn restore(
        rules: Arc<[(RuleVersion, Rule)]>,
        begins_empty: bool,
        clock_ms: i64,
        state: &[u8],
        points: Option<Points>,
        share: Share,
    ) -> Result<Self> {
        let State::<Partials> { open: mut partials, last_point_ns } = decode(state)?;
        let slices = Vec::from_iter(rules.iter().map(slices_of));
        let open = |((version, _), slices): (&(RuleVersion, _), &Windows)| {
            (
                slices.containing(counted_at(version, begins_empty, clock_ms)),
                partials.remove(&version.id).unwrap_or_default(),
            )
        };
        Ok(Self {
            open: rules.iter().zip(&slices).map(open).collect(),
            slices,
            begins_empty,
            rules,
            closed: Vec::new(),
            stepped_back: Vec::new(),
            unchecked: Vec::new(),
            share,
            has_ended: false,
            points,
            last_point_ns,
        })
    }

    pub(crate) fn state(&self) -> Result<Vec<u8>> {
        let partials =
            self.rules.iter().zip(&self.open).map(|((version, _), (_, partial))| (version.id, partial));
        encode(&State { open: partials.collect(), last_point_ns: self.last_point_ns })
    }

    /// Forgets all the event text that the learned checks hold.
    pub(crate) fn forget_values(&mut self) {
        self.open.iter_mut().for_each(|(_, partials)| partials.forget_values());
    }

    /// When the next window ends. `None` once every rule has been removed and its last window has ended.
    pub(crate) fn next_end_ms(&self) -> Option<i64> {
        let ends = self
            .rules
            .iter()
            .zip(&self.open)
            .map(|((version, _), (window, _))| (version, window.end.max(version.from_ms)));
        ends.filter(|(version, end)| version.reads_until_ms().is_none_or(|until| *end <= until))
            .map(|(_, end)| end)
            .min()
    }

    /// Whether some entries are only partly checked, which prevents a commit.
    pub(crate) fn is_busy(&self) -> bool {
        !self.unchecked.is_empty()
    }

    /// Takes the leading entries that fall in the same windows, and returns how many of their events will be checked.
    pub(crate) fn take(&mut self, entries: &mut Vec<Entry>, checking: Checking) -> Result<u64> {
        let is_lost = |entry: &Entry| matches!(entry.content, Content::Lost) && entry.accepted() > 0;
        let Some(first) = entries.first() else { return Ok(0) };
        if is_lost(first) {
            self.miss_until(first.time_ms)?
        } else {
            self.advance(first.time_ms)?
        }
        let times_ms = first.time_ms..self.next_end_ms().unwrap_or(i64::MAX);
        // A few runs at a time: enough for several cores, and few enough that a change of load soon changes how the rest is checked.
        let mut bytes = first.counts.get(Count::Bytes);
        let others = entries[1..].iter().take_while(|entry| {
            let has_room = bytes < 4 * RUN_BYTES as u64;
            bytes += entry.counts.get(Count::Bytes);
            has_room && times_ms.contains(&entry.time_ms) && !is_lost(entry)
        });
        let within: Vec<_> = entries.drain(..=others.count()).collect();
        let chosen = self.choose(&within, checking);
        if within.iter().any(|entry| entry.accepted() > 0) {
            self.choose_paths(checking);
        }
        if self.covered().next().is_some() {
            self.unchecked = chosen;
        }
        Ok(self.unchecked.iter().map(Entry::accepted).sum())
    }

    /// Checks as many of the taken events as one turn allows. Blocks.
    pub(crate) fn check(&mut self, decoder: &mut RowDecoder, evaluator: &mut Evaluator) -> Result<()> {
        let mut unchecked = std::mem::take(&mut self.unchecked);
        decoder.decode_some(&mut unchecked, |run| {
            if let Some(rows) = &run.rows {
                evaluator.add(rows, self.covered());
                self.tabulate(rows, evaluator);
                self.settle_memory();
            }
            Result::Ok(())
        })?;
        self.unchecked = unchecked;
        Ok(())
    }

    fn settle_memory(&mut self) {
        let sizes =
            self.rules.iter().zip(&self.open).map(|((_, rule), (_, partials))| partials.exact_bytes(rule));
        for at in self.share.settle(sizes.collect()) {
            self.open[at].1.fail(&self.share.error());
        }
    }

    /// Chooses each window's path at its first events. After that, a window can only leave the table path.
    fn choose_paths(&mut self, checking: Checking) {
        let Some(points) = &self.points else { return };
        for (at, (window, partials)) in self.open.iter_mut().enumerate() {
            let path = partials.path.get_or_insert_with(|| points.choose(&self.rules[at], window));
            let overload = || {
                (checking != Checking::Exact).then(|| RulePath::Streaming("its worker is overloaded".into()))
            };
            if *path == RulePath::Table
                && let Some(detour) = points.obstacle(at).or_else(overload)
            {
                *path = detour;
            }
        }
    }

    fn tabulate(&mut self, rows: &Rows, evaluator: &mut Evaluator) {
        let Some(mut points) = self.points.take() else { return };
        let times_ns = Points::times_ns(rows, &mut self.last_point_ns);
        let tabled: Vec<_> = self
            .covered()
            .filter(|(_, partials)| partials.path == Some(RulePath::Table))
            .map(|(at, _)| at)
            .collect();
        if !tabled.is_empty() {
            points.add(&evaluator.tabulate(rows, &tabled), &times_ns);
        }
        self.points = Some(points);
        self.choose_paths(Checking::Exact);
    }

    /// Writes the points that have been made, if there are any.
    pub(crate) async fn write_points(&mut self) {
        if let Some(points) = self.points.as_mut().filter(|points| !points.is_empty())
            && points.write().await.is_none()
        {
            self.choose_paths(Checking::Exact);
        }
    }

    /// Returns the entries to check, out of some within the open windows. The windows record the skipped entries.
    ///
    /// A sample is of whole batches, so that the others need not even be unpacked. It includes each window's first batch.
    fn choose(&mut self, entries: &[Entry], checking: Checking) -> Vec<Entry> {
        let mut is_first = self.covered().any(|(_, partials)| partials.sample.0 == 0);
        let mut is_chosen = || match checking {
            Checking::Exact => true,
            Checking::Sampled => std::mem::take(&mut is_first) || fastrand::u64(..SAMPLING) == 0,
            Checking::Paused => false,
        };
        let busy =
            || entries.iter().filter(|entry| entry.accepted() > 0 && !matches!(entry.content, Content::Lost));
        let chosen: Vec<_> = busy().filter(|_| is_chosen()).cloned().collect();
        let checked: u64 = chosen.iter().map(Entry::accepted).sum();
        let left_out = busy().map(Entry::accepted).sum::<u64>() - checked;
        for (_, partials) in self.covered() {
            partials.sample = (partials.sample.0 + checked, partials.sample.1 + left_out);
            partials.rest.is_paused |= checking == Checking::Paused && left_out > 0;
        }
        chosen
    }

    /// The partials of the rules that judge their open window, by position.
    fn covered(&mut self) -> impl Iterator<Item = (usize, &mut Partials)> {
        let open = self.open.iter_mut().enumerate();
        open.filter(|(at, (window, _))| self.rules[*at].0.covers(window))
            .map(|(at, (_, partial))| (at, partial))
    }

    /// Closes the windows that do not hold `time_ms`.
    pub(crate) fn advance(&mut self, time_ms: i64) -> Result<()> {
        let closed = self.closed.len();
        (0..self.open.len()).try_for_each(|at| self.advance_rule(at, time_ms))?;
        if self.closed.len() > closed {
            self.settle_memory();
        }
        Ok(())
    }

    fn advance_rule(&mut self, at: usize, time_ms: i64) -> Result<()> {
        let (version, rule) = &self.rules[at];
        let time_ms = counted_at(version, self.begins_empty, time_ms);
        if !self.open[at].0.contains(&time_ms) {
            let next = (self.slices[at].containing(time_ms), Partials::default());
            let (window, mut partial) = std::mem::replace(&mut self.open[at], next);
            let back_to_ms = self.open[at].0.start.max(version.from_ms);
            self.stepped_back.extend((time_ms < window.start).then_some((version.id, back_to_ms)));
            partial.extrapolate();
            // A running server puts a tick in every slice.
            partial.dark_until_ms = Some(self.open[at].0.start)
                .filter(|start| *start > window.end && (version.grace.is_some() || rule.is_learned()));
            if (version.covers(&window) || time_ms < window.start)
                && (!partial.is_empty() || partial.dark_until_ms.is_some())
            {
                self.closed.push(lancer_catalog::Partial {
                    version: version.id,
                    window_ms: window.start,
                    state: encode(&partial)?,
                });
            }
            self.has_ended = true;
        }
        Ok(())
    }

    /// Notes that events up to `time_ms` were never seen, in every window that they may have been in.
    pub(crate) fn miss_until(&mut self, time_ms: i64) -> Result<()> {
        for at in 0..self.open.len() {
            let (slices, from_ms) = (self.rules[at].0.slices(), self.rules[at].0.from_ms);
            let first_shown = from_ms.max(time_ms - MAX_EMPTY_WINDOWS * slices.length().ms());
            self.open[at].1.rest.is_incomplete = true;
            while self.open[at].0.end <= time_ms {
                self.advance_rule(
                    at,
                    slices.containing(self.open[at].0.start).end.max(first_shown).min(time_ms),
                )?;
                self.open[at].1.rest.is_incomplete = true;
            }
        }
        Ok(())
    }
}
