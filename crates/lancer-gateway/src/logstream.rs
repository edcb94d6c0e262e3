//! The LogStream listener. Each connection has a half that reads and queues batches, and a half that
//! acknowledges them in order as they become durable.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use lancer_model::access::Scope;
use lancer_model::{Format, MAX_COLUMNS};
use lancer_tasks::Stop;
use lancer_wire::{Batch, BatchError, FORMAT_LABEL, Frame, FrameError, PROTOCOL_VERSION};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::listener::{Connection, Io, let_pass};
use crate::{Caller, Gateway, Lease, Listener, PATIENCE, Refusal, STALL_TIMEOUT};

/// A client connects again when it has something to send.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// How many of one connection's batches may be waiting for the disk.
const PIPELINE: usize = 64;
const READ_AHEAD: usize = 1 << 10;
/// A large frame is given memory in steps of this much.
const READ_STEP: usize = 256 << 10;

/// A reply that the reading half queues for the writing half.
enum Reply {
    /// Boxed, because an idle connection keeps room for many replies.
    Now(Box<Frame>),
    /// An acknowledgement, once this resolves.
    Durable(BoxFuture<'static, Result<(), Refusal>>),
    Refuse(Refusal),
}

impl Gateway {
    /// Serves LogStream until asked to stop, and then acknowledges what it has already taken.
    pub async fn serve_logstream(self, listener: Listener, stop: Stop) {
        let excuse = |refusal: &Refusal| {
            let mut frame = refused(refusal).encode();
            frame.copy_to_bytes(frame.remaining()).into()
        };
        let (gateway, stopped) = (self.clone(), stop.clone());
        self.accept("logstream", listener, &stop, excuse, move |connection| {
            gateway.clone().converse(connection, stopped.clone())
        })
        .await;
    }

    async fn converse(self, connection: Connection, stop: Stop) {
        let (socket, writer) = tokio::io::split(connection.socket);
        let mut frames = Frames { socket, buffer: BytesMut::new() };
        let (replies, queue) = mpsc::channel(PIPELINE);
        let read = async {
            let stopping = async {
                stop.cancelled().await;
                Err(Refusal::Unavailable("the server is stopping".into()))
            };
            let outcome = tokio::select! {
                outcome = self.receive(&mut frames, &replies) => outcome,
                outcome = stopping => outcome,
                () = replies.closed() => Ok(()),
            };
            if let Err(refusal) = outcome {
                _ = replies.send(Reply::Refuse(refusal)).await;
            }
            drop(replies);
        };
        _ = tokio::join!(read, self.answer(writer, queue));
        let_pass(frames.socket).await;
    }

    async fn receive(&self, frames: &mut Frames, replies: &mpsc::Sender<Reply>) -> Result<(), Refusal> {
        let stalled = |_| Refusal::stalled(STALL_TIMEOUT);
        let (caller, version) = match timeout(STALL_TIMEOUT, frames.next(self)).await.map_err(stalled)?? {
            Some((Frame::Hello { version: version @ 1.., token }, _)) => {
                (self.0.access.identify(&token)?, version.min(PROTOCOL_VERSION))
            }
            Some(_) => return Err(Refusal::invalid("expected the Hello of LogStream")),
            None => return Ok(()),
        };
        caller.require_any(Scope::Ingest)?;
        reply(replies, Reply::Now(Frame::Welcome { version }.into())).await?;
        let mut offered = None;
        while let Some((frame, mut lease)) = frames.next(self).await? {
            let Frame::Batch(batch) = frame else { return Err(Refusal::Invalid("expected a batch".into())) };
            // Boxed, so that an idle connection does not keep the memory that a batch needs.
            let durable = Box::pin(self.enqueue(&caller, &batch, &mut lease, replies)).await?;
            // In a task of its own, so that its memory is freed even if the client reads no replies.
            let durable =
                tokio::spawn(durable).unwrap_or_else(|panic| Err(Refusal::Unavailable(panic.to_string())));
            reply(replies, Reply::Durable(durable.boxed())).await?;
            let stream = self.0.buffer.catalog().stream(batch.stream()).filter(|_| version > 1);
            if let Some(prefix) =
                stream.and_then(|stream| stream.id_prefix()).filter(|prefix| offered != Some(*prefix))
            {
                reply(replies, Reply::Now(Frame::Spread(*offered.insert(prefix)).into())).await?;
            }
        }
        Ok(())
    }

    /// Queues a batch, however long that takes, and tells the client why it waits. Returns a future that resolves once the
    /// batch is durable.
    async fn enqueue(
        &self,
        caller: &Caller,
        batch: &Batch,
        lease: &mut Lease,
        replies: &mpsc::Sender<Reply>,
    ) -> Result<impl Future<Output = Result<(), Refusal>> + use<>, Refusal> {
        loop {
            self.0.access.recheck(caller)?.require(Scope::Ingest, batch.stream())?;
            let stream = self.stream(batch.stream(), &format_of(batch)?).await?;
            match self.append(&stream, batch, lease).await {
                Err(Refusal::Full(full)) => {
                    reply(replies, Reply::Now(Frame::Paused(full.to_string()).into())).await?
                }
                Err(Refusal::TooFast(reason, wait)) => {
                    if wait > PATIENCE {
                        reply(replies, Reply::Now(Frame::Paused(reason).into())).await?;
                    }
                    sleep(wait.min(PATIENCE)).await;
                }
                queued => break queued,
            }
        }
    }

    async fn answer(
        &self,
        mut socket: WriteHalf<Box<dyn Io>>,
        mut queue: mpsc::Receiver<Reply>,
    ) -> std::io::Result<()> {
        let mut batches = 0;
        while let Some(reply) = queue.recv().await {
            let outcome = match reply {
                Reply::Now(frame) => Ok(*frame),
                Reply::Durable(durable) => durable.await.map(|()| {
                    batches += 1;
                    Frame::Ack(batches)
                }),
                Reply::Refuse(refusal) => Err(refusal),
            };
            let frame = outcome.unwrap_or_else(|refusal| {
                self.0.stats.refused.fetch_add(1, Relaxed);
                refused(&refusal)
            });
            timeout(STALL_TIMEOUT, async {
                socket.write_all_buf(&mut frame.encode()).await.and(socket.flush().await)
            })
            .await??;
            if matches!(frame, Frame::Refused(_)) {
                break;
            }
        }
        timeout(STALL_TIMEOUT, socket.shutdown()).await?
    }
}

fn reply(replies: &mpsc::Sender<Reply>, next: Reply) -> impl Future<Output = Result<(), Refusal>> {
    replies.send(next).map_err(|_| Refusal::Unavailable("the connection is closed".into()))
}

fn refused(refusal: &Refusal) -> Frame {
    Frame::Refused(lancer_wire::Refusal { retry: refusal.may_pass(), reason: refusal.to_string() })
}

fn format_of(batch: &Batch) -> Result<Format, Refusal> {
    let named = batch.long_label(FORMAT_LABEL).unwrap_or_else(|| "json".into());
    match serde_json::from_str(&named) {
        Ok(Format::Csv(layout)) if layout.columns.len() > MAX_COLUMNS => Err(Refusal::Invalid(format!(
            "the batch's CSV has {} columns, and the limit is {MAX_COLUMNS}",
            layout.columns.len()
        ))),
        Ok(Format::Csv(layout))
            if !layout.columns.is_empty()
                && layout
                    .columns
                    .iter()
                    .enumerate()
                    .all(|(at, name)| !layout.columns[..at].contains(name)) =>
        {
            Ok(Format::Csv(layout))
        }
        _ => named.parse().map_err(Refusal::Invalid),
    }
}

struct Frames {
    socket: ReadHalf<Box<dyn Io>>,
    buffer: BytesMut,
}

impl Frames {
    /// The next frame with the memory that it takes, or `None` once the client has gone or been idle for too long.
    async fn next(&mut self, gateway: &Gateway) -> Result<Option<(Frame, Lease)>, Refusal> {
        let size = loop {
            match Frame::size(&self.buffer)? {
                Some(size) => break size,
                None => {
                    // A buffer of its own lets an idle connection hold nothing of its last batch.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                    if timeout(gateway.0.settings.idle_timeout.unwrap_or(IDLE_TIMEOUT), self.read(READ_AHEAD))
                        .await
                        != Ok(true)
                    {
                        return Ok(None);
                    }
                }
            }
        };
        let mut lease = gateway.0.memory.lease();
        self.buffer.reserve(size.saturating_sub(self.buffer.len()));
        while self.buffer.len() < size {
            let next = size.min(self.buffer.len() + READ_STEP);
            lease.grow(next, size).await;
            if !lease.in_time(gateway.longest_pause(), self.read(next - self.buffer.len())).await? {
                return Ok(None);
            }
        }
        lease.cover(size).await;
        Ok(Frame::decode(&mut self.buffer)?.map(|frame| (frame, lease)))
    }

    /// Reads up to `bytes` more. False if the connection has ended.
    async fn read(&mut self, bytes: usize) -> bool {
        self.buffer.reserve(bytes);
        matches!(self.socket.read_buf(&mut (&mut self.buffer).limit(bytes)).await, Ok(1..))
    }
}

impl From<FrameError> for Refusal {
    fn from(error: FrameError) -> Self {
        match error {
            // It was most likely damaged on the way.
            FrameError::Batch(BatchError::Checksum) => Self::Unavailable(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}
