use std::collections::BTreeMap;
use std::f64::consts::TAU;

use fastrand::Rng;

use super::*;

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 3_600_000;
/// Monday 2026-10-05 00:00 UTC.
const START_MS: i64 = 20_731 * DAY_MS;
/// Berlin's clocks go back from UTC+2 to UTC+1.
const CLOCKS_CHANGE_MS: i64 = START_MS + 20 * DAY_MS + HOUR_MS;
const NO_WINDOWS: [usize; 0] = [];

fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("LANCER_TEST_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}

fn weekday(local_ms: i64) -> u8 {
    (local_ms.div_euclid(DAY_MS) + 3).rem_euclid(7) as u8
}

/// Builds a series of windows. `value` is given each window's index and local time.
fn windows_in(
    local: fn(i64) -> i64,
    length_ms: i64,
    count: usize,
    step: f64,
    mut value: impl FnMut(usize, i64) -> f64,
) -> Vec<Observation> {
    let mut past = BTreeMap::new();
    let observation = |index: usize| {
        let at_ms = START_MS + index as i64 * length_ms;
        let local_ms = if length_ms < DAY_MS { local(at_ms) } else { at_ms };
        let value = value(index, local_ms);
        past.entry(local_ms).or_insert(value);
        let earlier = SEASON_DAYS.map(|days| past.get(&(local_ms - days as i64 * DAY_MS)).copied());
        Observation { at_ms, length_ms: Some(length_ms), weekday: weekday(local_ms), value, step, earlier }
    };
    (0..count).map(observation).collect()
}

fn windows(
    length_ms: i64,
    count: usize,
    step: f64,
    value: impl FnMut(usize, i64) -> f64,
) -> Vec<Observation> {
    windows_in(|at_ms| at_ms, length_ms, count, step, value)
}

fn berlin(at_ms: i64) -> i64 {
    at_ms + if at_ms < CLOCKS_CHANGE_MS { 2 * HOUR_MS } else { HOUR_MS }
}

/// Scores the windows, and checks what must hold of every result.
fn scores(windows: &[Observation]) -> Vec<Option<Scored>> {
    let mut detector = Detector::default();
    let score = |window: &Observation| {
        let scored = detector.observe(window)?;
        let (low, high) = scored.expected;
        assert!(scored.score.is_finite() && scored.score >= 0.0, "{scored:?}");
        assert!(low.is_finite() && high.is_finite() && low <= high, "{scored:?}");
        let fails_alone = scored.score >= THRESHOLD && scored.mean_of.is_none();
        assert_eq!((low..=high).contains(&window.value), !fails_alone, "{window:?} {scored:?}");
        Some(scored)
    };
    windows.iter().map(score).collect()
}

fn failures(windows: &[Observation]) -> Vec<usize> {
    let scores = scores(windows);
    (0..scores.len()).filter(|at| scores[*at].is_some_and(|scored| scored.score >= THRESHOLD)).collect()
}

fn trained(windows: &[Observation]) -> Detector {
    let mut detector = Detector::default();
    for window in windows {
        detector.observe(window);
    }
    detector
}

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
}

fn poisson(random: &mut Rng, mean: f64) -> f64 {
    let (mut count, mut product) = (0.0, random.f64());
    while product > (-mean).exp() {
        (count, product) = (count + 1.0, product * random.f64());
    }
    count
}

/// Busy afternoons, and weekends at half the level.
fn traffic(local_ms: i64) -> f64 {
    let hour = local_ms.rem_euclid(DAY_MS) as f64 / HOUR_MS as f64;
    (10_000.0 - 8000.0 * (TAU * (hour - 3.0) / 24.0).cos()) / if weekday(local_ms) >= 5 { 2.0 } else { 1.0 }
}

/// Hourly traffic with 3% of noise, times a factor for each window.
fn hourly(seed: u64, days: usize, factor: impl Fn(usize) -> f64) -> Vec<Observation> {
    let mut random = Rng::with_seed(seed);
    windows(HOUR_MS, 24 * days, 1.0, |at, time| {
        (traffic(time) * factor(at) * (1.0 + 0.03 * normal(&mut random))).floor()
    })
}

/// Fails unless the check holds for every seed. Noise can do anything once, so a run over thousands of seeds
/// may have one exception in 500.
#[track_caller]
fn for_seeds<T: std::fmt::Debug>(default: u64, check: impl Fn(u64) -> Option<T>) {
    let bad: Vec<_> = seeds(default).filter_map(|seed| Some((seed, check(seed)?))).collect();
    assert!(
        bad.len() as u64 <= seeds(default).end / 500,
        "{} seeds: {:?}",
        bad.len(),
        &bad[..bad.len().min(8)]
    );
}

fn any_failures(windows: &[Observation]) -> Option<Vec<usize>> {
    Some(failures(windows)).filter(|found| !found.is_empty())
}

#[test]
fn ordinary_noise_is_quiet() {
    let cases = [
        (HOUR_MS, 24 * 42, 1.0, 0.05),
        (HOUR_MS, 24 * 42, 0.002, 0.0),
        (DAY_MS, 120, 1.0, 0.03),
        (5 * MINUTE_MS, 288 * 9, 0.1, 0.02),
    ];
    for (length_ms, count, scale, noise) in cases {
        for_seeds(20, |seed| {
            let mut random = Rng::with_seed(seed);
            let windows = windows_in(berlin, length_ms, count, 1.0, |_, time| {
                let level = traffic(time) * scale;
                (level + (level.sqrt() + noise * level) * normal(&mut random)).max(0.0).floor()
            });
            any_failures(&windows).map(|found| (length_ms, scale, found))
        });
    }
}

#[test]
fn small_counts_are_quiet() {
    let levels: [fn(i64) -> f64; 4] = [|time| traffic(time) * 0.002, |_| 0.05, |_| 2.0, |_| 40.0];
    for level in levels {
        for_seeds(20, |seed| {
            let mut random = Rng::with_seed(seed);
            any_failures(&windows(HOUR_MS, 24 * 42, 1.0, |_, time| poisson(&mut random, level(time))))
                .map(|found| (level(0), found))
        });
    }
}

#[test]
fn drops_and_spikes_are_found_and_not_learned() {
    let (outage, spikes) = (24 * 22 + 10..24 * 22 + 40, [24 * 30 + 3, 24 * 33 + 15]);
    let factor = |at| match at {
        at if outage.contains(&at) => 0.4,
        at if spikes.contains(&at) => 2.0,
        _ => 1.0,
    };
    for_seeds(20, |seed| {
        let found = failures(&hourly(seed, 42, factor));
        let is_right = found.iter().all(|at| factor(*at) != 1.0)
            && found.len() >= 29
            && found.contains(&outage.start)
            && found.ends_with(&spikes);
        (!is_right).then_some(found)
    });
}

#[test]
fn a_small_lasting_shift_is_found_in_a_mean() {
    let mut random = Rng::with_seed(1);
    let shifted = |at, _| 100.0 + normal(&mut random) + if at >= 500 { 2.5 } else { 0.0 };
    let windows = windows(HOUR_MS, 530, 0.0, shifted);
    let first = failures(&windows)[0];
    assert!((500..515).contains(&first), "{first}");
    assert!(scores(&windows)[first].unwrap().mean_of.is_some());
}

#[test]
fn a_huge_spike_does_not_hide_a_later_one() {
    let (huge, later) = (24 * 15 + 12, 24 * 17 + 14);
    let factor =
        |at| [(huge, 1e9), (later, 2.0)].iter().find(|spike| spike.0 == at).map_or(1.0, |spike| spike.1);
    assert_eq!(failures(&hourly(1, 42, factor)), [huge, later]);
}

#[test]
fn an_outage_is_found_each_time() {
    let outages = [24 * 15 + 12, 24 * 17 + 14, 24 * 22 + 10];
    assert_eq!(failures(&hourly(1, 42, |at| if outages.contains(&at) { 0.0 } else { 1.0 })), outages);
}

#[test]
fn spikes_that_keep_coming_become_usual() {
    let mut random = Rng::with_seed(1);
    let spiky = |_, _| if random.f64() < 0.01 { 900.0 + 100.0 * random.f64() } else { 10.0 + random.f64() };
    let scores = scores(&windows(5 * MINUTE_MS, 288 * 40, 0.0, spiky));
    let found: Vec<_> =
        scores[288 * 4..].iter().flatten().filter(|scored| scored.score >= THRESHOLD).collect();
    // Of a hundred spikes, only a few that came close together still fail.
    assert!(found.len() < 12 && found.iter().all(|scored| scored.mean_of.is_some()), "{found:?}");
}

#[test]
fn a_weekly_batch_fails_only_the_first_time() {
    let batch = 24 * 2 + 4;
    let found = failures(&hourly(1, 70, |at| if at % (24 * 7) == batch { 50.0 } else { 1.0 }));
    assert_eq!(found, [batch]);
}

#[test]
fn an_empty_day_fails() {
    for_seeds(20, |seed| {
        let mut random = Rng::with_seed(seed);
        let rows = |at, _| if at == 40 { 0.0 } else { poisson(&mut random, 100.0) };
        Some(failures(&windows(DAY_MS, 50, 1.0, rows))).filter(|found| *found != [40])
    });
}

#[test]
fn a_change_after_a_flat_history_fails() {
    for (flat, changed, step) in [(0.0, 10.0, 1.0), (100.0, 90.0, 1.0), (0.0, 0.001, 0.0), (-5.0, -6.0, 0.0)]
    {
        assert_eq!(
            failures(&windows(HOUR_MS, 200, step, |at, _| if at == 100 { changed } else { flat })),
            [100]
        );
    }
    assert_eq!(failures(&windows(HOUR_MS, 200, 1.0, |at, _| f64::from(at == 100))), NO_WINDOWS);
}

#[test]
fn a_clean_daily_wave_is_quiet() {
    for (length_ms, hour) in [5 * MINUTE_MS, HOUR_MS].into_iter().flat_map(|ms| (0..24).map(move |h| (ms, h)))
    {
        let wave =
            |_, time: i64| 50.0 + 40.0 * (TAU * ((time + hour * HOUR_MS) % DAY_MS) as f64 / 864e5).sin();
        let count = (16 * DAY_MS / length_ms) as usize;
        assert_eq!(failures(&windows(length_ms, count, 0.0, wave)), NO_WINDOWS, "from {hour}:00");
    }
}

#[test]
fn a_daily_step_is_quiet_once_it_has_been_seen() {
    let office = |at, _| if (108..216).contains(&(at % 288)) { 80.0 } else { 20.0 };
    let found = failures(&windows(5 * MINUTE_MS, 288 * 16, 0.0, office));
    assert!(found.iter().all(|at| *at < 288), "{found:?}");
}

#[test]
fn steady_growth_is_quiet_and_hides_no_drop() {
    for rate in [0.99_f64, 1.005, 1.02] {
        let drop = 24 * 79 + 15;
        let factor = |at| rate.powf(at as f64 / 24.0) * if at == drop { 0.0 } else { 1.0 };
        assert_eq!(failures(&hourly(1, 90, factor)), [drop], "{rate} a day");
    }
    for length_ms in [MINUTE_MS, HOUR_MS, DAY_MS] {
        assert_eq!(failures(&windows(length_ms, 3000, 1.0, |at, _| 100.0 * at as f64)), NO_WINDOWS);
    }
}

#[test]
fn a_new_level_is_accepted_after_two_days() {
    let change = 24 * 22;
    for level in [0.0, 0.4, 3.0, 1e6] {
        let windows = hourly(1, 60, |at| if at >= change { level } else { 1.0 });
        assert_eq!(failures(&windows), Vec::from_iter(change..=change + 48), "{level}");
        assert!(scores(&windows)[change..].iter().all(Option::is_some));
    }
}

#[test]
fn the_end_of_a_long_outage_is_no_incident() {
    let outage = 24 * 21 + 10..24 * 24 + 10;
    let found = failures(&hourly(1, 60, |at| if outage.contains(&at) { 0.0 } else { 1.0 }));
    assert_eq!(found, Vec::from_iter(outage.start..=outage.start + 48));
}

#[test]
fn daily_jobs_get_a_score_from_the_ninth_value() {
    let mut random = Rng::with_seed(1);
    let days =
        windows(DAY_MS, 30, 1.0, |at, _| if at == 12 { 0.0 } else { 1000.0 + 30.0 * normal(&mut random) });
    let jobs: Vec<_> =
        days.iter().map(|day| Observation { length_ms: None, earlier: [None; 11], ..*day }).collect();
    for windows in [days, jobs] {
        assert_eq!(scores(&windows).iter().position(Option::is_some), Some(8));
        assert_eq!(failures(&windows), [12]);
    }
}

#[test]
fn short_windows_work() {
    for (length_ms, count) in [(1000, 100_000), (MINUTE_MS, 50_400)] {
        let (mut random, drop) = (Rng::with_seed(1), count - 700);
        let rows = |at, time| {
            let level = if at == drop { 0.0 } else { traffic(time) / 10.0 };
            (level + level.sqrt() * normal(&mut random)).floor() + if at == drop + 5 { 1e4 } else { 0.0 }
        };
        let found = failures(&windows(length_ms, count, 1.0, rows));
        // A single day of history says nothing about how low this time of day may be.
        let expected = if length_ms == 1000 { vec![drop + 5] } else { vec![drop, drop + 5] };
        assert_eq!(found, expected);
    }
}

#[test]
fn the_unit_and_the_sign_do_not_matter() {
    let spike = 24 * 20 + 3;
    for scale in [1e-9, -1.0, 1e296, -1e296] {
        let mut windows = hourly(1, 30, |at| if at == spike { 3.0 } else { 1.0 });
        for window in &mut windows {
            (window.value, window.step) = (window.value * scale, 0.0);
            window.earlier = window.earlier.map(|value| Some(value? * scale));
        }
        assert_eq!(failures(&windows), [spike], "{scale}");
    }
}

#[test]
fn gaps_and_a_corrected_clock_are_quiet() {
    let mut windows = hourly(1, 42, |at| if at == 24 * 38 { 3.0 } else { 1.0 });
    for window in &mut windows[24 * 30..] {
        window.at_ms -= 400 * DAY_MS;
    }
    windows.drain(24 * 10..24 * 15 + 7);
    assert_eq!(failures(&windows), [24 * 33 - 7]);
}

#[test]
fn history_is_dropped_after_a_gap_as_long_as_it() {
    let windows = hourly(1, 10, |_| 1.0);
    let late = Observation { at_ms: START_MS + 50 * DAY_MS, earlier: [None; 11], ..windows[0] };
    assert_eq!(trained(&windows).observe(&late), None);
}

#[test]
fn the_range_is_tight_and_the_score_rises_steadily_away_from_it() {
    let windows = hourly(1, 30, |_| 1.0);
    for (at, width) in [(24 * 29 + 3, 1.0), (24 * 29 + 15, 0.6)] {
        let (detector, usual) = (trained(&windows[..at]), traffic(windows[at].at_ms));
        let score = |value| detector.clone().observe(&Observation { value, ..windows[at] }).unwrap();
        let (low, high) = score(usual).expected;
        assert!(low < usual && usual < high && high - low < width * usual, "{low} to {high} around {usual}");
        for edge in [low, high] {
            let way = |step: i32| score(edge + (edge - usual) * f64::from(step) / 100.0).score;
            assert!((way(0) - THRESHOLD).abs() < 1e-6);
            assert!((-30..200).all(|step| (0.0..0.2).contains(&(way(step + 1) - way(step)))));
        }
    }
}

#[test]
fn the_range_stays_above_zero_if_the_series_does() {
    let mut random = Rng::with_seed(1);
    let scores = scores(&windows(HOUR_MS, 300, 1.0, |_, _| poisson(&mut random, 2.0)));
    assert!(scores.iter().flatten().all(|scored| scored.expected.0 == 0.0));
}

#[test]
fn the_state_is_small_and_survives_json() {
    let mut detector = Detector::default();
    for window in hourly(1, 50, |at| if at % 300 > 290 { 3.0 } else { 1.0 }) {
        let json = serde_json::to_string(&detector).unwrap();
        assert!(json.len() < 1024, "{} bytes: {json}", json.len());
        let mut restored: Detector = serde_json::from_str(&json).unwrap();
        assert_eq!(restored.observe(&window), detector.observe(&window));
    }
    assert!(serde_json::from_str::<Detector>(r#"{"v2":{}}"#).is_err());
}

#[test]
fn extreme_values_and_times_leave_the_state_finite() {
    let values = [0.0, 1.0, -1.0, 1e300, -1e300, f64::MAX, f64::MIN, 1e-300, 5e-324];
    for seed in seeds(20) {
        let (mut random, mut detector) = (Rng::with_seed(seed), Detector::default());
        let (mut value, odds) = (0.0, 1 + seed % 4 * 10);
        let mut windows = windows(6 * HOUR_MS, 300, 0.0, |_, _| {
            value = if random.u64(..odds) == 0 { random.choice(values).unwrap() } else { value };
            value
        });
        (windows[290].at_ms, windows[295].at_ms) = (i64::MIN, i64::MAX);
        for window in windows {
            if let Some(Scored { score, expected: (low, high), .. }) = detector.observe(&window) {
                assert!([score, low, high].iter().all(|number| number.is_finite()), "seed {seed}");
            }
            // JSON stores a number that is not finite as null, which cannot be read back.
            detector = serde_json::from_str(&serde_json::to_string(&detector).unwrap()).unwrap();
        }
    }
}

#[test]
fn replaying_the_history_gives_nearly_the_same_detector() {
    let windows = hourly(1, 100, |at| if [200, 1500, 2250].contains(&at) { 3.0 } else { 1.0 });
    let now = 24 * 90;
    let mut whole = trained(&windows[..now]);
    let mut replayed = trained(&windows[now - 24 * HISTORY_DAYS as usize..now]);
    for window in &windows[now..] {
        let (whole, replayed) = (whole.observe(window).unwrap(), replayed.observe(window).unwrap());
        assert!((whole.score - replayed.score).abs() <= 0.1 * whole.score.max(1.0), "{whole:?} {replayed:?}");
    }
}
