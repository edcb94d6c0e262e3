//! State as it is stored: JSON under one key, which is the version of its format.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

const VERSION: u32 = 1;

/// Why stored state cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A later release wrote it.
    #[error("it has format version {0}, and this Lancer reads {VERSION}: upgrade it")]
    Newer(u32),
    /// It is not what was written.
    #[error(transparent)]
    Damaged(#[from] serde_json::Error),
}

/// A value under its version.
pub fn encode(value: impl Serialize) -> Result<String, Error> {
    Ok(serde_json::to_string(&BTreeMap::from([(VERSION, value)]))?)
}

/// The reverse.
pub fn decode<T: DeserializeOwned>(text: impl AsRef<[u8]>) -> Result<T, Error> {
    #[derive(serde::Deserialize)]
    enum Current<T> {
        #[serde(rename = "1")]
        V1(T),
    }
    let current = serde_json::from_slice(text.as_ref()).map(|Current::V1(value)| value);
    current.map_err(|error| refuse_newer(text).err().unwrap_or(error.into()))
}

/// Fails only if a later release wrote it, for state that can be done without if it is damaged.
pub fn refuse_newer(text: impl AsRef<[u8]>) -> Result<(), Error> {
    let versions: BTreeMap<u32, IgnoredAny> = serde_json::from_slice(text.as_ref()).unwrap_or_default();
    versions
        .into_keys()
        .find(|version| *version > VERSION)
        .map_or(Ok(()), |version| Err(Error::Newer(version)))
}
