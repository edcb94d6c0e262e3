//! Making sure that a source is still the log that has been read.
//!
//! A topic may be deleted and recreated, or truncated by an unclean election. Its offsets then refer to other records, and
//! reading on would skip some. So the last batch read leaves a [`Trace`] in the catalog, and each new leader or topic is
//! checked against the trace before any of its records is used.

use std::time::Duration;

use lancer_catalog::{Catalog, Trace};
use lancer_kafka::{Fetched, Lineage, retrying};
use lancer_model::StreamId;
use tokio::time::Instant;

use super::{Log, PATIENCE};
use crate::{Error, Result};

/// The trace is renewed this often, so that its record has not expired when it is needed.
const RENEWAL: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Trail {
    /// The lineage that was last found to hold what has been read.
    checked: Option<Lineage>,
    /// The offset after the last record that this node has fetched.
    read_to: u64,
    /// The leader epoch of the trace that this node last stored, and when.
    stored: Option<(i32, Instant)>,
}

impl Log {
    /// Fails unless a fetch comes from the same log as earlier reads, and records the fetch as read.
    pub(super) async fn follow(&self, catalog: &Catalog, stream: StreamId, fetched: &Fetched) -> Result<()> {
        let (mut trail, partition) = (self.0.trail.lock().await, self.0.place.partition as u32);
        if trail.checked != Some(fetched.lineage) {
            // In this order, so that no checkpoint is past the trace's epoch.
            let read_to = catalog.extent(stream, partition).await?.1.offset.max(trail.read_to);
            if let Some(trace) = catalog.trace(stream, partition).await? {
                self.check(&trace, read_to, fetched.lineage).await?;
            }
            trail.checked = Some(fetched.lineage);
        }
        let Some(last) = fetched.batches.last().filter(|last| last.offsets.end > trail.read_to) else {
            return Ok(());
        };
        if trail.stored.is_none_or(|(epoch, at)| epoch != last.leader_epoch || at.elapsed() >= RENEWAL) {
            let trace = Trace {
                topic_id: format!("{:032x}", fetched.lineage.topic_id),
                leader_epoch: last.leader_epoch.into(),
                offset: last.offsets.start as i64,
                time_ms: last.last_ms,
            };
            catalog.leave_trace(stream, partition, trace).await?;
            trail.stored = Some((last.leader_epoch, Instant::now()));
        }
        trail.read_to = last.offsets.end;
        Ok(())
    }

    async fn check(&self, trace: &Trace, read_to: u64, lineage: Lineage) -> Result<()> {
        let (place, known_id) = (&self.0.place, u128::from_str_radix(&trace.topic_id, 16).unwrap_or(0));
        let is_another = match (known_id, lineage.topic_id) {
            (0, _) | (_, 0) => self.has_replaced(trace).await?,
            (known, found) => known != found,
        };
        let cause = if is_another {
            "has been deleted and recreated".to_owned()
        } else {
            let epoch = || self.client().end_of_epoch(place, trace.leader_epoch as i32);
            let end = if trace.leader_epoch < 0 { None } else { retrying(PATIENCE, epoch).await? };
            let Some(end) = end.filter(|end| *end < read_to) else { return Ok(()) };
            format!(
                "has lost the records of partition {} from offset {end}, which had been read up to {read_to}",
                place.partition
            )
        };
        Err(Error::Source(format!(
            "topic {} {cause}, so its offsets now refer to different records; to start over, delete this stream with --force and apply it again",
            place.topic
        )))
    }

    /// Whether other records are now at the trace's offset, for brokers without topic ids. A compacted batch proves nothing.
    async fn has_replaced(&self, trace: &Trace) -> Result<bool> {
        let fetched = match self.fetch(trace.offset as u64).await {
            Err(lancer_kafka::Error::OutOfRange) => return Ok(false),
            fetched => fetched?,
        };
        let first = fetched.batches.first().filter(|batch| batch.offsets.start <= trace.offset as u64);
        Ok(first.is_some_and(|batch| {
            batch.offsets.start != trace.offset as u64 || (batch.is_whole && batch.last_ms != trace.time_ms)
        }))
    }
}
