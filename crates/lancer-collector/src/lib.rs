//! The collector: delivers each stream to each of its sinks exactly once, and keeps the ledger.
//!
//! A [`channel`] is one partition going to one [`sink`], with its own checkpoint and its backlog in the
//! buffer, so a dead sink holds up nobody else. A sink writes [`files`], an [`iceberg`] table or [`records`]. The
//! [`ledger`] counts what was accepted, apart from any sink, and [`audit`] sets the two side by side.

mod audit;
mod budget;
mod cells;
mod channel;
mod dead_letters;
mod delivery;
mod erase;
mod files;
mod flush;
mod iceberg;
mod identity;
mod inherited;
mod intent;
mod journal;
mod ledger;
mod quarantine;
mod records;
mod rewrite;
mod sink;
mod upkeep;

use std::collections::{BTreeMap, HashMap};

use std::path::Path;
use std::sync::{Arc, Mutex};

use std::time::Duration;

use budget::Budget;
use lancer_buffer::Buffer;
use lancer_catalog::Catalog;
use lancer_files::{Location, Locations};
use lancer_model::Durations;
use lancer_model::cluster::Role;
use lancer_model::{SinkSpec, Stream, StreamId, Zone, resolve, resolve_url};
use lancer_reader::SharedRuns;
use lancer_tasks::{Failpoints, Stop, Supervisor, Threads, Turns, keep_running};
pub use quarantine::QuarantinedSet;

/// Why the collector did not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The buffer failed.
    #[error(transparent)]
    Buffer(#[from] lancer_buffer::Error),
    /// The catalog failed.
    #[error(transparent)]
    Catalog(#[from] lancer_catalog::Error),
    /// A sink failed. Its events wait in the buffer, and it is soon tried again.
    #[error("{0}")]
    Sink(String),
    /// A sink will fail until its store or its settings are fixed. Its events wait in the buffer.
    #[error("{0}")]
    Stopped(String),
    /// A channel must start again from its checkpoint, and nothing is wrong with its sink.
    #[error("the channel must restart from its checkpoint")]
    Again,
    /// The request is invalid, or exceeds a limit.
    #[error("{0}")]
    Refused(String),
}

impl From<lancer_iceberg::Error> for Error {
    fn from(error: lancer_iceberg::Error) -> Self {
        match error {
            lancer_iceberg::Error::Passing(cause) => Self::Sink(cause),
            lancer_iceberg::Error::Lasting(cause) => Self::Stopped(cause),
        }
    }
}

impl From<lancer_reader::Error> for Error {
    fn from(error: lancer_reader::Error) -> Self {
        match error {
            lancer_reader::Error::Catalog(error) => error.into(),
            lancer_reader::Error::Lacking(cause) => Self::Sink(cause),
        }
    }
}

impl From<lancer_files::Error> for Error {
    fn from(error: lancer_files::Error) -> Self {
        match error {
            lancer_files::Error::Passing(cause) => Self::Sink(cause),
            lancer_files::Error::Lasting(cause) => Self::Stopped(cause),
        }
    }
}

/// The result of a collector call.
pub type Result<T> = std::result::Result<T, Error>;

/// A handle to the collector. Clones share its memory budget.
#[derive(Debug, Clone)]
pub struct Collector {
    buffer: Buffer,
    locations: Locations,
    turns: Turns,
    threads: Threads,
    runs: SharedRuns,
    budget: Budget,
    /// A separate budget, because a hung store holds on to its records, and must not starve the file sinks.
    records_budget: Budget,
    commit_times: Arc<Mutex<BTreeMap<String, Durations>>>,
    failpoints: Failpoints,
}

/// One partition's reader: a sink's channel, or the ledger if the sink's name is `None`.
type Key = (StreamId, u32, Option<String>);

/// The settings that a running channel cannot pick up by itself. The channel is restarted when they change.
struct Settings {
    stream: Arc<Stream>,
    /// Its spec, the revision that added it, its zone, and the replays, releases and erasures asked of it.
    sink: Option<(SinkSpec, Option<u32>, Zone, [u32; 3])>,
}

impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|Self { sink, stream }| {
            (sink, &stream.spec.source, stream.partitions(), stream.spec.is_indexed())
        });
        own == others
    }
}

impl Collector {
    /// A collector whose sinks' relative paths, and default warehouse, are under `data_dir`.
    pub fn new(buffer: Buffer, data_dir: &Path, failpoints: Failpoints) -> Self {
        Self {
            locations: Locations::new(data_dir, buffer.catalog().defaults().is_cluster),
            buffer,
            turns: Turns::per_core(),
            threads: Threads::new("sinks"),
            runs: SharedRuns::default(),
            budget: Budget::default(),
            records_budget: Budget::default(),
            commit_times: Arc::default(),
            failpoints,
        }
    }

    /// How long commits have taken on this node, by the type of the sink.
    pub fn commit_times(&self) -> BTreeMap<String, Durations> {
        lancer_tasks::lock(&self.commit_times).clone()
    }

    /// The runs that the sinks have decoded, shared with other readers.
    pub fn runs(&self) -> &SharedRuns {
        &self.runs
    }

    /// Where its sinks have their files.
    pub fn locations(&self) -> &Locations {
        &self.locations
    }

    fn catalog(&self) -> &Catalog {
        self.buffer.catalog()
    }

    /// Runs CPU-heavy work in a turn at the lowest priority. The work must not wait on the network.
    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let _turn = self.turns.take_by(lancer_model::Priority::P2 as u8).await;
        self.threads.run(work).await
    }

    /// Keeps a channel running for every sink of every partition that this node has, until asked to stop.
    pub async fn run(self, stop: Stop) {
        let (mut streams, mut placements) = (self.catalog().watch(), self.catalog().watch_placements());
        let mut supervisor = Supervisor::default();
        // In a cluster, a node has no streams for its first moments.
        let first = tokio::time::Instant::now()
            + Duration::from_secs(if self.catalog().node().is_some() { 60 } else { 0 });
        let mut hourly = tokio::time::interval_at(first, Duration::from_secs(3600));
        loop {
            supervisor.reconcile(readers(self.catalog()), |key, settings, stop| {
                self.clone().keep_reading(key.clone(), settings.stream.clone(), stop)
            });
            tokio::select! {
                _ = streams.changed() => {}
                _ = placements.changed() => {}
                _ = hourly.tick() => drop(tokio::spawn(self.clone().forget_history())),
                () = stop.cancelled() => return supervisor.stop().await,
            }
        }
    }

    async fn keep_reading(self, (_, index, sink): Key, stream: Arc<Stream>, stop: Stop) {
        let reader = sink.as_ref().map_or("the ledger".to_owned(), |sink| format!("sink {sink}"));
        let what = format!("{reader} of stream {}", stream.name());
        let attempt = || {
            let (collector, stream, sink, stop) = (self.clone(), stream.clone(), sink.clone(), stop.clone());
            async move {
                let partition = collector.buffer.partitions(&stream).await?[index as usize].clone();
                match sink {
                    Some(sink) => channel::run(collector, stream, sink, partition, stop).await,
                    None => ledger::run(collector.catalog(), stream.id, partition, stop).await,
                }
            }
        };
        keep_running(what, stop.clone(), attempt).await;
    }

    async fn forget_history(self) {
        for stream in self
            .catalog()
            .streams()
            .values()
            .filter(|stream| self.catalog().owns(stream.id, Role::Collector, 0))
        {
            let forget = async {
                self.catalog().forget_history(stream, lancer_model::clock::proved_ms()).await?;
                self.forget_erasures(stream).await
            };
            if let Err(error) = forget.await {
                tracing::debug!("cannot delete the old history of stream {}: {error}", stream.name());
            }
        }
    }
}

/// Resolves a setting's `${…}` references. The result must not appear in any message.
fn resolved(setting: &str) -> std::result::Result<String, String> {
    resolve(setting, lancer_tasks::look_up)
}

fn resolved_url(spec: &SinkSpec) -> std::result::Result<String, String> {
    resolve_url(spec.url.as_deref().unwrap_or_default(), lancer_tasks::look_up)
}

fn all_resolved(
    settings: &BTreeMap<String, String>,
) -> std::result::Result<BTreeMap<String, String>, String> {
    settings.iter().map(|(key, value)| Ok((key.clone(), resolved(value)?))).collect()
}

fn readers(catalog: &Catalog) -> HashMap<Key, Settings> {
    let mut wanted = HashMap::new();
    for stream in catalog.streams().values() {
        for index in (0..stream.partitions()).filter(|index| catalog.owns(stream.id, Role::Collector, *index))
        {
            wanted.insert((stream.id, index, None), Settings { stream: stream.clone(), sink: None });
            for (name, spec) in stream.spec.sinks.iter().filter(|(name, _)| !stream.steering(name).is_paused)
            {
                let (zone, steering) = (stream.spec.time.zone.clone(), stream.steering(name));
                let asked = [steering.replays, steering.releases, stream.erasures];
                let sink = Some((spec.clone(), stream.sink_added_at(name), zone, asked));
                wanted.insert(
                    (stream.id, index, Some(name.clone())),
                    Settings { stream: stream.clone(), sink },
                );
            }
        }
    }
    wanted
}
