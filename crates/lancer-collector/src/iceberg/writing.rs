//! A channel's open table, and the files of events that it adds.

use std::fs::File;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use lancer_catalog::{Commit, Position};
use lancer_decode::{Projection, Rows, arrow_schema, conform, has_types, known_types};
use lancer_files::Draft;
use lancer_iceberg::{Address, Change, DataFile, Expiry, Layout, Mark, Spec, Table};
use lancer_model::clock::proved_ms;
use lancer_model::{CHANNEL_COLUMN, Count, Counts, META_COLUMNS, Period, Schema, SinkSpec, Stream};

use super::{remove, retype, upkeep};
use crate::files::{Destination, Namer, Writer, all};
use crate::identity::{digest_of, undigest};
use crate::journal::Journal;
use crate::sink::{Refusal, channel_name};
use crate::{Collector, Error, Result, intent};

/// The property of a table that Lancer has created, whose value is the stream's name.
const CREATOR: &str = "lancer.stream";
const SNAPSHOTS: u32 = 100;
/// With a `retention`, snapshots are kept only this long, so that they do not keep expired rows.
const EXPIRED_SNAPSHOTS: Period = Period::DAY;

pub(super) struct Writing {
    pub(super) collector: Collector,
    /// The stream as it was when the channel began.
    pub(super) stream: Arc<Stream>,
    pub(super) sink: String,
    pub(super) table: Table,
    pub(super) writer: Writer,
    /// The schema and layout of the rows since the last commit.
    rows: Option<Uncommitted>,
    finished: Vec<(DataFile, Draft)>,
    prepared: Vec<DataFile>,
    pub(super) retyping: Option<retype::Progress>,
    pub(super) erasing: remove::Progress,
    pub(super) schedule: upkeep::Schedule,
}

struct Uncommitted {
    /// The schema of the last uncommitted rows.
    schema: Schema,
    layout: Layout,
    spec: Spec,
    /// The columns that rows must be cast to, if the table has a decimal with more digits than the stream's.
    wider: Option<SchemaRef>,
}

/// The columns that a stream's rows have in a table.
fn columns_of(schema: &Schema) -> Fields {
    let channel = Arc::new(Field::new(CHANNEL_COLUMN, DataType::Utf8, true));
    arrow_schema(schema, &Projection::All).fields().iter().cloned().chain([channel]).collect()
}

/// The `doc` of the columns that a stream adds to a table. The stream may retype only these columns.
fn signature(stream: &Stream) -> String {
    format!("From the Lancer stream {}", stream.name())
}

impl Writing {
    /// Creates the table if there is none, with the columns that the stream has in `latest`.
    pub(super) async fn open(
        collector: &Collector,
        latest: Arc<Stream>,
        stream: &Arc<Stream>,
        journal: &mut Journal,
    ) -> Result<Self> {
        let (sink, namer) = (journal.claim.reader.clone(), Namer::new(&journal.claim));
        let (spec, scratch) = (&stream.spec.sinks[&sink], collector.locations.scratch());
        let properties = [(CREATOR.to_owned(), stream.name().to_owned())].into();
        let address = Address::of_sink(&collector.locations, stream, &sink, spec)?;
        let table = address
            .open_to_write(
                (&columns_of(&latest.schema), &signature(stream)),
                properties,
                namer.prefix(),
                &scratch,
            )
            .await?;
        let creator = table.metadata().properties.get(CREATOR).filter(|_| spec.catalog.is_none());
        if let Some(other) = creator.filter(|name| *name != stream.name()) {
            return Err(Error::Stopped(format!(
                "the sink's directory holds the table of stream {other}; give the sink another `url`"
            )));
        }
        let destination = Destination::Table(Box::new(table.drafts()), channel_name(stream, &sink));
        let mut writing = Self {
            collector: collector.clone(),
            stream: stream.clone(),
            writer: Writer::new(collector, stream, spec, destination, namer),
            sink,
            table,
            rows: None,
            finished: Vec::new(),
            prepared: Vec::new(),
            retyping: None,
            erasing: Default::default(),
            schedule: Default::default(),
        };
        if writing.table.has_moved() {
            writing.commit(journal, Change::default(), journal.unmoved()).await?;
        }
        Ok(writing)
    }

    pub(super) fn spec(&self) -> &SinkSpec {
        &self.stream.spec.sinks[&self.sink]
    }

    /// Maps a stream's schema onto the table's current columns.
    pub(super) fn layout(&self, schema: &Schema) -> Result<Layout> {
        Ok(Layout::new(self.table.metadata(), &columns_of(schema), &signature(&self.stream))?)
    }

    /// Widens `schema`, if necessary, to hold the numbers that the table has from an earlier stream or another writer.
    pub(super) fn wider(&self, schema: &Schema) -> Option<Schema> {
        schema.widened_for(&known_types(self.table.metadata().schema().to_arrow().fields()))
    }

    pub(super) fn has_rows(&self) -> bool {
        self.rows.is_some()
    }

    pub(super) fn write(
        &mut self,
        mut rows: Rows,
        schema: &Schema,
        refusals: &mut Vec<Refusal>,
    ) -> Result<Counts> {
        if self.rows.as_ref().is_none_or(|last| last.schema != *schema) {
            self.follow(schema)?;
        }
        if let Some(wider) = self.rows.as_ref().and_then(|rows| rows.wider.as_ref()) {
            rows.batch = conform(&rows.batch, wider, &self.stream.spec.time.zone)
                .map_err(|error| Error::Sink(error.to_string()))?;
        }
        let (events, refused_before) = (rows.batch.num_rows(), refusals.len());
        let digest = digest_of(&rows.batch, 0..events);
        let mut counts = self.writer.write(rows, schema, refusals)?;
        (counts[Count::Digested], counts[Count::Digest]) = (events as i64, digest);
        refusals[refused_before..]
            .iter()
            .for_each(|(event, _)| undigest(&mut counts, (event.producer, event.seq)));
        Ok(counts)
    }

    /// Gives new columns their field ids. The table gets them with the commit, unless another writer takes them first.
    fn follow(&mut self, schema: &Schema) -> Result<()> {
        if self.wider(schema).is_some() {
            return Err(Error::Again);
        }
        let (table, wanted) = (self.table.metadata(), columns_of(schema));
        let layout = match &self.rows {
            Some(rows) => rows.layout.extend(table, &wanted, &signature(&self.stream))?,
            None => self.layout(schema)?,
        };
        if !layout.replaced.is_empty() {
            return Err(Error::Again);
        }
        self.writer.set_columns(layout.columns.clone(), schema.version())?;
        let own = Vec::from_iter(0..wanted.len() - 1);
        let is_wider = !has_types(&wanted, layout.columns.fields(), false);
        let wider = layout.columns.project(&own).ok().filter(|_| is_wider).map(Arc::new);
        // The writer divides files only by a field that is spelled as the stream has it.
        let paths = (0..schema.columns().len()).map(|at| schema.path(at));
        let known = Vec::from_iter(paths.chain(META_COLUMNS.map(|(name, _)| name.to_owned())));
        let by = Vec::from_iter(self.spec().partition_by.iter().filter(|name| known.contains(name)).cloned());
        let spec = Spec::of(table, &layout.schema, Some("_time"), &by);
        self.rows = Some(Uncommitted { schema: schema.clone(), layout, spec, wider });
        Ok(())
    }

    /// Writes the waiting rows and finishes their files. It blocks.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.writer.write_waiting(0)?;
        for (_, listing, draft) in self.writer.take_finished() {
            let spec = &self.rows.as_ref().expect("a file has rows").spec;
            let opened = File::open(draft.local_path()).map_err(lancer_iceberg::Error::from)?;
            self.finished.push((DataFile::new(self.table.url(&listing.path), opened, spec)?, draft));
        }
        Ok(())
    }

    pub(super) async fn prepare(&mut self) -> Result<()> {
        let (files, drafts): (Vec<_>, Vec<_>) = self.finished.drain(..).unzip();
        self.prepared = files;
        Ok(all(drafts.into_iter().map(Draft::keep).collect()).await.map_err(lancer_iceberg::Error::from)?)
    }

    /// Commits the prepared files.
    pub(super) async fn append(&mut self, journal: &mut Journal, commit: Commit) -> Result<()> {
        let added = std::mem::take(&mut self.prepared);
        let Some(rows) = self.rows.take().filter(|_| !added.is_empty()) else {
            return journal.record(commit).await;
        };
        let is_creator =
            self.table.metadata().properties.get(CREATOR).is_some_and(|name| name == self.stream.name());
        let change = Change {
            layout: Some(&rows.layout),
            spec: Some((&rows.spec, is_creator)),
            added: &added,
            ..Change::default()
        };
        self.schedule.appends += 1;
        if self.commit(journal, change, commit).await? { Ok(()) } else { Err(Error::Again) }
    }

    /// Which snapshots the table keeps.
    pub(super) fn expiry(&self) -> Expiry {
        let since_ms = self.spec().retention.map_or(i64::MIN, |_| proved_ms() - EXPIRED_SNAPSHOTS.ms());
        Expiry { kept: self.spec().snapshots.unwrap_or(SNAPSHOTS) as usize, since_ms }
    }

    pub(super) fn last_mark(&self, journal: &Journal) -> Result<Mark> {
        Ok(Mark::of(self.table.metadata(), &Mark::key(self.stream.id, &self.sink, journal.claim.partition))?)
    }

    /// Commits a table change and a catalog commit atomically. Returns false, and does neither, if the change is outdated.
    pub(super) async fn commit(
        &mut self,
        journal: &mut Journal,
        change: Change<'_>,
        commit: Commit,
    ) -> Result<bool> {
        if self.stream.partitions() > 1 {
            self.table.refresh().await?;
        }
        let before = Some(self.last_mark(journal)?.number).filter(|number| *number != 0);
        let number = intent::intend(journal, self.spec(), before, &commit).await?;
        self.collector.failpoints.reach("iceberg.intended");
        let Position { offset, events, clock_ms } = commit.position;
        let mark = Mark { epoch: journal.claim.epoch, number, position: (offset, events, clock_ms) };
        let change = Change { expiry: Some(self.expiry()), ..change };
        let is_done = super::commit(&mut self.table, &journal.claim, change, |_| mark).await?;
        self.collector.failpoints.reach("iceberg.committed");
        journal.state.intent = None;
        journal.record(if is_done { commit } else { journal.unmoved() }).await?;
        self.collector.failpoints.reach("channel.recorded");
        Ok(is_done)
    }
}
