//! The promises of `docs/guarantees.md`, as they must hold once the faults are over.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lancer_catalog::{Commit, Error, RESULTS, WindowResults};
use lancer_model::api::Audit;

use super::Story;
use super::files::Ids;
use super::plan::{DEAD, PICKY};
use super::producer::{id_of, is_malformed};
use crate::world;

const LARGE_BYTES: usize = 100_000;

impl Story {
    pub(super) fn check_promises(&mut self) -> Result<()> {
        self.wait_until("the stream's spec cannot be applied", |story| {
            story.server.apply(&story.plan).map(|()| true)
        })?;
        self.a_dead_sink_holds_up_no_other()?;
        std::fs::remove_file(&self.plan.obstacle)?;
        self.settle()?;
        self.a_replaced_owner_can_record_nothing()?;
        self.an_hour_that_is_over_is_marked()?;
        if self.plan.has_rules() && !self.plan.is_cramped {
            self.all_rules_share_one_read()?;
        }
        let (audit, held) = (self.audit()?, self.sightings.look(&self.server.dir, &self.plan)?);
        self.what_was_acknowledged_is_there(&held)?;
        self.every_event_is_accounted_for(&audit, &held)?;
        if self.plan.has_rules() {
            self.rules_count_each_event_once(&held["lake"])?;
        }
        if self.rng.u32(..8) == 0 {
            self.a_new_sink_starts_at_once(&held)?;
        }
        world::count("events accepted", audit.accepted);
        world::count("events sent again, and dropped", audit.duplicates);
        Ok(())
    }

    fn audit(&self) -> Result<Audit> {
        self.server
            .ask(|parts| async move { Ok(parts.collector.audit(&parts.stream()?, None, false).await?) })
    }

    fn flush(&self) -> Result<()> {
        self.server
            .ask(|parts| async move { Ok(parts.collector.flush(&[parts.stream()?], Duration::ZERO).await?) })
    }

    fn settle(&mut self) -> Result<()> {
        self.wait_until("the sinks do not catch up", |story| story.flush().map(|()| true))
    }

    fn a_dead_sink_holds_up_no_other(&mut self) -> Result<()> {
        self.wait_until("a healthy sink does not catch up", |story| {
            _ = story.flush();
            Ok(story.audit()?.sinks.iter().all(|(name, sink)| name == DEAD || sink.pending == 0))
        })
    }

    fn a_replaced_owner_can_record_nothing(&mut self) -> Result<()> {
        for claim in std::mem::take(&mut self.frozen) {
            self.server.ask(|parts| async move {
                let catalog = parts.buffer.catalog();
                let position = catalog.survey(claim.stream).await?.of(&claim.reader, 0).position;
                // Only a checkpoint that has moved is sure to have had another owner.
                if position > claim.position {
                    let commit = catalog.commit(&claim, Commit { position, ..Commit::default() }).await;
                    let outcomes = [commit, catalog.mark_published(&claim).await];
                    let is_refused = outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Superseded)));
                    ensure!(is_refused, "an owner that wakes after it was replaced is told {outcomes:?}");
                    world::count("frozen owners woken", 1);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn an_hour_that_is_over_is_marked(&mut self) -> Result<()> {
        let hours =
            self.plan.sinks(&self.server.dir).into_iter().map(|(_, dir)| dir.join("dt=2026-12-01/hour=08"));
        let hours: Vec<_> = hours.filter(|hour| hour.exists()).collect();
        let are_marked = |_: &Self| Ok(hours.iter().all(|hour| hour.join("_SUCCESS").exists()));
        self.wait_until("an hour is not marked", are_marked).or_else(|complaint| {
            // After what looks like a long stop, the server marks no hour for ten minutes.
            ensure!(self.was_behind, complaint);
            sleep(Duration::from_secs(600));
            self.wait_until("an hour is not marked", are_marked)
        })
    }

    /// That nothing is there twice is checked at every look.
    fn what_was_acknowledged_is_there(&self, held: &BTreeMap<String, Ids>) -> Result<()> {
        let diaries: Vec<_> = self.senders.iter().map(|sender| sender.diary()).collect();
        for (sink, ids) in held {
            let is_wanted = |id: &&u64| !is_malformed(**id) && (sink != PICKY || id.is_multiple_of(2));
            let promised = diaries.iter().flat_map(|diary| &diary.promised);
            let lost: Vec<_> =
                promised.chain(&held["lake"]).filter(is_wanted).filter(|id| !ids.contains(id)).collect();
            ensure!(
                lost.is_empty(),
                "sink {sink} lacks {} events, the first of them {}",
                lost.len(),
                lost[0]
            );
            let was_sent = |id: &&u64| is_wanted(id) && diaries.iter().any(|diary| diary.sent.contains(id));
            ensure!(ids.iter().all(|id| was_sent(&id)), "sink {sink} has an event that is not meant for it");
        }
        Ok(())
    }

    fn every_event_is_accounted_for(&self, audit: &Audit, held: &BTreeMap<String, Ids>) -> Result<()> {
        balances(audit)?;
        let diaries: Vec<_> = self.senders.iter().map(|sender| sender.diary()).collect();
        let sent: u64 = diaries.iter().map(|diary| diary.sent.end - diary.sent.start).sum();
        ensure!(
            audit.accepted + audit.missing <= sent,
            "{sent} events were sent, and the ledger has {audit:?}"
        );
        let all_letters = self.server.ask(|parts| async move {
            Ok(parts.collector.dead_letters(&*parts.stream()?, None, usize::MAX).await?)
        })?;
        for (name, sink) in &audit.sinks {
            let events = held[name].len() as u64;
            ensure!(
                sink.delivered == events,
                "sink {name} holds {events} events, and the ledger says {sink:?}"
            );
            let letters = all_letters.iter().filter(|letter| letter.sink == *name);
            let letters = Vec::from_iter(letters.map(|letter| id_of(&letter.event)));
            let ids: Ids = letters.iter().flatten().copied().filter(|id| is_malformed(*id)).collect();
            ensure!(
                ids.len() == letters.len() && ids.len() as u64 == sink.dead_lettered,
                "sink {name} has the dead letters {letters:?}, and the ledger says {sink:?}"
            );
            let mut promised = diaries.iter().flat_map(|diary| &diary.promised);
            let lost = promised.find(|id| is_malformed(**id) && !ids.contains(id));
            ensure!(lost.is_none(), "sink {name} lacks the dead letter {lost:?}");
        }
        Ok(())
    }

    fn results(&mut self) -> Result<Vec<WindowResults>> {
        let last_ms = self.server.ask(|parts| async move {
            let partitions = parts.buffer.partitions(&*parts.stream()?).await?;
            Ok(partitions.iter().map(|partition| partition.end().clock_ms).max().unwrap_or(0))
        })?;
        let end_ms = (last_ms as u64 + 1).next_multiple_of(super::plan::WINDOW_SECONDS * 1000) as i64;
        self.wait_until("the last window is not judged", |story| {
            story.server.ask(|parts| async move {
                let survey = parts.buffer.catalog().survey(parts.stream()?.id).await?;
                Ok(survey.of(RESULTS, 0).position.clock_ms >= end_ms)
            })
        })?;
        self.server.ask(|parts| async move {
            let (mut all, id) = (Vec::<WindowResults>::new(), parts.stream()?.id);
            loop {
                let page = parts.buffer.catalog().results(
                    id,
                    None,
                    all.last().map_or((0, 0, 0), WindowResults::cursor),
                );
                match page.await? {
                    page if page.is_empty() => return Ok(all),
                    page => all.extend(page),
                }
            }
        })
    }

    /// A rule may miss events only if its result says so.
    fn rules_count_each_event_once(&mut self, events: &Ids) -> Result<()> {
        let (mut values, mut has_skipped) = (BTreeMap::<_, BTreeMap<_, _>>::new(), false);
        for WindowResults { rule, end_ms, results, .. } in self.results()? {
            has_skipped |= results.iter().any(|result| result.note.is_some());
            let value =
                results.iter().filter_map(|result| result.value.as_ref()?.as_f64()).sum::<f64>() as u64;
            let earlier = values.entry(rule.clone()).or_default().insert(end_ms, value);
            ensure!(earlier.is_none(), "rule {rule} has judged a window twice");
        }
        ensure!(self.plan.is_cramped || !has_skipped, "a rule has skipped events, though there was room");
        for (rule, wanted) in [("events", events.len() as u64), ("ids", events.iter().sum())] {
            let found: u64 = values.get(rule).into_iter().flat_map(BTreeMap::values).sum();
            ensure!(
                found == wanted || (has_skipped && found < wanted),
                "rule {rule} comes to {found}, not {wanted}"
            );
        }
        for rule in self.plan.added_rules() {
            let Some(windows) = values.get(rule) else {
                // Otherwise an event has been sent since all were added.
                ensure!(self.plan.is_cramped, "rule {rule}, which was added later, has no result");
                continue;
            };
            let since = values["events"].range(*windows.keys().next().unwrap_or(&0)..);
            // If the clock has gone back, it may begin before the stream did, with windows that must be empty.
            let first_end = values["events"].keys().next();
            let own = windows.iter().skip_while(|(end, count)| Some(*end) < first_end && **count == 0);
            ensure!(since.eq(own), "rule {rule}, which was added later, has missed events");
        }
        Ok(())
    }

    fn all_rules_share_one_read(&mut self) -> Result<()> {
        // Any second owner has gone by then, and the first has found that out.
        sleep(Duration::from_secs(10));
        self.results()?;
        let (judged, bytes) = { self.server.host }.reads_during(|| {
            self.senders[0].send_large(LARGE_BYTES)?;
            self.settle().and_then(|()| self.results())
        });
        let reads = judged.map(|_| bytes / LARGE_BYTES as u64)?;
        ensure!(reads == 2, "an event was read {reads} times, for one sink and all the rules");
        Ok(())
    }

    fn a_new_sink_starts_at_once(&mut self, before: &BTreeMap<String, Ids>) -> Result<()> {
        self.plan.add_sink("new", &mut self.rng)["commit_interval"] = "100ms".into();
        self.server.apply(&self.plan)?;
        sleep(Duration::from_secs(2));
        let (audit, mut held) = (self.audit()?, self.sightings.look(&self.server.dir, &self.plan)?);
        let (new, sink) = (held.remove("new").unwrap_or_default(), &audit.sinks["new"]);
        balances(&audit)?;
        ensure!(
            sink.pending == 0 && sink.delivered == new.len() as u64,
            "after 2 s, a new sink is at {sink:?}"
        );
        ensure!(
            new.is_subset(&before["lake"]) && held == *before,
            "a new sink has changed what the sinks hold"
        );
        Ok(())
    }
}

/// Events may be missing: a producer that crashes tells of those that it had only begun to spool.
fn balances(audit: &Audit) -> Result<()> {
    let problems = Audit { missing: 0, ..audit.clone() }.problems();
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}
