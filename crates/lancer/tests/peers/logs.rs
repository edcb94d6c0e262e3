//! What real runtimes print when they log and crash, and a journal that systemd's own tools write and read.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

/// Runs a script beside a program's source, and returns the level and the last line of each event that it prints.
fn events_of(name: &str, source: &str, script: &str) -> Vec<(String, String)> {
    let files = Folder::with(&[(name, source), ("s.yaml", "stream: s")]);
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("({script}) >out.log 2>&1")]).current_dir(files.path("")).status().unwrap();
    let (output, printed) = (
        std::fs::read_to_string(files.path("out.log")).unwrap(),
        files.run(&["transform", "s.yaml", "out.log"]).ok().stdout,
    );
    let rows: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let messages = Vec::from_iter(rows.iter().map(|row| row["message"].as_str().unwrap()));
    assert!(messages.join(" ").split_whitespace().eq(output.split_whitespace()), "{output}");
    let summary = |(row, message): (&Value, &str)| {
        let level = format!(
            "{}{}",
            row["level"].as_str().unwrap_or("-"),
            if row["_time"].is_null() { "" } else { " timed" }
        );
        (level, message.lines().last().unwrap().to_owned())
    };
    rows.iter().zip(messages).map(summary).collect()
}

#[track_caller]
fn expect(found: Vec<(String, String)>, expected: &[(&str, &str)]) {
    let fits = |((level, last), (wanted, part)): (&(String, String), &(&str, &str))| {
        level == wanted && last.contains(part)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{found:#?}");
}

#[test]
fn pythons_logging_and_its_crash() {
    let source = "import logging\nlogging.basicConfig(format='%(asctime)s - %(name)s - %(levelname)s - %(message)s', level=10)\n\
        def fail():\n    try: {}['a']\n    except KeyError as e: raise ValueError('first') from e\n\
        try: fail()\nexcept ValueError: logging.exception('no')\nlogging.info('going on')\n1 / 0\n";
    expect(
        events_of("a.py", source, "python3 a.py"),
        &[("error timed", "first"), ("info timed", "going on"), ("error", "ZeroDivisionError")],
    );
}

#[test]
fn javas_logging_and_its_crash() {
    let source = r#"import java.util.logging.*;
        public class A { public static void main(String[] arguments) {
            Logger.getGlobal().log(Level.SEVERE, "no", new IllegalStateException("two\nlines", new java.io.IOException()));
            Logger.getGlobal().info("going on");
            throw new Error("the end");
        } }"#;
    expect(
        events_of("A.java", source, "javac A.java && java -Duser.language=en A"),
        &[("severe timed", "1 more"), ("info timed", "going on"), ("error", "at A.main")],
    );
}

#[test]
fn gos_logging_and_its_panic() {
    let source = "package main\nimport (\"log\"; \"log/slog\")\ntype cart struct{ n int }\n\
        func main() { log.Print(\"up\"); slog.Warn(\"slow\"); go func() { var c *cart; c.n++ }(); select {} }\n";
    expect(
        events_of("a.go", source, "go run a.go"),
        &[("- timed", "up"), ("warn timed", "slow"), ("fatal", "exit status 2")],
    );
}

#[test]
fn nodes_errors_and_its_crash() {
    let source = "console.error(new TypeError('no', {cause: new Error('deep')}));\nconsole.error('going on');\nrequire('fs').readFileSync('absent');\n";
    expect(
        events_of("a.js", source, "node a.js"),
        &[("error", "}"), ("-", "going on"), ("error", "Node.js v")],
    );
}

#[test]
fn rusts_panic() {
    let script = "rustc a.rs && RUST_BACKTRACE=1 ./a; echo after";
    expect(
        events_of("a.rs", "fn main() { eprintln!(\"up\"); assert_eq!(1, 2) }", script),
        &[("-", "up"), ("error", "note: "), ("-", "after")],
    );
}

/// Adds messages to the journal in a directory. It starts no journald, which would act on the machine that runs the tests.
fn write_journal(agent: &Agent, messages: &[&str]) {
    let mut entries = Vec::new();
    for message in messages {
        let now = jiff::Timestamp::now().as_microsecond();
        let boot = "7".repeat(32);
        entries.extend(
            format!("__REALTIME_TIMESTAMP={now}\n__MONOTONIC_TIMESTAMP={now}\n_BOOT_ID={boot}\n").bytes(),
        );
        entries.extend(b"SYSLOG_IDENTIFIER=shop\nPRIORITY=4\nMESSAGE\n");
        entries.extend((message.len() as u64).to_le_bytes());
        entries.extend(format!("{message}\n\n").bytes());
    }
    std::fs::create_dir_all(agent.path("journal")).unwrap();
    let mut remote = Command::new("/lib/systemd/systemd-journal-remote");
    Outcome::of(remote.arg("--output").arg(agent.path("journal/system.journal")).arg("-"), &entries).ok();
}

#[test]
fn the_journal_is_read_once_across_a_kill() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure("inputs: [{stream: s, journal: {directory: journal}}]");
    let sql = "select message, level, _time < _received as timed from s where logger = 'shop' order by _time";
    let has = |messages: &[&str]| {
        let expected = Vec::from_iter(
            messages.iter().map(|message| json!({"message": message, "level": "warning", "timed": true})),
        );
        let rows = || {
            serde_json::from_str::<Vec<Value>>(&server.run(&["query", sql, "--output", "json"]).stdout).ok()
        };
        assert_eq!(
            eventually("the entries", || rows().filter(|rows| rows.len() >= messages.len())),
            expected
        );
    };
    write_journal(&agent, &["one\x1b[0m", "two"]);
    agent.start();
    has(&["one\x1b[0m", "two"]);
    agent.signal(Signal::KILL);
    write_journal(&agent, &["three"]);
    agent.start();
    has(&["one\x1b[0m", "two", "three"]);
    write_journal(&agent, &["four"]);
    has(&["one\x1b[0m", "two", "three", "four"]);
}
