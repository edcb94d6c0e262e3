//! Accepting TCP connections, with their limit and their TLS, for any protocol.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lancer_tasks::{Stop, pause};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::{Gateway, ListenerStats, Refusal, Tls};

/// Every client reconnects at once after a restart.
const BACKLOG: u32 = 4096;
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A connection, plain or inside TLS.
pub(crate) struct Connection {
    pub(crate) socket: Box<dyn Io>,
    pub(crate) peer: SocketAddr,
    pub(crate) stats: Arc<ListenerStats>,
}

/// A TCP socket that is listening.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
}

impl Listener {
    /// Starts listening.
    pub fn bind(address: SocketAddr, tls: Option<Tls>) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Connections inherit this, so that those of a host that has vanished are closed.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)?, tls })
    }

    /// Its socket and its TLS, for a protocol that agrees on TLS in its own way.
    pub fn into_parts(self) -> (TcpListener, Option<Tls>) {
        (self.socket, self.tls)
    }

    /// The same listener, which tells TLS clients that it speaks HTTP/2. Clients of gRPC insist on that.
    pub(crate) fn for_http2(self) -> Self {
        Self { tls: self.tls.map(|tls| tls.offering(b"h2")), ..self }
    }

    /// Its address, with the port that it was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Gateway {
    /// Runs `converse` on each connection until asked to stop, then waits for them to end. `excuse` encodes a refusal in the
    /// protocol, for a connection that is turned away.
    pub(crate) async fn accept<F: Future<Output = ()> + Send>(
        &self,
        protocol: &str,
        listener: Listener,
        stop: &Stop,
        excuse: fn(&Refusal) -> Vec<u8>,
        converse: impl Fn(Connection) -> F + Clone + Send + 'static,
    ) {
        let (stats, connections, limit) = (
            self.0.stats.add_listener(protocol, listener.address),
            TaskTracker::new(),
            self.0.settings.max_connections,
        );
        let patience = self.longest_pause();
        while let Some(accepted) = stop.run_until_cancelled(listener.socket.accept()).await {
            let (socket, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a {protocol} connection: {error}");
                    pause(stop, Duration::from_secs(1)).await;
                    continue;
                }
            };
            if stats.connections.load(Relaxed) >= limit as u64 {
                let refusal = Refusal::Unavailable(format!(
                    "the server has reached its limit of {limit} connections; --max-connections raises it"
                ));
                stats.turn_away(peer, &refusal);
                let secured = secure(socket, listener.tls.clone(), Duration::from_secs(1), excuse);
                tokio::spawn(async move { say_and_close(secured.await.ok()??, excuse(&refusal)).await });
                continue;
            }
            stats.connections.fetch_add(1, Relaxed);
            let (tls, stats, converse) = (listener.tls.clone(), stats.clone(), converse.clone());
            connections.spawn(async move {
                // Boxed, so that an idle connection does not keep the room that a handshake needs.
                match Box::pin(secure(socket, tls, patience, excuse)).await {
                    Ok(Some(socket)) => converse(Connection { socket, peer, stats: stats.clone() }).await,
                    Ok(None) => {}
                    Err(error) => stats.turn_away(peer, &error),
                }
                stats.connections.fetch_sub(1, Relaxed);
            });
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }
}

impl ListenerStats {
    /// Counts a connection that is not served. Logs the first ten, and then each time the count doubles.
    pub(crate) fn turn_away(&self, peer: SocketAddr, cause: &dyn std::fmt::Display) {
        let count = self.turned_away.fetch_add(1, Relaxed) + 1;
        if count <= 10 || count.is_power_of_two() {
            tracing::warn!("{} on {} turned away {}: {cause}", self.protocol, self.address, peer.ip());
        }
    }
}

/// Does the TLS handshake, if any. `None` if the client left without sending anything, as a load balancer's probe does.
async fn secure(
    socket: TcpStream,
    tls: Option<Tls>,
    patience: Duration,
    excuse: fn(&Refusal) -> Vec<u8>,
) -> io::Result<Option<Box<dyn Io>>> {
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Some(Box::new(socket))) };
    let handshake = async {
        let mut first = [0];
        if socket.peek(&mut first).await? == 0 {
            return Ok(None);
        } else if first != [HANDSHAKE] {
            let refusal =
                Refusal::invalid("this port speaks TLS; connect with https://, or turn TLS on in the client");
            say_and_close(socket, excuse(&refusal)).await;
            return Err(io::Error::other(refusal));
        }
        Ok(Some(Box::new(tls.acceptor().accept(socket).await?) as _))
    };
    timeout(patience, handshake).await?
}

async fn say_and_close(mut socket: impl Io, words: Vec<u8>) -> Option<()> {
    // An HTTP client treats a response that arrives before its request as an error.
    _ = timeout(Duration::from_millis(250), socket.read(&mut [0])).await;
    socket.write_all(&words).await.and(socket.shutdown().await).ok()?;
    let_pass(socket).await;
    Some(())
}

/// Drains a socket briefly. Closing with bytes unread would reset the connection, and the last reply could be lost.
pub(crate) async fn let_pass(mut socket: impl AsyncRead + Unpin) {
    _ = timeout(Duration::from_millis(250), tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
}
