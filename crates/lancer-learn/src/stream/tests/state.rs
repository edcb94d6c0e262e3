//! Summaries, and the learner as something that is stored.

use super::feed::{DAY, Feed, HOUR, MINUTE, SECOND};
use crate::stream::{Field, Learner, MAX_FIELDS, MAX_MESSAGES, MAX_VALUES, Share, Summary, Window};

fn json(learner: &Learner) -> String {
    serde_json::to_string(learner).unwrap()
}

fn word(number: u64) -> String {
    number.to_string().bytes().map(|digit| (digit - b'0' + b'g') as char).collect()
}

#[test]
fn summaries_merge_in_any_order_within_their_limits() {
    let parts = [0, 1, 2].map(|part| {
        let mut summary = Summary { rows: 10, errors: Share { hits: 1, of: 10 }, ..Summary::default() };
        for number in part * 15..part * 15 + 30 {
            summary.add_message(&format!("{} failed {part} times", word(number)));
        }
        for number in part * 70..part * 70 + 150 {
            let values = (0..MAX_VALUES as u64 / 2).map(|value| (word(value + part * 10), 1)).collect();
            summary.fields.insert(
                word(number),
                Field { present: 5, values, magnitudes: [(3, 5)].into(), ..Field::default() },
            );
        }
        summary
    });
    let merged = [[0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]].map(|order| {
        let mut all = Summary::default();
        order.into_iter().for_each(|at| all.merge(parts[at].clone()));
        all
    });
    assert!(merged.iter().all(|other| *other == merged[0]));
    assert_eq!(
        (merged[0].rows, merged[0].fields.len(), merged[0].messages.len()),
        (30, MAX_FIELDS, MAX_MESSAGES)
    );
    let field = &merged[0].fields[&word(140)];
    assert!(field.has_many_values && field.values.is_empty() && field.present == 15);
}

#[test]
fn messages_that_differ_in_values_have_one_shape() {
    let mut summary = Summary::default();
    summary.add_message("user ann: call 17 to db.example failed\n  at line 3");
    summary.add_message("user bob: call 4 to mq.example failed");
    summary.add_message(&"é".repeat(500));
    let mut messages = Vec::from_iter(summary.messages.into_values());
    messages.sort();
    assert_eq!(messages, [("user ann: call 17 to db.example failed".to_owned(), 2), ("é".repeat(100), 1)]);
}

#[test]
fn a_stream_without_rows_has_next_to_no_state() {
    let mut feed = Feed::new(MINUTE);
    assert!(feed.run(100, |shape| shape.rows = 0.0).is_empty());
    assert!(json(&feed.learner).len() < 100);
}

#[test]
fn an_incident_goes_on_through_storage() {
    let (mut feed, mut opened) = (Feed::steady(MINUTE), Vec::new());
    for _ in 0..10 {
        feed.learner = serde_json::from_str(&json(&feed.learner)).unwrap();
        opened.extend(feed.run(1, |shape| (shape.nulls, shape.amount) = (0.4, 1e300)));
    }
    assert_eq!(opened, ["nulls in user_id"]);
}

#[test]
fn gaps_and_a_clock_that_goes_back_are_no_incident() {
    for (jump, rows) in [(8 * HOUR, 20.0), (400 * DAY, 500.0), (-3 * HOUR, 60.0), (-MINUTE, 200.0)] {
        let mut feed = Feed::steady(MINUTE);
        feed.start_ms += jump;
        feed.usual.rows = rows;
        feed.quiet(30);
        assert_eq!(feed.run(5, |shape| shape.rows = 0.0), ["silence"], "{jump}");
    }
}

#[test]
fn another_length_of_window_starts_again() {
    let mut feed = Feed::steady(MINUTE);
    assert_eq!(feed.run(3, |shape| shape.rows = 0.0), ["silence"]);
    (feed.length_ms, feed.usual.rows) = (SECOND, 30.0);
    feed.quiet(100);
}

#[test]
fn erasure_removes_all_text_and_causes_no_alert() {
    let mut feed = Feed::steady(MINUTE);
    feed.usual.values.push(("secret".into(), 0.3));
    feed.usual.messages.extend(vec!["the secret is out".to_owned(); 10]);
    assert_eq!(feed.run(4, |_| {}).len(), 1);
    assert!(feed.text().contains("secret is out") && feed.text().contains("\"secret\""));
    feed.learner.forget_values();
    let state = json(&feed.learner);
    assert!(["secret", "android", "ledger"].iter().all(|text| !state.contains(text)), "{state}");
    feed.quiet(100);
    assert_eq!(feed.run(3, |shape| _ = shape.values.remove(1)), ["vanished values of platform"]);
}

#[test]
fn wild_windows_leave_a_state_that_is_small_and_can_be_read() {
    let mut random = fastrand::Rng::with_seed(1);
    for length_ms in [0, SECOND, MINUTE, HOUR, DAY, i64::MAX] {
        let (mut learner, mut start_ms, mut summary, mut rows) =
            (Learner::default(), 0_i64, Summary::default(), 0);
        for at in 0..1500 {
            let jump = if random.u8(..50) == 0 { random.i64(..) >> random.u32(..64) } else { length_ms };
            start_ms = start_ms.wrapping_add(jump);
            if random.u8(..20) == 0 {
                let mut count = || random.u64(..1 << 40) >> random.u32(..48);
                rows = count();
                summary = Summary {
                    rows: count(),
                    errors: Share { hits: count(), of: count() },
                    ..Summary::default()
                };
                for name in 0..15 {
                    let values = (0..count() % 6).map(|_| (word(count() % 12), count())).collect();
                    let magnitudes = (0..name % 2).map(|_| (count() as i16, count())).collect();
                    let field = Field { present: count(), values, has_many_values: false, magnitudes };
                    summary.fields.insert(word(name), field);
                    summary.add_message(&format!("{} failed", word(count())));
                }
            }
            let findings =
                learner.observe(&Window { start_ms, length_ms, week_ms: start_ms, rows, summary: &summary });
            if at % 50 == 0 {
                findings
                    .iter()
                    .flat_map(|findings| findings.incidents.first())
                    .for_each(|incident| learner.expect(&incident.name));
                let state = json(&learner);
                assert!(state.len() < 60_000, "{}", state.len());
                learner = serde_json::from_str(&state).unwrap();
            }
        }
    }
}
