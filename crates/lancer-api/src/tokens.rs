//! Making, listing and revoking tokens.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_model::access::{Grant, NewToken, Permit, Scope, TokenInfo, TokenRequest};
use lancer_model::suggest;

use crate::audit_log::{Deed, Logged, logged};
use crate::{Api, Error, Result};

/// Lists the tokens and sign-ins that are in force, without their secrets.
#[utoipa::path(get, path = "/v1/tokens", responses((status = OK, body = Vec<TokenInfo>)))]
pub(crate) async fn list(State(api): State<Api>) -> Json<Vec<TokenInfo>> {
    let mut tokens: Vec<_> =
        api.buffer.catalog().tokens().live.values().map(|token| TokenInfo::clone(token)).collect();
    tokens.retain(|token| !token.has_expired());
    tokens.sort_by(|a, b| a.grant.name.cmp(&b.grant.name));
    Json(tokens)
}

/// Creates a token. Its secret appears only in this response.
#[utoipa::path(post, path = "/v1/tokens", responses((status = OK, body = NewToken)))]
pub(crate) async fn create(
    State(api): State<Api>,
    Json(request): Json<TokenRequest>,
) -> Result<Logged<NewToken>> {
    let (TokenRequest { name, scopes, streams, expires_in }, is_first) =
        (request, !api.access.needs_tokens());
    let permit = Permit { scopes, streams };
    lancer_wire::check_name(&name).map_err(Error::invalid)?;
    permit.check().map_err(Error::invalid)?;
    if is_first && !permit.scopes.contains(&Scope::Admin) {
        return Err(Error::invalid(
            "once a token exists, every request needs one, so the first token must be an admin token; use --scope admin",
        ));
    } else if expires_in.is_some_and(|period| period.ms() < 1000) {
        return Err(Error::invalid(
            "a token must last at least 1s; leave out the expiry for a token that never expires",
        ));
    }
    let info = TokenInfo::new(Grant::new(&name, permit), expires_in);
    let token = api.buffer.catalog().create_token(info.clone()).await?;
    Ok(logged([Deed::new(None, format!("{name}: {}", describe(&info)))], NewToken { info, token }))
}

/// Describes what a token allows and until when, for the audit log.
pub(crate) fn describe(TokenInfo { grant, expires, .. }: &TokenInfo) -> String {
    Vec::from_iter(grant.describe().chain(expires.map(|at| format!("until {at:.0}")))).join("; ")
}

/// Revokes a token, or every sign-in of a person. Connections and tails that use it end too.
#[utoipa::path(delete, path = "/v1/tokens/{token}", params(("token" = String, Path, description = "The token's name")), responses((status = NO_CONTENT)))]
pub(crate) async fn revoke(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<(Extension<Vec<Deed>>, StatusCode)> {
    let catalog = api.buffer.catalog();
    if catalog.revoke_token(name.clone()).await? {
        return Ok((Extension(vec![Deed::new(None, name)]), StatusCode::NO_CONTENT));
    }
    // The name is not repeated, in case it was the secret.
    let hint = suggest(&name, catalog.tokens().live.values().map(|token| token.grant.name.as_str()));
    Err(Error(StatusCode::NOT_FOUND, format!("there is no token of that name{hint}")))
}
