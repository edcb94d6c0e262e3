//! An hour's life in a `files` sink: its directories, its merge, its mark and its end.

use std::os::unix::process::ExitStatusExt;

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

fn spec(settings: &str) -> String {
    format!("stream: s\nsinks: {{warehouse: {{type: files, {settings}}}}}")
}

fn data_files(server: &Server) -> Vec<String> {
    files_under(&server.path("warehouse/s")).into_iter().filter(|file| file.ends_with(".parquet")).collect()
}

#[test]
fn small_files_are_merged_before_their_hour_is_marked_whenever_the_server_dies() {
    for failpoint in [None, Some("rewrite.prepared"), Some("rewrite.recorded"), Some("files.renamed")] {
        let (mut server, time) =
            (Server::with(&spec("grace: 5h")), Timestamp::now() - SignedDuration::from_hours(2));
        for n in 0..4 {
            server.send("s", json!({"n": n, "ts": time}).to_string());
            server.flush();
        }
        let hour = time.strftime("%FT%H").to_string();
        server.run(&["wait", "s", "--hour", &hour, "--timeout", "0s"]).fails_with("is not complete");
        assert_eq!(data_files(&server).len(), 4);

        server.signal(Signal::TERM);
        server.start(&failpoint.map_or(vec![], |name| vec!["--failpoint", name]));
        let end_ms = time.as_millisecond() / 3_600_000 * 3_600_000 + 3_600_000;
        server.apply(&spec(&format!("grace: {}ms", Timestamp::now().as_millisecond() + 1000 - end_ms)));
        let marker = server.path(&time.strftime("warehouse/s/dt=%F/hour=%H/_SUCCESS").to_string());
        if failpoint.is_some() {
            assert!(server.wait().signal() == Some(9) && !marker.exists(), "{failpoint:?}");
            server.start(&[]);
        }
        server.run(&["wait", "s", "--hour", &hour, "--timeout", "2m"]).ok();
        assert!(
            marker.exists() && data_files(&server).len() == 1,
            "{failpoint:?}: {:?}",
            data_files(&server)
        );
        assert_eq!(numbers(&server.warehouse("s"), "n"), [0, 1, 2, 3]);
        server.has_numbers_below(4);
        server.run(&["audit", "s", "--verify"]).ok();
    }
}

#[test]
fn an_hour_is_not_marked_while_one_partition_cannot_publish() {
    let with_grace = |grace_ms: i64| {
        spec(&format!("partition_by: [part], commit_interval: 100ms, grace: {grace_ms}ms"))
            + "\npartitions: 2"
    };
    let (server, time) =
        (Server::with(&with_grace(5 * 3_600_000)), Timestamp::now() - SignedDuration::from_hours(2));
    let hour = server.path(&time.strftime("warehouse/s/dt=%F/hour=%H").to_string());
    let (obstacle, marker) = (hour.join("part=1"), hour.join("_SUCCESS"));
    std::fs::create_dir_all(&hour).and_then(|()| std::fs::write(&obstacle, "")).unwrap();
    // A producer's partition is the remainder of its id.
    let commit = |n: u64, part: u64| {
        let line = format!("POST /v1/streams/s/events?producer={:032x}&seq=0", 2 * (n + 1) + part);
        server.ask(&line, &[], json!({"n": n, "ts": time, "part": part}).to_string()).is(200, "");
        eventually("the commit", || (server.ledger("s", "warehouse")[0] == n + 1).then_some(()));
    };
    commit(0, 0);
    commit(1, 1);

    let due_ms = Timestamp::now().as_millisecond() + 1000;
    server.apply(&with_grace(due_ms - (time.as_millisecond() / 3_600_000 + 1) * 3_600_000)).ok();
    eventually("the hour to fall due", || (Timestamp::now().as_millisecond() > due_ms).then_some(()));
    // Between these two commits, the healthy partition has marked all that it may.
    commit(2, 0);
    commit(3, 0);
    assert!(!marker.exists());

    std::fs::remove_file(obstacle).unwrap();
    eventually("the sink to go on", || (server.run(&["flush"]).code == 0).then_some(()));
    eventually("the marker", || marker.exists().then_some(()));
    assert_eq!(numbers(&parquet_rows(hour.join("part=1")), "n"), [1]);
    server.has_numbers_below(4);
}

#[test]
fn any_value_is_one_directory_below_its_hour() {
    let server = Server::with(&spec("partition_by: [device.os]"));
    let values = [json!("ios"), json!("../../x"), json!(null), json!("y".repeat(300))];
    let events = values.map(|os| json!({"ts": "2024-01-01T00:00:00Z", "device": {"os": os}}).to_string());
    server.send("s", events.join("\n"));
    server.flush();
    let directories: Vec<_> =
        data_files(&server).iter().map(|file| file.rsplit_once('/').unwrap().0.to_owned()).collect();
    let expected = ["..%2F..%2Fx", "__HIVE_DEFAULT_PARTITION__", "ios"]
        .map(|os| format!("dt=2024-01-01/hour=00/device_os={os}"));
    assert_eq!((directories, server.ledger("s", "warehouse")), (expected.to_vec(), [3, 1, 0, 0, 0]));
    assert_eq!(server.query("select count(*) as n from s where device.os = '../../x'"), json!([{"n": 1}]));
}

#[test]
fn a_field_in_the_url_gives_each_value_a_directory_whose_hours_are_merged_marked_and_deleted() {
    let routed = |settings: &str| spec(&format!("url: 'warehouse/s/{{team}}/logs', {settings}"));
    let (server, time) =
        (Server::with(&routed("grace: 5h")), Timestamp::now() - SignedDuration::from_hours(2));
    let teams = [json!("ads"), json!("ads"), json!("../x"), json!("_staging"), json!(null), json!("视频")];
    for (n, team) in teams.iter().enumerate() {
        server.send("s", json!({"n": n, "ts": time, "team": team}).to_string());
        server.flush();
    }
    server.send("s", r#"{"n": 6, "ts": "2024-01-01T00:00:00Z", "team": "web"}"#);
    server.flush();
    server.has_numbers_below(7);
    let old = server.path("warehouse/s/web");
    eventually("the old hour's mark", || {
        old.join("logs/dt=2024-01-01/hour=00/_SUCCESS").exists().then_some(())
    });

    let end_ms = time.as_millisecond() / 3_600_000 * 3_600_000 + 3_600_000;
    let grace_ms = Timestamp::now().as_millisecond() + 1000 - end_ms;
    server.apply(&routed(&format!("retention: 7d, grace: {grace_ms}ms"))).ok();
    server.run(&["wait", "s", "--hour", &time.strftime("%FT%H").to_string(), "--timeout", "2m"]).ok();
    let hours = ["%2E.%2Fx", "%5Fstaging", "ads", "none", "视频"]
        .map(|team| format!("{team}/logs/{}", time.strftime("dt=%F/hour=%H")));
    let found =
        Vec::from_iter(data_files(&server).iter().map(|file| file.rsplit_once('/').unwrap().0.to_owned()));
    assert_eq!((found, old.exists()), (hours.to_vec(), false));
    assert!(hours.iter().all(|hour| server.path(&format!("warehouse/s/{hour}/_SUCCESS")).exists()));
    assert_eq!(server.query("select count(*) as n, max(n) as last from s"), json!([{"n": 6, "last": 5}]));
    server.run(&["audit", "s", "--verify"]).ok();

    let first = server.path(&format!("warehouse/s/{}", data_files(&server)[0]));
    std::fs::copy(&first, first.with_file_name("stray.parquet")).unwrap();
    assert_eq!(server.run(&["audit", "s", "--verify"]).code, 1);
}
