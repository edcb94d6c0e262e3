//! Decides which streams are refused when a quota or the disk runs out.

use std::sync::atomic::Ordering::Relaxed;

use lancer_model::{Priority, Size, Stream};

use crate::{Buffer, Partition};

/// Why a stream takes no events for now.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Full {
    /// The stream's backlog has filled its quota.
    #[error(
        "stream {0} has filled its buffer quota of {1}, because a sink is behind; `lancer audit {0}` says which"
    )]
    Quota(String, Size),
    /// The quota is full, and over half of it is dead letters.
    #[error(
        "dead letters have filled the quota of {1} of stream {0} (quarantined events count too); `lancer dead-letters list {0}` says why; free space with `replay`, `discard` or `lancer quarantine`"
    )]
    DeadLetters(String, Size),
    /// The disk that all streams share is nearly full.
    #[error("the server's disk is nearly full: {} MiB are free, and {reserve} are reserved", free >> 20)]
    Disk {
        /// The free bytes.
        free: u64,
        /// The disk space that the buffer keeps free.
        reserve: Size,
    },
}

/// A batch that its stream has room for.
#[derive(Debug)]
pub struct Admitted {
    pub(crate) partition: Partition,
    pub(crate) pieces: Vec<lancer_wire::Batch>,
    pub(crate) revision: u32,
}

impl Admitted {
    /// Queues the batch now. The future resolves once it is durable.
    pub fn append(self) -> impl Future<Output = crate::Result<()>> + use<> {
        let queued = self.pieces.into_iter().map(|piece| self.partition.append(Some(piece), self.revision));
        let queued: Vec<_> = queued.collect();
        async { futures::future::try_join_all(queued).await.map(drop) }
    }
}

/// The disk is low on space when less than this many times the reserve is free.
pub(crate) const SHORT: u64 = 4;

impl Buffer {
    /// The room that a stream's dead letters took when it was last measured.
    pub fn letter_bytes(&self, stream: lancer_model::StreamId) -> u64 {
        crate::lock(&self.0.letter_bytes).get(&stream).copied().unwrap_or(0)
    }

    /// Fails if a stream is out of room. It may exceed its quota by one batch, so that any batch can fit. In Kafka its size
    /// is partly an estimate, and is up to a second old.
    pub(crate) fn require_room(
        &self,
        stream: &Stream,
        partitions: &[Partition],
        bytes: u64,
    ) -> Result<(), Full> {
        let (used, quota) = (bytes_of(partitions), stream.spec.buffer.quota);
        let (free, reserve) = (self.0.free_bytes.load(Relaxed), self.0.reserve);
        let over_share = || {
            let all = self.open_partitions();
            used * all.len() as u64 > all.iter().map(|partitions| bytes_of(partitions)).sum::<u64>() + free
        };
        let letters = self.letter_bytes(stream.id);
        let refusal = if used + letters >= quota.bytes {
            (if letters > used { Full::DeadLetters } else { Full::Quota })(stream.name().to_owned(), quota)
        } else if disk_refuses(free / reserve.bytes.max(1), stream.spec.priority, over_share) {
            Full::Disk { free, reserve }
        } else {
            self.0.free_bytes.store(free.saturating_sub(bytes), Relaxed);
            if used + letters + bytes > quota.bytes / 4 * 3 {
                self.0.pressed.notify_one();
            }
            return Ok(());
        };
        self.0.pressed.notify_one();
        Err(refusal)
    }
}

pub(crate) fn bytes_of(partitions: &[Partition]) -> u64 {
    partitions.iter().map(Partition::bytes).sum()
}

/// As the free space falls through multiples of the reserve, streams over an equal share of the disk
/// are refused first, and then each priority from the lowest.
fn disk_refuses(reserves_free: u64, priority: Priority, over_share: impl Fn() -> bool) -> bool {
    let needed = match priority {
        Priority::P0 => 1,
        Priority::P1 => 2,
        Priority::P2 => 3,
    };
    reserves_free < needed || (reserves_free < SHORT && over_share())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hogs_are_refused_first_and_then_the_lowest_priority() {
        let streams =
            [(Priority::P0, true), (Priority::P2, false), (Priority::P1, false), (Priority::P0, false)];
        for free in 0..=SHORT {
            let refused = streams.map(|(priority, hog)| disk_refuses(free, priority, || hog));
            assert_eq!(refused, [0, 1, 2, 3].map(|rank| rank < SHORT - free), "{free} reserves free");
        }
    }
}
