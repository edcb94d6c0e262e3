//! An Iceberg table that Lancer keeps itself. Other programs read one in the `stores` suite.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn spec(settings: &str) -> String {
    format!("stream: s\nsinks: {{lake: {{type: iceberg, {settings}}}}}")
}

fn metadata(server: &Server) -> Value {
    server.ask("GET /iceberg/v1/namespaces/lancer/tables/s", &[], "").is(200, "").json()["metadata"].take()
}

/// A total in the summary of the current snapshot.
fn total(server: &Server, name: &str) -> u64 {
    let snapshot = metadata(server)["snapshots"].as_array_mut().unwrap().pop().unwrap();
    snapshot["summary"][format!("total-{name}")].as_str().unwrap().parse().unwrap()
}

/// A metric over the table alone, as `lancer check` reads its directory.
fn measure(server: &Server, metric: &str) -> Value {
    let table = server.path("sinks/lake/s").display().to_string();
    Folder::with(&[]).check(&["--rule", &format!("{metric} >= 0"), &table])[0]["value"].clone()
}

#[test]
fn a_partition_has_only_rows_with_its_value() {
    let server = Server::with(&spec("partition_by: [Country, k]"));
    let event = |(country, k)| format!("{}\n", json!({"country": country, "k": k}));
    server.send("s", [("NZ", ""), ("FR", ""), ("FR", "__HIVE_DEFAULT_PARTITION__")].map(event).concat());
    server.flush();
    let spec = metadata(&server)["partition-specs"].as_array_mut().unwrap().pop().unwrap();
    let names = Vec::from_iter(spec["fields"].as_array().unwrap().iter().map(|field| &field["name"]));
    assert_eq!((json!(names), total(&server, "data-files")), (json!(["_time_day", "by_k"]), 2));
}

#[test]
fn a_table_takes_no_directory_that_has_another_streams_data() {
    let server = Server::with("stream: s\nsinks: {warehouse: {type: files}, lake: {type: iceberg}}");
    server.send("s", numbered(0..3));
    server.flush();
    for (url, cause) in [("sinks/lake/s", "the table of stream s"), ("warehouse/s", "a directory of its own")]
    {
        server.apply(&format!("stream: t\nsinks: {{lake: {{type: iceberg, url: {url}}}}}")).ok();
        server.send("t", numbered(0..3));
        eventually(cause, || server.run(&["flush", "t"]).stderr.contains(cause).then_some(()));
    }
    server.apply(&spec("partition_by: [day(ts)]")).fails_with("no functions");
}

#[test]
fn every_event_is_there_once_whenever_the_server_dies() {
    let (mut server, mut sent) = (Server::with(&format!("partitions: 2\n{}", spec(""))), 0);
    for step in [
        "files.written",
        "channel.prepared",
        "iceberg.intended",
        "iceberg.committed",
        "channel.recorded",
        "channel.marked@3",
    ] {
        server.signal(Signal::TERM);
        server.start(&["--failpoint", step]);
        server.send("s", numbered(sent..sent + 10));
        sent += 10;
        server.run(&["flush"]);
        assert_eq!(server.wait().signal(), Some(9), "{step}");
        server.start(&[]);
        server.has_numbers_below(sent);
        server.flush();
        assert_eq!(
            (total(&server, "records"), measure(&server, "duplicate_count(n)")),
            (sent, json!(0)),
            "{step}"
        );
    }
    assert_eq!(
        server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json()["sinks"]["lake"]["verified"],
        sent
    );
    let hour = "2020-01-01T00";
    server.run(&["wait", "s", "--hour", hour, "--timeout", "1m"]).ok();

    let data = server.path("sinks/lake/s/data");
    files_under(&data).into_iter().for_each(|file| std::fs::remove_file(data.join(file)).unwrap());
    assert_eq!(server.run(&["audit", "s", "--verify"]).code, 1);
}

#[test]
fn a_column_widens_in_one_commit_whenever_the_server_dies() {
    for step in ["rewrite.prepared@1", "rewrite.prepared@3", "iceberg.intended", "iceberg.committed"] {
        let mut server = Server::with(&spec("partition_by: [amount]"));
        let order = |day: u64, amount: Value| {
            format!(
                "{}\n",
                json!({"ts": 1_700_000_000 + 86_400 * day, "amount": amount, "items": [{"price": amount}]})
            )
        };
        server.send("s", (0..3).map(|day| order(day, json!(20))).collect::<String>());
        server.flush();
        server.signal(Signal::TERM);
        server.start(&["--failpoint", step]);
        _ = Outcome::of(&mut server.client(&["send", "s"]), order(3, json!(19.5)).as_bytes());
        assert_eq!(server.wait().signal(), Some(9), "{step}");
        assert_eq!(measure(&server, "sum(amount)").as_f64(), Some(60.0), "{step}");

        server.start(&[]);
        server.flush();
        assert_eq!(
            [measure(&server, "sum(amount)"), measure(&server, "sum(items[1].price)")],
            [79.5, 79.5],
            "{step}"
        );
        server.run(&["audit", "s", "--verify"]).ok();
    }
}

#[test]
fn small_files_are_compacted_and_old_snapshots_and_days_go() {
    let mut server = Server::with(&spec("snapshots: 5, retention: 30d"));
    server.send("s", json!({"n": 99, "ts": "2020-01-02T03:04:05Z"}).to_string());
    for n in 0..25 {
        server.send("s", numbered(n..n + 1));
        server.flush();
    }
    eventually("the compaction", || (total(&server, "data-files") <= 9).then_some(()));
    assert_eq!(
        (total(&server, "records"), metadata(&server)["snapshots"].as_array().unwrap().len()),
        (26, 5)
    );

    server.signal(Signal::TERM);
    server.start(&[]);
    eventually("the old day to go", || (total(&server, "records") == 25).then_some(()));
    assert_eq!(numbers(server.query("select n from s").as_array().unwrap(), "n"), Vec::from_iter(0..25));
    let audit = eventually("the ledger", || {
        Some(server.json(&["audit", "s", "--verify"])).filter(|audit| audit["sinks"]["lake"]["expired"] == 1)
    });
    assert!(
        audit["sinks"]["lake"]["verified"] == 25 && audit["sinks"]["lake"].get("damage").is_none(),
        "{audit}"
    );
}

#[test]
fn a_table_that_is_restored_elsewhere_needs_nothing_of_the_old_place() {
    let (mut server, mut restored, backup) = (Server::with(&spec("")), Server::stopped(), Folder::with(&[]));
    server.send("s", numbered(0..10));
    server.flush();
    server.signal(Signal::TERM);
    backup.run(&["backup", "copy", "--data-dir", server.dir.path().to_str().unwrap()]).ok();
    drop(server);
    backup.run(&["restore", "copy", "--data-dir", restored.dir.path().to_str().unwrap()]).ok();
    restored.start(&[]);
    restored.send("s", numbered(10..20));
    restored.flush();
    restored.run(&["audit", "s", "--verify"]).ok();
    assert_eq!(
        metadata(&restored)["location"],
        format!("file://{}", restored.path("sinks/lake/s").display())
    );
    assert_eq!(measure(&restored, "count()"), 20);
}

#[test]
fn the_catalog_is_read_only_and_shows_a_token_only_its_streams() {
    let server = Server::configured("admin_token_file: DIR/admin");
    server.apply(&format!("{}\n---\n{}", spec(""), spec("").replace("stream: s", "stream: other"))).ok();
    server.send("s", numbered(0..3));
    server.flush();
    let token = server.token("reader", "read", "s");
    let bearer = format!("Bearer {token}");
    let ask = |line: &str| {
        server.ask(&line.replace(' ', " /iceberg/v1/namespaces"), &[("Authorization", &bearer)], "")
    };
    assert_eq!(
        ask("GET /lancer/tables").json(),
        json!({"identifiers": [{"namespace": ["lancer"], "name": "s"}]})
    );
    ask("GET /lancer/tables/other").is(404, "NoSuchTableException");
    ask("GET /other").is(404, "NoSuchNamespaceException");
    ask("HEAD /lancer/tables/s").is(204, "");
    for change in ["POST /lancer/tables/s", "DELETE /lancer/tables/s", "POST /lancer/register"] {
        ask(change).is(403, "read-only");
    }
    server.ask("GET /iceberg/v1/namespaces/lancer/tables/s", &[], "").is(401, "NotAuthorizedException");

    let (url, property) = (format!("http://{}/iceberg", server.http), format!("token={token}"));
    let checked = Folder::with(&[]).check(&[
        "--rule",
        "count() > 0",
        &url,
        "--table",
        "lancer.s",
        "--catalog-property",
        &property,
    ]);
    assert_eq!(checked[0]["value"], 3);
}
