//! Turns: permits that limit how many readers use the processor at once.
//!
//! A reader takes a turn before it loads a piece of its backlog, and most pieces are finished within that turn. So few
//! pieces are in memory at once, and a flooding stream gets no more than its turn. A reader that needs another turn keeps
//! its piece, and joins the back of the queue.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::{cores, lock};

const SLOW_READ: Duration = Duration::from_millis(50);
/// How long a reader lets readers of the next higher priority overtake it.
const HEAD_START: Duration = Duration::from_secs(1);

/// Turns are handed out by rank, lowest first, and within a rank in the order of asking.
#[derive(Debug, Clone)]
pub struct Turns {
    count: usize,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Debug)]
struct Queue {
    free: usize,
    asked: u64,
    waiting: BTreeMap<(u8, Instant, u64), oneshot::Sender<Turn>>,
}

/// A turn at the processor. It lasts until it is dropped.
#[derive(Debug)]
pub struct Turn(Option<Arc<Mutex<Queue>>>);

impl Turns {
    /// As many turns at once as there are cores.
    pub fn per_core() -> Self {
        Self::new(cores())
    }

    fn new(count: usize) -> Self {
        Self { count, queue: Arc::new(Mutex::new(Queue { free: count, asked: 0, waiting: BTreeMap::new() })) }
    }

    /// Returns how many turns can be held at once.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Waits for a turn.
    pub async fn take(&self) -> Turn {
        self.take_as(0, None).await
    }

    /// Waits for a turn. Readers with a higher priority, which is a lower number, go first, but not for ever.
    pub async fn take_by(&self, priority: u8) -> Turn {
        self.join(0, HEAD_START * priority.into(), None).await
    }

    /// Joins the queue with a rank before releasing the `last` turn, so that no waiter of a later rank gets the turn first.
    pub async fn take_as(&self, rank: u8, last: Option<Turn>) -> Turn {
        self.join(rank, Duration::ZERO, last).await
    }

    async fn join(&self, rank: u8, handicap: Duration, last: Option<Turn>) -> Turn {
        let ((give, given), asked_at) = (oneshot::channel(), Instant::now() + handicap);
        {
            let mut queue = lock(&self.queue);
            queue.asked += 1;
            let place = (rank, asked_at, queue.asked);
            queue.waiting.insert(place, give);
            queue.free += usize::from(last.is_some_and(|mut last| last.0.take().is_some()));
            queue.hand_out(&self.queue);
        }
        given.await.expect("a place in the queue is kept until it gets a turn")
    }
}

impl Queue {
    fn hand_out(&mut self, shared: &Arc<Mutex<Self>>) {
        while self.free > 0
            && let Some((_, give)) = self.waiting.pop_first()
        {
            match give.send(Turn(Some(shared.clone()))) {
                Ok(()) => self.free -= 1,
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
    }
}

impl Turn {
    /// Keeps the turn through a read, so that what is read is dealt with at once. If the read is slow, as with a
    /// broker that hangs, the turn goes to others.
    pub async fn through<T>(self, read: impl Future<Output = T>) -> (T, Option<Self>) {
        let mut read = std::pin::pin!(read);
        match tokio::time::timeout(SLOW_READ, &mut read).await {
            Ok(outcome) => (outcome, Some(self)),
            Err(_) => {
                drop(self);
                (read.await, None)
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(shared) = self.0.take() {
            let mut queue = lock(&shared);
            queue.free += 1;
            queue.hand_out(&shared);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn poll(asking: std::pin::Pin<&mut impl Future<Output = Turn>>) -> Option<Turn> {
        if let Poll::Ready(turn) = asking.poll(&mut Context::from_waker(Waker::noop())) {
            Some(turn)
        } else {
            None
        }
    }

    #[test]
    fn a_higher_priority_overtakes_a_lower_one_only_until_that_has_waited() {
        let turns = Turns::new(1);
        let first = poll(pin!(turns.take()));
        let (mut low, mut high) = (pin!(turns.take_by(2)), pin!(turns.take_by(0)));
        let mut later = pin!(turns.join(0, 3 * HEAD_START, None));
        assert!(
            poll(later.as_mut()).is_none() && poll(low.as_mut()).is_none() && poll(high.as_mut()).is_none()
        );
        drop(first);
        assert!(poll(low.as_mut()).is_none() && poll(high).is_some());
        assert!(poll(later).is_none() && poll(low).is_some());
    }

    #[test]
    fn a_turn_goes_to_the_lowest_rank_that_still_wants_it() {
        let turns = Turns::new(1);
        let first = poll(pin!(turns.take()));
        let (mut low, mut middle) = (pin!(turns.take_as(2, None)), pin!(turns.take_as(1, None)));
        assert!(
            poll(low.as_mut()).is_none()
                && poll(middle.as_mut()).is_none()
                && poll(pin!(turns.take())).is_none()
        );
        let again = poll(pin!(turns.take_as(0, first)));
        assert!(again.is_some() && poll(middle.as_mut()).is_none());
        drop(again);
        assert!(poll(low.as_mut()).is_none());
        assert!(poll(middle).is_some());
        assert!(poll(low).is_some());
    }
}
