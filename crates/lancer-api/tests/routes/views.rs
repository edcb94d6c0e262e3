//! What the console's pages are made from.

use lancer_testkit::*;
use serde_json::{Value, json};

use crate::server::Server;

#[test]
fn traffic_has_volume_loss_and_delay_and_producers_have_their_gaps() {
    let server = Server::new();
    let event = json!({"ts": jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1)});
    for seq in [0, 3] {
        let path = format!("POST /v1/streams/s/events?producer={:032x}&seq={seq}&dropped={}", 7, seq / 3 * 2);
        server.ask(&path, &[], format!("{event}\n").repeat(3)).is(200, "");
    }
    server.flush();
    let overview = &server.view("overview")[0];
    assert_eq!((&overview["loss_percent"], &overview["problems"]), (&json!(25.0), &json!(["2 events lost"])));
    let producers = server.view("streams/s/producers");
    assert_eq!((column(&producers, "events"), &producers[0]["silent"]), (vec![json!(6)], &json!(false)));
    assert_eq!(producers[0]["missing"], 2);

    let points = server.view("streams/s/traffic?since=10m")["points"].clone();
    let timed = points.as_array().unwrap().iter().find(|point| point["delay_ms"].is_number()).unwrap();
    let before_arrival = timed["delay_ms"].as_f64().unwrap() - timed["processing_ms"].as_f64().unwrap();
    assert!((3.6e6..3.8e6).contains(&before_arrival) && points[0]["events"].is_null(), "{points}");
    assert!(!column(&points, "made_up").contains(&json!(true)));
    let earlier = server.view("streams/s/traffic?since=10m&shift=7d")["points"].clone();
    assert_eq!(column(&earlier, "delay_ms"), vec![Value::Null; 11]);
    server.ask("GET /v1/streams/s/traffic?since=8d&shift=7d", &[], "").is(400, "at most 14d");
}

#[test]
fn the_console_is_served_from_the_binary_under_a_strict_policy() {
    let server = Server::guarded();
    let page = server.ask("GET /streams/a.b/rules?rule=x", &[], "").is(200, "/assets/console.js");
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    let script = server.ask("GET /assets/console.js", &[], "").is(200, "/v1/");
    server
        .ask("GET /assets/console.js", &[("If-None-Match", script.headers["etag"].to_str().unwrap())], "")
        .is(304, "");
    server.ask("GET /assets/nothing", &[], "").is(404, "");
    server.ask("GET /nothing", &[("Accept", "text/html")], "").is(404, "/assets/console.js");
    server.ask("GET /v1/nothing", &[("Accept", "text/html")], "").is(404, r#"{"error":"#);
}
