//! `lancer transform`.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use lancer_check::Options;

use super::remote::Local;
use super::{InputFlags, with_inputs};
use crate::output::Output;
use crate::yaml_files::read_source;

#[derive(clap::Args)]
pub struct Flags {
    /// A stream's YAML
    #[arg(value_name = "FILE.yaml")]
    file: PathBuf,
    /// Files, directories, globs, - or URLs
    #[arg(default_value = "-", value_name = "INPUT")]
    paths: Vec<PathBuf>,
    /// Which stream, if the file has several
    #[arg(long)]
    stream: Option<String>,
    #[command(flatten)]
    input: InputFlags,
}

pub async fn run(output: Output, flags: Flags) -> Result<()> {
    ensure!(
        output != Output::Csv,
        "`lancer transform` does not support --output csv; it prints a line of JSON for each row"
    );
    let spec = lancer_check::read_spec(&read_source(&flags.file)?, flags.stream.as_deref())?;
    let used = spec
        .schema
        .keys()
        .chain(spec.transform.rename.keys())
        .chain(spec.transform.hidden())
        .cloned()
        .collect();
    let mut options = Options {
        format: flags.input.format.clone().unwrap_or(spec.format),
        csv: flags.input.csv.options(),
        multiline: flags.input.multiline.clone(),
        time: spec.time,
        schema: spec.schema,
        transform: spec.transform,
        used: Some(used),
        ..Options::default()
    };
    flags.input.overrule(&mut options.time);
    let local = Local::of(&flags.paths, &flags.input.tables).await?;
    eprintln!(
        "{}",
        with_inputs(&local.paths, options, |inputs| lancer_check::preview(inputs, io::stdout()))??
    );
    Ok(())
}
