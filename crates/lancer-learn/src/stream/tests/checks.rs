//! What each check finds, and what it lets pass.

use super::feed::{DAY, Feed, HOUR, MINUTE, SECOND, Shape, values};

const DISK_FULL: &str = "no space left on device 3";

#[track_caller]
fn check(change: impl Fn(&mut Shape), name: &str, words: &str) {
    for length_ms in [SECOND, MINUTE, 5 * MINUTE, HOUR, DAY] {
        for history in [60, 70, 200] {
            let mut feed = Feed::new(length_ms);
            feed.quiet(history);
            assert_eq!(feed.run(3, &change), [name], "{history} windows of {length_ms} ms");
            assert!(feed.text().contains(words), "{}", feed.text());
            assert_eq!(feed.run(10, &change), [""; 0], "{name} after {history} windows of {length_ms} ms");
            feed.quiet(40);
            assert_eq!(feed.open, [], "{history} windows of {length_ms} ms");
        }
    }
}

#[test]
fn volume() {
    check(|shape| shape.rows = 100.0, "fewer rows", "rows a window, where about");
    check(|shape| shape.rows = 1200.0, "more rows", "rows a window, where about");
    check(|shape| shape.rows = 0.0, "silence", "no rows, where about");
}

#[test]
fn a_silence_that_begins_in_some_unseen_seconds_is_no_new_level() {
    let mut feed = Feed::steady(SECOND);
    feed.start_ms += 30 * SECOND;
    assert_eq!(feed.run(3, |shape| shape.rows = 0.0), ["silence"]);
    assert!(["about 190 ", "about 200 "].iter().any(|usual| feed.text().contains(usual)), "{}", feed.text());
}

#[test]
fn shares() {
    check(|shape| shape.nulls = 0.4, "nulls in user_id", "user_id is null in");
    check(|shape| shape.nulls = 1.0, "nulls in user_id", "user_id is null in 100% of the rows");
    check(|shape| shape.errors = 0.2, "more errors", "of the rows are errors");
    check(|shape| shape.server_errors = 0.2, "more 5xx statuses", "of the rows have a 5xx status");
}

#[test]
fn new_and_vanished_values() {
    check(|shape| shape.values.push(("tv".into(), 0.11)), "new values of platform", "the new value \"tv\"");
    check(|shape| _ = shape.values.pop(), "vanished values of platform", "no longer \"android\"");
}

#[test]
fn scale() {
    check(|shape| shape.amount *= 100.0, "larger numbers in amount", "100% of its numbers are above");
    check(|shape| shape.amount /= 1000.0, "smaller numbers in amount", "100% of its numbers are below");
}

#[test]
fn new_error_pattern() {
    let change = |shape: &mut Shape| shape.messages.extend(vec![DISK_FULL.to_owned(); 10]);
    check(change, "new error pattern", "no space left on device <*>");
}

#[test]
fn a_pattern_with_a_word_for_a_value_is_new_once() {
    let mut feed = Feed::steady(MINUTE);
    let change = |shape: &mut Shape, time: i64| {
        let name = |at: i64| {
            format!("x{}{}", (b'g' + (time / MINUTE % 20) as u8) as char, (b'g' + at as u8) as char)
        };
        shape.messages.extend((0..10).map(|at| format!("the quota of {} is used up", name(at))));
    };
    assert_eq!(feed.run_timed(3, change), ["new error pattern"]);
    assert!(feed.text().ends_with("the quota of <*> is used up"), "{}", feed.text());
    assert_eq!(feed.run_timed(100, change), [""; 0]);
    assert_eq!(feed.open, []);
}

#[test]
fn another_shape_of_a_known_pattern_is_not_new() {
    let message = |name: &str| format!("the quota of {name} is used up");
    let mut feed = Feed::new(MINUTE);
    feed.usual.messages = ["north", "south", "east", "west"].map(message).to_vec();
    feed.quiet(70);
    assert_eq!(feed.run(20, |shape| shape.messages = vec![message("centre"); 20]), [""; 0]);
}

#[test]
fn rare_newcomers_and_blips_pass() {
    let mut feed = Feed::steady(MINUTE);
    assert_eq!(feed.run(1, |shape| shape.messages.push(DISK_FULL.into())), [""; 0]);
    assert_eq!(feed.run(30, |shape| shape.values.push(("tv".into(), 0.003))), [""; 0]);
    assert_eq!(feed.run(2, |shape| shape.errors = 0.5), [""; 0]);
    feed.quiet(20);
    assert_eq!(feed.run(1, |shape| shape.rows = 0.0), [""; 0]);
    feed.quiet(20);
}

#[test]
fn versions_hosts_and_hours_move_on() {
    type Value = fn(i64) -> String;
    let cases: [(&str, Value); 4] = [
        ("app", |step| format!("1.{step}.0")),
        ("k8s.pod.name", |step| format!("api-{}", (b'a' + step as u8) as char)),
        ("slot", |step| ((step + 21) % 24).to_string()),
        ("partition", |step| format!("2027-01-{:02}", step + 1)),
    ];
    for (field, value) in cases {
        let change = |shape: &mut Shape, time| {
            (shape.field, shape.values) = (field, vec![(value(time / (90 * MINUTE)), 1.0)])
        };
        assert_eq!(Feed::new(MINUTE).run_timed(600, change), [""; 0], "{field}");
    }
}

#[test]
fn a_new_status_among_numbers_is_reported() {
    let mut feed = Feed::new(MINUTE);
    (feed.usual.field, feed.usual.values) = ("status", values(&[("200", 0.9), ("404", 0.1)]));
    feed.quiet(70);
    assert_eq!(feed.run(3, |shape| shape.values.push(("429".into(), 0.2))), ["new values of status"]);
}

#[test]
fn a_field_that_keeps_getting_new_values_stops_alerting() {
    let mut feed = Feed::steady(MINUTE);
    let alerts = ["a", "b", "c", "d", "e"]
        .map(|name| feed.run(40, |shape| shape.values.push((name.into(), 0.2))).len());
    assert_eq!(alerts, [1, 1, 0, 0, 0]);
}

#[test]
fn a_batch_job_and_its_own_mix_pass() {
    let mut feed = Feed::steady(MINUTE);
    feed.quiet(200);
    let job = |shape: &mut Shape| {
        (shape.rows, shape.nulls) = (600.0, 0.67);
        shape.values.push(("server".into(), 2.0));
    };
    assert_eq!(feed.run(45, job), [""; 0]);
    feed.quiet(30);
    assert_eq!(feed.run(3, |shape| shape.nulls = 0.4), ["nulls in user_id"]);
}

#[test]
fn a_stream_of_batches_is_watched() {
    let batches = |shape: &mut Shape, time| shape.rows *= f64::from(time % (5 * MINUTE) == 0);
    let mut feed = Feed::new(MINUTE);
    assert_eq!(feed.run_timed(300, batches), [""; 0]);
    let nulls = |shape: &mut Shape, time| {
        batches(shape, time);
        shape.nulls = 0.4;
    };
    assert_eq!(feed.run_timed(15, nulls), ["nulls in user_id"]);
    assert_eq!(feed.run_timed(100, batches), [""; 0]);
    assert_eq!(feed.run(25, |shape| shape.rows = 0.0), ["silence"]);
    assert_eq!(feed.run_timed(30, batches), [""; 0]);
    assert_eq!(feed.open, []);
}

/// Busy days, near-empty nights, and weekends with a third of the rows.
fn week(shape: &mut Shape, time: i64) {
    let wave = 0.5 - 0.5 * (std::f64::consts::TAU * (time % DAY) as f64 / DAY as f64).cos();
    let weekend = if time / DAY % 7 >= 5 { 0.33 } else { 1.0 };
    shape.rows = 2000.0 * weekend * if shape.rows == 200.0 { wave + 0.01 } else { 1.0 };
}

#[test]
fn long_windows_follow_the_season() {
    for (length_ms, windows) in [(HOUR, 21 * 24 + 11), (DAY, 10 * 7 + 2)] {
        let mut feed = Feed::new(length_ms);
        feed.usual.rows = if length_ms == DAY { 1.0 } else { 200.0 };
        // With hourly windows, the first weekend is reported.
        assert!(feed.run_timed(windows, week).len() <= usize::from(length_ms == HOUR));
        let halved = |shape: &mut Shape, time| {
            week(shape, time);
            shape.rows /= 2.0;
        };
        assert_eq!(feed.run_timed(2, halved), ["fewer rows"], "{length_ms}");
    }
}

#[test]
fn a_morning_that_does_not_come_is_found() {
    let mut feed = Feed::new(5 * MINUTE);
    assert_eq!(feed.run_timed(8 * 288, week), [""; 0]);
    assert_eq!(feed.run(288, |shape| shape.rows = 20.0), ["fewer rows"]);
}

#[test]
fn a_missing_nightly_job_is_found() {
    let job = |shape: &mut Shape, time| shape.rows *= if time % DAY / HOUR == 2 { 20.0 } else { 1.0 };
    let mut feed = Feed::new(5 * MINUTE);
    assert_eq!(feed.run_timed(15 * 288, job), [""; 0]);
    assert_eq!(feed.run(288, |_| {}), ["fewer rows"]);
}
