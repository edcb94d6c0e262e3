//! Signing in through an OpenID Connect provider, and signing out.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use lancer_auth::{Caller, Oidc, SignInError};
use lancer_model::access::{NewToken, SignInAttempt, SignInOptions, SignInProof, SignInRequest};

use crate::audit_log::{Deed, Record};
use crate::{Api, Error, Result};

impl From<SignInError> for Error {
    fn from(error: SignInError) -> Self {
        match error {
            SignInError::Refused(reason) => Self::invalid(reason),
            SignInError::Unavailable(_) => Self::unavailable(error),
        }
    }
}

fn provider_of(api: &Api) -> Result<&Oidc> {
    let advice = "this server has no sign-in provider; use a token, or add `oidc` to its config file";
    api.access.oidc().ok_or_else(|| Error::invalid(advice))
}

/// Returns whether people can sign in through a provider.
#[utoipa::path(get, path = "/v1/login", responses((status = OK, body = SignInOptions)))]
pub(crate) async fn options(State(api): State<Api>) -> Json<SignInOptions> {
    Json(SignInOptions { provider: api.access.oidc().map(|oidc| oidc.provider().to_owned()) })
}

/// Starts a sign-in with OpenID Connect and PKCE.
#[utoipa::path(post, path = "/v1/login/start", responses((status = OK, body = SignInAttempt)))]
pub(crate) async fn start(
    State(api): State<Api>,
    Json(request): Json<SignInRequest>,
) -> Result<Json<SignInAttempt>> {
    Ok(Json(provider_of(&api)?.begin(&request.redirect_uri).await?))
}

/// Finishes a sign-in, and returns a token with the scopes of the person's groups.
#[utoipa::path(post, path = "/v1/login/finish", responses((status = OK, body = NewToken)))]
pub(crate) async fn finish(State(api): State<Api>, Json(proof): Json<SignInProof>) -> Result<Json<NewToken>> {
    let (info, subject) = provider_of(&api)?.finish(proof).await?;
    let record = Record::new(Some(info.grant.name.clone()), "sign in");
    // The subject is logged too, since only it is sure to identify one person.
    let details = format!("{}; subject {subject}", crate::tokens::describe(&info));
    record.store(&api, &[Deed::new(None, details)], true).await?;
    Ok(Json(NewToken { token: api.buffer.catalog().create_token(info.clone()).await?, info }))
}

/// Ends the sign-in that this request's token comes from. Any other kind of token stays in force.
#[utoipa::path(post, path = "/v1/logout", responses((status = NO_CONTENT)))]
pub(crate) async fn sign_out(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
) -> Result<StatusCode> {
    if let Some(hash) = caller.session() {
        api.buffer.catalog().end_session(hash.clone()).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
