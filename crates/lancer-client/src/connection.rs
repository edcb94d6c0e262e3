//! Moves batches from a queue to any of the gateways, over as many connections as it takes.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use lancer_wire::{Frame, PROTOCOL_VERSION, Refusal};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::outbox::Outbox;
use crate::queue::Queue;
use crate::{Error, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that owes an answer and sends nothing for this long is taken to be gone.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LAST_BACKOFF: Duration = Duration::from_secs(2);
/// With a spool nothing is lost by waiting, so even a final refusal is tried again this often.
const REFUSED_BACKOFF: Duration = Duration::from_secs(10);

/// The gateways' addresses, and the token to use.
#[derive(Clone, PartialEq)]
pub(crate) struct Target {
    pub(crate) addresses: Vec<String>,
    pub(crate) token: Option<String>,
}

pub(crate) struct Sender {
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) target: watch::Receiver<Target>,
    /// Notifies the spool of acknowledgements.
    pub(crate) spool: Option<watch::Sender<u64>>,
}

impl Sender {
    pub(crate) async fn deliver(self) {
        let (mut backoff, mut failing_since, mut targets, progress) =
            (FIRST_BACKOFF, None, self.target.clone(), &self.outbox.progress);
        // Producers start at different gateways, and each stays with one for as long as it works.
        for turn in fastrand::usize(..1 << 16).. {
            let first = self.queue.first().await;
            let Ok(Target { addresses, token }) =
                targets.wait_for(|target| !target.addresses.is_empty()).await.map(|target| target.clone())
            else {
                return;
            };
            let (address, mut heard) = (&addresses[turn % addresses.len()], false);
            let Err(Broken(Refusal { retry, reason })) =
                self.converse(address, token.unwrap_or_default(), first, &mut heard).await;
            if heard {
                (backoff, failing_since) = (FIRST_BACKOFF, None);
            }
            if !retry && self.spool.is_none() {
                return progress.send_modify(|progress| progress.failure = Some(Error::Refused(reason)));
            } else if !retry {
                if progress.borrow().refused.as_ref() != Some(&reason) {
                    (self.outbox.options.on_problem)(&format!(
                        "the server refuses the events, which wait in the spool: {reason}"
                    ));
                }
                progress.send_modify(|progress| progress.refused = Some(reason));
                _ = timeout(REFUSED_BACKOFF, targets.changed()).await;
                continue;
            }
            // With nothing unacknowledged, a closed connection is no trouble until the next event.
            self.queue.first().await;
            let reason = format!("{address}: {reason}");
            if self
                .outbox
                .options
                .give_up_after
                .is_some_and(|limit| failing_since.get_or_insert_with(Instant::now).elapsed() >= limit)
            {
                return progress.send_modify(|progress| progress.failure = Some(Error::Unreachable(reason)));
            }
            progress.send_modify(|progress| progress.waiting = Some(reason));
            // The jitter stops all clients from reconnecting to a restarted server at once.
            sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            backoff = (backoff * 2).min(LAST_BACKOFF);
        }
    }

    fn acknowledge(&self, batches: u64) {
        let Some(end) = self.queue.release(batches) else { return };
        self.spool.iter().for_each(|spool| _ = spool.send(end));
        self.outbox.progress.send_modify(|progress| {
            progress.acknowledged = if self.spool.is_some() { progress.acknowledged } else { end };
            (progress.waiting, progress.refused) = (None, None);
        });
        self.outbox.resume();
    }

    /// Runs one connection, from batch number `first` on. Sets `heard` on the first `Ack` or `Paused`.
    async fn converse(
        &self,
        address: &str,
        token: String,
        first: u64,
        heard: &mut bool,
    ) -> Result<Infallible, Broken> {
        let greeting = timeout(CONNECT_TIMEOUT, greet(address, token, self.outbox.options.tls.as_ref()));
        let (mut replies, mut socket) = greeting.await.map_err(io::Error::from)??;
        let send = async {
            let mut number = first;
            // A failed write is left for the reader to explain: the server's reason may be on its way.
            while let Some(batch) = self.queue.batch(number).await
                && write(&mut socket, Frame::Batch(batch)).await.is_ok()
            {
                number += 1;
            }
            std::future::pending().await
        };
        let read = async {
            loop {
                let silence = async {
                    self.queue.first().await;
                    sleep(SILENCE_TIMEOUT).await;
                };
                let reply = tokio::select! {
                    reply = replies.next() => reply?,
                    () = silence => return Err(io::Error::from(io::ErrorKind::TimedOut).into()),
                };
                match reply {
                    Frame::Ack(batches) => self.acknowledge(first.saturating_add(batches)),
                    Frame::Paused(reason) => {
                        self.outbox.progress.send_modify(|progress| progress.waiting = Some(reason))
                    }
                    Frame::Spread(prefix) => {
                        self.outbox.spread(prefix);
                        continue;
                    }
                    _ => return Err(unexpected("it sent a frame that only clients send")),
                }
                *heard = true;
            }
        };
        tokio::select! {
            outcome = send => outcome,
            outcome = read => outcome,
        }
    }
}

/// Why a connection ended.
struct Broken(Refusal);

impl From<io::Error> for Broken {
    fn from(error: io::Error) -> Self {
        // A certificate that either end refuses will be refused again.
        Self(Refusal {
            retry: !error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()),
            reason: error.to_string(),
        })
    }
}

fn unexpected(what: impl ToString) -> Broken {
    Broken(Refusal { retry: false, reason: what.to_string() })
}

type Reader = Box<dyn AsyncRead + Send + Unpin>;
type Writer = Box<dyn AsyncWrite + Send + Unpin>;

async fn connect(address: &str, tls: Option<&Tls>) -> Result<(Reader, Writer), Broken> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let Some(Tls(config)) = tls else {
        let (reader, writer) = socket.into_split();
        return Ok((Box::new(reader), Box::new(writer)));
    };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(unexpected)?;
    let (reader, writer) =
        tokio::io::split(tokio_rustls::TlsConnector::from(config.clone()).connect(name, socket).await?);
    Ok((Box::new(reader), Box::new(writer)))
}

async fn write(socket: &mut Writer, frame: Frame) -> io::Result<()> {
    socket.write_all_buf(&mut frame.encode()).await?;
    socket.flush().await
}

async fn greet(address: &str, token: String, tls: Option<&Tls>) -> Result<(Replies, Writer), Broken> {
    let (reader, mut writer) = connect(address, tls).await?;
    write(&mut writer, Frame::Hello { version: PROTOCOL_VERSION, token }).await?;
    let mut replies = Replies { socket: reader, buffer: BytesMut::new() };
    match replies.next().await? {
        Frame::Welcome { version: 1..=PROTOCOL_VERSION } => Ok((replies, writer)),
        _ => Err(unexpected(format!("it does not speak version {PROTOCOL_VERSION} of LogStream"))),
    }
}

struct Replies {
    socket: Reader,
    buffer: BytesMut,
}

impl Replies {
    async fn next(&mut self) -> Result<Frame, Broken> {
        loop {
            match Frame::decode(&mut self.buffer).map_err(unexpected)? {
                Some(Frame::Refused(refusal)) => return Err(Broken(refusal)),
                Some(frame) => return Ok(frame),
                None if self.socket.read_buf(&mut self.buffer).await? == 0 => {
                    return Err(io::Error::other("the server closed the connection").into());
                }
                None => {}
            }
        }
    }
}
