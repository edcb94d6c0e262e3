//! The way from an alert to its own failure, and from there to its rows.

use serde_json::{Value, json};

use crate::harness::*;

const SPEC: &str = "stream: s\nwindow: 1s\nnotify: r
rules:
  - {name: users, check: missing_percent(user) < 10%, by: os}
  - {name: once, check: duplicate_count(id) = 0, where: os = 'ios', notify: []}";

const IOS: &str = "group=%7B%22os%22:%22ios%22%7D";

#[test]
fn a_group_that_failed_once_keeps_its_failure_its_threshold_and_its_rows() {
    let hook = Hook::new();
    let server = Server::with(&format!("receiver: r\nwebhook: {}\n---\n{SPEC}", hook.url));
    let send = |events: Value| {
        server.post("s", &[], events.to_string());
        server.settled_results("s", "users");
    };
    send(json!([
        {"n": 0, "os": "web"},
        {"n": 1, "os": "ios", "id": 1},
        {"n": 2, "os": "ios", "id": 1, "user": 1},
        {"n": 3, "os": "ios", "id": 2, "user": 1},
    ]));
    for n in 4..7 {
        send(json!([{"n": n, "os": "web"}, {"n": n, "os": "ios", "id": n, "user": 1}]));
    }
    server.apply(&SPEC.replace("10%", "90%")).ok();
    server.settled_results("s", "users");
    send(json!([{"n": 7, "os": "ios"}]));

    // In a day, one point stands for many windows.
    let history = server.view(&format!("streams/s/rules/history?rule=users&since=1d&{IOS}"));
    assert_eq!(history["lines"][0]["group"], json!({"os": "ios"}));
    let values = history["lines"][0]["values"].as_array().unwrap();
    let threshold_at = |is_it: fn(f64) -> bool| {
        &history["thresholds"][values.iter().position(|value| value.as_f64().is_some_and(is_it)).unwrap()]
    };
    assert_eq!(threshold_at(|value| value.round() == 33.0), &json!([10.0]));
    assert_eq!(threshold_at(|value| value == 100.0), &json!([90.0]));
    assert_eq!(column(&history["failures"], "rows"), [1, 3]);

    let link = hook.wait_for(1)[0]["link"].as_str().unwrap().to_owned();
    let window = link.split('&').find(|part| part.starts_with("window=")).unwrap();
    let failure = server.view(&format!("streams/s/rules/failure?rule=users&{window}&{IOS}"));
    assert_eq!((&failure["check"], &failure["rows"]), (&json!("missing_percent(user) < 10%"), &json!(3)));
    let rows = |sql: &str| numbers(server.query(sql).as_array().unwrap(), "n");
    assert_eq!(rows(failure["sql"].as_str().unwrap()), [1]);
    assert_eq!(rows(&format!("select n from s where {}", failure["where"].as_str().unwrap())), [1, 7]);

    server.apply("stream: s").ok();
    let removed = server.view(&format!("streams/s/rules/failure?rule=once&{window}"));
    assert_eq!(rows(removed["sql"].as_str().unwrap()), [1, 2]);
    server
        .ask("GET /v1/streams/s/rules/failure?rule=users&window=2020-01-01T00:00:00Z", &[], "")
        .is(404, "no such failure");
}

#[test]
fn a_failures_query_has_the_rows_that_its_rule_blames_even_in_quarantine() {
    let checks: [(&str, &[u64]); 7] = [
        ("count_if(ms / 400 > 1) = 0", &[1]),
        ("count_if(ms / b > 100) = 0", &[1]),
        ("max(cast(s as double)) < 100", &[2]),
        ("invalid_count(s > 0) = 0", &[1]),
        ("count_if(b like 'sl%') = 0", &[2]),
        ("count_if(ms = 1) + count_if(ms = 500) < 1", &[0, 1]),
        ("unknown_field_count() = 0", &[3]),
    ];
    let held = json!({"check": "invalid_count(n <> 1) = 0", "quarantine": true});
    let rules = Vec::from_iter(checks.iter().map(|(check, _)| json!(check)).chain([held]));
    let schema = json!({"n": "int", "ms": "int", "b": "int", "s": "string"});
    let server =
        Server::with(&json!({"stream": "s", "window": "1s", "schema": schema, "rules": rules}).to_string());
    let events = r#"{"n":0,"ms":1,"b":0,"s":"1"} {"n":1,"ms":500,"b":1,"s":"oops"} {"n":2,"b":"slow","s":"200"} {"n":3,"new":1}"#;
    server.post("s", &[], events);
    for (check, expected) in checks {
        let results = server.settled_results("s", check);
        let failed = results.iter().find(|result| result["verdict"] == "fail").expect(check);
        let asked = [("rule", check), ("window", failed["window_start"].as_str().unwrap())];
        let url = reqwest::Url::parse_with_params("http://localhost", asked).unwrap();
        let failure = server.view(&format!("streams/s/rules/failure?{}", url.query().unwrap()));
        let rows = server.query(failure["sql"].as_str().unwrap());
        assert_eq!(numbers(rows.as_array().unwrap(), "n"), expected, "{}", failure["sql"]);
        let filter = failure["where"].as_str().unwrap();
        let watched = server.json(&["tail", "s", "--where", filter, "--since", "10m", "--limit", "1"]);
        assert_eq!(watched["n"], expected[0], "{filter}");
    }
}
