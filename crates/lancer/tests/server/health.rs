//! The overview and `lancer status`, when something is wrong.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn is_firing(server: &Server, rule: &str) -> bool {
    column(&server.view("alerts"), "rule").contains(&json!(rule))
}

#[test]
fn streams_are_ranked_by_harm() {
    let server = Server::with(&format!(
        "stream: a-malformed\nformat: json\nwindow: 1s\n---\nstream: b-rule\nwindow: 1s\nrules: [count() < 0]\n---\n\
         stream: c-paused\n---\nstream: d-sink\nsinks: {{out: {{type: postgres, url: 'postgres://me@{}/d'}}}}\n---\nstream: e-loss",
        free_address()
    ));
    server.run(&["pause", "c-paused"]).ok();
    server.post("d-sink", &[], "{\"n\":1}");
    for seq in [0, 3] {
        let path =
            format!("POST /v1/streams/e-loss/events?producer={:032x}&seq={seq}&dropped={}", 7, seq / 3 * 2);
        server.ask(&path, &[], numbered(0..3)).is(200, "");
    }
    let overview = eventually("four failures", || {
        server.post("a-malformed", &[], "{oops}");
        Some(server.view("overview")).filter(|all| all[3]["health"] == "failing")
    });
    assert_eq!(column(&overview, "stream"), ["e-loss", "d-sink", "b-rule", "a-malformed", "c-paused"]);
    assert_eq!(overview[4]["problems"], json!(["sink warehouse is paused"]));
    assert!(server.status_warnings().contains("sink warehouse of stream c-paused is paused"));
}

#[test]
fn a_stream_whose_agents_are_all_silent_is_failing_and_alerts() {
    let server = Server::with("stream: s\nwindow: 1s");
    let mut agent = Agent::of(&server);
    agent.append("a.log", "{}\n");
    agent.start();
    server.wait_for("s", 1);
    eventually("its report", || (server.json(&["agents"]) != json!([])).then_some(()));
    server.flush();
    assert_eq!(column(&server.view("streams/s/producers"), "host"), ["web-1"]);
    agent.signal(Signal::KILL);

    patiently("the alert", || is_firing(&server, "lancer.agents").then_some(()));
    assert_eq!(server.view("overview")[0]["problems"], json!(["every agent is silent"]));
    assert!(server.status_warnings().contains("every agent of stream s is silent"));
    server.call("DELETE /v1/agents/web-1", &Value::Null);
    eventually("its end", || (!is_firing(&server, "lancer.agents")).then_some(()));
}

#[test]
fn a_failing_receiver_is_shown_and_the_other_receivers_are_told() {
    let (broken, working) = (Hook::new(), Hook::new());
    broken.refuse(Some((500, "")));
    let server = Server::with(&format!(
        "receiver: a\nwebhook: {}\n---\nreceiver: b\nwebhook: {}\n---\nstream: s\nwindow: 1s\nnotify: [a, b]\nrules: [count() > 0]",
        broken.url, working.url
    ));
    let second = working.wait_for(2).remove(1);
    assert_eq!(second["rule"], "lancer.receivers");
    assert!(second["text"].as_str().unwrap().contains("receiver a is failing"), "{second}");
    assert_eq!(server.view("overview")[0]["problems"], json!(["1 rule fails", "receiver a is failing"]));
    let warnings = server.status_warnings();
    assert!(warnings.contains("receiver a is failing") && !warnings.contains("s3cr3t"), "{warnings}");
    broken.refuse(None);
    assert_eq!(working.wait_for(3)[2]["status"], "resolved");
}

#[test]
fn sink_lag_leaves_duplicates_out() {
    let server = Server::with("stream: s");
    server.run(&["pause", "s"]).ok();
    for (key, events) in [("a", 40), ("a", 40), ("b", 20)] {
        server.post("s", &[("Idempotency-Key", key)], "{}\n".repeat(events));
    }
    eventually("the overview", || (server.view("overview")[0]["sink_lag"] == 60).then_some(()));
    eventually("the status", || (server.view("status")["streams"][0]["sink_lag"] == 60).then_some(()));
}

#[test]
fn a_deleted_stream_stays_in_its_days_reports() {
    let server = Server::with("stream: s\nowner: video");
    server.send("s", numbered(0..5));
    server.flush();
    // It may have been either day in UTC.
    let reported = || {
        let days =
            ["yesterday", "today"].map(|day| server.json(&["report", "--day", day])["streams"][0].clone());
        days.into_iter().find(|stream| stream["events"]["value"] == 5).unwrap()
    };
    let mut before = reported();
    server.run(&["delete", "s"]).ok();
    (before["deleted"], before["complete"]) = (json!(true), json!(true));
    assert_eq!(reported(), before);
    server.ask("GET /v1/report?day=2026-02-30", &[], "").is(400, "");
}

#[test]
fn dead_letters_are_the_oldest_of_all_sinks_and_a_replay_tells_of_each_sink() {
    let spec = |sinks: &str| format!("stream: s\nformat: json\nsinks: {{{sinks}}}");
    let server = Server::with(&spec("a: {type: files}, b: {type: files}"));
    server.post("s", &[], "{one}\n{two}\n");
    server.flush();
    let oldest = server.view("streams/s/dead-letters?limit=2");
    assert_eq!([column(&oldest, "sink"), column(&oldest, "event")], [["a", "b"], ["{one}"; 2]]);

    server.run(&["pause", "s", "a"]).ok();
    let replays = server.call("POST /v1/streams/s/dead-letters/replay", &Value::Null).is(200, "").json();
    assert!(replays[0]["error"].as_str().unwrap().contains("paused") && replays[1]["error"].is_null());
    assert_eq!(column(&replays, "remaining"), [2, 2]);

    server.json(&["dead-letters", "discard", "s", "--sink", "b"]);
    server.apply(&spec("b: {type: files}")).ok();
    assert!(!server.view("overview")[0]["problems"].to_string().contains("dead letter"));
}

#[test]
fn a_command_gives_up_on_a_frozen_server() {
    let server = Server::new();
    freeze(server.pid());
    server.run(&["status"]).fails_with("has stopped answering");
}
