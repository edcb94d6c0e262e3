//! The results of live rules.

use lancer_testkit::*;
use serde_json::json;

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
