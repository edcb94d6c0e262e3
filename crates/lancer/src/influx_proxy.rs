//! `lancer influx-proxy`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use lancer_influx::Backend;
use lancer_influx_proxy::Proxy;
use lancer_model::Size;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::serve;

#[derive(clap::Args)]
pub struct Flags {
    /// Where to serve InfluxDB's HTTP API
    #[arg(long, default_value = "127.0.0.1:7086", value_name = "ADDR")]
    listen: String,
    /// Each replica: http://[USER:PASSWORD@]HOST:PORT. Give an admin's credentials, which backfill continuous queries
    #[arg(long = "backend", required = true, num_args = 1.., value_name = "URL")]
    backends: Vec<String>,
    /// Where writes wait until every replica has them
    #[arg(long, default_value = "lancer-influx-data", value_name = "DIR")]
    data_dir: PathBuf,
    /// The key that encrypts clients' passwords in --data-dir; it is created if it does not exist [default: DIR/key]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The most disk space that waiting writes may use. Beyond it, writes are refused
    #[arg(long, default_value = "10GiB", value_name = "SIZE")]
    spool_size: Size,
}

pub fn run(flags: Flags) -> Result<()> {
    let address = serve::address("--listen", &flags.listen)?.context("--listen cannot be off")?;
    let backends = flags.backends.iter().map(|url| backend(url)).collect::<Result<Vec<_>>>()?;
    ensure!(flags.spool_size.bytes >= 1 << 20, "--spool-size must be at least 1MiB");
    let names = backends.iter().map(Backend::name).collect::<Vec<_>>().join(", ");
    serve::prepare_process();
    let key_file = flags.key_file.unwrap_or_else(|| flags.data_dir.join("key"));
    let proxy = Proxy::open(&flags.data_dir, &key_file, backends, flags.spool_size.bytes)
        .with_context(|| format!("cannot start the proxy in {}", flags.data_dir.display()))?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        _ = writeln!(
            io::stdout(),
            "The proxy is ready.\n  http       http://{}\n  replicas   {names}",
            listener.local_addr()?
        );
        tokio::select! {
            served = proxy.serve(listener) => Ok(served?),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}

fn backend(url: &str) -> Result<Backend> {
    let parsed = lancer_model::resolve_url(url, lancer_tasks::look_up).and_then(|url| Backend::new(&url));
    let (backend, database) = parsed.map_err(|cause| anyhow!("--backend: {cause}"))?;
    ensure!(database.is_none(), "--backend takes no path: the proxy serves every database");
    Ok(backend)
}
