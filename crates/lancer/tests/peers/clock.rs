//! A server whose system clock libfaketime moves.

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

const SPEC: &str = "stream: s\nwindow: 1s\nrules: [{name: small, check: count_if(n >= 1000) = 0}]\nsinks: {warehouse: {type: files, retention: 30d, commit_interval: 200ms}}";

fn set_clock(server: &Server, offset: &str) {
    fs::write(server.path("clock.next"), offset).unwrap();
    fs::rename(server.path("clock.next"), server.path("clock")).unwrap();
}

fn server_at(offset: &str) -> Server {
    let mut server = Server::stopped();
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(fs::exists(&library).unwrap(), "this suite needs libfaketime: apt install libfaketime");
    let file = server.path("clock").display().to_string();
    server.prelude = Some(format!(
        "export LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE={file} FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1"
    ));
    set_clock(&server, offset);
    server.start(&[]);
    server.apply(SPEC).ok();
    server.send("s", numbered(0..10));
    server.flush();
    server
}

fn warns(server: &Server, text: &str) {
    eventually(text, || server.status_warnings().contains(text).then_some(()));
}

/// Sends events that break the rule, and expects that to be seen now, with every event kept and no hour marked early.
fn is_sound(server: &Server, events: u64) {
    let sent_at = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(2);
    server.send("s", numbered(1000..1010));
    eventually("a failed window of the present", || {
        server.results("s", "small").into_iter().find(|result| {
            let start: jiff::Timestamp = result["window_start"].as_str().unwrap().parse().unwrap();
            result["verdict"] == "fail" && (sent_at..jiff::Timestamp::now()).contains(&start)
        })
    });
    server.flush();
    assert_eq!(server.warehouse("s").len() as u64, events + 10);
    server.run(&["audit", "s", "--verify"]).ok();
    let hour = jiff::Timestamp::now().strftime("dt=%F/hour=%H").to_string();
    eventually("no marker of an hour that is not over", || {
        files_under(&server.path("warehouse/s"))
            .iter()
            .all(|file| !file.ends_with("_SUCCESS") || *file < hour)
            .then_some(())
    });
}

#[test]
fn a_clock_that_jumps_and_is_corrected_changes_nothing_and_status_tells_of_it() {
    for (offset, distance) in [("+8h", "8h ahead"), ("+40d", "40d ahead"), ("-8h", "8h behind")] {
        let server = server_at("+0");
        set_clock(&server, offset);
        warns(&server, &format!("the system clock has jumped to {distance}"));
        is_sound(&server, 10);
        set_clock(&server, "+0");
        warns(&server, &format!("the system clock was {distance}"));
        is_sound(&server, 20);
    }
}

#[test]
fn a_start_with_a_wrong_clock_deletes_and_marks_nothing_and_checking_comes_back() {
    for restarts in [false, true] {
        let mut server = server_at("+0");
        server.signal(Signal::TERM);
        set_clock(&server, "+40d");
        server.start(&[]);
        warns(&server, "no hour is marked complete until");
        server.send("s", numbered(10..20));
        server.flush();
        server.apply(&SPEC.replace("= 0}", "< 1}")).ok();
        assert!(files_under(&server.path("warehouse/s")).iter().all(|file| !file.ends_with("_SUCCESS")));
        set_clock(&server, "+0");
        if restarts {
            server.crash_and_restart();
        }
        warns(&server, "ahead");
        eventually("the rule to have come back", || {
            let last = server.results("s", "small").pop()?["window_start"]
                .as_str()?
                .parse::<jiff::Timestamp>()
                .ok()?;
            (last.duration_until(jiff::Timestamp::now()).as_secs().abs() < 3).then_some(())
        });
        is_sound(&server, 20);
    }
}

#[test]
fn a_stream_that_was_made_under_a_wrong_clock_comes_back() {
    let mut server = server_at("+8h");
    server.signal(Signal::TERM);
    set_clock(&server, "+0");
    // As a catalog of the first release is, which has no time of its own.
    let forget = [
        "-c",
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('delete from clock'); db.commit()",
    ];
    Outcome::of(std::process::Command::new("python3").args(forget).arg(server.path("catalog.db")), b"").ok();
    let marker = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(2))
        .strftime("warehouse/s/dt=%F/hour=%H")
        .to_string();
    fs::create_dir_all(server.path(&marker))
        .and_then(|()| fs::write(server.path(&marker).join("_SUCCESS"), ""))
        .unwrap();
    server.start(&[]);
    warns(&server, "8h ahead in stream s, and was set back");
    is_sound(&server, 10);
}

#[test]
fn a_retry_after_a_long_outage_is_stored_once() {
    let mut server = server_at("+0");
    let retry = |server: &Server| {
        server
            .ask(&format!("POST /v1/streams/s/events?producer={}&seq=0", "7".repeat(32)), &[], "{\"n\":10}")
            .is(200, "")
    };
    retry(&server);
    server.signal(Signal::TERM);
    set_clock(&server, "+3d");
    server.start(&[]);
    retry(&server);
    server.has_numbers_below(11);
    assert_eq!(server.json(&["audit", "s"])["duplicates"], 1);
}
