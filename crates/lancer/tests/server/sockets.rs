//! Syslog and raw lines, over TCP and UDP.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::*;

fn listening(listener: &str) -> (Server, String) {
    let address = free_address();
    (Server::configured(&format!("listeners: [{{{}}}]", listener.replace("ADDRESS", &address))), address)
}

fn send_udp(address: &str, datagram: impl AsRef<[u8]>) {
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(datagram.as_ref(), address).unwrap();
}

#[test]
fn syslog_from_the_field_is_never_dropped() {
    let (server, address) = listening("syslog: ADDRESS");
    let mut socket = TcpStream::connect(&address).unwrap();
    socket.write_all(b"<38>Operator signed in at the console\n<166>Mar  3 2026 09:15:02 fw-2 %ASA-6-302013: Built connection\0").unwrap();
    socket.write_all(b"29 <10>1 - h a 7 - [x k=\"\"] b\nc\n<13>caf\xe9\nno header at all").unwrap();
    drop(socket);
    server.wait_for("syslog", 5);
    send_udp(&address, "<13>Dec 25 08:00:00 h a: over\nUDP\n");
    server.wait_for("syslog", 6);

    let sql = "select concat_ws('|', hostname, app_name, proc_id, msg_id, facility, severity, structured_data, message) as event from syslog where _peer = '127.0.0.1' order by _seq";
    let expected = [
        "127.0.0.1|auth|info|Operator signed in at the console",
        "fw-2|%ASA-6-302013|local4|info|Built connection",
        "h|a|7|user|crit|{\"x\":{\"k\":\"\"}}|b\nc",
        "127.0.0.1|user|notice|caf\u{fffd}",
        "127.0.0.1|no header at all",
        "h|a|user|notice|over\nUDP",
    ];
    assert_eq!(server.query(sql), Value::from_iter(expected.map(|event| json!({"event": event}))));
    assert_eq!(
        server.query("select timestamp, _time from syslog where hostname = 'fw-2'"),
        json!([{"timestamp": "2026-03-03T09:15:02Z", "_time": "2026-03-03T09:15:02Z"}])
    );
    server.flush();
    assert_eq!(server.ledger("syslog", "warehouse"), [6, 0, 0, 0, 0]);
}

#[test]
fn syslog_is_read_as_syslog_in_a_stream_that_names_no_format_and_in_its_zone() {
    let (server, address) = listening("syslog: ADDRESS, stream: network");
    server.apply("stream: network\ntime: {zone: Asia/Shanghai}").ok();
    send_udp(&address, "<13>Mar  3 2026 09:15:02 fw a: b");
    server.wait_for("network", 1);
    assert_eq!(
        server.query("select hostname, _time from network"),
        json!([{"hostname": "fw", "_time": "2026-03-03T01:15:02Z"}])
    );
}

#[test]
fn lines_are_read_by_their_streams_format_and_dead_letters_keep_their_bytes() {
    let (server, address) = listening("lines: ADDRESS, stream: app");
    server.apply("stream: app\nformat: json").ok();
    send_udp(&address, "{\"n\":1,\"_peer\":\"forged\"}\n{}\r\nbroken");
    server.wait_for("app", 3);
    server.apply("stream: app\nformat: logfmt").ok();
    TcpStream::connect(&address).unwrap().write_all(b"n=2 by=tcp\n").unwrap();
    server.wait_for("app", 4);
    server.flush();
    assert_eq!(
        server.query("select count(*) as events, sum(n) as n from app where _peer = '127.0.0.1'"),
        json!([{"events": 3, "n": 3}])
    );
    assert_eq!(server.json(&["dead-letters", "list", "app"])[0]["event"], "broken");
}

#[test]
fn many_senders_lose_nothing_to_back_pressure_or_to_a_stop() {
    let address = free_address();
    let config = format!("listeners: [{{lines: {address}, stream: s}}]");
    let mut server = Server::configured(&config);
    server.apply("stream: s\nbuffer: {quota: 1MiB}").ok();
    std::thread::scope(|scope| {
        for sender in 0..8 {
            let address = &address;
            scope.spawn(move || {
                TcpStream::connect(address)
                    .unwrap()
                    .write_all(numbered(sender * 20_000..(sender + 1) * 20_000).as_bytes())
                    .unwrap()
            });
        }
    });
    server.wait_for("s", 160_000);
    server.apply("stream: s\nrate_limit: {events: 1}").ok();
    server.post("s", &[], numbered(160_100..160_160));
    let mut open = TcpStream::connect(&address).unwrap();
    eventually("the connection", || (server.metric("connections") == 2).then_some(()));
    open.write_all(numbered(160_000..160_100).trim_end().as_bytes()).unwrap();
    assert!(server.signal(Signal::TERM).success());
    server.start_with(&config);
    server.flush();
    assert!(numbers(&server.warehouse("s"), "n").into_iter().eq(0..160_160));
}

#[test]
#[cfg(target_os = "linux")]
fn datagrams_that_the_kernel_drops_are_missing_in_the_ledger() {
    let (server, address) = listening("syslog: ADDRESS, transport: udp");
    send_udp(&address, "<13>first");
    server.wait_for("syslog", 1);
    freeze(server.pid());
    (0..2000).for_each(|_| send_udp(&address, [b'x'; 30_000]));
    kill_process(server.pid(), Signal::CONT).unwrap();
    let audit = eventually("every datagram to be counted", || {
        Some(server.json(&["audit", "syslog"]))
            .filter(|audit| audit["accepted"].as_u64().unwrap() + audit["missing"].as_u64().unwrap() == 2001)
    });
    assert!(audit["missing"] != 0 && audit["missing"] == server.metric("datagrams_dropped_total"), "{audit}");
}

#[test]
fn a_web_page_cannot_write_to_a_bare_socket() {
    let (server, address) = listening("syslog: ADDRESS");
    let mut socket = TcpStream::connect(&address).unwrap();
    socket.write_all(b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n<13>forged\n").unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    assert_eq!((server.metric("connections_turned_away_total"), server.json(&["get"])), (1, json!([])));
}
