//! The events that rules have kept out of the sinks. Each sink stores them as it does [dead letters](crate::dead_letters).
//!
//! A set has the events of one record that failed one rule. A release only moves sets to another pile, and the sink's
//! channel takes each from there in the commit that delivers it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lancer_buffer::Entry;
use lancer_catalog::{Catalog, DeadLetters, Pile};
use lancer_model::api::QuarantineReport;
use lancer_model::{Count, Fate, Stream, now_ms};
use lancer_tasks::blocking;
use tokio::time::{Instant, sleep};

use crate::dead_letters::{self, DISCARDED_AT_ONCE};
use crate::{Collector, Error, Result};

const POLL: Duration = Duration::from_millis(50);
/// A release stops waiting for a sink that has delivered nothing for this long.
const STALL: Duration = Duration::from_secs(20);

/// A set's offset and first sequence.
type Key = (u64, u64);

/// Some quarantined events of one record.
pub struct QuarantinedSet {
    /// Its place in its partition: the record's offset, and the first event's sequence.
    pub key: Key,
    /// The name of the rule that they failed.
    pub rule: String,
    /// An entry for each event.
    pub entries: Vec<Entry>,
}

impl QuarantinedSet {
    /// Returns a partition's next set, from any of the stream's sinks.
    pub async fn after(
        catalog: &Catalog,
        stream: &Stream,
        partition: u32,
        after: Option<Key>,
    ) -> Result<Option<Self>> {
        let mut nexts = Vec::new();
        for sink in stream.spec.sinks.keys() {
            nexts.extend(
                catalog.next_dead_letters(stream.id, (sink, Pile::Quarantined), partition, after).await?,
            );
        }
        let Some(stored) = nexts.into_iter().min_by_key(key_of) else { return Ok(None) };
        let (rule, _) = dead_letters::reason_and_size(&stored)?;
        Ok(Some(Self { key: key_of(&stored), rule, entries: dead_letters::entries(stream, &stored)? }))
    }
}

fn key_of(stored: &DeadLetters) -> Key {
    (stored.offset, stored.first_seq)
}

impl Collector {
    /// Releases all quarantined events, or one rule's, and waits for the sinks to deliver them. It gives up on a sink
    /// that is paused, or that has stalled after `patience`.
    pub async fn release(
        &self,
        stream: Arc<Stream>,
        rule: Option<&str>,
        patience: Duration,
    ) -> Result<Vec<QuarantineReport>> {
        let (collector, own, rule) = (self.clone(), stream.clone(), rule.map(str::to_owned));
        // Runs on its own task, so that a cancelled request leaves no channel unaware of its released events.
        let release = tokio::spawn(async move {
            let reports = collector.take_quarantined(&own, rule.as_deref(), Fate::Release).await;
            let sinks = own.spec.sinks.keys().cloned().collect();
            collector.catalog().steer(own, sinks, |steering| steering.releases += 1).await?;
            reports
        });
        let (mut reports, started) =
            (release.await.map_err(|error| Error::Sink(error.to_string()))??, Instant::now());
        for report in &mut reports {
            report.waiting_for = report
                .waiting_for
                .take()
                .or(self.wait_for_release(&stream, &report.sink, started + patience).await?);
        }
        self.wake_channels(&stream).await?;
        Ok(reports)
    }

    /// Deletes all quarantined events, or one rule's, and counts them. This includes the events of removed sinks.
    pub async fn discard_quarantined(
        &self,
        stream: &Arc<Stream>,
        rule: Option<&str>,
    ) -> Result<Vec<QuarantineReport>> {
        let reports = self.take_quarantined(stream, rule, Fate::Discard).await?;
        self.wake_channels(stream).await?;
        Ok(reports)
    }

    /// Releases or discards some sets of one channel, each given with its size. Returns how many of their events were still there.
    async fn take(
        &self,
        stream: &Stream,
        (sink, partition): (&str, u32),
        sets: Vec<(DeadLetters, u64)>,
        fate: Fate,
    ) -> Result<u64> {
        if fate == Fate::Release {
            let keys = Vec::from_iter(sets.iter().map(|(stored, _)| key_of(stored)));
            let found = self.catalog().release(stream.id, (sink, partition), &keys).await?;
            return Ok(sets
                .iter()
                .zip(found)
                .map(|((_, events), is_found)| if is_found { *events } else { 0 })
                .sum());
        }
        let count = |(stored, _): (DeadLetters, u64)| {
            Ok((key_of(&stored), dead_letters::discarded(&stored, Count::QuarantineDiscarded)?))
        };
        let sets = blocking(move || sets.into_iter().map(count).collect::<Result<_>>()).await?;
        let counts = self
            .catalog()
            .discard_dead_letters(stream.id, (sink, Pile::Quarantined, partition), sets)
            .await?;
        Ok(counts.total().get(Count::QuarantineDiscarded))
    }

    /// Releases or discards every channel's sets, or only one rule's sets.
    async fn take_quarantined(
        &self,
        stream: &Arc<Stream>,
        rule: Option<&str>,
        fate: Fate,
    ) -> Result<Vec<QuarantineReport>> {
        let (at_ms, only) = (now_ms(), rule.map(str::to_owned));
        // Events that a query already shows as quarantined may not have been committed yet.
        let is_behind = match self.flush(std::slice::from_ref(stream), Duration::ZERO).await {
            Err(Error::Sink(_)) => true,
            flushed => flushed.map(|()| false)?,
        };
        let (catalog, mut reports) = (self.catalog(), BTreeMap::new());
        let survey = catalog.survey(stream.id).await?;
        let is_wanted = |sink: &str| {
            stream.spec.sinks.contains_key(sink)
                || (fate == Fate::Discard && survey.counts(sink).in_quarantine() > 0)
        };
        for checkpoint in
            Vec::from_iter(survey.all().iter().filter(|checkpoint| is_wanted(&checkpoint.reader)))
        {
            let (sink, partition, mut after) = (checkpoint.reader.as_str(), checkpoint.partition, None);
            let report = reports.entry(sink).or_insert(QuarantineReport {
                sink: sink.into(),
                events: 0,
                waiting_for: None,
            });
            if is_behind && (checkpoint.error.is_some() || stream.steering(sink).is_paused) {
                report.waiting_for =
                    Some("it is paused or failing; run this again once it has caught up".into());
            }
            let (mut sets, mut is_done) = (Vec::new(), false);
            while !is_done {
                let next =
                    catalog.next_dead_letters(stream.id, (sink, Pile::Quarantined), partition, after).await?;
                match next.filter(|stored| stored.offset < checkpoint.position.offset) {
                    Some(stored) => {
                        after = Some(key_of(&stored));
                        let (found, stored) =
                            blocking(move || (dead_letters::reason_and_size(&stored), stored)).await;
                        let (name, events) = found?;
                        sets.extend(
                            rule.is_none_or(|rule| dead_letters::as_reason(rule) == name)
                                .then_some((stored, events)),
                        );
                    }
                    None => is_done = true,
                }
                if sets.len() >= DISCARDED_AT_ONCE || (is_done && !sets.is_empty()) {
                    report.events +=
                        self.take(stream, (sink, partition), std::mem::take(&mut sets), fate).await?;
                }
            }
        }
        if reports.values().any(|report| report.events > 0) {
            catalog.annotate(stream.clone(), move |stream| stream.rule_on(only.clone(), at_ms, fate)).await?;
        }
        Ok(reports.into_values().collect())
    }

    /// Waits for a sink to deliver its released events. Returns the reason if it has not.
    async fn wait_for_release(
        &self,
        stream: &Arc<Stream>,
        sink: &str,
        deadline: Instant,
    ) -> Result<Option<String>> {
        for partition in 0..stream.partitions() {
            let (mut first, mut deadline) = (None, deadline);
            loop {
                let left = self
                    .catalog()
                    .next_dead_letters(stream.id, (sink, Pile::Released), partition, None)
                    .await?;
                let (left, checkpoint) =
                    (left.as_ref().map(key_of), self.catalog().survey(stream.id).await?.of(sink, partition));
                if std::mem::replace(&mut first, left) != left {
                    deadline = deadline.max(Instant::now() + STALL);
                }
                if left.is_none() && checkpoint.is_published {
                    break;
                } else if self.catalog().refresh(stream)?.steering(sink).is_paused {
                    return Ok(Some("it is paused".into()));
                } else if Instant::now() >= deadline {
                    return Ok(Some(
                        checkpoint
                            .error
                            .unwrap_or("it has not delivered the events yet, and is still trying".into()),
                    ));
                }
                sleep(POLL).await;
            }
        }
        Ok(None)
    }
}
