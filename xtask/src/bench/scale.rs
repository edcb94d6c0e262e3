//! Lancer beside itself: on rougher events, on more streams, on more cores, and on ten times the work.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::cost::Cost;
use super::memory::memory_verdict;
use super::pipeline::{expect_delivered, fingerprint};
use super::process::Server;
use super::{Bench, replay, rules, verdict};
use crate::workload::{self, Kind};

const STREAMS: usize = 200;
/// The events are sent this many times, so that each of many streams has enough to be called active.
const TIMES: usize = 5;
const FILES: &str = "warehouse/*/*/*/*.parquet";

type Work<'a> = &'a dyn Fn() -> Result<Cost>;
type WorkOnEvents = fn(&Bench<'_>) -> Result<Cost>;

pub(super) fn ragged(bench: &Bench<'_>) -> Result<bool> {
    println!("\nEvents with optional keys in several orders, beside the standard ones");
    let ragged = bench.with_events(Kind::Ragged, bench.flags.events)?;
    let mut all_met = true;
    let works: [(&str, WorkOnEvents); 3] = [
        ("Parquet", |bench| to_parquet(bench, &replay::encode(&bench.events, 1, &["s0"])?, 1, 1)),
        ("20 rules", |bench| under_rules(bench, 20, "")),
        ("`lancer check`", |bench| rules::verified(bench, 20, rules::measure_check(bench)?)),
    ];
    for (name, work) in works {
        let [standard, rough] = in_turn(bench, [&|| work(bench), &|| work(&ragged)])?;
        let share = standard.cpu_seconds / rough.cpu_seconds;
        all_met &= verdict(format!("{name}: {:.0}% of the rate", 100.0 * share), "60%", share >= 0.6);
    }
    Ok(all_met)
}

pub(super) fn many(bench: &Bench<'_>) -> Result<bool> {
    println!("\nThe same events to Parquet, over {STREAMS} streams and in one");
    let [one, many] = [1, STREAMS].map(|count| replay::encode(&bench.events, TIMES, &names(count)));
    let (one, many) = (one?, many?);
    let [one, many] = in_turn(
        bench,
        [&|| to_parquet(bench, &one, 1, TIMES), &|| to_parquet(bench, &many, STREAMS, TIMES)],
    )?;
    let share = one.cpu_seconds / many.cpu_seconds;
    Ok(verdict(format!("{:.0}% of one stream's rate", 100.0 * share), "70%", share >= 0.7)
        & memory_verdict(many.peak_mb))
}

pub(super) fn cores(bench: &Bench<'_>, partitions: usize, target: f64) -> Result<bool> {
    println!("\nA backlog with `partitions: {partitions}` drained to Parquet, on two cores and on one");
    let frames = replay::encode(&bench.events, TIMES, &vec!["s0"; partitions])?;
    let [one, two] =
        in_turn(bench, [&|| drain(bench, &frames, partitions, 1), &|| drain(bench, &frames, partitions, 2)])?;
    let gain = one.wall_seconds / two.wall_seconds;
    Ok(verdict(format!("{gain:.2} times the rate by the clock"), &target.to_string(), gain >= target))
}

pub(super) fn growth(bench: &Bench<'_>) -> Result<bool> {
    println!("\nThe processor time of ten times the work");
    let tenth = bench.with_events(Kind::Events, bench.flags.events / 10)?;
    let parquet = |bench: &Bench<'_>, streams| {
        to_parquet(bench, &replay::encode(&bench.events, 1, &names(streams))?, streams, 1)
    };
    let rules = |count| under_rules(bench, count, "");
    let groups = |count: usize| {
        let grouped = format!("  - {{check: avg(latency_ms) > 0, by: ['bytes % {count}']}}");
        under_rules(bench, 1, &grouped)
    };
    let works: [(&str, [Work<'_>; 2]); 4] = [
        ("events", [&|| parquet(&tenth, 1), &|| parquet(bench, 1)]),
        ("streams, each with as many events", [&|| parquet(&tenth, 20), &|| parquet(bench, STREAMS)]),
        ("rules", [&|| rules(20), &|| rules(200)]),
        ("groups", [&|| groups(100), &|| groups(1000)]),
    ];
    let mut all_met = true;
    for (name, sizes) in works {
        let [small, large] = in_turn(bench, sizes)?;
        let times = large.cpu_seconds / small.cpu_seconds;
        all_met &= verdict(format!("{name}: {times:.1} times"), "at most 10", times <= 10.0)
            & memory_verdict(large.peak_mb);
    }
    Ok(all_met)
}

fn in_turn(bench: &Bench<'_>, [first, second]: [Work<'_>; 2]) -> Result<[Cost; 2]> {
    let runs = (0..bench.flags.runs).map(|_| Ok([first()?, second()?])).collect::<Result<Vec<_>>>()?;
    Ok([0, 1].map(|at| Cost::of(runs.iter().map(|run| run[at]))))
}

fn names(streams: usize) -> Vec<String> {
    (0..streams).map(|number| format!("s{number}")).collect()
}

/// So many of the standard rules, and the lines of `more`.
fn under_rules(bench: &Bench<'_>, count: usize, more: &str) -> Result<Cost> {
    rules::verified(bench, count, rules::measure_live(bench, &(workload::text(Kind::Rules, count)? + more))?)
}

fn to_parquet(bench: &Bench<'_>, frames: &[Vec<u8>], streams: usize, times: usize) -> Result<Cost> {
    let dir = tempfile::tempdir_in(bench.dir)?;
    let server = Server::start(&bench.lancer, dir.path())?;
    let specs: Vec<_> = names(streams).iter().map(|name| format!("stream: {name}\n")).collect();
    server.apply(&specs.join("---\n"))?;
    let started = Instant::now();
    replay::send(&server, frames)?;
    server.lancer(&["flush"])?;
    let (cost, files) = (server.cost(started)?, dir.path().join(FILES));
    ensure!(times > 1 || fingerprint(&files)? == fingerprint(&bench.events)?, "the files hold other values");
    expect_delivered(&files, times * bench.flags.events).map(|()| cost)
}

fn drain(bench: &Bench<'_>, frames: &[Vec<u8>], partitions: usize, cores: usize) -> Result<Cost> {
    let dir = tempfile::tempdir_in(bench.dir)?;
    let server = Server::start_on(cores, &bench.lancer, dir.path())?;
    let spec = &format!("stream: s0\npartitions: {partitions}\nbuilt_in_checks: false\n");
    server.apply(&format!("{spec}sinks: {{}}"))?;
    replay::send(&server, frames)?;
    let started = Instant::now();
    server.apply(spec)?;
    server.lancer(&["flush"])?;
    let cost = server.cost(started)?;
    expect_delivered(&dir.path().join(FILES), TIMES * bench.flags.events).map(|()| cost)
}
