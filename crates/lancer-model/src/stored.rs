//! State as it is stored: JSON under one key, which is the version of its format.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// A format, known by its newest version. It writes that one, and reads every one.
#[derive(Debug, Clone, Copy)]
pub struct Version(pub u32);

/// Why stored state cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A later release wrote it.
    #[error("it has format version {0}, and this Lancer reads {1}: upgrade it")]
    Newer(u32, u32),
    /// It is not what was written.
    #[error(transparent)]
    Damaged(#[from] serde_json::Error),
}

impl Version {
    /// A value under this version.
    pub fn encode(self, value: impl Serialize) -> Result<String, Error> {
        Ok(serde_json::to_string(&BTreeMap::from([(self.0, value)]))?)
    }

    /// The reverse.
    pub fn decode<T: DeserializeOwned>(self, text: impl AsRef<[u8]>) -> Result<T, Error> {
        let mut versions: BTreeMap<u32, T> = serde_json::from_slice(text.as_ref())
            .map_err(|error| self.refuse_newer(text).err().unwrap_or(error.into()))?;
        match versions.pop_last() {
            Some((version, _)) if version > self.0 => Err(Error::Newer(version, self.0)),
            Some((_, value)) => Ok(value),
            None => Err(Error::Damaged(serde::de::Error::custom("it has no version"))),
        }
    }

    /// Fails only if a later release wrote it, for state that can be done without if it is damaged.
    pub fn refuse_newer(self, text: impl AsRef<[u8]>) -> Result<(), Error> {
        let versions: BTreeMap<u32, IgnoredAny> = serde_json::from_slice(text.as_ref()).unwrap_or_default();
        versions
            .into_keys()
            .find(|version| *version > self.0)
            .map_or(Ok(()), |version| Err(Error::Newer(version, self.0)))
    }
}

/// That of every format that has not changed since its first.
pub const FIRST: Version = Version(1);
