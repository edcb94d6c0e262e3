//! What the console and the daily report are made from.

use serde_json::{Value, json};

use crate::harness::*;

const RULES: &str =
    "stream: s\nwindow: 1s\nrules: [{name: users, check: missing_percent(user) < 10%, warn: < 5%, by: os}]";

#[test]
fn a_failure_shows_in_the_overview_the_rule_its_history_the_alerts_history_and_the_report() {
    let server = Server::with(&format!("stream: idle\n---\n{}", RULES.replace("1s", "2s")));
    let events = r#"{"os":"ios","v":2}{"os":"ios","v":1,"user":1}{"os":"web","v":1,"user":2}"#.repeat(50);
    let fed = |path: &str, is_so: fn(&Value) -> bool| {
        eventually(path, || Some((server.post("s", &[], &*events), server.view(path)).1).filter(is_so))
    };
    let overview = fed("overview", |all| all[0]["problems"] == json!(["1 rule fails"]));
    assert_eq!(column(&overview, "stream"), ["s", "idle"]);
    assert_eq!(column(&overview, "health"), ["failing", "idle"]);
    let rule = &fed("streams/s/rules", |all| all[0]["verdict"] == "fail")[0];
    assert_eq!((&rule["thresholds"], &rule["warn_thresholds"]), (&json!([10.0]), &json!([5.0])));
    assert_eq!(column(&rule["results"], "value"), [50.0, 0.0]);

    let history = server.view("streams/s/rules/history?rule=users&since=5m");
    assert_eq!(column(&history["lines"], "group"), [json!({"os": "ios"}), json!({"os": "web"})]);
    assert!(history["lines"][0]["values"].as_array().unwrap().contains(&json!(50.0)), "{history}");
    assert_eq!(history["failures"][0]["causes"][0]["field"], "v");
    let failures = |os: &str| {
        server.view(&format!("streams/s/rules/history?rule=users&group=%7B%22os%22:%22{os}%22%7D"))["failures"].clone()
    };
    assert_eq!((&failures("ios")[0]["group"], failures("web")), (&json!({"os": "ios"}), json!([])));

    // The alert outlasts the events.
    eventually("an empty window", || {
        let row = server.view("overview")[0].take();
        let is_waiting = row["problems"] == json!(["1 alert fires, until new events pass the rule"]);
        (is_waiting && row["health"] == "unknown").then_some(())
    });

    server.apply("stream: s").ok();
    assert_eq!(column(&server.view("alerts/history?stream=s"), "state"), ["gone", "firing"]);
    assert_eq!(server.view("alerts/history?stream=idle"), json!([]));

    // It may have been either day in UTC.
    server.flush();
    let days = ["yesterday", "today"].map(|day| server.json(&["report", "--day", day])["streams"][0].clone());
    let sum = |pointer| days.iter().filter_map(|day| day.pointer(pointer)?.as_u64()).sum::<u64>();
    assert!(
        sum("/events/value") == server.json(&["audit", "s"])["accepted"] && sum("/failed_rules/users") > 0
    );
    assert!(server.run(&["report", "--day", "today"]).ok().stdout.contains("failed_windows"));
    server.run(&["report", "--day", "1/2/26"]).fails_with("is not a day");
}

#[test]
fn each_change_is_kept_with_its_author_and_no_secret_and_a_stale_edit_is_refused() {
    let server = Server::configured("admin_token_file: DIR/admin");
    let token = format!("Bearer {}", server.token("editor", "admin", "*"));
    let apply = |text: &str, revision: u32| {
        let request = json!({"files": [{"name": "s.yaml", "text": text}], "if_revisions": {"s": revision}});
        server.ask(
            "POST /v1/apply",
            &[("Authorization", &token), ("Content-Type", "application/json")],
            request.to_string(),
        )
    };
    let first = format!(
        "{RULES}\nsinks: {{out: {{type: postgres, url: 'postgres://me:s3cr3t@{}/d'}}}}",
        free_address()
    );
    apply(&first, 0).is(200, "created");
    server.apply(&first.replace("10%", "20%")).ok();
    apply(&first.replace("10%", "30%"), 1).is(409, "somebody has changed stream s");

    let revisions = server.view("streams/s/revisions");
    assert!(
        revisions[0]["diff"].as_str().unwrap().contains("< 20%") && !revisions.to_string().contains("s3cr3t")
    );
    apply(revisions[1]["yaml"].as_str().unwrap(), 2).is(200, "changed");
    assert!(server.apply(&first).ok().stdout.contains("unchanged"), "the secret has outlasted the rollback");
    assert_eq!(column(&server.view("streams/s/revisions"), "by"), ["editor", "the first admin", "editor"]);
    assert_eq!(column(&server.view("streams/s/revisions?before=3&limit=1"), "revision"), [2]);

    server.apply(RULES).ok();
    apply(revisions[1]["yaml"].as_str().unwrap(), 4).is(400, "write it out in full");
}

#[test]
fn a_suggestion_applies_and_passes_on_the_events_that_it_came_from() {
    let server = Server::with("stream: s");
    server.ask("GET /v1/streams/s/suggestion", &[], "").is(400, "no rows");
    let event = |n: u32| {
        json!({"id": n, "device": {"os": (["ios", "web"][n as usize % 2])}, "tags": [n], "a b": 0.5})
            .to_string()
    };
    server.send("s", (0..100).map(event).collect::<String>());
    let yaml = server.view("streams/s/suggestion")["yaml"].as_str().unwrap().to_owned();
    assert!(
        ["device.os: string", "duplicate_count(id) = 0", "in ('ios', 'web')"]
            .iter()
            .all(|part| yaml.contains(part)),
        "{yaml}"
    );
    assert!(
        !yaml.contains(": int") && !yaml.contains("<int>"),
        "a whole number may have a fraction later: {yaml}"
    );
    assert_eq!(server.apply(&yaml).ok().stderr, "");
    assert_eq!(server.view("streams/s/suggestion")["yaml"], yaml);
    assert!(column(&server.view("streams/s/schema/changes"), "column").contains(&json!("device.os")));

    let folder = Folder::with(&[("s.yaml", &yaml)]);
    assert!(!column(&server.json(&["backtest", &folder.path("s.yaml")]), "verdict").is_empty());
    folder.write("s.json", (0..100).map(event).collect::<String>());
    folder.run(&["check", "s.yaml", "s.json"]).ok();
}

#[test]
fn a_receiver_gets_each_days_report_once() {
    // A zone where the day does not end during this test.
    let zone =
        if jiff::Timestamp::now().strftime("%H").to_string() == "23" { "Asia/Shanghai" } else { "UTC" };
    let (hook, mut server) = (Hook::new(), Server::new());
    server.apply("receiver: r\nalertmanager: http://localhost:1\nreport: '09:00'").fails_with("no `report`");
    server.apply(&format!("receiver: team\nwebhook: {}\nreport: 00:00\nzone: {zone}", hook.url)).ok();
    let message = hook.wait_for(1).remove(0);
    let day = message["report"]["day"].as_str().unwrap();
    assert!(
        message["status"] == "report"
            && message["link"].as_str().unwrap().ends_with(&format!("/reports?day={day}"))
    );

    eventually("the outbox to empty", || (server.json(&["receivers"])[0]["waiting"] == 0).then_some(()));
    server.crash_and_restart();
    server.apply("stream: s\nwindow: 1s\nnotify: team\nrules: [count() > 0]").ok();
    assert_eq!(column(&hook.wait_for(2).into(), "status"), ["report", "firing"]);
}
