//! Inputs that have hurt the users of similar tools.

use lancer_model::{MAX_COLUMNS, Type};
use serde_json::json;

use super::*;

#[track_caller]
fn check(events: &[&str], expected: Value) {
    assert_eq!(Fixture::new().own_columns(events), expected);
}

#[test]
fn every_digit_survives() {
    let (exact, huge) = (r#"{"id":9007199254740993}"#, r#"{"id":18446744073709551615}"#);
    check(&[huge, exact], json!([{"id": "18446744073709551615"}, {"id": "9007199254740993"}]));
    let later = |first, others: &[&str]| {
        let mut fixture = Fixture::new();
        fixture.decode(&[first]);
        fixture.own_columns(others)
    };
    assert_eq!(
        later(exact, &[exact, huge, r#"{"id":1.5}"#]),
        json!([{"id": 9007199254740993_i64}, {"_extra": huge}, {"_extra": r#"{"id":1.5}"#}]),
    );
    assert_eq!(later(r#"{"id":1.5}"#, &[exact]), json!([{"_extra": exact}]));
    check(&[r#"{"id":1.5}"#, exact], json!([{"id": "1.5"}, {"id": "9007199254740993"}]));
}

#[test]
fn a_changing_type_loses_no_value() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.own_columns(&[r#"{"v":1}"#, r#"{"v":"42"}"#]), json!([{"v": 1}, {"v": 42}]));
    let later = [r#"{"v":1.5}"#, r#"{"v":2}"#, r#"{"v":"n/a"}"#, r#"{"v":"007"}"#, r#"{"v":null}"#];
    assert_eq!(
        fixture.own_columns(&later),
        json!([{"v": 1.5}, {"v": 2.0}, {"_extra": later[2]}, {"_extra": later[3]}, {}])
    );
    let (name, wrong) = &fixture.decode(&later).wrong_type[0];
    assert_eq!((&**name, wrong.set_indices().collect::<Vec<_>>()), ("v", vec![2, 3]));

    check(
        &[r#"{"s":"a"}"#, r#"{"s":1.50}"#, r#"{"s":true}"#],
        json!([{"s": "a"}, {"s": "1.50"}, {"s": "true"}]),
    );
}

#[test]
fn declared_types_hold() {
    let mut fixture = Fixture::new();
    let declared = [("n", Type::Int), ("at", Type::Timestamp), ("o.any", Type::Json), ("b", Type::Bool)];
    fixture
        .schema
        .declare(
            &declared.map(|(path, kind)| (path.to_owned(), kind)).into(),
            &Default::default(),
            &Default::default(),
        )
        .unwrap();
    let events = [
        r#"{"n":2.0,"at":1796112000,"o":{"any":{ "x" : [1, "a b"] }},"b":"true"}"#,
        r#"{"n":2.5,"o":{"any":"s"},"b":1}"#,
    ];
    assert_eq!(
        fixture.own_columns(&events),
        json!([
            {"n": 2, "at": "2026-12-01T08:00:00Z", "o": {"any": r#"{"x":[1,"a b"]}"#}, "b": true},
            {"o": {"any": r#""s""#}, "_extra": r#"{"n":2.5,"b":1}"#},
        ])
    );
}

#[test]
fn awkward_keys_all_keep_their_values() {
    check(&[r#"{"userId":1,"userid":2}"#], json!([{"userId": 1, "userid_2": 2}]));
    check(&[r#"{"a":"x","\u0061":"y"}"#], json!([{"a": "y", "_extra": r#"{"a":"x"}"#}]));
    check(&[r#"{"a.b":1,"a":{"b":2}}"#], json!([{"a.b": 1, "a": {"b_2": 2}}]));
    check(
        &[r#"{"_time":"x","dt":2,"hour":3,"":4}"#],
        json!([{"_time_2": "x", "dt_2": 2, "hour_2": 3, "_empty": 4}]),
    );
    check(
        &[r#"{"o":{}}"#, r#"{"o":{"p":{}}}"#],
        json!([{"_extra": r#"{"o":{}}"#}, {"_extra": r#"{"o":{"p":{}}}"#}]),
    );
    check(
        &[r#"{"o":{"a":1,"b":"x"},"o":{"a":2}}"#, r#"{"o":{"a":[],"\n":3},"\t":4}"#],
        json!([{"o": {"a": 2}, "_extra": r#"{"o":{"a":1,"b":"x"}}"#}, {"o": {}, "_extra": r#"{"\t":4,"o":{"a":[],"\n":3}}"#}]),
    );
}

#[test]
fn a_new_key_in_every_event_fills_only_so_many_columns() {
    let mut fixture = Fixture::new();
    fixture.decode(&(0..MAX_COLUMNS + 50).map(|n| format!(r#"{{"k{n}":{n}}}"#)).collect::<Vec<_>>());
    assert_eq!(fixture.schema.columns().len(), MAX_COLUMNS);
    assert_eq!(
        fixture.own_columns(&[r#"{"k1":1,"new":2,"ts":3}"#]),
        json!([{"k1": 1, "ts": 3, "_extra": r#"{"new":2}"#}])
    );
}

#[test]
fn a_key_that_is_too_long_or_too_deep_for_a_column_keeps_its_value() {
    let (longest, longer) = ("k".repeat(255), "k".repeat(256));
    let rows = Fixture::new().own_columns(&[&format!(r#"{{"{longest}":1,"{longer}":2}}"#)]);
    assert_eq!((&rows[0][&longest], &rows[0]["_extra"]), (&json!(1), &json!(format!(r#"{{"{longer}":2}}"#))));

    let nested =
        |levels: usize, value: &str| format!("{}{value}{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    let expected = nested(9, &json!(nested(1, "1")).to_string());
    check(&[&nested(10, "1")], json!([serde_json::from_str::<Value>(&expected).unwrap()]));
}

#[test]
fn a_malformed_event_has_a_reason_and_leaves_no_trace() {
    let mut fixture = Fixture::new();
    let rows = fixture.decode(&[
        &br#"{"a":"one"}"#[..],
        br#"{"a":"two","b":1,"#,
        b"[1]",
        b"{\"a\":\"\xff\"}",
        br#"{"a":"five"}"#,
    ]);
    let reasons: Vec<_> = rows.malformed.iter().map(|bad| (bad.event, bad.reason.as_str())).collect();
    let eof = "not JSON: EOF while parsing a value at line 1 column 17";
    assert_eq!(reasons, [(1, eof), (2, "not a JSON object"), (3, "not UTF-8 at byte 6")]);
    let kept: Vec<_> = as_json(&rows).iter().map(|row| json!([row["a"], row["_seq"]])).collect();
    assert_eq!(kept, [json!(["one", 100]), json!(["five", 104])]);
    assert_eq!(fixture.schema.columns().len(), 1);
}

fn times(zone: &str, values: &[&str]) -> Vec<Option<String>> {
    let mut fixture =
        Fixture { time: TimeSpec { field: None, zone: zone.parse().unwrap() }, ..Fixture::new() };
    let rows =
        fixture.decode(&values.iter().map(|value| format!(r#"{{"Timestamp":{value}}}"#)).collect::<Vec<_>>());
    let time = |(row, untimed): (&Value, bool)| {
        assert!(!untimed || row["_time"] == row["_received"]);
        (!untimed).then(|| row["_time"].as_str().unwrap().to_owned())
    };
    as_json(&rows).iter().zip(&rows.untimed).map(time).collect()
}

#[test]
fn every_spelling_of_a_time_is_the_same_instant() {
    let with_millis = [
        "1796112000.123",
        "1796112000123",
        "1796112000123000",
        "1796112000123000000",
        "1.796112000123e9",
        r#""1796112000123""#,
        r#""2026-12-01T08:00:00.123Z""#,
        r#""2026-12-01 16:00:00,123""#,
        r#""2026\/12\/1 16:00:00.123000999""#,
        r#""2026-12-01T03:00:00.123-05:00""#,
        r#""2026-12-01 13:30:00.123 +0530 IST""#,
        r#""2026-12-01 08:00:00.123 UTC""#,
    ];
    assert_eq!(
        times("Asia/Shanghai", &with_millis),
        with_millis.map(|_| Some("2026-12-01T08:00:00.123Z".into()))
    );
    let whole = [
        "1796112000",
        r#""20261201160000""#,
        r#""2026-12-01 16:00""#,
        r#""Tue, 01 Dec 2026 08:00:00 GMT""#,
        r#""01/Dec/2026:09:00:00 +0100""#,
    ];
    assert_eq!(times("Asia/Shanghai", &whole), whole.map(|_| Some("2026-12-01T08:00:00Z".into())));
}

#[test]
fn an_unreadable_or_ambiguous_time_is_the_arrival() {
    let bad = [
        "null",
        "true",
        "[1]",
        r#""soon""#,
        r#""01/02/2026""#,
        r#""2026-02-30""#,
        r#""2026-12-01 08:00 CST""#,
        "1e300",
    ];
    assert_eq!(times("UTC", &bad), bad.map(|_| None));
}

#[test]
fn times_at_a_change_of_the_clocks_are_kept() {
    let found = times("Europe/Berlin", &[r#""2026-03-29 02:30:00""#, r#""2026-10-25 02:30:00""#]);
    assert_eq!(found, [Some("2026-03-29T01:30:00Z".into()), Some("2026-10-25T00:30:00Z".into())]);
}
