//! Liveness and readiness.

use axum::extract::State;

use crate::{Api, Error, Result};

/// Answers 200 for as long as the process runs.
#[utoipa::path(get, path = "/healthz", responses((status = OK, body = String)))]
pub(crate) async fn alive() -> &'static str {
    "ok\n"
}

/// Answers 200 while the server can take events: it is not stopping, and its buffer works.
#[utoipa::path(get, path = "/readyz", responses((status = OK, body = String), (status = SERVICE_UNAVAILABLE, description = "With the cause")))]
pub(crate) async fn ready(State(api): State<Api>) -> Result<&'static str> {
    if api.stop.is_cancelled() {
        return Err(Error::unavailable("the server is stopping"));
    }
    api.buffer.check_health().await?;
    // A cluster's gateways keep working without the catalog, so its outage must not mark them all unready.
    if api.buffer.catalog().node().is_none() {
        api.buffer.catalog().ping().await?;
    }
    Ok("ok\n")
}
