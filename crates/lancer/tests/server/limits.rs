//! Past each limit: a quick refusal that names it, and the server goes on.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use flate2::write::GzEncoder;
use lancer_wire::{BatchBuilder, Codec, Envelope, FORMAT_LABEL, Frame, Origin, ProducerId};
use serde_json::json;

use crate::harness::*;
use crate::logstream::{converse, session};

/// Generous for a debug build on a busy machine, and less than the server waits for a sender that has stalled.
const DEADLINE: Duration = Duration::from_secs(20);
/// This includes the pages of a debug binary.
const MAX_RESIDENT_KIB: u64 = 512 << 10;
pub const JSON: &[(&str, &str)] = &[("Content-Type", "application/json")];

#[track_caller]
pub fn quickly<T>(limit: &str, refuse: impl FnOnce() -> T) -> T {
    let (started, refusal) = (Instant::now(), refuse());
    assert!(started.elapsed() < DEADLINE, "{limit:?} took {:?}", started.elapsed());
    refusal
}

/// Checks that it still takes and delivers events, and has never held much memory.
#[track_caller]
pub fn goes_on(server: &Server) {
    server.ask("POST /v1/streams/after/events", &[], numbered(0..3)).is(200, "");
    server.run(&["flush", "after"]).ok();
    assert_eq!(numbers(&server.warehouse("after"), "n"), [0, 1, 2]);
    if cfg!(target_os = "linux") {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", server.pid().as_raw_nonzero())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        assert!(peak.trim().parse::<u64>().unwrap() < MAX_RESIDENT_KIB, "it has held {} KiB", peak.trim());
    }
}

/// So many items with commas between. In each, `#` is its number.
pub fn listed(count: usize, item: &str) -> String {
    (0..count).map(|n| item.replace('#', &n.to_string())).collect::<Vec<_>>().join(", ")
}

/// Sends some bytes to the HTTP port, and returns the answer's status with the connection, of which no more is read.
fn begin(server: &Server, request: &str) -> (u16, TcpStream) {
    let (mut socket, mut start) = (TcpStream::connect(&server.http).unwrap(), [0; "HTTP/1.1 200".len()]);
    socket.set_read_timeout(Some(DEADLINE)).and_then(|()| socket.write_all(request.as_bytes())).unwrap();
    socket.read_exact(&mut start).unwrap();
    (String::from_utf8_lossy(&start[9..]).parse().unwrap(), socket)
}

#[test]
fn a_stream_past_its_rate_is_refused_alone_and_a_patient_sender_loses_nothing() {
    let server = Server::with(
        "stream: slow\nrate_limit: {events: 20}\n---\nstream: paced\nrate_limit: {bytes: 500KB}",
    );
    let post =
        |stream: &str| server.ask(&format!("POST /v1/streams/{stream}/events"), &[], numbered(0..1000));
    post("slow").is(200, "");
    let refused = post("slow").is(429, "rate limit of 20 events a second");
    assert!(refused.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap() > 20);
    server.ask("POST /v1/streams/slow/events", &[], numbered(0..1201)).is(413, "60 seconds");
    server
        .ask("POST /elasticsearch/slow/_bulk", &[], "{\"index\":{}}\n{}\n".repeat(1201))
        .is(413, "60 seconds");
    server
        .ask("POST /elasticsearch/slow/_bulk", &[], "{\"index\":{}}\n{}\n")
        .is(429, "es_rejected_execution_exception");
    post("other").is(200, "");
    server.apply("stream: slow").ok();
    post("slow").is(200, "");
    server.wait_for("slow", 2000);

    server.send("paced", numbered(0..50_000));
    server.wait_for("paced", 50_000);
}

#[test]
fn connections_past_the_limit_are_told_so_and_idle_ones_are_closed() {
    let syslog = free_address();
    let mut server = Server::configured("max_connections: 2");
    let held = [(); 2].map(|()| TcpStream::connect(&server.http).unwrap());
    server.ask("GET /healthz", &[], "").is(503, "limit of 2 connections");
    drop(held);
    eventually("room", || (server.get("/healthz").0 == 200).then_some(()));

    server.signal(rustix::process::Signal::TERM);
    server.start(&["--idle-timeout", "1s", "--syslog", &syslog]);
    let hello = lancer_wire::Frame::Hello { version: 1, token: String::new() }.encode();
    let hello = bytes::Buf::reader(hello).bytes().map(Result::unwrap).collect::<Vec<_>>();
    for (address, start) in
        [(&server.http, &b"GET /hea"[..]), (&server.logstream, &hello), (&syslog, b"<13>unfinished")]
    {
        let mut socket = TcpStream::connect(address).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(25)))
            .and_then(|()| socket.write_all(start))
            .unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    server.wait_for("syslog", 1);
}

#[test]
fn a_sender_that_stalls_is_told_to_send_again_and_is_cut_off() {
    let mut server = Server::stopped();
    server.start(&["--idle-timeout", "2s"]);
    let stall = |address: &str, start: &[u8]| {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).and_then(|()| socket.write_all(start)).unwrap();
        socket
    };
    let until_closed = |mut socket: TcpStream| {
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        answer
    };
    let requests = ["/v1/logs", "/v1/streams/s/events", "/elasticsearch/s/_bulk", "/v1/query"].map(|path| {
        let head = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 99";
        (path, stall(&server.http, format!("POST {path} HTTP/1.1\r\n{head}\r\n\r\n{{}}\n").as_bytes()))
    });
    let mut events = BatchBuilder::default();
    events.push(b"{}").unwrap();
    let envelope = Envelope::new("s", ProducerId(1), Origin::Client, Codec::None).unwrap();
    let frames = session([events.seal(&envelope, 0, 0).unwrap()]);
    let batch = stall(&server.logstream, &frames[..frames.len() - 1]);

    let limit = "did not arrive within 2s";
    for (path, socket) in requests {
        let answer = String::from_utf8(until_closed(socket)).unwrap();
        assert!(
            answer.starts_with("HTTP/1.1 503") && answer.contains("retry-after: 1") && answer.contains(limit),
            "{path}: {answer}"
        );
    }
    let mut replies = bytes::BytesMut::from(&until_closed(batch)[..]);
    let last = std::iter::from_fn(|| Frame::decode(&mut replies).unwrap()).last();
    assert!(
        matches!(&last, Some(Frame::Refused(refusal)) if refusal.retry && refusal.reason.contains(limit)),
        "{last:?}"
    );
    assert_eq!(server.json(&["get"]), json!([]));
    goes_on(&server);
}

#[test]
fn a_request_that_is_small_only_until_it_is_unpacked_is_refused() {
    let server = Server::new();
    let mut bomb = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![b' '; 33 << 20]).unwrap();
    let bomb = bomb.finish().unwrap();
    for route in ["POST /v1/logs", "POST /elasticsearch/_bulk", "POST /v1/streams/s/events"] {
        server.ask(route, &[("Content-Encoding", "gzip")], bomb.clone()).is(413, "32 MiB");
    }
    server
        .ask("POST /elasticsearch/s/_bulk", &[], "{\"index\":{}}\n{}\n".repeat(100_001))
        .is(413, "100000 actions");

    let resource =
        format!(r#"{{"attributes":[{{"key":"k","value":{{"stringValue":"{}"}}}}]}}"#, "x".repeat(1 << 20));
    let logs = |resource: &str, records: &str| {
        server.ask(
            "POST /v1/logs",
            &[],
            format!(
                r#"{{"resourceLogs":[{{"resource":{resource},"scopeLogs":[{{"logRecords":[{records}]}}]}}]}}"#
            ),
        )
    };
    logs(&resource, &["{}"; 40].join(",")).is(413, "32 MiB");
    logs(
        "{}",
        &format!(r#"{{"body":{}{{}}{}}}"#, r#"{"arrayValue":{"values":["#.repeat(5000), "]}}".repeat(5000)),
    )
    .is(400, "recursion limit");
    assert_eq!(server.json(&["get"]), json!([]));
    goes_on(&server);
}

#[test]
fn events_past_a_limit_of_their_request_are_refused_whole() {
    let server = Server::new();
    // It unpacks to four times the memory that the server may use.
    let bomb = zstd::encode_all(&vec![b' '; 1 << 20][..], 1).unwrap().repeat(2048);
    let long_name = format!("POST /v1/streams/{}/events", "s".repeat(129));
    for (line, body, status, limit) in [
        ("POST /v1/streams/s/events", bomb.clone(), 413, "32 MiB"),
        ("POST /v1/logs", bomb, 413, "32 MiB"),
        ("POST /v1/streams/s/events", b"x\n".repeat(1_000_001), 413, "1,000,000 events"),
        (long_name.as_str(), b"x".to_vec(), 400, "up to 128 letters"),
    ] {
        quickly(limit, || server.ask(line, &[("Content-Type", "text/plain")], body)).is(status, limit);
    }
    let mut head = "POST /v1/streams/s/events HTTP/1.1\r\nHost: localhost\r\nCookie: ".to_owned();
    head += &"x".repeat((256 << 10) - head.len());
    assert_eq!(begin(&server, &head).0, 431);
    for (headers, status) in [(100_usize, 200), (101, 431)] {
        let head =
            format!("GET /healthz HTTP/1.1\r\nHost: localhost\r\n{}\r\n", "A: b\r\n".repeat(headers - 1));
        assert_eq!(begin(&server, &head).0, status);
    }
    assert_eq!(server.json(&["get"]), json!([]));
    goes_on(&server);
}

#[test]
fn frames_and_batches_past_a_limit_are_refused_for_good() {
    let server = Server::new();
    let sealed = |format: &str| {
        let bare = Envelope::new("s", ProducerId(1), Origin::Client, Codec::None).unwrap();
        let envelope = format.as_bytes().chunks(255).fold(bare, |envelope, piece| {
            envelope.with_label(FORMAT_LABEL, str::from_utf8(piece).unwrap()).unwrap()
        });
        let mut events = BatchBuilder::default();
        events.push(b"{}").unwrap();
        session([events.seal(&envelope, 0, 0).unwrap()])
    };
    // A frame starts with its length and its type. A batch's header is judged before its checksum.
    let claiming = |at: usize, value: u32| {
        let mut bytes = sealed("json");
        bytes[session([]).len() + 5 + at..][..4].copy_from_slice(&value.to_le_bytes());
        bytes
    };
    let long_hello = [&((16_u32 << 10) + 1).to_le_bytes()[..], &session([])[4..]].concat();
    let wide = format!(r#"{{"csv":{{"columns":[{}]}}}}"#, listed(1001, r##""c#""##));
    for (bytes, limit) in [
        (long_hello, "limit of 16384"),
        (claiming(40, 1_000_001), "1,000,000 events"),
        (claiming(44, (32 << 20) + 1), "32 MiB"),
        (sealed(&wide), "1001 columns, and the limit is 1000"),
    ] {
        let last = quickly(limit, || converse(&server, &bytes)).pop();
        assert!(
            matches!(&last, Some(Frame::Refused(refusal)) if !refusal.retry && refusal.reason.contains(limit)),
            "{limit}: {last:?}"
        );
    }
    assert_eq!(server.json(&["get"]), json!([]));
    goes_on(&server);
}

#[test]
fn a_line_past_its_limit_is_cut_and_counted() {
    let address = free_address();
    let server = Server::configured(&format!("listeners: [{{lines: {address}, stream: s}}]"));
    TcpStream::connect(&address).unwrap().write_all(("x".repeat(3 << 19) + "\n").as_bytes()).unwrap();
    quickly("1 MiB", || server.wait_for("s", 2));
    assert_eq!(
        server.query("select sum(octet_length(message)) as bytes from s"),
        json!([{"bytes": 3 << 19}])
    );
    assert_eq!(server.metric("messages_cut_total"), 1);
    goes_on(&server);
}

#[test]
fn unfinished_lines_are_cut_once_their_listener_holds_too_much() {
    let address = free_address();
    let server = Server::configured(&format!("listeners: [{{lines: {address}, stream: s}}]"));
    // No line is too long by itself, and together they are over 64 MiB.
    let line = vec![b'x'; 1 << 20];
    let _open = [(); 66].map(|()| {
        let mut socket = TcpStream::connect(&address).unwrap();
        socket.write_all(&line).unwrap();
        socket
    });
    quickly("64 MiB", || eventually("a cut", || (server.metric("messages_cut_total") > 0).then_some(())));
    goes_on(&server);
}

#[test]
fn an_event_past_a_limit_of_its_format_is_a_dead_letter() {
    let server = Server::new();
    let avro = |kind: serde_json::Value| {
        let schema = json!({"type": "record", "name": "Node", "fields": [{"name": "next", "type": kind}]});
        json!({"avro": {"schema": schema.to_string()}})
    };
    let protobuf = json!({"protobuf": {"proto": r#"syntax = "proto3"; message Node { Node next = 1; }"#}});
    let deep_json = format!(r#"{{"a":{}{}}}"#, "[".repeat(127), "]".repeat(127));
    // Each level is its field's tag, and its length as a varint of two bytes.
    let deep_protobuf: Vec<u8> = (0..200_u16)
        .rev()
        .flat_map(|below| [0x0a, (3 * below) as u8 | 0x80, ((3 * below) >> 7) as u8])
        .collect();
    let long_name = "n".repeat(200);
    let proto = format!(
        r#"syntax = "proto3"; message All {{ message One {{ int32 {long_name} = 1; }} repeated One ones = 1; }}"#
    );
    let cases = [
        (json!({"protobuf": {"proto": proto}}), b"\x0a\0".repeat(10_000), "64 times its own size"),
        (
            json!({"protobuf": {"proto": proto.replace(&long_name, &long_name.repeat(100))}}),
            [b"\x0a\0".repeat(5000), b"\x12\x80\x80\x80\x01".into(), vec![0; 2 << 20]].concat(),
            "over the limit of 64 MiB",
        ),
        (json!("json"), deep_json.into_bytes(), "127 levels"),
        (avro(json!(["null", "Node"])), [vec![2_u8; 40], vec![0]].concat(), "maximum: 32"),
        // A string that claims 128 MiB.
        (avro(json!("string")), vec![0x80, 0x80, 0x80, 0x80, 1], "64 MiB for an Avro record"),
        (protobuf.clone(), deep_protobuf, "recursion limit"),
        (protobuf, vec![b'x'; (4 << 20) + 1], "4 MiB"),
    ];
    for (at, (format, event, limit)) in cases.into_iter().enumerate() {
        let stream = format!("s{at}");
        server.apply(&format!("stream: {stream}\nformat: {format}")).ok();
        server.ask(&format!("POST /v1/streams/{stream}/events"), &[], event).is(200, "");
        quickly(limit, || server.flush());
        let letters = server.json(&["dead-letters", "list", &stream]);
        let reason = letters[0]["reason"].as_str().unwrap_or_default();
        assert!(reason.contains(limit), "{limit}: {reason:?}");
    }
    goes_on(&server);
}

#[test]
fn small_events_that_make_much_json_are_delivered_a_few_at_a_time() {
    let symbol = "s".repeat(30_000);
    let kind = json!({"type": "enum", "name": "Kind", "symbols": [symbol]});
    let schema = json!({"type": "record", "name": "Event", "fields": [{"name": "kind", "type": kind}]});
    let format = json!({"avro": {"schema": schema.to_string()}});
    let server =
        Server::with(&format!("stream: s\nformat: {format}\ntransform: {{set: {{size: length(kind)}}}}"));
    // The 101st is no symbol of the enum.
    let events = [b"\x01\0".repeat(100), b"\x01\x02".into(), b"\x01\0".repeat(100)].concat();
    server
        .ask("POST /v1/streams/s/events", &[("Content-Type", "application/avro; delimited=true")], events)
        .is(200, "");
    server.flush();
    let rows = server.query("select _seq from s where size = 30000 order by _seq");
    assert_eq!(
        rows,
        json!(Vec::from_iter((0..=200).filter(|seq| *seq != 100).map(|seq| json!({"_seq": seq}))))
    );
    assert_eq!(server.json(&["dead-letters", "list", "s"])[0]["seq"], 100);
}

#[test]
fn an_event_that_takes_a_transform_past_a_limit_is_the_only_one_without_its_field() {
    let server = Server::with(
        r#"{stream: s, transform: {set: {bar: "repeat('#', n)", safe: "replace(text, '&', '&amp;')"}}}"#,
    );
    let events = [1, 20_000, 3].map(|n| json!({"n": n, "text": "&".repeat(n)}).to_string());
    server.send("s", events.join("\n"));
    assert_eq!(
        server.query("select coalesce(bar, 'none') as bar, length(safe) as safe from s order by n"),
        json!([{"bar": "#", "safe": 5}, {"bar": "###", "safe": 15}, {"bar": "none", "safe": 100_000}])
    );
}

#[test]
fn yaml_past_a_limit_is_refused_and_changes_nothing() {
    let server = Server::new();
    let sink = |settings: String| format!("sinks: {{lake: {{type: files, {settings}}}}}");
    for (yaml, limit) in [
        ("partitions: 257".to_owned(), "1 to 256 partitions"),
        (format!("sinks: {{{}}}", listed(33, "k#: {type: files}")), "the limit is 32 sinks"),
        (format!("rules: [{}]", listed(1001, "count() > #")), "the limit is 1000 rules"),
        (format!("reserve: [{}]", listed(101, "{events: 1}")), "at most 100 reservations"),
        (format!("transform: {{drop: [{}]}}", listed(1001, "f#")), "at most 1000 fields"),
        (format!("schema: {{{}}}", listed(1001, "f#: int")), "at most 1000 columns"),
        (format!("format: {{csv: {{columns: [{}]}}}}", listed(1001, "f#")), "1 to 1000 fields"),
        (format!("sinks: {{{}: {{type: files}}}}", "k".repeat(129)), "up to 128 letters"),
        (sink(format!("partition_by: [{}]", listed(5, "f#"))), "up to 4 different fields"),
        (sink(format!("where: {} > 0", "f".repeat(16 << 10))), "at most 16 KiB"),
        (sink(format!("where: f{} > 0", "+f".repeat(300))), "at most 200 levels"),
        (format!("rules:\n  - max({}) > 0", "f".repeat(16 << 10)), "at most 16 KiB"),
        ("---\nstream: s\n".repeat(1024), "at most 1024 documents"),
        ("#".repeat(8 << 20), "the limit of 8 MiB"),
    ] {
        quickly(limit, || server.apply(&format!("stream: s\n{yaml}"))).fails_with(limit);
    }
    assert_eq!(server.json(&["get"]), json!([]));
    goes_on(&server);
}

#[test]
fn a_request_to_the_api_past_a_limit_is_refused() {
    let server = Server::with("stream: s");
    // In each body, `#` stands for so many bytes.
    for (line, body, bytes, status, limit) in [
        ("POST /v1/query", r##"{"sql":"#"}"##, (64 << 10) + 1, 400, "64 KiB"),
        ("POST /v1/apply", r##"{"files":[{"name":"f","text":"#"}]}"##, (8 << 20) + 1, 400, "8 MiB"),
        ("POST /v1/streams/s/results", "#", (16 << 20) + 1, 413, "16 MiB"),
        ("POST /v1/streams/s/agents", r##"{"host":"#"}"##, 4 << 10, 400, "4 KiB"),
        (
            "POST /v1/streams/s/silences",
            r##"{"until":"2100-01-01T00:00:00Z","comment":"#"}"##,
            20 << 10,
            400,
            "20 KiB",
        ),
        ("GET /v1/streams/s/dead-letters?limit=100001", "", 0, 400, "at most 100000"),
    ] {
        let body = body.replace('#', &"x".repeat(bytes));
        quickly(limit, || server.ask(line, JSON, body)).is(status, limit);
    }
    goes_on(&server);
}

#[test]
fn streams_past_the_limit_of_a_server_or_of_a_bulk_request_are_refused() {
    let mut server = Server::stopped();
    server.start(&["--max-streams", "2"]);
    server.apply("stream: s\n---\nstream: after").ok();
    let limit = "the limit is 2 streams";
    quickly(limit, || server.ask("POST /v1/streams/third/events", &[], "{}")).is(400, limit);
    quickly(limit, || server.apply("stream: third")).fails_with(limit);

    server.signal(rustix::process::Signal::TERM);
    server.start(&["--create-streams", "false"]);
    let bulk: String = (0..1001).map(|n| format!("{{\"index\":{{\"_index\":\"s{n}x\"}}}}\n{{}}\n")).collect();
    let limit = "at most 1000 streams";
    let answer = quickly(limit, || server.ask("POST /elasticsearch/_bulk", &[], bulk)).is(200, limit).json();
    assert_eq!(
        [999_usize, 1000].map(|at| answer["items"][at]["index"]["status"].as_u64()),
        [Some(404), Some(400)]
    );
    goes_on(&server);
}

/// Answers one request as a Kafka broker does that is asked, in version 7, about a topic `t` of so many partitions.
fn describe_topic(broker: &TcpListener, partitions: u32) {
    let mut socket = broker.accept().unwrap().0;
    let mut reply = |call: [u8; 4], answer: &[u8]| {
        let mut len = [0_u8; 4];
        socket.read_exact(&mut len).unwrap();
        let mut request = vec![0_u8; u32::from_be_bytes(len) as usize];
        socket.read_exact(&mut request).unwrap();
        assert_eq!(request[..4], call);
        socket
            .write_all(&[&(answer.len() as u32 + 4).to_be_bytes(), &request[4..8], answer].concat())
            .unwrap();
    };
    // It speaks Metadata up to version 7, and nothing else.
    reply([0, 18, 0, 0], &[0, 0, 0, 0, 0, 1, 0, 3, 0, 0, 0, 7]);
    // No throttling, no brokers, an empty cluster id, and controller 0.
    let mut answer = vec![0_u8; 14];
    // One topic, with no error, that is not internal.
    answer.extend_from_slice(b"\0\0\0\x01\0\0\0\x01t\0");
    answer.extend(partitions.to_be_bytes());
    answer.extend(vec![0_u8; 26 * partitions as usize]);
    reply([0, 3, 0, 7], &answer);
}

#[test]
fn a_source_with_too_many_partitions_is_refused() {
    let (server, broker) = (Server::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = broker.local_addr().unwrap();
    std::thread::spawn(move || describe_topic(&broker, 2001));
    let yaml = format!("stream: s\nsource:\n  kafka:\n    brokers: '{address}'\n    topic: t");
    let limit = "2001 partitions, and the limit is 2000";
    quickly(limit, || server.apply(&yaml)).fails_with(limit);
    assert_eq!(server.json(&["get"]), json!([]));
    goes_on(&server);
}

#[test]
fn queries_and_tails_past_their_number_are_refused_until_others_end() {
    let server = Server::new();
    server.send("s", numbered(0..2000));
    // Its answer is far more than a socket holds, so it runs for as long as that is not read.
    let query = json!({"sql": "select a.pad, b.pad as other from s a, s b"}).to_string();
    for (line, body, count, limit) in [
        ("GET /v1/streams/s/tail", "", 32, "limit of 32 tails"),
        ("POST /v1/query", query.as_str(), 16, "limit of 16 queries"),
    ] {
        let request = format!(
            "{line} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let held: Vec<_> = (0..count).map(|_| begin(&server, &request)).collect();
        assert!(held.iter().all(|(status, _)| *status == 200), "{line}");
        // An answer that is not refused has no end to wait for.
        assert_eq!(begin(&server, &request).0, 429, "{line}");
        quickly(limit, || server.ask(line, JSON, body)).is(429, limit);
        if line == "POST /v1/query" {
            let file = json!({"name": "f", "text": "rules: [count() > 0]"});
            let backtest = json!({"file": file, "stream": "s", "since": "1m"}).to_string();
            quickly(limit, || server.ask("POST /v1/backtest", JSON, backtest)).is(429, limit);
        }
        drop(held);
        eventually("room", || (begin(&server, &request).0 == 200).then_some(()));
    }
    goes_on(&server);
}

#[test]
fn a_query_past_its_memory_fails_alone() {
    let mut server = Server::stopped();
    server.start(&["--query-memory", "4MiB"]);
    server.send("s", numbered(0..2000));
    let limit = "more memory than --query-memory";
    quickly(limit, || server.run(&["query", "select median(a.n * b.n) from s a, s b"])).fails_with(limit);
    for text in ["repeat('ab', 9000)", "repeat(repeat(pad, 9), n)", "lpad('', n * 1000000)"] {
        quickly(text, || server.run(&["query", &format!("select {text} from s")]))
            .fails_with("limit of 16 KiB");
    }
    let long = "repeat('a', 16000 + n % 2)";
    for swollen in [
        format!("select replace({long}, 'a', repeat('b', 16000)) from s"),
        format!("select regexp_replace({long}, 'A', repeat('b', 16000), 'gi') from s"),
        format!("select regexp_replace({long}, '.', repeat('b', 16000), 'g-i') from s"),
        format!("select regexp_replace({long}, '.+', repeat('$0', 8000)) from s"),
    ] {
        quickly(&swollen, || server.run(&["query", &swollen])).fails_with("limit of 256 MiB");
    }
    let unmatched = format!("max(length(regexp_replace({long}, 'b', repeat('c', 16000), 'g')))");
    assert_eq!(server.query(&format!("select {unmatched} as n from s where n < 9")), json!([{"n": 16001}]));
    let text = r"rpad(regexp_replace(replace(repeat('ab', 2), 'b', 'dc'), '(d)(c)', '\2\1', 'g'), 7, '.')";
    assert_eq!(server.query(&format!("select {text} as text")), json!([{"text": "acdacd."}]));
    assert_eq!(server.query("select count(*) as n from s"), json!([{"n": 2000}]));
    goes_on(&server);
}
