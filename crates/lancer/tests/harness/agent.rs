//! Runs the real `lancer-agent` binary, in a directory of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Server, eventually, free_address, request};

pub struct Agent {
    pub dir: TempDir,
    server: String,
    pub metrics: String,
    process: Option<Child>,
}

/// Cargo builds it beside the server, for its own crate's tests.
fn program() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_lancer")).with_file_name("lancer-agent")
}

impl Agent {
    /// Not yet started. `*.log` in its directory goes to the stream `s`, unless it is configured otherwise.
    pub fn of(server: &Server) -> Self {
        let agent = Self {
            dir: TempDir::new().unwrap(),
            server: server.http.clone(),
            metrics: free_address(),
            process: None,
        };
        agent.configure("inputs: [{stream: s, files: '*.log'}]");
        agent
    }

    pub fn configure(&self, yaml: &str) {
        fs::write(self.path("next.yaml"), format!("host: web-1\nserver: {}\n{yaml}", self.server)).unwrap();
        self.rename("next.yaml", "agent.yaml");
    }

    pub fn start(&mut self) {
        assert!(self.spawn(Command::new(program())), "{}", self.said());
    }

    /// With a soft and a hard limit on its open files.
    pub fn start_within(&mut self, soft: u32, hard: u32) {
        let mut shell = Command::new("/bin/sh");
        shell
            .arg("-c")
            .arg(format!(r#"ulimit -n {hard} && ulimit -S -n {soft} && exec "$0" "$@""#))
            .arg(program());
        assert!(self.spawn(shell), "{}", self.said());
    }

    #[track_caller]
    pub fn refuses_to_start(&mut self, text: &str) {
        assert!(!self.spawn(Command::new(program())), "it has started");
        assert_eq!(self.process.take().unwrap().wait().unwrap().code(), Some(2));
        self.has_said_once(text);
    }

    /// Returns whether it is ready.
    fn spawn(&mut self, mut command: Command) -> bool {
        command
            .args(["--config", "agent.yaml", "--metrics", &self.metrics])
            .env_clear()
            .current_dir(&self.dir);
        let mut child = command.stdout(Stdio::piped()).stderr(self.open("stderr")).spawn().unwrap();
        let is_ready = BufReader::new(child.stdout.take().unwrap()).lines().next().is_some();
        self.process = Some(child);
        is_ready
    }

    pub fn signal(&mut self, signal: Signal) {
        if let Some(mut child) = self.process.take() {
            kill_process(Pid::from_child(&child), signal).unwrap();
            child.wait().unwrap();
        }
    }

    pub fn while_frozen(&self, act: impl FnOnce()) {
        let pid = Pid::from_child(self.process.as_ref().unwrap());
        super::freeze(pid);
        act();
        kill_process(pid, Signal::CONT).unwrap();
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn open(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.path(name)).unwrap()
    }

    pub fn append(&self, name: &str, text: impl AsRef<[u8]>) {
        self.open(name).write_all(text.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn said(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap()
    }

    #[track_caller]
    pub fn says(&self, text: &str) {
        eventually(text, || self.said().contains(text).then_some(()));
    }

    #[track_caller]
    pub fn has_said_once(&self, text: &str) {
        assert_eq!(self.said().matches(text).count(), 1, "{}", self.said());
    }

    /// The sum of a metric over its streams.
    pub fn metric(&self, name: &str) -> u64 {
        let page = request(&self.metrics, "/metrics", &[], None).unwrap().1;
        let values = page.lines().filter(|line| line.starts_with(&format!("lancer_agent_{name}{{")));
        values.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn reaches(&self, metric: &str, value: u64) {
        eventually(metric, || (self.metric(metric) == value).then_some(()));
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if std::thread::panicking() {
            eprintln!("the agent said: {}", fs::read_to_string(self.path("stderr")).unwrap_or_default());
        }
    }
}
