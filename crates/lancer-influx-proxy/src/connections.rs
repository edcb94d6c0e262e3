//! Accepts client connections, up to a limit that leaves file descriptors for the spool and the replicas.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Refusal;

const MAX_CONNECTIONS: u64 = 10_000;
/// The time allowed from the end of one response to the end of the next request's head.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How many connections over the limit may be getting their refusal at once, and how long each may take.
const MAX_REFUSING: usize = 32;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) async fn serve(listener: TcpListener, router: Router) -> Infallible {
    // A client's query takes another descriptor, to a replica.
    let limit =
        getrlimit(Resource::Nofile).current.map_or(MAX_CONNECTIONS, |files| MAX_CONNECTIONS.min(files / 3));
    let full = Router::new().fallback(async move || {
        Refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the proxy has reached its limit of {limit} connections"),
        )
    });
    let (mut served, mut refused) = (JoinSet::new(), JoinSet::new());
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => TokioIo::new(socket),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        while served.try_join_next().is_some() {}
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        if (served.len() as u64) < limit {
            served.spawn(http.serve_connection(socket, TowerToHyperService::new(router.clone())));
        } else {
            if refused.len() >= MAX_REFUSING {
                refused.join_next().await;
            }
            let refusal =
                http.keep_alive(false).serve_connection(socket, TowerToHyperService::new(full.clone()));
            refused.spawn(timeout(REFUSAL_TIMEOUT, refusal));
        }
    }
}
