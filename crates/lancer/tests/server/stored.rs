//! What a running server makes of formats that are newer than it is.

use std::fs;
use std::path::Path;

use bytes::BufMut;
use lancer_wire::{BatchBuilder, Codec, Envelope, Frame, Origin, ProducerId};
use rustix::process::Signal;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor};

use crate::harness::*;
use crate::logstream::{converse, session};

pub const TOO_NEW: &str = "has format version 2, and this Lancer reads 1: upgrade it";

/// Copies a directory that version 1 stored.
pub fn copy(name: &str, to: &Path) {
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/1").join(name);
    for path in files_under(&from) {
        fs::create_dir_all(to.join(&path).parent().unwrap()).unwrap();
        fs::copy(from.join(&path), to.join(&path)).unwrap();
    }
}

/// A server with the data that was stored under a version of the catalog.
pub fn restored(version: u32) -> Server {
    crate::backups::restored(&format!("{}/tests/stored/{version}/backup", env!("CARGO_MANIFEST_DIR")))
}

/// Changes its catalog between a stop and a start.
pub fn restart_after(server: &mut Server, sql: &'static str) {
    server.signal(Signal::TERM);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let options = SqliteConnectOptions::new().filename(server.path("catalog.db"));
        let mut catalog = options.connect().await.unwrap();
        assert_eq!(catalog.execute(sql).await.unwrap().rows_affected(), 1);
        catalog.close().await.unwrap();
    });
    server.start(&[]);
}

#[test]
fn a_sink_whose_checkpoint_is_newer_says_so_and_leaves_it_as_it_is() {
    let mut server = Server::new();
    server.send("s", numbered(0..10));
    server.flush();
    server.keeps_warnings = true;
    restart_after(
        &mut server,
        r#"update checkpoints set state = cast(replace(cast(state as text), '{"1":', '{"2":') as blob)
           where reader = 'warehouse'"#,
    );
    server.send("s", numbered(10..20));
    let has_warned = || fs::read_to_string(server.path("warnings")).unwrap().contains(TOO_NEW);
    eventually("the warning", || has_warned().then_some(()));

    restart_after(
        &mut server,
        r#"update checkpoints set state = cast(replace(cast(state as text), '{"2":', '{"1":') as blob)
           where reader = 'warehouse' and cast(state as text) like '{"2":%'"#,
    );
    server.flush();
    assert_eq!(numbers(&server.warehouse("s"), "n"), Vec::from_iter(0..20));
}

#[test]
fn a_catalog_of_version_2_opens_with_its_hashes_and_dead_letters() {
    let server = restored(2);
    let audit = server.run(&["audit", "orders", "--verify", "--output", "json"]).ok().json();
    assert_eq!(audit["sinks"]["warehouse"]["verified"], 5);
    assert!(audit["sinks"]["warehouse"].get("counted_only").is_none());
    assert_eq!(server.json(&["dead-letters", "list", "orders"])[0]["event"], "{oops}");
}

/// The event with the number 3 has been erased from the table. The other sink is paused, and still has it.
#[test]
fn a_catalog_of_version_3_opens_with_its_table_and_its_erasure() {
    let server = restored(3);
    server.run(&["resume", "orders"]).ok();
    server.send("orders", numbered(5..6));
    server.flush();
    eventually("the erasure", || {
        (numbers(&server.warehouse("orders"), "n") == [0, 1, 2, 4, 5]).then_some(())
    });
    let audit = server.run(&["audit", "orders", "--verify", "--output", "json"]).ok().json();
    assert_eq!(["verified", "erased"].map(|key| &audit["sinks"]["lake"][key]), [5, 1]);
}

/// The odd numbers are in quarantine.
#[test]
fn a_catalog_of_version_4_opens_with_its_quarantine_and_its_comments() {
    let server = restored(4);
    assert!(server.view("streams/orders/revisions")[0]["source"].as_str().unwrap().contains("# in pairs"));
    assert_eq!(server.json(&["quarantine", "release", "orders"])[0]["events"], 2);
    assert_eq!(numbers(&server.warehouse("orders"), "n"), [0, 1, 2, 3, 4]);
}

/// The stream has grown from one partition to three, and its sink is paused with the numbers from 3 pending.
#[test]
fn a_catalog_of_version_5_opens_with_its_template_its_audit_log_and_its_grown_stream() {
    let server = restored(5);
    assert!(server.run(&["audit-log", "orders", "-o", "json"]).ok().stdout.contains("+partitions: 3"));
    assert!(server.apply("template: shop\nowner: new").ok().stdout.contains("stream orders: changed"));
    server.run(&["resume", "orders"]).ok();
    server.flush();
    assert_eq!(numbers(&server.warehouse("orders"), "n"), Vec::from_iter(0..9));
}

#[test]
fn newer_dead_letters_are_refused() {
    let mut server = Server::with("stream: s\nformat: json");
    server.post("s", &[], "{\"n\":1}\nn=2\n");
    server.flush();
    restart_after(&mut server, "update letters set body = x'02'");
    server.run(&["dead-letters", "list", "s"]).fails_with("from a newer Lancer");
}

#[test]
fn a_newer_client_is_offered_version_2_and_a_newer_batch_is_refused() {
    let (server, mut hello) = (Server::new(), Vec::<u8>::new());
    hello.put(Frame::Hello { version: 3, token: String::new() }.encode());
    assert_eq!(converse(&server, &hello), [Frame::Welcome { version: 2 }]);

    let mut events = BatchBuilder::default();
    events.push(b"{}").unwrap();
    let envelope = Envelope::new("s", ProducerId(1), Origin::Client, Codec::None).unwrap();
    let batch = events.seal(&envelope, 0, 0).unwrap();
    let mut bytes = session([batch.clone()]);
    let batch_at = bytes.len() - batch.bytes().len();
    bytes[batch_at + 2] = 2;
    let Some(Frame::Refused(refusal)) = converse(&server, &bytes).pop() else { panic!("not refused") };
    assert!(!refusal.retry && refusal.reason.contains(TOO_NEW), "{refusal:?}");
}
