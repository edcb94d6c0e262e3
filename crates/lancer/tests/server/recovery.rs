//! A catalog that is lost, and a stream that is made again.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

fn lose_catalog(server: &mut Server) {
    server.signal(Signal::KILL);
    ["catalog.db", "catalog.db-wal", "catalog.db-shm"]
        .iter()
        .for_each(|name| _ = fs::remove_file(server.path(name)));
}

#[test]
fn a_lost_catalog_is_refused_and_recovery_delivers_each_event_once_with_its_transform() {
    let mut server = Server::with("stream: s\npartitions: 2\ntransform: {drop: [pad]}");
    (0..4).for_each(|part| _ = server.send("s", numbered(part * 25..part * 25 + 25)));
    server.flush();
    server.run(&["pause", "s"]).ok();
    (0..4).for_each(|part| _ = server.send("s", numbered(100 + part * 25..125 + part * 25) + "{oops}\n"));
    lose_catalog(&mut server);

    for _ in 0..2 {
        let refusal = Outcome::of(&mut server.serve(), b"");
        assert!(refusal.stderr.contains("lancer serve --recover"), "{refusal:?}");
        refusal.fails_with("the catalog does not know the streams in the buffer (s)");
    }
    server.start(&["--recover"]);
    server.run(&["resume", "s"]).ok();
    server.flush();
    let rows = server.warehouse("s");
    assert_eq!(numbers(&rows, "n"), Vec::from_iter(0..200));
    assert!(rows.iter().all(|row| row.get("pad").is_none()));
    assert_eq!(server.ledger("s", "warehouse"), [200, 4, 0, 0, 0]);
    server.run(&["audit", "s", "--verify"]).ok();
    server.crash_and_restart();
    assert_eq!(server.query("select count(*) as n from s"), json!([{"n": 200}]));
}

#[test]
fn a_stream_whose_name_has_been_taken_is_recovered_under_another() {
    let (mut old, mut server) = (Server::with("stream: s\nsinks: {}"), Server::with("stream: s"));
    old.send("s", numbered(0..10));
    old.signal(Signal::TERM);
    server.signal(Signal::TERM);
    let orphan = fs::read_dir(old.path("buffer")).unwrap().flatten().find(|dir| dir.path().is_dir()).unwrap();
    fs::rename(orphan.path(), server.path("buffer").join(orphan.file_name())).unwrap();
    server.start(&["--recover"]);
    let name = orphan.file_name().to_string_lossy().replace('-', ".");
    server.apply(&format!("stream: {name}")).ok();
    server.flush();
    assert_eq!(numbers(&server.warehouse(&name), "n"), Vec::from_iter(0..10));
}

#[test]
fn files_from_before_the_buffers_start_are_inherited() {
    let mut server = Server::with("stream: s\nbuffer: {retention: 1s}\nbuilt_in_checks: false");
    server.send("s", numbered(0..50));
    server.flush();
    let is_first = |file: &String| file.ends_with("00000000000000000000.seg");
    eventually("the buffer to be freed", || {
        (!files_under(&server.path("buffer")).iter().any(is_first)).then_some(())
    });
    server.send("s", numbered(50..60));
    lose_catalog(&mut server);
    server.start(&["--recover"]);
    server.flush();
    let audit = server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json();
    let sink = &audit["sinks"]["warehouse"];
    assert_eq!([&sink["delivered"], &sink["inherited"], &sink["verified"], &sink["lost"]], [10, 50, 60, 0]);
}

#[test]
fn without_its_spec_a_recovered_stream_waits_for_one() {
    let spec = "stream: s\nformat: logfmt\ntransform: {drop: [secret]}";
    let mut server = Server::with(spec);
    server.run(&["pause", "s"]).ok();
    server.send("s", "n=0 secret=a\nn=1 secret=b\n");
    lose_catalog(&mut server);
    let copy = files_under(&server.path("buffer")).into_iter().find(|file| file.ends_with("stream.json"));
    fs::remove_file(server.path("buffer").join(copy.unwrap())).unwrap();
    server.start(&["--recover"]);
    assert_eq!(server.json(&["get"])[0]["sinks"], json!([]));
    server.apply(spec).ok();
    server.flush();
    let rows = server.warehouse("s");
    assert!(numbers(&rows, "n") == [0, 1] && rows[0].get("secret").is_none(), "{rows:?}");
}

#[test]
fn a_stream_that_is_made_again_still_shows_its_earlier_files() {
    let server = Server::new();
    for numbers in [0..60, 60..100] {
        server.send("s", numbered(numbers));
        server.flush();
        server.run(&["delete", "s"]).ok();
    }
    server.send("s", numbered(100..150));
    assert_eq!(
        server.query("select count(distinct n) as n, count(*) as rows from s"),
        json!([{"n": 150, "rows": 150}])
    );
    server.flush();
    assert_eq!(
        server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json()["sinks"]["warehouse"]["verified"],
        50
    );
}
