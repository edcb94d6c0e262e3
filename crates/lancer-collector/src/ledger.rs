//! Counts what each partition has accepted, from its records' headers alone.

use std::ops::Range;
use std::time::{Duration, Instant};

use lancer_buffer::{Depth, Partition, Reader, Start};
use lancer_catalog::{Catalog, Claim, Commit, LEDGER};
use lancer_model::{Count, Minutes, StreamId};
use lancer_tasks::{Stop, pause};

use crate::{Error, Result};

const COMMIT_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn run(catalog: &Catalog, stream: StreamId, partition: Partition, stop: Stop) -> Result<()> {
    let claim = catalog.claim(stream, LEDGER, partition.index()).await?;
    let outcome = count(catalog, &claim, partition, stop).await;
    if let Err(Error::Buffer(error)) = &outcome {
        catalog.report_error(&claim, &error.to_string()).await?;
    }
    outcome
}

async fn count(catalog: &Catalog, claim: &Claim, partition: Partition, stop: Stop) -> Result<()> {
    let mut reader = partition.reader(Start::At(claim.position), Depth::Headers).await?;
    if reader.position() > claim.position {
        // A source starts at its topic's current position.
        catalog.commit(claim, commit(&reader, Minutes::default())).await?;
    }
    // An earlier error is cleared once the ledger has read something, or if it has nothing to read.
    let (mut is_in_backlog, mut is_well) = (false, !reader.is_behind());
    if is_well {
        catalog.mark_published(claim).await?;
    }
    while let Some(news) = stop.run_until_cancelled(await_news(&partition, &reader)).await {
        news?;
        tokio::select! {
            _ = pause(&stop, if is_in_backlog { Duration::ZERO } else { COMMIT_INTERVAL }) => {}
            () = partition.hurried(reader.position().offset) => {}
        }
        let (end, mut counts, started) = (partition.end(), Minutes::default(), Instant::now());
        while reader.position().offset < end.offset && started.elapsed() < 5 * COMMIT_INTERVAL {
            for entry in reader.read().await? {
                *counts.at(entry.time_ms) += entry.counts;
            }
            reader.share_snapshot().await?;
        }
        is_in_backlog = reader.position().offset < end.offset;
        catalog.commit(claim, commit(&reader, counts)).await?;
        if !std::mem::replace(&mut is_well, true) {
            catalog.mark_published(claim).await?;
        }
    }
    Ok(())
}

/// Waits for a record. A sequence gap falls due only when a record is read, so this makes sure of a record by then.
async fn await_news(partition: &Partition, reader: &Reader) -> Result<()> {
    let (offset, due_ms) = (reader.position().offset, reader.next_gap_ms());
    tokio::select! {
        () = partition.reaches(offset) => Ok(()),
        ticked = partition.reaches_time(due_ms.unwrap_or(0)), if due_ms.is_some() => Ok(ticked?),
    }
}

fn commit(reader: &Reader, counts: Minutes) -> Commit {
    Commit { position: reader.position(), stored_bytes: reader.stored_bytes(), counts, ..Commit::default() }
}

/// Counts events that left the buffer unread, each under the minute that it arrived in.
/// `events` are their places among all that the partition has accepted.
pub(crate) async fn count_gap(
    catalog: &Catalog,
    stream: StreamId,
    partition: u32,
    events: Range<u64>,
    count: Count,
) -> Result<Minutes> {
    let mut gap = Minutes::default();
    if events.is_empty() {
        return Ok(gap);
    }
    let mut start = 0;
    for (minute, counts) in catalog.accepted_by_minute(stream, partition).await?.iter() {
        let end = start + counts.get(Count::Accepted);
        if start < events.end && events.start < end {
            gap.at(minute)[count] = (end.min(events.end) - start.max(events.start)) as i64;
        }
        start = end;
    }
    Ok(gap)
}
