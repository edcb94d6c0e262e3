//! The proxy and the table path, with real InfluxDB servers.

mod proxy;
mod table;

#[path = "../../../../../xtask/src/influxd.rs"]
mod influxd;

use std::process::{Child, Stdio};

use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::*;

/// Whatever speaks InfluxDB's API at an address.
#[derive(Clone)]
struct Endpoint(String);

impl Endpoint {
    fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> (u16, String) {
        let form = [("Content-Type", "application/x-www-form-urlencoded")];
        request(&self.0, path, &form, Some(body.into())).unwrap_or_else(|error| (0, error.to_string()))
    }

    #[track_caller]
    fn write(&self, lines: &str) {
        assert_eq!(self.post("/write?db=d", lines), (204, String::new()));
    }

    fn ask(&self, statements: &str) -> (u16, String) {
        let escaped: String = statements.bytes().map(|byte| format!("%{byte:02x}")).collect();
        self.post("/query?db=d&epoch=ns", format!("q={escaped}"))
    }

    /// The rows of every series, each with its tags.
    #[track_caller]
    fn rows(&self, statements: &str) -> Vec<Value> {
        let (status, text) = self.ask(statements);
        assert!(status == 200 && !text.contains("\"error\":"), "{statements}: {status} {text}");
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let mut rows = Vec::new();
        for series in list(&serde_json::from_str::<Value>(&text).unwrap()["results"])
            .iter()
            .flat_map(|result| list(&result["series"]))
        {
            for values in list(&series["values"]) {
                let columns =
                    list(&series["columns"]).into_iter().map(|name| name.as_str().unwrap().to_owned());
                rows.push(
                    columns
                        .zip(list(&values))
                        .chain(series["tags"].as_object().cloned().unwrap_or_default())
                        .collect(),
                );
            }
        }
        rows
    }
}

/// A process that is killed when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Influxd {
    process: Option<Running>,
    api: Endpoint,
    rpc: String,
    http: &'static str,
    dir: TempDir,
}

impl Influxd {
    /// `http` is more of that section of its settings.
    fn new(http: &'static str) -> Self {
        let mut server = Self {
            process: None,
            api: Endpoint(free_address()),
            rpc: free_address(),
            http,
            dir: TempDir::new().unwrap(),
        };
        server.start();
        server
    }

    fn start(&mut self) {
        self.process = Some(Running(
            influxd::start(self.dir.path(), &[self.api.0.clone(), self.rpc.clone()], self.http).unwrap(),
        ));
    }

    fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.process.as_ref().unwrap().0);
        if signal == Signal::STOP { freeze(pid) } else { kill_process(pid, signal).unwrap() }
    }
}

/// Two servers behind a proxy.
struct Pair {
    proxy: Option<Running>,
    api: Endpoint,
    replicas: [Influxd; 2],
    dir: TempDir,
}

impl Pair {
    fn new(http: &'static str) -> Self {
        let mut pair = Self {
            proxy: None,
            api: Endpoint(free_address()),
            replicas: [http; 2].map(Influxd::new),
            dir: TempDir::new().unwrap(),
        };
        pair.start_proxy(&[]);
        pair
    }

    /// With the database `d`.
    fn ready() -> Self {
        let pair = Self::new("");
        pair.api.rows("CREATE DATABASE d");
        pair
    }

    /// A proxy of the first so many replicas.
    fn command(&self, replicas: usize) -> Command {
        let mut command = lancer();
        command.args(["influx-proxy", "--listen", &self.api.0, "--data-dir"]).arg(self.dir.path());
        self.replicas[..replicas].iter().for_each(|replica| _ = command.args(["--backend", &replica.api.0]));
        command.env("LANCER_LOG", std::env::var("LANCER_TEST_LOG").as_deref().unwrap_or("off"));
        command
    }

    fn start_proxy(&mut self, flags: &[&str]) {
        self.proxy = None;
        self.proxy = Some(Running(self.command(2).args(flags).stdout(Stdio::null()).spawn().unwrap()));
        eventually("the proxy", || request(&self.api.0, "/backends", &[], None).ok());
    }

    fn backends(&self) -> Vec<Value> {
        serde_json::from_str(&request(&self.api.0, "/backends", &[], None).unwrap().1).unwrap()
    }

    fn settle(&self) {
        eventually("the replicas", || {
            self.backends()
                .iter()
                .all(|backend| backend["state"] == "up" && backend["backlog"] == 0)
                .then_some(())
        });
    }

    /// What both replicas answer, once they have caught up.
    #[track_caller]
    fn agreed(&self, statements: &str) -> Vec<Value> {
        self.settle();
        let [first, second] = self.replicas.each_ref().map(|replica| replica.api.rows(statements));
        assert_eq!(first, second, "{statements}");
        first
    }
}

/// One column of some rows.
fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}
