//! A live sample of a stream, or of what a search finds in several.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::future::select_all;
use lancer_buffer::{Depth, Partition, Reader, Start};
use lancer_catalog::{Position, Streams};
use lancer_decode::{Projection, arrow_schema};
use lancer_expr::Predicate;
use lancer_model::api::RowsLine;
use lancer_model::{Stream, now_ms};
use lancer_reader::RowDecoder;
use lancer_tasks::{Stop, blocking};

use crate::answer::Lines;
use crate::search::Wanted;
use crate::{Answer, Engine, Error, MAX_TAILS, Result};

/// A tail that has fallen this far behind the events as they arrive jumps to the newest.
const MAX_LAG_MS: i64 = 10_000;

/// What is sent of a stream's rows.
enum Show {
    Rows(Option<Predicate>),
    Hits(Wanted),
}

struct Sampler {
    stream: Arc<Stream>,
    decoder: RowDecoder,
    show: Show,
}

enum Shown {
    Rows(RecordBatch),
    Lines(Vec<RowsLine>),
}

impl Engine {
    /// Follows a stream's events from now on, or from `since_ms`, until the answer is dropped or `stop` is asked.
    pub async fn tail(
        &self,
        stream: Arc<Stream>,
        filter: Option<&str>,
        since_ms: Option<i64>,
        stop: Stop,
    ) -> Result<Answer> {
        let schema = arrow_schema(&stream.schema, &Projection::All);
        let filter = filter.map(Predicate::parse).transpose().map_err(bad_filter)?;
        let warnings =
            filter.as_ref().map_or(Ok(Vec::new()), |filter| filter.check(&schema)).map_err(bad_filter)?;
        let mut head =
            vec![RowsLine::Columns(schema.fields().iter().map(|field| field.name().clone()).collect())];
        head.extend(warnings.into_iter().map(|warning| RowsLine::Warning(warning.message)));
        self.follow(vec![(stream, Show::Rows(filter))], since_ms, head, stop).await
    }

    /// The same for what a search finds in several streams.
    pub(crate) async fn follow_search(
        &self,
        streams: Vec<Arc<Stream>>,
        wanted: Wanted,
        since_ms: Option<i64>,
        columns: RowsLine,
        stop: Stop,
    ) -> Result<Answer> {
        let streams = streams.into_iter().map(|stream| (stream, Show::Hits(wanted.clone())));
        self.follow(streams.collect(), since_ms, vec![columns], stop).await
    }

    async fn follow(
        &self,
        streams: Vec<(Arc<Stream>, Show)>,
        since_ms: Option<i64>,
        head: Vec<RowsLine>,
        stop: Stop,
    ) -> Result<Answer> {
        let permit = self
            .0
            .tails
            .clone()
            .try_acquire_owned()
            .map_err(|_| Error::Busy(format!("{MAX_TAILS} tails")))?;
        let (catalog, mut readers, mut samplers) = (self.0.buffer.catalog().clone(), Vec::new(), Vec::new());
        let followed = Vec::from_iter(streams.iter().map(|(stream, _)| stream.clone()));
        for (stream, show) in streams {
            for partition in self.0.buffer.partitions(&stream).await?.iter() {
                let start = since_ms.map_or(Start::At(partition.latest().await?), |since| {
                    Start::Since(Position::default(), since)
                });
                readers.push((
                    partition.clone(),
                    partition.reader(start, Depth::Events).await?,
                    samplers.len(),
                ));
            }
            let decoder = RowDecoder::new(catalog.clone(), stream.clone(), Projection::All);
            samplers.push(Sampler { stream, decoder, show });
        }
        Answer::start(&self.runtime()?.0, move |lines| {
            Box::pin(async move {
                let _permit = permit;
                for line in &head {
                    lines.line(line).await;
                }
                let mut streams = catalog.watch();
                let deleted = async {
                    let is_gone = |all: &Arc<Streams>| {
                        followed
                            .iter()
                            .any(|stream| all.get(stream.name()).is_none_or(|now| now.id != stream.id))
                    };
                    drop(streams.wait_for(is_gone).await)
                };
                tokio::select! {
                    outcome = follow(readers, samplers, lines) => outcome,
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

/// Each reader comes with the position of its stream's sampler.
async fn follow(
    mut readers: Vec<(Partition, Reader, usize)>,
    mut samplers: Vec<Sampler>,
    lines: &mut Lines,
) -> Result<()> {
    let (started_ms, mut schema) = (now_ms(), None);
    loop {
        select_all(
            readers
                .iter()
                .map(|(partition, reader, _)| Box::pin(partition.reaches(reader.position().offset))),
        )
        .await;
        for (partition, reader, at) in &mut readers {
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
            let at = *at;
            let all;
            (all, samplers) = blocking(move || (samplers[at].rows(entries), samplers)).await;
            for shown in all? {
                match shown {
                    Shown::Rows(batch) => {
                        if schema.replace(batch.schema()) != Some(batch.schema()) {
                            lines.columns(batch.schema_ref()).await;
                        }
                        lines.rows(&batch).await?;
                    }
                    Shown::Lines(rows) => {
                        for row in rows {
                            lines.row(row).await;
                        }
                    }
                }
            }
        }
        if !readers.iter().any(|(_, reader, _)| reader.is_behind()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Sampler {
    fn rows(&mut self, entries: Vec<lancer_buffer::Entry>) -> Result<Vec<Shown>> {
        let mut batches = Vec::new();
        self.decoder.decode(entries, |run| {
            let Some(rows) = run.rows else { return Ok(()) };
            batches.push(match &mut self.show {
                Show::Hits(wanted) => Shown::Lines(wanted.lines(&rows.batch, &self.stream)?),
                Show::Rows(Some(filter)) => {
                    let keep = BooleanArray::new(filter.select(&rows.batch).map_err(bad_filter)?, None);
                    Shown::Rows(filter_record_batch(&rows.batch, &keep).map_err(bad_filter)?)
                }
                Show::Rows(None) => Shown::Rows(rows.batch),
            });
            Result::Ok(())
        })?;
        Ok(batches)
    }
}
