//! `lancer profile`.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lancer_check::{Options, Sample};
use lancer_model::StreamSpec;
use lancer_model::api::QueryRequest;
use reqwest::Method;
use tempfile::TempPath;

use super::remote::Local;
use super::{InputFlags, stream_named, with_inputs};
use crate::client::Client;
use crate::output::{self, Output};

#[derive(clap::Args)]
pub struct Flags {
    /// Files, directories, globs, - or URLs; or a stream on the server
    #[arg(required = true, value_name = "INPUT|STREAM")]
    paths: Vec<PathBuf>,
    /// For a stream: how many of its newest events to look at
    #[arg(long, default_value_t = 100_000, value_name = "N")]
    limit: u64,
    #[command(flatten)]
    input: InputFlags,
}

pub async fn run(client: &Client, output: Output, mut flags: Flags) -> Result<()> {
    ensure!(output != Output::Csv, "a profile is YAML, or JSON with --output json");
    let (mut options, mut copy) = (flags.input.options(), None);
    if let Some(name) = stream_named(&flags.paths) {
        let spec: StreamSpec = client
            .json(client.get(&["streams", name]))
            .await
            .with_context(|| format!("there is no file {name}, and it is not a stream either"))?;
        flags.paths = vec![copy.insert(download(client, name, flags.limit).await?).to_path_buf()];
        options = Options { schema: spec.schema, time: spec.time, ..Options::default() };
    }
    let local = Local::of(&flags.paths, &flags.input.tables).await?;
    let profile = with_inputs(&local.paths, options, |inputs| lancer_check::profile(inputs))?;
    let profile = if copy.is_some() { profile.for_a_stream() } else { profile };
    if output == Output::Json {
        output::document(&profile)
    } else {
        Ok(write!(io::stdout(), "{}", profile.to_yaml())?)
    }
}

async fn download(client: &Client, stream: &str, limit: u64) -> Result<TempPath> {
    let mut sample = Sample::new()?;
    let request =
        client.request(Method::POST, &["query"]).json(&QueryRequest::of(Sample::sql(stream, limit)));
    client.rows(request, |line| Ok(sample.add(line).map(ControlFlow::Continue)?)).await?;
    Ok(sample.finish()?)
}
