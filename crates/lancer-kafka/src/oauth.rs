//! Bearer tokens from an OAuth 2 provider, by the client credentials grant (RFC 6749, section 4.4).

use std::io;
use std::path::Path;
use std::time::Duration;

use lancer_tls::Tls;
use reqwest::{StatusCode, Url, header};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// A connection has five seconds to open, with its sign-in.
const TIMEOUT: Duration = Duration::from_secs(4);
/// The lifetime assumed for a token whose provider gives none.
const USUAL_LIFE_S: u64 = 60;

pub(crate) struct Provider {
    http: reqwest::Client,
    url: Url,
    /// The client's id and secret, encoded as a form's values are.
    client: [String; 2],
    form: String,
    /// The last token, and the time after which it is replaced.
    last: Mutex<Option<(String, Instant)>>,
}

#[derive(Deserialize)]
struct Answer {
    access_token: Option<String>,
    expires_in: Option<Seconds>,
    error: Option<String>,
}

/// Some providers put the number in quotes.
#[derive(Deserialize)]
#[serde(untagged)]
enum Seconds {
    Number(u64),
    Text(String),
}

impl Provider {
    pub(crate) fn new<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, String> {
        let need = |name: &str| {
            get(&format!("sasl.oauthbearer.{name}"))
                .ok_or_else(|| format!("OAUTHBEARER needs sasl.oauthbearer.{name}"))
        };
        let url = Url::parse(need("token.endpoint.url")?).ok().filter(|url| url.scheme().starts_with("http"));
        let url = url.ok_or("sasl.oauthbearer.token.endpoint.url must be an https:// or http:// URL")?;
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect();
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(get("sasl.oauthbearer.scope").map(|scope| ("scope", scope)));
        let Tls(tls) = Tls::from_files(get("https.ca.location").map(Path::new), None, None)
            .map_err(|error| error.to_string())?;
        let http = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let http = http.tls_backend_preconfigured(std::sync::Arc::unwrap_or_clone(tls)).build();
        Ok(Self {
            http: http.map_err(|error| error.to_string())?,
            url,
            client: [encode(need("client.id")?), encode(need("client.secret")?)],
            form: form.finish(),
            last: Mutex::default(),
        })
    }

    /// A token with at least a fifth of its life left. A refusal is `PermissionDenied`.
    pub(crate) async fn token(&self) -> io::Result<String> {
        let mut last = self.last.lock().await;
        if let Some((token, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let failed = |error: reqwest::Error| {
            io::Error::other(format!("cannot get a token from the OAuth provider: {}", error.without_url()))
        };
        let (asked_at, request) = (Instant::now(), self.http.post(self.url.clone()));
        let request = request.basic_auth(&self.client[0], Some(&self.client[1])).body(self.form.clone());
        let response = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").send().await;
        let response = response.map_err(failed)?;
        match (response.status(), response.json().await.ok()) {
            (StatusCode::OK, Some(Answer { access_token: Some(token), expires_in, .. })) => {
                let seconds = expires_in.and_then(|seconds| match seconds {
                    Seconds::Number(number) => Some(number),
                    Seconds::Text(text) => text.parse().ok(),
                });
                let life = Duration::from_secs(seconds.unwrap_or(USUAL_LIFE_S).min(86_400));
                Ok(last.insert((token, asked_at + life * 4 / 5)).0.clone())
            }
            (status, answer) => {
                let code = answer.and_then(|answer| answer.error).unwrap_or_default();
                let message = format!("the OAuth provider gave no token: {status} {code:.100}");
                let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
                Err(if may_pass {
                    io::Error::other(message)
                } else {
                    crate::sasl::denied(message.trim_end())
                })
            }
        }
    }

    /// Drops the token, so that the next connection asks for a new one.
    pub(crate) async fn forget(&self) {
        *self.last.lock().await = None;
    }
}
