//! `/metrics`, in Prometheus's text format.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::config::Config;
use crate::{Outlets, say};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7072";
/// A further connection closes the oldest, so that idle clients cannot use up file descriptors or block a scrape.
const MAX_CONNECTIONS: usize = 16;
const METRICS: [(&str, &str); 9] = [
    ("events_read_total", "Events read since the agent started."),
    ("bytes_read_total", "Their size."),
    ("events_acknowledged_total", "Those that the server has made durable."),
    ("events_cut_total", "Times that an overlong event was cut."),
    ("events_spooled", "Events that wait for the server."),
    ("files", "Files that are followed."),
    ("unread_bytes", "What they hold that has not been read."),
    ("behind_seconds", "For how long there has been a backlog."),
    ("problems", "Things that keep it from reading or sending."),
];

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
    let values = outlets.iter().map(|(stream, outlet)| {
        let (report, acknowledged) = (outlet.report(""), outlet.producer.progress().borrow().acknowledged);
        let [events, bytes, cut] =
            [&outlet.read[0], &outlet.read[1], &outlet.cut].map(|count| count.load(Relaxed));
        (
            stream,
            [
                events,
                bytes,
                acknowledged,
                cut,
                report.spooled,
                report.files,
                report.unread_bytes,
                report.behind_s,
                report.problems.len() as u64,
            ],
        )
    });
    let (values, mut page): (Vec<_>, _) = (values.collect(), String::new());
    for (at, (name, help)) in METRICS.into_iter().enumerate() {
        _ = writeln!(
            page,
            "# HELP lancer_agent_{name} {help}\n# TYPE lancer_agent_{name} {}",
            if name.ends_with("_total") { "counter" } else { "gauge" }
        );
        values.iter().for_each(|(stream, values)| {
            _ = writeln!(page, "lancer_agent_{name}{{stream=\"{stream}\"}} {}", values[at])
        });
    }
    page
}
