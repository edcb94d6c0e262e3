//! Kafka: one plain JSON record for each event, in transactions. Readers must ask for `read_committed`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use lancer_decode::Rows;
use lancer_kafka::{Client, Edge, Outgoing, Place, Producer, Settings, partition_of, retrying};
use lancer_model::CHANNEL_COLUMN;
use tokio::time::Instant;

use super::halving::Halving;
use super::naming::{Naming, TOPIC};
use super::{Encoded, Parcel, Record, STEP_TIMEOUT, Sender, Target};
use crate::cells::{self, Column};
use crate::identity::{self, Identity, Visitor};
use crate::sink::Refusal;
use crate::{Error, Result, all_resolved, resolved};

/// Under the limit that brokers have by default.
const BATCH_BYTES: usize = 900 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
/// A transaction is open for two steps, the sending and the commit, and while its intent is noted between them.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(2 * STEP_TIMEOUT.as_secs() + 60);
/// How long a topic's partition count is cached.
const METADATA_AGE: Duration = Duration::from_secs(60);

/// A topic's count of partitions, or why it cannot exist.
type Named = std::result::Result<u32, String>;

pub(super) struct Kafka {
    sender: Sender,
    naming: Naming,
    client: Option<Client>,
    producer: Option<Producer>,
    partitions: (Instant, HashMap<String, Named>),
    /// Records with no key go to each partition in turn, a batch at a time.
    turn: usize,
}

fn failed(error: lancer_kafka::Error) -> Error {
    match error {
        lancer_kafka::Error::Refused(_)
        | lancer_kafka::Error::Unsupported(_)
        | lancer_kafka::Error::BadRecords(_) => Error::Stopped(error.to_string()),
        _ => Error::Sink(error.to_string()),
    }
}

impl Kafka {
    pub(super) fn new(sender: Sender) -> Self {
        let naming = Naming::new(&sender, sender.spec.topic.as_ref(), &TOPIC);
        Self {
            sender,
            naming,
            client: None,
            producer: None,
            partitions: (Instant::now(), HashMap::new()),
            turn: 0,
        }
    }

    fn client(&mut self) -> Result<Client> {
        let spec = &self.sender.spec;
        let settings = || {
            let (brokers, mut properties) = match &spec.url {
                Some(url) if url.starts_with("kafka://") => Settings::split_url(url)?,
                Some(url) => (url.clone(), Settings::split_url(&resolved(url)?)?.1),
                None => (spec.brokers.join(","), BTreeMap::new()),
            };
            properties.extend(spec.properties.clone());
            let addresses = resolved(&brokers)?;
            let addresses = Settings::split_url(&addresses).map_or(addresses, |(brokers, _)| brokers);
            Ok::<_, String>(Settings::new(&addresses, &all_resolved(&properties)?)?.known_as(&brokers))
        };
        Ok(match &mut self.client {
            Some(client) => client.clone(),
            slot => slot
                .insert(Client::new(
                    settings().map_err(|problem| Error::Stopped(format!("cannot use Kafka: {problem}")))?,
                ))
                .clone(),
        })
    }

    /// Returns a topic's partition count, creating a missing topic with the cluster's defaults. The inner error says why a
    /// topic name that an event chose cannot exist.
    async fn partitions(&mut self, topic: &str) -> Result<Named> {
        if self.partitions.0.elapsed() > METADATA_AGE {
            self.partitions = (Instant::now(), HashMap::new());
        }
        if let Some(count) = self.partitions.1.get(topic) {
            return Ok(count.clone());
        }
        let client = self.client()?;
        if let Err(lancer_kafka::Error::NoTopic(_)) = client.partitions(topic).await {
            match client.create_topic(topic, 0, -1, &[]).await {
                Err(error @ lancer_kafka::Error::BadRecords(_)) if !self.naming.prefix().1 => {
                    return Ok(self
                        .partitions
                        .1
                        .entry(topic.to_owned())
                        .or_insert(Err(error.to_string()))
                        .clone());
                }
                Ok(false) => {
                    return Err(Error::Sink(format!(
                        "cannot create topic {topic}: Kafka has fewer brokers than its default.replication.factor"
                    )));
                }
                created => created.map_err(failed)?,
            };
        }
        let count = retrying(PATIENCE, || client.partitions(topic)).await.map_err(failed)?;
        self.partitions.1.insert(topic.to_owned(), Ok(count));
        Ok(Ok(count))
    }

    async fn scan_in(&mut self, place: &Place, since_ms: i64, each: Visitor<'_>) -> lancer_kafka::Result<()> {
        let (client, deadline) =
            (self.client.clone().expect("it has listed the topics"), Instant::now() + PATIENCE);
        // A record is stamped when it is sent, which is after its arrival unless a clock is wrong by over an hour.
        let first = client.edge(place, Edge::Since((since_ms - 3_600_000).max(0))).await?;
        let (mut offset, mut end) = (first.max(client.edge(place, Edge::Start).await?), None);
        loop {
            let fetched = client.fetch(place, offset, 4 << 20).await?;
            for batch in &fetched.batches {
                batch.read(|record| {
                    let header = |name| str::from_utf8(record.header(name)?).ok();
                    let is_own =
                        record.offset >= offset && header(CHANNEL_COLUMN) == Some(&self.sender.channel);
                    if let Some(ms) = header("_received")
                        .and_then(|ms| ms.parse().ok())
                        .filter(|ms| is_own && *ms >= since_ms)
                    {
                        each((ms, identity::parse(header("_producer"), header("_seq"))));
                    }
                });
                offset = batch.offsets.end;
            }
            // A transaction becomes readable only a moment after its commit.
            if offset >= *end.get_or_insert(fetched.high_watermark)
                || (fetched.batches.is_empty() && Instant::now() > deadline)
            {
                return Ok(());
            } else if fetched.batches.is_empty() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

#[async_trait]
impl Target for Kafka {
    fn encode(&mut self, rows: &Rows, mut columns: Vec<Column<'_>>, each: &mut dyn FnMut(usize, Encoded)) {
        columns.sort_by_key(Column::is_provenance);
        let own = &columns[..columns.partition_point(|column| !column.is_provenance())];
        let key = self.sender.spec.key.as_ref().and_then(|path| cells::find(&columns, path));
        let mut topic = self.naming.of(rows, &columns);
        for row in 0..rows.batch.num_rows() {
            let mut body = Vec::with_capacity(256);
            cells::write_object(own, row, &mut body);
            each(
                row,
                topic(row).map(|topic| (topic, key.and_then(|key| key.text(row)).map(String::from), body)),
            );
        }
    }

    async fn probe(&mut self) -> Result<()> {
        self.client()?.ping().await.map_err(failed)
    }

    async fn fence(&mut self, _: i64) -> Result<Option<i64>> {
        self.probe().await?;
        let name = format!("lancer-{}-{}", self.sender.channel.replace('/', "-"), self.sender.partition);
        let (producer, mark) =
            Producer::start(self.client()?, name, TRANSACTION_TIMEOUT).await.map_err(failed)?;
        self.producer = Some(producer);
        Ok(mark)
    }

    async fn send(&mut self, parcels: &[Parcel]) -> Result<Vec<Refusal>> {
        let (mut by_place, mut refusals) = (BTreeMap::<_, Vec<&Record>>::new(), Vec::new());
        self.turn += 1;
        let records: Vec<_> = parcels.iter().flat_map(|parcel| &parcel.records).collect();
        for (at, record) in records.into_iter().enumerate() {
            let count = match self.partitions(&record.place).await? {
                Ok(count) => count,
                Err(reason) => {
                    refusals.push((record.identity, reason));
                    continue;
                }
            };
            let index = record
                .key
                .as_ref()
                .map_or((self.turn + at / 2000) as u32 % count, |key| partition_of(key.as_bytes(), count));
            by_place.entry((record.place.as_str(), index)).or_default().push(record);
        }
        let producer = self.producer.as_mut().expect("it is fenced before any row");
        for ((topic, index), records) in by_place {
            let (place, mut parts) =
                (Place { topic: topic.into(), partition: index as i32 }, Halving::new(&records, BATCH_BYTES));
            while let Some(part) = parts.next_part() {
                let spell = |Identity { received_ms, producer, seq }| {
                    [received_ms.to_string(), format!("{producer:032x}"), seq.to_string()]
                };
                let identities: Vec<_> = part.iter().map(|record| spell(record.identity)).collect();
                let channel = (CHANNEL_COLUMN, self.sender.channel.as_bytes());
                let headers = Vec::from_iter(identities.iter().map(|[ms, producer, seq]| {
                    [
                        channel,
                        ("_received", ms.as_bytes()),
                        ("_producer", producer.as_bytes()),
                        ("_seq", seq.as_bytes()),
                    ]
                }));
                let outgoing = part.iter().zip(&headers).map(|(record, headers)| Outgoing {
                    key: record.key.as_ref().map(String::as_bytes),
                    value: &record.body,
                    headers,
                });
                let outgoing: Vec<_> = outgoing.collect();
                match producer.send(&place, &outgoing).await {
                    Err(error @ lancer_kafka::Error::BadRecords(_)) => parts.refuse(part, error.to_string()),
                    sent => sent.map_err(failed)?,
                }
            }
            refusals.extend(parts.refusals);
        }
        Ok(refusals)
    }

    fn has_transactions(&self) -> bool {
        true
    }

    async fn commit(&mut self, mark: i64, _: u64) -> Result<()> {
        self.producer.as_mut().expect("it is fenced before any row").commit(mark).await.map_err(failed)
    }

    async fn scan(&mut self, since_ms: i64, each: Visitor<'_>) -> Result<()> {
        let client = self.client()?;
        let mut topics = client.topics().await.map_err(failed)?;
        let (prefix, is_whole) = self.naming.prefix();
        topics.retain(|topic| if is_whole { topic == prefix } else { topic.starts_with(prefix) });
        for topic in topics {
            for partition in 0..client.partitions(&topic).await.map_err(failed)? as i32 {
                self.scan_in(&Place { topic: topic.as_str().into(), partition }, since_ms, each)
                    .await
                    .map_err(failed)?;
            }
        }
        Ok(())
    }
}
