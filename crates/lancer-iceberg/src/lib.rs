//! Apache Iceberg tables of format version 2.
//!
//! A [`Table`] is kept by a [`rest`] catalog, or in a [`directory`] with none. Either way a [`commit`] is a list of
//! requirements and updates, as the REST protocol has them. What a stream's sink adds to a table is in [`channel`].
//!
//! The `iceberg` crate is not used. At version 0.11 it needs another Arrow, adds 94 packages, and cannot replace files.

mod avro;
mod channel;
mod commit;
mod directory;
mod evolve;
mod manifest;
mod metadata;
mod partition;
mod rest;
mod scan;
mod schema;
mod statistics;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod upkeep;

use std::io;

pub use channel::Mark;
pub use commit::{Change, Operation, Outcome};
pub use evolve::Layout;
pub use manifest::DataFile;
pub use metadata::Metadata;
pub use partition::{Datum, Spec};
pub use rest::RestSettings;
pub use scan::{LiveFile, Scan};
pub use schema::Schema;
pub use table::{Address, Table};
pub use upkeep::Expiry;

/// Why something could not be done with a table. No message repeats a URL or a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Try again soon. If this was a commit, it may have taken effect.
    #[error("{0}")]
    Passing(String),
    /// The table or the settings must be fixed.
    #[error("{0}")]
    Lasting(String),
}

/// The result of a call here.
pub type Result<T> = std::result::Result<T, Error>;

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        let message = format!("cannot use the table's files: {cause}");
        if cause.kind() == io::ErrorKind::PermissionDenied {
            Self::Lasting(message)
        } else {
            Self::Passing(message)
        }
    }
}

fn unreadable(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::Lasting(format!("the table's {what} cannot be read: {cause}"))
}
