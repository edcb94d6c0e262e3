//! Rules over time: event-time windows, earlier windows, recordings and backtests.

use serde_json::{Value, json};

use crate::harness::*;

const START_S: u64 = 1_733_011_200;

#[test]
fn check_with_a_window_agrees_with_the_live_engine_on_event_time() {
    let rules = "
stream: s
partitions: 5
window: 1m
clock: event
grace: 1h
rules:
  - {name: a, check: missing_percent(user) < 12%, by: os}
  - {name: b, check: duplicate_count(user) < 100, where: ms > 10}
  - {name: c, check: 'percentile(ms, 0.9) + approx_distinct(ms) + sum(ms) > 0'}
  - {name: d, check: \"change_percent(count(), 'previous') > -5\"}
  - {name: e, check: \"drift(os, '2m') < 0.01\", window: 2m}
";
    for seed in 0..2 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut event = |second: u64| {
            let (os, user) =
                (["ios", "tv", "web"][random.usize(..3)], (random.u8(..10) > 0).then(|| random.u32(..900)));
            json!({"ts": START_S + second, "os": os, "user": user, "ms": random.u32(..5000)}).to_string()
                + "\n"
        };
        // The fourth minute is empty, and the first event is the earliest, as windows start with it.
        let mut events: Vec<_> =
            (0..4000).map(|n| n * 7 % 360).filter(|second| second / 60 != 3).map(&mut event).collect();
        let (folder, last) =
            (Folder::with(&[("rules.yaml", rules), ("events.ndjson", &events.concat())]), event(3600 + 360));
        let mut server = Server::with(rules);
        // Four requests leave one of the five partitions without a record.
        for round in 0..3 {
            let batch = events
                .drain(..if round == 2 { events.len() } else { random.usize(1..1500) })
                .collect::<String>();
            assert_eq!(server.post("s", &[], batch).0, 200);
            if random.bool() {
                server.crash_and_restart();
            }
        }
        server.post("s", &[], last);

        let essence = |result: &Value| {
            ["window_start", "group", "value", "verdict", "rows", "skipped", "late"]
                .map(|key| result[key].clone())
        };
        let offline = folder.check(&["rules.yaml", "events.ndjson", "--window", "1m"]);
        for rule in ["a", "b", "c", "d", "e"] {
            let expected: Vec<_> =
                offline.iter().filter(|result| result["rule"] == rule).map(essence).collect();
            let live = eventually("the last window", || {
                Some(server.results("s", rule)).filter(|results| results.len() >= expected.len())
            });
            assert!(expected.len() >= 3);
            assert_eq!(
                live[..expected.len()].iter().map(essence).collect::<Vec<_>>(),
                expected,
                "rule {rule}, seed {seed}"
            );
        }
    }
}

#[test]
fn a_live_rule_remembers_earlier_windows_across_a_crash() {
    let mut server = Server::with(
        "stream: s\nclock: event\ngrace: 0s\nwindow: 1h\nrules: [{name: fall, check: \"change_percent(count(), '1d') > -20\"}]",
    );
    let hour = |hour: u64, events: usize| json!({"ts": START_S + hour * 3600}).to_string().repeat(events);
    server.post("s", &[], hour(0, 10) + &hour(1, 1));
    eventually("the first day", || server.results("s", "fall").pop());
    server.crash_and_restart();
    server.post("s", &[], hour(24, 7) + &hour(25, 1));
    let result = eventually("the second day", || server.results("s", "fall").get(24).cloned());
    assert_eq!((&result["value"], &result["verdict"]), (&json!(-30.0), &json!("fail")));
    let days = server.json(&["results", "s", "--rule", "fall", "--daily"]);
    assert_eq!(
        (&days[0]["day"], &days[0]["rows"], &days[1]["verdicts"]),
        (&json!("2024-12-01"), &json!(11), &json!({"fail": 1}))
    );
}

#[test]
fn a_recorded_check_has_history_and_alerts() {
    let hook = Hook::new();
    let server = Server::with(&format!("receiver: pager\nwebhook: {}", hook.url));
    let folder = Folder::with(&[(
        "rules.yaml",
        "notify: pager\nrules: [{name: size, check: \"change_percent(count(), 'previous') > -50\"}]",
    )]);
    let record = |rows: u64| {
        folder.write("day.ndjson", numbered(0..rows));
        server
            .run(&["check", &folder.path("rules.yaml"), &folder.path("day.ndjson"), "--record", "nightly"])
            .code
    };
    assert_eq!([10, 2].map(record), [0, 1]);
    assert!(hook.wait_for(1)[0]["text"].as_str().unwrap().contains("the value is -80.0"));
    assert_eq!((&server.json(&["alerts"])[0]["stream"], record(3)), (&json!("nightly"), 0));
    assert_eq!(hook.wait_for(2)[1]["status"], "resolved");
    assert_eq!(
        server.results("nightly", "size").iter().map(|result| &result["verdict"]).collect::<Vec<_>>(),
        ["no_data", "fail", "pass"]
    );
    folder
        .run(&["check", "rules.yaml", "day.ndjson", "--record", "nightly"])
        .fails_with("cannot reach Lancer");
}

#[test]
fn a_backtest_reads_the_buffer_and_then_the_warehouse_and_changes_nothing() {
    let server = Server::with("stream: s\nwindow: 1s\nbuilt_in_checks: false");
    let folder = Folder::with(&[
        ("rules.yaml", "rules: [{name: small, check: max(n) < 90}, malformed_count() = 0]"),
        ("typo.yaml", "stream: s\nrules: [max(pad = 'a') < 1]"),
    ]);
    server.post("s", &[], numbered(0..100) + "broken");
    let failures = || {
        let results = server.json(&["backtest", &folder.path("rules.yaml"), "--stream", "s"]);
        let failures = results.as_array().unwrap().iter().filter(|result| result["verdict"] == "fail");
        json!(
            failures
                .map(|result| json!([
                    result["value"],
                    result["rows"],
                    result["samples"].as_array().map(Vec::len)
                ]))
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(failures(), json!([[99, 100, 10], [1, 100, null]]));
    server
        .run(&["backtest", &folder.path("typo.yaml")])
        .fails_with("typo.yaml:2:13: `pad = 'a'` is not a number");

    server.apply("stream: s\nwindow: 1s\nbuilt_in_checks: false\nbuffer: {retention: 0s}").ok();
    server.flush();
    eventually("the buffer to be freed", || (failures() == json!([[99, 100, 10]])).then_some(()));
    assert_eq!((server.json(&["results", "s"]), server.json(&["alerts"])), (json!([]), json!([])));
}

#[test]
fn events_that_waited_for_the_server_are_not_late() {
    let mut server = Server::with(
        "stream: s\nwindow: 1s\nclock: event\ngrace: 5s\nrules: [{name: r, check: late_count() = 0}]",
    );
    let now_ms = || jiff::Timestamp::now().as_millisecond();
    let first_ms = now_ms();
    server.post("s", &[], json!({"ts": first_ms}).to_string());
    server.signal(rustix::process::Signal::KILL);
    eventually("the grace to pass", || (now_ms() > first_ms + 12_000).then_some(()));
    server.start(&[]);
    server.post(
        "s",
        &[],
        (4..12).map(|second| json!({"ts": first_ms + second * 1000}).to_string()).collect::<String>(),
    );
    let sum =
        |key: &str| server.results("s", "r").iter().filter_map(|result| result[key].as_u64()).sum::<u64>();
    eventually("every event to be judged", || (sum("rows") + sum("late") == 9).then_some(()));
    assert_eq!(sum("late"), 0);
}

#[test]
fn a_recorded_failure_is_heard_of_and_ends_with_its_group_or_its_threshold() {
    let hook = Hook::new();
    let server =
        Server::with(&format!("receiver: pager\nwebhook: {}\n---\nstream: job\nnotify: pager", hook.url));
    let hours = |values: [u8; 3]| {
        (0..3)
            .map(|hour| {
                json!({"ts": START_S + 3600 * hour as u64, "n": values[hour], "os": values[hour]}).to_string()
            })
            .collect::<String>()
    };
    let folder = Folder::with(&[
        ("bad.json", &hours([0, 9, 0])),
        ("good.json", &hours([0; 3])),
        ("empty.json", ""),
        ("by.yaml", "rules: [{check: sum(n) = 0, by: os}]"),
    ]);
    let record = |arguments: &[&str]| {
        Outcome::of(server.client(&["check", "--record", "job"]).args(arguments).current_dir(&folder.0), b"");
        server.json(&["alerts"]).as_array().unwrap().len()
    };
    assert_eq!(record(&["--rule", "min(n) = 0", "--window", "1h", "bad.json"]), 0);
    assert_eq!(hook.wait_for(2).len(), 2);
    assert_eq!(["max(n) < 5", "max(n) < 10"].map(|rule| record(&["--rule", rule, "bad.json"])), [1, 0]);
    assert_eq!(["bad.json", "good.json", "empty.json"].map(|input| record(&["by.yaml", input])), [1, 0, 1]);
}

#[test]
fn what_can_have_no_effect_is_pointed_out() {
    let server = Server::new();
    let rules = "stream: s\nrules:\n- late_count() = 0\n- {name: r, check: count() > 10, warn: '> 5', by: platform}\n- {check: \"change_percent(count(), '1h') > 0\", window: 1d}";
    let warnings = server.apply(rules).ok().stderr;
    assert!(
        ["nothing is ever late", "can never warn", "not a whole number of windows"]
            .iter()
            .all(|doubt| warnings.contains(doubt)),
        "{warnings}"
    );
    server.apply("stream: s\nrules: [{check: count() > 0, for: 5m}]").fails_with("a number of windows");
    server
        .run(&["silence", "s", "--group", "platfrom=ios", "--for", "1h"])
        .fails_with("did you mean `platform`");
    server.run(&["silence", "s", "--rule", "r", "--for", "0"]).fails_with("no silence");
}
