//! What the built-in checks know of a stream beside its rows: its loss, its sinks' lag, its agents and its receivers.

use lancer_buffer::{Depth, Partition, Start};
use lancer_catalog::{Checkpoint, Heard, LEDGER, Survey};
use lancer_model::{Count, now_ms};

use lancer_rules::Observed;

use crate::{Job, Result};

/// A stream's health as of one survey. It is worked out once, and only if a rule asks.
pub(crate) struct Health {
    survey: Survey,
    known: Option<Observed>,
}

impl Health {
    pub(crate) fn new(survey: Survey) -> Self {
        Self { survey, known: None }
    }

    /// Returns the stream's health, with the all-time total of lost or missing events and without a processing time.
    pub(crate) async fn read(&mut self, job: &Job) -> Result<Observed> {
        if let Some(known) = &self.known {
            return Ok(known.clone());
        }
        let (mut lost, mut lag_ms) = (self.survey.counts(LEDGER).get(Count::Missing), 0);
        for partition in job.quality.buffer.partitions(&job.stream).await?.iter() {
            let accepted = self.survey.of(LEDGER, partition.index()).counts.get(Count::Accepted);
            for (name, sink) in &job.stream.spec.sinks {
                let checkpoint = self.survey.of(name, partition.index());
                let (due_ms, settled) = (now_ms() - sink.commit_interval().ms(), checkpoint.counts.settled());
                lost += checkpoint.counts.get(Count::Lost);
                let waiting_since_ms = if checkpoint.error.is_some()
                    && checkpoint.published_offset < checkpoint.position.offset
                {
                    Some(checkpoint.position.clock_ms)
                } else if settled < accepted && checkpoint.position.clock_ms < due_ms {
                    first_pending_ms(partition, &checkpoint).await?
                } else {
                    None
                };
                lag_ms = lag_ms.max(waiting_since_ms.map_or(0, |since_ms| due_ms - since_ms));
            }
        }
        let (catalog, spec) = (job.quality.buffer.catalog(), &job.stream.spec);
        let heard_ms = catalog.agents_heard_ms(job.stream.name()).await?;
        let silent =
            heard_ms.iter().filter(|heard_ms| now_ms() - **heard_ms > Heard::SILENT_MS).count() as u64;
        // No agent could report while the server was off.
        let has_listened = job.quality.started.elapsed().as_millis() as i64 > Heard::SILENT_MS;
        let agents = (silent == 0 || has_listened).then_some((silent, heard_ms.len() as u64));
        let mut receivers = Some(Vec::new());
        if !spec.notify.is_empty() || spec.rules.iter().any(|rule| rule.notify.is_some()) {
            let own = catalog
                .receiver_statuses()
                .await?
                .into_iter()
                .filter(|status| spec.notifies(&status.receiver));
            receivers = Some(own.filter_map(|status| status.failure()).collect());
        }
        Ok(self
            .known
            .insert(Observed { lost, sink_lag_ms: lag_ms, processing_ms: 0, agents, receivers })
            .clone())
    }
}

/// When the first event after a checkpoint arrived.
async fn first_pending_ms(partition: &Partition, checkpoint: &Checkpoint) -> Result<Option<i64>> {
    let mut reader = partition.reader(Start::At(checkpoint.position), Depth::Headers).await?;
    while reader.is_behind() {
        let entries = match reader.read().await {
            Err(lancer_buffer::Error::Trimmed) => break,
            entries => entries?,
        };
        if let Some(first) = entries.iter().find(|entry| entry.accepted() > 0) {
            return Ok(Some(first.time_ms));
        }
    }
    Ok(None)
}
