//! Nodes with different roles, acting as one server.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::*;

const COUNTED: &str = "stream: s\npartitions: 3\nwindow: 1s\nrules: [{name: all, check: count() >= 0}]";

#[test]
fn any_node_answers_for_all() {
    let cluster = Cluster::new();
    let [gateway, collector, worker, console] =
        ["gateway", "collector", "quality", "console"].map(|role| cluster.node(role, role, &[]));
    console.apply(COUNTED).ok();
    let mut tail = worker
        .client(&["tail", "s", "--since", "1m", "--limit", "1", "--output", "json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    for part in 0..6 {
        gateway.post("s", &[("idempotency-key", "k")], numbered(part * 100..(part + 1) * 100));
    }
    let again = numbered(600..700);
    for _ in 0..2 {
        gateway.post("s", &[("idempotency-key", "k")], again.clone());
    }
    assert!(
        BufReader::new(tail.stdout.take().unwrap()).lines().any(|line| line.unwrap().contains("\"pad\""))
    );
    tail.wait().unwrap();

    for node in [&gateway, &collector, &worker, &console] {
        node.has_numbers_below(700);
    }
    worker.flush();
    assert_eq!(console.ledger("s", "warehouse"), [700, 0, 0, 0, 0]);
    assert_eq!(gateway.json(&["audit", "s", "--verify"])["sinks"]["warehouse"]["verified"], 700);
    assert_eq!(total(&collector, "s", "all"), 700);
    let row = status_of(&gateway, "s");
    assert_eq!(
        (&row["collectors"], &row["workers"], &row["sink_lag"]),
        (&json!(["collector"]), &json!(["quality"]), &json!(0))
    );
    collector.ask("POST /v1/streams/s/events", &[], "{}").is(503, "gateway role");

    console.apply("stream: t\nsinks: {lake: {type: files}}").fails_with("every node shares");
    console.run(&["delete", "s"]).ok();
    assert_eq!(gateway.json(&["get"]), json!([]));
    gateway.send("s", numbered(700..705));
    gateway.flush();
    assert_eq!(
        console.query("select count(*) as n, max(n) as last from s"),
        json!([{"n": 705, "last": 704}])
    );
}

#[test]
fn a_missing_role_is_told_of_and_its_work_waits() {
    let cluster = Cluster::new();
    let mut gateway = cluster.node("in", "gateway", &[]);
    gateway.send("s", numbered(0..10));
    assert!(gateway.run(&["status"]).stderr.contains("no node has the collector role"));
    gateway.run(&["flush"]).fails_with("no collector");
    let row = gateway.view("overview")[0].take();
    assert!(
        row["health"] == "unknown"
            && ["rate", "sink_lag", "loss_percent"].iter().all(|key| row[key].is_null()),
        "{row}"
    );

    let collector = cluster.node("out", "collector", &[]);
    gateway.flush();
    assert_eq!(gateway.ledger("s", "warehouse"), [10, 0, 0, 0, 0]);
    let row = status_of(&collector, "s");
    assert!(row["sink_lag"] == 0 && row["rule_lag"].is_null() && row["checking"].is_null(), "{row}");

    gateway.signal(Signal::TERM);
    eventually("the gateway to be missed", || {
        (collector.view("status")["missing_roles"] == json!(["gateway", "quality"])).then_some(())
    });
    assert!(collector.status_warnings().contains("no event can come in"));
    assert_eq!(collector.view("overview")[0]["problems"][0], "no gateway takes its events");
}

#[test]
fn an_alert_is_sent_once_by_whichever_worker_leads() {
    let (cluster, hook) = (Cluster::new(), Hook::new());
    let [mut first, second] =
        ["first", "second"].map(|name| cluster.node(name, "gateway,collector,quality", &[]));
    first.signal(Signal::TERM);
    second
        .apply(&format!(
            "stream: s\nwindow: 1s\nnotify: r\nrules: [count() > 0]\n---\nreceiver: r\nwebhook: {}",
            hook.url
        ))
        .ok();
    first.start(&[]);
    hook.wait_for(1);
    second.settled_results("s", "count() > 0");
    assert_eq!(hook.wait_for(1).len(), 1);
}

#[test]
fn a_stream_moves_with_its_open_window_when_its_class_changes() {
    let cluster = Cluster::new();
    let nodes =
        ["a", "b", "c"].map(|name| cluster.node(name, "gateway,collector,quality", &["--tiers", "20,100"]));
    let spec = |reserve: &str| format!("{}\n{reserve}", COUNTED.replace("1s", "20s"));
    let others: String = (0..6).map(|n| format!("\n---\nstream: other-{n}")).collect();
    nodes[0].apply(&(spec("") + &others)).ok();
    let is_alone = || {
        let status = nodes[1].json(&["status"]);
        let (own, rest): (Vec<_>, Vec<_>) =
            status["streams"].as_array().unwrap().iter().partition(|row| row["stream"] == "s");
        let workers = own[0]["workers"].as_array().unwrap();
        (own[0]["tier"] == "large" && rest.iter().all(|row| !workers.contains(&row["workers"][0])))
            .then_some(workers.len())
    };
    let mut sent = 0;
    let mut send = || {
        nodes[sent as usize % 3].post("s", &[], numbered(sent..sent + 50));
        sent += 50;
    };

    nodes[0].apply(&spec("reserve: [{events: 1000}, {events: 9, until: 2020-01-01T00:00:00Z}]")).ok();
    eventually("reserved workers", || (send(), is_alone().filter(|workers| *workers == 2)).1);
    nodes[0].apply(&spec("")).ok();
    eventually("a measured class", || (send(), is_alone()).1);
    assert!(status_of(&nodes[2], "s")["rate"].as_u64() >= Some(50));
    assert_eq!(total(&nodes[2], "s", "all"), sent);
}

#[test]
fn kafka_is_read_once_for_one_rule_or_a_hundred() {
    let events = numbered(0..20_000);
    let fetched = [1, 100].map(|rules| {
        let cluster = Cluster::new();
        let (gateway, rules) =
            (cluster.node("in", "gateway", &[]), (0..rules).map(|n| format!("count_if(n >= {n}) >= 0")));
        let rules = json!(Vec::from_iter(rules));
        gateway.apply(&format!("stream: s\nwindow: 10s\nbuilt_in_checks: false\nrules: {rules}")).ok();
        gateway.post("s", &[], events.clone());
        let worker = cluster.node("rules", "quality", &[]);
        assert_eq!(total(&gateway, "s", "count_if(n >= 0) >= 0"), 20_000);
        worker.metric("kafka_fetched_bytes_total")
    });
    // The two may have read a different number of ticks.
    assert!(fetched[0] > 600_000 && fetched[0].abs_diff(fetched[1]) < 1000, "{fetched:?}");
}

#[test]
fn a_full_stream_is_refused_until_its_sink_works_and_kafka_is_trimmed() {
    let cluster = Cluster::new();
    let (gateway, _collector) = (cluster.node("in", "gateway", &[]), cluster.node("out", "collector", &[]));
    let obstacle = cluster.shared.path().join("s");
    std::fs::write(&obstacle, "").unwrap();
    gateway.apply("stream: s\nbuffer: {quota: 1MiB}\nbuilt_in_checks: false").ok();
    let mut sent = 0;
    let mut send = || {
        let status = gateway.post("s", &[], numbered(sent..sent + 1000)).0;
        sent += if status == 200 { 1000 } else { 0 };
        status
    };
    eventually("a refusal", || (send() == 429).then_some(()));
    std::fs::remove_file(obstacle).unwrap();
    eventually("room", || (send() == 200).then_some(()));
    gateway.flush();
    gateway.has_numbers_below(sent);
}

#[test]
fn wrong_settings_are_named_and_their_secrets_are_not() {
    let cluster = Cluster::new();
    let (kafka, nowhere) = (format!("kafka://{}", cluster.brokers), free_address());
    for (flags, message) in [
        (vec!["--catalog", &cluster.catalog], "add --buffer"),
        (vec!["--roles", "gateway"], "needs the collector role"),
        (vec!["--roles", "gatway"], "not a role"),
        (vec!["--buffer", &format!("kafka://me:s3cr3t@{nowhere}")], "Kafka is unavailable"),
        (
            vec!["--buffer", &kafka, "--catalog", &format!("postgres://me:s3cr3t@{nowhere}/x")],
            "cannot open --catalog",
        ),
    ] {
        let outcome = Outcome::of(Server::stopped().serve().args(flags), b"");
        assert!(!outcome.stderr.contains("s3cr3t"));
        outcome.fails_with(message);
    }
    let mut server = Server::with("stream: s");
    server.signal(Signal::TERM);
    Outcome::of(server.serve().args(["--buffer", &kafka]), b"").fails_with("buffered in the data directory");
}
