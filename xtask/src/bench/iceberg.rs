//! The `iceberg` sink: beside the `files` sink, beside Kafka Connect, and after many commits.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::peers::connect;
use super::pipeline::fingerprint;
use super::process::Server;
use super::{Bench, beside, verdict};
use crate::services::{Down, Service};

const COMMITS: usize = 10_000;
/// A commit's cost is the mean of so many around it, with the compaction and the merging of manifests that they bring.
const AROUND: usize = 100;

/// How many rows the last commit of a table in a directory says that it has.
pub(super) fn rows_in(table: &Path) -> Option<usize> {
    let version = fs::read_to_string(table.join("metadata/version-hint.text")).ok()?;
    let json = fs::read(table.join(format!("metadata/v{}.metadata.json", version.trim()))).ok()?;
    let metadata: serde_json::Value = serde_json::from_slice(&json).ok()?;
    metadata["snapshots"].as_array()?.last()?["summary"]["total-records"].as_str()?.parse().ok()
}

pub(super) fn rate(bench: &Bench<'_>) -> Result<bool> {
    println!(
        "\nLogStream to a committed Iceberg table, beside the files sink, and Iceberg's sink for Kafka Connect"
    );
    let expected = fingerprint(&bench.events)?;
    let deliver = |kind: &str, files: &str| {
        let dir = tempfile::tempdir_in(bench.dir)?;
        let server = Server::start(&bench.lancer, dir.path())?;
        server.apply(&format!("stream: s\nsinks: {{lake: {{type: {kind}}}}}"))?;
        let started = Instant::now();
        server.lancer(&["send", "s", &bench.events.to_string_lossy()])?;
        server.lancer(&["flush"])?;
        let (cost, table) = (server.cost(started)?, dir.path().join("sinks/lake/s"));
        ensure!(
            fingerprint(&table.join(files))? == expected,
            "the {kind} sink does not hold the events that were sent"
        );
        ensure!(
            kind == "files" || rows_in(&table) == Some(bench.flags.events),
            "the table lacks some of its files"
        );
        Ok(cost)
    };
    let (mut tables, mut files) = (Vec::new(), Vec::new());
    for _ in 0..bench.flags.runs {
        tables.push(deliver("iceberg", "data/*/*.parquet")?);
        files.push(deliver("files", "*/*/*.parquet")?);
    }
    let broker = tempfile::tempdir()?;
    let (_down, brokers) = (Down(broker.path()), Service::Kafka.up(broker.path())?);
    let theirs = connect::to_iceberg(bench, &brokers["KAFKA_BROKERS"], "events")?;
    let [ours, files, theirs] = [("Iceberg", tables), ("files", files), ("Connect", vec![theirs])]
        .map(|(name, runs)| bench.report(name, runs));
    let share = format!("{:.0}% of the rate of the files sink", 100.0 * ours / files);
    Ok(verdict(share, "90%", ours >= 0.9 * files) & beside("Kafka Connect", theirs, ours, 5.0))
}

/// Each commit is of another day, so that no compaction keeps the table's list of files short.
pub(super) fn commits(bench: &Bench<'_>) -> Result<bool> {
    println!("\nOne commit to an Iceberg table, after a hundred and after {COMMITS}");
    let dir = tempfile::tempdir_in(bench.dir)?;
    let server = Server::start(&bench.lancer, dir.path())?;
    server.apply("stream: s\nsinks: {lake: {type: iceberg}}")?;
    let commit = |numbers: std::ops::Range<usize>| {
        let (before, started) = (server.cpu_seconds()?, Instant::now());
        for number in numbers {
            server.post(
                "s",
                format!(r#"{{"n":{number},"ts":{}}}"#, 946_684_800 + 86_400 * number).as_bytes(),
            )?;
            server.lancer(&["flush"])?;
        }
        anyhow::Ok(
            [server.cpu_seconds()? - before, started.elapsed().as_secs_f64()]
                .map(|seconds| 1000.0 * seconds / AROUND as f64),
        )
    };
    let (first, last) = (100 - AROUND / 2, COMMITS + AROUND);
    commit(0..first)?;
    let early = commit(first..first + AROUND)?;
    commit(first + AROUND..COMMITS)?;
    let late = commit(COMMITS..last)?;
    ensure!(rows_in(&dir.path().join("sinks/lake/s")) == Some(last), "the table lacks some commits");
    for (name, [cpu_ms, wall_ms]) in [("early", early), ("late", late)] {
        println!("  {name:11} {cpu_ms:.1} ms of the processor, {wall_ms:.1} ms with its event and its flush");
    }
    let ratio = late[0] / early[0];
    Ok(verdict(format!("{ratio:.2} times the cost"), "at most 2", ratio <= 2.0))
}
