//! rsyslog, syslog-ng and Fluent Bit, each writing what it is given to a text file that it does not sync.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::bench::cost::Cost;
use crate::bench::inputs::wait_until;
use crate::bench::process::Process;
use crate::services::install;

type Send<'a> = &'a dyn Fn(&str) -> Result<()>;

/// Whether a peer that the benchmark can do without is there. It says so if it is not.
pub(in crate::bench) fn is_installed(program: &str) -> bool {
    install::find(program, []).ok_or_else(|| println!("  `{program}` is not on the PATH")).is_ok()
}

/// Through a queue in memory.
pub(in crate::bench) fn rsyslog_listening(bench: &Bench<'_>, send: Send<'_>) -> Result<Cost> {
    let address = free_address()?;
    let port = address.port();
    let input = format!(
        r#"module(load="imptcp" threads="1") input(type="imptcp" address="127.0.0.1" port="{port}")"#
    );
    rsyslog(bench, &input, || send_when_listening(address, send))
}

pub(in crate::bench) fn rsyslog_tailing(bench: &Bench<'_>) -> Result<Cost> {
    let file = bench.events.display();
    rsyslog(bench, &format!(r#"module(load="imfile") input(type="imfile" tag="s" file="{file}")"#), || Ok(()))
}

fn rsyslog(bench: &Bench<'_>, input: &str, send: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let settings = |dir: &str| {
        format!(
            r#"global(workDirectory="{dir}")
            {input}
            main_queue(queue.workerThreads="1" queue.dequeueBatchSize="4096"
                queue.minDequeueBatchSize="1024" queue.minDequeueBatchSize.timeout="100")
            template(name="message" type="string" string="%msg%\n")
            if $inputname != "rsyslogd" then
                action(type="omfile" file="{dir}/out.log" template="message" ioBufferSize="256k")
            "#
        )
    };
    measure(bench, Command::new("rsyslogd").args(["-n", "-iNONE", "-f"]), settings, send)
}

/// Through its reliable disk buffer.
pub(in crate::bench) fn syslog_ng(bench: &Bench<'_>, send: Send<'_>) -> Result<Cost> {
    let address = free_address()?;
    let settings = |dir: &str| {
        format!(
            r#"@version: current
            log {{
                source {{ network(ip("127.0.0.1") port({}) flags(syslog-protocol) use-dns(no)
                    max-connections(2) log-iw-size(20000) log-fetch-limit(1000)); }};
                destination {{ file("{dir}/out.log" template("$MSG\n") flush-lines(1000)
                    disk-buffer(reliable(yes) disk-buf-size(2000000000) dir("{dir}"))); }};
                flags(flow-control);
            }};"#,
            address.port()
        )
    };
    let mut command = Command::new("syslog-ng");
    // It would take a relative path to be under its own directory.
    let own_files =
        ["persist-file", "pidfile", "control"].map(|name| format!("--{name}=/proc/self/cwd/{name}"));
    command.args(["--foreground", "--no-caps"]).args(own_files);
    measure(bench, command.arg("--cfgfile"), settings, || send_when_listening(address, send))
}

/// NDJSON over HTTP, through its buffer in memory.
pub(in crate::bench) fn fluent_bit(bench: &Bench<'_>, send: Send<'_>) -> Result<Cost> {
    let address = free_address()?;
    let settings = |dir: &str| {
        let input = format!("name http|listen 127.0.0.1|port {}|buffer_max_size 4M", address.port());
        format!("[SERVICE]|flush 1|log_level error\n[INPUT]|{input}|successful_response_code 200\n")
            .replace('|', "\n  ")
            + &format!("[OUTPUT]\n  name file\n  match *\n  format plain\n  path {dir}\n  file out.log\n")
    };
    measure(bench, Command::new("fluent-bit").args(["--quiet", "--config"]), settings, || {
        send_when_listening(address, send)
    })
}

/// The layouts that Fluent Bit is given parsers for.
#[derive(Debug, Clone, Copy)]
pub(in crate::bench) enum Log {
    App,
    Pods,
    /// Any log whose events start with a time. Only the time is parsed.
    Real,
}

/// Tails a log, joins its traces, parses each event, and writes it as JSON.
pub(in crate::bench) fn fluent_bit_tailing(bench: &Bench<'_>, log: Log) -> Result<Cost> {
    let parsers = bench.dir.join("parsers.conf");
    let text = [
        r#"[MULTILINE_PARSER]|name trace|type regex|flush_timeout 1000|rule "start_state" "/^(\d{4}-.*)/" "more"|rule "more" "/^[^\d{]/" "more""#,
        r"[PARSER]|name line|format regex|time_key time|time_format %Y-%m-%d %H:%M:%S,%L|regex /^(?<time>\S+ \S+) (?<level>\S+) +\[(?<thread>[^\]]+)\] (?<logger>\S+) - (?<message>.*)/m",
        r"[PARSER]|name timed|format regex|time_key time|time_format %Y-%m-%d %H:%M:%S.%L|regex /^(?<time>\S+ \S+) (?<message>.*)/m",
        "[PARSER]|name object|format json|time_key time|time_format %Y-%m-%dT%H:%M:%S.%LZ\n",
    ];
    fs::write(&parsers, text.join("\n").replace('|', "\n  "))?;
    let (joining, choices) = match log {
        Log::Pods => (
            "cri\n[FILTER]|name multiline|match s|multiline.key_content log|multiline.parser trace|buffer off",
            "object|parser line",
        ),
        Log::App => ("trace", "line"),
        Log::Real => ("trace", "timed"),
    };
    let settings = |dir: &str| {
        let sections = [
            format!("[SERVICE]|flush 1|log_level error|parsers_file {}", parsers.display()),
            format!("[INPUT]|name tail|tag s|path {}|read_from_head on", bench.events.display())
                + &format!(
                    "|buffer_chunk_size 1M|buffer_max_size 1M|mem_buf_limit 256M|multiline.parser {joining}"
                ),
            format!("[FILTER]|name parser|match s|key_name log|parser {choices}"),
            format!("[OUTPUT]|name file|match s|format plain|path {dir}|file out.log\n"),
        ];
        sections.join("\n").replace('|', "\n  ")
    };
    measure(bench, Command::new("fluent-bit").args(["--quiet", "--config"]), settings, || Ok(()))
}

/// Runs a command whose last flag takes its settings, until its file has a line for each event.
fn measure(
    bench: &Bench<'_>,
    command: &mut Command,
    settings: impl FnOnce(&str) -> String,
    send: impl FnOnce() -> Result<()>,
) -> Result<Cost> {
    let dir = tempfile::tempdir_in(bench.dir)?;
    let [config, output] = ["peer.conf", "out.log"].map(|name| dir.path().join(name));
    fs::write(&config, settings(&dir.path().to_string_lossy()))?;
    let peer = command.arg(config).current_dir(&dir).stdout(Stdio::null()).spawn();
    let peer = Process(peer.with_context(|| format!("cannot run the peer {:?}", command.get_program()))?);
    let started = Instant::now();
    send()?;
    wait_for_lines(&output, bench.flags.events)?;
    peer.cost(started)
}

fn wait_for_lines(path: &Path, expected: usize) -> Result<()> {
    wait_until("the peer's file", || Ok(path.exists()))?;
    let (mut file, mut line, mut lines) = (BufReader::new(File::open(path)?), Vec::new(), 0);
    wait_until("the peer's lines", || {
        while file.read_until(b'\n', &mut line)? > 0 {
            lines += usize::from(line.ends_with(b"\n"));
            line.clear();
        }
        // Fluent Bit cuts a few long traces in two.
        Ok(lines >= expected)
    })
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

fn send_when_listening(address: SocketAddr, send: Send<'_>) -> Result<()> {
    wait_until("the peer to listen", || Ok(TcpStream::connect(address).is_ok()))?;
    send(&address.to_string())
}
