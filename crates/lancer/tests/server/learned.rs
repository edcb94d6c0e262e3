//! The learned checks, on a stream whose events bring their own times, so that hours pass in a moment.

use serde_json::{Value, json};

use crate::harness::*;

/// Two hundred events for each of some minutes, after `change` has had them.
fn minutes(range: std::ops::Range<i64>, change: impl Fn(&mut Value)) -> String {
    let mut random = fastrand::Rng::with_seed(range.start as u64);
    let event = |n: i64| {
        let mut event = json!({
            "ts": 1_700_000_040_000 + 300 * n,
            "platform": (["ios", "web", "tv"][random.usize(..3)]),
            "user": {"id": (random.u8(..100) > 0).then(|| random.u32(1000..9000))},
            "price": 5.0 + 20.0 * random.f64(),
            "level": if random.u8(..50) == 0 { "ERROR" } else { "INFO" },
            "message": format!("request {n} took {} ms", random.u8(..)),
        });
        change(&mut event);
        if event.is_null() { String::new() } else { event.to_string() + "\n" }
    };
    (200 * range.start..200 * range.end).map(event).collect()
}

fn lose_users(event: &mut Value) {
    if event["platform"] == "ios" {
        event["user"]["id"] = Value::Null;
    }
}

#[test]
fn a_change_that_no_rule_covers_is_one_alert_which_explains_it_and_can_be_called_expected() {
    let hook = Hook::new();
    let spec =
        "stream: s\nclock: event\ngrace: 0s\nnotify: r\nrules: [{name: lancer.delay, check: count() >= 0}]";
    let mut server = Server::with(&format!("{spec}\n---\nreceiver: r\nwebhook: {}", hook.url));
    server.run(&["expected", "s"]).fails_with("no open incident");
    server.send("s", minutes(0..70, |_| {}));
    patiently("its history", || {
        server.results("s", "lancer.learned").into_iter().find(|result| result["verdict"] == "pass")
    });
    server.crash_and_restart();
    server.send("s", minutes(70..76, lose_users));

    let message = hook.wait_for(1).remove(0);
    let (text, change) =
        (message["text"].as_str().unwrap(), message["alerts"][0]["group"]["change"].as_str().unwrap());
    for part in
        ["user.id", "null", "of the failing rows have platform ios", &format!("lancer expected s '{change}'")]
    {
        assert!(text.contains(part), "{text}");
    }
    let alerts = server.json(&["alerts"]);
    assert_eq!(alerts.as_array().unwrap().len(), 1, "{alerts}");
    let path = format!(
        "/v1/streams/s/rules/failure?rule=lancer.learned&window={}",
        alerts[0]["since"].as_str().unwrap()
    );
    let failure: Value = serde_json::from_str(&server.get(&path).1).unwrap();
    let blamed = server.query(&format!("select count(*) as n from ({})", failure["sql"].as_str().unwrap()));
    assert!(blamed[0]["n"].as_u64().unwrap() > 40, "{blamed}");

    server.run(&["expected", "s"]).ok();
    server.send("s", minutes(76..90, lose_users));
    assert_eq!(hook.wait_for(2)[1]["status"], "resolved");
    let results = eventually("the last windows", || {
        Some(server.results("s", "lancer.learned")).filter(|all| all.len() >= 89)
    });
    assert!(results[77..].iter().all(|result| result["verdict"] == "pass"), "{results:?}");
    assert!(
        results[88]["expected"]["low"].as_f64().unwrap() < 200.0
            && results[88]["expected"]["actual"] == 200.0
    );
}

#[test]
fn each_kind_of_change_is_found_in_a_file_within_three_windows() {
    type Change = fn(&mut Value);
    let changes: [(&str, Change); 6] = [
        ("rows", |event| {
            *event = if event["ts"].as_i64().unwrap() % 600 == 0 { event.take() } else { Value::Null }
        }),
        ("null", lose_users),
        ("watch", |event| {
            event["platform"] = event["platform"].as_str().unwrap().replace("tv", "watch").into()
        }),
        ("price", |event| event["price"] = (100.0 * event["price"].as_f64().unwrap()).into()),
        ("error", |event| {
            event["level"] = if event["platform"] == "tv" { "ERROR".into() } else { event["level"].take() }
        }),
        ("disk", |event| {
            if event["level"] == "ERROR" {
                event["message"] = "the disk is full".into();
            }
        }),
    ];
    for (word, change) in changes {
        let folder = Folder::with(&[("e.json", &(minutes(0..70, |_| {}) + &minutes(70..75, change)))]);
        let results = folder.check(&["--rule", "unusual_count() = 0", "--window", "1m", "e.json"]);
        let first = results.iter().position(|result| result["verdict"] == "fail");
        assert!(first.is_some_and(|first| (70..73).contains(&first)), "{word}: {first:?}");
        let note = results[first.unwrap()]["note"].as_str().unwrap();
        assert!(note.contains(word) && results.len() == 75, "{word}: {note}");
    }
}
