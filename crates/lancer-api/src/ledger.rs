//! The routes for the ledger, flushing and dead letters.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_auth::Caller;
use lancer_catalog::HISTORY_MS;
use lancer_model::access::Scope;
use lancer_model::api::{Audit, DeadLetter};
use lancer_model::{Period, now_ms};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{Api, Error, Named, Result, sinks};

/// Long enough for a failing sink to have been tried again.
pub(crate) const FLUSH_PATIENCE: Duration = Duration::from_secs(7);
const MAX_DEAD_LETTERS: usize = 100_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct FlushOptions {
    /// Only this stream.
    stream: Option<String>,
}

/// Returns once the sinks and the ledger have committed all that was accepted.
#[utoipa::path(post, path = "/v1/flush", params(FlushOptions), responses((status = NO_CONTENT)))]
pub(crate) async fn flush(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Query(options): Query<FlushOptions>,
) -> Result<StatusCode> {
    let streams = match &options.stream {
        Some(name) => vec![caller.require(Scope::Read, name).map(|()| api.stream(name, &caller))??],
        None => api.streams(&caller),
    };
    let flushed = api.stop.run_until_cancelled(api.collector.flush(&streams, FLUSH_PATIENCE)).await;
    flushed.ok_or_else(|| Error::unavailable("the server is stopping"))??;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct AuditOptions {
    /// Only events that arrived this recently, such as `1h`, rounded out to a whole minute.
    #[param(value_type = Option<String>)]
    since: Option<Period>,
    /// Also read each sink, and compare what it holds with what was committed.
    #[serde(default)]
    verify: bool,
}

/// Returns a stream's ledger.
#[utoipa::path(get, path = "/v1/streams/{stream}/audit", params(("stream" = String, Path), AuditOptions), responses((status = OK, body = Audit)))]
pub(crate) async fn audit(
    State(api): State<Api>,
    Named(stream): Named,
    Query(options): Query<AuditOptions>,
) -> Result<Json<Audit>> {
    let since_ms =
        options.since.map(|since| now_ms() - since.ms()).filter(|since_ms| *since_ms > stream.created_ms);
    if since_ms.is_some() && options.since.is_some_and(|since| since.ms() > HISTORY_MS) {
        return Err(Error::invalid(
            "the ledger keeps its counts by time for 14 days; leave out `since` for the totals",
        ));
    }
    Ok(Json(api.collector.audit(&stream, since_ms, options.verify).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct DeadLetterOptions {
    /// Only this sink's dead letters.
    sink: Option<String>,
    /// How many at most; 100 by default, and up to 100,000.
    limit: Option<usize>,
}

/// Lists the events that a stream's sinks set aside, oldest first.
#[utoipa::path(get, path = "/v1/streams/{stream}/dead-letters", params(("stream" = String, Path), DeadLetterOptions), responses((status = OK, body = Vec<DeadLetter>)))]
pub(crate) async fn dead_letters(
    State(api): State<Api>,
    Named(stream): Named,
    Query(options): Query<DeadLetterOptions>,
) -> Result<Json<Vec<DeadLetter>>> {
    sinks::choose(&stream, options.sink.as_ref())?;
    let limit = options.limit.unwrap_or(100);
    if limit > MAX_DEAD_LETTERS {
        return Err(Error::invalid(format!("`limit` must be at most {MAX_DEAD_LETTERS}")));
    }
    Ok(Json(api.collector.dead_letters(&stream, options.sink.as_deref(), limit).await?))
}
