//! A transactional producer. Each transaction also stores a number, as an offset of a group of the same name.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest,
    InitProducerIdRequest, OffsetFetchRequest, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request;

use crate::connection::Lane;
use crate::{Client, Error, Outgoing, Place, Result, address, name, retrying, text};

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
enum Coordinator {
    OfGroup = 0,
    OfTransaction = 1,
}

/// After any failure but [`Error::BadRecords`], start a new producer, which settles any transaction that this one left open.
#[derive(Debug)]
pub struct Producer {
    client: Client,
    name: String,
    id: i64,
    epoch: i16,
    sequences: HashMap<Place, i32>,
    /// The partitions of the open transaction.
    joined: HashSet<Place>,
}

impl Producer {
    /// Fences every earlier producer of this name. Returns the number that was last committed under it.
    ///
    /// Kafka aborts a transaction that has been open for `timeout`. Until then, or until the next producer of its name
    /// starts, a dead producer's open transaction holds up its topics' readers.
    pub async fn start(client: Client, name: String, timeout: Duration) -> Result<(Self, Option<i64>)> {
        let mut producer =
            Self { client, name, id: -1, epoch: -1, sequences: HashMap::new(), joined: HashSet::new() };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&producer.name).into()))
            .with_transaction_timeout_ms(timeout.as_millis() as i32);
        let given =
            producer.ask(Coordinator::OfTransaction, 1, &request, |answer| vec![answer.error_code]).await?;
        (producer.id, producer.epoch) = (given.producer_id.0, given.producer_epoch);

        let request = OffsetFetchRequest::default()
            .with_group_id(text(&producer.name).into())
            .with_topics(None)
            .with_require_stable(true);
        let stored = producer.ask(Coordinator::OfGroup, 7, &request, |answer| {
            let partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
            partitions.map(|partition| partition.error_code).chain([answer.error_code]).collect()
        });
        let stored = stored.await?.topics.into_iter().flat_map(|topic| topic.partitions);
        Ok((producer, stored.map(|partition| partition.committed_offset).filter(|number| *number >= 0).max()))
    }

    /// Adds records to the open transaction, or opens one.
    pub async fn send(&mut self, place: &Place, records: &[Outgoing<'_>]) -> Result<()> {
        if !self.joined.contains(place) {
            let topic = AddPartitionsToTxnTopic::default()
                .with_name(name(&place.topic))
                .with_partitions(vec![place.partition]);
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text(&self.name).into())
                .with_v3_and_below_producer_id(self.id.into())
                .with_v3_and_below_producer_epoch(self.epoch)
                .with_v3_and_below_topics(vec![topic]);
            let joined = self.ask(Coordinator::OfTransaction, 1, &request, |answer| {
                let partitions =
                    answer.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
                partitions.map(|partition| partition.partition_error_code).collect()
            });
            joined.await?;
            self.joined.insert(place.clone());
        }
        // The broker drops a repeat by its sequence.
        let sequence = self.sequences.get(place).copied().unwrap_or(0);
        let transaction = Some((self.name.as_str(), (self.id, self.epoch, sequence)));
        retrying(PATIENCE, || self.client.produce(place, records, transaction)).await?;
        self.sequences.insert(place.clone(), sequence.wrapping_add(records.len() as i32) & i32::MAX);
        Ok(())
    }

    /// Commits the open transaction with a number, which must be greater than the last.
    pub async fn commit(&mut self, number: i64) -> Result<()> {
        let Some(place) = self.joined.iter().next() else { return Ok(()) };
        let (own, id) = (text(&self.name), self.id.into());
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(own.clone().into())
            .with_group_id(own.clone().into())
            .with_producer_id(id)
            .with_producer_epoch(self.epoch);
        self.ask(Coordinator::OfTransaction, 1, &request, |answer| vec![answer.error_code]).await?;

        let offset = TxnOffsetCommitRequestPartition::default().with_committed_offset(number);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(name(&place.topic))
            .with_partitions(vec![offset]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(own.clone().into())
            .with_group_id(own.clone().into())
            .with_producer_id(id)
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        let stored = self.ask(Coordinator::OfGroup, 2, &request, |answer| {
            answer
                .topics
                .iter()
                .flat_map(|topic| &topic.partitions)
                .map(|partition| partition.error_code)
                .collect()
        });
        stored.await?;

        let request = EndTxnRequest::default()
            .with_transactional_id(own.into())
            .with_producer_id(id)
            .with_producer_epoch(self.epoch)
            .with_committed(true);
        self.ask(Coordinator::OfTransaction, 1, &request, |answer| vec![answer.error_code]).await?;
        self.joined.clear();
        Ok(())
    }

    /// Asks a coordinator, for as long as it is moving or busy. `codes` finds the errors in its answer.
    async fn ask<R: Request>(
        &self,
        coordinator: Coordinator,
        version: i16,
        request: &R,
        codes: fn(&R::Response) -> Vec<i16>,
    ) -> Result<R::Response> {
        let find =
            &FindCoordinatorRequest::default().with_key(text(&self.name)).with_key_type(coordinator as i8);
        retrying(PATIENCE, || async move {
            let (_, found) = self.client.ask_any(2, find).await?;
            self.check(found.error_code)?;
            let answer =
                self.client.call(&address(&found.host, found.port), Lane::Write, version, request).await?;
            codes(&answer).into_iter().try_for_each(|code| self.check(code)).map(|()| answer)
        })
        .await
    }

    fn check(&self, code: i16) -> Result<()> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        let hint = match error {
            // Kafka stores an offset only for a client with Read permission on the topic.
            ResponseError::TopicAuthorizationFailed => {
                "; Lancer needs Read permission on the sink's topics, as well as Write"
            }
            ResponseError::InvalidTransactionTimeout => {
                "; raise the brokers' transaction.max.timeout.ms to its default of 15 minutes"
            }
            _ => "",
        };
        let message = format!("{error} for the transactions of {}{hint}", self.name);
        let may_pass = error.is_retriable() || error == ResponseError::ConcurrentTransactions;
        Err(if may_pass { Error::Unavailable(message) } else { Error::Refused(message) })
    }
}

/// The partition that Java's producers choose for a key, by MurmurHash2.
pub fn partition_of(key: &[u8], partitions: u32) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    ((hash ^ (hash >> 15)) & 0x7fff_ffff) % partitions
}
