//! One Kafka cluster, and the polling of its partitions' end offsets.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use lancer_kafka::{Client, Place, Settings};
use lancer_wire::ProducerId;
use tokio::time::{sleep, timeout};

use super::Log;
use super::log::Shared;
use crate::lock;

const POLL: Duration = Duration::from_millis(250);
/// A broker that is this slow to answer no longer holds up the next poll of the others.
const SLOW: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Link {
    pub(super) client: Client,
    logs: Mutex<Vec<Weak<Shared>>>,
}

impl Link {
    /// Creates a link, and a polling task that runs until the link is dropped.
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        let link = Arc::new(Self { client: Client::new(settings), logs: Mutex::default() });
        let weak = Arc::downgrade(&link);
        tokio::spawn(async move {
            while let Some(link) = weak.upgrade() {
                _ = timeout(SLOW, tokio::spawn(link.poll())).await;
                sleep(POLL).await;
            }
        });
        link
    }

    /// Returns the logs of some of a topic's partitions. A source's logs get producer ids counted up from `source`. Logs
    /// that were moved from a disk have `first_offsets`.
    pub(super) fn logs(
        self: &Arc<Self>,
        topic: &str,
        partitions: std::ops::Range<u32>,
        first_offsets: &[u64],
        source: Option<ProducerId>,
    ) -> Vec<Log> {
        let topic: Arc<str> = topic.into();
        let log = |index: u32| {
            let place = Place { topic: topic.clone(), partition: index as i32 };
            let base = first_offsets.get(index as usize).copied().unwrap_or(0);
            Log::new(self.clone(), place, base, source.map(|first| ProducerId(first.0 + u128::from(index))))
        };
        let logs: Vec<_> = partitions.map(log).collect();
        lock(&self.logs).extend(logs.iter().map(|log| Arc::downgrade(&log.0)));
        logs
    }

    /// Finds the ends of all the logs that have a reader.
    async fn poll(self: Arc<Self>) {
        let mut watched = HashMap::<_, Vec<_>>::new();
        lock(&self.logs).retain(|log| {
            let Some(log) = log.upgrade().map(Log) else { return false };
            if log.has_reader() {
                watched.entry(log.0.place.clone()).or_default().push((log.end().offset, log));
            }
            true
        });
        let places: Vec<_> = watched.keys().cloned().collect();
        self.client
            .ends(&places, |place, end| {
                watched[place].iter().for_each(|(known, log)| log.hear_end(*known, log.0.base + end))
            })
            .await;
    }
}
