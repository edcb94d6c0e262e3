//! The commands that work on streams' YAML: `apply`, `validate`, `get` and `templates`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use lancer_model::api::{Applied, ApplyRequest, Change, RuleStatus, StreamSummary, TemplateSummary};
use lancer_model::{Layer, StreamSpec, access, suggest, yaml};
use reqwest::Method;

use crate::client::Client;
use crate::output::{self, Output};
use crate::yaml_files;

#[derive(clap::Args)]
pub struct ApplyFlags {
    /// Files, directories of them, or - for standard input
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// Only check, try each sink's connection, and print what would change
    #[arg(long)]
    dry_run: bool,
    /// Also list the streams that were applied from files earlier, and are missing from these files
    #[arg(long)]
    prune: bool,
    /// With --prune: only streams whose names match, such as 'web-*'
    #[arg(long, requires = "prune", value_delimiter = ',', default_value = "*", value_name = "PATTERN")]
    only: Vec<String>,
    /// With --prune: delete the listed streams
    #[arg(long, requires = "prune", conflicts_with = "dry_run")]
    yes: bool,
}

pub async fn apply(client: &Client, output: Output, flags: ApplyFlags) -> Result<()> {
    let (files, dry_run) = (yaml_files::read_all(&flags.paths)?, flags.dry_run);
    let request = ApplyRequest {
        attachments: yaml_files::attachments(&files)?,
        files,
        dry_run,
        ..ApplyRequest::default()
    };
    let mut all: Vec<Applied> = client.json(client.request(Method::POST, &["apply"]).json(&request)).await?;
    all.iter().flat_map(|applied| &applied.warnings).for_each(|warning| output::warn(warning));
    if output == Output::Table {
        all.iter().try_for_each(|applied| print(applied, dry_run))?;
    }
    let failures = if flags.prune { prune(client, output, &flags, &request, &mut all).await? } else { 0 };
    if output != Output::Table {
        output::list(output, &all, &["kind", "name", "change", "diff"])?;
    }
    ensure!(failures == 0, "{failures} streams were not deleted");
    Ok(())
}

fn print(applied: &Applied, dry_run: bool) -> io::Result<()> {
    let change = match (applied.change, dry_run) {
        (Change::Unchanged, _) => "unchanged",
        (Change::Created, false) => "created",
        (Change::Created, true) => "would be created",
        (Change::Changed, false) => "changed",
        (Change::Changed, true) => "would be changed",
        (Change::Absent, _) => "not in the files; --yes deletes it",
        (Change::Deleted, _) => "deleted; its sinks keep their files",
    };
    writeln!(io::stdout(), "{} {}: {change}", applied.kind, applied.name)?;
    let lines = applied.diff.lines().skip(1).map(|line| if line.starts_with("@@") { " …" } else { line });
    lines.into_iter().try_for_each(|line| writeln!(io::stdout(), "  {line}"))
}

/// Adds to `all` the streams that the files lack, and deletes them if told to. Returns how many could not be deleted.
async fn prune(
    client: &Client,
    output: Output,
    flags: &ApplyFlags,
    sent: &ApplyRequest,
    all: &mut Vec<Applied>,
) -> Result<usize> {
    // Read from the files, because `all` also has the streams that changed only through a template.
    let mut described = std::collections::HashSet::new();
    for file in &sent.files {
        let streams = yaml::read_unexpanded::<lancer_model::Format>(file)?.streams;
        described.extend(streams.into_iter().map(|document| document.spec.stream));
    }
    let is_absent = |stream: &StreamSummary| {
        stream.is_from_file
            && !described.contains(&stream.stream)
            && flags.only.iter().any(|pattern| access::matches(pattern, &stream.stream))
    };
    let (streams, mut failures): (Vec<StreamSummary>, _) = (client.json(client.get(&["streams"])).await?, 0);
    for StreamSummary { stream: name, .. } in streams.into_iter().filter(is_absent) {
        if flags.yes
            && let Err(error) = client.send(client.request(Method::DELETE, &["streams", &name])).await
        {
            output::warn(&format!("cannot delete stream {name}: {error}"));
            failures += 1;
            continue;
        }
        let change = if flags.yes { Change::Deleted } else { Change::Absent };
        let pruned = Applied {
            kind: "stream".into(),
            name,
            change,
            diff: String::new(),
            is_rewritten: false,
            warnings: Vec::new(),
        };
        if output == Output::Table {
            print(&pruned, flags.dry_run)?;
        }
        all.push(pruned);
    }
    Ok(failures)
}

pub fn validate(output: Output, paths: &[PathBuf]) -> Result<()> {
    let files = yaml_files::read_all(paths)?;
    let all = lancer_api::validate(&files, &yaml_files::attachments(&files)?)
        .map_err(|mistake| anyhow!(mistake))?;
    all.iter().flat_map(|applied| &applied.warnings).for_each(|warning| output::warn(warning));
    if output != Output::Table {
        let row = |applied: &Applied| serde_json::json!({"kind": applied.kind, "name": applied.name, "warnings": applied.warnings});
        return output::list(output, &Vec::from_iter(all.iter().map(row)), &["kind", "name", "warnings"]);
    }
    let counts = ["stream", "template", "receiver"].map(|kind| {
        match all.iter().filter(|applied| applied.kind == kind).count() {
            1 => format!("1 {kind}"),
            count => format!("{count} {kind}s"),
        }
    });
    Ok(writeln!(io::stdout(), "Valid: {}", counts.join(", "))?)
}

pub async fn list(client: &Client, output: Output) -> Result<()> {
    let streams: Vec<StreamSummary> = client.json(client.get(&["streams"])).await?;
    let mut columns = vec!["stream", "owner", "priority", "format", "accepted", "sinks", "rules"];
    columns.extend(streams.iter().any(|stream| stream.extends.is_some()).then_some("extends"));
    output::list(output, &streams, &columns)
}

/// Prints a stream's spec. With `is_expanded`, its template's settings are merged in and `extends` is left out.
pub async fn get(client: &Client, output: Output, stream: &str, is_expanded: bool) -> Result<()> {
    let mut spec: StreamSpec = client.json(client.get(&["streams", stream])).await?;
    let shown = match spec.extends.take().filter(|_| !is_expanded) {
        Some(_) => serde_json::json!(
            client.json::<Layer>(client.get(&["streams", stream]).query(&[("own", true)])).await?
        ),
        None => serde_json::json!(spec),
    };
    if output == Output::Json {
        return output::document(&shown);
    }
    write!(io::stdout(), "{}", yaml::to_string(&shown))?;
    let rules: Vec<RuleStatus> = client.json(client.get(&["streams", stream, "rules"])).await?;
    for rule in spec.rules.iter().filter_map(|own| rules.iter().find(|rule| rule.rule == own.name())) {
        if let Some(path) = &rule.path {
            writeln!(io::stdout(), "# {} → {path}", rule.rule.replace(char::is_control, " "))?;
        }
    }
    Ok(())
}

#[derive(clap::Subcommand)]
pub enum Templates {
    /// Print a template as YAML that apply accepts
    Get { template: String },
    /// Delete a template that nothing extends
    Delete { template: String },
}

pub async fn templates(client: &Client, output: Output, command: Option<Templates>) -> Result<()> {
    let all = async || client.json::<Vec<TemplateSummary>>(client.get(&["templates"])).await;
    match command {
        None => output::list(output, &all().await?, &["template", "extends", "match", "streams"]),
        Some(Templates::Get { template }) => {
            let all = all().await?;
            let hint = suggest(&template, all.iter().map(|known| known.template.as_str()));
            let found = all.iter().find(|known| known.template == template);
            let found = found.with_context(|| format!("there is no template `{template}`{hint}"))?;
            if output == Output::Json {
                output::document(found)
            } else {
                Ok(write!(io::stdout(), "{}", found.yaml)?)
            }
        }
        Some(Templates::Delete { template }) => {
            client.send(client.request(Method::DELETE, &["templates", &template])).await?;
            Ok(writeln!(io::stdout(), "template {template}: deleted")?)
        }
    }
}
