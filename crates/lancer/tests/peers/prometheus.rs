//! The metrics and the example alerts, as Prometheus's own tool judges them.

use crate::*;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/prometheus-rules.yaml");

#[test]
fn promtool_passes_the_metrics_and_the_alerts_name_only_metrics_that_exist() {
    run("promtool", &["check", "rules", RULES], "apt install prometheus");

    let server = Server::with(&format!(
        "stream: s\nrules: [count() > 0]\n---\nreceiver: r\nwebhook: {}",
        Hook::new().url
    ));
    server.send("s", numbered(0..1));
    server.flush();
    server.ask("POST /v1/streams/s/agents", &[("Content-Type", "application/json")], r#"{"host":"web-1"}"#);
    let page = server.get("/metrics").1;
    Outcome::of(Command::new("promtool").args(["check", "metrics"]), page.as_bytes()).ok();

    for line in
        ["lancer_acknowledgement_seconds_count 1", r#"lancer_sink_commit_seconds_count{type="files"} "#]
    {
        assert!(page.contains(line), "there is no {line}");
    }

    let rules = std::fs::read_to_string(RULES).unwrap();
    let names =
        rules.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("lancer_"));
    for name in names.chain(["lancer_delivery_delay_seconds"]) {
        assert!(page.contains(&format!("# TYPE {name} ")), "there is no {name}");
    }
}
