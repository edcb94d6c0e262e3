//! What a channel needs of a sink.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lancer_catalog::{Claim, Commit};
use lancer_decode::Rows;
use lancer_model::{Count, Counts, Erasure, Schema, SinkSpec, SinkType, Stream};
use lancer_wire::ProducerId;

use crate::files::{self, FilesSink};
use crate::iceberg::{self, IcebergSink};
use crate::identity::{Held, Identity, Visitor, digest_into};
use crate::journal::Journal;
use crate::records::{self, RecordsSink};
use crate::upkeep::Upkeep;
use crate::{Collector, Error, Result};

/// How many indexes, topics or directories one channel's events may name in an hour.
const MAX_NAMES: usize = 2000;
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// After any failure, a sink is dropped, and another is made from the checkpoint.
#[async_trait]
pub(crate) trait Sink: Send {
    /// Takes rows, and returns counts for the ledger, such as late rows. It holds a turn, so it must not use the network.
    fn write(&mut self, rows: Rows, schema: &Schema, refusals: &mut Vec<Refusal>) -> Result<Counts>;

    /// Whether it wants a commit now.
    fn is_full(&self) -> bool;

    /// Whether it may refuse rows at their commit, so that their events must be kept until then.
    fn refuses_late(&self) -> bool {
        false
    }

    /// Does the CPU-heavy part of preparing a commit. The caller holds a turn.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Puts all rows in the store. They stay invisible to readers, unless the writes are idempotent.
    async fn prepare(&mut self) -> Result<Vec<Refusal>>;

    /// Commits the prepared rows, atomically with the rest of the commit.
    async fn commit(&mut self, journal: &mut Journal, commit: Commit) -> Result<()>;

    /// Finishes or discards what an earlier owner left. It comes before any row.
    async fn recover(&mut self, journal: &mut Journal) -> Result<()>;

    /// Records and commits what the store held before the channel began. Safe to repeat until that commit.
    async fn adopt(&mut self, journal: &mut Journal) -> Result<()>;

    /// Calls `each` for this partition's events in the store. The buffer may hold a retry of any of them.
    async fn visit(&mut self, journal: &Journal, each: Visitor<'_>) -> Result<()>;

    /// Does one step of upkeep on data that is already delivered.
    async fn tend(&mut self, _: &mut Journal) -> Result<Upkeep> {
        Ok(Upkeep::Done)
    }

    /// Does one step of removing and counting erased events. Returns whether that was the last step.
    async fn erase(&mut self, journal: &mut Journal, erasure: &Arc<Erasure>) -> Result<bool>;

    /// Closes the hours that are due, once everything that the journal has committed is visible.
    async fn close_hours(&mut self, _: &mut Journal) -> Result<()> {
        Ok(())
    }

    /// The arrival time at which `close_hours` next has work to do.
    fn next_due_ms(&self, _: &Journal) -> Option<i64> {
        None
    }
}

/// Creates a sink, without contacting its store. Hours that were due before `begins_ms` are marked only if they get files.
pub(crate) fn open(
    collector: &Collector,
    stream: &Stream,
    journal: &mut Journal,
    begins_ms: i64,
) -> Box<dyn Sink> {
    let kind = stream.spec.sinks[&journal.claim.reader].kind;
    match kind.records() {
        None if kind == SinkType::Iceberg => Box::new(IcebergSink::new(collector, stream, &journal.claim)),
        None => Box::new(FilesSink::new(collector, stream, journal, begins_ms)),
        Some(store) => Box::new(RecordsSink::new(collector, stream, store, &journal.claim)),
    }
}

/// Implements [`Sink::adopt`] for a store in which each row names its channel. Only a recovered stream can have events there
/// already: a new stream has another channel name.
pub(crate) async fn adopt_rows(sink: &mut dyn Sink, stream: &Stream, journal: &mut Journal) -> Result<()> {
    let mut commit = Commit { has_adopted: true, ..journal.unmoved() };
    if !stream.recovered_to.is_empty() {
        let mut inherit = |(received_ms, identity): Held| {
            let counts = commit.counts.at(received_ms);
            counts[Count::Inherited] += 1;
            identity.into_iter().for_each(|identity| digest_into(counts, identity));
        };
        sink.visit(journal, &mut inherit).await?;
    }
    journal.record(commit).await
}

impl Collector {
    /// Calls the visitor for each event of a table or a record store that arrived at or after a given time.
    pub(crate) async fn scan(
        &self,
        stream: &Stream,
        sink: &str,
        since_ms: i64,
        each: Visitor<'_>,
    ) -> Result<()> {
        match stream.spec.sinks[sink].kind.records() {
            Some(store) => records::scan(store, stream, sink, since_ms, each).await,
            None => iceberg::scan(self, stream, sink, since_ms, each).await,
        }
    }

    /// Like `scan`, for the events of one channel.
    pub(crate) async fn scan_channel(
        &self,
        stream: &Stream,
        claim: &Claim,
        since_ms: i64,
        each: Visitor<'_>,
    ) -> Result<()> {
        let partition_of = |(producer, _)| stream.partition_of(ProducerId(producer));
        let mut visit = |held: Held| {
            if held.1.map_or(0, partition_of) == claim.partition {
                each(held);
            }
        };
        self.scan(stream, &claim.reader, since_ms, &mut visit).await
    }

    /// Fails if a sink's settings can never work, whatever is in the environment. It touches no store.
    pub fn check_sink(spec: &SinkSpec) -> std::result::Result<(), String> {
        spec.kind.records().map_or_else(|| files::check(spec), |store| records::check(store, spec))
    }

    /// Fails if a sink cannot be reached, or does not let this server in. It changes nothing.
    pub async fn probe(&self, stream: &Stream, sink: &str) -> Result<()> {
        let spec = &stream.spec.sinks[sink];
        let probe = async {
            match spec.kind.records() {
                None if spec.kind == SinkType::Iceberg => self.open_table(stream, sink, spec).await.map(drop),
                None => files::probe(self, stream, sink).await,
                Some(store) => records::probe(store, stream, sink).await,
            }
        };
        let late = |_| Error::Sink(format!("no answer in {} s", PROBE_TIMEOUT.as_secs()));
        tokio::time::timeout(PROBE_TIMEOUT, probe).await.map_err(late)?
    }
}

/// The name stored with each event, to tell the sinks' events apart: `STREAM/SINK/STREAM_ID`.
pub(crate) fn channel_name(stream: &Stream, sink: &str) -> String {
    format!("{}{}", stream.channel_prefix(sink), stream.id)
}

/// An event that a sink cannot take, and why. It becomes a dead letter.
pub(crate) type Refusal = (Identity, String);

/// The names that events have chosen within an hour, so that a field such as an id cannot flood a store with them.
#[derive(Debug, Default)]
pub(crate) struct Variety {
    hour: i64,
    names: BTreeSet<String>,
}

impl Variety {
    pub(crate) fn admit(&mut self, name: &str, received_ms: i64) -> std::result::Result<(), String> {
        if std::mem::replace(&mut self.hour, received_ms / 3_600_000) != self.hour {
            self.names.clear();
        }
        match self.names.contains(name) {
            false if self.names.len() >= MAX_NAMES => {
                return Err(format!(
                    "this hour's events already go to {MAX_NAMES} places, and `{name}` would be one more"
                ));
            }
            false => _ = self.names.insert(name.to_owned()),
            true => {}
        }
        Ok(())
    }
}
