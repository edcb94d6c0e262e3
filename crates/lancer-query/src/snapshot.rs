//! Exactly which events a query sees.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use lancer_buffer::{Depth, Partition, Start};
use lancer_catalog::{Catalog, Position};
use lancer_decode::{Projection, Rows};
use lancer_expr::Predicate;
use lancer_model::{SinkType, Stream, WAREHOUSE};
use lancer_reader::RowDecoder;
use lancer_tasks::blocking;

use crate::stored::{Stored, StoredFile};
use crate::{Engine, Error, Result};

/// How often, and how many times, a query looks whether a new stream's sink has listed the files that it found.
const ADOPTION_POLL: (std::time::Duration, usize) = (std::time::Duration::from_millis(20), 100);

/// A stream's events as of one moment: committed files, and the stretches of the buffer after them.
#[derive(Debug)]
pub(crate) struct Snapshot {
    /// With a schema that has room for all of them.
    pub(crate) stream: Arc<Stream>,
    pub(crate) files: Vec<StoredFile>,
    pub(crate) warnings: Vec<String>,
    /// The columns that have been read, and found to have values in `_extra`.
    pub(crate) strays: Mutex<BTreeSet<String>>,
    catalog: Catalog,
    sink: Option<String>,
    /// The sink's `where`, which the buffer's rows must pass as those in its files did.
    filter: Option<String>,
    stretches: Vec<(Partition, Position, Position)>,
}

impl Snapshot {
    pub(crate) async fn take(engine: &Engine, stream: Arc<Stream>) -> Result<Self> {
        let catalog = engine.0.buffer.catalog().clone();
        let partitions = engine.0.buffer.partitions(&stream).await?;
        let mut from = vec![Position::default(); partitions.len()];
        let (mut files, mut warnings) = (Vec::new(), Vec::new());

        // The Parquet sink that has had the stream the longest, and one that holds all of it if there is any.
        let parquet = stream.spec.sinks.iter().filter(|(_, sink)| sink.has_parquet());
        let oldest = parquet.min_by_key(|(name, sink)| {
            (
                sink.filter.is_some(),
                stream.sink_added_at(name),
                sink.kind != SinkType::Files,
                *name != WAREHOUSE,
            )
        });
        if let Some((sink, spec)) = oldest {
            if let Some(filter) = &spec.filter {
                warnings.push(format!(
                    "stream {} is read from sink {sink}, which holds only the rows where {filter}",
                    stream.name()
                ));
            }
            if spec.kind == SinkType::Files && !has_adopted(&catalog, &stream, sink).await? {
                warnings.push(format!("sink {sink} has not yet listed its directory, so any files of an earlier stream are left out"));
            }
            let stored = Stored::of(engine, &stream, (sink, spec)).await?;
            (files, from) = (stored.files, stored.ends);
            warnings.extend(stored.warnings);
        } else {
            warnings
                .push(format!("stream {} has no Parquet sink, so only its buffer is read", stream.name()));
        }

        let mut stretches = Vec::new();
        for (partition, from) in partitions.iter().zip(from) {
            stretches.push((partition.clone(), from, partition.latest().await?));
        }
        let (sink, filter) =
            (oldest.map(|(name, _)| name.clone()), oldest.and_then(|(_, spec)| spec.filter.clone()));
        let mut snapshot = Self {
            stream,
            files,
            warnings,
            strays: Mutex::default(),
            catalog,
            sink,
            filter: None,
            stretches,
        };
        // Decoding no column still registers the ones that no sink has met yet.
        snapshot.read_buffer(Projection::NONE, |_| Ok(())).await?;
        snapshot.stream = snapshot.catalog.refresh(&snapshot.stream)?;
        Ok(Self { filter, ..snapshot })
    }

    /// The same, taken again if retention overtakes it.
    pub(crate) async fn take_whole(engine: &Engine, stream: Arc<Stream>) -> Result<Self> {
        loop {
            match Self::take(engine, stream.clone()).await {
                Err(Error::Trimmed) => {}
                snapshot => return snapshot,
            }
        }
    }

    /// What to say once a query has read its rows.
    pub(crate) fn warning_of_strays(&self) -> Option<String> {
        let strays = lancer_tasks::lock(&self.strays);
        let names = Vec::from_iter(strays.iter().take(10).map(|name| format!("`{name}`"))).join(", ");
        (!strays.is_empty()).then(|| format!(
            "some values of {names} in stream {0} did not fit their column, and are only in _extra; `lancer results {0} --rule lancer.wrong-types` names the declaration that brings them back",
            self.stream.name()
        ))
    }

    /// Only the events that arrived from a time on, and some before it: from the buffer if that goes
    /// back so far, because it also knows what was malformed.
    pub(crate) async fn since(mut self, since_ms: i64) -> Result<Self> {
        let mut starts = Vec::new();
        let mut is_all_buffered = true;
        for (partition, ..) in &self.stretches {
            let start = partition
                .reader(Start::Since(Position::default(), since_ms), Depth::Headers)
                .await?
                .position();
            is_all_buffered &= start.events == 0 || start.clock_ms < since_ms;
            starts.push(start);
        }
        if is_all_buffered {
            (self.files, self.warnings, self.filter) = Default::default();
            self.stretches.iter_mut().zip(starts).for_each(|((_, from, _), start)| *from = start);
        }
        Ok(self)
    }

    /// Gives `each` the rows that are not in the files, on a thread where it may block.
    pub(crate) async fn read_buffer(
        &self,
        projection: Projection,
        each: impl Fn(Rows) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        let projection = if self.filter.is_some() { Projection::All } else { projection };
        let mut decoder = RowDecoder::new(self.catalog.clone(), self.stream.clone(), projection);
        for (partition, from, to) in self.stretches.iter().filter(|(_, from, to)| from.offset < to.offset) {
            let mut reader = partition.reader(Start::At(*from), Depth::Events).await?;
            if reader.position().offset > from.offset && self.is_delivered_past(partition, *from).await? {
                return Err(lancer_buffer::Error::Trimmed.into());
            }
            while reader.position().offset < to.offset {
                let (entries, each) = match reader.read_until(*to).await {
                    // With no sink, what retention frees is gone for every query.
                    Err(lancer_buffer::Error::Trimmed) if self.sink.is_none() => {
                        reader = partition.reader(Start::At(reader.position()), Depth::Events).await?;
                        continue;
                    }
                    entries => (entries?, each.clone()),
                };
                let mut filter =
                    self.filter.as_deref().map(Predicate::parse).transpose().map_err(bad_filter)?;
                let mut each = move |rows: Rows| match &mut filter {
                    Some(filter) => each(
                        rows.clone()
                            .filter(filter.select(&rows.batch).map_err(bad_filter)?)
                            .map_err(bad_filter)?,
                    ),
                    None => each(rows),
                };
                decoder = blocking(move || {
                    decoder
                        .decode::<Error>(entries, |run| run.rows.map_or(Ok(()), &mut each))
                        .map(|()| decoder)
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Whether events that have left the buffer are in files newer than this snapshot, and would be missed.
    async fn is_delivered_past(&self, partition: &Partition, from: Position) -> Result<bool> {
        let Some(sink) = &self.sink else { return Ok(false) };
        Ok(self.catalog.survey(self.stream.id).await?.of(sink, partition.index()).position > from)
    }
}

fn bad_filter(problem: impl std::fmt::Display) -> Error {
    Error::Failed(format!("the sink's `where` cannot be evaluated: {problem}"))
}

/// Waits a moment for a sink that has just begun, unless it is paused or failing.
async fn has_adopted(catalog: &Catalog, stream: &Stream, sink: &str) -> Result<bool> {
    for _ in 0..ADOPTION_POLL.1 {
        let checkpoint = catalog.survey(stream.id).await?.of(sink, 0);
        if checkpoint.has_adopted || checkpoint.error.is_some() || stream.steering(sink).is_paused {
            return Ok(checkpoint.has_adopted);
        }
        tokio::time::sleep(ADOPTION_POLL.0).await;
    }
    Ok(false)
}
