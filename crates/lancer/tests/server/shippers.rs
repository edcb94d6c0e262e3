//! What other shippers and browsers send: `_bulk`, OTLP and beacons.

use serde_json::{Value, json};

use crate::harness::*;

const JSON: (&str, &str) = ("Content-Type", "application/json");

#[test]
fn the_probes_of_shippers_are_answered_as_elasticsearch() {
    let server = Server::new();
    for (request, pointer) in [
        ("GET ", "/version/number"),
        ("GET /", "/version/build_flavor"),
        ("GET /_license", "/license/status"),
        ("GET /_xpack", "/features/ilm/enabled"),
        ("GET /_cluster/health", "/status"),
        ("GET /_nodes/http", "/nodes"),
        ("GET /_ilm/policy/filebeat", "/filebeat/policy"),
        ("PUT /_ilm/policy/filebeat", "/acknowledged"),
        ("GET /_index_template/logs", "/index_templates/0/name"),
        ("PUT /_index_template/logs", "/acknowledged"),
        ("PUT /_template/logstash", "/acknowledged"),
        ("GET /_data_stream/filebeat-8.19.0", "/data_streams/0"),
        ("PUT /_ingest/pipeline/nginx", "/acknowledged"),
        ("GET /_alias/logs", "/logs/aliases/logs"),
        ("PUT /%3Clogs-%7Bnow%2Fd%7D-000001%3E", "/acknowledged"),
    ] {
        let answer = server.ask(&request.replacen(' ', " /elasticsearch", 1), &[JSON], "{}").is(200, "");
        assert!(
            answer.headers["x-elastic-product"] == "Elasticsearch"
                && answer.json().pointer(pointer).is_some(),
            "{request}: {answer:?}"
        );
    }
    server.ask("HEAD /elasticsearch/_template/logstash", &[], "").is(200, "");
    assert_eq!(
        server.ask("POST /elasticsearch/logs/_search", &[], "").is(400, "lancer query").headers["x-elastic-product"],
        "Elasticsearch"
    );
    assert_eq!(server.json(&["get"]), json!([]));
}

#[test]
fn each_item_of_a_bulk_request_has_its_own_outcome() {
    let server =
        Server::configured("admin_token_file: DIR/admin\nelasticsearch: {indexes: {'k8s-*': web-pods}}");
    let token = format!("Bearer {}", server.token("shipper", "ingest", "web*"));
    server.apply("stream: web\nformat: access_log").ok();
    let body = r#"{"index":{"_index":"web-2026.12.01","_id":7}}
        {"n":1}
        {"create":{}}
        { }
        {"delete":{"_id":"7"}}
        {"index":{"_index":"k8s-prod"}}
        {"n":2}
        {"index":{"_index":"secret"}}
        {"n":3}
        {"index":{}}
        broken"#;
    let bulk = |body: &str| server.ask("POST /elasticsearch/web/_bulk", &[("Authorization", &token)], body);
    let answer = bulk(body).is(200, r#""errors":true"#).json();
    let statuses = answer["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item.as_object().unwrap().values().next().unwrap()["status"].clone());
    assert_eq!(Value::from_iter(statuses), json!([201, 201, 400, 201, 403, 201]));
    bulk("{\"index\":{}}\n{\"n\":4}\n{\"n\":5}\n").is(400, "line 3 is not an action");
    server.flush();
    assert_eq!(
        server.query("select n, _index, _id from web order by _seq"),
        json!([{"n": 1, "_index": "web-2026.12.01", "_id": "7"}, {"n": null, "_index": null, "_id": null}])
    );
    assert_eq!(
        (server.ledger("web", "warehouse"), server.ledger("web-pods", "warehouse")),
        ([2, 1, 0, 0, 0], [1, 0, 0, 0, 0])
    );
}

#[test]
fn otlp_in_json_is_read_as_its_senders_really_spell_it() {
    let server = Server::new();
    let records = json!([
        {"timeUnixNano": "1796112000500000000", "severityNumber": 13, "severityText": "WARN", "body": {"stringValue": "slow"}, "traceId": "5B8EFFF798038103D269B633813FC60C", "future": 1,
         "attributes": [{"key": "ms", "value": {"intValue": "9007199254740993"}}, {"key": "tags", "value": {"arrayValue": {"values": [{"intValue": 1}, {"doubleValue": "NaN"}, {}]}}}]},
        {"observedTimeUnixNano": 1_796_112_001_000_000_000_u64, "severityNumber": "SEVERITY_NUMBER_ERROR2", "spanId": "", "body": {"kvlistValue": {"values": [{"key": "ok", "value": {"boolValue": true}}]}}},
    ]);
    let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "cart"}}]});
    let request = json!({"resourceLogs": [{"scopeLogs": [{"scope": {"name": "lib"}, "logRecords": records}], "resource": resource}]});
    assert_eq!(server.ask("POST /v1/logs", &[JSON], request.to_string()).is(200, "").json(), json!({}));
    assert_eq!(
        server.query(r#"select concat_ws(' ', _time, severity_number, body, body_fields.ok, trace_id, attributes.ms, attributes.tags[1], _extra, resource."service.name", scope.name) as event from otlp order by _seq"#),
        json!([{"event": r#"2026-12-01T08:00:00.500Z 13 slow 5b8efff798038103d269b633813fc60c 9007199254740993 1.0 {"attributes":{"tags":[1,"NaN",null]}} cart lib"#}, {"event": "2026-12-01T08:00:01Z 18 true cart lib"}])
    );
    let odd = r#"{"resourceLogs":[{"scopeLogs":[{"scope":{"name":null},"logRecords":[{"body":{"stringValue":"\\ud \ud83d\ude00\ud83d"},"attributes":[{"key":"n","value":{"intValue":1e21}}]}]}]}]}"#;
    server.ask("POST /v1/logs?stream=odd", &[JSON], odd).is(200, "");
    assert_eq!(
        server.query("select body, attributes.n as n from odd"),
        json!([{"body": "\\ud 😀\u{fffd}", "n": 1e21}])
    );
    server.ask("POST /v1/logs", &[JSON], r#"{"resourceSpans":[]}"#).is(400, "no `resourceLogs`");
    assert_eq!(
        server
            .ask("POST /v1/logs", &[("Content-Type", "application/x-protobuf")], b"\x0a\x05\x12")
            .is(400, "cut short")
            .headers["content-type"],
        "application/x-protobuf"
    );
}

#[test]
fn a_page_sends_events_only_with_a_token_that_can_do_nothing_else() {
    let server = Server::configured("admin_token_file: DIR/admin");
    let (origin, token) = (("Origin", "https://shop.example"), server.token("page", "ingest", "clicks"));
    let asked = [
        origin,
        ("Access-Control-Request-Method", "POST"),
        ("Access-Control-Request-Headers", "authorization,idempotency-key"),
    ];
    let allowed = server.ask("OPTIONS /v1/streams/clicks/events", &asked, "").is(204, "").headers;
    assert_eq!(
        [&allowed["access-control-allow-origin"], &allowed["access-control-allow-headers"]],
        [origin.1, asked[2].1]
    );

    let beacon = |token: &str| {
        server.ask(
            &format!("POST /v1/streams/clicks/events?token={token}"),
            &[origin, ("Content-Type", "text/plain;charset=UTF-8")],
            r#"{"x":1}"#,
        )
    };
    assert_eq!(beacon(&token).is(200, "").headers["access-control-allow-origin"], origin.1);
    assert_eq!(beacon("wrong").is(401, "wrong").headers["access-control-allow-origin"], origin.1);
    beacon(&server.variables[0].1).is(403, "no scope but ingest");
    server
        .ask("POST /v1/flush", &[origin, ("Authorization", &format!("Bearer {}", server.variables[0].1))], "")
        .is(403, "may not use this API");
    server.ask(&format!("GET /v1/server?token={token}"), &[], "").is(401, "needs a token");
    assert_eq!(server.query("select x from clicks"), json!([{"x": 1}]));
}

#[test]
fn a_server_without_tokens_cannot_be_driven_by_a_page() {
    let server =
        Server::configured("allow_origins: ['http://localhost:*']\npublic_url: https://logs.example");
    let routes = [
        "POST /v1/streams/s/events",
        "POST /v1/logs",
        "POST /elasticsearch/s/_doc",
        "POST /v1/flush",
        "POST /v1/query",
        "GET /v1/streams",
        "GET /metrics",
    ];
    for route in routes {
        for header in
            [("Origin", "https://other.example"), ("Origin", "null"), ("Host", "rebound.example:7070")]
        {
            assert!(
                !server
                    .ask(route, &[header, JSON], "{}")
                    .is(403, "")
                    .headers
                    .contains_key("access-control-allow-origin")
            );
        }
    }
    assert_eq!(server.json(&["get"]), json!([]));
    for header in [
        ("Origin", &*format!("http://{}", server.http)),
        ("Host", "localhost:7070"),
        ("Host", "[::1]:1"),
        ("Host", "logs.example"),
    ] {
        server.ask("POST /v1/flush", &[header], "").is(204, "");
    }
    server.ask(routes[0], &[("Origin", "http://localhost:3000")], "{}").is(200, "");
    server.ask("POST /v1/flush", &[("Origin", "http://localhost:3000")], "").is(403, "");
}
