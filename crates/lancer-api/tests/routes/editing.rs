//! Changes that people make at the same time, and what they are told of them.

use lancer_testkit::*;
use serde_json::{Value, json};

use crate::server::Server;

const SPEC: &str = "stream: s\nrules: [{name: users, check: missing_percent(user) < 10%, by: os}]";

#[test]
fn a_silence_ends_by_the_servers_clock_replaces_no_other_unasked_and_is_missed_in_a_renaming() {
    let server = Server::with(SPEC);
    let silence = |comment: &str| {
        let request = json!({"rule": "users", "group": {"os": "ios"}, "for": "2h", "comment": comment, "if_absent": true});
        server.call("POST /v1/streams/s/silences", &request)
    };
    silence("first").is(200, "");
    silence("second").is(409, "a silence already");
    let silences = server.view("streams/s/silences");
    assert_eq!(column(&silences, "comment"), ["first"]);
    let until: jiff::Timestamp = silences[0]["until"].as_str().unwrap().parse().unwrap();
    assert!((110..=120).contains(&until.duration_since(jiff::Timestamp::now()).as_mins()));
    server.call("POST /v1/streams/s/silences", &json!({"rule": "users"})).is(400, "either `for`");

    let warning =
        server.apply(&SPEC.replace("users", "people")).is(200, "").json()[0]["warnings"].to_string();
    assert!(warning.contains("is now called `people`") && warning.contains("silences"), "{warning}");
}

#[test]
fn a_draft_of_a_stream_that_was_made_again_is_refused() {
    let server = Server::with(SPEC);
    let apply = |id: &Value| {
        let files = json!([{"name": "s.yaml", "text": "stream: s"}]);
        server.call("POST /v1/apply", &json!({"files": files, "if_revisions": {"s": 1}, "if_ids": {"s": id}}))
    };
    let id = || server.view("streams/s/revisions")[0]["stream_id"].take();
    let old = id();
    server.call("DELETE /v1/streams/s", &Value::Null).is(204, "");
    server.apply(SPEC).is(200, "");
    apply(&old).is(409, "somebody");
    apply(&id()).is(200, "changed");
}

#[test]
fn comments_are_kept_and_secrets_are_not() {
    let commented = format!("# Ask the video team.\n{SPEC} # since March\n");
    let server = Server::with(&format!("stream: other # not this\n---\n{commented}"));
    let source = || server.view("streams/s/revisions")[0]["source"].take();
    assert_eq!(source().as_str().map(str::trim), Some(commented.trim()));
    server.apply(&commented.replace("March", "May")).is(200, "");
    assert!(source().as_str().unwrap().contains("May"));

    // `apply` does not connect to a sink, but the sink itself does.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    for sink in [
        format!(
            "{{out: {{type: postgres, url: 'postgres://me:s3cr3t@{address}/d'}}}} # the mart\n# url: postgres://me:0lds3cr3t@h/d\n# password: s3cr3t0"
        ),
        format!("\n  out:\n    type: postgres\n    url: \"postgres://me:s3\\x63r3t2@{address}/d\""),
    ] {
        server.apply(&format!("{commented}sinks: {sink}")).is(200, "");
    }
    let revisions = server.view("streams/s/revisions");
    assert!(!revisions.to_string().contains("r3t"), "{revisions}");
    assert!(revisions[1]["source"].as_str().unwrap().contains("# the mart"));
}

#[test]
fn a_preview_shows_the_newest_events_under_a_draft_and_changes_nothing() {
    let server = Server::with("stream: s");
    server.send("s", (0..30).map(|n| json!({"n": n, "card": "4111"}).to_string()).collect::<String>());
    let preview = |transform: &str| {
        let file = json!({"name": "s.yaml", "text": format!("stream: s\ntransform: {transform}")});
        server.call("POST /v1/streams/s/preview", &json!({"file": file}))
    };
    let pairs = preview("{drop: [card], filter: n < 29}").is(200, "").json();
    assert_eq!(pairs.as_array().unwrap().len(), 20);
    assert!(pairs[0]["before"]["n"] == 29 && pairs[0]["after"].is_null() && pairs[0]["note"].is_string());
    assert!(pairs[1]["before"]["card"] == "4111" && pairs[1]["after"]["card"].is_null());
    assert_eq!(pairs[1]["after"]["n"], 28);
    preview("{dorp: [card]}").is(400, "dorp");
    assert_eq!(column(&server.view("streams/s/revisions"), "revision"), [1]);
}

#[test]
fn a_templates_format_reads_the_first_request_and_a_change_that_breaks_one_stream_changes_none() {
    let csv = "template: t\nmatch: t-*\nformat: {csv: {columns: [a, b]}}\n";
    let server = Server::with(&format!(
        "{csv}clock: event\n---\nstream: s\nextends: t\nrules: [{{check: count() > 0, grace: 1s}}]"
    ));
    assert_eq!(server.post("t-1", &[], "a,b\n1,x\n").1["accepted"], 1);
    assert_eq!(server.query(r#"select a, b from "t-1""#), json!([{"a": 1, "b": "x"}]));
    server.apply(csv).is(400, "stream s, as the server has it");
    assert_eq!(server.view("streams/t-1")["clock"], "event");
}
