//! Partials and memos as they are stored. These fixtures are never regenerated.

use super::*;

/// The events that each state was computed from.
const EVENTS: [&str; 4] = [
    r#"{"n":1,"x":0.5,"s":"a"}"#,
    r#"{"n":2,"x":1.5,"s":"b"}"#,
    r#"{"n":3,"x":2.5,"s":"a"}"#,
    r#"{"n":6,"x":0.5,"s":"c"}"#,
];

const PARTIALS: &str = r#"{"windows":{},"rest":{"groups":{"[]":{"rows":4,"late":0,"states":[{"used":4,"value":STATE}]}},
    "other":null,"malformed":0,"error":null,"is_incomplete":false},"newest_ms":null,"dark_until_ms":null,"sample":[0,0]}"#;
const MEMO: &str = r#"{"1":{"[]":{"recalls":[RECALL],"is_incident":false}}}"#;
const MEMO_2: &str = r#"{"2":{"[]":{"recalls":[RECALL]}}}"#;

/// A metric, its state, its value, and its value once the same events have come again.
const STATES: [(&str, &str, f64, f64); 9] = [
    // Version 2 has decimals.
    ("sum(cast(x as decimal(9,2)))", r#"{"number":{"decimal":[125,2]}}"#, 1.25, 6.25),
    ("count()", r#""empty""#, 4.0, 8.0),
    ("sum(n)", r#"{"number":{"int":12}}"#, 12.0, 24.0),
    ("max(x)", r#"{"number":{"float":4612811918334230528}}"#, 2.5, 2.5),
    ("stddev(n)", r#"{"moments":[4613937818241073152,4624070917402656768]}"#, 2.16, 2.0),
    ("median(n)", r#"{"spread":{"few":[[1.0,1],[2.0,1],[3.0,1],[6.0,1]]}}"#, 2.5, 2.5),
    ("median(n)", r#"{"spread":{"many":[[[1.0,1],[2.0,1],[3.0,1],[6.0,1]],[1.0,6.0]]}}"#, 2.5, 2.5),
    (
        "distinct_count(n)",
        r#"{"exact":"rrAjcxEXHFJcNYVuQK55Xj/jQ/WWWYXo6Kkp/tH9PBX2p7E1ZH9CLpAzh2YjxP1eTdgi6/0Sn9eqY2sfOsc0Wg=="}"#,
        4.0,
        4.0,
    ),
    (
        "approx_distinct(s)",
        r#"{"approximate":{"few":"H06WHrYyxuY0aPFacK9vqT+E2EQcC1pX1H/JGuMSIksb+LlGmiFAjIXedH/RvdgS"}}"#,
        3.0,
        3.0,
    ),
];

/// A metric, what it remembers of the window before, and its value. `anomaly_score` needs more windows, and is tested with its history.
const RECALLS: [(&str, &str, f64); 3] = [
    ("change_percent(count(), 'previous')", r#"{"value":{"int":2}}"#, 100.0),
    (
        "drift(n, 'previous')",
        r#"{"distribution":{"used":4,"value":{"spread":{"few":[[1.0,1],[2.0,1],[3.0,1],[6.0,1]]}}}}"#,
        0.0,
    ),
    (
        "drift(s, 'previous')",
        r#"{"distribution":{"used":4,"value":{"categories":{"counts":{"6294355645245719615":1,"10106114510314666011":1,"16629034431890738719":2},"is_folded":false}}}}"#,
        0.0,
    ),
];

#[track_caller]
fn is_about(results: &[RuleResult], expected: f64) {
    let is_near = |value: f64| (value - expected).abs() <= expected / 100.0;
    assert!(value_of(&results[0]).is_some_and(is_near), "expected {expected}: {results:?}");
}

#[test]
fn a_partial_of_version_1_has_its_value_and_merges_with_a_new_one() {
    for (metric, state, once, twice) in STATES {
        let rule = rule(json!(format!("{metric} > 0")));
        let mut stored: Partials = serde_json::from_str(&PARTIALS.replace("STATE", state)).unwrap();
        is_about(&judge(&rule, &stored.rest), once);
        stored.merge(partials_at(START_MS, &rule, &Cut::Whole, &EVENTS), &rule);
        is_about(&judge(&rule, &stored.rest), twice);
    }
}

#[test]
fn a_sketch_of_version_1_knows_its_values_when_they_come_again() {
    let rule = rule(json!("approx_distinct(n) > 0"));
    // Sketches of the numbers from 0 up. The first is sparse, and the second has all its registers.
    for (values, sketch) in [
        (1100, include_str!("../../../lancer/tests/stored/1/sketches/1100.json")),
        (5000, include_str!("../../../lancer/tests/stored/1/sketches/5000.json")),
    ] {
        let mut stored: Partials = serde_json::from_str(&PARTIALS.replace("STATE", sketch)).unwrap();
        is_about(&judge(&rule, &stored.rest), values.into());
        let events: Vec<_> = (0..2 * values).map(|n| json!({"n": n}).to_string()).collect();
        stored.merge(partials_at(START_MS, &rule, &Cut::Whole, &events), &rule);
        assert_eq!(judge(&rule, &stored.rest)[0].value, judge(&rule, &partial(&rule, &events))[0].value);
    }
}

#[test]
fn a_memo_of_each_version_is_compared_with_a_new_window() {
    let moment =
        Moment { span: START_MS..START_MS + 10_000, windows: Some(windows("10s")), zone: Zone::default() };
    for (metric, recall, expected) in RECALLS {
        let rule = rule(json!(format!("{metric} > 0")));
        for stored in [MEMO, MEMO_2].map(|memo| memo.replace("RECALL", recall)) {
            let past = Past::from([(START_MS - 10_000, Memo::decode(&stored).unwrap())]);
            let judged = Judge::default().judge(&rule, &moment, &partial(&rule, &EVENTS), &past, None);
            is_about(&judged.results, expected);
        }
        assert!(Memo::decode(&MEMO_2.replace("RECALL", recall).replacen("\"2\"", "\"3\"", 1)).is_none());
    }
}
