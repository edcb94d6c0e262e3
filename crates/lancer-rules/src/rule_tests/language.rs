//! What each metric and option means, and the error for each mistake.

use super::*;

const EVENTS: [&str; 5] = [
    r#"{"n":1,"x":0.5,"s":"a","Big":9223372036854775807,"device":{"os":"ios"},"user":"u"}"#,
    r#"{"n":2,"x":1.5,"s":"","Big":9223372036854775806,"device":{"os":"ios"},"odd name":1}"#,
    r#"{"n":0,"s":"7","device":{"os":"tv"},"log.level":"warn"}"#,
    r#"{"n":"many","x":4,"s":"NaN"}"#,
    r#"{"n":null}"#,
];

#[test]
fn rules_look_inside_lists_and_maps_and_decimals_are_exact() {
    let events = [
        r#"{"items":[{"sku":"a","n":2},{"sku":"b","n":1}],"flags":{"exp_1000":"on"},"o":{"tags":["x, y"]},"cents":"0.10"}"#,
        r#"{"items":[{"sku":"b","n":5}],"flags":{"exp_2000":"off"},"o":{"tags":["x","y"]},"cents":"0.20"}"#,
        r#"{"items":[],"cents":"12345678901234567.89"}"#,
    ];
    for (metric, value) in [
        ("sum(items[1].n)", json!(7)),
        ("count_if(cardinality(items) = 2)", json!(1)),
        ("count_if(flags['exp_1000'] = 'on' or flags.exp_2000 = 'off')", json!(2)),
        ("count_if(array_has(o.tags, 'x') and o.tags[2] = 'y')", json!(1)),
        ("missing_count(items[1].never) + missing_count(never[1])", json!(6)),
        ("distinct_count(o.tags) + distinct_count(flags)", json!(4)),
        ("sum(cast(cents as decimal(20,2))) - 12345678901234568.19", json!(0)),
        (
            "count_if(cast(cents as decimal(20,2)) in (0.1, 0.2) or cast(cents as decimal(20,2)) = 12345678901234567.88)",
            json!(2),
        ),
    ] {
        let result = &results(json!(format!("{metric} > 0")), &events)[0];
        assert_eq!((json!(result.value), &result.note), (value, &None), "{metric}");
    }
}

#[test]
fn metrics_mean_what_the_reference_says() {
    for (metric, value, skipped) in [
        ("count()", json!(5), 0),
        ("COUNT(*)", json!(5), 0),
        ("count_if(n > 0)", json!(2), 2),
        ("percent_if(n > 0)", json!(40.0), 2),
        ("invalid_count(x > n)", json!(3), 2),
        ("invalid_percent(s in ('a', ''))", json!(50.0), 1),
        ("missing_count(n)", json!(1), 0),
        ("missing_percent(s)", json!(20.0), 0),
        ("missing_count(device.os) + missing_count(device)", json!(4), 0),
        ("missing_count(never_seen)", json!(5), 0),
        ("min(Big)", json!(9223372036854775806_i64), 3),
        ("sum(Big)", json!(18446744073709551613_u64), 3),
        ("max(Big + 1)", json!(9223372036854775807_i64), 4),
        ("max(-2 - Big)", json!(i64::MIN), 4),
        ("max(Big * n)", json!(i64::MAX), 4),
        ("count_if(n + Big > 0 or n % 0 > 0 or n / 0 > 0)", json!(0), 5),
        ("sum(big)", json!(null), 5),
        ("avg(x)", json!(2.0), 2),
        ("sum(1 / n)", json!(1.5), 3),
        ("sum(5 % n)", json!(1), 3),
        ("min(cast(s as double)) + max(cast(s as double))", json!(14.0), 4),
        ("max(length(s))", json!(3), 1),
        ("-(count_if(s ~ '[aN]') - 1) / 2", json!(-0.5), 1),
        ("count() / count_if(false)", json!(null), 0),
        (r#"count_if("odd name" = 1 or log.level like 'w%' or user = 'u')"#, json!(3), 2),
        ("sum(case when device.os = 'ios' then n else 10 end)", json!(33), 0),
        (
            "count_if(nope like 'a%' or length(nope) > 1 or nope + 1 > 2 or nope / 2 > 1 or nope ~ 'a')",
            json!(0),
            5,
        ),
    ] {
        let result = &results(json!(format!("{metric} > 0")), &EVENTS)[0];
        assert_eq!((json!(result.value), result.skipped, &result.note), (value, skipped, &None), "{metric}");
    }
}

#[test]
fn verdicts_follow_thresholds_and_options() {
    use Verdict::*;
    for (spec, verdict) in [
        (json!("count() between 5 and 5"), Pass),
        (json!("count() BETWEEN 6 AND 1_000"), Fail),
        (json!("count()!=5"), Fail),
        (json!("missing_percent(s) <= 20 %"), Pass),
        (json!("missing_percent(s) < 20"), Fail),
        (json!("100 * count_if(s = '<') / count() = 0%"), Pass),
        (json!("max(Big) = 9223372036854775806"), Fail),
        (json!({"check": "count() < 9", "warn": "< 5"}), Warn),
        (json!({"check": "count() < 9", "min_rows": 6}), NoData),
        (json!({"check": "count() > 0", "where": "n > 9"}), Fail),
        (json!({"check": "avg(n) > 0", "where": "n > 9"}), NoData),
        (json!({"check": "percent_if(true) > 0", "where": "n > 9", "on_no_data": "fail"}), Fail),
        (json!("max(s) > 0"), Error),
    ] {
        assert_eq!(results(spec.clone(), &EVENTS)[0].verdict, verdict, "{spec}");
    }
}

#[test]
fn three_bad_rows_in_two_million_fail_a_zero_threshold() {
    let rule = rule(json!("invalid_percent(ok) = 0%"));
    let (mut all, good) =
        (partial(&rule, &[r#"{"ok":false}"#; 3]), partial(&rule, &[r#"{"ok":true}"#; 1000]));
    (0..2000).for_each(|_| all.merge(good.clone(), &rule));
    assert_eq!(judge(&rule, &all)[0].verdict, Verdict::Fail);
}

#[test]
fn groups_are_judged_apart_and_a_vanished_one_counts_zero() {
    let rule = rule(json!({"check": "count() > 0", "by": ["device.os", "n > 1"], "where": "s is not null"}));
    let shown = |results: Vec<RuleResult>| {
        json!(results.iter().map(|result| json!([result.group, result.value])).collect::<Vec<_>>())
    };
    let mut met = Judge::default();
    judge_next(&mut met, &rule, &partial(&rule, &EVENTS));
    assert_eq!(
        shown(judge_next(&mut met, &rule, &partial(&rule, &EVENTS[..1]))),
        json!([
            [{"device.os": "ios", "n > 1": false}, 1],
            [{"device.os": "ios", "n > 1": true}, 0],
            [{"device.os": "tv", "n > 1": false}, 0],
            [{"device.os": null, "n > 1": null}, 0],
        ])
    );
    assert_eq!(shown(judge(&rule, &Partial::default())), json!([[{}, 0]]));
}

#[test]
fn a_broken_rule_leaves_its_neighbours_alone() {
    let rules = [rule(json!("count_if(to_timestamp(s) is null) > 0")), rule(json!("count() > 0"))];
    let (mut evaluator, mut partials) = (
        Evaluator::new(rules.clone().map(|rule| (rule, Cut::Whole)).into()),
        [Partials::default(), Partials::default()],
    );
    evaluator.add(&decode(&EVENTS, &Projection::All), partials.iter_mut().enumerate());
    assert_eq!(
        [0, 1].map(|at| judge(&rules[at], &partials[at].rest)[0].verdict),
        [Verdict::Error, Verdict::Pass]
    );
}

#[test]
fn a_rule_that_makes_too_long_a_text_is_in_error() {
    let result_of = |n: usize| {
        let events = [json!({"s": "ab", "n": n}).to_string()];
        results(json!("max(char_length(repeat(s, n))) > 0"), &events).remove(0)
    };
    assert_eq!(value_of(&result_of(8192)), Some(16384.0));
    let result = result_of(8193);
    assert_eq!(result.verdict, Verdict::Error);
    assert!(result.note.unwrap().contains("limit of 16 KiB"));
}

#[test]
fn exact_counts_give_up_at_their_bound_and_approximate_ones_stay_within_two_percent() {
    let rules = [rule(json!("distinct_count(v) > 0")), rule(json!("approx_distinct(v) > 0"))];
    let mut all = [Partial::default(), Partial::default()];
    for round in 1..=11 {
        let values = std::sync::Arc::new(arrow::array::Int64Array::from_iter_values(
            (round - 1) * 100_000..round * 100_000,
        ));
        let rows = Rows::new(arrow::array::RecordBatch::try_from_iter([("v", values as _)]).unwrap());
        for (rule, all) in rules.iter().zip(&mut all) {
            let mut partials = Partials::default();
            Evaluator::new(vec![(rule.clone(), Cut::Whole)]).add(&rows, [(0, &mut partials)]);
            all.merge(partials.rest, rule);
        }
        let [exact, approximate] = [0, 1].map(|at| judge(&rules[at], &all[at]).remove(0));
        assert_eq!(value_of(&exact), (round <= 10).then_some(round as f64 * 1e5));
        assert_eq!(exact.verdict == Verdict::Error, round > 10);
        assert!((value_of(&approximate).unwrap() / (round as f64 * 1e5) - 1.0).abs() < 0.02);
    }
}

#[test]
fn a_failure_has_samples_and_names_what_sets_them_apart() {
    let event = |n: usize| {
        let version = if n.is_multiple_of(10) { "8.19.2" } else { ["8.18.0", "8.17.1", "8.16.4"][n % 3] };
        json!({"n": n, "app": {"version": version}, "country": n % 7, "user": (!n.is_multiple_of(10) && n != 1).then_some(n)}).to_string()
    };
    let events: Vec<_> = (0..2000).map(event).collect();
    for check in ["missing_percent(user) < 1%", "percent_if(user is not null) > 99%"] {
        let mut results = results(json!(check), &events);
        let mut inquiry =
            Inquiry::open(vec![(rule(json!(check)), Cut::Whole)], results.iter().map(|result| (0, result)));
        inquiry.add(&decode(&events, &Projection::All));
        assert!(inquiry.is_closed());
        inquiry.conclude(&mut results);
        let RuleResult { causes, samples, .. } = &results[0];
        assert_eq!(
            json!(causes),
            json!([{"field": "app.version", "value": "8.19.2", "percent": 99.5, "others_percent": 0.0}])
        );
        assert!(
            samples.len() == 20
                && samples.iter().all(|sample| sample["user"].is_null() && sample["n"].is_u64())
        );
    }
}

#[test]
fn new_and_vanished_fields_are_named() {
    let (rule, mut met) =
        (rule(json!("10 * new_field_count() + vanished_field_count() = 0")), Judge::default());
    let windows =
        [r#"{"a":1,"b":1}"#, r#"{"a":1,"b":1}"#, r#"{"a":1,"b":1,"rare":1}"#, r#"{"a":1}"#, r#"{"a":1}"#];
    let values =
        windows.map(|event| value_of(&judge_next(&mut met, &rule, &partial(&rule, &[event]))[0]).unwrap());
    assert_eq!(values, [0.0, 0.0, 10.0, 1.0, 0.0]);
}

#[test]
fn mistakes_are_placed_and_explained() {
    let schema = decode(&EVENTS, &Projection::All).batch.schema();
    let deep = format!("max(n{}) > 0", "+n".repeat(300));
    for (check, offset, expected) in [
        ("count()", 7, "a check is a metric, a comparison and a number"),
        ("n > 0", 0, "expected a metric"),
        ("mising_count(n) = 0", 0, "did you mean `missing_count`?"),
        ("count(distinct n) > 0", 0, "use `distinct_count(…)`"),
        ("sum(n) filter (where true) > 0", 0, "no DISTINCT, FILTER or OVER"),
        ("count_if(n >) > 0", 12, "expected an expression"),
        ("count_if(n > 1 > 0", 18, "found the end"),
        ("percentile(n, 99) < 1", 14, "a fraction from 0 to 1"),
        ("change_percent(count(), 'soon') > 0", 24, "a period in quotes"),
        ("anomaly_scor(count()) < 6", 0, "did you mean `anomaly_score`?"),
        ("count() < 5m", 10, "not a length of time"),
        ("count() > lots", 10, "expected a number"),
        ("count_if(true) / count() < 5%", 27, "not a percentage"),
        ("count() between 9 and 1", 8, "the smaller end"),
        ("count_if(n) > 0", 9, "is not true or false"),
        ("1 + avg(s) > 0", 8, "is text, so each value must parse as a number"),
        ("1 + avg(s = 'a') > 0", 8, "is not a number"),
        ("count_if(n > 'abc') > 0", 9, "abc"),
        ("count_if(n = 'abc') > 0", 9, "matches only values of the wrong type"),
        ("count_if(s ~ '(') > 0", 9, "regex"),
        ("count_if(lenght(s) > 1) > 0", 9, "length"),
        ("count_if(_time < now()) > 0", 9, "same answer twice"),
        ("count_if(device.oss = 1) > 0", 9, "has not been seen, so it is null; did you mean `device.os`?"),
        (&deep, 0, "levels deep"),
    ] {
        let checked = Rule::parse(&RuleSpec::new(check)).and_then(|rule| rule.check(&schema));
        let problem = checked.map_or_else(Some, |warnings| warnings.into_iter().next()).expect(check);
        assert!(problem.offset == offset && problem.message.contains(expected), "{check}: {problem:?}");
    }
}
