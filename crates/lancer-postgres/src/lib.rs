//! Read-only queries over the PostgreSQL protocol, with a token as the password.
//!
//! Messages are read and written by the `pgwire` crate. Its server loop is not used: that takes messages of 1 GiB before a
//! password, and keeps any number of statements.

mod greeting;
mod parameters;
mod results;
mod session;
mod values;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lancer_auth::Access;
use lancer_gateway::Listener;
use lancer_query::Engine;
use lancer_tasks::{Stop, pause};
use tokio::sync::{Notify, Semaphore};

const MAX_CONNECTIONS: usize = 200;
/// Connections past the limit are sent an error, but only this many may be waiting for it.
const MAX_REFUSED: usize = 56;

/// What a client sends to cancel a query: a number for its connection, and a secret.
type CancelKey = (i32, i32);

/// What all connections share.
#[derive(Clone)]
pub struct Server {
    engine: Engine,
    access: Access,
    max_connections: usize,
    /// How long a connection may send nothing.
    idle: Duration,
    /// The signal that cancels each connection's running query, by its cancel key.
    cancellers: Arc<Mutex<HashMap<CancelKey, Arc<Notify>>>>,
}

impl Server {
    /// Creates a server that runs queries for callers whom `access` admits. `max_connections` is capped at a fixed limit.
    pub fn new(engine: Engine, access: Access, max_connections: usize, idle: Option<Duration>) -> Self {
        let (max_connections, idle) =
            (max_connections.min(MAX_CONNECTIONS), idle.unwrap_or(Duration::from_secs(3600)));
        Self { engine, access, max_connections, idle, cancellers: Arc::default() }
    }

    /// Serves connections until asked to stop.
    pub async fn serve(self, listener: Listener, stop: Stop) {
        let ((socket, tls), room) =
            (listener.into_parts(), Arc::new(Semaphore::new(self.max_connections + MAX_REFUSED)));
        while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
            let socket = match accepted {
                Ok((socket, _)) => socket,
                Err(error) => {
                    tracing::warn!("cannot accept a PostgreSQL connection: {error}");
                    pause(&stop, Duration::from_secs(1)).await;
                    continue;
                }
            };
            let Ok(permit) = room.clone().try_acquire_owned() else { continue };
            let (server, tls, stop, has_room) =
                (self.clone(), tls.clone(), stop.clone(), room.available_permits() >= MAX_REFUSED);
            tokio::spawn(async move {
                let converse = async {
                    match server.greet(socket, tls, has_room).await? {
                        Some((wire, caller)) => session::run(&server, wire, caller).await,
                        None => Ok(()),
                    }
                };
                if let Some(Err(error)) = stop.run_until_cancelled(converse).await {
                    tracing::debug!("a PostgreSQL connection has ended: {error}");
                }
                drop(permit);
            });
        }
    }
}
