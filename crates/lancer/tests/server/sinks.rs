//! The `files` sink and the ledger.

use std::fs;

use lancer_catalog::{Catalog, Commit};
use lancer_model::{Count, now_ms};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn each_sink_has_its_own_filter_format_and_place() {
    let server = Server::with(
        "stream: s\nsinks:\n  odd: {type: files, format: ndjson, where: n % 2 = 1, url: '${SECRET_PLACE}/odd'}",
    );
    server.send("s", numbered(0..5) + "{\"n\":null}\nbroken\n");
    server.flush();
    assert_eq!(server.ledger("s", "odd"), [2, 1, 4, 0, 0]);
    let file = server.path("s3cr3t/odd").join(&files_under(&server.path("s3cr3t/odd"))[0]);
    let rows: Vec<Value> =
        fs::read_to_string(&file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((numbers(&rows, "n"), numbers(&rows, "_seq")), (vec![1, 3], vec![1, 3]));
    assert_eq!(server.json(&["audit", "s", "--verify"])["sinks"]["odd"]["verified"], 2);

    fs::remove_file(file).unwrap();
    let audit = server.run(&["audit", "s", "--verify"]);
    assert!(audit.code == 1 && audit.stderr.contains("holds 0 events, but 2 were delivered"), "{audit:?}");
    assert!(!format!("{audit:?}{:?}", server.run(&["get", "s"])).contains("s3cr3t"));
}

#[test]
fn verify_finds_a_copied_file_and_a_query_does_not() {
    let server = Server::new();
    server.send("s", numbered(0..3));
    server.flush();
    let file = server.path("warehouse/s").join(&files_under(&server.path("warehouse/s"))[0]);
    fs::copy(&file, file.with_file_name("copy.parquet")).unwrap();
    let audit = server.run(&["audit", "s", "--verify"]);
    assert!(
        audit.code == 1 && audit.stderr.contains("holds 6 events") && audit.stderr.contains("copy.parquet"),
        "{audit:?}"
    );
    server.has_numbers_below(3);
}

#[test]
fn an_event_that_the_books_have_mislaid_is_not_called_pending() {
    let mut server = Server::new();
    server.send("s", numbered(0..3));
    server.flush();
    server.signal(Signal::TERM);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let catalog = Catalog::open_sqlite(&server.path("catalog.db"), 9).await.unwrap();
        let claim = catalog.claim(catalog.stream("s").unwrap().id, "warehouse", 0).await.unwrap();
        let mut commit = Commit { position: claim.position, state: claim.state.clone(), ..Commit::default() };
        commit.counts.at(now_ms())[Count::Delivered] = -1;
        catalog.commit(&claim, commit).await.unwrap();
    });

    server.start(&[]);
    let audit = server.run(&["audit", "s"]);
    assert!(audit.code == 1 && audit.stderr.contains("accounts for 2 of 3 events"), "{audit:?}");
}

#[test]
fn a_dead_sink_holds_up_nothing_and_catches_up_where_it_is_moved() {
    let spec = |url: &str| {
        format!("stream: s\nsinks:\n  warehouse: {{type: files}}\n  lake: {{type: files, url: {url}}}")
    };
    let server = Server::with(&spec("catalog.db/lake"));
    server.send("s", numbered(0..100));
    server.run(&["flush"]).fails_with("sink lake of stream s is failing: cannot write to catalog.db/lake");
    assert_eq!(
        [server.ledger("s", "warehouse"), server.ledger("s", "lake")],
        [[100, 0, 0, 0, 0], [0, 0, 0, 100, 0]]
    );
    assert!(server.get("/metrics").1.contains("lancer_sink_failing{stream=\"s\",sink=\"lake\"} 1"));

    server.apply(&spec("lake")).ok();
    server.flush();
    assert_eq!(
        server.json(&["audit", "s", "--verify"])["sinks"]["lake"],
        json!({
            "delivered": 100, "dead_lettered": 0, "filtered": 0, "pending": 0, "lost": 0, "untimed": 100, "verified": 100,
        })
    );
}

#[test]
fn a_sink_added_later_starts_at_the_buffers_start_and_says_so() {
    let server = Server::with("stream: s\nsinks: {}\nbuffer: {retention: 0s}");
    let post = |key: &str| server.post("s", &[("Idempotency-Key", key)], format!("{{\"n\":{key}}}"));
    post("1");
    eventually("retention", || (server.json(&["query", "select n from s"]) == json!([])).then_some(()));
    server.apply("stream: s\nsinks: {}").ok();
    post("2");
    post("1");

    server.apply("stream: s").ok();
    server.flush();
    assert_eq!(numbers(&server.warehouse("s"), "n"), [2], "the retry of a freed event is still a duplicate");
    assert_eq!(server.ledger("s", "warehouse"), [1, 0, 1, 0, 0]);
    assert_eq!(
        server.run(&["audit", "s", "--output", "json"]).ok().json()["sinks"]["warehouse"]["before_start"],
        1
    );

    for spec in ["stream: s\nsinks: {}", "stream: s"] {
        server.apply(spec).ok();
    }
    server.flush();
    assert_eq!(numbers(&server.warehouse("s"), "n"), [2], "a sink that comes back repeats nothing");
}

#[test]
fn a_shuffled_backfill_makes_one_file_for_each_hour() {
    let server = Server::new();
    server.send(
        "s",
        (0..3000)
            .map(|n| format!("{{\"n\":{n},\"ts\":{}}}\n", 1_600_000_000 + n * 7 % 100 * 3600))
            .collect::<String>(),
    );
    server.flush();
    let files = files_under(&server.path("warehouse/s"));
    assert_eq!(
        [".parquet", "_SUCCESS"].map(|ending| files
            .iter()
            .filter(|file| file.starts_with("dt=2020") && file.ends_with(ending))
            .count()),
        [100, 100]
    );
    assert_eq!(
        server.json(&["query", "select count(*) as n from s where _time < '2020-09-13T13:00:00Z'"]),
        json!([{"n": 30}])
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_backfill_may_touch_more_hours_than_the_server_can_open_files() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let server = Server::new();
    prlimit(Some(server.pid()), Resource::Nofile, Rlimit { current: Some(128), maximum: Some(128) }).unwrap();
    let event = |n: u64| format!("{{\"n\":{n},\"ts\":{}}}\n", 1_600_000_000 + n * 3600);
    server.send("s", (0..150).map(event).collect::<String>());
    server.flush();
    assert!(numbers(&server.warehouse("s"), "n").into_iter().eq(0..150));
}

#[test]
fn changes_of_sinks_that_would_double_or_strand_events_are_caught() {
    let spec =
        |name: &str| format!("stream: s\nsinks: {{{name}: {{type: files, url: lake, commit_interval: 1h}}}}");
    let server = Server::with(&spec("old"));
    server.send("s", numbered(0..3));
    server.flush();
    server.apply(&spec("new")).fails_with("sink old writes to the same directory");
    server.send("s", numbered(3..5));
    assert!(
        server
            .apply("stream: s\nsinks: {}")
            .ok()
            .stderr
            .contains("sink old of stream s has 2 events pending")
    );
    server.apply(&spec("new")).ok();
    server.flush();
    assert_eq!(server.run(&["audit", "s", "--verify"]).code, 1);
}

#[test]
fn a_query_goes_on_without_the_days_that_were_deleted() {
    let server = Server::new();
    server.send("s", r#"{"ts":"2024-01-01"}{"ts":"2024-01-02"}"#);
    server.flush();
    fs::remove_dir_all(server.path("warehouse/s/dt=2024-01-01")).unwrap();
    let outcome = server.run(&["query", "select ts from s", "--output", "csv"]).ok();
    assert!(outcome.stdout == "ts\n2024-01-02\n" && outcome.stderr.contains("1 of the files"), "{outcome:?}");
}
