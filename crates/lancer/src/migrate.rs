//! `lancer migrate`: moves a stopped server's streams, with their history, into PostgreSQL and Kafka.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use lancer_buffer::{Buffer, Kafka};
use lancer_catalog::Catalog;
use lancer_files::Location;
use lancer_model::{FormerHome, SinkSpec, Size, Stream, Templates};

use crate::data_dir::{self, CATALOG, MOVED};

#[derive(clap::Args)]
pub struct Flags {
    /// The stopped server's data directory. Every node of the cluster must have it at the same path
    #[arg(long, env = "LANCER_DATA_DIR", value_name = "DIR", default_value = data_dir::DEFAULT)]
    data_dir: PathBuf,
    /// The cluster's Kafka: kafka://HOST:PORT,…[?PROPERTY=VALUE&…]
    #[arg(long, env = "LANCER_BUFFER", hide_env_values = true, value_name = "URL")]
    buffer: String,
    /// The cluster's PostgreSQL database, which must be unused: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, env = "LANCER_CATALOG", hide_env_values = true, value_name = "URL")]
    catalog: String,
}

pub fn run(flags: Flags) -> Result<()> {
    let data_dir = std::path::absolute(&flags.data_dir)?;
    ensure!(
        data_dir.join(CATALOG).is_file(),
        "{} has no {CATALOG}; give the --data-dir of a single server",
        data_dir.display()
    );
    ensure!(
        !data_dir.join(MOVED).exists(),
        "{} has been moved already. If no cluster has its streams, delete the file `{MOVED}` there and try again",
        data_dir.display()
    );
    let _lock = data_dir::lock(&data_dir).context("stop the server first")?;
    crate::serve::prepare_process();
    let count = tokio::runtime::Runtime::new()?.block_on(migrate(&flags, &data_dir))?;
    Ok(writeln!(
        io::stdout(),
        "Moved {count} streams. Their files stay in {0}, so give every node that directory.\n\
         Start the nodes with the same --catalog and --buffer, and with --warehouse {0}/warehouse for new streams.",
        data_dir.display()
    )?)
}

async fn migrate(flags: &Flags, data_dir: &Path) -> Result<usize> {
    let resolved =
        |url: &str| lancer_model::resolve_url(url, lancer_tasks::look_up).map_err(|cause| anyhow!(cause));
    let (catalog_url, kafka) = (resolved(&flags.catalog)?, Kafka::new(&resolved(&flags.buffer)?));
    ensure!(
        catalog_url.starts_with("postgres"),
        "--catalog takes a URL such as postgres://USER:PASSWORD@HOST/DATABASE"
    );
    let kafka = kafka.map_err(|cause| anyhow!("--buffer: {cause}"))?;
    let cluster = Catalog::open_postgres(&catalog_url, usize::MAX).await.context("cannot open --catalog")?;
    cluster.require_unused().await?;
    let topics = Buffer::open_kafka(kafka, cluster.clone()).await.context("cannot open --buffer")?;

    let own = Catalog::open_sqlite(&data_dir.join(CATALOG), usize::MAX).await?;
    require_shared_places(&own.templates())?;
    let disk = Buffer::open(&data_dir.join("buffer"), own.clone(), Size::mib(0)).await?;
    ensure!(
        disk.orphans().await?.is_empty(),
        "the buffer has streams that the catalog lacks; run `lancer serve --recover` first"
    );
    let mut moved = Vec::new();
    for stream in own.streams().values() {
        let mut first_offsets = Vec::new();
        for index in (0..stream.partitions()).filter(|_| stream.spec.source.is_none()) {
            first_offsets.push(own.extent(stream.id, index).await?.0);
        }
        let mut stream = Stream::clone(stream);
        stream.moved_from = Some(FormerHome { data_dir: data_dir.to_owned(), first_offsets });
        topics.require_no_topic(&stream).await?;
        moved.push(stream);
    }

    let logged = || moved.iter().filter(|stream| stream.spec.source.is_none());
    let copy = async {
        for stream in logged() {
            topics
                .copy_from(&disk, stream)
                .await
                .with_context(|| format!("cannot move stream {}", stream.name()))?;
        }
        // From here on the cluster may deliver the pending events, so the single server must never do so too.
        File::create(data_dir.join(MOVED)).and_then(|_| lancer_tasks::sync_dir(data_dir))?;
        cluster.import(&own, &moved).await.context("cannot copy the catalog")
    };
    let outcome = copy.await;
    own.close().await;
    // A commit whose response was lost may have taken effect.
    let Err(error) = outcome else { return Ok(moved.len()) };
    if cluster.sync().await.is_err() || cluster.require_unused().await.is_err() {
        return Err(error.context(format!(
            "the move may have taken effect. If the cluster has no streams, delete its topics, and the file `{MOVED}` in the data directory"
        )));
    }
    let mut left = Vec::new();
    for stream in logged() {
        left.extend(topics.delete_copy(stream).await.is_err().then(|| stream.name()));
    }
    _ = fs::remove_file(data_dir.join(MOVED));
    Err(error.context(match left.is_empty() {
        true => "nothing was moved".to_owned(),
        false => format!("nothing was moved, but Kafka may have topics to delete for {}", left.join(", ")),
    }))
}

/// Fails if a template's sink has a local path. A moved stream keeps its relative paths, but new streams cannot use them.
fn require_shared_places(templates: &Templates) -> Result<()> {
    for (name, layer) in &templates.0 {
        let spec = layer.spec().map_err(|cause| anyhow!(cause))?;
        let is_shared = |url: &String| {
            Location::is_shared(url) || (url.starts_with("${") && !url.starts_with("${stream}"))
        };
        let is_local = |sink: &SinkSpec| sink.kind.has_files() && !sink.url.as_ref().is_some_and(is_shared);
        if let Some((sink, _)) = spec.sinks.iter().find(|(_, sink)| layer.gives("sinks") && is_local(sink)) {
            bail!(
                "sink {sink} of template {name} needs a `url` that every node can reach, such as an absolute path; apply that change before migrating"
            );
        }
    }
    Ok(())
}
