//! Running programs, and reading what they used from `/proc`.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cost::Cost;
use super::http::Connection;

/// User and system time, in seconds, from a `stat` file: the process's own, or its finished children's.
pub fn cpu_seconds(process: &str, of_children: bool) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))
        .context("the benchmark needs Linux's /proc")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = fields
        .skip(if of_children { 13 } else { 11 })
        .take(2)
        .map(str::parse::<f64>)
        .sum::<Result<f64, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// What `work` returns, and the processor time that it took in this process.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let before = cpu_seconds("self", false)?;
    Ok((work()?, cpu_seconds("self", false)? - before))
}

/// A command's output.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// A command's output, and all that it took. Its memory is looked at as it runs, and may be a launcher's child's.
pub fn measure(command: &mut Command) -> Result<(String, Cost)> {
    let (output, before, started) =
        (tempfile::NamedTempFile::new()?, cpu_seconds("self", true)?, Instant::now());
    let child = command.stdin(Stdio::null()).stdout(output.reopen()?).spawn();
    let mut child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let (id, mut highest_mb) = (child.id().to_string(), 0.0);
    while child.try_wait()?.is_none() {
        let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
        highest_mb = children.split_whitespace().chain([&*id]).flat_map(peak_mb).fold(highest_mb, f64::max);
        std::thread::sleep(Duration::from_millis(10));
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    let (wall_seconds, cpu_seconds) = (started.elapsed().as_secs_f64(), cpu_seconds("self", true)? - before);
    let cost = Cost { cpu_seconds, wall_seconds, peak_mb: highest_mb };
    Ok((std::fs::read_to_string(&output)?.trim().to_owned(), cost))
}

/// The most memory that a process has had resident, in megabytes.
fn peak_mb(process: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(kib.context("no peak memory")?.parse::<f64>()? * 1024.0 / 1e6)
}

/// A path in SQL.
pub fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', "''"))
}

pub fn duckdb(sql: &str) -> Result<(String, Cost)> {
    measure(Command::new("duckdb").args(["-csv", "-noheader", "-c", sql]))
        .context("DuckDB is the peer; `pip install duckdb-cli` installs it")
}

/// A program that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(&self.0.id().to_string(), false)
    }

    pub fn peak_mb(&self) -> Result<f64> {
        peak_mb(&self.0.id().to_string())
    }

    /// All that it has taken, for work that began at `started`.
    pub fn cost(&self, started: Instant) -> Result<Cost> {
        let wall_seconds = started.elapsed().as_secs_f64();
        Ok(Cost { cpu_seconds: self.cpu_seconds()?, wall_seconds, peak_mb: self.peak_mb()? })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A Lancer server on free loopback ports.
pub struct Server {
    process: Process,
    lancer: PathBuf,
    pub http: String,
    pub logstream: String,
    pub syslog: String,
}

impl Server {
    pub fn start(lancer: &Path, data_dir: &Path) -> Result<Self> {
        Self::start_with(lancer, data_dir, &[])
    }

    pub fn start_with(lancer: &Path, data_dir: &Path, flags: &[&str]) -> Result<Self> {
        Self::spawn(&mut Command::new(lancer), lancer, data_dir, flags)
    }

    /// One that may use only so many cores.
    pub fn start_on(cores: usize, lancer: &Path, data_dir: &Path) -> Result<Self> {
        let list = format!("0-{}", cores - 1);
        Self::spawn(Command::new("taskset").args(["--cpu-list", &list]).arg(lancer), lancer, data_dir, &[])
    }

    fn spawn(command: &mut Command, lancer: &Path, data_dir: &Path, flags: &[&str]) -> Result<Self> {
        command
            .args(["serve", "--http", "0", "--logstream", "0", "--syslog", "0", "--data-dir"])
            .arg(data_dir)
            .args(flags);
        let mut process = Process(command.env("LANCER_LOG", "error").stdout(Stdio::piped()).spawn()?);
        let lines =
            BufReader::new(process.0.stdout.take().context("no output")?).lines().map_while(Result::ok);
        let addresses: Vec<_> = lines
            .skip(1)
            .take(3)
            .filter_map(|line| Some(line.split_whitespace().nth(1)?.replace("http://", "")))
            .collect();
        let [http, logstream, syslog] = addresses.try_into().ok().context("the server did not start")?;
        Ok(Self { process, lancer: lancer.to_owned(), http, logstream, syslog })
    }

    /// Runs a client command against it, and returns what that prints.
    pub fn lancer(&self, arguments: &[&str]) -> Result<String> {
        run(Command::new(&self.lancer).args(["--server", &self.http]).args(arguments))
    }

    pub fn apply(&self, yaml: &str) -> Result<()> {
        let mut file = tempfile::Builder::new().suffix(".yaml").tempfile()?;
        file.write_all(yaml.as_bytes())?;
        self.lancer(&["apply", &file.path().to_string_lossy()]).map(drop)
    }

    /// What a client command prints as JSON.
    pub fn json(&self, arguments: &[&str]) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.lancer(&[arguments, &["--output", "json"]].concat())?)?)
    }

    /// The answer to a GET, which must succeed.
    pub fn get(&self, path: &str) -> Result<String> {
        let mut socket = std::net::TcpStream::connect(&self.http)?;
        socket.write_all(
            format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").as_bytes(),
        )?;
        let answer = std::io::read_to_string(socket)?;
        ensure!(answer.starts_with("HTTP/1.1 200"), "the server answered {path} with {answer}");
        Ok(answer)
    }

    /// The value of the first metric that starts so.
    pub fn metric(&self, start: &str) -> Result<f64> {
        let page = self.get("/metrics")?;
        Ok(page
            .lines()
            .find_map(|line| line.strip_prefix(start)?.rsplit(' ').next())
            .context("no such metric")?
            .parse()?)
    }

    /// All that it has read from files so far, whether the kernel had that in memory or not.
    pub fn bytes_read(&self) -> Result<u64> {
        let counts = std::fs::read_to_string(format!("/proc/{}/io", self.process.0.id()))?;
        Ok(counts
            .lines()
            .find_map(|line| line.strip_prefix("rchar: "))
            .context("no count of bytes")?
            .parse()?)
    }

    pub fn threads(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/task", self.process.0.id()))?.count())
    }

    /// How many events a stream has taken.
    pub fn accepted(&self, stream: &str) -> Result<usize> {
        Ok(serde_json::from_value(self.json(&["audit", stream])?["accepted"].clone())?)
    }

    /// Sends events over HTTP.
    pub fn post(&self, stream: &str, body: &[u8]) -> Result<()> {
        Connection::open(&self.http)?.post(stream, body)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.process.cpu_seconds()
    }

    pub fn peak_mb(&self) -> Result<f64> {
        self.process.peak_mb()
    }

    pub fn cost(&self, started: Instant) -> Result<Cost> {
        self.process.cost(started)
    }
}
