//! Partitions in Kafka: a topic of our own for each stream, or somebody else's as a stream's [`source`].
//!
//! Kafka knows a record's offset and time. How many events and bytes come before it is counted by
//! readers and kept in their snapshots, which are also the places where a log can be trimmed.

mod columns;
mod lineage;
mod link;
mod log;
mod moving;
mod own;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lancer_catalog::{Catalog, Position};
use lancer_kafka::{Client, Edge, Settings, retrying};
use lancer_model::Stream;
use link::Link;
pub(crate) use log::Log;
pub(crate) use source::Sources;

use crate::orphans::{Extent, first_arrival};
use crate::{Error, Result};

/// How long a call is repeated while a partition changes its leader.
const PATIENCE: Duration = Duration::from_secs(30);
/// The configurations to try for a new topic, in order: how many of [`TOPIC_SETTINGS`], and the size of a message. The first
/// size has room for any batch. Managed services allow 8 MiB or less, and some only the first few settings.
const TOPIC_OFFERS: [(usize, Option<usize>); 5] = [
    (ALL_SETTINGS, Some(40 << 20)),
    (ALL_SETTINGS, Some(8 << 20)),
    (ALL_SETTINGS, None),
    (4, Some(8 << 20)),
    (4, None),
];
const ALL_SETTINGS: usize = TOPIC_SETTINGS.len();
const TOPIC_SETTINGS: [(&str, &str); 7] = [
    // Kafka must not delete a dead sink's backlog. Lancer trims the topic itself.
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("cleanup.policy", "delete"),
    ("message.timestamp.type", "LogAppendTime"),
    ("segment.bytes", "134217728"),
    ("compression.type", "producer"),
    ("unclean.leader.election.enable", "false"),
];

/// The Kafka cluster that is the buffer.
#[derive(Debug)]
pub struct Kafka {
    link: Arc<Link>,
    pub(crate) prefix: String,
    /// The numbers of replicas to try for a new topic.
    replicas: Vec<i16>,
}

impl Kafka {
    /// Reads a `kafka://` URL. Beside Kafka's properties, it may have `prefix` and `replicas`.
    pub fn new(url: &str) -> std::result::Result<Self, String> {
        let (brokers, mut properties): (_, BTreeMap<_, _>) = Settings::split_url(url)?;
        let prefix = properties.remove("prefix").unwrap_or_else(|| "lancer".into());
        if prefix.len() > 64 || lancer_wire::check_name(&prefix).is_err() {
            return Err("`prefix` must be up to 64 letters, digits, '_', '-' and '.'".into());
        }
        let replicas = match properties.remove("replicas").map(|count| count.parse()) {
            None => vec![3, 2, 1],
            Some(Ok(count @ 1..)) => vec![count],
            Some(_) => return Err("`replicas` must be a number, 1 or more".into()),
        };
        Ok(Self { link: Link::new(Settings::new(&brokers, &properties)?), prefix, replicas })
    }

    pub(crate) fn client(&self) -> &Client {
        &self.link.client
    }

    pub(crate) fn topic_of(&self, stream: &Stream) -> String {
        format!("{}.{}.{}", self.prefix, stream.name(), stream.id)
    }

    /// A stream's logs from the partition `first` on. Its topic is created, or given more partitions, if need be.
    pub(crate) async fn open(&self, catalog: &Catalog, stream: &Stream, first: u32) -> Result<Vec<Log>> {
        if !self.widen(stream).await? {
            self.require_unread(catalog, stream).await?;
            self.create(stream).await?;
            // Another node may have created it for an earlier spec.
            self.widen(stream).await?;
        }
        let logs = self.logs(stream, first).await?;
        Log::recall(&logs, catalog, stream).await.map(|()| logs)
    }

    async fn logs(&self, stream: &Stream, first: u32) -> Result<Vec<Log>> {
        let first_offsets = stream.moved_from.as_ref().map_or(&[][..], |home| &home.first_offsets);
        let logs = self.link.logs(&self.topic_of(stream), first..stream.partitions(), first_offsets, None);
        let limit = logs[0].ask_limit().await?;
        logs.iter().for_each(|log| log.set_limit(limit));
        Ok(logs)
    }

    /// Adds any partitions that a stream's topic lacks. False if there is no topic yet.
    pub(crate) async fn widen(&self, stream: &Stream) -> Result<bool> {
        let (topic, wanted) = (self.topic_of(stream), stream.partitions());
        match self.client().partitions(&topic).await {
            Err(lancer_kafka::Error::NoTopic(_)) => Ok(false),
            Ok(count) if count < wanted => {
                Ok(retrying(PATIENCE, || self.client().add_partitions(&topic, wanted))
                    .await
                    .map(|()| true)?)
            }
            found => Ok(found.map(|_| true)?),
        }
    }

    /// Returns the extent of each partition of a stream's topic.
    pub(crate) async fn extents(&self, stream: &Stream) -> Result<Vec<Extent>> {
        let (topic, mut extents) = (self.topic_of(stream), Vec::new());
        for log in self.link.logs(&topic, 0..self.client().partitions(&topic).await?, &[], None) {
            let (start, end) = (
                Position { offset: log.edge(Edge::Start).await?, ..Position::default() },
                log.edge(Edge::End).await?,
            );
            let first_ms =
                if start.offset < end { first_arrival(&log.read_own(start, end).await?) } else { None };
            extents.push((Position { clock_ms: first_ms.unwrap_or(0), ..start }, first_ms, end));
        }
        Ok(extents)
    }

    /// Creates a topic with the first configuration that the cluster allows. False if it has too few brokers.
    async fn create_with(&self, topic: &str, partitions: u32, replicas: i16) -> Result<bool> {
        let mut outcome = Ok(false);
        for (count, max_bytes) in TOPIC_OFFERS {
            let mut settings =
                Vec::from_iter(TOPIC_SETTINGS[..count].iter().map(|(key, value)| (*key, value.to_string())));
            settings.extend(max_bytes.map(|bytes| ("max.message.bytes", bytes.to_string())));
            settings.extend(
                (count == ALL_SETTINGS).then(|| ("min.insync.replicas", replicas.min(2).to_string())),
            );
            outcome = self.client().create_topic(topic, partitions, replicas, &settings).await;
            match &outcome {
                Err(lancer_kafka::Error::Unsupported(_)) => continue,
                Ok(true) if count < ALL_SETTINGS => tracing::warn!(
                    "Kafka does not let Lancer set min.insync.replicas or unclean.leader.election.enable, so topic {topic} uses the cluster's defaults"
                ),
                _ => {}
            }
            break;
        }
        Ok(outcome?)
    }

    /// Fails if a stream has been deleted, or if the catalog shows that its topic has had records.
    async fn require_unread(&self, catalog: &Catalog, stream: &Stream) -> Result<()> {
        catalog.sync().await?;
        catalog.refresh(stream).map_err(|_| Error::Closed)?;
        for index in 0..stream.partitions() {
            // A new topic would reuse the stream's offsets. Most likely, this broker just does not know the topic yet.
            if catalog.extent(stream.id, index).await?.1.offset > 0 {
                return Err(lancer_kafka::Error::NoTopic(self.topic_of(stream)).into());
            }
        }
        Ok(())
    }

    async fn create(&self, stream: &Stream) -> Result<()> {
        let topic = &self.topic_of(stream);
        for replicas in self.replicas.iter().copied() {
            if self.create_with(topic, stream.partitions(), replicas).await? {
                if replicas < self.replicas[0] {
                    tracing::warn!(
                        "Kafka has too few brokers, so topic {topic} has only {replicas} of {} replicas; set `replicas` in --buffer to require a number of replicas",
                        self.replicas[0]
                    );
                }
                return Ok(retrying(PATIENCE, || self.client().partitions(topic)).await.map(drop)?);
            }
        }
        Err(lancer_kafka::Error::Refused(format!(
            "the cluster has too few brokers for the replicas of topic {topic}"
        ))
        .into())
    }
}
