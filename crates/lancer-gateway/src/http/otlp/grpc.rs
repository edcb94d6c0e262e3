//! OTLP's logs over gRPC.
//!
//! `tonic` writes the answers. A request is read as any HTTP body is, because `tonic` would buffer it outside the
//! gateway's limits on memory, and before its token has been checked.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderName, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use lancer_tasks::Stop;
use prost::Message;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::codec::{EncodeBody, EncodeBuf, Encoder};
use tonic::{Code, Status};

use super::messages::Answer;
use crate::http::text_of;
use crate::listener::Connection;
use crate::{Gateway, Listener, Refusal, STALL_TIMEOUT};

const EXPORT: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
/// An exporter connects again when it has something to send.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
const CALLS_AT_ONCE: u32 = 16;
/// How much of each call may arrive before it is read. A connection has room for all, so no call holds up another.
const WINDOW_BYTES: u32 = 256 << 10;
const MAX_METADATA_BYTES: u32 = 64 << 10;

impl Gateway {
    /// Serves OTLP over gRPC until asked to stop, and then finishes the calls under way.
    pub async fn serve_otlp_grpc(self, listener: Listener, stop: Stop) {
        let (gateway, stopped) = (self.clone(), stop.clone());
        let converse = move |connection| gateway.clone().converse_grpc(connection, stopped.clone());
        self.accept("otlp_grpc", listener.for_http2(), &stop, |_| Vec::new(), converse).await;
    }

    async fn converse_grpc(self, Connection { socket, .. }: Connection, stop: Stop) {
        let (idle, (called, mut calls)) =
            (self.0.settings.idle_timeout.unwrap_or(IDLE_TIMEOUT), watch::channel(()));
        let service = service_fn(move |request: Request<_>| {
            called.send_replace(());
            let gateway = self.clone();
            async move { Ok::<_, Infallible>(gateway.export(request.map(Body::new)).await) }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_concurrent_streams(CALLS_AT_ONCE).max_header_list_size(MAX_METADATA_BYTES);
        builder
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(CALLS_AT_ONCE * WINDOW_BYTES);
        let mut connection = Box::pin(builder.serve_connection(TokioIo::new(socket), service));
        let quiet = async { while let Ok(Ok(())) = timeout(idle, calls.changed()).await {} };
        tokio::select! {
            _ = &mut connection => {}
            _ = stop.run_until_cancelled(quiet) => {
                connection.as_mut().graceful_shutdown();
                _ = timeout(2 * STALL_TIMEOUT, connection).await;
            }
        }
    }

    async fn export(self, request: Request<Body>) -> Response {
        let (request, body) = request.into_parts();
        if request.uri.path() != EXPORT {
            return Status::unimplemented("Lancer takes logs, and no traces or metrics").into_http();
        }
        let encoding = text_of(&request.headers, HeaderName::from_static("grpc-encoding"));
        match super::take(self.clone(), request, body, false, |upload| upload.into_message(encoding)).await {
            Ok(answer) => {
                let body = EncodeBody::new_server(
                    Answers,
                    futures::stream::iter([Ok(answer)]),
                    None,
                    Default::default(),
                    None,
                );
                ([(header::CONTENT_TYPE, "application/grpc")], Body::new(body)).into_response()
            }
            Err(refusal) => {
                self.0
                    .stats
                    .refused
                    .fetch_add((refusal.status() != StatusCode::TOO_MANY_REQUESTS).into(), Relaxed);
                Status::new(code_of(&refusal), refusal.to_string()).into_http()
            }
        }
    }
}

/// Maps a refusal to a gRPC code. All exporters retry `Unavailable`; only some retry `ResourceExhausted`, so it is unused.
fn code_of(refusal: &Refusal) -> Code {
    match refusal.status() {
        _ if refusal.may_pass() => Code::Unavailable,
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        StatusCode::NOT_FOUND => Code::NotFound,
        _ => Code::InvalidArgument,
    }
}

struct Answers;

impl Encoder for Answers {
    type Item = Answer;
    type Error = Status;

    fn encode(&mut self, answer: Answer, bytes: &mut EncodeBuf<'_>) -> Result<(), Status> {
        answer.encode(bytes).map_err(|error| Status::internal(error.to_string()))
    }
}
