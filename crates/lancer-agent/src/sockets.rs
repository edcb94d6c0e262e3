//! Lines and syslog from programs on this machine.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use lancer_client::BatchBuilder;
use lancer_framing::{Frames, Protocol, foreign};
use lancer_model::Format;
use lancer_wire::{FORMAT_LABEL, PREFIX_LABEL, WRITTEN_LABEL};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::{TcpListener, UdpSocket, UnixDatagram, UnixListener};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use crate::config::Input;
use crate::outlet::Feed;
use crate::tail::Layout;

const MAX_CONNECTIONS: usize = 1024;
const READ_BYTES: usize = 16 << 10;
const MAX_DATAGRAM_BYTES: usize = 256 << 10;
/// A stopping listener reads on for this long, so that what is in the kernel's buffers is not lost.
const DRAIN: Duration = Duration::from_millis(200);

pub enum Listener {
    Tcp(TcpListener),
    Udp(UdpSocket),
    Unix(UnixListener),
    Unixgram(UnixDatagram),
}

/// What one listener's readers share.
struct Intake {
    protocol: Protocol,
    /// The format for a new stream: the input's setting, or else detected from the first events.
    format: OnceLock<Format>,
    feed: Feed,
}

impl Listener {
    pub async fn bind(address: &str) -> io::Result<Self> {
        let (kind, place) = address
            .split_once(':')
            .map_or((address, ""), |(kind, place)| (kind, place.strip_prefix("//").unwrap_or(place)));
        // A port alone is on loopback.
        let on_network =
            || if place.parse::<u16>().is_ok() { format!("127.0.0.1:{place}") } else { place.to_owned() };
        let listener = match kind {
            "tcp" => return TcpListener::bind(on_network()).await.map(Self::Tcp),
            "udp" => return UdpSocket::bind(on_network()).await.map(Self::Udp),
            "unix" => Self::Unix(UnixListener::bind(vacated(place))?),
            "unixgram" => Self::Unixgram(UnixDatagram::bind(vacated(place))?),
            _ => {
                return Err(io::Error::other(
                    "the address must be unix:PATH, unixgram:PATH, tcp:HOST:PORT or udp:HOST:PORT",
                ));
            }
        };
        // Like /dev/log. Its directory's permissions say who may use it.
        std::fs::set_permissions(place, PermissionsExt::from_mode(0o666)).map(|()| listener)
    }

    /// Takes events until its feed is asked to stop.
    pub async fn serve(self, protocol: Protocol, input: Input, feed: Feed) {
        let intake = Arc::new(Intake {
            protocol,
            format: input.format.and_then(Layout::plain).map(OnceLock::from).unwrap_or_default(),
            feed,
        });
        match self {
            Self::Tcp(socket) => {
                intake.accept(|cx| socket.poll_accept(cx).map_ok(|(socket, peer)| (socket, Some(peer)))).await
            }
            Self::Unix(socket) => {
                intake.accept(|cx| socket.poll_accept(cx).map_ok(|(socket, _)| (socket, None))).await
            }
            Self::Udp(socket) => {
                intake
                    .receive(
                        || socket.readable(),
                        |buffer| socket.try_recv_from(buffer).map(|(len, peer)| (len, Some(peer))),
                        || lancer_framing::dropped_datagrams(&socket),
                    )
                    .await
            }
            Self::Unixgram(socket) => {
                intake
                    .receive(
                        || socket.readable(),
                        |buffer| socket.try_recv(buffer).map(|len| (len, None)),
                        || None,
                    )
                    .await
            }
        }
    }
}

/// Removes any stale socket that a dead process left at `path`, and returns the path.
fn vacated(path: &str) -> &str {
    let is_socket = std::fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        _ = std::fs::remove_file(path);
    }
    path
}

/// Returns the sender's address as an event prefix, or `-` for a program on this machine.
fn prefix_of(peer: Option<SocketAddr>) -> String {
    peer.map(|peer| peer.ip().to_canonical())
        .filter(|ip| !ip.is_loopback())
        .map_or_else(|| "- ".into(), |ip| format!("{ip} "))
}

impl Intake {
    /// Waits for `work`. Once the feed is asked to stop, sets `deadline` to [`DRAIN`] from now and waits only until then.
    async fn wait<T>(&self, deadline: &mut Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        if deadline.is_none()
            && let Some(done) = self.feed.stop.run_until_cancelled(&mut work).await
        {
            return Some(done);
        }
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + DRAIN);
        timeout_at(deadline, work).await.ok().filter(|_| Instant::now() < deadline + DRAIN)
    }

    async fn accept<S: AsyncRead + Send + Unpin + 'static>(
        self: Arc<Self>,
        accept: impl Fn(&mut Context<'_>) -> Poll<io::Result<(S, Option<SocketAddr>)>>,
    ) {
        let (mut readers, mut deadline, mut has_refused) = (JoinSet::new(), None, false);
        while let Some(accepted) = self.wait(&mut deadline, poll_fn(&accept)).await {
            while readers.try_join_next().is_some() {}
            match accepted {
                Ok((socket, peer)) if readers.len() < MAX_CONNECTIONS => {
                    _ = readers.spawn(self.clone().read(socket, prefix_of(peer)))
                }
                Ok(_) if std::mem::replace(&mut has_refused, true) => {}
                Ok(_) => self.feed.outlet.say(&format!(
                    "a listener has reached its limit of {MAX_CONNECTIONS} connections, so new connections are closed"
                )),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
        readers.join_all().await;
    }

    async fn read(self: Arc<Self>, mut socket: impl AsyncRead + Unpin, prefix: String) {
        let (mut frames, mut buffer, mut deadline, mut is_first) =
            (Frames::new(self.protocol), Vec::with_capacity(READ_BYTES), None, true);
        loop {
            buffer.clear();
            self.wait(&mut deadline, socket.read_buf(&mut buffer)).await;
            if std::mem::take(&mut is_first) && foreign(&buffer).is_some() {
                return;
            }
            let mut events = BatchBuilder::default();
            let mut add = |message: &[u8]| _ = events.push_after(prefix.as_bytes(), message);
            self.feed.outlet.cut.fetch_add(frames.feed(&buffer, &mut add), Relaxed);
            if buffer.is_empty() {
                frames.flush(&mut add);
                return self.send(events).await;
            }
            self.send(events).await;
        }
    }

    async fn receive<F: Future>(
        &self,
        readable: impl Fn() -> F,
        take: impl Fn(&mut [u8]) -> io::Result<(usize, Option<SocketAddr>)>,
        dropped: impl Fn() -> Option<u64>,
    ) {
        let mut counted = 0;
        // The extra byte reveals a datagram that is too long.
        let (mut buffer, mut deadline) = (vec![0; MAX_DATAGRAM_BYTES + 1], None);
        while self.wait(&mut deadline, readable()).await.is_some() {
            let mut events = BatchBuilder::default();
            while events.bytes() < MAX_DATAGRAM_BYTES
                && let Ok((len, peer)) = take(&mut buffer)
            {
                if len > MAX_DATAGRAM_BYTES && self.feed.outlet.cut.fetch_add(1, Relaxed) == 0 {
                    self.feed
                        .outlet
                        .say("a datagram is over the limit of 256 KiB; such datagrams are truncated");
                }
                self.protocol
                    .messages(&buffer[..len.min(MAX_DATAGRAM_BYTES)])
                    .for_each(|message| _ = events.push_after(prefix_of(peer).as_bytes(), message));
            }
            // Only a full queue drops datagrams, so there are always events to carry the count.
            if let Some(total) = dropped().filter(|total| *total > counted) {
                self.feed.outlet.producer.count_dropped(total - std::mem::replace(&mut counted, total));
            }
            self.send(events).await;
        }
    }

    async fn send(&self, mut events: BatchBuilder) {
        if events.events() == 0 {
            return;
        }
        let format = self.format.get_or_init(|| self.protocol.format_of(events.contents()));
        let labels = [(PREFIX_LABEL, "peer"), (FORMAT_LABEL, format.name()), (WRITTEN_LABEL, "syslog")];
        let labels = &labels[..if self.protocol == Protocol::Syslog { 3 } else { 2 }];
        // When stopping, give up after `DRAIN`. Otherwise a full spool would block a reload for ever.
        if self.wait(&mut None, self.feed.send(&mut events, labels, None)).await.is_none()
            && events.events() > 0
        {
            self.feed.outlet.producer.count_dropped(events.events() as u64);
        }
    }
}
