//! Rules on live streams.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn with_rows(results: Vec<Value>) -> Vec<Value> {
    let shown = |result: &Value| {
        json!([result["group"], result["value"], result["verdict"], result["rows"], result["skipped"]])
    };
    results.iter().filter(|result| result["rows"] != 0).map(shown).collect()
}

#[test]
fn groups_are_judged_and_a_silent_stream_counts_zero() {
    let server = Server::with(
        "stream: s\nwindow: 1s\nrules:
  - count() > 0
  - {name: users, check: missing_percent(user.id) < 40%, warn: '< 10%', by: [os], where: kind = 'play'}
  - {name: slow, check: avg(ms) < 100}",
    );
    let events =
        [("ios", "null", "play"), ("ios", "1", "play"), ("tv", "2", "play"), ("tv", "null", "pause")];
    server.post(
        "s",
        &[],
        events
            .map(|(os, id, kind)| format!(r#"{{"os":"{os}","user":{{"id":{id}}},"kind":"{kind}"}}"#))
            .concat(),
    );

    let users = server.settled_results("s", "users");
    assert_eq!(
        with_rows(users.clone()),
        [json!([{"os": "ios"}, 50.0, "fail", 2, 0]), json!([{"os": "tv"}, 0.0, "pass", 1, 0])]
    );
    assert_eq!(
        (&users.last().unwrap()["group"], &users.last().unwrap()["verdict"]),
        (&json!({"os": "tv"}), &json!("no_data"))
    );
    assert_eq!(with_rows(server.results("s", "slow")), [json!([{}, null, "no_data", 4, 4])]);
    let silent = server.settled_results("s", "count() > 0").pop().unwrap();
    assert_eq!((&silent["value"], &silent["verdict"]), (&json!(0), &json!("fail")));

    assert_eq!(
        [&[][..], &["--exit-code"]].map(|flag| server.run(&[&["results", "s"], flag].concat()).code),
        [0, 1]
    );
    server.run(&["results", "s", "--rule", "user"]).fails_with("did you mean `users`?");
}

#[test]
fn a_rule_that_breaks_later_is_an_error_alone() {
    let server = Server::with(
        "stream: s\nwindow: 1s\nrules: [{name: broken, check: max(v) < 9}, {name: fine, check: count() >= 0}]",
    );
    server.send("s", r#"{"v":"text"}"#);
    let broken = server
        .settled_results("s", "broken")
        .into_iter()
        .find(|result| result["verdict"] == "error")
        .unwrap();
    assert!(broken["note"].as_str().unwrap().contains("`v` is not a number"));
    assert_eq!(with_rows(server.settled_results("s", "fine")), [json!([{}, 1, "pass", 1, 0])]);
}

#[test]
fn a_new_rule_starts_with_the_next_whole_window_and_outlasts_a_stop() {
    let mut server = Server::new();
    server.send("s", numbered(0..10));
    server.apply("stream: s\nrules: [{name: n, check: count() >= 0, window: 2s}]").ok();
    eventually("the first window", || server.results("s", "n").pop());
    server.send("s", numbered(0..3));
    assert!(server.signal(Signal::TERM).success());
    server.start(&[]);
    assert_eq!(numbers(&server.settled_results("s", "n"), "value").iter().sum::<u64>(), 3);
}

#[test]
fn the_demo_finds_its_fault() {
    let mut server = Server::stopped();
    server.start(&["--demo"]);
    assert!(server.read_until("try these").is_some());
    assert!(server.read_until("is failing").unwrap().contains("user-id-present is failing for platform=ios"));

    let suggestion = server.read_until(" query ").unwrap();
    let culprit = &server.json(&["query", suggestion.split('"').nth(1).unwrap()])[0];
    assert_eq!((&culprit["platform"], &culprit["app_version"]), (&json!("ios"), &json!("8.20.0")));
    for stream in ["playback", "orders", "api"] {
        assert!(
            server.run(&["audit", stream, "--output", "json"]).ok().json()["accepted"].as_u64().unwrap() > 0
        );
    }
}
