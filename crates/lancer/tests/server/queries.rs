//! `query` and `tail`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_query_sees_each_event_once_while_commits_go_on() {
    let server =
        Server::with("stream: s\npartitions: 2\nsinks: {warehouse: {type: files, commit_interval: 100ms}}");
    for round in 1..=20 {
        server.post("s", &[], numbered(round * 50 - 50..round * 50));
        let counted =
            server.json(&["query", "select count(*) as rows, count(distinct n) as distinct_rows from s"]);
        assert_eq!(counted, json!([{"rows": round * 50, "distinct_rows": round * 50}]));
    }
}

#[test]
fn streams_join_and_names_keep_their_case() {
    let server = Server::new();
    server.send("web.Orders", r#"{"userId":1,"cart":{"total":2.5},"note":"=SUM(A1)"} {"userId":2}"#);
    server.flush();
    server.send("users", r#"{"id":1,"name":"a,b"}"#);
    let sql = r#"SELECT name, o.cart.total AS total, note FROM "web.Orders" o JOIN users ON userId = id"#;
    assert_eq!(
        server.run(&["query", sql, "--output", "csv"]).ok().stdout,
        "name,total,note\n\"a,b\",2.5,'=SUM(A1)\n"
    );
    assert_eq!(server.json(&["query", "select * from users where id > 1"]), json!([]));
    server.run(&["query", "select * from web.Orders"]).fails_with("write its name in quotes");
    server.run(&["query", "select * from user"]).fails_with("did you mean `users`?");
    server.run(&["query", "select nme from users"]).fails_with("nme");
}

#[test]
fn sql_can_change_nothing_and_read_no_file() {
    let server = Server::new();
    server.send("s", numbered(0..1));
    let (secret, copy) = (server.path("secret.csv"), server.path("copy.csv"));
    std::fs::write(&secret, "a\n1\n").unwrap();
    for (sql, cause) in [
        (format!("copy s to '{}'", copy.display()), "read-only"),
        (format!("explain analyze copy s to '{}'", copy.display()), "read-only"),
        (format!("create external table t stored as csv location '{}'", secret.display()), "read-only"),
        (format!("select * from '{}'", secret.display()), "there is no stream"),
        ("select * into t from s".into(), "not supported"),
        ("insert into s select * from s".into(), "read-only"),
        ("drop table s".into(), "read-only"),
        ("select 1; select 2".into(), "one SELECT"),
        ("select * from generate_series(1, 9)".into(), "generate_series"),
        (format!("select {}1{}", "(".repeat(5000), ")".repeat(5000)), "at most 3000"),
        (format!("select {}1{}", "(".repeat(1000), ")".repeat(1000)), "recursion"),
    ] {
        server.run(&["query", &sql]).fails_with(cause);
    }
    assert!(!copy.exists());
}

#[test]
fn tail_shows_matching_events_as_they_come() {
    let server = Server::with("stream: s\npartitions: 2");
    server.post("s", &[], r#"{"n":1,"level":"error"} {"n":2}"#);
    let mut tail = server.client(&[
        "tail",
        "s",
        "--where",
        "level = 'error'",
        "--since",
        "1m",
        "--limit",
        "2",
        "--output",
        "json",
    ]);
    let mut tail = tail.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut rows = BufReader::new(tail.stdout.take().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(rows.next().unwrap()["n"], 1);
    server.post("s", &[], r#"{"n":3,"level":"info"} {"n":4,"level":"error","new":true}"#);
    assert_eq!(rows.map(|row| json!([row["n"], row["new"]])).collect::<Vec<_>>(), [json!([4, true])]);
    assert!(tail.wait().unwrap().success());
    server.run(&["tail", "s", "--where", "n +"]).fails_with("expected an expression");
}
