//! Random counts for the simulation. They are exact when small, and from a normal distribution when large.

use std::collections::BTreeMap;
use std::f64::consts::{LN_2, TAU};

#[derive(Debug, Clone)]
pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.f64()
    }

    pub fn log_between(&mut self, low: f64, high: f64) -> f64 {
        self.between(low.ln(), high.ln()).exp()
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.0.f64() < chance
    }

    pub fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.0.f64()).ln()).sqrt() * (TAU * self.0.f64()).cos()
    }

    /// A rank below `ranks`, with a long tail.
    pub fn zipf(&mut self, ranks: usize) -> usize {
        let root = self.between((ranks as f64 + 1.0).sqrt().recip(), 1.0);
        ((root * root).recip() as usize - 1).min(ranks - 1)
    }

    /// The size of one clump, from a geometric distribution.
    pub fn clump(&mut self, mean: f64) -> u64 {
        let mut size = 1;
        while self.0.f64() * mean > 1.0 {
            size += 1;
        }
        size
    }

    /// A count of rows that come in clumps.
    pub fn clumped(&mut self, mean: f64, clump: f64) -> u64 {
        if mean <= 0.0 {
            return 0;
        }
        if mean > 20.0 * clump {
            return (mean + (mean * (2.0 * clump - 1.0)).sqrt() * self.normal()).round() as u64;
        }
        let (limit, mut product, mut count) = ((-mean / clump).exp(), self.0.f64(), 0);
        while product > limit {
            count += self.clump(clump);
            product *= self.0.f64();
        }
        count
    }

    /// How many of some rows have a trait that each clump has by a chance.
    pub fn share(&mut self, rows: u64, chance: f64, clump: f64) -> u64 {
        if chance > 0.5 {
            return rows - self.share(rows, 1.0 - chance, clump);
        }
        if rows as f64 > 10.0 * clump {
            return self.clumped(rows as f64 * chance, clump).min(rows);
        }
        let (mut left, mut hits) = (rows, 0);
        while left > 0 {
            let size = self.clump(clump).min(left);
            hits += if self.chance(chance) { size } else { 0 };
            left -= size;
        }
        hits
    }

    /// Deals rows out to values by their weights.
    pub fn values(
        &mut self,
        counts: &mut BTreeMap<String, u64>,
        rows: u64,
        values: &[(&str, f64)],
        clump: f64,
    ) {
        counts.values_mut().for_each(|count| *count = 0);
        let (mut left, mut weights) = (rows, values.iter().map(|(_, weight)| weight).sum::<f64>());
        for &(value, weight) in values.iter().rev().filter(|(_, weight)| *weight > 0.0) {
            let count = self.share(left, weight / weights.max(weight), clump);
            (left, weights) = (left - count, weights - weight);
            match counts.get_mut(value) {
                Some(known) => *known = count,
                None if count > 0 => _ = counts.insert(value.to_owned(), count),
                None => {}
            }
        }
        counts.retain(|_, count| *count > 0);
    }

    /// The magnitudes of log-normal numbers from some sources, each with its part of the rows and its mean logarithm.
    /// At most 24 are drawn, each for many rows, which is noisier than a real sample.
    pub fn magnitudes(
        &mut self,
        rows: u64,
        parts: &[(f64, f64)],
        spread: f64,
        clump: f64,
    ) -> BTreeMap<i16, u64> {
        let (mut counts, mut left) = (BTreeMap::new(), rows);
        while left > 0 {
            let size = self.clump(clump).max(rows.div_ceil(24)).min(left);
            let mut pick = self.0.f64();
            let source = parts.iter().find(|(part, _)| {
                pick -= part;
                pick < 0.0
            });
            let bell = 2.0 * (self.0.f64() + self.0.f64() + self.0.f64() - 1.5);
            let log = source.unwrap_or(&parts[0]).1 + spread * bell;
            *counts.entry((2.0 * log / LN_2).floor() as i16).or_default() += size;
            left -= size;
        }
        counts
    }
}
