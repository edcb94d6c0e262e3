//! One metric's aggregate state over some rows. States merge in any order and grouping.

mod distinct;
mod spread;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use distinct::{Approximate, Exact};
use serde::{Deserialize, Serialize};
pub(crate) use spread::{Categories, Spread, stability_index};

use crate::metric::Function;
use crate::number::{Number, bits};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// The rows that were not skipped.
    pub(crate) used: u64,
    pub(crate) value: Value,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Value {
    #[default]
    Empty,
    /// Hits, a sum, or an extreme.
    Number(Number),
    /// The mean, and the sum of squared distances from it.
    Moments(#[serde(with = "bits")] f64, #[serde(with = "bits")] f64),
    Exact(Exact),
    Approximate(Approximate),
    Spread(Spread),
    Categories(Categories),
    Fields(BTreeSet<Arc<str>>),
    Summary(Box<lancer_learn::stream::Summary>),
}

impl State {
    pub(crate) fn merge(&mut self, other: Self, function: Function) {
        let (mine, theirs) = (self.used as f64, other.used as f64);
        self.used += other.used;
        match (&mut self.value, other.value) {
            (Value::Empty, Value::Spread(b)) => self.value = Value::Spread(Spread::default().merged(b)),
            (Value::Empty, Value::Approximate(b)) => {
                self.value = Value::Approximate(Approximate::default().merged(b))
            }
            (Value::Empty, Value::Categories(b)) => {
                self.value = Value::Categories(Categories::default().merged(b))
            }
            (Value::Empty, b) => self.value = b,
            (Value::Number(a), Value::Number(b)) => match function {
                Function::Min if b < *a => *a = b,
                Function::Max | Function::Freshness if b > *a => *a = b,
                Function::Min | Function::Max | Function::Freshness => {}
                _ => *a = a.plus(b),
            },
            // Chan, Golub and LeVeque's formula, which stays precise when the mean is large.
            (Value::Moments(mean, squares), Value::Moments(other_mean, other_squares)) => {
                let distance = other_mean - *mean;
                *squares += other_squares + distance * distance * mine * theirs / (mine + theirs);
                *mean += distance * theirs / (mine + theirs);
            }
            (Value::Exact(a), Value::Exact(b)) => a.merge(b),
            (Value::Approximate(a), Value::Approximate(b)) => *a = std::mem::take(a).merged(b),
            (Value::Spread(a), Value::Spread(b)) => *a = std::mem::take(a).merged(b),
            (Value::Categories(a), Value::Categories(b)) => *a = std::mem::take(a).merged(b),
            (Value::Fields(a), Value::Fields(b)) => a.extend(b),
            (Value::Summary(a), Value::Summary(b)) => a.merge(*b),
            // Nothing to add. A column's type never changes, so neither does the kind of its state.
            _ => {}
        }
    }

    pub(crate) fn number(&self) -> Option<Number> {
        if let Value::Number(number) = self.value { Some(number) } else { None }
    }

    /// Returns the memory used by the set of an exact count.
    pub(crate) fn exact_bytes(&self) -> usize {
        if let Value::Exact(set) = &self.value { set.bytes() } else { 0 }
    }

    /// Returns the approximate memory used by the state's sketch, or zero if it has none.
    pub(crate) fn sketch_bytes(&self) -> usize {
        let most = match self.value {
            Value::Approximate(_) => 32 << 10,
            Value::Spread(_) | Value::Categories(_) => 8 << 10,
            _ => 0,
        };
        (16 * self.used as usize).min(most)
    }

    /// Returns the number of values in the set of an exact count.
    pub(crate) fn exact_values(&self) -> usize {
        if let Value::Exact(set) = &self.value { set.len() } else { 0 }
    }
}
