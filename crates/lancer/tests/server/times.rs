//! Which field, or which pair of fields, gives an event its time.

use serde_json::{Value, json};

use crate::harness::*;

/// Each row's own time, as `lancer transform` shows it. `set` must see the same.
fn times(name: &str, text: &str, spec: &str) -> Vec<Value> {
    let files = Folder::with(&[
        ("s.yaml", &format!("stream: s\ntransform: {{set: {{seen: _time}}}}\n{spec}")),
        (name, text),
    ]);
    let printed = files.run(&["transform", "s.yaml", name]).ok().stdout;
    let rows = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.inspect(|row| assert!(row["_time"].is_null() || row["seen"] == row["_time"], "{row}"))
        .map(|row| row["_time"].clone())
        .collect()
}

#[test]
fn the_usual_keys_are_known_and_a_duration_is_passed_over() {
    let events = [
        r#"{"@t": "2026-12-30T08:00:00.5Z"}"#,
        r#"{"t": {"$date": "2026-12-30T08:00:00.500+00:00"}}"#,
        r#"{"instant": {"epochSecond": 1798617600, "nanoOfSecond": 500000000}}"#,
        r#"{"timeMillis": 1798617600500}"#,
        r#"{"__REALTIME_TIMESTAMP": "1798617600500000"}"#,
        r#"{"asctime": "2026-12-30 08:00:00,500"}"#,
        r#"{"time_local": "30/Dec/2026:08:00:00.5 +0000"}"#,
        r#"{"date": "2026-12-30T08:00:00.5Z", "time": 0.042}"#,
        r#"{"date": "2026-12-30T08:00:00.5Z", "time": 20100312}"#,
        r#"{"time": "09:00:00.5+01:00", "date": "2026-12-30"}"#,
    ];
    // Many alike are read side by side, and a lone one by itself.
    for (event, count) in events.into_iter().flat_map(|event| [(event, 1), (event, 200)]) {
        assert_eq!(
            times("a.ndjson", &format!("{event}\n").repeat(count), ""),
            vec![json!("2026-12-30T08:00:00.500Z"); count],
            "{event}"
        );
    }
    for mixed in [
        [events[1], r#"{"t": "2026-12-30T08:00:00.5Z"}"#].join("\n"),
        format!("{}\n{{\"t\": 1798617600.5}}", [events[1]; 200].join("\n")),
    ] {
        assert!(
            times("a.ndjson", &mixed, "").iter().all(|time| time == "2026-12-30T08:00:00.500Z"),
            "{mixed}"
        );
    }
    assert_eq!(times("a.ndjson", "{\"time\": 17}\n{\"ts\": 12.5}", ""), [Value::Null, Value::Null]);
    assert_eq!(times("a.ndjson", "{\"time\": 17}", "time: {field: time}"), ["1970-01-01T00:00:17Z"]);
}

#[test]
fn a_date_and_a_time_of_day_are_joined_in_the_streams_zone() {
    let sheet = "Date,Time,Door\n2026-03-29,08:15:00,north\n2026-12-30,1:40 PM,south\n2026-12-30,08:00:00 CST,west\n2026-12-30,25:00,east\n";
    assert_eq!(
        times("a.csv", sheet, "time: {zone: Europe/Paris}"),
        [json!("2026-03-29T06:15:00Z"), json!("2026-12-30T12:40:00Z"), Value::Null, Value::Null]
    );
}
