//! Exactly which events a query sees.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use lancer_buffer::{Depth, Partition, Start};
use lancer_catalog::{Catalog, Position};
use lancer_decode::{Projection, Rows};
use lancer_expr::Predicate;
use lancer_files::{Footers, ROW_GROUP_ROWS};
use lancer_model::{SinkType, Stream, WAREHOUSE};
use lancer_reader::{RowDecoder, Run};
use lancer_rules::Quarantine;
use lancer_tasks::{blocking, lock};

use crate::scan::Share;

use crate::stored::{Stored, StoredFile};
use crate::{Engine, Error, Result};

/// The interval and number of polls while a query waits for a new stream's sink to list the files that it found.
const ADOPTION_POLL: (std::time::Duration, usize) = (std::time::Duration::from_millis(20), 100);

/// Up to this many bytes of the buffer's rows are kept after finding their columns, so that they are decoded only once.
const MAX_HELD_BYTES: usize = 32 << 20;

/// What a snapshot is for.
#[derive(Debug, Clone)]
pub(crate) struct Wants {
    /// The snapshot may omit files that have no events in this range.
    pub(crate) times_us: RangeInclusive<i64>,
    /// The columns that will be read of the buffer, if those are known.
    pub(crate) held: Option<Projection>,
}

impl Wants {
    pub(crate) const ALL: Self = Self { times_us: i64::MIN..=i64::MAX, held: None };
    pub(crate) const NO_FILES: Self = Self { times_us: i64::MAX..=i64::MAX, held: None };
}

/// A stream's events as of one moment: committed files, and the stretches of the buffer after them.
#[derive(Debug)]
pub(crate) struct Snapshot {
    /// The stream, with a schema that covers all the snapshot's events.
    pub(crate) stream: Arc<Stream>,
    pub(crate) files: Vec<StoredFile>,
    pub(crate) warnings: Vec<String>,
    /// The columns that have been read, and found to have values in `_extra`.
    pub(crate) strays: Mutex<BTreeSet<String>>,
    /// The indexes of the files that were found to be deleted.
    pub(crate) gone: Mutex<BTreeSet<usize>>,
    pub(crate) footers: Arc<Footers>,
    /// All the rows of the buffer, with the columns that were wanted.
    held: Mutex<Option<Vec<Rows>>>,
    catalog: Catalog,
    sink: Option<String>,
    /// The sink's `where`, which the buffer's rows must pass as those in its files did.
    filter: Option<String>,
    /// Whether the buffer's rows must pass the rules with `quarantine` too.
    is_quarantining: bool,
    stretches: Vec<(Partition, Position, Position)>,
}

impl Snapshot {
    /// Takes a snapshot, and retries if retention deletes events meanwhile.
    pub(crate) async fn take(engine: &Engine, stream: Arc<Stream>, wants: &Wants) -> Result<Self> {
        loop {
            match Self::take_once(engine, stream.clone(), wants).await {
                Err(Error::Trimmed) => {}
                snapshot => return snapshot,
            }
        }
    }

    async fn take_once(engine: &Engine, stream: Arc<Stream>, wants: &Wants) -> Result<Self> {
        let catalog = engine.0.buffer.catalog().clone();
        let partitions = engine.0.buffer.partitions(&stream).await?;
        let mut from = vec![Position::default(); partitions.len()];
        let (mut files, mut warnings) = (Vec::new(), Vec::new());

        // The stream's oldest Parquet sink, preferring a sink that holds all of the stream.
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
            let stored = Stored::of(engine, &stream, (sink, spec), &wants.times_us).await?;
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
        let is_quarantining = stream.has_quarantine();
        let mut snapshot = Self {
            stream,
            is_quarantining: is_quarantining && wants.held.is_some(),
            files,
            warnings,
            strays: Mutex::default(),
            gone: Mutex::default(),
            footers: engine.0.footers.clone(),
            held: Mutex::default(),
            catalog,
            sink,
            filter: filter.clone().filter(|_| wants.held.is_some()),
            stretches,
        };
        // Decoding registers the columns that no sink has met yet, whether they are wanted or not.
        let held = Arc::new(Mutex::new((wants.held.as_ref().map(|_| Vec::new()), 0)));
        let holder = held.clone();
        let hold = move |rows: Rows| {
            let (all, bytes) = &mut *lock(&holder);
            *bytes += rows.batch.get_array_memory_size();
            all.take_if(|_| *bytes > MAX_HELD_BYTES);
            all.iter_mut().for_each(|all| all.push(rows.clone()));
            Ok(())
        };
        snapshot.read_buffer(wants.held.clone().unwrap_or(Projection::NONE), hold).await?;
        snapshot.stream = snapshot.catalog.refresh(&snapshot.stream)?;
        let held = lock(&held).0.take().into();
        Ok(Self { filter, is_quarantining, held, ..snapshot })
    }

    /// Frees the rows that it holds. They are decoded again if they are read again.
    pub(crate) fn let_go(&self) {
        lock(&self.held).take();
    }

    /// The positions of the files that may have events in some times.
    pub(crate) fn files_during(&self, times_us: &RangeInclusive<i64>) -> Vec<usize> {
        let overlaps = |(first, last): (i64, i64)| first <= *times_us.end() && *times_us.start() <= last;
        (0..self.files.len()).filter(|at| overlaps(self.files[*at].time_us)).collect()
    }

    /// Splits a file into parts for up to `threads` threads.
    pub(crate) fn shares(&self, file: usize, threads: usize) -> impl Iterator<Item = Share> + use<> {
        let of = (self.files[file].events as usize / ROW_GROUP_ROWS).clamp(1, threads);
        (0..of).map(move |turn| Share { file, turn, of })
    }

    /// Returns the warnings to give once the rows have been read.
    pub(crate) fn later_warnings(&self) -> impl Iterator<Item = String> + use<> {
        let (gone, sink) = (lock(&self.gone).len(), self.sink.as_deref().unwrap_or_default());
        let of_files = (gone > 0).then(|| {
            format!(
                "{gone} of the files of sink {sink} have been deleted or moved, and their events are left out"
            )
        });
        of_files.into_iter().chain(self.warning_of_strays())
    }

    fn warning_of_strays(&self) -> Option<String> {
        let strays = lock(&self.strays);
        let names = Vec::from_iter(strays.iter().take(10).map(|name| format!("`{name}`"))).join(", ");
        (!strays.is_empty()).then(|| format!(
            "some values of {names} in stream {0} did not fit their column, and are only in _extra; `lancer results {0} --rule lancer.wrong-types` shows the `schema` declaration that restores them",
            self.stream.name()
        ))
    }

    /// Narrows the snapshot to the events that arrived from `since_ms` on, plus some earlier. It uses the buffer if that
    /// goes back far enough, because the buffer also has the malformed events.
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
            (self.files, self.warnings, self.filter, self.is_quarantining) = Default::default();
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
        let held = lock(&self.held).clone();
        if let Some(held) = held {
            return blocking(move || held.into_iter().try_for_each(each)).await;
        }
        let projection =
            if self.filter.is_some() || self.is_quarantining { Projection::All } else { projection };
        let mut decoder = RowDecoder::new(self.catalog.clone(), self.stream.clone(), projection);
        for (partition, from, to) in self.stretches.iter().filter(|(_, from, to)| from.offset < to.offset) {
            let mut reader = partition.query_reader(*from).await?;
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
                let mut quarantine = self.is_quarantining.then(Quarantine::default);
                let mut each = move |run: Run<'_>| match (run.rows, &mut quarantine) {
                    (Some(rows), Some(rules)) => {
                        each(rules.sort(run.stream, run.revision, rows).map_err(Error::Failed)?.0)
                    }
                    (rows, _) => rows.map_or(Ok(()), &mut each),
                };
                decoder = blocking(move || decoder.decode(entries, &mut each).map(|()| decoder)).await?;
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

/// Waits briefly for a new sink to list its existing files, unless the sink is paused or failing.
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
