//! The audit log: who changed, erased or silenced what.
//!
//! A request that may change something is logged before it runs, so no crash and no closed connection leaves a change
//! without an entry. Afterwards the entry gets its details, or is removed if nothing was changed.

use axum::extract::{Query, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use jiff::Timestamp;
use lancer_auth::Caller;
use lancer_catalog::AuditFilter;
use lancer_model::access::{AuditEntry, Scope};
use lancer_model::{Period, now_ms, timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{Api, Error, Result};

const MAX_DETAIL_BYTES: usize = 16 << 10;
const MAX_ENTRIES: u32 = 10_000;

/// One thing that a request has changed.
#[derive(Debug, Clone)]
pub(crate) struct Deed {
    stream: Option<String>,
    detail: String,
}

impl Deed {
    pub(crate) fn new(stream: Option<&str>, mut detail: String) -> Self {
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
        Self { stream: stream.map(str::to_owned), detail }
    }
}

/// A response, with the changes that its request made. Without them, the entry keeps what the request's URL names.
pub(crate) type Logged<T> = (Extension<Vec<Deed>>, Json<T>);

pub(crate) fn logged<T>(deeds: impl IntoIterator<Item = Deed>, answer: T) -> Logged<T> {
    (Extension(deeds.into_iter().collect()), Json(answer))
}

/// The key, author and action of one request's entries in the log.
pub(crate) struct Record {
    key: (i64, i64),
    by: Option<String>,
    action: String,
}

impl Record {
    pub(crate) fn new(by: Option<String>, action: &str) -> Self {
        Self { key: (now_ms(), fastrand::i64(..)), by, action: action.to_owned() }
    }

    pub(crate) async fn store(&self, api: &Api, deeds: &[Deed], is_done: bool) -> Result<()> {
        let entry = |deed: &Deed| AuditEntry {
            at: timestamp(self.key.0),
            by: self.by.clone(),
            action: self.action.clone(),
            stream: deed.stream.clone(),
            detail: deed.detail.clone(),
            outcome: if is_done { "done" } else { "unknown" }.into(),
        };
        Ok(api.buffer.catalog().record_request(self.key, &Vec::from_iter(deeds.iter().map(entry))).await?)
    }

    /// Runs a request, and logs it before and after. `asked` is what is known of the request beforehand.
    pub(crate) async fn around(self, api: Api, asked: Deed, request: Request, next: Next) -> Response {
        let run = async move {
            let asked = [asked];
            self.store(&api, &asked, false).await?;
            let response = next.run(request).await;
            let deeds = match (response.status().as_u16(), response.extensions().get::<Vec<Deed>>()) {
                (200..300, deeds) => deeds.map_or(&asked[..], Vec::as_slice),
                (400..500, _) => &[],
                _ => return Ok(response),
            };
            // The change has been made either way, and its first entry stands.
            _ = self.store(&api, deeds, true).await;
            Result::Ok(response)
        };
        tokio::spawn(run).await.unwrap_or_else(|panic| Err(Error::unavailable(panic))).into_response()
    }
}

/// Returns a route's action name in the log. `None` for a route that changes nothing, or only takes senders' reports.
pub(crate) fn action_of(method: &str, path: &str) -> Option<String> {
    let words = path.split('/').skip(2).filter(|word| !word.starts_with('{'));
    let words = Vec::from_iter(words.filter(|word| method == "DELETE" || *word != "streams")).join(" ");
    Some(match (method, words.as_str()) {
        ("GET" | "HEAD", _) => return None,
        (
            "POST",
            "query" | "search" | "backtest" | "flush" | "preview" | "format" | "agents" | "results"
            | "logout",
        ) => return None,
        ("POST", "silences") => "silence".into(),
        ("POST", "tokens") => "create token".into(),
        ("DELETE", "tokens") => "revoke token".into(),
        ("DELETE", things) => format!("delete {}", things.trim_end_matches('s')),
        _ => words,
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Which {
    /// Only this stream's entries.
    stream: Option<String>,
    /// Only the entries of this person or token.
    by: Option<String>,
    /// Only entries this recent, such as `7d`.
    #[param(value_type = Option<String>)]
    since: Option<Period>,
    /// Only entries before this time.
    #[param(value_type = Option<String>)]
    before: Option<Timestamp>,
    /// How many: 100 by default, and at most 10,000.
    limit: Option<u32>,
}

/// Lists who changed what, the newest first. Anyone but an admin must name a stream that they may edit.
#[utoipa::path(get, path = "/v1/audit-log", params(Which), responses((status = OK, body = Vec<AuditEntry>)))]
pub(crate) async fn list(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Query(Which { stream, by, since, before, limit }): Query<Which>,
) -> Result<Json<Vec<AuditEntry>>> {
    match stream.as_deref().filter(|stream| !stream.is_empty()) {
        Some(stream) => caller.require(Scope::Edit, stream)?,
        None if caller.grant.has(Scope::Admin) => {}
        None => {
            return Err(Error::invalid("only an admin sees the whole audit log; name one of your streams"));
        }
    }
    let filter = AuditFilter {
        since_ms: since.map_or(i64::MIN, |since| now_ms().saturating_sub(since.ms())),
        until_ms: before.map_or(i64::MAX, Timestamp::as_millisecond),
        stream: stream.as_deref(),
        by: by.as_deref(),
        limit: limit.unwrap_or(100).min(MAX_ENTRIES),
    };
    Ok(Json(api.buffer.catalog().audit_log(filter).await?))
}
