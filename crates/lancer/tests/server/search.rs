//! `lancer search` and `lancer patterns`, and the help that SQL gives.

use std::io::BufRead;

use serde_json::{Value, json};

use crate::harness::*;

/// Event `n` is `n` minutes after a time long ago. Every tenth is of the request `4f2a`.
fn events(numbers: impl Iterator<Item = u64>) -> String {
    let message = |n: u64| {
        if n.is_multiple_of(10) {
            format!("charge {n} failed request=4f2a")
        } else {
            format!("served /items/{n}")
        }
    };
    numbers.map(|n| format!("{}\n", json!({"n": n, "ts": 1_700_006_400 + 60 * n, "message": message(n), "http": {"status": 200 + n}}))).collect()
}

/// `web-1` has the events of every other hundred in files, and `api` has the rest in a table and in its buffer.
fn two_streams() -> Server {
    let server = Server::with("stream: api\nsinks: {lake: {type: iceberg, commit_interval: 1h}}");
    server.send("web-1", events((0..100).chain(200..300)));
    server.send("api", events(300..400));
    server.flush();
    server.send("api", events(100..200));
    server
}

fn found(server: &Server, arguments: &[&str]) -> Vec<u64> {
    let hits = server.json(&[&["search"], arguments].concat());
    hits.as_array().unwrap().iter().map(|hit| hit["event"]["n"].as_u64().unwrap()).collect()
}

#[test]
fn it_finds_the_newest_first_in_files_tables_and_buffers_as_sql_does() {
    let server = two_streams();
    assert_eq!(found(&server, &["4F2A"]), Vec::from_iter((0..40).rev().map(|n| 10 * n)));
    assert_eq!(found(&server, &["-served http.status<230", "--stream", "web-*"]), [20, 10, 0]);
    assert_eq!(
        found(&server, &["failed", "--since", "2023-11-15T01:30", "--until", "2023-11-15T01:50:00Z"]),
        [100, 90]
    );
    let limited = server.run(&["search", "4f2a", "-n", "2"]).ok();
    assert!(
        limited.stdout.starts_with("2023-11-15T06:30:00Z  api  charge 390 failed request=4f2a  http="),
        "{limited:?}"
    );
    assert!(limited.stdout.lines().count() == 2 && limited.stderr.contains("there are more"), "{limited:?}");
    assert!(server.run(&["search", "htp.status:200"]).ok().stderr.contains("has a field `htp.status`"));
    server.run(&["search", "a", "--stream", "apy"]).fails_with("did you mean `api`?");

    let counted = server.query(
        "select count(*) as n from api where search('4f2a http.status>=500') and search(message, 'charge')",
    );
    assert_eq!(counted, json!([{"n": 10}]));
}

#[test]
fn context_crosses_files_and_keeps_to_one_producer() {
    let server = two_streams();
    assert_eq!(found(&server, &["n:60 or n:300", "--context", "2"]), [300, 301, 302, 58, 59, 60, 61, 62]);
    let printed = server.run(&["search", "n:60 or n:300", "-C", "1"]).ok().stdout;
    assert_eq!(Vec::from_iter(printed.lines().map(|line| &line[..2])), ["> ", "  ", "--", "  ", "> ", "  "]);
}

#[test]
fn it_follows_every_stream_and_shows_a_token_only_its_own() {
    let server = two_streams();
    let token = server.token("admin", "admin", "*");
    let reader = server
        .run(&["token", "create", "r", "--scope", "read", "--stream", "api", "--token", &token, "-o", "json"])
        .ok()
        .json();
    assert_eq!(found(&server, &["n:10 or n:110", "--token", reader["token"].as_str().unwrap()]), [110]);

    let mut follower = server
        .client(&["search", "late", "--follow", "--since", "1m", "-n", "2", "-o", "json", "--token", &token]);
    for stream in ["api", "web-1"] {
        server.post(
            stream,
            &[("Authorization", &format!("Bearer {token}"))],
            "{\"message\":\"early\"}\n{\"message\":\"late\"}\n",
        );
    }
    let printed = Outcome::of(&mut follower, b"").ok().stdout;
    let streams = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["stream"].take());
    assert_eq!(Value::from_iter(streams), json!(["api", "web-1"]));
}

#[test]
fn it_follows_a_stream_that_is_made_meanwhile() {
    let server = Server::new();
    server.send("old", events(0..1));
    let mut follower = server.client(&["search", "4f2a", "--follow", "--since", "1m", "-n", "2"]);
    let mut follower = follower.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = std::io::BufReader::new(follower.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("  old  "));
    server.send("new", events(9..11));
    assert!(lines.next().unwrap().unwrap().contains("  new  charge 10"));
    assert!(follower.wait().unwrap().success());
}

#[test]
fn a_stream_and_its_file_have_the_same_patterns() {
    let text = events(0..100) + r#"{"ts":1700020000,"message":"disk sda1 is full\nand more"}"#;
    let (server, folder) = (Server::new(), Folder::with(&[("s.json", &text)]));
    server.send("s", &text);
    let of_file =
        |flags: &[&str]| folder.run(&[&["patterns", "s.json", "-o", "json"], flags].concat()).ok().json();
    for flags in
        [&[][..], &["--each"], &["--since", "2023-11-15T01:00"], &["--new-since", "2023-11-15T01:00"]]
    {
        assert_eq!(server.json(&[&["patterns", "s"], flags].concat()), of_file(flags), "{flags:?}");
    }
    let all = of_file(&[]);
    assert_eq!(
        ["pattern", "count", "first", "last", "example"].map(|key| &all[1][key]),
        json!([
            "charge <*> failed request=<*>",
            10,
            "2023-11-15T00:00:00Z",
            "2023-11-15T01:30:00Z",
            "charge 0 failed request=4f2a"
        ])
        .as_array()
        .unwrap()
        .iter()
        .collect::<Vec<_>>()[..]
    );
    assert_eq!(of_file(&["--each"])[1], json!({"pattern": "served <*>"}));
    let new = of_file(&["--new-since", "2023-11-15T01:00"]);
    assert_eq!((new.as_array().unwrap().len(), &new[0]["pattern"]), (1, &json!("disk sda1 is full")));
    folder.run(&["patterns", "s.json", "--field", "mesage"]).fails_with("did you mean `message`?");
}

#[test]
fn sql_lists_describes_and_names_as_the_user_does() {
    let server = two_streams();
    assert_eq!(server.query("SHOW TABLES;"), json!([{"table_name": "api"}, {"table_name": "web-1"}]));
    let described = server.query("describe api");
    let of = |name: &str| {
        described.as_array().unwrap().iter().find(|row| row["column_name"] == name).unwrap()["data_type"]
            .clone()
    };
    assert_eq!(["http", "_time", "_extra"].map(of), ["struct<status: int>", "timestamp", "json"]);
    assert_eq!(
        server.query("with a as (select * from api) select left(message,3), a.n, http.status, n +\n1, 'it''s' from a where n = 100"),
        json!([{"left(message,3)": "cha", "n": 100, "http.status": 300, "n + 1": 101, "'it''s'": "it's"}])
    );
    let request = json!({"sql": "select count(*), min(_time) from api", "types": true}).to_string();
    server
        .ask("POST /v1/query", &[("Content-Type", "application/json")], request)
        .is(200, r#"{"types":["int","timestamp"]}"#);

    for (sql, help) in [
        ("select * from web-1", "in quotes, as \"web-1\""),
        ("select Message from api", "there is no column `Message`; did you mean `message`?"),
        ("select sum(message) from api", "there is no sum(string); cast"),
        ("select n, count(*) from api", "`api.n` must be in GROUP BY"),
        ("select n, n from api", "two columns are called `api.n`"),
        ("select n + message from api", "there is no int + string"),
        ("select * form api", "at line 1, column 10: expected end of statement, and found `form`"),
        ("select * from api pivot (sum(n) for message in ('a'))", "Lancer's SQL has no `Pivot`"),
        ("select * from api where _time > 'yesterday'", "'yesterday' is not a time"),
        ("select * from api where search('(a')", "a `(` has no `)`"),
    ] {
        let refused = server.run(&["query", sql]).stderr;
        assert!(
            refused.contains(help) && !["datafusion", "Utf8", "{ "].iter().any(|raw| refused.contains(raw)),
            "{sql}: {refused}"
        );
    }
}
