//! A stream's tier, from its rate. No clock is read here.

use std::str::FromStr;

use lancer_catalog::Load;
use lancer_model::cluster::Tier;

/// How long a rate must call for a higher tier, or a lower tier, before the tier changes.
const RISE_MS: i64 = 10_000;
const FALL_MS: i64 = 60_000;

/// The events per second at which a stream becomes medium, and large. One worker is expected to carry the `large` rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thresholds {
    pub(crate) medium: u64,
    pub(crate) large: u64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { medium: 10_000, large: 200_000 }
    }
}

impl FromStr for Thresholds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rate = |text: &str| text.trim().parse::<u32>().ok().map(u64::from);
        match text.split_once(',').and_then(|(medium, large)| rate(medium).zip(rate(large))) {
            Some((medium, large)) if 0 < medium && medium < large => Ok(Self { medium, large }),
            _ => Err(
                "give the medium and large rates in events a second, in rising order, such as 10000,200000",
            ),
        }
    }
}

impl Thresholds {
    pub(crate) fn tier_of(self, rate: u64) -> Tier {
        match rate {
            _ if rate >= self.large => Tier::Large,
            _ if rate >= self.medium => Tier::Medium,
            _ => Tier::Small,
        }
    }

    /// The load after one more measurement. A stream keeps its tier until its rate falls below half the threshold.
    pub(crate) fn follow(self, load: Load, rate: u64, now_ms: i64) -> Load {
        let wanted = load.tier.clamp(self.tier_of(rate), self.tier_of(2 * rate));
        let is_rising = wanted > load.tier;
        let since_ms = load
            .tending
            .filter(|(tier, _)| (*tier > load.tier) == is_rising)
            .map_or(now_ms, |(_, since_ms)| since_ms);
        if wanted == load.tier || now_ms - since_ms >= if is_rising { RISE_MS } else { FALL_MS } {
            Load { rate, tier: wanted, tending: None }
        } else {
            Load { rate, tier: load.tier, tending: Some((wanted, since_ms)) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first letter of the class after each rate. They are ten seconds apart.
    fn classes(rates: &[u64]) -> String {
        let (thresholds, mut load) = (Thresholds { medium: 100, large: 1000 }, Load::default());
        let class = |(rate, step): (&u64, i64)| {
            load = thresholds.follow(load, *rate, step * 10_000);
            format!("{:?}", load.tier).remove(0)
        };
        rates.iter().zip(0..).map(class).collect()
    }

    #[test]
    fn a_class_rises_soon_and_falls_slowly() {
        assert_eq!(classes(&[5000, 0, 5000, 0]), "SSSS", "a burst");
        assert_eq!(classes(&[150, 5000, 5000]), "SLL");
        assert_eq!(
            classes(&[1000, 1000, 990, 1010, 500, 500, 500, 500, 500, 500, 500]),
            "SLLLLLLLLLL",
            "around the threshold"
        );
        assert_eq!(classes(&[1000, 1000, 60, 60, 60, 60, 60, 60, 60]), "SLLLLLLLM");
        assert_eq!(classes(&[100, 100, 0, 0, 0, 0, 0, 50, 0, 0]), "SMMMMMMMMM");
    }
}
