//! Applications' logs with no settings, through the agent, `send` and `check`; and the transforms that are made for them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn messages(server: &Server, stream: &str) -> Vec<String> {
    let rows = server.query(&format!("select message from \"{stream}\" order by 1"));
    rows.as_array().unwrap().iter().map(|row| row["message"].as_str().unwrap().to_owned()).collect()
}

fn cri(output: &str, tag: &str, text: &str) -> String {
    text.lines().map(|line| format!("2026-12-30T08:00:01.000000001Z {output} {tag} {line}\n")).collect()
}

#[test]
fn the_agent_send_and_check_make_the_same_rows_of_a_log() {
    let frames =
        String::from_iter((0..30).map(|depth| format!("\n\tat shop.Filter{depth}.run(Filter.java:{depth})")));
    let trace = format!(
        "2026-12-30 08:00:00,450 ERROR [pool-1] shop.Pay - failed\njava.lang.IllegalStateException: closed{frames}"
    );
    let plain = format!(
        "2026-12-30 08:00:00,120 INFO started\n{trace}\n{{\n  \"level\": \"warn\",\n  \"ts\": 1798617600.9\n}}\n"
    );
    let docker = |line: &str| {
        json!({"log": format!("{line}\n"), "stream": "stderr", "time": "2026-12-30T08:00:01Z"}).to_string()
            + "\n"
    };
    let utf16 = Vec::from_iter(
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes),
    );
    let expected = json!([
        {"t": "2026-12-30T08:00:00.120Z", "level": "info", "logger": null, "thread": null, "message": "2026-12-30 08:00:00,120 INFO started"},
        {"t": "2026-12-30T08:00:00.450Z", "level": "error", "logger": "shop.Pay", "thread": "pool-1", "message": trace},
        {"t": "2026-12-30T08:00:00.900Z", "level": "warn", "logger": null, "thread": null, "message": null},
    ]);
    let files: [Vec<u8>; 5] = [
        plain.clone().into(),
        plain.replace('\n', "\r").into(),
        utf16,
        cri("stderr", "F", &plain).into(),
        String::from_iter(plain.lines().map(docker)).into(),
    ];
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure(&format!(
        "inputs: [{}]",
        String::from_iter((0..5).map(|at| format!("{{stream: tailed{at}, files: {at}.log}},")))
    ));
    files.iter().enumerate().for_each(|(at, bytes)| agent.append(&format!("{at}.log"), bytes));
    agent.start();
    for at in 0..files.len() {
        let path = agent.path(&format!("{at}.log")).display().to_string();
        server.run(&["send", &format!("sent{at}"), &path]).ok();
        server.wait_for(&format!("tailed{at}"), 3);
        for way in ["tailed", "sent"] {
            assert_eq!(
                server.query(&format!(
                    "select _time as t, level, logger, thread, message from {way}{at} order by 1"
                )),
                expected,
                "{way}{at}"
            );
        }
        server
            .run(&[
                "check",
                "--rule",
                "count() = 3",
                "--rule",
                "count_if(message like '%ERROR%Filter29%') = 1",
                &path,
            ])
            .ok();
    }
    let path = agent.path("0.log").display().to_string();
    server.run(&["check", "--rule", "count() = 2", "--multiline", "^2026", &path]).ok();
    server.run(&["check", "--rule", "count() = 37", "--format", "text", &path]).ok();
}

#[test]
fn pods_of_any_format_are_rows_with_their_names_and_are_routed_by_them() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure("labels: {zone: eu}\ninputs: [{stream: '{zone}-{namespace}', files: 'pods/*/*/*.log'}]");
    let write = |agent: &Agent, pod: &str, text: String| {
        fs::create_dir_all(agent.path(&format!("pods/{pod}/app"))).unwrap();
        agent.append(&format!("pods/{pod}/app/0.log"), text);
    };
    // One line on stderr is followed by far more than a read on stdout.
    let busy =
        String::from_iter((0..30_000).map(|n| cri("stdout", "F", &format!(r#"{{"level":"info","n":{n}}}"#))));
    write(
        &agent,
        "shop_api-1_u1",
        cri("stderr", "F", "panic: nil map\n\tmain.go:41") + &busy + &cri("stdout", "F", "{\"cut\": "),
    );
    agent.start();
    server.wait_for("eu-shop", 30_002);
    write(&agent, "bank_web-1_u2", cri("stdout", "F", "starting\n2026-12-30 16:00:00.5 WARN slow"));
    server.wait_for("eu-bank", 2);
    assert_eq!(
        server.query("select level, count(*) as n, min(_namespace || _pod || _container) as names from \"eu-shop\" group by 1 order by 1"),
        json!([{"level": "fatal", "n": 1, "names": "shopapi-1app"}, {"level": "info", "n": 30_000, "names": "shopapi-1app"}, {"level": null, "n": 1, "names": "shopapi-1app"}])
    );
    assert_eq!(
        server.query("select _time as t from \"eu-bank\" order by 1"),
        json!([{"t": "2026-12-30T08:00:00.500Z"}, {"t": "2026-12-30T08:00:01Z"}])
    );
    assert_eq!(agent.metric("events_cut_total"), 0);
}

#[test]
fn a_containers_line_is_joined_across_a_rotation_and_sent_once() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.append("0.log", cri("stdout", "F", r#"{"n":0}"#) + &cri("stdout", "P", r#"{"n":"#));
    agent.start();
    server.wait_for("s", 1);
    agent.rename("0.log", "0.log.20261230-080001");
    agent.append("0.log", cri("stdout", "F", "1}\n{\"n\":2}"));
    server.has_numbers_below(3);
    agent.signal(Signal::KILL);
    agent.start();
    // Long enough for a piece that was left behind to be given up and sent.
    std::thread::sleep(std::time::Duration::from_secs(7));
    agent.append("0.log", cri("stdout", "F", r#"{"n":3}"#));
    server.has_numbers_below(4);
}

#[test]
fn a_last_line_comes_without_its_end_and_only_once() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.append("a.log", "one\ntwo");
    agent.append("b.log", r#"{"message": "ha"#);
    agent.start();
    server.wait_for("s", 2);
    agent.append("a.log", "\nthree\n");
    agent.append("b.log", "lf\"}\n");
    server.wait_for("s", 4);
    assert_eq!(messages(&server, "s"), ["half", "one", "three", "two"]);
}

#[test]
fn a_file_that_is_sized_first_or_replaced_by_its_copy_is_sent_once() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    let (file, mut end) = (fs::File::create(agent.path("a.log")).unwrap(), 0);
    file.set_len(4 << 20).unwrap();
    agent.start();
    for n in 0..4 {
        let line = numbered(n..n + 1);
        file.write_all_at(line.as_bytes(), end).unwrap();
        end += line.len() as u64;
        server.has_numbers_below(n + 1);
    }
    agent.reaches("unread_bytes", 0);
    file.set_len(end).unwrap();
    agent.append("copy", fs::read_to_string(agent.path("a.log")).unwrap() + &numbered(4..6));
    agent.rename("copy", "a.log");
    server.has_numbers_below(6);
    agent.append("a.log", numbered(6..7));
    server.has_numbers_below(7);
    assert!(!agent.said().contains("missing"), "{}", agent.said());
}

#[test]
fn a_tailed_row_of_csv_keeps_its_line_breaks() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure("inputs: [{stream: s, files: '*.csv'}]");
    agent.append("a.csv", "n,message\n0,\"ring twice\n12, High St\"\n1,ok\n");
    agent.start();
    server.has_numbers_below(2);
    assert_eq!(messages(&server, "s"), ["ok", "ring twice\n12, High St"]);
}

#[test]
fn text_among_json_is_kept_by_send_and_by_a_listener() {
    let (address, mixed) = (free_address(), "{\"message\":\"a\"}\n{\"message\":\"b\"}\npanic: c\n");
    let server = Server::configured(&format!("listeners: [{{lines: {address}, stream: heard}}]"));
    std::net::TcpStream::connect(&address).unwrap().write_all(mixed.as_bytes()).unwrap();
    server.send("sent", mixed).ok();
    server.wait_for("heard", 3);
    assert_eq!([messages(&server, "sent"), messages(&server, "heard")], [["a", "b", "panic: c"]; 2]);
}

#[test]
fn a_pipes_last_event_is_sent_while_its_writer_is_silent() {
    let server = Server::new();
    let mut sender =
        server.client(&["send", "s"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    sender.stdin.as_ref().unwrap().write_all(b"ERROR: failed\n\tat a.B.c(B.java:1)\n").unwrap();
    server.wait_for("s", 1);
    drop(sender.stdin.take());
    assert!(sender.wait().unwrap().success());
    assert_eq!(messages(&server, "s"), ["ERROR: failed\n\tat a.B.c(B.java:1)"]);
}

const SHAPING: &str = r#"
stream: s
format: log
window: 1s
transform:
  parse:
    - as: [json, {grok: 'paid %{NUMBER:amount} from %{IP:client}'}, {regex: 'login (?<user>\w+) (?<password>\w+)'}]
    - {field: query, as: logfmt, into: q}
  set: {domain: "regexp_extract(message, '@(\\S+)')", note: "'for ' || mail", sku: "json_extract_string(cart, '$.items[0].sku')"}
  filter: level <> 'debug'
  drop: [password]
  redact: [email, card, ip, {pattern: 'secret\w*'}]
rules:
  - {name: none, check: count_if(true) = 0}
"#;

const SHAPED: &str = r#"INFO paid 12.5 from 192.0.2.1 by secret@mail.example
DEBUG cache hit
WARN login ann secretly
{"level": "error", "message": "{\"mail\": \"secret@b.example\", \"query\": \"page=2 card=4111111111111111\"}"}
{"cart": "{\"items\": [{\"sku\": \"a1\"}]}", "seen": {"secret@c.example": ["192.0.2.1"]}, "more": {"x": "secret"}}
no pattern fits this secret
"#;

#[test]
fn parse_filter_and_redact_give_the_same_live_and_in_files_and_are_counted() {
    let (server, files) = (Server::new(), Folder::with(&[("s.yaml", SHAPING), ("a.log", SHAPED)]));
    server.apply(SHAPING).ok();
    server.send("s", SHAPED).ok();
    server.flush();
    let tried = files.run(&["transform", "s.yaml", "a.log"]).ok();
    let rows: Vec<Value> = tried.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        rows[0],
        json!({"level": "info", "message": "INFO paid 12.5 from [ip] by [email]", "amount": 12.5, "client": "[ip]", "domain": "mail.example"})
    );
    assert_eq!(rows[1], json!({"level": "warn", "message": "WARN login ann [hidden]", "user": "ann"}));
    assert_eq!(
        (&rows[2]["q"], &rows[2]["note"]),
        (&json!({"page": 2, "card": "[card]"}), &json!("for [email]"))
    );
    assert_eq!(
        (&rows[3]["sku"], &rows[4], rows.len()),
        (&json!("a1"), &json!({"message": "no pattern fits this [redacted]"}), 5)
    );
    assert!(
        tried.stderr.contains("could not read the text of 1 row") && tried.stderr.contains("1 filtered out"),
        "{}",
        tried.stderr
    );

    let live = server.query("select level, message, q, note, sku from s order by _seq");
    for (live, row) in live.as_array().unwrap().iter().zip(&rows) {
        live.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(value, &row[name], "{name}"));
    }
    let sink = &server.json(&["audit", "s"])["sinks"]["warehouse"];
    assert_eq!([&sink["delivered"], &sink["filtered"], &sink["unparsed"]], [5, 1, 1]);
    server.run(&["audit", "s", "--verify"]).ok();
    server.settled_results("s", "none");
    let shown = [
        server.query("select * from s").to_string(),
        server.run(&["results", "s", "--samples", "--all"]).stdout,
        files.run(&["check", "s.yaml", "a.log", "--samples"]).stdout,
        tried.stdout,
    ];
    for text in shown {
        assert!(
            text.contains("[email]")
                && !["secret", "192.0.2.1", "41111111"].iter().any(|hidden| text.contains(hidden)),
            "{text}"
        );
    }
}

#[test]
fn no_text_shows_what_was_parsed_out_of_it_and_hidden() {
    for (transform, event, expected) in [
        (
            "parse: [{as: logfmt}, {field: b, as: json}], drop: pw",
            r#"a=1 b={"pw":"hunter2"}"#,
            json!({"message": r#"a=1 b={"pw":"[hidden]"}"#, "a": 1, "b": r#"{"pw":"[hidden]"}"#}),
        ),
        ("parse: {as: logfmt}, drop: pw", r#"a=1 pw="hun\"ter" pw=x"#, json!({"a": 1})),
        (
            "parse: {as: json, into: j}, drop: j.u.pw",
            r#"{"message": "{\"u\": {\"pw\": 1, \"id\": 2}}"}"#,
            json!({"j": {"u": {"id": 2}}}),
        ),
        (
            r"parse: {as: {regex: '(?<all>pw=(?<pw>\w+))'}}, drop: pw",
            "x pw=hunter2",
            json!({"message": "x pw=[hidden]", "all": "pw=[hidden]"}),
        ),
        (
            "parse: {as: {grok: 'took %{INT:s}'}}, set: {s: s * 2}",
            "14 took 4",
            json!({"message": "14 took [hidden]", "s": 8}),
        ),
        (
            r"parse: {as: logfmt}, redact: {pattern: 'pin=\d+'}",
            "a=1 pin=123",
            json!({"message": "a=1 [redacted]", "a": 1, "pin": "[redacted]"}),
        ),
        (
            "parse: {as: {grok: '%{WORD:app} %{GREEDYDATA:message}'}}",
            "shop no\n  more",
            json!({"message": "no\n  more", "app": "shop"}),
        ),
    ] {
        let files = Folder::with(&[
            ("s.yaml", &format!("stream: s\nformat: log\ntransform: {{{transform}}}")),
            ("a.log", event),
        ]);
        assert_eq!(files.run(&["transform", "s.yaml", "a.log"]).ok().json(), expected, "{transform}");
    }
}

#[test]
fn dialects_of_logfmt_access_logs_and_syslog_keep_their_fields() {
    let server = Server::new();
    server.send("a", "ts=2026-12-30T08:00:00Z, level=WARN, list=1,2, status=503\n");
    assert_eq!(
        server.query("select _time as t, level, list, status from a"),
        json!([{"t": "2026-12-30T08:00:00Z", "level": "WARN", "list": "1,2", "status": 503}])
    );
    server.send(
        "b",
        r#"192.0.2.1 - - [30/Dec/2026:08:00:00 +0000] "shop.example" "GET /p HTTP/1.1" 200 5 "-" "curl/8""#,
    );
    assert_eq!(
        server.query("select host, method, path from b"),
        json!([{"host": "shop.example", "method": "GET", "path": "/p"}])
    );
    server.send("c", "<189>42: Dec 30 2026 18:00:00 AEST: %LINK-3-UPDOWN: down\n<134>Dec 30 2026 16:00:00 CST: fw CEF:0|Acme|Blocked: scan|5\n");
    assert_eq!(
        server.query("select timestamp, app_name, message from c order by _seq"),
        json!([{"timestamp": "2026-12-30T08:00:00Z", "app_name": "%LINK-3-UPDOWN", "message": "down"}, {"timestamp": null, "app_name": null, "message": "CEF:0|Acme|Blocked: scan|5"}])
    );
}

/// Captured from Logback 1.5 and Spring Boot 3.3 with no settings, nginx 1.22 and PostgreSQL 15.
#[test]
fn what_real_servers_print_gives_a_row_for_each_event() {
    let logback = "18:10:53.529 [main] INFO shop.Pay -- started\n18:10:53.537 [main] ERROR shop.Pay -- charge failed\n\
        java.lang.IllegalStateException: no funds\n\tat L.main(L.java:2)\nCaused by: java.io.IOException: closed\n\
        \t... 1 common frames omitted\n18:10:53.539 [main] DEBUG shop.Pay -- going on\n";
    let spring = "2026-12-31T18:10:56.565Z ERROR 14140 --- [shop] [           main] shop.S                                   : charge failed\n\n\
        java.lang.IllegalStateException: no funds\n\tat shop.S.main(S.java:4) ~[progs/:na]\n\n\
        2026-12-31T18:10:56.581Z  WARN 14140 --- [shop] [           main] shop.S                                   : going on\n";
    let nginx = "2026/12/31 18:10:56 [notice] 14399#14399: nginx/1.22.1\n\
        2026/12/31 18:10:57 [error] 14399#14399: *1 open() \"/srv/shop/a,b\" failed (2: No such file or directory), client: 127.0.0.1, server: , request: \"GET /a,b?x=1 HTTP/1.1\", host: \"127.0.0.1:18471\"\n";
    let postgres = "2026-12-31 18:10:59.419 UTC [14884] LOG:  database system is ready to accept connections\n\
        2026-12-31 18:10:59.519 UTC [14942] ERROR:  duplicate key value violates unique constraint \"t_pkey\"\n\
        2026-12-31 18:10:59.519 UTC [14942] STATEMENT:  create table t(a int primary key); insert into t\n\t\tvalues (1),\n\t(1)\n";
    let read = |log: &str, names: &[&str]| {
        let files = Folder::with(&[("s.yaml", "stream: s"), ("a.log", log)]);
        let summary = |line: &str| {
            let row: Value = serde_json::from_str(line).unwrap();
            let lines = row["message"].as_str().unwrap().trim_end().lines().count();
            names.iter().map(|name| row[name].as_str().unwrap_or("-").to_owned() + " ").collect::<String>()
                + &lines.to_string()
        };
        Vec::from_iter(files.run(&["transform", "s.yaml", "a.log"]).ok().stdout.lines().map(summary))
    };
    assert_eq!(
        read(logback, &["level", "logger", "thread"]),
        ["info shop.Pay main 1", "error shop.Pay main 5", "debug shop.Pay main 1"]
    );
    assert_eq!(
        read(spring, &["_time", "level", "logger", "thread"]),
        ["2026-12-31T18:10:56.565Z error shop.S main 4", "2026-12-31T18:10:56.581Z warn shop.S main 1"]
    );
    assert_eq!(
        read(nginx, &["_time", "level"]),
        ["2026-12-31T18:10:56Z notice 1", "2026-12-31T18:10:57Z error 1"]
    );
    assert_eq!(
        read(postgres, &["_time", "level"]),
        [
            "2026-12-31T18:10:59.419Z info 1",
            "2026-12-31T18:10:59.519Z error 1",
            "2026-12-31T18:10:59.519Z - 3"
        ]
    );
}
