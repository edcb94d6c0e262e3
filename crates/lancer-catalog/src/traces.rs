//! The last batch read from each partition of a source, which is used to recognise its log.

use lancer_model::StreamId;

use crate::{Catalog, Result};

/// One of Kafka's batches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trace {
    /// Its topic's id in hexadecimal, which is zero before Kafka 2.8.
    pub topic_id: String,
    /// The epoch of the leader that appended the batch, or -1.
    pub leader_epoch: i64,
    /// Its first offset.
    pub offset: i64,
    /// The latest time of its records.
    pub time_ms: i64,
}

impl Catalog {
    /// The furthest trace of a partition.
    pub async fn trace(&self, stream: StreamId, partition: u32) -> Result<Option<Trace>> {
        let query = select!(
            "SELECT topic_id, leader_epoch, batch_offset, time_ms FROM traces WHERE stream = $1 AND part = $2",
            stream.0,
            i64::from(partition)
        );
        let row = query.fetch_optional(&self.readers).await?;
        Ok(row.map(|(topic_id, leader_epoch, offset, time_ms)| Trace {
            topic_id,
            leader_epoch,
            offset,
            time_ms,
        }))
    }

    /// Stores a trace, unless another node has read further.
    pub async fn leave_trace(&self, stream: StreamId, partition: u32, trace: Trace) -> Result<()> {
        let upsert = sql!(
            "INSERT INTO traces VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (stream, part) DO UPDATE
             SET topic_id = $3, leader_epoch = $4, batch_offset = $5, time_ms = $6 WHERE traces.batch_offset <= $5",
            stream.0,
            i64::from(partition),
            trace.topic_id,
            trace.leader_epoch,
            trace.offset,
            trace.time_ms,
        );
        Ok(upsert.execute(&self.writers).await.map(drop)?)
    }
}
