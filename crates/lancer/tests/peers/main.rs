//! Lancer with other people's programs. Each test fails if its program is missing.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

mod agent;
mod clients;
mod clock;
mod flume;
#[path = "../harness/mod.rs"]
mod harness;
mod influx;
mod kubernetes;
mod login;
mod logs;
mod metrics;
mod otlp_grpc;
mod postgres;
mod prometheus;
mod receivers;
mod syslog;

#[allow(dead_code, reason = "the rest is for xtask")]
#[path = "../../../../xtask/src/services/mod.rs"]
mod services;
#[allow(dead_code, reason = "the rest is for xtask")]
#[path = "../../../../xtask/src/workload/mod.rs"]
mod workload;

use std::process::Command;

use harness::*;
use rustix::process::Signal;
use serde_json::{Value, json};

fn run(program: &str, arguments: &[&str], install: &str) -> Outcome {
    assert!(
        Command::new(program).arg("--version").output().is_ok(),
        "this suite needs {program} on the PATH: {install}"
    );
    Outcome::of(Command::new(program).args(arguments), b"").ok()
}

/// Java with some artifacts from Maven Central.
fn java(name: &str, artifacts: &[&str]) -> Command {
    let (jars, mut java) = (services::install::maven(name, artifacts, &[]).unwrap(), Command::new("java"));
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-cp"]).arg(jars.join("*"));
    java
}

/// Runs SQL in which `warehouse` is the stream `s`, read as `docs/warehouse.md` says.
fn duckdb(server: &Server, sql: &str) -> Value {
    let files = server.path("warehouse/s/**/*.parquet");
    let view =
        format!("create view warehouse as from read_parquet('{}', union_by_name = true)", files.display());
    run("duckdb", &["-json", "-c", &format!("set timezone = 'UTC'; {view}; {sql}")], "pip install duckdb-cli")
        .json()
}

#[test]
fn duckdb_reads_the_warehouse_as_it_is() {
    let mut server = Server::with("stream: s\nschema: {seen: timestamp}");
    let event = |n: u64| json!({"n": n, "ts": 1_733_040_000 + n, "seen": "2024-01-02 03:04:05.678", "ok": n.is_multiple_of(2), "device": {"os": "播放"}, "tags": [n]});
    server.send("s", (0..7200).map(|n| event(n).to_string()).collect::<String>());
    server.flush();
    // It must not see a file that was written and never committed.
    server.signal(Signal::TERM);
    server.start(&["--failpoint", "channel.prepared"]);
    server.send("s", event(1).to_string());
    server.run(&["flush"]);
    server.wait();
    assert!(!files_under(&server.path("warehouse/.s.lancer/_staging")).is_empty());

    let sql = "select dt::text as dt, hour::int as hour, count(distinct (_producer, _seq)) as events, sum(n)::int as n, count_if(ok)::int as ok,
        min(_time)::text as first, min(seen)::text as seen, min(device.os) as os, max((tags::json->>0)::int) as tag from warehouse group by all order by hour";
    let row = |hour: u64, n: u64, tag: u64| {
        json!({"dt": "2024-12-01", "hour": hour, "events": 3600, "n": n, "ok": 1800, "first": format!("2024-12-01 0{hour}:00:00+00"),
            "seen": "2024-01-02 03:04:05.678+00", "os": "播放", "tag": tag})
    };
    assert_eq!(
        duckdb(&server, sql),
        json!([row(8, (0..3600).sum(), 3599), row(9, (3600..7200).sum(), 7199)])
    );
}

#[test]
fn duckdb_reads_older_and_newer_files_together_with_every_value() {
    let server = Server::new();
    for body in AWKWARD {
        server.post("s", &[], body);
        server.flush();
    }
    let sql = r#"select concat_ws(' ', v, big, huge, userId, userid_2, "a.b", a.b_2, _time_2, dt_2, hour_2, _empty, twice, a.c, _extra) as all_values
        from warehouse order by n"#;
    assert_eq!(
        duckdb(&server, sql),
        json!([
            {"all_values": r#"1.0 9007199254740993 18446744073709551615 1 2 3 4 {"o":{}}"#},
            {"all_values": r#"1.5 x 5 6 7 9 10 {"twice":8}"#},
            {"all_values": r#"{"v":"n/a"}"#},
        ])
    );
}

#[test]
fn curl_posts_as_people_use_it() {
    let server = Server::new();
    let (url, file) = (format!("http://{}/v1/streams/s/events", server.http), server.path("events.ndjson"));
    std::fs::write(&file, numbered(1..50_000)).unwrap();
    let curl = |flag: &str, data: &str| {
        run("curl", &["-sS", "--noproxy", "*", &url, flag, data], "install curl").json()
    };
    assert_eq!(curl("-d", r#"{"n": 0}"#), json!({"accepted": 1}));
    // With -d, curl takes the line breaks out of a file.
    for flag in ["-d", "--data-binary"] {
        assert_eq!(curl(flag, &format!("@{}", file.display())), json!({"accepted": 49_999}));
    }
    server.flush();
    assert_eq!(
        duckdb(&server, "select count(*) as events, count(distinct n) as n from warehouse"),
        json!([{"events": 99_999, "n": 50_000}])
    );
}
