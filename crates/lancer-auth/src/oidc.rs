//! Signing people in through an OpenID Connect provider, with the authorization code flow and PKCE.
//!
//! The server keeps nothing between the two steps, so any node of a cluster can finish what another has started.
//! The result is an ordinary token that expires, and requests never wait for the provider.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use lancer_model::Period;
use lancer_model::access::{Grant, Permit, Scope, SignInAttempt, SignInProof, TokenInfo};
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreProviderMetadata};
use openidconnect::url::Url;
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RequestTokenError, TokenResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use utoipa::ToSchema;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// How long the provider's endpoints and keys are kept. Anyone may start a sign-in, which must not flood the provider.
const METADATA_LIFE: Duration = Duration::from_secs(5);
const SIGN_INS_AT_ONCE: usize = 32;
/// In `groups`, this stands for everyone whom the provider signs in.
const EVERYONE: &str = "*";

/// The OpenID Connect provider that people sign in through, and what its groups may do.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcSettings {
    /// The provider's URL, exactly as it appears in the provider's tokens.
    pub issuer: String,
    /// Lancer's client id at the provider.
    pub client_id: String,
    /// Only for a confidential client. Write it as `${NAME}` or `${file:PATH}`.
    pub client_secret: Option<String>,
    /// What each group may do. The group `*` is everyone who can sign in.
    pub groups: BTreeMap<String, Permit>,
    /// The claim that lists a person's groups, or a dotted path to it. By default `groups`.
    pub groups_claim: Option<String>,
    /// The OAuth scopes to ask for beside `openid`. By default `email`, `profile`, and `groups` if the provider has it.
    pub request_scopes: Option<Vec<String>>,
    /// How long a sign-in lasts. By default 12h.
    pub session: Option<Period>,
    /// The CA certificates to trust for the provider, in place of the system's.
    #[schema(value_type = Option<String>)]
    pub ca_cert: Option<PathBuf>,
}

/// Why somebody was not signed in.
#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    /// The sign-in was refused. The person should start again, or ask an admin.
    #[error("{0}")]
    Refused(String),
    /// The provider cannot be used. The person should try again later, or tell the operator.
    #[error("cannot use the sign-in provider: {0}")]
    Unavailable(String),
}

/// A client for an OpenID Connect provider.
pub struct Oidc {
    settings: OidcSettings,
    issuer: IssuerUrl,
    http: reqwest::Client,
    room: Semaphore,
    metadata: Mutex<Option<(Instant, CoreProviderMetadata)>>,
}

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

macro_rules! debug_without_secrets {
    ($($name:ident),*) => {$(
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}
debug_without_secrets!(OidcSettings, Oidc);

impl Oidc {
    /// Checks the settings, whose `client_secret` has been resolved. The provider is not asked until somebody signs in.
    pub fn new(settings: OidcSettings) -> Result<Self, String> {
        let issuer = IssuerUrl::new(settings.issuer.clone()).ok().filter(|issuer| is_private(issuer.url()));
        let issuer = issuer.ok_or("`issuer` must be an https:// URL, or an http:// URL on loopback")?;
        if settings.groups.is_empty() {
            return Err("`groups` is empty, so nobody could sign in".into());
        } else if settings
            .session
            .is_some_and(|length| !(1000..=30 * Period::DAY.ms()).contains(&length.ms()))
        {
            return Err("`session` must be from 1s to 30d".into());
        }
        for (group, permit) in &settings.groups {
            permit.check().map_err(|problem| format!("group {group}: {problem}"))?;
        }
        let tls = lancer_tls::Tls::from_files(settings.ca_cert.as_deref(), None, None)
            .map_err(|error| error.to_string())?;
        let http = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let http = http.tls_backend_preconfigured(std::sync::Arc::unwrap_or_clone(tls.0)).build();
        Ok(Self {
            settings,
            issuer,
            http: http.map_err(|error| error.to_string())?,
            room: Semaphore::new(SIGN_INS_AT_ONCE),
            metadata: Mutex::default(),
        })
    }

    /// The provider's host name.
    pub fn provider(&self) -> &str {
        self.issuer.url().host_str().unwrap_or_default()
    }

    /// Starts a sign-in, after which the provider sends the browser to `redirect_uri`.
    pub async fn begin(&self, redirect_uri: &str) -> Result<SignInAttempt, SignInError> {
        let (_room, client, has_groups) = self.discover(redirect_uri).await?;
        let usual = || {
            ["email", "profile"].into_iter().chain(has_groups.then_some("groups")).map(String::from).collect()
        };
        let scopes = self.settings.request_scopes.clone().unwrap_or_else(usual);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(scopes.into_iter().filter(|scope| scope != "openid").map(openidconnect::Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        if !is_private(&url) {
            return Err(SignInError::Unavailable("its authorization endpoint is not an https:// URL".into()));
        }
        Ok(SignInAttempt {
            url: url.into(),
            state: state.into_secret(),
            nonce: nonce.secret().clone(),
            verifier: verifier.into_secret(),
        })
    }

    /// Exchanges a code for the person's identity. Returns the details of the token to issue, and the person's subject.
    pub async fn finish(&self, proof: SignInProof) -> Result<(TokenInfo, String), SignInError> {
        let (_room, client, _) = self.discover(&proof.redirect_uri).await?;
        let http = |request| self.call(request);
        let exchange = client.exchange_code(AuthorizationCode::new(proof.code)).map_err(unavailable)?;
        let answer = match exchange
            .set_pkce_verifier(PkceCodeVerifier::new(proof.verifier))
            .request_async(&http)
            .await
        {
            Err(RequestTokenError::ServerResponse(refusal)) => {
                return Err(SignInError::Refused(format!("the provider refuses the sign-in: {refusal}")));
            }
            answer => answer.map_err(unavailable)?,
        };
        let token =
            answer.id_token().ok_or_else(|| SignInError::Unavailable("it gave no ID token".into()))?;
        let invalid = |error| SignInError::Refused(format!("the provider's ID token is not valid: {error}"));
        let subject =
            token.claims(&client.id_token_verifier(), &Nonce::new(proof.nonce)).map_err(invalid)?.subject();

        // The token has been verified, and the library keeps only the standard claims.
        let payload = token
            .to_string()
            .split('.')
            .nth(1)
            .and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
        let mut claims: Map<String, Value> =
            payload.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        // Some providers give groups only through the user info.
        if self.groups_in(&claims).is_none()
            && let Ok(request) = client.user_info(answer.access_token().clone(), Some(subject.clone()))
        {
            let more =
                request.request_async::<OtherClaims, _, CoreGenderClaim>(&http).await.map_err(unavailable)?;
            claims.extend(serde_json::json!(more).as_object().cloned().unwrap_or_default());
        }
        let lasting = self.settings.session.unwrap_or(Period::seconds(12 * 3600));
        let info = TokenInfo { is_session: true, ..TokenInfo::new(self.grant_for(&claims)?, Some(lasting)) };
        Ok((info, subject.to_string()))
    }

    fn groups_in<'a>(&self, claims: &'a Map<String, Value>) -> Option<&'a Value> {
        let name = self.settings.groups_claim.as_deref().unwrap_or("groups");
        let (first, rest) = name.split_once('.').unwrap_or((name, ""));
        claims.get(name).or_else(|| rest.split('.').try_fold(claims.get(first)?, |value, key| value.get(key)))
    }

    fn grant_for(&self, claims: &Map<String, Value>) -> Result<Grant, SignInError> {
        let text = |claim| {
            claims
                .get(claim)
                .and_then(Value::as_str)
                .filter(|text| text.len() <= 255 && !text.contains(char::is_control))
        };
        // A person's name always has an `@`, and a token's name never does. An unverified email address is not used.
        let is_unverified =
            claims.get("email_verified").is_some_and(|verified| *verified == false || *verified == "false");
        let name = match text("email").filter(|email| email.contains('@') && !is_unverified) {
            Some(email) => email.to_owned(),
            None => format!("{}@{}", text("sub").unwrap_or_default(), self.provider()),
        };
        let groups = self
            .groups_in(claims)
            .map_or(&[][..], |groups| groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice));
        let is_member = |group: &str| group == EVERYONE || groups.iter().any(|own| own == group);
        let mut permits = Vec::from_iter(
            self.settings
                .groups
                .iter()
                .filter(|(group, _)| is_member(group))
                .map(|(_, permit)| permit.clone()),
        );
        permits.sort_by_key(|permit| permit.scopes.last().copied().unwrap_or(Scope::Ingest));
        let Some(widest) = permits.pop() else {
            let claim = self.settings.groups_claim.as_deref().unwrap_or("groups");
            let listed = Value::from(&groups[..groups.len().min(20)]);
            return Err(SignInError::Refused(format!(
                "{name} is in no group that may use Lancer; the claim `{claim}` has {listed}"
            )));
        };
        Ok(Grant { also: permits, ..Grant::new(&name, widest) })
    }

    /// Reads the provider's endpoints and keys, so that a new key needs no restart. Also says whether it has a scope `groups`.
    async fn discover(&self, redirect_uri: &str) -> Result<(SemaphorePermit<'_>, Client, bool), SignInError> {
        let redirect = RedirectUrl::new(redirect_uri.to_owned())
            .map_err(|_| SignInError::Refused("`redirect_uri` is not a URL".into()))?;
        let room = self
            .room
            .try_acquire()
            .map_err(|_| SignInError::Unavailable("too many sign-ins are under way".into()))?;
        let http = |request| self.call(request);
        let kept = self.metadata.lock().await.clone().filter(|(read, _)| read.elapsed() < METADATA_LIFE);
        let metadata = match kept {
            Some((_, metadata)) => metadata,
            None => {
                let read = CoreProviderMetadata::discover_async(self.issuer.clone(), &http).await;
                let read = (Instant::now(), read.map_err(unavailable)?);
                self.metadata.lock().await.insert(read).1.clone()
            }
        };
        let has_groups =
            metadata.scopes_supported().is_some_and(|scopes| scopes.iter().any(|scope| **scope == "groups"));
        let (id, secret) = (
            ClientId::new(self.settings.client_id.clone()),
            self.settings.client_secret.clone().map(ClientSecret::new),
        );
        Ok((
            room,
            CoreClient::from_provider_metadata(metadata, id, secret).set_redirect_uri(redirect),
            has_groups,
        ))
    }

    fn call(&self, request: HttpRequest) -> impl Future<Output = io::Result<HttpResponse>> + Send + use<> {
        let http = self.http.clone();
        async move {
            let failed = |error: reqwest::Error| io::Error::other(with_causes(&error.without_url()));
            let request = reqwest::Request::try_from(request).map_err(failed)?;
            if !is_private(request.url()) {
                return Err(io::Error::other("one of its endpoints is not an https:// URL"));
            }
            let mut response = http.execute(request).await.map_err(failed)?;
            let mut answer = HttpResponse::new(Vec::new());
            (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
            while let Some(chunk) = response.chunk().await.map_err(failed)? {
                answer.body_mut().extend_from_slice(&chunk);
                if answer.body().len() > MAX_ANSWER_BYTES {
                    return Err(io::Error::other("its answer is over 1 MiB"));
                }
            }
            Ok(answer)
        }
    }
}

/// Whether traffic to a URL is safe from eavesdropping: HTTPS, or HTTP on loopback.
fn is_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback)
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |error| error.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

fn unavailable(error: impl std::error::Error) -> SignInError {
    SignInError::Unavailable(with_causes(&error))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grant(claim: &str, claims: Value) -> Result<Grant, SignInError> {
        let groups = json!({"web": {"scopes": ["edit"], "streams": "web-*"}, "staff": {"scopes": ["read"]}});
        let settings = json!({"issuer": "https://id.example", "client_id": "lancer", "groups": groups, "groups_claim": claim});
        Oidc::new(serde_json::from_value(settings).unwrap()).unwrap().grant_for(claims.as_object().unwrap())
    }

    #[test]
    fn each_group_gives_its_scopes_for_its_own_streams_only() {
        let both =
            grant("groups", json!({"email": "a@x.example", "groups": ["staff", "web", "other"]})).unwrap();
        let may = [
            (Scope::Edit, "web-a"),
            (Scope::Read, "orders"),
            (Scope::Edit, "orders"),
            (Scope::Ingest, "web-a"),
        ];
        assert_eq!(may.map(|(scope, stream)| both.may(scope, stream)), [true, true, false, false]);
        let refusal = grant("groups", json!({"sub": "7", "groups": ["other"]})).unwrap_err().to_string();
        assert!(
            refusal.contains(r#"7@id.example is in no group"#) && refusal.contains(r#"["other"]"#),
            "{refusal}"
        );
    }

    #[test]
    fn groups_are_found_by_name_or_by_path_and_an_unverified_address_is_no_name() {
        for (claim, claims) in [
            ("realm_access.roles", json!({"realm_access": {"roles": ["web"]}})),
            ("https://x.example/groups", json!({"https://x.example/groups": "web"})),
        ] {
            assert!(grant(claim, claims).unwrap().may(Scope::Edit, "web-a"), "{claim}");
        }
        let claims =
            json!({"sub": "7", "email": "boss@x.example", "email_verified": false, "groups": ["web"]});
        assert_eq!(grant("groups", claims).unwrap().name, "7@id.example");
    }
}
