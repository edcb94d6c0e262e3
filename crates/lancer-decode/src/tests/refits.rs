//! Stored rows under a later schema.

use serde_json::json;

use super::*;

/// The events' own columns, after they are stored under one spec's schema and refitted to another's.
fn refitted(before: Value, events: &[&str], after: Value) -> Value {
    let mut fixture = Fixture::of(json!({"stream": "s", "schema": before}));
    let stored = fixture.decode(events);
    let spec: lancer_model::StreamSpec =
        serde_json::from_value(json!({"stream": "s", "schema": after})).unwrap();
    fixture.schema.declare(&spec.schema, &spec.format, &spec.transform).unwrap();
    let mut refit = Refit::new(&fixture.schema, &fixture.time, stored_schema(&fixture.schema));
    let mut rows = as_json(&Rows::new(refit.apply(&stored.batch).unwrap()));
    for row in rows.iter_mut().filter_map(Value::as_object_mut) {
        row.retain(|name, _| !["_time", "_received", "_producer", "_seq"].contains(&name.as_str()));
    }
    rows.into()
}

#[test]
fn values_come_back_from_extra_at_any_depth() {
    let events =
        [r#"{"zip":"02134","a":{"b":"x","c":1},"tags":[1,"two"]}"#, r#"{"zip":7,"a":{"b":2},"tags":[3]}"#];
    assert_eq!(
        refitted(
            json!({"zip": "int", "a.b": "int", "tags": "list<int>"}),
            &events,
            json!({"zip": "string", "a.b": "string", "tags": "list<string>"})
        ),
        json!([{"a": {"b": "x", "c": 1}, "tags": ["1", "two"], "zip": "02134"}, {"a": {"b": "2"}, "tags": ["3"], "zip": "7"}])
    );
}

#[test]
fn a_value_that_no_longer_fits_goes_to_extra() {
    assert_eq!(
        refitted(
            json!({}),
            &[r#"{"v":1.5,"w":{"x":"a"}}"#, r#"{"v":2}"#],
            json!({"v": "int", "w.x": "bool"})
        ),
        json!([{"w": {}, "_extra": r#"{"v":1.5,"w":{"x":"a"}}"#}, {"v": 2}])
    );
    assert_eq!(
        refitted(json!({}), &[r#"{"v":9007199254740993}"#, r#"{"v":2}"#], json!({"v": "float"})),
        json!([{"_extra": r#"{"v":9007199254740993}"#}, {"v": 2.0}])
    );
}

#[test]
fn json_and_structs_change_places() {
    assert_eq!(
        refitted(json!({"v": "json"}), &[r#"{"v":[1,2]}"#], json!({"v": "list<int>"})),
        json!([{"v": [1, 2]}])
    );
    assert_eq!(
        refitted(json!({}), &[r#"{"v":{"a":1,"A":"x"}}"#], json!({"v": "map<string>"})),
        json!([{"v": {"a": "1", "A_2": "x"}}])
    );
    assert_eq!(
        refitted(json!({}), &[r#"{"v":{"a":[1]}}"#], json!({"v": "json"})),
        json!([{"v": r#"{"a":[1]}"#}])
    );
}

#[test]
fn a_key_that_came_twice_keeps_both_values() {
    let events = [r#"{"v":1,"v":2}"#];
    assert_eq!(
        refitted(json!({}), &events, json!({"v": "float"})),
        json!([{"v": 2.0, "_extra": r#"{"v":1}"#}])
    );
    assert_eq!(
        refitted(json!({}), &events, json!({"v": "string"})),
        json!([{"v": "2", "_extra": r#"{"v":1}"#}])
    );
}
