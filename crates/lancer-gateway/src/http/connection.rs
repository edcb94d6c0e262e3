//! One HTTP connection. Between requests it gives up hyper's buffers, which grow to the largest body.

use std::convert::Infallible;
use std::io::Cursor;
use std::pin::Pin;
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::poll_fn;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lancer_tasks::Stop;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::listener::Io;

/// The buffer limit for a request's head, and for each read of its body.
const MAX_BUFFER_BYTES: usize = 256 << 10;
/// How long a connection keeps its buffers after an answer. It is short, so that a burst of connections takes little memory.
const REST_AFTER: Duration = Duration::from_millis(100);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) async fn converse(mut socket: Box<dyn Io>, router: Router, idle: Duration, stop: Stop) {
    while let Some(Ok(Ok(first))) = stop.run_until_cancelled(timeout(idle, socket.read_u8())).await {
        let (mut unread, mut may_rest) = (Bytes::from(vec![first]), true);
        while !unread.is_empty() {
            // Boxed, so that an idle connection does not keep this future's memory.
            let Some(rested) = Box::pin(serve(socket, unread, may_rest, &router, idle, &stop)).await else {
                return;
            };
            // Part of a request's head has arrived. Resting again would restart its timeout, so a slow client could stay forever.
            ((socket, unread), may_rest) = (rested, false);
        }
    }
}

/// Answers requests. Returns the socket, with the bytes that have been read ahead, if the connection goes idle.
async fn serve(
    socket: Box<dyn Io>,
    unread: Bytes,
    may_rest: bool,
    router: &Router,
    idle: Duration,
    stop: &Stop,
) -> Option<(Box<dyn Io>, Bytes)> {
    let (is_answered, answered) = watch::channel(false);
    let router = TowerToHyperService::new(router.clone());
    let service = service_fn(|request| {
        is_answered.send_replace(false);
        let (response, is_answered) = (router.call(request), is_answered.clone());
        Box::pin(async move {
            let response = response.await?;
            // Nothing here knows when a streamed answer ends.
            is_answered.send_replace(may_rest && response.body().size_hint().exact().is_some());
            Ok::<_, Infallible>(response)
        })
    });
    let (reader, writer) = tokio::io::split(socket);
    let socket = TokioIo::new(tokio::io::join(Cursor::new(unread).chain(reader), writer));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(idle).max_buf_size(MAX_BUFFER_BYTES);
    let mut connection = builder.serve_connection(socket, service);
    let is_resting = tokio::select! {
        _ = &mut connection => return None,
        () = stop.cancelled() => false,
        () = quiet(answered) => true,
    };
    // This ends at once between requests. In the middle of one, the connection closes when that is over.
    Pin::new(&mut connection).graceful_shutdown();
    let ended = poll_fn(|context| connection.poll_without_shutdown(context)).now_or_never();
    if ended.is_none() {
        _ = connection.await;
        return None;
    }
    let parts = connection.into_parts();
    let (reader, writer) = parts.io.into_inner().into_inner();
    let mut socket = reader.into_inner().1.unsplit(writer);
    if is_resting && matches!(ended, Some(Ok(()))) {
        return Some((socket, Bytes::copy_from_slice(&parts.read_buf)));
    }
    _ = timeout(SHUTDOWN_TIMEOUT, socket.shutdown()).await;
    None
}

/// Returns once no request has followed an answer for a while.
async fn quiet(mut answered: watch::Receiver<bool>) {
    while answered.wait_for(|is_answered| *is_answered).await.is_ok()
        && timeout(REST_AFTER, answered.changed()).await.is_ok()
    {}
}
