//! What an output remembers of its last run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Relation, Result};

pub(super) const STATE: &str = "_sync.json";
pub(super) const VERSION: u32 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) version: u32,
    pub(super) run: String,
    /// The database's host and name, or its file name.
    pub(super) database: String,
    pub(super) source: Relation,
    /// The type of each column that any of the files has.
    pub(super) types: BTreeMap<String, String>,
    pub(super) cursor: Option<CursorState>,
    /// For a directory: the files that may not have been published, or deleted, yet.
    pub(super) publish: Vec<String>,
    pub(super) delete: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct CursorState {
    pub(super) column: String,
    pub(super) key: Vec<String>,
    /// An id or microseconds since 1970, as text.
    pub(super) floor: Option<String>,
    /// The file of the window's fingerprints, each in eight little-endian bytes.
    pub(super) window: String,
    /// Whether a changed row replaces its old version. In version 1 none did.
    #[serde(default)]
    pub(super) merges: bool,
}

impl State {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let version = serde_json::from_slice::<Versioned>(json).map_or(0, |state| state.version);
        if version > VERSION {
            return Err(Error(format!(
                "the output's {STATE} has format version {version}, and this Lancer reads {VERSION}: upgrade it"
            )));
        }
        let is_own =
            |name: &String| !name.contains('/') && (name.starts_with("part-") || name.starts_with("_sync-"));
        let is_sound = |state: &Self| {
            let mut names = state
                .publish
                .iter()
                .chain(&state.delete)
                .chain(state.cursor.iter().map(|cursor| &cursor.window));
            state.version > 0 && names.all(is_own)
        };
        serde_json::from_slice(json)
            .ok()
            .filter(is_sound)
            .ok_or_else(|| Error(format!("the output's {STATE} is damaged")))
    }

    /// Fails if another run has committed since this run began.
    pub(super) fn require_unchanged(now: Option<&Self>, before: Option<&Self>) -> Result<()> {
        match now.map(|state| &state.run) == before.map(|state| &state.run) {
            true => Ok(()),
            false => Err(Error(
                "another `lancer sync` has changed the output meanwhile, so this one has published nothing"
                    .into(),
            )),
        }
    }
}
