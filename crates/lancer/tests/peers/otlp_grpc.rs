//! The official OpenTelemetry exporters, over gRPC with TLS and a token.

use serde_json::json;

use crate::clients::{guarded, python};
use crate::harness::*;

#[test]
fn the_python_and_java_exporters_send_logs_in_each_compression() {
    let address = free_address();
    let (server, [_, trusted, token]) = guarded(&format!("otlp_grpc: {address}"));
    python("send_otlp_grpc.py", &[&address, &trusted, &token]);
    let artifacts =
        ["sdk", "exporter-otlp"].map(|name| format!("io.opentelemetry:opentelemetry-{name}:1.68.0"));
    let mut java = crate::java("opentelemetry-1.68.0", &artifacts.each_ref().map(String::as_str));
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/java/SendOtlp.java"));
    Outcome::of(java.args([&format!("https://{address}"), &trusted, &token]), b"").ok();

    let sql = "select scope.name as sdk, count(*) as events, count(distinct attributes.n) as n from app where body = 'paid in €' group by 1 order by 1";
    assert_eq!(
        server.query(sql),
        json!([{"sdk": "java", "events": 2000, "n": 1000}, {"sdk": "python", "events": 3000, "n": 1000}])
    );
    let audit = server.json(&["audit", "app"]);
    assert_eq!([&audit["accepted"], &audit["missing"]], [5002, 1]);
}
