//! The few Kafka calls that Lancer makes, on the messages of `kafka-protocol`.
//!
//! A reader asks for the bytes at an offset when it has a turn to deal with them, and its position is in the
//! catalog. A usual consumer has one position for each partition, and threads and read-ahead of its own, so
//! hundreds of readers would each need one. This client has no threads, reads nothing ahead, and joins no group.

mod admin;
mod connection;
mod log;
mod metadata;
mod msk;
mod oauth;
mod records;
mod sasl;
mod settings;
mod transactions;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use connection::Pool;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
pub use log::{Appended, Edge, Fetched};
pub use metadata::Lineage;
pub use records::{Outgoing, Record, RecordBatch, split as split_batches};
pub use settings::{Settings, check_properties};
use tokio::time::Instant;
pub use transactions::{Producer, partition_of};

/// Why Kafka did not do what was asked, named for what the caller should do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Try again. Whether a write took effect is unknown.
    #[error("Kafka is unavailable: {0}")]
    Unavailable(String),
    /// Create it, or wait until every broker knows of it.
    #[error("Kafka has no topic {0}")]
    NoTopic(String),
    /// Find out where the partition now starts and ends.
    #[error("Kafka no longer has the offset that is to be read")]
    OutOfRange,
    /// Send fewer or other records: none of these was stored.
    #[error("Kafka refused the record: {0}")]
    BadRecords(String),
    /// Do without, or tell the operator: the broker is too old for the call, or its rules forbid these settings.
    #[error("Kafka refused: {0}")]
    Unsupported(String),
    /// Tell the operator.
    #[error("Kafka refused: {0}")]
    Refused(String),
}

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// One partition of a topic.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Place {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: i32,
}

/// Connections to one Kafka cluster, made as they are needed. Clones share them.
#[derive(Debug, Clone)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    settings: Settings,
    pool: Pool,
    /// Every broker that is known, in the order to ask them.
    brokers: Mutex<Vec<String>>,
    leaders: Mutex<HashMap<Place, metadata::Leader>>,
    fetched_bytes: AtomicU64,
}

impl Client {
    /// A client that has not connected yet.
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared {
            brokers: settings.brokers.clone().into(),
            settings,
            pool: Pool::default(),
            leaders: Mutex::default(),
            fetched_bytes: AtomicU64::new(0),
        }))
    }

    /// The size of all the records that it has fetched.
    pub fn fetched_bytes(&self) -> u64 {
        self.0.fetched_bytes.load(Relaxed)
    }
}

/// Retries a call for up to `patience` while it fails with `Unavailable` or `NoTopic`, as during a change of leader.
pub async fn retrying<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    call: impl Fn() -> F,
) -> Result<T> {
    let (deadline, mut wait) = (Instant::now() + patience, Duration::from_millis(20));
    loop {
        match call().await {
            Err(Error::Unavailable(_) | Error::NoTopic(_)) if Instant::now() + wait < deadline => {
                tokio::time::sleep(wait).await
            }
            outcome => return outcome,
        }
        wait = Duration::from_millis(500).min(2 * wait);
    }
}

fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn no_leader(Place { topic, partition }: &Place) -> Error {
    Error::Unavailable(format!("partition {partition} of topic {topic} has no leader"))
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

/// Converts a broker's error code for a topic into an error.
fn check(code: i16, topic: &str) -> Result<()> {
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    let message = format!("{error} for topic {topic}");
    Err(match error {
        ResponseError::UnknownTopicOrPartition => Error::NoTopic(topic.to_owned()),
        ResponseError::OffsetOutOfRange => Error::OutOfRange,
        ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge => Error::BadRecords(message),
        ResponseError::InvalidRecord => {
            Error::BadRecords(format!("{message}; if it is compacted, each record needs a key"))
        }
        ResponseError::ConcurrentTransactions => Error::Unavailable(message),
        _ if error.is_retriable() => Error::Unavailable(message),
        _ => Error::Refused(message),
    })
}

/// The one answer of a request that was about one thing.
fn only<T>(answers: impl IntoIterator<Item = T>) -> Result<T> {
    answers.into_iter().next().ok_or_else(|| Error::Unavailable("a broker's answer is empty".into()))
}

/// Locks a mutex and ignores poisoning, since no panic here can leave the data half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
