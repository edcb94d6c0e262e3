//! Alerts, from a failing window to their receiver.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

fn spec(hook: &Hook, threshold: u8) -> String {
    let rule = format!("{{name: users, check: missing_percent(user) < {threshold}%, by: os}}");
    format!(
        "stream: s\nwindow: 1s\nnotify: pager\nrules: [{rule}]\n---\nreceiver: pager\nwebhook: {}",
        hook.url
    )
}

fn events(is_broken: bool) -> String {
    let event = |n: u32| {
        json!({"os": "ios", "version": n % 2, "user": (!is_broken || n.is_multiple_of(2)).then_some(n), "text": "<script>\r\n=CMD()"}).to_string()
    };
    (0..100).map(event).collect()
}

#[test]
fn an_alert_is_told_once_through_restarts_reloads_and_silence_and_then_resolved() {
    let hook = Hook::new();
    let mut server = Server::with(&spec(&hook, 10));
    server.post("s", &[], events(true));
    let message = hook.wait_for(1).remove(0);
    let text = message["text"].as_str().unwrap();
    for part in [
        "FIRING: s: users",
        "os=ios: the value is 50.0, against `missing_percent(user) < 10%`",
        "Failing since 20",
        "100% of the failing rows have version 1",
        "Sample: {",
    ] {
        assert!(text.contains(part), "{text}");
    }
    let (status, page) = server
        .get(message["link"].as_str().unwrap().strip_prefix(&format!("http://{}", server.http)).unwrap());
    assert!(status == 200 && page.contains("/assets/console.js"), "{page}");
    let failure = server
        .json(&["results", "s", "--samples"])
        .as_array()
        .unwrap()
        .iter()
        .find(|result| result["verdict"] == "fail")
        .cloned()
        .unwrap();
    assert_eq!(failure["samples"].as_array().unwrap().len(), 20);

    eventually("the outbox to empty", || (server.json(&["receivers"])[0]["waiting"] == 0).then_some(()));
    server.crash_and_restart();
    server.apply(&spec(&hook, 20)).ok();
    server.settled_results("s", "users");
    server.post("s", &[], events(true));
    server.settled_results("s", "users");
    let alerts = server.json(&["alerts"]);
    assert_eq!(
        (&alerts[0]["state"], &alerts[0]["since"], &alerts[1]),
        (&json!("firing"), &message["alerts"][0]["since"], &Value::Null)
    );
    assert!(server.get("/metrics").1.contains("lancer_alerts_firing{stream=\"s\"} 1"));

    server.post("s", &[], events(false));
    assert_eq!(
        hook.wait_for(2).iter().map(|message| &message["status"]).collect::<Vec<_>>(),
        ["firing", "resolved"]
    );
    assert_eq!(server.json(&["alerts"]), json!([]));
}

#[test]
fn a_message_waits_in_the_outbox_across_a_crash_and_no_secret_is_shown() {
    let hook = Hook::new();
    hook.refuse(Some((503, "")));
    let mut server = Server::new();
    let applied = server.apply(&spec(&hook, 10)).ok();
    server.post("s", &[], events(true));
    eventually("a retry", || (hook.refused() >= 2).then_some(()));
    server.post("s", &[], events(false));
    let status = eventually("both messages", || {
        Some(server.json(&["receivers"])).filter(|status| status[0]["waiting"] == 2)
    });
    assert!(status[0]["error"].as_str().unwrap().contains("503"));
    server.crash_and_restart();
    let test = server.run(&["receivers", "test", "pager"]);
    hook.refuse(None);
    assert_eq!(
        hook.wait_for(2).iter().map(|message| &message["status"]).collect::<Vec<_>>(),
        ["firing", "resolved"]
    );

    let shown = server.run(&["receivers", "get", "pager"]).ok();
    assert!(test.code == 2 && !format!("{applied:?}{status}{test:?}{shown:?}").contains("s3cr3t"));
    server.apply(&shown.stdout).fails_with("write the real one");
    server.run(&["receivers", "delete", "pager"]).fails_with("stream s notifies");
}

#[test]
fn a_refusal_inside_a_200_is_retried_and_a_message_at_fault_is_dropped() {
    let hook = Hook::new();
    hook.refuse(Some((200, r#"{"errcode":45009,"errmsg":"api freq out of limit"}"#)));
    let server = Server::with(&spec(&hook, 10).replace("webhook", "wecom"));
    server.post("s", &[], events(true));
    eventually("a retry", || (hook.refused() >= 2).then_some(()));
    hook.refuse(Some((400, "")));
    eventually("the drop", || (server.json(&["receivers"])[0]["dropped"] == 1).then_some(()));
    hook.refuse(None);
    server.run(&["delete", "s", "--force"]).ok();
    assert!(hook.wait_for(1)[0]["text"]["content"].as_str().unwrap().contains("CLOSED"));
}

#[test]
fn a_message_that_dingtalk_filters_out_is_dropped_and_the_next_waits_its_turn() {
    let hook = Hook::new();
    hook.refuse(Some((200, r#"{"errcode":430101,"errmsg":"unfit content"}"#)));
    let server = Server::with(&spec(&hook, 10).replace("webhook", "dingtalk"));
    server.post("s", &[], events(true));
    eventually("the drop", || (server.json(&["receivers"])[0]["dropped"] == 1).then_some(()));
    hook.refuse(None);
    server.run(&["delete", "s", "--force"]).ok();
    assert!(hook.wait_for(1)[0]["text"]["content"].as_str().unwrap().contains("CLOSED"));
    assert_eq!(hook.refused(), 1);
    // They leave 3.1 seconds apart, and the first may be the slower on its way.
    let tries = hook.tries();
    assert!(tries[1] - tries[0] > Duration::from_secs(2), "{tries:?}");
}

#[test]
fn a_silenced_alert_is_told_once_the_silence_is_lifted_and_then_repeated() {
    let hook = Hook::new();
    let server = Server::with(&(spec(&hook, 10) + "\nrepeat: 2s"));
    let silence =
        |time| server.run(&["silence", "s", "--rule", "users", "--group", "os=ios", "--for", time]).ok();
    silence("8h");
    server.post("s", &[], events(true));
    assert!(
        eventually("the alert", || server.json(&["alerts"]).get(0).cloned())["silenced_until"].is_string()
    );
    assert_eq!((&server.json(&["receivers"])[0]["waiting"], hook.wait_for(0)), (&json!(0), vec![]));
    silence("0");
    assert_eq!(
        hook.wait_for(2)[..2].iter().map(|message| &message["reminder"]).collect::<Vec<_>>(),
        [false, true]
    );
    server.run(&["silence", "s", "--rule", "user", "--for", "1h"]).fails_with("did you mean `users`?");
    server
        .apply("stream: t\nnotify: [pagr]")
        .fails_with("2:10: there is no receiver `pagr`; did you mean `pager`?");
}

#[test]
fn the_built_in_checks_need_no_rule() {
    let dead = "{type: files, url: catalog.db/x, commit_interval: 100ms}";
    let server = Server::with(&format!(
        "stream: s\nwindow: 1s\nsinks: {{dead: {dead}}}\nrules: [{{name: lancer.sink-lag, check: sink_lag() < 1s}}]"
    ));
    server.post("s", &[], r#"{"a":1,"ts":1700000000}"#);
    eventually("the first window", || server.results("s", "lancer.delay").pop());
    server.post("s", &[], "{\"a\":\"text\",\"b\":1}\nbroken\n");
    let expected = [
        "lancer.delay warn",
        "lancer.malformed fail",
        "lancer.new-fields warn",
        "lancer.sink-lag fail",
        "lancer.wrong-types fail",
    ];
    eventually("what they find", || {
        let all = server.json(&["results", "s", "--all"]);
        let found: Vec<_> = all
            .as_array()?
            .iter()
            .map(|result| format!("{} {}", result["rule"], result["verdict"]).replace('"', ""))
            .collect();
        expected.iter().all(|line| found.iter().any(|found| found == line)).then_some(())
    });
    assert!(server.results("s", "lancer.loss").iter().all(|result| result["verdict"] == "pass"));
    assert!(
        server.json(&["results", "s"]).as_array().unwrap().iter().all(|result| result["verdict"] == "fail")
    );
}
