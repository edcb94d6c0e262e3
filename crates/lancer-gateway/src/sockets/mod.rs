//! Syslog and raw lines, over TCP and UDP.
//!
//! These senders get no acknowledgement and have no identities. So the events of all a listener's senders are
//! [gathered](gather) into batches, with the gateway as their producer.

mod gather;
mod tcp;
mod udp;

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use gather::Gatherer;
pub use lancer_framing::Protocol;
use lancer_tasks::Stop;

use crate::{Gateway, Listener, Tls};

/// The sockets of one address, and the stream that they feed.
pub struct SocketInput {
    protocol: Protocol,
    stream: String,
    address: SocketAddr,
    tcp: Option<Listener>,
    udp: Option<UdpSocket>,
}

impl SocketInput {
    /// Listens on TCP if `tcp` is `Some`, with the TLS inside it if any, and on UDP if `udp` is true.
    pub fn bind(
        protocol: Protocol,
        stream: &str,
        wanted: SocketAddr,
        tcp: Option<Option<Tls>>,
        udp: bool,
    ) -> io::Result<Self> {
        // A port that the system chose for TCP may be taken for UDP.
        let mut tries = if wanted.port() == 0 { 0..10 } else { 0..0 };
        loop {
            let tcp = tcp.clone().map(|tls| Listener::bind(wanted, tls)).transpose()?;
            let address = tcp.as_ref().map_or(wanted, Listener::address);
            match udp.then(|| udp::bind(address)).transpose() {
                Ok(udp) => {
                    return Ok(Self {
                        protocol,
                        stream: stream.to_owned(),
                        address: udp.as_ref().map_or(Ok(address), UdpSocket::local_addr)?,
                        tcp,
                        udp,
                    });
                }
                Err(error) => _ = tries.next().ok_or(error)?,
            }
        }
    }

    /// Its address, with the port that it was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Gateway {
    /// Takes events until asked to stop, and then stores all that has already arrived.
    pub async fn serve_sockets(self, input: SocketInput, stop: Stop) {
        let SocketInput { protocol, stream, address, tcp, udp } = input;
        let (gatherer, readers_done) = (Arc::new(Gatherer::default()), Stop::new());
        let tcp = async {
            let Some(listener) = tcp else { return };
            let reader =
                tcp::Reader::new(protocol, gatherer.clone(), self.0.settings.idle_timeout, stop.clone());
            self.accept(
                &format!("{protocol}_tcp"),
                listener,
                &stop,
                |_| Vec::new(),
                move |connection| reader.clone().read(connection),
            )
            .await;
        };
        let udp = async {
            let Some(socket) = udp else { return };
            let (gatherer, stats, stop) = (
                gatherer.clone(),
                self.0.stats.add_listener(&format!("{protocol}_udp"), address),
                stop.clone(),
            );
            let (done, ended) = tokio::sync::oneshot::channel::<()>();
            let runtime = tokio::runtime::Handle::current();
            // A thread of its own, so that no other work makes the kernel drop datagrams.
            std::thread::spawn(move || {
                udp::read(&socket, protocol, &gatherer, &stats, &stop, &runtime);
                drop(done);
            });
            _ = ended.await;
        };
        let read = async {
            tokio::join!(tcp, udp);
            readers_done.cancel();
        };
        // Lift the rate limits on shutdown, because events that are not stored now are lost.
        let hurry = async {
            stop.cancelled().await;
            self.0.rates.lift();
        };
        tokio::join!(read, hurry, gatherer.deliver(&self, protocol, &stream, &readers_done));
    }
}
