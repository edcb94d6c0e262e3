//! `lancer send`, and the LogStream listener under it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use bytes::{BufMut, BytesMut};
use lancer_wire::{Batch, BatchBuilder, Codec, Envelope, Frame, Origin, ProducerId};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn send_rides_out_a_restart() {
    let mut server = Server::with("stream: s");
    let mut send = server
        .client(&["send", "s"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = send.stdin.take().unwrap();
    input.write_all(numbered(0..1000).as_bytes()).unwrap();
    eventually("the first events", || (server.json(&["audit", "s"])["accepted"] == 1000).then_some(()));

    server.signal(Signal::KILL);
    input.write_all(numbered(1000..2000).as_bytes()).unwrap();
    drop(input);
    assert!(
        BufReader::new(send.stderr.as_mut().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap()
            .starts_with("waiting:")
    );
    server.start(&[]);
    let output = send.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"sent 2000 events to s\n"[..]));
    server.flush();
    assert!(numbers(&server.warehouse("s"), "n").into_iter().eq(0..2000));
}

#[test]
fn send_gives_up_on_a_server_that_never_answers() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    Outcome::of(lancer().args(["--server", &address, "send", "s", "--retry-for", "1s"]), b"{}")
        .fails_with("the server has not answered");
}

#[test]
fn send_waits_out_back_pressure() {
    let server = Server::with(
        "stream: s\nbuffer: {quota: 1MiB}\nsinks: {warehouse: {type: files, commit_interval: 1h}}",
    );
    server.send("s", numbered(0..100_000));
    server.flush();
    assert_eq!(server.ledger("s", "warehouse"), [100_000, 0, 0, 0, 0]);
    assert_eq!(server.json(&["query", "select count(distinct n) as n from s"]), json!([{"n": 100_000}]));
}

#[test]
fn send_tells_formats_apart_and_warns_of_a_mismatch() {
    let server = Server::new();
    let file = server.path("app.log.zst");
    std::fs::write(&file, zstd::encode_all(&b"\xef\xbb\xbf[INFO] up\r\n[WARN] slow\r\n"[..], 1).unwrap())
        .unwrap();
    server.run(&["send", "app", file.to_str().unwrap()]).ok();
    assert_eq!(
        server.json(&["query", "select message from app"]),
        json!([{"message": "[INFO] up"}, {"message": "[WARN] slow"}])
    );
    assert!(!server.send("app", "{\"a\":1}").stderr.contains("but stream app is"));
    server.apply("stream: app\nformat: text").ok();
    assert!(server.send("app", "{\"a\":1}").stderr.contains("is json, but stream app is text"));

    server
        .run(&["send", "other", file.to_str().unwrap(), "missing.json"])
        .fails_with("cannot read missing.json");
    server.run(&["send", "no spaces"]).fails_with("not a valid name");
    assert_eq!(server.json(&["get"]).as_array().unwrap().len(), 1);
}

#[test]
fn an_unknown_stream_is_refused_where_streams_are_not_created() {
    let mut server = Server::stopped();
    server.start(&["--create-streams", "false"]);
    Outcome::of(&mut server.client(&["send", "s"]), b"{}").fails_with("there is no stream s");
    assert_eq!(server.post("s", &[], "{}").0, 404);
}

/// Sends frames, and returns all that the server says until it closes the connection.
pub fn converse(server: &Server, bytes: &[u8]) -> Vec<Frame> {
    let mut socket = TcpStream::connect(&server.logstream).unwrap();
    socket.write_all(bytes).unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let mut replies = Vec::new();
    socket.read_to_end(&mut replies).unwrap();
    let mut replies = BytesMut::from(&replies[..]);
    std::iter::from_fn(|| Frame::decode(&mut replies).unwrap()).collect()
}

pub fn session(batches: impl IntoIterator<Item = Batch>) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put(Frame::Hello { version: 1, token: String::new() }.encode());
    batches.into_iter().for_each(|batch| bytes.put(Frame::Batch(batch).encode()));
    bytes
}

fn batch(sequences: std::ops::Range<u64>, lowest_unacked: u64) -> Batch {
    let mut builder = BatchBuilder::default();
    numbered(sequences.clone()).lines().for_each(|event| builder.push(event.as_bytes()).unwrap());
    let envelope = Envelope::new("s", ProducerId(9), Origin::Client, Codec::Zstd).unwrap();
    builder.seal(&envelope, sequences.start, lowest_unacked).unwrap()
}

#[test]
fn overlapping_retries_are_dropped_and_gaps_are_missing() {
    let server = Server::new();
    let replies = converse(&server, &session([batch(4..6, 0), batch(0..10, 0), batch(15..20, 15)]));
    assert_eq!(replies, [Frame::Welcome { version: 1 }, Frame::Ack(1), Frame::Ack(2), Frame::Ack(3)]);
    server.flush();
    let rows = server.warehouse("s");
    assert!(
        numbers(&rows, "n").into_iter().eq((0..10).chain(15..20))
            && rows.iter().all(|row| row["n"] == row["_seq"])
    );

    let audit = server.run(&["audit", "s", "--output", "json"]);
    assert!(audit.code == 1 && audit.stderr.contains("5 events were dropped or lost on their way"));
    let audit = audit.json();
    assert_eq!([&audit["accepted"], &audit["duplicates"], &audit["missing"]], [15, 2, 5]);
}

#[test]
fn a_batch_that_cannot_be_unpacked_is_a_dead_letter() {
    let server = Server::new();
    let mut bytes = batch(0..100, 0).bytes().to_vec();
    bytes.truncate(bytes.len() - 20);
    let crc = crc32fast::hash(&[&bytes[..4], &bytes[8..]].concat());
    bytes[4..8].copy_from_slice(&crc.to_le_bytes());
    converse(&server, &session([Batch::parse(bytes.into()).unwrap(), batch(100..101, 100)]));
    server.flush();
    assert_eq!(server.ledger("s", "warehouse"), [1, 100, 0, 0, 0]);
}

#[test]
fn nonsense_is_refused_with_its_cause_and_stores_nothing() {
    let server = Server::new();
    let mut damaged = session([batch(0..10, 0)]);
    *damaged.last_mut().unwrap() ^= 1;
    let oversize = [session([]), vec![255, 255, 255, 255, 3]].concat();
    for (bytes, retry, cause) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], false, "LogStream"),
        (&damaged, true, "checksum"),
        (&oversize, false, "limit"),
    ] {
        let Some(Frame::Refused(refusal)) = converse(&server, bytes).pop() else { panic!("not refused") };
        assert!(refusal.retry == retry && refusal.reason.contains(cause), "{refusal:?}");
    }
    assert_eq!(server.json(&["get"]), json!([]));
}
