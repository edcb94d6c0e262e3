use super::*;
use crate::{Format, StreamSpec, TransformSpec};

fn listing(schema: &Schema) -> Vec<String> {
    let line = |(at, column): (usize, &Column)| format!("{} {} {}", column.id, schema.path(at), column.kind);
    schema.columns().iter().enumerate().map(line).collect()
}

fn declared(schema: serde_json::Value) -> Result<Schema, String> {
    let spec: StreamSpec =
        serde_json::from_value(serde_json::json!({"schema": schema})).map_err(|error| error.to_string())?;
    let mut schema = Schema::default();
    schema.declare(&spec.schema, &Format::Json, &spec.transform).map_err(|(_, problem)| problem)?;
    Ok(schema)
}

#[test]
fn lists_and_maps_are_declared_with_what_is_inside_them() {
    let schema = serde_json::json!({"flags": "map<list<int>>", "items": "list", "items.price": "Decimal(12, 2)", "on": "date"});
    assert_eq!(
        listing(&declared(schema).unwrap()),
        [
            "101 flags map",
            "102 flags[] list",
            "104 flags[][] int",
            "105 items list",
            "106 items[] struct",
            "107 items[].price decimal(12,2)",
            "108 on date"
        ]
    );
    for (kind, problem) in
        [("decimal(39,2)", "1 to 38 digits"), ("int<int>", "only a list"), ("lst", "did you mean `list`")]
    {
        assert!(declared(serde_json::json!({"a": kind})).unwrap_err().contains(problem), "{kind}");
    }
}

#[test]
fn an_id_outlasts_other_columns_and_is_never_used_again() {
    let mut schema = Schema::default();
    let outer = schema.add(None, "junk", Type::Struct);
    let inner = schema.add(Some(outer), "a", Type::Int);
    schema.add(None, "kept", Type::Int);
    schema.remove(&[inner], 1000);
    schema.add(None, "junk", Type::Int);
    assert_eq!(listing(&schema), ["103 kept int", "104 junk int"]);
    assert_eq!([1000, 1001].map(|ms| schema.may_grow_at(ms)), [false, true]);

    let stored = include_str!("../../../lancer/tests/stored/2/schema.json");
    assert_eq!(
        (serde_json::from_str::<Schema>(stored).unwrap(), stored.trim()),
        (schema.clone(), &*serde_json::to_string(&schema).unwrap())
    );
}

#[test]
fn a_schema_of_version_1_gets_ids_and_keeps_its_structs() {
    let column = |parent: &str, key: &str, kind: &str| {
        format!(
            r#"{{"parent":{parent},"key":"{key}","name":"{key}","type":"{kind}","pinned":false,"declared":false}}"#
        )
    };
    let mut schema: Schema =
        serde_json::from_str(&format!("[{},{}]", column("null", "o", "struct"), column("0", "n", "int")))
            .unwrap();
    schema.add(None, "new", Type::Date);
    assert_eq!(listing(&schema), ["101 o struct", "102 o.n int", "103 new date"]);
    assert_eq!([0, 1].map(|at| schema.columns()[at].pinned), [true, false]);
}

#[test]
fn a_files_types_follow_a_rename_and_never_name_what_is_hidden() {
    let transform: TransformSpec =
        serde_json::from_str(r#"{"rename": {"amt": "amount"}, "drop": ["items.card"]}"#).unwrap();
    let known = |path: &str, kind| (Vec::from_iter(path.split('/').map(str::to_owned)), kind);
    let mut schema = Schema::default();
    let first = [
        known("amt", Type::Decimal(9, 2)),
        known("items", Type::List),
        known("items/[]", Type::Struct),
        known("items/[]/card", Type::String),
    ];
    schema.suggest(&first, &transform, true);
    schema.suggest(&[known("amt", Type::Decimal(6, 4)), known("items", Type::Int)], &transform, true);
    assert_eq!(listing(&schema), ["101 amount decimal(11,4)", "102 items list", "103 items[] struct"]);
}
