//! The Kafka sink, read by Kafka's own consumer.

use crate::*;

/// Each record's key and value.
fn subscribe(topics: &[&str]) -> Vec<(String, Value)> {
    let mut java = services::kafka::java().unwrap();
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/Subscriber.java"))
        .arg(variable("KAFKA_BROKERS"));
    let printed = Outcome::of(java.args(topics), b"").ok().stdout;
    let records = printed.lines().filter_map(|line| line.split_once('\t'));
    records.map(|(key, value)| (key.to_owned(), serde_json::from_str(value).unwrap())).collect()
}

#[test]
fn it_keeps_the_contract() {
    let (_turn, topic) = (reserve(Service::Kafka), fresh());
    let sink = json!({"type": "kafka", "brokers": variable("KAFKA_BROKERS"), "topic": topic, "key": "n"});
    let read = || subscribe(&[&topic]).into_iter().map(|(_, value)| value).collect();
    contract::holds(sink, contract::BY_TRANSACTION, &[Service::Kafka], read);
}

#[test]
fn a_transaction_that_is_never_heard_to_end_is_settled_by_a_new_producer() {
    const END_TXN: [u8; 2] = 26_u16.to_be_bytes();
    let (_turn, topic) = (reserve(Service::Kafka), fresh());
    let relay = Relay::to(&variable("KAFKA_BROKERS"), |request| request.get(4..6) == Some(&END_TXN));
    let sink = json!({"type": "kafka", "brokers": relay.address, "topic": topic});
    let read = || subscribe(&[&topic]).into_iter().map(|(_, value)| value).collect();
    contract::survives_lost_answers(&sink, &relay, usize::MAX, read);
}

#[test]
fn a_record_is_the_plain_event_under_its_own_topic_and_key_unless_kafka_cannot_take_it() {
    let (_turn, name) = (reserve(Service::Kafka), fresh());
    let topic = format!("{name}.{{app}}");
    let server = server_with(
        &json!({"type": "kafka", "brokers": variable("KAFKA_BROKERS"), "topic": topic, "key": "user.id"}),
    );
    let events = [
        json!({"app": "web", "user": {"id": HOSTILE}, "tags": [1, "a"]}),
        json!({"app": "web", "pad": "\u{e9}".repeat(524_270)}),
        json!({"app": "a/b"}),
        // Kafka has no room for this topic beside the last.
        json!({"app": "a.2fb"}),
    ];
    server.send("s", lines(&events));
    server.flush();
    assert_eq!(
        subscribe(&[&format!("{name}.web"), &format!("{name}.a_2fb")]),
        [(HOSTILE.to_owned(), events[0].clone()), ("null".to_owned(), events[2].clone())]
    );
    assert_eq!(server.ledger("s", "out"), [2, 2, 0, 0, 0]);
}

#[test]
fn every_type_is_written_as_it_came() {
    let (_turn, topic) = (reserve(Service::Kafka), fresh());
    server_with_every_type(
        &json!({"type": "kafka", "brokers": variable("KAFKA_BROKERS"), "topic": topic, "key": "amount"}),
    );
    let (key, event) = subscribe(&[&topic]).remove(0);
    assert_eq!(key, "12345678901234567.89");
    assert_eq!(
        json!(["day", "raw", "items", "flags"].map(|name| &event[name])),
        json!(["2026-12-01", "aGk=", [{"sku": "a"}], {"exp_1000": 1}])
    );
}
