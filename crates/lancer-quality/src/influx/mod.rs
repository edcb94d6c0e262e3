//! The table path: rules as continuous queries in InfluxDB.
//!
//! Workers write a stream's events to the full table as [`points`], and the leader keeps the [`schema`] in step with the
//! rules. The reducer reads each window's [`aggregates`], and the results of both paths go to the CQ table by [`export`]. A
//! worker keeps its own partials throughout. The partials show whether the table has a complete window, and replace it if
//! not; so no change of path can lose or double a window, and InfluxDB can hold up no alert.

mod aggregates;
mod export;
mod health;
mod points;
mod schema;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub(crate) use aggregates::read_windows;
pub(crate) use export::Export;
use lancer_buffer::Buffer;
use lancer_cluster::Node;
use lancer_influx::{Backend, Failure, Gauges, Series, gzip};
use lancer_model::cluster::Role;
use lancer_model::influx::{BackendStatus, RulePath};
use lancer_model::{BUILT_IN_PREFIX, Period, RuleVersion, Stream, StreamId};
use lancer_rules::{Rule, Tabulation};
use lancer_tasks::{Stop, blocking};
pub(crate) use points::Points;
use tokio::time::{Instant, sleep, timeout};

/// The retention policies, and how long each keeps its points.
const FULL: (&str, Period) = ("lancer_full", Period::seconds(3600));
const CQ: (&str, Period) = ("lancer_cq", Period::seconds(14 * 86_400));
const MAX_WINDOW: Period = Period::seconds(1800);
/// How long a call may take, with its retries; and all the calls for the windows that are judged together.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
/// After a failure, InfluxDB is left alone for this long.
pub(crate) const REST: Duration = Duration::from_secs(15);
const LINES_AT_ONCE_BYTES: usize = 1 << 20;
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

const LARGE: &str = "its stream is large";
const UNTAGGED: &str = "its `by` has too many values to be a tag";
const SLOW: &str = "InfluxDB is slower than its stream";

/// One database in InfluxDB. Clones share it.
#[derive(Debug, Clone)]
pub struct Influx(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    backend: Backend,
    database: String,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    large: BTreeSet<StreamId>,
    backends: Vec<BackendStatus>,
    rests_until: Option<Instant>,
    /// InfluxDB's error message, if it refused the last call.
    refusal: Option<String>,
    /// Whether the database and its retention policies are known to exist.
    is_prepared: bool,
    /// Points that InfluxDB has refused permanently.
    refused: u64,
}

impl Influx {
    /// Reads `http://[USER:PASSWORD@]HOST:PORT[/DATABASE]`. Nothing is sent.
    pub fn new(url: &str) -> Result<Self, String> {
        let (backend, database) = Backend::new(url)?;
        Ok(Self(Arc::new(Shared {
            backend,
            database: database.unwrap_or_else(|| "lancer".into()),
            state: Mutex::default(),
        })))
    }

    /// Returns the last known status of the InfluxDB servers.
    pub fn backends(&self) -> Vec<BackendStatus> {
        self.state().backends.clone()
    }

    /// Returns how many of this node's points InfluxDB has refused permanently.
    pub fn refused(&self) -> u64 {
        self.state().refused
    }

    /// The path that a rule's next window will take, if nothing goes wrong.
    pub fn path(&self, stream: &Stream, version: &RuleVersion, rule: &Rule) -> RulePath {
        match tabulation(stream, version, rule) {
            Err(why) => streaming(why),
            Ok(_) if self.state().large.contains(&stream.id) => streaming(LARGE),
            Ok(_) => RulePath::Table,
        }
    }

    /// Follows the streams' tiers and the servers' health, and maintains InfluxDB while this node leads, until asked to stop.
    pub async fn run(self, node: Node, buffer: Buffer, stop: Stop) {
        let tiers = async {
            loop {
                if let Ok(large) = node.large_streams().await {
                    self.state().large = large;
                }
                sleep(Duration::from_secs(1)).await;
            }
        };
        let survey = async {
            let mut gauges = Gauges::default();
            loop {
                let backends = gauges.survey(&self.0.backend).await;
                self.state().backends = backends;
                sleep(SURVEY_INTERVAL).await;
            }
        };
        let tend = |term: Stop| {
            let (influx, buffer) = (self.clone(), buffer.clone());
            async move {
                let both = async {
                    tokio::join!(schema::keep(&influx, buffer.catalog()), health::report(&influx, &buffer))
                };
                term.run_until_cancelled(both).await;
            }
        };
        tokio::select! {
            () = tiers => {}
            () = survey => {}
            () = node.clone().lead(Role::Quality, stop, tend) => {}
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lancer_tasks::lock(&self.0.state)
    }

    fn is_resting(&self) -> bool {
        self.state().rests_until.is_some_and(|until| Instant::now() < until)
    }

    /// The path of a window for which a call has failed.
    fn away(&self) -> RulePath {
        let refusal = self.state().refusal.clone();
        RulePath::Streaming(
            refusal.map_or("InfluxDB did not answer".into(), |why| format!("InfluxDB refused: {why}")),
        )
    }

    /// Makes a call, with a few retries. `None` if it fails, or during the back-off after a failure.
    async fn call<T, F: Future<Output = Result<T, Failure>>>(&self, call: impl Fn() -> F) -> Option<T> {
        if self.is_resting() {
            return None;
        }
        let attempts = async {
            let mut outcome = Err(Failure::Passing(String::new()));
            for backoff_ms in [0, 100, 400] {
                if let Err(Failure::Passing(_)) = outcome {
                    sleep(Duration::from_millis(backoff_ms)).await;
                    outcome = async {
                        schema::prepare(self).await?;
                        call().await
                    }
                    .await;
                }
            }
            outcome
        };
        let outcome = timeout(PATIENCE, attempts)
            .await
            .unwrap_or_else(|_| Err(Failure::Passing("it is too slow".into())));
        let mut state = self.state();
        state.is_prepared &= outcome.is_ok();
        state.refusal = if let Err(Failure::Refused(_, why)) = &outcome { Some(why.clone()) } else { None };
        let has_rested =
            std::mem::replace(&mut state.rests_until, outcome.is_err().then(|| Instant::now() + REST))
                .is_some();
        match (&outcome, has_rested) {
            (Err(why), false) => tracing::warn!(
                "InfluxDB at {} failed, so every rule is on the streaming path: {why}",
                self.0.backend.name()
            ),
            (Ok(_), true) => tracing::info!("InfluxDB at {} is back", self.0.backend.name()),
            _ => {}
        }
        outcome.ok()
    }

    async fn query(&self, statements: &str) -> Option<Vec<Series>> {
        self.call(|| self.0.backend.query(&self.0.database, statements)).await
    }

    /// Writes points. Points that InfluxDB drops are counted, and are not sent again.
    async fn write(&self, policy: &str, lines: String) -> Option<()> {
        let body = blocking(move || gzip(lines.as_bytes())).await;
        let write = || {
            let written = self.0.backend.write(&self.0.database, policy, body.clone().into());
            async { written.await.map(|()| 0).or_else(|failure| failure.dropped().ok_or(failure)) }
        };
        let dropped = self.call(write).await?;
        self.state().refused += dropped;
        Some(())
    }
}

fn streaming(why: &str) -> RulePath {
    RulePath::Streaming(why.to_owned())
}

/// How InfluxDB can work out a rule, or why it cannot.
fn tabulation(stream: &Stream, version: &RuleVersion, rule: &Rule) -> Result<Tabulation, &'static str> {
    if version.spec.name().starts_with(BUILT_IN_PREFIX) || stream.name() == health::STREAM {
        Err("built-in checks do not depend on InfluxDB")
    } else if version.grace.is_some() {
        Err("it follows event time, and the full table holds arrivals")
    } else if version.window > MAX_WINDOW {
        Err("its window is over half of the hour that the full table keeps")
    } else if rule.steps() > 1 {
        Err("its window slides")
    } else if rule.can_fail_early() {
        Err("it can fail before its window ends")
    } else {
        rule.tabulation()
    }
}

/// A stream's measurement in the full table. A later stream of the same name has another.
fn measurement(stream: &Stream) -> String {
    format!("{}_{}", stream.name(), stream.id)
}
