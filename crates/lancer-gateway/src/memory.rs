//! The memory of batches on their way to the buffer.
//!
//! A large batch takes from the shared pool as its bytes arrive, so a slow sender holds only what it has sent. When that
//! pool is used up, the batch queues for a reserve pool, the lane, for all the memory it may still need, and must then
//! finish in time. A batch in the lane waits for no other, so senders cannot deadlock. Small batches, and batches that wait
//! for a full stream, have their own pools, so neither kind holds up the rest.

use std::sync::Arc;
use std::time::Duration;

use lancer_wire::MAX_BATCH_BYTES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::{Refusal, STALL_TIMEOUT};

/// A batch of up to this size reserves no memory while it arrives, and then uses the pool for small batches.
const SMALL_BATCH_BYTES: usize = 256 << 10;
const SMALL_POOL_BYTES: usize = 8 << 20;
const POOL_BYTES: usize = 16 << 20;
const LANE_BYTES: usize = MAX_BATCH_BYTES;

#[derive(Debug, Clone)]
pub(crate) struct Memory {
    small: Arc<Semaphore>,
    shared: Arc<Semaphore>,
    lane: Arc<Semaphore>,
    parked: Arc<Semaphore>,
}

/// One batch's part of the memory, given back when it is dropped.
#[derive(Debug)]
pub(crate) struct Lease {
    memory: Memory,
    permits: Vec<OwnedSemaphorePermit>,
    bytes: usize,
    /// When the batch entered the lane, if it has.
    in_lane_since: Option<Instant>,
}

impl Memory {
    pub(crate) fn new() -> Self {
        let [small, shared, lane, parked] = [SMALL_POOL_BYTES, POOL_BYTES, LANE_BYTES, POOL_BYTES]
            .map(|bytes| Arc::new(Semaphore::new(bytes)));
        Self { small, shared, lane, parked }
    }

    pub(crate) fn lease(&self) -> Lease {
        Lease { memory: self.clone(), permits: Vec::new(), bytes: 0, in_lane_since: None }
    }
}

impl Lease {
    /// Reserves memory for the first `bytes` of a batch that is still arriving, and whose size is `at_most`.
    pub(crate) async fn grow(&mut self, bytes: usize, at_most: usize) {
        if bytes > SMALL_BATCH_BYTES.max(self.bytes) && !self.try_take(self.memory.shared.clone(), bytes) {
            let rest = (at_most - self.bytes).min(LANE_BYTES);
            self.permits.extend(self.memory.lane.clone().acquire_many_owned(rest as u32).await);
            (self.bytes, self.in_lane_since) = (at_most, Some(Instant::now()));
        }
    }

    /// Waits for a batch's next bytes: for up to `longest_pause`, and not past its time in the lane.
    pub(crate) async fn in_time<T>(
        &self,
        longest_pause: Duration,
        read: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        let pause = (Instant::now() + longest_pause, longest_pause);
        let (deadline, limit) =
            self.in_lane_since.map_or(pause, |since| pause.min((since + STALL_TIMEOUT, STALL_TIMEOUT)));
        timeout_at(deadline, read).await.map_err(|_| Refusal::stalled(limit))
    }

    /// Makes room for a whole batch, or returns false if it is large and there is none.
    pub(crate) async fn cover(&mut self, bytes: usize) -> bool {
        if bytes <= self.bytes {
            return true;
        } else if bytes > SMALL_BATCH_BYTES {
            return self.try_take(self.memory.shared.clone(), bytes)
                || self.try_take(self.memory.lane.clone(), bytes);
        }
        self.permits.extend(self.memory.small.clone().acquire_many_owned(bytes as u32).await);
        true
    }

    /// Moves to the pool of batches that wait for their stream. False if that is full.
    pub(crate) fn park(&mut self, bytes: usize) -> bool {
        *self = self.memory.lease();
        bytes <= SMALL_BATCH_BYTES || self.try_take(self.memory.parked.clone(), bytes.min(POOL_BYTES))
    }

    fn try_take(&mut self, pool: Arc<Semaphore>, bytes: usize) -> bool {
        let Ok(permit) = pool.try_acquire_many_owned((bytes - self.bytes) as u32) else { return false };
        self.permits.push(permit);
        self.bytes = bytes;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_batch_in_the_lane_has_a_limit_on_all_its_time() {
        let memory = Memory::new();
        let (mut first, mut second) = (memory.lease(), memory.lease());
        first.grow(POOL_BYTES, MAX_BATCH_BYTES).await;
        second.grow(1 << 20, MAX_BATCH_BYTES).await;
        let next_bytes = || tokio::time::sleep(Duration::from_millis(10));
        second.in_time(STALL_TIMEOUT, next_bytes()).await.unwrap();

        for lease in [&mut first, &mut second] {
            lease.in_lane_since = lease.in_lane_since.map(|since| since - STALL_TIMEOUT);
        }
        first.in_time(STALL_TIMEOUT, next_bytes()).await.unwrap();
        let rest = second.in_time(STALL_TIMEOUT, std::future::pending::<()>());
        let refusal = tokio::time::timeout(STALL_TIMEOUT / 2, rest).await.unwrap().unwrap_err();
        assert!(refusal.may_pass() && refusal.to_string().contains("within 30s"), "{refusal}");
    }
}
