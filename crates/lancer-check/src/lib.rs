//! Rules over files, with no server: `lancer check`, `profile` and `test`.
//!
//! Every [`input`] is read by the decoder that live streams use, and every
//! rule runs on the same evaluator and judge. So a rule means the same on a file as on a stream.

mod absent;
mod check;
mod chunks;
mod contract;
mod format;
mod input;
mod junit;
mod messages;
mod options;
mod parquet;
mod partition;
mod preview;
mod profile;
mod queries;
mod sample;
mod scan;
mod sheet;
mod suggest;
mod table;
mod unit_tests;

pub use check::{Check, Checked, Report, read_spec};
pub use contract::{import_contract, is_contract};
pub use format::{FileFormat, has_header, looks_like_csv};
pub use input::{Inputs, Progress};
pub use junit::{TestCase, junit};
pub use lancer_formats::dates::DateOrder;
use lancer_tasks::lock;
pub use messages::messages;
pub use options::{Options, Uses};
pub use partition::Partition;
pub use preview::preview;
pub use profile::{Profile, profile};
pub use sample::Sample;
pub use sheet::{CsvOptions, Decimal};
pub use table::{Table, Tables};
pub use unit_tests::run_tests;

/// Why there is no report: a mistake in the rules, or an input that cannot be read.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<lancer_model::yaml::Mistake> for Error {
    fn from(mistake: lancer_model::yaml::Mistake) -> Self {
        Self(mistake.to_string())
    }
}

/// The result of a call here.
pub type Result<T> = std::result::Result<T, Error>;

/// A number of things, as in `1 row` and `2 rows`.
fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
