//! The catalog's record of a data file.

use serde::{Deserialize, Serialize};

/// A committed file of a `files` sink.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct DataFile {
    /// The sink's `url` when the file was written, unresolved.
    pub url: Option<String>,
    /// The file's path under `url`.
    pub path: String,
    /// How many events it holds.
    pub events: u64,
    /// The least and the greatest `_time` in it.
    pub time_us: (i64, i64),
    /// When its last event arrived.
    pub received_ms: i64,
    /// The BLAKE3 hash of its bytes, in hexadecimal, if that was recorded.
    pub hash: Option<String>,
    /// The digest of its events' identities, if that was recorded.
    pub digest: Option<i64>,
    /// The [version](crate::Schema::version) of the schema that its columns are known to agree with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<u32>,
}
