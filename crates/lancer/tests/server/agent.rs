//! The agent's spool, sockets, settings and reports.

use std::fs;
use std::io::Write;
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn sockets_take_lines_and_syslog() {
    let server = Server::new();
    let (mut agent, tcp, udp) = (Agent::of(&server), free_address(), free_address());
    agent.configure(&format!(
        "labels: {{zone: a}}\ninputs: [{{stream: s, lines: 'unix:in'}}, {{stream: s, lines: 'tcp:{tcp}'}}, \
         {{stream: sys, syslog: 'udp:{udp}'}}, {{stream: sys, syslog: 'unixgram:log'}}]"
    ));
    // The second start finds the first one's sockets in its way.
    agent.start();
    agent.signal(Signal::KILL);
    agent.start();
    UnixStream::connect(agent.path("in")).unwrap().write_all(numbered(0..500).as_bytes()).unwrap();
    TcpStream::connect(tcp).unwrap().write_all(numbered(500..1000).trim_end().as_bytes()).unwrap();
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"<11>Dec  1 08:00:00 db cron[7]: one", udp).unwrap();
    UnixDatagram::unbound().unwrap().send_to(b"<14>Dec  1 08:00:00 cron[7]: two", agent.path("log")).unwrap();
    server.has_numbers_below(1000);
    server.wait_for("sys", 2);
    assert_eq!(
        server.query("select message, _host, _zone from sys order by 1"),
        json!([{"message": "one", "_host": "web-1", "_zone": "a"}, {"message": "two", "_host": "web-1", "_zone": "a"}])
    );
}

#[test]
fn a_spooled_batch_keeps_its_identity_across_a_kill_and_new_ones_take_another() {
    let mut server = Server::stopped();
    server.start(&["--failpoint", "gateway.durable"]);
    let mut agent = Agent::of(&server);
    agent.append("app.log", numbered(0..100));
    agent.start();
    // The batch is stored, and the agent never hears of that.
    server.wait();
    agent.signal(Signal::KILL);

    agent.append("app.log", numbered(100..200));
    server.start(&[]);
    agent.start();
    server.has_numbers_below(200);
    eventually("the retry", || (server.json(&["audit", "s"])["duplicates"].as_u64() > Some(0)).then_some(()));
    assert_eq!(server.query("select count(distinct _producer) as ids from s"), json!([{"ids": 2}]));
}

#[test]
fn a_full_spool_holds_files_back_and_loses_nothing() {
    let mut server = Server::stopped();
    let mut agent = Agent::of(&server);
    agent.configure("spool: 1MiB\ninputs: [{stream: s, files: '*.log'}]");
    agent.append("app.log", numbered(0..150_000));
    agent.start();
    agent.says("is full");
    assert!(agent.metric("events_read_total") < 150_000);
    server.start(&[]);
    server.has_numbers_below(150_000);
    agent.has_said_once("is full");
}

#[test]
fn damage_to_the_spool_is_told_and_counted() {
    let mut server = Server::stopped();
    let mut agent = Agent::of(&server);
    agent.append("app.log", numbered(0..100_000));
    agent.start();
    agent.reaches("events_read_total", 100_000);
    agent.signal(Signal::TERM);
    let spool = agent.path("lancer-agent-data/spool/s");
    let segment = spool.join(files_under(&spool).iter().find(|name| name.ends_with(".spool")).unwrap());
    let mut bytes = fs::read(&segment).unwrap();
    bytes[1_000_000] ^= 1;
    fs::write(segment, bytes).unwrap();

    server.start(&[]);
    agent.start();
    agent.says("is damaged");
    agent.reaches("events_spooled", 0);
    let [accepted, missing] = eventually("the ledger", || {
        let audit = server.json(&["audit", "s"]);
        Some(["accepted", "missing"].map(|name| audit[name].as_u64().unwrap())).filter(|counts| counts[1] > 0)
    });
    assert_eq!(accepted + missing, 100_000);
    agent.has_said_once(&format!("{missing} of its events are lost"));
}

#[test]
fn an_unreadable_file_is_told_of_once_and_shown_on_the_server() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    std::os::unix::fs::symlink("loop.log", agent.path("loop.log")).unwrap();
    agent.append("packed.log", zstd::encode_all(&b"a\n"[..], 1).unwrap());
    agent.append("app.log", numbered(0..10));
    agent.start();
    server.has_numbers_below(10);
    let problems = |agents: &serde_json::Value| agents[0]["problems"].as_array().map_or(0, Vec::len);
    let agents =
        eventually("a report", || Some(server.json(&["agents"])).filter(|agents| problems(agents) == 2));
    assert_eq!((&agents[0]["host"], &agents[0]["state"]), (&json!("web-1"), &json!("failing")));

    fs::remove_file(agent.path("loop.log")).and_then(|()| fs::remove_file(agent.path("packed.log"))).unwrap();
    agent.append("loop.log", numbered(10..20));
    server.has_numbers_below(20);
    eventually("recovery", || (server.json(&["agents"])[0]["state"] == "ok").then_some(()));
    agent.has_said_once("loop.log");
    agent.has_said_once("compressed with zstd");

    agent.signal(Signal::TERM);
    server.run(&["agents", "--forget", "web-1"]).ok();
    assert_eq!(server.json(&["agents"]), json!([]));
}

#[test]
fn a_revoked_token_keeps_events_in_the_spool_until_there_is_another() {
    let server = Server::configured("admin_token_file: DIR/admin");
    let mut agent = Agent::of(&server);
    let (old, new) = (server.token("old", "ingest", "s"), server.token("new", "ingest", "s"));
    agent.configure(&format!("token: {old}\ninputs: [{{stream: s, files: '*.log'}}]"));
    agent.append("app.log", numbered(0..10));
    agent.start();
    server.wait_for("s", 10);
    server.run(&["token", "revoke", "old"]).ok();
    agent.append("app.log", numbered(10..20));
    agent.says("token");
    agent.configure(&format!("token: {new}\ninputs: [{{stream: s, files: '*.log'}}]"));
    server.has_numbers_below(20);
    assert_eq!(agent.said().lines().filter(|line| line.contains("token")).count(), 1);
    assert!(!agent.said().contains(&old));
}

#[test]
fn a_reload_repeats_nothing_and_a_bad_one_changes_nothing() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.append("app.log", numbered(0..10));
    agent.append("app.txt", numbered(10..20));
    agent.start();
    server.has_numbers_below(10);
    agent.configure("inputs: [{stream: s, files: ['*.log', '*.txt']}]");
    server.has_numbers_below(20);
    agent.configure("inputs: [{stream: s, fils: '*.log'}]");
    agent.says("keeping the old configuration");
    agent.append("app.txt", numbered(20..30));
    server.has_numbers_below(30);
}

#[test]
fn a_rate_limit_spreads_events_out() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure("rate_limit: {events: 100}\ninputs: [{stream: s, files: '*.log'}]");
    agent.append("app.log", numbered(0..300));
    let started = std::time::Instant::now();
    agent.start();
    server.has_numbers_below(300);
    assert!(started.elapsed().as_secs_f64() >= 2.9);
}

#[test]
fn a_stop_with_a_full_spool_keeps_what_sockets_have_brought() {
    let mut server = Server::stopped();
    let mut agent = Agent::of(&server);
    agent.configure("spool: 1MiB\ninputs: [{stream: s, lines: 'unix:in'}]");
    agent.start();
    let (mut socket, mut sent) = (UnixStream::connect(agent.path("in")).unwrap(), 0);
    while !agent.said().contains("is full") {
        socket.write_all(numbered(sent..sent + 1000).as_bytes()).unwrap();
        sent += 1000;
        agent.reaches("events_read_total", sent);
    }
    agent.signal(Signal::TERM);
    server.start(&[]);
    agent.start();
    server.has_numbers_below(sent);
}

#[test]
fn a_logstream_port_that_cannot_be_reached_is_told_of() {
    let server = Server::configured(&format!("advertise: {}", free_address()));
    let mut agent = Agent::of(&server);
    agent.append("app.log", numbered(0..10));
    agent.start();
    agent.says("events wait in the spool: ");
    eventually("a report", || (server.json(&["agents"])[0]["state"] == "failing").then_some(()));
}
