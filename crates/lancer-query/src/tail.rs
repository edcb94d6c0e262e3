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
use tokio::sync::OwnedSemaphorePermit;

use crate::answer::Lines;
use crate::search::Wanted;
use crate::{Answer, Engine, Error, MAX_TAILS, Result};

/// A tail that has fallen this far behind the events as they arrive jumps to the newest.
const MAX_LAG_MS: i64 = 10_000;

/// What is sent of a stream's rows.
enum Show {
    Rows(Option<Box<Predicate>>),
    Hits(Wanted),
}

struct Sampler {
    stream: Arc<Stream>,
    decoder: RowDecoder,
    show: Show,
}

/// Tests whether a search covers the stream with a given name.
type IsSearched = Box<dyn Fn(&str) -> bool + Send + Sync>;

struct Followed {
    /// This tail's slot in the server's limit on concurrent tails.
    _permit: OwnedSemaphorePermit,
    /// Each partition's reader, with the index of its stream's sampler.
    readers: Vec<(Partition, Reader, usize)>,
    samplers: Vec<Sampler>,
    /// Which new streams are followed too, and what to search for in them.
    newcomers: Option<(IsSearched, Wanted)>,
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
        let mut followed = Followed::new(self, None)?;
        let schema = arrow_schema(&stream.schema, &Projection::All);
        let filter = filter.map(Predicate::parse).transpose().map_err(bad_filter)?;
        let warnings =
            filter.as_ref().map_or(Ok(Vec::new()), |filter| filter.check(&schema)).map_err(bad_filter)?;
        let mut head =
            vec![RowsLine::Columns(schema.fields().iter().map(|field| field.name().clone()).collect())];
        head.extend(warnings.into_iter().map(|warning| RowsLine::Warning(warning.message)));
        followed.add(self, stream, Show::Rows(filter.map(Box::new)), since_ms).await?;
        self.follow(followed, head, stop).await
    }

    /// Like `tail`, for the hits of a search in several streams.
    pub(crate) async fn follow_search(
        &self,
        (streams, is_searched): (Vec<Arc<Stream>>, IsSearched),
        wanted: Wanted,
        since_ms: Option<i64>,
        columns: RowsLine,
        stop: Stop,
    ) -> Result<Answer> {
        let mut followed = Followed::new(self, Some((is_searched, wanted.clone())))?;
        for stream in streams {
            followed.add(self, stream, Show::Hits(wanted.clone()), since_ms).await?;
        }
        self.follow(followed, vec![columns], stop).await
    }

    async fn follow(&self, followed: Followed, head: Vec<RowsLine>, stop: Stop) -> Result<Answer> {
        let (engine, first) =
            (self.clone(), Vec::from_iter(followed.samplers.iter().map(|sampler| sampler.stream.clone())));
        Answer::start(&self.runtime()?.0, move |lines| {
            Box::pin(async move {
                for line in &head {
                    lines.line(line).await;
                }
                let mut streams = engine.0.buffer.catalog().watch();
                let deleted = async {
                    let is_gone = |all: &Arc<Streams>| {
                        first
                            .iter()
                            .any(|stream| all.get(stream.name()).is_none_or(|now| now.id != stream.id))
                    };
                    drop(streams.wait_for(is_gone).await)
                };
                tokio::select! {
                    outcome = follow(&engine, followed, lines) => outcome,
                    () = deleted => Err(Error::Refused("the stream has been deleted".into())),
                    () = stop.cancelled() => Err(Error::Failed("the server is stopping".into())),
                }
            })
        })
        .await
    }
}

impl Followed {
    /// Takes a tail slot. Over the limit, the tail is refused here, before any reader is opened.
    fn new(engine: &Engine, newcomers: Option<(IsSearched, Wanted)>) -> Result<Self> {
        let permit = engine.0.tails.clone().try_acquire_owned();
        let permit = permit.map_err(|_| Error::Busy(format!("{MAX_TAILS} tails")))?;
        Ok(Self { _permit: permit, readers: Vec::new(), samplers: Vec::new(), newcomers })
    }

    async fn add(
        &mut self,
        engine: &Engine,
        stream: Arc<Stream>,
        show: Show,
        since_ms: Option<i64>,
    ) -> Result<()> {
        self.open(engine, &stream, self.samplers.len(), since_ms).await?;
        let decoder = RowDecoder::new(engine.0.buffer.catalog().clone(), stream.clone(), Projection::All);
        self.samplers.push(Sampler { stream, decoder, show });
        Ok(())
    }

    /// Opens a reader for each of a stream's partitions that has none yet.
    async fn open(
        &mut self,
        engine: &Engine,
        stream: &Stream,
        sampler: usize,
        since_ms: Option<i64>,
    ) -> Result<()> {
        let known = self.readers.iter().filter(|(.., at)| *at == sampler).count();
        for partition in engine.0.buffer.partitions(stream).await?.iter().skip(known) {
            let start = since_ms.map_or(Start::At(partition.latest().await?), |since| {
                Start::Since(Position::default(), since)
            });
            self.readers.push((partition.clone(), partition.reader(start, Depth::Events).await?, sampler));
        }
        Ok(())
    }

    /// Adds the partitions and streams that have been made since it began, from their first events.
    async fn add_newcomers(&mut self, engine: &Engine, all: Arc<Streams>) -> Result<()> {
        for at in 0..self.samplers.len() {
            let known = &self.samplers[at].stream;
            let has_grown = |now: &&Arc<Stream>| now.id == known.id && now.partitions() > known.partitions();
            if let Some(stream) = all.get(known.name()).filter(has_grown) {
                self.open(engine, stream, at, Some(0)).await?;
            }
        }
        let Some((is_searched, wanted)) = &self.newcomers else { return Ok(()) };
        let is_new = |stream: &&Arc<Stream>| self.samplers.iter().all(|known| known.stream.id != stream.id);
        let new = all.values().filter(|stream| is_searched(stream.name())).filter(is_new);
        for (stream, wanted) in Vec::from_iter(new.map(|stream| (stream.clone(), wanted.clone()))) {
            self.add(engine, stream, Show::Hits(wanted), Some(0)).await?;
        }
        Ok(())
    }
}

fn bad_filter(problem: impl std::fmt::Display) -> Error {
    Error::Refused(format!("in the filter: {problem}"))
}

async fn follow(engine: &Engine, mut followed: Followed, lines: &mut Lines) -> Result<()> {
    let (started_ms, mut schema, mut streams) = (now_ms(), None, engine.0.buffer.catalog().watch());
    streams.mark_changed();
    loop {
        let more = followed
            .readers
            .iter()
            .map(|(partition, reader, _)| Box::pin(partition.reaches(reader.position().offset)));
        let more = select_all(more);
        let has_changed = tokio::select! {
            _ = more => false,
            Ok(()) = streams.changed() => true,
        };
        if has_changed {
            let all = streams.borrow_and_update().clone();
            followed.add_newcomers(engine, all).await?;
            continue;
        }
        let Followed { readers, samplers, .. } = &mut followed;
        for (partition, reader, at) in readers.iter_mut() {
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
                    lines.warn("events arrive faster than they are shown, so some were skipped".into()).await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let at = *at;
            let all;
            let mut own = std::mem::take(samplers);
            (all, *samplers) = blocking(move || (own[at].rows(entries), own)).await;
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
