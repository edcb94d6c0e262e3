//! Somebody else's topic, read in place. Nothing is written to it, and no consumer group is joined.
//!
//! Its records are made into batches as they are read, with their offsets as their sequences. A record
//! arrives at its own timestamp, but never in the future, and never before the one ahead of it. No tick
//! can be appended, so a reader that has read all there is takes the time from this node's clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use lancer_catalog::{Catalog, Position};
use lancer_kafka::{Edge, Record, RecordBatch, Settings};
use lancer_model::clock::is_future;
use lancer_model::{Avro, Format, KafkaSource, RecordPart, SourceStart, Stream, now_ms, resolve};
use lancer_tasks::{blocking, look_up};
use lancer_wire::{BatchBuilder, Codec, Envelope, MAX_BATCH_BYTES, Origin, PREFIX_LABEL, ProducerId};

use super::{Link, Log, columns};
use crate::record::{Body, Found};
use crate::{Error, Result, lock};

const MAX_PARTITIONS: u32 = 2000;
const BATCH_BYTES: usize = 512 << 10;
/// A read stops once it has unpacked this much.
const READ_BYTES: usize = 16 << 20;

/// Brokers and properties, resolved.
type Address = (String, BTreeMap<String, String>);

/// The clusters that sources are in. Topics of one cluster share its connections.
#[derive(Default)]
pub(crate) struct Sources(Mutex<HashMap<Address, Arc<Link>>>);

impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Sources")
    }
}

impl Sources {
    fn link(&self, source: &KafkaSource) -> Result<Arc<Link>> {
        let properties =
            source.properties.iter().map(|(key, value)| Ok((key.clone(), resolve(value, look_up)?)));
        let address = (
            resolve(&source.brokers.join(","), look_up).map_err(Error::Source)?,
            properties.collect::<std::result::Result<_, _>>().map_err(Error::Source)?,
        );
        let mut links = lock(&self.0);
        links.retain(|known, link| *known == address || Arc::strong_count(link) > 1);
        if let Some(link) = links.get(&address) {
            return Ok(link.clone());
        }
        let settings = Settings::new(&address.0, &address.1).map_err(Error::Source)?;
        let link = Link::new(settings.known_as(&source.brokers.join(",")));
        Ok(links.entry(address).or_insert(link).clone())
    }

    pub(crate) fn fetched_bytes(&self) -> u64 {
        lock(&self.0).values().map(|link| link.client.fetched_bytes()).sum()
    }

    /// How many partitions a source has now.
    pub(crate) async fn partitions(&self, source: &KafkaSource) -> Result<u32> {
        match self.link(source)?.client.partitions(&source.topic).await? {
            count @ ..=MAX_PARTITIONS => Ok(count),
            count => Err(Error::Source(format!(
                "the topic has {count} partitions, and the limit is {MAX_PARTITIONS}"
            ))),
        }
    }

    /// A stream's logs. The first node to open one decides where it starts.
    pub(crate) async fn open(
        &self,
        catalog: &Catalog,
        stream: &Stream,
        source: &KafkaSource,
    ) -> Result<Vec<Log>> {
        let first_producer = ProducerId((stream.id.0 as u128) << 64);
        let logs = self.link(source)?.logs(&source.topic, 0..stream.partitions(), &[], Some(first_producer));
        for (log, index) in logs.iter().zip(0..) {
            if catalog.snapshot(stream.id, index, 0, i64::MIN).await?.is_none() {
                // A partition that was added later holds only records newer than the stream.
                let is_from_end = source.start == SourceStart::Latest && index < stream.first_partitions;
                let offset = log.edge(if is_from_end { Edge::End } else { Edge::Start }).await?;
                let clock_ms = if index < stream.first_partitions { stream.created_ms } else { now_ms() };
                catalog.begin(stream.id, index, Position { offset, events: 0, clock_ms }).await?;
            }
        }
        Log::recall(&logs, catalog, stream).await.map(|()| logs)
    }
}

impl Log {
    /// The next records after a position and before `end`, as batches of a stream.
    pub(crate) async fn read_source(
        &self,
        catalog: &Catalog,
        stream: &Stream,
        at: Position,
        end: u64,
    ) -> Result<Vec<Found>> {
        let fetched = match self.fetch(at.offset).await {
            Err(lancer_kafka::Error::OutOfRange) => return self.expired(at, end).await.map(|gap| vec![gap]),
            fetched => fetched?,
        };
        self.follow(catalog, stream.id, &fetched).await?;
        let envelope = Envelope::new(
            stream.name(),
            self.0.source.unwrap_or(ProducerId(0)),
            Origin::Gateway,
            Codec::None,
        );
        let envelope = envelope.map_err(|bad| Error::Source(bad.to_string()))?;
        let parts =
            stream.spec.source.as_ref().map(|source| source.kafka.columns.clone()).unwrap_or_default();
        let labelled =
            columns::label(&parts).and_then(|names| envelope.clone().with_label(PREFIX_LABEL, &names));
        let gatherer = Gatherer {
            envelope: labelled.unwrap_or(envelope),
            parts,
            prefix: Vec::new(),
            revision: stream.revision,
            framing: match &stream.spec.format {
                Format::Json => Framing::Unwanted,
                Format::Avro(Avro { registry: Some(_), .. }) | Format::Protobuf(_) => Framing::Wanted,
                _ => Framing::Unknown,
            },
            now_ms: now_ms(),
            at: Position { clock_ms: if is_future(at.clock_ms) { now_ms() } else { at.clock_ms }, ..at },
            open: BatchBuilder::default(),
            bytes: 0,
            found: Vec::new(),
        };
        Ok(blocking(move || gatherer.read(&fetched.batches, end)).await)
    }

    /// Returns the gap of records that Kafka deleted unread. Their events cannot be counted, so each offset counts as one.
    async fn expired(&self, at: Position, end: u64) -> Result<Found> {
        let offset = self.edge(Edge::Start).await?.min(end);
        if offset <= at.offset {
            let topic = &self.0.place.topic;
            return Err(Error::Source(format!(
                "topic {topic} ends before the offset that Lancer has already read; if the topic was recreated, delete this stream and apply it again"
            )));
        }
        Ok(Found::Gap { after: Position { offset, events: at.events + (offset - at.offset), ..at } })
    }
}

/// How a stream's format treats the id that a schema registry's serialisers put before a record, or in its header.
#[derive(Clone, Copy)]
enum Framing {
    /// The format reads the id, in front of the record.
    Wanted,
    /// The format needs no schema, as with JSON Schema.
    Unwanted,
    Unknown,
}

impl Framing {
    /// The two parts of a record's event.
    fn apply<'a>(self, record: &'a Record<'_>, value: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        match (self, value) {
            (Self::Wanted, _) => (record.header("__value_schema_id").unwrap_or_default(), value),
            (Self::Unwanted, [0, _, _, _, _, b'{', ..]) => (&[], &value[5..]),
            (Self::Unwanted, [1, ..]) if value.get(17) == Some(&b'{') => (&[], &value[17..]),
            _ => (&[], value),
        }
    }
}

/// Gathers records into batches, each of consecutive offsets that arrived within one second.
struct Gatherer {
    envelope: Envelope,
    parts: BTreeSet<RecordPart>,
    /// What comes before the current record's value.
    prefix: Vec<u8>,
    revision: u32,
    framing: Framing,
    now_ms: i64,
    /// The position after the last record taken.
    at: Position,
    open: BatchBuilder,
    bytes: usize,
    found: Vec<Found>,
}

impl Gatherer {
    fn read(mut self, batches: &[RecordBatch], end: u64) -> Vec<Found> {
        for batch in batches {
            if self.bytes >= READ_BYTES || batch.offsets.start >= end {
                break;
            }
            let read = batch.read(|record| {
                if (self.at.offset..end).contains(&record.offset) {
                    self.take(record);
                }
            });
            let after = batch.offsets.end.min(end);
            if read.is_none() {
                self.lose(batch.offsets.start.max(self.at.offset)..after);
            } else if after > self.at.offset {
                self.seal();
                self.at.offset = after;
                self.found.push(Found::Record { after: self.at, body: Body::Tick });
            }
        }
        self.seal();
        self.found
    }

    fn take(&mut self, record: Record<'_>) {
        let Record { offset, time_ms, value: Some(value), .. } = record else { return };
        let (id, value) = self.framing.apply(&record, value);
        self.prefix.clear();
        columns::write(&self.parts, &record, &mut self.prefix);
        self.prefix.extend_from_slice(id);
        let bytes = self.prefix.len() + value.len();
        if bytes > MAX_BATCH_BYTES {
            return self.lose(offset..offset + 1);
        }
        let clock_ms = time_ms.min(self.now_ms).max(self.at.clock_ms);
        if offset > self.at.offset
            || clock_ms / 1000 > self.at.clock_ms / 1000
            || self.open.bytes() + bytes > BATCH_BYTES
        {
            self.seal();
        }
        self.open.push_after(&self.prefix, value).expect("a batch is sealed before it could overflow");
        self.bytes += bytes + 4;
        self.at = Position { offset: offset + 1, events: self.at.events + 1, clock_ms };
    }

    fn lose(&mut self, offsets: std::ops::Range<u64>) {
        if !offsets.is_empty() {
            self.seal();
            self.at = Position {
                offset: offsets.end,
                events: self.at.events + (offsets.end - offsets.start),
                ..self.at
            };
            self.found.push(Found::Gap { after: self.at });
        }
    }

    fn seal(&mut self) {
        let first = self.at.offset - self.open.events() as u64;
        let body = self
            .open
            .seal(&self.envelope, first, 0)
            .map(|batch| Body::Batch { batch, revision: self.revision });
        self.found.extend(body.map(|body| Found::Record { after: self.at, body }));
    }
}
