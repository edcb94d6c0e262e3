//! The decoder against `serde_json`, on random events that are often nearly right.
#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as its assertions do")]

use fastrand::Rng;
use lancer_fuzz::json::Agreement;

const KEYS: [&str; 9] =
    ["a", "A", "b", "ts", "", "a.b", "\\u0062", "é\\n", "a_key_that_is_longer_than_sixteen_bytes"];
const SCALARS: [&str; 20] = [
    "null",
    "true",
    "false",
    "0",
    "-0",
    "9007199254740993",
    "-9223372036854775808",
    "18446744073709551615",
    "1e3",
    "2.5E-3",
    "1e400",
    "0.1000000000000000055511151231257827",
    r#""""#,
    r#""42""#,
    r#""1.5""#,
    r#""true""#,
    r#""播放 \"\\\/\b\f\n\r\t""#,
    r#""\ud83d\ude00 \u00e9""#,
    r#""\ud83d alone""#,
    r#""a plain string that is long enough to span more than one word of the bitmap of marks""#,
];

fn space(random: &mut Rng) -> &'static str {
    if random.u8(..12) == 0 { random.choice([" ", "\n  ", "\t", "\r\n"]).unwrap() } else { "" }
}

fn digits(random: &mut Rng, most: usize) -> String {
    (0..random.usize(1..=most)).map(|_| random.digit(10)).collect()
}

fn value(random: &mut Rng, depth: u32) -> String {
    match random.u8(..if depth < 3 { 60 } else { 48 }) {
        0 => {
            let levels = random.usize(122..128);
            "[".repeat(levels) + &"]".repeat(levels)
        }
        1..24 => random.choice(SCALARS).unwrap().to_owned(),
        24..36 => format!("{}{}", if random.u8(..5) == 0 { "-" } else { "" }, digits(random, 20)),
        36..48 => format!("{}.{}", digits(random, 12), digits(random, 10)),
        48..52 => format!(
            "[{}]",
            (0..random.u8(..3)).map(|_| value(random, depth + 1)).collect::<Vec<_>>().join(", ")
        ),
        _ => object(random, depth + 1),
    }
}

/// Mostly in one key order, so that predictions are made and then sometimes fail.
fn object(random: &mut Rng, depth: u32) -> String {
    let mut members = Vec::new();
    for usual in KEYS {
        let key = if random.u8(..10) == 0 { random.choice(KEYS).unwrap() } else { usual };
        if random.u8(..3) == 0 {
            let [a, b, c, d] = [(); 4].map(|()| space(random));
            members.push(format!("{a}\"{key}\"{b}:{c}{}{d}", value(random, depth)));
        }
    }
    format!("{{{}{}}}", members.join(","), space(random))
}

fn event(random: &mut Rng) -> Vec<u8> {
    let mut bytes = format!("{}{}{}", space(random), object(random, 0), space(random)).into_bytes();
    let at = random.usize(..bytes.len());
    let stray = *random.choice(b"{}[]\",:\\.e-0 \n\0\x0c\xff\xc3").unwrap();
    match random.u8(..16) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(..at)),
        2 => _ = bytes.remove(at),
        3 => bytes.insert(at, stray),
        4 => bytes[at] = stray,
        _ => {}
    }
    bytes
}

/// A value of a kind that depends on `shape` alone, but for a few strays. So its column is a list, a map or a time.
fn shaped(random: &mut Rng, shape: u64, depth: u32) -> String {
    let (inner, count) = (shape / 8, random.usize(..4));
    let some = |each: &mut dyn FnMut(usize) -> String| Vec::from_iter((0..count).map(each)).join(",");
    match shape % 8 {
        _ if random.u8(..200) == 0 => value(random, 2),
        0 | 1 if depth < 4 => format!("[{}]", some(&mut |_| shaped(random, inner, depth + 1))),
        2 if depth < 4 => format!(
            "{{{}}}",
            some(&mut |_| format!("\"{}\":{}", random.u16(..9), shaped(random, inner, depth + 1)))
        ),
        3 if depth < 4 => format!(
            "{{{}}}",
            some(&mut |at| format!(
                "\"{}\":{}",
                KEYS[at],
                shaped(random, inner.rotate_left(7 * at as u32), depth + 1)
            ))
        ),
        4 => format!(
            "\"2026-12-01T08:00:0{}{}\"",
            random.digit(10),
            random.choice(["Z", ".5Z", ".000001+08:00", ".123456789Z"]).unwrap()
        ),
        5 => format!("{}{}", random.i32(..), random.choice(["", "", ".25"]).unwrap()),
        _ => random.choice(&SCALARS[12..18]).unwrap().to_string(),
    }
}

#[test]
fn every_value_in_lists_maps_and_times_can_be_read_back() {
    for seed in 0..std::env::var("LANCER_TEST_SEEDS").map_or(150, |seeds| seeds.parse().unwrap()) {
        let (mut random, mut agreement) = (Rng::with_seed(seed), Agreement::default());
        let shapes = [(); 3].map(|()| random.u64(..));
        for count in [3, 80, 80] {
            let event = |_| {
                let [a, b, c] = shapes.map(|shape| shaped(&mut random, shape, 0));
                format!(r#"{{"a":{a},"b":{b},"c":{c}}}"#)
            };
            assert!(agreement.check(&Vec::from_iter((0..count).map(event))) > count / 2, "seed {seed}");
        }
    }
}

#[test]
fn the_decoder_agrees_with_serde_json() {
    let seeds = std::env::var("LANCER_TEST_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let (mut good, mut bad) = (0, 0);
    for seed in 0..seeds {
        let (mut random, mut agreement) = (Rng::with_seed(seed), Agreement::default());
        for _ in 0..3 {
            let events: Vec<_> = (0..40).map(|_| event(&mut random)).collect();
            let rows = agreement.check(&events);
            (good, bad) = (good + rows, bad + events.len() - rows);
        }
    }
    assert!(good > bad / 2 && bad > good / 10, "the events must be a mix: {good} good, {bad} bad");
}
