//! The `files` sink: Parquet or NDJSON on a disk, S3 or HDFS, in a directory for each hour.
//!
//! The [`writer`] makes files under `_staging`, with names that no reader takes for data. They are published by a
//! rename after their commit, and registered in [`hive`]. When an hour is over, its small files are [`merge`]d
//! and it is marked; later it may [`expire`]. Both [`retype`] and [`erase`] work through [`replace`].

mod adopt;
mod encode;
mod erase;
mod expire;
mod hive;
mod hours;
mod inspect;
mod merge;
mod names;
mod replace;
mod retype;
mod routes;
mod verify;
mod waiting;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::Location;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use hive::Registrar;
pub(crate) use hours::Calendar;
use hours::Hour;
use lancer_catalog::{Commit, DataFile};
use lancer_decode::{Rows, stored_schema};
use lancer_files::{STAGING, SUCCESS, Store};
use lancer_model::clock::{SLACK_MS, is_future, unsettled_until_ms};
use lancer_model::{Counts, Erasure, HiveSpec, Schema, SinkSpec, Stream};
pub(crate) use names::Namer;
pub(crate) use routes::Routes;
use serde::{Deserialize, Serialize};
pub(crate) use verify::{list, verify};
pub(crate) use writer::{Destination, Writer};

use crate::identity::Visitor;
use crate::journal::Journal;
use crate::sink::{Refusal, Sink};
use crate::upkeep::Upkeep;
use crate::{Collector, Error, Result};

/// How many files are synced, renamed or uploaded at once. A disk then needs one flush for many files.
const AT_ONCE: usize = 16;

/// Runs steps concurrently. Each step must touch a different file.
pub(crate) async fn all<E>(
    steps: Vec<impl Future<Output = std::result::Result<(), E>>>,
) -> std::result::Result<(), E> {
    futures::stream::iter(steps).buffer_unordered(AT_ONCE).try_collect().await
}

/// What the sink stores with each checkpoint, to finish its work after a crash.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Output {
    /// The `url` that `unpublished` was written under.
    url: Option<String>,
    /// The paths of committed files that may not have been published.
    unpublished: Vec<String>,
    /// The paths of the files that the `unpublished` files were merged from. They may not be hidden yet.
    replaced: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    swaps: Vec<replace::Swap>,
    /// When merged parts were last hidden, unless they have been deleted since.
    replaced_ms: Option<i64>,
    /// Hours in which this channel has files, and which may not have their `_SUCCESS` marker yet.
    unmarked: BTreeSet<Hour>,
    /// The `unmarked` hours paired with each of their routes, if the `url` has a `{field}`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    routed: BTreeSet<(Hour, String)>,
    /// Every hour that was due by this time has been merged.
    merged_ms: i64,
    /// Every hour that was due by this time is marked, whether it has files or not.
    marked_ms: i64,
    /// The Hive table in which the directories of all published files are registered.
    hive: Option<HiveSpec>,
}

impl Output {
    pub(crate) fn forget_published(&mut self) {
        self.unpublished.clear();
        self.replaced.clear();
        self.swaps.clear();
    }
}

pub(crate) struct FilesSink {
    collector: Collector,
    stream: Arc<Stream>,
    spec: SinkSpec,
    location: Location,
    calendar: Calendar,
    writer: Writer,
    registrar: Option<Registrar>,
    /// Durable, and waiting for the next commit.
    prepared: Vec<(Hour, DataFile)>,
    /// The oldest hour that was kept at the last check for expired hours.
    kept_from: Option<Hour>,
    /// The schema of the last rows written.
    schema: Option<Schema>,
    outdated: Option<retype::Outdated>,
    erasing: erase::Progress,
}

pub(crate) fn check(spec: &SinkSpec) -> std::result::Result<(), String> {
    Routes::of(spec)
        .and_then(|_| spec.root().filter(|url| !url.starts_with("${")).map_or(Ok(()), Store::check_url))
        .map_err(|problem| format!("`url`: {problem}"))?;
    spec.hive.iter().try_for_each(|HiveSpec { metastore, table }| {
        lancer_hive::Address::new(if metastore.contains("${") { "thrift://host" } else { metastore }, table)
            .map(drop)
    })
}

pub(crate) async fn probe(collector: &Collector, stream: &Stream, sink: &str) -> Result<()> {
    let spec = &stream.spec.sinks[sink];
    let location = collector.locations.of(stream, sink, spec);
    location.store()?.directories().await.map_err(location.failing("reach"))?;
    match Registrar::new(spec) {
        Some(registrar) => registrar.probe(&location).await,
        None => Ok(()),
    }
}

impl FilesSink {
    pub(crate) fn new(collector: &Collector, stream: &Stream, journal: &mut Journal, begins_ms: i64) -> Self {
        let spec = &stream.spec.sinks[&journal.claim.reader];
        let location = collector.locations.of(stream, &journal.claim.reader, spec);
        let (calendar, output) = (Calendar::new(&stream.spec.time.zone, spec), &mut journal.state.output);
        (output.marked_ms, output.merged_ms) =
            (output.marked_ms.max(begins_ms), output.merged_ms.max(begins_ms));
        if output.url.as_deref() != spec.root() {
            output.routed.clear();
            output.unmarked.retain(|hour| calendar.due_ms(*hour) > journal.position.clock_ms);
        }
        Self {
            collector: collector.clone(),
            stream: Arc::new(stream.clone()),
            spec: spec.clone(),
            writer: Writer::new(
                collector,
                stream,
                spec,
                Destination::Directory(location.clone(), calendar.clone()),
                Namer::new(&journal.claim),
            ),
            registrar: Registrar::new(spec),
            location,
            calendar,
            prepared: Vec::new(),
            kept_from: None,
            schema: None,
            outdated: None,
            erasing: Default::default(),
        }
    }

    /// Gives committed files their real names, and hides those that they replace. It can be repeated.
    async fn publish(&mut self, journal: &mut Journal) -> Result<()> {
        let location = self.location.with_url(journal.state.output.url.as_deref());
        all(journal.state.output.swaps.iter().map(|swap| swap.carry_out(&self.location)).collect()).await?;
        for part in &journal.state.output.replaced {
            location.retire(part).await?;
        }
        let rename = async |path| {
            location.publish(path, path).await.map(|()| self.collector.failpoints.reach("files.renamed"))
        };
        all(journal.state.output.unpublished.iter().map(|path| rename(path.as_str())).collect()).await?;
        if let Some(registrar) = self.registrar.as_mut().filter(|_| location.url() == self.location.url()) {
            let stream = journal.catalog.refresh(&self.stream)?;
            registrar.register(&location, &stream, &journal.state.output.unpublished).await?;
        }
        journal.state.output.forget_published();
        self.writer.floor_ms = journal.position.clock_ms;
        Ok(())
    }

    /// Deletes the hidden files of this channel's earlier owners. Committed ones must be published first.
    async fn clean_staging(&mut self, location: &Location) -> Result<()> {
        Ok(location.clear(STAGING, |path| self.writer.namer.is_stale(path)).await?)
    }

    /// The `url` that its files are recorded under.
    fn url(&self) -> Option<String> {
        self.location.url().map(str::to_owned)
    }

    /// The directories of some unmarked hours. With routes, only the directories that have files.
    fn directories(&self, output: &Output, hours: impl IntoIterator<Item = Hour>) -> Vec<String> {
        let mut directories = Vec::new();
        for hour in hours {
            let routed = output.routed.range((hour, String::new())..).take_while(|(other, _)| *other == hour);
            let routes =
                routed.map(|(_, route)| route.as_str()).chain(self.writer.routes.is_none().then_some(""));
            directories.extend(routes.map(|route| route.to_owned() + &self.calendar.directory(hour)));
        }
        directories
    }

    async fn all_own_files(&mut self, journal: &Journal) -> Result<Vec<DataFile>> {
        self.own_files(journal, "", "\u{10FFFF}").await
    }

    /// This channel's committed files in the place where it writes now, whose paths sort from `first` up to `end`.
    async fn own_files(&mut self, journal: &Journal, first: &str, end: &str) -> Result<Vec<DataFile>> {
        let mut files = journal
            .catalog
            .view()
            .await?
            .files_between(self.stream.id, &journal.claim.reader, first, end)
            .await?;
        files.retain(|file| {
            file.url.as_deref() == self.location.url() && self.writer.namer.is_own(&file.path)
        });
        Ok(files)
    }

    /// After a clock that ran ahead is corrected, deletes the markers of hours that are not over yet.
    async fn unmark_hours(&mut self, journal: &mut Journal) -> Result<()> {
        let (clock_ms, marked_ms) = (journal.position.clock_ms, journal.state.output.marked_ms);
        if journal.position.offset == 0 || marked_ms <= clock_ms + SLACK_MS || !is_future(marked_ms) {
            return Ok(());
        }
        let hours = self.calendar.due_between(clock_ms, marked_ms).map(|hour| self.calendar.directory(hour));
        let mut directories = BTreeSet::from_iter(hours);
        if self.writer.routes.is_some() {
            let files = self.all_own_files(journal).await?;
            let marked = files.iter().map(|file| routes::hour_directory(&file.path));
            directories =
                marked.filter(|hour| directories.contains(routes::split(hour).1)).map(String::from).collect();
        }
        let (store, output) = (self.location.store()?, &mut journal.state.output);
        for directory in directories {
            let marker = format!("{directory}/{SUCCESS}");
            store.delete(&marker).await.map_err(self.location.failing("unmark an hour in"))?;
            expire::prune(store, &directory).await;
        }
        (output.marked_ms, output.merged_ms) = (clock_ms, output.merged_ms.min(clock_ms));
        Ok(())
    }

    /// Writes `_SUCCESS` for each hour that every partition has published past. An hour with no events gets
    /// one too, so that a scheduler does not wait for it for ever.
    async fn mark_hours(&mut self, journal: &mut Journal) -> Result<()> {
        let (calendar, claim, mut clock_ms) = (&self.calendar, &journal.claim, journal.position.clock_ms);
        // The stream may have just gained partitions, and the channel not been restarted yet.
        let partitions = journal.catalog.refresh(&self.stream)?.partitions();
        if partitions > 1 {
            let survey = journal.catalog.survey(self.stream.id).await?;
            let others = (0..partitions).filter(|index| *index != claim.partition);
            // A partition whose clock is in the future has yet to be corrected, and says nothing about the present.
            let passed = others.map(|index| survey.of(&claim.reader, index).published_ms);
            clock_ms = passed.map(|ms| if is_future(ms) { 0 } else { ms }).fold(clock_ms, i64::min);
        }
        let output = &mut journal.state.output;
        let is_due = |hour: &Hour| calendar.due_ms(*hour) <= clock_ms;
        let passed = calendar.due_between(output.marked_ms, clock_ms);
        let mut due: BTreeSet<_> = output.unmarked.iter().copied().take_while(is_due).chain(passed).collect();
        due.retain(|hour| self.kept_from.is_none_or(|first| first <= *hour));
        let location = &self.location;
        let mark = |directory| async move {
            let marker = format!("{directory}/{SUCCESS}");
            location.store()?.mark(&marker).await.map_err(location.failing("mark an hour in"))
        };
        all(self.directories(output, due).into_iter().map(mark).collect()).await?;
        output.unmarked.retain(|hour| !is_due(hour));
        output.routed.retain(|(hour, _)| !is_due(hour));
        output.marked_ms = output.marked_ms.max(clock_ms);
        Ok(())
    }
}

#[async_trait]
impl Sink for FilesSink {
    fn write(&mut self, rows: Rows, schema: &Schema, refusals: &mut Vec<Refusal>) -> Result<Counts> {
        if self.schema.as_ref() != Some(schema) {
            self.writer.set_columns(stored_schema(self.schema.insert(schema.clone())), schema.version())?;
        }
        self.writer.write(rows, schema, refusals)
    }

    fn is_full(&self) -> bool {
        self.writer.is_full()
    }

    fn finish(&mut self) -> Result<()> {
        self.writer.write_waiting(0)
    }

    async fn prepare(&mut self) -> Result<Vec<Refusal>> {
        let mut steps = Vec::new();
        for (hour, file, draft) in self.writer.take_finished() {
            steps.push(draft.keep());
            self.prepared.push((hour, file));
        }
        all(steps).await.map_err(self.location.failing("write to"))?;
        Ok(Vec::new())
    }

    async fn commit(&mut self, journal: &mut Journal, commit: Commit) -> Result<()> {
        self.make_way(journal).await?;
        let (hours, files): (Vec<_>, Vec<_>) = self.prepared.drain(..).unzip();
        // An hour that is long over may have been given files again.
        self.kept_from.take_if(|first| hours.iter().any(|hour| hour < first));
        let routes =
            hours.iter().zip(&files).map(|(hour, file)| (*hour, routes::split(&file.path).0.to_owned()));
        journal.state.output.routed.extend(routes.filter(|(_, route)| !route.is_empty()));
        journal.state.output.unmarked.extend(hours);
        journal.state.output.unpublished = files.iter().map(|file| file.path.clone()).collect();
        journal.record(Commit { files, ..commit }).await?;
        self.collector.failpoints.reach("channel.recorded");
        self.publish(journal).await
    }

    async fn recover(&mut self, journal: &mut Journal) -> Result<()> {
        let (old, new) = (self.location.with_url(journal.state.output.url.as_deref()), self.location.clone());
        if old.url() == new.url() {
            self.publish(journal).await?;
        } else {
            let hint = "the sink's last commit is still at its old `url`, so it cannot move until that location works";
            self.publish(journal).await.map_err(|error| Error::Sink(format!("{error}; {hint}")))?;
            // The old location may have been abandoned because it is unreachable.
            _ = tokio::time::timeout(std::time::Duration::from_secs(3), self.clean_staging(&old)).await;
            (journal.state.output.url, journal.state.output.hive) = (self.url(), None);
        }
        new.prepare().await?;
        self.clean_staging(&new).await?;
        if journal.state.output.hive != self.spec.hive {
            let paths: Vec<_> =
                self.all_own_files(journal).await?.into_iter().map(|file| file.path).collect();
            if let Some(registrar) = &mut self.registrar {
                registrar.register(&new, &*journal.catalog.refresh(&self.stream)?, &paths).await?;
            }
            journal.state.output.hive = self.spec.hive.clone();
        }
        Ok(())
    }

    async fn adopt(&mut self, journal: &mut Journal) -> Result<()> {
        self.adopt_files(journal).await
    }

    async fn visit(&mut self, journal: &Journal, each: Visitor<'_>) -> Result<()> {
        self.visit_files(journal, each).await
    }

    async fn tend(&mut self, journal: &mut Journal) -> Result<Upkeep> {
        Ok(if self.spec.has_parquet() && self.retype_some(journal).await? {
            Upkeep::More
        } else {
            Upkeep::Done
        })
    }

    async fn erase(&mut self, journal: &mut Journal, erasure: &Arc<Erasure>) -> Result<bool> {
        self.erase_some(journal, erasure).await
    }

    async fn close_hours(&mut self, journal: &mut Journal) -> Result<()> {
        self.unmark_hours(journal).await?;
        if unsettled_until_ms().is_some() || is_future(journal.position.clock_ms) {
            return Ok(());
        }
        self.merge(journal).await?;
        self.expire(journal).await?;
        self.mark_hours(journal).await
    }

    fn next_due_ms(&self, journal: &Journal) -> Option<i64> {
        let output = &journal.state.output;
        // The channel began under a clock that was ahead, and no record shows that. An immediate tick creates a record.
        if journal.position.offset == 0 && is_future(output.marked_ms) {
            return Some(1);
        }
        let next = self.calendar.first_due_after(output.marked_ms);
        let due_ms = self.calendar.due_ms(output.unmarked.first().map_or(next, |first| next.min(*first)));
        Some(due_ms.max(unsettled_until_ms().unwrap_or(due_ms)))
    }
}
