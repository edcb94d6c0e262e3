//! Naming an Iceberg table on the command line.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use lancer_iceberg::{Address, RestSettings};

use crate::sync::open_store;

/// The prefix that marks a directory as an Iceberg table.
pub const PREFIX: &str = "iceberg:";

#[derive(clap::Args)]
pub struct CatalogFlags {
    /// A property of an Iceberg REST catalog, such as token=${TOKEN} or warehouse=lake; may be repeated
    #[arg(long = "catalog-property", value_name = "KEY=VALUE")]
    properties: Vec<String>,
}

impl CatalogFlags {
    /// The table `NAMESPACE.NAME` of the catalog at a URL.
    pub fn address(&self, url: &str, table: &str) -> Result<Address> {
        let property = |pair: &String| {
            let (key, value) = pair.split_once('=').context("--catalog-property takes KEY=VALUE")?;
            let value = lancer_model::resolve(value, lancer_tasks::look_up)
                .map_err(|problem| anyhow!(problem.replace("the server's", "the")))?;
            Ok((key.to_owned(), value))
        };
        let properties = self.properties.iter().map(property).collect::<Result<_>>()?;
        Ok(Address::Rest(RestSettings {
            url: url.to_owned(),
            table: table.to_owned(),
            properties,
            ..RestSettings::default()
        }))
    }
}

/// The table that is kept in a directory.
pub fn in_directory(url: &str) -> Result<Address> {
    ensure!(!url.starts_with("//"), "write {PREFIX}DIRECTORY, with no // after the colon");
    Ok(Address::Directory(open_store(url)?, BTreeMap::new()))
}
