//! Runs the recipe that needs Kafka. The other recipes are in the server suite.

use std::time::Duration;

use lancer_kafka::{Client, Place, Settings, retrying};
use serde_json::json;

use crate::*;

const KAFKA: &str = include_str!("../../../../docs/recipes/kafka.md");
const PATIENCE: Duration = Duration::from_secs(60);

/// Creates a topic with a record for each line, and returns its name.
fn topic_with(brokers: &str, lines: &str) -> String {
    let place = Place { topic: format!("orders-{}", fastrand::u64(..)).into(), partition: 0 };
    let records = Vec::from_iter(lines.lines().map(|line| (&b"k"[..], line.as_bytes())));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let client = Client::new(Settings::new(brokers, &Default::default()).unwrap());
        client.create_topic(&place.topic, 1, 1, &[]).await.unwrap();
        retrying(PATIENCE, || client.append(&place, &records)).await.unwrap();
    });
    place.topic.to_string()
}

#[test]
fn a_topic_gets_the_verdicts_and_the_rows_that_the_recipe_shows() {
    let brokers = variable("KAFKA_BROKERS");
    let topic = topic_with(&brokers, blocks(KAFKA, "json")[0]);
    let yaml = blocks(KAFKA, "yaml")[0]
        .replace("kafka-1:9092", &brokers)
        .replace("topic: orders", &format!("topic: {topic}"))
        .replace("window: 10s", "window: 1s");
    let (server, folder) = (Server::new(), Folder::with(&[("orders.yaml", yaml.as_str())]));
    let printed = run_script(&blocks(KAFKA, "sh")[1..].concat(), &server, &folder);
    assert!(printed.contains(blocks(KAFKA, "text")[0]), "{printed}");

    let verdicts = |rule: &str| {
        let mut results = server.results("orders", rule);
        results.retain(|result| result["rows"] != 0);
        Value::from_iter(results.iter().map(|row| json!([row["group"], row["value"], row["verdict"]])))
    };
    assert_eq!(verdicts("has-an-amount"), json!([[{}, 0, "pass"]]));
    assert_eq!(verdicts("unique-orders"), json!([[{}, 1, "fail"]]));
    assert_eq!(verdicts("known-currency"), json!([[{"app": "ios"}, 2, "fail"], [{"app": "web"}, 0, "pass"]]));
}
