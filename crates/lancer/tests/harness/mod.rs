//! Runs the real `lancer` binary, and reads its warehouse without its help.
#![allow(dead_code, reason = "each test target uses a part of it")]

mod agent;
mod certificates;
mod hook;
mod manual;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;
use tempfile::TempDir;

#[allow(unused_imports, reason = "each test target uses a part of it")]
pub use {agent::Agent, certificates::Authority, hook::Hook, lancer_testkit::*, manual::*};

/// Stops a child process. Its threads go on for a moment after the signal has been sent, so this waits for them.
pub fn freeze(pid: Pid) {
    kill_process(pid, Signal::STOP).unwrap();
    waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
}

/// A free port below those that the system hands out, so that it is still free when a server restarts.
pub fn free_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        10_000 + (std::process::id() * 500 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000
    });
    candidates
        .map(|port| format!("127.0.0.1:{port}"))
        .find(|address| TcpListener::bind(address).is_ok())
        .unwrap()
}

/// The binary, with none of the developer's own settings.
pub fn lancer() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lancer"));
    std::env::vars()
        .filter(|(name, _)| name.starts_with("LANCER_"))
        .for_each(|(name, _)| _ = command.env_remove(name));
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("XDG_CONFIG_HOME", "/nonexistent");
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        _ = child.stdin.take().unwrap().write_all(stdin);
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{self:?}");
        self
    }

    #[track_caller]
    pub fn fails_with(self, message: &str) {
        assert!(self.code == 2 && self.stderr.contains(message), "expected {message:?}: {self:?}");
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

/// A directory to run the offline commands in.
pub struct Folder(pub TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// No server listens where it looks for one.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(lancer().args(arguments).current_dir(&self.0).env("LANCER_SERVER", free_address()), b"")
    }

    /// The results of `lancer check`.
    #[track_caller]
    pub fn check(&self, arguments: &[&str]) -> Vec<Value> {
        serde_json::from_value(self.run(&[&["check", "--output", "json"], arguments].concat()).json())
            .unwrap()
    }
}

pub struct Server {
    pub dir: TempDir,
    pub http: String,
    pub logstream: String,
    /// For client commands, such as `LANCER_TOKEN`.
    pub variables: Vec<(&'static str, String)>,
    /// For every start.
    pub flags: Vec<String>,
    /// Shell commands that run before each start, such as `ulimit` or `export`.
    pub prelude: Option<String>,
    /// Whether its warnings go to the file `warnings`.
    pub keeps_warnings: bool,
    process: Option<(Child, BufReader<ChildStdout>)>,
}

impl Server {
    pub fn stopped() -> Self {
        Self {
            dir: TempDir::new().unwrap(),
            http: free_address(),
            logstream: free_address(),
            variables: Vec::new(),
            flags: Vec::new(),
            prelude: None,
            keeps_warnings: false,
            process: None,
        }
    }

    pub fn new() -> Self {
        let mut server = Self::stopped();
        server.start(&[]);
        server
    }

    /// With a config file, in which `DIR` is its directory.
    pub fn configured(yaml: &str) -> Self {
        let mut server = Self::stopped();
        server.start_with(yaml);
        server
    }

    pub fn start_with(&mut self, yaml: &str) {
        let path = self.path("config.yaml");
        fs::write(&path, yaml.replace("DIR", self.dir.path().to_str().unwrap())).unwrap();
        self.start(&["--config", path.to_str().unwrap()]);
        if let Ok(token) = fs::read_to_string(self.path("admin")) {
            self.variables.push(("LANCER_TOKEN", token.trim().to_owned()));
        }
    }

    /// The secret of a new token.
    pub fn token(&self, name: &str, scope: &str, stream: &str) -> String {
        self.run(&["token", "create", name, "--scope", scope, "--stream", stream])
            .ok()
            .stdout
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> Value {
        self.run(&["query", sql, "--output", "json"]).ok().json()
    }

    /// Waits until a stream has accepted just so many events.
    #[track_caller]
    pub fn wait_for(&self, stream: &str, events: u64) {
        let accepted = eventually("the events", || {
            let audit =
                serde_json::from_str::<Value>(&self.run(&["audit", stream, "--output", "json"]).stdout)
                    .ok()?;
            audit["accepted"].as_u64().filter(|accepted| *accepted >= events)
        });
        assert_eq!(accepted, events);
    }

    /// Waits until the stream `s` has just the [`numbered`] events below `end`, each once.
    #[track_caller]
    pub fn has_numbers_below(&self, end: u64) {
        self.wait_for("s", end);
        let found =
            self.query("select count(*) as rows, count(distinct n) as numbers, max(n) + 1 as next from s");
        assert_eq!(found, serde_json::json!([{"rows": end, "numbers": end, "next": end}]));
    }

    /// The sum of a metric's values.
    pub fn metric(&self, name: &str) -> u64 {
        let page = self.get("/metrics").1;
        page.lines()
            .filter(|line| {
                line.strip_prefix(&format!("lancer_{name}")).is_some_and(|rest| rest.starts_with(['{', ' ']))
            })
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    pub fn with(yaml: &str) -> Self {
        let server = Self::new();
        server.apply(yaml).ok();
        server
    }

    pub fn serve(&self) -> Command {
        let mut command = lancer();
        if let Some(prelude) = &self.prelude {
            let plain = std::mem::replace(&mut command, Command::new("/bin/sh"));
            command.arg("-c").arg(format!(r#"{prelude} && exec "$0" "$@""#)).arg(plain.get_program());
            for (name, value) in plain.get_envs() {
                _ = if let Some(value) = value { command.env(name, value) } else { command.env_remove(name) };
            }
        }
        command.args(["serve", "--http", &self.http, "--logstream", &self.logstream, "--data-dir"]);
        command
            .arg(self.dir.path())
            .args(&self.flags)
            .env("LANCER_SYSLOG", "off")
            .env("LANCER_LOG", std::env::var("LANCER_TEST_LOG").as_deref().unwrap_or("off"))
            .env("SECRET_PLACE", self.path("s3cr3t"));
        if self.keeps_warnings {
            command.env("LANCER_LOG", "warn").stderr(fs::File::create(self.path("warnings")).unwrap());
        }
        command
    }

    /// Starts it, and waits until it is ready or has died.
    pub fn start(&mut self, flags: &[&str]) {
        let mut child = self.serve().args(flags).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        self.process = Some((child, stdout));
        self.read_until("Lancer is ready");
    }

    /// The next line of its output that holds this text, unless it ends first. It is ended if that takes too long.
    pub fn read_until(&mut self, text: &str) -> Option<String> {
        let (pid, (_reading, done)) = (self.pid(), mpsc::channel::<()>());
        std::thread::spawn(move || {
            if done.recv_timeout(LONG_WAIT) == Err(mpsc::RecvTimeoutError::Timeout) {
                _ = kill_process(pid, Signal::KILL);
            }
        });
        (&mut self.process.as_mut().unwrap().1).lines().map_while(Result::ok).find(|line| line.contains(text))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.as_ref().unwrap().0)
    }

    pub fn signal(&mut self, signal: Signal) -> ExitStatus {
        kill_process(self.pid(), signal).unwrap();
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        let status = patiently("the server to exit", || self.process.as_mut().unwrap().0.try_wait().unwrap());
        self.process = None;
        status
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().unwrap().0.try_wait().unwrap().is_some()
    }

    pub fn crash_and_restart(&mut self) {
        self.signal(Signal::KILL);
        self.start(&[]);
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut command = lancer();
        command
            .args(arguments)
            .env("LANCER_SERVER", format!("http://{}", self.http))
            .envs(self.variables.clone());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.client(arguments), b"")
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.run(&[arguments, &["--output", "json"]].concat()).json()
    }

    pub fn apply(&self, yaml: &str) -> Outcome {
        Outcome::of(&mut self.client(&["apply", "-"]), yaml.as_bytes())
    }

    #[track_caller]
    pub fn send(&self, stream: &str, input: impl AsRef<[u8]>) -> Outcome {
        Outcome::of(&mut self.client(&["send", stream]), input.as_ref()).ok()
    }

    #[track_caller]
    pub fn flush(&self) {
        self.run(&["flush"]).ok();
    }

    /// A sink's delivered, dead-lettered, filtered, pending and lost events, which must add up.
    #[track_caller]
    pub fn ledger(&self, stream: &str, sink: &str) -> [u64; 5] {
        let audit = self.json(&["audit", stream]);
        let counts = ["delivered", "dead_lettered", "filtered", "pending", "lost"]
            .map(|name| audit["sinks"][sink][name].as_u64().unwrap());
        assert_eq!(counts.iter().sum::<u64>(), audit["accepted"], "{audit}");
        counts
    }

    /// The warnings of `lancer status`, as one text.
    pub fn status_warnings(&self) -> String {
        self.json(&["status"])["warnings"].to_string()
    }

    /// Every row of the default warehouse's Parquet files.
    pub fn warehouse(&self, stream: &str) -> Vec<Value> {
        parquet_rows(self.path("warehouse").join(stream))
    }
}

impl Routes for Server {
    fn address(&self) -> &str {
        &self.http
    }

    fn bearer(&self) -> Option<&str> {
        self.variables.first().map(|(_, token)| token.as_str())
    }

    fn results(&self, stream: &str, rule: &str) -> Vec<Value> {
        serde_json::from_value(self.json(&["results", stream, "--rule", rule])).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.process {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Events that stretch a warehouse's readers: changing types, huge numbers and awkward keys.
pub const AWKWARD: [&str; 2] = [
    r#"{"n":0,"v":1,"big":9007199254740993,"huge":18446744073709551615,"userId":1,"userid":2,"a.b":3,"a":{"b":4},"o":{}}"#,
    r#"{"n":1,"v":1.5,"_time":"x","dt":5,"hour":6,"":7,"twice":8,"twice":9,"a":{"c":10}} {"n":2,"v":"n/a"}"#,
];
