//! Appending to a partition, reading it, and finding its edges. Only committed records are seen.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::future::join_all;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, ListOffsetsRequest, OffsetForLeaderEpochRequest, ProduceRequest,
};
use tokio::time::Instant;

use crate::connection::{BROKER_TIMEOUT_MS, Lane, MAX_THROTTLE};
use crate::records::Numbering;
use crate::{
    Client, Error, Lineage, Outgoing, Place, RecordBatch, Result, check, name, no_leader, only, records, text,
};

const READ_COMMITTED: i8 = 1;
const ALL_REPLICAS: i16 = -1;
/// Older brokers abandon a read of tiered storage after the fetch's maximum wait. Other fetches set no minimum size, so
/// never wait.
const TIERED_WAIT_MS: i32 = 5000;

/// Where some records have been put.
#[derive(Debug, Clone, Copy)]
pub struct Appended {
    /// The offset after the last record.
    pub end: u64,
    /// The broker's time, if the topic stamps records with that.
    pub time_ms: i64,
}

/// A stretch of a partition.
#[derive(Debug)]
pub struct Fetched {
    /// Its whole batches. The first may start before the offset that was asked for.
    pub batches: Vec<RecordBatch>,
    /// The partition's [`Edge::End`].
    pub end: u64,
    /// Where the end would be if every open transaction finished.
    pub high_watermark: u64,
    /// The log that the records came from. The broker has checked this, as far as its version allows.
    pub lineage: Lineage,
}

/// One end of a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    /// The first offset that is still kept.
    Start,
    /// The offset after the last committed record.
    End,
    /// The first record from this time on, or 0 if there is none.
    Since(i64),
}

impl Client {
    /// Appends keys with values, and returns once every in-sync replica has them. A retry may repeat them.
    pub async fn append(&self, place: &Place, records: &[(&[u8], &[u8])]) -> Result<Appended> {
        let records = records.iter().map(|(key, value)| Outgoing { key: Some(key), value, headers: &[] });
        self.produce(place, &Vec::from_iter(records), None).await
    }

    pub(crate) async fn produce(
        &self,
        place: &Place,
        records: &[Outgoing<'_>],
        transaction: Option<(&str, Numbering)>,
    ) -> Result<Appended> {
        let (id, numbering) = transaction.unzip();
        let partition = PartitionProduceData::default()
            .with_index(place.partition)
            .with_records(Some(records::encode(records, numbering)));
        let topic =
            TopicProduceData::default().with_name(name(&place.topic)).with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_transactional_id(id.map(|id| text(id).into()))
            .with_acks(ALL_REPLICAS)
            .with_timeout_ms(BROKER_TIMEOUT_MS)
            .with_topic_data(vec![topic]);
        self.at_leader(place, |leader, _| async move {
            let answer = self
                .call_with_quota(&leader, Lane::Write, 7, &request, |answer| answer.throttle_time_ms)
                .await?;
            let answer = only(only(answer.responses)?.partition_responses)?;
            check(answer.error_code, &place.topic)?;
            Ok(Appended {
                end: answer.base_offset as u64 + records.len() as u64,
                time_ms: answer.log_append_time_ms,
            })
        })
        .await
    }

    /// About `bytes` from an offset on; more if one batch is larger. It does not wait for records.
    pub async fn fetch(&self, place: &Place, offset: u64, bytes: i32) -> Result<Fetched> {
        self.at_leader(place, |leader, lineage| async move {
            let partition = FetchPartition::default()
                .with_partition(place.partition)
                .with_current_leader_epoch(lineage.leader_epoch)
                .with_fetch_offset(offset as i64)
                .with_partition_max_bytes(bytes);
            let topic = FetchTopic::default()
                .with_topic(name(&place.topic))
                .with_topic_id(uuid::Uuid::from_u128(lineage.topic_id))
                .with_partitions(vec![partition]);
            let request = FetchRequest::default()
                .with_isolation_level(READ_COMMITTED)
                .with_max_wait_ms(TIERED_WAIT_MS)
                .with_min_bytes(0)
                .with_max_bytes(bytes)
                .with_topics(vec![topic]);
            // From version 13 a topic is named by its id, so a fetch from a recreated topic fails.
            let answer = self
                .fetch_within_quota(&leader, if lineage.topic_id == 0 { 10 } else { 13 }, &request)
                .await?;
            check(answer.error_code, &place.topic)?;
            let answer = only(only(answer.responses)?.partitions)?;
            check(answer.error_code, &place.topic)?;
            let bytes: Bytes = answer.records.unwrap_or_default();
            self.0.fetched_bytes.fetch_add(bytes.len() as u64, Relaxed);
            let aborted = answer
                .aborted_transactions
                .iter()
                .flatten()
                .map(|aborted| (aborted.producer_id.0, aborted.first_offset));
            Ok(Fetched {
                batches: records::split(bytes, aborted.collect())?,
                end: answer.last_stable_offset.max(0) as u64,
                high_watermark: answer.high_watermark.max(0) as u64,
                lineage,
            })
        })
        .await
    }

    /// A fetch that would pass the quota is answered with no topics at all, and a time after which to ask again.
    async fn fetch_within_quota(
        &self,
        leader: &str,
        version: i16,
        request: &FetchRequest,
    ) -> Result<FetchResponse> {
        let deadline = Instant::now() + MAX_THROTTLE;
        while Instant::now() < deadline {
            let answer = self
                .call_with_quota(leader, Lane::Read, version, request, |answer| answer.throttle_time_ms)
                .await?;
            if answer.throttle_time_ms <= 0 || !answer.responses.is_empty() {
                return Ok(answer);
            }
        }
        Err(Error::Unavailable("this client stays over its quota; raise its consumer_byte_rate".into()))
    }

    /// The offset after the last record that a partition has from this leader epoch or an earlier one.
    /// `None` if the broker cannot tell.
    pub async fn end_of_epoch(&self, place: &Place, epoch: i32) -> Result<Option<u64>> {
        let partition =
            OffsetForLeaderPartition::default().with_partition(place.partition).with_leader_epoch(epoch);
        let topic =
            OffsetForLeaderTopic::default().with_topic(name(&place.topic)).with_partitions(vec![partition]);
        let request =
            OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        self.at_leader(place, |leader, _| async move {
            let answer = match self.call(&leader, Lane::Control, 3, &request).await {
                Err(Error::Unsupported(_)) => return Ok(None),
                answer => only(only(answer?.topics)?.partitions)?,
            };
            match check(answer.error_code, &place.topic) {
                // Before Kafka 2.3, only brokers may ask.
                Err(Error::Refused(_)) => Ok(None),
                checked => checked.map(|()| answer.end_offset.try_into().ok()),
            }
        })
        .await
    }

    /// One edge of one partition.
    pub async fn edge(&self, place: &Place, edge: Edge) -> Result<u64> {
        self.at_leader(place, |leader, _| async move {
            self.edges_at(&leader, &[place], edge)
                .await?
                .remove(place)
                .unwrap_or_else(|| Err(no_leader(place)))
        })
        .await
    }

    /// Gives `each` the ends of those partitions that can be reached, with one call to each broker.
    pub async fn ends(&self, places: &[Place], each: impl Fn(&Place, u64)) {
        let unknown = places.iter().filter(|place| self.known_leader(place).is_none());
        let topics = Vec::from_iter(unknown.map(|place| &*place.topic).collect::<BTreeSet<_>>());
        if !topics.is_empty() {
            _ = self.metadata(&topics).await;
        }
        let mut by_leader = HashMap::<_, Vec<_>>::new();
        for place in places {
            self.known_leader(place)
                .into_iter()
                .for_each(|(leader, _)| by_leader.entry(leader).or_default().push(place));
        }
        let each = &each;
        let ask = |(leader, places): (String, Vec<Place>)| async move {
            let mut ends =
                self.edges_at(&leader, &Vec::from_iter(&places), Edge::End).await.unwrap_or_default();
            let mut failed = Vec::new();
            for place in &places {
                match ends.remove(place) {
                    Some(Ok(end)) => each(place, end),
                    _ => failed.push(place),
                }
            }
            self.forget_leaders(failed);
        };
        let groups: Vec<_> = by_leader
            .into_iter()
            .map(|(leader, places)| (leader, places.into_iter().cloned().collect()))
            .collect();
        join_all(groups.into_iter().map(ask)).await;
    }

    async fn edges_at(
        &self,
        leader: &str,
        places: &[&Place],
        edge: Edge,
    ) -> Result<HashMap<Place, Result<u64>>> {
        let mut by_topic = BTreeMap::<_, BTreeSet<_>>::new();
        for place in places {
            by_topic.entry(place.topic.clone()).or_default().insert(place.partition);
        }
        let timestamp = match edge {
            Edge::Start => -2,
            Edge::End => -1,
            Edge::Since(ms) => ms.max(0),
        };
        let partition = |index: &i32| {
            ListOffsetsPartition::default().with_partition_index(*index).with_timestamp(timestamp)
        };
        let topics = by_topic.iter().map(|(topic, partitions)| {
            ListOffsetsTopic::default()
                .with_name(name(topic))
                .with_partitions(partitions.iter().map(partition).collect())
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(READ_COMMITTED)
            .with_topics(topics.collect());
        let mut edges = HashMap::new();
        // From version 5, a new leader reports no end offset until it is sure not to be behind the old leader's.
        for topic in self.call(leader, Lane::Control, 5, &request).await?.topics {
            for answer in topic.partitions {
                let place = Place { topic: topic.name.as_str().into(), partition: answer.partition_index };
                edges.insert(
                    place,
                    check(answer.error_code, &topic.name).map(|()| answer.offset.max(0) as u64),
                );
            }
        }
        Ok(edges)
    }
}
