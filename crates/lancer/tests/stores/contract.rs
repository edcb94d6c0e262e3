//! What every sink promises.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::Signal;

use crate::*;

/// The steps of a commit, for each way of committing.
pub const BY_KEY: &[&str] = &["channel.prepared", "channel.recorded", "channel.marked"];
pub const BY_TRANSACTION: &[&str] =
    &["channel.prepared", "records.intended", "records.committed", "channel.recorded", "channel.marked"];
pub const BY_RENAME: &[&str] = &[
    "files.written",
    "channel.prepared",
    "channel.recorded",
    "files.renamed",
    "channel.published",
    "channel.marked",
];

const BATCH: u64 = 10;

/// Event `n`. They fall in two hours and gain columns as they go, and one in fifty is malformed.
fn event(n: u64) -> String {
    match n % 50 {
        7 => format!("{{\"n\":{n},oops}}\n"),
        _ => format!("{{\"n\":{n},\"ts\":{},\"k{}\":1}}\n", 1_700_000_000 + n % 2 * 3600, n / 100 % 10),
    }
}

/// Offers the next events. If the server does not answer, the next call offers the same.
fn feed(address: &str, sent: &mut u64, pause_ms: u64) {
    let (key, body) = (sent.to_string(), (*sent..*sent + BATCH).map(event).collect::<String>());
    let answer = request(address, "/v1/streams/s/events", &[("Idempotency-Key", &key)], Some(body.into()));
    *sent += if matches!(answer, Ok((200, _))) { BATCH } else { 0 };
    std::thread::sleep(Duration::from_millis(pause_ms));
}

/// Kills Lancer at each step of a commit, restarts the store under it, and compares what `read` finds there.
pub fn holds(
    mut sink: Value,
    steps: &[&str],
    services: &[Service],
    read: impl FnOnce() -> Vec<Value>,
) -> Server {
    (sink["where"], sink["commit_interval"]) = ("n % 10 <> 3".into(), "200ms".into());
    let (mut server, yaml, mut sent) = (Server::new(), format!("partitions: 2\n{}", spec(&sink)), 0);
    Outcome::of(&mut server.client(&["apply", "--dry-run", "-"]), yaml.as_bytes()).ok();
    server.apply(&yaml).ok();
    server.signal(Signal::TERM);

    for step in steps {
        server.start(&["--failpoint", &format!("{step}@3")]);
        eventually(step, || {
            feed(&server.http, &mut sent, 100);
            server.has_exited().then_some(())
        });
        assert_eq!(server.wait().signal(), Some(9));
    }
    server.start(&[]);
    for service in services {
        feed(&server.http, &mut sent, 0);
        eventually("the sink to work", || (server.run(&["flush"]).code == 0).then_some(()));
        std::thread::scope(|scope| {
            feed(&server.http, &mut sent, 200);
            let restart = scope.spawn(|| service.restart(&service.usual_dir()).unwrap());
            while !restart.is_finished() {
                feed(&server.http, &mut sent, 200);
            }
        });
    }
    feed(&server.http, &mut sent, 0);
    eventually("the sink to catch up", || (server.run(&["flush"]).code == 0).then_some(()));

    let (good, bad): (Vec<u64>, Vec<u64>) = (0..sent).filter(|n| n % 10 != 3).partition(|n| n % 50 != 7);
    assert_eq!(server.ledger("s", "out"), [good.len() as u64, bad.len() as u64, sent / 10, 0, 0]);
    let audit = server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json();
    assert_eq!(audit["sinks"]["out"]["verified"], good.len());
    assert_eq!(numbers(&read(), "n"), good);
    assert_eq!(reasons(&server).len(), bad.len().min(100));
    server
}

/// Erases some events, and kills Lancer at a step of that. The store must then hold just the others.
pub fn erases(sink: &Value, step: &str) {
    let mut server = Server::with(&format!("partitions: 2\n{}", spec(sink)));
    for first in [0, 10, 20] {
        server.send(
            "s",
            lines(&Vec::from_iter(
                (first..first + 10).map(|n| json!({"n": n, "user": format!("{HOSTILE},+{}", n % 3)})),
            )),
        );
    }
    server.flush();
    server.signal(Signal::TERM);
    server.start(&["--failpoint", step]);
    let erase = ["erase", "s", "--where", "n % 3 = 0", "--yes", "--output", "json"];
    server.run(&erase);
    assert_eq!(server.wait().signal(), Some(9));
    server.start(&[]);
    assert_eq!(server.run(&erase).ok().json()["unreached"], json!([]));
    let audit = server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json();
    assert_eq!([&audit["sinks"]["out"]["erased"], &audit["sinks"]["out"]["verified"]], [10, 20]);
}

#[test]
fn every_store_that_can_delete_erases() {
    for database in Database::each() {
        erases(&database.sink("events"), "records.erased");
    }
    for (service, sink, step) in [
        (
            Service::Opensearch,
            json!({"type": "elasticsearch", "url": variable("ELASTICSEARCH_URL"), "index": fresh()}),
            "records.erased",
        ),
        (
            Service::Hbase,
            json!({"type": "hbase", "url": variable("HBASE_URL"), "table": fresh(), "key": "user"}),
            "records.erased",
        ),
        (Service::S3, json!({"type": "files", "url": lakes::s3_url()}), "rewrite.recorded"),
        (
            Service::Hdfs,
            json!({"type": "files", "url": format!("{}/{}", variable("HDFS_URL"), fresh())}),
            "rewrite.recorded",
        ),
        (
            Service::Iceberg,
            json!({"type": "iceberg", "catalog": variable("ICEBERG_URL"), "table": format!("{}.t", fresh())}),
            "iceberg.committed",
        ),
    ] {
        let _turn = reserve(service);
        erases(&sink, step);
    }
}

/// Has a store commit while Lancer lives on and never hears that it did. The sink must go through `relay`.
pub fn survives_lost_answers(sink: &Value, relay: &Relay, answers: usize, read: impl FnOnce() -> Vec<Value>) {
    let server = server_with(sink);
    server.send("s", numbered(0..10));
    server.flush();
    relay.lose(answers);
    server.send("s", numbered(10..20));
    eventually("the sink to learn of its commit", || (server.run(&["flush"]).code == 0).then_some(()));
    assert!(relay.lost() > 0);
    relay.lose(0);
    server.send("s", numbered(20..30));
    server.flush();
    assert_eq!(server.ledger("s", "out"), [30, 0, 0, 0, 0]);
    assert_eq!(numbers(&read(), "n"), Vec::from_iter(0..30));
}

#[test]
fn a_dry_run_tries_each_connection_and_repeats_no_password() {
    let (server, nobody) = (Server::new(), free_address());
    let sinks = [
        json!({"type": "elasticsearch", "url": format!("http://me:s3cr3t@{nobody}")}),
        json!({"type": "hbase", "url": format!("http://me:s3cr3t@{nobody}")}),
        json!({"type": "mysql", "url": format!("mysql://me:s3cr3t@{nobody}/d")}),
        json!({"type": "postgres", "url": format!("postgres://me:s3cr3t@{nobody}/d")}),
        json!({"type": "kafka", "brokers": nobody}),
        json!({"type": "files", "url": format!("hdfs://{nobody}/d")}),
        json!({"type": "files", "url": "s3://b/d", "properties": {"endpoint": format!("http://{nobody}"), "secret_access_key": "s3cr3t"}}),
        json!({"type": "files", "hive": {"metastore": format!("thrift://{nobody}"), "table": "d.t"}}),
    ];
    let named: serde_json::Map<_, _> =
        sinks.into_iter().enumerate().map(|(at, sink)| (format!("k{at}"), sink)).collect();
    let yaml = format!("stream: s\nsinks: {}", json!(named));
    let tried = Outcome::of(&mut server.client(&["apply", "--dry-run", "-"]), yaml.as_bytes());
    assert!(
        tried.code == 2 && named.keys().all(|name| tried.stderr.contains(&format!("sink {name} of"))),
        "{tried:?}"
    );

    server.apply(&yaml).ok();
    server.send("s", numbered(0..1));
    let said = format!(
        "{tried:?}{:?}",
        [&["get", "s"][..], &["flush"], &["status"], &["audit", "s"]].map(|command| server.run(command))
    );
    assert!(!said.contains("s3cr3t"), "{said}");
}
