//! Reading datagrams of syslog or lines, and counting those that the kernel had to drop.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lancer_tasks::Stop;
use nix::sys::socket::{setsockopt, sockopt};
use system::receive;
use tokio::runtime::Handle;

use super::Protocol;

use super::gather::Gatherer;
use crate::ListenerStats;

const DATAGRAMS_AT_ONCE: usize = 64;
const MAX_DATAGRAM_BYTES: usize = 64 << 10;
/// The kernel gives as much of this as `net.core.rmem_max` allows.
const QUEUE_BYTES: usize = 16 << 20;
/// How often the reader checks whether to stop and, under back-pressure, counts dropped datagrams.
const TICK: Duration = Duration::from_millis(200);

pub(super) fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    _ = setsockopt(&socket, sockopt::RcvBuf, &QUEUE_BYTES);
    socket.set_read_timeout(Some(TICK))?;
    Ok(socket)
}

/// Blocks until it is asked to stop and has emptied the kernel's queue.
pub(super) fn read(
    socket: &UdpSocket,
    protocol: Protocol,
    gatherer: &Gatherer,
    stats: &ListenerStats,
    stop: &Stop,
    runtime: &Handle,
) {
    let (mut buffers, mut last_peer) =
        (vec![0; DATAGRAMS_AT_ONCE * MAX_DATAGRAM_BYTES], (None, String::new()));
    let mut drain_until = None;
    while drain_until.is_none_or(|deadline| Instant::now() < deadline) {
        while !gatherer.has_room() {
            _ = runtime.block_on(async { tokio::time::timeout(TICK, gatherer.room()).await });
            count_drops(socket, gatherer, stats);
        }
        let datagrams = receive(socket, &mut buffers).unwrap_or_default();
        // Only a full queue drops datagrams, so there are always events left to carry the count.
        count_drops(socket, gatherer, stats);
        gatherer.add(|add| {
            for ((len, peer), buffer) in datagrams.iter().zip(buffers.chunks(MAX_DATAGRAM_BYTES)) {
                if last_peer.0 != Some(*peer) {
                    last_peer = (Some(*peer), format!("{} ", peer.to_canonical()));
                }
                protocol.messages(&buffer[..*len]).for_each(|message| add(&last_peer.1, message));
            }
        });
        match drain_until {
            Some(_) if datagrams.is_empty() => break,
            None if stop.is_cancelled() => drain_until = Some(Instant::now() + 5 * TICK),
            _ => {}
        }
    }
}

fn count_drops(socket: &UdpSocket, gatherer: &Gatherer, stats: &ListenerStats) {
    let Some(total) = lancer_framing::dropped_datagrams(socket) else { return };
    let new = total.saturating_sub(stats.dropped.fetch_max(total, Relaxed));
    gatherer.missed.fetch_add(new, Relaxed);
    // Warn at the first drop, and then each time the total doubles.
    if total.checked_ilog2() != (total - new).checked_ilog2() {
        tracing::warn!(
            "the kernel has dropped {total} datagrams sent to {}; raise net.core.rmem_max, or use TCP",
            stats.address
        );
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io::IoSliceMut;
    use std::os::fd::AsRawFd;

    use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg};

    use super::*;

    /// Waits for a datagram, and takes as many as are there. Returns each one's length and sender.
    pub(super) fn receive(socket: &UdpSocket, buffers: &mut [u8]) -> io::Result<Vec<(usize, IpAddr)>> {
        let mut headers = MultiHeaders::<SockaddrStorage>::preallocate(DATAGRAMS_AT_ONCE, None);
        let mut slices: Vec<_> =
            buffers.chunks_mut(MAX_DATAGRAM_BYTES).map(|buffer| [IoSliceMut::new(buffer)]).collect();
        let ip = |from: SockaddrStorage| {
            from.as_sockaddr_in()
                .map(|v4| v4.ip().into())
                .or_else(|| Some(from.as_sockaddr_in6()?.ip().into()))
        };
        let received =
            recvmmsg(socket.as_raw_fd(), &mut headers, &mut slices, MsgFlags::MSG_WAITFORONE, None)?;
        Ok(received
            .map(|datagram| (datagram.bytes, datagram.address.and_then(ip).unwrap_or([0; 4].into())))
            .collect())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::*;

    pub(super) fn receive(socket: &UdpSocket, buffers: &mut [u8]) -> io::Result<Vec<(usize, IpAddr)>> {
        socket.recv_from(&mut buffers[..MAX_DATAGRAM_BYTES]).map(|(len, from)| vec![(len, from.ip())])
    }
}
