//! The host that runs the gateway, the buffer, the collector and the rules, wired as `lancer serve` does it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use lancer_auth::{Access, WebPolicy};
use lancer_buffer::Buffer;
use lancer_catalog::{Catalog, Claim, Edit};
use lancer_collector::Collector;
use lancer_gateway::{Gateway, Listener, Settings};
use lancer_model::{Size, Stream};
use lancer_quality::Quality;
use lancer_tasks::{Failpoints, Stop};
use tokio::runtime::Handle;

use super::plan::{ERASED, Plan, STREAM};
use super::{PATIENCE, block_on};
use crate::world::Host;

/// Any would do: every address leads to the server.
pub const ADDRESS: &str = "127.0.0.1:7071";
const CATALOG: &str = "catalog.db";

pub struct Server {
    pub host: Host,
    pub dir: PathBuf,
    /// Of its latest process, once that has started or has failed to.
    process: &'static OnceLock<Option<Parts>>,
}

#[derive(Clone)]
pub struct Parts {
    pub buffer: Buffer,
    pub collector: Collector,
    runtime: Handle,
}

impl Parts {
    pub fn stream(&self) -> Result<Arc<Stream>> {
        self.buffer.catalog().stream(STREAM).context("the stream is gone")
    }

    /// Erases all that match by now, and returns what is left to do.
    pub async fn erase(&self) -> Result<Vec<String>> {
        let (erasure, _) = self.collector.find(&self.stream()?, ERASED).await?;
        Ok(self.collector.erase(self.stream()?, erasure, Duration::ZERO).await?)
    }

    /// Delivers and checks, as the owner of every checkpoint.
    async fn work(&self, stop: Stop) {
        let quality = Quality::new(
            self.buffer.clone(),
            self.collector.runs().clone(),
            PATIENCE,
            None,
            Failpoints::default(),
        );
        tokio::join!(self.collector.clone().run(stop.clone()), quality.run(stop));
    }
}

impl Server {
    pub fn new(disk: PathBuf) -> Result<Self> {
        Ok(Self { host: Host::new(&disk)?, dir: disk.join("data"), process: Box::leak(Box::default()) })
    }

    pub fn boot(&mut self, plan: &Plan) {
        self.process = Box::leak(Box::default());
        let (dir, plan, process) = (self.dir.clone(), plan.clone(), self.process);
        self.host.boot(move || {
            block_on(async {
                let started =
                    start(&dir, &plan).await.inspect_err(|error| tracing::warn!("cannot start: {error}"));
                if let Some(parts) = process.get_or_init(|| started.ok()) {
                    parts.work(Stop::new()).await;
                }
                std::future::pending().await
            })
        });
    }

    /// Whether it has failed to start, or its health check fails.
    pub fn is_unwell(&self) -> bool {
        let check = |parts: &Parts| block_on(parts.buffer.check_health()).is_err();
        self.process.get().is_some_and(|parts| parts.as_ref().is_none_or(check))
    }

    /// Has the server do something, and waits for that.
    pub fn ask<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Parts) -> F,
    ) -> Result<T> {
        let parts = self.process.get().and_then(Option::as_ref).context("the server has not started")?;
        let ((answer, answered), work) = (mpsc::channel(), work(parts.clone()));
        parts.runtime.spawn(async move { answer.send(work.await).is_ok() });
        answered.recv_timeout(PATIENCE / 5).context("the server does not answer")?
    }

    pub fn apply(&self, plan: &Plan) -> Result<()> {
        let plan = plan.clone();
        self.ask(|parts| async move { apply(parts.buffer.catalog(), &plan).await })
    }

    /// Changes the stream as another node would. This one hears of it when it next starts, or changes it itself.
    pub fn apply_elsewhere(&self, plan: &Plan) -> Result<()> {
        let (plan, file) = (plan.clone(), self.dir.join(CATALOG));
        self.ask(|_| async move { apply(&Catalog::open_sqlite(&file, 1).await?, &plan).await })
    }

    /// Does not wait for it, so that faults strike meanwhile.
    pub fn start_erasure(&self) {
        _ = self.ask(|parts| async move { Ok(tokio::spawn(async move { parts.erase().await })) });
    }

    /// Takes over the first partition of a sink.
    pub fn claim(&self, sink: &'static str) -> Result<Claim> {
        self.ask(|parts| async move { Ok(parts.buffer.catalog().claim(parts.stream()?.id, sink, 0).await?) })
    }

    /// Runs a second set of channels and rules for a while, like a node that has not heard that it lost its lease.
    pub fn start_rival(&self, lasting: Duration) {
        _ = self.ask(|parts| async move {
            let stop = Stop::new();
            let work = stop.clone();
            tokio::spawn(async move { parts.work(work).await });
            tokio::spawn(async move {
                tokio::time::sleep(lasting).await;
                stop.cancel();
            });
            crate::world::count("second owners", 1);
            Ok(())
        });
    }
}

async fn apply(catalog: &Catalog, plan: &Plan) -> Result<()> {
    let spec = serde_json::from_value(plan.spec().clone())?;
    if catalog.stream(STREAM).is_none_or(|stream| stream.spec != spec) {
        catalog.apply(Edit { streams: vec![spec], ..Edit::default() }).await?;
    }
    Ok(())
}

async fn start(dir: &Path, plan: &Plan) -> Result<Parts> {
    lancer_tasks::create_dir_synced(dir)?;
    let catalog = Catalog::open_sqlite(&dir.join(CATALOG), 1).await?;
    catalog.start_clock().await?;
    let buffer = Buffer::open(&dir.join("buffer"), catalog.clone(), Size::mib(0)).await?;
    anyhow::ensure!(buffer.orphans().await?.is_empty(), "the buffer has a stream that the catalog lacks");
    if catalog.stream(STREAM).is_none() {
        apply(&catalog, plan).await?;
    }
    let settings = Settings {
        takes_events: true,
        creates_streams: false,
        max_connections: 100,
        idle_timeout: None,
        elasticsearch: Default::default(),
        failpoints: Failpoints::default(),
    };
    let gateway =
        Gateway::new(buffer.clone(), Access::new(catalog, None, None, WebPolicy::default()), settings);
    tokio::spawn(gateway.serve_logstream(Listener::bind(ADDRESS.parse()?, None)?, Stop::new()));
    tokio::spawn(buffer.clone().run(Stop::new()));
    let collector = Collector::new(buffer.clone(), dir, Failpoints::default());
    Ok(Parts { buffer, collector, runtime: Handle::current() })
}
