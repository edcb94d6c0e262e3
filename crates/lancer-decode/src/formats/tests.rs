use serde_json::{Value, json};

use super::*;

/// Five seconds into 2027.
const NEW_YEAR_MS: i64 = 1_798_761_605_000;

fn format(format: Value) -> Format {
    serde_json::from_value(format).unwrap()
}

fn read_with(
    format: &Format,
    event: &[u8],
    peer: Option<&str>,
    look_up: LookUp<'_>,
) -> Result<Value, String> {
    let (stored, labels) = (
        [peer.map_or(String::new(), |peer| format!("{peer} ")).as_bytes(), event].concat(),
        Labels::new(std::iter::empty(), peer.map(|_| "peer")),
    );
    let (mut parser, mut json) = (Parser::new(format, true)?, Vec::new());
    let provenance = &[crate::Provenance { events: 1, received_ms: NEW_YEAR_MS, producer: 0, first_seq: 0 }];
    parser.prepare(
        Input { text: &stored, spans: std::slice::from_ref(&(0..stored.len() as u32)), provenance },
        &[&labels],
        look_up,
    )?;
    parser.fields_of(&stored, NEW_YEAR_MS, &labels)?.write_json(lancer_formats::Decimals::Text, &mut json);
    Ok(serde_json::from_slice(&json).unwrap())
}

fn read(format: &Format, event: impl AsRef<[u8]>) -> Result<Value, String> {
    read_with(format, event.as_ref(), None, &no_registry)
}

#[test]
fn text_is_a_message_whatever_its_bytes() {
    assert_eq!(read(&Format::Text, "say \"hi\""), Ok(json!({"message": "say \"hi\""})));
    assert_eq!(
        read(&Format::Text, b"caf\xe9"),
        Ok(json!({"message": "caf\u{fffd}", "message_base64": "Y2Fm6Q=="}))
    );
}

#[test]
fn each_dialect_of_syslog_gives_its_time_host_tag_and_message() {
    for (line, expected) in [
        (
            "<13>Dec 25 08:00:00 web-1 sshd[42]: Accepted key",
            "2026-12-25T08:00:00|web-1|sshd|42|Accepted key",
        ),
        ("<13>Dec 31 23:59:58 web-1 cron: done", "2026-12-31T23:59:58|web-1|cron||done"),
        ("<13>Jan  1 08:00:03 web-1 cron: ahead", "2027-01-01T08:00:03|web-1|cron||ahead"),
        ("<13>Feb 29 1:02:03.250 web-1 no tag here", "2024-02-29T1:02:03.250|web-1|||no tag here"),
        ("<13>Dec 25 08:00:00 postfix/smtpd[7]: no host", "2026-12-25T08:00:00||postfix/smtpd|7|no host"),
        ("<13>Dec 25 08:00:00 fe80::1 app[7] no colon", "2026-12-25T08:00:00|fe80::1|app|7|no colon"),
        (
            "<166>Mar  3 2026 09:15:02 fw-2 %ASA-6-302013: Built connection",
            "2026-03-03T09:15:02|fw-2|%ASA-6-302013||Built connection",
        ),
        ("<166>Mar 03 2026 09:15:02 fw-2 : %ASA-6-1: x", "2026-03-03T09:15:02|fw-2|%ASA-6-1||x"),
        (
            "<189>45: sw-1: *Mar  3 09:15:02.1 UTC: %SYS-5-CONFIG_I: ok",
            "2026-03-03T09:15:02.1Z|sw-1|%SYS-5-CONFIG_I||ok",
        ),
        ("<189>: 2025 Mar  3 09:15:02 CET: %ETH-5-UP: up", "2025-03-03T09:15:02 CET||%ETH-5-UP||up"),
        ("<13>Mar  3 09:15:02 2025 sw-2 lldp: up", "2025-03-03T09:15:02|sw-2|lldp||up"),
        (
            "2026-12-01T08:00:00.5+01:00 web-1 kernel:  two spaces",
            "2026-12-01T08:00:00.5+01:00|web-1|kernel|| two spaces",
        ),
        ("<13>2026-12-01 08:00:00 web-1 app: spaced", "2026-12-01T08:00:00|web-1|app||spaced"),
        (
            "<13>1 2026-12-01T08:00:00Z web-1 app 7 - - \u{feff}modern",
            "2026-12-01T08:00:00Z|web-1|app|7|modern",
        ),
        ("<13>1 - - - - - -", "||||"),
        ("<166>:Dec 25 09:15:02 UTC: %ASA-6-1: emblem", "2026-12-25T09:15:02Z||%ASA-6-1||emblem"),
        ("<13>Dec 25 15:00:00 h sshd[12]:Accepted key", "2026-12-25T15:00:00|h|sshd|12|Accepted key"),
        ("<13>app[7]: no time", "||app|7|no time"),
        ("<13>Error: disk full", "||||Error: disk full"),
        ("<13>1 apple fell", "||||1 apple fell"),
        ("<999>no header at all", "||||<999>no header at all"),
    ] {
        let event = read(&Format::Syslog, line).unwrap();
        let found = ["timestamp", "hostname", "app_name", "proc_id", "message"]
            .map(|key| event[key].as_str().unwrap_or_default());
        assert_eq!(found.join("|"), expected, "{line}");
    }
}

#[test]
fn syslog_with_no_header_is_all_message_and_its_host_is_the_peer() {
    assert_eq!(
        read_with(&Format::Syslog, b"<38>Operator signed in at the console", Some("10.0.0.7"), &no_registry),
        Ok(
            json!({"hostname": "10.0.0.7", "facility": "auth", "severity": "info", "message": "Operator signed in at the console", "_peer": "10.0.0.7"})
        )
    );
    let gbk = read(&Format::Syslog, b"<13>Dec 25 08:00:00 h a: \xb2\xa5").unwrap();
    assert_eq!(
        BASE64_STANDARD.decode(gbk["event_base64"].as_str().unwrap()).unwrap(),
        b"<13>Dec 25 08:00:00 h a: \xb2\xa5"
    );
}

#[test]
fn structured_data_keeps_every_value() {
    let event = read(
        &Format::Syslog,
        r#"<34>1 - h a - ID7 [x@1 k="" p="a\/b" q="x\]y" r="\"\\" ip="1" ip="2"][bare] text"#,
    )
    .unwrap();
    assert_eq!(
        event["structured_data"],
        json!({"x@1": {"k": "", "p": "a\\/b", "q": "x]y", "r": "\"\\", "ip": ["1", "2"]}, "bare": {}})
    );
    assert_eq!([&event["msg_id"], &event["severity"], &event["message"]], ["ID7", "crit", "text"]);
    assert_eq!(
        read(&Format::Syslog, r#"<34>1 - h a - - [x k="open] text"#).unwrap()["message"],
        r#"[x k="open] text"#
    );
}

#[test]
fn an_access_log_keeps_what_a_site_has_added() {
    let line = r#"10.0.0.1 - ann lee [10/Oct/2019:13:55:36 -0700] "GET /a b?q=\x22x\x22 HTTP/1.1" 200 2326 "-" "curl \"8\"" "1.2.3.4, 5.6.7.8" 0.012 rt="0.5" status=HIT"#;
    assert_eq!(
        read(&Format::AccessLog, line),
        Ok(
            json!({"client": "10.0.0.1", "user": "ann lee", "timestamp": "2019-10-10T13:55:36-0700", "method": "GET", "path": "/a b?q=\"x\"", "protocol": "HTTP/1.1",
            "status": 200, "bytes": 2326, "user_agent": "curl \"8\"", "extra_1": "1.2.3.4, 5.6.7.8", "extra_2": 0.012, "rt": 0.5, "extra_status": "HIT"})
        )
    );
    assert_eq!(
        read(
            &Format::AccessLog,
            r#"example.com:443 ::1 - - [2019-10-10T13:55:36+00:00] "\x16\x03\x01" 400 -"#
        ),
        Ok(
            json!({"host": "example.com:443", "client": "::1", "timestamp": "2019-10-10T13:55:36+00:00", "request": r"\x16\x03\x01", "status": 400})
        )
    );
    assert!(
        read(&Format::AccessLog, "2019/10/10 13:55:36 [error] 7#7: open() failed")
            .unwrap_err()
            .contains("not a line of an access log")
    );
}

#[test]
fn untyped_values_are_numbers_only_where_json_would_spell_them_so() {
    assert_eq!(
        read(
            &Format::Logfmt,
            r#"12:00 INFO msg="a \"b\"\n" n=-5 f=0.50 zip=007 id="42" e=1e5 ok=true none= cached url=/?a=b dir="C:\x""#
        ),
        Ok(
            json!({"msg": "a \"b\"\n", "n": -5, "f": "0.50", "zip": "007", "id": "42", "e": "1e5", "ok": true, "none": null, "cached": true, "url": "/?a=b", "dir": "C:\\x", "unparsed": "12:00 INFO"})
        )
    );
    let csv = format(json!({"csv": {"columns": ["a", "b", "c"], "delimiter": ";"}}));
    assert_eq!(read(&csv, "1;\"x;\"\"y\"\"\nz\";;"), Ok(json!({"a": 1, "b": "x;\"y\"\nz", "c": null})));
    let pattern = format(json!({"regex": r"^(?<level>\w+)(?: (?<ms>\d+)ms)?"}));
    assert_eq!(read(&pattern, "WARN 12ms"), Ok(json!({"level": "WARN", "ms": 12})));
    for (format, event, reason) in [
        (&Format::Logfmt, "just words", "no key=value"),
        (&csv, "1;2", "2 fields"),
        (&csv, "1;2;3;4", "4 fields"),
        (&csv, "1;2;\"3", "never closed"),
        (&pattern, "!", "does not match"),
    ] {
        assert!(read(format, event).unwrap_err().contains(reason), "{event}");
    }
}

#[test]
fn no_line_makes_a_text_format_panic_or_write_broken_json() {
    let pieces = [
        "<13>",
        "1 ",
        "Dec ",
        "25 ",
        "08:00:00",
        "2026",
        "-12-01T",
        "-",
        " ",
        ":",
        "[",
        "]",
        "\"",
        "\\",
        "=",
        "é",
        "] \"",
        "\" 200 ",
        "a - - [01/Dec/2026:08:00:00 +0000",
        "x",
        ",",
    ];
    let formats =
        [Format::Syslog, Format::Logfmt, Format::AccessLog, format(json!({"csv": {"columns": ["a", "b"]}}))];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30_000 {
        let line: String = (0..random.usize(..14)).filter_map(|_| random.choice(pieces)).collect();
        assert!(
            formats.iter().all(
                |format| read(format, &line).map_or(*format != Format::Syslog, |event| event.is_object())
            ),
            "{line}"
        );
    }
}

fn record(fields: Value) -> Value {
    json!({"type": "record", "name": "Play", "fields": fields})
}

#[test]
fn avro_gives_logical_types_their_meaning() {
    let schema = record(json!([
        {"name": "user", "type": ["null", "string"]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "next", "type": ["null", "Play"]},
    ]));
    let avro = format(json!({"avro": {"schema": schema}}));
    let event = b"\x02\x04jo\xd0\x0f\x04\x07\xcf\x02\x00\x00\x02\xff\x00";
    let next = json!({"user": null, "at": "1970-01-01T00:00:00Z", "price": "-0.01", "next": null});
    assert_eq!(
        read(&avro, event),
        Ok(json!({"user": "jo", "at": "1970-01-01T00:00:01Z", "price": "19.99", "next": next}))
    );
    assert!(read(&avro, &event[..5]).unwrap_err().contains("does not fit"));
    assert!(read(&avro, [&event[..], b"x"].concat()).unwrap_err().contains("left over"));

    let nulls = format(
        json!({"avro": {"schema": record(json!([{"name": "a", "type": {"type": "array", "items": "null"}}]))}}),
    );
    assert!(read(&nulls, b"\xa0\x8d\x06\x00").unwrap_err().contains("times its own size"));
    assert!(read(&nulls, b"\xfe\xff\xff\xff\x0f\x00").is_err());
}

#[test]
fn avro_from_a_registry_is_read_by_the_schema_that_wrote_it() {
    let device = json!({"type": "record", "name": "Device", "fields": [{"name": "os", "type": "string"}]});
    let look_up = |id| match id {
        SchemaId::Number(1) => Ok(Some(vec![record(json!([{"name": "n", "type": "int"}])).to_string()])),
        SchemaId::Guid(5) => {
            Ok(Some(vec![record(json!([{"name": "n", "type": "int", "default": null}])).to_string()]))
        }
        SchemaId::Number(2) => Ok(Some(vec![
            device.to_string(),
            record(json!([{"name": "device", "type": "Device"}, {"name": "n", "type": "long"}])).to_string(),
        ])),
        SchemaId::Number(3) => Ok(None),
        _ => Err("it is down".to_owned()),
    };
    let as_written = format(json!({"avro": {"registry": "http://registry"}}));
    let read = |format, event: &[u8]| read_with(format, event, None, &look_up);
    assert_eq!(read(&as_written, b"\0\0\0\0\x01\x0e"), Ok(json!({"n": 7})));
    assert_eq!(read(&as_written, b"\0\0\0\0\x02\x04tv\x0e"), Ok(json!({"device": {"os": "tv"}, "n": 7})));
    assert_eq!(read(&as_written, b"\0\0\0\0\x03\x0e"), Err("the registry has no schema 3".into()));
    assert_eq!(read(&as_written, b"\0\0\0\0\x04\x0e"), Err("it is down".into()));
    let by_guid = [&[1][..], &5_u128.to_be_bytes(), b"\x0e"].concat();
    assert_eq!(read(&as_written, &by_guid), Ok(json!({"n": 7})), "its default is invalid, and plays no part");

    let newer = record(
        json!([{"name": "plays", "type": "double", "aliases": ["n"]}, {"name": "plan", "type": "string", "default": "free"}]),
    );
    assert_eq!(
        read(&format(json!({"avro": {"registry": "http://registry", "schema": newer}})), b"\0\0\0\0\x01\x0e"),
        Ok(json!({"plays": 7, "plan": "free"}))
    );
}

#[test]
fn avro_aliases_and_defaults_reach_a_type_that_is_used_again_and_keep_their_logical_types() {
    let person = |fields| json!({"type": "record", "name": "Person", "fields": fields});
    let pair = |person| {
        record(
            json!([{"name": "buyer", "type": person}, {"name": "seller", "type": ["null", "string", "Person"]}]),
        )
    };
    let written = pair(person(json!([{"name": "mail", "type": "string"}]))).to_string();
    let newer = pair(person(json!([
        {"name": "email", "type": "string", "aliases": ["mail"]},
        {"name": "since", "type": {"type": "int", "logicalType": "date"}, "default": 1},
        {"name": "fee", "type": {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}, "default": "\u{1}\u{f4}"},
    ])));
    let format = format(json!({"avro": {"registry": "http://registry", "schema": newer}}));
    let expected = |email| json!({"email": email, "since": "1970-01-02", "fee": "5.00"});
    assert_eq!(
        read_with(&format, b"\0\0\0\0\x01\x02a\x04\x02b", None, &|_| Ok(Some(vec![written.clone()]))),
        Ok(json!({"buyer": expected("a"), "seller": expected("b")}))
    );
}

#[test]
fn protobuf_of_another_type_than_the_streams_is_refused() {
    let proto = r#"syntax = "proto3"; message Order { int64 id = 1; } message Refund { int64 cents = 1; message Line { int64 n = 1; } }"#;
    let read = |message: &str, indexes: &[u8]| {
        read(
            &format(json!({"protobuf": {"proto": proto, "message": message}})),
            [b"\0\0\0\0\x07", indexes, b"\x08\x05"].concat(),
        )
    };
    assert_eq!(read("Order", b"\0"), Ok(json!({"id": 5})));
    assert_eq!(read("Refund", b"\x02\x02"), Ok(json!({"cents": 5})));
    assert_eq!(read("Refund.Line", b"\x04\x02\0"), Ok(json!({"n": 5})));
    assert!(read("Order", b"\x02\x02").unwrap_err().contains("says that it is Refund"));
    assert!(read("Order", b"\x02\x08").unwrap_err().contains("give the whole `.proto`"));
}

#[test]
fn text_that_a_pattern_leaves_over_is_kept() {
    let read = |pattern: &str, event: &str| read(&format(json!({"regex": pattern})), event).unwrap();
    let trace = "ERROR boom\njava.lang.NullPointerException\n\tat A.b(A.java:7)";
    assert_eq!(
        read(r"^(?<level>\w+) (?<message>.*)", trace),
        json!({"level": "ERROR", "message": &trace[6..]})
    );
    assert_eq!(read(r"(?<ms>\d+)$", "took 7"), json!({"ms": 7, "_unmatched": "took "}));
    assert_eq!(read(r"^took (?<ms>\d+)", "took 7\nslowly"), json!({"ms": 7, "_unmatched": "\nslowly"}));
    assert_eq!(read(r"(?<ms>\d+)", "took 7 ms"), json!({"ms": 7, "_unmatched": "took … ms"}));
    assert_eq!(read(r"^took (?<ms>\d+)", "took 7 "), json!({"ms": 7}));
}

#[test]
fn protobuf_is_read_by_its_proto_and_keeps_fields_that_it_lacks() {
    let proto = r#"syntax = "proto3"; package app; import "kind.proto"; import "google/protobuf/timestamp.proto";
        message Play { int64 user_id = 1; Kind kind = 2; google.protobuf.Timestamp at = 3; repeated string tags = 4; }"#;
    let imports =
        json!({"kind.proto": "syntax = \"proto3\"; package app; enum Kind { START = 0; STOP = 1; }"});
    let protobuf = format(json!({"protobuf": {"proto": proto, "imports": imports}}));
    let event = b"\x08\x81\x80\x80\x80\x80\x80\x80\x10\x1a\x02\x08\x3c\x22\x01a";
    let expected = json!({"user_id": 9_007_199_254_740_993_u64, "kind": "START", "at": "1970-01-01T00:01:00Z", "tags": ["a"]});
    assert_eq!(read(&protobuf, event), Ok(expected.clone()));
    assert_eq!(read(&protobuf, [b"\0\0\0\0\x07\0", &event[..]].concat()), Ok(expected));
    assert_eq!(read(&protobuf, b"\x48\x01").unwrap()["event_base64"], "SAE=");
    assert!(read(&protobuf, b"\x22\x05a").unwrap_err().contains("not the message app.Play"));
    assert!(read(&format(json!({"protobuf": {"proto": proto}})), b"").unwrap_err().contains("kind.proto"));
}

#[test]
fn protobuf_nests_100_messages_in_an_event_and_no_more() {
    let proto = r#"syntax = "proto3"; message Node { Node next = 1; }"#;
    let protobuf = format(json!({"protobuf": {"proto": proto}}));
    // Each level is its field's tag, and its length as a varint of two bytes.
    let nested = |levels: u16| -> Vec<u8> {
        (0..levels)
            .rev()
            .flat_map(|below| [0x0a, (3 * below) as u8 | 0x80, ((3 * below) >> 7) as u8])
            .collect()
    };
    assert_eq!(read(&protobuf, nested(100)).unwrap().to_string().matches("next").count(), 100);
    assert!(read(&protobuf, nested(101)).unwrap_err().contains("recursion limit"));
}

#[test]
fn formats_are_told_apart() {
    for (head, expected) in [
        ("{\"a\":1}\n", Format::Json),
        ("<13>hello\n", Format::Syslog),
        ("-- Logs begin --\nDec 25 08:00:00 web-1 sshd[42]: a=1 b=2\n", Format::Syslog),
        ("2026-12-01T08:00:00+00:00 web-1 cron[1]: x\n", Format::Syslog),
        (
            "junk\n1.2.3.4 - - [10/Oct/2019:13:55:36 +0000] \"GET / HTTP/1.1\" 200 5\n1.2.3.4 - - [10/Oc",
            Format::AccessLog,
        ),
        ("ts=1 level=info msg=\"a b c d\"\n", Format::Logfmt),
        ("2026-12-01T08:00:00Z INFO main: started a=1\n", Format::Log),
        ("2026-12-01 08:00:00 worker main: started\n", Format::Log),
        ("x=1 is what we found there\n", Format::Log),
    ] {
        assert_eq!(lancer_formats::detect(head.as_bytes()), expected, "{head}");
    }
}

#[test]
fn a_value_stays_in_its_own_field_however_it_is_quoted() {
    assert_eq!(read(&Format::Logfmt, "a='x y' b=\"cut short"), Ok(json!({"a": "x y", "b": "cut short"})));
    let line = r#"example.com:80 crawl.example.org - - [10/Oct/2019 13:55:36]  "GET / HTTP/1.1" 200 5 "-" "a"b c" 10.1.0.5:80, 10.1.0.6:80 7"#;
    let event = read(&Format::AccessLog, line).unwrap();
    assert_eq!(
        ["client", "user_agent", "extra_1", "extra_2"].map(|key| &event[key]),
        [&json!("crawl.example.org"), &json!("a\"b c"), &json!("10.1.0.5:80, 10.1.0.6:80"), &json!(7)]
    );
}

#[test]
fn a_decimal_keeps_its_value_when_its_scale_has_changed() {
    let price = |scale| {
        record(
            json!([{"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": scale}}]),
        )
    };
    let newer = format(json!({"avro": {"registry": "http://registry", "schema": price(4)}}));
    assert_eq!(
        read_with(&newer, b"\0\0\0\0\x01\x04\x04\xd2", None, &|_| Ok(Some(vec![price(2).to_string()]))),
        Ok(json!({"price": "12.34"}))
    );
}
