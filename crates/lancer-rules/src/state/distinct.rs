//! Counting distinct values, which are known by their 128-bit hashes.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use datasketches::hll::{HllSketch, HllType, HllUnion};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// 2^15 registers give a standard error of 0.57%, so that 2% is 3.5 standard errors.
const LG_REGISTERS: u8 = 15;
/// Up to this many values, an approximate count is exact, and smaller than the sketch would be.
const MAX_FEW: usize = 1024;

/// Every value's hash. Among a billion values, the chance of a collision is below 10^-20.
#[derive(Debug, Clone, Default)]
pub(crate) struct Exact(foldhash::HashSet<u128>);

impl Exact {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns the memory used. A slot is a hash and a control byte, and an eighth of the slots stay empty.
    pub(crate) fn bytes(&self) -> usize {
        self.0.capacity() * 17 * 8 / 7
    }

    pub(crate) fn merge(&mut self, mut other: Self) {
        if other.len() > self.len() {
            std::mem::swap(self, &mut other);
        }
        other.0.into_iter().for_each(|hash| _ = self.0.insert(hash));
    }
}

impl FromIterator<u128> for Exact {
    fn from_iter<I: IntoIterator<Item = u128>>(hashes: I) -> Self {
        Self(hashes.into_iter().collect())
    }
}

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<_> = self.0.iter().flat_map(|hash| hash.to_le_bytes()).collect();
        serializer.collect_str(&base64::display::Base64Display::new(&bytes, &BASE64_STANDARD))
    }
}

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(base64_of(deserializer)?.as_chunks().0.iter().map(|bytes| u128::from_le_bytes(*bytes)).collect())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Approximate {
    Few(Exact),
    Many(Box<Sketch>),
}

impl Default for Approximate {
    fn default() -> Self {
        Self::Few(Exact::default())
    }
}

impl Approximate {
    pub(crate) fn merged(self, other: Self) -> Self {
        match (self, other) {
            (Self::Few(mut few), Self::Few(more)) => {
                few.merge(more);
                if few.len() <= MAX_FEW {
                    Self::Few(few)
                } else {
                    Self::Many(Box::new(Sketch::new())).merged(Self::Few(few))
                }
            }
            (Self::Many(mut sketch), Self::Few(few)) | (Self::Few(few), Self::Many(mut sketch)) => {
                few.0.into_iter().for_each(|hash| sketch.0.update_value(hash));
                Self::Many(sketch)
            }
            (Self::Many(mut sketch), Self::Many(other)) => {
                sketch.0.update(&other.0.to_sketch(HllType::Hll8));
                Self::Many(sketch)
            }
        }
    }

    /// Returns the composite estimate, which does not depend on the order of the values.
    pub(crate) fn estimate(&self) -> u64 {
        match self {
            Self::Few(few) => few.len() as u64,
            Self::Many(sketch) => sketch.0.composite_estimate().round() as u64,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Sketch(HllUnion);

impl Sketch {
    fn new() -> Self {
        Self(HllUnion::new(LG_REGISTERS).expect("the size is within the allowed range"))
    }
}

impl fmt::Debug for Sketch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "about {}", self.0.composite_estimate())
    }
}

impl Serialize for Sketch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BASE64_STANDARD.encode(self.0.serialize(HllType::Hll6)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Sketch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut sketch = Self::new();
        sketch.0.update(&HllSketch::deserialize(&base64_of(deserializer)?).map_err(D::Error::custom)?);
        Ok(sketch)
    }
}

fn base64_of<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
}
