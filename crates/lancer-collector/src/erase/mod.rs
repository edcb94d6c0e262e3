//! `lancer erase`. It [`find`]s the events that match a predicate, and stores their identities as an erasure.
//! From then on no reader of the buffer gets them, and each channel [takes them out](crate::upkeep) of its sink.

mod find;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use lancer_catalog::{Duty, QUALITY, RESULTS};
use lancer_model::api::EraseReport;
use lancer_model::cluster::Role;
use lancer_model::{Count, Erasure, SinkType, Stream};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Collector, Result};

const POLL: Duration = Duration::from_millis(50);
/// How long a search waits for the sinks to finish earlier erasures.
const EARLIER_WAIT: Duration = Duration::from_secs(30);

impl Collector {
    /// The events of a stream that match a predicate, and the places in which an erasure would not reach them.
    pub async fn find(&self, stream: &Arc<Stream>, filter: &str) -> Result<(Arc<Erasure>, EraseReport)> {
        // An unfinished erasure would replace files while they are being searched.
        let deadline = Instant::now() + EARLIER_WAIT;
        for sink in stream.spec.sinks.keys() {
            _ = timeout_at(deadline, self.wait_for_erasure(stream, sink, Instant::now())).await;
        }
        let (erasure, mut unreached) = find::Search::new(self, stream, filter)?.run().await?;
        let survey = self.catalog().survey(stream.id).await?;
        let files =
            stream.spec.sinks.iter().filter(|(_, spec)| spec.kind.has_files() && spec.filter.is_none());
        let is_all_searched = files.map(|(name, _)| survey.counts(name)).any(|counts| {
            [Count::Expired, Count::BeforeStart, Count::Lost].iter().all(|count| counts[*count] == 0)
        });
        let mut is_trimmed = false;
        for index in 0..stream.partitions() {
            is_trimmed |= self.catalog().extent(stream.id, index).await?.0 > 0;
        }
        for name in BTreeSet::from_iter(survey.all().iter().map(|checkpoint| &checkpoint.reader)) {
            let (counts, spec) = (survey.counts(name), stream.spec.sinks.get(name));
            let holds_any = counts.held() + counts.in_quarantine() > 0
                || counts[Count::DeadLettered] > counts[Count::Discarded];
            match spec.map(|spec| spec.kind) {
                _ if name.starts_with('_') || !holds_any => {}
                None => unreached.push(format!("sink {name} has been removed, so its events cannot be erased")),
                Some(SinkType::Kafka) => unreached.push(format!("sink {name} is a Kafka topic, which keeps its records until its own retention ends")),
                Some(kind) if !kind.has_files() && is_trimmed && !is_all_searched => {
                    unreached.push(format!("sink {name} may have older events that match; they cannot be found, since no buffer or file has them"))
                }
                Some(_) => {}
            }
        }
        if let Some(source) = &stream.spec.source {
            unreached.push(format!(
                "the source topic {} keeps its records; Lancer only hides them",
                source.kafka.topic
            ));
        }
        let report = EraseReport { matched: erasure.events().len() as u64, erased: false, unreached };
        Ok((Arc::new(erasure), report))
    }

    /// Erases events, and waits for the sinks, except a paused sink, or a failing sink after `patience`. Returns what is
    /// left to do. With no events, it waits for earlier erasures.
    pub async fn erase(
        &self,
        mut stream: Arc<Stream>,
        erasure: Arc<Erasure>,
        patience: Duration,
    ) -> Result<Vec<String>> {
        if !erasure.events().is_empty() {
            stream = self.catalog().erase(stream, erasure.clone()).await?;
            self.failpoints.reach("erase.recorded");
        }
        for number in self.catalog().erasure_numbers(stream.id).await? {
            self.catalog().erase_samples(&stream, &self.catalog().erasure(stream.id, number).await?).await?;
        }
        let (started, mut unreached) = (Instant::now(), Vec::new());
        for sink in stream.spec.sinks.keys() {
            let delay = self.wait_for_erasure(&stream, sink, started + patience).await?;
            unreached.extend(
                delay.map(|delay| {
                    format!("sink {sink} has not erased them yet, and will when it can: {delay}")
                }),
            );
        }
        // The learned checks remember values of low-cardinality fields, and some error messages.
        while stream.spec.all_rules().any(|rule| rule.check.contains("unusual_count")) {
            let survey = self.catalog().survey(stream.id).await?;
            let mut checkpoints = (0..stream.partitions())
                .map(|index| survey.of(QUALITY, index))
                .chain([survey.of(RESULTS, 0)]);
            if checkpoints.all(|checkpoint| checkpoint.erasures >= stream.erasures) {
                break;
            } else if started.elapsed() >= 2 * patience {
                unreached.push(
                    "the learned checks have not forgotten their values yet, and will when they next run"
                        .into(),
                );
                break;
            }
            sleep(POLL).await;
        }
        Ok(unreached)
    }

    /// Waits for a sink to finish erasing. Returns the reason if it has not finished.
    async fn wait_for_erasure(
        &self,
        asked: &Stream,
        sink: &str,
        deadline: Instant,
    ) -> Result<Option<String>> {
        loop {
            let (stream, survey) = (self.catalog().refresh(asked)?, self.catalog().survey(asked.id).await?);
            let mut checkpoints = (0..asked.partitions()).map(|index| survey.of(sink, index));
            let behind = checkpoints.find(|checkpoint| checkpoint.erasures < asked.erasures);
            let Some(behind) = behind.filter(|_| stream.spec.sinks.contains_key(sink)) else {
                return Ok(None);
            };
            let duty = Duty { stream: stream.id, role: Role::Collector, partition: behind.partition };
            let is_placed =
                self.catalog().node().is_none() || self.catalog().placements().contains_key(&duty);
            let failure = behind
                .erasure_error
                .or(behind.error)
                .or((!is_placed).then(|| "no collector node is assigned to it".to_owned()));
            if stream.steering(sink).is_paused {
                return Ok(Some("it is paused".into()));
            } else if failure.is_some() && Instant::now() >= deadline {
                return Ok(failure);
            }
            sleep(POLL).await;
        }
    }

    /// Deletes the erasures that every sink has finished, and whose events have left the buffer.
    pub(crate) async fn forget_erasures(&self, stream: &Stream) -> Result<()> {
        let survey = self.catalog().survey(stream.id).await?;
        // A sink that was removed may come back.
        let sinks = survey.all().iter().filter(|checkpoint| !checkpoint.reader.starts_with('_'));
        let finished = sinks.map(|checkpoint| checkpoint.erasures).min().unwrap_or(u32::MAX);
        let mut starts = Vec::new();
        for index in 0..stream.partitions() {
            starts.push(self.catalog().extent(stream.id, index).await?.0);
        }
        for number in
            self.catalog().erasure_numbers(stream.id).await?.into_iter().filter(|number| *number <= finished)
        {
            let erasure = self.catalog().erasure(stream.id, number).await?;
            let start_of = |producer| starts[stream.partition_of(lancer_wire::ProducerId(producer)) as usize];
            if erasure
                .events()
                .iter()
                .all(|event| event.offset.is_none_or(|offset| offset < start_of(event.producer)))
            {
                self.catalog().erase_samples(stream, &erasure).await?;
                self.catalog().forget_erasure(stream.id, number).await?;
            }
        }
        Ok(())
    }
}
