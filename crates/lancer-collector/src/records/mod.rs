//! The sinks that take a record for each event: [`elasticsearch`], [`hbase`], [`sql`] databases and [`kafka`].
//!
//! Records gather in memory, and are sent at their commit. In Elasticsearch and HBase, an event's identity is its key, so a
//! repeat changes nothing. The others have transactions. There the commit is first noted in the catalog as an
//! [intent](crate::intent), then the transaction ends with a mark in the store, and then the commit is recorded. After a
//! crash, the mark tells whether the transaction committed.

mod elasticsearch;
mod erase;
mod halving;
mod hbase;
mod http;
mod kafka;
mod naming;
mod sql;
mod verify;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lancer_catalog::{Claim, Commit};
use lancer_decode::Rows;
use lancer_model::{Counts, Erasure, Minutes, RecordStore, Schema, SinkSpec, Stream, Type, Zone};
use lancer_sql_client::Dialect;
pub(crate) use verify::Tally;

use crate::budget::Share;
use crate::cells::{self, Column};
use crate::identity::{Identity, Visitor, digest_into};
use crate::journal::Journal;
use crate::sink::{Refusal, Sink, adopt_rows, channel_name};
use crate::{Collector, Error, Result, intent};

/// Commit early once this many bytes have gathered.
const COMMIT_BYTES: usize = 4 << 20;
/// The longest that a store may take over one step.
const STEP_TIMEOUT: Duration = Duration::from_secs(120);

/// One event as a store takes it.
struct Record {
    identity: Identity,
    /// Its index, topic or table. Empty if the sink has one fixed table.
    place: String,
    key: Option<String>,
    body: Vec<u8>,
}

/// Records whose rows had the same columns.
struct Parcel {
    /// Their dotted names and types.
    columns: Vec<(String, Type)>,
    records: Vec<Record>,
}

/// Identifies the channel that is writing.
#[derive(Clone)]
struct Sender {
    spec: SinkSpec,
    stream: String,
    zone: Zone,
    /// The channel name that is stored with each event.
    channel: String,
    /// A source has no repeats, and its events' times of arrival may differ when they are read again.
    is_source: bool,
    partition: u32,
}

/// One kind of store, with its connection once it needs one.
#[async_trait]
trait Target: Send {
    /// Encodes each row as a record, or says why it cannot. It does no I/O.
    fn encode(&mut self, rows: &Rows, columns: Vec<Column<'_>>, each: &mut dyn FnMut(usize, Encoded));

    /// Fails if the store cannot be reached, or does not let this server in. It changes nothing.
    async fn probe(&mut self) -> Result<()>;

    /// Fences out earlier owners. Returns the mark of the last commit, if the store has transactions.
    async fn fence(&mut self, _epoch: i64) -> Result<Option<i64>> {
        self.probe().await.map(|()| None)
    }

    /// Sends records, and returns the permanent refusals. The other records are stored, or in an open transaction.
    async fn send(&mut self, parcels: &[Parcel]) -> Result<Vec<Refusal>>;

    fn has_transactions(&self) -> bool {
        false
    }

    /// Commits the transaction, with a mark and the offset reached.
    async fn commit(&mut self, _mark: i64, _offset: u64) -> Result<()> {
        Ok(())
    }

    /// Calls `each` for this sink's stored events that arrived at or after `since_ms`, which is after 1970.
    async fn scan(&mut self, since_ms: i64, each: Visitor<'_>) -> Result<()>;

    /// Deletes some of this sink's events, which are in order.
    async fn delete(&mut self, _events: &[Identity]) -> Result<()> {
        Ok(())
    }
}

/// A record's place, key and body, or why the row cannot have one.
type Encoded = std::result::Result<(String, Option<String>, Vec<u8>), String>;

impl Sender {
    fn new(stream: &Stream, sink: &str, spec: &SinkSpec, partition: u32) -> Self {
        let channel = channel_name(stream, sink);
        Self {
            spec: spec.clone(),
            stream: stream.name().to_owned(),
            zone: stream.spec.time.zone.clone(),
            channel,
            is_source: stream.spec.source.is_some(),
            partition,
        }
    }

    /// Creates the target, without contacting the store.
    fn target(self, store: RecordStore) -> Box<dyn Target> {
        match store {
            RecordStore::Elasticsearch => Box::new(elasticsearch::Elasticsearch::new(self)),
            RecordStore::Hbase => Box::new(hbase::Hbase::new(self)),
            RecordStore::Kafka => Box::new(kafka::Kafka::new(self)),
            RecordStore::Mysql => Box::new(sql::Sql::new(self, Dialect::Mysql)),
            RecordStore::Postgres => Box::new(sql::Sql::new(self, Dialect::Postgres)),
        }
    }

    /// An event's key: the same whenever it is sent, different for every other, and evenly spread.
    fn key_of(&self, Identity { received_ms, producer, seq }: Identity) -> String {
        let (mut hasher, received_ms) = (blake3::Hasher::new(), if self.is_source { 0 } else { received_ms });
        hasher.update(self.channel.as_bytes()).update(&self.partition.to_le_bytes());
        hasher.update(&received_ms.to_le_bytes()).update(&producer.to_le_bytes()).update(&seq.to_le_bytes());
        hasher.finalize().to_hex()[..32].to_owned()
    }

    fn table(&self) -> &str {
        self.spec.table.as_deref().unwrap_or(&self.stream)
    }
}

pub(crate) fn check(store: RecordStore, spec: &SinkSpec) -> std::result::Result<(), String> {
    let url = spec.url.as_deref().filter(|url| !url.starts_with("${"));
    let schemes: &[&str] = match store {
        RecordStore::Elasticsearch | RecordStore::Hbase => &["http://", "https://"],
        RecordStore::Mysql => &["mysql://", "mariadb://"],
        RecordStore::Postgres => &["postgres://", "postgresql://"],
        RecordStore::Kafka => &["kafka://"],
    };
    if url.is_some_and(|url| !schemes.iter().any(|scheme| url.starts_with(scheme))) {
        return Err(format!(
            "the `url` of a sink of type {} must start with {}",
            spec.kind,
            schemes.join(" or ")
        ));
    }
    match store {
        RecordStore::Elasticsearch => spec.index.iter().try_for_each(|index| naming::INDEX.check(index)),
        RecordStore::Kafka => spec.topic.iter().try_for_each(|topic| naming::TOPIC.check(topic)),
        RecordStore::Hbase => hbase::check(spec),
        RecordStore::Mysql | RecordStore::Postgres => sql::check(spec),
    }
}

pub(crate) async fn probe(store: RecordStore, stream: &Stream, sink: &str) -> Result<()> {
    Sender::new(stream, sink, &stream.spec.sinks[sink], 0).target(store).probe().await
}

/// See [`Target::fence`].
pub(crate) async fn fence(
    store: RecordStore,
    stream: &Stream,
    spec: &SinkSpec,
    claim: &Claim,
) -> Result<Option<i64>> {
    in_time(Sender::new(stream, &claim.reader, spec, claim.partition).target(store).fence(claim.epoch)).await
}

/// Calls the visitor for each of a sink's events that arrived at or after a given time.
pub(crate) async fn scan(
    store: RecordStore,
    stream: &Stream,
    sink: &str,
    since_ms: i64,
    each: Visitor<'_>,
) -> Result<()> {
    Sender::new(stream, sink, &stream.spec.sinks[sink], 0).target(store).scan(since_ms.max(0), each).await
}

async fn in_time<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Sink(format!("the sink's store gave no answer in {} s", STEP_TIMEOUT.as_secs()));
    tokio::time::timeout(STEP_TIMEOUT, step).await.map_err(late)?
}

pub(crate) struct RecordsSink {
    stream: Stream,
    store: RecordStore,
    spec: SinkSpec,
    target: Box<dyn Target>,
    /// The digests of the records that the store has accepted since the last commit.
    digests: Minutes,
    collector: Collector,
    parcels: Vec<Parcel>,
    memory: Share,
    is_within_budget: bool,
    /// Whether the store has taken records since the last commit.
    has_sent: bool,
    /// The mark of the last transaction that the store committed.
    mark: Option<i64>,
    /// How many events of an erasure the store had at the last step.
    unerased: usize,
}

impl RecordsSink {
    pub(crate) fn new(collector: &Collector, stream: &Stream, store: RecordStore, claim: &Claim) -> Self {
        let spec = &stream.spec.sinks[&claim.reader];
        Self {
            stream: stream.clone(),
            store,
            spec: spec.clone(),
            digests: Minutes::default(),
            target: Sender::new(stream, &claim.reader, spec, claim.partition).target(store),
            collector: collector.clone(),
            parcels: Vec::new(),
            memory: collector.records_budget.share(),
            is_within_budget: true,
            has_sent: false,
            mark: None,
            unerased: usize::MAX,
        }
    }
}

#[async_trait]
impl Sink for RecordsSink {
    fn write(&mut self, rows: Rows, schema: &Schema, refusals: &mut Vec<Refusal>) -> Result<Counts> {
        let leaves = cells::leaves(cells::columns(&rows.batch, schema));
        let columns: Vec<_> = leaves.into_iter().map(|column| (column.path, column.kind)).collect();
        let mut parcel = self
            .parcels
            .pop_if(|last| last.columns == columns)
            .unwrap_or(Parcel { columns, records: Vec::new() });
        let (identity, mut bytes) = (Identity::of(&rows.batch), 0);
        self.target.encode(&rows, cells::columns(&rows.batch, schema), &mut |row, encoded| match encoded {
            Ok((place, key, body)) => {
                bytes += body.len() + 200;
                parcel.records.push(Record { identity: identity(row), place, key, body });
            }
            Err(reason) => refusals.push((identity(row), reason)),
        });
        self.parcels.extend(Some(parcel).filter(|parcel| !parcel.records.is_empty()));
        self.is_within_budget = self.memory.grow(bytes);
        Ok(Counts::default())
    }

    fn is_full(&self) -> bool {
        !self.parcels.is_empty() && (!self.is_within_budget || self.memory.bytes() >= COMMIT_BYTES)
    }

    fn refuses_late(&self) -> bool {
        !self.parcels.is_empty()
    }

    async fn prepare(&mut self) -> Result<Vec<Refusal>> {
        let parcels = std::mem::take(&mut self.parcels);
        self.has_sent = !parcels.is_empty();
        let refusals = if self.has_sent { in_time(self.target.send(&parcels)).await? } else { Vec::new() };
        let refused = BTreeSet::from_iter(refusals.iter().map(|(identity, _)| *identity));
        for Record { identity, .. } in parcels.iter().flat_map(|parcel| &parcel.records) {
            if !refused.contains(identity) {
                digest_into(self.digests.at(identity.received_ms), (identity.producer, identity.seq));
            }
        }
        self.memory.release();
        Ok(refusals)
    }

    async fn commit(&mut self, journal: &mut Journal, mut commit: Commit) -> Result<()> {
        commit.counts.add(&std::mem::take(&mut self.digests));
        if self.has_sent && self.target.has_transactions() {
            let mark = intent::intend(journal, &self.spec, self.mark, &commit).await?;
            self.collector.failpoints.reach("records.intended");
            in_time(self.target.commit(mark, commit.position.offset)).await?;
            self.collector.failpoints.reach("records.committed");
            (self.mark, journal.state.intent) = (Some(mark), None);
        }
        journal.record(commit).await?;
        self.collector.failpoints.reach("channel.recorded");
        Ok(())
    }

    async fn adopt(&mut self, journal: &mut Journal) -> Result<()> {
        let stream = self.stream.clone();
        adopt_rows(self, &stream, journal).await
    }

    async fn visit(&mut self, journal: &Journal, each: Visitor<'_>) -> Result<()> {
        self.collector.scan_channel(&self.stream, &journal.claim, 0, each).await
    }

    async fn erase(&mut self, journal: &mut Journal, erasure: &Arc<Erasure>) -> Result<bool> {
        // A topic cannot delete a record.
        if self.store == RecordStore::Kafka { Ok(true) } else { self.erase_some(journal, erasure).await }
    }

    async fn recover(&mut self, journal: &mut Journal) -> Result<()> {
        self.mark = in_time(self.target.fence(journal.claim.epoch)).await?;
        Ok(())
    }
}
