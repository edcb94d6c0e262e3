//! Where rows go: a [`directory`] or a [`table`], each with the [`state`] of its last run.

mod directory;
mod state;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arrow::datatypes::{Field, Schema, SchemaRef};
use directory::Directory;
use lancer_files::{Batches, Draft, ParquetFile, Store};
use lancer_iceberg::Address;
use state::{CursorState, STATE, State, VERSION};
use table::TableOutput;

use crate::cursor::Window;
use crate::{Error, Relation, Request, Result};

/// Where a run puts its rows.
pub enum Destination {
    /// A directory of Parquet files.
    Directory(Store),
    /// An Iceberg table.
    Table(Address),
}

enum Place {
    Directory(Directory),
    Table(Box<TableOutput>),
}

pub(crate) struct Output {
    place: Place,
    /// Where its files are drafted.
    pub(crate) drafts: Store,
    /// Tells this run's files from all others.
    pub(crate) run: String,
    scratch: PathBuf,
    database: String,
    source: Relation,
    pub(crate) types: BTreeMap<String, String>,
    cursor: Option<String>,
    /// The last run's state, as this run found it.
    last: Option<State>,
    is_increment: bool,
}

fn database_of(url: &str) -> String {
    let place = url.split('?').next().unwrap_or_default();
    let before = if url.starts_with("sqlite") { &[':', '/'][..] } else { &['@'] };
    place.rsplit("://").next().and_then(|place| place.rsplit(before).next()).unwrap_or_default().to_owned()
}

impl Output {
    pub(crate) async fn open(destination: Destination, request: &Request, scratch: &Path) -> Result<Self> {
        let (drafts, place, last) = match destination {
            Destination::Directory(store) => {
                let (directory, last) = Directory::open(store).await?;
                (directory.work.clone(), Place::Directory(directory), last)
            }
            Destination::Table(address) => {
                let (table, last) = TableOutput::open(address, scratch).await?;
                (Store::open("drafts", scratch, &BTreeMap::new())?, Place::Table(table.into()), last)
            }
        };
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
                "the output was made from the database {known}; --full replaces it, or if the database has only moved, change `database` in {STATE}"
            )));
        }
        let types =
            last.as_ref().filter(|_| is_increment).map(|state| state.types.clone()).unwrap_or_default();
        let run =
            format!("{}-{:08x}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%3f"), fastrand::u32(..));
        let (scratch, source) = (scratch.to_owned(), request.relation.clone());
        Ok(Self { place, drafts, run, scratch, database, source, types, cursor, last, is_increment })
    }

    /// Records this run's column types. Readers apply one file's types to all files, so only an integer's width may change.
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

    /// The output's URI in Hadoop's form, if it is a directory.
    pub(crate) fn uri(&self) -> Option<String> {
        if let Place::Directory(directory) = &self.place { Some(directory.store.uri()) } else { None }
    }

    /// Loads the last run's window: the rows that this run will read again.
    pub(crate) async fn window(&self) -> Result<Window> {
        let Some(state) =
            self.last.as_ref().and_then(|last| last.cursor.as_ref()).filter(|_| self.is_increment)
        else {
            return Ok(Window::default());
        };
        let bytes = match &self.place {
            Place::Directory(directory) => directory.work.get(&state.window).await?,
            Place::Table(output) => match &output.found {
                Some((table, _)) => {
                    Some(table.get(&table::window_url(table, &state.window)).await.map_err(|error| {
                        Error(format!(
                            "{error}, so new rows cannot be detected; use --full to copy everything again"
                        ))
                    })?)
                }
                None => None,
            },
        };
        let lost = || {
            Error(format!(
                "the output's {} is gone, so new rows cannot be detected; use --full to copy everything again",
                state.window
            ))
        };
        Ok(Window {
            floor: state.floor.as_ref().and_then(|floor| floor.parse().ok()),
            key: state.key.clone(),
            merges: state.merges,
            fingerprints: bytes
                .ok_or_else(lost)?
                .as_chunks()
                .0
                .iter()
                .map(|bytes| u64::from_le_bytes(*bytes))
                .collect(),
        })
    }

    /// The names of the files that it has.
    pub(crate) async fn files(&self) -> Result<Vec<String>> {
        Ok(match &self.place {
            Place::Directory(directory) => directory.files().await?,
            Place::Table(output) => output
                .found
                .iter()
                .flat_map(|(_, scan)| &scan.files)
                .map(|live| live.file.path.clone())
                .collect(),
        })
    }

    /// Reads one of the output's files, with the columns that `is_wanted` selects.
    pub(crate) async fn read(&self, name: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Batches> {
        let gone = || Error(format!("{name} was removed from the output during this run"));
        match &self.place {
            Place::Directory(directory) => {
                let file = directory.store.read(name, &self.scratch).await?.ok_or_else(gone)?;
                Ok(ParquetFile::open(file)?.read(|field| is_wanted(field.name()))?)
            }
            Place::Table(output) => {
                let (_, scan) = output.found.as_ref().ok_or_else(gone)?;
                let at = scan
                    .files
                    .binary_search_by(|live| live.file.path.as_str().cmp(name))
                    .map_err(|_| gone())?;
                Ok(scan.read(&scan.files[at].file, is_wanted).await?)
            }
        }
    }

    /// Commits `drafts`, which have these columns, in place of the `outdated` files.
    pub(crate) async fn commit(
        self,
        (drafts, columns): (Vec<(String, Draft)>, SchemaRef),
        outdated: Vec<String>,
        window: Option<Window>,
    ) -> Result<()> {
        let delete = if self.replaces() { self.files().await? } else { outdated };
        let (mut cursor, mut bytes) = (None, Vec::new());
        if let Some((Window { floor, key, merges, fingerprints }, column)) = window.zip(self.cursor) {
            let (window, floor) =
                (format!("_sync-{}.window", self.run), floor.map(|floor| floor.to_string()));
            cursor = Some(CursorState { column, key, floor, window, merges });
            bytes = fingerprints.into_iter().flat_map(u64::to_le_bytes).collect();
        }
        let Self { run, database, source, types, last, .. } = self;
        let state =
            State { version: VERSION, run, database, source, types, cursor, publish: Vec::new(), delete };
        match self.place {
            Place::Directory(directory) => {
                if let Some(cursor) = &state.cursor {
                    directory.work.put(&cursor.window, bytes).await?;
                }
                directory.commit(drafts, state, last.as_ref()).await
            }
            Place::Table(table) => {
                table
                    .commit(
                        table::Run { columns, drafts, window: bytes },
                        state,
                        last.as_ref(),
                        &self.scratch,
                    )
                    .await
            }
        }
    }
}
