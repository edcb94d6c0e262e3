//! When rules are judged: queries across streams, sliding windows, hours, and failures before a window's end.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

fn failure(server: &Server, stream: &str, rule: &str) -> Value {
    eventually("a failure", || {
        let results = server.json(&["results", stream, "--rule", rule, "--samples"]);
        results.as_array().unwrap().iter().find(|result| result["verdict"] == "fail").cloned()
    })
}

#[test]
fn a_query_joins_streams_once_for_each_period_through_a_crash() {
    let sql = "select id, user from orders where _time >= $start and user not in (select id from users)";
    let mut server = Server::with("stream: users\nschema: {id: int}");
    let spec = format!(
        "stream: orders\nschema: {{id: int, user: int}}\nrules:\n- name: known\n  query: {sql}\n  grace: 1s\n"
    );
    server.apply(&spec).fails_with("as in `every: 1h`");
    server
        .apply("stream: s\nrules: [{check: count() > 0, window: 1d, every: 1h, during: Mon-Fri}]")
        .fails_with("whole weeks");
    server.apply(&format!("{spec}  every: 2s").replace("$start", "$begin")).fails_with("$start and $end");
    let doubt = server.apply(&format!("{spec}  every: 2s").replace("from users", "from user")).ok().stderr;
    assert!(doubt.contains("did you mean `users`?"), "{doubt}");
    assert_eq!(server.apply(&format!("{spec}  every: 2s")).ok().stderr, "");
    // The period under way may still be the mistyped query's.
    eventually("its first period", || {
        server.results("orders", "known").pop().filter(|last| last["verdict"] == "pass")
    });

    server.post("users", &[], r#"{"id":1}"#);
    server.post("orders", &[], r#"{"id":10,"user":1} {"id":11,"user":2}"#);
    let failed = failure(&server, "orders", "known");
    assert_eq!((&failed["value"], &failed["samples"]), (&json!(1), &json!([{"id": 11, "user": 2}])));

    server.crash_and_restart();
    let before = server.results("orders", "known").len();
    let results = eventually("more periods", || {
        Some(server.results("orders", "known")).filter(|all| all.len() > before + 1)
    });
    let second = |result: &Value| {
        result["window_start"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
    };
    assert!(results.windows(2).all(|pair| second(&pair[1]) == second(&pair[0]) + 2), "{results:?}");
    let own = results.iter().skip_while(|result| result["verdict"] != "pass");
    assert_eq!(own.filter(|result| result["verdict"] != "pass").count(), 1);

    server.apply("stream: orders\nschema: {id: int, user: int}").ok();
    server.run(&["erase", "users", "--where", "id = 1", "--yes"]).ok();
    assert_eq!(failure(&server, "orders", "known")["samples"], Value::Null);
}

#[test]
fn a_query_waits_while_events_of_its_period_are_still_coming() {
    let sql = "select * from (select count(*) as n from a) where n <> (select count(*) from b)";
    let server = Server::with(&format!(
        "stream: b\n---\nstream: a\nrules: [{{name: same, query: '{sql}', every: 10s, grace: 2s}}]"
    ));
    let event = json!({"ts": jiff::Timestamp::now()}).to_string();
    let end = (jiff::Timestamp::now().as_second() / 10 + 1) * 10;
    // One stream is a second behind the other until well after the grace.
    while jiff::Timestamp::now().as_second() < end + 4 {
        server.post("a", &[], event.clone());
        std::thread::sleep(std::time::Duration::from_millis(700));
        server.post("b", &[], event.clone());
    }
    let results = eventually("the period", || {
        Some(server.results("a", "same")).filter(|all| all.iter().any(|result| result["rows"] != 0))
    });
    assert!(results.iter().all(|result| result["verdict"] == "pass"), "{results:?}");
}

#[test]
fn a_duplicate_in_a_long_window_fails_at_once_and_is_told_once() {
    let hook = Hook::new();
    let rule = "{name: unique, check: duplicate_count(id) = 0, window: 366d, by: shop}";
    let mut server = Server::with(&format!(
        "stream: s\nnotify: r\nrules: [{rule}]\n---\nreceiver: r\nwebhook: {}",
        hook.url
    ));
    server.post("s", &[], r#"{"id":1,"shop":"a"} {"id":2,"shop":"a"} {"id":1,"shop":"b"}"#);
    server.crash_and_restart();
    server.post("s", &[], r#"{"id":2,"shop":"a","again":true}"#);
    let alert = hook.wait_for(1).remove(0)["alerts"].clone();
    assert_eq!(
        (alert.as_array().unwrap().len(), &alert[0]["group"], &alert[0]["value"]),
        (1, &json!({"shop": "a"}), &json!(1))
    );
    assert_eq!(alert[0]["samples"][0]["again"], true);

    server.post("s", &[], r#"{"id":1,"shop":"b"}"#);
    assert_eq!(hook.wait_for(2)[1]["alerts"][0]["group"], json!({"shop": "b"}));
    let results = server.results("s", "unique");
    assert!(
        results.len() == 2
            && results.iter().all(|result| result["note"].as_str().unwrap().contains("still open"))
    );
}

#[test]
fn a_sliding_window_sees_a_pair_across_its_steps_and_then_forgets_it() {
    let server =
        Server::with("stream: s\nrules: [{name: r, check: duplicate_count(id) = 0, window: 6s, every: 1s}]");
    server
        .apply("stream: t\nrules: [{check: count() > 0, window: 5s, every: 2s}]")
        .fails_with("not a multiple");
    server.post("s", &[], r#"{"id":1}"#);
    eventually("a step with the first", || {
        server.results("s", "r").into_iter().find(|result| result["rows"] == 1)
    });
    server.post("s", &[], r#"{"id":1,"second":true}"#);
    assert_eq!(failure(&server, "s", "r")["samples"], json!([{"id": 1, "second": true}]));
    let results = eventually("both to leave", || {
        Some(server.results("s", "r")).filter(|all| all[all.len() - 1]["rows"] == 0)
    });
    assert_eq!(
        results.iter().map(|result| result["rows"].as_u64().unwrap()).sum::<u64>(),
        12,
        "each is in six windows"
    );
    assert_eq!(
        BTreeSet::from_iter(results.iter().map(|result| result["window_start"].to_string())).len(),
        results.len()
    );
}

#[test]
fn a_rule_keeps_to_its_hours_in_the_streams_zone() {
    // Every half hour from Friday 08:00 in Shanghai until Saturday, and none is good before 09:30 or after 11:00.
    let event =
        |n: i64| json!({"ts": 1_796_342_400 + 1800 * n, "ok": (3..6).contains(&n)}).to_string() + "\n";
    let rules = "time: {zone: Asia/Shanghai}\nrules:
      - {name: good, check: count_if(not ok) = 0, during: 'Mon-Fri 09:30-11:00'}
      - {name: busy, check: count() >= 2, during: 'Mon-Fri 09:30-11:00'}
      - {name: daily, check: count() = 3, during: 'Mon-Fri 09:30-11:00', window: 1d}";
    let folder = Folder::with(&[("e.json", &String::from_iter((0..60).map(event))), ("r.yaml", rules)]);
    let judged = |results: &[Value], rule: &str| {
        let own = results.iter().filter(|result| result["rule"] == rule && result["off_hours"].is_null());
        Vec::from_iter(
            own.map(|result| format!("{} {}", result["verdict"].as_str().unwrap(), result["rows"])),
        )
        .join(", ")
    };
    let results = folder.check(&["r.yaml", "e.json", "--window", "1h"]);
    assert_eq!(
        ["good", "busy", "daily"].map(|rule| judged(&results, rule)),
        ["pass 1, pass 2", "no_data 1, pass 2", "pass 3"]
    );
    assert_eq!(judged(&folder.check(&["r.yaml", "e.json"]), "good"), "pass 3");
}
