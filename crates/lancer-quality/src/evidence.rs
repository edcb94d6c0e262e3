//! Reads a failing window's events from the buffer again, for its samples and causes.

use std::collections::BTreeMap;
use std::ops::Range;

use lancer_buffer::{Depth, Partition, Start};
use lancer_catalog::Position;
use lancer_decode::Projection;
use lancer_model::RuleVersion;
use lancer_model::api::Verdict;
use lancer_model::cluster::Degradation;
use lancer_reader::RowDecoder;
use lancer_rules::{Cut, Inquiry};

use crate::judging::Outcome;
use crate::{Error, Job, Result};

/// The most events that are read again before a commit, so that evidence delays no alert for long.
const MAX_EVENTS: u64 = 5_000_000;
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// Gathers evidence for the failures, latest first. Windows whose rows arrived at the same time share one read.
pub(crate) async fn gather(job: &Job, outcomes: &mut [Outcome]) -> Result<()> {
    let mut by_arrival = BTreeMap::<_, Vec<_>>::new();
    for outcome in outcomes.iter_mut().filter(|outcome| {
        outcome.judged.results.iter().any(|result| result.verdict == Verdict::Fail && result.rows > 0)
    }) {
        by_arrival.entry((outcome.arrivals.start, outcome.arrivals.end)).or_default().push(outcome);
    }
    let cut = |version: &RuleVersion| {
        if version.grace.is_some() { Cut::Event(version.windows()) } else { Cut::Arrival(version.windows()) }
    };
    // Under overload, only a few batches are read.
    let is_strained = job.quality.strain().borrow().degradation != Degradation::None;
    let mut budget = if is_strained { MAX_EVENTS / 100 } else { MAX_EVENTS };
    for ((from_ms, to_ms), mut failed) in by_arrival.into_iter().rev() {
        let rules = failed
            .iter()
            .map(|outcome| &job.rules[outcome.rule])
            .map(|(version, rule)| (rule.clone(), cut(version)));
        let results = failed
            .iter()
            .enumerate()
            .flat_map(|(at, outcome)| outcome.judged.results.iter().map(move |result| (at, result)));
        let mut inquiry = Inquiry::open(rules.collect(), results.collect::<Vec<_>>());
        for partition in job.quality.buffer.partitions(&job.stream).await?.iter() {
            inquiry = read(job, partition, from_ms..to_ms, inquiry, &mut budget).await?;
        }
        inquiry.conclude(failed.iter_mut().flat_map(|outcome| &mut outcome.judged.results));
    }
    Ok(())
}

async fn read(
    job: &Job,
    partition: &Partition,
    arrivals: Range<i64>,
    mut inquiry: Inquiry,
    budget: &mut u64,
) -> Result<Inquiry> {
    if inquiry.is_closed() || *budget == 0 {
        return Ok(inquiry);
    }
    let mut reader =
        partition.reader(Start::Since(Position::default(), arrivals.start), Depth::Events).await?;
    let mut decoder =
        RowDecoder::new(job.quality.buffer.catalog().clone(), job.stream.clone(), Projection::All)
            .for_expressions();
    let mut entries = Vec::new();
    while !inquiry.is_closed()
        && (!entries.is_empty()
            || (*budget > 0 && reader.is_behind() && reader.position().clock_ms < arrivals.end))
        && !job.stop.is_cancelled()
    {
        // Higher-priority streams may starve this read, and the results should not wait for it.
        let turn = job.quality.turns.take_as(job.stream.spec.priority as u8, None);
        let Ok(mut turn) = tokio::time::timeout(PATIENCE, turn).await.map(Some) else {
            *budget = 0;
            break;
        };
        if let Some(held) = turn.take_if(|_| entries.is_empty()) {
            let read;
            (read, turn) = held.through(reader.read()).await;
            entries = match read {
                Err(lancer_buffer::Error::Trimmed) => break,
                entries => entries?,
            };
            entries.retain(|entry| entry.time_ms < arrivals.end);
            *budget = budget.saturating_sub(entries.iter().map(|entry| entry.accepted()).sum());
        }
        let examine = move || {
            decoder.decode_some::<Error>(&mut entries, |run| {
                run.rows.iter().for_each(|rows| inquiry.add(rows));
                Ok(())
            })?;
            Result::Ok((decoder, inquiry, entries))
        };
        (decoder, inquiry, entries) = job.quality.threads.run(examine).await?;
        drop(turn);
        decoder.prepare().await?;
    }
    Ok(inquiry)
}
