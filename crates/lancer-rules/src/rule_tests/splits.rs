//! Any split of the input into batches, partitions and restarts gives the results of one pass.

use fastrand::Rng;

use super::*;

const METRICS: [&str; 16] = [
    "count()",
    "sum(v)",
    "min(v) + max(v)",
    "avg(v) + invalid_percent(v > 0)",
    "missing_percent(id)",
    "stddev(x)",
    "median(v)",
    "percentile(x, 0.99)",
    "distinct_count(id)",
    "duplicate_count(id, os)",
    "approx_distinct(id)",
    "freshness()",
    "delay(0.9)",
    "change_percent(count(), 'previous')",
    "drift(x, 'previous')",
    "drift(os, '20s')",
];

fn event(random: &mut Rng) -> String {
    // Quarters make the column a float in some pieces only.
    let v = f64::from(random.i32(-9..9)) + f64::from(random.u8(..200) == 0) / 4.0;
    let (ts, id, x) = (
        START_MS + random.i64(..).rem_euclid(30_000),
        (random.u8(..20) > 0).then(|| random.u32(..3000)),
        (random.f64() * 12.0).exp() - 50.0,
    );
    format!(
        r#"{{"ts":{ts},"k":{},"os":"{}","v":{v},"id":{},"x":{x}}}"#,
        random.u32(..1300),
        ["ios", "tv", "web"][random.usize(..3)],
        json!(id)
    )
}

#[test]
fn any_split_agrees_with_one_pass() {
    let seeds = std::env::var("LANCER_TEST_SEEDS").map_or(3 * METRICS.len(), |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed as u64);
        let by: &[&str] = [&[][..], &["os"], &["k"]][seed / METRICS.len() % 3];
        let rule = rule(json!({"check": format!("{} > 0", METRICS[seed % METRICS.len()]), "by": by}));
        let cut = if rule.comparisons.is_empty() && random.bool() {
            Cut::Whole
        } else {
            Cut::Event(windows("10s"))
        };
        let events: Vec<_> = (0..random.usize(3000..6000)).map(|_| event(&mut random)).collect();
        let read = |events| partials_at(START_MS + 40_000, &rule, &cut, events);

        let (mut partitions, mut rest) = (vec![Partials::default(); random.usize(1..5)], &events[..]);
        while !rest.is_empty() {
            let (batch, at);
            ((batch, rest), at) =
                (rest.split_at(random.usize(1..900).min(rest.len())), random.usize(..partitions.len()));
            partitions[at].merge(read(batch), &rule);
            if random.bool() {
                partitions[at] = through_storage(&partitions[at]);
            }
        }
        random.shuffle(&mut partitions);
        let mut merged = Partials::default();
        partitions.iter().for_each(|partials| merged.merge(through_storage(partials), &rule));

        let [split, whole] = [merged, read(&events)].map(|partials| -> Vec<_> {
            judge_all(&rule, &cut, &Zone::default(), partials, Past::new(), START_MS + 40_000)
                .into_iter()
                .flat_map(|judged| judged.results)
                .collect()
        });
        assert_eq!(
            (split.len(), split.iter().map(|result| result.rows).sum::<u64>()),
            (whole.len(), events.len() as u64),
            "seed {seed}"
        );
        assert!(whole.iter().any(|result| result.value.is_some()), "seed {seed}");
        for (split, whole) in split.into_iter().zip(whole) {
            // Floats add up a little differently in another order.
            let is_close = value_of(&split)
                .zip(value_of(&whole))
                .is_some_and(|(a, b)| (a - b).abs() <= 1e-9 * a.abs().max(1.0));
            assert_eq!(
                RuleResult {
                    value: if is_close { whole.value.clone() } else { split.value.clone() },
                    ..split
                },
                whole,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn text_that_repeats_gives_what_it_gives_row_by_row() {
    let mut random = Rng::with_seed(5);
    let event =
        |_| json!({"d": {"os": random.choice([Some("ios 7"), Some("12"), Some(""), None])}}).to_string();
    let events: Vec<_> = (0..1000).map(event).collect();
    for metric in [
        "count_if(d.os like 'i%')",
        "percent_if(d.os <> 'none')",
        "invalid_percent(d.os > 3)",
        "count_if(d.os is null)",
        "count_if(coalesce(d.os, 'x') in ('x', ''))",
        "sum(char_length(d.os))",
        "distinct_count(upper(d.os))",
    ] {
        let (rule, mut pieces) = (rule(json!(format!("{metric} > 0"))), Partials::default());
        for piece in events.chunks(50) {
            pieces.merge(partials_at(START_MS, &rule, &Cut::Whole, piece), &rule);
        }
        let whole = judge(&rule, &partial(&rule, &events));
        assert!(whole[0].value.is_some() && whole == judge(&rule, &pieces.rest), "{metric}");
    }
}

#[test]
fn groups_past_the_cap_are_one() {
    let events: Vec<_> = (0..1300).map(|k| format!(r#"{{"k":{k}}}"#)).collect();
    let results = results(json!({"check": "count() > 0", "by": "k"}), &events);
    assert_eq!(
        (results.len(), &results[MAX_GROUPS].group["k"], results[MAX_GROUPS].rows),
        (MAX_GROUPS + 1, &json!("(other)"), 300)
    );
}

#[test]
fn a_groups_long_value_is_cut() {
    let start = "x".repeat(1024);
    let results =
        results(json!({"check": "count() > 0", "by": "k"}), &[json!({"k": start.repeat(9)}).to_string()]);
    assert_eq!((results.len(), &results[0].group["k"]), (1, &json!(format!("{start}…"))));
}

#[test]
fn quantiles_are_within_one_percent() {
    let mut random = Rng::with_seed(1);
    let mut values: Vec<f64> = (0..20_001)
        .map(|_| (random.f64() * 30.0 - 10.0).exp() * if random.u8(..4) == 0 { -1.0 } else { 1.0 })
        .collect();
    let events: Vec<_> = values.iter().map(|x| json!({"x": x}).to_string()).collect();
    values.sort_by(f64::total_cmp);
    for q in [0.0, 0.01, 0.2, 0.5, 0.9, 0.999, 1.0] {
        let found = value_of(&results(json!(format!("percentile(x, {q}) > 0")), &events)[0]).unwrap();
        assert!((found / values[(q * 20_000.0_f64).round() as usize] - 1.0).abs() < 0.01, "{q}");
    }
}

#[test]
fn a_sample_is_scaled_up_where_that_means_something() {
    let events = [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":2}"#, r#"{"n":7}"#];
    for (metric, expected) in [
        ("count()", Some(44.0)),
        ("count_if(n = 2)", Some(22.0)),
        ("sum(n)", Some(132.0)),
        ("percent_if(n = 2)", Some(50.0)),
        ("avg(n)", Some(3.0)),
        ("distinct_count(n)", None),
        ("duplicate_count(n)", None),
    ] {
        let rule = rule(json!({"check": format!("{metric} > 0"), "on_no_data": "fail"}));
        // One partition checked a tenth of its events, and another all of them.
        let [mut sampled, exact] = [(); 2].map(|()| partials_at(START_MS, &rule, &Cut::Whole, &events));
        sampled.sample = (4, 36);
        sampled.extrapolate();
        sampled.merge(exact, &rule);
        let result = judge(&rule, &through_storage(&sampled.rest)).remove(0);
        assert_eq!(
            (value_of(&result), result.rows, result.sampled),
            (expected, 44, Some(1.0 / 5.5)),
            "{metric}"
        );
        assert!(!result.verdict.is_failing());
    }
}
