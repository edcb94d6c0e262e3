//! Requests to the stores that speak HTTP and JSON. No message repeats a URL or a header.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lancer_model::SinkSpec;
use lancer_tls::Tls;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Client, Method, StatusCode, Url};

use crate::{Error, Result, all_resolved, resolved, resolved_url};

const MAX_ANSWER_BYTES: usize = 64 << 20;

pub(super) struct Http {
    /// What messages call the store.
    name: &'static str,
    spec: SinkSpec,
    client: Option<(Client, Url)>,
}

pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) location: Option<String>,
    pub(super) body: Vec<u8>,
}

fn client(spec: &SinkSpec) -> std::result::Result<(Client, Url), String> {
    let url = Url::parse(&resolved_url(spec)?).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("the `url` must be like http://HOST:PORT")?;
    let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
    for (name, value) in all_resolved(&spec.headers)? {
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) =
            header.ok_or_else(|| format!("the header `{name}` has an invalid name or value"))?;
        headers.insert(name, value);
    }
    _ = lancer_tls::cryptography().install_default();
    let builder =
        Client::builder().default_headers(headers).redirect(reqwest::redirect::Policy::none()).no_proxy();
    let builder = builder.connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(60));
    let builder = if url.scheme() == "https" {
        let authority = spec.ca_cert.as_deref().map(resolved).transpose()?;
        let Tls(config) = Tls::from_files(authority.as_deref().map(Path::new), None, None)
            .map_err(|error| error.to_string())?;
        builder.tls_backend_preconfigured(Arc::unwrap_or_clone(config))
    } else {
        builder.tls_certs_only([])
    };
    Ok((builder.build().map_err(|error| error.to_string())?, url))
}

impl Http {
    pub(super) fn new(name: &'static str, spec: &SinkSpec) -> Self {
        Self { name, spec: spec.clone(), client: None }
    }

    /// Sends a request to `path` below the sink's `url`. A user and password in the URL are sent as basic authentication.
    pub(super) async fn ask(
        &mut self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<Answer> {
        let name = self.name;
        let (client, base) = match &mut self.client {
            Some(client) => client,
            slot => slot.insert(
                client(&self.spec)
                    .map_err(|problem| Error::Stopped(format!("cannot use {name}: {problem}")))?,
            ),
        };
        let mut url = base.clone();
        url.path_segments_mut().into_iter().for_each(|mut parts| _ = parts.pop_if_empty().extend(path));
        // HBase reads a comma in a row's key as the start of a range, and a semicolon as the key's end.
        url.set_path(&url.path().replace(',', "%2C").replace('+', "%2B").replace(';', "%3B"));
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            Error::Sink(format!(
                "cannot reach {name}: {}",
                causes.last().map(ToString::to_string).unwrap_or_default()
            ))
        };
        let kind = if path.last() == Some(&"_bulk") { "application/x-ndjson" } else { "application/json" };
        let request = client.request(method, url).query(query).header(CONTENT_TYPE, kind).body(body);
        let mut response = request.send().await.map_err(unreachable)?;
        let location =
            response.headers().get(LOCATION).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let mut answer = Answer { status: response.status(), location, body: Vec::new() };
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            answer.body.extend(chunk);
            if answer.body.len() > MAX_ANSWER_BYTES {
                return Err(Error::Stopped(format!(
                    "a response from {name} is over {} MiB",
                    MAX_ANSWER_BYTES >> 20
                )));
            }
        }
        Ok(answer)
    }

    /// The answer, if it is a success.
    pub(super) fn require(&self, answer: Answer) -> Result<Answer> {
        if answer.status.is_success() {
            return Ok(answer);
        }
        let json = serde_json::from_slice::<serde_json::Value>(&answer.body).unwrap_or_default();
        let text = String::from_utf8_lossy(&answer.body[..answer.body.len().min(300)]);
        let text = text.lines().take(2).filter(|_| !text.starts_with('<')).collect::<Vec<_>>().join(": ");
        let message = format!(
            "{} answered {}: {}",
            self.name,
            answer.status,
            json["error"]["reason"].as_str().unwrap_or(&text)
        );
        Err(if may_pass(answer.status.as_u16()) { Error::Sink(message) } else { Error::Stopped(message) })
    }

    /// The JSON of an answer that must be a success.
    pub(super) fn json<T: serde::de::DeserializeOwned>(&self, answer: Answer) -> Result<T> {
        let foreign = |_| {
            Error::Stopped(format!(
                "the server at the sink's `url` does not answer like {}; check the `url`",
                self.name
            ))
        };
        serde_json::from_slice(&self.require(answer)?.body).map_err(foreign)
    }
}

/// Whether a status says to try again.
pub(super) fn may_pass(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}
