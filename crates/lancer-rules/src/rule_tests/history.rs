//! The metrics that look at earlier windows.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::*;
use crate::groups::GroupKey;
use crate::partial::Group;

const HOUR_MS: i64 = 3_600_000;

/// The results of a rule over so many windows from `start`, where `rows` gives each one's count.
fn series(
    check: &str,
    window: &str,
    zone: &str,
    start: &str,
    count: usize,
    mut rows: impl FnMut(usize, jiff::civil::DateTime) -> f64,
) -> Vec<RuleResult> {
    let (rule, zone): (_, Zone) = (rule(json!(check)), zone.parse().unwrap());
    let (windows, mut partials) = (Windows::new(window.parse().unwrap(), &zone), Partials::default());
    let first = windows.containing(start.parse::<jiff::Timestamp>().unwrap().as_millisecond());
    for (at, window) in std::iter::successors(Some(first), |window| Some(windows.containing(window.end)))
        .take(count)
        .enumerate()
    {
        let rows = rows(at, zone.0.to_datetime(lancer_model::timestamp(window.start))).max(0.0) as u64;
        partials.of(Some(window.start)).add(GroupKey::whole(), Group { rows, ..Group::default() }, &rule);
    }
    judge_all(&rule, &Cut::Event(windows), &zone, partials, Past::new(), 0)
        .into_iter()
        .flat_map(|judged| judged.results)
        .collect()
}

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
}

/// Busy afternoons, and weekends at half the level.
fn traffic(at: jiff::civil::DateTime) -> f64 {
    let hour = f64::from(at.hour()) + f64::from(at.minute()) / 60.0;
    (10_000.0 - 8000.0 * (TAU * (hour - 3.0) / 24.0).cos())
        / if at.weekday().to_monday_zero_offset() >= 5 { 2.0 } else { 1.0 }
}

fn failures(results: &[RuleResult]) -> Vec<usize> {
    (0..results.len()).filter(|at| results[*at].verdict == Verdict::Fail).collect()
}

#[test]
fn a_change_is_a_percentage_of_the_earlier_value_and_zero_against_zero_is_none() {
    let results = series(
        "change_percent(count(), 'previous') between -20 and 20",
        "1h",
        "UTC",
        "2026-12-01T00:00Z",
        6,
        |at, _| [100.0, 70.0, 77.0, 0.0, 0.0, 5.0][at],
    );
    assert_eq!(
        results.iter().map(value_of).collect::<Vec<_>>(),
        [None, Some(-30.0), Some(10.0), Some(-100.0), Some(0.0), None]
    );
    assert_eq!((results[0].verdict, failures(&results)), (Verdict::NoData, vec![1, 3, 5]));
}

#[test]
fn week_over_week_is_quiet_across_a_change_of_the_clocks() {
    for start in ["2026-03-20T00:00Z", "2026-10-16T00:00Z"] {
        // The hour that the clocks skip has no match a week later, so the nights are level.
        let rows = |_, at: jiff::civil::DateTime| 1000.0 * f64::from(at.hour().max(4));
        let results =
            series("abs(change_percent(count(), '7d')) < 1%", "1h", "Europe/Berlin", start, 24 * 20, rows);
        assert!(
            results[24 * 7..].iter().all(|result| result.verdict == Verdict::Pass),
            "{start}: {:?}",
            failures(&results)
        );
    }
}

#[test]
fn anomaly_score_is_quiet_on_ordinary_noise() {
    let cases = [
        ("1h", 24 * 42, 1.0, 0.05),
        ("1h", 24 * 42, 0.002, 0.0),
        ("1d", 120, 1.0, 0.03),
        ("5m", 288 * 9, 0.1, 0.02),
    ];
    let seeds = std::env::var("LANCER_TEST_SEEDS").map_or(cases.len(), |seeds| seeds.parse().unwrap());
    for (seed, (window, count, scale, noise)) in cases.into_iter().cycle().take(seeds).enumerate() {
        let mut random = Rng::with_seed(seed as u64);
        let rows = |_, at| {
            let level = traffic(at) * scale;
            level + (level.sqrt() + noise * level) * normal(&mut random)
        };
        let results =
            series("anomaly_score(count()) < 6", window, "Europe/Berlin", "2026-10-05T00:00Z", count, rows);
        assert_eq!(failures(&results), [0; 0], "seed {seed}");
        assert!(
            results[count * 9 / 10..].iter().all(|result| result.verdict == Verdict::Pass),
            "{window} at {scale}"
        );
    }
}

#[test]
fn anomaly_score_finds_drops_and_spikes_and_does_not_learn_from_them() {
    let mut random = Rng::with_seed(7);
    let (outage, spike, weekend_level) = (24 * 22 + 10..24 * 22 + 40, 24 * 30 + 3, 24 * 33 + 15);
    let rows = |at, time| {
        let factor = if outage.contains(&at) {
            0.4
        } else if at == spike || at == weekend_level {
            2.0
        } else {
            1.0
        };
        traffic(time) * factor * (1.0 + 0.03 * normal(&mut random))
    };
    let results = series("anomaly_score(count()) < 6", "1h", "UTC", "2026-10-05T00:00Z", 24 * 42, rows);
    let found = failures(&results);
    assert!(found.iter().all(|at| outage.contains(at) || [spike, weekend_level].contains(at)), "{found:?}");
    assert!(
        found.len() >= 27 && found.contains(&outage.start) && found.ends_with(&[spike, weekend_level]),
        "{found:?}"
    );
}

#[test]
fn drift_is_the_population_stability_index() {
    let mut random = Rng::with_seed(3);
    let event = |n: i64| {
        let (hour, x) = (n / 2000, 100.0 + 10.0 * normal(&mut random));
        json!({"ts": START_MS + hour * HOUR_MS, "x": x + if hour == 2 { 10.0 } else { 0.0 }, "os": if n % 10 < [5, 5, 8][hour as usize] { "ios" } else { "tv" }}).to_string()
    };
    let events: Vec<_> = (0..6000).map(event).collect();
    let values = |check: &str| -> Vec<_> {
        let (rule, cut) = (rule(json!(check)).offline(), Cut::Event(windows("1h")));
        judge_all(&rule, &cut, &Zone::default(), partials_at(0, &rule, &cut, &events), Past::new(), 0)
            .iter()
            .map(|judged| value_of(&judged.results[0]))
            .collect()
    };
    let (categories, numbers) = (values("drift(os, 'previous') < 1"), values("drift(x, '1h') < 1"));
    assert_eq!((categories[0], categories[1], numbers[0]), (None, Some(0.0), None));
    assert!(
        (categories[2].unwrap() - (0.3 * (0.8_f64 / 0.5).ln() - 0.3 * (0.2_f64 / 0.5).ln())).abs() < 1e-9
    );
    assert!(numbers[1].unwrap() < 0.05 && (0.7..1.2).contains(&numbers[2].unwrap()), "{numbers:?}");
}

#[test]
fn a_day_with_no_rows_after_forty_of_about_a_hundred_fails_with_its_expected_range() {
    let mut random = Rng::with_seed(1);
    let rows = |at, _| if at == 40 { 0.0 } else { 100.0 + 10.0 * normal(&mut random) };
    let results = series("anomaly_score(count()) < 6", "1d", "UTC", "2026-10-05T00:00Z", 42, rows);
    assert_eq!(failures(&results), [40]);
    let expected = results[40].expected.unwrap();
    assert!(
        expected.actual == 0.0 && 0.0 < expected.low && expected.low < 80.0 && expected.high > 120.0,
        "{expected:?}"
    );
}

#[test]
fn history_that_version_1_stored_gives_a_score_at_once() {
    let (rule, windows) = (rule(json!("anomaly_score(count()) < 6")), windows("1h"));
    let memo = |hour: i64| {
        let point = json!({"point": {"value": 100 + hour % 7, "expected": 103.0, "deviation": 2.5}});
        let stored = json!({"1": {"[]": {"recalls": [point], "is_incident": false}}});
        (START_MS - hour * HOUR_MS, Memo::decode(&stored.to_string()).unwrap())
    };
    let past = Past::from_iter((1..200).map(memo));
    let moment = Moment { span: windows.containing(START_MS), windows: Some(windows), zone: Zone::default() };
    for (rows, verdict) in [(104, Verdict::Pass), (30, Verdict::Fail)] {
        let mut partial = Partial::default();
        partial.add(GroupKey::whole(), Group { rows, ..Group::default() }, &rule);
        assert_eq!(Judge::default().judge(&rule, &moment, &partial, &past, None).results[0].verdict, verdict);
    }
}
