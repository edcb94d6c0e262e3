//! All that runs: one server or a cluster, an agent, and the disk that fills up.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::node::Node;
use super::{eventually, network, shell};
use crate::services::{kafka, postgres};

pub const STREAM: &str = "chaos";
/// No clock is ever further off.
pub const MAX_SKEW_SECONDS: i64 = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    /// One server, with its own log and SQLite
    Embedded,
    /// Three servers, three Kafka brokers and PostgreSQL
    Cluster,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Embedded { "embedded" } else { "cluster" })
    }
}

impl Shape {
    pub fn install(self) -> Result<()> {
        if self == Self::Cluster {
            kafka::java().and(postgres::program("psql"))?;
        }
        Ok(())
    }
}

pub struct Site {
    pub shape: Shape,
    pub servers: Vec<Node>,
    pub agent: Node,
    /// It has the sinks' files, and an embedded server's data.
    pub disk: PathBuf,
    /// For all else.
    pub dir: PathBuf,
    pub logs: PathBuf,
    /// A cluster's catalog, which has its second sink too.
    pub postgres: Option<String>,
    pub lancer: PathBuf,
    /// How many the stream has, or is about to.
    pub partitions: AtomicU32,
    /// By sender, but for the agent: how many of its events have been acknowledged.
    pub acknowledged: Arc<[AtomicU64; 3]>,
    sinks: String,
}

impl Site {
    pub fn build(shape: Shape, binaries: &Path, logs: &Path, length: Duration) -> Result<Self> {
        // Only this namespace sees these mounts, and they go with it.
        let (dir, disk) = (PathBuf::from("/mnt"), PathBuf::from("/mnt/disk"));
        shell("mount -t tmpfs none /mnt")?;
        fs::create_dir_all(logs).and_then(|()| fs::create_dir(&disk))?;
        // The sinks write about 22 MB a minute.
        let megabytes = 1400 + length.as_secs() / 2;
        shell(&format!("mount -t tmpfs -o size={megabytes}m none /mnt/disk"))?;
        network::build_hub()?;

        let (lancer, words) =
            (binaries.join("lancer"), |line: &str| Vec::from_iter(line.split(' ').map(str::to_owned)));
        let mut serve = vec![lancer.display().to_string()];
        serve.extend(words("serve --insecure --http ADDRESS:7070 --logstream ADDRESS:7071 --syslog off"));
        let (mut postgres, mut lake, mut second_sink) =
            (None, "lake", "type: files, url: copy, format: ndjson".to_owned());
        if shape == Shape::Cluster {
            ["kafka", "postgres"].iter().try_for_each(|name| fs::create_dir(dir.join(name)))?;
            let brokers = kafka::up_at(&dir.join("kafka"), network::KAFKA, 3)?["KAFKA_BROKERS"].clone();
            let url = postgres
                .insert(postgres::up_at(&dir.join("postgres"), network::POSTGRES)?["POSTGRES_URL"].clone());
            // The stream is then medium, so that its partitions are spread.
            serve.extend(words(&format!(
                "--buffer kafka://{brokers} --catalog {url} --tiers 100,1000000 --node-name ADDRESS"
            )));
            (lake, second_sink) = ("/mnt/disk/lake", format!("type: postgres, url: '{url}', table: copy"));
        } else {
            // The sinks are in the data directory, so that a backup has them.
            ["lake", "copy"]
                .iter()
                .try_for_each(|sink| std::os::unix::fs::symlink(format!("data/{sink}"), disk.join(sink)))?;
            serve.extend(words("--data-dir /mnt/disk/data"));
        }
        let server = |number| Node::new(&format!("server-{number}"), number, &dir, logs, serve.clone());
        let servers: Vec<_> =
            (0..if shape == Shape::Cluster { 3 } else { 1 }).map(server).collect::<Result<_>>()?;
        let mut tail = vec![binaries.join("lancer-agent").display().to_string()];
        tail.extend(words(&format!("--metrics off --stream {STREAM} --file /mnt/app.log*")));
        tail.extend(
            servers.iter().flat_map(|server| ["--server".into(), format!("http://{}:7070", server.address)]),
        );
        let agent = Node::new("agent", servers.len(), &dir, logs, tail)?;

        let sinks = format!(
            "{{lake: {{type: files, url: {lake}, commit_interval: 2s}}, copy: {{{second_sink}, commit_interval: 2s}}}}"
        );
        let (partitions, acknowledged, logs) = (3.into(), Arc::default(), logs.to_owned());
        let site = Self {
            shape,
            servers,
            agent,
            disk,
            dir,
            logs,
            postgres,
            lancer,
            partitions,
            acknowledged,
            sinks,
        };
        site.nodes().try_for_each(Node::start)?;
        eventually("the first server", || site.apply(&site.spec()))?;
        Ok(site)
    }

    pub fn spec(&self) -> String {
        format!(
            "stream: {STREAM}\npriority: P0\npartitions: {}\nbuffer: {{quota: 64MiB, retention: 30s}}\nwindow: 10s\n\
            rules: [{{name: events, check: count() >= 0}}]\nsinks: {}",
            self.partitions.load(SeqCst),
            self.sinks
        )
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.servers.iter().chain([&self.agent])
    }

    /// Starts what has given up. A log's clock never goes back, so an embedded server's is left ahead of it.
    pub fn heal(&self) -> Result<()> {
        let ahead_seconds = if self.shape == Shape::Embedded { MAX_SKEW_SECONDS } else { 0 };
        self.nodes().try_for_each(|node| node.set_clock(ahead_seconds).and(node.revive().map(drop)))
    }

    /// Runs a client command against the first server, and returns what it prints as JSON.
    pub fn ask(&self, arguments: &[&str]) -> Result<Value> {
        self.ask_at(&format!("{}:7070", self.servers[0].address), arguments)
    }

    pub fn ask_at(&self, server: &str, arguments: &[&str]) -> Result<Value> {
        let mut command = Command::new(&self.lancer);
        command.args(["--server", server, "--output", "json"]).args(arguments);
        let output = command.stdin(Stdio::null()).output()?;
        let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`lancer {}` failed: {said}", arguments.join(" "));
        Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    pub fn apply(&self, yaml: &str) -> Result<()> {
        let file = self.dir.join("stream.yaml");
        fs::write(&file, yaml)?;
        self.ask(&["apply", &file.to_string_lossy()]).map(drop)
    }

    /// Asks a cluster's PostgreSQL, and returns the rows as CSV.
    pub fn psql(&self, url: &str, sql: &str) -> Result<String> {
        let output =
            postgres::program("psql")?.args([url, "--csv", "--tuples-only", "--command", sql]).output()?;
        ensure!(output.status.success(), "psql failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    /// An embedded server's, without SQLite's log, whose size is bounded.
    pub fn catalog_file(&self) -> PathBuf {
        self.disk.join("data/catalog.db")
    }
}
