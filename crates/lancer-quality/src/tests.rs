//! The checkpoints that released versions have stored. `lancer-rules` has the partials and the memos.

use lancer_rules::Partials;
use serde_json::Value;

use super::*;

const WORKER: &str = include_str!("../../lancer/tests/stored/1/checkpoints/worker.json");
const REDUCER: &str = include_str!("../../lancer/tests/stored/1/checkpoints/reducer.json");

/// Whether `now` has all that `then` had. The hashes of an exact count are in no order.
fn keeps(now: &Value, then: &Value) -> bool {
    match then {
        Value::Object(fields) => fields.iter().all(|(key, then)| match key.as_str() {
            "exact" => now["exact"].as_str().map(str::len) == then.as_str().map(str::len),
            key => keeps(&now[key], then),
        }),
        Value::Array(items) => items.iter().enumerate().all(|(at, then)| keeps(&now[at], then)),
        _ => now == then,
    }
}

fn check<T: Serialize + DeserializeOwned + Default>(stored: &str) {
    let again = encode(&decode::<T>(stored.as_bytes()).unwrap()).unwrap();
    let now: Value = serde_json::from_slice(&again).unwrap();
    assert!(keeps(&now["2"], &serde_json::from_str::<Value>(stored).unwrap()["1"]), "{now}");

    let newer = stored.replacen("\"1\"", "\"3\"", 1);
    let refusal = decode::<T>(newer.as_bytes()).err().unwrap().to_string();
    assert!(refusal.ends_with("it has format version 3, and this Lancer reads 2: upgrade it"), "{refusal}");
}

#[test]
fn checkpoints_of_version_1_open_whole_and_newer_ones_are_refused() {
    check::<windows::State<Partials>>(WORKER);
    check::<reducer::State>(REDUCER);
}

#[test]
fn a_checkpoint_of_version_2_keeps_what_its_rules_have_learned() {
    let stored = include_str!("../../lancer/tests/stored/2/reducer.json");
    let again = encode(&decode::<reducer::State>(stored.as_bytes()).unwrap()).unwrap();
    assert!(keeps(&serde_json::from_slice(&again).unwrap(), &serde_json::from_str(stored).unwrap()));
}

#[test]
fn a_streams_first_window_takes_the_events_that_a_wrong_clock_dates_earlier() {
    let (minute, first_ms) = (60_000, 1_800_000_000_000);
    let spec =
        serde_json::json!({"stream": "s", "built_in_checks": false, "rules": [{"check": "count() > 0"}]});
    let stream =
        Stream::create(lancer_model::StreamId(1), serde_json::from_value(spec).unwrap(), first_ms).unwrap();
    let rules =
        Arc::from_iter(stream.rules.iter().map(|version| (version.clone(), rule_of(version).unwrap())));
    for (begins_empty, windows) in [(true, vec![first_ms]), (false, vec![])] {
        let share = exact::Budget::new(lancer_model::Size { bytes: 1 << 20 }).share();
        let mut open = windows::OpenWindows::restore(
            Arc::clone(&rules),
            begins_empty,
            first_ms - 2 * minute,
            &[],
            None,
            share,
        )
        .unwrap();
        open.miss_until(first_ms - 2 * minute).and_then(|()| open.advance(first_ms + minute)).unwrap();
        assert_eq!(Vec::from_iter(open.closed.iter().map(|partial| partial.window_ms)), windows);
    }
}

#[test]
fn a_newer_memo_is_refused_and_a_damaged_one_is_not() {
    assert!(refuse_newer(r#"{"3":{}}"#).unwrap_err().to_string().contains("format version 3"));
    assert!(refuse_newer(r#"{"1":{"[]"#).is_ok());
}
