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
fn it_finds_events_that_a_filter_drops_by_now() {
    let server = Server::with(SINKS);
    server.send("s", events(0..30));
    server.flush();
    server.apply(&format!("{SINKS}\ntransform: {{filter: \"user not like 'gone%'\"}}")).ok();
    erase(&server, &["--yes"]).ok();
    server.apply(&SINKS.replace("lake:", "new: {type: files}, lake:")).ok();
    server.flush();
    is_erased(&server, 30);
}

#[test]
fn no_partition_keeps_an_erased_value_and_a_value_in_extra_is_reported() {
    let by_user = "partition_by: [user]";
    let server = Server::with(&format!(
        "stream: s\nsinks: {{warehouse: {{type: files, {by_user}}}, lake: {{type: iceberg, {by_user}}}}}"
    ));
    server.send("s", events(0..6));
    server.flush();
    erase(&server, &["--yes"]).ok();
    let hour = std::fs::read_dir(server.path("warehouse/s/dt=2023-11-15/hour=00")).unwrap();
    let names = Vec::from_iter(hour.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    assert!(names.len() >= 4 && !names.concat().contains(SECRET), "{names:?}");
    let manifests = files_under(&server.path("sinks")).into_iter().filter(|path| path.ends_with(".avro"));
    let read = |path: String| {
        let file = std::fs::File::open(server.path("sinks").join(path)).unwrap();
        format!("{:?}", Vec::from_iter(apache_avro::Reader::new(file).unwrap()))
    };
    let (text, bytes) = (manifests.map(read).collect::<String>(), format!("{:?}", SECRET.as_bytes()));
    assert!(text.contains("user1@") && !text.contains(SECRET) && !text.contains(&bytes));

    server.send("s", json!({"n": 6, "user": [SECRET]}).to_string());
    assert!(erase(&server, &[]).ok().json()["unreached"][0].as_str().unwrap().contains("_extra like"));
}

#[test]
fn it_reaches_rows_that_only_an_old_snapshot_has() {
    let yaml = "stream: s\nbuffer: {retention: 1s}\nsinks: {lake: {type: iceberg}}";
    let server = Server::with(yaml);
    server.send("s", events(0..3));
    server.flush();
    server.run(&["delete", "s"]).ok();
    server
        .apply(
            &yaml
                .replace("iceberg", "iceberg, retention: 1d")
                .replace("stream: s", "stream: s\nschema: {user: string}"),
        )
        .ok();
    let table = server.path("sinks/lake/s").display().to_string();
    let rows =
        || Folder::with(&[]).check(&["--rule", "count() >= 0", "--allow-empty", &table])[0]["value"].clone();
    eventually("the rows to expire", || (rows() == 0).then_some(()));
    assert!(!traces(&server).is_empty());
    assert_eq!(erase(&server, &["--yes"]).ok().json()["matched"], 1);
    assert_eq!(traces(&server), [""; 0]);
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
        "a malformed dead letter (1 of sink lake, 1 of sink warehouse)",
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
