//! Our own topics. A record's value is a batch, or empty for a tick. Its key is the format's version,
//! the revision of the spec in four little-endian bytes, and since version 2 the sender's time in eight.
//!
//! A record's arrival time is the broker's time. If the sender's time is far from it, one clock is wrong, and the time
//! nearer to the previous record's is used. A record copied from a disk has version 3, and holds its original arrival time
//! in place of the sender's time.
//!
//! Appends are grouped as they are on disk: one call for all that has queued during the last. A retry
//! may store a group twice, which readers drop like any other repeat.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, Bytes};
use lancer_catalog::Position;
use lancer_kafka::{Appended, retrying};
use lancer_model::clock::{self, SLACK_MS, arrival_after, now_ms};
use lancer_wire::{Batch, Header};
use tokio::sync::oneshot;

use super::{Log, PATIENCE};
use crate::record::{Body, Found};
use crate::{Error, Result, lock};

const VERSION: u8 = 2;
const COPY_VERSION: u8 = 3;
/// Kafka hands out a group whole, so this is also about the least that a reader fetches.
const GROUP_BYTES: usize = 1 << 20;

/// The maximum overhead of a record beyond its value, and of a group beyond its records.
const RECORD_BYTES: usize = 32;
const GROUP_HEADER_BYTES: usize = 96;

#[derive(Debug, Default)]
pub(super) struct Queue {
    waiting: VecDeque<Append>,
    is_writing: bool,
}

#[derive(Debug)]
struct Append {
    revision: u32,
    value: Bytes,
    done: oneshot::Sender<Result<()>>,
}

impl Log {
    /// Asks for the most bytes that the topic takes in one append, if this client may read that setting.
    pub(super) async fn ask_limit(&self) -> Result<usize> {
        match retrying(PATIENCE, || self.client().settings_of(&self.0.place.topic)).await {
            Err(lancer_kafka::Error::Refused(_) | lancer_kafka::Error::Unsupported(_)) => Ok(usize::MAX),
            settings => Ok(settings?
                .get("max.message.bytes")
                .and_then(|bytes| bytes.parse().ok())
                .unwrap_or(usize::MAX)),
        }
    }

    pub(super) fn set_limit(&self, bytes: usize) {
        self.0.limit.store(bytes, Relaxed);
    }

    fn room(&self) -> usize {
        self.0.limit.load(Relaxed).saturating_sub(GROUP_HEADER_BYTES + RECORD_BYTES)
    }

    /// Splits a batch into pieces that fit the topic's limit.
    pub(crate) async fn fit(&self, batch: Batch) -> Result<Vec<Batch>> {
        if batch.bytes().len() <= self.room() {
            return Ok(vec![batch]);
        }
        let room = self.room();
        if let Some(pieces) = lancer_tasks::blocking(move || batch.split(room)).await {
            return Ok(pieces);
        }
        // Read the limit again, so that raising it lets the event through on a retry.
        let limit = self.0.limit.swap(self.ask_limit().await?, Relaxed);
        Err(Error::TooLarge(format!(
            "an event is over the {limit} bytes that Kafka takes in a message; raise max.message.bytes of topic {}",
            self.0.place.topic
        )))
    }
    /// Queues a batch, or a tick, now. The answer comes once every in-sync replica has it.
    pub(crate) fn append(&self, batch: Option<Batch>, revision: u32) -> oneshot::Receiver<Result<()>> {
        let (done, outcome) = oneshot::channel();
        let value = batch.map(|batch| batch.bytes().clone()).unwrap_or_default();
        self.note_record(value.len());
        let mut queue = lock(&self.0.queue);
        queue.waiting.push_back(Append { revision, value, done });
        if !std::mem::replace(&mut queue.is_writing, true) {
            tokio::spawn(self.clone().write_queue());
        }
        outcome
    }

    async fn write_queue(self) {
        while let Some(mut group) = self.next_group() {
            let outcome = self.write(&group).await;
            match &outcome {
                Ok(appended) if (appended.time_ms - now_ms()).abs() <= SLACK_MS => {
                    self.set_clock(appended.end, appended.time_ms)
                }
                Ok(appended) => {
                    clock::report(format!(
                        "a Kafka broker's clock was {} of this node's",
                        clock::distance(appended.time_ms - now_ms())
                    ));
                    self.set_clock(
                        appended.end,
                        arrival(self.end().clock_ms, appended.time_ms, Some(now_ms())),
                    );
                }
                // The appends queued behind have waited as long, and hold memory that other streams need.
                Err(_) => group.extend(lock(&self.0.queue).waiting.drain(..)),
            }
            group
                .into_iter()
                .for_each(|append| _ = append.done.send(outcome.clone().map(drop).map_err(Error::from)));
        }
    }

    async fn write(&self, group: &[Append]) -> lancer_kafka::Result<Appended> {
        let known = self.require_whole().map(|()| self.end().offset)?;
        let append = || async {
            let keys: Vec<_> =
                group.iter().map(|append| key_of(VERSION, append.revision, now_ms())).collect();
            let records: Vec<_> =
                keys.iter().zip(group).map(|(key, append)| (&key[..], &append.value[..])).collect();
            self.client().append(&self.0.place, &records).await
        };
        let appended = retrying(PATIENCE, append).await?;
        let appended = Appended { end: self.0.base + appended.end, ..appended };
        // Readers have passed these offsets, and would never see the records.
        if appended.end < known + group.len() as u64 {
            self.rewind();
        }
        self.require_whole().map(|()| appended)
    }

    /// Appends a disk log's next records, each of which must get the offset that it had.
    pub(super) async fn copy(&self, found: Vec<Found>) -> Result<()> {
        let (topic, mut records) = (&self.0.place.topic, Vec::new());
        for record in found {
            let (after, revision, value) =
                match record {
                    Found::Record { after, body: Body::Tick } => (after, 0, Bytes::new()),
                    Found::Record { after, body: Body::Batch { batch, revision } } => {
                        (after, revision, batch.bytes().clone())
                    }
                    _ => return Err(Error::Source(
                        "its buffer has damaged records; run the server until its retention has deleted them"
                            .into(),
                    )),
                };
            if value.len() > self.room() {
                let cause = format!(
                    "its buffer has a batch of {} bytes, which is more than Kafka takes in a message",
                    value.len()
                );
                return Err(Error::TooLarge(
                    cause + "; run the server until its retention has deleted that batch",
                ));
            }
            records.push((after.offset, key_of(COPY_VERSION, revision, after.clock_ms), value));
        }
        let mut rest = &records[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |(.., value): &&(_, _, Bytes)| {
                bytes += RECORD_BYTES + value.len();
                bytes <= GROUP_BYTES.min(self.room())
            };
            let group;
            (group, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            let pairs = Vec::from_iter(group.iter().map(|(_, key, value)| (&key[..], &value[..])));
            let appended = retrying(PATIENCE, || self.client().append(&self.0.place, &pairs)).await?;
            if self.0.base + appended.end != group[group.len() - 1].0 {
                return Err(Error::Source(format!(
                    "a retry has stored records twice in topic {topic}; try again"
                )));
            }
        }
        Ok(())
    }

    fn next_group(&self) -> Option<Vec<Append>> {
        let (mut queue, mut group, mut bytes) = (lock(&self.0.queue), Vec::new(), 0);
        while let Some(append) = queue
            .waiting
            .pop_front_if(|next| bytes == 0 || bytes + next.value.len() <= GROUP_BYTES.min(self.room()))
        {
            bytes += RECORD_BYTES + append.value.len();
            group.push(append);
        }
        queue.is_writing = !group.is_empty();
        queue.is_writing.then_some(group)
    }

    /// The next records after a position, and before `end`.
    pub(crate) async fn read_own(&self, mut at: Position, end: u64) -> lancer_kafka::Result<Vec<Found>> {
        let (mut found, mut is_ours) = (Vec::new(), true);
        for batch in self.fetch(at.offset).await?.batches {
            let read = batch.read(|record| {
                let offset = self.0.base + record.offset;
                if !(at.offset..end).contains(&offset) {
                    return;
                }
                let Some((body, sent_ms)) = body_of(record.key, record.value.unwrap_or_default()) else {
                    return is_ours = false;
                };
                let events = body.header().map_or(0, |header| header.events);
                at = Position {
                    offset: offset + 1,
                    events: at.events + u64::from(events),
                    clock_ms: match (record.key, sent_ms) {
                        (Some([COPY_VERSION, ..]), Some(arrived_ms)) => arrived_ms,
                        _ => arrival(at.clock_ms, record.time_ms, sent_ms),
                    },
                };
                self.note_record(record.value.map_or(0, <[u8]>::len));
                found.push(Found::Record { after: at, body });
            });
            if read.is_none() || !is_ours {
                let topic = &self.0.place.topic;
                return Err(lancer_kafka::Error::Refused(format!(
                    "topic {topic} has a record from a newer Lancer: upgrade this one"
                )));
            }
        }
        if !found.is_empty() {
            self.set_clock(at.offset, at.clock_ms);
        }
        Ok(found)
    }
}

fn arrival(last_ms: i64, broker_ms: i64, sent_ms: Option<i64>) -> i64 {
    let is_likelier =
        |ms: &i64| (ms - broker_ms).abs() > SLACK_MS && (ms - last_ms).abs() < (broker_ms - last_ms).abs();
    arrival_after(last_ms, sent_ms.filter(is_likelier).unwrap_or(broker_ms))
}

fn key_of(version: u8, revision: u32, sent_ms: i64) -> Vec<u8> {
    [&[version][..], &revision.to_le_bytes(), &sent_ms.to_le_bytes()].concat()
}

/// Parses a record's body and its sender's time. `None` if its format is newer. Another program's record is skipped like a
/// tick.
fn body_of(key: Option<&[u8]>, value: &[u8]) -> Option<(Body, Option<i64>)> {
    let mut fields = match key {
        Some([1, fields @ ..]) if fields.len() == 4 => fields,
        Some([VERSION | COPY_VERSION, fields @ ..]) if fields.len() == 12 => fields,
        Some([version, ..]) if (COPY_VERSION + 1..b' ').contains(version) => return None,
        _ => return Some((Body::Tick, None)),
    };
    let (revision, sent_ms) = (fields.get_u32_le(), fields.try_get_i64_le().ok());
    if value.is_empty() {
        return Some((Body::Tick, sent_ms));
    }
    let (header, batch) = (Header::parse(value).ok()?, Batch::parse(Bytes::copy_from_slice(value)));
    Some((batch.map_or(Body::Damaged(header), |batch| Body::Batch { batch, revision }), sent_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A record of version 1, which is no longer written.
    const KEY: &[u8] = &[1, 7, 1, 0, 0];
    const VALUE: &[u8] = include_bytes!("../../../lancer/tests/stored/1/kafka/value");

    #[test]
    fn a_record_of_version_1_is_read() {
        let Some((Body::Batch { batch, revision }, None)) = body_of(Some(KEY), VALUE) else {
            panic!("it is no batch")
        };
        assert_eq!((revision, batch.stream(), batch.header().sequences()), (263, "orders", 10..12));
        assert!(matches!(body_of(Some(KEY), &[]), Some((Body::Tick, None))));
    }

    #[test]
    fn a_record_of_version_2_or_3_has_a_time() {
        for version in [2, 3] {
            let key = [version, 7, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0];
            assert!(matches!(
                body_of(Some(&key), VALUE),
                Some((Body::Batch { revision: 263, .. }, Some(256)))
            ));
            assert_eq!(key_of(version, 263, 256), key);
        }
    }

    #[test]
    fn one_wrong_clock_does_not_move_arrival_time() {
        let (last, right, hours) = (1_796_115_600_000, 1_796_115_605_000, 8 * 3_600_000);
        for wrong in [right + hours, right - hours] {
            assert_eq!([arrival(last, wrong, Some(right)), arrival(last, right, Some(wrong))], [right; 2]);
        }
        assert_eq!(arrival(last, right, Some(right - 3000)), right, "the broker's, while they agree");
        assert_eq!(arrival(last + hours, right, Some(right)), right, "both together bring it back");
    }

    #[test]
    fn a_newer_key_or_batch_is_refused_and_another_programs_record_is_not() {
        let (mut key, mut value) = (KEY.to_vec(), VALUE.to_vec());
        (key[0], value[2]) = (4, 2);
        assert!(body_of(Some(&key[..]), VALUE).is_none());
        assert!(body_of(Some(KEY), &value).is_none());
        assert!(matches!(body_of(Some("order-7".as_bytes()), b"{}"), Some((Body::Tick, None))));
    }
}
