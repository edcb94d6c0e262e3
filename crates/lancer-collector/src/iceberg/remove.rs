//! Rewriting a table's files, and taking rows out of them for an erasure or for retention.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use lancer_catalog::Commit;
use lancer_files::{Batches, Encodings, ParquetFile};
use lancer_iceberg::{Change, DataFile, LiveFile, Operation, Scan};
use lancer_model::{CHANNEL_COLUMN, Count, Erasure, FileFormat, Minutes};

use super::unreadable;
use super::writing::Writing;
use crate::Result;
use crate::files::Namer;
use crate::identity::{self, Identity, undigest};
use crate::journal::Journal;
use crate::rewrite::{Rewrite, pieces, without};
use crate::sink::channel_name;

/// An erasure's progress. After a restart the erasure begins again, and finds nothing in the files already processed.
#[derive(Default)]
pub(super) struct Progress {
    /// A scan, and the positions in it of the files that are yet to be read.
    unread: Option<(Scan, Vec<usize>)>,
    /// The URLs of the files that have none of the events.
    clean: BTreeSet<String>,
    has_found_any: bool,
}

/// Selects which of a sink's rows to remove.
#[derive(Clone)]
struct Choice {
    /// The `_channel` prefix of the sink's rows, and the full `_channel` of the rows that are in its ledger.
    channels: (String, String),
    /// If `None`, all of the sink's rows are removed.
    erasure: Option<Arc<Erasure>>,
}

impl Choice {
    /// Returns, for each row to remove, its identity and whether it is in the ledger. `None` for other rows.
    fn of(&self, batch: &RecordBatch) -> Vec<Option<(Identity, bool)>> {
        let (identity, channels) = (Identity::of(batch), batch[CHANNEL_COLUMN].as_string::<i32>());
        let choose = |(row, channel): (usize, Option<&str>)| {
            let channel = channel.filter(|channel| channel.starts_with(&self.channels.0))?;
            let event = Some(identity(row))
                .filter(|event| self.erasure.as_ref().is_none_or(|erasure| event.is_in(erasure)))?;
            Some((event, channel == self.channels.1))
        };
        channels.iter().enumerate().map(choose).collect()
    }
}

impl Writing {
    /// Passes some files' rows through `edit`, and writes them to a new file with `columns` in the same partition.
    pub(super) async fn rewrite(
        &mut self,
        (scan, parts): (&Scan, &[&LiveFile]),
        columns: SchemaRef,
        edit: impl Fn(Batches) -> Batches,
    ) -> Result<DataFile> {
        let (first, name) = (parts[0].file.clone(), self.writer.namer.next(FileFormat::Parquet));
        let (path, failed) =
            (format!("{}/{name}", directory_for(&first)), |error| unreadable(&parts[0].file.path, &error));
        let draft = self.table.drafts()(&path).map_err(lancer_iceberg::Error::from)?;
        let mut rewrite =
            Rewrite::new(&self.collector, &self.stream, draft, Some((columns, Encodings::Plain)))
                .map_err(failed)?;
        for LiveFile { file, .. } in parts {
            let rows = pieces(edit(scan.read(file, |_| true).await?));
            rewrite = rewrite.add(rows).await.map_err(|error| unreadable(&file.path, &error))?;
        }
        let url = self.table.url(&path);
        let describe = move |file: std::fs::File| {
            Ok(first.replacement(url, (file.metadata()?.len(), ParquetFile::open(file)?.footer())))
        };
        let (file, draft) = rewrite.finish(describe).await.map_err(failed)?;
        draft.keep().await.map_err(lancer_iceberg::Error::from)?;
        self.collector.failpoints.reach("rewrite.prepared");
        Ok(file)
    }

    /// Removes the sink's rows from some files: an erasure's rows, or else all. Returns how many were removed, or `None` if
    /// the files are no longer in the table.
    pub(super) async fn remove(
        &mut self,
        journal: &mut Journal,
        (scan, files): (&Scan, &[&LiveFile]),
        erasure: Option<&Arc<Erasure>>,
    ) -> Result<Option<u64>> {
        if scan.schema.id(CHANNEL_COLUMN).is_none() {
            return Ok(Some(0));
        }
        let channels = (self.stream.channel_prefix(&self.sink), channel_name(&self.stream, &self.sink));
        let (choice, mut counts) = (Choice { channels, erasure: erasure.cloned() }, Minutes::default());
        let (mut added, mut removed, mut total) = (Vec::new(), Vec::new(), 0);
        for live in files {
            let batches = scan
                .read(&live.file, |name| name == CHANNEL_COLUMN || identity::COLUMNS.contains(&name))
                .await?;
            let tally = |(choice, counts, rows, going): &mut (Choice, Minutes, u64, u64),
                         batch: RecordBatch| {
                *rows += batch.num_rows() as u64;
                for (event, is_counted) in choice.of(&batch).into_iter().flatten() {
                    *going += 1;
                    if is_counted {
                        let counts = counts.at(event.received_ms);
                        counts[if choice.erasure.is_some() { Count::Erased } else { Count::Expired }] += 1;
                        undigest(counts, (event.producer, event.seq));
                    }
                }
                Ok(())
            };
            let tallied = self.collector.fold(batches, (choice.clone(), counts, 0, 0), tally).await;
            let (rows, going);
            (_, counts, rows, going) = tallied.map_err(|error| unreadable(&live.file.path, &error))?;
            if 0 < going && going < rows {
                let edit = |batches| {
                    let choice = choice.clone();
                    without(batches, move |batch| choice.of(batch).iter().map(Option::is_some).collect())
                };
                added.push(self.rewrite((scan, &[live]), scan.schema.to_arrow(), edit).await?);
            }
            removed.extend((going > 0).then_some(*live));
            total += going;
        }
        self.erasing.clean.extend(added.iter().filter(|_| erasure.is_some()).map(|file| file.path.clone()));
        let change = Change {
            operation: Operation::Overwrite,
            added: &added,
            removed: Some((scan, removed)),
            ..Change::default()
        };
        Ok((total == 0 || self.commit(journal, change, Commit { counts, ..journal.unmoved() }).await?)
            .then_some(total))
    }

    /// Does one step of an erasure. Returns true once neither the table nor its history has any of the events.
    pub(super) async fn erase_some(&mut self, journal: &mut Journal, erasure: &Arc<Erasure>) -> Result<bool> {
        let Some((scan, mut unread)) = self.erasing.unread.take() else {
            self.table.refresh().await?;
            let (received, arrivals) =
                (self.table.metadata().schema().id("_received").unwrap_or(0), erasure.arrivals_ms());
            let scan = self.table.scan(&[received]).await?;
            let may_hold = |file: &DataFile| {
                !self.erasing.clean.contains(&file.path)
                    && file.range(received).is_none_or(|(first, last)| {
                        first / 1000 < arrivals.end && arrivals.start <= last / 1000
                    })
            };
            let unread = Vec::from_iter((0..scan.files.len()).filter(|at| may_hold(&scan.files[*at].file)));
            if unread.is_empty() {
                return self.forget_erased(journal).await.map(|()| true);
            }
            self.erasing.unread = Some((scan, unread));
            return Ok(false);
        };
        let Some(live) = unread.pop().map(|at| &scan.files[at]) else { return Ok(false) };
        match self.remove(journal, (&scan, &[live]), Some(erasure)).await? {
            Some(0) if !scan.has_deletes(&live.file) => _ = self.erasing.clean.insert(live.file.path.clone()),
            // Rows that another writer has deleted are still in the file, and may be among the events.
            Some(0) => self.compact(journal, (&scan, &[live])).await?,
            Some(_) => self.erasing.has_found_any = true,
            None => return Ok(false),
        }
        self.erasing.unread = Some((scan, unread));
        Ok(false)
    }

    /// Drops the history: earlier snapshots still have the erased events, and so may files that are in no snapshot.
    async fn forget_erased(&mut self, journal: &mut Journal) -> Result<()> {
        if self.erasing.has_found_any || self.last_mark(journal)?.number != 0 || journal.claim.partition == 0
        {
            self.commit(journal, Change { forgets: true, ..Change::default() }, journal.unmoved()).await?;
            self.table.forget_history().await?;
        }
        for url in self.orphans(journal, Namer::is_stale).await? {
            self.table.delete(&url).await?;
        }
        Ok(())
    }
}

/// The directory for a file that replaces `old`: the same day's directory, if `old` is in one.
pub(super) fn directory_for(old: &DataFile) -> String {
    let directory = old.path.rsplit('/').nth(1).filter(|name| name.parse::<jiff::civil::Date>().is_ok());
    directory.map_or("data".to_owned(), |day| format!("data/{day}"))
}
