//! The life of one stream's alerts. It reads no clock and does no I/O.
//!
//! ```text
//! fails ─► pending ─ `for` in a row ─► firing ─ `resolve_after` passes in a row ─► resolved
//!                                         └─ its group or its rule goes ─► gone
//! ```
//!
//! An alert is known by its rule's name and its group, so it outlasts restarts and changes of its rule.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lancer_catalog::Result;
use lancer_model::api::{Alert, AlertChange, AlertState, RuleResult, Silence, Verdict};
use lancer_model::{BUILT_IN_PREFIX, Period, ReceiverSpec, RuleSpec, Stream, timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::message::Message;
use lancer_model::stored;

/// A group that has had no rows for this long is gone.
const GONE_MS: i64 = 3_600_000;
/// A rule that is checked elsewhere is gone once no result has been recorded for this long.
const FORGOTTEN_MS: i64 = 35 * Period::DAY.ms();
/// Alerts are looked at this often whatever happens, in case their receivers have changed.
const REVIEW_MS: i64 = 60_000;
/// How many of a rule's alerts keep a sample. A message shows no more.
const MAX_SAMPLED: usize = 20;

/// One stream's alerts and silences.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Alerts {
    /// By name, the rules that have alerts or are checked elsewhere.
    rules: BTreeMap<String, Watched>,
    silences: Vec<Silence>,
    /// How many messages have been written.
    messages: u64,
    /// The changes not yet added to the history.
    #[serde(skip)]
    pub(crate) changes: Vec<AlertChange>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Watched {
    spec: RuleSpec,
    /// For a rule that is checked elsewhere: when it was last recorded, and the end of its newest window.
    recorded_ms: Option<(i64, i64)>,
    /// The alerts, keyed by their group as JSON.
    alerts: BTreeMap<String, Tracked>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Tracked {
    state: AlertState,
    since_ms: i64,
    /// Windows in a row that count towards its next state.
    streak: u32,
    /// The end of the last window in which its group had rows.
    seen_ms: i64,
    result: RuleResult,
    /// When each receiver was last notified of the alert.
    told: BTreeMap<String, i64>,
    /// Whether the alert's start is in the history.
    is_logged: bool,
    /// The end of a window that failed early, while still open. That window's final result is not counted again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    foreseen_ms: Option<i64>,
    /// The alert's last failure, if it fired and resolved before any receiver was notified, as in a backlog.
    #[serde(skip)]
    untold: Option<RuleResult>,
}

impl Alerts {
    /// Decodes the state stored in the catalog.
    pub fn decode(state: &str) -> Result<Self> {
        if state.is_empty() { Ok(Self::default()) } else { Ok(stored::FIRST.decode(state)?) }
    }

    pub(crate) fn encode(&self) -> Result<String> {
        Ok(stored::FIRST.encode(self)?)
    }

    /// Takes in one window of one of the stream's own rules.
    pub fn observe(&mut self, spec: &RuleSpec, window: Range<i64>, results: &[RuleResult]) {
        if self.rules.contains_key(spec.name()) || results.iter().any(|result| result.verdict.is_failing()) {
            self.watch(spec).observe(window, results);
        }
    }

    /// Records the groups of a still-open window that are certain to fail.
    pub fn foresee(&mut self, spec: &RuleSpec, window: Range<i64>, failures: &[RuleResult]) {
        let watched = self.watch(spec);
        for key in watched.take_in(&window, failures) {
            watched.alerts.entry(key).and_modify(|tracked| tracked.foreseen_ms = Some(window.end));
        }
    }

    /// Records one window of a rule that was checked elsewhere, unless a later window has already come. A whole input has an
    /// empty window, which never counts as earlier.
    pub fn record(&mut self, spec: &RuleSpec, window: Range<i64>, results: &[RuleResult], now_ms: i64) {
        let watched = self.watch(spec);
        let newest_ms = watched.recorded_ms.map_or(0, |(_, newest_ms)| newest_ms);
        if window.is_empty() || window.end >= newest_ms {
            watched.recorded_ms = Some((now_ms, if window.is_empty() { newest_ms } else { window.end }));
            watched.observe(window, results);
        }
    }

    /// Whether any of a rule's alerts is firing.
    pub fn is_firing(&self, rule: &str) -> bool {
        self.rules
            .get(rule)
            .is_some_and(|watched| watched.alerts.values().any(|tracked| tracked.state == AlertState::Firing))
    }

    /// Ends the alerts of unnamed recorded rules that this run has replaced with different thresholds.
    pub fn supersede(&mut self, run: &[&RuleSpec]) {
        for watched in self.rules.values_mut().filter(|watched| watched.spec.name.is_none()) {
            if run.iter().all(|rule| rule.name() != watched.spec.name())
                && run.iter().any(|rule| rule.measures_as(&watched.spec))
            {
                watched.recorded_ms = None;
            }
        }
    }

    fn watch(&mut self, spec: &RuleSpec) -> &mut Watched {
        let watched = self.rules.entry(spec.name().to_owned()).or_default();
        watched.spec = spec.clone();
        watched
    }

    /// Adds a silence, in place of any of the same rule and group.
    pub fn silence(&mut self, silence: Silence) {
        self.silences.retain(|old| (&old.rule, &old.group) != (&silence.rule, &silence.group));
        self.silences.push(silence);
    }

    /// Its silences, some of which may have just ended.
    pub fn silences(&self) -> &[Silence] {
        &self.silences
    }

    /// Returns the recorded rules, which are not in the stream's spec.
    pub fn recorded_rules(&self) -> impl Iterator<Item = &RuleSpec> {
        self.rules.values().filter(|watched| watched.recorded_ms.is_some()).map(|watched| &watched.spec)
    }

    /// Ends every alert, because the stream is being deleted.
    pub fn close_all(&mut self) {
        self.rules.values_mut().for_each(Watched::close);
    }

    /// Takes the samples and causes out of every alert. Its next failing window brings new ones.
    pub fn drop_evidence(&mut self) {
        let all = self.rules.values_mut().flat_map(|watched| watched.alerts.values_mut());
        all.for_each(|tracked| _ = tracked.result.drop_evidence());
    }

    /// The alerts that are pending or firing.
    pub fn list(&self, stream: &str) -> Vec<Alert> {
        let of_rule = |watched: &Watched| {
            watched
                .alerts
                .values()
                .map(|tracked| tracked.shown(stream, &watched.spec, &self.silences))
                .collect::<Vec<_>>()
        };
        self.rules.values().flat_map(of_rule).collect()
    }

    /// Returns the messages that are due, one for each rule and receiver. An alert that has fired and ended since the last
    /// call gets a message for each change.
    pub(crate) fn tell(&mut self, stream: &Stream, receivers: &[ReceiverSpec], now_ms: i64) -> Vec<Message> {
        self.turn_untold(AlertState::Firing);
        let mut messages = self.tell_once(stream, receivers, now_ms);
        if self.turn_untold(AlertState::Resolved) {
            messages.extend(self.tell_once(stream, receivers, now_ms));
        }
        messages
    }

    /// Switches each alert that ended unnotified to its firing state, or back to its current state. Returns whether there
    /// are any.
    fn turn_untold(&mut self, state: AlertState) -> bool {
        let mut has_any = false;
        for tracked in self.rules.values_mut().flat_map(|watched| watched.alerts.values_mut()) {
            let Some(other) = tracked.untold.take() else { continue };
            let shown = std::mem::replace(&mut tracked.result, other);
            (tracked.state, tracked.untold, has_any) =
                (state, (state == AlertState::Firing).then_some(shown), true);
        }
        has_any
    }

    fn tell_once(&mut self, stream: &Stream, receivers: &[ReceiverSpec], now_ms: i64) -> Vec<Message> {
        let is_on_at = |ms: i64| move |silence: &Silence| silence.until.as_millisecond() > ms;
        let proved_ms = now_ms - lancer_model::clock::unproved_ms();
        self.silences.retain(is_on_at(proved_ms));
        let silences: Vec<_> =
            self.silences.iter().filter(|silence| is_on_at(now_ms)(silence)).cloned().collect();
        let mut messages = Vec::new();
        self.rules.retain(|name, watched| {
            watched.recorded_ms.take_if(|(at_ms, _)| proved_ms - *at_ms > FORGOTTEN_MS);
            let current =
                stream.rules.iter().find(|version| version.until_ms.is_none() && version.spec.name() == name);
            match current {
                Some(version) => watched.spec.clone_from(&version.spec),
                None if watched.recorded_ms.is_none() => watched.close(),
                None => {}
            }
            for receiver in receivers {
                if let Some((alerts, is_reminder)) = watched.news_for(stream, receiver, &silences, now_ms) {
                    self.messages += 1;
                    let id = format!("{}-{:010}", stream.id, self.messages);
                    messages.push(Message {
                        id,
                        receiver: receiver.receiver.clone(),
                        owner: stream.spec.owner.clone(),
                        is_reminder,
                        alerts,
                    });
                }
            }
            for tracked in watched.alerts.values_mut().filter(|tracked| tracked.state != AlertState::Pending)
            {
                if std::mem::replace(&mut tracked.is_logged, true) == tracked.has_ended() {
                    let alert = tracked.shown(stream.name(), &watched.spec, &self.silences);
                    self.changes.push(AlertChange { at: timestamp(now_ms), alert });
                }
            }
            watched.alerts.retain(|_, tracked| !tracked.has_ended());
            watched.recorded_ms.is_some() || !watched.alerts.is_empty()
        });
        messages
    }

    /// Returns when [`Self::tell`] should next be called. `None` if there are no alerts, recorded rules or silences.
    pub(crate) fn due_ms(&self, receivers: &[ReceiverSpec], now_ms: i64) -> Option<i64> {
        let repeat_ms =
            |name: &String| Some(receivers.iter().find(|spec| spec.receiver == *name)?.repeat().ms());
        let told =
            self.rules.values().flat_map(|watched| watched.alerts.values()).flat_map(|tracked| &tracked.told);
        let reminders = told.filter_map(|(name, at_ms)| Some(at_ms + repeat_ms(name)?));
        let ends = self.silences.iter().map(|silence| silence.until.as_millisecond());
        let review = (!self.rules.is_empty()).then_some(now_ms + REVIEW_MS);
        reminders.filter(|at_ms| *at_ms > now_ms).chain(ends).chain(review).min()
    }
}

impl Watched {
    /// Updates the alerts of these results' groups, and returns their keys.
    fn take_in(&mut self, window: &Range<i64>, results: &[RuleResult]) -> BTreeSet<String> {
        let mut present = BTreeSet::new();
        for result in results {
            let key = Value::from(result.group.clone()).to_string();
            if result.verdict.is_failing() && self.alerts.get(&key).is_none_or(Tracked::has_ended) {
                // If the earlier alert's end was never sent, the receivers that knew of it need not be notified again.
                let (told, is_logged) =
                    self.alerts.remove(&key).map(|ended| (ended.told, ended.is_logged)).unwrap_or_default();
                let (since_ms, seen_ms) = (window.start, window.end);
                self.alerts.insert(
                    key.clone(),
                    Tracked {
                        state: AlertState::Pending,
                        since_ms,
                        streak: 0,
                        seen_ms,
                        result: RuleResult::default(),
                        told,
                        is_logged,
                        foreseen_ms: None,
                        untold: None,
                    },
                );
            }
            let samples = usize::from(self.alerts.len() <= MAX_SAMPLED || present.len() < MAX_SAMPLED);
            if let Some(tracked) = self.alerts.get_mut(&key) {
                tracked.seen_ms = if result.rows > 0 { window.end } else { tracked.seen_ms };
                let samples = result.samples.iter().take(samples).cloned().collect();
                let result = RuleResult { samples, ..result.clone() };
                match (tracked.foreseen_ms.cmp(&Some(window.end)), result.verdict.is_failing()) {
                    (Ordering::Equal, true) => tracked.result = result,
                    // A later window has failed already.
                    (Ordering::Greater, false) => {}
                    _ => tracked.step(&self.spec, result),
                }
                present.insert(key);
            }
        }
        present
    }

    fn observe(&mut self, window: Range<i64>, results: &[RuleResult]) {
        if results.iter().any(|result| result.off_hours) {
            self.alerts.values_mut().for_each(|tracked| tracked.result.off_hours = true);
            return self.close();
        }
        let present = self.take_in(&window, results);
        // An error has no groups, so it says nothing of those that are absent.
        if results.iter().any(|result| result.verdict == Verdict::Error) {
            return;
        }
        let is_other = |result: &RuleResult| {
            !result.group.is_empty() && result.group.values().all(|value| value == "(other)")
        };
        let has_all_groups = results.iter().any(|result| result.rows > 0) && !results.iter().any(is_other);
        for (_, tracked) in self.alerts.iter_mut().filter(|(key, _)| !present.contains(*key)) {
            // A live rule judges a vanished group as empty. These will never be judged again.
            let is_regrouped = results
                .iter()
                .any(|result| result.rows > 0 && !result.group.keys().eq(tracked.result.group.keys()));
            let is_over =
                has_all_groups && (self.recorded_ms.is_some() || is_regrouped || is_other(&tracked.result));
            if tracked.result.group.is_empty() {
                // The alert was about an error, or about having no groups, and now there are groups.
                tracked.step(
                    &self.spec,
                    RuleResult {
                        rule: self.spec.name().to_owned(),
                        verdict: Verdict::Pass,
                        ..RuleResult::default()
                    },
                );
            } else if is_over || window.end - tracked.seen_ms >= GONE_MS {
                tracked.state = AlertState::Gone;
            }
        }
    }

    fn close(&mut self) {
        self.alerts.values_mut().for_each(|tracked| tracked.state = AlertState::Gone);
    }

    /// Returns the alerts to send a receiver now, changes first, and whether all are reminders. A receiver that was notified
    /// of an alert is notified of its end, even if silenced.
    fn news_for(
        &mut self,
        stream: &Stream,
        receiver: &ReceiverSpec,
        silences: &[Silence],
        now_ms: i64,
    ) -> Option<(Vec<Alert>, bool)> {
        let name = &receiver.receiver;
        let is_wanted = stream.spec.receivers_of(&self.spec).contains(name);
        let is_audible = |tracked: &Tracked| {
            // A failing receiver would get the alert about its own failure only after it had recovered.
            let is_about_it = self.spec.name().starts_with(BUILT_IN_PREFIX)
                && tracked
                    .result
                    .note
                    .as_ref()
                    .is_some_and(|note| note.contains(&format!("receiver {name} is failing")));
            is_wanted
                && !is_about_it
                && tracked.state == AlertState::Firing
                && !silences.iter().any(|silence| silence.covers(&tracked.result))
        };
        let is_news = |tracked: &Tracked| tracked.told.contains_key(name) == tracked.has_ended();
        let mut all: Vec<_> = self
            .alerts
            .values_mut()
            .filter(|tracked| is_audible(tracked) || (tracked.has_ended() && is_news(tracked)))
            .collect();
        let has_news = all.iter().any(|tracked| is_news(tracked));
        let is_overdue = |tracked: &&mut Tracked| {
            tracked.told.get(name).is_some_and(|at_ms| now_ms - at_ms >= receiver.repeat().ms())
        };
        if !has_news && !all.iter().any(is_overdue) {
            return None;
        }
        all.sort_by_key(|tracked| (!is_news(tracked), tracked.has_ended()));
        all.iter_mut().for_each(|tracked| _ = tracked.told.insert(name.clone(), now_ms));
        Some((
            all.iter().map(|tracked| tracked.shown(stream.name(), &self.spec, silences)).collect(),
            !has_news,
        ))
    }
}

impl Tracked {
    fn has_ended(&self) -> bool {
        matches!(self.state, AlertState::Resolved | AlertState::Gone)
    }

    fn step(&mut self, spec: &RuleSpec, result: RuleResult) {
        use AlertState::*;
        // A count is still 0 if all its rows were skipped, so its alert can resolve.
        let is_clear =
            result.value.is_some() && result.rows >= spec.min_rows.max(1) && result.skipped == result.rows;
        if result.verdict == Verdict::NoData && !is_clear {
            return;
        }
        let (is_failing, was) = (result.verdict.is_failing(), self.state);
        (self.state, self.streak) = match (self.state, is_failing, self.streak + 1) {
            (Pending, true, failed) if failed < spec.fire_after.unwrap_or(1) => (Pending, failed),
            (Firing, false, passed) if passed < spec.resolve_after.unwrap_or(1) => (Firing, passed),
            (_, true, _) => (Firing, 0),
            (_, false, _) => (Resolved, 0),
        };
        if is_failing || self.state == Resolved {
            let last = std::mem::replace(&mut self.result, result);
            self.untold = self
                .untold
                .take()
                .or((was == Firing && !self.is_logged).then_some(last))
                .filter(|_| !is_failing);
        }
    }

    fn shown(&self, stream: &str, spec: &RuleSpec, silences: &[Silence]) -> Alert {
        Alert {
            stream: stream.to_owned(),
            check: spec.query.as_ref().map_or(spec.check.as_str(), |_| "its query finds no rows").to_owned(),
            state: self.state,
            since: timestamp(self.since_ms),
            silenced_until: silences
                .iter()
                .filter(|silence| silence.covers(&self.result))
                .map(|silence| silence.until)
                .max(),
            result: self.result.clone(),
        }
    }
}
