//! The rule language, from its text to its verdict.

use lancer_decode::{Projection, Rows, arrow_schema};
use lancer_expr::Problem;
use lancer_model::{RuleSpec, Zone};
use lancer_rules::{Cut, Evaluator, Judge, Moment, Partials, Past, Rule};
use serde_json::json;

use crate::json::Stream;

const EVENTS: [&str; 5] = [
    r#"{"ts":"2026-12-01T07:59:10Z","user":"a","status":200,"ms":1.5,"ok":true,"device":{"os":"ios"},"tags":[1]}"#,
    r#"{"ts":"2026-12-01T07:59:20Z","user":"播放","status":9223372036854775807,"ms":1e308,"ok":false}"#,
    r#"{"user":"","status":-9223372036854775808,"ms":"slow","device":{"os":null}}"#,
    r#"{"user":"a","status":0,"ms":-1e308}"#,
    r#"{"user":"#,
];

thread_local! {
    static SAMPLE: (Stream, Rows) = {
        let mut stream = Stream::new(Projection::All);
        let rows = stream.decode(&EVENTS);
        (stream, rows)
    };
}

/// Its lines are a check, a `where` and a `by`. They are refused at a place that can be shown, or give results.
pub fn rules(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let spec = json!({"check": lines.next().unwrap_or_default(), "where": lines.next(), "by": Vec::from_iter(lines.take(2))});
    let Ok(spec) = serde_json::from_value::<RuleSpec>(spec) else { return };
    let can_be_shown =
        |problem: Problem| assert!(problem.text.is_char_boundary(problem.offset), "{problem:?}");
    let Ok(rule) = Rule::parse(&spec).map_err(can_be_shown) else { return };
    SAMPLE.with(|(stream, rows)| {
        let problems = rule.check(&arrow_schema(&stream.schema, &Projection::All));
        problems.unwrap_or_else(|problem| vec![problem]).into_iter().for_each(can_be_shown);

        // Even one that is refused now may have been accepted before its columns came.
        let mut partials = Partials::default();
        Evaluator::new(vec![(rule.clone(), Cut::Whole)]).add(rows, [(0, &mut partials)]);
        let stored = serde_json::from_value(json!(partials.rest)).unwrap();
        let moment = Moment { span: crate::NOW_MS..crate::NOW_MS, windows: None, zone: Zone::default() };
        let judge = |partial| Judge::default().judge(&rule, &moment, partial, &Past::new(), None).results;
        assert_eq!(judge(&stored), judge(&partials.rest));
    });
}
