//! The demo's made-up events.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

/// The release that forgets `user_id` on one platform.
pub const BAD_VERSION: &str = "8.20.0";
const ROLLOUT_STARTS: Duration = Duration::from_secs(8);
/// When one payment provider begins to report cents. No rule covers that.
const CENTS_START: Duration = Duration::from_secs(75);

fn pick<'a, T: ?Sized>(random: &mut Rng, choices: &[&'a T]) -> &'a T {
    // The square favours the first choices, as real traffic does.
    choices[(random.f64().powi(2) * choices.len() as f64) as usize]
}

/// A long-tailed amount around `typical`, to two places.
fn skewed(random: &mut Rng, typical: f64) -> f64 {
    (typical * (2.0 * (random.f64() + random.f64() - 1.0)).exp() * 100.0).round() / 100.0
}

fn now() -> String {
    format!("{:.3}", Timestamp::now())
}

pub fn playback(random: &mut Rng, elapsed: Duration) -> Value {
    let rollout = (elapsed.saturating_sub(ROLLOUT_STARTS).as_secs_f64() / 8.0).min(0.6);
    let platform = pick(random, &["android", "ios", "web", "tv"]);
    let version =
        if random.f64() < rollout { BAD_VERSION } else { pick(random, &["8.19.2", "8.19.1", "8.18.0"]) };
    let mut event = json!({
        "ts": now(),
        "user_id": random.u32(10_000..5_000_000),
        "event": pick(random, &["play", "pause", "seek", "like", "comment", "share"]),
        "video_id": format!("v{:05}", (random.f64().powi(4) * 50_000.0) as u32),
        "platform": platform,
        "app_version": version,
        "latency_ms": skewed(random, 110.0),
        "geo": {"country": pick(random, &["CN", "JP", "US", "SG", "DE", "BR"]), "network": pick(random, &["wifi", "5g", "4g"])},
    });
    let is_signed_out = random.u8(..200) == 0;
    if let Some(members) =
        event.as_object_mut().filter(|_| is_signed_out || (platform, version) == ("ios", BAD_VERSION))
    {
        members.shift_remove("user_id");
    }
    event
}

pub fn order(random: &mut Rng, elapsed: Duration) -> Value {
    let provider = pick(random, &["card", "wallet", "bank"]);
    let is_in_cents = provider == "card" && elapsed >= CENTS_START;
    json!({
        "ts": now(),
        "order_id": format!("o-{:012x}", random.u64(..1 << 48)),
        "user_id": random.u32(10_000..5_000_000),
        "item": pick(random, &["monthly-pass", "coins", "film-rental", "annual-pass"]),
        "provider": provider,
        "amount": if is_in_cents { (100.0 * skewed(random, 12.0)).round() } else { skewed(random, 12.0) },
        "currency": pick(random, &["CNY", "JPY", "USD", "EUR"]),
        "status": if random.u8(..25) == 0 { "declined" } else { "paid" },
    })
}

pub fn request(random: &mut Rng, _: Duration) -> Value {
    let (service, method, path) = *pick(
        random,
        &[
            &("feed", "GET", "/v2/feed"),
            &("search", "GET", "/v2/search"),
            &("comments", "POST", "/v2/comments"),
        ],
    );
    let status = match random.u8(..200) {
        0 => 503,
        1 => 500,
        2..8 => 404,
        _ => 200,
    };
    json!({
        "ts": now(),
        "service": service,
        "host": format!("{service}-{}", random.u8(1..4)),
        "method": method,
        "path": path,
        "status": status,
        "duration_ms": skewed(random, if status >= 500 { 900.0 } else { 25.0 }),
    })
}
