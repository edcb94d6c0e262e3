//! One stream's cost, or the number of streams, must not stop the others.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::harness::*;

/// It compares progress and not times: the costly streams are far from done when the others have committed.
#[test]
fn costly_transforms_and_a_hung_registry_hold_up_no_other_stream() {
    let (server, hung) = (Server::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let cores = std::thread::available_parallelism().unwrap().get();
    let costly = r"regexp_replace(repeat(pad, 400), '(\w)(\w)', '\2\1', 'g')";
    for at in 0..cores {
        let registry = format!("http://{}/{at}", hung.local_addr().unwrap());
        server.apply(&format!("stream: costly{at}\ntransform:\n  set:\n    pad: |-\n      length({costly})\n---\nstream: avro{at}\nformat: {{avro: {{registry: '{registry}'}}}}")).ok();
        server.post(&format!("costly{at}"), &[], numbered(0..200_000));
        server.post(&format!("avro{at}"), &[], b"\0\0\0\0\x01\x0e".to_vec());
    }
    patiently("the costly streams to be at work", || {
        server.get("/v1/streams/costly0/schema/changes").1.contains("pad").then_some(())
    });
    for priority in ["P0", "P2"] {
        server.apply(&format!("stream: {priority}\npriority: {priority}")).ok();
        server.send(priority, numbered(0..1));
        server.run(&["flush", priority]).ok();
    }
    (0..cores).for_each(|at| assert_eq!(server.ledger(&format!("costly{at}"), "warehouse")[0], 0));
}

#[test]
fn with_few_descriptors_new_streams_are_refused_and_the_rest_go_on() {
    let mut server = Server::stopped();
    server.prelude = Some("ulimit -n 256".into());
    server.start(&[]);
    let streams = (0..).take_while(|at| server.post(&format!("s{at}"), &[], "{}").0 == 200).count();
    assert_eq!(streams, 64);
    let (status, answer) = server.post("one-more", &[], "{}");
    assert!(
        status == 400 && answer.to_string().contains("the server's is 256; raise it with `ulimit -n`"),
        "{answer}"
    );
    server
        .apply("stream: s0\nsinks: {warehouse: {type: files}, b: {type: files}}")
        .fails_with("limit on open files");

    server.signal(Signal::KILL);
    server.prelude = Some("ulimit -n 220".into());
    server.start(&[]);
    (0..streams).for_each(|at| assert_eq!(server.post(&format!("s{at}"), &[], "{}").0, 200));
    server.flush();
    assert_eq!(server.ledger("s63", "warehouse"), [2, 0, 0, 0, 0]);
    assert!(server.status_warnings().contains("64 streams need a limit on open files of 256"));
}

#[test]
fn exact_counts_share_one_budget_and_a_small_rule_outlives_a_hog() {
    let mut server = Server::stopped();
    server.start(&["--rule-memory", "1MiB"]);
    let rules =
        "[{name: hog, check: distinct_count(pad) >= 0}, {name: small, check: distinct_count(n % 5) >= 0}]";
    server.apply(&format!("stream: s\nwindow: 1s\nrules: {rules}")).ok();
    server.post("s", &[], numbered(0..80_000));
    let [hog, small] =
        ["hog", "small"].map(|rule| serde_json::json!(server.settled_results("s", rule)).to_string());
    assert!(hog.contains("a larger --rule-memory"), "{hog}");
    assert!(small.contains("\"value\":5") && !small.contains("error"), "{small}");
}
