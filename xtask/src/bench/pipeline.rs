//! The whole server: LogStream in, committed Parquet out.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::cost::Cost;
use super::memory::memory_verdict;
use super::process::{Server, duckdb, quoted};
use super::{Bench, beside, median, verdict};

/// A count, and a sum that changes with any value of any event.
const FINGERPRINT: &str = "count(*), sum(hash(epoch_ms(ts::timestamptz), event_id, user_id, event, platform, app_version, \
    country, url, status, latency_ms, bytes, level, message, device.os, device.model))";

pub(super) fn fingerprint(files: &Path) -> Result<String> {
    let reader =
        if files.extension().is_some_and(|it| it == "parquet") { "read_parquet" } else { "read_ndjson" };
    let table = format!("{reader}({}, union_by_name = true)", quoted(files));
    Ok(duckdb(&format!("set timezone = 'UTC'; select {FINGERPRINT} from {table}"))?.0)
}

/// Fails unless the files hold so many events, each once.
pub(super) fn expect_delivered(files: &Path, events: usize) -> Result<()> {
    let held =
        duckdb(&format!("select count(*), count(distinct (_producer, _seq)) from {}", quoted(files)))?.0;
    ensure!(
        held == format!("{events},{events}"),
        "of {events} events, the rows and distinct rows are {held}"
    );
    Ok(())
}

fn file_mb(files: &Path) -> Result<f64> {
    Ok(duckdb(&format!("select sum(size) / 1e6 from read_blob({})", quoted(files)))?.0.parse()?)
}

pub(super) fn parquet(bench: &Bench<'_>) -> Result<bool> {
    println!(
        "\nLogStream to committed zstd Parquet, beside DuckDB on one thread converting the file at the same level"
    );
    let expected = fingerprint(&bench.events)?;
    let by_lancer = |spec: Option<&str>| {
        let dir = tempfile::tempdir_in(bench.dir)?;
        let server = Server::start(&bench.lancer, dir.path())?;
        spec.map(|spec| server.apply(spec)).transpose()?;
        let started = Instant::now();
        server.lancer(&["send", "playback", &bench.events.to_string_lossy()])?;
        server.lancer(&["flush"])?;
        let (cost, files) = (server.cost(started)?, dir.path().join("warehouse/playback/*/*/*.parquet"));
        ensure!(fingerprint(&files)? == expected, "Lancer's files do not hold the events that were sent");
        Ok((cost, file_mb(&files)?))
    };
    let (mut ours, mut unchecked, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..bench.flags.runs {
        ours.push(by_lancer(None)?);
        unchecked.push(by_lancer(Some("stream: playback\nbuilt_in_checks: false"))?);

        let dir = tempfile::tempdir_in(bench.dir)?;
        let file = dir.path().join("duckdb.parquet");
        let (from, to) = (quoted(&bench.events), quoted(&file));
        let (_, cost) = duckdb(&format!(
            "set threads = 1; copy (from read_ndjson({from})) to {to} (format parquet, compression zstd, compression_level 1)"
        ))?;
        theirs.push((cost, file_mb(&file)?));
        ensure!(fingerprint(&file)? == expected, "DuckDB's file does not hold the events");
    }

    let [our_rate, _, their_rate] =
        [("Lancer", &ours), ("without the built-in checks", &unchecked), ("DuckDB", &theirs)]
            .map(|(name, runs)| bench.report(name, runs.iter().map(|run| run.0)));
    let peak_mb = Cost::of(ours.iter().map(|run| run.0)).peak_mb;
    let size = median(&ours, |run| run.1) / median(&theirs, |run| run.1);
    Ok(beside("DuckDB", their_rate, our_rate, 2.0)
        & verdict(format!("files of {:.0}% of its size", 100.0 * size), "at most 110%", size <= 1.1)
        & memory_verdict(peak_mb))
}
