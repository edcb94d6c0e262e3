//! What the learned checks cost.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::inputs::wait_until;
use super::pipeline::expect_delivered;
use super::process::Server;
use super::{Bench, median, verdict};
use crate::workload::Kind;

pub(super) fn run(bench: &Bench<'_>) -> Result<bool> {
    println!(
        "\nThe learned checks' share of the server's processor time, from LogStream to Parquet and results"
    );
    let mut all_met = true;
    for (kind, format) in [(Kind::Events, "json"), (Kind::App, "log"), (Kind::Orders, "json")] {
        let bench = &bench.with_events(kind, bench.flags.events)?;
        let runs =
            (0..bench.flags.runs).map(|_| Ok(seconds(bench, format, false)? / seconds(bench, format, true)?));
        let percent = 100.0 * (1.0 - median(&runs.collect::<Result<Vec<_>>>()?, |ratio| *ratio));
        all_met &= verdict(format!("{percent:.1}% for {kind:?}"), "at most 10%", percent <= 10.0);
    }
    Ok(all_met)
}

fn seconds(bench: &Bench<'_>, format: &str, is_learning: bool) -> Result<f64> {
    let dir = tempfile::tempdir_in(bench.dir)?;
    let server = Server::start(&bench.lancer, dir.path())?;
    server.apply(&format!(
        "stream: s\nformat: {format}\npriority: P0\nwindow: 1s\nlearned_checks: {is_learning}"
    ))?;
    let started = Instant::now();
    server.lancer(&["send", "s", &bench.events.to_string_lossy()])?;
    server.lancer(&["flush"])?;
    let rule = if is_learning { "lancer.learned" } else { "lancer.malformed" };
    wait_until("the results", || {
        std::thread::sleep(Duration::from_millis(500));
        let results = server.json(&["results", "s", "--all", "--rule", rule])?;
        let rows = results.as_array().into_iter().flatten().filter_map(|result| result["rows"].as_u64());
        Ok(rows.sum::<u64>() == bench.flags.events as u64)
    })?;
    let seconds = server.cost(started)?.cpu_seconds;
    expect_delivered(&dir.path().join("warehouse/s/dt=*/**/*.parquet"), bench.flags.events).map(|()| seconds)
}
