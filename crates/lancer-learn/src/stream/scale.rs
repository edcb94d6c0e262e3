//! Finds numbers that change their scale, by the share of them that is over ten times or under a tenth of the usual size.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pace::Context;
use super::proportion::{Proportion, Shift, Test};
use super::signal::{Kind, Signal};
use super::words::{percent, rough};
use super::{Share, Subject};

/// A factor of ten in magnitudes, which is halfway from dollars to cents.
const TENFOLD: f64 = 6.64;
/// The usual size is based on this many windows, or on this many rows if that is more.
const MEMORY: (f64, f64) = (20.0, 200.0);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Scale {
    /// The usual mean of the magnitudes, and the rows that it is based on.
    center: (f32, f32),
    /// The mean of the magnitudes in the latest window.
    latest: f32,
    /// The lowest such mean since small numbers began to come.
    lowest: f32,
    /// How far the magnitudes in a window usually are from their mean.
    spread: f32,
    /// Whether the field is a counter: it has been reset and grown again. A counter has no scale.
    is_counter: bool,
    large: Proportion,
    small: Proportion,
}

/// The number in the middle of a magnitude.
fn size(magnitude: f64) -> f64 {
    ((magnitude + 0.5) / 2.0).exp2().clamp(1e-300, 1e300)
}

impl Scale {
    /// Judges a window and learns from it.
    pub fn observe(
        &mut self,
        name: &str,
        magnitudes: &BTreeMap<i16, u64>,
        context: &Context,
        may_alert: bool,
    ) -> Option<Signal> {
        if self.is_counter {
            return None;
        }
        let (center, weight) =
            (f64::from(self.center.0), if context.is_stale { 0.0 } else { f64::from(self.center.1) });
        let (mut of, mut large, mut small, mut sum, mut squares) = (0, 0, 0, 0.0, 0.0);
        for (&magnitude, &count) in magnitudes {
            let distance = f64::from(magnitude) - center;
            of += count;
            large += if distance > TENFOLD { count } else { 0 };
            small += if distance < -TENFOLD { count } else { 0 };
            sum += distance * count as f64;
            squares += distance * distance * count as f64;
        }
        let (count, mean) = (of as f64, sum / (of as f64).max(1.0));
        if of > 0 {
            self.latest = (center + mean) as f32;
            self.lowest = if self.small.is_quiet() { self.latest } else { self.lowest.min(self.latest) };
        }
        let of = if self.center.1 > 0.0 { of } else { 0 };
        let was_small = self.small.has_changed();
        let larger = self.large.observe(Share { hits: large, of }, Test::Outliers, context, may_alert);
        let smaller = self.small.observe(Share { hits: small, of }, Test::Outliers, context, may_alert);
        // Numbers that were all alike, and that grow again after a fall, are a counter that was reset.
        if smaller.is_some() && !was_small && self.spread < 2.0 && self.latest > self.lowest + 0.5 {
            *self = Self { is_counter: true, ..Self::default() };
            return None;
        }
        if count > 0.0 && self.large.is_quiet() && self.small.is_quiet() && !context.is_crowded() {
            let weight = weight.min((MEMORY.0 * count).max(MEMORY.1)) + count;
            let spread = (squares / count - mean * mean).max(0.0).sqrt() as f32;
            self.spread += (spread - self.spread) * (count / weight) as f32;
            self.center = ((center + mean * count / weight) as f32, weight as f32);
        }
        larger
            .map(|shift| self.signal(name, shift, true))
            .or_else(|| Some(self.signal(name, smaller?, false)))
    }

    /// Accepts the current scale as the baseline, if it has changed.
    pub fn accept(&mut self) {
        if self.large.has_changed() || self.small.has_changed() {
            self.restart();
        }
    }

    fn restart(&mut self) {
        *self =
            Self { center: (self.latest, 1.0), latest: self.latest, spread: self.spread, ..Self::default() };
    }

    fn signal(&self, name: &str, shift: Shift, is_larger: bool) -> Signal {
        let center = f64::from(self.center.0);
        let (kind, side, step) =
            if is_larger { (Kind::Larger, "above", TENFOLD) } else { (Kind::Smaller, "below", -TENFOLD) };
        let (now, usual, boundary) = (size(f64::from(self.latest)), size(center), size(center + step));
        let text = format!(
            "{name} is typically {}, where about {} is usual: {} of its numbers are {side} {}",
            rough(now),
            rough(usual),
            percent(shift.now),
            rough(boundary),
        );
        let subject = Subject::Scale { field: name.to_owned(), boundary, is_larger };
        Signal::new(kind, name, subject, text).sized(now, usual)
    }
}
