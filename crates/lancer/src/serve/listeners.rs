//! A server's listeners: their settings, and binding their sockets.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use lancer_gateway::{FlumeInput, Listener, Protocol, SocketInput, Tls, TlsFiles};
use serde::Deserialize;

use super::config::Config;

/// An address, a port on loopback, or `off`.
#[cfg(test)]
#[derive(Deserialize, utoipa::ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub enum Address {
    Text(String),
    Port(u16),
}

/// One of a config file's `listeners`.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ListenerSpec {
    /// The address on which to accept syslog.
    #[cfg_attr(test, schema(value_type = Option<Address>))]
    syslog: Option<String>,
    /// The address on which to accept lines of text, in place of `syslog`.
    #[cfg_attr(test, schema(value_type = Option<Address>))]
    lines: Option<String>,
    /// The address on which to accept Flume's Avro RPC, in place of `syslog`.
    #[cfg_attr(test, schema(value_type = Option<Address>))]
    flume: Option<String>,
    /// The stream that the events go to. By default `syslog` for syslog, and `flume` for Flume.
    stream: Option<String>,
    /// For Flume: false accepts events for `stream` without a token.
    tokens: Option<bool>,
    /// TCP, UDP or both. By default both, or only TCP with TLS.
    transport: Option<Transport>,
    /// Whether to use the server's TLS, which is the default; or the listener's own TLS files.
    tls: Option<TlsChoice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
enum Transport {
    #[serde(alias = "TCP")]
    Tcp,
    #[serde(alias = "UDP")]
    Udp,
    Both,
}

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(
    untagged,
    expecting = "`tls` must be true, false, or {cert: FILE, key: FILE} with an optional client_ca"
)]
enum TlsChoice {
    /// Whether to use the server's TLS, or no TLS.
    Shared(bool),
    Own(TlsFiles),
}

#[derive(Clone, Copy)]
enum Speaks {
    /// Syslog or lines.
    Text(Protocol),
    Flume {
        needs_tokens: bool,
    },
}

/// The resolved settings of a listener for syslog, lines or Flume.
pub struct SocketConfig {
    speaks: Speaks,
    pub address: SocketAddr,
    stream: String,
    transport: Transport,
    tls: Option<TlsFiles>,
}

impl ListenerSpec {
    /// Returns the listener that `--syslog` sets up.
    pub fn syslog(address: String) -> Self {
        Self { syslog: Some(address), ..Self::default() }
    }

    /// Returns the listener that `--flume` sets up.
    pub fn flume(address: String) -> Self {
        Self { flume: Some(address), ..Self::default() }
    }

    /// Validates the listener and fills in its defaults. `None` if it is off.
    pub fn resolve(self, shared_tls: Option<&TlsFiles>) -> Result<Option<SocketConfig>> {
        let (name, speaks, text) = match (self.syslog, self.lines, self.flume) {
            (Some(text), None, None) => ("syslog", Speaks::Text(Protocol::Syslog), text),
            (None, Some(text), None) => ("lines", Speaks::Text(Protocol::Lines), text),
            (None, None, Some(text)) => {
                ("flume", Speaks::Flume { needs_tokens: self.tokens != Some(false) }, text)
            }
            _ => bail!("each listener needs exactly one of `syslog: ADDR`, `lines: ADDR` and `flume: ADDR`"),
        };
        ensure!(self.stream.is_some() || name != "lines", "a listener for lines needs a `stream`");
        ensure!(
            self.tokens.is_none() || name == "flume",
            "{name} carries no tokens, so its listener cannot have `tokens`"
        );
        ensure!(
            name != "flume" || self.transport.is_none_or(|over| over == Transport::Tcp),
            "Flume speaks only TCP"
        );
        let stream = self.stream.unwrap_or_else(|| name.into());
        lancer_wire::check_name(&stream)?;
        let tls = match self.tls {
            None if self.transport == Some(Transport::Udp) => None,
            None => shared_tls.cloned(),
            Some(TlsChoice::Shared(is_on)) => is_on
                .then(|| shared_tls.cloned().context("`tls: true` needs --tls-cert and --tls-key"))
                .transpose()?,
            Some(TlsChoice::Own(files)) => Some(files),
        };
        // Listening on UDP too would let senders bypass TLS.
        let transport =
            self.transport.unwrap_or(if tls.is_some() { Transport::Tcp } else { Transport::Both });
        ensure!(
            tls.is_none() || transport != Transport::Udp,
            "the listener on {text} has TLS, which needs TCP"
        );
        Ok(address(name, &text)?.map(|address| SocketConfig { speaks, address, stream, transport, tls }))
    }
}

/// Parses an address. `None` for `off`. A port alone is on loopback.
pub fn address(setting: &str, text: &str) -> Result<Option<SocketAddr>> {
    if text.eq_ignore_ascii_case("off") || text == "false" {
        return Ok(None);
    }
    let port = text.trim_start_matches(':').parse::<u16>();
    let address = port
        .map(|port| SocketAddr::from(([127, 0, 0, 1], port)))
        .ok()
        .or_else(|| text.to_socket_addrs().ok()?.next());
    address
        .map(Some)
        .with_context(|| format!("{setting} takes HOST:PORT, such as 127.0.0.1:7070, or off; not `{text}`"))
}

/// All of a server's sockets.
pub struct Listeners {
    pub http: Option<Listener>,
    pub logstream: Option<Listener>,
    pub otlp_grpc: Option<Listener>,
    pub postgres: Option<Listener>,
    pub flume: Vec<(Listener, FlumeInput)>,
    pub sockets: Vec<SocketInput>,
    /// The certificates that they use.
    pub certificates: Vec<Tls>,
    /// A line of text about each socket.
    pub summary: String,
    pub url: Option<String>,
}

impl Listeners {
    pub fn bind(config: &Config) -> Result<Self> {
        let mut certificates = Vec::new();
        let mut open = |files: &Option<TlsFiles>| {
            files
                .clone()
                .map(Tls::open)
                .transpose()
                .map_err(|problem| anyhow!(problem))
                .inspect(|tls| certificates.extend(tls.clone()))
        };
        let tls = open(&config.tls)?;
        let taken =
            |address, setting| format!("cannot listen on {address}; choose another address with {setting}");
        let bind = |setting, address: Option<SocketAddr>| {
            address
                .map(|address| Listener::bind(address, tls.clone()).with_context(|| taken(address, setting)))
                .transpose()
        };
        let (http, logstream) = (bind("--http", config.http)?, bind("--logstream", config.logstream)?);

        let url = http
            .as_ref()
            .map(|listener| format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.address()));
        let shown = [url.clone(), logstream.as_ref().map(|listener| listener.address().to_string())]
            .map(|address| address.unwrap_or_else(|| "off".into()));
        let (mut summary, mut sockets) =
            (format!("  http       {}\n  logstream  {}\n", shown[0], shown[1]), Vec::new());
        let postgres = bind("--postgres", config.postgres)?;
        summary.extend(postgres.as_ref().map(|listener| format!("  postgres   {}\n", listener.address())));
        let (otlp_grpc, mut flume) = (bind("--otlp-grpc", config.otlp_grpc)?, Vec::new());
        summary.extend(otlp_grpc.as_ref().map(|listener| format!("  otlp-grpc  {}\n", listener.address())));
        for SocketConfig { speaks, address, stream, transport, tls } in &config.sockets {
            let is_open =
                !address.ip().is_loopback() && tls.as_ref().is_none_or(|tls| tls.client_ca.is_none());
            let protocol = match *speaks {
                Speaks::Text(ref protocol) => protocol,
                Speaks::Flume { needs_tokens } => {
                    let listener = Listener::bind(*address, open(tls)?)
                        .with_context(|| taken(*address, "--flume or `listeners`"))?;
                    summary += &format!("  flume      {} (to stream {stream})\n", listener.address());
                    if is_open && !needs_tokens {
                        tracing::warn!(
                            "with `tokens: false`, anyone who can reach {address} can send events to stream {stream}"
                        );
                    }
                    flume.push((listener, FlumeInput { stream: stream.clone(), needs_tokens }));
                    continue;
                }
            };
            let tcp = (*transport != Transport::Udp).then_some(open(tls)?);
            let input = SocketInput::bind(*protocol, stream, *address, tcp, *transport != Transport::Tcp)
                .with_context(|| taken(*address, "--syslog or `listeners`"))?;
            let over = [
                (*transport != Transport::Udp).then_some(if tls.is_some() { "TLS" } else { "TCP" }),
                (*transport != Transport::Tcp).then_some("UDP"),
            ];
            summary += &format!(
                "  {:10} {} ({}, to stream {stream})\n",
                protocol.to_string(),
                input.address(),
                over.into_iter().flatten().collect::<Vec<_>>().join(" and ")
            );
            if is_open || (!address.ip().is_loopback() && *transport != Transport::Tcp) {
                tracing::warn!(
                    "{protocol} carries no tokens, so anyone who can reach {address} can send events to stream {stream}"
                );
            }
            sockets.push(input);
        }
        Ok(Self { http, logstream, otlp_grpc, postgres, flume, sockets, certificates, summary, url })
    }
}
