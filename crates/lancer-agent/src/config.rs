//! The agent's settings: a config file, and flags that override it. `docs/agent.md` is the reference.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lancer_client::Tls;
use lancer_framing::{Charset, Protocol};
use lancer_model::api::SourceFile;
use lancer_model::{RateLimit, Size, one_or_many, yaml};
use reqwest::Url;
use serde::Deserialize;

use crate::journal::Journal;
use crate::kubernetes::{Kubernetes, MAX_POD_LABELS};
use crate::routing::{self, Route};
use crate::tail::{Files, Layout};

const MAX_LABELS: usize = 10;

/// Tails files and listens on local sockets, and sends their events to Lancer exactly once.
#[derive(clap::Parser)]
#[command(name = "lancer-agent", version)]
pub struct Flags {
    /// A YAML file of settings and inputs. It is read again when it changes
    #[arg(long, value_name = "FILE", required_unless_present_any = ["stream", "completions", "man_pages"])]
    config: Option<PathBuf>,
    /// The server's URL, or several gateways' URLs separated by commas [default: http://127.0.0.1:7070]
    #[arg(long, env = "LANCER_SERVER", value_delimiter = ',', value_name = "URL")]
    server: Vec<String>,
    /// A token with the ingest scope
    #[arg(long, env = "LANCER_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Where the spools are kept [default: ./lancer-agent-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The stream for --file, --syslog, --lines and --journal; it may have fields, as in logs-{namespace}
    #[arg(long, requires = "input")]
    stream: Option<String>,
    /// Files to follow, as globs in quotes
    #[arg(long = "file", num_args = 1.., value_name = "GLOB", group = "input", requires = "stream")]
    files: Vec<String>,
    /// Listen for syslog on unix:PATH, unixgram:PATH, tcp:HOST:PORT or udp:HOST:PORT
    #[arg(long, value_name = "ADDR", group = "input", requires = "stream")]
    syslog: Option<String>,
    /// Listen for plain lines on an address of the same form as --syslog's
    #[arg(long, value_name = "ADDR", group = "input", requires = "stream")]
    lines: Option<String>,
    /// Read systemd's journal
    #[arg(long, group = "input", requires = "stream")]
    journal: bool,
    /// The format of a new stream: log, json, text, syslog, logfmt, access_log or csv [default: detected from the input]
    #[arg(long, requires = "stream")]
    format: Option<Layout>,
    /// A regex for each event's first line; other lines join the previous event [default: stack traces are detected]
    #[arg(long, value_name = "REGEX", requires = "files")]
    multiline: Option<String>,
    /// The files' encoding, such as gbk or shift_jis [default: detected from their bytes]
    #[arg(long, value_name = "NAME", requires = "files")]
    encoding: Option<Charset>,
    /// The `host` label of every event [default: this machine's host name]
    #[arg(long)]
    host: Option<String>,
    /// The disk space limit for each stream's spool [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    spool: Option<Size>,
    /// The maximum number of events to send per second
    #[arg(long, value_name = "N")]
    rate_limit: Option<u64>,
    /// Where to serve /metrics, or off [default: 127.0.0.1:7072]
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// With https: trust these certificates instead of the system's
    #[arg(long, env = "LANCER_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// Print a shell's completion script and exit
    #[arg(long, value_name = "SHELL")]
    pub completions: Option<clap_complete::Shell>,
    /// Write the man page into a directory and exit
    #[arg(long, hide = true)]
    pub man_pages: Option<PathBuf>,
}

/// The agent's config file. A command-line flag overrides the matching key.
#[derive(Clone, PartialEq, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The server's HTTP address, or the addresses of several gateways. By default, port 7070 on loopback.
    #[serde(rename = "server", alias = "servers", deserialize_with = "one_or_many")]
    #[cfg_attr(test, schema(value_type = lancer_model::Names))]
    servers: Vec<String>,
    /// A token with the `ingest` scope.
    pub token: Option<String>,
    /// The directory for the spools. By default `./lancer-agent-data`.
    #[cfg_attr(test, schema(value_type = String))]
    pub data_dir: PathBuf,
    /// The `host` label of every event. By default, this machine's host name.
    pub host: String,
    /// Fields to add to every event.
    labels: BTreeMap<String, String>,
    /// The disk space limit for each stream's spool. By default 1GiB.
    pub spool: Size,
    /// The limit on the agent's sending rate, shared by all inputs.
    pub rate_limit: RateLimit,
    /// Where to serve `/metrics`, or `off`. By default `127.0.0.1:7072`.
    pub metrics: Option<String>,
    /// With `https`: the certificates to trust, in place of the system's.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    ca_cert: Option<PathBuf>,
    /// With `https`: a client certificate.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    client_cert: Option<PathBuf>,
    /// The client certificate's private key, unless it is in the `client_cert` file.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    client_key: Option<PathBuf>,
    /// How to look up pod metadata for container logs in the Kubernetes API.
    #[cfg_attr(test, schema(default = json!({})))]
    pub kubernetes: Kubernetes,
    /// What to read.
    #[cfg_attr(test, schema(default = json!([])))]
    pub inputs: Vec<Input>,
}

/// One input. It has exactly one of `files`, `syslog`, `lines` and `journal`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The stream that receives this input's events. The name may contain fields, as in `logs-{namespace}`.
    pub stream: String,
    /// Globs of the files to follow.
    #[serde(default, alias = "file", deserialize_with = "one_or_many")]
    #[cfg_attr(test, schema(value_type = lancer_model::Names))]
    files: Vec<String>,
    /// Globs of files to leave out, by whole path or by name.
    #[serde(default, deserialize_with = "one_or_many")]
    #[cfg_attr(test, schema(value_type = lancer_model::Names))]
    exclude: Vec<String>,
    /// The address to listen on for syslog: `unix:PATH`, `unixgram:PATH`, `tcp:HOST:PORT` or `udp:HOST:PORT`.
    syslog: Option<String>,
    /// The address to listen on for plain lines, in the same form as `syslog`.
    lines: Option<String>,
    /// Which entries of systemd's journal to read; `{}` for all.
    journal: Option<Journal>,
    /// The format of a new stream: `log`, `json`, `text`, `syslog`, `logfmt`, `access_log` or `csv`. By default it is
    /// detected.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub format: Option<Layout>,
    /// A pattern that an event's first line matches.
    multiline: Option<String>,
    /// The files' encoding, such as `gbk`. By default it is detected from their bytes.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    encoding: Option<Charset>,
}

pub enum Source<'a> {
    Files(Box<Files>),
    Journal(Journal),
    Socket(Protocol, &'a str),
}

impl Default for Config {
    fn default() -> Self {
        Self {
            servers: vec!["http://127.0.0.1:7070".into()],
            token: None,
            data_dir: "lancer-agent-data".into(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            labels: BTreeMap::new(),
            spool: Size::mib(1024),
            rate_limit: RateLimit::default(),
            metrics: None,
            ca_cert: None,
            client_cert: None,
            client_key: None,
            kubernetes: Kubernetes::default(),
            inputs: Vec::new(),
        }
    }
}

impl Config {
    pub fn read(flags: &Flags) -> Result<Self> {
        let read = |path: &PathBuf| {
            let file = SourceFile {
                name: path.display().to_string(),
                text: lancer_framing::read_text(path).map_err(anyhow::Error::msg)?,
            };
            let mut documents = yaml::parse::<Self>(&file)?;
            documents
                .pop()
                .filter(|_| documents.is_empty())
                .with_context(|| format!("{} must hold one YAML document", file.name))
        };
        let file = flags.config.as_ref().map(read).transpose()?.unwrap_or_default();
        let resolve = |text: &String| {
            lancer_model::resolve(text, lancer_tasks::look_up)
                .map_err(|cause| anyhow!(cause.replace("the server's", "the agent's")))
        };
        let Flags { files, syslog, lines, format, multiline, .. } = flags;
        let input = flags.stream.clone().map(|stream| Input {
            stream,
            files: files.clone(),
            exclude: Vec::new(),
            syslog: syslog.clone(),
            lines: lines.clone(),
            journal: flags.journal.then(Journal::default),
            format: format.clone(),
            multiline: multiline.clone(),
            encoding: flags.encoding,
        });
        let mut config = Self {
            servers: if flags.server.is_empty() { &file.servers } else { &flags.server }
                .iter()
                .map(resolve)
                .collect::<Result<_>>()?,
            token: flags.token.as_ref().or(file.token.as_ref()).map(resolve).transpose()?,
            data_dir: flags.data_dir.clone().unwrap_or(file.data_dir),
            host: resolve(flags.host.as_ref().unwrap_or(&file.host))?,
            labels: file
                .labels
                .iter()
                .map(|(name, value)| Ok((name.clone(), resolve(value)?)))
                .collect::<Result<_>>()?,
            spool: flags.spool.unwrap_or(file.spool),
            rate_limit: RateLimit { events: flags.rate_limit.or(file.rate_limit.events), ..file.rate_limit },
            metrics: flags.metrics.clone().or(file.metrics),
            ca_cert: flags.ca_cert.clone().or(file.ca_cert),
            inputs: file.inputs.into_iter().chain(input).collect(),
            ..file
        };
        let labels = config.labels();
        config
            .inputs
            .iter_mut()
            .for_each(|input| input.stream = routing::with_labels(&input.stream, &labels));
        config.check().map(|()| config)
    }

    fn check(&self) -> Result<()> {
        let (urls, taken) = (self.urls()?, ["host", "file", "format", "written", "prefix", "dropped"]);
        ensure!(
            !urls.is_empty() && urls.iter().all(|url| url.scheme() == urls[0].scheme()),
            "give at least one server, and do not mix http and https"
        );
        ensure!(!self.inputs.is_empty(), "there is nothing to read; give `inputs`, or --stream and --file");
        ensure!(self.spool >= Size::mib(1), "`spool` must be at least 1MiB");
        ensure!(
            self.rate_limit.events != Some(0) && self.rate_limit.bytes.is_none_or(|size| size.bytes > 0),
            "a rate limit must be more than 0"
        );
        ensure!(
            self.labels.len() <= MAX_LABELS
                && self
                    .labels()
                    .iter()
                    .all(|(name, value)| (1..256).contains(&name.len()) && (1..256).contains(&value.len())),
            "give at most {MAX_LABELS} labels; each label's name and value, and the host, must have 1 to 255 bytes"
        );
        ensure!(
            self.labels.keys().all(|name| !taken.contains(&name.as_str())),
            "the labels {} are reserved for the agent",
            taken.join(", ")
        );
        ensure!(
            self.kubernetes.labels.len() <= MAX_POD_LABELS,
            "`kubernetes` takes at most {MAX_POD_LABELS} labels"
        );
        let mut journals = std::collections::HashSet::new();
        ensure!(
            self.inputs.iter().all(|input| input
                .journal
                .as_ref()
                .is_none_or(|journal| journals.insert((&input.stream, journal.key())))),
            "two inputs of one stream read the same journal; list all the `units` in one input"
        );
        self.inputs.iter().try_for_each(|input| {
            input.source().map(drop).with_context(|| format!("in an input of stream {}", input.stream))
        })
    }

    /// Fails if a setting that needs a restart differs from `old`.
    pub fn check_follows(&self, old: &Self) -> Result<()> {
        let fixed = |config: &Self| {
            (
                config.data_dir.clone(),
                config.spool,
                config.metrics.clone(),
                config.has_tls(),
                [&config.ca_cert, &config.client_cert, &config.client_key].map(Clone::clone),
            )
        };
        ensure!(
            fixed(self) == fixed(old),
            "`data_dir`, `spool`, `metrics` and TLS change only with a restart"
        );
        Ok(())
    }

    pub fn urls(&self) -> Result<Vec<Url>> {
        let parse = |text: &String| {
            Url::parse(&if text.contains("://") { text.clone() } else { format!("http://{text}") })
                .ok()
                .filter(|url| ["http", "https"].contains(&url.scheme()))
        };
        self.servers
            .iter()
            .map(|text| parse(text).context("`server` must be a URL such as http://127.0.0.1:7070"))
            .collect()
    }

    pub fn has_tls(&self) -> bool {
        self.urls().is_ok_and(|urls| urls.iter().any(|url| url.scheme() == "https"))
    }

    pub fn tls(&self) -> Result<Option<Tls>> {
        Ok(self
            .has_tls()
            .then(|| {
                Tls::from_files(
                    self.ca_cert.as_deref(),
                    self.client_cert.as_deref(),
                    self.client_key.as_deref(),
                )
            })
            .transpose()?)
    }

    /// Returns the labels of every event, including `host`.
    pub fn labels(&self) -> Vec<(String, String)> {
        [("host".to_owned(), self.host.clone())].into_iter().chain(self.labels.clone()).collect()
    }

    pub fn spool_dir(&self, stream: &str) -> PathBuf {
        self.data_dir.join("spool").join(stream)
    }

    pub fn spooled_streams(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.spool_dir("")).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| lancer_wire::check_name(name).is_ok())
            .collect()
    }
}

pub fn http_client(tls: Option<Tls>) -> Result<reqwest::Client> {
    _ = lancer_tls::cryptography().install_default();
    let builder =
        reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(5)).pool_max_idle_per_host(0);
    Ok(match tls {
        Some(Tls(config)) => builder.tls_backend_preconfigured(std::sync::Arc::unwrap_or_clone(config)),
        None => builder.tls_certs_only([]),
    }
    .build()?)
}

impl Input {
    /// Whether any of this input's events could go to `stream`.
    pub fn may_feed(&self, stream: &str) -> bool {
        self.stream == stream
            || Route::of(&self.stream).ok().flatten().is_some_and(|route| route.may_lead_to(stream))
    }

    pub fn source(&self) -> Result<Source<'_>> {
        let is_routed = Route::of(&self.stream)?.is_some();
        Ok(match (self.files.is_empty(), &self.syslog, &self.lines, &self.journal) {
            (false, None, None, None) => {
                let first_line = self
                    .multiline
                    .as_deref()
                    .map(str::parse)
                    .transpose()
                    .map_err(|error| anyhow!("`multiline`: {error}"))?;
                ensure!(
                    self.encoding.is_none_or(Charset::is_ascii_compatible),
                    "`encoding` cannot be UTF-16, which is detected from its byte-order mark, or ISO-2022-JP"
                );
                Source::Files(
                    Files::new(&self.files, &self.exclude, self.format.clone(), first_line, self.encoding)?
                        .into(),
                )
            }
            _ if is_routed => bail!("{{namespace}}, {{pod}} and {{container}} apply only to `files`"),
            _ if self.encoding.is_some() => bail!("`encoding` applies only to `files`"),
            _ if self.multiline.is_some() || !self.exclude.is_empty() || self.format == Some(Layout::Csv) => {
                bail!("`multiline`, `exclude` and csv apply only to `files`")
            }
            (true, Some(address), None, None) => Source::Socket(Protocol::Syslog, address),
            (true, None, Some(address), None) => Source::Socket(Protocol::Lines, address),
            (true, None, None, Some(journal)) => Source::Journal(journal.clone()),
            _ => bail!("an input needs exactly one of `files`, `syslog`, `lines` and `journal`"),
        })
    }
}
