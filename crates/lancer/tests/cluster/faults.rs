//! Every part of a cluster fails in turn, under load.

use std::time::{Duration, Instant};

use lancer_client::{Options, Producer};
use lancer_tasks::Stop;
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::replicas::Pairs;
use crate::services::{self, Service};
use crate::*;

const SPEC: &str = "
stream: s
priority: P0
partitions: 4
sinks: {lake: {type: files, url: LAKE, commit_interval: 2s}}
window: 10s
clock: event
grace: 20m
rules:
  - {name: events, check: count() >= 0, by: [sender]}
  - {name: sum, check: sum(n) >= 0}
  - {name: repeats, check: duplicate_count(n) = 0, where: sender = 0}
  - {name: arrivals, check: count() >= 0, clock: arrival, window: 2s}
";
const SENDERS: u64 = 8;

/// Servers of its own, since it kills them.
struct Services(TempDir);

impl Drop for Services {
    fn drop(&mut self) {
        ["kafka", "postgres"].iter().for_each(|name| services::down(&self.0.path().join(name)).unwrap());
    }
}

/// Events happen an hour ago, and their grace outlasts the test, so that none is late.
fn event(sender: u64, n: u64, ahead_s: i64) -> String {
    json!({"sender": sender, "n": n, "ts": jiff::Timestamp::now().as_millisecond() + (ahead_s - 3600) * 1000})
        .to_string()
}

async fn keep_sending(sender: u64, gateways: String, stop: Stop) -> Vec<String> {
    let (producer, mut sent) = (Producer::start(&gateways, "s", Options::default()).unwrap(), Vec::new());
    while lancer_tasks::pause(&stop, Duration::from_millis(200)).await {
        for _ in 0..25 {
            sent.push(event(sender, sent.len() as u64, 0));
            producer.send(sent.last().unwrap().as_bytes()).await.unwrap();
        }
    }
    producer.flush().await.map(|()| sent).unwrap()
}

/// Waits until what arrives from now on has been delivered and judged, and returns how long that took.
fn recovery(node: &Server, what: &str) -> Duration {
    let (started, now_s) = (Instant::now(), jiff::Timestamp::now().as_second() as u64);
    let counts = || {
        node.get("/metrics")
            .0
            .eq(&200)
            .then(|| ["rules_judged_timestamp_seconds", "sink_delivered_total"].map(|name| node.metric(name)))
    };
    let [_, before] = eventually(what, counts);
    eventually(what, || counts().filter(|[judged_s, delivered]| *judged_s > now_s && *delivered > before));
    eventually(what, || (node.run(&["flush"]).code == 0).then_some(()));
    println!("{what}: {:.1} s", started.elapsed().as_secs_f64());
    started.elapsed()
}

/// The one of some nodes, named by a prefix and their positions, that has the stream first in a column of the status.
fn at_work<'a>(nodes: &'a mut [Server], asked: &Server, column: &str) -> &'a mut Server {
    let name = eventually("a placement", || status_of(asked, "s")[column][0].as_str().map(str::to_owned));
    &mut nodes[name[1..].parse::<usize>().unwrap()]
}

#[test]
fn nothing_is_lost_or_repeated_whatever_fails() {
    let own = Services(TempDir::new().unwrap());
    std::fs::set_permissions(&own.0, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let [kafka, postgres] = ["kafka", "postgres"].map(|name| own.0.path().join(name));
    let cluster = Cluster::on(
        &Service::Kafka3.up(&kafka).unwrap()["KAFKA_BROKERS"],
        &Service::Postgres.up(&postgres).unwrap()["POSTGRES_URL"],
    );
    // The stream is medium, so that its partitions are spread.
    let start =
        |role: &str, n: usize| cluster.node(&format!("{}{n}", &role[..1]), role, &["--tiers", "100,1000000"]);
    let [mut gateways, mut collectors, mut workers] =
        ["gateway", "collector", "quality"].map(|role| vec![start(role, 0), start(role, 1)]);
    let console = cluster.node("x", "console", &["--tiers", "100,1000000"]);
    let spec = SPEC.replace("LAKE", cluster.shared.path().to_str().unwrap());
    console.apply(&spec).ok();

    let (runtime, stop) = (tokio::runtime::Runtime::new().unwrap(), Stop::new());
    let addresses = format!("{},{}", gateways[0].logstream, gateways[1].logstream);
    let senders: Vec<_> = (0..SENDERS)
        .map(|sender| runtime.spawn(keep_sending(sender, addresses.clone(), stop.clone())))
        .collect();
    eventually("two workers", || status_of(&console, "s")["workers"].get(1).cloned());

    for gateway in &mut gateways {
        gateway.signal(Signal::KILL);
        recovery(&console, "a gateway killed");
        gateway.start(&[]);
    }
    for (nodes, column) in [(&mut collectors, "collectors"), (&mut workers, "workers")] {
        let victim = at_work(nodes, &console, column);
        victim.signal(Signal::KILL);
        assert!(recovery(&console, &format!("one of the {column} killed")) < Duration::from_secs(30));
        victim.start(&[]);
        eventually("its share", || status_of(&console, "s")[column].get(1).cloned());

        let victim = at_work(nodes, &console, column).pid();
        kill_process(victim, Signal::STOP).unwrap();
        recovery(&console, &format!("one of the {column} frozen"));
        kill_process(victim, Signal::CONT).unwrap();
        eventually("its share", || status_of(&console, "s")[column].get(1).cloned());
    }
    workers.push(start("quality", 2));
    eventually("three workers", || status_of(&console, "s")["workers"].get(2).cloned());
    recovery(&console, "a worker added");

    let pairs = Pairs::new(&cluster.brokers);
    services::stop(&kafka, "broker-0", Signal::KILL).unwrap();
    recovery(&console, "a broker killed");
    let offers = pairs.offer_more();
    services::stop(&postgres, services::postgres::NAME, Signal::QUIT).unwrap();
    let extra = event(SENDERS, 0, 0);
    assert_eq!(gateways[0].post("s", &[], extra.clone()).0, 200, "gateways need no catalog");
    services::postgres::start(&postgres).unwrap();
    recovery(&console, "PostgreSQL restarted");

    stop.cancel();
    let mut sent: Vec<_> =
        senders.into_iter().flat_map(|sender| runtime.block_on(sender).unwrap()).chain([extra]).collect();
    // This one moves the watermark past all the others.
    sent.push(event(SENDERS, 1, 1300));
    gateways[1].send("s", sent.last().unwrap());
    console.flush();
    let count = sent.len() as u64;
    let audit = console.run(&["audit", "s", "--verify", "--output", "json"]).ok().json();
    assert_eq!(
        (&audit["accepted"], &audit["missing"], &audit["sinks"]["lake"]["verified"]),
        (&json!(count), &json!(0), &json!(count))
    );
    assert_eq!(console.ledger("s", "lake"), [count, 0, 0, 0, 0]);
    assert_eq!(total(&console, "s", "arrivals"), count);
    println!("{count} events, {} repeats dropped", audit["duplicates"]);

    let folder = Folder::with(&[("sent.ndjson", &sent[..sent.len() - 1].join("\n")), ("rules.yaml", &spec)]);
    let held = folder.check(&[
        "--rule",
        "count() > 0",
        "--rule",
        "duplicate_count(sender, n) = 0",
        cluster.shared.path().to_str().unwrap(),
    ]);
    assert_eq!((&held[0]["value"], &held[1]["value"]), (&json!(count), &json!(0)));
    let offline = folder.check(&["rules.yaml", "sent.ndjson", "--window", "10s"]);
    for rule in ["events", "sum", "repeats"] {
        let essence = |results: &[Value]| {
            let own = results.iter().filter(|result| result["rule"] == rule && result["rows"] != 0);
            Vec::from_iter(
                own.map(|result| ["window_start", "group", "value", "rows"].map(|key| result[key].clone())),
            )
        };
        assert!(essence(&offline).len() > 5);
        assert_eq!(essence(&console.results("s", rule)), essence(&offline), "{rule}");
    }
    pairs.refuses_and_loses_nothing(offers, || services::kafka::start(&kafka, 0..1, &[]).unwrap());
}
