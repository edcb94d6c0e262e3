//! Finds new and vanished values of a field that has few values.

use serde::{Deserialize, Serialize};

use super::newcomer::Newcomer;
use super::pace::{Context, EVIDENCE_KEPT, PROOF};
use super::serial::{is_serial_name, is_serial_value, predecessor};
use super::signal::{Kind, Signal};
use super::words::{list, percent};
use super::{Field, MAX_VALUES, Subject};

/// A field that has had more values than this is no longer watched.
const MAX_KNOWN: usize = MAX_VALUES + 8;
/// A value matters from this share on. Of rarer values only a hash is kept.
const COMMON: f32 = 0.02;
/// From this share on, a value's absence is noticed.
const MISSED: f32 = 0.04;
/// A field that has had about two common new values in recent weeks is one that keeps getting them.
const RESTLESS: f32 = 1.2;
/// The usual shares are based on this many windows, or on this many rows if that is more.
const MEMORY: (f32, f32) = (15.0, 200.0);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Values {
    known: Vec<Value>,
    /// The number of rows that the shares are based on, and the total seen.
    weight: f32,
    seen: f64,
    /// How often common new values came. The count decays.
    novelty: f32,
    /// Whether its values are versions, dates or the like. They only serve to explain a change of volume.
    is_serial: bool,
    /// Whether it has too many values to watch.
    has_many: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Value {
    hash: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    share: f32,
    /// The windows since it first came, or was last missed.
    steady: u64,
    /// The evidence that it has vanished, and the windows without it.
    #[serde(skip_serializing_if = "is_default")]
    missed: (f32, u32),
    #[serde(skip_serializing_if = "is_default")]
    standing: Standing,
    #[serde(skip_serializing_if = "Option::is_none")]
    trial: Option<Newcomer>,
    /// Its rows in the window at hand.
    #[serde(skip)]
    count: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    #[default]
    Usual,
    Vanished,
    Returned,
    /// It may come and go.
    Optional,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// FNV-1a, which is the same in every process.
pub(super) fn hash(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x100_0193))
}

impl Values {
    pub fn new(name: &str) -> Self {
        Self { is_serial: is_serial_name(name), ..Self::default() }
    }

    /// Judges a window and learns from it.
    pub fn observe(
        &mut self,
        name: &str,
        field: &Field,
        context: &Context,
        may_alert: bool,
        signals: &mut Vec<Signal>,
    ) {
        if self.has_many {
            return;
        }
        let rows = field.values.values().sum::<u64>();
        self.count(field, rows);
        let may_alert = may_alert && !self.is_serial && self.novelty < RESTLESS;
        if field.has_many_values || self.known.len() > MAX_KNOWN {
            let usual = self.known.iter().filter(|value| value.steady > 0).count();
            if may_alert
                && (1..=MAX_VALUES / 2).contains(&usual)
                && self.seen > 1000.0
                && !context.is_crowded()
            {
                let text = format!("{name} has over {MAX_VALUES} values, where it had {usual}");
                signals.push(Signal::new(
                    Kind::NewValues,
                    name,
                    Subject::NewValues(name.to_owned(), vec![]),
                    text,
                ));
            }
            *self = Self { has_many: true, ..Self::default() };
            return;
        }
        self.seen += rows as f64;
        self.novelty *= context.pace.fading() as f32;
        self.try_newcomers(rows, context, may_alert);
        self.known.iter_mut().for_each(|value| value.watch(rows, context, may_alert));
        if rows > 0 && !context.is_crowded() && !context.is_low {
            self.learn(rows as f32, context);
        }
        self.signal(name, signals);
    }

    fn count(&mut self, field: &Field, rows: u64) {
        self.known.iter_mut().for_each(|value| value.count = 0);
        for (text, &count) in field.values.iter().take(MAX_KNOWN + 1) {
            let find = |text: &str| {
                let hash = hash(text);
                self.known.iter().position(|value| value.hash == hash)
            };
            let at = find(text).unwrap_or(self.known.len());
            if at == self.known.len() {
                // The next number in a sequence replaces the previous number. A new member of a set does not.
                let is_next = predecessor(text).and_then(|last| find(&last)).is_some_and(|last| {
                    self.known[last].share > 0.5 && self.seen > 0.0 && text.parse::<u8>().is_ok()
                });
                let is_like_others =
                    self.known.is_empty() || self.known.iter().all(|value| value.steady == 0);
                self.is_serial |= is_next || (is_like_others && is_serial_value(text));
                self.known.push(Value {
                    hash: hash(text),
                    trial: Some(Newcomer::default()),
                    ..Value::default()
                });
            }
            let value = &mut self.known[at];
            value.count += count;
            let matters =
                value.share >= COMMON || (value.trial.is_some() && count as f32 >= COMMON * rows as f32);
            if matters && value.text.is_none() {
                value.text = Some(text.clone());
            }
        }
    }

    fn try_newcomers(&mut self, rows: u64, context: &Context, may_alert: bool) {
        let is_reporting =
            self.known.iter().any(|value| value.trial.as_ref().is_some_and(|trial| trial.is_reported));
        let mut is_novel = false;
        for value in &mut self.known {
            let Some(trial) = &mut value.trial else { continue };
            trial.add(value.count, rows);
            // The rows of a batch job bring their own values.
            if trial.is_over(context) || (!trial.is_reported && context.extra > 1.0 / 3.0) {
                value.trial = None;
            } else if !trial.is_reported
                && trial.share() >= f64::from(COMMON)
                && trial.is_proven(self.seen, 2, context)
            {
                is_novel = true;
                if may_alert || is_reporting { trial.report() } else { value.trial = None }
            }
        }
        self.novelty = (self.novelty + f32::from(is_novel && !is_reporting)).min(4.0);
    }

    fn learn(&mut self, rows: f32, context: &Context) {
        let kept = if context.is_stale { 0.0 } else { self.weight };
        self.weight = kept.min((MEMORY.0 * rows).max(MEMORY.1)) + rows;
        for value in &mut self.known {
            let is_missed = value.missed.0 > PROOF as f32 / 4.0 && context.is_established(value.steady);
            if value.standing != Standing::Vanished && !is_missed {
                value.share += (value.count as f32 - value.share * rows) / self.weight;
            }
            if value.share < COMMON / 2.0 && value.trial.is_none() {
                value.text = None;
                value.share = if value.share < 1e-6 { 0.0 } else { value.share };
            }
        }
        if self.is_serial {
            self.known.retain(|value| value.share > 0.0 || value.trial.is_some());
        }
    }

    fn signal(&self, name: &str, signals: &mut Vec<Signal>) {
        let texts = |values: &[&Value]| Vec::from_iter(values.iter().filter_map(|value| value.text.clone()));
        let new = Vec::from_iter(
            self.known.iter().filter(|value| value.trial.as_ref().is_some_and(|trial| trial.is_reported)),
        );
        if !new.is_empty() {
            let (values, share) =
                (texts(&new), new.iter().flat_map(|value| &value.trial).map(Newcomer::share).sum());
            let noun = if new.len() == 1 { "value" } else { "values" };
            let text = format!(
                "{name} has the new {noun} {} in {} of the rows",
                list(&values),
                percent(f64::min(share, 1.0))
            );
            signals.push(Signal::new(
                Kind::NewValues,
                name,
                Subject::NewValues(name.to_owned(), values),
                text,
            ));
        }
        let gone = Vec::from_iter(self.known.iter().filter(|value| value.standing == Standing::Vanished));
        if !gone.is_empty() {
            let (values, share) = (texts(&gone), gone.iter().map(|value| f64::from(value.share)).sum());
            let text =
                format!("{name} is no longer {}, as it was in {} of the rows", list(&values), percent(share));
            signals.push(Signal::new(
                Kind::VanishedValues,
                name,
                Subject::VanishedValues(name.to_owned(), values),
                text,
            ));
        }
    }

    /// Returns the value whose share has moved the most with the volume, if by a lot: the distance and a description.
    pub fn mover(&self, name: &str, is_up: bool, clump: f64) -> Option<(f64, String)> {
        if self.novelty >= RESTLESS || (is_up && self.is_serial) {
            return None;
        }
        let rows = self.known.iter().map(|value| value.count).sum::<u64>() as f64;
        let moves = self.known.iter().filter_map(|value| {
            let (usual, now) = (f64::from(value.share), value.count as f64 / rows.max(1.0));
            let distance =
                (now.sqrt().asin() - usual.min(1.0).sqrt().asin()) * if is_up { 1.0 } else { -1.0 };
            // Chance moves this distance by 0.5 over the root of the rows.
            (distance > f64::max(0.2, 2.0 * (clump / rows).sqrt())).then_some((
                distance,
                value.text.as_ref()?,
                usual,
                now,
            ))
        });
        let (distance, text, usual, now) = moves.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let verb = if is_up { "rose" } else { "fell" };
        Some((distance, format!("{name} {text} {verb} from {} to {}", percent(usual), percent(now))))
    }

    /// Marks the new values as known, or the vanished values as optional.
    pub fn accept(&mut self, kind: Kind) {
        for value in &mut self.known {
            match (kind, value.standing) {
                (Kind::NewValues, _) => _ = value.trial.take_if(|trial| trial.is_reported),
                (_, Standing::Vanished | Standing::Returned) => value.standing = Standing::Optional,
                _ => {}
            }
        }
    }

    pub fn forget_values(&mut self) {
        self.known.iter_mut().for_each(|value| value.text = None);
    }
}

impl Value {
    /// Weighs whether it has vanished.
    fn watch(&mut self, rows: u64, context: &Context, may_alert: bool) {
        self.steady = if self.share < COMMON { 1 } else { self.steady + 1 };
        let expected = rows as f64 * (1.0 - context.extra) * f64::from(self.share) / context.ebb;
        if self.standing == Standing::Vanished {
            // A few stragglers do not count as a return.
            if self.count > 0 && self.count as f64 >= expected / 10.0 {
                (self.standing, self.missed) = (Standing::Returned, (0.0, 0));
            }
        } else if self.count > 0 || self.share < MISSED || context.is_stale {
            // A value that comes back after it was missed is one that comes and goes.
            let was_missed = self.missed.1 > if f64::from(self.missed.0) >= PROOF / 2.0 { 1 } else { 3 };
            self.steady = if was_missed { 1 } else { self.steady };
            self.missed = (0.0, 0);
        } else if rows > 0 && !context.is_crowded() {
            let evidence =
                f64::from(self.missed.0) * EVIDENCE_KEPT + expected / context.clump.clamp(2.0, 5.0);
            self.missed = (evidence as f32, self.missed.1 + 1);
            if evidence >= PROOF && self.missed.1 >= context.pace.patience(3) {
                match may_alert && self.standing != Standing::Optional && context.is_established(self.steady)
                {
                    true => self.standing = Standing::Vanished,
                    false => self.steady = 1,
                }
            }
        }
    }
}
