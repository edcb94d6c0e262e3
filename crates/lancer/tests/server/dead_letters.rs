//! The room that dead letters take.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

/// Lines that are no JSON, and do not compress.
fn junk(lines: usize) -> String {
    (0..lines).map(|_| format!("{{{:032x}{:032x}}}\n", fastrand::u128(..), fastrand::u128(..))).collect()
}

fn catalog_bytes(server: &Server) -> u64 {
    server.path("catalog.db").metadata().unwrap().len()
}

#[test]
fn they_fill_only_their_own_streams_quota_until_they_are_discarded() {
    let server = Server::with(
        "stream: s\nformat: json\nbuffer: {quota: 2MiB}\nbuilt_in_checks: false\nsinks: {warehouse: {type: files, commit_interval: 100ms}}",
    );
    let refusal = eventually("dead letters to fill the quota", || {
        let (status, answer) = server.post("s", &[], junk(2000));
        Some(answer.to_string()).filter(|answer| status == 429 && answer.contains("dead letters have filled"))
    });
    assert!(refusal.contains("discard"), "{refusal}");
    assert_eq!(server.post("healthy", &[], "{}").0, 200);
    assert!(catalog_bytes(&server) < 12 << 20);

    let discarded = server.json(&["dead-letters", "discard", "s"])[0]["discarded"].as_u64().unwrap();
    eventually("the sink to go on", || (server.run(&["flush"]).code == 0).then_some(()));
    let more = server.json(&["dead-letters", "discard", "s", "--sink", "warehouse"])[0]["discarded"]
        .as_u64()
        .unwrap();
    let audit = server.run(&["audit", "s", "--verify", "--output", "json"]).ok().json();
    assert!(discarded > 0);
    assert_eq!([&audit["accepted"], &audit["sinks"]["warehouse"]["discarded"]], [discarded + more; 2]);
    assert_eq!(server.json(&["dead-letters", "list", "s"]), json!([]));
    assert_eq!(server.json(&["dead-letters", "replay", "s"])[0]["remaining"], 0);
    eventually("room", || (server.post("s", &[], "{}").0 == 200).then_some(()));
}

#[test]
fn they_are_stored_once_for_all_sinks_and_deleting_their_stream_gives_the_disk_back() {
    let sizes = ["a: {type: files}", "a: {type: files}, b: {type: files}, c: {type: files}"].map(|sinks| {
        let mut server =
            Server::with(&format!("stream: s\nformat: json\nbuilt_in_checks: false\nsinks: {{{sinks}}}"));
        server.send("s", junk(60_000));
        server.flush();
        server.signal(Signal::TERM);
        let size = catalog_bytes(&server);
        server.start(&[]);
        server.json(&["dead-letters", "discard", "s", "--sink", "a"]);
        let left = server.json(&["dead-letters", "list", "s", "--limit", "1"]);
        assert_eq!(left[0]["sink"], if sinks.contains('b') { json!("b") } else { json!(null) });
        server.run(&["delete", "s"]).ok();
        eventually("the catalog to shrink", || (catalog_bytes(&server) < 1 << 20).then_some(()));
        size
    });
    assert!(sizes[0] > 2 << 20 && sizes[1] < sizes[0] * 5 / 4, "{sizes:?}");
}
