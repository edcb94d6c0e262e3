//! More partitions, while the server runs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use lancer_client::{Options, Producer};
use serde_json::json;

use crate::harness::*;

fn spec(partitions: u32) -> String {
    format!("stream: s\npartitions: {partitions}\nwindow: 1s\nrules: [{{name: all, check: count() >= 0}}]")
}

fn partitions_with_files(server: &Server) -> usize {
    let files = files_under(&server.path("warehouse/s"));
    let names = files.iter().filter_map(|path| path.rsplit('/').next()?.split('-').nth(1));
    std::collections::BTreeSet::from_iter(names).len()
}

#[test]
fn a_retry_from_before_a_growth_meets_its_original_and_new_events_reach_every_partition() {
    let mut server = Server::with(&spec(2));
    let events = Vec::from_iter((0..40).map(|n| numbered(n..n + 1)));
    let send_all = |server: &Server| {
        let answers = events.iter().zip(0_u128..).map(|(event, n)| match n % 2 {
            0 => server.post("s", &[("Idempotency-Key", "k")], event.clone()).1,
            _ => server
                .ask(
                    &format!("POST /v1/streams/s/events?producer={:032x}&seq=0", n * n / 3 + 1),
                    &[],
                    event.clone(),
                )
                .json(),
        });
        answers.last().unwrap()
    };
    assert_eq!(send_all(&server), json!({"accepted": 1}));
    for partitions in [3, 7] {
        server.apply(&spec(partitions)).ok();
        assert_eq!(send_all(&server)["producer_prefix"].as_str().unwrap().len(), 14);
    }
    server.apply(&spec(4)).fails_with("can only be raised");
    server.crash_and_restart();
    send_all(&server);
    (40..47).for_each(|n| _ = server.post("s", &[], numbered(n..n + 1)));
    server.flush();
    server.has_numbers_below(47);
    assert_eq!(partitions_with_files(&server), 7);
    assert_eq!(server.run(&["audit", "s", "--verify", "-o", "json"]).ok().json()["duplicates"], 120);
    let results = server.settled_results("s", "all");
    assert_eq!(results.iter().filter_map(|result| result["value"].as_u64()).sum::<u64>(), 47);
}

#[test]
fn producers_that_are_running_move_to_new_partitions_and_leave_no_gap() {
    let (server, runtime) = (Server::with(&spec(1)), tokio::runtime::Runtime::new().unwrap());
    let _entered = runtime.enter();
    let producers =
        Vec::from_iter((0..16).map(|_| Producer::start(&server.logstream, "s", Options::default()).unwrap()));
    for round in 0..6 {
        if round == 2 {
            server.apply(&spec(4)).ok();
        }
        for (producer, n) in producers.iter().zip(16 * round..) {
            producer.try_send(numbered(n..n + 1).as_bytes()).unwrap();
            runtime.block_on(producer.flush()).unwrap();
        }
    }
    server.flush();
    server.has_numbers_below(96);
    assert!(partitions_with_files(&server) > 1);
    assert_eq!(server.query("select count(distinct _producer) as ids from s"), json!([{"ids": 32}]));
    server.run(&["audit", "s", "--verify"]).ok();
}

#[test]
fn a_running_tail_follows_the_new_partitions() {
    let server = Server::with(&spec(1));
    server.post("s", &[], numbered(0..1));
    let mut tail = server.client(&["tail", "s", "--since", "1m", "--limit", "5", "--output", "json"]);
    let mut tail = tail.stdout(Stdio::piped()).spawn().unwrap();
    let mut rows = BufReader::new(tail.stdout.take().unwrap()).lines();
    rows.next().unwrap().unwrap();
    server.apply(&spec(4)).ok();
    (1..5).for_each(|n| _ = server.post("s", &[], numbered(n..n + 1)));
    eventually("the tail's end", || tail.try_wait().unwrap());
    assert_eq!(rows.count(), 4);
}
