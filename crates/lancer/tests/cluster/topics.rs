//! Sources whose logs are replaced, and records that name their schemas in a registry.

use lancer_kafka::{Client, Outgoing, Place, Producer, Settings, retrying};
use rustix::process::Signal;
use serde_json::json;

use crate::*;

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

struct Topic {
    brokers: String,
    place: Place,
}

impl Topic {
    fn new(brokers: &str) -> Self {
        let place = Place { topic: format!("theirs-{}", fastrand::u64(..)).into(), partition: 0 };
        let topic = Self { brokers: variable(brokers), place };
        topic.make();
        topic
    }

    fn with<T>(&self, work: impl AsyncFnOnce(Client) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(work(Client::new(Settings::new(&self.brokers, &Default::default()).unwrap())))
    }

    /// Makes it, once any earlier one has gone.
    fn make(&self) {
        let name = &self.place.topic;
        self.with(async |client| client.delete_topic(name).await.unwrap());
        eventually("it to go", || self.with(async |client| client.partitions(name).await.err()));
        eventually("it to come", || {
            self.with(async |client| {
                client
                    .create_topic(name, 1, 1, &[])
                    .await
                    .and(client.edge(&self.place, lancer_kafka::Edge::End).await)
                    .ok()
            })
        });
    }

    fn send(&self, values: impl IntoIterator<Item = Vec<u8>>) {
        let values = Vec::from_iter(values);
        let records = Vec::from_iter(values.iter().map(|value| (&b"k"[..], &value[..])));
        self.with(async |client| retrying(PATIENCE, || client.append(&self.place, &records)).await.unwrap());
    }

    fn commit(&self, records: &[Outgoing<'_>]) {
        self.with(async |client| {
            let (mut producer, _) =
                Producer::start(client, self.place.topic.to_string(), PATIENCE).await.unwrap();
            producer.send(&self.place, records).await.unwrap();
            producer.commit(1).await.unwrap();
        });
    }

    fn send_numbers(&self, numbers: std::ops::Range<u64>) {
        self.send(numbers.map(|n| format!("{{\"n\":{n}}}").into()));
    }

    fn spec(&self, more: &str) -> String {
        let source = format!(
            "{{kafka: {{brokers: '{}', topic: {}, start: earliest}}}}",
            self.brokers, self.place.topic
        );
        format!("stream: s\nsource: {source}\nsinks: {{warehouse: {{type: files}}}}\n{more}")
    }
}

#[test]
fn a_topic_that_is_made_again_and_outgrows_what_was_read_is_not_skipped_into() {
    for brokers in ["KAFKA_BROKERS", "OLD_KAFKA_BROKERS"] {
        let topic = Topic::new(brokers);
        topic.send_numbers(0..10);
        let mut server = Server::with(&topic.spec(""));
        server.flush();
        server.signal(Signal::TERM);
        topic.make();
        topic.send_numbers(100..130);
        server.start(&[]);
        eventually("the warning", || {
            server.status_warnings().contains("has been deleted and recreated").then_some(())
        });
        server.run(&["audit", "s"]).fails_with("has been deleted and recreated");
        assert_eq!(numbers(&server.warehouse("s"), "n"), Vec::from_iter(0..10));
    }
}

/// The broker loses the end of its log, as a replica that is elected uncleanly has.
#[test]
fn a_partition_that_is_cut_short_and_grows_again_is_not_skipped_into() {
    let dir = TempDir::new().unwrap();
    let _down = services::Down(dir.path());
    let brokers = services::Service::Kafka.up(dir.path()).unwrap()["KAFKA_BROKERS"].clone();
    let topic = Topic { brokers, place: Place { topic: "cut".into(), partition: 0 } };
    topic.make();
    topic.send_numbers(0..10);
    let log = dir.path().join("data-0/cut-0/00000000000000000000.log");
    let kept = log.metadata().unwrap().len();
    topic.send_numbers(10..20);
    let mut server = Server::with(&topic.spec(""));
    server.flush();
    server.signal(Signal::TERM);

    services::stop(dir.path(), "broker-0", Signal::KILL).unwrap();
    std::fs::File::options().write(true).open(log).unwrap().set_len(kept).unwrap();
    services::kafka::start(dir.path(), 0..1, &[]).unwrap();
    topic.send_numbers(100..130);
    server.start(&[]);
    let cause = "has lost the records of partition 0 from offset 10, which had been read up to 20";
    eventually("the warning", || server.status_warnings().contains(cause).then_some(()));
    assert_eq!(numbers(&server.warehouse("s"), "n"), Vec::from_iter(0..20));
}

#[test]
fn json_after_a_schemas_id_is_json() {
    let topic = Topic::new("KAFKA_BROKERS");
    topic.send([
        b"\0\0\0\0\x07{\"n\":0}".to_vec(),
        [&[1; 17][..], b"{\"n\":1}"].concat(),
        b"{\"n\":2}".to_vec(),
    ]);
    Server::with(&topic.spec("")).has_numbers_below(3);
}

#[test]
fn avro_is_read_by_a_real_registry_with_references_and_with_ids_in_headers() {
    let (topic, registry) = (Topic::new("KAFKA_BROKERS"), variable("REGISTRY_URL"));
    let register = |name: &str, fields: Value, references: &[&str]| {
        let subject = |name: &str| format!("{}-{name}", topic.place.topic);
        let references = Vec::from_iter(
            references.iter().map(|name| json!({"name": name, "subject": subject(name), "version": 1})),
        );
        let body = json!({"schema": json!({"type": "record", "name": name, "fields": fields}).to_string(), "references": references});
        let kind = [("Content-Type", "application/vnd.schemaregistry.v1+json")];
        let answer = exchange(
            "POST",
            &format!("{registry}/subjects/{}/versions", subject(name)),
            &kind,
            body.to_string().into(),
        );
        [&[0][..], &(answer.unwrap().is(200, "").json()["id"].as_u64().unwrap() as u32).to_be_bytes()]
            .concat()
    };
    register("Device", json!([{"name": "os", "type": "string"}]), &[]);
    let id = register(
        "Play",
        json!([{"name": "n", "type": "long"}, {"name": "device", "type": "Device"}]),
        &["Device"],
    );
    topic.send([[&id[..], b"\0\x04tv"].concat()]);
    topic.commit(&[Outgoing { key: None, value: b"\x02\x04pc", headers: &[("__value_schema_id", &id)] }]);
    let server = Server::with(&topic.spec(&format!("format: {{avro: {{registry: '{registry}'}}}}")));
    server.has_numbers_below(2);
    assert_eq!(server.query("select device.os as os from s order by n"), json!([{"os": "tv"}, {"os": "pc"}]));
}

#[test]
fn a_cluster_that_has_lost_its_catalog_is_refused_and_recovered() {
    let (mut cluster, roles) =
        (Cluster::on(&variable("OLD_KAFKA_BROKERS"), &variable("POSTGRES_URL")), "gateway,collector,quality");
    let mut node = cluster.node("a", roles, &[]);
    node.send("s", numbered(0..10));
    node.flush();
    node.run(&["pause", "s"]).ok();
    node.send("s", numbered(10..20));
    node.signal(Signal::KILL);

    let empty = Cluster::new().catalog;
    node.flags.iter_mut().filter(|flag| **flag == cluster.catalog).for_each(|flag| flag.clone_from(&empty));
    Outcome::of(&mut node.serve(), b"").fails_with("lancer serve --recover");
    cluster.catalog = empty;
    let node = cluster.node("a", roles, &["--recover"]);
    node.apply("stream: s").ok();
    eventually("a collector", || (node.run(&["flush"]).code == 0).then_some(()));
    assert_eq!(numbers(&parquet_rows(cluster.shared.path()), "n"), Vec::from_iter(0..20));
    node.run(&["audit", "s", "--verify"]).ok();
}

#[test]
fn a_records_key_and_headers_become_columns_that_rules_and_masks_see() {
    let topic = Topic::new("KAFKA_BROKERS");
    let headers: &[(&str, &[u8])] =
        &[("trace", b"a b"), ("try", b"1"), ("try", b"2"), ("raw", &[0, 0, 1]), ("auth", b"s3cr3t")];
    let records = [
        Outgoing { key: Some("user \"7\" é".as_bytes()), value: br#"{"n":0}"#, headers },
        Outgoing { key: Some(&[0, 0, 0, 7]), value: br#"{"n":1}"#, headers: &[] },
        Outgoing { key: Some(b"-"), value: br#"{"n":2}"#, headers: &[] },
        Outgoing { key: None, value: br#"{"n":3}"#, headers: &[] },
    ];
    topic.commit(&records);
    let more = "transform: {drop: [_headers.auth]}\nwindow: 1s\nrules: [{name: keys, check: missing_count(_key) >= 0}]";
    let server = Server::with(
        &topic.spec(more).replace("start: earliest", "start: earliest, columns: [key, headers]"),
    );
    server.wait_for("s", 4);
    let rows = server.query("select _key, _key_base64, _headers.trace, _headers.try, _headers.raw_base64 as raw, _extra from s order by n");
    assert_eq!(column(&rows, "_key"), [json!("user \"7\" é"), json!(null), json!("-"), json!(null)]);
    assert_eq!(rows[1]["_key_base64"], "AAAABw==");
    let first = Vec::from_iter(rows[0].as_object().unwrap().values().skip(2).cloned());
    assert_eq!(first, ["a b", "2", "AAAB", r#"{"_headers":{"try":"1"}}"#]);
    assert!(!server.query("select * from s").to_string().contains("s3cr3t"));
    assert_eq!(total(&server, "s", "keys"), 2);
}
