//! The word index, and reading no more of a file than a query needs.

use std::path::Path;

use lancer_expr::Needs;
use lancer_files::{Footers, RangedFile, SeekableFile, Store};
use serde_json::{Value, json};

use crate::harness::*;

/// The rows of a query or a search.
fn rows(server: &Server, route: &str, request: Value) -> Vec<Value> {
    let answer = server.ask(
        &format!("POST /v1/{route}"),
        &[("Content-Type", "application/json")],
        request.to_string(),
    );
    let lines = Vec::from_iter(answer.text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(lines.last().unwrap()["done"].is_u64(), "{request}: {}", answer.text);
    lines.iter().filter_map(|line| line.get("row").cloned()).collect()
}

/// How many of some words the indexes of the files under a directory seem to have.
fn indexed(dir: &Path, words: &[String]) -> usize {
    let store = Store::open(dir.to_str().unwrap(), dir, &Default::default()).unwrap();
    let open = |path| {
        SeekableFile::open(RangedFile::open(&[(store.clone(), path)]).unwrap().unwrap(), &Footers::default())
            .unwrap()
    };
    let files =
        Vec::from_iter(files_under(dir).into_iter().filter(|path| path.contains(".parquet")).map(open));
    let has = |file: &SeekableFile, word| {
        !file
            .meeting(&Needs::text(word), &Vec::from_iter(0..file.footer().num_row_groups()))
            .unwrap()
            .is_empty()
    };
    words.iter().filter(|word| files.iter().any(|file| has(file, word))).count()
}

#[test]
fn a_search_with_the_index_agrees_with_one_without() {
    let sinks = [("plain", false, "files"), ("indexed", true, "files"), ("tabled", true, "iceberg")];
    let spec = |(name, search, kind)| {
        format!("stream: {name}\nsearch: {search}\nsinks: {{out: {{type: {kind}}}}}\n")
    };
    let (server, mut random) = (Server::with(&sinks.map(spec).join("---\n")), fastrand::Rng::with_seed(1));
    let word = |random: &mut fastrand::Rng| {
        format!("{}{}", ["w", "W", "支付", "é", ""][random.usize(..5)], random.u32(..40))
    };
    for file in 0..6 {
        // `code` widens from a whole number, and the last events stay in the buffer.
        let event = |n: u32| {
            let [a, b, c] = [(); 3].map(|()| word(&mut random));
            let code = if file < 3 { json!(n % 50) } else { json!(f64::from(n % 50) / 2.0) };
            format!(
                "{}\n",
                json!({"n": n, "ts": 1_700_000_000 + n * 7919 % 5000, "message": format!("{a} {b}"), "code": code, "http": {"host": c}, "tags": [b]})
            )
        };
        let events = String::from_iter((20 * file..20 * file + 20).map(event));
        server.flush();
        sinks.iter().for_each(|(name, ..)| assert_eq!(server.post(name, &[], events.clone()).0, 200));
    }
    let mut found = 0;
    for _ in 0..25 {
        let [a, b] = [(); 2].map(|()| word(&mut random));
        let query = [
            a.clone(),
            format!("{a} or http.host:{b}"),
            format!("tags={a} -{b}"),
            format!("code:{}", random.u8(..25)),
        ][random.usize(..4)]
        .clone();
        let condition = [
            format!("http.host in ('{a}', '{b}')"),
            format!("code = {}", random.u8(..25)),
            format!("search(tags, '{a}')"),
        ][random.usize(..3)]
        .clone();
        let answers = sinks.map(|(name, ..)| {
            let hits = rows(&server, "search", json!({"query": query, "streams": [name], "limit": 6}));
            let sql = format!("select n from {name} where search('{query}') or {condition} order by n");
            (
                Vec::from_iter(hits.iter().map(|row| row[2]["n"].clone())),
                rows(&server, "query", json!({"sql": sql})),
            )
        });
        assert!(answers.iter().all(|answer| *answer == answers[0]), "{query}; {condition}: {answers:?}");
        found += answers[0].0.len();
    }
    assert!(found > 25, "{found}");
}

#[test]
fn no_hidden_or_erased_value_is_in_an_index() {
    let transform = "transform: {drop: [dropped], mask: {fields: [masked], key: of a test that is long}, redact: [email]}";
    let server = Server::with(&format!(
        "stream: s\nsearch: true\n{transform}\nsinks: {{warehouse: {{type: files}}, lake: {{type: iceberg, url: lake}}}}"
    ));
    let words = |kind: &str| Vec::from_iter((0..300).map(|n| format!("{kind}{n}")));
    let event = |n| json!({"dropped": format!("dropped{n}"), "masked": format!("masked{n}"), "message": format!("kept{n} to redacted{n}@example.com")});
    server.send(
        "s",
        String::from_iter(
            (0..300).map(|n| format!("{}\n{}\n", event(n), json!({"gone": format!("erased{n}")}))),
        ),
    );
    server.flush();
    let places = ["warehouse", "lake"].map(|dir| server.path(dir));
    assert_eq!(places.each_ref().map(|dir| indexed(dir, &words("erased"))), [300; 2]);
    server.run(&["erase", "s", "--where", "gone is not null", "--yes"]).ok();
    for dir in places {
        // A filter takes about one absent word in 1,500 for one of its own.
        let [kept, hidden @ ..] =
            ["kept", "dropped", "masked", "redacted", "erased"].map(|kind| indexed(&dir, &words(kind)));
        assert!(kept == 300 && hidden.iter().all(|count| *count <= 6), "{kept} {hidden:?}");
    }
}

#[test]
fn logs_have_an_index_unless_they_say_no() {
    let server = Server::with("stream: app\nformat: log\n---\nstream: quiet\nformat: text\nsearch: false");
    ["app", "quiet", "events"].iter().for_each(|name| _ = server.send(name, r#"{"message": "here"}"#));
    let record =
        json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "here"}}]}]}]});
    server
        .ask("POST /v1/logs?stream=otlp", &[("Content-Type", "application/json")], record.to_string())
        .is(200, "");
    server.flush();
    let has_index = |name| indexed(&server.path(&format!("warehouse/{name}")), &["absent".into()]) == 0;
    assert_eq!(["app", "otlp", "quiet", "events"].map(has_index), [true, true, false, false]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_query_reads_only_the_row_groups_pages_and_leaves_that_it_needs() {
    let server = Server::with(
        "stream: s\nsearch: true\nbuilt_in_checks: false\nsinks: {warehouse: {type: files, commit_interval: 1h}}",
    );
    let id = |n: u64| {
        format!("{:016x}{:016x}", fastrand::Rng::with_seed(n).u64(..), fastrand::Rng::with_seed(!n).u64(..))
    };
    for file in 0..2 {
        let event = |n: u64| {
            format!(
                "{}\n",
                json!({"n": n, "ts": 1_700_000_000_000 + n, "http": {"status": 200 + n % 3, "id": id(n)}})
            )
        };
        server.send("s", String::from_iter((65_000 * file..65_000 * (file + 1)).map(event)));
        server.flush();
    }
    let dir = server.path("warehouse/s");
    let size: u64 = files_under(&dir).iter().map(|path| dir.join(path).metadata().unwrap().len()).sum();
    let read = || {
        let counts = std::fs::read_to_string(format!("/proc/{}/io", server.pid().as_raw_nonzero())).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse::<u64>().ok()).unwrap()
    };
    server.run(&["audit", "s", "--verify"]).ok();
    server.query("select count(*) from s");
    for (sql, expected, most_percent) in [
        ("select count(*) from s where search('absent')".to_owned(), json!([[0]]), 3),
        (format!("select n from s where http.id = '{}'", id(7)), json!([[7]]), 20),
        (
            "select http.id from s where n between 70000 and 70001".into(),
            json!([[id(70_000)], [id(70_001)]]),
            20,
        ),
        (
            "select n, http.id from s order by _time desc limit 2".into(),
            json!([[129_999, id(129_999)], [129_998, id(129_998)]]),
            20,
        ),
        (
            "select x.http.status, count(*) from s x where http.status > 201 group by 1".into(),
            json!([[202, 43_333]]),
            5,
        ),
        (
            "select count(*) from s where _time >= '2023-11-14 22:15:29' and n % 2 = 0".into(),
            json!([[500]]),
            5,
        ),
        ("select h['id'] from (select http as h, n from s) where n = 1".into(), json!([[id(1)]]), 20),
        ("select count(distinct http.id) from s".into(), json!([[130_000]]), 100),
    ] {
        let before = read();
        assert_eq!(json!(rows(&server, "query", json!({"sql": sql}))), expected, "{sql}");
        assert!(
            100 * (read() - before) <= most_percent * size,
            "{sql} read {} of {size} bytes",
            read() - before
        );
    }
}

#[test]
fn a_search_is_summed_up_by_time_and_by_pattern() {
    let server = Server::new();
    let event = |n: u64| {
        format!(
            "{}\n",
            json!({"ts": 1_700_000_000 + n, "Message": format!("{} order {n}", ["paid", "lost the"][n as usize % 2])})
        )
    };
    server.send("a", String::from_iter((0..100).map(event)));
    server.flush();
    server.send("b", String::from_iter((0..30).map(event)));
    let during = |summary| json!({"query": "-7", "since": "2023-11-14T22:13:25Z", "until": "2023-11-14T22:14:10Z", "summary": summary});
    assert_eq!(
        json!(rows(&server, "search", during(json!({"histogram": {"step_ms": 20_000}})))),
        json!([["2023-11-14T22:13:25Z", 38], ["2023-11-14T22:13:45Z", 25], ["2023-11-14T22:14:05Z", 5]])
    );
    let patterns = rows(&server, "search", during(json!({"patterns": {}})));
    assert_eq!(
        json!(Vec::from_iter(patterns.iter().map(|row| [&row[0], &row[1]]))),
        json!([["lost the order <*>", 34], ["paid order <*>", 34]])
    );
    let too_fine = during(json!({"histogram": {"step_ms": 1}})).to_string();
    server.ask("POST /v1/search", &[("Content-Type", "application/json")], too_fine).is(400, "at most 2000");
}

#[test]
fn no_shortcut_changes_an_answer() {
    let server = Server::new();
    let event = |n: i64| {
        let (kind, os) = (
            [json!("a"), json!("a text of over twelve bytes"), json!(null)][n as usize % 3].clone(),
            ["ios", "web"][n as usize % 2],
        );
        let device = if n % 5 == 0 { json!(null) } else { json!({"os": os, "size": n}) };
        format!(
            "{}\n",
            json!({"n": n, "ts": 1_700_000_000 + n % 700, "x": (n % 3 - 1) as f64 * 1.5, "kind": kind, "device": device})
        )
    };
    for part in 0..3 {
        server.flush();
        server.send("s", String::from_iter((900 * part..900 * (part + 1)).map(event)));
    }
    // No condition goes through a limit, and no grouping or sorting.
    let hidden = "(select * from s limit 100000)";
    for sql in [
        "select count(*), sum(n) from TABLE where x::boolean is false",
        "select count(*), sum(n) from TABLE where device.os = 'ios' and kind like 'a %' and n % 7 = 1",
        "select n, kind from TABLE where device.os is distinct from 'web' and kind not in ('a', 'b', 'c', 'd') and n < 1000 order by n",
        "select kind, device.os, count(*), max(n) from TABLE group by 1, 2 order by 1, 2",
        "select kind, count(*), count(kind) from TABLE group by kind order by 1",
        "select kind, count(*), avg(x), min(n), max(device.os), count(distinct n % 9) from TABLE group by kind order by 1",
        "select kind, _producer is null, sum(n) from (select kind, _producer, sum(n) as n from TABLE group by 1, 2) group by 1, 2 order by 1",
        "select kind, sum(n) filter (where x > 0), median(n) from TABLE where n > 3 group by kind order by 1",
        "select kind, avg(x), count(*) from TABLE where n < 2 group by kind order by 1",
        "select distinct kind from TABLE t where kind <> 'a'",
        "select upper(kind), n % 2, sum(x) from TABLE group by kind, n % 2 having kind = 'a' order by 2",
        "select n, device from TABLE where kind = 'a' order by _time desc, n limit 7 offset 2",
    ] {
        let [short, long] =
            ["s", hidden].map(|table| rows(&server, "query", json!({"sql": sql.replace("TABLE", table)})));
        assert!(!short.is_empty() && short == long, "{sql}: {short:?} and {long:?}");
    }
}

#[test]
fn a_search_finds_a_value_that_did_not_fit_and_the_lines_that_had_no_time() {
    let server = Server::with("stream: s\nsearch: true\nschema: {status: int}");
    server.send("s", "{\"n\": 0, \"ts\": 1700000000, \"status\": 200}\n{\"n\": 1, \"status\": \"n/a\"}");
    server.flush();
    let found =
        |request| Vec::from_iter(rows(&server, "search", request).iter().map(|row| row[2]["n"].clone()));
    assert_eq!(
        [found(json!({"query": "status:\"N/A\""})), found(json!({"query": "status=\"n/a\""}))],
        [[1], [1]]
    );
    assert_eq!(found(json!({"query": "status:*"})), [1, 0]);
    assert_eq!(found(json!({"query": "status:200", "context": 1, "until": "2024-01-01T00:00:00Z"})), [0, 1]);
    assert_eq!(found(json!({"query": "n:1", "context": 1})), [0, 1]);
}

#[test]
fn a_query_that_is_too_deep_is_refused() {
    let server = Server::new();
    server.send("s", numbered(0..3));
    for sql in [
        format!("select 1{}", "+n".repeat(8000)),
        format!("select 1{}", " union select 1".repeat(2000)),
        format!("select 1 from s{}", ", s".repeat(9000)),
    ] {
        server.run(&["query", &sql]).fails_with("at most 3000");
    }
    let many = Vec::from_iter((2..10_000).map(|n| n.to_string())).join(",");
    assert_eq!(server.query(&format!("select n from s where n in ({many})")), json!([{"n": 2}]));
}
