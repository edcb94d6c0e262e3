//! Groups signals into incidents, and holds each open until it has been quiet for a while.

use serde::{Deserialize, Serialize};

use super::Incident;
use super::pace::Pace;
use super::signal::{Key, Kind, Signal};

/// The most incidents that are open, and the most changes of each. Further changes join the latest, or wait.
const MAX_OPEN: usize = 8;
const MAX_PARTS: usize = 2 * super::MAX_FIELDS;
/// The most changes that an incident shows, and the most changes of ended incidents that a user can still mark as expected.
const MAX_SHOWN: usize = 12;
const MAX_ENDED: usize = 24;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Incidents {
    open: Vec<Open>,
    /// The changes that are over, by the names of their incidents, oldest first.
    ended: Vec<(String, Trace)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Open {
    name: String,
    /// The window in which it began.
    began: u64,
    parts: Vec<Part>,
    /// Whether a user expects it, so that the next window ends it.
    is_expected: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Part {
    signal: Signal,
    trace: Trace,
    /// The windows of its first and its latest signal.
    began: u64,
    latest: u64,
}

/// What is remembered of a change. It has no text from events.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Trace {
    pub key: Key,
    /// Its most extreme size, and the usual one.
    pub size: Option<(f64, f64)>,
    /// When it began, in local time.
    pub local_ms: i64,
}

impl Incidents {
    /// Whether a change is part of an open incident.
    pub fn has(&self, key: &Key) -> bool {
        self.open.iter().flat_map(|open| &open.parts).any(|part| part.trace.key == *key)
    }

    /// Adds a signal from the window `now`.
    pub fn add(&mut self, signal: Signal, now: u64, local_ms: i64, pace: Pace) {
        let mut parts = self.open.iter_mut().flat_map(|open| &mut open.parts);
        if let Some(part) = parts.find(|part| part.trace.key == signal.key) {
            if let (Some((extreme, _)), Some((size, _))) = (&mut part.trace.size, signal.size) {
                *extreme = if signal.key.kind.is_fall() { extreme.min(size) } else { extreme.max(size) };
            }
            (part.signal, part.latest) = (signal, now);
            return;
        }
        let (name, kind) = (signal.key.name(), signal.key.kind);
        let is_related = |open: &Open| {
            !open.is_expected && (now - open.began <= pace.nearby() || open.leads_to(&signal.key))
        };
        let at = self
            .open
            .iter()
            .position(|open| open.name == name)
            .or_else(|| self.open.iter().rposition(is_related));
        let at = at.unwrap_or(self.open.len().min(MAX_OPEN - 1));
        if at == self.open.len() {
            self.ended.retain(|(ended, _)| *ended != name);
            self.open.push(Open { name, began: now, parts: Vec::new(), is_expected: false });
        }
        let open = &mut self.open[at];
        if !open.is_expected && open.parts.len() < MAX_PARTS {
            let trace = Trace { key: signal.key.clone(), size: signal.size, local_ms };
            let at = open.parts.partition_point(|part| part.trace.key.kind <= kind);
            open.parts.insert(at, Part { signal, trace, began: now, latest: now });
        }
    }

    /// The changes that have lasted so long that they become the baseline. Silence takes seven times as long.
    pub fn lasting(&self, now: u64, pace: Pace) -> Vec<Trace> {
        let limit = |part: &Part| pace.lasting() * if part.trace.key.kind == Kind::Silence { 7 } else { 1 };
        let parts = self.open.iter().flat_map(|open| &open.parts);
        parts
            .filter(|part| part.latest == now && now - part.began >= limit(part))
            .map(|part| part.trace.clone())
            .collect()
    }

    /// Ends the window `now`. Returns the incidents that are open or that it ends, and the changes that are over.
    pub fn finish(&mut self, now: u64, pace: Pace) -> (Vec<Incident>, Vec<Trace>) {
        let (mut incidents, mut over) = (Vec::new(), Vec::new());
        for open in &mut self.open {
            for part in open.parts.extract_if(.., |part| now - part.latest >= pace.nearby()) {
                self.ended.push((open.name.clone(), part.trace.clone()));
                over.push(part.trace);
            }
            // While all is quiet, it shows what was last unusual.
            let latest = open.parts.iter().map(|part| part.latest).max();
            let shown = open.parts.iter().filter(|part| Some(part.latest) == latest).take(MAX_SHOWN);
            let changes = shown.map(|part| part.signal.change.clone()).collect();
            incidents.push(Incident { name: open.name.clone(), changes });
        }
        self.open.retain(|open| !open.parts.is_empty());
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED));
        (incidents, over)
    }

    /// Removes and returns the changes of the latest incident with this name, each with whether it continues in the window
    /// `now`.
    pub fn take(&mut self, name: &str, now: u64) -> Vec<(Trace, bool)> {
        let ended = self.ended.extract_if(.., |(ended, _)| ended == name);
        let mut traces = Vec::from_iter(ended.map(|(_, trace)| (trace, false)));
        if let Some(open) = self.open.iter_mut().find(|open| open.name == name) {
            open.is_expected = true;
            traces.extend(open.parts.drain(..).map(|part| (part.trace, part.latest == now)));
        }
        traces
    }

    pub fn forget_values(&mut self) {
        self.open.iter_mut().flat_map(|open| &mut open.parts).for_each(|part| part.signal.forget_values());
    }
}

impl Open {
    /// Whether a later change is likely to have the same cause.
    fn leads_to(&self, key: &Key) -> bool {
        let is_error = |kind| matches!(kind, Kind::Errors | Kind::ServerErrors | Kind::NewPattern);
        self.parts.iter().map(|part| &part.trace.key).any(|own| {
            (own.kind.is_loss_of_rows() && (key.kind.is_loss_of_rows() || key.kind == Kind::VanishedValues))
                || (own.kind == Kind::VanishedValues && key.kind == Kind::FewerRows)
                || (is_error(own.kind) && is_error(key.kind))
                || (!own.field.is_empty() && own.field == key.field)
        })
    }
}
