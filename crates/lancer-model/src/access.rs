//! Tokens, and what they allow. `docs/security.md` is the reference.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Period, now_ms, timestamp};

/// A permission that a token can have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Send events to the token's streams.
    Ingest,
    /// Read the token's streams, as they are after their transforms.
    Read,
    /// Read the token's streams, and change their rules, transforms and silences.
    Edit,
    /// Everything, for every stream.
    Admin,
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = [Self::Ingest, Self::Read, Self::Edit, Self::Admin]
            .into_iter()
            .find(|scope| scope.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("`{text}` is not a scope: use ingest, read, edit or admin"))
    }
}

impl Scope {
    fn includes(self, other: Self) -> bool {
        self == other || self == Self::Admin || (self, other) == (Self::Edit, Self::Read)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A set of scopes, and the streams that they apply to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Permit {
    /// The scopes granted: ingest, read, edit or admin.
    pub scopes: BTreeSet<Scope>,
    /// The streams that the scopes apply to. In a name, `*` matches any text. By default, all streams.
    #[serde(default = "all_streams", deserialize_with = "crate::one_or_many")]
    #[schema(value_type = crate::Names)]
    pub streams: Vec<String>,
}

fn all_streams() -> Vec<String> {
    vec!["*".into()]
}

impl Permit {
    /// Checks that the scopes and stream patterns are valid.
    pub fn check(&self) -> Result<(), String> {
        if self.scopes.is_empty() || !(1..=1000).contains(&self.streams.len()) {
            return Err("give at least one scope, and 1 to 1,000 streams".into());
        } else if self.scopes.contains(&Scope::Admin) && self.streams != ["*"] {
            return Err("the admin scope is for all streams, and cannot be limited to some".into());
        }
        match self.streams.iter().find(|pattern| lancer_wire::check_name(&pattern.replace('*', "x")).is_err())
        {
            Some(pattern) => Err(format!("{pattern:?} is not a stream's name, or a pattern such as app-*")),
            None => Ok(()),
        }
    }
}

/// What a token allows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    /// The token's name. For a sign-in, the person who signed in.
    pub name: String,
    /// The scopes granted.
    pub scopes: BTreeSet<Scope>,
    /// The streams that the scopes apply to. In a name, `*` matches any text.
    pub streams: Vec<String>,
    /// Further permits, for a person in several groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Permit>,
}

impl Grant {
    /// Creates a grant with a single permit.
    pub fn new(name: &str, Permit { scopes, streams }: Permit) -> Self {
        Self { name: name.to_owned(), scopes, streams, also: Vec::new() }
    }

    /// Creates a grant that allows everything.
    pub fn admin(name: &str) -> Self {
        Self::new(name, Permit { scopes: [Scope::Admin].into(), streams: all_streams() })
    }

    fn permits(&self) -> impl Iterator<Item = (&BTreeSet<Scope>, &Vec<String>)> {
        let others = self.also.iter().map(|permit| (&permit.scopes, &permit.streams));
        [(&self.scopes, &self.streams)].into_iter().chain(others)
    }

    /// Describes each permit in words, such as `edit for web-*`.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        self.permits().map(|(scopes, streams)| {
            let scopes = Vec::from_iter(scopes.iter().map(Scope::to_string));
            format!("{} for {}", scopes.join(", "), streams.join(", "))
        })
    }

    /// The patterns of the streams for which it has a scope.
    fn patterns(&self, scope: Scope) -> impl Iterator<Item = &String> {
        let permits = self.permits().filter(move |(scopes, _)| scopes.iter().any(|own| own.includes(scope)));
        permits.flat_map(|(_, streams)| streams)
    }

    /// Whether it has a scope for any stream at all.
    pub fn has(&self, scope: Scope) -> bool {
        self.patterns(scope).next().is_some()
    }

    /// Whether it has a scope for this stream.
    pub fn may(&self, scope: Scope, stream: &str) -> bool {
        self.patterns(scope).any(|pattern| matches(pattern, stream))
    }

    /// Whether the token can only ingest, and so is safe in a web page or a URL, where anyone can read it.
    pub fn only_ingests(&self) -> bool {
        !self.has(Scope::Read)
    }
}

/// A request to create a token.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// The token's name.
    pub name: String,
    /// The scopes to grant.
    pub scopes: BTreeSet<Scope>,
    /// The streams that the scopes apply to. In a name, `*` matches any text.
    pub streams: Vec<String>,
    /// How long it lasts. By default, until it is revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Period>,
}

/// A token, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TokenInfo {
    /// What it allows.
    #[serde(flatten)]
    pub grant: Grant,
    /// When it was made.
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
    /// When it stops working, if it ever does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires: Option<Timestamp>,
    /// Whether the token comes from a sign-in. One person may have several such tokens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_session: bool,
}

impl TokenInfo {
    /// Describes a token that is created now.
    pub fn new(grant: Grant, lasting: Option<Period>) -> Self {
        let expires = lasting.map(|period| timestamp(now_ms().saturating_add(period.ms())));
        Self { grant, created: timestamp(now_ms()), expires, is_session: false }
    }

    /// Whether the token has expired.
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|at| at.as_millisecond() <= now_ms())
    }
}

/// A new token with its secret, which is shown only this once.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    /// What it allows, and until when.
    #[serde(flatten)]
    pub info: TokenInfo,
    /// The secret.
    pub token: String,
}

/// How people sign in to a server.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SignInOptions {
    /// The host name of its OpenID Connect provider, if it has one.
    pub provider: Option<String>,
}

/// Starts a sign-in.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInRequest {
    /// Where the provider sends the browser afterwards. It must be registered with the provider.
    pub redirect_uri: String,
}

/// A sign-in that has started. The client keeps all of it until the browser comes back.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SignInAttempt {
    /// The provider's page, to open in a browser.
    pub url: String,
    /// The client must refuse a browser that comes back with another `state`.
    pub state: String,
    /// Ties the provider's answer to this attempt.
    pub nonce: String,
    /// The PKCE secret.
    pub verifier: String,
}

/// Finishes a sign-in.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInProof {
    /// The `code` that the browser came back with.
    pub code: String,
    /// The same `redirect_uri` that started the sign-in.
    pub redirect_uri: String,
    /// From the attempt.
    pub nonce: String,
    /// From the attempt.
    pub verifier: String,
}

/// One entry of the audit log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// When the request came.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The person or token that made the request. `None` on a server without tokens.
    pub by: Option<String>,
    /// What was asked, such as `apply`, `erase` or `silence`.
    pub action: String,
    /// The stream that it was about, if any.
    pub stream: Option<String>,
    /// What was changed. It has no secret, and no value from an event.
    pub detail: String,
    /// `done`, or `unknown` if the request failed part-way or is still running.
    pub outcome: String,
}

/// Whether a name fits a pattern, in which `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |inner, part| Some(inner.split_once(part)?.1)))
        .is_some()
}
