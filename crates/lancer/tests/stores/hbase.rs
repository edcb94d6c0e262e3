//! The HBase sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::http::{Method, StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::*;

/// Each row's cells by qualifier, and its `key`. Numbers are parsed.
fn scan(table: &str) -> Vec<Value> {
    let url = format!("{}/{table}/*", variable("HBASE_URL"));
    let page = exchange("GET", &url, &[("Accept", "application/json")], Vec::new()).unwrap().json();
    let text = |encoded: &Value| {
        String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
    };
    let row = |row: &Value| {
        let mut cells = json!({"key": text(&row["key"])});
        for cell in row["Cell"].as_array().unwrap() {
            let value = text(&cell["$"]);
            cells[text(&cell["column"]).split_once(':').unwrap().1] =
                value.parse::<u64>().map_or(json!(value), Value::from);
        }
        cells
    };
    page["Row"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn it_keeps_the_contract() {
    let (_turn, table) = (reserve(Service::Hbase), fresh());
    let sink = json!({"type": "hbase", "url": variable("HBASE_URL"), "table": table});
    contract::holds(sink, contract::BY_KEY, &[Service::Hbase], || scan(&table));
}

#[test]
fn a_rows_key_starts_with_its_field_and_events_that_are_alike_are_two_rows() {
    let (_turn, table) = (reserve(Service::Hbase), fresh());
    let server =
        server_with(&json!({"type": "hbase", "url": variable("HBASE_URL"), "table": table, "key": "user"}));
    let event = json!({"user": HOSTILE, "device": {"os": "ios"}});
    server.send("s", lines(&[event.clone(), event, json!({"user": "x".repeat(40_000)})]));
    server.flush();
    let is_whole =
        |row: &Value| row["key"].as_str().unwrap().starts_with(HOSTILE) && row["device.os"] == "ios";
    assert_eq!(scan(&table).iter().map(is_whole).collect::<Vec<_>>(), [true, true]);
    assert_eq!(reasons(&server), ["its row key is over 32000 bytes"]);
}

/// A real region cannot be made to fail between two pages. This answers as the gateway then does.
#[test]
fn a_scan_that_ends_early_is_no_count() {
    let has_paged = Arc::new(AtomicBool::new(false));
    let gateway = async move |method: Method, uri: Uri, _body: String| {
        let page = |key: &str| json!({"Row": [{"key": BASE64_STANDARD.encode(key), "Cell": []}]}).to_string();
        match (method.as_str(), uri.path()) {
            ("GET", "/s/schema") => (StatusCode::OK, json!({"ColumnSchema": [{"name": "e"}]}).to_string()),
            ("GET", "/s/*") => (StatusCode::OK, page("b")),
            ("GET", path) if path.starts_with("/s/scanner") => match has_paged.swap(true, SeqCst) {
                false => (StatusCode::OK, page("a")),
                true => (StatusCode::NO_CONTENT, String::new()),
            },
            _ => (StatusCode::OK, String::new()),
        }
    };
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(gateway)).into_future());

    let server = server_with(&json!({"type": "hbase", "url": url}));
    server.send("s", numbered(0..2));
    server.flush();
    let audit = server.run(&["audit", "s", "--verify"]);
    assert!(audit.code == 1 && audit.stderr.contains("ended before its last row"), "{audit:?}");
}

#[test]
fn every_type_is_a_cell() {
    let (_turn, table) = (reserve(Service::Hbase), fresh());
    server_with_every_type(&json!({"type": "hbase", "url": variable("HBASE_URL"), "table": table}));
    let row = &scan(&table)[0];
    assert_eq!(
        ["amount", "day", "raw", "items", "flags"].map(|name| &row[name]),
        ["12345678901234567.89", "2026-12-01", "hi", r#"[{"sku":"a"}]"#, r#"{"exp_1000":1}"#]
    );
}

#[test]
fn each_event_goes_to_the_table_that_it_names_and_all_are_verified() {
    let (_turn, start) = (reserve(Service::Hbase), fresh());
    let table = format!("{start}_{{app}}");
    let server = server_with(&json!({"type": "hbase", "url": variable("HBASE_URL"), "table": table}));
    server.send(
        "s",
        lines(&[
            json!({"n": 0, "app": "Shop"}),
            json!({"n": 1, "app": "a/b"}),
            json!({"n": 2, "app": "shop"}),
        ]),
    );
    server.flush();
    assert_eq!(
        ["shop", "a_2fb"].map(|app| numbers(&scan(&format!("{start}_{app}")), "n")),
        [vec![0, 2], vec![1]]
    );
    server.run(&["audit", "s", "--verify"]).ok();
}
