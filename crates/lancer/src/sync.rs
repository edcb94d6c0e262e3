//! `lancer sync`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use lancer_check::{Check, FileFormat};
use lancer_files::Store;
use lancer_hive::Address;
use lancer_sync::{Copy, Destination, Increment, MAX_PARALLEL, Progress, Relation, Request};

use crate::offline::check::read_rules;
use crate::offline::with_inputs;
use crate::output::{self, Output};
use crate::{Exit, results, tables};

#[derive(clap::Args)]
pub struct Flags {
    /// mysql://, postgres:// or sqlite:PATH. In it, ${NAME} is a variable and ${file:PATH} a file's text
    #[arg(value_name = "DATABASE_URL")]
    url: String,
    /// NAME, or SCHEMA.NAME
    #[arg(long, required_unless_present = "query")]
    table: Option<String>,
    /// A SELECT, in place of a table
    #[arg(long, value_name = "SQL", conflicts_with = "table")]
    query: Option<String>,
    /// A dedicated directory: a path, s3:// or hdfs://. With iceberg: in front, an Iceberg table there. With --catalog,
    /// NAMESPACE.NAME
    #[arg(long, value_name = "DIR|URL|TABLE")]
    to: String,
    /// The URL of the Iceberg REST catalog that has the table of --to
    #[arg(long, value_name = "URL")]
    catalog: Option<String>,
    #[command(flatten)]
    catalog_flags: tables::CatalogFlags,
    /// PostgreSQL: copy only the rows that row-level security shows this account, instead of refusing
    #[arg(long)]
    row_security: bool,
    /// Read ranges of this column in parallel
    #[arg(long, value_name = "COLUMN")]
    split_by: Option<String>,
    /// How many ranges to read in parallel
    #[arg(long, default_value_t = 4, value_name = "N", requires = "split_by", value_parser = clap::value_parser!(u8).range(1..=MAX_PARALLEL as i64))]
    parallel: u8,
    /// Copy only the rows that are new according to this id or time column, instead of replacing the output
    #[arg(long, value_name = "COLUMN")]
    cursor: Option<String>,
    /// How far back from the highest cursor value to look for rows that committed late [default: 10000, or 10m]
    #[arg(long, value_name = "IDS|TIME", requires = "cursor")]
    lookback: Option<String>,
    /// The columns that identify a row [default: the primary key, or else all]
    #[arg(long, value_name = "COLUMN,…", value_delimiter = ',', requires = "cursor")]
    key: Vec<String>,
    /// Keep every version of a changed row, instead of only the last
    #[arg(long, requires = "cursor")]
    keep_versions: bool,
    /// Also remove the rows whose keys the database no longer has
    #[arg(long, requires = "cursor", conflicts_with = "keep_versions")]
    deletes: bool,
    /// Replace the output, and start the cursor again
    #[arg(long)]
    full: bool,
    /// Use null for values that Parquet cannot hold, such as 0000-00-00, instead of failing
    #[arg(long)]
    null_invalid: bool,
    /// Check the new rows first, and publish nothing if a rule fails
    #[arg(long, value_name = "RULES.yaml")]
    rules: Option<PathBuf>,
    /// Register the output as this table
    #[arg(long, value_name = "thrift://HOST:PORT/DATABASE.TABLE")]
    hive: Option<String>,
}

/// A database's URL with its `${…}` replaced.
pub fn database_url(url: &str) -> Result<String> {
    lancer_model::resolve_url(url, lancer_tasks::look_up)
        .map_err(|problem| anyhow!(problem.replace("the server's", "the")))
}

pub fn open_store(url: &str) -> io::Result<Store> {
    Store::open(url, Path::new("."), &BTreeMap::new())
}

/// Reads rows, with a progress bar if that takes a while.
pub async fn read(request: Request, destination: Destination) -> Result<Copy> {
    let (progress, bar) = (Arc::new(Progress::default()), ProgressBar::no_length());
    bar.set_style(ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} rows  {eta} left")?);
    let mut reading = std::pin::pin!(Copy::read(&request, destination, progress.clone()));
    let copy = loop {
        match tokio::time::timeout(Duration::from_millis(200), &mut reading).await {
            Ok(copy) => break copy,
            Err(_) => {
                bar.set_length(progress.total.load(Relaxed));
                bar.set_position(progress.done.load(Relaxed));
            }
        }
    };
    bar.finish_and_clear();
    copy.iter().flat_map(|copy| &copy.report.warnings).for_each(|warning| output::warn(warning));
    Ok(copy?)
}

pub async fn run(output: Output, flags: Flags) -> Result<Exit> {
    let Flags {
        url,
        table,
        query,
        to,
        catalog,
        catalog_flags,
        keep_versions,
        deletes,
        row_security,
        split_by,
        parallel,
        cursor,
        lookback,
        key,
        full,
        null_invalid,
        rules,
        hive,
    } = flags;
    let check = rules
        .map(|path| anyhow::Ok(Check::new(Some(read_rules(&path, None)?), None, Vec::new(), None)?))
        .transpose()?;
    let hive = hive
        .map(|url| Address::from_url(&url, table.as_deref()))
        .transpose()
        .map_err(|problem| anyhow!("--hive: {problem}"))?;
    let request = Request {
        url: database_url(&url)?,
        relation: table.map_or_else(|| Relation::Query(query.unwrap_or_default()), Relation::Table),
        row_security,
        split_by,
        parallel: parallel.into(),
        increment: cursor.map(|cursor| Increment {
            cursor,
            lookback,
            key,
            is_afresh: full,
            keeps_versions: keep_versions,
            deletes,
        }),
        nulls_invalid: null_invalid,
        measures_numbers: false,
    };
    let destination = match (catalog, to.strip_prefix(tables::PREFIX)) {
        (Some(catalog), _) => Destination::Table(catalog_flags.address(&catalog, &to)?),
        (None, Some(directory)) => Destination::Table(tables::in_directory(directory).context("--to")?),
        (None, None) => Destination::Directory(open_store(&to).context("--to")?),
    };
    ensure!(
        hive.is_none() || matches!(destination, Destination::Directory(_)),
        "--hive registers a directory, and not an Iceberg table"
    );
    let copy = read(request, destination).await?;

    if let Some(check) = check.filter(|_| copy.report.files > 0) {
        let paths: Vec<_> = copy
            .local_paths()
            .iter()
            .map(|path| PathBuf::from(format!("input={}", path.display())))
            .collect();
        let options = check.options(Some(FileFormat::Parquet), Default::default());
        let all: Vec<_> = with_inputs(&paths, options, |inputs| check.run(inputs, &BTreeMap::new()))?
            .results()
            .cloned()
            .collect();
        let exit = results::worst(&all);
        if exit != Exit::Success || output == Output::Table {
            results::print(output, &all, false)?;
        }
        if exit != Exit::Success {
            eprintln!("sync failed: {}, so nothing was published", results::tally(&all));
            return Ok(exit);
        }
    }
    let report = copy.publish(hive.as_ref()).await?;
    match output {
        Output::Json => output::document(&report)?,
        Output::Csv => output::list(
            output,
            &[report],
            &["rows", "source_rows", "files", "bytes", "replaced", "deleted"],
        )?,
        Output::Table => {
            let (rows, files, size) = (report.rows, report.files, indicatif::HumanBytes(report.bytes));
            let known = Some(report.source_rows - rows)
                .filter(|known| *known > 0)
                .map(|known| format!(", of which {known} were there already"));
            let removed = [(report.replaced, "older versions replaced"), (report.deleted, "rows deleted")];
            let removed: String = removed
                .iter()
                .filter(|(rows, _)| *rows > 0)
                .map(|(rows, what)| format!("; {rows} {what}"))
                .collect();
            writeln!(
                io::stdout(),
                "{rows} rows written to {to} (files: {files}, {size}); the database counts {}{}{removed}",
                report.source_rows,
                known.unwrap_or_default()
            )?;
        }
    }
    Ok(Exit::Success)
}
