//! The agent: a file through the spool to a server, and files that nobody writes.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::cost::Cost;
use super::inputs::wait_until;
use super::peers::shippers::{self, Log};
use super::process::{Process, Server, duckdb, quoted};
use super::{Bench, beside, verdict};
use crate::workload::Kind;

const BUFFER_ONLY: &str = "built_in_checks: false\nsinks: {}";
const QUIET_FILES: usize = 1000;
const QUIET_FOR: Duration = Duration::from_secs(20);

pub(super) fn run(bench: &Bench<'_>) -> Result<bool> {
    println!("\nThe agent: tailing, spooling and sending, beside rsyslog tailing to a file");
    let (mut runs, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..bench.flags.runs {
        let (dir, started) = (tempfile::tempdir_in(bench.dir)?, Instant::now());
        let (_server, agent) = deliver(bench, dir.path(), &bench.events, bench.flags.events, BUFFER_ONLY)?;
        runs.push(agent.cost(started)?);
        theirs.push(shippers::rsyslog_tailing(bench)?);
    }
    let peak_mb = Cost::of(runs.clone()).peak_mb;
    let (rate, their_rate) = (bench.report("Lancer", runs), bench.report("rsyslog", theirs));
    println!("  {:.1} times the rate of rsyslog", rate / their_rate);
    let binary_mb = bench.lancer.with_file_name("lancer-agent").metadata()?.len() as f64 / 1e6;
    Ok(verdict(format!("{rate:.2} M events per CPU-second"), "1.4 M", rate >= 1.4)
        & verdict(format!("{peak_mb:.0} MB of memory at the peak"), "25", peak_mb <= 25.0)
        & verdict(format!("a binary of {binary_mb:.1} MB"), "15", binary_mb <= 15.0)
        & quiet(bench)?)
}

/// The agent and the server together, until every event is in committed Parquet with its time and its level.
pub(super) fn logs(bench: &Bench<'_>) -> Result<bool> {
    let mut all_met = true;
    let (count, has_peer) = (bench.flags.events / 2, shippers::is_installed("fluent-bit"));
    let mut logs = vec![
        (Log::App, bench.with_events(Kind::App, count)?),
        (Log::Pods, bench.with_events(Kind::Pods, count)?),
    ];
    logs.extend(
        bench.flags.log.as_deref().map(|file| bench.with_log(file)).transpose()?.map(|own| (Log::Real, own)),
    );
    for (log, bench) in &logs {
        println!("\nThe {log:?} log through the agent to Parquet, beside Fluent Bit joining and parsing it");
        let (mut runs, mut theirs, events) = (Vec::new(), Vec::new(), bench.flags.events);
        for _ in 0..bench.flags.runs {
            let (dir, started) = (tempfile::tempdir_in(bench.dir)?, Instant::now());
            let (server, agent) = deliver(bench, dir.path(), &bench.events, events, "format: log")?;
            server.lancer(&["flush"])?;
            let [ours, agents] = [server.cost(started)?, agent.cost(started)?];
            let files = quoted(&dir.path().join("server/warehouse/s/dt=*/**/*.parquet"));
            let whole = format!(
                "select count(*) = {events} and count(level) = {events} and max(_time) < min(_received)"
            );
            let (found, _) = duckdb(&format!("{whole} from read_parquet({files}, union_by_name = true)"))?;
            ensure!(
                found == "true",
                "the files do not have one row for each event, with its time and its level"
            );
            let (cpu_seconds, peak_mb) =
                (ours.cpu_seconds + agents.cpu_seconds, ours.peak_mb + agents.peak_mb);
            runs.push(Cost { cpu_seconds, peak_mb, ..ours });
            theirs.extend(has_peer.then(|| shippers::fluent_bit_tailing(bench, *log)).transpose()?);
        }
        let rate = bench.report("Lancer", runs);
        all_met &= !has_peer || beside("Fluent Bit", bench.report("Fluent Bit", theirs), rate, 3.0);
    }
    Ok(all_met)
}

fn quiet(bench: &Bench<'_>) -> Result<bool> {
    let dir = tempfile::tempdir_in(bench.dir)?;
    (0..QUIET_FILES)
        .try_for_each(|n| fs::write(dir.path().join(format!("app-{n}.log")), format!("{{\"n\":{n}}}\n")))?;
    let (_server, agent) = deliver(bench, dir.path(), &dir.path().join("*.log"), QUIET_FILES, BUFFER_ONLY)?;
    // It looks more often at files that it has just found.
    std::thread::sleep(Duration::from_secs(3));
    let before = agent.cpu_seconds()?;
    std::thread::sleep(QUIET_FOR);
    let percent = 100.0 * (agent.cpu_seconds()? - before) / QUIET_FOR.as_secs_f64();
    let figure =
        format!("{percent:.2}% of a core and {:.0} MB on {QUIET_FILES} quiet files", agent.peak_mb()?);
    Ok(verdict(figure, "under 1%", percent < 1.0))
}

/// Starts a server and an agent, and waits until the one has all the other's events.
fn deliver(
    bench: &Bench<'_>,
    dir: &Path,
    files: &Path,
    events: usize,
    spec: &str,
) -> Result<(Server, Process)> {
    let server = Server::start(&bench.lancer, &dir.join("server"))?;
    server.apply(&format!("stream: s\n{spec}"))?;
    let mut command = Command::new(bench.lancer.with_file_name("lancer-agent"));
    command.args(["--server", &server.http, "--metrics", "off", "--stream", "s", "--file"]).arg(files);
    let agent = Process(command.current_dir(dir).stdout(Stdio::null()).spawn()?);
    wait_until("the events", || Ok(server.accepted("s")? == events))?;
    Ok((server, agent))
}
