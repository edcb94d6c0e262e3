//! Reads one partition for all its stream's rules, and checkpoints their windows.

use std::time::Duration;

use lancer_buffer::{Depth, Entry, Partition, Reader, Start};
use lancer_catalog::{Claim, Commit, Position, QUALITY};
use lancer_decode::Projection;
use lancer_model::RuleVersion;
use lancer_model::cluster::Checking;
use lancer_reader::RowDecoder;
use lancer_rules::{Cut, Evaluator};
use lancer_tasks::Turn;
use tokio::time::{Instant, sleep, sleep_until};

use crate::influx::Points;
use crate::overload::Gauge;
use crate::windows::OpenWindows;
use crate::{Job, Result};

/// A worker that has caught up lets events gather this long, so that a trickle is checked in bulk.
const LINGER: Duration = Duration::from_millis(200);
/// About this much work is done again after a restart or a change of rules.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// A busy stream always has more to read. A worker that is less than this behind commits each window as it ends.
const LIVE_MS: i64 = 5000;
/// In a backlog, closed windows are committed together up to this many.
const MAX_CLOSED: usize = 256;
/// Costly rules offer their turn to others after this long, at the end of a run.
const TURN: Duration = Duration::from_millis(100);

/// The part of a worker that goes to another thread.
struct Checker {
    windows: OpenWindows,
    decoder: RowDecoder,
    evaluator: Evaluator,
    /// Read, and not yet counted.
    entries: Vec<Entry>,
}

pub(crate) async fn run(job: &Job, partition: &Partition) -> Result<()> {
    let catalog = job.quality.buffer.catalog();
    let claim = catalog.claim(job.stream.id, QUALITY, partition.index()).await?;
    let mut windows = OpenWindows::restore(
        job.rules.clone(),
        job.stream.spec.source.is_none(),
        claim.position.clock_ms,
        &claim.state,
        Points::new(job, partition.index()),
        job.quality.exact.share(),
    )?;
    if let Some(erasures) = job.unheard_erasures(QUALITY, partition.index()).await? {
        windows.forget_values();
        let (position, state) = (claim.position, windows.state()?);
        catalog
            .commit(&claim, Commit { position, state, erasures: Some(erasures), ..Commit::default() })
            .await?;
    }
    let mut reader = resume(job, partition, claim.position, &mut windows).await?;
    let cut = |version: &RuleVersion| version.grace.map_or(Cut::Whole, |_| Cut::Event(version.windows()));
    let evaluator =
        Evaluator::new(job.rules.iter().map(|(version, rule)| (rule.clone(), cut(version))).collect());
    let mut projection = evaluator.named_columns();
    if let (Some(_), Projection::Only(columns)) = (&windows.points, &mut projection) {
        columns.insert("_received".into());
    }
    let mut decoder = RowDecoder::new(catalog.clone(), job.stream.clone(), projection).for_expressions();
    if job.rules.iter().any(|(_, rule)| rule.is_learned()) {
        decoder = decoder.sometimes_wide();
    }
    decoder.share(&job.quality.runs, partition.index(), reader.position().offset);
    let mut checker = Checker { windows, decoder, evaluator, entries: Vec::new() };
    let gauge = job.quality.governor.gauge(&job.stream, partition, reader.position());
    let (mut committed, mut commit_at, mut turn) = (claim.position, Instant::now() + COMMIT_INTERVAL, None);

    loop {
        let (position, windows) = (reader.position(), &mut checker.windows);
        let next_end_ms = windows.next_end_ms().filter(|_| !job.stop.is_cancelled());
        let is_due = next_end_ms.is_none()
            || (windows.has_ended
                && (!reader.is_behind() || lancer_model::now_ms() - position.clock_ms < LIVE_MS))
            || windows.closed.len() >= MAX_CLOSED
            || !windows.stepped_back.is_empty()
            || Instant::now() >= commit_at
            || partition.is_hurried(committed.offset, position.offset);
        if is_due && position != committed {
            turn = None;
            let started = Instant::now();
            commit(job, &claim, position, windows).await?;
            // Exact counts make large checkpoints, which must not take most of the time.
            (committed, commit_at) = (position, Instant::now() + COMMIT_INTERVAL.max(20 * started.elapsed()));
        }
        let Some(next_end_ms) = next_end_ms else { return Ok(()) };

        if reader.is_behind() {
            let Some((mut checking, held)) = take_turn(job, turn.take()).await else { continue };
            reader.set_depth(if checking == Checking::Paused { Depth::Headers } else { Depth::Events });
            let (read, held) = held.through(reader.read()).await;
            checker.entries = match read {
                Err(lancer_buffer::Error::Trimmed) => {
                    drop(held);
                    reader = resume(job, partition, position, &mut checker.windows).await?;
                    continue;
                }
                entries => entries?,
            };
            let mut held = match held {
                Some(held) => Some(held),
                None if checking == Checking::Paused => Some(job.quality.skipping.take().await),
                None => {
                    let Some(next) = take_turn(job, None).await else { return Ok(()) };
                    checking = next.0;
                    Some(next.1)
                }
            };
            loop {
                checker = checker.count(job, checking, &gauge).await?;
                // Give up the turn, so that no other stream waits for InfluxDB.
                held.take_if(|_| checker.windows.points.as_ref().is_some_and(|points| !points.is_empty()));
                checker.windows.write_points().await;
                if checker.entries.is_empty() && !checker.windows.is_busy() {
                    break;
                } else if checker.decoder.is_unprepared() {
                    held = None;
                    checker.decoder.prepare().await?;
                }
                // What has not been committed is read again.
                let Some(next) = take_turn(job, held).await else { return Ok(()) };
                (checking, held) = (next.0, Some(next.1));
            }
            gauge.reach(&reader);
            if lancer_model::now_ms() - reader.position().clock_ms < LIVE_MS || !reader.is_behind() {
                checker.windows.points.iter_mut().for_each(Points::has_caught_up);
            }
            turn = held.filter(|_| checking != Checking::Paused);
        } else {
            turn = None;
            let gathered = async {
                partition.reaches(position.offset).await;
                sleep(LINGER).await;
            };
            tokio::select! {
                () = gathered => {}
                () = partition.hurried(committed.offset) => {}
                () = job.stop.cancelled() => {}
                () = sleep_until(commit_at), if position != committed => {}
                ticked = partition.reaches_time(next_end_ms) => ticked?,
            }
        }
    }
}

/// Waits for a turn, and returns it with the checking mode that the load allows. `None` if asked to stop first.
async fn take_turn(job: &Job, mut last: Option<Turn>) -> Option<(Checking, Turn)> {
    let (quality, priority, mut strain) = (&job.quality, job.stream.spec.priority, job.quality.strain());
    loop {
        let checking = quality.governor.checking(priority);
        if checking == Checking::Paused {
            drop(last);
            return Some((checking, quality.skipping.take().await));
        }
        tokio::select! {
            turn = quality.turns.take_as(priority as u8, last.take()) => return Some((checking, turn)),
            _ = strain.wait_for(|strain| strain.degradation.checking(priority) != checking) => {}
            () = job.stop.cancelled() => return None,
        }
    }
}

impl Checker {
    /// Counts as many of its entries as one turn allows.
    async fn count(mut self, job: &Job, checking: Checking, gauge: &Gauge) -> Result<Self> {
        let events_in = |entries: &[Entry]| entries.iter().map(Entry::accepted).sum::<u64>();
        let before = events_in(&self.entries);
        if !self.windows.is_busy() && (checking == Checking::Paused || before == 0) {
            while !self.entries.is_empty() {
                self.windows.take(&mut self.entries, checking)?;
            }
            gauge.finish(before, 0);
            return Ok(self);
        }
        let count = move || {
            let (started, mut checked) = (Instant::now(), 0);
            while started.elapsed() < TURN && !self.decoder.is_unprepared() {
                match self.windows.is_busy() {
                    true => self.windows.check(&mut self.decoder, &mut self.evaluator)?,
                    false if self.entries.is_empty() => break,
                    false => checked += self.windows.take(&mut self.entries, checking)?,
                }
            }
            let events = before - events_in(&self.entries);
            Result::Ok((self, events, checked))
        };
        gauge.begin();
        let (checker, events, checked) = job.quality.threads.run(count).await?;
        gauge.finish(events, checked);
        Ok(checker)
    }
}

/// Opens a reader at `from`, or later if no rule starts so early or the buffer no longer goes back so far.
async fn resume(
    job: &Job,
    partition: &Partition,
    from: Position,
    windows: &mut OpenWindows,
) -> Result<Reader> {
    let first_of = |version: &RuleVersion| {
        if windows.begins_empty && version.is_original() { 0 } else { version.from_ms }
    };
    let first_ms = job.rules.iter().map(|(version, _)| first_of(version)).min().unwrap_or(0);
    let reader = partition.reader(Start::Since(from, first_ms), Depth::Events).await?;
    let at = reader.position();
    if at.events > from.events && at.clock_ms >= first_ms {
        windows.miss_until(at.clock_ms)?;
    } else {
        windows.advance(at.clock_ms)?;
    }
    Ok(reader)
}

async fn commit(job: &Job, claim: &Claim, position: Position, windows: &mut OpenWindows) -> Result<()> {
    let (state, partials) = (windows.state()?, std::mem::take(&mut windows.closed));
    let stepped_back = std::mem::take(&mut windows.stepped_back);
    let commit = Commit {
        position,
        state,
        partials,
        stepped_back,
        if_revision: Some(job.stream.revision),
        ..Commit::default()
    };
    job.quality.failpoints.reach("quality.counted");
    job.quality.buffer.catalog().commit(claim, commit).await?;
    job.quality.failpoints.reach("quality.recorded");
    if std::mem::take(&mut windows.has_ended) {
        job.progressed.notify_one();
    }
    Ok(())
}
