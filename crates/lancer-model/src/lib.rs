//! Lancer's vocabulary: stream specs, schemas, ledger counts and the API's messages. No I/O but the clock.

pub mod access;
pub mod api;
pub mod clock;
pub mod cluster;
mod counts;
mod data_file;
mod erasure;
mod findings;
mod format;
mod growth;
mod hours;
pub mod influx;
mod layer;
mod metrics;
mod receiver;
mod report;
mod rule;
mod schema;
mod secrets;
mod shorthand;
mod sink;
mod source;
mod spec;
pub mod stored;
mod stream;
mod template;
mod transform;
mod types;
mod units;
mod views;
mod windows;
pub mod yaml;

pub use clock::now_ms;
pub use counts::{Count, Counts, DIGEST_MODULUS, Minutes};
pub use data_file::DataFile;
pub use erasure::{Erased, Erasure, MAX_ERASED};
pub use format::{Avro, Csv, Delimiter, Format, Protobuf, deserialize_format};
pub use hours::Hours;
pub use layer::{Layer, Templates};
pub use metrics::{Durations, MetricsPage, Sample};
pub use receiver::{Destination, Email, Hook, PagerDuty, ReceiverSpec};
pub use rule::{BUILT_IN_PREFIX, CHANGE, Clock, LEARNED, OnNoData, RuleSpec};
pub use schema::{CHANNEL_COLUMN, Column, ITEM, MAX_COLUMNS, META_COLUMNS, Schema};
pub use secrets::{resolve, resolve_url};
pub use shorthand::{Names, one_or_many};
pub use sink::{FileFormat, HiveSpec, Late, OnFull, RecordStore, SinkSpec, SinkType, partition_name};
pub use source::{KafkaSource, RecordPart, SourceSpec, SourceStart};
pub use spec::{BufferSpec, Priority, RateLimit, StreamDefaults, StreamSpec, TimeSpec, WAREHOUSE, Zone};
pub use stream::{Fate, FormerHome, MAX_HANDOVER_MS, Provenance, RuleVersion, Steering, Stream, StreamId};
pub use template::{Piece, Template};
pub use transform::{Mask, ParseStep, Redaction, Syntax, TransformSpec, is_within};
pub use types::{MAX_DIGITS, Type};
pub use units::{Period, Size};
pub use windows::{Windows, is_believable};

/// The type of one of a file's columns, after the keys that lead to it.
pub type KnownType = (Vec<String>, Type);

/// Whether a key can name a column. A very long key, or a key with control characters, is data and not a name.
pub fn is_column_key(key: &str) -> bool {
    key.len() <= 255 && !key.contains(char::is_control)
}

/// The candidate that `wrong` was most likely meant to be, if any is close.
pub fn nearest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let scored =
        candidates.into_iter().map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Returns the suffix `; did you mean …?` for a message about `wrong`, or an empty string.
pub fn suggest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(wrong, candidates).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// Milliseconds since the epoch as a timestamp, clamped to the years that can be written.
pub fn timestamp(ms: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(ms).unwrap_or(if ms < 0 {
        jiff::Timestamp::MIN
    } else {
        jiff::Timestamp::MAX
    })
}

#[cfg(test)]
mod tests;
