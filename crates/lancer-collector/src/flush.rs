//! Waiting for channels: until all that was accepted is committed, an hour is complete, or a replay is over.

use std::sync::Arc;
use std::time::Duration;

use lancer_catalog::{Checkpoint, Duty, LEDGER};
use lancer_files::SUCCESS;
use lancer_model::api::Replay;
use lancer_model::cluster::Role;
use lancer_model::{Count, SinkSpec, SinkType, Stream, now_ms, timestamp};
use tokio::time::{Instant, sleep};

use crate::files::Calendar;
use crate::{Collector, Error, Result};

const POLL: Duration = Duration::from_millis(100);
const MARKER_PATIENCE: Duration = Duration::from_secs(3);

impl Collector {
    /// Returns once the ledger and every sink have committed, and published, all that these streams
    /// had accepted at the call, and their files have the current column types. After `patience`, it fails if the
    /// only sinks left are failing or paused.
    pub async fn flush(&self, streams: &[Arc<Stream>], patience: Duration) -> Result<()> {
        let mut ends = Vec::new();
        for stream in streams {
            let mut offsets = Vec::new();
            for partition in self.buffer.partitions(stream).await?.iter() {
                let end = partition.latest().await?.offset;
                partition.hurry(end).await?;
                offsets.push(end);
            }
            ends.push(offsets);
        }
        let started = Instant::now();
        let mut failures = Vec::new();
        for (stream, ends) in streams.iter().zip(ends) {
            failures.extend(self.wait_for(stream, &ends, started, patience).await?);
        }
        if failures.is_empty() { Ok(()) } else { Err(Error::Sink(failures.join("\n"))) }
    }

    /// Why the hour that holds an instant is not yet complete in all of a stream's sinks. `None` if it is.
    pub async fn lacks_hour(&self, stream: &Arc<Stream>, instant_ms: i64) -> Result<Option<String>> {
        let hours = stream.spec.sinks.iter().map(|(name, spec)| {
            let calendar = Calendar::new(&stream.spec.time.zone, spec);
            let hour = calendar.hour_of(instant_ms);
            (calendar.due_ms(hour), name, spec, calendar.directory(hour))
        });
        let hours: Vec<_> = hours.collect();
        let due_ms = hours.iter().map(|(due_ms, ..)| *due_ms).max().unwrap_or(i64::MIN);
        if now_ms() < due_ms {
            return Ok(Some(format!("its grace period lasts until {}", timestamp(due_ms))));
        }
        if let Some(until_ms) = lancer_model::clock::unsettled_until_ms() {
            return Ok(Some(format!("the server's clock is not trusted until {:.0}", timestamp(until_ms))));
        }
        for partition in self.buffer.partitions(stream).await?.iter() {
            partition.reaches_time(due_ms).await?;
        }
        match self.flush(std::slice::from_ref(stream), Duration::ZERO).await {
            Err(Error::Sink(failures)) => {
                // A sink may be held up only by later events.
                let survey = self.catalog().survey(stream.id).await?;
                let is_past = |sink: &String| {
                    (0..stream.partitions()).all(|index| survey.of(sink, index).published_ms >= due_ms)
                };
                if !stream.spec.sinks.keys().all(is_past) {
                    return Ok(Some(failures));
                }
            }
            flushed => flushed?,
        }
        // All its events are there now. A marker follows in a moment, unless the hour is from before the sink or has expired.
        // A routed sink has markers only under the routes that had events.
        let has_marker = |spec: &SinkSpec| spec.kind == SinkType::Files && spec.routes().is_none();
        for (_, name, spec, directory) in
            Vec::from_iter(hours.into_iter().filter(|(_, _, spec, _)| has_marker(spec)))
        {
            let (location, deadline) =
                (self.locations.of(stream, name, spec), Instant::now() + MARKER_PATIENCE);
            let marker = format!("{directory}/{SUCCESS}");
            while !location.store()?.has(&marker).await.map_err(location.failing("read"))?
                && Instant::now() < deadline
            {
                sleep(POLL).await;
            }
        }
        Ok(None)
    }

    /// Has some sinks retry their dead letters, and waits for them. Gives up on a paused sink, or on a failing sink
    /// after `patience`, and fails if it gives up on every sink.
    pub async fn replay(
        &self,
        stream: Arc<Stream>,
        sinks: Vec<String>,
        patience: Duration,
    ) -> Result<Vec<Replay>> {
        let (before, started) = (self.catalog().survey(stream.id).await?, Instant::now());
        let asked = self.catalog().steer(stream, sinks.clone(), |steering| steering.replays += 1).await?;
        let mut replays = Vec::new();
        for sink in sinks {
            let (counts, error) = loop {
                let (survey, number) =
                    (self.catalog().survey(asked.id).await?, asked.steering(&sink).replays);
                let mut checkpoints = (0..asked.partitions()).map(|index| survey.of(&sink, index));
                let Some(behind) =
                    checkpoints.find(|checkpoint| checkpoint.replays < number || !checkpoint.is_published)
                else {
                    break (survey.counts(&sink), None);
                };
                let is_paused = self.catalog().refresh(&asked)?.steering(&sink).is_paused;
                let failure = behind
                    .error
                    .filter(|_| started.elapsed() >= patience)
                    .map(|error| format!("is failing: {error}"));
                if let Some(failure) = is_paused.then(|| "is paused".to_owned()).or(failure) {
                    let error =
                        format!("sink {sink} {failure}; it will replay its dead letters once it runs again");
                    break (survey.counts(&sink), Some(error));
                }
                sleep(POLL).await;
            };
            let replayed =
                counts.get(Count::Replayed).saturating_sub(before.counts(&sink).get(Count::Replayed));
            replays.push(Replay {
                sink,
                replayed,
                remaining: counts.get(Count::DeadLettered).saturating_sub(counts.get(Count::Discarded)),
                error,
            });
        }
        let errors = replays.iter().map(|replay| replay.error.as_deref()).collect::<Option<Vec<_>>>();
        if let Some(errors) = errors.filter(|errors| !errors.is_empty()) {
            return Err(Error::Sink(errors.join("\n")));
        }
        self.buffer.measure_dead_letters().await?;
        Ok(replays)
    }

    async fn wait_for(
        &self,
        stream: &Stream,
        ends: &[u64],
        started: Instant,
        patience: Duration,
    ) -> Result<Vec<String>> {
        while let Ok(stream) = self.catalog().refresh(stream) {
            let survey = self.catalog().survey(stream.id).await?;
            // Sync after the survey, because its commits may have changed the schema on another node.
            self.catalog().sync().await?;
            let Ok(stream) = self.catalog().refresh(&stream) else { break };
            let is_placed = |partition| {
                self.catalog().node().is_none()
                    || self.catalog().placements().contains_key(&Duty {
                        stream: stream.id,
                        role: Role::Collector,
                        partition,
                    })
            };
            let (mut is_moving, mut failures) = (false, Vec::new());
            for (end, index) in ends.iter().zip(0..) {
                if !is_placed(index)
                    && started.elapsed() >= patience
                    && (survey.of(LEDGER, index).position.offset < *end
                        || stream
                            .spec
                            .sinks
                            .keys()
                            .any(|sink| is_behind(&stream, &survey.of(sink, index), *end)))
                {
                    return Ok(vec![format!(
                        "no collector is assigned to stream {}; start a node with the collector role",
                        stream.name()
                    )]);
                }
                is_moving |= survey.of(LEDGER, index).position.offset < *end;
                let checkpoints = stream.spec.sinks.keys().map(|sink| survey.of(sink, index));
                for behind in checkpoints.filter(|checkpoint| is_behind(&stream, checkpoint, *end)) {
                    match behind.error {
                        _ if stream.steering(&behind.reader).is_paused => failures.push(format!(
                            "sink {} of stream {name} is paused; run `lancer resume {name} {0}`",
                            behind.reader,
                            name = stream.name()
                        )),
                        Some(error) => failures.push(format!(
                            "sink {} of stream {} is failing: {error}",
                            behind.reader,
                            stream.name()
                        )),
                        None => is_moving = true,
                    }
                }
            }
            if !is_moving && (failures.is_empty() || started.elapsed() >= patience) {
                failures.sort();
                failures.dedup();
                return Ok(failures);
            }
            sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100))).await;
        }
        Ok(Vec::new())
    }
}

/// Whether a channel has yet to publish the events before an offset, or to rewrite files.
fn is_behind(stream: &Stream, checkpoint: &Checkpoint, end: u64) -> bool {
    let (sink, schema) = (&checkpoint.reader, &stream.schema);
    // A stuck sink is not required to examine columns that were only added.
    let is_stuck = checkpoint.error.is_some() || stream.steering(sink).is_paused;
    let is_outdated = match is_stuck {
        true => checkpoint.schema.unwrap_or(0) < schema.retyped(),
        false => checkpoint.schema < Some(schema.version()) || !checkpoint.is_published,
    };
    checkpoint.published_offset < end || (is_outdated && end > 0 && stream.spec.sinks[sink].has_parquet())
}
