//! A replicating proxy for InfluxDB 1.x. `docs/influxdb.md` is the manual.
//!
//! Every write, and every statement that changes anything, is a [`record`] in one [`journal`] on disk. Each
//! [`replica`] is given the records in that order, at its own pace, by its [`courier`]; so replicas differ only in how
//! far they have come. A query goes to one that has every record that was acknowledged before the query came.

mod connections;
mod courier;
mod journal;
pub mod line;
pub mod ql;
mod queries;
mod record;
mod refusals;
mod replica;
mod request;
mod seal;
mod writes;

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use journal::Journal;
use lancer_influx::Backend;
use lancer_model::MetricsPage;
use lancer_model::influx::{BackendState, BackendStatus};
use lancer_tasks::lock;
use replica::Replica;
use request::Refusal;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

/// How long a request waits for a replica that can answer it.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPLICAS: usize = 16;

/// A proxy in front of several InfluxDB servers that hold the same data.
pub struct Proxy {
    journal: Journal,
    replicas: Vec<Replica>,
    /// Signalled whenever a replica makes progress, or its health changes.
    progressed: watch::Sender<()>,
    /// Signalled by a request that is waiting for the couriers, which then do not linger.
    hurry: watch::Sender<()>,
    statements: queries::Statements,
    admissions: writes::Admissions,
    /// The memory budget for request bodies, in bytes.
    memory: Semaphore,
    /// The InfluxDB version that a replica last reported.
    version: Mutex<Option<HeaderValue>>,
}

impl Proxy {
    /// Locks a directory, and recovers the records that the replicas still lack.
    pub fn open(dir: &Path, key_file: &Path, backends: Vec<Backend>, spool_bytes: u64) -> io::Result<Self> {
        let is_repeat = |(at, backend): &(usize, &Backend)| {
            backends[..*at].iter().any(|other| other.name() == backend.name())
        };
        if let Some((_, backend)) = backends.iter().enumerate().find(is_repeat) {
            return Err(io::Error::other(format!("the backend {} is given twice", backend.name())));
        } else if !(1..=MAX_REPLICAS).contains(&backends.len()) {
            return Err(io::Error::other(format!("the proxy needs from 1 to {MAX_REPLICAS} backends")));
        }
        let journal = Journal::open(&dir.join("spool"), key_file, spool_bytes)?;
        let replicas = backends
            .into_iter()
            .map(|backend| Replica::open(dir, backend, journal.held()))
            .collect::<io::Result<_>>()?;
        let (progressed, hurry, admissions, version) = Default::default();
        let (statements, memory) = (queries::Statements::default(), Semaphore::new(request::MEMORY_BYTES));
        Ok(Self { journal, replicas, progressed, hurry, statements, admissions, memory, version })
    }

    /// Serves until it is dropped, which is safe at any moment.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let proxy = Arc::new(self);
        let router = Router::new()
            .route("/write", post(writes::write))
            .route("/query", get(queries::query).post(queries::query))
            .route("/ping", get(ping))
            .route("/backends", get(async |State(proxy): State<Arc<Self>>| Json(proxy.statuses())))
            .route("/metrics", get(metrics))
            .fallback(async || {
                Refusal(
                    StatusCode::NOT_FOUND,
                    "this proxy has /write, /query, /ping, /backends and /metrics".into(),
                )
            })
            .layer(axum::middleware::map_response_with_state(proxy.clone(), add_version))
            .with_state(proxy.clone());
        let tend =
            async |replica| tokio::join!(courier::run(&proxy, replica), replica::watch(&proxy, replica));
        tokio::select! {
            never = connections::serve(listener, router) => match never {},
            () = proxy.journal.run() => Ok(()),
            _ = futures::future::join_all(proxy.replicas.iter().map(tend)) => Ok(()),
        }
    }

    fn statuses(&self) -> Vec<BackendStatus> {
        self.replicas.iter().map(|replica| replica.status(self.journal.end())).collect()
    }

    /// Calls `find` after each change in the replicas' progress until it returns a value, for up to [`PATIENCE`].
    async fn wait_for<T>(&self, mut find: impl FnMut() -> Option<T>) -> Option<T> {
        let mut progressed = self.progressed.subscribe();
        let wait = async {
            loop {
                if let Some(found) = find() {
                    return found;
                }
                self.hurry.send_replace(());
                _ = progressed.changed().await;
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.ok()
    }
}

async fn ping(State(proxy): State<Arc<Proxy>>) -> Result<StatusCode, Refusal> {
    let is_any_up = proxy.statuses().iter().any(|status| status.state != BackendState::Down);
    if is_any_up { Ok(StatusCode::NO_CONTENT) } else { Err(Refusal::unavailable("no replica is up")) }
}

async fn metrics(State(proxy): State<Arc<Proxy>>) -> impl IntoResponse {
    let mut page = MetricsPage::default();
    proxy.statuses().iter().for_each(|status| page.add_backend(status));
    ([(header::CONTENT_TYPE, MetricsPage::CONTENT_TYPE)], page.into_text())
}

/// Adds the version header, from which clients detect InfluxDB's dialect.
async fn add_version(State(proxy): State<Arc<Proxy>>, mut response: Response) -> Response {
    let version = lock(&proxy.version).clone().unwrap_or(HeaderValue::from_static("unknown"));
    response.headers_mut().insert(replica::VERSION, version);
    response
}
