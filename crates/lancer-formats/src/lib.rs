//! An event's fields as values, and the formats of lines that the agent must recognise too. No I/O, and no Arrow.
//!
//! `docs/formats.md` says what each format gives.

pub mod access_log;
pub mod dates;
mod detect;
mod digits;
mod header_time;
mod labels;
pub mod log;
pub mod logfmt;
mod members;
mod own_time;
mod scan;
mod stamp;
pub mod syslog;
mod texts;
pub mod time;
mod value;
mod zones;

pub use detect::{detect, is_likely_json, is_plainly_log, sample};
pub use header_time::Time;
pub use labels::Labels;
pub use members::Members;
pub use stamp::Stamp;
pub use texts::Texts;
pub use value::{Decimals, Source, Value, is_plain_number, is_same_as_number};
