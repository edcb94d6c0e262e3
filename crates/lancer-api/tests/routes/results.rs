//! The results of live rules.

use lancer_testkit::*;
use serde_json::{Value, json};

use crate::server::Server;

#[test]
fn a_late_event_is_counted_as_late() {
    let server = Server::with(
        "stream: s\nrules: [{name: late, check: late_count() = 0, window: 1s, clock: event, grace: 0s}]",
    );
    let now = || json!({"ts": jiff::Timestamp::now()}).to_string();
    let first = now();
    server.post("s", &[], first.clone());
    eventually("its window", || server.results("s", "late").pop());
    server.post("s", &[], first + &now());
    let failure = eventually("the late row", || {
        server.results("s", "late").into_iter().find(|result| result["verdict"] == "fail")
    });
    assert_eq!((&failure["value"], &failure["late"]), (&json!(1), &json!(1)));
}

#[test]
fn a_named_rule_that_is_edited_still_knows_how_long_a_stream_has_been_silent() {
    let spec =
        |limit: &str| format!("stream: s\nwindow: 1s\nrules: [{{name: r, check: freshness() < {limit}}}]");
    let server = Server::with(&spec("1h"));
    server.post("s", &[], "{}");
    server.apply(&spec("2s")).is(200, "");
    eventually("a failure", || {
        server.results("s", "r").iter().any(|result| result["verdict"] == "fail").then_some(())
    });
}

#[test]
fn rules_change_while_it_runs_and_the_unchanged_ones_miss_nothing() {
    let spec = |round: u64| {
        format!(
            "stream: s\npartitions: 3\nwindow: 1s\nrules:\n  - {{name: kept, check: count() >= 0, window: 2s}}\n  - {{name: edited, check: max(n) * 0 + {round} >= 0}}"
        )
    };
    let server = Server::with(&spec(0));
    let mut sent = 0;
    for round in 1..=3 {
        server.apply(&spec(round)).is(200, "");
        eventually("the changed rule's result", || {
            server.post("s", &[], numbered(sent..sent + 10));
            sent += 10;
            server.results("s", "edited").iter().any(|result| result["value"] == round).then_some(())
        });
    }
    assert_eq!(numbers(&server.settled_results("s", "kept"), "value").iter().sum::<u64>(), sent);

    let edited = server.settled_results("s", "edited");
    let start = |result: &Value| {
        result["window_start"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
    };
    assert!(
        edited.windows(2).all(|pair| start(&pair[1]) == start(&pair[0]) + 1),
        "each window has one version: {edited:?}"
    );
    assert_eq!(numbers(&edited, "rows").iter().sum::<u64>(), sent);
}
