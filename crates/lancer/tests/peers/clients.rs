//! The official Python clients of Elasticsearch and OpenTelemetry, and another implementation of Avro.

use serde_json::json;

use crate::harness::*;
use crate::run;

pub fn python(script: &str, arguments: &[&str]) {
    let script = format!("{}/tests/peers/python/{script}", env!("CARGO_MANIFEST_DIR"));
    run("python3", &[&[script.as_str()], arguments].concat(), "install Python");
}

/// A server with TLS and tokens, and the arguments by which a script reaches it.
pub fn guarded(more: &str) -> (Server, [String; 3]) {
    let mut server = Server::stopped();
    Authority::new(server.dir.path(), "ca").issue(server.dir.path(), "server");
    server.start_with(&format!(
        "admin_token_file: DIR/admin\ntls_cert: DIR/server.pem\ntls_key: DIR/server.key\n{more}"
    ));
    let (url, trusted) = (format!("https://{}", server.http), server.path("ca.pem").display().to_string());
    server.variables.extend([("LANCER_SERVER", url.clone()), ("LANCER_CA_CERT", trusted.clone())]);
    let token = server.token("shipper", "ingest", "app");
    (server, [url, trusted, token])
}

#[test]
fn the_elasticsearch_client_sets_up_and_sends_dated_indexes_to_one_stream() {
    let (server, arguments) = guarded("");
    python("send_bulk.py", &arguments.each_ref().map(String::as_str));
    assert_eq!(
        server.query("select count(*) as events, sum(n) as n, count(distinct _index) as indexes, min(_time) as first, min(host.name) as host from app"),
        json!([{"events": 5001, "n": (0..=5000).sum::<u64>(), "indexes": 3, "first": "2024-12-01T08:00:00Z", "host": "播放"}])
    );
}

#[test]
fn the_opentelemetry_exporter_sends_logs_with_their_traces() {
    let (server, arguments) = guarded("");
    python("send_otlp.py", &arguments.each_ref().map(String::as_str));
    let sql = r#"select count(*) as events, count(distinct attributes.n) as n, count(distinct trace_id) as traces, min(length(span_id)) as span, min(attributes.tags) as tags from app
        where (body, severity_text, severity_number, scope.name, resource."service.name") = ('paid in €', 'WARN', 13, 'checkout', 'cart') and _time = '2024-12-01T08:00:00.5Z'"#;
    assert_eq!(
        server.query(sql),
        json!([{"events": 3000, "n": 1000, "traces": 3, "span": 16, "tags": [1.5, 2.5]}])
    );
}

#[test]
fn avro_from_another_implementation_is_checked_and_sent() {
    let (folder, server) = (Folder::with(&[]), Server::new());
    python("write_avro.py", &[&folder.path("")]);
    for file in ["null.avro", "deflate.avro", "snappy.avro"] {
        assert_eq!(folder.check(&["--rule", "sum(n) = 49995000", file])[0]["verdict"], "pass");
    }
    server.run(&["send", "s", &folder.path("snappy.avro")]).ok();
    folder.write("s.yaml", "stream: s\nformat: {avro: {file: play.avsc}}");
    server.run(&["apply", &folder.path("s.yaml")]).ok();
    server.run(&["send", "s", &folder.path("delimited.bin")]).ok();
    assert_eq!(
        server.query("select concat_ws(' ', _time, day, price, id, kind, labels.os, tags) as row, count(*) as events from s group by 1"),
        json!([{"row": r#"2024-12-01T08:00:00Z 2024-12-01 -1234.50 00000000-0000-0000-0000-000000000007 STOP tv [a, ]"#, "events": 20_000}])
    );
}

#[test]
fn a_validator_takes_the_manuals_yaml_by_the_json_schemas_and_refuses_mistakes() {
    python("check_schemas.py", &[concat!(env!("CARGO_MANIFEST_DIR"), "/../..")]);
}
