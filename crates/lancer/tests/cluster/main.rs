//! Several nodes on real Kafka and PostgreSQL, from `cargo xtask services up`.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

mod faults;
#[path = "../harness/mod.rs"]
mod harness;
mod moving;
mod nodes;
mod oauth;
mod recipes;
mod replicas;
#[allow(dead_code, reason = "the rest is for xtask")]
#[path = "../../../../xtask/src/services/mod.rs"]
mod services;
mod sources;
mod topics;

use harness::*;
use serde_json::Value;
use tempfile::TempDir;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("`cargo xtask services up` prints {name}"))
}

/// An empty catalog, and a directory that all its nodes share.
struct Cluster {
    brokers: String,
    /// Of its topics, which a cluster that is new would otherwise take for its own lost ones.
    prefix: String,
    catalog: String,
    shared: TempDir,
}

impl Cluster {
    fn new() -> Self {
        Self::on(&variable("KAFKA_BROKERS"), &variable("POSTGRES_URL"))
    }

    fn on(brokers: &str, postgres: &str) -> Self {
        let name = format!("test_{}", fastrand::u64(..));
        let mut psql = services::postgres::program("psql").unwrap();
        Outcome::of(psql.args([postgres, "-c", &format!("create database {name}")]), b"").ok();
        Self {
            brokers: brokers.into(),
            catalog: format!("{}/{name}", postgres.rsplit_once('/').unwrap().0),
            prefix: name,
            shared: TempDir::new().unwrap(),
        }
    }

    fn node(&self, name: &str, roles: &str, more: &[&str]) -> Server {
        let (mut server, buffer) =
            (Server::stopped(), format!("kafka://{}?prefix={}", self.brokers, self.prefix));
        let flags = ["--node-name", name, "--roles", roles, "--buffer", &buffer, "--catalog", &self.catalog];
        let warehouse = ["--warehouse", self.shared.path().to_str().unwrap()];
        server.flags = flags.iter().chain(&warehouse).chain(more).map(|flag| flag.to_string()).collect();
        server.start(&[]);
        server
    }
}

/// One stream's row of `lancer status`.
fn status_of(node: &Server, stream: &str) -> Value {
    let status = node.json(&["status"]);
    status["streams"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["stream"] == stream)
        .cloned()
        .unwrap_or_default()
}

/// The sum of a rule's values, once every window up to now has been judged.
fn total(node: &Server, stream: &str, rule: &str) -> u64 {
    node.settled_results(stream, rule).iter().filter_map(|result| result["value"].as_u64()).sum()
}
