//! Streams' rate limits.
//!
//! Each limit is a virtual clock, which a batch advances by its cost in time. A batch is accepted unless the clock is
//! already over a second ahead, so any batch can pass eventually, and the average rate holds.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lancer_model::{RateLimit, Stream, StreamId};
use lancer_wire::Header;
use tokio::time::Instant;

use crate::{Refusal, lock};

const BURST: Duration = Duration::from_secs(1);
const MAX_REQUEST: Duration = Duration::from_secs(60);

/// Each stream's limits, and the virtual clock of each limit.
#[derive(Debug, Default)]
pub(crate) struct Rates {
    clocks: Mutex<HashMap<StreamId, (RateLimit, [Instant; 2])>>,
    is_lifted: AtomicBool,
}

fn costs(limit: RateLimit, batch: &Header) -> [Duration; 2] {
    let cost = |amount: u32, per_second: Option<u64>| {
        per_second.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(f64::from(amount) / rate as f64))
    };
    [cost(batch.events, limit.events), cost(batch.event_bytes, limit.bytes.map(|size| size.bytes))]
}

/// Refuses an HTTP request that costs too much at once. Its sender can split it, and may be anyone who read a page's token.
pub(crate) fn check_request(stream: &Stream, batch: &Header) -> Result<(), Refusal> {
    if costs(stream.spec.rate_limit, batch).iter().all(|cost| *cost <= MAX_REQUEST) {
        return Ok(());
    }
    Err(Refusal::TooLarge(format!(
        "the request would use over {} seconds of the rate limit of stream {}; split it",
        MAX_REQUEST.as_secs(),
        stream.name()
    )))
}

impl Rates {
    /// Lifts all limits, for a server that is stopping.
    pub(crate) fn lift(&self) {
        self.is_lifted.store(true, Relaxed);
    }

    pub(crate) fn admit(&self, stream: &Stream, batch: &Header) -> Result<(), Refusal> {
        let limit = stream.spec.rate_limit;
        if limit == RateLimit::default() || self.is_lifted.load(Relaxed) {
            return Ok(());
        }
        let (mut all, now) = (lock(&self.clocks), Instant::now());
        if all.get(&stream.id).is_none_or(|(known, _)| *known != limit) {
            all.retain(|id, (_, clocks)| *id != stream.id && clocks.iter().any(|clock| *clock > now));
        }
        let (_, clocks) = all.entry(stream.id).or_insert((limit, [now; 2]));
        let waits = clocks.map(|clock| clock.saturating_duration_since(now + BURST));
        if waits == [Duration::ZERO; 2] {
            clocks
                .iter_mut()
                .zip(costs(limit, batch))
                .for_each(|(clock, cost)| *clock = now.max(*clock) + cost);
            return Ok(());
        }
        let passed = limit
            .bytes
            .filter(|_| waits[1] > waits[0])
            .map_or_else(|| format!("{} events", limit.events.unwrap_or(0)), |size| size.to_string());
        Err(Refusal::TooFast(
            format!("stream {} is past its rate limit of {passed} a second", stream.name()),
            waits[0].max(waits[1]),
        ))
    }

    /// Refunds the cost of a batch that was admitted here but not stored.
    pub(crate) fn refund(&self, stream: &Stream, batch: &Header) {
        if let Some((limit, clocks)) = lock(&self.clocks).get_mut(&stream.id) {
            clocks
                .iter_mut()
                .zip(costs(*limit, batch))
                .for_each(|(clock, cost)| *clock = clock.checked_sub(cost).unwrap_or(*clock));
        }
    }
}
