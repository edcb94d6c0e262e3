//! Streams in git: templates, `validate`, and `apply --prune`.

use serde_json::json;

use crate::harness::*;

const WEB: &str = "template: web
match: web-*
owner: web-team
transform: {mask: {fields: [ip], key: s3cr3t}}
sinks: {lake: {type: files, url: 'lake/${stream}'}}
rules: [missing_count(url) = 0]
";

#[test]
fn a_template_reaches_streams_that_events_create_and_a_change_reaches_all_its_streams() {
    let mut server =
        Server::with(&format!("{WEB}---\n# Ours.\nstream: shop\nextends: web\nrules: [count() > 0]\n"));
    server.send("web-a", r#"{"ip":"10.0.0.1","url":"/"}"#);
    server.post("web-b", &[("Content-Type", "text/plain")], "a line");
    server.send("other", "{}");
    server.flush();
    assert_ne!(parquet_rows(server.path("lake/web-a"))[0]["ip"], "10.0.0.1");
    assert_eq!(
        column(&server.json(&["get"]), "extends"),
        [json!(null), json!("web"), json!("web"), json!("web")]
    );

    server.crash_and_restart();
    let shown = server.run(&["templates", "get", "web"]).ok().stdout;
    let changed = server.apply(&shown.replace("web-team", "edge-team")).ok().stdout;
    for name in ["template web", "stream shop", "stream web-a", "stream web-b"] {
        let diff = changed.split_once(&format!("{name}: changed\n")).expect(&changed).1;
        assert!(diff.lines().take(6).any(|line| line == "  +owner: edge-team"), "{changed}");
    }
    assert!(!changed.contains("other") && !(shown + &changed).contains("s3cr3t"), "{changed}");
    assert_eq!(server.view("streams/web-b")["format"], "text");
    server.send("web-a", r#"{"ip":"10.0.0.1","url":"/"}"#);
    assert_eq!(server.query(r#"select count(distinct ip) as masks from "web-a""#), json!([{"masks": 1}]));

    assert!(server.view("streams/shop/revisions")[0]["source"].as_str().unwrap().starts_with("# Ours."));
    let own = server.run(&["get", "shop"]).ok().stdout;
    assert!(own.contains("extends: web") && !own.contains("edge-team"), "{own}");
    assert_eq!(server.apply(&own).ok().stdout, "stream shop: unchanged\n");
    server.run(&["templates", "delete", "web"]).fails_with("stream shop extends template web");
    for stream in ["shop", "web-a", "web-b"] {
        let left = server.apply(&server.run(&["get", stream, "--expanded"]).ok().stdout).ok().stdout;
        assert_eq!(
            Vec::from_iter(left.lines().filter(|line| line.starts_with("  -") || line.starts_with("  +"))),
            ["  -extends: web"]
        );
    }
    server.run(&["templates", "delete", "web"]).ok();
    assert_eq!(server.json(&["templates"]), json!([]));
}

#[test]
fn validate_finds_mistakes_with_no_server_and_no_secrets() {
    let folder = Folder::with(&[
        ("git/templates.yaml", &WEB.replace("s3cr3t", "'${UNSET_KEY}'")),
        ("git/team/shop.yaml", "stream: shop\nextends: web\nnotify: oncall\n"),
        ("git/oncall.yaml", "receiver: oncall\nwebhook: {url: '${UNSET_URL}'}"),
        ("git/topic.yaml", "stream: orders\nsource: {kafka: {brokers: '${UNSET_BROKERS}', topic: orders}}"),
    ]);
    let valid = folder.run(&["validate", "git"]).ok();
    assert_eq!((&*valid.stdout, &*valid.stderr), ("Valid: 2 streams, 1 template, 1 receiver\n", ""));
    for (yaml, mistake) in [
        ("stream: a\nextends: webb", "bad.yaml:2:1: there is no template `webb`; did you mean `web`?"),
        ("stream: shop", "described twice"),
        ("template: unused\nrules: ['count( > 0']", "bad.yaml:2:"),
        ("template: t\nstream: s", "`stream` or `template`"),
        ("stream: a\nmatch: a*", "only a template has `match`"),
        (
            "stream: a\nsource: {kafka: {brokers: 'b:1', topic: t, properties: {sasl.usrname: u}}}",
            "did you mean `sasl.username`",
        ),
        ("stream: a\ntransform: {mask: ip}", "the mask has no key"),
        ("stream: a\nnotify: nobody", "there is no receiver `nobody`"),
    ] {
        folder.write("bad.yaml", yaml);
        folder.run(&["validate", "git", "bad.yaml"]).fails_with(mistake);
    }
    folder.write("events.ndjson", "{}");
    folder.run(&["check", "git/team/shop.yaml", "events.ndjson"]).fails_with("--expanded");
}

#[test]
fn prune_lists_what_left_the_files_and_deletes_only_when_told_and_when_nothing_is_pending() {
    let server = Server::with("stream: kept\n---\nstream: gone\n---\nstream: busy\n---\nstream: theirs");
    server.send("by-event", "{}");
    server.run(&["pause", "busy"]).ok();
    server.send("busy", "{}");
    let prune =
        |more: &[&str]| Outcome::of(server.client(&["apply", "-", "--prune"]).args(more), b"stream: kept");
    let listed = prune(&["-o", "json"]).ok().json();
    assert_eq!(column(&listed, "name"), ["kept", "busy", "gone", "theirs"]);
    assert_eq!(column(&listed, "change"), ["unchanged", "absent", "absent", "absent"]);
    assert_eq!(server.json(&["get"]).as_array().unwrap().len(), 5);
    prune(&["--yes", "--only", "b*,g*"]).fails_with("1 events are pending");
    assert_eq!(column(&server.json(&["get"]), "stream"), ["busy", "by-event", "kept", "theirs"]);
}

#[test]
fn two_hundred_streams_from_three_templates_take_under_500_lines() {
    let teams = ["web", "pay", "app"];
    let mut yaml = teams.map(|team| WEB.replace("web", team)).join("---\n");
    for at in 0..200 {
        yaml += &format!("--- \n{{stream: s{at}, extends: {}}}\n", teams[at % 3]);
    }
    assert!(yaml.lines().count() < 500);
    let server = Server::new();
    assert_eq!(server.apply(&yaml).ok().stdout.matches(": created").count(), 203);
    let changed = server.apply(&WEB.replace("web-team", "edge")).ok().stdout;
    assert_eq!(changed.matches("+owner: edge").count(), 1 + 67);
}

#[test]
fn a_stream_keeps_the_index_that_its_first_logs_gave_it_when_its_template_changes() {
    let server = Server::with("template: t\nmatch: '*'\nowner: a");
    let logs =
        json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "hello"}}]}]}]});
    server.ask("POST /v1/logs", &[("Content-Type", "application/json")], logs.to_string()).is(200, "");
    let stream = server.json(&["get"])[0]["stream"].as_str().unwrap().to_owned();
    server.apply("template: t\nmatch: '*'\nowner: b").ok();
    let spec = server.view(&format!("streams/{stream}"));
    assert_eq!((&spec["owner"], &spec["search"]), (&json!("b"), &json!(true)));
}
