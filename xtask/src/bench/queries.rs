//! Everyday queries beside DuckDB on the same files, and a query of the last hour of a long past.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use super::process::{Server, duckdb, quoted, run};
use super::{Bench, median, verdict};
use crate::workload::Kind;

const OLD_FILES: i64 = 100_000;

/// Asks a server over one connection.
pub(super) struct Asker {
    runtime: tokio::runtime::Runtime,
    client: reqwest::Client,
    address: String,
}

impl Asker {
    pub(super) fn of(server: &Server) -> Result<Self> {
        _ = lancer_tls::cryptography().install_default();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            runtime,
            client: reqwest::Client::builder().no_proxy().build()?,
            address: server.http.clone(),
        })
    }

    /// The rows of a `query` or a `search`, and the seconds until its answer was whole.
    pub(super) fn ask(&self, route: &str, request: &Value) -> Result<(Vec<Value>, f64)> {
        let (request, started) =
            (self.client.post(format!("http://{}/v1/{route}", self.address)).json(request), Instant::now());
        let answer = self.runtime.block_on(async { request.send().await?.text().await })?;
        let seconds = started.elapsed().as_secs_f64();
        let lines = answer.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        ensure!(lines.last().is_some_and(|line| line["done"].is_u64()), "the server answered {answer}");
        Ok((lines.iter().filter_map(|line| line.get("row").cloned()).collect(), seconds))
    }
}

/// The rows and the seconds of each query, in one process that keeps the files' footers, as a server does.
pub(super) fn duckdb_seconds(queries: &[String]) -> Result<Vec<(Vec<Value>, f64)>> {
    let mut command = Command::new("duckdb");
    command.args(["-c", "set parquet_metadata_cache = true", "-c", ".mode jsonlines", "-c", ".timer on"]);
    let (printed, mut all, mut rows) =
        (run(command.args(queries.iter().flat_map(|sql| ["-c", sql])))?, Vec::new(), Vec::new());
    for line in printed.lines() {
        match line.split_once("real ").filter(|_| !line.starts_with('{')) {
            Some((_, times)) => {
                all.push((std::mem::take(&mut rows), times.split(' ').next().unwrap_or_default().parse()?))
            }
            None => rows
                .push(Value::from_iter(serde_json::from_str::<serde_json::Map<_, _>>(line)?.into_values())),
        }
    }
    ensure!(all.len() == queries.len(), "DuckDB printed {printed}");
    Ok(all)
}

pub(super) fn everyday(bench: &Bench<'_>) -> Result<bool> {
    let (bench, dir) =
        (&bench.with_events(Kind::Events, 5 * bench.flags.events)?, tempfile::tempdir_in(bench.dir)?);
    println!(
        "\nQueries of {} events with no word index, beside DuckDB on the same files",
        bench.flags.events
    );
    let server = Server::start(&bench.lancer, dir.path())?;
    server.lancer(&["send", "s", &bench.events.to_string_lossy()])?;
    server.lancer(&["flush"])?;
    std::fs::remove_file(&bench.events)?;
    let (files, asker) = (quoted(&dir.path().join("warehouse/s/*/*/*.parquet")), Asker::of(&server)?);
    let id = duckdb(&format!("select event_id from {files} where _seq = {}", bench.flags.events / 2))?.0;
    // The first column of each is compared.
    let queries = [
        ("a look-up by id", format!("select _seq as n, * from STREAM where event_id = '{id}'")),
        ("the newest 100 events", "select _seq as n, * from STREAM order by _time desc, _seq limit 100".into()),
        ("a group-by", "select count(*) as n, country, event, avg(latency_ms) from STREAM group by country, event order by n".into()),
        ("a filter on a nested field", "select count(*) as n, avg(latency_ms) from STREAM where device.model = 'iPhone 16'".into()),
    ];
    let (times, mut all_met) = (1 + 3 * bench.flags.runs, true);
    for (name, sql) in queries {
        let ours = (0..times)
            .map(|_| asker.ask("query", &json!({"sql": sql.replace("STREAM", "s")})))
            .collect::<Result<Vec<_>>>()?;
        let theirs = duckdb_seconds(&vec![sql.replace("STREAM", &files); times])?;
        let firsts = |rows: &[Value]| Vec::from_iter(rows.iter().map(|row| row[0].clone()));
        ensure!(
            !ours[0].0.is_empty() && firsts(&ours[0].0) == firsts(&theirs[0].0),
            "{name}: DuckDB has other rows"
        );
        let [ours, theirs] = [ours, theirs].map(|runs| 1e3 * median(&runs[1..], |(_, seconds)| *seconds));
        let figure = format!(
            "{name}: {ours:.0} ms against {theirs:.0} ms, {:.0}% of its speed",
            100.0 * theirs / ours
        );
        all_met &= verdict(figure, "80%", theirs >= 0.8 * ours);
    }
    Ok(all_met)
}

pub(super) fn last_hour(bench: &Bench<'_>) -> Result<bool> {
    println!("\nA query of the last hour, in a stream with {OLD_FILES} older files");
    let dir = tempfile::tempdir_in(bench.dir)?;
    let server = Server::start(&bench.lancer, dir.path())?;
    for file in 0..60 {
        let events = if file == 0 { 1 } else { 10_000 };
        server.post(
            "s",
            String::from_iter((0..events).map(|n| format!("{{\"n\":{n},\"kind\":\"k{}\"}}\n", n % 7)))
                .as_bytes(),
        )?;
        server.lancer(&["flush"])?;
    }
    drop(server);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (warehouse, copies) =
        (dir.path().join("warehouse/s"), runtime.block_on(list_old_files(&dir.path().join("catalog.db")))?);
    let original = std::fs::read(warehouse.join(copies.0))?;
    for copy in copies.1.iter().map(|path| warehouse.join(path)) {
        std::fs::create_dir_all(copy.parent().context("a file has no directory")?)?;
        std::fs::write(copy, &original)?;
    }
    rustix::fs::sync();
    let server = Server::start(&bench.lancer, dir.path())?;
    let (asker, sql) =
        (Asker::of(&server)?, "select count(*), avg(n) from s where _time > now() - interval '1 hour'");
    let runs = (0..=3 * bench.flags.runs)
        .map(|_| asker.ask("query", &json!({"sql": sql})))
        .collect::<Result<Vec<_>>>()?;
    ensure!(runs.iter().all(|(rows, _)| rows[0][0] == 590_001), "the query gave {:?}", runs[0].0);
    let all = asker.ask("query", &json!({"sql": "select count(*) from s"}))?;
    ensure!(all.0[0][0] == 590_001 + OLD_FILES, "the older files are not in the stream");
    let ms = 1e3 * median(&runs[1..], |(_, seconds)| *seconds);
    println!("  the first took {:.0} ms, and a count of all files {:.1} s", 1e3 * runs[0].1, all.1);
    Ok(verdict(format!("{ms:.0} ms"), "under 100 ms", ms < 100.0))
}

/// Lists a copy of the smallest file for each minute before the last two hours. Returns its path, and those of the copies.
async fn list_old_files(catalog: &std::path::Path) -> Result<(String, Vec<String>)> {
    let mut db = SqliteConnectOptions::new().filename(catalog).connect().await?;
    let original = sqlx::query_scalar("SELECT path FROM files WHERE events = 1").fetch_one(&mut db).await?;
    let copy = "WITH RECURSIVE minutes(n) AS (SELECT 121 UNION ALL SELECT n + 1 FROM minutes WHERE n < 120 + $1),
            times(us) AS (SELECT min_time_us - n * 60000000 FROM minutes, files WHERE events = 1)
        INSERT INTO files (stream, sink, path, events, min_time_us, max_time_us, received_ms, schema_version)
        SELECT stream, sink, strftime('dt=%Y-%m-%d/hour=%H/%M.parquet', us / 1000000, 'unixepoch'), 1, us, us, us / 1000, schema_version
        FROM times, files WHERE events = 1 RETURNING path";
    let copies = sqlx::query_scalar(copy).bind(OLD_FILES).fetch_all(&mut db).await?;
    db.close().await?;
    Ok((original, copies))
}
