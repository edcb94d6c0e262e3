//! The decoder against a plain model of it: each event is read, transformed whole, written as JSON, and decoded as that.

use fastrand::Rng;
use lancer_formats::{Decimals, Value as Field, time};
use serde_json::json;

use super::*;
use crate::transform::Setter;

const PATHS: [&str; 10] = ["a", "b", "ts", "o", "o.a", "o.b", "o.o.a", "list.a", "new", "new.a"];
const EXPRESSIONS: [&str; 7] =
    ["a + 1", "concat(b, 'x')", "o.a", "list[1].a", "length(card)", "_time", "a > 3 and o.b is null"];
/// Under a hidden key, every value has this in it.
const SECRET: &str = "4111";

fn value(random: &mut Rng, key: &str, depth: u32) -> String {
    let stray = random.u8(..40) == 0;
    match key.to_lowercase().trim_start_matches("o.") {
        "card" | "who" => random
            .choice(
                ["4111", r#""4111 x""#, r#"["4111"]"#, r#"{"4111":4111}"#][..2 + 2 * usize::from(stray)]
                    .to_vec(),
            )
            .unwrap()
            .into(),
        _ if stray => random.choice(["null", "2.5", "[]", "{}", r#""\n""#, "true"]).unwrap().into(),
        "o" if depth < 3 => object(random, depth + 1),
        "list" if depth < 2 => {
            format!("[{}]", Vec::from_iter((0..random.u8(..3)).map(|_| object(random, 3))).join(","))
        }
        "ts" => format!(r#""2026-12-01T07:00:0{}Z""#, random.u8(..10)),
        "b" => format!(r#""t{}""#, random.u8(..3)),
        _ => random.u8(..9).to_string(),
    }
}

/// The keys of one object. `card` and `who` are hidden at the top, in `o`, in `o.o` and in `list`.
fn keys(random: &mut Rng, depth: u32) -> Vec<&'static str> {
    let usual = &["a", "b", "ts", "o", "list", "card", "who"][..if depth == 3 { 3 } else { 7 }];
    let mut keys = Vec::from_iter(
        usual.iter().copied().filter(|key| (*key != "list" || depth == 0) && random.u8(..8) > 0),
    );
    let odd = &["a", "A", "o.a", "CARD", "Who", "o.card"][..[6, 5, 5, 2][depth as usize]];
    keys.extend(random.choice(odd).filter(|_| random.u8(..30) == 0));
    keys
}

fn object(random: &mut Rng, depth: u32) -> String {
    let members =
        keys(random, depth).into_iter().map(|key| format!(r#""{key}":{}"#, value(random, key, depth)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

/// A format, and an event of it.
fn event(random: &mut Rng, format: u64) -> (Value, String) {
    let mut word = |key| value(random, key, 3).replace(['"', ' ', ',', '\\'], "");
    let [a, b, ts, card, who] = ["a", "b", "ts", "card", "who"].map(&mut word);
    match format % 10 {
        0 => (json!("logfmt"), format!(r#"a={a} b="{b}" ts={ts} card={card} Who={who} o.a={a}"#)),
        1 => (
            json!({"csv": {"columns": ["a", "b", "ts", "card", "who"]}}),
            format!("{a},{b},{ts},{card},{who}"),
        ),
        2 => (json!({"regex": r"(?<a>\S*) (?<b>\S*) (?<card>\S*)"}), format!("{a} {b} {card} {who}")),
        3 => (
            json!("access_log"),
            format!(
                r#"::1 - - [10/Oct/2019:13:55:36 -0700] "GET /{b} HTTP/1.1" 200 5 "-" "-" a={a} card={card}"#
            ),
        ),
        4 => (json!("syslog"), format!(r#"<34>1 2026-12-01T07:00:00Z h app - - [x a="{a}"] {b}"#)),
        5 => (json!("text"), format!("{a} {b}")),
        _ => (json!("json"), object(random, 0)),
    }
}

fn transform(random: &mut Rng) -> Value {
    let mut some = |most: usize| {
        let count = random.usize(..=most);
        random.choose_multiple(PATHS, count)
    };
    let hidden = |key| ["", "o.", "o.o.", "list."].map(|outer| format!("{outer}{key}"));
    let (drop, mask, from, to, set) = (some(1), some(1), some(2), some(2), some(2));
    // A rename that takes an object away takes its hidden members out of reach.
    let rename = Value::from_iter(from.into_iter().filter(|from| *from != "o").zip(to));
    json!({
        "rename": rename,
        "set": Value::from_iter(set.into_iter().map(|field| (field, random.choice(EXPRESSIONS).unwrap()))),
        "drop": Vec::from_iter(drop.into_iter().map(String::from).chain(hidden("card"))),
        "mask": {"fields": Vec::from_iter(mask.into_iter().map(String::from).chain(hidden("who"))), "key": "${KEY}"},
    })
}

/// An event as JSON, after its transform.
fn modelled(fixture: &Fixture, event: &str, is_json: bool) -> Vec<u8> {
    let (transform, clock) =
        (fixture.transform.clone().unwrap(), &mut time::Reader::new(fixture.time.zone.0.clone()));
    let mut fields = Members::parse(event)
        .filter(|_| is_json)
        .unwrap_or_else(|| fixture.parser.fields_of(event.as_bytes(), RECEIVED_MS, Labels::NONE).unwrap());
    transform.rename(&mut fields);
    if let Some(mut setter) = Setter::new(transform.clone()) {
        setter.begin(1);
        setter.read(&fields, 0, clock);
        let outputs = setter.evaluate(
            &[Provenance { events: 1, received_ms: RECEIVED_MS, producer: 0, first_seq: 0 }],
            1,
            clock,
        );
        transform.set(&mut fields, outputs.iter().flat_map(|output| output.to_values(1)));
    }
    transform.hide(&mut fields);
    let mut json = Vec::new();
    Field::Object(fields).write_json(Decimals::Text, &mut json);
    json
}

/// The members of `_extra` may come in any order.
fn comparable(mut row: Value) -> Value {
    if let Some(Value::String(extra)) = row.get_mut("_extra") {
        let mut characters = Vec::from_iter(extra.chars());
        characters.sort_unstable();
        *extra = characters.into_iter().collect();
    }
    row
}

#[test]
fn every_format_and_transform_agrees_with_the_model_and_shows_nothing_hidden() {
    let mut differing = 0;
    let (seeds, mut tried) =
        (std::env::var("LANCER_TEST_SEEDS").map_or(120, |seeds| seeds.parse().unwrap()), 0);
    for seed in 0..seeds {
        let random = &mut Rng::with_seed(seed);
        let spec = json!({"format": event(random, seed).0, "transform": transform(random)});
        let parsed: lancer_model::StreamSpec = serde_json::from_value(spec.clone()).unwrap();
        if parsed.transform.check(&parsed.schema).is_err() {
            continue;
        }
        let mut fixture = Fixture::of(spec.clone());
        tried += 1;
        for count in [2, 70, 70] {
            let events = Vec::from_iter((0..count).map(|_| event(random, seed).1));
            let mut rows = as_json(&fixture.decode(&events));
            let json = Vec::from_iter(
                events.iter().map(|event| modelled(&fixture, event, spec["format"] == "json")),
            );
            let mut model = Fixture { schema: fixture.schema.clone(), ..Fixture::new() };
            let expected = as_json(&model.decode(&json));
            assert_eq!(rows.len(), count, "seed {seed}: {spec}");
            // A rename can repeat a key, whose earlier value may shape the schema when it is read as JSON.
            if model.schema != fixture.schema {
                assert!(
                    !parsed.transform.rename.is_empty() || !parsed.transform.set.is_empty(),
                    "seed {seed}: {spec}"
                );
                differing += 1;
                (fixture.schema, fixture.decoder) = (model.schema, None);
                rows = as_json(&fixture.decode(&events));
            }
            for ((row, expected), event) in rows.into_iter().zip(expected).zip(&events) {
                // A mask is 32 hexadecimal digits, which may be any.
                let shown = format!("{row} {}", fixture.types());
                assert!(
                    shown
                        .split(|c: char| !c.is_ascii_hexdigit())
                        .all(|word| word.len() >= 32 || !word.contains(SECRET)),
                    "seed {seed}: {spec}\n{event}\n{shown}"
                );
                assert!(
                    comparable(row.clone()) == comparable(expected.clone()),
                    "seed {seed}: {spec}\n{event}\n{row}\n{expected}"
                );
            }
        }
    }
    assert!(
        tried > seeds / 4 && differing < tried / 20,
        "{tried} transforms were valid, and {differing} schemas differed"
    );
}
