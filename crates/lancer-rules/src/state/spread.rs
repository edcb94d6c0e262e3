//! How values are distributed: for quantiles, and for drift.

use std::collections::BTreeMap;

use datasketches::ddsketch::{DdSketch, DdSketchBuilder, StoreKind};
use serde::{Deserialize, Serialize};

/// Up to this many distinct values, a distribution is kept exactly.
const MAX_FEW: usize = 512;
/// Half of the 1% that is promised.
const ACCURACY: f64 = 0.005;
/// Enough for values that differ by a factor of 10^35.
const MAX_BINS: usize = 8192;

/// Numbers, each with its count.
type Points = Vec<(f64, u64)>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) enum Spread {
    /// Sorted and without repeats once it has been merged.
    Few(Points),
    /// A sketch, with the minimum and maximum that bound every quantile.
    Many(Box<DdSketch>, [f64; 2]),
}

/// A sketch is stored as the middles of its bins, which fall in the same bins again.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored {
    Few(Points),
    Many(Points, [f64; 2]),
}

impl From<Spread> for Stored {
    fn from(spread: Spread) -> Self {
        match spread {
            Spread::Few(points) => Self::Few(points),
            ref many @ Spread::Many(_, bounds) => Self::Many(many.points(), bounds),
        }
    }
}

impl From<Stored> for Spread {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Few(points) => Self::Few(points),
            Stored::Many(points, bounds) => match Self::sketch().merged(Self::Few(points)) {
                Self::Many(sketch, _) => Self::Many(sketch, bounds),
                few => few,
            },
        }
    }
}

impl Default for Spread {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl FromIterator<f64> for Spread {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        // Adding zero makes a negative zero positive.
        Self::Few(values.into_iter().map(|value| (value.clamp(-1e300, 1e300) + 0.0, 1)).collect())
    }
}

impl Spread {
    fn sketch() -> Self {
        let builder =
            DdSketchBuilder::new(ACCURACY).store(StoreKind::CollapsingLowestDense { max_num_bins: MAX_BINS });
        Self::Many(
            Box::new(builder.build().expect("the accuracy and the size are within the allowed ranges")),
            [f64::MAX, f64::MIN],
        )
    }

    pub(crate) fn merged(self, other: Self) -> Self {
        match (self, other) {
            (Self::Few(mut points), Self::Few(more)) => {
                points.extend(more);
                points.sort_by(|a, b| a.0.total_cmp(&b.0));
                points.dedup_by(|later, kept| (later.0 == kept.0).then(|| kept.1 += later.1).is_some());
                points.shrink_to(2 * MAX_FEW);
                if points.len() <= MAX_FEW {
                    Self::Few(points)
                } else {
                    Self::sketch().merged(Self::Few(points))
                }
            }
            (Self::Many(mut sketch, [least, greatest]), other)
            | (other, Self::Many(mut sketch, [least, greatest])) => {
                let [low, high] = match &other {
                    Self::Many(_, bounds) => *bounds,
                    Self::Few(points) => points.iter().fold([least, greatest], |[low, high], (value, _)| {
                        [low.min(*value), high.max(*value)]
                    }),
                };
                let points = if let Self::Few(points) = other { points } else { other.points() };
                points.into_iter().for_each(|(value, times)| sketch.update_with_weight(value, times));
                Self::Many(sketch, [least.min(low), greatest.max(high)])
            }
        }
    }

    fn points(&self) -> Points {
        let mut points = match self {
            Self::Few(points) => points.clone(),
            Self::Many(sketch, _) => sketch.iter().collect(),
        };
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    }

    /// Returns a quantile, interpolating linearly between two values as SQL's `percentile_cont` does.
    pub(crate) fn quantile(&self, q: f64) -> Option<f64> {
        let points = self.points();
        let rank = q * total(&points).checked_sub(1)? as f64;
        let [below, above] = [rank.floor(), rank.ceil()].map(|rank| at_rank(&points, rank as u64));
        let value = below? + (above? - below?) * rank.fract();
        Some(if let Self::Many(_, [least, greatest]) = self {
            value.max(*least).min(*greatest)
        } else {
            value
        })
    }

    /// Counts both distributions in the same bins: the baseline's deciles or, if it has few values, a bin for each and one
    /// for the rest.
    pub(crate) fn binned_with(&self, baseline: &Self) -> Vec<[u64; 2]> {
        // Rounding must not put the same value on both sides of an edge.
        let is_rounded = matches!(self, Self::Many(..)) || matches!(baseline, Self::Many(..));
        let points = [self, baseline].map(|spread| {
            if is_rounded { Self::sketch().merged(spread.clone()) } else { spread.clone() }.points()
        });
        let is_by_value = points[1].len() <= 20 && total(&points[1]) >= 5 * points[1].len() as u64;
        let mut edges: Vec<f64> = match &points[1] {
            few if is_by_value => few.iter().map(|(value, _)| *value).collect(),
            many => (1..10).filter_map(|tenth| at_rank(many, total(many) * tenth / 10)).collect(),
        };
        edges.dedup();
        let mut bins = vec![[0; 2]; edges.len() + 1];
        for (side, points) in points.iter().enumerate() {
            for (value, times) in points {
                let is_new = is_by_value && !edges.contains(value);
                bins[if is_new { edges.len() } else { edges.partition_point(|edge| edge < value) }][side] +=
                    times;
            }
        }
        bins
    }
}

fn total(points: &Points) -> u64 {
    points.iter().map(|(_, times)| times).sum()
}

fn at_rank(points: &Points, rank: u64) -> Option<f64> {
    let mut passed = 0;
    let reaches = |(_, times): &&(f64, u64)| {
        passed += times;
        passed > rank
    };
    points.iter().find(reaches).map(|(value, _)| *value)
}

/// The count of each value, by its hash. Over [`MAX_FEW`] distinct values, they are folded into 64 bins.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Categories {
    counts: BTreeMap<u64, u64>,
    is_folded: bool,
}

impl FromIterator<u128> for Categories {
    fn from_iter<I: IntoIterator<Item = u128>>(hashes: I) -> Self {
        let mut categories = Self::default();
        hashes.into_iter().for_each(|hash| *categories.counts.entry(hash as u64).or_default() += 1);
        categories
    }
}

impl Categories {
    pub(crate) fn merged(mut self, other: Self) -> Self {
        other.counts.into_iter().for_each(|(hash, times)| *self.counts.entry(hash).or_default() += times);
        if self.is_folded || other.is_folded || self.counts.len() > MAX_FEW { self.folded() } else { self }
    }

    fn folded(&self) -> Self {
        let mut counts = BTreeMap::new();
        self.counts.iter().for_each(|(hash, times)| *counts.entry(hash % 64).or_default() += times);
        Self { counts, is_folded: true }
    }

    pub(crate) fn binned_with(&self, baseline: &Self) -> Vec<[u64; 2]> {
        let mut bins = BTreeMap::<u64, [u64; 2]>::new();
        for (side, categories) in [self, baseline].into_iter().enumerate() {
            let counts = if self.is_folded || baseline.is_folded {
                categories.folded().counts
            } else {
                categories.counts.clone()
            };
            counts.into_iter().for_each(|(hash, times)| bins.entry(hash).or_default()[side] += times);
        }
        bins.into_values().collect()
    }
}

/// The population stability index. An empty bin counts as a ten-thousandth, so that its logarithm is finite.
pub(crate) fn stability_index(bins: &[[u64; 2]]) -> f64 {
    let totals = [0, 1].map(|side| bins.iter().map(|bin| bin[side]).sum::<u64>() as f64);
    let term = |bin: &[u64; 2]| {
        let [now, before] = [0, 1].map(|side| (bin[side] as f64 / totals[side]).max(1e-4));
        (now - before) * (now / before).ln()
    };
    bins.iter().map(term).sum()
}
