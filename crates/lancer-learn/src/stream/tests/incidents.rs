//! How changes become incidents, and how those end.

use super::feed::{DAY, Feed, HOUR, MINUTE, SECOND, Shape};

const NONE: [&str; 0] = [];

#[test]
fn a_lost_platform_is_one_incident_that_names_it() {
    let mut feed = Feed::steady(MINUTE);
    let change = |shape: &mut Shape| {
        (shape.rows, shape.nulls) = (100.0, 0.3);
        shape.values.remove(1);
    };
    assert_eq!(feed.run(200, change).len(), 1);
    let text = feed.text();
    assert!(text.contains("platform ios fell from") && text.contains("% to 0%"), "{text}");
    assert!(text.contains("user_id is null") && text.contains("no longer \"ios\""), "{text}");
    feed.quiet(30);
    assert_eq!(feed.open, []);
}

#[test]
fn an_unrelated_change_much_later_is_another_incident() {
    let mut feed = Feed::steady(MINUTE);
    assert_eq!(feed.run(60, |shape| shape.nulls = 0.4), ["nulls in user_id"]);
    assert_eq!(
        feed.run(3, |shape| (shape.nulls, shape.amount) = (0.4, 2500.0)),
        ["larger numbers in amount"]
    );
    assert_eq!(feed.open.len(), 2);
}

#[test]
fn a_change_that_comes_and_goes_does_not_flap() {
    let mut feed = Feed::steady(MINUTE);
    let change =
        |shape: &mut Shape, time| shape.errors = if time / (5 * MINUTE) % 2 == 0 { 0.3 } else { 0.02 };
    assert_eq!(feed.run_timed(200, change), ["more errors"]);
}

#[test]
fn a_lasting_change_is_normal_after_a_day_and_its_end_is_no_news() {
    let changes: [fn(&mut Shape); 5] = [
        |shape| shape.rows = 40.0,
        |shape| shape.rows = 2000.0,
        |shape| shape.nulls = 0.4,
        |shape| shape.amount = 2500.0,
        |shape| _ = shape.values.pop(),
    ];
    for change in changes {
        let mut feed = Feed::steady(5 * MINUTE);
        assert_eq!(feed.run(280, change).len(), 1);
        assert_eq!(feed.open.len(), 1);
        assert_eq!(feed.run(40, change), NONE);
        assert_eq!(feed.open, []);
        assert_eq!(feed.run(100, change), NONE);
        feed.quiet(100);
    }
}

#[test]
fn silence_stays_open_for_a_week_and_alone() {
    let mut feed = Feed::steady(5 * MINUTE);
    assert_eq!(feed.run(7 * 288, |shape| shape.rows = 0.0), ["silence"]);
    assert_eq!(feed.open[0].changes.len(), 1);
    assert_eq!(feed.run(10 * 288, |shape| shape.rows = 0.0), NONE);
    assert_eq!(feed.open, []);
}

#[test]
fn what_is_expected_ends_and_a_greater_change_still_alerts() {
    type Change = fn(&mut Shape);
    let cases: [(Change, Change); 6] = [
        (|shape| shape.rows = 100.0, |shape| shape.rows = 30.0),
        (|shape| shape.rows = 1500.0, |shape| shape.rows = 15_000.0),
        (|shape| shape.nulls = 0.4, |shape| shape.nulls = 0.95),
        (|shape| shape.amount = 2500.0, |shape| shape.amount = 2.5e6),
        (|shape| shape.values.push(("tv".into(), 0.2)), |shape| shape.values.push(("car".into(), 0.2))),
        (|shape| _ = shape.values.pop(), |shape| shape.values.truncate(1)),
    ];
    for (change, greater) in cases {
        for is_open in [true, false] {
            let mut feed = Feed::steady(SECOND);
            let name = feed.run(5, change).remove(0);
            feed.quiet(if is_open { 0 } else { 30 });
            feed.learner.expect(&name);
            assert_eq!(feed.run(1, change), NONE, "{name}");
            assert_eq!(feed.open, [], "{name}");
            assert_eq!(feed.run(30, change), NONE, "{name}");
            assert_eq!(feed.run(60, |_| {}), NONE, "{name}");
            assert_eq!(feed.run(30, change), NONE, "{name}");
            assert_eq!(feed.run(3, greater), [name.as_str()], "{is_open}");
        }
    }
}

#[test]
fn an_expected_nightly_silence_is_not_expected_at_noon() {
    let night = |shape: &mut Shape, time| shape.rows *= f64::from(time % DAY / HOUR != 23);
    let mut feed = Feed::new(5 * MINUTE);
    assert_eq!(feed.run_timed(288, night), ["silence"]);
    feed.learner.expect("silence");
    assert_eq!(feed.run_timed(3 * 288 + 144, night), NONE);
    assert_eq!(feed.run(3, |shape| shape.rows = 0.0), ["silence"]);
}

#[test]
fn a_change_in_some_runs_of_a_schedule_alerts_three_times_and_still_alerts_between_runs() {
    let mut feed = Feed::steady(MINUTE);
    let job = |shape: &mut Shape, time| {
        let is_running = [2, 5, 12, 19, 23].contains(&(time / HOUR)) && time % HOUR < 5 * MINUTE;
        shape.nulls = if is_running { 0.4 } else { 0.01 };
    };
    assert_eq!(feed.run_timed(1400, job), ["nulls in user_id"; 3]);
    assert_eq!(feed.run(3, |shape| shape.nulls = 0.4), ["nulls in user_id"]);
}

#[test]
fn a_change_on_a_schedule_alerts_twice() {
    for period in [HOUR, DAY] {
        let job =
            |shape: &mut Shape, time| shape.errors = if time % period < 10 * MINUTE { 0.3 } else { 0.02 };
        let mut feed = Feed::steady(2 * MINUTE);
        assert_eq!(feed.run_timed((period / MINUTE * 4) as usize, job), ["more errors"; 2]);
    }
}
