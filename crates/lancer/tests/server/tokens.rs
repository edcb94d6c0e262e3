//! Tokens and their scopes.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::harness::*;

fn guarded() -> Server {
    let server = Server::configured("admin_token_file: DIR/admin");
    server.send("mine", r#"{"n":1}"#);
    server.send("mine-too-secret", r#"{"n":2}"#);
    server
}

/// Who gets past the guard: with no token; then ingest, read, edit and admin for the stream; then the first three for another.
#[test]
fn every_route_lets_in_just_the_scopes_that_the_manual_gives_it() {
    let server = guarded();
    let tokens = [
        "wrong".to_owned(),
        server.token("i", "ingest", "mine,otlp"),
        server.token("r", "read", "mine"),
        server.token("e", "edit", "mine"),
        server.token("a", "admin", "*"),
        server.token("o", "ingest,edit", "other"),
    ];
    let document =
        server.ask("GET /v1/openapi.json", &[("Authorization", &format!("Bearer {}", tokens[1]))], "").json();
    let described = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let routes: Vec<_> = described.chain(["GET /v1/openapi.json", "GET /"].map(String::from)).collect();
    assert!(routes.len() > 30);
    for route in routes {
        let row = include_str!("../../../../docs/http-api.md").lines().find(|row| {
            row.starts_with('|') && row.split('|').nth(1).unwrap().contains(&format!("`{route}`"))
        });
        let (scope, is_of_a_stream) = (
            row.unwrap_or_else(|| panic!("{route} is not in the manual")).split('|').nth(2).unwrap().trim(),
            route.contains("{stream}") || route.contains("/logs"),
        );
        let expected = match scope {
            "none" => [true; 6],
            "any" => [false, true, true, true, true, true],
            "ingest" => [false, true, false, false, true, !is_of_a_stream],
            "read" => [false, false, true, true, true, !is_of_a_stream],
            "edit" => [false, false, false, true, true, !is_of_a_stream],
            "ingest or read" => [false, true, true, true, true, false],
            "ingest and read" | "admin" => [false, false, false, false, true, false],
            other => panic!("{route} has the scope {other}"),
        };
        // A bad parameter ends a tail, and spares a stream, but only after the guard.
        let request = route
            .replace("{stream}", "mine")
            .replace("{receiver}", "x")
            .replace("{template}", "x")
            .replace("{token}", "x")
            .replace("{host}", "x")
            + "?since=bad&force=bad";
        let status = |token: &String| {
            server.ask(&request, &[("Authorization", &format!("Bearer {token}"))], "").status
        };
        assert_eq!(tokens.each_ref().map(|token| ![401, 403].contains(&status(token))), expected, "{route}");
        assert_eq!(server.ask(&request, &[], "").status == 401, scope != "none", "{route}");
    }
}

#[test]
fn a_reader_learns_nothing_of_other_streams_or_of_files() {
    let server = guarded();
    server.flush();
    let token = server.token("reader", "read", "mine,mine-too");
    let run = |arguments: &[&str]| server.run(&[arguments, &["--token", &token]].concat());
    assert_eq!(run(&["query", "select n from mine", "-o", "json"]).json(), json!([{"n": 1}]));
    let file = server.path("warehouse/mine-too-secret").display().to_string();
    for sql in [
        "select * from \"mine-too-secret\"",
        "select * from mine where n in (select n from \"mine-too-secret\")",
        "with mine as (select * from \"mine-too-secret\") select * from mine",
        "select * from public.\"mine-too-secret\"",
        "describe \"mine-too-secret\"",
        "explain select * from \"mine-too-secret\"",
        "select * from \"mine-too-absent\"",
        "select * from information_schema.tables",
        &format!("select * from '{file}'"),
        &format!("select * from read_parquet('{file}')"),
    ] {
        run(&["query", sql]).fails_with("may not read");
    }
    for command in [&["get"][..], &["alerts"], &["get", "mine-too"], &["query", "select * from \"mine-too\""]]
    {
        assert!(!format!("{:?}", run(command)).contains("secret"), "{command:?}");
    }
    assert!(
        !server
            .ask("GET /metrics", &[("Authorization", &format!("Bearer {token}"))], "")
            .is(200, "mine")
            .text
            .contains("secret")
    );
    run(&["flush", "mine-too-secret"]).fails_with("no read scope");
    std::fs::write(server.path("rules.yaml"), "stream: mine-too-secret\nrules: ['count() > 0']").unwrap();
    run(&["backtest", server.path("rules.yaml").to_str().unwrap()]).fails_with("no read scope");
}

#[test]
fn revoking_a_token_ends_what_it_has_open() {
    let server = guarded();
    let token = server.token("job", "ingest,read", "mine");
    let start = |arguments: &[&str]| {
        server
            .client(arguments)
            .env("LANCER_TOKEN", &token)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let (mut send, mut tail) = (start(&["send", "mine"]), start(&["tail", "mine", "--since", "1h"]));
    BufReader::new(tail.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    writeln!(send.stdin.as_ref().unwrap(), r#"{{"n":3}}"#).unwrap();
    server.wait_for("mine", 2);

    server.run(&["token", "revoke", "job"]).ok();
    writeln!(send.stdin.take().unwrap(), r#"{{"n":4}}"#).unwrap();
    for output in [send, tail].map(|child| child.wait_with_output().unwrap()) {
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("revoked"),
            "{output:?}"
        );
    }
    server.wait_for("mine", 2);
}

#[test]
fn a_token_that_expires_ends_its_tail_and_frees_its_name() {
    let server = guarded();
    let create = ["token", "create", "brief", "--scope", "read", "--expires"];
    server.run(&[&create[..], &["0s"]].concat()).fails_with("at least 1s");
    let token = server.run(&[&create[..], &["5s"]].concat()).ok().stdout;
    assert!(server.json(&["token", "list"])[0]["expires"].is_string());
    server.run(&["tail", "mine", "--token", &token]).fails_with("has expired");
    server.run(&["get", "--token", &token]).fails_with("has expired");
    assert_eq!(server.json(&["token", "list"]), json!([]));
    server.run(&[&create[..], &["1d"]].concat()).ok();
    let mistyped = json!({"name": "x", "scopes": ["read"], "streams": ["*"], "expires": "1d"});
    server.call("POST /v1/tokens", &mistyped).is(422, "expires_in");
}

#[test]
fn tokens_are_stored_hashed_and_a_server_that_has_had_one_stays_closed() {
    let mut server = Server::new();
    server.run(&["token", "create", "first", "--scope", "read"]).fails_with("--scope admin");
    let admin = server.token("first", "admin", "*");
    server.run(&["get"]).fails_with("needs a token");
    server.variables.push(("LANCER_TOKEN", admin.clone()));
    let sender = server.token("sender", "ingest", "app-*");
    server.crash_and_restart();

    let send =
        |stream| Outcome::of(&mut server.client(&["send", stream, "--token", &sender]), b"a,b\n1,2\n3,4\n");
    send("app-1").ok();
    send("other").fails_with("no ingest scope");
    let listed = server.json(&["token", "list"]);
    assert_eq!((&listed[1]["name"], &listed[1]["streams"]), (&json!("sender"), &json!(["app-*"])));
    let stored: Vec<u8> = files_under(server.dir.path())
        .iter()
        .flat_map(|file| std::fs::read(server.path(file)).unwrap_or_default())
        .chain(listed.to_string().into_bytes())
        .collect();
    assert!(![admin, sender].iter().any(|secret| String::from_utf8_lossy(&stored).contains(secret)));

    ["sender", "first"].into_iter().for_each(|name| _ = server.run(&["token", "revoke", name]).ok());
    server.crash_and_restart();
    server.ask("GET /v1/streams", &[], "").is(401, "");
}
