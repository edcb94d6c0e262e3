//! The agent: tails files and listens on local sockets, and sends their events to Lancer through a spool.
//!
//! Each stream has an [`Outlet`](outlet::Outlet), which lasts as long as the process. The
//! [`inputs`] that feed them are started again whenever the configuration changes.

mod config;
mod inputs;
mod journal;
mod kubernetes;
mod metrics;
mod outlet;
mod routing;
mod servers;
mod sockets;
mod tail;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use config::{Config, Flags, http_client};
use inputs::Inputs;
use lancer_tasks::lock;
use outlet::Outlet;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// How often the config file and the token are reloaded.
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
/// How long a stopping agent waits for each step.
const GRACE: Duration = Duration::from_secs(2);

/// By stream.
type Outlets = BTreeMap<String, Arc<Outlet>>;

fn main() -> ExitCode {
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: Some(files.maximum.unwrap_or(10_240)), ..files });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime
        .map_err(Into::into)
        .and_then(|runtime| (runtime.block_on(run(Flags::parse())), runtime.shutdown_background()).0);
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::from(2), |()| ExitCode::SUCCESS)
}

async fn run(flags: Flags) -> Result<()> {
    if let Some(shell) = flags.completions {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Flags::command(), "lancer-agent", &mut script);
        return Ok(io::stdout().write_all(&script)?);
    }
    match &flags.man_pages {
        Some(dir) => Ok(clap_mangen::generate_to(Flags::command(), dir)?),
        None => follow(flags).await,
    }
}

async fn follow(flags: Flags) -> Result<()> {
    let (mut terminate, mut interrupt, mut hangup) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    let mut config = Config::read(&flags)?;
    let (outlets, settings) = (watch::Sender::new(Outlets::new()), watch::Sender::new(config.clone()));
    // A stream that is no longer configured may still have events in its spool.
    for stream in config.spooled_streams() {
        open(&outlets, &config, &stream)?;
    }
    let mut inputs = Inputs::start(&config, &outlets).await?;
    tokio::spawn(servers::keep_in_touch(
        http_client(config.tls()?)?,
        settings.subscribe(),
        outlets.subscribe(),
    ));
    metrics::serve(&config, outlets.subscribe()).await?;
    println!("lancer-agent is ready.");

    let mut last_problem = None;
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            Some(Err(panic)) = inputs.tasks.join_next() => return Err(panic.into()),
            _ = hangup.recv() => last_problem = None,
            () = sleep(RELOAD_INTERVAL) => {}
        }
        inputs.follow_routes(&config, &outlets);
        let reloaded = match Config::read(&flags).and_then(|new| new.check_follows(&config).map(|()| new)) {
            Ok(new) if new == config => Ok(()),
            Ok(new) if last_problem.as_ref().is_some_and(|(tried, _)| *tried == Some(new.clone())) => {
                continue;
            }
            Ok(new) => {
                let outcome = inputs.replace(&config, &new, &outlets).await?;
                if outcome.is_ok() {
                    settings.send_replace(new.clone());
                    config = new.clone();
                    say("the configuration has been reloaded");
                }
                outcome.map_err(|error| (Some(new), format!("{error:#}")))
            }
            Err(error) => Err((None, format!("{error:#}"))),
        };
        if let Some((_, problem)) =
            reloaded.as_ref().err().filter(|problem| last_problem.as_ref() != Some(*problem))
        {
            say(&format!("keeping the old configuration: {problem}"));
        }
        last_problem = reloaded.err();
    }
    let outlets = outlets.borrow().clone();
    inputs.stop.cancel();
    outlets.values().for_each(|outlet| outlet.producer.lift_bounds());
    _ = timeout(GRACE, inputs.tasks.join_all()).await;
    outlets
        .into_values()
        .map(|outlet| async move { outlet.close(GRACE).await })
        .collect::<JoinSet<_>>()
        .join_all()
        .await;
    Ok(())
}

fn open(outlets: &watch::Sender<Outlets>, config: &Config, stream: &str) -> Result<Arc<Outlet>> {
    if let Some(outlet) = outlets.borrow().get(stream) {
        return Ok(outlet.clone());
    }
    let outlet = Arc::new(Outlet::open(config, stream)?);
    outlets.send_modify(|all| _ = all.insert(stream.to_owned(), outlet.clone()));
    Ok(outlet)
}

/// Prints a message for the operator. Control characters are replaced, since a file name can hold anything.
fn say(message: &str) {
    eprintln!("lancer-agent: {}", message.replace(|c: char| c.is_control() && c != '\n', "?"));
}

#[test]
fn the_reference_is_current() {
    lancer_reference::check_flags(Flags::command());
    let yaml = lancer_reference::Yaml::new("agent", "The agent's config file").of::<Config>();
    let yaml =
        yaml.with_aliases("Config", &[("server", "servers")]).with_aliases("Input", &[("files", "file")]);
    lancer_reference::check_yaml(&yaml);
}
