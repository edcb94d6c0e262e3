//! `lancer serve`: the wiring of the server, from its first listener to its last commit.

mod config;
mod listeners;
mod recovery;

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use config::Config;
pub use config::Flags;
use lancer_alerts::Notifier;
use lancer_api::Api;
use lancer_auth::{Access, Oidc, WebPolicy};
use lancer_buffer::{Buffer, Kafka};
use lancer_catalog::{Catalog, Descriptors};
use lancer_cluster::Node;
use lancer_collector::Collector;
use lancer_gateway::{Gateway, Listener, Settings};
use lancer_model::cluster::Role;
use lancer_quality::{Quality, Queries};
use lancer_query::Engine;
use lancer_tasks::Stop;
use listeners::Listeners;
pub use listeners::address;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing_subscriber::EnvFilter;

use crate::data_dir;

/// How long a stopping server waits for requests under way, and then for its sinks to catch up.
const GRACE: Duration = Duration::from_secs(3);

/// Sets up the log, the allocator and the limit on files, for a long-running process.
pub fn prepare_process() {
    let filter =
        EnvFilter::try_from_env("LANCER_LOG").unwrap_or_else(|_| "warn,lancer=info,sqlx=error".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    log.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();

    // By default the allocator keeps freed memory for four seconds, which doubles the peak under large batches.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 250);
    // A busy thread would never give back its large blocks. This size is in KiB.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, 4096);
    // With so few allocations, a thread would rarely reclaim what others have freed: by default it looks every 10,000.
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, 1000);
    raise_file_limit();
}

/// Raises the limit on open files. Each partition keeps files open, and the usual soft limit is far below the hard limit.
pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: Some(files.maximum.unwrap_or(10_240)), ..files });
}

fn descriptors() -> Descriptors {
    Descriptors(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX))
}

pub fn run(flags: Flags) -> Result<()> {
    let config = Config::new(flags)?;
    prepare_process();
    let _lock = data_dir::lock(&config.data_dir)?;

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(64).thread_stack_size(8 << 20).enable_all().build()?;
    let outcome = runtime.block_on(serve(config));
    // A thread may be stuck on a dead disk.
    runtime.shutdown_background();
    outcome
}

/// Sets up access control. Fails if anyone on the network would be let in without the operator asking for that.
fn access(config: &Config, catalog: &Catalog) -> Result<Access> {
    let public_authority = config
        .public_url
        .as_deref()
        .and_then(|url| Some(reqwest::Url::parse(url).ok()?.authority().to_owned()));
    let is_loopback = config.http.is_some_and(|address| address.ip().is_loopback());
    let oidc = config.oidc.clone().map(|mut settings| {
        let secret =
            settings.client_secret.map(|secret| lancer_model::resolve(&secret, lancer_tasks::look_up));
        settings.client_secret = secret.transpose()?;
        Oidc::new(settings)
    });
    let access = Access::new(
        catalog.clone(),
        config.admin_token.as_deref(),
        oidc.transpose().map_err(|problem| anyhow!("oidc: {problem}"))?,
        WebPolicy { is_loopback, public_authority, allowed_origins: config.allow_origins.clone() },
    );
    match config.exposed() {
        Some(address) if !access.needs_tokens() && !config.insecure => {
            bail!(
                "{address} is open to the network, and this server has no tokens; create an admin token with --admin-token-file FILE, or allow open access with --insecure"
            )
        }
        Some(_) if access.needs_tokens() && config.tls.is_none() => {
            tracing::warn!("without --tls-cert, tokens cross the network in the clear")
        }
        _ => {}
    }
    Ok(access)
}

async fn open_catalog(config: &Config, data_dir: &Path) -> Result<Catalog> {
    let catalog = match &config.catalog {
        Some(url) => {
            Catalog::open_postgres(url, config.max_streams).await.context("cannot open --catalog")?
        }
        None if data_dir.join(data_dir::MOVED).exists() => {
            bail!(
                "the streams of {} have moved to a cluster; start its nodes with --catalog and --buffer",
                data_dir.display()
            )
        }
        None => Catalog::open_sqlite(&data_dir::private_catalog(data_dir)?, config.max_streams).await?,
    };
    catalog.start_clock().await?;
    // File descriptors limit streams only with a disk buffer. Kafka needs few, and a cluster's node runs only some sinks.
    let catalog = if config.buffer.is_none() { catalog.with_descriptors(descriptors()) } else { catalog };
    Ok(catalog.with_defaults(config.defaults.clone()))
}

async fn open_buffer(config: &Config, data_dir: &Path, catalog: Catalog) -> Result<Buffer> {
    let Some(url) = &config.buffer else {
        return Ok(Buffer::open(&data_dir.join("buffer"), catalog, config.disk_reserve).await?);
    };
    let kafka = Kafka::new(url).map_err(|cause| anyhow!("--buffer: {cause}"))?;
    Buffer::open_kafka(kafka, catalog).await.context("cannot open --buffer")
}

fn node_name(config: &Config, http: Option<&Listener>) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    config.node_name.clone().unwrap_or_else(|| {
        format!("{host}:{}", http.map_or(std::process::id(), |http| http.address().port().into()))
    })
}

async fn serve(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let data_dir = std::path::absolute(&config.data_dir)?;
    let catalog = open_catalog(&config, &data_dir).await?;
    let access = access(&config, &catalog)?;
    let Listeners { http, logstream, otlp_grpc, postgres, flume, sockets, certificates, summary, url } =
        Listeners::bind(&config)?;
    let buffer = open_buffer(&config, &data_dir, catalog.clone()).await?;
    recovery::settle(&buffer, config.recover).await?;
    let spill_dir = data_dir.join(data_dir::SCRATCH);
    _ = fs::remove_dir_all(&spill_dir);

    let (stop_workers, mut workers) = (Stop::new(), JoinSet::new());
    let collector = Collector::new(buffer.clone(), &data_dir, config.failpoints.clone());
    let next_held: lancer_query::NextHeld = |buffer, stream, partition, after| {
        let next = lancer_collector::QuarantinedSet::after(buffer.catalog(), stream, partition, after);
        let next = tokio::runtime::Handle::current().block_on(next).map_err(|error| error.to_string())?;
        Ok(next.map(|set| lancer_query::Held { key: set.key, rule: set.rule, entries: set.entries }))
    };
    let engine = Engine::new(
        buffer.clone(),
        collector.locations().clone(),
        next_held,
        &spill_dir,
        config.query_memory,
    );
    let runner = engine.clone();
    let queries = Queries(Arc::new(move |version, window, is_overdue| {
        let engine = runner.clone();
        Box::pin(async move { engine.run_rule(version, window, is_overdue).await })
    }));
    let quality = Quality::new(
        buffer.clone(),
        collector.runs().clone(),
        config.max_rule_lag.into(),
        config.influx.clone(),
        config.failpoints.clone(),
    )
    .with_exact_memory(config.rule_memory)
    .with_queries(queries);
    let node = Node::join(
        catalog.clone(),
        node_name(&config, http.as_ref()),
        config.roles.clone(),
        config.tiers,
        quality.strain(),
    )
    .await?;
    workers.spawn(node.clone().run(stop_workers.clone()));
    workers.spawn(buffer.clone().run(stop_workers.clone()));
    if node.is(Role::Collector) {
        workers.spawn(collector.clone().run(stop_workers.clone()));
    }
    if node.is(Role::Quality) {
        workers.spawn(quality.run(stop_workers.clone()));
    }
    if let Some(influx) = config.influx.clone() {
        workers.spawn(influx.run(node.clone(), buffer.clone(), stop_workers.clone()));
    }

    let own_url = url.unwrap_or_else(|| "http://localhost".into());
    let notifier = Notifier::new(catalog.clone(), config.public_url.as_ref().unwrap_or(&own_url));
    let leader = notifier.clone();
    workers
        .spawn(node.clone().lead(Role::Quality, stop_workers.clone(), move |stop| leader.clone().run(stop)));

    let (stop_listeners, mut listeners) = (Stop::new(), JoinSet::new());
    let settings = Settings {
        takes_events: node.is(Role::Gateway),
        creates_streams: config.create_streams,
        max_connections: config.max_connections.min(descriptors().for_a_listener()),
        idle_timeout: config.idle_timeout.map(Into::into),
        elasticsearch: config.elasticsearch,
        failpoints: config.failpoints,
    };
    let gateway = Gateway::new(buffer.clone(), access.clone(), settings);
    if let Some(listener) = postgres {
        let idle = config.idle_timeout.map(Into::into);
        let server =
            lancer_postgres::Server::new(engine.clone(), access.clone(), config.max_connections, idle);
        listeners.spawn(server.serve(listener, stop_listeners.clone()));
    }
    if let Some(listener) = http {
        let api = Api {
            engine,
            logstream: logstream
                .as_ref()
                .map(Listener::address)
                .map(|address| advertised(config.advertise, address)),
            buffer,
            collector: collector.clone(),
            influx: config.influx,
            notifier,
            node: node.clone(),
            creates_streams: config.create_streams,
            access,
            gateway: gateway.stats(),
            made_up_history: config.demo.then_some(crate::demo::history::make_up),
            stop: stop_listeners.clone(),
        };
        listeners.spawn(gateway.clone().serve_http(listener, api.router(), stop_listeners.clone()));
    }
    logstream.into_iter().for_each(|listener| {
        _ = listeners.spawn(gateway.clone().serve_logstream(listener, stop_listeners.clone()))
    });
    sockets
        .into_iter()
        .for_each(|input| _ = listeners.spawn(gateway.clone().serve_sockets(input, stop_listeners.clone())));
    if let Some(listener) = otlp_grpc {
        listeners.spawn(gateway.clone().serve_otlp_grpc(listener, stop_listeners.clone()));
    }
    for (listener, input) in flume {
        listeners.spawn(gateway.clone().serve_flume(listener, input, stop_listeners.clone()));
    }
    certificates.into_iter().for_each(|tls| _ = listeners.spawn(tls.follow(stop_listeners.clone())));
    let mut summary = format!("Lancer is ready.\n{summary}  data       {}\n", data_dir.display());
    if catalog.node().is_some() {
        let roles: Vec<_> = config.roles.iter().map(Role::to_string).collect();
        summary += &format!("  node       {} ({})\n", node.report().node, roles.join(", "));
    }
    _ = io::stdout().write_all(summary.as_bytes());

    let demo = async {
        if config.demo {
            crate::demo::run(&own_url, config.admin_token, &data_dir).await
        } else {
            std::future::pending().await
        }
    };
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        outcome = demo => outcome.context("the demo failed"),
        Some(Err(panic)) = workers.join_next() => Err(panic.into()),
        Some(Err(panic)) = listeners.join_next() => Err(panic.into()),
    };

    // Whatever is cut short here is safe in the buffer, and is delivered after the next start.
    tracing::info!("stopping");
    stop_listeners.cancel();
    _ = timeout(GRACE, listeners.join_all()).await;
    if catalog.node().is_none() {
        let sent: Vec<_> =
            catalog.streams().values().filter(|stream| stream.spec.source.is_none()).cloned().collect();
        _ = timeout(GRACE, collector.flush(&sent, Duration::ZERO)).await;
    }
    stop_workers.cancel();
    _ = timeout(GRACE, workers.join_all()).await;
    _ = timeout(GRACE, async { tokio::join!(catalog.store_clock(), catalog.leave()) }).await;
    _ = timeout(GRACE, catalog.close()).await;
    outcome
}

fn advertised(advertise: Option<String>, bound: SocketAddr) -> String {
    match advertise {
        Some(address) if address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) => {
            address
        }
        Some(host) => format!("{host}:{}", bound.port()),
        None => bound.to_string(),
    }
}
