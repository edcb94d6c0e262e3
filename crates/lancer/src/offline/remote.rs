//! Inputs that are not on this machine: S3, HDFS, and tables of Hive, Iceberg and databases.
//!
//! A check may pass over its input several times, so each is first copied to a temporary directory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use lancer_files::{Encodings, ParquetWriter, file_name, is_data};
use lancer_hive::Address;
use lancer_sql_client::{Dialect, split_table};
use lancer_sync::{Destination, Relation, Request};
use tempfile::TempDir;

use crate::sync::{database_url, open_store};
use crate::tables;

#[derive(clap::Args)]
pub struct TableFlags {
    /// For a database, a Hive metastore or an Iceberg catalog: the table; may be repeated
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,
    /// For a database: a SELECT, in place of a table
    #[arg(long, value_name = "SQL", conflicts_with = "tables")]
    query: Option<String>,
    /// For a database: use null for values that Parquet cannot hold, such as 0000-00-00, instead of failing
    #[arg(long)]
    null_invalid: bool,
    /// For PostgreSQL: read only the rows that row-level security shows this account, instead of refusing
    #[arg(long)]
    row_security: bool,
    #[command(flatten)]
    catalog: tables::CatalogFlags,
}

/// The input arguments, with each remote input replaced by a local copy. Dropping this deletes the copies.
#[derive(Default)]
pub struct Local {
    pub paths: Vec<PathBuf>,
    copies: Vec<TempDir>,
}

impl Local {
    pub async fn of(arguments: &[PathBuf], flags: &TableFlags) -> Result<Self> {
        let (mut local, mut has_tables) = (Self::default(), false);
        for argument in arguments {
            let text = argument.to_string_lossy();
            let named = text
                .split_once('=')
                .filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
            let (name, url) = named.map_or((None, &*text), |(name, url)| (Some(name), url));
            if let Some(directory) = table_directory(if argument.exists() { &text } else { url }).await? {
                let own_name = file_name(directory.trim_end_matches('/'));
                local
                    .add_table(
                        name.filter(|_| !argument.exists()).unwrap_or(own_name),
                        tables::in_directory(directory)?,
                    )
                    .await?;
            } else if argument.exists() {
                local.paths.push(argument.clone());
            } else if Dialect::of(url).is_some() || url.starts_with("${") {
                has_tables = true;
                local.add_database(name, url, flags).await?;
            } else if url.starts_with("thrift://") || url.starts_with("hive://") {
                has_tables = true;
                local.add_hive(name, url, &flags.tables).await?;
            } else if (url.starts_with("http://") || url.starts_with("https://")) && !flags.tables.is_empty()
            {
                has_tables = true;
                for table in &flags.tables {
                    let own_name = table.rsplit('.').next().unwrap_or(table);
                    local.add_table(name.unwrap_or(own_name), flags.catalog.address(url, table)?).await?;
                }
            } else if lancer_files::Store::is_remote_url(url) {
                let last = url
                    .rsplit('/')
                    .find(|part| !part.is_empty() && !part.contains(['*', '?', '[']))
                    .unwrap_or_default();
                let into = local.add(name.unwrap_or(last.split('.').next().unwrap_or_default()))?;
                // The partitions above the first wildcard are columns too.
                let above = url.split('/').take_while(|part| !part.contains(['*', '?', '[']));
                let into = above.filter(|part| part.contains('=')).fold(into, |dir, part| dir.join(part));
                fs::create_dir_all(&into)?;
                let count = download(url, &into).await.with_context(|| format!("cannot read {url}"))?;
                ensure!(count > 0, "cannot read {url}: there is no file there");
            } else {
                local.paths.push(argument.clone());
            }
        }
        ensure!(
            has_tables || (flags.tables.is_empty() && flags.query.is_none()),
            "--table and --query need a database's URL, such as postgres://HOST/NAME or sqlite:PATH"
        );
        Ok(local)
    }

    /// Creates an empty directory, and adds it as the input called `name`.
    fn add(&mut self, name: &str) -> Result<PathBuf> {
        let (copy, name) = (
            tempfile::Builder::new().prefix("lancer-").tempdir()?,
            name.replace(|c: char| !c.is_alphanumeric(), "_"),
        );
        let path = copy.path().to_owned();
        self.paths.push(format!("{name}={}", path.display()).into());
        self.copies.push(copy);
        Ok(path)
    }

    async fn add_database(&mut self, name: Option<&str>, url: &str, flags: &TableFlags) -> Result<()> {
        let tables = flags.tables.iter().map(|table| (split_table(table).1, Relation::Table(table.clone())));
        let all: Vec<_> =
            tables.chain(flags.query.clone().map(|sql| ("query", Relation::Query(sql)))).collect();
        ensure!(!all.is_empty(), "name the database's table with --table, or give a --query");
        for (own_name, relation) in all {
            let request = Request {
                url: database_url(url)?,
                relation,
                split_by: None,
                parallel: 1,
                increment: None,
                nulls_invalid: flags.null_invalid,
                measures_numbers: true,
                row_security: flags.row_security,
            };
            let store = open_store(&self.add(name.unwrap_or(own_name))?.join("rows").to_string_lossy())?;
            crate::sync::read(request, Destination::Directory(store)).await?.publish(None).await?;
        }
        Ok(())
    }

    /// Copies the rows of a table's current snapshot, with the columns that the table has now.
    async fn add_table(&mut self, name: &str, address: lancer_iceberg::Address) -> Result<()> {
        let (into, scratch) = (self.add(name)?, TempDir::new()?);
        let copy = async {
            let scan =
                address.open(scratch.path()).await?.context("there is no such table")?.scan(&[]).await?;
            let mut writer = ParquetWriter::new(
                File::create(into.join(format!("{}.parquet", name.replace('/', "_"))))?,
                scan.schema.to_arrow(),
                Encodings::Delta,
            )?;
            let bar = crate::send::progress_bar(Some(scan.files.iter().map(|live| live.file.bytes).sum()));
            for live in &scan.files {
                scan.read(&live.file, |_| true).await?.try_for_each(|batch| writer.gather(batch?))?;
                bar.inc(live.file.bytes);
            }
            bar.finish_and_clear();
            anyhow::Ok(writer.end().map(drop)?)
        };
        copy.await.with_context(|| format!("cannot read the Iceberg table {name}"))
    }

    async fn add_hive(&mut self, name: Option<&str>, url: &str, tables: &[String]) -> Result<()> {
        let tables: Vec<_> = if tables.is_empty() {
            vec![None]
        } else {
            tables.iter().map(|table| Some(table.as_str())).collect()
        };
        for table in tables {
            let address = Address::from_url(url, table).map_err(|problem| anyhow!(problem))?;
            let into = self.add(name.unwrap_or(address.name()))?;
            let copy = async {
                for (number, (partition, location)) in
                    address.open().await?.locations().await?.iter().enumerate()
                {
                    download_all(location, |_| true, &into.join(number.to_string()).join(partition)).await?;
                }
                anyhow::Ok(())
            };
            copy.await.with_context(|| format!("cannot read the Hive table {}", address.name()))?;
        }
        Ok(())
    }
}

/// Returns an argument's directory if it is an Iceberg table. Reading its files directly would include old snapshots' rows.
async fn table_directory(argument: &str) -> Result<Option<&str>> {
    let is_remote = lancer_files::Store::is_remote_url(argument) && !argument.contains(['*', '?', '[']);
    if !is_remote && !Path::new(argument).join("metadata").is_dir() {
        return Ok(argument.strip_prefix(tables::PREFIX));
    }
    let listed = async { open_store(argument)?.list("metadata").await };
    let is_table =
        listed.await.is_ok_and(|files| files.iter().any(|file| file.path.ends_with(".metadata.json")));
    Ok(is_table.then_some(argument))
}

/// Copies a file, a directory or the matches of a glob, and returns how many files that was.
async fn download(url: &str, into: &Path) -> Result<usize> {
    let url = url.trim_end_matches('/');
    let Some(wild) = url.find(['*', '?', '[']) else {
        let parent = url
            .rsplit_once('/')
            .filter(|(parent, _)| !parent.ends_with('/'))
            .map(|(parent, _)| open_store(parent))
            .transpose()?;
        return match parent {
            Some(parent) if parent.has(file_name(url)).await? => Ok(parent
                .download(file_name(url), File::create(into.join(file_name(url)))?)
                .await
                .map(|()| 1)?),
            _ => download_all(url, |_| true, into).await,
        };
    };
    let (root, pattern) = url.split_at(url[..wild].rfind('/').unwrap_or(0));
    let (pattern, options) = (
        glob::Pattern::new(&pattern[1..])?,
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() },
    );
    download_all(
        root,
        |path| Path::new(path).ancestors().any(|path| pattern.matches_path_with(path, options)),
        into,
    )
    .await
}

async fn download_all(url: &str, is_wanted: impl Fn(&str) -> bool, into: &Path) -> Result<usize> {
    let store = open_store(url)?;
    let mut files = store.list("").await?;
    // Some tools mark a directory with an empty object of its name.
    files.retain(|file| file.bytes > 0 && is_data(&file.path) && is_wanted(&file.path));
    let bar = crate::send::progress_bar(Some(files.iter().map(|file| file.bytes).sum()));
    for file in &files {
        let path = into.join(&file.path);
        fs::create_dir_all(path.parent().unwrap_or(into))?;
        store.download(&file.path, File::create(path)?).await?;
        bar.inc(file.bytes);
    }
    bar.finish_and_clear();
    Ok(files.len())
}
