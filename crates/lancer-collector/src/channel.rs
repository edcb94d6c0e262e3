//! One partition going to one sink.
//!
//! A commit has three steps. The sink makes its output durable but hidden; one transaction records the
//! position, the counts, the dead letters and that output; the sink closes the hours that are over.
//! After any failure the channel starts again from the catalog, which finishes a commit or discards it.

use std::sync::Arc;
use std::time::Duration;

use lancer_buffer::{Depth, Partition, Reader, Start};
use lancer_catalog::{Pile, Streams};
use lancer_model::clock::unsettled_until_ms;
use lancer_model::{Count, SinkSpec, Stream};
use lancer_tasks::{Stop, Turn, pause};
use tokio::time::{Instant, sleep, sleep_until};

use crate::delivery::Delivery;
use crate::identity::Held;
use crate::inherited::Inherited;
use crate::journal::Journal;
use crate::upkeep::{Erasing, Upkeep};
use crate::{Collector, Error, Result, intent, ledger, sink};

/// A channel that has caught up lets events gather this long, so that a trickle is decoded in bulk.
const LINGER: Duration = Duration::from_millis(200);
/// How often a channel checks whether the other partitions have also passed an hour.
const POLL: Duration = Duration::from_millis(250);
/// How long to wait before retrying a sink that needs fixing, unless a caller is waiting for it.
const REST: Duration = Duration::from_secs(30);

pub(crate) async fn run(
    collector: Collector,
    stream: Arc<Stream>,
    sink: String,
    partition: Partition,
    stop: Stop,
) -> Result<()> {
    let (journal, outcome) = loop {
        let mut journal = Journal::claim(&collector, stream.id, &sink, partition.index()).await?;
        let deliver = async {
            Channel::open(&collector, stream.clone(), &mut journal, partition.clone())
                .await?
                .deliver(&stop)
                .await
        };
        match deliver.await {
            Err(Error::Again) if pause(&stop, Duration::from_millis(fastrand::u64(20..100))).await => {}
            outcome => break (journal, outcome),
        }
    };
    use lancer_buffer::Error::{Kafka, Source};
    if let Err(error @ (Error::Sink(_) | Error::Stopped(_) | Error::Buffer(Kafka(_) | Source(_)))) = &outcome
    {
        collector.catalog().report_error(&journal.claim, &error.to_string()).await?;
    }
    if let Err(Error::Stopped(_)) = &outcome {
        tokio::select! {
            _ = pause(&stop, REST) => {}
            () = partition.hurried(journal.position.offset) => {}
        }
    }
    outcome
}

struct Channel<'a> {
    collector: &'a Collector,
    stream: Arc<Stream>,
    journal: &'a mut Journal,
    partition: Partition,
    reader: Reader,
    /// When the oldest uncommitted record must be committed.
    deadline: Option<Instant>,
    /// How long events gathered before the next read. This counts towards the commit interval.
    linger: Duration,
    /// `None` only while the delivery is working on another thread.
    delivery: Option<Box<Delivery>>,
    upkeep: Upkeep,
    /// The version of the stream's schema at the sink's last upkeep step.
    tended: u32,
    erasing: Option<Erasing>,
    /// The number of a replay of its dead letters that has been asked for.
    replay: Option<u32>,
}

impl<'a> Channel<'a> {
    async fn open(
        collector: &'a Collector,
        stream: Arc<Stream>,
        journal: &'a mut Journal,
        partition: Partition,
    ) -> Result<Self> {
        intent::settle(collector, &stream, journal).await?;
        let name = journal.claim.reader.clone();
        let checkpoint = collector.catalog().survey(stream.id).await?.of(&name, partition.index());
        journal.schema = checkpoint.schema;
        let reader = partition.reader(Start::At(journal.position), Depth::Events).await?;

        let began = stream.sink_added_at(&name);
        let is_new = std::mem::replace(&mut journal.state.began, began) != began;
        let begins_ms =
            if is_new { stream.created_ms.max(reader.position().clock_ms) } else { stream.created_ms };
        let sink = sink::open(collector, &stream, journal, begins_ms);
        let delivery = Some(Box::new(Delivery::new(collector.catalog(), &stream, &name, sink)?));
        let replays = stream.steering(&name).replays;
        let mut channel = Self {
            collector,
            stream,
            journal,
            partition,
            reader,
            deadline: None,
            linger: LINGER,
            delivery,
            upkeep: Upkeep::More,
            tended: 0,
            erasing: None,
            replay: None,
        };

        // This needs no sink, so the channel of a dead sink still records where it began and what it has missed.
        if is_new || channel.is_dirty() {
            channel
                .count_gap(checkpoint.counts.settled(), if is_new { Count::BeforeStart } else { Count::Lost })
                .await?;
            let commit = here(&mut channel.delivery).take_commit(channel.reader.position());
            channel.journal.record(commit).await?;
        }
        here(&mut channel.delivery).sink.recover(channel.journal).await?;
        if !checkpoint.has_adopted {
            here(&mut channel.delivery).sink.adopt(channel.journal).await?;
        }
        channel.erasing = Erasing::begin(&channel.stream, &checkpoint, channel.journal).await?;
        channel.recall_inherited().await?;
        channel.close_hours().await?;
        channel.replay = (checkpoint.replays < replays).then_some(replays);
        Ok(channel)
    }

    /// Whether the stream was recovered, and the channel has yet to pass the events that the sink may already hold.
    fn is_recovering(&self) -> bool {
        self.stream
            .recovered_to
            .get(self.partition.index() as usize)
            .is_some_and(|end| self.journal.position.offset < *end)
    }

    async fn recall_inherited(&mut self) -> Result<()> {
        if self.is_recovering() {
            let (mut inherited, delivery) = (Inherited::default(), here(&mut self.delivery));
            let mut note = |(_, held): Held| {
                held.into_iter().for_each(|(producer, seq)| inherited.insert(producer, seq))
            };
            delivery.sink.visit(self.journal, &mut note).await?;
            delivery.inherited = Some(inherited);
        }
        Ok(())
    }

    async fn deliver(mut self, stop: &Stop) -> Result<()> {
        self.tend().await?;
        while self.upkeep == Upkeep::Urgent {
            if stop.is_cancelled() {
                return Ok(());
            }
            self.tend().await?;
        }
        if self.stream.has_quarantine() && self.deliver_again(Pile::Released).await? {
            self.commit().await?;
        }
        if let Some(number) = self.replay {
            self.deliver_again(Pile::Dead).await?;
            here(&mut self.delivery).commit.replays = Some(number);
            self.commit().await?;
        }
        here(&mut self.delivery).decoder.share(
            &self.collector.runs,
            self.partition.index(),
            self.reader.position().offset,
        );
        while !stop.is_cancelled() {
            if self.upkeep == Upkeep::Urgent {
                self.tend().await?;
            } else if self.is_commit_due() {
                self.require_room().await?;
                self.commit().await?;
                self.tend().await?;
            } else if self.reader.is_behind() {
                self.read().await?;
            } else if self.upkeep.is_due() {
                self.tend().await?;
            } else {
                stop.run_until_cancelled(self.idle()).await.transpose()?;
                if !self.is_dirty() && self.ends_an_hour() {
                    here(&mut self.delivery).sink.close_hours(self.journal).await?;
                }
            }
        }
        if self.is_dirty() { self.commit().await } else { Ok(()) }
    }

    /// Does one step of its sink's upkeep, and one of any erasure.
    async fn tend(&mut self) -> Result<()> {
        let (sink, records) = (&mut *here(&mut self.delivery).sink, self.journal.records);
        self.tended = self.collector.catalog().refresh(&self.stream)?.schema.version();
        self.upkeep = sink.tend(self.journal).await?;
        if let Some(erasing) = self.erasing.as_ref().filter(|_| self.upkeep != Upkeep::Urgent) {
            let left = erasing.step(sink, self.journal).await?;
            self.upkeep = self.upkeep.min(left);
            self.erasing.take_if(|_| left == Upkeep::Done);
        }
        if self.journal.records > records {
            self.collector.catalog().mark_published(&self.journal.claim).await?;
        }
        Ok(())
    }

    /// Requires room for dead letters. They can be far larger than their batches, so refusing new batches is not enough.
    async fn require_room(&mut self) -> Result<()> {
        let commit = &here(&mut self.delivery).commit;
        if commit.letters.is_empty() && commit.quarantined.is_empty() {
            return Ok(());
        }
        let stream = self.collector.catalog().refresh(&self.stream)?;
        let (used, quota) = (
            self.collector.buffer.measure_dead_letters().await?.remove(&stream.id),
            stream.spec.buffer.quota,
        );
        match used.is_some_and(|used| used >= quota.bytes) {
            true => Err(Error::Stopped(
                lancer_buffer::Full::DeadLetters(stream.name().to_owned(), quota).to_string(),
            )),
            false => Ok(()),
        }
    }

    /// Waits for a turn at the processor, at the stream's current priority.
    fn take_turn(&self) -> impl Future<Output = Turn> + use<'a> {
        let stream = self.collector.catalog().refresh(&self.stream).unwrap_or_else(|_| self.stream.clone());
        self.collector.turns.take_by(stream.spec.priority as u8)
    }

    /// Processes the delivery's entries, one CPU turn at a time. No turn is held while waiting for others.
    async fn work_through(&mut self, mut turn: Option<Turn>) -> Result<()> {
        loop {
            let held = match turn.take() {
                Some(turn) => turn,
                None => self.take_turn().await,
            };
            if self.work(Delivery::work).await? {
                return Ok(());
            }
            drop(held);
            here(&mut self.delivery).decoder.prepare().await?;
        }
    }

    fn is_dirty(&self) -> bool {
        self.reader.position() > self.journal.position
    }

    fn ends_an_hour(&mut self) -> bool {
        here(&mut self.delivery)
            .sink
            .next_due_ms(self.journal)
            .is_some_and(|due_ms| due_ms <= self.reader.position().clock_ms)
    }

    fn is_commit_due(&mut self) -> bool {
        let is_awaited =
            self.partition.is_hurried(self.journal.position.offset, self.reader.position().offset);
        let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        // In a backlog, hours pass too quickly for each to get a commit of its own.
        let ends_an_hour = !self.reader.is_behind() && self.ends_an_hour();
        self.is_dirty() && (is_awaited || is_late || ends_an_hour || here(&mut self.delivery).is_full())
    }

    /// Waits for records, for a reason to commit, for an hour to end, or for upkeep to be due.
    async fn idle(&mut self) -> Result<()> {
        let (position, due_ms) =
            (self.reader.position(), here(&mut self.delivery).sink.next_due_ms(self.journal));
        let (interval, has_files) = (self.commit_interval(), self.spec().kind.has_files());
        let gathered = async {
            self.partition.reaches(position.offset).await;
            // Rows that cannot wait in memory would make tiny row groups, so their events wait in the buffer.
            let is_crowded = has_files && self.collector.budget.is_tight();
            self.linger = if is_crowded { LINGER.max(interval / 4) } else { LINGER };
            sleep(self.linger).await;
        };
        let hour_ends = async {
            match due_ms {
                // The time is a guess, and a correction would leave `due_ms` far ahead.
                Some(_) if unsettled_until_ms().is_some() => sleep(4 * POLL).await,
                Some(due_ms) if due_ms > position.clock_ms => {
                    return self.partition.reaches_time(due_ms).await;
                }
                Some(_) => sleep(POLL).await,
                None => std::future::pending().await,
            }
            Ok(())
        };
        let (mut streams, name, tended) = (self.collector.catalog().watch(), self.stream.name(), self.tended);
        let is_changed =
            |all: &Arc<Streams>| all.get(name).is_some_and(|stream| stream.schema.version() > tended);
        let upkeep_at = if let Upkeep::At(at) = self.upkeep { Some(at) } else { None };
        tokio::select! {
            () = gathered => {}
            () = async { drop(streams.wait_for(is_changed).await) }, if has_files => self.upkeep = Upkeep::More,
            () = sleep_until(upkeep_at.unwrap_or_else(Instant::now)), if upkeep_at.is_some() => {}
            () = self.partition.hurried(self.journal.position.offset) => {}
            () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => {}
            ticked = hour_ends => ticked?,
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<()> {
        let (read, turn) = self.take_turn().await.through(self.reader.read()).await;
        match read {
            Err(lancer_buffer::Error::Trimmed) => {
                drop(turn);
                let read = self.reader.accepted();
                self.reader = self.partition.reader(Start::At(self.reader.position()), Depth::Events).await?;
                self.count_gap(read, Count::Lost).await?;
            }
            read => {
                here(&mut self.delivery).add(read?);
                self.work_through(turn).await?;
            }
        }
        let left = self.commit_interval().saturating_sub(std::mem::replace(&mut self.linger, LINGER));
        self.deadline.get_or_insert_with(|| Instant::now() + left);
        Ok(())
    }

    fn spec(&self) -> &SinkSpec {
        &self.stream.spec.sinks[&self.journal.claim.reader]
    }

    fn commit_interval(&self) -> Duration {
        self.spec().commit_interval().into()
    }

    /// Counts the events between `settled`, the number already dealt with, and the reader's position.
    async fn count_gap(&mut self, settled: u64, count: Count) -> Result<()> {
        let (catalog, events) = (self.collector.catalog(), settled..self.reader.accepted());
        let gap = ledger::count_gap(catalog, self.stream.id, self.partition.index(), events, count).await?;
        gap.iter().for_each(|(minute, counts)| *here(&mut self.delivery).commit.counts.at(minute) += counts);
        Ok(())
    }

    /// Redelivers the events in one of the channel's piles, and returns whether there were any. Each event leaves the pile
    /// in the commit that delivers or refuses it.
    async fn deliver_again(&mut self, pile: Pile) -> Result<bool> {
        let (catalog, mut after) = (self.collector.catalog(), None);
        while let Some(stored) = catalog
            .next_dead_letters(
                self.stream.id,
                (&self.journal.claim.reader, pile),
                self.partition.index(),
                after,
            )
            .await?
        {
            after = Some((stored.offset, stored.first_seq));
            let (stream, turn) = (catalog.refresh(&self.stream)?, self.take_turn().await);
            self.work(move |delivery| delivery.add_again(&stream, pile, &stored)).await?;
            self.work_through(Some(turn)).await?;
            if here(&mut self.delivery).is_full() {
                self.commit().await?;
            }
        }
        Ok(after.is_some())
    }

    async fn commit(&mut self) -> Result<()> {
        let (began, turn) = (Instant::now(), self.take_turn().await);
        self.work(|delivery| delivery.sink.finish()).await?;
        drop(turn);
        let refusals = here(&mut self.delivery).sink.prepare().await?;
        if !refusals.is_empty() {
            let _turn = self.take_turn().await;
            self.work(move |delivery| delivery.refuse(refusals)).await?;
        }
        self.collector.failpoints.reach("channel.prepared");
        let delivery = here(&mut self.delivery);
        let commit = delivery.take_commit(self.reader.position());
        delivery.sink.commit(self.journal, commit).await?;
        if let Some(sink) = self.stream.spec.sinks.get(&self.journal.claim.reader) {
            let mut times = lancer_tasks::lock(&self.collector.commit_times);
            times.entry(sink.kind.to_string()).or_default().observe(began.elapsed());
        }
        self.deadline = None;
        if !self.is_recovering() {
            here(&mut self.delivery).inherited = None;
        }
        self.close_hours().await
    }

    async fn close_hours(&mut self) -> Result<()> {
        self.collector.failpoints.reach("channel.published");
        here(&mut self.delivery).sink.close_hours(self.journal).await?;
        self.collector.failpoints.reach("channel.marked");
        Ok(self.collector.catalog().mark_published(&self.journal.claim).await?)
    }

    /// Does heavy work, for which the caller holds a turn.
    async fn work<T: Send + 'static>(&mut self, job: impl FnOnce(&mut Delivery) -> T + Send + 'static) -> T {
        let mut delivery = self.delivery.take();
        let (outcome, delivery) =
            self.collector.threads.run(move || (job(here(&mut delivery)), delivery)).await;
        self.delivery = delivery;
        outcome
    }
}

fn here(delivery: &mut Option<Box<Delivery>>) -> &mut Delivery {
    delivery.as_mut().expect("the delivery is taken only during an await, and put back after it")
}
