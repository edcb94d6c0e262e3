//! Looking at events.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::StreamExt;
use lancer_auth::{Caller, Denial};
use lancer_model::api::{Accepted, QueryRequest, RowsLine, SearchRequest};
use lancer_model::{Period, now_ms};
use lancer_query::Answer;

use serde::Deserialize;
use utoipa::IntoParams;

use crate::{Api, Named, Result};

const NDJSON: &str = "application/x-ndjson";

/// Accepts events: NDJSON, a JSON array, concatenated or pretty-printed objects, or lines of text; plain,
/// gzip or zstd. All are stored or none, and the answer comes once they are durable.
#[utoipa::path(
    post,
    path = "/v1/streams/{stream}/events",
    params(("stream" = String, Path), ("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key and events is delivered only once")),
    request_body(content = String, content_type = "application/x-ndjson"),
    responses(
        (status = OK, body = Accepted),
        (status = PAYLOAD_TOO_LARGE, description = "Over 32 MiB or 1,000,000 events"),
        (status = TOO_MANY_REQUESTS, description = "Back-pressure. Nothing was stored"),
    )
)]
#[expect(dead_code, reason = "the gateway serves this route; it is only described here")]
fn post_events() {}

/// Accepts OpenTelemetry logs, in Protobuf or JSON.
#[utoipa::path(
    post,
    path = "/v1/logs",
    params(("X-Lancer-Stream" = Option<String>, Header, description = "The stream for the logs; `otlp` by default")),
    request_body(content = String, content_type = "application/x-protobuf"),
    responses((status = OK))
)]
#[expect(dead_code, reason = "the gateway serves this route; it is only described here")]
fn post_logs() {}

/// Accepts documents as Elasticsearch's bulk API does. Each index names a stream.
#[utoipa::path(
    post,
    path = "/elasticsearch/_bulk",
    request_body(content = String, content_type = "application/x-ndjson"),
    responses((status = OK, body = Object))
)]
#[expect(dead_code, reason = "the gateway serves this route; it is only described here")]
fn post_bulk() {}

/// Runs one read-only SQL query, in which each stream is a table.
#[utoipa::path(post, path = "/v1/query", responses((status = OK, body = RowsLine, content_type = NDJSON)))]
pub(crate) async fn query(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<QueryRequest>,
) -> Result<Response> {
    Ok(stream_lines(api.engine.query(request, caller.grant.clone()).await?, api, caller))
}

/// Finds events in every stream that the token may read, the newest first.
#[utoipa::path(post, path = "/v1/search", responses((status = OK, body = RowsLine, content_type = NDJSON)))]
pub(crate) async fn search(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<SearchRequest>,
) -> Result<Response> {
    Ok(stream_lines(api.engine.search(request, caller.grant.clone(), api.stop.clone()).await?, api, caller))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct TailOptions {
    /// Only rows for which this SQL predicate is true.
    #[serde(rename = "where")]
    filter: Option<String>,
    /// Start this far back, such as `1m`, instead of now.
    #[param(value_type = Option<String>)]
    since: Option<Period>,
}

/// Follows a stream's events as they arrive.
#[utoipa::path(get, path = "/v1/streams/{stream}/tail", params(("stream" = String, Path), TailOptions), responses((status = OK, body = RowsLine, content_type = NDJSON)))]
pub(crate) async fn tail(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Named(stream): Named,
    Query(options): Query<TailOptions>,
) -> Result<Response> {
    let since_ms = options.since.map(|since| now_ms() - since.ms());
    let lines = api.engine.tail(stream, options.filter.as_deref(), since_ms, api.stop.clone()).await?;
    Ok(stream_lines(lines, api, caller))
}

/// Streams a response for as long as the caller's token stays valid.
fn stream_lines(lines: Answer, api: Api, caller: Caller) -> Response {
    let mut lines = lines.take_until(Box::pin(api.access.revoked(caller)));
    let with_reason = futures::stream::poll_fn(move |context| {
        let last_line =
            |refusal: Denial| format!("{}\n", serde_json::json!(RowsLine::Error(refusal.to_string()))).into();
        lines.poll_next_unpin(context).map(|line| line.or_else(|| lines.take_result().map(last_line)))
    });
    ([(header::CONTENT_TYPE, NDJSON)], Body::from_stream(with_reason.map(Ok::<_, Infallible>)))
        .into_response()
}
