//! Backups, and the data that released versions have stored.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

fn run(command: &str, backup: &str, server: &Server) -> Outcome {
    Outcome::of(lancer().args([command, backup, "--data-dir"]).arg(server.dir.path()), b"")
}

pub fn restored(backup: &str) -> Server {
    let mut server = Server::stopped();
    run("restore", backup, &server).ok();
    server.start(&[]);
    server
}

#[test]
fn a_killed_servers_backup_has_what_was_delivered_and_what_was_pending() {
    let (mut server, folder) = (Server::new(), Folder::with(&[]));
    server.send("s", numbered(0..100));
    server.flush();
    server.run(&["pause", "s"]).ok();
    server.send("s", numbered(100..250));
    server.signal(Signal::KILL);
    run("backup", &folder.path("b"), &server).ok();

    let server = restored(&folder.path("b"));
    for name in ["catalog.db", "catalog.db-wal"] {
        assert_eq!(
            server.dir.path().join(name).metadata().unwrap().mode() & 0o077,
            0,
            "{name} is not private"
        );
    }
    assert_eq!(server.ledger("s", "warehouse"), [100, 0, 0, 150, 0]);
    server.run(&["resume", "s"]).ok();
    server.flush();
    assert_eq!(numbers(&server.warehouse("s"), "n"), Vec::from_iter(0..250));
    server.run(&["audit", "s", "--verify"]).ok();
}

/// The server commits, publishes, rewrites files and trims its buffer all the while.
#[test]
fn a_running_servers_backup_has_all_that_was_acknowledged_before_it() {
    let sinks = "{warehouse: {type: files, commit_interval: 100ms}, table: {type: iceberg, url: table, commit_interval: 100ms, snapshots: 2}}";
    let spec = format!("stream: s\npartitions: 2\nbuffer: {{quota: 1MiB, retention: 1s}}\nsinks: {sinks}");
    let (server, folder) = (Server::with(&spec), Folder::with(&[]));
    let (acknowledged, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let least = std::thread::scope(|scope| {
        scope.spawn(|| {
            while let (false, n) = (is_over.load(SeqCst), acknowledged.load(SeqCst)) {
                let events = numbered(n..n + 100).replace('}', &format!(",\"c{}\":1}}", n / 3000));
                acknowledged.fetch_add(if server.post("s", &[], events).0 == 200 { 100 } else { 0 }, SeqCst);
            }
        });
        let backups = [1, 2, 3].map(|number| {
            let least =
                eventually("events", || Some(acknowledged.load(SeqCst)).filter(|n| *n > number * 5000));
            (least, run("backup", &folder.path(&number.to_string()), &server))
        });
        is_over.store(true, SeqCst);
        backups.map(|(least, outcome)| (outcome.ok(), least).1)
    });
    server.has_numbers_below(acknowledged.load(SeqCst));
    // An Iceberg table names its files by their whole paths, so a restore goes to the same directory.
    let mut server = server;
    for (least, number) in least.into_iter().zip(1..) {
        server.signal(Signal::KILL);
        fs::remove_dir_all(server.dir.path()).unwrap();
        run("restore", &folder.path(&number.to_string()), &server).ok();
        server.start(&[]);
        server.flush();
        let audit = server.run(&["audit", "s", "--verify", "-o", "json"]).ok().json();
        let found = server.query(&format!(
            "select count(*) as rows, count(distinct n) as numbers from s where n < {least}"
        ));
        assert_eq!(found, json!([{"rows": least, "numbers": least}]), "{audit}");
    }
}

#[test]
fn a_restored_server_overwrites_no_file_that_was_written_after_the_backup() {
    let folder = Folder::with(&[]);
    let sinks = json!({"warehouse": {"type": "files", "url": folder.path("lake")}});
    let mut server = Server::with(&format!("stream: s\nsinks: {sinks}"));
    let deliver = |server: &mut Server, range| {
        server.send("s", numbered(range));
        server.flush();
        server.signal(Signal::TERM);
    };
    deliver(&mut server, 0..10);
    run("backup", &folder.path("b"), &server).ok();
    server.start(&[]);
    deliver(&mut server, 10..20);
    deliver(&mut restored(&folder.path("b")), 20..30);
    deliver(&mut restored(&folder.path("b")), 30..40);
    assert_eq!(numbers(&parquet_rows(folder.path("lake")), "n"), Vec::from_iter(0..40));
}

#[test]
fn what_cannot_be_backed_up_or_restored_is_refused_and_leaves_nothing_behind() {
    let (mut server, other, folder) = (Server::new(), Server::stopped(), Folder::with(&[]));
    let backup = folder.path("b");
    server.send("s", numbered(0..10));
    run("backup", &backup, &other).fails_with("has no catalog.db");

    server.signal(Signal::TERM);
    run("backup", server.path("b").to_str().unwrap(), &server).fails_with("inside the data directory");
    run("restore", &backup, &other).fails_with("not a finished backup");
    run("backup", &backup, &server).ok();
    run("backup", &backup, &server).fails_with("is not empty");
    run("restore", &backup, &server).fails_with("cannot restore over existing files");

    let manifest = fs::read_to_string(folder.path("b/backup.json")).unwrap();
    for (old, new, message) in [
        ("\"version\": 2", "\"version\": 3", "a newer Lancer"),
        ("\"buffer/", "\"../buffer/", "outside the data directory"),
        ("\"buffer/", "\"gone/", "cannot copy"),
        ("\"files\"", "", "backup.json is damaged"),
    ] {
        folder.write("b/backup.json", manifest.replace(old, new));
        run("restore", &backup, &other).fails_with(message);
    }
    folder.write("b/backup.json", manifest);
    let segment = files_under(Path::new(&backup)).into_iter().find(|path| path.ends_with(".seg")).unwrap();
    let mut bytes = fs::read(Path::new(&backup).join(&segment)).unwrap();
    bytes[40] ^= 1;
    folder.write(&format!("b/{segment}"), bytes);
    run("restore", &backup, &other).fails_with(".seg has changed");
    assert_eq!(files_under(other.dir.path()), ["lock"]);
}

/// The files are never made again. The last five events are in an agent's spool, and one more is malformed.
#[test]
fn what_version_1_stored_opens_whole() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/1");
    let token = "lancer_e0ef6e17f9c53a330ecdc0ae12e18756bf9f99b6f3b1392670e78910033988f9";
    let mut server = crate::stored::restored(1);
    server.variables.push(("LANCER_TOKEN", token.into()));
    assert_eq!(server.ledger("orders", "warehouse"), [10, 1, 0, 15, 0]);
    let verified = || {
        let audit = server.run(&["audit", "orders", "--verify", "--output", "json"]).ok().json();
        ["verified", "counted_only"].map(|key| audit["sinks"]["warehouse"][key].as_u64().unwrap_or(0))
    };
    assert_eq!(verified(), [10, 10]);
    assert!(server.run(&["get", "orders"]).ok().stdout.contains("check: distinct_count(n) > 0"));
    assert_eq!(server.json(&["receivers"]).as_array().unwrap().len(), 1);

    let mut agent = Agent::of(&server);
    agent.configure(&format!("token: {token}\ninputs: [{{stream: orders, files: '*.log'}}]"));
    for path in files_under(&stored.join("agent")) {
        let copy = agent.path("lancer-agent-data").join(&path);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(stored.join("agent").join(path), copy).unwrap();
    }
    agent.start();
    server.wait_for("orders", 31);
    server.run(&["resume", "orders"]).ok();
    // After so long a stop the clock is in doubt, so the stored hour is not merged or marked yet.
    assert!(server.status_warnings().contains("no hour is marked complete until"));
    patiently("the rest", || (server.warehouse("orders").len() >= 30).then_some(()));
    assert_eq!(numbers(&server.warehouse("orders"), "n"), Vec::from_iter(0..30));
    assert_eq!(server.ledger("orders", "warehouse"), [30, 1, 0, 0, 0]);
    // The stored file has been rewritten with today's columns, and has a hash from then on.
    assert_eq!(verified(), [30, 0]);
}
