//! Runs rules on live streams.
//!
//! Each partition has a [`worker`], which reads and decodes it once for all the stream's rules (the
//! map), and keeps a partial for each open window (the local reduce). Closed partials are committed
//! with its position. The stream's [`reducer`] merges them once every partition has passed a window,
//! judges it (the global reduce), looks for
//! the [`evidence`] of its failures, and commits the results with the alerts that they change.
//! In a cluster the workers may be on several nodes, and the reducer runs on the node that has partition 0.
//! Under [`overload`], the rules of lower-priority streams are sampled or paused.
//! Rules that are [`queries`] run beside the reducer.
//! With [`influx`], the aggregates of smaller streams' rules are worked out in InfluxDB.

mod evidence;
mod exact;
mod influx;
mod judging;
mod memos;
mod observed;
mod overload;
mod queries;
mod reducer;
mod windows;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use influx::Influx;
use lancer_buffer::Buffer;
use lancer_model::cluster::{Role, Strain};
use lancer_model::{Period, RuleVersion, Stream, Windows, stored};
use lancer_reader::SharedRuns;
use lancer_rules::Rule;
use lancer_tasks::{Failpoints, Stop, Supervisor, Threads, Turns, keep_running};
use overload::Governor;
pub use queries::Queries;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Buffer(#[from] lancer_buffer::Error),
    #[error(transparent)]
    Catalog(#[from] lancer_catalog::Error),
    #[error(transparent)]
    Rows(#[from] lancer_reader::Error),
    #[error("a stored rule cannot be parsed: {0}")]
    Rule(#[from] lancer_expr::Problem),
}

type Result<T> = std::result::Result<T, Error>;

/// Version 2 adds decimal numbers, and the state of the learned checks.
const STORED: stored::Version = stored::Version(2);

/// The quality engine.
#[derive(Debug, Clone)]
pub struct Quality {
    buffer: Buffer,
    /// Turns to run, granted by priority.
    turns: Turns,
    /// For paused workers, which only count events, and must not wait behind those that check them.
    skipping: Turns,
    /// These threads yield to ingestion and delivery.
    threads: Threads,
    runs: SharedRuns,
    governor: Governor,
    max_lag: Duration,
    exact: exact::Budget,
    influx: Option<Influx>,
    queries: Option<Queries>,
    started: tokio::time::Instant,
    failpoints: Failpoints,
}

/// One stream at one revision of its spec, as its workers and its reducer share it.
struct Job {
    quality: Quality,
    stream: Arc<Stream>,
    /// Each of the stream's rule versions that is not a query, parsed.
    rules: Arc<[(RuleVersion, Rule)]>,
    /// The partitions that this node reads.
    own: Vec<u32>,
    /// Tells the reducer that a worker has committed the end of a window.
    progressed: Notify,
    stop: Stop,
}

impl Job {
    /// Returns the number of the stream's last erasure, unless the given checkpoint has already handled it.
    async fn unheard_erasures(&self, reader: &str, partition: u32) -> Result<Option<u32>> {
        let asked = self.stream.erasures;
        let catalog = self.quality.buffer.catalog();
        Ok((asked > 0 && catalog.survey(self.stream.id).await?.of(reader, partition).erasures < asked)
            .then_some(asked))
    }
}

impl Quality {
    /// By default, the memory for the exact counts of all rules: about three million values.
    pub const EXACT_MEMORY: lancer_model::Size = lancer_model::Size::mib(64);

    /// Creates an engine over a buffer's streams. It sheds load when it is `max_lag` behind and falling further behind.
    pub fn new(
        buffer: Buffer,
        runs: SharedRuns,
        max_lag: Duration,
        influx: Option<Influx>,
        failpoints: Failpoints,
    ) -> Self {
        let (turns, skipping) = (Turns::per_core(), Turns::per_core());
        Self {
            buffer,
            turns,
            skipping,
            threads: Threads::yielding("rules"),
            runs,
            governor: Governor::default(),
            max_lag,
            exact: exact::Budget::new(Self::EXACT_MEMORY),
            influx,
            queries: None,
            started: tokio::time::Instant::now(),
            failpoints,
        }
    }

    /// Sets the memory limit for the exact counts of all rules.
    #[must_use]
    pub fn with_exact_memory(self, limit: lancer_model::Size) -> Self {
        Self { exact: exact::Budget::new(limit), ..self }
    }

    /// Sets the runner for `query:` rules.
    #[must_use]
    pub fn with_queries(self, queries: Queries) -> Self {
        Self { queries: Some(queries), ..self }
    }

    /// Subscribes to the engine's overload state.
    pub fn strain(&self) -> watch::Receiver<Strain> {
        self.governor.strain.subscribe()
    }

    /// Checks every stream that has rules, until asked to stop.
    ///
    /// A changed stream starts again from its checkpoints, where its open windows are. Its old workers
    /// can commit nothing more, so no partition can get past the start of a rule without knowing of it.
    pub async fn run(self, stop: Stop) {
        let catalog = self.buffer.catalog();
        let (mut changes, mut moves) = (catalog.watch(), catalog.watch_placements());
        let mut governing = std::pin::pin!(self.governor.run(self.turns.count(), self.max_lag));
        let mut supervisor = Supervisor::default();
        loop {
            let streams: HashMap<_, _> =
                changes.borrow_and_update().values().map(|stream| (stream.id, stream.clone())).collect();
            let share_of = |stream: &Arc<Stream>| {
                let own: Vec<_> = (0..stream.partitions())
                    .filter(|index| catalog.owns(stream.id, Role::Quality, *index))
                    .collect();
                (!stream.rules.is_empty() && !own.is_empty())
                    .then_some((stream.id, ((stream.revision, stream.erasures), own)))
            };
            supervisor.reconcile(streams.values().filter_map(share_of).collect(), |id, (_, own), stop| {
                let (quality, stream, own) = (self.clone(), streams[id].clone(), own.clone());
                let what = format!("checking stream {}", stream.name());
                keep_running(what, stop.clone(), move || {
                    quality.clone().check(stream.clone(), own.clone(), stop.clone())
                })
            });
            tokio::select! {
                _ = changes.changed() => {}
                _ = moves.changed() => {}
                () = &mut governing => {}
                () = stop.cancelled() => return supervisor.stop().await,
            }
        }
    }

    async fn check(self, stream: Arc<Stream>, own: Vec<u32>, stop: Stop) -> Result<()> {
        let parse = |version: &RuleVersion| Ok((version.clone(), rule_of(version)?));
        let rules = stream
            .rules
            .iter()
            .filter(|version| version.spec.query.is_none())
            .map(parse)
            .collect::<Result<_>>()?;
        let partitions = self.buffer.partitions(&stream).await?;
        let job = Job { quality: self, stream, rules, own, progressed: Notify::new(), stop };
        let workers = futures::future::try_join_all(
            job.own.iter().map(|index| worker::run(&job, &partitions[*index as usize])),
        );
        let reducer = async { if job.own.contains(&0) { reducer::run(&job).await } else { Ok(()) } };
        let queries = async { if job.own.contains(&0) { queries::run(&job).await } else { Ok(()) } };
        tokio::try_join!(workers, reducer, queries).map(drop)
    }
}

/// A version's rule, with its windows.
pub fn rule_of(version: &RuleVersion) -> std::result::Result<Rule, lancer_expr::Problem> {
    Ok(Rule::parse(&version.spec)?.timed(Some(version.window), &version.zone))
}

/// How arrival time is cut for a rule. A long window that can fail early is looked at every few seconds.
fn slices_of((version, rule): &(RuleVersion, Rule)) -> Windows {
    let seconds =
        [10, 5].into_iter().find(|seconds| version.window.ms() % (1000 * seconds) == 0).unwrap_or(1);
    match version.grace.is_none() && rule.can_fail_early() {
        true => Windows::new(Period::seconds(seconds as u64), &version.zone),
        false => version.slices(),
    }
}

fn encode(state: &impl Serialize) -> Result<Vec<u8>> {
    Ok(STORED.encode(state).map_err(lancer_catalog::Error::from)?.into())
}

/// Decodes a checkpoint's state. A checkpoint that has never been committed has the default state.
fn decode<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T> {
    if bytes.is_empty() {
        return Ok(T::default());
    }
    Ok(STORED.decode(bytes).map_err(lancer_catalog::Error::from)?)
}

/// Fails if state is in a newer format. For state that may be discarded if it is merely damaged.
fn refuse_newer(text: &str) -> Result<()> {
    Ok(STORED.refuse_newer(text).map_err(lancer_catalog::Error::from)?)
}

#[cfg(test)]
mod tests;
