//! Formats: telling them, sending them, and changing them while events are in the buffer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::{StatusCode, Uri};
use serde_json::json;

use crate::harness::*;

#[test]
fn a_years_old_nginx_log_needs_no_configuration() {
    let line = |n: usize| {
        format!(
            "10.0.0.{} - - [{:02}/Mar/{}:13:55:36 +0100] \"GET /{n} HTTP/1.1\" {} 5 \"-\" \"curl/7\"\n",
            n % 250,
            1 + n % 28,
            2015 + n / 1000,
            [200, 200, 404][n % 3]
        )
    };
    let (server, folder) =
        (Server::new(), Folder::with(&[("access.log", &(0..3000).map(line).collect::<String>())]));
    assert_eq!(server.run(&["send", "web", &folder.path("access.log")]).ok().stderr, "");
    let statuses =
        || server.query("select status, count(*) as n from web where user is null group by 1 order by 1");
    assert_eq!(statuses(), json!([{"status": 200, "n": 2000}, {"status": 404, "n": 1000}]));
    server.flush();
    assert_eq!(statuses()[1]["n"], 1000);
    assert!(server.path("warehouse/web/dt=2015-03-01/hour=12").is_dir());

    server.apply("stream: web\nrules: ['count() > 0']").ok();
    assert_eq!(server.json(&["get", "web"])["format"], "access_log");
    assert_eq!(folder.check(&["--rule", "count_if(status = 404) = 0", "access.log"])[0]["value"], 1000);
    assert!(folder.run(&["profile", "access.log"]).ok().stdout.contains("missing_percent(user_agent) < 10%"));
}

#[test]
fn send_gives_a_new_stream_the_format_of_its_input_and_warns_of_another() {
    let server = Server::new();
    for (format, input, column) in [
        ("syslog", "Dec 25 08:00:00 web-1 sshd[42]: hi\n", "proc_id"),
        ("logfmt", "level=info n=42\n", "n"),
        ("csv", "id;n\n1;42\n2;42\n", "n"),
        ("log", "42\n", "message"),
    ] {
        assert_eq!(server.send(format, input).stderr, "");
        assert_eq!(
            server.query(&format!("select distinct cast({column} as int) as n from {format}")),
            json!([{"n": 42}])
        );
        assert!(
            server
                .json(&["get"])
                .as_array()
                .unwrap()
                .iter()
                .any(|stream| stream["stream"] == format && stream["format"] == format)
        );
    }
    assert!(
        server
            .send("logfmt", "{\"n\":1}\n")
            .stderr
            .contains("standard input is json, but stream logfmt is logfmt")
    );
}

#[test]
fn csv_is_matched_to_a_streams_columns_however_it_comes() {
    let folder = Folder::with(&[
        ("a.csv", "\u{feff}Orders\r\n\r\nid;day;amount\r\n1;25.12.2026;1.234,5\r\n2;;;surplus\r\n"),
        ("b.csv", "Amount,ID,Day\n2,3,2026-12-26\n"),
        ("c.csv", "id,day,amount\n9,01/02/2026,1\n"),
    ]);
    let server = Server::new();
    server.run(&["send", "orders", &folder.path("a.csv"), &folder.path("b.csv")]).ok();
    server.run(&["send", "orders", &folder.path("c.csv")]).fails_with("--date-order");
    server.send("orders", "4;\"2026-12-27\";3\n");
    assert_eq!(server.post("orders", &[], "ID;Day;Amount\n5;\"two\nlines\";4\n\n").1, json!({"accepted": 1}));
    server
        .ask("POST /v1/streams/orders/events", &[], "amount;id;day\n1;2;3\n")
        .is(400, "the CSV header does not match the stream's columns");
    server.flush();
    assert_eq!(
        server.query("select concat_ws(' ', id, day, amount) as row from orders order by id"),
        json!([{"row": "1 2026-12-25 1234.5"}, {"row": "3 2026-12-26 2.0"}, {"row": "4 2026-12-27 3.0"}, {"row": "5 two\nlines 4.0"}])
    );
    assert!(
        server.json(&["dead-letters", "list", "orders"])[0]["event"].as_str().unwrap().contains("surplus")
    );
    server.ask("POST /v1/streams/new/events", &[("Content-Type", "text/csv")], "a\tb\n1\t2\n").is(200, ":1");
    assert_eq!(server.query("select a, b from new"), json!([{"a": 1, "b": 2}]));
}

#[test]
fn older_events_are_read_by_the_format_that_they_came_in() {
    let folder = Folder::with(&[
        (
            "protos/app/play.proto",
            "syntax = 'proto3';\nimport \"app/kind.proto\"; // import \"gone.proto\";\nmessage Play { int64 n = 1; Kind kind = 2; }",
        ),
        ("protos/app/kind.proto", "syntax = 'proto3'; enum Kind { START = 0; }"),
        ("play.avsc", r#"{"type": "record", "name": "Play", "fields": [{"name": "n", "type": "long"}]}"#),
    ]);
    let mut server = Server::new();
    for (format, event) in [
        ("json", &b"{\"n\":1}"[..]),
        (r"{regex: '^(?<n>\d+) '}", b"2 plays"),
        ("{csv: {columns: [m, n]}}", b"0,3"),
        ("{avro: {file: play.avsc}}", b"\x08"),
        ("{protobuf: {file: protos/app/play.proto}}", b"\x08\x05"),
    ] {
        folder.write("s.yaml", format!("stream: s\nsinks: {{}}\nformat: {format}"));
        server.run(&["apply", &folder.path("s.yaml")]).ok();
        assert!(
            server.apply(&server.run(&["get", "s"]).stdout).ok().stdout.contains("unchanged"),
            "{format}"
        );
        assert_eq!(server.post("s", &[], event).0, 200);
    }
    assert_eq!(
        server
            .post("s", &[("Content-Type", "application/x-protobuf; delimited=true")], b"\x02\x08\x06\x00")
            .1,
        json!({"accepted": 2})
    );
    server.send("s", b"\x02\x08\x07");
    Outcome::of(&mut server.client(&["send", "s"]), b"\x02\x08").fails_with("in the middle of an event");
    folder.write("plays.bin", b"\x02\x08\x06\x02\x08\x07");
    assert_eq!(folder.check(&["s.yaml", "--rule", "sum(n) = 13", "plays.bin"])[0]["verdict"], "pass");

    drop(folder);
    server.crash_and_restart();
    server.apply("stream: s\nformat: text").ok();
    server.flush();
    assert_eq!(numbers(&server.warehouse("s"), "n"), [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn a_mistake_in_a_format_is_refused_with_its_place() {
    let server = Server::new();
    for (format, problem) in [
        ("acess_log", "did you mean `access_log`"),
        ("csv", "{csv: {columns: [a, b]}}"),
        ("{csv: {colums: [a]}}", "did you mean `columns`"),
        ("{regex: '(a'}", "unclosed group"),
        ("{regex: 'a+'}", "no named group"),
        ("{avro: {schema: '{\"type\": \"recrd\"}'}}", "not an Avro schema"),
        ("{avro: {registry: 'registry:8081'}}", "a registry is a URL"),
        ("{avro: {file: absent.avsc}}", "cannot read"),
        ("{protobuf: {proto: 'message A { int x = 1 }'}}", "proto:1:"),
        ("{protobuf: {proto: 'message A {} message B {}'}}", "A, B"),
    ] {
        let refusal = server.apply(&format!("stream: s\nformat: {format}"));
        assert!(refusal.stderr.contains("standard input:2:"), "{refusal:?}");
        refusal.fails_with(problem);
    }
}

#[test]
fn avro_waits_for_a_registry_that_is_down_and_follows_its_schemas() {
    let (runtime, is_up) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, state) = (listener.local_addr().unwrap(), is_up.clone());
    let answer = async move |uri: Uri| {
        let record = |name, fields| json!({"type": "record", "name": name, "fields": fields}).to_string();
        let found = match uri.path() {
            _ if !state.load(Ordering::Relaxed) => return (StatusCode::SERVICE_UNAVAILABLE, String::new()),
            "/schemas/ids/1" => json!({"schema": record("Play", json!([{"name": "n", "type": "int"}]))}),
            "/schemas/ids/2" => {
                json!({"schema": record("Play", json!([{"name": "device", "type": "Device"}, {"name": "n", "type": "long"}])), "references": [{"name": "Device", "subject": "devices", "version": 3}]})
            }
            "/subjects/devices/versions/3" => {
                json!({"schema": record("Device", json!([{"name": "os", "type": "string"}]))})
            }
            _ => return (StatusCode::NOT_FOUND, json!({"error_code": 40403}).to_string()),
        };
        (StatusCode::OK, found.to_string())
    };
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

    let server = Server::new();
    let applied = server
        .apply(&format!("stream: s\nformat: {{avro: {{registry: 'http://me:s3cr3t@{address}'}}}}"))
        .ok();
    for event in [&b"\0\0\0\0\x01\x02"[..], b"\0\0\0\0\x02\x04tv\x04", b"\0\0\0\0\x09\x06"] {
        assert_eq!(server.post("s", &[], event).0, 200);
    }
    let audit = eventually("the sink's error", || {
        Some(server.run(&["audit", "s"])).filter(|audit| audit.stderr.contains("503"))
    });
    assert!(!format!("{applied:?}{audit:?}{:?}", server.run(&["get", "s"])).contains("s3cr3t"));
    is_up.store(true, Ordering::Relaxed);
    eventually("the registry to be asked again", || (server.run(&["flush"]).code == 0).then_some(()));
    assert_eq!(
        server.query("select n, device.os as os from s order by n"),
        json!([{"n": 1, "os": null}, {"n": 2, "os": "tv"}])
    );
    assert_eq!(server.json(&["dead-letters", "list", "s"])[0]["reason"], "the registry has no schema 9");
}
