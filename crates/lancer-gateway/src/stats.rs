//! What a gateway has done since it started.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use crate::lock;

/// A gateway's counters.
#[derive(Debug, Default)]
pub struct Stats {
    /// Times that a sender was told to wait.
    pub pushed_back: AtomicU64,
    /// Requests and connections that ended in any other refusal.
    pub refused: AtomicU64,
    /// How long queued batches took to become durable.
    pub acknowledgements: lancer_model::Durations,
    listeners: Mutex<Vec<Arc<ListenerStats>>>,
}

/// The counters of one listening socket.
#[derive(Debug)]
pub struct ListenerStats {
    /// The listener's protocol, such as `http` or `syslog_udp`.
    pub protocol: String,
    /// Where it listens.
    pub address: SocketAddr,
    /// Connections that are open now.
    pub connections: AtomicU64,
    /// Connections that were past the limit, or did not speak its protocol or its TLS.
    pub turned_away: AtomicU64,
    /// Times that a message over the limit was cut into two events.
    pub cut: AtomicU64,
    /// Datagrams that the kernel had no room for.
    pub dropped: AtomicU64,
}

impl Stats {
    /// Returns each listener's counters.
    pub fn listeners(&self) -> Vec<Arc<ListenerStats>> {
        lock(&self.listeners).clone()
    }

    pub(crate) fn add_listener(&self, protocol: &str, address: SocketAddr) -> Arc<ListenerStats> {
        let (connections, turned_away, cut, dropped) = Default::default();
        let stats = Arc::new(ListenerStats {
            protocol: protocol.to_owned(),
            address,
            connections,
            turned_away,
            cut,
            dropped,
        });
        lock(&self.listeners).push(stats.clone());
        stats
    }
}
