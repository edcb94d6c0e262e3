//! An Iceberg table's columns, as queries read them.

use serde_json::json;

use crate::server::Server;

fn spec(settings: &str) -> String {
    format!("stream: s\nsinks: {{lake: {{type: iceberg, {settings}}}}}")
}

#[test]
fn a_column_that_is_declared_int_gets_its_large_numbers_back_exactly() {
    let (server, large) = (Server::with(&spec("partition_by: [id]")), (1_u64 << 53) + 1);
    for id in [json!(1.5), json!(large)] {
        server.send("s", json!({"id": id}).to_string());
        server.flush();
    }
    server.apply(&format!("{}\nschema: {{id: int}}", spec("partition_by: [id]"))).is(200, "");
    server.send("s", json!({"id": large + 2}).to_string());
    server.flush();
    assert_eq!(
        server.query("select id, _extra from s order by _received"),
        json!([{"id": null, "_extra": r#"{"id":1.5}"#}, {"id": large, "_extra": null}, {"id": large + 2, "_extra": null}])
    );
}

#[test]
fn a_declaration_brings_values_back_from_extra() {
    let server = Server::with(&spec(""));
    for zip in [json!(10001), json!("02134")] {
        server.send("s", json!({"zip": zip}).to_string());
        server.flush();
    }
    server.apply(&format!("schema: {{zip: string}}\n{}", spec(""))).is(200, "");
    server.flush();
    assert_eq!(
        server.query("select zip, _extra from s order by zip"),
        json!([{"zip": "02134", "_extra": null}, {"zip": "10001", "_extra": null}])
    );
}
