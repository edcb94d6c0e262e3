use std::sync::Arc;

use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema;

use super::*;

const EVENTS: &str = r#"{"message":"GET /a failed: Read timed  out request=4f2a","status":500,"http":{"host":"web-1"},"took":1.5}
{"message":"timeout; unread 4f2a9 at 10.0.0.12 http://a.example/b","status":200,"items":[{"sku":"A-7"},{"sku":"B"}],"took":20.0}
{"message":"订单支付失败 user:7:cart ÉTÉ","status":-500,"code":"0042","ok":true}
{"message":"and"}"#;

fn found(query: &str) -> Result<Vec<usize>, String> {
    let schema = Arc::new(infer_json_schema(EVENTS.as_bytes(), None).unwrap().0);
    let batch = ReaderBuilder::new(schema).build(EVENTS.as_bytes()).unwrap().next().unwrap().unwrap();
    Ok(Search::parse(query)?.select(&batch.into()).set_indices().collect())
}

#[test]
fn each_form_finds_its_rows() {
    for (query, rows) in [
        ("", &[0, 1, 2, 3][..]),
        ("read", &[0]),
        ("4F2A", &[0]),
        ("4f2a*", &[0, 1]),
        ("request=4f2a", &[0]),
        (r#""timed out""#, &[0]),
        (r#""out timed""#, &[]),
        ("4f2atimeout", &[]),
        ("10.0.0.1", &[]),
        ("10.0.0.12 a-7", &[1]),
        ("支付", &[2]),
        ("été user:7:cart", &[2]),
        ("500", &[0]),
        ("Status:-500 ok:true", &[2]),
        ("took:20", &[1]),
        ("took:1", &[]),
        ("http.host:web", &[0]),
        ("http.host=web", &[]),
        ("items.sku=B", &[1]),
        ("status >= 200 took:<2", &[0]),
        ("code>41.5", &[2]),
        ("code=42", &[]),
        ("status!=200", &[0, 2]),
        ("http://a.example/b", &[1]),
        ("status>high", &[]),
        ("-status:*", &[3]),
        ("timeout or failed -read", &[1]),
        ("(timeout OR failed) and not status:200", &[0]),
        (r#""and""#, &[3]),
    ] {
        assert_eq!(found(query).unwrap(), rows, "{query}");
    }
}

#[test]
fn a_mistake_is_named() {
    let deep = "(".repeat(5000);
    for (query, cause) in [
        ("a or", "missing"),
        ("(a", "no `)`"),
        ("a)", "no `(`"),
        ("\"a", "not closed"),
        ("*a", "only end"),
        ("a:(b or c)", "one value"),
        (&deep, "levels"),
    ] {
        assert!(found(query).unwrap_err().contains(cause), "{query}");
    }
}
