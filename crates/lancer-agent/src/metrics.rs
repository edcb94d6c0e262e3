//! `/metrics`, in Prometheus's text format.

use std::collections::VecDeque;

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use lancer_model::MetricsPage;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::config::Config;
use crate::{Outlets, say};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7072";
/// A further connection closes the oldest, so that idle clients cannot use up file descriptors or block a scrape.
const MAX_CONNECTIONS: usize = 16;

pub async fn serve(config: &Config, outlets: watch::Receiver<Outlets>) -> Result<()> {
    let listener = match config.metrics.as_deref() {
        Some("off" | "false") => return Ok(()),
        Some(address) => {
            TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?
        }
        // The default address is optional: failing to bind it must not stop the logs.
        None => match TcpListener::bind(DEFAULT_ADDRESS).await {
            Ok(listener) => listener,
            Err(error) => {
                say(&format!(
                    "cannot serve metrics on {DEFAULT_ADDRESS}: {error}; choose another address with --metrics"
                ));
                return Ok(());
            }
        },
    };
    let router = Router::new().route("/metrics", get(async move || page(&outlets.borrow())));
    tokio::spawn(answer(listener, router));
    Ok(())
}

async fn answer(mut listener: TcpListener, router: Router) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        // This `accept` retries after errors.
        let socket = TokioIo::new(Listener::accept(&mut listener).await.0);
        open.retain(|connection| !connection.is_finished());
        if open.len() == MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            _ = oldest.await;
        }
        let service = TowerToHyperService::new(router.clone());
        open.push_back(tokio::spawn(http1::Builder::new().serve_connection(socket, service)));
    }
}

fn page(outlets: &Outlets) -> String {
    let mut page = MetricsPage::default();
    for (stream, outlet) in outlets.iter() {
        let (report, acknowledged) = (outlet.report(""), outlet.producer.progress().borrow().acknowledged);
        let [events, bytes, cut] =
            [&outlet.read[0], &outlet.read[1], &outlet.cut].map(|count| count.load(Relaxed));
        for (name, help, value) in [
            ("agent_events_read_total", "Events read since the agent started.", events),
            ("agent_bytes_read_total", "The size of the events read.", bytes),
            ("agent_events_acknowledged_total", "Events that the server has made durable.", acknowledged),
            ("agent_events_cut_total", "Times that an overlong event was cut.", cut),
            ("agent_events_spooled", "Events that wait for the server.", report.spooled),
            ("agent_files", "Files that are followed.", report.files),
            (
                "agent_unread_bytes",
                "Bytes of the followed files that have not been read.",
                report.unread_bytes,
            ),
            ("agent_behind_seconds", "How long there has been a backlog.", report.behind_s),
            ("agent_problems", "Problems that stop reading or sending.", report.problems.len() as u64),
        ] {
            page.add(name, help, &[("stream", stream)], value);
        }
    }
    page.into_text()
}
