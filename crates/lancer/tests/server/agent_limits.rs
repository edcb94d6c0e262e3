//! The agent past each of its limits, and with the positions that other versions have stored.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

/// Of `/var/log/app.log`, after the events 0 and 1.
const POSITION: &str = include_str!("../stored/1/position.json");

/// Gives the stream `s` a spool that has only notes: when its files were first looked for, and their positions.
fn remember(agent: &Agent, positions: impl IntoIterator<Item = String>) {
    let entry = |note: &[u8]| {
        let fields = [&[0_u8; 12][..], &(note.len() as u32).to_le_bytes()[..], &[0_u8; 4][..], note].concat();
        [&b"LSE1"[..], &crc32fast::hash(&fields).to_le_bytes()[..], &fields[..]].concat()
    };
    let note =
        |key: &[u8], value: &[u8]| entry(&[&(key.len() as u16).to_le_bytes()[..], key, value].concat());
    let mut segment = [entry(b""), note(b"since", &1_700_000_000_000_000_000_u64.to_le_bytes())].concat();
    for (position, key) in positions.into_iter().zip(0_u64..) {
        segment.extend(note(&key.to_le_bytes(), position.as_bytes()));
    }
    let dir = agent.path("lancer-agent-data/spool/s");
    fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(format!("{:020}.spool", 0)), segment)).unwrap();
}

#[test]
fn a_position_of_version_1_is_gone_on_from() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    let dir = agent.dir.path().canonicalize().unwrap();
    remember(&agent, [POSITION.replace("/var/log", dir.to_str().unwrap())]);
    // The stored inode is of no file here, so it must know this one by its bytes.
    agent.append("app.log.1", "{\"n\":0}\n{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n");
    agent.start();
    server.wait_for("s", 2);
    assert_eq!(server.query("select n from s order by n"), json!([{"n": 2}, {"n": 3}]));
}

#[test]
fn a_newer_position_is_refused_at_every_start() {
    let server = Server::stopped();
    let mut agent = Agent::of(&server);
    remember(&agent, [POSITION.replacen("\"1\"", "\"3\"", 1)]);
    for _ in 0..2 {
        agent.refuses_to_start("has format version 3, and this Lancer reads 2: upgrade it");
        fs::remove_file(agent.path("stderr")).unwrap();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_name_that_is_not_utf_8_is_told_of_and_its_neighbours_are_read() {
    use std::os::unix::ffi::OsStrExt;
    let server = Server::new();
    let mut agent = Agent::of(&server);
    for name in [b"caf\xe9.log", b"caf\xe9.txt"] {
        fs::write(agent.dir.path().join(std::ffi::OsStr::from_bytes(name)), numbered(10..20)).unwrap();
    }
    agent.append("app.log", numbered(0..10));
    agent.start();
    server.has_numbers_below(10);
    agent.reaches("problems", 1);
    agent.has_said_once(".log: its name is not UTF-8");
}

#[test]
fn files_past_the_hard_limit_are_told_of_and_the_others_are_still_sent() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    let append =
        |agent: &Agent| (0..150).for_each(|n| agent.append(&format!("f{n}.log"), numbered(n..n + 1)));
    append(&agent);
    agent.start_within(32, 128);
    agent.says("the limit is 128 open files");
    append(&agent);
    let files = eventually("both lines of each file", || {
        Some(agent.metric("files"))
            .filter(|files| *files > 0 && agent.metric("events_acknowledged_total") == 2 * files)
    });
    assert!((33..=96).contains(&files), "{files}");
    assert_eq!(agent.metric("problems"), 5);
    eventually("a report", || (server.json(&["agents"])[0]["state"] == "failing").then_some(()));
}

#[test]
fn idle_clients_of_its_metrics_hold_up_neither_a_file_nor_a_scrape() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.start_within(100, 100);
    let idle = Vec::from_iter((0..120).map(|_| TcpStream::connect(&agent.metrics).unwrap()));
    idle[103].set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    assert_eq!((&idle[103]).read(&mut [0]).unwrap(), 0, "all but the last 16 are closed");
    agent.append("a.log", numbered(0..10));
    server.has_numbers_below(10);
    assert_eq!(agent.metric("problems"), 0);
}

#[test]
fn a_file_past_20_000_is_told_of_and_the_others_are_read() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    remember(&agent, (1..20_000).map(|n| POSITION.replace("app.log", &format!("gone{n}.log"))));
    agent.append("a.log", numbered(0..10));
    agent.append("b.log", numbered(0..10));
    agent.start();
    agent.says("the limit is 20000 files for a stream");
    server.has_numbers_below(10);
    assert_eq!((agent.metric("files"), agent.metric("problems")), (1, 1));
}

#[test]
fn an_event_past_1_mib_is_cut_and_counted_and_none_of_it_is_lost() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure("inputs: [{stream: s, files: '*.log', format: text}, {stream: t, lines: 'unix:in'}]");
    let text = format!("{}\nafter\n", "x".repeat(5 << 19));
    agent.append("app.log", &text);
    agent.start();
    UnixStream::connect(agent.path("in")).unwrap().write_all(text.as_bytes()).unwrap();
    for stream in ["s", "t"] {
        server.wait_for(stream, 4);
        let found = server.query(&format!(
            "select sum(length(message)) as total, max(length(message)) as longest, min(message) as shortest from {stream}"
        ));
        assert_eq!((&found[0]["total"], &found[0]["shortest"]), (&json!(text.len() - 2), &json!("after")));
        assert!(found[0]["longest"].as_u64().unwrap() <= (1 << 20) + 2, "{found}");
    }
    assert_eq!(agent.metric("events_cut_total"), 4);
    agent.has_said_once("over the limit of 1 MiB");
}

#[test]
#[cfg(target_os = "linux")]
fn a_datagram_past_256_kib_is_cut_and_counted() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure("inputs: [{stream: s, lines: 'unixgram:in'}]");
    agent.start();
    let socket = std::os::unix::net::UnixDatagram::unbound().unwrap();
    // The kernel's limit is the size of the send buffer, which only this type has a way to set.
    let same = std::os::fd::OwnedFd::from(socket.try_clone().unwrap());
    tokio::net::TcpSocket::from_std_stream(same.into()).set_send_buffer_size(1 << 20).unwrap();
    for length in [(256 << 10) + 1, 256 << 10, 5] {
        socket.send_to(&vec![b'x'; length], agent.path("in")).unwrap();
    }
    server.wait_for("s", 3);
    assert_eq!(
        server.query("select length(message) as n from s order by 1"),
        json!([{"n": 5}, {"n": 262_144}, {"n": 262_144}])
    );
    assert_eq!(agent.metric("events_cut_total"), 1);
    agent.has_said_once("over the limit of 256 KiB");
}

#[test]
fn a_connection_past_1024_is_closed_and_the_others_go_on() {
    allow_many_open_files();
    let server = Server::new();
    let mut agent = Agent::of(&server);
    agent.configure("inputs: [{stream: s, lines: 'unix:in'}]");
    agent.start();
    let connect = || eventually("a connection", || UnixStream::connect(agent.path("in")).ok());
    let mut open: Vec<UnixStream> = (0..1024).map(|_| connect()).collect();
    for _ in 0..2 {
        let mut extra = connect();
        _ = extra.set_read_timeout(Some(Duration::from_secs(20)));
        assert_eq!(extra.read(&mut [0]).unwrap(), 0);
    }
    open[0].write_all(numbered(0..5).as_bytes()).unwrap();
    open[1023].write_all(numbered(5..10).as_bytes()).unwrap();
    open.clear();
    server.has_numbers_below(10);
    connect().write_all(numbered(10..20).as_bytes()).unwrap();
    server.has_numbers_below(20);
    agent.has_said_once("its limit of 1024 connections");
}

#[test]
fn the_most_and_longest_labels_arrive_with_the_end_of_a_long_path() {
    let server = Server::new();
    let mut agent = Agent::of(&server);
    let (value, dir) = ("v".repeat(255), "d".repeat(250));
    let labels: Vec<_> = (0..10).map(|n| format!("l{n}: {value}")).collect();
    agent
        .configure(&format!("labels: {{{}}}\ninputs: [{{stream: s, files: 'd*/*.log'}}]", labels.join(", ")));
    fs::create_dir(agent.path(&dir)).unwrap();
    agent.append(&format!("{dir}/app.log"), numbered(0..1));
    agent.start();
    server.wait_for("s", 1);
    assert_eq!(
        server.query("select _l0, _l9, _file from s"),
        json!([{"_l0": value, "_l9": value, "_file": format!("{}/app.log", &dir[3..])}])
    );
}
