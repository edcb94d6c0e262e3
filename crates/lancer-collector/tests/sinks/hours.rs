//! Which hour gets an event, and when an hour is marked and deleted.

use jiff::{SignedDuration, Timestamp};
use lancer_testkit::*;

use crate::rig::Rig;

fn spec(settings: &str) -> String {
    format!("stream: s\nsinks: {{warehouse: {{type: files, {settings}}}}}")
}

fn hour_directory(time: Timestamp) -> String {
    time.strftime("dt=%F/hour=%H").to_string()
}

#[test]
fn a_quiet_stream_still_gets_its_files_and_its_success_marker() {
    // A grace under which an hour that is long over falls due in a few seconds.
    let (now, hour) = (Timestamp::now(), SignedDuration::from_hours(1));
    let grace_ms = now.as_millisecond() % 3_600_000 + 3_600_000 + 5000;
    let sink = format!("{{type: files, commit_interval: 200ms, grace: {grace_ms}ms}}");
    let rig = Rig::with(&format!(
        "stream: s\npartitions: 3\nsinks: {{warehouse: {sink}}}\n---\nstream: empty\nsinks: {{warehouse: {sink}}}"
    ));
    let times = [now - hour * 2, now - hour];
    rig.send((0..100).map(|n| format!("{{\"ts\":\"{}\"}}\n", times[n % 2])).collect::<String>());

    let marker = format!("{}/_SUCCESS", hour_directory(times[0]));
    for stream in ["s", "empty"] {
        eventually("the marker", || rig.path("warehouse").join(stream).join(&marker).exists().then_some(()));
    }
    assert!(Timestamp::now() >= now + SignedDuration::from_secs(5));
    eventually("the files", || (rig.warehouse("s").len() == 100).then_some(()));
    let files = files_under(&rig.path("warehouse/s"));
    assert_eq!(files.len(), 3, "a file for each of the alternating hours, and one marker: {files:?}");
}

#[test]
fn late_events_can_leave_marked_hours_unchanged() {
    let rig = Rig::with("stream: s\nsinks: {warehouse: {type: files, late: arrival_hour}}");
    rig.send(r#"{"ts":"2024-01-01T00:00:00Z"}"#);
    rig.flush();
    let arrival = rig.warehouse("s")[0]["_received"].as_str().unwrap().parse().unwrap();
    assert!(
        files_under(&rig.path("warehouse/s")).iter().any(|file| file.starts_with(&hour_directory(arrival)))
    );
    assert!(!rig.path("warehouse/s/dt=2024-01-01").exists());
    assert_eq!(rig.audit(false).sinks["warehouse"].late, 1);
}

#[test]
fn retention_deletes_its_own_old_hours_and_the_ledger_still_adds_up() {
    let rig = Rig::with("stream: s");
    rig.send([r#"{"n":0,"ts":"2024-01-01"}"#, r#"{"n":1,"ts":"2024-01-02"}"#, r#"{"n":2}"#].join("\n"));
    rig.flush();
    let theirs = rig.path("warehouse/s/dt=2024-01-02/hour=00/_notes");
    std::fs::write(&theirs, "").unwrap();

    rig.apply(&spec("retention: 7d"));
    eventually("the old day to go", || (!rig.path("warehouse/s/dt=2024-01-01").exists()).then_some(()));
    assert!(theirs.exists() && numbers(&rig.warehouse("s"), "n") == [2]);
    let sink = rig.verified();
    assert_eq!((sink.delivered, sink.expired, sink.verified), (3, 2, Some(1)));
}

#[test]
fn a_directory_is_named_from_a_key_of_a_map() {
    let rig = Rig::with(
        "stream: s\nschema: {device: map<string>}\nsinks: {warehouse: {type: files, partition_by: [device.os]}}",
    );
    rig.send(r#"{"device":{"model":"x","os":"ios"}}"#);
    rig.flush();
    assert!(files_under(&rig.path("warehouse/s")).iter().any(|path| path.contains("/device_os=ios/")));
}
