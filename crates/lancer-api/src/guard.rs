//! Which scope each route needs. One that is not listed needs `admin`.

use axum::RequestPartsExt;
use axum::extract::{MatchedPath, Path, Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use lancer_auth::{Denial, Door};
use lancer_model::access::Scope::{self, Admin, Ingest, Read};

use crate::Api;

const SYNC_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

enum Need {
    Nothing,
    AnyToken,
    /// This scope for some stream. The route itself keeps to those streams.
    Some(Scope),
    /// One of these for the stream in the path.
    Either(&'static [Scope]),
    /// All of these for it.
    All(&'static [Scope]),
}

fn need_of(method: &str, path: &str) -> Need {
    let method = if method == "HEAD" { "GET" } else { method };
    match (method, path, path.strip_prefix("/v1/streams/{stream}")) {
        (_, "/healthz" | "/readyz", _) => Need::Nothing,
        ("GET", "/v1/server" | "/v1/caller" | "/v1/openapi.json", _) => Need::AnyToken,
        ("GET", "/v1/streams" | "/v1/alerts" | "/v1/agents" | "/v1/status" | "/metrics", _)
        | ("GET", "/v1/overview" | "/v1/report" | "/v1/alerts/history" | "/v1/silences", _)
        | ("POST", "/v1/query" | "/v1/search" | "/v1/backtest" | "/v1/flush", _) => Need::Some(Read),
        ("GET", _, Some("/format")) => Need::Either(&[Read, Ingest]),
        ("POST", _, Some("/format" | "/agents")) => Need::All(&[Ingest]),
        ("GET", _, Some("" | "/schema" | "/schema/changes" | "/revisions" | "/suggestion" | "/tail"))
        | ("GET", _, Some("/audit" | "/hour" | "/traffic" | "/producers" | "/silences" | "/memos"))
        | ("GET", _, Some("/results" | "/results/daily" | "/rules" | "/rules/history" | "/rules/failure")) => {
            Need::All(&[Read])
        }
        // A recording can page someone, which a token in a web page must not be able to do.
        ("POST", _, Some("/results")) => Need::All(&[Ingest, Read]),
        _ => Need::Some(Admin),
    }
}

/// Lets a request through with its [`Caller`](lancer_auth::Caller), or refuses it.
pub(crate) async fn guard(
    State(api): State<Api>,
    path: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, Denial> {
    let (mut parts, body) = request.into_parts();
    let need = need_of(parts.method.as_str(), path.as_str());
    if !matches!(need, Need::Nothing) {
        catch_up(&api).await;
        let (caller, stream) = (api.access.admit(&parts, Door::Management)?, named(&mut parts).await);
        match need {
            Need::Nothing | Need::AnyToken => {}
            Need::Some(scope) => caller.require_any(scope)?,
            Need::Either(scopes) => scopes
                .iter()
                .map(|scope| caller.require(*scope, &stream))
                .reduce(Result::or)
                .unwrap_or(Ok(()))?,
            Need::All(scopes) => scopes.iter().try_for_each(|scope| caller.require(*scope, &stream))?,
        }
        parts.extensions.insert(caller);
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}

/// So that a change made through one node is seen at once through another. Without the catalog, memory will do.
pub(crate) async fn catch_up(api: &Api) {
    _ = tokio::time::timeout(SYNC_PATIENCE, api.buffer.catalog().sync()).await;
}

async fn named(parts: &mut Parts) -> String {
    parts.extract::<Path<String>>().await.map(|Path(name)| name).unwrap_or_default()
}
