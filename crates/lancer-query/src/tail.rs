//! A live sample of a stream.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::future::select_all;
use lancer_buffer::{Depth, Partition, Reader, Start};
use lancer_catalog::Position;
use lancer_decode::{Projection, arrow_schema};
use lancer_expr::Predicate;
use lancer_model::{Stream, now_ms};
use lancer_reader::RowDecoder;
use lancer_tasks::{Stop, blocking};

use crate::answer::Lines;
use crate::{Answer, Engine, Error, MAX_TAILS, Result};

/// A tail that has fallen this far behind the events as they arrive jumps to the newest.
const MAX_LAG_MS: i64 = 10_000;

impl Engine {
    /// Follows a stream's events from now on, or from `since_ms`, until the answer is dropped or `stop` is asked.
    pub async fn tail(
        &self,
        stream: Arc<Stream>,
        filter: Option<&str>,
        since_ms: Option<i64>,
        stop: Stop,
    ) -> Result<Answer> {
        let permit = self
            .0
            .tails
            .clone()
            .try_acquire_owned()
            .map_err(|_| Error::Busy(format!("{MAX_TAILS} tails")))?;
        let schema = arrow_schema(&stream.schema, &Projection::All);
        let filter = filter.map(Predicate::parse).transpose().map_err(bad_filter)?;
        let warnings =
            filter.as_ref().map_or(Ok(Vec::new()), |filter| filter.check(&schema)).map_err(bad_filter)?;

        let mut readers = Vec::new();
        for partition in self.0.buffer.partitions(&stream).await?.iter() {
            let start = since_ms.map_or(Start::At(partition.latest().await?), |since| {
                Start::Since(Position::default(), since)
            });
            readers.push((partition.clone(), partition.reader(start, Depth::Events).await?));
        }
        let catalog = self.0.buffer.catalog().clone();
        let decoder = RowDecoder::new(catalog.clone(), stream.clone(), Projection::All);
        Answer::start(&self.runtime()?.0, move |lines| {
            Box::pin(async move {
                let _permit = permit;
                lines.columns(&schema).await;
                for warning in warnings {
                    lines.warn(warning.message).await;
                }
                let mut streams = catalog.watch();
                let deleted = async {
                    drop(
                        streams
                            .wait_for(|all| all.get(stream.name()).is_none_or(|now| now.id != stream.id))
                            .await,
                    )
                };
                tokio::select! {
                    outcome = follow(readers, Sampler { decoder, filter }, lines) => outcome,
                    () = deleted => Err(Error::Refused("the stream has been deleted".into())),
                    () = stop.cancelled() => Err(Error::Failed("the server is stopping".into())),
                }
            })
        })
        .await
    }
}

fn bad_filter(problem: impl std::fmt::Display) -> Error {
    Error::Refused(format!("in the filter: {problem}"))
}

struct Sampler {
    decoder: RowDecoder,
    filter: Option<Predicate>,
}

async fn follow(
    mut readers: Vec<(Partition, Reader)>,
    mut sampler: Sampler,
    lines: &mut Lines,
) -> Result<()> {
    let (started_ms, mut schema) = (now_ms(), None);
    loop {
        select_all(
            readers.iter().map(|(partition, reader)| Box::pin(partition.reaches(reader.position().offset))),
        )
        .await;
        for (partition, reader) in &mut readers {
            let entries = match reader.read().await {
                Ok(entries)
                    if entries.first().is_none_or(|first| {
                        first.time_ms < started_ms || now_ms() - first.time_ms < MAX_LAG_MS
                    }) =>
                {
                    entries
                }
                Ok(_) | Err(lancer_buffer::Error::Trimmed) => {
                    *reader = partition.reader(Start::At(partition.end()), Depth::Events).await?;
                    lines
                        .warn("events arrive faster than they are shown, so some were passed over".into())
                        .await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let batches;
            (batches, sampler) = blocking(move || (sampler.rows(entries), sampler)).await;
            for batch in batches? {
                if schema.replace(batch.schema()) != Some(batch.schema()) {
                    lines.columns(batch.schema_ref()).await;
                }
                lines.rows(&batch).await?;
            }
        }
        if !readers.iter().any(|(_, reader)| reader.is_behind()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Sampler {
    fn rows(&mut self, entries: Vec<lancer_buffer::Entry>) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        self.decoder.decode(entries, |run| {
            let Some(rows) = run.rows else { return Ok(()) };
            batches.push(match &mut self.filter {
                Some(filter) => {
                    let keep = BooleanArray::new(filter.select(&rows.batch).map_err(bad_filter)?, None);
                    filter_record_batch(&rows.batch, &keep).map_err(bad_filter)?
                }
                None => rows.batch,
            });
            Result::Ok(())
        })?;
        Ok(batches)
    }
}
