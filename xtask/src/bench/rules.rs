//! Rules on a stream and on a file, beside DuckDB working out the same aggregates.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::cost::Cost;
use super::inputs::wait_until;
use super::peers::flink;
use super::process::{self, Server, duckdb, quoted};
use super::{Bench, beside, median, replay, verdict};
use crate::workload::{self, Kind, text};

const WINDOW: Duration = Duration::from_secs(2);
const PACED_FOR: Duration = Duration::from_secs(12);

/// Its name, what it makes of a select list and at what cost, and how many times as fast Lancer must be.
type Peer = (&'static str, fn(&Bench<'_>, &str) -> Result<(String, Cost)>, f64);

pub(super) fn check(bench: &Bench<'_>) -> Result<bool> {
    let mut all_met = true;
    for (format, target) in [("ndjson", 2.0), ("csv", 1.0), ("parquet", 1.0)] {
        println!("\n`lancer check` with 20 rules on {format}, beside DuckDB on one thread");
        let events = bench.events.with_extension(format);
        if events != bench.events {
            let (from, to) = (quoted(&bench.events), quoted(&events));
            duckdb(&format!("copy (select * exclude (device), device.* from read_ndjson({from})) to {to}"))?;
        }
        let bench =
            Bench { flags: bench.flags.clone(), lancer: bench.lancer.clone(), dir: bench.dir, events };
        all_met &= compare(&bench, 20, &[("DuckDB", by_duckdb, target)], || measure_check(&bench))?;
    }
    Ok(all_met)
}

pub(super) fn measure_check(bench: &Bench<'_>) -> Result<(Vec<Value>, Cost)> {
    let (rules, mut check) = (bench.dir.join("rules.yaml"), Command::new(&bench.lancer));
    std::fs::write(&rules, text(Kind::Rules, 20)?)?;
    let (results, cost) =
        process::measure(check.args(["check", "--output", "json"]).args([&rules, &bench.events]))?;
    Ok((serde_json::from_str(&results)?, cost))
}

pub(super) fn live(bench: &Bench<'_>) -> Result<bool> {
    let mut all_met = true;
    for (count, over_duckdb, over_flink) in [(20, 2.0, 10.0), (100, 3.0, 8.0)] {
        println!("\nLogStream to the results of {count} rules, beside DuckDB and Flink on one thread");
        let peers: [Peer; 2] = [("DuckDB", by_duckdb, over_duckdb), ("Flink", flink::aggregate, over_flink)];
        all_met &= compare(bench, count, &peers, || measure_live(bench, &text(Kind::Rules, count)?))?;
    }
    Ok(all_met)
}

/// The results of a stream file whose first rule is `a0`, and what the server took.
pub(super) fn measure_live(bench: &Bench<'_>, spec: &str) -> Result<(Vec<Value>, Cost)> {
    with_rules(bench, spec, |server| {
        let started = Instant::now();
        server.lancer(&["send", "playback", &bench.events.to_string_lossy()])?;
        wait_for_rows(server, bench.flags.events)?;
        let (cost, results) = (server.cost(started)?, results(server, &[])?);
        ensure!(results.iter().all(|result| result["verdict"] != "error"), "a rule could not be worked out");
        Ok((results, cost))
    })
}

fn results(server: &Server, flags: &[&str]) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(server.json(&[&["results", "playback"], flags].concat())?)?)
}

fn wait_for_rows(server: &Server, events: usize) -> Result<()> {
    wait_until("the results", || {
        std::thread::sleep(WINDOW / 2);
        Ok(results(server, &["--rule", "a0"])?.iter().map(rows).sum::<f64>() == events as f64)
    })
}

fn with_rules<T>(bench: &Bench<'_>, spec: &str, work: impl FnOnce(&Server) -> Result<T>) -> Result<T> {
    let dir = tempfile::tempdir_in(bench.dir)?;
    let server = Server::start(&bench.lancer, dir.path())?;
    server.apply(&format!("priority: P0\nwindow: {WINDOW:?}\nsinks: {{}}\n{spec}"))?;
    // A rule begins with the next window.
    std::thread::sleep(WINDOW);
    work(&server)
}

/// One core's rate is the most that a partition can be checked at.
pub(super) fn verdicts(bench: &Bench<'_>) -> Result<bool> {
    println!("\nThe delay of verdicts, with 20 rules at half of what one core can check");
    let spec = text(Kind::Rules, 20)?;
    let once = Duration::from_secs_f64(2.0 * measure_live(bench, &spec)?.1.cpu_seconds);
    let times = PACED_FOR.div_duration_f64(once).ceil() as usize;
    let frames = replay::encode(&bench.events, times, &["playback"])?;
    let interval = once / (frames.len() / times) as u32;
    let run = |server: &Server| {
        let delay_s = longest_delay_s(server, || replay::send_paced(server, &frames, interval))?;
        wait_for_rows(server, times * bench.flags.events).map(|()| delay_s)
    };
    let delays = (0..bench.flags.runs).map(|_| with_rules(bench, &spec, run)).collect::<Result<Vec<_>>>()?;
    let delay_s = median(&delays, |delay_s| *delay_s);
    Ok(verdict(format!("at most {delay_s:.2} s after a window's end"), "2 s", delay_s <= 2.0))
}

/// The longest that an ended window is without its results, while `send` runs.
fn longest_delay_s(server: &Server, send: impl FnOnce() -> Result<Vec<Duration>> + Send) -> Result<f64> {
    let (judged_s, window_s) =
        (|| server.metric("lancer_rules_judged_timestamp_seconds"), WINDOW.as_secs_f64());
    wait_until("a first window", || Ok(judged_s()? > 0.0))?;
    std::thread::scope(|scope| {
        let (sender, mut delay_s) = (scope.spawn(send), 0.0_f64);
        while !sender.is_finished() {
            let next_end_s = ((judged_s()? / window_s).floor() + 1.0) * window_s;
            delay_s = delay_s.max(lancer_model::now_ms() as f64 / 1e3 - next_end_s);
            std::thread::sleep(Duration::from_millis(50));
        }
        let waits = sender.join().ok().context("the sender panicked")??;
        ensure!(waits.last() < Some(&WINDOW), "the server did not take the events as fast as they came");
        Ok(delay_s)
    })
}

fn by_duckdb(bench: &Bench<'_>, select_list: &str) -> Result<(String, Cost)> {
    let (select_list, events) = (select_list.replace("regexp_like", "regexp_matches"), quoted(&bench.events));
    duckdb(&format!("set threads = 1; select {select_list} from {events}"))
}

/// `measure` gives Lancer's results, of any number of windows, and what they took.
fn compare(
    bench: &Bench<'_>,
    count: usize,
    peers: &[Peer],
    measure: impl Fn() -> Result<(Vec<Value>, Cost)>,
) -> Result<bool> {
    let (select_list, mut runs) = (text(Kind::Sql, count)?, Vec::new());
    for _ in 0..bench.flags.runs {
        let ((results, ours), mut theirs) = (measure()?, Vec::new());
        for (name, aggregate, _) in peers {
            let (row, cost) = aggregate(bench, &select_list)?;
            expect_row(&results, count, &row).with_context(|| format!("{name} disagrees"))?;
            theirs.push(cost);
        }
        runs.push((ours, theirs));
    }
    let ours = bench.report("Lancer", runs.iter().map(|run| run.0));
    let mut all_met = true;
    for (at, (name, _, target)) in peers.iter().enumerate() {
        all_met &= beside(name, bench.report(name, runs.iter().map(|run| run.1[at])), ours, *target);
    }
    Ok(all_met)
}

/// What the results of the first `count` rules took, if DuckDB agrees with them.
pub(super) fn verified(bench: &Bench<'_>, count: usize, (results, cost): (Vec<Value>, Cost)) -> Result<Cost> {
    expect_row(&results, count, &by_duckdb(bench, &text(Kind::Sql, count)?)?.0).map(|()| cost)
}

fn expect_row(results: &[Value], count: usize, row: &str) -> Result<()> {
    ensure!(row.split(',').count() == count, "there are not {count} values in {row}");
    for (number, expected) in row.split(',').enumerate() {
        let (found, expected) = (over_all_windows(results, number), expected.parse::<f64>()?);
        ensure!(
            (found - expected).abs() <= 1e-9 * expected.abs(),
            "rule a{number} is {found}, not {expected}"
        );
    }
    Ok(())
}

fn over_all_windows(results: &[Value], number: usize) -> f64 {
    let own = results.iter().filter(|result| result["rule"] == format!("a{number}"));
    let values = own.clone().filter_map(|result| result["value"].as_f64());
    match workload::aggregate(number).0 {
        "min" => values.fold(f64::NAN, f64::min),
        "max" => values.fold(f64::NAN, f64::max),
        "avg" => {
            let sums = own.clone().filter_map(|result| Some(result["value"].as_f64()? * rows(result)));
            sums.sum::<f64>() / own.map(rows).sum::<f64>()
        }
        _ => values.sum(),
    }
}

fn rows(result: &Value) -> f64 {
    result["rows"].as_f64().unwrap_or(0.0)
}
