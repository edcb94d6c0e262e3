use serde_json::{Value, json};

use super::*;
use crate::tests::Fixture;

/// The first half of HMAC-SHA256 of `ann` and of `42` under the key `k`, as `openssl dgst` gives them.
const ANN: &str = "9266175ac0e5692db793c2ff4b72068c";
const FORTY_TWO: &str = "7955074f51169f1f64053d8b2c403d7f";

/// Events as JSON, after a transform that sets nothing.
fn apply(stream: Value, events: &[&str]) -> Vec<String> {
    let spec: StreamSpec = serde_json::from_value(stream).unwrap();
    let transform = Transform::new(&spec, |_| Ok("k".into())).unwrap().unwrap();
    let one = |event: &&str| {
        let (mut fields, mut json) = (Members::parse(event).unwrap(), Vec::new());
        transform.rename(&mut fields);
        transform.hide(&mut fields);
        fields.write_json(Decimals::Text, &mut json);
        String::from_utf8_lossy(&json).replace(ANN, "ANN").replace(FORTY_TWO, "42")
    };
    events.iter().map(one).collect()
}

#[test]
fn a_hidden_field_is_hidden_however_it_is_spelled() {
    let transform = json!({"transform": {"mask": {"fields": ["who", "a.who"], "key": "${KEY}"}, "drop": ["card", "a.card"]}});
    for (event, expected) in [
        (r#"{"who":"ann","card":1,"n":1.50}"#, r#"{"who":"ANN","n":1.50}"#),
        (
            r#"{"WHO":"\u0061nn","who":42,"wh\u006f":"42","card":{"x":1},"card":[2],"card.cvv":3}"#,
            r#"{"WHO":"ANN","who":"42","who":"42"}"#,
        ),
        (r#"{"who":["ann",null,""],"whom":"ann"}"#, r#"{"who":["ANN",null,""],"whom":"ann"}"#),
        (
            r#"{"a":[{"who":"ann"},[{"card":1}],5],"a.who":"ann","a":{"Card":1}}"#,
            r#"{"a":[{"who":"ANN"},[{}],5],"a.who":"ANN","a":{}}"#,
        ),
    ] {
        assert_eq!(apply(transform.clone(), &[event]), [expected]);
    }
    assert!(!apply(transform.clone(), &[r#"{"who":{"name":"ann"}}"#])[0].contains("name"));
    let deep = format!(r#"{{"a":{}{{"card":1}}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(Fixture::of(transform).decode(&[&deep]).malformed.len(), 1);
}

#[test]
fn an_objects_mask_does_not_depend_on_its_white_space() {
    let transform = json!({"transform": {"mask": {"fields": ["who"], "key": "k"}}});
    let events =
        [r#"{"who":{"a":["x y",1]}}"#, r#"{"who": { "a": ["x y", 1] }}"#, r#"{"who":{"a":["xy",1]}}"#];
    let masked = apply(transform, &events);
    assert!(masked[0] == masked[1] && masked[0] != masked[2], "{masked:?}");
}

#[test]
fn renames_happen_at_once_and_lose_no_value() {
    let transform =
        json!({"transform": {"rename": {"a": "b", "b": "a", "userId": "user.id", "meta.os": "os"}}});
    assert_eq!(
        apply(
            transform,
            &[r#"{"a":1,"b":2,"userId":3,"user":{"id":4},"meta":{"os":"tv"}}"#, r#"{"meta.os":5,"meta":{}}"#]
        ),
        [r#"{"user":{"id":4,"id":3},"b":1,"a":2,"os":"tv"}"#, r#"{"meta":{},"os":5}"#]
    );
}

#[test]
fn set_sees_renamed_and_hidden_fields_each_with_its_own_type() {
    let set = json!({"slow": "ms > 800", "last4": "right(card, 4)", "level": "lower(level)", "day": "to_char(_time, '%F')"});
    let stream =
        json!({"transform": {"rename": {"latency": "ms"}, "set": set, "drop": ["card", "ms", "ts"]}});
    assert_eq!(
        Fixture::of(stream).own_columns(&[
            r#"{"latency":900,"card":"4111222233334444","level":"WARN","ts":1796012000}"#,
            "broken",
            r#"{"ms":"800.5"}"#,
            r#"{"ms":7.5,"slow":"?"}"#,
            r#"{"ms":{}}"#
        ]),
        json!([
            {"day": "2026-11-30", "last4": "4444", "level": "warn", "slow": true},
            {"day": "2026-12-01", "slow": true},
            {"day": "2026-12-01", "slow": false},
            {"day": "2026-12-01"}
        ])
    );
}

#[test]
fn a_field_is_hidden_under_the_name_that_its_column_has_and_after_a_rename_inside_an_array() {
    let drop = json!(["items[].card", "hdr['tok']", "gone"]);
    let mut fixture = Fixture::of(json!({"transform": {"rename": {"items.cc": "gone"}, "drop": drop}}));
    for _ in 0..2 {
        let rows = fixture.own_columns(&[r#"{"items":[{"card":1,"cc":2,"n":3}],"hdr":{"tok":4,"n":5}}"#]);
        assert_eq!(rows, json!([{"items": [{"n": 3}], "hdr": {"n": 5}}]));
    }
}

#[test]
fn what_set_makes_of_an_event_depends_on_no_other() {
    let stream = json!({"transform": {"set": {"n": "cardinality(items)", "copy": "amount"}, "drop": ["items", "amount"]}});
    let rows = Fixture::of(stream)
        .decode(&[r#"{"items":[1,2],"amount":123456789012345678.91}"#, r#"{"items":[1,"x"]}"#]);
    let shown = |name: &str| arrow::util::display::array_value_to_string(&rows.batch[name], 0).unwrap();
    assert_eq!([shown("n"), shown("copy")], ["2", "123456789012345678.91"]);
}

#[test]
fn set_looks_inside_lists_and_maps() {
    let set = json!({"first": "items[1].sku", "n": "cardinality(items)", "on": "flags['exp_1000']", "text": "length(items)"});
    let stream = json!({"transform": {"set": set, "drop": ["items", "flags"]}});
    assert_eq!(
        Fixture::of(stream)
            .own_columns(&[r#"{"items":[{"sku":"a"},{"sku":"b"}],"flags":{"exp_1000":true}}"#, "{}"]),
        json!([{"first": "a", "n": 2, "on": true, "text": 25}, {}])
    );
}

#[test]
fn a_field_that_is_renamed_to_be_hidden_is_found_in_any_letter_case() {
    assert_eq!(
        apply(
            json!({"transform": {"rename": {"cc": "card", "n": "m"}, "drop": "card"}}),
            &[r#"{"CC":1,"N":2}"#]
        ),
        [r#"{"N":2}"#]
    );
}
