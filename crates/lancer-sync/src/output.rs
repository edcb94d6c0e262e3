//! The directory that rows go to, and its state.
//!
//! Writing `_sync.json` is the commit. It names the files to publish and those to delete, so a run that is cut short
//! after that is finished by the next, and one that is cut short before leaves the old output as it was.
//! `_SUCCESS` is away while the files change.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use arrow::datatypes::{Field, Schema};
use lancer_files::{Draft, STAGING, SUCCESS, Store, hidden, is_data};
use serde::{Deserialize, Serialize};

use crate::cursor::Window;
use crate::{Error, Relation, Request, Result};

const STATE: &str = "_sync.json";
const VERSION: u32 = 1;

/// What a state of any version has.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct State {
    version: u32,
    run: String,
    /// Its host and name, or its file's name.
    database: String,
    source: Relation,
    /// The type of each column that any of the files has.
    types: BTreeMap<String, String>,
    cursor: Option<CursorState>,
    /// What may not have been done yet.
    publish: Vec<String>,
    delete: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct CursorState {
    column: String,
    key: Vec<String>,
    /// An id or microseconds since 1970, as text.
    floor: Option<String>,
    /// The file of the window's fingerprints, each in eight little-endian bytes.
    window: String,
}

pub(crate) struct Output {
    pub(crate) store: Store,
    /// Tells this run's files from all others.
    pub(crate) run: String,
    scratch: PathBuf,
    database: String,
    source: Relation,
    types: BTreeMap<String, String>,
    cursor: Option<String>,
    /// As this run found it.
    last: Option<State>,
    is_increment: bool,
}

async fn read(store: &Store, path: &str, scratch: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    store.read(path, scratch).await?.map(|mut file| file.read_to_end(&mut bytes).map(|_| bytes)).transpose()
}

async fn read_state(store: &Store, scratch: &Path) -> Result<Option<State>> {
    let Some(bytes) = read(store, STATE, scratch).await? else { return Ok(None) };
    let version = serde_json::from_slice::<Versioned>(&bytes).map_or(0, |state| state.version);
    if version > VERSION {
        return Err(Error(format!(
            "the output's {STATE} has format version {version}, and this Lancer reads {VERSION}: upgrade it"
        )));
    }
    let state = serde_json::from_slice::<State>(&bytes).ok().filter(|state| state.version == VERSION);
    let is_own =
        |name: &String| !name.contains('/') && (name.starts_with("part-") || name.starts_with("_sync-"));
    let state = state.filter(|state| {
        state
            .publish
            .iter()
            .chain(&state.delete)
            .chain(state.cursor.iter().map(|cursor| &cursor.window))
            .all(is_own)
    });
    state.map(Some).ok_or_else(|| Error(format!("the output's {STATE} is damaged")))
}

async fn write_state(store: &Store, state: &State) -> io::Result<()> {
    store.put(STATE, serde_json::to_vec_pretty(state)?).await
}

fn database_of(url: &str) -> String {
    let place = url.split('?').next().unwrap_or_default();
    let before = if url.starts_with("sqlite") { &[':', '/'][..] } else { &['@'] };
    place.rsplit("://").next().and_then(|place| place.rsplit(before).next()).unwrap_or_default().to_owned()
}

/// Does what a committed state says. It can be repeated.
async fn finish(store: &Store, state: &mut State) -> io::Result<()> {
    for name in &state.publish {
        if !store.has(&hidden(STAGING, name)).await? && !store.has(name).await? {
            return Err(io::Error::other(format!(
                "{name} was committed, and has been removed before it was published; empty the output, and run again"
            )));
        }
    }
    if state.publish.iter().chain(&state.delete).any(|name| is_data(name)) {
        store.delete(SUCCESS).await?;
    }
    for name in &state.delete {
        store.delete(name).await?;
    }
    for name in &state.publish {
        store.rename(&hidden(STAGING, name), name).await?;
    }
    store.put(SUCCESS, Vec::new()).await?;
    (state.publish, state.delete) = Default::default();
    write_state(store, state).await
}

impl Output {
    pub(crate) async fn open(store: Store, request: &Request, scratch: &Path) -> Result<Self> {
        let mut last = read_state(&store, scratch).await?;
        if let Some(state) =
            last.as_mut().filter(|state| !state.publish.is_empty() || !state.delete.is_empty())
        {
            finish(&store, state).await?;
        }
        let is_foreign = |path: &str| {
            is_data(path) && (last.is_none() || !path.starts_with("part-") || path.contains('/'))
        };
        if let Some(other) = store.list("").await?.iter().find(|file| is_foreign(&file.path)) {
            return Err(Error(format!(
                "the output holds {}, which no `lancer sync` wrote; give it a directory of its own",
                other.path
            )));
        }
        let cursor = request.increment.as_ref().map(|increment| increment.cursor.to_lowercase());
        let is_increment =
            last.is_some() && request.increment.as_ref().is_some_and(|increment| !increment.is_afresh);
        let is_alike = |state: &State| {
            let has_key = |known: &CursorState| {
                request.increment.iter().all(|asked| asked.key.is_empty() || asked.key == known.key)
            };
            state.source == request.relation
                && state
                    .cursor
                    .as_ref()
                    .is_some_and(|known| Some(&known.column) == cursor.as_ref() && has_key(known))
        };
        if is_increment && !last.as_ref().is_some_and(is_alike) {
            return Err(Error("the output was made from another table or query, or with another --cursor or --key; --full replaces it".into()));
        }
        let database = database_of(&request.url);
        if let Some(known) =
            last.as_ref().map(|state| &state.database).filter(|known| is_increment && **known != database)
        {
            return Err(Error(format!(
                "the output was made from the database {known}; --full replaces it, or if that has only moved, change `database` in {STATE}"
            )));
        }
        let types =
            last.as_ref().filter(|_| is_increment).map(|state| state.types.clone()).unwrap_or_default();
        let run = format!("{}-{:08x}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S"), fastrand::u32(..));
        Ok(Self {
            store,
            run,
            scratch: scratch.to_owned(),
            database,
            source: request.relation.clone(),
            types,
            cursor,
            last,
            is_increment,
        })
    }

    /// Takes note of this run's columns. Readers take one file's types for all, so only an integer's width may change.
    pub(crate) fn admit(&mut self, schema: &Schema) -> Result<()> {
        let type_of = |field: &Field| {
            if field.data_type().is_integer() { "Integer".into() } else { field.data_type().to_string() }
        };
        for (name, kind) in schema.fields().iter().map(|field| (field.name(), type_of(field))) {
            if let Some(was) = self.types.insert(name.clone(), kind.clone()).filter(|was| *was != kind) {
                return Err(Error(format!(
                    "the column {name} was {was} and is now {kind}, so new files would not fit the old; --full replaces them"
                )));
            }
        }
        Ok(())
    }

    /// Whether this run's files take the place of all that are there.
    pub(crate) fn replaces(&self) -> bool {
        !self.is_increment
    }

    /// What the last run had of the rows that this one will read again.
    pub(crate) async fn window(&self) -> Result<Window> {
        let Some(state) =
            self.last.as_ref().and_then(|last| last.cursor.as_ref()).filter(|_| self.is_increment)
        else {
            return Ok(Window::default());
        };
        let lost = || {
            Error(format!(
                "the output's {} is gone, so what is new cannot be told; --full starts again",
                state.window
            ))
        };
        let bytes = read(&self.store, &state.window, &self.scratch).await?.ok_or_else(lost)?;
        Ok(Window {
            floor: state.floor.as_ref().and_then(|floor| floor.parse().ok()),
            key: state.key.clone(),
            fingerprints: bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect(),
        })
    }

    pub(crate) async fn commit(self, drafts: Vec<(String, Draft)>, window: Option<Window>) -> Result<()> {
        let (store, mut publish, mut cursor) = (&self.store, Vec::new(), None);
        for (name, draft) in drafts {
            store.keep(draft).await?;
            publish.push(name);
        }
        if let Some((Window { floor, key, fingerprints }, column)) = window.zip(self.cursor) {
            let window = format!("_sync-{}.window", self.run);
            store.put(&window, fingerprints.into_iter().flat_map(u64::to_le_bytes).collect()).await?;
            cursor = Some(CursorState { column, key, floor: floor.map(|floor| floor.to_string()), window });
        }
        let others =
            store.list("").await?.into_iter().map(|file| file.path).filter(|path| !path.contains(&self.run));
        let (leftovers, others): (Vec<_>, Vec<_>) = others.partition(|path| path.starts_with(STAGING));
        let is_outdated = |path: &String| {
            !path.contains('/')
                && (path.starts_with("_sync-") || (!self.is_increment && path.starts_with("part-")))
        };
        let delete = others.into_iter().filter(is_outdated).collect();
        if read_state(store, &self.scratch).await?.map(|state| state.run) != self.last.map(|state| state.run)
        {
            return Err(Error(
                "another `lancer sync` has changed the output meanwhile, so this one has published nothing"
                    .into(),
            ));
        }
        let mut state = State {
            version: VERSION,
            run: self.run,
            database: self.database,
            source: self.source,
            types: self.types,
            cursor,
            publish,
            delete,
        };
        write_state(store, &state).await?;
        finish(store, &mut state).await?;
        for path in leftovers {
            store.delete(&path).await?;
        }
        store.prune(STAGING).await;
        Ok(())
    }
}
