use super::api::SourceFile;
use super::*;

fn parse(text: &str) -> Result<Vec<StreamSpec>, String> {
    let file = SourceFile { name: "s.yaml".into(), text: text.into() };
    let documents = yaml::read(&file).map_err(|mistake| mistake.to_string())?.streams;
    Ok(documents.into_iter().map(|document| document.spec).collect())
}

fn spec(text: &str) -> StreamSpec {
    parse(text).unwrap().remove(0)
}

const FULL: &str = "\
stream: playback
owner: video-team
priority: P1
time: {field: ts, zone: Asia/Shanghai}
schema: {user_id: int, device.os: string}
buffer: {quota: 2GB}
sinks:
  errors: {type: files, url: /logs, format: ndjson, where: \"level = 'error'\", on_full: skip}
window: 90s
rules:
  - missing_percent(user_id) < 2%
  - name: server-errors
    check: percent_if(status >= 500) < 5%
    warn: '< 1%'
    by: platform
";

#[test]
fn a_printed_spec_reads_back_the_same() {
    for text in [FULL, "stream: a", "stream: a\nsinks: {}", "stream: '123'\nowner: 'no'"] {
        assert_eq!(spec(&yaml::to_string(&spec(text))), spec(text));
        assert_eq!(
            serde_json::from_str::<StreamSpec>(&serde_json::to_string(&spec(text)).unwrap()).unwrap(),
            spec(text)
        );
    }
    assert_eq!(spec("stream: a"), StreamSpec::new("a", Format::Json));
    assert!(spec("stream: a\nsinks: {}").sinks.is_empty());
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let saved = format!("\u{feff}# streams\r\n---\r\n{}\r\n---\r\n", FULL.replace('\n', "\r\n"));
    assert_eq!(parse(&saved), parse(FULL));
}

#[test]
fn mistakes_are_placed_and_explained() {
    for (text, expected) in [
        (
            "stream: a\nwindw: 1m",
            "s.yaml:2:1: unknown key `windw`; did you mean `window`?\n  | windw: 1m\n  | ^",
        ),
        (
            "stream: a\nrules:\n  - check: x\n    wher: y",
            "s.yaml:4:5: unknown key `wher`; did you mean `where`?",
        ),
        ("stream: a\nformat: jsno", "s.yaml:2:9: `jsno` is not a format; did you mean `json`?"),
        ("stream: a\nwindow: 60", "s.yaml:2:9: `60` is not a length of time"),
        (
            "stream: a\nwindow: 367d",
            "s.yaml:2:1: a window must be a whole number of seconds, from 1s to 366d",
        ),
        ("stream: a\nwindow: 500ms", "s.yaml:2:1: a window must be a whole number of seconds"),
        ("stream: a\ntime: {zone: Mars}", "s.yaml:2:14: `Mars` is not a time zone"),
        ("stream: a\n---\nstream: ../b", "s.yaml:3:9: \"../b\" is not a valid name"),
        ("stream: a\nrules:\n - count() > 0\n - count() > 0", "s.yaml:4:4: two rules are called"),
        ("stream: a\nschema: {a: int, a.b: int}", "s.yaml:2:18: `a` is a column of type int"),
    ] {
        let message = parse(text).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn units_are_read_and_written() {
    for (text, shown) in [("1h30m", "90m"), ("1.5s", "1500ms"), ("2 H", "2h"), ("1w", "7d"), ("0", "0s")] {
        assert_eq!(text.parse::<Period>().unwrap().to_string(), shown);
    }
    for bad in ["", "5", "m", "-1s", "1M", "6 M", "1M 2d", "1x", "99999999999999999999d"] {
        assert!(bad.parse::<Period>().is_err(), "{bad}");
    }
    assert_eq!("1024 kib".parse(), Ok(Size::mib(1)));
}

#[test]
fn colliding_names_get_a_second_one() {
    let mut schema = Schema::default();
    let keys = ["userId", "userid", "userid_2", "_time", "DT", "hour", "", "a.b"];
    keys.iter().for_each(|key| _ = schema.add(None, key, Type::Int));
    let a = schema.add(None, "a", Type::Struct);
    schema.add(Some(a), "b", Type::Int);
    schema.add(Some(a), "dt", Type::Int);
    let paths: Vec<_> = (0..schema.columns().len()).map(|at| schema.path(at)).collect();
    let expected = [
        "userId",
        "userid_2",
        "userid_2_2",
        "_time_2",
        "DT_2",
        "hour_2",
        "_empty",
        "a.b",
        "a",
        "a.b_2",
        "a.dt",
    ];
    assert_eq!(paths, expected);
}

#[test]
fn days_are_calendar_days() {
    let ms = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let berlin = "Europe/Berlin".parse().unwrap();
    let window =
        |length: &str| Windows::new(length.parse().unwrap(), &berlin).containing(ms("2026-03-29T12:07:00Z"));
    assert_eq!(window("1d"), ms("2026-03-28T23:00:00Z")..ms("2026-03-29T22:00:00Z"));
    assert_eq!(window("7d"), ms("2026-03-22T23:00:00Z")..ms("2026-03-29T22:00:00Z"));
    assert_eq!(window("5m"), ms("2026-03-29T12:05:00Z")..ms("2026-03-29T12:10:00Z"));
}

#[test]
fn only_changed_rules_start_again() {
    let rules = |lines: &str| spec(&format!("stream: a\nbuilt_in_checks: false\nrules: [{lines}]"));
    let spans = |stream: &Stream| -> Vec<_> {
        stream.rules.iter().map(|rule| (rule.spec.check.clone(), rule.from_ms, rule.until_ms)).collect()
    };
    let first = Stream::create(StreamId(1), rules("kept, gone, {name: n, check: old}"), 70_000).unwrap();
    let second = first.revise(rules("{name: n, check: new}, kept"), 130_000, 0).unwrap();
    assert_eq!(
        spans(&second),
        [
            ("kept".into(), 60_000, None),
            ("gone".into(), 60_000, Some(130_000)),
            ("old".into(), 60_000, Some(180_000)),
            ("new".into(), 180_000, None),
        ]
    );
    assert_eq!(second.revise(second.spec.clone(), 140_000, 0).unwrap(), second);

    let third = second.revise(rules("kept"), 150_000, 140_000).unwrap();
    assert_eq!(spans(&third), [("kept".into(), 60_000, None), ("old".into(), 60_000, Some(150_000))]);
}

#[test]
fn events_keep_the_format_they_came_in() {
    let text = Stream::create(StreamId(1), spec("stream: a\nformat: text\npartitions: 2"), 0).unwrap();
    let json = text.revise(spec("stream: a"), 0, 0).unwrap();
    assert_eq!(
        (json.format_at(1).1, json.format_at(2).1, json.partitions()),
        (&Format::Text, &Format::Json, 2)
    );
    assert!(json.revise(spec("stream: a\npartitions: 1"), 0, 0).unwrap_err().contains("only be raised"));
}

#[test]
fn receivers_stand_beside_streams_and_hide_their_secrets() {
    let text = "lark: {url: 'https://me:pw@open.example/hook/T0KEN?k=v', secret: s3, headers: {A: '${KEY}'}}\nreceiver: r\n---\nstream: a";
    let file = SourceFile { name: "s.yaml".into(), text: text.into() };
    let contents = yaml::read::<Format>(&file).unwrap();
    assert_eq!(contents.streams[0].spec.stream, "a");
    let shown = serde_json::to_string(&contents.receivers[0].masked()).unwrap();
    assert_eq!(
        shown,
        r#"{"receiver":"r","lark":{"url":"https://open.example/***","secret":"***","headers":{"A":"${KEY}"}}}"#
    );
    assert!(
        parse("stream: a\n---\nreceiver: r\nslak: x")
            .unwrap_err()
            .starts_with("s.yaml:4:1: unknown key `slak`; did you mean `slack`?")
    );
    assert!(parse("receiver: r").unwrap_err().contains("exactly one of"));
}

#[test]
fn a_rule_that_is_changed_twice_never_has_two_versions_at_once() {
    let rules = |lines: &str| spec(&format!("stream: a\nbuilt_in_checks: false\nrules: [{lines}]"));
    let spans = |stream: &Stream| -> Vec<_> {
        stream.rules.iter().map(|rule| (rule.from_ms, rule.until_ms)).collect()
    };
    let first = Stream::create(StreamId(1), rules("{name: n, check: c, window: 1s}"), 0).unwrap();
    let second = first.revise(rules("{name: n, check: c, window: 1h}"), 5500, 0).unwrap();
    let third = second.revise(first.spec.clone(), 8500, 0).unwrap();
    assert_eq!(spans(&third), [(0, Some(9000)), (9000, None)]);
    assert_eq!(spans(&second.revise(rules(""), 8500, 0).unwrap()), [(0, Some(8500))]);
}

#[test]
fn a_mistake_in_a_receiver_does_not_repeat_its_secrets() {
    for line in [
        "slak: https://hooks.example/T0KEN",
        "lark: {url: u, secret: T0KEN, oops: 1}",
        "slack: [https://u:T0KEN@h",
    ] {
        let message = parse(&format!("receiver: r\n{line}")).unwrap_err();
        assert!(message.starts_with("s.yaml:") && !message.contains("T0KEN"), "{message}");
    }
}

#[test]
fn a_password_in_a_url_can_hold_anything() {
    let look_up = |name: &str| Ok(if name == "PW" { "a/b&c@\n" } else { "h:1" }.to_owned());
    assert_eq!(
        crate::resolve_url("x://u:${PW}@${H}/d?p=${PW}", look_up).unwrap(),
        "x://u:a%2Fb%26c%40@h:1/d?p=a%2Fb%26c%40"
    );
    assert_eq!(crate::resolve_url("${H}", look_up).unwrap(), "h:1");
}

#[test]
fn the_reference_is_current() {
    let yaml = lancer_reference::Yaml::new("streams", "Streams, receivers and files of rules")
        .of::<StreamSpec>()
        .of::<ReceiverSpec>()
        .with_shorthand("RuleSpec")
        .with_shorthand("Hook")
        .with_aliases("SinkSpec", &[("url", "path")])
        .with_aliases("ReceiverSpec", &[("lark", "feishu")])
        .with_aliases(
            "SinkType",
            &[("elasticsearch", "opensearch"), ("mysql", "mariadb"), ("postgres", "postgresql")],
        )
        .with_aliases("FileFormat", &[("ndjson", "json")])
        .with_aliases("Priority", &[("P0", "p0"), ("P1", "p1"), ("P2", "p2")]);
    lancer_reference::check_yaml(&yaml);
}

#[test]
fn hiding_a_record_s_key_or_header_hides_its_binary_form() {
    let transform =
        spec("stream: a\ntransform: {mask: {fields: _key, key: k}, drop: \"_headers['auth']\"}").transform;
    assert!(transform.hides("_key_base64") && transform.hides("_headers.auth_base64"));
    assert_eq!(serde_json::from_value::<TransformSpec>(serde_json::json!(transform)).unwrap(), transform);
}

#[test]
fn a_token_endpoint_is_shown_without_its_secrets() {
    let properties = "{sasl.oauthbearer.token.endpoint.url: 'https://me:pw@id.example/token?key=k3y'}";
    let stored = spec(&format!(
        "stream: a\nsource: {{kafka: {{brokers: 'b:1', topic: t, properties: {properties}}}}}"
    ));
    let mut shown = stored.masked();
    assert!(yaml::to_string(&shown).contains("https://id.example/***"));
    shown.keep_secrets_of(&stored);
    assert_eq!(shown, stored);
}
