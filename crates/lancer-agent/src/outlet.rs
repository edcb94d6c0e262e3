//! One stream's output: its producer, its spool, and its status.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use lancer_client::{BatchBuilder, Note, Options, Producer};
use lancer_model::RateLimit;
use lancer_model::api::{AgentLoss, AgentReport};
use lancer_tasks::Stop;
use tokio::time::{Instant, sleep_until, timeout};

use crate::config::Config;
use crate::kubernetes::Pods;
use crate::{lock, say};

/// The spool is the backlog, so little needs to be in memory.
const MEMORY_BYTES: usize = 1 << 20;
const WAITING_PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPORTED_PROBLEMS: usize = 5;

/// The key of the note that holds the spool's random id and then its count of lost events, each a little-endian `u64`.
const LOST_KEY: &[u8] = b"lost";

pub struct Outlet {
    pub producer: Producer,
    /// The spool's notes, including the notes that are queued and not yet written.
    pub notes: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
    pub files: AtomicU64,
    pub unread_bytes: AtomicU64,
    /// Events and their bytes, since the agent started.
    pub read: [AtomicU64; 2],
    pub cut: AtomicU64,
    /// The spool's id, and an estimate of the events that vanished from files before they were read.
    pub lost: Mutex<[u64; 2]>,
    /// Its spool's directory.
    pub dir: PathBuf,
    stream: String,
    /// The problems of file inputs, by subject.
    problems: Mutex<BTreeMap<String, String>>,
    /// The problems of other inputs, by subject.
    other_problems: Mutex<BTreeMap<String, String>>,
    /// When the producer began waiting for a server, and the reason once it has been logged.
    waiting: Mutex<Option<(Instant, Option<String>)>>,
    /// When the stream last had no backlog, and how many events had been read by then.
    clear_at: Mutex<(Instant, u64)>,
}

impl Outlet {
    pub fn open(config: &Config, stream: &str) -> Result<Self> {
        let (mut options, name) = (Options::default(), stream.to_owned());
        (options.spool, options.spool_bytes, options.max_unacked_bytes, options.tls) =
            (Some(config.spool_dir(stream)), config.spool.bytes, MEMORY_BYTES, config.tls()?);
        options.on_problem = Arc::new(move |problem| say(&format!("stream {name}: {problem}")));
        // The producer gets its address later, from a server's API.
        let mut producer = Producer::start("", stream, options)?;
        let notes = producer.take_notes();
        if let Some(why) = crate::tail::newer_format(&notes) {
            bail!("cannot read a file's position in {}: {why}", config.spool_dir(stream).display());
        }
        let (files, unread_bytes, read, cut, problems) = Default::default();
        let lost = match notes.get(LOST_KEY).map(|value| value.as_chunks().0) {
            Some([id, events]) => [*id, *events].map(u64::from_le_bytes),
            _ => [fastrand::u64(..), 0],
        };
        Ok(Self {
            lost: lost.into(),
            dir: config.spool_dir(stream),
            notes: notes.into(),
            producer,
            files,
            unread_bytes,
            read,
            cut,
            stream: stream.to_owned(),
            problems,
            other_problems: Mutex::default(),
            waiting: Mutex::default(),
            clear_at: (Instant::now(), 0).into(),
        })
    }

    pub fn say(&self, message: &str) {
        say(&format!("stream {}: {message}", self.stream));
    }

    /// Adds to the count of lost events in the stream's reports.
    pub fn count_lost(&self, events: u64) {
        lock(&self.lost)[1] += events;
    }

    /// Returns the note that stores the count of lost events, unless the spool already has it.
    pub fn unsaved_loss(&self) -> Option<Note> {
        let lost = *lock(&self.lost);
        let note = Note { key: LOST_KEY.into(), value: lost.map(u64::to_le_bytes).concat() };
        (lost[1] > 0 && lock(&self.notes).get(LOST_KEY) != Some(&note.value)).then_some(note)
    }

    /// Replaces the ongoing problems, and logs the new ones.
    pub fn set_problems(&self, problems: BTreeMap<String, String>) {
        let old = std::mem::replace(&mut *lock(&self.problems), problems.clone());
        problems
            .iter()
            .filter(|(about, problem)| old.get(*about) != Some(problem))
            .for_each(|(_, problem)| self.say(problem));
    }

    /// Sets or clears the problem of a non-file input, and logs it if it is new.
    pub fn set_problem(&self, about: &str, problem: Option<String>) {
        let old = lock(&self.other_problems).remove(about);
        problem.iter().filter(|_| old != problem).for_each(|problem| self.say(problem));
        lock(&self.other_problems).extend(problem.map(|problem| (about.to_owned(), problem)));
    }

    /// Logs once when the server has accepted nothing for a while.
    pub fn watch_waiting(&self) {
        let (progress, mut waiting) = (self.producer.progress().borrow().clone(), lock(&self.waiting));
        let Some(reason) = progress.waiting.filter(|_| progress.refused.is_none()) else {
            return *waiting = None;
        };
        let (since, told) = waiting.get_or_insert((Instant::now(), None));
        if told.is_none() && since.elapsed() >= WAITING_PATIENCE {
            self.say(told.insert(format!("events wait in the spool: {reason}")));
        }
    }

    pub fn report(&self, host: &str) -> AgentReport {
        let (progress, unread_bytes, read) = (
            self.producer.progress().borrow().clone(),
            self.unread_bytes.load(Relaxed),
            self.read[0].load(Relaxed),
        );
        // A busy stream always has events in flight. It has no backlog if the events counted in `clear_at` are acknowledged.
        let mut clear_at = lock(&self.clear_at);
        let is_clear = progress.earlier == 0
            && progress.acknowledged >= clear_at.1
            && unread_bytes <= MEMORY_BYTES as u64;
        *clear_at = if is_clear { (Instant::now(), read) } else { *clear_at };
        let problems: Vec<_> = progress
            .refused
            .into_iter()
            .chain(progress.spool_trouble)
            .chain(lock(&self.waiting).clone().and_then(|(_, told)| told))
            .chain(lock(&self.other_problems).values().cloned())
            .chain(lock(&self.problems).values().cloned())
            .collect();
        let [spool, events] = *lock(&self.lost);
        AgentReport {
            lost: (events > 0).then(|| AgentLoss { spool: format!("{spool:016x}"), events }),
            host: host.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            files: self.files.load(Relaxed),
            unread_bytes,
            spooled: progress.earlier + read.saturating_sub(progress.acknowledged),
            behind_s: clear_at.0.elapsed().as_secs(),
            problems: problems
                .iter()
                .take(MAX_REPORTED_PROBLEMS)
                .map(|problem| problem[..problem.floor_char_boundary(300)].replace(char::is_control, "?"))
                .collect(),
        }
    }

    /// Stores what is in memory, and gives the server a moment to take the rest.
    pub async fn close(&self, grace: Duration) {
        if timeout(grace, self.producer.sync()).await.is_err() {
            self.say("cannot write the events in memory to the spool before stopping. Lines from files will be read again; events from sockets are lost");
        }
        if timeout(grace, self.producer.flush()).await != Ok(Ok(())) {
            self.say(&format!("{} events wait in its spool for the next start", self.report("").spooled));
        }
    }
}

/// The agent's rate limit, which all its inputs share.
pub struct Limiter {
    limit: RateLimit,
    /// When the rate limit will have caught up with everything sent so far.
    paid_until: Mutex<Instant>,
}

impl Limiter {
    pub fn new(limit: RateLimit) -> Self {
        Self { limit, paid_until: Instant::now().into() }
    }

    /// The events and the bytes at which a batch is full: a tenth of a second's worth.
    pub fn batch_limits(&self) -> [usize; 2] {
        [self.limit.events, self.limit.bytes.map(|size| size.bytes)]
            .map(|rate| rate.map_or(usize::MAX, |rate| rate.div_ceil(10) as usize))
    }

    /// Charges a batch to the rate limit, and returns when it may be sent.
    fn reserve(&self, events: &BatchBuilder) -> Instant {
        let seconds = |amount: usize, rate: Option<u64>| rate.map_or(0.0, |rate| amount as f64 / rate as f64);
        let cost = seconds(events.events(), self.limit.events)
            .max(seconds(events.contents()[0].len(), self.limit.bytes.map(|size| size.bytes)));
        let mut paid_until = lock(&self.paid_until);
        let turn = Instant::now().max(*paid_until);
        *paid_until = turn + Duration::from_secs_f64(cost);
        turn
    }
}

/// How an input of one configuration hands over its events.
#[derive(Clone)]
pub struct Feed {
    pub pods: Arc<Pods>,
    pub outlet: Arc<Outlet>,
    pub limiter: Arc<Limiter>,
    pub labels: Vec<(String, String)>,
    pub stop: Stop,
}

impl Feed {
    /// Queues a batch. Waits for the rate limit, unless the input is stopping, and for room.
    /// If this is cancelled, `events` is unchanged.
    pub async fn send(&self, events: &mut BatchBuilder, labels: &[(&str, &str)], note: Option<Note>) {
        if let Some(turn) = Some(self.limiter.reserve(events)).filter(|turn| *turn > Instant::now()) {
            self.stop.run_until_cancelled(sleep_until(turn)).await;
        }
        let labels: Vec<_> = self
            .labels
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .chain(labels.iter().copied())
            .collect();
        let amounts = [events.events(), events.contents()[0].len()];
        self.outlet
            .producer
            .send_batch(events, &labels, note.clone())
            .await
            .expect("labels and notes are short, and a producer with a spool never stops");
        self.outlet
            .read
            .iter()
            .zip(amounts)
            .for_each(|(total, amount)| _ = total.fetch_add(amount as u64, Relaxed));
        match note {
            Some(Note { key, value }) if value.is_empty() => _ = lock(&self.outlet.notes).remove(&key),
            Some(Note { key, value }) => _ = lock(&self.outlet.notes).insert(key, value),
            None => {}
        }
    }
}
