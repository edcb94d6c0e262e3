//! State as it is stored: JSON under one key, which is the version of its format.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// A stored format's newest version. Lancer writes this version, and reads every version up to it.
#[derive(Debug, Clone, Copy)]
pub struct Version(pub u32);

/// Why stored state cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A later release wrote it.
    #[error("it has format version {0}, and this Lancer reads {1}: upgrade it")]
    Newer(u32, u32),
    /// The stored text is damaged.
    #[error(transparent)]
    Damaged(#[from] serde_json::Error),
}

impl Version {
    /// Encodes a value as JSON under this version.
    pub fn encode(self, value: impl Serialize) -> Result<String, Error> {
        Ok(serde_json::to_string(&BTreeMap::from([(self.0, value)]))?)
    }

    /// Decodes a value of this version or an earlier version.
    pub fn decode<T: DeserializeOwned>(self, text: impl AsRef<[u8]>) -> Result<T, Error> {
        let mut versions: BTreeMap<u32, T> = serde_json::from_slice(text.as_ref())
            .map_err(|error| self.refuse_newer(text).err().unwrap_or(error.into()))?;
        match versions.pop_last() {
            Some((version, _)) if version > self.0 => Err(Error::Newer(version, self.0)),
            Some((_, value)) => Ok(value),
            None => Err(Error::Damaged(serde::de::Error::custom("it has no version"))),
        }
    }

    /// Fails only if a later release wrote the text. For state that Lancer can do without if it is damaged.
    pub fn refuse_newer(self, text: impl AsRef<[u8]>) -> Result<(), Error> {
        let versions: BTreeMap<u32, IgnoredAny> = serde_json::from_slice(text.as_ref()).unwrap_or_default();
        versions
            .into_keys()
            .find(|version| *version > self.0)
            .map_or(Ok(()), |version| Err(Error::Newer(version, self.0)))
    }
}

/// The version of every format that has never changed.
pub const FIRST: Version = Version(1);
