//! The server's settings. Each flag is also a `LANCER_*` variable and a key of the config file, and
//! they take precedence in that order.

use std::io::Write;
use std::net::SocketAddr;
use std::num::NonZero;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::BoolishValueParser;
use lancer_auth::OidcSettings;
use lancer_cluster::Thresholds;
use lancer_gateway::{Elasticsearch, TlsFiles};
use lancer_model::cluster::Role;
use lancer_model::{Period, Size, StreamDefaults, yaml};
use lancer_quality::Influx;
use lancer_tasks::Failpoints;
use serde::Deserialize;

use super::listeners::{ListenerSpec, SocketConfig, address};
use crate::yaml_files::read_source;

const MIN_TOKEN_BYTES: usize = 16;

/// Each key is also a flag of `lancer serve`, except `listeners`, `elasticsearch` and `oidc`.
#[derive(Debug, Default, clap::Args, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema), schema(as = Server))]
#[serde(deny_unknown_fields)]
pub struct Flags {
    /// Send three made-up streams through the server, with rules, one of which soon fails
    #[arg(long, env = "LANCER_DEMO", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    demo: Option<bool>,
    /// A YAML file of these settings, with keys such as data_dir
    #[arg(long, env = "LANCER_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// Where the buffer, the catalog and the warehouse are kept [default: ./lancer-data]
    #[arg(long, env = "LANCER_DATA_DIR", value_name = "DIR")]
    #[serde(alias = "data-dir")]
    #[cfg_attr(test, schema(value_type = Option<String>))]
    data_dir: Option<PathBuf>,
    /// This node's roles: any of gateway, collector, quality and console [default: all]
    #[arg(long, env = "LANCER_ROLES", value_delimiter = ',', value_name = "ROLE")]
    #[serde(default, deserialize_with = "lancer_model::one_or_many")]
    #[cfg_attr(test, schema(value_type = lancer_model::Names))]
    roles: Vec<String>,
    /// Keep the buffer in Kafka: kafka://HOST:PORT,…[?PROPERTY=VALUE&…] [default: in the data directory]
    #[arg(long, env = "LANCER_BUFFER", hide_env_values = true, value_name = "URL")]
    buffer: Option<String>,
    /// Keep the catalog in PostgreSQL, and so join its cluster: postgres://USER:PASSWORD@HOST/DATABASE [default: in the data directory]
    #[arg(long, env = "LANCER_CATALOG", hide_env_values = true, value_name = "URL")]
    catalog: Option<String>,
    /// Run smaller streams' rules in InfluxDB 1.x, and copy all results there: http://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, env = "LANCER_INFLUX", hide_env_values = true, value_name = "URL")]
    influx: Option<String>,
    /// This node's name, which must be unique [default: the host's name, and the HTTP port]
    #[arg(long, env = "LANCER_NODE_NAME", value_name = "NAME")]
    #[serde(alias = "node-name")]
    node_name: Option<String>,
    /// Where streams that name no sink are delivered [default: under the data directory; in a cluster, nowhere]
    #[arg(long, env = "LANCER_WAREHOUSE", value_name = "DIR")]
    #[cfg_attr(test, schema(value_type = Option<String>))]
    warehouse: Option<PathBuf>,
    /// The number of partitions of a new stream that does not set it [default: 1]
    #[arg(long, env = "LANCER_PARTITIONS", value_name = "N")]
    partitions: Option<u32>,
    /// The rates, in events a second, at which a stream becomes medium and large [default: 10000,200000]
    #[arg(long, env = "LANCER_TIERS", value_name = "N,N")]
    tiers: Option<String>,
    /// Sample or pause lower-priority streams' rules once rules lag this much and are falling further behind [default: 30s]
    #[arg(long, env = "LANCER_MAX_RULE_LAG", value_name = "TIME")]
    #[serde(alias = "max-rule-lag")]
    max_rule_lag: Option<Period>,
    /// The memory for the exact distinct counts of all rules together [default: 64MiB]
    #[arg(long, env = "LANCER_RULE_MEMORY", value_name = "SIZE")]
    #[serde(alias = "rule-memory")]
    rule_memory: Option<Size>,
    /// After the catalog was lost: recover the streams that are in the buffer, and deliver their events
    #[arg(long)]
    #[serde(skip)]
    recover: bool,
    /// Where to accept events and serve the API over HTTP, or off [default: 127.0.0.1:7070]
    #[arg(long, env = "LANCER_HTTP", value_name = "ADDR")]
    #[cfg_attr(test, schema(value_type = Option<super::listeners::Address>))]
    http: Option<String>,
    /// Where to accept events over LogStream, or off [default: 127.0.0.1:7071]
    #[arg(long, env = "LANCER_LOGSTREAM", value_name = "ADDR")]
    #[cfg_attr(test, schema(value_type = Option<super::listeners::Address>))]
    logstream: Option<String>,
    /// Where to accept syslog for the stream `syslog`, over TCP and UDP, or off [default: 127.0.0.1:5514]
    #[arg(long, env = "LANCER_SYSLOG", value_name = "ADDR")]
    #[cfg_attr(test, schema(value_type = Option<super::listeners::Address>))]
    syslog: Option<String>,
    /// Where to accept OpenTelemetry logs over gRPC, such as 127.0.0.1:4317 [default: off]
    #[arg(long, env = "LANCER_OTLP_GRPC", value_name = "ADDR")]
    #[serde(alias = "otlp-grpc")]
    #[cfg_attr(test, schema(value_type = Option<super::listeners::Address>))]
    otlp_grpc: Option<String>,
    /// Where to accept Flume's Avro RPC for the stream `flume`, such as 127.0.0.1:4141 [default: off]
    #[arg(long, env = "LANCER_FLUME", value_name = "ADDR")]
    #[cfg_attr(test, schema(value_type = Option<super::listeners::Address>))]
    flume: Option<String>,
    /// Where to answer queries over the PostgreSQL protocol, with a token as the password [default: off]
    #[arg(long, env = "LANCER_POSTGRES", value_name = "ADDR")]
    #[cfg_attr(test, schema(value_type = Option<super::listeners::Address>))]
    postgres: Option<String>,
    /// The LogStream HOST or HOST:PORT that is advertised to clients [default: the listening address]
    #[arg(long, env = "LANCER_ADVERTISE", value_name = "ADDR")]
    advertise: Option<String>,
    /// The URL by which people reach this server, for the links in alerts [default: the listening address]
    #[arg(long, env = "LANCER_PUBLIC_URL", value_name = "URL")]
    #[serde(alias = "public-url")]
    public_url: Option<String>,
    /// A file with an admin token; it is created if it does not exist. Every caller then needs a token
    #[arg(long, env = "LANCER_ADMIN_TOKEN_FILE", value_name = "FILE")]
    #[serde(alias = "admin-token-file")]
    #[cfg_attr(test, schema(value_type = Option<String>))]
    admin_token_file: Option<PathBuf>,
    /// A certificate chain in PEM, for TLS on every TCP listener. It is reloaded when it changes
    #[arg(long, env = "LANCER_TLS_CERT", value_name = "FILE")]
    #[serde(alias = "tls-cert")]
    #[cfg_attr(test, schema(value_type = Option<String>))]
    tls_cert: Option<PathBuf>,
    /// The private key of the TLS certificate
    #[arg(long, env = "LANCER_TLS_KEY", value_name = "FILE")]
    #[serde(alias = "tls-key")]
    #[cfg_attr(test, schema(value_type = Option<String>))]
    tls_key: Option<PathBuf>,
    /// Require each client to present a certificate signed by one of these CAs
    #[arg(long, env = "LANCER_TLS_CLIENT_CA", value_name = "FILE")]
    #[serde(alias = "tls-client-ca")]
    #[cfg_attr(test, schema(value_type = Option<String>))]
    tls_client_ca: Option<PathBuf>,
    /// On a server without tokens: the web origins that may send events, such as 'http://localhost:*'
    #[arg(long, env = "LANCER_ALLOW_ORIGINS", value_delimiter = ',', value_name = "ORIGIN")]
    #[serde(alias = "allow-origins")]
    allow_origins: Option<Vec<String>>,
    /// The most connections that each listener has at once [default: 10000]
    #[arg(long, env = "LANCER_MAX_CONNECTIONS", value_name = "N")]
    #[serde(alias = "max-connections")]
    #[cfg_attr(test, schema(value_type = Option<usize>))]
    max_connections: Option<NonZero<usize>>,
    /// Close a connection that sends nothing for this long [default: HTTP 2m, LogStream and gRPC 1h, the others 1d]
    #[arg(long, env = "LANCER_IDLE_TIMEOUT", value_name = "TIME")]
    #[serde(alias = "idle-timeout")]
    idle_timeout: Option<Period>,
    /// The OpenID Connect provider that people sign in through. Every caller then needs a token
    #[arg(skip)]
    oidc: Option<OidcSettings>,
    /// More listeners for syslog, lines and Flume. If there are any, the default syslog listener is off
    #[arg(skip)]
    #[serde(default)]
    listeners: Vec<ListenerSpec>,
    /// Settings of the Elasticsearch-compatible API
    #[arg(skip)]
    #[serde(default)]
    elasticsearch: Elasticsearch,
    /// Allow addresses other than loopback without tokens, although anyone who can reach them has full access
    #[arg(long, env = "LANCER_INSECURE", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    insecure: Option<bool>,
    /// Whether the first event for an unknown stream creates it [default: true]
    #[arg(long, env = "LANCER_CREATE_STREAMS", value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    #[serde(alias = "create-streams")]
    create_streams: Option<bool>,
    /// The most streams allowed [default: 1000]
    #[arg(long, env = "LANCER_MAX_STREAMS", value_name = "N")]
    #[serde(alias = "max-streams")]
    max_streams: Option<usize>,
    /// Disk space that the buffer leaves free, so that commits never run out of room [default: 64MiB]
    #[arg(long, env = "LANCER_DISK_RESERVE", value_name = "SIZE")]
    #[serde(alias = "disk-reserve")]
    disk_reserve: Option<Size>,
    /// Memory for all running queries together [default: 512MiB]
    #[arg(long, env = "LANCER_QUERY_MEMORY", value_name = "SIZE")]
    #[serde(alias = "query-memory")]
    query_memory: Option<Size>,
    /// For tests: kill the process the Nth time that this failpoint is reached
    #[arg(long, hide = true, value_name = "NAME[@N]")]
    #[serde(skip)]
    failpoint: Option<Failpoints>,
}

pub struct Config {
    pub demo: bool,
    pub data_dir: PathBuf,
    pub roles: Vec<Role>,
    pub buffer: Option<String>,
    pub catalog: Option<String>,
    pub influx: Option<Influx>,
    pub node_name: Option<String>,
    pub defaults: StreamDefaults,
    pub tiers: Thresholds,
    pub max_rule_lag: Period,
    pub rule_memory: Size,
    pub recover: bool,
    pub http: Option<SocketAddr>,
    pub logstream: Option<SocketAddr>,
    pub otlp_grpc: Option<SocketAddr>,
    pub postgres: Option<SocketAddr>,
    pub oidc: Option<OidcSettings>,
    pub sockets: Vec<SocketConfig>,
    pub tls: Option<TlsFiles>,
    pub admin_token: Option<String>,
    pub insecure: bool,
    pub allow_origins: Vec<String>,
    pub max_connections: usize,
    pub idle_timeout: Option<Period>,
    pub elasticsearch: Elasticsearch,
    pub advertise: Option<String>,
    pub public_url: Option<String>,
    pub create_streams: bool,
    pub max_streams: usize,
    pub disk_reserve: Size,
    pub query_memory: Size,
    pub failpoints: Failpoints,
}

impl Config {
    pub fn new(flags: Flags) -> Result<Self> {
        let mut documents = flags
            .config
            .as_deref()
            .map_or(Ok(Vec::new()), |path| Result::<_>::Ok(yaml::parse(&read_source(path)?)?))?;
        ensure!(documents.len() <= 1, "the config file holds several YAML documents; keep one");
        let file: Flags = documents.pop().unwrap_or_default();

        let tls = match (
            flags.tls_cert.or(file.tls_cert),
            flags.tls_key.or(file.tls_key),
            flags.tls_client_ca.or(file.tls_client_ca),
        ) {
            (Some(cert), Some(key), client_ca) => Some(TlsFiles { cert, key, client_ca }),
            (None, None, None) => None,
            _ => bail!("TLS needs both --tls-cert and --tls-key"),
        };
        let roles = roles(if flags.roles.is_empty() { &file.roles } else { &flags.roles })?;
        let is_gateway = roles.contains(&Role::Gateway);
        let resolved = |url: Option<String>| {
            url.map(|url| {
                lancer_model::resolve_url(&url, lancer_tasks::look_up).map_err(|cause| anyhow!(cause))
            })
            .transpose()
        };
        let (buffer, catalog) =
            (resolved(flags.buffer.or(file.buffer))?, resolved(flags.catalog.or(file.catalog))?);
        let warehouse = flags
            .warehouse
            .or(file.warehouse)
            .map(|place| whole_url(&place.to_string_lossy()))
            .transpose()?;
        let defaults = StreamDefaults {
            partitions: flags.partitions.or(file.partitions),
            warehouse,
            is_cluster: catalog.is_some(),
        };
        // The default syslog listener is off if the config file has `listeners`.
        let syslog = flags
            .syslog
            .or(file.syslog)
            .or_else(|| file.listeners.is_empty().then(|| "127.0.0.1:5514".into()));
        let flagged = [syslog.map(ListenerSpec::syslog), flags.flume.or(file.flume).map(ListenerSpec::flume)];
        let sockets = flagged.into_iter().flatten().chain(file.listeners).filter(|_| is_gateway);
        file.elasticsearch.indexes.values().try_for_each(|stream| lancer_wire::check_name(stream))?;
        let config = Self {
            demo: flags.demo.or(file.demo).unwrap_or(false),
            data_dir: flags.data_dir.or(file.data_dir).unwrap_or_else(|| crate::data_dir::DEFAULT.into()),
            http: address("--http", flags.http.or(file.http).as_deref().unwrap_or("127.0.0.1:7070"))?,
            logstream: address(
                "--logstream",
                flags.logstream.or(file.logstream).as_deref().unwrap_or("127.0.0.1:7071"),
            )?
            .filter(|_| is_gateway),
            postgres: address("--postgres", flags.postgres.or(file.postgres).as_deref().unwrap_or("off"))?,
            otlp_grpc: address(
                "--otlp-grpc",
                flags.otlp_grpc.or(file.otlp_grpc).as_deref().unwrap_or("off"),
            )?
            .filter(|_| is_gateway),
            oidc: file.oidc,
            roles,
            buffer,
            catalog,
            influx: resolved(flags.influx.or(file.influx))?
                .as_deref()
                .map(Influx::new)
                .transpose()
                .map_err(|cause| anyhow!("--influx: {cause}"))?,
            defaults,
            node_name: flags.node_name.or(file.node_name),
            tiers: flags
                .tiers
                .or(file.tiers)
                .map_or(Ok(Thresholds::default()), |text| text.parse())
                .map_err(|cause| anyhow!("--tiers: {cause}"))?,
            rule_memory: flags
                .rule_memory
                .or(file.rule_memory)
                .unwrap_or(lancer_quality::Quality::EXACT_MEMORY),
            recover: flags.recover,
            max_rule_lag: flags.max_rule_lag.or(file.max_rule_lag).unwrap_or(Period::seconds(30)),
            sockets: sockets
                .filter_map(|spec| spec.resolve(tls.as_ref()).transpose())
                .collect::<Result<_>>()?,
            tls,
            admin_token: flags
                .admin_token_file
                .or(file.admin_token_file)
                .as_deref()
                .map(admin_token)
                .transpose()?,
            insecure: flags.insecure.or(file.insecure).unwrap_or(false),
            allow_origins: flags.allow_origins.or(file.allow_origins).unwrap_or_default(),
            max_connections: flags.max_connections.or(file.max_connections).map_or(10_000, NonZero::get),
            idle_timeout: flags.idle_timeout.or(file.idle_timeout),
            elasticsearch: file.elasticsearch,
            advertise: flags.advertise.or(file.advertise),
            public_url: flags.public_url.or(file.public_url),
            create_streams: flags.create_streams.or(file.create_streams).unwrap_or(true),
            max_streams: flags.max_streams.or(file.max_streams).unwrap_or(1000),
            disk_reserve: flags.disk_reserve.or(file.disk_reserve).unwrap_or(Size::mib(64)),
            query_memory: flags.query_memory.or(file.query_memory).unwrap_or(Size::mib(512)),
            failpoints: flags.failpoint.unwrap_or_default(),
        };
        ensure!(
            !config.demo || (config.http.is_some() && config.logstream.is_some() && config.tls.is_none()),
            "--demo needs both HTTP and LogStream to be on, without TLS"
        );
        ensure!(
            config.idle_timeout.is_none_or(|idle| idle >= Period::seconds(1)),
            "--idle-timeout must be at least 1s"
        );
        let is_link = |url: &String| {
            url.len() <= 200 && reqwest::Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http"))
        };
        ensure!(
            config.public_url.iter().all(is_link),
            "--public-url takes a URL such as https://lancer.example.com"
        );
        ensure!(
            !config.demo || config.oidc.is_none() || config.admin_token.is_some(),
            "--demo with `oidc` needs --admin-token-file"
        );
        config.check_cluster().map(|()| config)
    }

    fn check_cluster(&self) -> Result<()> {
        let is_postgres = |url: &String| url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(
            self.catalog.iter().all(is_postgres),
            "--catalog takes a URL such as postgres://USER:PASSWORD@HOST/DATABASE"
        );
        ensure!(
            self.catalog.is_none() || self.buffer.is_some(),
            "nodes that share a catalog must share their buffer too; add --buffer kafka://HOST:PORT"
        );
        ensure!(
            self.catalog.is_some() || self.roles.contains(&Role::Collector),
            "without --catalog there are no other nodes, so this one needs the collector role"
        );
        let most = yaml::MAX_PARTITIONS;
        ensure!(
            self.defaults.partitions.is_none_or(|count| (1..=most).contains(&count)),
            "--partitions must be from 1 to {most}"
        );
        ensure!(self.max_rule_lag >= Period::seconds(1), "--max-rule-lag must be at least 1s");
        Ok(())
    }

    /// Returns a listening address that other machines can reach, if there is one.
    pub fn exposed(&self) -> Option<SocketAddr> {
        self.http
            .into_iter()
            .chain(self.logstream)
            .chain(self.otlp_grpc)
            .chain(self.postgres)
            .chain(self.sockets.iter().map(|socket| socket.address))
            .find(|address| !address.ip().is_loopback())
    }
}

/// The `--warehouse` as a sink's `url`, which does not depend on the working directory.
fn whole_url(place: &str) -> Result<String> {
    lancer_files::Store::check_url(place).map_err(|problem| anyhow!("--warehouse: {problem}"))?;
    let is_whole = place.contains("://") || place.starts_with("${");
    Ok(if is_whole { place.to_owned() } else { std::path::absolute(place)?.to_string_lossy().into_owned() })
}

/// Parses role names. An empty list means all roles.
fn roles(names: &[String]) -> Result<Vec<Role>> {
    let named = names
        .iter()
        .flat_map(|names| names.split(','))
        .map(|name| name.parse().map_err(|cause: String| anyhow!(cause)));
    let named: Vec<Role> = named.collect::<Result<_>>()?;
    Ok(Role::ALL.into_iter().filter(|role| named.is_empty() || named.contains(role)).collect())
}

fn admin_token(path: &Path) -> Result<String> {
    if !path.exists() {
        let secret = lancer_catalog::new_secret()?;
        let created = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
        created
            .and_then(|mut file| writeln!(file, "{secret}"))
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("An admin token has been written to {}.", path.display());
    }
    let token = read_source(path)?.text.trim().to_owned();
    ensure!(
        token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one token of at least {MIN_TOKEN_BYTES} ASCII characters; delete the file to have a new token generated",
        path.display()
    );
    Ok(token)
}
