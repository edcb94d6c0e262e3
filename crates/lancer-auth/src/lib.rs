//! Identifies callers, and checks requests that web pages make. `docs/security.md` has the rules.

mod oidc;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Query;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use lancer_catalog::{Catalog, TokenHash};
use lancer_model::access::{Grant, Scope, matches};
use lancer_model::api::Failure;
use lancer_model::now_ms;
pub use oidc::{Oidc, OidcSettings, SignInError};
use serde::Deserialize;

/// Why a caller is not authenticated, or not authorised.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Denial {
    /// The caller needs a valid token.
    #[error("{0}")]
    Unknown(&'static str),
    /// The caller needs a token that allows the request.
    #[error("{0}")]
    Forbidden(String),
}

impl Denial {
    /// Its status in HTTP.
    pub fn status(&self) -> StatusCode {
        if let Self::Unknown(_) = self { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN }
    }

    /// Returns the response headers. Basic makes a browser ask for the token; some shippers send theirs only if challenged.
    pub fn headers(&self) -> HeaderMap {
        let challenge = (header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Lancer\""));
        matches!(self, Self::Unknown(_)).then_some(challenge).into_iter().collect()
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        (self.status(), self.headers(), axum::Json(Failure { error: self.to_string() })).into_response()
    }
}

/// The settings that decide which web pages may use a server.
#[derive(Debug, Default)]
pub struct WebPolicy {
    /// Whether HTTP listens on loopback only.
    pub is_loopback: bool,
    /// The host, and the port if it has one, by which people reach it.
    pub public_authority: Option<String>,
    /// Patterns of the origins that may send events while there are no tokens.
    pub allowed_origins: Vec<String>,
}

/// Which kind of route a request is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Door {
    /// A route that takes events. Other sites' pages may use it.
    Ingest,
    /// Any other route.
    Management,
}

/// Identifies callers by their tokens. Clones share the same state.
#[derive(Debug, Clone)]
pub struct Access(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    catalog: Catalog,
    admin: Option<TokenHash>,
    web: WebPolicy,
    oidc: Option<Oidc>,
}

/// An authenticated caller.
#[derive(Debug, Clone)]
pub struct Caller {
    /// What they may do.
    pub grant: Grant,
    hash: Option<TokenHash>,
    expires_ms: Option<i64>,
    is_session: bool,
}

impl Caller {
    /// Their token's hash, if a sign-in made the token.
    pub fn session(&self) -> Option<&TokenHash> {
        self.hash.as_ref().filter(|_| self.is_session)
    }

    fn title(&self) -> String {
        format!("{}{}", if self.is_session { "" } else { "token " }, self.grant.name)
    }

    /// Fails unless they have a scope for a stream.
    pub fn require(&self, scope: Scope, stream: &str) -> Result<(), Denial> {
        let refusal =
            || Denial::Forbidden(format!("{} has no {scope} scope for stream {stream}", self.title()));
        self.grant.may(scope, stream).then_some(()).ok_or_else(refusal)
    }

    /// Fails unless they have a scope for some stream.
    pub fn require_any(&self, scope: Scope) -> Result<(), Denial> {
        self.grant
            .has(scope)
            .then_some(())
            .ok_or_else(|| Denial::Forbidden(format!("{} has no {scope} scope", self.title())))
    }
}

impl Access {
    /// Creates an `Access` that accepts the catalog's tokens, and an admin token that is not stored there.
    pub fn new(catalog: Catalog, admin_token: Option<&str>, oidc: Option<Oidc>, web: WebPolicy) -> Self {
        Self(Arc::new(Shared { catalog, admin: admin_token.map(TokenHash::of), web, oidc }))
    }

    /// The provider that people sign in through, if there is one.
    pub fn oidc(&self) -> Option<&Oidc> {
        self.0.oidc.as_ref()
    }

    /// Whether callers must show a token. Once they must, they always will.
    pub fn needs_tokens(&self) -> bool {
        self.0.admin.is_some() || self.0.oidc.is_some() || self.0.catalog.tokens().any_ever
    }

    /// Identifies the caller who presents a token.
    pub fn identify(&self, token: &str) -> Result<Caller, Denial> {
        self.look_up(Some(token.trim()).filter(|token| !token.is_empty()).map(TokenHash::of))
    }

    fn look_up(&self, hash: Option<TokenHash>) -> Result<Caller, Denial> {
        let admin = |name| Caller {
            grant: Grant::admin(name),
            hash: hash.clone(),
            expires_ms: None,
            is_session: false,
        };
        let tokens = self.0.catalog.tokens();
        match hash.as_ref().map(|hash| tokens.live.get(hash)) {
            _ if !self.needs_tokens() => Ok(admin("anyone")),
            None if self.0.oidc.is_some() => Err(Denial::Unknown(
                "this server needs a token; sign in with `lancer login`, or give one with --token or as `Authorization: Bearer TOKEN`",
            )),
            None => Err(Denial::Unknown(
                "this server needs a token; give it with --token, or as `Authorization: Bearer TOKEN`",
            )),
            Some(_) if hash == self.0.admin => Ok(admin("the first admin")),
            Some(None) if self.0.oidc.is_some() => Err(Denial::Unknown(
                "the token is wrong, has been revoked, or belongs to a sign-in that has ended; sign in again with `lancer login`",
            )),
            Some(None) => Err(Denial::Unknown("the token is wrong, or has been revoked")),
            Some(Some(token)) if token.has_expired() => Err(Denial::Unknown(match token.is_session {
                true => "the sign-in has expired; sign in again with `lancer login`",
                false => "the token has expired",
            })),
            Some(Some(token)) => Ok(Caller {
                grant: token.grant.clone(),
                hash,
                expires_ms: token.expires.map(|at| at.as_millisecond()),
                is_session: token.is_session,
            }),
        }
    }

    /// Fails if a caller's token is no longer valid.
    pub fn recheck(&self, caller: &Caller) -> Result<Caller, Denial> {
        self.look_up(caller.hash.clone())
    }

    /// Waits until a caller's token is no longer valid, and returns the reason.
    pub async fn revoked(self, caller: Caller) -> Denial {
        let mut tokens = self.0.catalog.watch_tokens();
        loop {
            match self.recheck(&caller) {
                Ok(Caller { expires_ms, .. }) => {
                    let left_ms = expires_ms.map_or(i64::MAX, |at_ms| at_ms - now_ms()).clamp(1, 60_000);
                    _ = tokio::time::timeout(Duration::from_millis(left_ms as u64), tokens.changed()).await;
                }
                Err(refusal) => return refusal,
            }
        }
    }

    /// Authenticates an HTTP request. Its route must then check the caller's permissions.
    pub fn admit(&self, request: &Parts, door: Door) -> Result<Caller, Denial> {
        #[derive(Deserialize)]
        struct InUrl {
            token: String,
        }
        self.check_page(&request.headers, door)?;
        let in_url = Query::<InUrl>::try_from_uri(&request.uri)
            .ok()
            .filter(|_| door == Door::Ingest)
            .map(|query| query.0.token);
        let is_exposed = in_url.is_some() || self.foreign_origin(&request.headers).is_some();
        let caller = self.identify(&in_url.or_else(|| token_of(&request.headers)).unwrap_or_default())?;
        if is_exposed && self.needs_tokens() && !caller.grant.only_ingests() {
            return Err(Denial::Forbidden(
                "a token in a URL or a web page can be read by anyone, so it must have no scope but ingest"
                    .into(),
            ));
        }
        Ok(caller)
    }

    /// Refuses cross-origin requests to the management API. Without tokens, also refuses unknown hosts and unlisted origins.
    pub fn check_page(&self, headers: &HeaderMap, door: Door) -> Result<(), Denial> {
        let (web, is_open) = (&self.0.web, !self.needs_tokens());
        // DNS rebinding: a page can point its own host name at loopback, and then has the same origin.
        if let Some(host) =
            text(headers, header::HOST).filter(|host| is_open && web.is_loopback && !self.is_own_host(host))
        {
            return Err(Denial::Forbidden(format!(
                "this server has no tokens, so it answers only to localhost, not to {host:?}; allow that host with --public-url"
            )));
        }
        match (self.foreign_origin(headers), door) {
            (Some(origin), Door::Management) => {
                Err(Denial::Forbidden(format!("pages from {origin:?} may not use this API")))
            }
            (Some(origin), Door::Ingest)
                if is_open && !web.allowed_origins.iter().any(|pattern| matches(pattern, origin)) =>
            {
                Err(Denial::Forbidden(format!(
                    "pages from {origin:?} need a token with the ingest scope, or --allow-origins"
                )))
            }
            _ => Ok(()),
        }
    }

    fn is_own_host(&self, host: &str) -> bool {
        let name_of = |authority: &str| {
            Some(authority.parse::<Authority>().ok()?.host().trim_end_matches('.').to_lowercase())
        };
        name_of(host).is_some_and(|name| {
            name.rsplit('.').next() == Some("localhost")
                || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.0.web.public_authority.as_deref().and_then(name_of) == Some(name)
        })
    }

    /// The origin of the page that made a request, unless this server served it.
    fn foreign_origin<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let is_own = |authority: &str| {
            [text(headers, header::HOST), self.0.web.public_authority.as_deref()]
                .into_iter()
                .flatten()
                .any(|own| own.eq_ignore_ascii_case(authority))
        };
        text(headers, header::ORIGIN)
            .filter(|origin| !origin.split_once("://").is_some_and(|(_, authority)| is_own(authority)))
    }
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Extracts the bearer token or, for shippers that cannot send one, a password or an API key.
fn token_of(headers: &HeaderMap) -> Option<String> {
    let (scheme, credentials) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    let secret = || {
        let pair = String::from_utf8(BASE64_STANDARD.decode(credentials.trim()).ok()?).ok()?;
        let (user, password) = pair.split_once(':').unwrap_or((&pair, ""));
        Some(if password.is_empty() { user } else { password }.to_owned())
            .filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
    };
    (!scheme.eq_ignore_ascii_case("bearer")).then(secret).flatten().or_else(|| Some(credentials.to_owned()))
}
