//! `cargo xtask chaos`: real processes under a steady load, with a fault every second or two.
//!
//! It all happens in namespaces of its own, so it touches no other process, network or mount, and leaves none
//! behind. `docs/testing.md` has the method and the results.

mod ageing;
mod backups;
mod checker;
mod faults;
mod gauges;
mod load;
mod network;
mod node;
mod site;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use site::{Shape, Site};

use crate::bench::process::run as output_of;

const LEAST_FAULTS_A_MINUTE: u64 = 25;

#[derive(clap::Args)]
pub struct Flags {
    /// How long the faults go on
    #[arg(long, default_value_t = 20)]
    minutes: u64,
    /// Run only this; by default, both run side by side
    #[arg(long)]
    only: Option<Shape>,
    /// It chooses the faults, but not how they fall among the processes' work [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
    /// The directory of `lancer` and `lancer-agent` [default: that of the optimised build, which is made]
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
    /// Where the logs are left
    #[arg(long, value_name = "DIR", default_value = "target/chaos")]
    logs: PathBuf,
}

pub fn run(flags: Flags) -> Result<()> {
    let (seed, logs) = (flags.seed.unwrap_or_else(|| fastrand::u64(..)), std::path::absolute(&flags.logs)?);
    if let (Some(shape), Some(binaries), 1) = (flags.only, &flags.binaries, std::process::id()) {
        return endure(shape, binaries, &logs, seed, Duration::from_secs(60 * flags.minutes));
    }
    ensure!(rustix::process::getuid().is_root(), "it needs root, to make namespaces");
    let binaries = flags.binaries.map_or_else(crate::bench::build_release, |dir| Ok(dir.canonicalize()?))?;
    let mut runs = Vec::new();
    for shape in flags.only.map_or(vec![Shape::Embedded, Shape::Cluster], |shape| vec![shape]) {
        // Its namespace has no way out, for a download.
        shape.install()?;
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        command.arg(std::env::current_exe()?).args(["chaos", "--only", &shape.to_string()]);
        command.args(["--minutes", &flags.minutes.to_string(), "--seed", &seed.to_string()]);
        command.arg("--binaries").arg(&binaries).arg("--logs").arg(logs.join(shape.to_string()));
        runs.push(command.spawn().context("cannot run unshare, which is in util-linux")?);
    }
    let passed: Vec<_> = runs.iter_mut().map(|run| run.wait().is_ok_and(|status| status.success())).collect();
    ensure!(!passed.contains(&false), "it failed with the seed {seed}; the logs are in {}", logs.display());
    Ok(())
}

/// The whole run of one shape, as the first process of its namespaces.
fn endure(shape: Shape, binaries: &Path, logs: &Path, seed: u64, length: Duration) -> Result<()> {
    let site = Site::build(shape, binaries, logs, length)?;
    let (load, started) = (load::Load::start(&site)?, Instant::now());
    let (faults, gauges) = std::thread::scope(|scope| {
        let gauges = scope.spawn(|| gauges::watch(&site, length));
        (faults::inflict(&site, seed, length), gauges.join())
    });
    let (faults, gauges) = (faults?, gauges.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    site.heal()?;
    let sent = load.finish()?;

    let kinds: Vec<_> = faults.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let is_fault = |kind: &&str| !faults::CHORES.contains(kind);
    let count: usize = faults.iter().filter(|(kind, _)| is_fault(kind)).map(|(_, count)| count).sum();
    println!("{shape}: {count} faults in {length:?}: {}", kinds.join(", "));
    checker::check(&site, &sent)?;
    println!(
        "{shape}: all was in place and checked {:.0?} after the faults ended",
        started.elapsed() - length
    );
    let levelled = gauges::judge(shape, &gauges);
    ensure!(count as u64 >= LEAST_FAULTS_A_MINUTE * length.as_secs() / 60, "{count} faults are too few");
    ageing::check(&site).and(levelled)
}

/// Tries something until it works, for up to ten minutes.
fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < Duration::from_secs(600) => {
                std::thread::sleep(Duration::from_millis(200))
            }
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// Runs a command line in which no argument has a space.
fn shell(line: &str) -> Result<String> {
    let mut words = line.split_whitespace();
    output_of(Command::new(words.next().unwrap_or_default()).args(words))
}
