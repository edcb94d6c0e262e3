//! Runs all the checks of one stream.

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::habits::{Habits, Reason};
use super::incidents::{Incidents, Trace};
use super::pace::{Context, Pace, WEEK_MS};
use super::patterns::Patterns;
use super::proportion::{Proportion, Test};
use super::signal::{Key, Kind, Signal};
use super::volume::Volume;
use super::words::percent;
use super::{Findings, Incident, Subject, Summary, Window};

/// Times are cut to this range, about 30,000 years, so that their differences cannot overflow.
const MAX_MS: i64 = 1 << 50;

/// The learned model of one stream.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Learner {
    /// `None` until the stream has had rows.
    #[serde(default)]
    stream: Option<Box<Stream>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Stream {
    /// The number of windows seen.
    age: u64,
    /// The start and the length of the latest window.
    start_ms: i64,
    length_ms: i64,
    volume: Volume,
    errors: Proportion,
    server_errors: Proportion,
    fields: Fields,
    patterns: Patterns,
    habits: Habits,
    incidents: Incidents,
}

impl Learner {
    /// Judges a window and learns from it. `None` until there is enough history.
    ///
    /// Windows of quite another length start the learning again, and end the open incidents.
    pub fn observe(&mut self, window: &Window<'_>) -> Option<Findings> {
        let (start_ms, length_ms) =
            (window.start_ms.clamp(-MAX_MS, MAX_MS), window.length_ms.clamp(1, MAX_MS));
        let window = &Window { start_ms, length_ms, ..*window };
        // A day can have 23 or 25 hours.
        let replaced = self.stream.take_if(|stream| (stream.length_ms - length_ms).abs() > length_ms / 8);
        if self.stream.is_none() && window.rows > 0 {
            self.stream = Some(Box::new(Stream::new(window)));
        }
        let findings = self.stream.as_mut().and_then(|stream| stream.observe(window));
        let ended = replaced.map(Stream::end_all).filter(|incidents| !incidents.is_empty());
        ended.map(|incidents| Findings { incidents, expected_rows: None }).or(findings)
    }

    /// Accepts the latest incident with this name, open or recently ended, as normal from now on. The next window ends it.
    pub fn expect(&mut self, name: &str) {
        let Some(stream) = &mut self.stream else { return };
        for (trace, goes_on) in stream.incidents.take(name, stream.age - 1) {
            if goes_on || trace.size.is_none() {
                stream.accept(&trace, true);
            }
            if let Some((size, _)) = trace.size {
                stream.habits.add(trace.key, Reason::Expected, size, trace.local_ms);
            }
        }
    }

    /// Removes all values and messages that were taken from events. Their hashes and the names of fields stay.
    pub fn forget_values(&mut self) {
        let Some(stream) = &mut self.stream else { return };
        stream.fields.forget_values();
        stream.patterns.forget_values(Pace(stream.length_ms).lasting());
        stream.incidents.forget_values();
    }
}

impl Stream {
    fn new(window: &Window<'_>) -> Self {
        Self {
            age: 0,
            start_ms: window.start_ms,
            length_ms: window.length_ms,
            volume: Volume::new(window.rows as f64),
            errors: Proportion::default(),
            server_errors: Proportion::default(),
            fields: Fields::default(),
            patterns: Patterns::default(),
            habits: Habits::default(),
            incidents: Incidents::default(),
        }
    }

    fn observe(&mut self, window: &Window<'_>) -> Option<Findings> {
        let (pace, now) = (Pace(self.length_ms), self.age);
        // A clock that runs on like `start_ms`, and whose weeks begin on Monday's midnight in local time.
        let local_ms = window.start_ms + (window.week_ms % WEEK_MS - window.start_ms).rem_euclid(WEEK_MS);
        let skipped = (window.start_ms - self.start_ms).abs() / pace.0 - 1;
        if skipped > 0 {
            self.volume.skip(skipped as u64);
        }
        (self.start_ms, self.age) = (window.start_ms, now + 1);
        let expected_rows = Some(self.volume.advance(local_ms, pace));
        let context = self.volume.observe(window.rows as f64, pace, now);
        for signal in self.signals(window.summary, &context) {
            let size = signal.size.filter(|_| !self.incidents.has(&signal.key));
            match size
                .and_then(|(size, _)| Some((size, self.habits.excuse(&signal.key, size, local_ms, pace)?)))
            {
                Some((_, Reason::Return)) => {
                    self.accept(&Trace { key: signal.key, size: None, local_ms }, false)
                }
                Some((size, _)) => {
                    self.habits.add(signal.key.clone(), Reason::Seen, size, local_ms);
                    self.accept(&Trace { key: signal.key, size: signal.size, local_ms }, false);
                }
                None => self.incidents.add(signal, now, local_ms, pace),
            }
        }
        for trace in self.incidents.lasting(now, pace) {
            self.accept(&trace, true);
        }
        let (incidents, over) = self.incidents.finish(now, pace);
        for trace in over {
            trace
                .size
                .into_iter()
                .for_each(|(size, _)| self.habits.add(trace.key.clone(), Reason::Seen, size, trace.local_ms));
        }
        context.is_ready().then_some(Findings { incidents, expected_rows })
    }

    /// Runs the checks of a window's contents. The most telling signals come first.
    fn signals(&mut self, summary: &Summary, context: &Context) -> Vec<Signal> {
        let mut signals = Vec::new();
        let shares = [
            (&mut self.errors, summary.errors, Kind::Errors, Subject::Errors, "are errors"),
            (
                &mut self.server_errors,
                summary.server_errors,
                Kind::ServerErrors,
                Subject::ServerErrors,
                "have a 5xx status",
            ),
        ];
        for (proportion, rows, kind, subject, words) in shares {
            if let Some(shift) =
                proportion.observe(rows, Test::Errors, &context.for_shares(), context.is_ready())
            {
                let (now, usual) = (percent(shift.now), percent(shift.usual));
                let text = format!("{now} of the rows {words}, where about {usual} is usual");
                signals.push(Signal::new(kind, "", subject, text).sized(shift.now, shift.usual));
            }
        }
        self.fields.observe(summary, context, &mut signals);
        signals.extend(self.patterns.observe(summary, context));
        if let Some(mut signal) = self.volume.signal(context.pace) {
            if let Some(mover) = self.fields.mover(signal.key.kind == Kind::MoreRows, context.clump) {
                signal.change.text = format!("{}: {mover}", signal.change.text);
            }
            signals.push(signal);
        }
        signals.sort_by_key(|signal| signal.key.kind);
        signals
    }

    /// Accepts a change as normal, `for_good` or just this once. A return to the earlier state is not reported either.
    fn accept(&mut self, trace: &Trace, for_good: bool) {
        match trace.key.kind {
            Kind::Silence | Kind::FewerRows | Kind::MoreRows => {
                self.volume.accept(Pace(self.length_ms), for_good)
            }
            Kind::Errors => self.errors.accept(),
            Kind::ServerErrors => self.server_errors.accept(),
            Kind::NewPattern => self.patterns.accept(),
            _ => self.fields.accept(&trace.key),
        }
        // A flood that is accepted just this once stays a surge, so its end is not reported as a fall.
        let is_surge = trace.key.kind == Kind::MoreRows && !for_good;
        if let (Some(kind), Some((_, usual)), false) = (trace.key.kind.opposite(), trace.size, is_surge) {
            self.habits.add(
                Key { kind, field: trace.key.field.clone() },
                Reason::Return,
                usual,
                trace.local_ms,
            );
        }
    }

    fn end_all(mut self: Box<Self>) -> Vec<Incident> {
        self.incidents.finish(u64::MAX, Pace(self.length_ms)).0
    }
}
