//! Event-time windows.

use super::*;

/// Windows of 10s with a grace of 5s. Each step is a second of arrival time, with the times of its
/// events, all in seconds. Returns each window's start, rows and late rows.
fn run(steps: impl IntoIterator<Item = (i64, Vec<i64>)>) -> Vec<[i64; 3]> {
    let (rule, windows, mut timeline, mut closed) =
        (rule(json!("late_count() = 0")), windows("10s"), Timeline::default(), Vec::new());
    for (second, times) in steps {
        let (arrival_ms, events) = (
            START_MS + second * 1000,
            times.iter().map(|time| format!(r#"{{"ts":{}}}"#, START_MS + time * 1000)),
        );
        let partials =
            partials_at(arrival_ms, &rule, &Cut::Event(windows.clone()), &events.collect::<Vec<_>>());
        timeline.absorb(&rule, &windows, arrival_ms..arrival_ms + 1000, partials, None);
        while let Some((span, partial, _)) = timeline.close(&rule, &windows, 5000) {
            let result = judge(&rule, &partial).remove(0);
            assert_eq!(value_of(&result), Some(result.late as f64));
            closed.push([(span.start - START_MS) / 1000, result.rows as i64, result.late as i64]);
        }
        timeline = through_storage(&timeline);
    }
    closed
}

#[test]
fn a_straggler_within_the_grace_is_counted_and_a_later_one_is_late() {
    assert_eq!(
        run([(1, vec![1]), (14, vec![14, 9]), (15, vec![15]), (16, vec![8, 16]), (25, vec![25])]),
        [[0, 2, 0], [10, 3, 1]]
    );
}

#[test]
fn one_event_stamped_tomorrow_makes_no_other_late() {
    for tomorrow in [3600, 86_000, 10 * 86_400] {
        let closed = run([(1, vec![1, tomorrow]), (2, vec![2]), (12, vec![3, 12]), (16, vec![16])]);
        assert!(matches!(closed[..], [[0, 3 | 4, 0]]), "{tomorrow}: {closed:?}");
    }
}

#[test]
fn a_silent_stream_still_gets_its_windows() {
    assert_eq!(run([(1, vec![1]), (40, vec![])]), [[0, 1, 0], [10, 0, 0], [20, 0, 0]]);
}

#[test]
fn a_backfill_goes_by_its_own_times() {
    assert_eq!(
        run([(9000, vec![1, 11, 12]), (9001, vec![13, 31]), (9002, vec![35])]),
        [[0, 1, 0], [10, 3, 0], [20, 0, 0]]
    );
}

#[test]
fn freshness_goes_on_growing_in_silence() {
    let (rule, mut met) = (rule(json!("freshness() < 15s")), Judge::default());
    let first =
        partials_at(START_MS + 5000, &rule, &Cut::Whole, &[format!(r#"{{"ts":{}}}"#, START_MS + 4000)]).rest;
    let found = [(0, first), (10_000, Partial::default())].map(|(start, partial)| {
        let moment = Moment {
            span: START_MS + start..START_MS + start + 10_000,
            windows: Some(windows("10s")),
            zone: Zone::default(),
        };
        let result = met.judge(&rule, &moment, &partial, &Past::new(), None).results.remove(0);
        (value_of(&result), result.verdict)
    });
    assert_eq!(found, [(Some(6.0), Verdict::Pass), (Some(16.0), Verdict::Fail)]);
}

#[test]
fn windows_go_on_closing_while_only_late_events_come() {
    let closed = run([(1, vec![1])].into_iter().chain((2..=16).map(|second| (second, vec![second - 3600]))));
    assert_eq!(closed, [[0, 1, 14]]);
}

#[test]
fn a_stream_that_has_had_no_event_gets_its_windows_and_then_takes_a_backfill() {
    assert_eq!(run([(9000, vec![]), (9015, vec![]), (9016, vec![1, 16])]), [[9000, 0, 0], [0, 1, 0]]);
}

#[test]
fn a_new_version_loses_no_window_and_finds_none_of_the_old_ones_rows_late() {
    let (rule, windows) = (rule(json!("count() > 0")), windows("10s"));
    let step = |timeline: &mut Timeline, second: i64, lag: i64| {
        let arrival_ms = START_MS + second * 1000;
        let partials = partials_at(
            arrival_ms,
            &rule,
            &Cut::Event(windows.clone()),
            &[format!(r#"{{"ts":{}}}"#, arrival_ms - lag * 1000)],
        );
        timeline.absorb(&rule, &windows, arrival_ms..arrival_ms + 1000, partials, None);
        timeline.close(&rule, &windows, 2000).map(|(span, partial, _)| {
            judge(&rule, &partial)
                .iter()
                .map(|result| [(span.start - START_MS) / 1000, result.rows as i64, result.late as i64])
                .collect::<Vec<_>>()
        })
    };
    for (lag, first) in [(1, 200), (12, 200), (95, 110)] {
        let mut old = Timeline::default();
        (150..200).for_each(|second| _ = step(&mut old, second, lag));
        let mut new = old.succeeded_at(START_MS + 200_000, &windows);
        assert_eq!(
            (200..240).find_map(|second| step(&mut new, second, lag)),
            Some(vec![[first, 10, 0]]),
            "{lag}s behind"
        );
    }
}
