mod history;
mod language;
mod splits;
mod stored;
mod time;

use lancer_decode::{Decoder, Input, Outgrown, Projection, Provenance, Rows};
use lancer_model::api::{RuleResult, Verdict};
use lancer_model::{RuleSpec, Schema, TimeSpec, Windows, Zone};
use serde_json::{Value, json};

use super::*;

/// 2026-12-01T00:00:00Z, a Tuesday.
const START_MS: i64 = 1_796_083_200_000;

fn decode_at(received_ms: i64, events: &[impl AsRef<str>], projection: &Projection) -> Rows {
    let mut text = Vec::new();
    let span = |event: &str| {
        text.extend(event.bytes());
        (text.len() - event.len()) as u32..text.len() as u32
    };
    let spans: Vec<_> = events.iter().map(AsRef::as_ref).map(span).collect();
    let provenance = [Provenance { events: spans.len(), received_ms, producer: 0, first_seq: 0 }];
    let input = Input { text: &text, spans: &spans, provenance: &provenance };
    let decode = |schema: &Schema| Decoder::new(schema, &TimeSpec::default(), projection).decode(input);
    decode(&Schema::default()).or_else(|Outgrown(schema)| decode(&schema)).unwrap()
}

fn decode(events: &[impl AsRef<str>], projection: &Projection) -> Rows {
    decode_at(START_MS, events, projection)
}

fn rule(spec: Value) -> Rule {
    Rule::parse(&serde_json::from_value(spec).unwrap()).unwrap()
}

fn windows(length: &str) -> Windows {
    Windows::new(length.parse().unwrap(), &Zone::default())
}

fn partials_at(received_ms: i64, rule: &Rule, cut: &Cut, events: &[impl AsRef<str>]) -> Partials {
    let (mut evaluator, mut partials) =
        (Evaluator::new(vec![(rule.clone(), cut.clone())]), Partials::default());
    evaluator.add(&decode_at(received_ms, events, &evaluator.projection()), [(0, &mut partials)]);
    partials
}

fn partial(rule: &Rule, events: &[impl AsRef<str>]) -> Partial {
    partials_at(START_MS, rule, &Cut::Whole, events).rest
}

/// The results of the next window of a judge that may have met others.
fn judge_next(judge: &mut Judge, rule: &Rule, partial: &Partial) -> Vec<RuleResult> {
    judge
        .judge(
            rule,
            &Moment { span: START_MS..START_MS, windows: None, zone: Zone::default() },
            partial,
            &Past::new(),
            None,
        )
        .results
}

fn judge(rule: &Rule, partial: &Partial) -> Vec<RuleResult> {
    judge_next(&mut Judge::default(), rule, partial)
}

fn results(spec: Value, events: &[impl AsRef<str>]) -> Vec<RuleResult> {
    let rule = rule(spec);
    judge(&rule, &partial(&rule, events))
}

fn value_of(result: &RuleResult) -> Option<f64> {
    result.value.as_ref().and_then(serde_json::Number::as_f64)
}

fn through_storage<T: serde::Serialize + serde::de::DeserializeOwned>(state: &T) -> T {
    serde_json::from_str(&serde_json::to_string(state).unwrap()).unwrap()
}
