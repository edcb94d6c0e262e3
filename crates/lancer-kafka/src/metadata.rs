//! Learning which broker leads each partition. Any one broker's view may be stale.

use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;

use crate::connection::Lane;
use crate::{Client, Error, Place, Result, address, check, lock, name, no_leader};

/// The first Metadata version with topic ids.
const VERSION: i16 = 10;
/// How many brokers are asked before an answer that looks stale is believed.
const OPINIONS: usize = 3;

/// Distinguishes a partition's log from a log that has replaced it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lineage {
    /// Its topic's id, or 0 before Kafka 2.8.
    pub topic_id: u128,
    /// Rises with each new leader. -1 if the broker does not say.
    pub leader_epoch: i32,
}

#[derive(Debug, Clone)]
pub(crate) struct Leader {
    /// `None` after a failure, until the leader is looked up again.
    address: Option<String>,
    lineage: Lineage,
}

impl Client {
    /// Fails if no broker answers.
    pub async fn ping(&self) -> Result<()> {
        self.metadata(&[]).await.map(drop)
    }

    /// Returns the cluster's unique id.
    pub async fn cluster_id(&self) -> Result<String> {
        Ok(self.metadata(&[]).await?.cluster_id.map(|id| id.to_string()).unwrap_or_default())
    }

    /// How many partitions a topic has.
    pub async fn partitions(&self, topic: &str) -> Result<u32> {
        let metadata = self.metadata(&[topic]).await?;
        let found = metadata.topics.first().ok_or_else(|| Error::NoTopic(topic.into()))?;
        check(found.error_code, topic).map(|()| found.partitions.len() as u32)
    }

    /// The names of all its topics.
    pub async fn topics(&self) -> Result<Vec<String>> {
        let (_, metadata) = self.ask_any(VERSION, &MetadataRequest::default().with_topics(None)).await?;
        Ok(metadata.topics.iter().filter_map(|topic| Some(topic.name.as_ref()?.to_string())).collect())
    }

    /// Asks about some topics, and remembers their leaders.
    pub(crate) async fn metadata(&self, topics: &[&str]) -> Result<MetadataResponse> {
        let named = topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(name(topic))));
        let request = MetadataRequest::default()
            .with_topics(Some(named.collect()))
            .with_allow_auto_topic_creation(false);
        let mut asked = Vec::new();
        loop {
            let (broker, metadata) = self.ask_any(VERSION, &request).await?;
            let is_last = asked.contains(&broker) || asked.len() + 1 >= OPINIONS.min(metadata.brokers.len());
            self.learn_brokers(&broker, &metadata);
            if is_last || !self.looks_stale(&metadata) {
                self.learn_leaders(&metadata);
                return Ok(metadata);
            }
            self.distrust_first_broker();
            asked.push(broker);
        }
    }

    /// Asks each broker in turn, and returns the first that answers with its answer.
    pub(crate) async fn ask_any<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> Result<(String, R::Response)> {
        let brokers = lock(&self.0.brokers).clone();
        let mut failure = Error::Unavailable("no broker is known".into());
        for broker in brokers {
            match self.call(&broker, Lane::Control, version, request).await {
                Err(error @ Error::Unavailable(_)) => failure = error,
                outcome => return outcome.map(|answer| (broker, answer)),
            }
        }
        Err(failure)
    }

    /// Whether metadata lacks a topic or a leader, or has an older leader than the known one.
    fn looks_stale(&self, metadata: &MetadataResponse) -> bool {
        let known = lock(&self.0.leaders);
        let is_behind = |(place, Leader { address, lineage })| {
            let is_newer = |known: &Leader| {
                known.lineage.topic_id == lineage.topic_id
                    && known.lineage.leader_epoch > lineage.leader_epoch
            };
            address.is_none() || known.get(&place).is_some_and(is_newer)
        };
        metadata.topics.iter().any(|topic| topic.error_code != 0) || leaders_in(metadata).any(is_behind)
    }

    /// Updates the broker list. The order is kept, so that a distrusted broker stays behind the others.
    fn learn_brokers(&self, answering: &str, metadata: &MetadataResponse) {
        let listed = metadata.brokers.iter().map(|broker| address(&broker.host, broker.port));
        let current: Vec<_> = listed.chain(self.0.settings.brokers.iter().cloned()).collect();
        let mut brokers = lock(&self.0.brokers);
        let at = brokers.iter().position(|broker| broker == answering).unwrap_or(0);
        brokers.rotate_left(at);
        brokers.retain(|broker| broker == answering || current.contains(broker));
        for broker in current {
            if !brokers.contains(&broker) {
                brokers.push(broker);
            }
        }
    }

    fn learn_leaders(&self, metadata: &MetadataResponse) {
        lock(&self.0.leaders).extend(leaders_in(metadata));
    }

    fn distrust_first_broker(&self) {
        lock(&self.0.brokers).rotate_left(1);
    }

    pub(crate) fn known_leader(&self, place: &Place) -> Option<(String, Lineage)> {
        lock(&self.0.leaders).get(place).and_then(|leader| Some((leader.address.clone()?, leader.lineage)))
    }

    /// Forgets some partitions' leaders, so that they are looked up again from a different broker.
    pub(crate) fn forget_leaders<'a>(&self, places: impl IntoIterator<Item = &'a Place>) {
        let mut leaders = lock(&self.0.leaders);
        let forgotten = places.into_iter().filter_map(|place| leaders.get_mut(place)?.address.take()).count();
        drop(leaders);
        if forgotten > 0 {
            self.distrust_first_broker();
        }
    }

    /// Makes a call to a partition's leader. After any failure, the leader is looked up again.
    pub(crate) async fn at_leader<T, F: Future<Output = Result<T>>>(
        &self,
        place: &Place,
        call: impl FnOnce(String, Lineage) -> F,
    ) -> Result<T> {
        if self.known_leader(place).is_none() {
            self.partitions(&place.topic).await?;
        }
        let (leader, lineage) = self.known_leader(place).ok_or_else(|| no_leader(place))?;
        call(leader, lineage).await.inspect_err(|_| self.forget_leaders([place]))
    }
}

fn leaders_in(metadata: &MetadataResponse) -> impl Iterator<Item = (Place, Leader)> {
    metadata.topics.iter().flat_map(move |topic| {
        let name: Arc<str> = topic.name.as_ref().map_or("", |name| name.as_str()).into();
        topic.partitions.iter().map(move |partition| {
            let lineage =
                Lineage { topic_id: topic.topic_id.as_u128(), leader_epoch: partition.leader_epoch };
            let leader = Leader { address: address_of(metadata, partition.leader_id.0), lineage };
            (Place { topic: name.clone(), partition: partition.partition_index }, leader)
        })
    })
}

pub(crate) fn address_of(metadata: &MetadataResponse, id: i32) -> Option<String> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id.0 == id)?;
    Some(address(&broker.host, broker.port))
}
