//! Copying a stream's log from a disk into Kafka. Every record keeps its offset and its arrival, so checkpoints and
//! snapshots stay true, and a retry is still recognised.

use lancer_model::Stream;

use super::Kafka;
use crate::partition::Log;
use crate::{Buffer, Depth, Error, Result, Store};

impl Buffer {
    fn kafka(&self) -> Result<&Kafka> {
        match &self.0.store {
            Store::Kafka(kafka) => Ok(kafka),
            Store::Disk(_) => Err(Error::Source("a cluster's buffer must be in Kafka".into())),
        }
    }

    /// Fails if this buffer in Kafka has a topic for a stream.
    pub async fn require_no_topic(&self, stream: &Stream) -> Result<()> {
        let (kafka, topic) = (self.kafka()?, self.kafka()?.topic_of(stream));
        match kafka.client().partitions(&topic).await {
            Err(lancer_kafka::Error::NoTopic(_)) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err(Error::Source(format!(
                "Kafka already has topic {topic}; delete it if an unfinished move has left it, or choose another `prefix`"
            ))),
        }
    }

    /// Creates a stream's topic in this buffer in Kafka, with all that `disk` holds from the stream's `first_offsets` on.
    pub async fn copy_from(&self, disk: &Self, stream: &Stream) -> Result<()> {
        self.kafka()?.create(stream).await?;
        for (from, to) in disk.partitions(stream).await?.iter().zip(self.kafka()?.logs(stream, 0).await?) {
            let Log::Disk(log) = &from.log else {
                return Err(Error::Source("its buffer is not on disk".into()));
            };
            let (mut cursor, end) = (log.cursor(to.0.base), log.end().offset);
            while cursor.offset() < end {
                let found;
                (found, cursor) =
                    lancer_tasks::blocking(move || (cursor.read(end, Depth::Events), cursor)).await;
                to.copy(found?).await?;
            }
        }
        Ok(())
    }

    /// Deletes the topic that [`copy_from`](Self::copy_from) has made.
    pub async fn delete_copy(&self, stream: &Stream) -> Result<()> {
        Ok(self.kafka()?.client().delete_topic(&self.kafka()?.topic_of(stream)).await?)
    }
}
