//! Rules with `quarantine`.

use serde_json::{Value, json};

use crate::harness::*;

const SINKS: &str = "stream: s\npartitions: 2\nschema: {price: float}\nsinks: {warehouse: {type: files}, copy: {type: files}}\n";
const RULES: &str = "rules:
  - {name: priced, check: invalid_count(price > 0) = 0, quarantine: true}
  - {name: known, check: percent_if(os = 'ios') > 99%, where: n % 2 = 0, quarantine: true}";

/// Of every ten: 1 and 2 have a bad price, 3 has none, 4 has no `os`, 5 has neither, and 6 has a price of the wrong type.
fn events(numbers: std::ops::Range<u64>) -> String {
    let event = |n: u64| {
        let price = [json!(1), json!(-1), json!(0), Value::Null, json!(1), Value::Null, json!("free")];
        let os = (![2, 4, 5].contains(&(n % 10))).then_some("ios");
        json!({"n": n, "price": price.get(n as usize % 10).unwrap_or(&price[0]), "os": os}).to_string() + "\n"
    };
    numbers.map(event).collect()
}

/// The numbers in a table, in order.
fn found(server: &Server, table: &str) -> Vec<u64> {
    numbers(server.query(&format!("select n from {table} order by n")).as_array().unwrap(), "n")
}

fn ending_in(digits: &[u64], end: u64) -> Vec<u64> {
    (0..end).filter(|n| digits.contains(&(n % 10))).collect()
}

/// Each sink's delivered, quarantined, released and discarded events, once the audit has verified them.
fn books(server: &Server) -> [u64; 4] {
    let audit = server.json(&["audit", "s", "--verify"]);
    let [warehouse, copy] = ["warehouse", "copy"].map(|sink| {
        ["delivered", "quarantined", "released", "quarantine_discarded"]
            .map(|count| audit["sinks"][sink][count].as_u64().unwrap_or(0))
    });
    assert_eq!(warehouse, copy);
    warehouse
}

#[test]
fn each_event_is_delivered_or_quarantined_and_can_then_be_released_or_discarded() {
    let server = Server::with(&format!("{SINKS}{RULES}"));
    server.send("s", events(0..100));
    for _ in ["in the buffer", "committed"] {
        assert_eq!(found(&server, "s"), ending_in(&[0, 3, 5, 7, 8, 9], 100));
        assert_eq!(found(&server, "quarantine.s where _rule = 'priced'"), ending_in(&[1, 2, 6], 100));
        assert_eq!(found(&server, "quarantine.s where _rule = 'known'"), ending_in(&[4], 100));
        server.flush();
    }
    assert_eq!(books(&server), [60, 40, 0, 0]);
    assert_eq!(server.json(&["quarantine", "list", "s", "--rule", "known", "-n", "1"])[0]["_rule"], "known");
    assert_eq!(server.json(&["dead-letters", "list", "s"]), json!([]));

    server.run(&["quarantine", "release", "s", "--rule", "knwon"]).fails_with("did you mean `known`?");
    server.send("s", events(100..110));
    for events in [11, 0] {
        let released = server.json(&["quarantine", "release", "s", "--rule", "known"]);
        assert_eq!(
            released,
            json!([{"sink": "copy", "events": events}, {"sink": "warehouse", "events": events}])
        );
    }
    assert_eq!(numbers(&server.warehouse("s"), "n"), ending_in(&[0, 3, 4, 5, 7, 8, 9], 110));
    assert_eq!(books(&server), [77, 33, 11, 0]);

    server.run(&["erase", "s", "--where", "n = 1", "--yes"]).ok();
    assert_eq!(found(&server, "quarantine.s")[0], 2);
    assert_eq!(server.json(&["quarantine", "discard", "s"])[0]["events"], 32);
    assert_eq!((found(&server, "quarantine.s"), books(&server)), (vec![], [78, 32, 11, 32]));
}

#[test]
fn an_event_meets_the_rules_that_applied_when_it_came_however_late_a_sink_is() {
    let server = Server::with(SINKS);
    server.run(&["pause", "s", "copy"]).ok();
    for (part, rules) in [(0, ""), (1, RULES), (2, "")] {
        server.apply(&format!("{SINKS}{rules}")).ok();
        server.post("s", &[], events(10 * part..10 * part + 10));
    }
    assert_eq!(found(&server, "quarantine.s"), [11, 12, 14, 16]);
    server.run(&["resume", "s"]).ok();
    server.flush();
    assert_eq!(books(&server), [26, 4, 0, 0]);

    server.run(&["pause", "s", "copy"]).ok();
    assert!(server.run(&["quarantine", "release", "s"]).ok().stderr.contains("sink copy: it is paused"));
    server.run(&["resume", "s"]).ok();
    server.run(&["quarantine", "release", "s"]).ok();
    assert_eq!(books(&server), [30, 0, 4, 0]);
}

#[test]
fn a_sink_that_is_added_later_repeats_each_release_and_discard() {
    let server = Server::with(&format!("{}{RULES}", SINKS.replace(", copy: {type: files}", "")));
    server.post("s", &[], events(0..10));
    server.run(&["quarantine", "release", "s", "--rule", "known"]).ok();
    server.run(&["quarantine", "discard", "s"]).ok();
    server.post("s", &[], events(10..20));
    server.apply(&format!("{SINKS}{RULES}")).ok();
    server.flush();
    assert_eq!((found(&server, "quarantine.s"), books(&server)), (vec![11, 12, 14, 16], [13, 7, 1, 3]));

    let warning = server.apply(&SINKS.replace(", copy: {type: files}", "")).ok().stderr;
    assert!(warning.contains("sink copy of stream s has 4 events in quarantine"), "{warning}");
}

#[test]
fn a_crash_in_a_commit_or_a_release_loses_and_repeats_nothing() {
    for step in ["channel.prepared", "channel.recorded"] {
        let mut server = Server::with(&format!("{SINKS}{RULES}"));
        for command in [&["flush"][..], &["quarantine", "release", "s"]] {
            server.run(&["pause", "s"]).ok();
            if command == ["flush"] {
                server.post("s", &[], events(0..100));
            } else {
                server.run(command).ok();
            }
            server.signal(rustix::process::Signal::KILL);
            server.start(&["--failpoint", &format!("{step}@1")]);
            server.run(&["resume", "s"]);
            server.run(command);
            server.wait();
            server.start(&[]);
            server.run(command).ok();
        }
        assert_eq!(books(&server), [100, 0, 40, 0], "{step}");
        server.has_numbers_below(100);
    }
}

#[test]
fn only_a_rule_of_single_rows_can_quarantine_and_a_row_that_it_cannot_judge_is_held() {
    let server = Server::new();
    for check in [
        "count() > 0",
        "avg(n) < 5",
        "count_if(n > 1) > 0",
        "duplicate_count(n) = 0",
        "max(n) > 1",
        "min(n) between 0 and 9",
    ] {
        server
            .apply(&format!("stream: s\nrules: [{{check: {check}, quarantine: true}}]"))
            .fails_with("each row passes or fails");
    }
    server.apply("stream: s\nschema: {x: string}\nrules: [{check: max(x) <= 5, quarantine: true}]").ok();
    server.post("s", &[], r#"{"n":0,"x":"5"} {"n":1,"x":"6"} {"n":2,"x":"n/a"} {"n":3} {"n":4,"x":"1.5"}"#);
    assert_eq!([found(&server, "s"), found(&server, "quarantine.s")], [vec![0, 3, 4], vec![1, 2]]);
    server.apply("stream: t\nschema: {x: int}\nrules: [{check: max(x) <= 5, quarantine: true}]").ok();
    server.post("t", &[], r#"{"n":0,"x":5} {"n":1,"x":99.5} {"n":2,"x":"many"}"#);
    assert_eq!([found(&server, "t"), found(&server, "quarantine.t")], [vec![0], vec![1, 2]]);
}
