//! Which type a column gets.

use serde_json::json;

use super::*;

#[track_caller]
fn check(format: &str, events: &[&str], expected: &str) {
    let mut fixture = Fixture::of(json!({"format": format}));
    assert_eq!(fixture.decode(events).malformed, []);
    assert_eq!(fixture.types(), expected);
}

#[test]
fn arrays_of_one_shape_are_lists() {
    check("json", &[r#"{"a":[]}"#, r#"{"a":[1,null]}"#, r#"{"a":[2.5]}"#], "a list, a[] float");
    check(
        "json",
        &[r#"{"a":[{"n":1},{"tags":["x"]}]}"#],
        "a list, a[] struct, a[].n int, a[].tags list, a[].tags[] string",
    );
    check("json", &[r#"{"a":[1,"b"],"b":[[1],{}]}"#], "a json, b json");
}

#[test]
fn an_item_that_does_not_fit_keeps_its_whole_list() {
    let mut fixture = Fixture::new();
    fixture.decode(&[r#"{"a":[1]}"#]);
    assert_eq!(
        fixture.own_columns(&[r#"{"a":[2,"x"]}"#]),
        json!([{"a": [2, null], "_extra": r#"{"a":[2,"x"]}"#}])
    );
}

#[test]
fn an_object_whose_keys_are_ids_is_a_map_however_slowly_they_come() {
    check("json", &[r#"{"flags":{"exp_20417":"a"}}"#], "flags map, flags[] string");
    let mut fixture = Fixture::new();
    for word in (b'a'..=b'z').flat_map(|a| (b'a'..=b'z').map(move |b| String::from_utf8(vec![a, b]).unwrap()))
    {
        fixture.decode(&[format!(r#"{{"seen":{{"{word}":1}}}}"#)]);
    }
    assert_eq!(
        fixture.own_columns(&[r#"{"seen":{"x":2},"late":true}"#]),
        json!([{"seen": {"x": 2}, "late": true}])
    );
    assert_eq!(fixture.types(), "seen map, seen[] int, late bool");
}

#[test]
fn one_event_makes_no_struct_a_map_and_a_map_holds_what_its_struct_did() {
    let keys = |from: u8| Value::from_iter((from..from + 70).map(|n| (format!("k{n}"), json!({"x": n}))));
    let mut fixture = Fixture::new();
    fixture.decode(&[r#"{"m":{"a":{"x":1.5,"y":2}}}"#]);
    fixture.decode(&[json!({"m": keys(0)}).to_string()]);
    assert!(fixture.types().starts_with("m struct, m.a struct"));
    fixture.decode(&[r#"{"m":{"again":{"x":1}}}"#]);
    assert_eq!(fixture.types(), "m map, m[] struct, m[].x float, m[].y int");
}

#[test]
fn the_time_field_keeps_its_column_among_ids() {
    let mut fixture = Fixture::of(json!({"time": {"field": "meta.ts"}}));
    let rows = fixture.decode(&[r#"{"meta":{"ts":1,"1001":1,"1002":1,"1003":1,"1004":1,"1005":1}}"#]);
    assert_eq!(rows.micros("_time"), [1_000_000]);
}

#[test]
fn numbers_with_fixed_places_stay_numbers_and_words_stay_words() {
    check("logfmt", &["rt=0.120 level=inf", "rt=11.985 level=inf"], "rt decimal(18,3), level string");
    check("json", &[r#"{"loss":NaN}"#], "");
    let mut fixture = Fixture::of(json!({"format": "logfmt"}));
    assert_eq!(fixture.own_columns(&["v=1.10"]), json!([{"v": 1.1}]));
    assert_eq!(fixture.own_columns(&["v=1.9"]), json!([{"v": 1.9, "_extra": r#"{"v":1.9}"#}]));
    let line = r#"::1 - - [10/Oct/2019:13:55:36 -0700] "GET / HTTP/1.1" 200 5 "-" "-" rt=0.120"#;
    let row = &Fixture::of(json!({"format": "access_log"})).own_columns(&[line])[0];
    assert_eq!((&row["rt"], &row["_extra"]), (&json!(0.12), &Value::Null));
}

#[test]
fn text_is_a_time_only_if_just_its_spelling_is_lost() {
    let times = r#"{"a":"2026-12-01T08:00:00.5+08:00","b":"2026-12-01T08:00:00.123456789Z","c":"2026-12-01 08:00:00","d":"2026-12-01"}"#;
    check("json", &[times], "a timestamp, b string, c string, d string");
    check("json", &[r#"{"a":"2026-12-01T08:00:00Z"}"#, r#"{"a":"never"}"#], "a string");
}

#[test]
fn a_type_is_chosen_from_all_the_values_in_sight() {
    check("json", &[r#"{"n":"-"}"#, r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#], "n int");
    check("json", &[r#"{"zip":10001}"#, r#"{"zip":10002}"#, r#"{"zip":"02134"}"#], "zip string");
    let lines = ["version=1.9 commit=4417290 n=1", "version=1.10 commit=9f3c2ab n=2.5"];
    check("logfmt", &lines, "version string, commit string, n float");
    assert_eq!(
        Fixture::of(json!({"format": "logfmt"})).own_columns(&lines)[1],
        json!({"version": "1.10", "commit": "9f3c2ab", "n": 2.5})
    );
}

#[test]
fn declared_types_convert_what_they_can_without_loss() {
    let schema = json!({"price": "decimal(20,2)", "day": "date", "raw": "binary", "tags": "list<int>", "by": "map<bool>"});
    let mut fixture = Fixture::of(json!({"schema": schema}));
    let rows = fixture.decode(&[
        r#"{"price":12345678901234567.89,"day":"2026-12-01","raw":"AP8=","tags":["1"],"by":{"x":true}}"#,
        r#"{"price":0.125,"day":"2026-02-30","raw":"?"}"#,
    ]);
    let shown =
        |name: &str, row| arrow::util::display::array_value_to_string(&rows.batch[name], row).unwrap();
    assert_eq!(
        ["price", "day", "raw", "tags", "by"].map(|name| shown(name, 0)),
        ["12345678901234567.89", "2026-12-01", "00ff", "[1]", "{x: true}"]
    );
    assert_eq!(shown("_extra", 1), r#"{"price":0.125,"day":"2026-02-30","raw":"?"}"#);
}

#[test]
fn what_is_nearly_json_keeps_its_row() {
    let events =
        [r#"{"loss":0.5}"#, r#"{"loss": NaN, "msg":"NaN"}"#, r#"{"loss":-Infinity,"msg":"nice \ud83d"}"#];
    assert_eq!(
        Fixture::new().own_columns(&events),
        json!([{"loss": 0.5}, {"msg": "NaN", "_extra": r#"{"loss":"NaN"}"#}, {"msg": "nice \u{fffd}", "_extra": r#"{"loss":"-Infinity"}"#}])
    );
}

#[test]
fn events_from_before_a_removal_do_not_bring_their_columns_back() {
    let mut fixture = Fixture::new();
    fixture.decode(&[r#"{"junk":1,"n":2}"#]);
    fixture.schema.remove(&[0], RECEIVED_MS);
    fixture.decoder = None;
    assert_eq!(fixture.own_columns(&[r#"{"junk":1,"n":2}"#]), json!([{"n": 2, "_extra": r#"{"junk":1}"#}]));
}
