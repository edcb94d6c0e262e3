//! The scope that each route needs. An unlisted route needs `admin`. Requests that pass go into the audit log.

use axum::RequestPartsExt;
use axum::extract::{MatchedPath, Path, Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use lancer_auth::{Denial, Door};
use lancer_model::access::Scope::{self, Admin, Edit, Ingest, Read};

use crate::Api;
use crate::audit_log::{Deed, Record, action_of};

const SYNC_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

enum Need {
    Nothing,
    /// Needs no token, but is refused to other sites' pages.
    OwnPage,
    AnyToken,
    /// This scope for at least one stream. The handler limits itself to the allowed streams.
    Some(Scope),
    /// One of these scopes for the stream in the path.
    Either(&'static [Scope]),
    /// All of these scopes for the stream in the path.
    All(&'static [Scope]),
}

fn need_of(method: &str, path: &str) -> Need {
    let method = if method == "HEAD" { "GET" } else { method };
    match (method, path, path.strip_prefix("/v1/streams/{stream}")) {
        (_, "/healthz" | "/readyz", _) => Need::Nothing,
        (_, "/v1/login" | "/v1/login/start" | "/v1/login/finish", _) => Need::OwnPage,
        ("GET", "/v1/server" | "/v1/caller" | "/v1/openapi.json", _) | ("POST", "/v1/logout", _) => {
            Need::AnyToken
        }
        ("POST", "/v1/apply", _) | ("GET", "/v1/templates" | "/v1/audit-log", _) => Need::Some(Edit),
        (
            "POST",
            _,
            Some("/preview" | "/silences" | "/expected" | "/schema/remove" | "/quarantine/release"),
        ) => Need::All(&[Edit]),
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
    if let Need::OwnPage = need {
        api.access.check_page(&parts.headers, Door::Management)?;
    }
    if let Need::Nothing | Need::OwnPage = need {
        return Ok(next.run(Request::from_parts(parts, body)).await);
    }
    catch_up(&api).await;
    let (caller, name) = (api.access.admit(&parts, Door::Management)?, named(&mut parts).await);
    match need {
        Need::Nothing | Need::OwnPage | Need::AnyToken => {}
        Need::Some(scope) => caller.require_any(scope)?,
        Need::Either(scopes) => {
            scopes.iter().map(|scope| caller.require(*scope, &name)).reduce(Result::or).unwrap_or(Ok(()))?
        }
        Need::All(scopes) => scopes.iter().try_for_each(|scope| caller.require(*scope, &name))?,
    }
    let record = action_of(parts.method.as_str(), path.as_str())
        .map(|action| Record::new(api.name_of(&caller), &action));
    let asked = match path.as_str() {
        path if path.contains("{stream}") => {
            // Only these parameters, since a caller may have put a secret in another.
            let is_kept =
                |pair: &&str| ["sink=", "rule=", "force=true"].iter().any(|start| pair.starts_with(start));
            let parameters = parts.uri.query().unwrap_or_default().split('&').filter(is_kept);
            Deed::new(Some(&name), Vec::from_iter(parameters).join(" "))
        }
        // A token's secret is sometimes given in place of its name.
        path if path.contains("{token}") => Deed::new(None, String::new()),
        _ => Deed::new(None, name),
    };
    parts.extensions.insert(caller);
    let request = Request::from_parts(parts, body);
    Ok(match record {
        Some(record) => record.around(api, asked, request, next).await,
        None => next.run(request).await,
    })
}

/// Syncs the catalog, so that a change made through another node is seen at once. If that fails, cached state is used.
pub(crate) async fn catch_up(api: &Api) {
    _ = tokio::time::timeout(SYNC_PATIENCE, api.buffer.catalog().sync()).await;
}

async fn named(parts: &mut Parts) -> String {
    parts.extract::<Path<String>>().await.map(|Path(name)| name).unwrap_or_default()
}
