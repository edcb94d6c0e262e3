//! What becomes of Flume's events. The real agent is tried among the peers.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::harness::*;

/// Each is under 64 bytes, so its length is one byte.
fn avro(text: &str) -> Vec<u8> {
    [&[2 * text.len() as u8], text.as_bytes()].concat()
}

/// Makes one call of `appendBatch`, with the same headers on each event, and waits for its answer.
fn append(address: &str, headers: &[(&str, &str)], bodies: &[&str]) {
    let pairs = Vec::from_iter(headers.iter().flat_map(|(key, value)| [avro(key), avro(value)]).flatten());
    let event = |body: &&str| [&[2 * headers.len() as u8][..], &pairs, &[0], &avro(body)].concat();
    let events = Vec::from_iter(bodies.iter().flat_map(event));
    let call = [&[0; 35][..], &avro("appendBatch"), &[2 * bodies.len() as u8], &events, &[0]].concat();
    let mut socket = TcpStream::connect(address).unwrap();
    socket
        .write_all(&[[1, 1, call.len() as u32].map(u32::to_be_bytes).as_flattened(), &call].concat())
        .unwrap();
    socket.read_exact(&mut [0; 12]).unwrap();
}

#[test]
fn a_file_s_lines_give_the_rows_that_send_gives() {
    let address = free_address();
    let server =
        Server::configured(&format!("listeners: [{{flume: '{address}', tokens: false, tls: false}}]"));
    server.apply("stream: table\nformat: {csv: {columns: [id, name]}}").ok();
    let taken = "2026-03-01T10:15:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond().to_string();
    append(&address, &[("timestamp", &taken)], &["2026-03-01 10:00:00,000 INFO late", "", "no time"]);
    let times = column(&server.query("select _time from flume order by _seq"), "_time");
    assert_eq!(times, ["2026-03-01T10:00:00Z", "2026-03-01T10:15:00Z"]);

    append(&address, &[("lancer.stream", "table")], &["ID,Name", "1,ann"]);
    assert_eq!(server.query(r#"select id, name from "table""#), json!([{"id": 1, "name": "ann"}]));
}
