//! What is lost, leaked or turned down on the way in.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

fn missing(server: &Server) -> u64 {
    server.json(&["audit", "s"])["missing"].as_u64().unwrap()
}

/// The server is down, and the spool is full from the first file on.
fn stuck_agent() -> (Server, Agent) {
    let server = Server::stopped();
    let mut agent = Agent::of(&server);
    agent.configure("spool: 1MiB\ninputs: [{stream: s, files: '*.log'}]");
    agent.append("a.log", numbered(0..100_000));
    agent.start();
    eventually("the spool to fill", || (agent.metric("unread_bytes") > 0).then_some(()));
    (server, agent)
}

#[test]
fn files_that_rotation_deletes_while_the_spool_is_full_are_still_sent() {
    let (mut server, agent) = stuck_agent();
    for generation in 1..=5 {
        agent.rename("a.log", "a.log.1");
        agent.append("a.log", numbered(99_000 + generation * 1000..100_000 + generation * 1000));
        agent.reaches("files", generation + 1);
    }
    agent.says("deleted files are kept open");
    server.start(&[]);
    server.has_numbers_below(105_000);
    assert_eq!(missing(&server), 0);
}

#[test]
fn lines_that_came_after_the_spool_filled_are_missing_after_a_kill_or_a_truncation() {
    let (mut server, mut agent) = stuck_agent();
    for name in ["deleted.log", "truncated.log"] {
        agent.append(name, "");
    }
    agent.reaches("files", 3);
    let lines = numbered(100_000..105_000);
    for name in ["deleted.log", "truncated.log"] {
        agent.append(name, &lines);
    }
    let held = |agent: &Agent| fs::read_to_string(agent.path("lancer-agent-data/spool/s/held.json")).ok();
    let size = format!("\"size\":{}", lines.len());
    eventually("the lines to be seen", || held(&agent).filter(|held| held.matches(&size).count() == 2));
    fs::remove_file(agent.path("deleted.log")).unwrap();
    agent.open("truncated.log").set_len(0).unwrap();
    agent.says("events count as missing");
    agent.says("deleted files are kept open");
    eventually("the loss to be stored", || held(&agent).filter(|held| !held.contains(",0],\"files\"")));
    agent.signal(Signal::KILL);
    agent.start();
    server.start(&[]);
    server.has_numbers_below(100_000);
    patiently("both losses", || (missing(&server).abs_diff(10_000) < 500).then_some(()));
}

#[test]
fn lines_that_are_truncated_unread_are_missing_once_as_an_estimate() {
    let (mut server, mut agent) = stuck_agent();
    agent.open("a.log").set_len(0).unwrap();
    agent.says("events count as missing");
    server.start(&[]);
    agent.reaches("events_spooled", 0);
    let lost = eventually("the ledger", || Some(missing(&server)).filter(|missing| *missing > 0));
    let audit = server.json(&["audit", "s"]);
    assert_eq!(audit["estimated"], lost);
    assert!((lost + audit["accepted"].as_u64().unwrap()).abs_diff(100_000) < 2000, "{audit}");
    assert!(server.run(&["audit", "s"]).stderr.contains("an estimated"));

    agent.signal(Signal::TERM);
    server.run(&["agents", "--forget", "web-1"]).ok();
    agent.start();
    eventually("a report", || (server.json(&["agents"])[0]["lost"]["events"] == lost).then_some(()));
    assert_eq!(missing(&server), lost);
}

#[test]
#[cfg(target_os = "linux")]
fn datagrams_that_the_agents_kernel_drops_are_missing() {
    let (server, address) = (Server::new(), free_address());
    let mut agent = Agent::of(&server);
    agent.configure(&format!("inputs: [{{stream: s, lines: 'udp:{address}'}}]"));
    agent.start();
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    agent.while_frozen(|| (0..5000).for_each(|_| _ = socket.send_to(&[b'x'; 1000], &address).unwrap()));
    let audit = eventually("every datagram to be counted", || {
        let audit: serde_json::Value =
            serde_json::from_str(&server.run(&["audit", "s", "-o", "json"]).stdout).ok()?;
        (audit["accepted"].as_u64()? + audit["missing"].as_u64()? == 5000).then_some(audit)
    });
    assert_ne!(audit["missing"], 0);
}

#[test]
fn a_gap_in_numbered_requests_is_missing_after_a_minute_and_until_it_is_filled() {
    let server = Server::with("stream: s\nbuilt_in_checks: false");
    let post = |numbers: std::ops::Range<u64>| {
        let path = format!("POST /v1/streams/s/events?producer={}&seq={}", "7".repeat(32), numbers.start);
        server.ask(&path, &[], numbered(numbers)).is(200, "");
    };
    [0..3, 7..12].into_iter().for_each(post);
    assert_eq!(missing(&server), 0);
    patiently("the gap to fall due", || (missing(&server) == 4).then_some(()));
    post(3..7);
    assert_eq!(missing(&server), 0);
}

#[test]
fn text_that_set_redacts_is_in_no_copy_of_the_events_bytes() {
    let redact = r"regexp_replace(message, '\S+@\S+', '<email>', 'g')";
    let server = Server::with(&format!(
        "stream: s\nformat: text\ntransform:\n  set:\n    message: |-\n      {redact}\n---\nstream: kept\nformat: text\ntransform: {{set: {{site: \"'a'\"}}}}"
    ));
    ["s", "kept"].iter().for_each(|stream| _ = server.post(stream, &[], b"Jos\xe9 paid, jose@example.com\n"));
    server.flush();
    let row = &server.warehouse("s")[0];
    assert!(row["message"] == "Jos\u{fffd} paid, <email>" && row.get("message_base64").is_none(), "{row}");
    assert!(server.warehouse("kept")[0]["message_base64"].is_string());
}

#[test]
fn a_query_of_a_filtered_sink_gives_its_rows_before_and_after_the_buffer_is_freed() {
    let server = Server::with(
        "stream: s\nbuffer: {retention: 1s}\nbuilt_in_checks: false\nsinks: {warehouse: {type: files, where: \"level <> 'debug'\"}}",
    );
    server.send("s", "{\"level\":\"error\"}\n{\"level\":\"debug\"}\n{\"msg\":\"no level\"}\n");
    let check = || {
        let answer = server.run(&["query", "select level from s", "-o", "json"]).ok();
        assert!(answer.stderr.contains("holds only the rows where level <> 'debug'"), "{answer:?}");
        assert_eq!(answer.json(), json!([{"level": "error"}]));
    };
    check();
    server.flush();
    let is_first = |file: &String| file.ends_with("00000000000000000000.seg");
    eventually("the buffer to be freed", || {
        (!files_under(&server.path("buffer")).iter().any(is_first)).then_some(())
    });
    check();
}

#[test]
fn text_that_starts_as_parquet_does_is_text() {
    let (server, text) = (Server::new(), "PAR1 is down\nPAR2 is up\n");
    server.send("piped", text);
    server.post("posted", &[("Content-Type", "text/plain")], text);
    let mut agent = Agent::of(&server);
    agent.append("a.log", text);
    agent.start();
    server.run(&["send", "named", agent.path("a.log").to_str().unwrap()]).ok();
    ["piped", "posted", "s", "named"].iter().for_each(|stream| server.wait_for(stream, 2));
    fs::write(agent.path("b.csv"), "PAR1,n\nx,1\n").unwrap();
    assert_eq!(
        Folder::with(&[]).check(&["--rule", "count() = 1", agent.path("b.csv").to_str().unwrap()])[0]["verdict"],
        "pass"
    );
}

#[test]
fn a_bulk_request_with_one_stream_held_back_stores_nothing_unless_its_sender_retries_items() {
    let server = Server::with("stream: slow\nrate_limit: {events: 1}");
    server.post("slow", &[], numbered(0..59));
    let body = "{\"create\":{\"_index\":\"s\"}}\n{\"n\":0}\n{\"create\":{\"_index\":\"slow\"}}\n{\"n\":0}\n";
    server.ask("POST /elasticsearch/_bulk", &[("User-Agent", "Fluent-Bit")], body).is(429, "rate limit");
    let answer =
        server.ask("POST /elasticsearch/_bulk", &[("User-Agent", "Elastic-filebeat/8.19.0")], body).json();
    assert_eq!([0, 1].map(|at| answer["items"][at]["create"]["status"].clone()), [201, 429]);
    server.has_numbers_below(1);
}

#[test]
fn otlp_rejects_a_large_record_alone_and_holds_back_a_large_batch_with_429() {
    let server = Server::with("stream: s\nrate_limit: {events: 1}");
    let request = |bodies: Vec<String>| {
        let records: Vec<_> = bodies.iter().map(|body| json!({"body": {"stringValue": body}})).collect();
        server.ask(
            "POST /v1/logs?stream=s",
            &[],
            json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}).to_string(),
        )
    };
    let answer = request([vec!["x".repeat(5 << 20)], vec!["small".into(); 100]].concat()).is(200, "4 MiB");
    assert_eq!(answer.json()["partialSuccess"]["rejectedLogRecords"], 1);
    assert!(request(vec!["small".into(); 100]).is(429, "rate limit").headers.contains_key("retry-after"));
    let audit = server.json(&["audit", "s"]);
    assert_eq!([&audit["accepted"], &audit["missing"]], [100, 1]);
}
