//! Lancer's stored state: streams, schemas, checkpoints, the ledger, results, alerts and tokens.
//!
//! Most statements are SQL that both SQLite and PostgreSQL accept, run through one driver-neutral pool. The
//! exceptions are for opening, copying and upkeep, and for a cluster's leases and clock. Nothing relies on a single writer:
//! a checkpoint is guarded by its epoch, and a stream's row is locked before it is changed.

/// A statement with its arguments bound.
macro_rules! sql {
    ($sql:literal $(, $argument:expr)* $(,)?) => { sqlx::query($sql)$(.bind($argument))* };
}

/// A query with its arguments bound, whose rows are tuples.
macro_rules! select {
    ($sql:literal $(, $argument:expr)* $(,)?) => { sqlx::query_as($sql)$(.bind($argument))* };
}

mod agents;
mod alerts;
mod audit_log;
mod checkpoints;
mod clock;
mod copying;
mod dead_letters;
mod deleted;
mod erasures;
mod ledger;
mod missing;
mod nodes;
mod open;
mod packing;
mod partials;
mod placements;
mod recovery;
mod results;
mod revisions;
mod snapshots;
mod streams;
mod sync;
mod templates;
mod tokens;
mod totals;
mod traces;
mod traffic;
mod verdicts;

use std::sync::Arc;

pub use agents::Heard;
pub use alerts::{Letter, LockedAlerts, check_room_for_receivers};
pub use audit_log::AuditFilter;
pub use checkpoints::{Checkpoint, Claim, Commit, LEDGER, Position, QUALITY, QUERIES, RESULTS};
pub use copying::Freeze;
pub use dead_letters::{DeadLetters, Pile};
pub use deleted::DeletedStream;
pub use lancer_model::DataFile;
use lancer_model::StreamDefaults;
pub use ledger::{HISTORY_MS, Survey, View};
pub use nodes::{Member, NodeId};
pub use partials::Partial;
pub use placements::{Duty, Load, Placements, Reach};
pub use results::{Findings, ResultsCursor, StoredMemo, WindowResults};
pub use snapshots::{Snapshot, Usage};
use sqlx::AnyPool;
pub use streams::{Descriptors, Edit, Revising, Streams};
pub use templates::TemplateChange;
pub use tokens::{TokenHash, Tokens, new_secret};
use tokio::sync::{Mutex, watch};
pub use totals::Totals;
pub use traces::Trace;
pub use traffic::{Flow, Timing};
pub use verdicts::Tally;

/// Why the catalog did not do what was asked, named for what the caller should do.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Try again later. Whether a write took effect is unknown, so read back first.
    #[error("the catalog is unavailable: {0}")]
    Unavailable(#[from] sqlx::Error),
    /// Stop, or start again from the checkpoint: another owner or a newer spec has taken over.
    #[error("the stream has changed, or another owner has taken over")]
    Superseded,
    /// Tell the user: the change is not allowed.
    #[error("{0}")]
    Refused(String),
    /// Tell the operator: what is stored cannot be used.
    #[error("the catalog cannot be read: {0}")]
    Unreadable(String),
}

impl Error {
    /// Whether PostgreSQL rolled the transaction back to end a deadlock.
    fn is_deadlock(&self) -> bool {
        matches!(self, Self::Unavailable(sqlx::Error::Database(error)) if error.code().as_deref() == Some("40P01"))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<lancer_model::stored::Error> for Error {
    fn from(error: lancer_model::stored::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// The result of a catalog call.
pub type Result<T> = std::result::Result<T, Error>;

/// A handle to the catalog. Clones share their connections.
#[derive(Debug, Clone)]
pub struct Catalog {
    readers: AnyPool,
    writers: AnyPool,
    /// Every stream, kept in memory so that ingestion never waits for the database.
    streams: watch::Sender<Arc<Streams>>,
    templates: watch::Sender<Arc<lancer_model::Templates>>,
    tokens: watch::Sender<Arc<Tokens>>,
    placements: watch::Sender<Arc<Placements>>,
    hurries: watch::Sender<placements::Hurries>,
    /// The versions held in memory. The lock is held until a change reaches memory, so that changes arrive in order.
    versions: Arc<Mutex<sync::Versions>>,
    /// `None` unless other nodes share the database.
    sharing: Option<Arc<nodes::Sharing>>,
    agents: Arc<std::sync::Mutex<agents::Agents>>,
    posted: watch::Sender<()>,
    /// This node's warnings, by subject.
    warnings: Arc<std::sync::Mutex<std::collections::BTreeMap<String, String>>>,
    hidden: Arc<erasures::Hidden>,
    max_streams: usize,
    descriptors: Descriptors,
    defaults: Arc<StreamDefaults>,
}

#[cfg(test)]
mod tests;
