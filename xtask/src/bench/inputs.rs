//! Syslog and HTTP into the durable buffer, and the cost of connections that send nothing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::cost::Cost;
use super::http::Connection;
use super::peers::shippers;
use super::process::{Server, duckdb, quoted};
use super::{Bench, beside, verdict};
use crate::workload;

const IDLE_CONNECTIONS: usize = 5000;
const MAX_IDLE_MB: f64 = 100.0;
const REQUEST_BYTES: usize = 1 << 20;
const UNCHECKED: &str = "built_in_checks: false";

pub(super) fn wait_until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_so()? {
        ensure!(started.elapsed() < Duration::from_secs(600), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// What the server takes until the stream `syslog` has every event in its buffer, with no sink; and then
/// until a sink has them in Parquet, where `column` must be different in each.
fn measure(
    bench: &Bench<'_>,
    spec: &str,
    column: &str,
    send: impl Fn(&Server) -> Result<()>,
) -> Result<[Cost; 2]> {
    let dir = tempfile::tempdir_in(bench.dir)?;
    let (server, events) = (Server::start(&bench.lancer, dir.path())?, bench.flags.events);
    let apply = |more: &str| server.apply(&format!("stream: syslog\n{spec}\n{more}"));
    apply("sinks: {}")?;
    let started = Instant::now();
    send(&server)?;
    wait_until("the events", || Ok(server.accepted("syslog")? == events))?;
    let buffered = server.cost(started)?;
    apply("")?;
    server.lancer(&["flush"])?;
    let (delivered, files) =
        (server.cost(started)?, quoted(&dir.path().join("warehouse/syslog/*/*/*.parquet")));
    ensure!(
        duckdb(&format!("select count(*), count(distinct {column}) from {files}"))?.0
            == format!("{events},{events}"),
        "the events were not delivered"
    );
    Ok([buffered, delivered])
}

/// Prints the rates of some runs without the built-in checks and with them. Returns whether that into the
/// buffer is enough, and the rate to Parquet with the checks.
fn report(bench: &Bench<'_>, unchecked: &[[Cost; 2]], checked: Vec<Cost>) -> (bool, f64) {
    let buffered = bench.report("buffered", unchecked.iter().map(|run| run[0]));
    let delivered = bench.report("in Parquet", checked);
    bench.report("without the built-in checks", unchecked.iter().map(|run| run[1]));
    (verdict(format!("{buffered:.2} M into the buffer"), "1 M", buffered >= 1.0), delivered)
}

pub(super) fn syslog(bench: &Bench<'_>) -> Result<bool> {
    println!(
        "\nSyslog over TCP to Parquet, beside rsyslog through memory and syslog-ng through its disk buffer"
    );
    let messages = bench.dir.join("messages.log");
    let mut out = BufWriter::new(File::create(&messages)?);
    for (event, number) in BufReader::new(File::open(&bench.events)?).lines().zip(0..) {
        let (time, host) = (lancer_model::timestamp(workload::START_MS + 2 * number), number % 50);
        writeln!(out, "<134>1 {time:.3} web-{host} playback {} - - {}", 4200 + host, event?)?;
    }
    out.flush()?;
    let send = |address: &str| {
        Ok(io::copy(&mut File::open(&messages)?, &mut TcpStream::connect(address)?).map(drop)?)
    };
    let has_syslog_ng = shippers::is_installed("syslog-ng");
    let lancer = |more: &str| {
        measure(bench, &format!("format: syslog\n{more}"), "message", |server| send(&server.syslog))
    };
    let (mut unchecked, mut checked) = (Vec::new(), Vec::new());
    let (mut rsyslog, mut syslog_ng) = (Vec::new(), Vec::new());
    for _ in 0..bench.flags.runs {
        unchecked.push(lancer(UNCHECKED)?);
        checked.push(lancer("")?[1]);
        rsyslog.push(shippers::rsyslog_listening(bench, &send)?);
        syslog_ng.extend(has_syslog_ng.then(|| shippers::syslog_ng(bench, &send)).transpose()?);
    }
    let (is_met, rate) = report(bench, &unchecked, checked);
    Ok(is_met
        & beside("rsyslog", bench.report("rsyslog", rsyslog), rate, 1.5)
        & (!has_syslog_ng || beside("syslog-ng", bench.report("syslog-ng", syslog_ng), rate, 1.0)))
}

pub(super) fn http(bench: &Bench<'_>) -> Result<bool> {
    println!("\nNDJSON over HTTP to Parquet, in requests of 1 MiB, beside Fluent Bit");
    let send = |address: &str| {
        let mut connection = Connection::open(address)?;
        in_requests(bench, |body| connection.post("syslog", body))
    };
    let lancer = |spec, send: &dyn Fn(&Server) -> Result<()>| measure(bench, spec, "(_producer, _seq)", send);
    let has_peer = shippers::is_installed("fluent-bit");
    let (mut unchecked, mut checked) = (Vec::new(), Vec::new());
    let (mut reconnecting, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..bench.flags.runs {
        unchecked.push(lancer(UNCHECKED, &|server| send(&server.http))?);
        checked.push(lancer("", &|server| send(&server.http))?[1]);
        reconnecting
            .push(lancer(UNCHECKED, &|server| in_requests(bench, |body| server.post("syslog", body)))?[0]);
        theirs.extend(has_peer.then(|| shippers::fluent_bit(bench, &send)).transpose()?);
    }
    bench.report("buffered, with a connection for each request", reconnecting);
    let (is_met, rate) = report(bench, &unchecked, checked);
    Ok(is_met & (!has_peer || beside("Fluent Bit", bench.report("Fluent Bit", theirs), rate, 6.0)))
}

fn in_requests(bench: &Bench<'_>, mut post: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut file, mut body) = (BufReader::new(File::open(&bench.events)?), Vec::new());
    while file.by_ref().take(REQUEST_BYTES as u64).read_to_end(&mut body)?
        + file.read_until(b'\n', &mut body)?
        > 0
    {
        post(&body)?;
        body.clear();
    }
    Ok(())
}

/// Each connection has been used once, so it has whatever buffers it keeps.
pub(super) fn idle(bench: &Bench<'_>) -> Result<bool> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let mut all_met = true;
    for protocol in ["HTTP", "LogStream", "syslog"] {
        println!("\n{IDLE_CONNECTIONS} idle connections of {protocol}");
        let dir = tempfile::tempdir_in(bench.dir)?;
        let server = Server::start(&bench.lancer, dir.path())?;
        let (address, greeting): (_, &[u8]) = match protocol {
            "HTTP" => (&server.http, b"POST /v1/streams/s/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 7\r\n\r\n{\"n\":1}"),
            "LogStream" => (&server.logstream, b"\x06\0\0\0\x01LNCR\x01\0"),
            _ => (&server.syslog, b"<13>hello\n"),
        };
        let open = || {
            let mut socket = TcpStream::connect(address)?;
            socket.write_all(greeting)?;
            ensure!(
                protocol == "syslog" || socket.read(&mut [0; 256])? > 0,
                "the server closed a connection"
            );
            Ok(socket)
        };
        // `flush` needs a connection too, and the listener may allow no more than these.
        let mut sockets = (1..IDLE_CONNECTIONS).map(|_| open()).collect::<Result<Vec<_>>>()?;
        server.lancer(&["flush"])?;
        wait_until("the last connection", || Ok(open().map(|socket| sockets.push(socket)).is_ok()))?;
        let is_open = |socket: &TcpStream| {
            socket
                .set_nonblocking(true)
                .and_then(|()| socket.peek(&mut [0]))
                .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        ensure!(sockets.iter().all(is_open), "the server did not keep every connection");
        let peak_mb = server.peak_mb()?;
        all_met &= verdict(
            format!("{peak_mb:.0} MB of memory at the peak"),
            &format!("under {MAX_IDLE_MB}"),
            peak_mb < MAX_IDLE_MB,
        );
    }
    Ok(all_met)
}
