//! The client against a real broker.

use std::collections::BTreeMap;

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};

use super::*;

const PATIENCE: Duration = Duration::from_secs(30);

/// A client with a quota of its own, and the one partition of a new topic.
async fn with_quotas(bytes_a_second: &[(&str, f64)]) -> (Client, Place) {
    let brokers = std::env::var("KAFKA_BROKERS").expect("`cargo xtask services up` prints KAFKA_BROKERS");
    let id = format!("quota-{}", getrandom::u64().unwrap());
    let properties = BTreeMap::from([("client.id".to_owned(), id.clone())]);
    let client = Client::new(Settings::new(&brokers, &properties).unwrap());

    let entity = EntityData::default().with_entity_type(text("client-id")).with_entity_name(Some(text(&id)));
    let quotas =
        bytes_a_second.iter().map(|(key, rate)| OpData::default().with_key(text(key)).with_value(*rate));
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(quotas.collect());
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    assert_eq!(client.ask_any(0, &request).await.unwrap().1.entries[0].error_code, 0);

    // A broker hears of changes in order, so one that leads the partition has the quotas.
    assert!(client.create_topic(&id, 1, 1, &[]).await.unwrap());
    let place = Place { topic: id.into(), partition: 0 };
    retrying(PATIENCE, || client.edge(&place, Edge::End)).await.unwrap();
    (client, place)
}

#[tokio::test]
#[ignore = "needs `cargo xtask services up`"]
async fn a_short_throttle_is_waited_out_and_nothing_is_sent_during_a_long_one() {
    let (client, place) =
        with_quotas(&[("producer_byte_rate", 1000.0), ("consumer_byte_rate", 100_000.0)]).await;
    let value = vec![b'x'; 525_000];
    let records = [(&b"key"[..], &value[..])];
    // This append succeeds, and uses up several minutes of quota.
    client.append(&place, &records).await.unwrap();
    let refusal = client.append(&place, &records).await.unwrap_err().to_string();
    assert!(refusal.contains("over its quota"), "{refusal}");
    assert_eq!(client.edge(&place, Edge::End).await, Ok(1));

    // A rate is taken over ten seconds or more, so the second fetch is half a second early.
    let started = Instant::now();
    for _ in 0..2 {
        assert_eq!(client.fetch(&place, 0, 1 << 20).await.unwrap().batches.len(), 1);
    }
    assert!(started.elapsed() >= Duration::from_millis(400), "it was not throttled");
}
