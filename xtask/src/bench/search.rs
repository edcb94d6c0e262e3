//! Finding one id in many lines, what the word index costs, and the requests that a search makes of S3.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::process::{Server, duckdb, quoted, run};
use super::queries::{Asker, duckdb_seconds};
use super::{Bench, median, verdict};
use crate::services::{Down, Service};
use crate::workload::Kind;

/// Each look-up is of another id, so that no cache of results can help.
const IDS: usize = 15;
const SPEC: &str = "stream: app\nformat: log\n";

fn bytes_in(files: &Path) -> Result<f64> {
    Ok(duckdb(&format!("select sum(size) from read_blob({})", quoted(files)))?.0.parse()?)
}

/// Requests' ids from all over a log.
fn ids_in(log: &Path) -> Result<Vec<String>> {
    let (file, size) = (std::fs::File::open(log)?, log.metadata()?.len());
    let id_at = |at: usize| {
        let mut text = [0; 16 << 10];
        std::os::unix::fs::FileExt::read_at(&file, &mut text, size / IDS as u64 * at as u64)?;
        Ok(String::from_utf8_lossy(&text).split_once("request=").context("the log has no id")?.1[..16]
            .to_owned())
    };
    (0..IDS).map(id_at).collect()
}

/// The seconds that each search takes. Each must find its one event.
fn look_up(server: &Server, ids: &[String]) -> Result<Vec<f64>> {
    let asker = Asker::of(server)?;
    let find = |id: &String| {
        let (rows, seconds) = asker.ask("search", &json!({"query": id}))?;
        ensure!(rows.len() == 1 && rows[0].to_string().contains(id), "a search for {id} gave {rows:?}");
        Ok(seconds)
    };
    ids.iter().map(find).collect()
}

fn deliver(server: &Server, bench: &Bench<'_>) -> Result<()> {
    server.lancer(&["send", "app", &bench.events.to_string_lossy()])?;
    server.lancer(&["flush"]).map(drop)
}

pub(super) fn one_id(bench: &Bench<'_>) -> Result<bool> {
    println!(
        "\nOne id among {} events of an application's log, beside DuckDB and ClickHouse",
        bench.flags.searched
    );
    let (bench, dir) =
        (&bench.with_events(Kind::App, bench.flags.searched)?, tempfile::tempdir_in(bench.dir)?);
    let server = Server::start(&bench.lancer, dir.path())?;
    server.apply(SPEC)?;
    deliver(&server, bench)?;
    let (ids, files) = (ids_in(&bench.events)?, dir.path().join("warehouse/app/*/*/*.parquet"));
    std::fs::remove_file(&bench.events)?;
    ensure!(
        duckdb(&format!("select count(*) from {}", quoted(&files)))?.0 == bench.flags.events.to_string(),
        "events are missing"
    );

    let mut python = Command::new("python3");
    python.args(["-c", include_str!("peers/clickhouse.py")]).arg(dir.path().join("clickhouse")).arg(&files);
    let theirs = run(python.args(&ids)).context("ClickHouse is a peer; `pip install chdb` installs it")?;
    let clickhouse =
        median(&theirs.lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?, |seconds| *seconds);

    let before = server.bytes_read()?;
    let first = look_up(&server, &ids[..1])?[0];
    let (cold, before) = (server.bytes_read()? - before, server.bytes_read()?);
    let ours = median(&look_up(&server, &ids[1..])?, |seconds| *seconds);
    let (size, read) = (bytes_in(&files)?, (server.bytes_read()? - before) as f64 / (IDS - 1) as f64);

    let scan = |id: &String| format!("select * from {} where message like '%{id}%'", quoted(&files));
    let scans = duckdb_seconds(&Vec::from_iter(ids.iter().take(1 + bench.flags.runs).map(scan)))?;
    ensure!(
        scans.iter().zip(&ids).all(|((rows, _), id)| rows.len() == 1 && rows[0].to_string().contains(id)),
        "DuckDB has missed an id"
    );
    let duckdb = median(&scans[1..], |(_, seconds)| *seconds);
    println!(
        "  Lancer {:.1} ms; its first search {:.1} ms, in which it read {:.1} MB with the footers and the buffer's headers",
        1e3 * ours,
        1e3 * first,
        cold as f64 / 1e6
    );
    println!("  DuckDB {:.0} ms, ClickHouse {:.1} ms", 1e3 * duckdb, 1e3 * clickhouse);
    Ok(verdict(format!("{:.0} times as fast as DuckDB", duckdb / ours), "20", duckdb >= 20.0 * ours)
        & verdict(
            format!("{:.2} times the time of ClickHouse", ours / clickhouse),
            "at most 3",
            ours <= 3.0 * clickhouse,
        )
        & verdict(
            format!("it read {:.2}% of {:.0} MB", 100.0 * read / size, size / 1e6),
            "under 2%",
            read < 0.02 * size,
        ))
}

pub(super) fn index(bench: &Bench<'_>) -> Result<bool> {
    println!("\nWhat the word index adds, from the buffer to the committed files of an application's log");
    let bench = &bench.with_events(Kind::App, bench.flags.events)?;
    let write = |has_index: bool| {
        let dir = tempfile::tempdir_in(bench.dir)?;
        let (server, spec) = (
            Server::start(&bench.lancer, dir.path())?,
            format!("{SPEC}search: {has_index}\nbuilt_in_checks: false\n"),
        );
        server.apply(&format!("{spec}sinks: {{}}"))?;
        deliver(&server, bench)?;
        let before = server.cpu_seconds()?;
        server.apply(&spec)?;
        server.lancer(&["flush"])?;
        let (seconds, files) =
            (server.cpu_seconds()? - before, dir.path().join("warehouse/app/*/*/*.parquet"));
        super::pipeline::expect_delivered(&files, bench.flags.events)?;
        anyhow::Ok([bytes_in(&files)?, seconds])
    };
    let runs =
        (0..bench.flags.runs).map(|_| Ok([write(false)?, write(true)?])).collect::<Result<Vec<_>>>()?;
    let added = |what: &str, at: usize| {
        let percent = 100.0 * (median(&runs, |[without, with]| with[at] / without[at]) - 1.0);
        verdict(format!("{percent:.0}% to {what}"), "at most 25%", percent <= 25.0)
    };
    Ok(added("the files' size", 0) & added("the processor time", 1))
}

/// Passes connections on to a server, and counts the requests and the bytes of their answers.
fn count_traffic(server: String, [requests, bytes]: [Arc<AtomicU64>; 2]) -> Result<String> {
    fn pump(mut from: TcpStream, mut to: TcpStream, see: impl Fn(&[u8]) + Send + 'static) {
        _ = to.set_nodelay(true);
        std::thread::spawn(move || -> std::io::Result<()> {
            let mut chunk = vec![0; 64 << 10];
            while let Ok(len @ 1..) = from.read(&mut chunk) {
                see(&chunk[..len]);
                to.write_all(&chunk[..len])?;
            }
            to.shutdown(std::net::Shutdown::Both)
        });
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        listener.incoming().try_for_each(|client| {
            let (client, server, requests, bytes) =
                (client?, TcpStream::connect(&server)?, requests.clone(), bytes.clone());
            pump(client.try_clone()?, server.try_clone()?, move |chunk| {
                requests
                    .fetch_add((chunk.starts_with(b"GET ") || chunk.starts_with(b"HEAD ")).into(), Relaxed);
            });
            pump(server, client, move |chunk| _ = bytes.fetch_add(chunk.len() as u64, Relaxed));
            Ok::<_, std::io::Error>(())
        })
    });
    Ok(format!("http://{address}"))
}

pub(super) fn on_s3(bench: &Bench<'_>) -> Result<bool> {
    println!("\nThe same search on S3, among {} events", bench.flags.searched);
    let (bench, dir) =
        (&bench.with_events(Kind::App, bench.flags.searched)?, tempfile::tempdir_in(bench.dir)?);
    let (home, counts) = (dir.path().join("s3"), [(); 2].map(|()| Arc::new(AtomicU64::new(0))));
    let (_down, s3) = (Down(&home), Service::S3.up(&home)?);
    let endpoint = count_traffic(s3["AWS_ENDPOINT"].replace("http://", ""), counts.clone())?;
    let properties = json!({
        "endpoint": endpoint,
        "region": s3["AWS_REGION"],
        "access_key_id": s3["AWS_ACCESS_KEY_ID"],
        "secret_access_key": s3["AWS_SECRET_ACCESS_KEY"],
    });
    let server = Server::start(&bench.lancer, &dir.path().join("data"))?;
    let sink =
        json!({"type": "files", "url": format!("s3://{}/app", s3["S3_BUCKET"]), "properties": properties});
    server.apply(&format!("{SPEC}sinks: {{warehouse: {sink}}}"))?;
    deliver(&server, bench)?;
    let ids = ids_in(&bench.events)?;
    std::fs::remove_file(&bench.events)?;
    for (name, ids) in [("the first search", &ids[..1]), ("each later one", &ids[1..])] {
        counts.iter().for_each(|count| count.store(0, Relaxed));
        let ms = 1e3 * median(&look_up(&server, ids)?, |seconds| *seconds);
        let [requests, bytes] = counts.each_ref().map(|count| count.load(Relaxed) as f64 / ids.len() as f64);
        println!("  {name}: {requests:.0} requests, {:.1} MB, {ms:.0} ms", bytes / 1e6);
    }
    Ok(true)
}
