//! Talking to a server's management API.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use lancer_client::{Options, Tls};
use lancer_model::api::{Failure, RowsLine, ServerInfo};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;

pub const DEFAULT_SERVER: &str = "http://127.0.0.1:7070";

#[derive(clap::Args, Default)]
#[group(id = "client")]
#[command(next_help_heading = "Client options")]
pub struct Flags {
    /// The server that client commands talk to
    #[arg(long, global = true, env = "LANCER_SERVER", default_value = DEFAULT_SERVER, value_name = "URL")]
    pub server: String,
    /// The token that client commands use [default: the token saved by `lancer login`]
    #[arg(long, global = true, env = "LANCER_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// With https: trust these certificates instead of the system's
    #[arg(long, global = true, env = "LANCER_CA_CERT", value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,
    /// With https: present this client certificate
    #[arg(long, global = true, env = "LANCER_CLIENT_CERT", value_name = "FILE")]
    pub client_cert: Option<PathBuf>,
    /// The client certificate's key, unless it is in the same file
    #[arg(long, global = true, env = "LANCER_CLIENT_KEY", value_name = "FILE")]
    pub client_key: Option<PathBuf>,
}

const HEALTH_INTERVAL: Duration = Duration::from_secs(5);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
    tls: Option<Tls>,
}

/// The server could not be reached at all.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot reach Lancer at {0} ({1}); start it with `lancer serve`, or give another address with --server"
)]
pub struct Unreachable(String, String);

/// The server refused the request.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Refused(pub StatusCode, pub String);

impl Client {
    pub fn new(flags: Flags) -> Result<Self> {
        let with_scheme = if flags.server.contains("://") {
            flags.server.clone()
        } else {
            format!("http://{}", flags.server)
        };
        let base = Url::parse(&with_scheme).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.with_context(|| format!("--server takes a URL such as {DEFAULT_SERVER}"))?;
        let tls = (base.scheme() == "https")
            .then(|| {
                Tls::from_files(
                    flags.ca_cert.as_deref(),
                    flags.client_cert.as_deref(),
                    flags.client_key.as_deref(),
                )
            })
            .transpose()?;
        // LogStream cannot go through a proxy, so the API does not either.
        let http = lancer_alerts::http_client().no_proxy().connect_timeout(Duration::from_secs(10));
        let http = match &tls {
            Some(Tls(config)) => {
                http.tls_backend_preconfigured(std::sync::Arc::unwrap_or_clone(config.clone()))
            }
            None => http.tls_certs_only([]),
        };
        let token =
            flags.token.map(|token| token.trim().to_owned()).or_else(|| crate::login::saved_token(&base));
        Ok(Self { http: http.build()?, base, token, tls })
    }

    pub fn server(&self) -> &Url {
        &self.base
    }

    pub fn with_token(self, token: String) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Returns producer options with this client's token and TLS settings.
    pub fn producer_options(&self) -> Options {
        let mut options = Options::default();
        (options.token, options.tls) = (self.token.clone(), self.tls.clone());
        options
    }

    /// A request for a path under `/v1`, given as its segments.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        self.token.iter().fold(self.http.request(method, url), RequestBuilder::bearer_auth)
    }

    pub fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let server = self.base.origin().ascii_serialization();
        let unreachable = |error| match anyhow::Error::new(error).root_cause().to_string() {
            cause if cause.contains("peer certificate") => {
                anyhow!("cannot trust {server} ({cause}); give its CA certificate with --ca-cert")
            }
            cause if cause.contains("CertificateRequired") => {
                anyhow!("{server} requires a client certificate; give one with --client-cert")
            }
            cause if cause.contains("corrupt message") => anyhow!("{server} does not speak TLS; use http://"),
            cause => Unreachable(server.clone(), cause).into(),
        };
        let response = tokio::select! {
            response = request.send() => response.map_err(unreachable)?,
            () = self.freezes() => bail!("{server} has stopped answering; a change may or may not have been made"),
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let failure = response.json::<Failure>().await;
        Err(Refused(
            status,
            failure.map_or_else(
                |_| format!("{server} answered {status}; is it Lancer?"),
                |failure| failure.error,
            ),
        )
        .into())
    }

    /// Returns once the server does not answer its health check. Requests have no timeout, since a flush may take long.
    async fn freezes(&self) {
        let mut url = self.base.clone();
        url.path_segments_mut().iter_mut().for_each(|segments| _ = segments.pop_if_empty().push("healthz"));
        loop {
            tokio::time::sleep(HEALTH_INTERVAL).await;
            if tokio::time::timeout(HEALTH_TIMEOUT, self.http.get(url.clone()).send()).await.is_err() {
                return;
            }
        }
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request).await?.json().await.context("cannot read the server's answer")
    }

    /// Calls `each` with the columns and rows of a response, until the response ends or `each` breaks.
    pub async fn rows(
        &self,
        request: RequestBuilder,
        mut each: impl FnMut(RowsLine) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (mut response, mut unread) = (self.send(request).await?, Vec::new());
        while let Some(chunk) = response.chunk().await.context("the server's answer was cut short")? {
            let whole = chunk.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| unread.len() + at + 1);
            unread.extend_from_slice(&chunk);
            for line in unread[..whole].split_inclusive(|byte| *byte == b'\n') {
                match serde_json::from_slice(line).context("cannot read the server's answer")? {
                    RowsLine::Warning(warning) => eprintln!("warning: {warning}"),
                    RowsLine::Error(error) => bail!(error),
                    RowsLine::Done(_) => return Ok(()),
                    line => {
                        if each(line)?.is_break() {
                            return Ok(());
                        }
                    }
                }
            }
            unread.drain(..whole);
        }
        Err(anyhow!("the server's answer was cut short"))
    }

    /// The `host:port` of the server's LogStream.
    pub async fn logstream(&self) -> Result<String> {
        let info: ServerInfo = self.json(self.get(&["server"])).await?;
        let address = info.logstream_for(self.base.host_str().unwrap_or("localhost"), self.tls.is_some());
        address.context("the server has LogStream turned off; post the events over HTTP instead")
    }
}
