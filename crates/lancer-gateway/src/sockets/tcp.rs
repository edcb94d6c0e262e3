//! Reading a TCP connection of syslog or lines. An idle connection holds no buffer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use lancer_framing::{Frames, foreign};
use lancer_tasks::Stop;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, timeout, timeout_at};

use super::Protocol;

use super::gather::Gatherer;
use crate::listener::{Connection, Io};

/// Many senders lose a message before they notice that a connection has been closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(86_400);
/// A stopping server reads on for this long, so that what is in the kernel's buffers is not lost.
const DRAIN: Duration = Duration::from_millis(250);
const READ_BYTES: usize = 128 << 10;
/// While unfinished messages hold more than this together, messages over [`SMALL_BYTES`] are cut.
const MAX_HELD_BYTES: usize = 64 << 20;
const SMALL_BYTES: usize = 16 << 10;

thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]));

/// What a listener's connections share.
pub(super) struct Reader {
    protocol: Protocol,
    gatherer: Arc<Gatherer>,
    idle_timeout: Duration,
    held_bytes: AtomicUsize,
    stop: Stop,
}

impl Reader {
    pub(super) fn new(
        protocol: Protocol,
        gatherer: Arc<Gatherer>,
        idle_timeout: Option<Duration>,
        stop: Stop,
    ) -> Arc<Self> {
        Arc::new(Self {
            protocol,
            gatherer,
            idle_timeout: idle_timeout.unwrap_or(IDLE_TIMEOUT),
            held_bytes: AtomicUsize::new(0),
            stop,
        })
    }

    pub(super) async fn read(self: Arc<Self>, Connection { mut socket, peer, stats }: Connection) {
        let (prefix, mut frames, mut is_first, mut drain_until) =
            (format!("{} ", peer.ip().to_canonical()), Frames::new(self.protocol), true, None);
        let mut take = |bytes: &[u8]| {
            if let Some(cause) = std::mem::take(&mut is_first).then(|| foreign(bytes)).flatten() {
                stats.turn_away(peer, &cause);
                return false;
            }
            let before = frames.held();
            self.gatherer.add(|add| {
                let mut each = |message: &[u8]| add(&prefix, message);
                let cuts = frames.feed(bytes, &mut each);
                let is_crowded =
                    frames.held() > SMALL_BYTES && self.held_bytes.load(Relaxed) > MAX_HELD_BYTES;
                if bytes.is_empty() || is_crowded {
                    frames.flush(&mut each);
                }
                stats.cut.fetch_add(cuts + u64::from(is_crowded), Relaxed);
            });
            self.held_bytes.fetch_add(frames.held().wrapping_sub(before), Relaxed);
            !bytes.is_empty()
        };
        loop {
            self.gatherer.room().await;
            let read = self.read_once(&mut socket, &mut take);
            let goes_on = match drain_until {
                None => self.stop.run_until_cancelled(timeout(self.idle_timeout, read)).await,
                Some(deadline) => {
                    Some(timeout_at(deadline, read).await.map(|goes_on| goes_on && Instant::now() < deadline))
                }
            };
            match goes_on {
                None => drain_until = Some(Instant::now() + DRAIN),
                Some(Ok(true)) => {}
                Some(_) => break,
            }
        }
        take(&[]);
        _ = timeout(DRAIN, socket.shutdown()).await;
    }

    /// Gives `take` the next bytes, unless the gatherer has filled up meanwhile. False at the end.
    fn read_once(
        &self,
        socket: &mut Box<dyn Io>,
        take: &mut (impl FnMut(&[u8]) -> bool + Send),
    ) -> impl Future<Output = bool> + Send {
        poll_fn(move |context| {
            if !self.gatherer.has_room() {
                return Poll::Ready(true);
            }
            SCRATCH.with_borrow_mut(|scratch| {
                let mut buffer = ReadBuf::new(scratch);
                Poll::Ready(
                    ready!(Pin::new(&mut *socket).poll_read(context, &mut buffer)).is_ok()
                        && take(buffer.filled()),
                )
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Stats;

    #[tokio::test]
    async fn only_long_unfinished_lines_are_cut_and_only_while_the_listener_holds_too_much() {
        let peer = std::net::SocketAddr::from(([127, 0, 0, 1], 0));
        for (of_others, len, cuts) in [
            (0, 2 * READ_BYTES, 0),
            (MAX_HELD_BYTES + 1, SMALL_BYTES, 0),
            (MAX_HELD_BYTES + 1, SMALL_BYTES + 1, 1),
            // Its own first read is what takes the listener past the limit.
            (MAX_HELD_BYTES, 2 * READ_BYTES, 1),
        ] {
            let reader = Reader::new(Protocol::Lines, Arc::default(), None, Stop::new());
            reader.held_bytes.store(of_others, Relaxed);
            let socket: Box<dyn Io> =
                Box::new(tokio::io::join(std::io::Cursor::new(vec![b'x'; len]), tokio::io::sink()));
            let stats = Stats::default().add_listener("lines_tcp", peer);
            reader.clone().read(Connection { socket, peer, stats: stats.clone() }).await;
            assert_eq!(
                (stats.cut.load(Relaxed), reader.held_bytes.load(Relaxed)),
                (cuts, of_others),
                "{len} bytes beside {of_others}"
            );
        }
    }
}
