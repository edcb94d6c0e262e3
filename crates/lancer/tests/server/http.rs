//! Events over HTTP, as people and programs really send them.

use std::io::Write;

use serde_json::{Value, json};

use crate::harness::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_usual_body_is_two_events() {
    let server = Server::new();
    let lines = b"{\"a\":1}\n{\"a\":2}\n";
    let bodies: [(Vec<u8>, (&str, &str)); 10] = [
        (br#"{"a":1}{"a":2}"#.into(), ("Content-Type", "application/x-www-form-urlencoded")),
        (lines.into(), ("Content-Type", "application/x-ndjson")),
        (lines.into(), ("Content-Type", "text/plain")),
        (b"{\"a\":1}\r\n\r\n\r\n{\"a\":2}\r\n".into(), ("Content-Type", "application/json")),
        (br#"[{"a":1},{"a":2}]"#.into(), ("Content-Type", "application/json")),
        (b"{\n  \"a\": 1\n}\n{\n  \"a\": 2\n}".into(), ("Content-Type", "application/json")),
        (
            b"\xef\xbb\xbf[\n  {\n    \"a\": 1\n  },\n  {\n    \"a\": 2\n  }\n]".into(),
            ("Content-Type", "application/json"),
        ),
        (gzip(lines), ("Content-Encoding", "gzip")),
        (gzip(lines), ("Content-Type", "application/gzip")),
        (zstd::encode_all(&lines[..], 1).unwrap(), ("Content-Encoding", "zstd")),
    ];
    for (at, (body, header)) in bodies.iter().enumerate() {
        assert_eq!(
            server.post(&format!("s{at}"), &[*header], body.clone()),
            (200, json!({"accepted": 2})),
            "body {at}"
        );
    }
    server.flush();
    for at in 0..bodies.len() {
        assert_eq!(numbers(&server.warehouse(&format!("s{at}")), "a"), [1, 2], "body {at}");
    }
}

#[test]
fn a_broken_line_is_a_dead_letter_with_its_bytes() {
    let server = Server::new();
    server.post("s", &[], &b"{\"a\":1}\n{\"a\":\n{\"a\":2}\n{\"a\":\"\xff\"}\n{\"a\":3}"[..]);
    server.flush();
    assert_eq!(numbers(&server.warehouse("s"), "a"), [1, 2, 3]);
    assert_eq!(server.ledger("s", "warehouse"), [3, 2, 0, 0, 0]);
    let letters = server.json(&["dead-letters", "list", "s"]);
    assert_eq!((&letters[0]["event"], &letters[0]["seq"]), (&json!("{\"a\":"), &json!(1)));
    assert_eq!(
        (&letters[1]["event_base64"], &letters[1]["reason"]),
        (&json!("eyJhIjoi/yJ9"), &json!("not UTF-8 at byte 6"))
    );
}

#[test]
fn awkward_values_survive_and_older_files_read_with_newer() {
    let server = Server::new();
    for body in AWKWARD {
        server.post("s", &[], body);
        server.flush();
    }
    let sql = r#"select v, big, huge, "userId", userid_2, "a.b", a, _time_2, dt_2, hour_2, _empty, twice, _extra from s order by n"#;
    let rows = server.json(&["query", sql]);
    let present = |row: &Value| {
        json!(row.as_object().unwrap().values().filter(|value| !value.is_null()).collect::<Vec<_>>())
    };
    assert_eq!(
        rows.as_array().unwrap().iter().map(present).collect::<Vec<_>>(),
        [
            json!([1.0, 9007199254740993_u64, "18446744073709551615", 1, 2, 3, {"b_2": 4, "c": null}, r#"{"o":{}}"#]),
            json!([1.5, {"b_2": null, "c": 10}, "x", 5, 6, 7, 9, r#"{"twice":8}"#]),
            json!([r#"{"v":"n/a"}"#]),
        ]
    );
    assert_eq!(server.json(&["audit", "s"])["sinks"]["warehouse"]["wrong_type"], 1);
    let renamed =
        json!({"id": 106, "name": "userid_2", "type": "int", "field": "userid", "source": "inferred"});
    assert!(server.json(&["schema", "s"]).as_array().unwrap().contains(&renamed));
}

#[test]
fn a_new_key_in_every_event_goes_to_extra_past_the_column_limit() {
    let server = Server::new();
    server.post("s", &[], (0..1200).map(|n| format!("{{\"key{n}\":{n}}}\n")).collect::<String>());
    server.flush();
    assert_eq!(server.json(&["schema", "s"]).as_array().unwrap().len(), 1000 + 5);
    let rows = server.warehouse("s");
    assert_eq!(
        (rows.len(), &rows[999]["key999"], &rows[1199]["_extra"]),
        (1200, &json!(999), &json!(r#"{"key1199":1199}"#))
    );
}

#[test]
fn events_are_filed_by_their_time_unless_it_cannot_be_believed() {
    let server = Server::with("stream: s\ntime: {field: at, zone: Europe/Berlin}");
    let same = [
        "1733040000",
        "1733040000000",
        "1733040000000000",
        "1733040000000000000",
        "1733040000.0",
        "\"1733040000\"",
    ];
    let written = ["\"2024-12-01 09:00:00,000\"", "\"2024-12-01T16:00:00+08:00\""];
    let doubtful = ["null", "\"soon\"", "0", "\"1970-01-02\"", "\"2099-01-01\"", "\"2099-06-01\""];
    let times = same.iter().chain(&written).chain(&["\"2024-03-31 02:30:00\""]).chain(&doubtful);
    server.post("s", &[], times.map(|time| format!("{{\"at\":{time}}}\n")).collect::<String>());
    server.flush();

    let rows = server.warehouse("s");
    assert_eq!(rows.len(), 15);
    assert_eq!(rows[0]["_time"], "2024-03-31T01:30:00Z");
    assert!(rows[1..9].iter().all(|row| row["_time"] == "2024-12-01T08:00:00Z"), "{rows:?}");
    let files = files_under(&server.path("warehouse/s"));
    let hours: Vec<_> =
        files.iter().filter(|file| file.ends_with(".parquet")).map(|file| &file[..21]).collect();
    let arrival = rows[9]["_received"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap()
        .in_tz("Europe/Berlin")
        .unwrap();
    assert_eq!(
        hours,
        ["dt=2024-03-31/hour=03", "dt=2024-12-01/hour=09", &arrival.strftime("dt=%F/hour=%H").to_string()]
    );
    let counts = &server.json(&["audit", "s"])["sinks"]["warehouse"];
    assert_eq!((&counts["untimed"], &counts["late"]), (&json!(6), &json!(9)));
}

#[test]
fn the_same_key_and_body_are_delivered_once_even_across_a_restart() {
    let mut server = Server::new();
    let post = |server: &Server, key, body: &str| {
        assert_eq!(server.post("s", &[("Idempotency-Key", key)], body).1["accepted"], 1)
    };
    post(&server, "a", r#"{"n":1}"#);
    post(&server, "a", r#"{"n":1}"#);
    server.crash_and_restart();
    post(&server, "a", r#"{"n":1}"#);
    post(&server, "a", r#"{"n":2}"#);
    post(&server, "b", r#"{"n":1}"#);
    server.flush();
    assert_eq!(numbers(&server.warehouse("s"), "n"), [1, 1, 2]);
    assert_eq!(server.json(&["audit", "s"])["duplicates"], 2);
}

#[test]
fn a_request_refused_for_back_pressure_stores_nothing() {
    let server = Server::stopped();
    std::fs::write(server.path("warehouse"), "in the way").unwrap();
    let mut server = server;
    server.start(&[]);
    server.apply("stream: s\nbuffer: {quota: 1MiB}").ok();
    let mut sent = 0;
    let refusal = loop {
        match server.post("s", &[], numbered(sent..sent + 2000)) {
            (200, _) => sent += 2000,
            refusal => break refusal,
        }
    };
    assert!(refusal.0 == 429 && refusal.1["error"].as_str().unwrap().contains("quota"), "{refusal:?}");
    assert_eq!(server.post("other", &[], "{}").0, 200, "another stream is not held up");
    assert_eq!(server.ledger("s", "warehouse"), [0, 0, 0, sent, 0]);

    std::fs::remove_file(server.path("warehouse")).unwrap();
    eventually("room", || (server.post("s", &[], numbered(sent..sent + 1)).0 == 200).then_some(()));
    server.flush();
    assert!(numbers(&server.warehouse("s"), "n").into_iter().eq(0..=sent));
}

#[test]
fn bad_requests_are_refused_whole_with_their_cause() {
    let server = Server::new();
    let whole = gzip(numbered(0..1000).as_bytes());
    for (stream, header, body, status, cause) in [
        ("s", ("Content-Encoding", "gzip"), whole[..whole.len() / 2].to_vec(), 400, "cannot read the body"),
        ("s", ("Content-Encoding", "br"), b"{}".to_vec(), 400, "gzip or zstd"),
        ("s", ("Content-Type", "multipart/form-data"), b"{}".to_vec(), 400, "--data-binary"),
        ("s", ("Accept", "*/*"), vec![b' '; (32 << 20) + 1], 413, "32 MiB"),
        ("s", ("Accept", "*/*"), zstd::encode_all(&vec![b' '; 33 << 20][..], 1).unwrap(), 413, "32 MiB"),
        ("..%2Fup", ("Accept", "*/*"), b"{}".to_vec(), 400, "not a valid name"),
    ] {
        let (found, answer) = server.post(stream, &[header], body);
        assert!(found == status && answer["error"].as_str().unwrap().contains(cause), "{found} {answer}");
    }
    assert_eq!(server.post("s", &[], "\n"), (200, json!({"accepted": 0})));
    assert_eq!(server.json(&["get"]), json!([]));
}

#[test]
fn plain_lines_make_a_text_stream() {
    let server = Server::new();
    server.post("s", &[("Content-Type", "text/plain")], "first\r\n\r\n{second}\n");
    server.post("s", &[], r#"{"third": 3}"#);
    assert_eq!(
        server.json(&["query", "select message from s"]),
        json!([{"message": "first"}, {"message": "{second}"}, {"message": r#"{"third": 3}"#}])
    );
}

#[test]
fn slow_uploads_hold_up_nobody() {
    let server = Server::new();
    let start = |_| {
        let mut socket = std::net::TcpStream::connect(&server.http).unwrap();
        let part = numbered(0..10_000);
        write!(socket, "POST /v1/streams/slow/events HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{part}\r\n", part.len()).unwrap();
        socket
    };
    let slow: Vec<_> = (0..5).map(start).collect();
    for events in [1, 100_000] {
        assert_eq!(server.post("s", &[], numbered(0..events)).1["accepted"], events);
    }
    // Had the others waited for them, these would have been cut off by now.
    for mut socket in slow {
        socket.write_all(b"0\r\n\r\n").unwrap();
        assert!(std::io::read_to_string(socket).unwrap().ends_with(r#"{"accepted":10000}"#));
    }
}

#[test]
fn numbered_events_are_delivered_once_however_they_are_batched_and_their_drops_count_once() {
    let (server, vectors) = (
        Server::new(),
        serde_json::from_str::<serde_json::Value>(include_str!("../../../../sdk/vectors.json")).unwrap(),
    );
    let requests = vectors["requests"].as_array().unwrap();
    for request in requests.iter().rev().chain(requests) {
        server
            .ask(
                &format!("POST {}", request["path"].as_str().unwrap()),
                &[],
                request["body"].as_str().unwrap(),
            )
            .is(200, "");
    }
    let path = requests[0]["path"].as_str().unwrap();
    server.ask(&format!("POST {path}"), &[], "{}\n{}\n{}\n{\"n\":4}").is(200, "");
    server.ask(&format!("POST {}", path.replace("&seq=0", "")), &[], "{}").is(400, "needs `seq`");
    let audit = server.json(&["audit", "clicks"]);
    assert_eq!([&audit["accepted"], &audit["duplicates"], &audit["missing"]], [4, 6, 3]);
}

#[test]
fn a_connection_serves_requests_with_pauses_anywhere() {
    use std::io::{Read, Write};

    let server = Server::new();
    let mut socket = std::net::TcpStream::connect(&server.http).unwrap();
    let request =
        "POST /v1/streams/s/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 7\r\n\r\n{\"n\":1}";
    let requests = request.repeat(4) + &request.replace("Host", "Connection: close\r\nHost");
    let cuts = [0, request.len(), 2 * request.len() + 9, 4 * request.len() - 3, requests.len()];
    for piece in cuts.windows(2) {
        socket.write_all(&requests.as_bytes()[piece[0]..piece[1]]).unwrap();
        // Longer than a connection keeps its buffers.
        std::thread::sleep(std::time::Duration::from_millis(700));
    }
    let mut answers = String::new();
    socket.read_to_string(&mut answers).unwrap();
    assert_eq!(answers.matches("200 OK").count(), 5, "{answers}");
}
