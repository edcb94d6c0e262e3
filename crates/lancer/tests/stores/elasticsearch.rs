//! The Elasticsearch sink, on OpenSearch.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;

use crate::*;

fn ask(method: &str, path: &str, body: &Value) -> Value {
    let (url, body) = (
        format!("{}/{path}", variable("ELASTICSEARCH_URL")),
        if body.is_null() { String::new() } else { body.to_string() },
    );
    exchange(method, &url, &[("Content-Type", "application/json")], body.into()).unwrap().is(200, "").json()
}

fn hits(indexes: &str) -> Vec<Value> {
    ask("POST", &format!("{indexes}/_refresh"), &Value::Null);
    let found = ask("POST", &format!("{indexes}/_search"), &json!({"size": 10_000, "sort": "n"}));
    found["hits"]["hits"].as_array().unwrap().clone()
}

fn sink(index: &str) -> Value {
    json!({"type": "elasticsearch", "url": variable("ELASTICSEARCH_URL"), "index": index})
}

#[test]
fn it_keeps_the_contract() {
    let (_turn, name) = (reserve(Service::Opensearch), fresh());
    let read = || hits(&format!("{name}-2023.11.14")).iter().map(|hit| hit["_source"].clone()).collect();
    contract::holds(
        sink(&format!("{name}-{{_time:%Y.%m.%d}}")),
        contract::BY_KEY,
        &[Service::Opensearch],
        read,
    );
}

#[test]
fn a_value_stays_a_part_of_its_indexs_name_and_one_that_a_mapping_refuses_is_a_dead_letter() {
    let (_turn, name) = (reserve(Service::Opensearch), fresh());
    ask("PUT", &format!("{name}-web"), &json!({"mappings": {"properties": {"ip": {"type": "ip"}}}}));
    let server = server_with(&sink(&format!("{name}-{{app}}")));
    let events = [
        json!({"n": 0, "app": "Web", "ip": "10.0.0.1", "text": HOSTILE}),
        json!({"n": 1, "app": "web", "ip": "unknown"}),
        json!({"n": 2, "app": "../*,\"x"}),
        json!({"n": 3, "app": "x".repeat(300)}),
    ];
    server.send("s", lines(&events));
    server.flush();
    let hits = hits(&format!("{name}-*"));
    let indexes: Vec<_> = hits.iter().map(|hit| hit["_index"].as_str().unwrap().replace(&name, "")).collect();
    assert_eq!(
        (indexes, &hits[0]["_source"]["text"]),
        (vec!["-web".into(), "-.._2f_2a_2c_22x".to_owned()], &json!(HOSTILE))
    );
    let reasons = reasons(&server).join("\n");
    assert!(
        reasons.contains("mapper_parsing_exception") && reasons.contains("at most 255 bytes"),
        "{reasons}"
    );
    assert_eq!(server.ledger("s", "out"), [2, 2, 0, 0, 0]);
}

#[test]
fn a_field_that_is_named_as_one_of_the_stores_own_is_kept() {
    let (_turn, name) = (reserve(Service::Opensearch), fresh());
    let server = server_with(&sink(&name));
    server.send("s", lines(&[json!({"n": 0, "_id": "a", "_index": "web"})]));
    server.flush();
    let hits = hits(&name);
    assert_eq!((&hits[0]["_source"]["__id"], &hits[0]["_source"]["__index"]), (&json!("a"), &json!("web")));
}

/// No real server can be made to give all these answers at once.
#[test]
fn each_item_of_an_answer_is_retried_or_done_or_set_aside_and_a_413_is_halved() {
    let tries = Arc::new(Mutex::new(Vec::new()));
    let seen = tries.clone();
    let bulk = async move |body: String| {
        let events = body.lines().skip(1).step_by(2).map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut seen = seen.lock().unwrap();
        let item = |event: Value| {
            let status = match event["n"].as_u64().unwrap() {
                0 if !numbers(&seen, "n").contains(&0) => 429,
                1 => 409,
                2 => 400,
                _ => 201,
            };
            seen.push(event);
            json!({"create": {"status": status, "error": {"type": "refused"}}})
        };
        match body.len() {
            ..5000 => (StatusCode::OK, json!({"items": events.map(item).collect::<Vec<_>>()}).to_string()),
            _ => (StatusCode::PAYLOAD_TOO_LARGE, String::new()),
        }
    };
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let server = server_with(
        &json!({"type": "elasticsearch", "url": format!("http://{}", listener.local_addr().unwrap())}),
    );
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(bulk)).into_future());

    server.send("s", numbered(0..50) + &json!({"n": 50, "pad": "x".repeat(5000)}).to_string());
    server.flush();
    assert_eq!(numbers(&tries.lock().unwrap(), "n"), [0].into_iter().chain(0..50).collect::<Vec<_>>());
    assert_eq!(server.ledger("s", "out"), [49, 2, 0, 0, 0]);
    assert!(matches!(&reasons(&server)[..], [first, second] if first == "refused" && second.contains("413")));
}

#[test]
fn a_map_is_pairs_and_a_list_is_an_array() {
    let (_turn, name) = (reserve(Service::Opensearch), fresh());
    server_with_every_type(&sink(&name));
    let document = &hits(&name)[0]["_source"];
    assert_eq!(
        ["day", "raw", "items", "flags"].map(|key| document[key].clone()),
        [json!("2026-12-01"), json!("aGk="), json!([{"sku": "a"}]), json!([{"key": "exp_1000", "value": 1}])]
    );
}
