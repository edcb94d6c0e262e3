//! `apply`, `get` and `delete`.

use std::fs;

use serde_json::json;

use crate::harness::*;

#[test]
fn apply_prints_the_difference_and_takes_back_what_get_prints() {
    let server = Server::new();
    let dir = server.path("specs");
    fs::create_dir_all(dir.join("team")).unwrap();
    fs::write(
        dir.join("a.yaml"),
        "\u{feff}stream: a\r\nowner: x\r\nrules:\r\n  - count() > 0\r\n---\r\nstream: b\r\n",
    )
    .unwrap();
    fs::write(
        dir.join("team/c.YML"),
        "\u{feff}stream: c".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    )
    .unwrap();
    fs::write(dir.join("notes.txt"), "not YAML: [").unwrap();

    assert!(
        server
            .run(&["apply", dir.to_str().unwrap(), "--dry-run"])
            .ok()
            .stdout
            .contains("stream c: would be created")
    );
    assert_eq!(server.json(&["get"]), json!([]));
    server.run(&["apply", dir.to_str().unwrap()]).ok();
    assert_eq!(server.run(&["get", "--output", "csv"]).stdout.lines().count(), 4);

    let printed = server.run(&["get", "a"]).ok().stdout;
    assert_eq!(server.apply(&printed).ok().stdout, "stream a: unchanged\n");
    let changed = server.apply(&printed.replace("owner: x", "owner: z")).ok().stdout;
    assert!(
        changed.starts_with("stream a: changed") && changed.contains("-owner: x\n  +owner: z"),
        "{changed}"
    );
}

#[test]
fn a_refused_apply_says_where_and_changes_nothing() {
    let server = Server::new();
    server.send("s", r#"{"status":200,"path":"/"}"#);
    server.flush();
    let before = server.run(&["get", "s"]).stdout;
    for (line, message) in [
        ("ownr: x", "standard input:4:1: unknown key `ownr`; did you mean `owner`?"),
        ("rules: [count() > 0, avg(path = 'a') < 1]", "4:26: `path = 'a'` is not a number"),
        ("rules: [\"count_if(status > 'abc') = 0\"]", "4:19: cannot use"),
        ("sinks: {lake: {type: files, where: status +}}", "4:44: expected an expression"),
        (
            "sinks: {lake: {type: files, url: 'gs://logs'}}",
            "files go to a path, or a file://, s3:// or hdfs:// URL",
        ),
        ("schema: {path.x: int}", "4:10: `path` is a column of type string"),
        ("partitions: 0", "4:1: use 1 to 256 partitions"),
        ("---\nstream: s", "described twice"),
    ] {
        server.apply(&format!("stream: new\n---\nstream: s\n{line}")).fails_with(message);
    }
    assert_eq!(
        (server.run(&["get", "s"]).stdout, server.json(&["get"]).as_array().unwrap().len()),
        (before, 1)
    );
    assert!(
        server.apply("stream: s\nrules: [max(staus) < 600]").ok().stderr.contains("did you mean `status`?")
    );
}

#[test]
fn events_are_read_in_the_format_that_they_came_in() {
    let server = Server::with("stream: s\nformat: text\nsinks: {}");
    server.send("s", "a line");
    server.apply("stream: s").ok();
    server.send("s", r#"{"message":"an object"}"#);
    server.flush();
    assert_eq!(
        server.warehouse("s").iter().map(|row| &row["message"]).collect::<Vec<_>>(),
        ["a line", "an object"]
    );
}

#[test]
fn delete_refuses_while_events_are_pending_and_leaves_the_files() {
    let server = Server::with("stream: s\nsinks: {warehouse: {type: files, commit_interval: 1h}}");
    server.send("s", numbered(0..2));
    server.run(&["delete", "s"]).fails_with("2 events are pending");
    server.send("s", numbered(2..3));
    server.flush();
    server.run(&["delete", "s"]).ok();
    server.run(&["audit", "s"]).fails_with("there is no stream `s`");
    assert_eq!(
        (numbers(&server.warehouse("s"), "n"), files_under(&server.path("buffer"))),
        (vec![0, 1, 2], vec![])
    );

    server.send("s", numbered(3..4));
    assert_eq!(server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json()["accepted"], 1);
    server.run(&["delete", "s", "--force"]).ok();
}
