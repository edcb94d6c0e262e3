//! The standard workload, so that every figure is measured on the same work. It is the same on every run.

mod logs;

use std::io::{self, Write};

use fastrand::Rng;
use serde_json::{Map, Value, json};

/// 2026-12-01T00:00:00Z.
pub const START_MS: i64 = 1_796_083_200_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// Playback events as NDJSON: 15 columns, about 318 bytes each, 500 to a second of event time
    Events,
    /// The same values with optional keys, three key orders, and rare extra keys
    Ragged,
    /// A Java service's text log: several loggers, ids in the messages, and a stack trace with 1% of them
    App,
    /// nginx's combined log, with a request time and a request id after it
    Access,
    /// RFC 3164 and RFC 5424 messages from 200 hosts
    Syslog,
    /// A container's CRI lines: three quarters JSON, and the rest the text of `app`
    Pods,
    /// A week of JSON with money, lists of objects, a map whose keys are ids, and fields that come later
    Orders,
    /// JSON with 5 of 900 fields each, and one of 200 tenants
    Sparse,
    /// JSON whose times are spread over three years
    Years,
    /// A stream file with distinct rules over those events
    Rules,
    /// The same aggregates as a SQL select list
    Sql,
}

pub fn write(kind: Kind, count: usize, out: &mut impl Write) -> io::Result<()> {
    let (mut values, mut shapes) = (Rng::with_seed(1), Rng::with_seed(2));
    if kind == Kind::Rules {
        writeln!(out, "stream: playback\ntime: {{field: ts}}\nrules:")?;
    }
    for number in 0..count {
        match kind {
            Kind::Events => writeln!(out, "{}", event(&mut values, number))?,
            Kind::Ragged => writeln!(out, "{}", roughen(&mut shapes, event(&mut values, number)))?,
            Kind::App => writeln!(out, "{}", logs::app(&mut values, number))?,
            Kind::Access => writeln!(out, "{}", logs::access(&mut values, number))?,
            Kind::Syslog => writeln!(out, "{}", logs::syslog(&mut values, number))?,
            Kind::Pods => writeln!(out, "{}", logs::pod(&mut values, number))?,
            Kind::Orders => writeln!(out, "{}", logs::order(&mut values, number, count))?,
            Kind::Sparse => writeln!(out, "{}", sparse(&mut values, number))?,
            Kind::Years => {
                let before_ms = 3 * 365 * 86_400_000 * (count - number) / count;
                writeln!(
                    out,
                    "{}",
                    json!({"ts": lancer_model::timestamp(START_MS - before_ms as i64).to_string(), "n": number})
                )?
            }
            Kind::Rules => {
                let (function, argument) = aggregate(number);
                writeln!(
                    out,
                    "  - name: a{number}\n    check: {}",
                    json!(format!("{function}({argument}) >= 0"))
                )?;
            }
            Kind::Sql => {
                let call = match aggregate(number) {
                    ("count_if", predicate) => format!("count(*) filter (where {predicate})"),
                    (function, argument) => format!("{function}({argument})"),
                };
                writeln!(out, "{call} as a{number}{}", if number + 1 < count { "," } else { "" })?;
            }
        }
    }
    Ok(())
}

/// What [`write`] writes.
pub fn text(kind: Kind, count: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    write(kind, count, &mut bytes)?;
    String::from_utf8(bytes).map_err(io::Error::other)
}

fn any<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// One of the choices, each with its chance in percent.
fn weighted<T: Copy>(random: &mut Rng, choices: &[(T, usize)]) -> T {
    let mut all = choices.iter().flat_map(|(choice, percent)| std::iter::repeat_n(*choice, *percent));
    all.nth(random.usize(..100)).unwrap_or(choices[0].0)
}

/// Box and Muller's way from two uniform numbers to a normal one.
fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

fn sparse(random: &mut Rng, number: usize) -> Value {
    let own = [
        ("ts".to_owned(), json!(START_MS + 2 * number as i64)),
        ("tenant".to_owned(), json!(format!("t{}", random.u8(..200)))),
    ];
    let fields = random.choose_multiple(0..900, 5).into_iter().map(|field| {
        (
            format!("f{field}"),
            if field % 2 == 0 { json!(random.u16(..)) } else { json!(format!("v{}", random.u8(..))) },
        )
    });
    own.into_iter().chain(fields).collect()
}

fn event(random: &mut Rng, number: usize) -> Value {
    let time = lancer_model::timestamp(START_MS + 2 * number as i64 - random.i64(0..1500));
    let platform = any(random, &["android", "ios", "web", "tv"]);
    let normal = normal(random);
    let messages = [
        "request served",
        "cache miss, went to origin",
        "播放开始",
        "upstream slow: \"cdn-3\"",
        "token refreshed",
        "buffering",
    ];
    json!({
        "ts": format!("{time:.3}"),
        "event_id": format!("{:016x}", random.u64(..)),
        "user_id": (random.u8(..100) > 0).then(|| random.u32(..5_000_000)),
        "event": any(random, &["play", "pause", "seek", "like", "comment", "share", "search", "buy"]),
        "platform": platform,
        "app_version": format!("8.{}.{}", random.u8(..20), random.u8(..3)),
        "country": any(random, &["CN", "JP", "US", "SG", "DE", "BR", "IN", "KR"]),
        "url": format!("/video/BV{:08x}?p={}", random.u32(..1 << 20), random.u8(..9)),
        "status": weighted(random, &[(200, 94), (302, 3), (404, 2), (500, 1)]),
        "latency_ms": ((3.5 + 0.9 * normal).exp() * 100.0).round() / 100.0,
        "bytes": random.u32(200..900_000),
        "level": weighted(random, &[("info", 95), ("warn", 4), ("error", 1)]),
        "message": any(random, &messages),
        "device": {
            "os": format!("{platform} {}", random.u8(10..18)),
            "model": any(random, &["Pixel 9", "iPhone 16", "Mi 15", "Galaxy S25", "Mate 70", "desktop"]),
        },
    })
}

fn roughen(random: &mut Rng, event: Value) -> Value {
    let mut members: Vec<(String, Value)> = event.as_object().into_iter().flat_map(Map::clone).collect();
    members
        .retain(|(key, _)| !["country", "message", "device"].contains(&key.as_str()) || random.u8(..5) > 0);
    if random.u8(..20) == 0 {
        members.push((format!("experiment_{}", random.u8(..40)), json!([random.u8(..9), "b"])));
    }
    match event["platform"].as_str() {
        Some("ios") => members.sort_by(|a, b| a.0.cmp(&b.0)),
        Some("web") => members.reverse(),
        _ => {}
    }
    members.into_iter().collect()
}

/// A function and its argument. Each round of twenty has other constants, so no two are the same.
pub fn aggregate(number: usize) -> (&'static str, String) {
    let round = number / 20;
    let predicate = match number % 20 {
        0 => format!("bytes > {round}"),
        1 => format!("user_id is null and status > {round}"),
        2 => format!("status >= {}", 500 - round as i64),
        3 => format!("platform not in ('android', 'ios', 'web', 'tv', 'x{round}')"),
        4 => format!("country in ('CN', 'JP', 'Z{round}')"),
        5 => format!("latency_ms between 0 and {}", 500 + round),
        6 => format!("url like '/video/BV00{round}%'"),
        7 => format!("regexp_like(app_version, '^[0-9]+[.][0-9]+[.][0-{}]$')", round % 9 + 1),
        8 => format!("level = 'error' and bytes > {round}"),
        9 => format!("char_length(event_id) <> {}", 16 + round),
        10 => format!("event = 'buy' and user_id > {round}"),
        11 => format!("message like '%slow{round}%'"),
        12 => format!("status = {}", 404 + round),
        13 => format!("bytes < {}", 1000 + round),
        14 => return ("avg", format!("latency_ms + {round}")),
        15 => return ("max", format!("latency_ms + {round}")),
        16 => return ("min", format!("bytes + {round}")),
        17 => return ("sum", format!("bytes + {round}")),
        18 => return ("avg", format!("bytes - {round}")),
        _ => return ("max", format!("user_id + {round}")),
    };
    ("count_if", predicate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_have_the_stated_shape() {
        let mut out = Vec::new();
        write(Kind::Events, 5000, &mut out).unwrap();
        assert!((317..=319).contains(&(out.len() / 5000)), "{} bytes each", out.len() / 5000);
        let first: Value = serde_json::Deserializer::from_slice(&out).into_iter().next().unwrap().unwrap();
        assert_eq!(first.as_object().unwrap().len() - 1 + first["device"].as_object().unwrap().len(), 15);
    }
}
