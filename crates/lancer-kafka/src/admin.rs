//! Creating, growing, trimming and deleting topics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
    DescribeConfigsRequest,
};

use crate::connection::{BROKER_TIMEOUT_MS, Lane};
use crate::metadata::address_of;
use crate::{Client, Error, Place, Result, check, name, only, text};

impl Client {
    /// Creates a topic unless it exists. False if the cluster has too few brokers for its replicas.
    /// With no partitions and -1 replicas, the cluster chooses both.
    pub async fn create_topic(
        &self,
        topic: &str,
        partitions: u32,
        replicas: i16,
        configs: &[(&str, String)],
    ) -> Result<bool> {
        let config = |(key, value): &(&str, String)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let wanted = CreatableTopic::default()
            .with_name(name(topic))
            .with_num_partitions(if partitions == 0 { -1 } else { partitions as i32 })
            .with_replication_factor(replicas)
            .with_configs(configs.iter().map(config).collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![wanted]).with_timeout_ms(BROKER_TIMEOUT_MS);
        let version = if partitions == 0 { 4 } else { 3 };
        let answer =
            only(self.call(&self.controller().await?, Lane::Write, version, &request).await?.topics)?;
        match ResponseError::try_from_code(answer.error_code) {
            None | Some(ResponseError::TopicAlreadyExists) => Ok(true),
            Some(ResponseError::InvalidReplicationFactor) => Ok(false),
            Some(ResponseError::InvalidTopicException) => Err(Error::BadRecords(format!(
                "cannot create topic {topic}: {}",
                answer.error_message.as_deref().unwrap_or_default()
            ))),
            Some(ResponseError::PolicyViolation | ResponseError::InvalidConfig) => {
                Err(Error::Unsupported(format!(
                    "cannot create topic {topic}: {}",
                    answer.error_message.as_deref().unwrap_or_default()
                )))
            }
            Some(error) if error.is_retriable() => {
                Err(Error::Unavailable(format!("cannot create topic {topic}: {error}")))
            }
            Some(error) => Err(Error::Refused(format!(
                "cannot create topic {topic}: {error}: {}",
                answer.error_message.as_deref().unwrap_or_default()
            ))),
        }
    }

    /// Gives a topic this many partitions, unless it has as many already.
    pub async fn add_partitions(&self, topic: &str, partitions: u32) -> Result<()> {
        let wanted = CreatePartitionsTopic::default()
            .with_name(name(topic))
            .with_count(partitions as i32)
            .with_assignments(None);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![wanted]).with_timeout_ms(BROKER_TIMEOUT_MS);
        let answer = only(self.call(&self.controller().await?, Lane::Write, 1, &request).await?.results)?;
        let is_done = answer.error_code == ResponseError::InvalidPartitions.code();
        if is_done { Ok(()) } else { check(answer.error_code, topic) }
    }

    /// Returns the topic's settings that this client may see.
    pub async fn settings_of(&self, topic: &str) -> Result<std::collections::HashMap<String, String>> {
        const TOPIC: i8 = 2;
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(text(topic))
            .with_configuration_keys(None);
        let (_, answer) =
            self.ask_any(2, &DescribeConfigsRequest::default().with_resources(vec![resource])).await?;
        let answer = only(answer.results)?;
        check(answer.error_code, topic)?;
        Ok(answer
            .configs
            .into_iter()
            .filter_map(|config| Some((config.name.to_string(), config.value?.to_string())))
            .collect())
    }

    /// Deletes a topic, if there is one.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![name(topic)])
            .with_timeout_ms(BROKER_TIMEOUT_MS);
        let answer = only(self.call(&self.controller().await?, Lane::Write, 3, &request).await?.responses)?;
        match check(answer.error_code, topic) {
            Err(Error::NoTopic(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// Deletes a partition's records before an offset.
    pub async fn delete_records(&self, place: &Place, offset: u64) -> Result<()> {
        let partition = DeleteRecordsPartition::default()
            .with_partition_index(place.partition)
            .with_offset(offset as i64);
        let topic =
            DeleteRecordsTopic::default().with_name(name(&place.topic)).with_partitions(vec![partition]);
        let request =
            DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(BROKER_TIMEOUT_MS / 3);
        self.at_leader(place, |leader, _| async move {
            let answer = self.call(&leader, Lane::Control, 1, &request).await?;
            check(only(only(answer.topics)?.partitions)?.error_code, &place.topic)
        })
        .await
    }

    async fn controller(&self) -> Result<String> {
        let metadata = self.metadata(&[]).await?;
        address_of(&metadata, metadata.controller_id.0)
            .ok_or_else(|| Error::Unavailable("the cluster has no controller".into()))
    }
}
