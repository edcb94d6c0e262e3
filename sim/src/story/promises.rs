//! The promises of `docs/guarantees.md`, as they must hold once the faults are over.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lancer_catalog::{Commit, Error, RESULTS, WindowResults};
use lancer_model::api::Audit;
use lancer_model::clock::is_future;

use super::Story;
use super::files::{self, Ids};
use super::plan::{DEAD, PICKY, TABLE};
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
        if self.plan.erases {
            self.an_erasure_is_finished()?;
        }
        self.a_table_keeps_no_orphan()?;
        self.every_file_is_as_it_was_committed()?;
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

    fn an_erasure_is_finished(&mut self) -> Result<()> {
        self.wait_until("an erasure is not finished", |story| {
            // No event may have had the column.
            let is_empty = story.audit()?.sinks["lake"].delivered == 0;
            let left = if is_empty {
                Vec::new()
            } else {
                story.server.ask(|parts| async move { parts.erase().await })?
            };
            ensure!(left.is_empty(), "{left:?}");
            Ok(true)
        })?;
        world::count("events erased", self.audit()?.sinks["lake"].erased);
        Ok(())
    }

    fn a_table_keeps_no_orphan(&mut self) -> Result<()> {
        let dir = self.server.dir.join(TABLE);
        if dir.exists() && self.rng.u32(..16) == 0 {
            sleep(Duration::from_secs(40 * 60));
            let orphans = files::orphans(&dir)?;
            ensure!(orphans.is_empty(), "the table has the orphans {orphans:?}");
            world::count("tables swept", 1);
        }
        Ok(())
    }

    fn every_file_is_as_it_was_committed(&mut self) -> Result<()> {
        self.settle()?;
        balances(
            &self
                .server
                .ask(|parts| async move { Ok(parts.collector.audit(&parts.stream()?, None, true).await?) })?,
        )?;
        files::have_one_type(&self.server.dir, &self.plan)
    }

    /// That nothing is there twice is checked at every look.
    fn what_was_acknowledged_is_there(&self, held: &BTreeMap<String, Ids>) -> Result<()> {
        let diaries: Vec<_> = self.senders.iter().map(|sender| sender.diary()).collect();
        for (sink, ids) in held {
            let is_wanted = |id: &&u64| {
                !is_malformed(**id) && !self.plan.is_erased(**id) && (sink != PICKY || id.is_multiple_of(2))
            };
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
        if let Some(alarm) = diaries.iter().find_map(|diary| diary.false_alarm.as_ref()) {
            bail!("a producer reports the loss of durable events: {alarm}");
        }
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
            ensure!(sink.kept() == events, "sink {name} holds {events} events, and the ledger says {sink:?}");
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

    fn last_window_end_ms(&self) -> Result<i64> {
        let last_ms = self.server.ask(|parts| async move {
            let partitions = parts.buffer.partitions(&*parts.stream()?).await?;
            let last_ms = || partitions.iter().map(|partition| partition.end().clock_ms).max().unwrap_or(0);
            // A server that has just started takes a second to set back an arrival time that is in the future.
            while is_future(last_ms()) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Ok(last_ms())
        })?;
        Ok((last_ms as u64 + 1).next_multiple_of(super::plan::WINDOW_SECONDS * 1000) as i64)
    }

    fn results(&mut self) -> Result<Vec<WindowResults>> {
        let end_ms = self.last_window_end_ms()?;
        self.wait_until(&format!("the window that ends at {end_ms} is not judged"), |story| {
            story.server.ask(|parts| async move {
                let survey = parts.buffer.catalog().survey(parts.stream()?.id).await?;
                Ok(survey.of(RESULTS, 0).position.clock_ms >= end_ms)
            })
        })?;
        self.server.ask(|parts| async move {
            let (mut all, id) = (Vec::<WindowResults>::new(), parts.stream()?.id);
            loop {
                // Events that were judged under a clock that was ahead have results in the future.
                let after = all.last().map_or((0, 0, 0), WindowResults::cursor);
                let page = parts.buffer.catalog().results_until(id, None, after, i64::MAX);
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
        let judged_ms = self.last_window_end_ms()?;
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
            // Under a clock that was ahead, each rule has judged its own share of the empty windows that are yet to come.
            let is_past = |(end, count): &(&i64, &u64)| **end <= judged_ms || **count > 0;
            // If the clock has gone back, it may begin before the stream did, with windows that must be empty.
            let first_end = values["events"].keys().next();
            let own = windows.iter().skip_while(|(end, count)| Some(*end) < first_end && **count == 0);
            // Events of a window that was closed early count with the next, but not for a rule that only begins there.
            let (mut since, mut own) = (since.peekable(), own.peekable());
            if self.was_ahead
                && since.peek().zip(own.peek()).is_some_and(|(all, own)| all.0 == own.0 && own.1 < all.1)
            {
                _ = (since.next(), own.next());
            }
            ensure!(
                since.filter(is_past).eq(own.filter(is_past)),
                "rule {rule}, which was added later, has missed events"
            );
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
        ensure!(sink.pending == 0 && sink.kept() == new.len() as u64, "after 2 s, a new sink is at {sink:?}");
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
