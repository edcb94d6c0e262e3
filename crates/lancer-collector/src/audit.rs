//! Auditing a stream: the ledger's and the sinks' counts, all as of one moment.
//!
//! Each figure is counted separately, never derived from the others, so a loss shows as a mismatch.

use std::collections::BTreeMap;
use std::sync::Arc;

use lancer_buffer::{Depth, Partition, Start};
use lancer_catalog::{Checkpoint, DataFile, LEDGER, Position, Survey};
use lancer_model::api::{Audit, SinkAudit};
use lancer_model::{Count, Counts, Minutes, OnFull, SinkType, Stream, now_ms};

use crate::records::Tally;
use crate::{Collector, Error, Result, files, ledger};

const MAX_DAMAGE: usize = 20;

/// The result of reading a sink back.
#[derive(Default)]
pub(crate) struct Verified {
    pub(crate) held: u64,
    /// How many of the `held` events had no digest or hash to compare with.
    pub(crate) counted_only: u64,
    pub(crate) damage: Vec<String>,
}

impl Collector {
    /// Reports where a stream's events are: all events, or only events that arrived from the minute of `since_ms` on. With
    /// `verify`, it also reads each sink, and compares its contents with what was committed.
    pub async fn audit(&self, stream: &Arc<Stream>, since_ms: Option<i64>, verify: bool) -> Result<Audit> {
        let mut retries = 3;
        loop {
            match self.try_audit(stream, since_ms.map(Minutes::start_of), (verify, retries > 0)).await {
                Err(Error::Again) => {
                    retries -= 1;
                    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                }
                Err(Error::Buffer(lancer_buffer::Error::Trimmed)) => continue,
                outcome => return outcome,
            }
        }
    }

    async fn try_audit(
        &self,
        stream: &Arc<Stream>,
        since_ms: Option<i64>,
        (verify, may_retry): (bool, bool),
    ) -> Result<Audit> {
        let partitions = self.buffer.partitions(stream).await?;
        let mut listed = BTreeMap::new();
        for (sink, spec) in
            stream.spec.sinks.iter().filter(|(_, spec)| verify && spec.kind == SinkType::Files)
        {
            let location = self.locations.of(stream, sink, spec);
            listed.insert(sink, (files::list(&location, spec).await, location));
        }

        let mut view = self.catalog().view().await?;
        let (whole, recent) = (view.survey(stream.id, None).await?, view.survey(stream.id, since_ms).await?);
        let mut committed = BTreeMap::new();
        for sink in stream.spec.sinks.keys().filter(|_| verify) {
            committed
                .insert(sink, (view.files(stream.id, sink).await?, view.digests(stream.id, sink).await?));
        }
        drop(view);
        let (mut ends, started_ms) = (Vec::new(), now_ms());
        for partition in partitions.iter() {
            ends.push(partition.latest().await?);
        }
        let since = since_ms.unwrap_or(i64::MIN);

        let mut totals = recent.counts(LEDGER);
        for (partition, end) in partitions.iter().zip(&ends) {
            totals += self
                .count_ahead(stream, partition, &whole.of(LEDGER, partition.index()), *end)
                .await?
                .1
                .since(since);
        }

        let mut sinks = BTreeMap::new();
        for (name, spec) in &stream.spec.sinks {
            let (mut counts, mut pending, mut error) = (recent.counts(name), 0, None);
            // Whatever arrived before this has been committed.
            let mut settled_ms = started_ms;
            for (partition, end) in partitions.iter().zip(&ends) {
                let checkpoint = whole.of(name, partition.index());
                let (trimmed_to, ahead) = self.count_ahead(stream, partition, &checkpoint, *end).await?;
                pending += ahead.since(since).get(Count::Accepted);
                error = error.or(checkpoint.error);
                if checkpoint.position.offset < end.offset {
                    settled_ms = settled_ms.min(checkpoint.position.clock_ms);
                }

                // A gap that the channel has not yet recorded.
                let gap = checkpoint.counts.settled()..trimmed_to.unwrap_or(0);
                let count = if spec.on_full == OnFull::Skip { Count::Lost } else { Count::BeforeStart };
                counts += ledger::count_gap(self.catalog(), stream.id, partition.index(), gap, count)
                    .await?
                    .since(since);
            }
            let mut audit =
                SinkAudit { paused: stream.steering(name).is_paused, ..sink_audit(counts, pending, error) };
            let verified = match (listed.remove(name), committed.remove(name)) {
                (Some((Ok(listed), location)), Some((files, _))) => {
                    let verified = files::verify((&location, stream.id), files.clone(), listed, since).await;
                    if verified.as_ref().is_ok_and(|verified| !verified.damage.is_empty()) && may_retry {
                        self.require_unchanged(stream, name, &whole, &files).await?;
                    }
                    Some(verified)
                }
                (Some((Err(error), _)), ..) => Some(Err(error)),
                (_, Some((_, digests))) => {
                    Some(self.verify_records(stream, name, &audit, &digests, (since, settled_ms)).await)
                }
                _ => None,
            };
            if let Some(verified) = verified {
                // A sink that cannot be read is reported as damaged.
                let failed = |error: Error| Verified {
                    damage: vec![format!("the sink cannot be verified: {error}")],
                    ..Verified::default()
                };
                let Verified { held, counted_only, mut damage } = verified.unwrap_or_else(failed);
                damage.truncate(MAX_DAMAGE);
                (audit.verified, audit.counted_only, audit.damage) =
                    (Some(held), counted_only.min(held), damage);
                if since_ms.is_some() {
                    // A file's events all expire under the minute of its last event, and some may have arrived before
                    // `since`.
                    audit.expired = audit
                        .expired
                        .min((audit.delivered + audit.inherited).saturating_sub(held + audit.erased));
                }
            }
            sinks.insert(name.clone(), audit);
        }
        let [accepted, duplicates, missing, estimated, unjudged] =
            [Count::Accepted, Count::Duplicates, Count::Missing, Count::Estimated, Count::Unjudged]
                .map(|count| totals.get(count));
        Ok(Audit {
            stream: stream.name().to_owned(),
            accepted,
            duplicates,
            missing,
            estimated,
            unjudged,
            sinks,
        })
    }

    /// Fails if a sink may have been rewriting some of these files while they were read, which looks like damage.
    async fn require_unchanged(
        &self,
        stream: &Stream,
        sink: &str,
        survey: &Survey,
        files: &[DataFile],
    ) -> Result<()> {
        let now = self.catalog().view().await?.files(stream.id, sink).await?;
        let is_kept = |file: &DataFile| {
            now.binary_search_by(|other| other.path.cmp(&file.path)).is_ok_and(|at| now[at].hash == file.hash)
        };
        let was_published = (0..stream.partitions()).all(|index| survey.of(sink, index).is_published);
        if was_published && files.iter().all(is_kept) { Ok(()) } else { Err(Error::Again) }
    }

    /// Reads the audited events from a table or a record sink. The sink keeps taking events meanwhile, so the count of
    /// events that arrived after `settled_ms` is capped at the audit's own count.
    async fn verify_records(
        &self,
        stream: &Stream,
        sink: &str,
        audit: &SinkAudit,
        digests: &Minutes,
        (since_ms, settled_ms): (i64, i64),
    ) -> Result<Verified> {
        let (mut tally, delivered) = (Tally::new(since_ms, settled_ms), audit.kept());
        self.scan(stream, sink, since_ms, &mut |held| tally.add(held)).await?;
        if tally.since(i64::MIN) == delivered || self.is_at_rest(stream, sink, audit, since_ms).await? {
            return Ok(tally.compare(digests, delivered, true));
        }
        let mut view = self.catalog().view().await?;
        let mut given = async |since_ms: i64| {
            let counts = view.survey(stream.id, Some(since_ms).filter(|ms| *ms > 0)).await?.counts(sink);
            Result::Ok(counts.held())
        };
        let before = given(since_ms).await?.saturating_sub(given(tally.edge_ms).await?);
        let (verified, later) = (tally.compare(digests, delivered, false), tally.since(tally.edge_ms));
        Ok(Verified { held: verified.held - later + later.min(delivered.saturating_sub(before)), ..verified })
    }

    /// Whether a sink has nothing to do, and has delivered nothing since an audit.
    async fn is_at_rest(
        &self,
        stream: &Stream,
        sink: &str,
        audit: &SinkAudit,
        since_ms: i64,
    ) -> Result<bool> {
        let survey =
            self.catalog().view().await?.survey(stream.id, Some(since_ms).filter(|ms| *ms > 0)).await?;
        for partition in self.buffer.partitions(&*self.catalog().refresh(stream)?).await?.iter() {
            if survey.of(sink, partition.index()).position.offset < partition.latest().await?.offset {
                return Ok(false);
            }
        }
        Ok(survey.counts(sink).get(Count::Delivered) == audit.delivered)
    }

    /// Counts the records between a checkpoint and `end`. If the buffer now starts after the
    /// checkpoint, this also returns how many events were accepted before that start.
    async fn count_ahead(
        &self,
        stream: &Stream,
        partition: &Partition,
        checkpoint: &Checkpoint,
        end: Position,
    ) -> Result<(Option<u64>, Minutes)> {
        let (from, mut counts) = (checkpoint.position, Minutes::default());
        if from.offset >= end.offset {
            return Ok((None, counts));
        }
        let mut reader = partition.reader(Start::At(from), Depth::Headers).await?;
        let trimmed_to = (reader.position().offset > from.offset).then(|| reader.accepted());
        // If this reader has committed since, the trimmed records are no gap. The view is just too old.
        if trimmed_to.is_some()
            && self.catalog().survey(stream.id).await?.of(&checkpoint.reader, partition.index()).position
                != from
        {
            return Err(lancer_buffer::Error::Trimmed.into());
        }
        while reader.position().offset < end.offset {
            reader.read_until(end).await?.iter().for_each(|entry| *counts.at(entry.time_ms) += entry.counts);
        }
        Ok((trimmed_to, counts))
    }
}

fn sink_audit(counts: Counts, pending: u64, error: Option<String>) -> SinkAudit {
    SinkAudit {
        delivered: counts.get(Count::Delivered),
        dead_lettered: counts.get(Count::DeadLettered),
        filtered: counts.get(Count::Filtered) + counts.get(Count::BeforeStart),
        pending,
        lost: counts.get(Count::Lost),
        before_start: counts.get(Count::BeforeStart),
        late: counts.get(Count::Late),
        untimed: counts.get(Count::Untimed),
        wrong_type: counts.get(Count::WrongType),
        unparsed: counts.get(Count::Unparsed),
        expired: counts.get(Count::Expired),
        erased: counts.get(Count::Erased),
        discarded: counts.get(Count::Discarded),
        quarantined: counts.get(Count::Quarantined),
        quarantine_discarded: counts.get(Count::QuarantineDiscarded),
        released: counts.get(Count::Released),
        inherited: counts.get(Count::Inherited),
        error,
        ..SinkAudit::default()
    }
}
