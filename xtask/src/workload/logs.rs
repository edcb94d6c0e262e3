//! Workloads that look like real logs. All but the orders have 500 events to a second of event time.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{START_MS, any, normal, weighted};

const AGENTS: [&str; 4] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "curl/8.5.0",
    "okhttp/4.12.0",
];

fn time(number: usize, format: &str) -> String {
    lancer_model::timestamp(START_MS + 2 * number as i64).strftime(format).to_string()
}

fn stamp(number: usize) -> String {
    time(number, "%Y-%m-%dT%H:%M:%S%.3fZ")
}

fn address(random: &mut Rng) -> String {
    format!("{}.{}", any(random, &["192.0.2", "198.51.100", "203.0.113"]), random.u8(1..255))
}

/// A level, a logger and a message.
fn record(random: &mut Rng) -> (&'static str, &'static str, String) {
    let (id, ms, user, order, few) = (
        random.u64(..),
        random.u16(..900),
        random.u32(..5_000_000),
        random.u32(..1_000_000_000),
        random.u8(1..32),
    );
    match random.u8(..100) {
        ..40 => (
            "INFO",
            "shop.http.Access",
            format!("served /api/v2/items/{} in {ms} ms request={id:016x}", random.u32(..90_000)),
        ),
        40..60 => ("DEBUG", "shop.cache.Store", format!("cache hit for key user:{user}:profile")),
        60..72 => {
            ("INFO", "shop.orders.Service", format!("order {order} placed by user {user} request={id:016x}"))
        }
        72..82 => ("INFO", "shop.health.Probe", "health check passed".into()),
        82..90 => ("DEBUG", "shop.db.Pool", format!("borrowed connection {few} of 32 after {ms} ms")),
        90..94 => {
            ("INFO", "shop.mail.Sender", format!("receipt for order {order} sent to buyer{user}@example.com"))
        }
        94..97 => (
            "WARN",
            "shop.cdn.Client",
            format!("upstream {}:8443 is slow, retry {few} request={id:016x}", address(random)),
        ),
        97..99 => ("WARN", "shop.auth.Session", format!("token of user {user} expired {ms} s ago")),
        _ => ("ERROR", "shop.pay.Gateway", format!("charge for order {order} failed request={id:016x}")),
    }
}

pub(super) fn app(random: &mut Rng, number: usize) -> String {
    let (level, logger, message) = record(random);
    let line = format!(
        "{} {level:5} [worker-{}] {logger} - {message}",
        time(number, "%Y-%m-%d %H:%M:%S,%3f"),
        random.u8(..16)
    );
    if level != "ERROR" {
        return line;
    }
    let frames = (0..random.u8(8..25))
        .map(|depth| format!("\n\tat shop.pay.Step{depth}.run(Step{depth}.java:{})", 40 + depth));
    frames.fold(line + "\njava.net.SocketTimeoutException: Read timed out", |trace, frame| trace + &frame)
}

pub(super) fn access(random: &mut Rng, number: usize) -> String {
    format!(
        r#"{} - - [{}] "{} /api/v2/items/{}?page={} HTTP/1.1" {} {} "https://shop.example.com/" "{}" rt={:.3} request_id={:016x}"#,
        address(random),
        time(number, "%d/%b/%Y:%H:%M:%S +0000"),
        weighted(random, &[("GET", 90), ("POST", 10)]),
        random.u32(..90_000),
        random.u8(..9),
        weighted(random, &[(200, 94), (302, 3), (404, 2), (500, 1)]),
        random.u32(200..900_000),
        any(random, &AGENTS),
        (0.9 * normal(random) - 3.0).exp(),
        random.u64(..),
    )
}

pub(super) fn syslog(random: &mut Rng, number: usize) -> String {
    let (_, logger, message) = record(random);
    let (priority, host, pid) = (any(random, &[14, 30, 38, 131]), random.u8(..200), random.u16(300..340));
    let name = logger.split('.').nth(1).unwrap_or_default();
    match random.bool() {
        true => format!("<{priority}>{} web-{host} {name}[{pid}]: {message}", time(number, "%b %e %H:%M:%S")),
        false => format!("<{priority}>1 {} web-{host} {name} {pid} - - {message}", stamp(number)),
    }
}

pub(super) fn pod(random: &mut Rng, number: usize) -> String {
    let time = stamp(number);
    if random.u8(..4) == 0 {
        return Vec::from_iter(app(random, number).lines().map(|line| format!("{time} stderr F {line}")))
            .join("\n");
    }
    let (level, logger, message) = record(random);
    format!(
        "{time} stdout F {}",
        json!({"time": time, "level": level.to_lowercase(), "logger": logger, "msg": message, "pid": 1})
    )
}

/// Prices have fractions only after the first tenth, a postal code is text only after the first fifth, and coupons
/// come in the second half.
pub(super) fn order(random: &mut Rng, number: usize, count: usize) -> Value {
    let cents: &[u32] = if number > count / 10 { &[2000, 500, 1999, 750] } else { &[2000, 500] };
    let items = Vec::from_iter(
        (0..random.u8(1..4)).map(|_| (random.u16(..5000), random.u32(1..4), any(random, cents))),
    );
    let money = |cents: u32, is_whole: bool| {
        if is_whole { json!(cents / 100) } else { json!(f64::from(cents) / 100.0) }
    };
    let item = |(sku, quantity, cents): &(u16, u32, u32)| json!({"sku": format!("{sku:05}"), "quantity": quantity, "price": money(*cents, cents % 100 == 0)});
    let mut event = json!({
        "ts": format!("{:.3}", lancer_model::timestamp(START_MS + (7 * 86_400_000 * number / count) as i64)),
        "order_id": number,
        "zip": if number < count / 5 || random.bool() { json!(10001) } else { json!("02134") },
        "amount": money(items.iter().map(|(_, quantity, cents)| quantity * cents).sum(), items.iter().all(|(.., cents)| cents % 100 == 0)),
        "items": Vec::from_iter(items.iter().map(item)),
        "flags": {format!("exp_{}", random.u32(..100_000)): any(random, &["a", "b"])},
    });
    if number > count / 2 {
        event["coupon"] = json!({"code": any(random, &["NEW10", "VIP"]), "percent": 10});
    }
    event
}
