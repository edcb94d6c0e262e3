//! Sinks and `lancer sync` on real servers, from `cargo xtask services up`.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

mod contract;
mod databases;
mod elasticsearch;
#[path = "../harness/mod.rs"]
mod harness;
mod hbase;
mod iceberg;
mod kafka;
mod lakes;
mod relay;
#[allow(dead_code, reason = "the rest is for xtask")]
#[path = "../../../../xtask/src/services/mod.rs"]
mod services;
mod sync;
#[allow(dead_code, reason = "the rest is for xtask")]
#[path = "../../../../xtask/src/workload/mod.rs"]
mod workload;

use std::sync::{Mutex, MutexGuard, PoisonError};

use harness::*;
use lancer_sql_client::Connection;
use relay::Relay;
use serde_json::{Value, json};
use services::Service;
use tokio::runtime::Runtime;

/// Text that would be something else if it were not quoted.
const HOSTILE: &str = r#"'); DROP TABLE x; -- \' "` ../../%2F 上海😀"#;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("`cargo xtask services up` prints {name}"))
}

/// A name that no earlier run has used.
fn fresh() -> String {
    format!("t{:x}", fastrand::u64(..))
}

/// Keeps a service to one test, since some restart it.
fn reserve(service: Service) -> MutexGuard<'static, ()> {
    static TURNS: [Mutex<()>; 16] = [const { Mutex::new(()) }; 16];
    TURNS[service as usize].lock().unwrap_or_else(PoisonError::into_inner)
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// A server whose stream `s` has one sink, `out`.
fn server_with(sink: &Value) -> Server {
    Server::with(&spec(sink))
}

fn spec(sink: &Value) -> String {
    format!("stream: s\nsinks: {{out: {sink}}}")
}

/// A server whose sink has been given one event with a value of each of the richer types.
fn server_with_every_type(sink: &Value) -> Server {
    let server = Server::with(&json!({"stream": "s", "schema": {"amount": "decimal(20,2)", "day": "date", "raw": "binary"}, "sinks": {"out": sink}}).to_string());
    server.send("s", r#"{"n":0,"amount":12345678901234567.89,"day":"2026-12-01","raw":"aGk=","items":[{"sku":"a"}],"flags":{"exp_1000":1}}"#);
    server.flush();
    server
}

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

/// The reasons of the stream's dead letters.
fn reasons(server: &Server) -> Vec<String> {
    let letters = server.json(&["dead-letters", "list", "s"]);
    letters.as_array().unwrap().iter().map(|letter| letter["reason"].as_str().unwrap().to_owned()).collect()
}

/// A session with a database.
struct Session {
    connection: Connection,
    runtime: Runtime,
}

impl Session {
    fn open(url: &str) -> Self {
        let runtime = runtime();
        Self { connection: runtime.block_on(Connection::open(url)).unwrap(), runtime }
    }

    /// Each row, with `|` between its values.
    #[track_caller]
    fn run(&mut self, sql: &str) -> Vec<String> {
        let text = |row: Vec<Option<String>>| {
            row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|")
        };
        self.runtime.block_on(self.connection.rows(sql)).unwrap().into_iter().map(text).collect()
    }
}

/// An empty database on a server that is this test's alone.
struct Database {
    kind: &'static str,
    url: String,
    _turn: MutexGuard<'static, ()>,
}

impl Database {
    fn on(service: Service) -> Self {
        let (_turn, name) = (reserve(service), fresh());
        let kind = if service == Service::Mysql { "mysql" } else { "postgres" };
        let server = variable(&format!("{}_URL", kind.to_uppercase()));
        Session::open(&server).run(&format!("create database {name}"));
        Self { kind, url: format!("{}/{name}", server.rsplit_once('/').unwrap().0), _turn }
    }

    /// One after the other.
    fn each() -> impl Iterator<Item = Self> {
        [Service::Postgres, Service::Mysql].into_iter().map(Self::on)
    }

    #[track_caller]
    fn run(&self, sql: &str) -> Vec<String> {
        Session::open(&self.url).run(sql)
    }

    fn sink(&self, table: &str) -> Value {
        json!({"type": self.kind, "url": self.url, "table": table})
    }
}
