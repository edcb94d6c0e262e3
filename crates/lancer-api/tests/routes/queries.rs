//! Queries and searches give the same answers, whatever shortcuts they take.

use lancer_testkit::*;
use serde_json::json;

use crate::server::Server;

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
            let hits = server.rows("search", json!({"query": query, "streams": [name], "limit": 6}));
            let sql = format!("select n from {name} where search('{query}') or {condition} order by n");
            (
                Vec::from_iter(hits.iter().map(|row| row[2]["n"].clone())),
                server.rows("query", json!({"sql": sql})),
            )
        });
        assert!(answers.iter().all(|answer| *answer == answers[0]), "{query}; {condition}: {answers:?}");
        found += answers[0].0.len();
    }
    assert!(found > 25, "{found}");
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
        json!(server.rows("search", during(json!({"histogram": {"step_ms": 20_000}})))),
        json!([["2023-11-14T22:13:25Z", 38], ["2023-11-14T22:13:45Z", 25], ["2023-11-14T22:14:05Z", 5]])
    );
    let patterns = server.rows("search", during(json!({"patterns": {}})));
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
            ["s", hidden].map(|table| server.rows("query", json!({"sql": sql.replace("TABLE", table)})));
        assert!(!short.is_empty() && short == long, "{sql}: {short:?} and {long:?}");
    }
}

#[test]
fn a_search_finds_a_value_that_did_not_fit_and_the_lines_that_had_no_time() {
    let server = Server::with("stream: s\nsearch: true\nschema: {status: int}");
    server.send("s", "{\"n\": 0, \"ts\": 1700000000, \"status\": 200}\n{\"n\": 1, \"status\": \"n/a\"}");
    server.flush();
    let found =
        |request| Vec::from_iter(server.rows("search", request).iter().map(|row| row[2]["n"].clone()));
    assert_eq!(
        [found(json!({"query": "status:\"N/A\""})), found(json!({"query": "status=\"n/a\""}))],
        [[1], [1]]
    );
    assert_eq!(found(json!({"query": "status:*"})), [1, 0]);
    assert_eq!(found(json!({"query": "status:200", "context": 1, "until": "2024-01-01T00:00:00Z"})), [0, 1]);
    assert_eq!(found(json!({"query": "n:1", "context": 1})), [0, 1]);
}

#[test]
fn a_query_gives_numbers_that_json_lacks_as_text() {
    let server = Server::new();
    let sql = "select 'NaN'::double a, '-inf'::double b, null::double c, ['inf'::double, 1.5] d";
    let answer = server.call("POST /v1/query", &json!({"sql": sql})).is(200, "");
    answer.is(200, r#"{"row":["NaN","-Infinity",null,["Infinity",1.5]]}"#);
}

#[test]
fn a_comparison_takes_its_columns_type_and_quoted_numbers_are_numbers() {
    let server = Server::new();
    server.apply("stream: s\nschema: {d: 'decimal(38,2)'}").is(200, "");
    server.send(
        "s",
        "{\"d\":1e30,\"at\":\"9000-01-01T00:00:00Z\",\"took\":\"10.500\"}\n{\"d\":0.12,\"took\":\"-\"}",
    );
    let counts = ["d > 0.123", "at between '2026-01-01' and '9999-01-01'", "took > 2"]
        .map(|test| server.query(&format!("select 1 from s where {test}")));
    assert_eq!(counts.map(|rows| rows.as_array().unwrap().len()), [1; 3]);
}
