//! The benchmark. Each figure is a median of runs taken in turn with its peer's, on checked output.
//! `docs/performance.md` has the method and the results.

mod agent;
mod append;
mod cluster;
mod cost;
mod decode;
mod http;
mod iceberg;
mod influx;
mod inputs;
mod learned;
mod memory;
mod overload;
mod pages;
mod peers;
mod pipeline;
pub mod process;
mod queries;
mod replay;
mod rules;
mod scale;
mod search;
mod shapes;
mod sinks;
mod sync;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::workload::{self, Kind};

#[derive(Clone, clap::Args)]
pub struct Flags {
    /// Events in each run
    #[arg(long, default_value_t = 2_000_000)]
    events: usize,
    /// Runs of each kind
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// How many times the events are sent to make the backlog
    #[arg(long, default_value_t = 10)]
    backlog: usize,
    /// Of the 200 streams behind the pages: how many have a past of one-minute windows, at 150 MB each, and not of hours
    #[arg(long, default_value_t = 20)]
    busy_streams: usize,
    /// Events among which one id is looked for
    #[arg(long, default_value_t = 50_000_000)]
    searched: usize,
    /// A real log for the `logs` case, in which each event starts with a time such as `2026-12-01 08:00:00.123`
    #[arg(long)]
    log: Option<PathBuf>,
    /// Run only these
    #[arg(long, value_delimiter = ',')]
    only: Vec<Case>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Case {
    Start,
    Decode,
    Append,
    Parquet,
    Shares,
    Iceberg,
    Commits,
    Sparse,
    Years,
    Backlog,
    Crowd,
    Check,
    Rules,
    Verdicts,
    Learned,
    Ragged,
    Many,
    Cores,
    Partition,
    Growth,
    Syslog,
    Http,
    Idle,
    Agent,
    Logs,
    Kafka,
    Roles,
    Streams,
    Overload,
    Hung,
    Sync,
    Pages,
    Influx,
    Search,
    SearchS3,
    Index,
    Queries,
    LastHour,
}

/// What every case works with.
struct Bench<'a> {
    flags: Flags,
    lancer: PathBuf,
    /// Under the target directory, so that it is on a real disk.
    dir: &'a Path,
    events: PathBuf,
}

impl Bench<'_> {
    /// The same with other events.
    fn with_events(&self, kind: Kind, count: usize) -> Result<Self> {
        let events = self.dir.join(format!("{kind:?}-{count}.ndjson"));
        let mut file = BufWriter::new(File::create(&events)?);
        workload::write(kind, count, &mut file)?;
        file.flush()?;
        file.get_ref().sync_all()?;
        let flags = Flags { events: count, ..self.flags.clone() };
        Ok(Self { flags, lancer: self.lancer.clone(), dir: self.dir, events })
    }

    /// The same with the events of a log file.
    fn with_log(&self, file: &Path) -> Result<Self> {
        let is_first_line = |line: &&[u8]| matches!(line, [b'2', _, _, _, b'-', ..]);
        let count = std::fs::read(file)?.split(|byte| *byte == b'\n').filter(is_first_line).count();
        let flags = Flags { events: count, ..self.flags.clone() };
        Ok(Self { flags, lancer: self.lancer.clone(), dir: self.dir, events: file.canonicalize()? })
    }

    /// Millions of events for each second of the median run.
    fn rate<T>(&self, runs: &[T], seconds: impl Fn(&T) -> f64) -> f64 {
        self.flags.events as f64 / 1e6 / median(runs, seconds)
    }
}

pub fn target_dir() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("xtask is not in a target directory")?.to_owned())
}

/// Makes the optimised build, and returns the directory of its programs.
pub fn build_release() -> Result<PathBuf> {
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    ensure!(
        Command::new(cargo)
            .args(["build", "--release", "--locked"])
            .args(["--bin=lancer", "--bin=lancer-agent", "--bin=xtask"])
            .status()?
            .success(),
        "the release build failed"
    );
    Ok(target_dir()?.join("release"))
}

pub fn run(flags: &Flags) -> Result<()> {
    let target = &target_dir()?;
    if cfg!(debug_assertions) {
        let status =
            Command::new(build_release()?.join("xtask")).args(std::env::args_os().skip(1)).status()?;
        std::process::exit(status.code().unwrap_or(1));
    }
    ensure!(flags.runs > 0 && flags.events > 0, "there is nothing to measure");

    let dir = tempfile::tempdir_in(target)?;
    let (lancer, dir) = (target.join("release/lancer"), dir.path());
    let bench = Bench { flags: flags.clone(), lancer, dir, events: PathBuf::new() };
    let bench = bench.with_events(Kind::Events, flags.events)?;
    println!(
        "{} events, {} MB; medians of {} runs",
        flags.events,
        bench.events.metadata()?.len() / 1_000_000,
        flags.runs
    );

    let mut all_met = true;
    for case in
        Case::value_variants().iter().filter(|case| flags.only.is_empty() || flags.only.contains(case))
    {
        all_met &= match case {
            Case::Start => memory::start(&bench)?,
            Case::Decode => decode::run(&bench)?,
            Case::Append => append::run(&bench)?,
            Case::Parquet => pipeline::parquet(&bench)?,
            Case::Shares => shapes::shares(&bench)?,
            Case::Iceberg => iceberg::rate(&bench)?,
            Case::Commits => iceberg::commits(&bench)?,
            Case::Sparse => shapes::sparse(&bench)?,
            Case::Years => shapes::years(&bench)?,
            Case::Backlog => memory::backlog(&bench)?,
            Case::Crowd => memory::crowd(&bench)?,
            Case::Check => rules::check(&bench)?,
            Case::Rules => rules::live(&bench)?,
            Case::Verdicts => rules::verdicts(&bench)?,
            Case::Learned => learned::run(&bench)?,
            Case::Ragged => scale::ragged(&bench)?,
            Case::Many => scale::many(&bench)?,
            Case::Cores => scale::cores(&bench, 2, 1.7)?,
            Case::Partition => scale::cores(&bench, 1, 1.6)?,
            Case::Growth => scale::growth(&bench)?,
            Case::Syslog => inputs::syslog(&bench)?,
            Case::Http => inputs::http(&bench)?,
            Case::Idle => inputs::idle(&bench)?,
            Case::Agent => agent::run(&bench)?,
            Case::Logs => agent::logs(&bench)?,
            Case::Kafka => cluster::delivery(&bench)?,
            Case::Roles => cluster::roles(&bench)?,
            Case::Streams => cluster::streams(&bench)?,
            Case::Overload => overload::run(&bench)?,
            Case::Hung => sinks::hung(&bench)?,
            Case::Pages => pages::run(&bench)?,
            Case::Influx => influx::run(&bench)?,
            Case::Sync => sync::run(&bench)?,
            Case::Search => search::one_id(&bench)?,
            Case::SearchS3 => search::on_s3(&bench)?,
            Case::Index => search::index(&bench)?,
            Case::Queries => queries::everyday(&bench)?,
            Case::LastHour => queries::last_hour(&bench)?,
        };
    }
    ensure!(all_met, "a target was missed");
    Ok(())
}

fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<_> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Prints whether our rate is `target` times a peer's, and returns that.
fn beside(peer: &str, theirs: f64, ours: f64, target: f64) -> bool {
    let figure = format!("{:.2} times the rate of {peer}", ours / theirs);
    verdict(figure, &target.to_string(), ours >= target * theirs)
}

/// Prints whether a target is met, and returns that.
fn verdict(figure: String, target: &str, is_met: bool) -> bool {
    println!("  {figure}; the target is {target}: {}", if is_met { "met" } else { "MISSED" });
    is_met
}
