//! From one machine into a cluster, and on to more partitions.

use rustix::process::Signal;
use serde_json::json;

use crate::*;

fn migrate(single: &Server, cluster: &Cluster) -> Outcome {
    let buffer = format!("kafka://{}?prefix={}", cluster.brokers, cluster.prefix);
    let flags = ["migrate", "--buffer", &buffer, "--catalog", &cluster.catalog, "--data-dir"];
    Outcome::of(lancer().args(flags).arg(single.dir.path()), b"")
}

fn spec(partitions: u32, retention: &str) -> String {
    format!(
        "# Ours.\nstream: s\nextends: t\npartitions: {partitions}\nbuffer: {{retention: {retention}}}\n\
        sinks: {{warehouse: {{type: files}}, table: {{type: iceberg, url: table}}}}"
    )
}

#[test]
fn a_single_server_moves_with_its_pending_events_history_and_tokens_and_then_grows() {
    let (cluster, mut single) = (Cluster::new(), Server::new());
    single.variables.push(("LANCER_TOKEN", single.token("root", "admin", "*")));
    single
        .apply(&format!(
            "template: t\nwindow: 1s\nrules: [{{name: all, check: count() >= 0}}]\n---\n{}",
            spec(2, "1s")
        ))
        .ok();
    let bearer = format!("Bearer {}", single.variables[0].1);
    let post = |server: &Server, events: &str| {
        assert_eq!(server.post("s", &[("Authorization", &bearer), ("Idempotency-Key", "k")], events).0, 200);
    };
    let requests = Vec::from_iter((0..20).map(|n| numbered(10 * n..10 * n + 10)));
    requests[..10].iter().for_each(|events| post(&single, events));
    single.send("bad", "{}\nnot json\n{}\n{}");
    single.flush();
    // The logs must no longer start at offset 0.
    let has_first = || {
        files_under(&single.path("buffer"))
            .iter()
            .any(|path| path.starts_with("s-") && path.ends_with("00000000000000000000.seg"))
    };
    eventually("a trim", || (!has_first()).then_some(()));
    single.apply(&spec(2, "1h")).ok();
    single.run(&["pause", "s"]).ok();
    requests[10..].iter().for_each(|events| post(&single, events));
    let arrivals =
        "select min(_received) as first, max(_received) as last from s where n between 100 and 199";
    let (arrived, bad) = (single.query(arrivals), single.json(&["dead-letters", "list", "bad"]));
    migrate(&single, &cluster).fails_with("stop the server first");
    single.signal(Signal::KILL);

    migrate(&single, &cluster).ok();
    migrate(&single, &Cluster::new()).fails_with("has been moved already");
    Outcome::of(&mut single.serve(), b"").fails_with("have moved to a cluster");
    let mut nodes = ["one", "two"].map(|name| cluster.node(name, "gateway,collector,quality", &[]));
    nodes[0].run(&["get"]).fails_with("needs a token");
    nodes.iter_mut().for_each(|node| node.variables.clone_from(&single.variables));
    let [one, two] = &nodes;
    assert_eq!(one.ledger("s", "warehouse"), [100, 0, 0, 100, 0]);
    assert_eq!((one.query(arrivals), one.json(&["dead-letters", "list", "bad"])), (arrived, bad));
    assert!(one.view("streams/s/revisions")[1]["source"].as_str().unwrap().contains("# Ours."));
    assert_eq!(column(&one.json(&["audit-log", "s"]), "action"), ["pause", "apply", "apply"]);
    assert_eq!(one.apply("stream: bad").ok().stdout, "stream bad: unchanged\n");

    one.run(&["resume", "s"]).ok();
    one.apply(&spec(5, "1s")).ok();
    requests.iter().for_each(|events| post(two, events));
    (200..210).for_each(|n| _ = one.post("s", &[("Authorization", &bearer)], numbered(n..n + 1)));
    one.flush();
    two.has_numbers_below(210);
    assert_eq!(numbers(&single.warehouse("s"), "n"), Vec::from_iter(0..210));
    assert!(files_under(&single.path("warehouse/s")).iter().any(|path| path.contains("-4-warehouse-")));
    assert_eq!(two.run(&["audit", "s", "--verify", "-o", "json"]).ok().json()["duplicates"], json!(200));
    assert_eq!(total(one, "s", "all"), 210);

    let mut other = Server::with("stream: other");
    other.signal(Signal::TERM);
    migrate(&other, &cluster).fails_with("already in use");
    other.start(&[]);
    other.run(&["get", "other"]).ok();
}
