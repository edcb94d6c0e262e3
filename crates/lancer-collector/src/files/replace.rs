//! Replacing committed files with one file, or with none.
//!
//! A file that replaces a single other takes its name in one rename, so a reader of the directory always has each event
//! once. Merged parts are hidden before their merged file is published, and kept for any query that still wants them.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use lancer_catalog::{Commit, DataFile};
use lancer_decode::stored_schema;
use lancer_files::{Encodings, ParquetFile, invalid};
use lancer_model::{Erasure, FileFormat, Minutes, Stream, now_ms};
use lancer_tasks::blocking;
use serde::{Deserialize, Serialize};

use super::inspect::{hash, identity_of_line, inspect};
use super::names::directory_of;
use super::{FilesSink, Location};
use crate::Result;
use crate::identity::Identity;
use crate::journal::Journal;
use crate::rewrite::{Items, Piece, Rewrite, pieces, refitted, without};

/// A committed decision to replace or delete a published file. It may not have been carried out yet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Swap {
    url: Option<String>,
    path: String,
    /// The draft name of the replacement. If `None`, the file is deleted.
    drafted: Option<String>,
}

/// What happens to rows on their way into a new file.
#[derive(Clone)]
pub(super) enum Edit {
    Nothing,
    /// The rows are converted to the stream's current columns.
    Refit(Arc<Stream>),
    Erase(Arc<Erasure>),
}

/// An open committed file that is unchanged since its commit.
pub(super) enum Part {
    Parquet(ParquetFile),
    Lines(File),
}

/// A new file that is durable and hidden, or why the old ones cannot be read.
pub(super) type Drafted = std::result::Result<DataFile, String>;

impl Swap {
    /// Replaces or deletes the file. Safe to repeat.
    pub(super) async fn carry_out(&self, location: &Location) -> Result<()> {
        let location = location.with_url(self.url.as_deref());
        Ok(match &self.drafted {
            Some(drafted) => location.publish(drafted, &self.path).await,
            None => location.store()?.delete(&self.path).await.map_err(location.failing("delete a file in")),
        }?)
    }
}

pub(super) fn is_parquet(file: &DataFile) -> bool {
    file.path.ends_with(".parquet")
}

/// The stream's columns, followed by the file's columns that have been removed from the stream.
pub(super) fn columns_for(stream: &Stream, stored: &Fields) -> SchemaRef {
    let own = stored_schema(&stream.schema);
    let is_removed =
        |name: &str| own.fields().find(name).is_none() && stream.schema.named(None, name).is_none();
    let removed = stored.iter().filter(|field| is_removed(field.name()));
    Arc::new(Schema::new(Fields::from_iter(own.fields().iter().chain(removed).cloned())))
}

impl Part {
    /// Opens a file after checking its hash, so that damaged data never gets a new hash. It blocks.
    fn open(file: File, committed: &DataFile) -> io::Result<Self> {
        if committed.hash.is_some() && committed.hash != Some(hash(&file)?) {
            return Err(invalid("it has changed since it was committed"));
        }
        if is_parquet(committed) { ParquetFile::open(file).map(Self::Parquet) } else { Ok(Self::Lines(file)) }
    }

    pub(super) fn columns(&self) -> Option<&SchemaRef> {
        if let Self::Parquet(file) = self { Some(file.schema()) } else { None }
    }

    fn read(self, edit: &Edit, columns: Option<&SchemaRef>) -> io::Result<Items<Piece>> {
        Ok(match (self, edit.clone(), columns) {
            (Self::Parquet(file), Edit::Refit(stream), Some(columns)) => {
                pieces(refitted(file.read(|_| true)?, &stream, columns.clone()))
            }
            (Self::Parquet(file), Edit::Erase(erasure), _) => {
                pieces(without(file.read(|_| true)?, move |batch| {
                    (0..batch.num_rows())
                        .map(Identity::of(batch))
                        .map(|event| event.is_in(&erasure))
                        .collect()
                }))
            }
            (Self::Parquet(file), ..) => pieces(file.read(|_| true)?),
            (Self::Lines(file), edit, _) => {
                let is_erased = move |line: &String| matches!(&edit, Edit::Erase(erasure) if identity_of_line(line).is_ok_and(|(event, _)| event.is_in(erasure)));
                let lines =
                    BufReader::new(file).lines().filter(move |line| !line.as_ref().is_ok_and(&is_erased));
                Box::new(lines.map(|line| line.map(Piece::Line)))
            }
        })
    }
}

/// Separates an unreadable file (the inner error) from a failing store (the outer error).
pub(super) fn unless_damaged<T>(
    location: &Location,
    outcome: io::Result<T>,
) -> Result<std::result::Result<T, String>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(Err(error.to_string())),
        outcome => Ok(Ok(outcome.map_err(location.failing("rewrite files in"))?)),
    }
}

impl FilesSink {
    /// Opens a committed file, or says why it cannot be read.
    pub(super) async fn open_part(&self, file: &DataFile) -> Result<std::result::Result<Part, String>> {
        let Some(opened) = self.location.open_if_there(file).await? else {
            return Ok(Err("it has been deleted or moved".into()));
        };
        let committed = file.clone();
        unless_damaged(&self.location, self.collector.in_turn(move || Part::open(opened, &committed)).await)
    }

    /// Drafts one file from `parts`, up to the first part with different columns. That part and the rest are removed
    /// from `parts`.
    pub(super) async fn draft_from(&mut self, parts: &mut Vec<DataFile>, edit: Edit) -> Result<Drafted> {
        let location = self.location.with_url(parts[0].url.as_deref());
        let format = if is_parquet(&parts[0]) { FileFormat::Parquet } else { FileFormat::Ndjson };
        let path = format!("{}/{}", directory_of(&parts[0].path), self.writer.namer.next(format));
        location.prepare().await?;
        let mut making: Option<(Rewrite, Option<SchemaRef>)> = None;
        for at in 0..parts.len() {
            let part = match self.open_part(&parts[at]).await? {
                Ok(part) => part,
                Err(flaw) => return Ok(Err(format!("{}: {flaw}", parts[at].path))),
            };
            let columns = match (&edit, part.columns()) {
                (Edit::Refit(stream), Some(stored)) => Some(columns_for(stream, stored.fields())),
                (_, stored) => stored.cloned(),
            };
            if making.as_ref().is_some_and(|(_, first)| *first != columns) {
                parts.truncate(at);
                break;
            }
            let rewrite = match making.take() {
                Some((rewrite, _)) => Ok(rewrite),
                None => Rewrite::new(
                    &self.collector,
                    &self.stream,
                    location.draft(&path)?,
                    columns.clone().map(|all| (all, Encodings::Delta)),
                ),
            };
            let add = async { rewrite?.add(part.read(&edit, columns.as_ref())?).await };
            match unless_damaged(&location, add.await)? {
                Ok(rewrite) => making = Some((rewrite, columns)),
                Err(flaw) => return Ok(Err(format!("{}: {flaw}", parts[at].path))),
            }
        }
        let named = DataFile { url: parts[0].url.clone(), path, ..DataFile::default() };
        let (rewrite, _) = making.expect("the first part started the rewrite");
        let (file, draft) = rewrite
            .finish(move |file| inspect(file, &named, |_| {}))
            .await
            .map_err(location.failing("write to"))?;
        if !matches!(edit, Edit::Erase(_)) && file.events != parts.iter().map(|part| part.events).sum::<u64>()
        {
            return Ok(Err(format!("{}: its event count differs from the committed count", parts[0].path)));
        }
        draft.keep().await.map_err(location.failing("write to"))?;
        self.collector.failpoints.reach("rewrite.prepared");
        let schema = match edit {
            Edit::Refit(stream) => Some(stream.schema.version()),
            _ => parts.iter().map(|part| part.schema).min().flatten(),
        };
        Ok(Ok(DataFile { schema, ..file }))
    }

    /// Commits a drafted file, or none, in place of `old`, adds `counts` to the ledger, and publishes the change.
    pub(super) async fn replace(
        &mut self,
        journal: &mut Journal,
        old: Vec<DataFile>,
        mut new: Option<DataFile>,
        counts: Minutes,
    ) -> Result<()> {
        let (output, removed_files) =
            (&mut journal.state.output, Vec::from_iter(old.iter().map(|file| file.path.clone())));
        match (&old[..], &mut new) {
            ([_, _, ..], Some(merged)) => {
                (output.unpublished, output.replaced) = (vec![merged.path.clone()], removed_files.clone());
                output.replaced_ms = Some(now_ms());
            }
            (_, new) => {
                let swap = |file: &DataFile| Swap {
                    url: file.url.clone(),
                    path: file.path.clone(),
                    drafted: new.as_mut().map(|new| std::mem::replace(&mut new.path, file.path.clone())),
                };
                output.swaps = old.iter().map(swap).collect();
            }
        }
        journal
            .record(Commit { files: Vec::from_iter(new), removed_files, counts, ..journal.unmoved() })
            .await?;
        self.collector.failpoints.reach("rewrite.recorded");
        self.publish(journal).await
    }

    /// A file of the sink as the catalog has it now, unless it has been merged or has expired.
    pub(super) async fn look_up(&self, journal: &Journal, path: &str) -> Result<Option<DataFile>> {
        let (mut view, end) = (journal.catalog.view().await?, format!("{path} "));
        Ok(view.files_between(self.stream.id, &journal.claim.reader, path, &end).await?.pop())
    }

    /// The events of a committed file that `is_wanted` chooses, or why it cannot be read. `None` if the file is gone.
    pub(super) async fn events_of(
        &self,
        file: &DataFile,
        is_wanted: impl Fn(Identity) -> bool + Send + 'static,
    ) -> Result<Option<io::Result<Vec<Identity>>>> {
        let Some(opened) = self.location.open_if_there(file).await? else { return Ok(None) };
        let (file, mut events) = (file.clone(), Vec::new());
        let read = move || {
            inspect(opened, &file, |event| events.extend(is_wanted(event).then_some(event))).map(|_| events)
        };
        Ok(Some(blocking(read).await))
    }
}
