//! Apache Flume's own agent and log4j appender.

use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::clients::guarded;
use crate::harness::*;

fn flume() -> Command {
    let artifacts = [
        "org.apache.flume:flume-ng-node:1.11.0",
        "org.apache.flume.flume-ng-clients:flume-ng-log4jappender:1.11.0",
    ];
    crate::java("flume-1.11.0", &artifacts)
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// An Avro sink's address, the headers of its events, and more of its settings.
type Flow<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a str);

/// Starts an agent that sends 1,000 numbers through each flow.
fn agent(folder: &Folder, flows: &[Flow<'_>]) -> Running {
    let names = Vec::from_iter((0..flows.len()).map(|at| format!("f{at}"))).join(" ");
    let mut settings = format!("a.sources = {names}\na.channels = {names}\na.sinks = {names}\n");
    for (at, (address, headers, more)) in flows.iter().enumerate() {
        let port = address.rsplit_once(':').unwrap().1;
        let keys = Vec::from_iter((0..headers.len()).map(|at| format!("h{at}"))).join(" ");
        let mut source = format!(
            "type = seq\ntotalEvents = 1000\nbatchSize = 50\nchannels = f{at}\ninterceptors = t {keys}\ninterceptors.t.type = timestamp"
        );
        for (at, (key, value)) in headers.iter().enumerate() {
            source += &format!(
                "\ninterceptors.h{at}.type = static\ninterceptors.h{at}.key = {key}\ninterceptors.h{at}.value = {value}"
            );
        }
        let sink = format!("type = avro\nchannel = f{at}\nhostname = 127.0.0.1\nport = {port}\n{more}");
        for (part, lines) in
            [("sources", &*source), ("channels", "type = memory\ncapacity = 1000"), ("sinks", &sink)]
        {
            settings.extend(lines.lines().map(|line| format!("a.{part}.f{at}.{line}\n")));
        }
    }
    folder.write("flume.conf", settings);
    let mut agent = flume();
    agent.args([
        "org.apache.flume.node.Application",
        "--name",
        "a",
        "--conf-file",
        &folder.path("flume.conf"),
    ]);
    Running(agent.stderr(Stdio::null()).spawn().unwrap())
}

#[test]
fn an_agent_sends_with_tls_a_token_and_compression_and_the_appender_without() {
    let (secure, plain, folder) = (free_address(), free_address(), Folder::with(&[]));
    let listeners = format!(
        "listeners: [{{flume: '{secure}'}}, {{flume: '{plain}', stream: open, tls: false, tokens: false}}]"
    );
    let (server, [_, trusted, token]) = guarded(&listeners);
    let store = folder.path("trusted.jks");
    let import = [
        "-importcert",
        "-noprompt",
        "-storetype",
        "JKS",
        "-storepass",
        "only-for-tests",
        "-file",
        &trusted,
        "-keystore",
        &store,
    ];
    Outcome::of(Command::new("keytool").args(import), b"").ok();
    let tls = format!("ssl = true\ntruststore = {store}\ntruststore-password = only-for-tests\n");
    let (to_app, with_token) = (("lancer.stream", "app"), ("lancer.token", &*token));
    let _agent = agent(
        &folder,
        &[
            (&secure, &[to_app, with_token, ("flow", "with tls")], &tls),
            (&plain, &[to_app, with_token, ("flow", "deflate")], "compression-type = deflate"),
            (&plain, &[to_app, ("flow", "no token")], ""),
            (&secure, &[with_token, ("flow", "another stream")], &tls),
        ],
    );
    let mut appender = flume();
    appender.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/java/LogToFlume.java"));
    Outcome::of(appender.arg(plain.rsplit_once(':').unwrap().1), b"").ok();
    assert_eq!(
        server.query(
            r#"select level, right(message, 12) as message, _headers."flume.client.log4j.logger.name" as logger, _peer from open"#
        ),
        json!([{"level": "warn", "message": "out of stock", "logger": "shop.Cart", "_peer": "127.0.0.1"}])
    );

    server.wait_for("app", 2000);
    let sql = "select _headers.flow as flow, count(distinct message) as n from app where _time = cast(_logged as timestamp) group by 1 order by 1";
    assert_eq!(server.query(sql), json!([{"flow": "deflate", "n": 1000}, {"flow": "with tls", "n": 1000}]));
    assert!(!server.query("select * from app").to_string().contains(&token));
    assert_eq!(column(&server.json(&["get"]), "stream"), ["app", "open"]);
}

#[test]
fn an_agent_keeps_what_a_dying_server_has_not_acknowledged() {
    let (address, folder, mut server) = (free_address(), Folder::with(&[]), Server::stopped());
    server.flags = vec!["--flume".into(), address.clone()];
    server.start(&["--failpoint", "gateway.durable@3"]);
    let _agent = agent(&folder, &[(&address, &[], "batch-size = 10")]);
    server.wait();
    server.start(&[]);
    let count =
        || server.query("select count(distinct message) as n, count(*) as rows from flume")[0].clone();
    let counts = eventually("every number", || Some(count()).filter(|counts| counts["n"] == 1000));
    assert!(
        (1001..=1010).contains(&counts["rows"].as_u64().unwrap()),
        "one batch was stored, and not acknowledged: {counts}"
    );
}
