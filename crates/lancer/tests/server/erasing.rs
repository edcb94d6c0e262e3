//! `lancer erase`.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const SINKS: &str = "stream: s\npartitions: 2\nsinks: {warehouse: {type: files}, lines: {type: files, format: ndjson}, lake: {type: iceberg}}";
const SECRET: &str = "gone@example.com";

/// Every third event is of the user who is erased. They fall in three hours.
fn events(range: std::ops::Range<u64>) -> String {
    let user = |n: u64| if n.is_multiple_of(3) { SECRET.to_owned() } else { format!("user{n}@example.com") };
    range
        .map(|n| format!("{}\n", json!({"n": n, "ts": 1_700_006_400 + 3600 * (n / 10 % 3), "user": user(n)})))
        .collect()
}

fn others(range: std::ops::Range<u64>) -> Vec<u64> {
    range.filter(|n| !n.is_multiple_of(3)).collect()
}

fn erase(server: &Server, flags: &[&str]) -> Outcome {
    server
        .run(&[&["erase", "s", "--where", &format!("user = '{SECRET}'"), "--output", "json"], flags].concat())
}

/// The files under the data directory, outside the buffer, that have the secret in their bytes or rows.
fn traces(server: &Server) -> Vec<String> {
    let has_it = |path: &String| {
        let Ok(bytes) = std::fs::read(server.path(path)) else { return false };
        let rows = bytes
            .starts_with(b"PAR1")
            .then(|| Value::from(rows_of(std::fs::File::open(server.path(path)).unwrap())));
        rows.unwrap_or_default().to_string().contains(SECRET)
            || String::from_utf8_lossy(&bytes).contains(SECRET)
    };
    files_under(server.dir.path())
        .into_iter()
        .filter(|path| !path.starts_with("buffer/"))
        .filter(has_it)
        .collect()
}

#[track_caller]
fn is_erased(server: &Server, sent: u64) {
    let audit = server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json();
    for (name, sink) in audit["sinks"].as_object().unwrap() {
        assert_eq!(
            [&sink["erased"], &sink["verified"]],
            [sent.div_ceil(3), sent - sent.div_ceil(3)],
            "{name}"
        );
    }
    assert_eq!(numbers(server.query("select n from s").as_array().unwrap(), "n"), others(0..sent));
    assert_eq!(traces(server), [""; 0]);
}

#[test]
fn it_counts_first_and_then_removes_events_from_every_sink_and_on_their_way() {
    let server = Server::with(SINKS);
    for range in [0..30, 30..60] {
        server.send("s", events(range));
        server.flush();
    }
    server.send("s", events(60..90));
    assert_eq!(erase(&server, &[]).ok().json(), json!({"matched": 30, "erased": false, "unreached": []}));
    assert_eq!(server.query("select count(*) as n from s")[0]["n"], 90);
    assert!(!traces(&server).is_empty());

    assert_eq!(
        erase(&server, &["--yes"]).ok().json(),
        json!({"matched": 30, "erased": true, "unreached": []})
    );
    server.flush();
    is_erased(&server, 90);

    // A new sink reads the buffer from its start, and a later event of the same user is not erased.
    server.apply(&SINKS.replace("lake:", "new: {type: files}, lake:")).ok();
    server.flush();
    is_erased(&server, 90);
    server.send("s", events(90..91));
    assert_eq!(erase(&server, &[]).ok().json()["matched"], 1);
}

#[test]
fn an_erasure_is_finished_whenever_the_server_dies() {
    for failpoint in [
        "erase.recorded@1",
        "rewrite.prepared@2",
        "rewrite.recorded@2",
        "iceberg.intended@1",
        "iceberg.committed@1",
    ] {
        let mut server = Server::with(SINKS);
        server.send("s", events(0..60));
        server.flush();
        server.signal(Signal::TERM);
        server.start(&["--failpoint", failpoint]);
        assert_eq!(erase(&server, &["--yes"]).code, 2, "{failpoint}");
        assert_eq!(server.wait().signal(), Some(9));
        server.start(&[]);
        assert_eq!(erase(&server, &["--yes"]).ok().json()["unreached"], json!([]));
        is_erased(&server, 60);
    }
}

#[test]
fn it_reaches_dead_letters_samples_and_alerts() {
    let yaml = "stream: s\nwindow: 1s\nrules: [{name: none, check: \"count_if(user like 'gone%') = 0\"}]\nsinks: {warehouse: {type: files, partition_by: [team]}}";
    let server = Server::with(yaml);
    let refused = |n, user| format!("{}\n", json!({"n": n, "user": user, "team": "x".repeat(300)}));
    server.send("s", events(0..3) + &refused(3, SECRET) + &refused(4, "other"));
    server.flush();
    server.settled_results("s", "none");
    assert!(server.json(&["results", "s", "--samples"]).to_string().contains(SECRET));

    assert_eq!(erase(&server, &["--yes"]).ok().json()["matched"], 2);
    let letters = server.json(&["dead-letters", "list", "s"]);
    assert!(
        letters.as_array().unwrap().len() == 1 && letters[0]["event"].as_str().unwrap().contains("other")
    );
    assert_eq!(server.ledger("s", "warehouse"), [4, 1, 0, 0, 0]);
    server.run(&["audit", "s", "--verify"]).ok();
    assert_eq!(traces(&server), [""; 0]);
}

#[test]
fn it_says_what_it_cannot_reach_and_a_paused_sink_erases_when_it_goes_on() {
    let server = Server::with(SINKS);
    server.send("s", events(0..30));
    server.post("s", &[], "{\"user\": oops}\n");
    server.flush();
    server.run(&["pause", "s", "lake"]).ok();
    server.apply(&SINKS.replace("lines: {type: files, format: ndjson}, ", "")).ok();
    let said = erase(&server, &["--yes"]).ok().stderr;
    for place in [
        "sink lines has been removed",
        "sink lake has not erased them yet",
        "1 dead letters of sink warehouse are malformed",
    ] {
        assert!(said.contains(place), "{said}");
    }
    server.run(&["resume", "s", "lake"]).ok();
    server.apply(SINKS).ok();
    erase(&server, &["--yes"]).ok();
    is_erased(&server, 30);
}

#[test]
fn a_mistaken_condition_or_a_token_without_admin_erases_nothing() {
    let server = Server::configured("admin_token_file: DIR/admin");
    server.send("s", events(0..3));
    server.run(&["erase", "s", "--where", "usr is null", "--yes"]).fails_with("did you mean `user`");
    server.run(&["erase", "s", "--where", "user =", "--yes"]).fails_with("in --where");
    erase(&server, &["--yes", "--token", &server.token("reader", "read", "s")]).fails_with("admin");
    server.has_numbers_below(3);
}
