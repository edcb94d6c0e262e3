//! The `iceberg` sink. The table is the record of its files, since other programs may compact them.
//!
//! Files are written under their real names, and no reader sees them before a snapshot has them. Every commit to the
//! table, of events or of a rewrite, is first noted as an [intent](crate::intent), and carries the channel's [`Mark`].
//! The first partition's channel also does the table's [`upkeep`], and makes any [`retype`].

mod remove;
mod retype;
mod upkeep;
mod writing;

use std::sync::Arc;

use async_trait::async_trait;
use lancer_catalog::{Claim, Commit};
use lancer_decode::Rows;
use lancer_iceberg::{Address, Change, Mark, Outcome, Table};
use lancer_model::{CHANNEL_COLUMN, Counts, Erasure, Schema, SinkSpec, Stream};
use writing::Writing;

use crate::files::Namer;
use crate::identity::{self, Identity, Visitor};
use crate::journal::Journal;
use crate::sink::{Refusal, Sink, adopt_rows, channel_name};
use crate::upkeep::Upkeep;
use crate::{Collector, Error, Result};

/// The most attempts at a commit that keeps losing to other writers.
const MAX_ATTEMPTS: u32 = 50;

pub(crate) struct IcebergSink {
    collector: Collector,
    stream: Arc<Stream>,
    claim: Claim,
    /// Set once the sink has recovered.
    writing: Option<Box<Writing>>,
}

impl Collector {
    /// The table of a sink, if it has been created.
    pub(crate) async fn open_table(
        &self,
        stream: &Stream,
        sink: &str,
        spec: &SinkSpec,
    ) -> Result<Option<Table>> {
        Ok(Address::of_sink(&self.locations, stream, sink, spec)?.open(&self.locations.scratch()).await?)
    }
}

/// Commits a change with the mark that `next` derives from the channel's last mark. False if the change is outdated.
async fn commit(
    table: &mut Table,
    claim: &Claim,
    mut change: Change<'_>,
    next: impl Fn(Mark) -> Mark,
) -> Result<bool> {
    let key = Mark::key(claim.stream, &claim.reader, claim.partition);
    for attempt in 1..=MAX_ATTEMPTS {
        let last = Mark::of(table.metadata(), &key)?;
        if last.epoch > claim.epoch {
            return Err(lancer_catalog::Error::Superseded.into());
        } else if next(last) == last {
            // A proxy sent the last attempt twice, and returned the answer to the second copy.
            return Ok(true);
        }
        change.properties = next(last).to_properties(&key)?;
        match table.commit(&change).await? {
            Outcome::Overtaken => {
                tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(
                    ..10 * u64::from(attempt),
                )))
                .await;
                table.refresh().await?
            }
            outcome => return Ok(outcome == Outcome::Done),
        }
    }
    Err(Error::Sink(format!(
        "the commit to the table conflicted with other writers {MAX_ATTEMPTS} times in a row"
    )))
}

/// Commits an empty snapshot, so that no pending or future commit of an earlier owner can take effect. Returns the number of
/// the last commit that took effect.
pub(crate) async fn fence(
    collector: &Collector,
    stream: &Stream,
    spec: &SinkSpec,
    claim: &Claim,
) -> Result<Option<i64>> {
    let Some(table) = collector.open_table(stream, &claim.reader, spec).await? else { return Ok(None) };
    let mut table = table.for_writer(Namer::new(claim).prefix());
    commit(&mut table, claim, Change::default(), |last| Mark { epoch: claim.epoch, ..last }).await?;
    let mark = Mark::of(table.metadata(), &Mark::key(claim.stream, &claim.reader, claim.partition))?;
    Ok(Some(mark.number).filter(|number| *number != 0))
}

/// Calls the visitor for each of a sink's events that arrived at or after a given time.
pub(crate) async fn scan(
    collector: &Collector,
    stream: &Stream,
    sink: &str,
    since_ms: i64,
    each: Visitor<'_>,
) -> Result<()> {
    let Some(mut table) = collector.open_table(stream, sink, &stream.spec.sinks[sink]).await? else {
        return Ok(());
    };
    let received = table.metadata().schema().id("_received").unwrap_or(0);
    let scan = table.scan(&[received]).await?;
    for file in scan.files.iter().map(|live| &live.file) {
        if file.range(received).is_none_or(|(_, last_us)| last_us / 1000 >= since_ms) {
            let batches = scan
                .read_channel(file, &channel_name(stream, sink), |name| identity::COLUMNS.contains(&name))
                .await?;
            let note = |events: &mut Vec<Identity>, batch: arrow::array::RecordBatch| {
                if batch.column_by_name(CHANNEL_COLUMN).is_some() {
                    events.extend((0..batch.num_rows()).map(Identity::of(&batch)));
                }
                Ok(())
            };
            let events = collector
                .fold(batches, Vec::new(), note)
                .await
                .map_err(|error| unreadable(&file.path, &error))?;
            events
                .into_iter()
                .filter(|event| event.received_ms >= since_ms)
                .for_each(|event| each(event.held()));
        }
    }
    Ok(())
}

fn unreadable(url: &str, error: &std::io::Error) -> Error {
    Error::Stopped(format!("{} cannot be read or rewritten: {error}", lancer_files::file_name(url)))
}

impl IcebergSink {
    pub(crate) fn new(collector: &Collector, stream: &Stream, claim: &Claim) -> Self {
        Self {
            collector: collector.clone(),
            stream: Arc::new(stream.clone()),
            claim: claim.clone(),
            writing: None,
        }
    }

    fn writing(&mut self) -> &mut Writing {
        self.writing.as_mut().expect("a sink recovers before it does anything else")
    }
}

#[async_trait]
impl Sink for IcebergSink {
    fn write(&mut self, rows: Rows, schema: &Schema, refusals: &mut Vec<Refusal>) -> Result<Counts> {
        self.writing().write(rows, schema, refusals)
    }

    fn is_full(&self) -> bool {
        self.writing.as_ref().is_some_and(|writing| writing.writer.is_full())
    }

    fn finish(&mut self) -> Result<()> {
        self.writing().finish()
    }

    async fn prepare(&mut self) -> Result<Vec<Refusal>> {
        self.writing().prepare().await.map(|()| Vec::new())
    }

    async fn commit(&mut self, journal: &mut Journal, commit: Commit) -> Result<()> {
        self.writing().append(journal, commit).await
    }

    async fn recover(&mut self, journal: &mut Journal) -> Result<()> {
        self.writing = Some(
            Writing::open(&self.collector, journal.catalog.refresh(&self.stream)?, &self.stream, journal)
                .await?
                .into(),
        );
        Ok(())
    }

    async fn adopt(&mut self, journal: &mut Journal) -> Result<()> {
        let stream = self.stream.clone();
        adopt_rows(self, &stream, journal).await
    }

    async fn visit(&mut self, _: &Journal, each: Visitor<'_>) -> Result<()> {
        self.collector.scan_channel(&self.stream, &self.claim, 0, each).await
    }

    async fn tend(&mut self, journal: &mut Journal) -> Result<Upkeep> {
        match self.writing().retype_some(journal).await? {
            later @ (Upkeep::Done | Upkeep::At(_)) => Ok(self.writing().tend(journal).await?.min(later)),
            left => Ok(left),
        }
    }

    async fn erase(&mut self, journal: &mut Journal, erasure: &Arc<Erasure>) -> Result<bool> {
        let writing = self.writing();
        let outcome = writing.erase_some(journal, erasure).await;
        // Another partition's channel may have forgotten the snapshot that this one was reading.
        let known = writing.table.metadata().current_snapshot_id;
        if matches!(&outcome, Err(Error::Sink(cause) | Error::Stopped(cause)) if cause.ends_with(" is missing"))
            && writing.table.refresh().await.is_ok()
            && writing.table.metadata().current_snapshot_id != known
        {
            return Err(Error::Again);
        }
        outcome
    }
}
