//! Real servers for tests and benchmarks. Programs are installed once into a cache. Each running service
//! has a directory with its data, its logs and the ids of its processes.

mod hbase;
mod hdfs;
mod hive;
pub mod iceberg;
pub mod install;
mod jvm;
pub mod kafka;
mod mysql;
mod oidc;
mod old_kafka;
mod opensearch;
pub mod postgres;
mod registry;
mod s3;
mod spark;
pub mod task;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

const LOOPBACK: &str = "127.0.0.1";
/// For servers that ask for them.
const USER: &str = "lancer";
const PASSWORD: &str = "only-for-tests";
/// Who runs a server that refuses root.
const NOBODY: u32 = 65_534;

/// Where a service is, as environment variables.
pub type Variables = BTreeMap<&'static str, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Service {
    /// Apache Kafka with one broker
    Kafka,
    /// The same with three
    Kafka3,
    /// Kafka 2.2, which refuses messages over 8 MiB as managed services do
    OldKafka,
    /// A schema registry
    Registry,
    /// PostgreSQL
    Postgres,
    /// MariaDB
    Mysql,
    /// OpenSearch with one node
    Opensearch,
    /// SeaweedFS, with a bucket
    S3,
    /// A NameNode and a DataNode
    Hdfs,
    /// The Hive metastore
    Hive,
    /// No server, but a script that runs a query through a metastore or an Iceberg catalog
    Spark,
    /// HBase with its REST gateway
    Hbase,
    /// Iceberg's REST catalog
    Iceberg,
    /// An OpenID Connect provider
    Oidc,
}

impl Service {
    /// In the temporary directory, because a server that gives up root must be able to reach it.
    pub fn usual_dir(self) -> PathBuf {
        let user = rustix::process::getuid().as_raw();
        std::env::temp_dir().join(format!("lancer-services-{user}-{self:?}").to_lowercase())
    }

    /// Starts it with no data, in place of any that is running in `dir`.
    pub fn up(self, dir: &Path) -> Result<Variables> {
        down(dir)?;
        fs::create_dir_all(dir)?;
        match self {
            Self::Kafka => kafka::up_at(dir, LOOPBACK, 1),
            Self::Kafka3 => kafka::up_at(dir, LOOPBACK, 3),
            Self::OldKafka => old_kafka::up(dir),
            Self::Registry => registry::up(dir),
            Self::Postgres => postgres::up_at(dir, LOOPBACK),
            Self::Mysql => mysql::up(dir),
            Self::Opensearch => opensearch::up(dir),
            Self::S3 => s3::up(dir),
            Self::Hdfs => hdfs::up(dir),
            Self::Hive => hive::up(dir),
            Self::Spark => spark::up(dir),
            Self::Hbase => hbase::up(dir),
            Self::Iceberg => iceberg::up(dir),
            Self::Oidc => oidc::up(dir),
        }
    }

    /// Ends it, starts it on the same ports and data, and waits until it serves.
    pub fn restart(self, dir: &Path) -> Result<()> {
        ensure!(
            dir.exists(),
            "there is nothing to restart in {}; run `cargo xtask services up`",
            dir.display()
        );
        match self {
            Self::Kafka => kafka::restart(dir, 1, &[]),
            Self::Kafka3 => kafka::restart(dir, 3, &[]),
            Self::Postgres => postgres::restart(dir),
            Self::Mysql => mysql::restart(dir),
            Self::Opensearch => opensearch::restart(dir),
            Self::S3 => s3::restart(dir),
            Self::Hdfs => hdfs::restart(dir),
            Self::Hive => hive::restart(dir),
            Self::OldKafka => old_kafka::restart(dir),
            Self::Spark | Self::Registry | Self::Oidc => Ok(()),
            Self::Hbase => hbase::restart(dir),
            Self::Iceberg => iceberg::restart(dir),
        }
    }
}

/// Stops what was started in a directory, and deletes it.
pub fn down(dir: &Path) -> Result<()> {
    let Ok(entries) = fs::read_dir(dir) else { return Ok(()) };
    for entry in entries.flatten() {
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".pid") {
            stop(dir, name, if name == postgres::NAME { Signal::QUIT } else { Signal::KILL })?;
        }
    }
    Ok(fs::remove_dir_all(dir)?)
}

/// Signals one of a directory's processes, and waits until it has gone.
pub fn stop(dir: &Path, name: &str, signal: Signal) -> Result<()> {
    if let Some(pid) = running(dir, name) {
        kill_process(pid, signal)?;
    }
    wait_for(&format!("{name} to stop"), || Ok(running(dir, name).is_none()))
}

fn pid(dir: &Path, name: &str) -> Option<Pid> {
    Pid::from_raw(fs::read_to_string(dir.join(format!("{name}.pid"))).ok()?.parse().ok()?)
}

/// An id may have gone to another process since. Ours have their directory among their arguments.
fn running(dir: &Path, name: &str) -> Option<Pid> {
    let pid = pid(dir, name)?;
    let arguments =
        Command::new("ps").args(["-ww", "-o", "args=", "-p", &pid.to_string()]).output().ok()?.stdout;
    String::from_utf8_lossy(&arguments).contains(&*dir.to_string_lossy()).then_some(pid)
}

/// Starts a process that outlives this one.
fn spawn(dir: &Path, name: &str, command: &mut Command) -> Result<()> {
    let log = File::create(dir.join(format!("{name}.log")))?;
    command.current_dir(dir).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    fs::write(dir.join(format!("{name}.pid")), child.id().to_string())?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

/// Waits until a process's log has this text.
fn wait_for_log(dir: &Path, name: &str, text: &str) -> Result<()> {
    wait_for_start(dir, &[name], || log(dir, name).contains(text))
}

/// Waits until some processes serve, and fails as soon as one of them stops.
fn wait_for_start(dir: &Path, names: &[&str], serves: impl Fn() -> bool) -> Result<()> {
    let started = wait_for(&format!("{} to start", names.join(" and ")), || {
        for name in names {
            // A program that is still being loaded shows no arguments.
            ensure!(pid(dir, name).is_some_and(|pid| test_kill_process(pid).is_ok()), "{name} has stopped");
        }
        Ok(serves())
    });
    started.map_err(|error| {
        let tails: Vec<_> = names.iter().map(|name| log_tail(dir, name)).collect();
        anyhow!("{error}\n{}", tails.join("\n"))
    })
}

fn log_tail(dir: &Path, name: &str) -> String {
    let log = log(dir, name);
    format!("The end of {name}.log:\n{}", &log[log.ceil_char_boundary(log.len().saturating_sub(3000))..])
}

fn log(dir: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(dir.join(format!("{name}.log"))).unwrap_or_default()).into_owned()
}

/// The reply to a request with no body, such as `GET /`, if it is a success.
fn http(port: u16, request: &str) -> Option<String> {
    let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", port)).ok()?, Vec::new());
    socket.set_read_timeout(Some(Duration::from_secs(15))).ok()?;
    let headers = format!("Host: 127.0.0.1:{port}\r\nContent-Length: 0\r\nConnection: close");
    socket.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).ok()?;
    socket.read_to_end(&mut reply).ok()?;
    reply.starts_with(b"HTTP/1.1 2").then(|| String::from_utf8_lossy(&reply).into_owned())
}

fn wait_for(what: &str, is_so: impl Fn() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !is_so()? {
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

fn run(command: &mut Command) -> Result<()> {
    let output =
        command.output().with_context(|| format!("cannot run {:?}; install it", command.get_program()))?;
    let said = [output.stdout, output.stderr].concat();
    ensure!(
        output.status.success(),
        "{:?} failed:\n{}",
        command.get_program(),
        String::from_utf8_lossy(&said)
    );
    Ok(())
}

/// A program that refuses to run as root.
fn unprivileged(program: &Path) -> Command {
    let mut command = Command::new(program);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY).current_dir("/");
    }
    command
}

/// Lets such a program write to a directory.
fn hand_over(dir: &Path) -> Result<()> {
    if is_root() {
        std::os::unix::fs::chown(dir, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}

fn is_root() -> bool {
    rustix::process::getuid().is_root()
}

/// The ports of the service in a directory: free ones at first, and the same ever after.
fn ports<const COUNT: usize>(dir: &Path) -> Result<[u16; COUNT]> {
    let file = dir.join("ports.json");
    if !file.exists() {
        fs::write(&file, serde_json::to_vec(&free_ports(COUNT))?)?;
    }
    let ports: Vec<u16> = serde_json::from_slice(&fs::read(file)?)?;
    ports.try_into().ok().context("too few ports are free")
}

/// Free ports below those that the system hands out, so that they are still free when a server restarts.
fn free_ports(count: usize) -> Vec<u16> {
    // Servers start side by side, and take a while to bind what they were given.
    static GIVEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut ports: Vec<_> = (30_000..32_700).filter(|port| !given.contains(port)).collect();
    fastrand::shuffle(&mut ports);
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let ports: Vec<_> = ports.into_iter().filter(is_free).take(count).collect();
    given.extend(&ports);
    ports
}

/// Stops what was started in a directory when it is dropped.
pub struct Down<'a>(pub &'a Path);

impl Drop for Down<'_> {
    fn drop(&mut self) {
        _ = down(self.0);
    }
}
