//! Showing rule results: `results` and `backtest`, and the table that `check` shares with them.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use lancer_model::Period;
use lancer_model::api::{Backtest, BacktestRequest, DailyResult, RuleResult, Verdict, describe_group};
use reqwest::Method;

use crate::Exit;
use crate::client::Client;
use crate::output::{self, Output, printable};
use crate::yaml_files::read_source;

/// Without `--samples`: how many failures are explained, and how many rows each shows.
const BRIEF: (usize, usize) = (10, 3);

#[derive(clap::Args)]
pub struct Flags {
    stream: String,
    /// Only this rule
    #[arg(long)]
    rule: Option<String>,
    /// Only windows that closed this recently [default: 1h or the longest window; with --daily, 30d]
    #[arg(long)]
    since: Option<Period>,
    /// Show the sample rows of failures
    #[arg(long)]
    samples: bool,
    /// Show all results of the built-in checks, not only their failures
    #[arg(long)]
    all: bool,
    /// Summarise the results by day; daily summaries are kept for 400 days
    #[arg(long, conflicts_with_all = ["samples", "exit_code"])]
    daily: bool,
    /// Exit 1 if a result is `fail`, and 2 if one is `error`
    #[arg(long)]
    exit_code: bool,
}

#[derive(clap::Args)]
pub struct BacktestFlags {
    /// A stream's YAML, or only its `rules:`
    #[arg(value_name = "RULES.yaml")]
    rules: PathBuf,
    /// The stream whose events are used [default: the one that the file names]
    #[arg(long)]
    stream: Option<String>,
    /// How far back to go
    #[arg(long, default_value = "1h")]
    since: Period,
    /// Show every sample row of every failure
    #[arg(long)]
    samples: bool,
    /// Exit 1 if a result is `fail`, and 2 if one is `error`
    #[arg(long)]
    exit_code: bool,
}

pub async fn results(client: &Client, output: Output, flags: Flags) -> Result<Exit> {
    let path = ["streams", &flags.stream, "results", "daily"];
    let request = client
        .get(&path[..3 + usize::from(flags.daily)])
        .query(&[("rule", &flags.rule)])
        .query(&[("since", flags.since)]);
    let request = request.query(&[("all", flags.all), ("samples", flags.samples)]);
    if flags.daily {
        let days: Vec<DailyResult> = client.json(request).await?;
        output::list(output, &days, &["day", "rule", "group", "verdicts", "rows", "min", "mean", "max"])?;
        return Ok(Exit::Success);
    }
    let results: Vec<RuleResult> = client.json(request).await?;
    print(output, &results, flags.samples)?;
    if results.is_empty() && output == Output::Table {
        eprintln!(
            "No results. A rule gets its first result when its first whole window ends; --all shows the built-in checks."
        );
    }
    Ok(if flags.exit_code { worst(&results) } else { Exit::Success })
}

pub async fn backtest(client: &Client, output: Output, flags: BacktestFlags) -> Result<Exit> {
    let request =
        BacktestRequest { file: read_source(&flags.rules)?, stream: flags.stream, since: flags.since };
    let Backtest { results, warnings } =
        client.json(client.request(Method::POST, &["backtest"]).json(&request)).await?;
    warnings.iter().for_each(|warning| output::warn(warning));
    print(output, &results, flags.samples)?;
    if output == Output::Table {
        writeln!(io::stdout(), "\n{}", tally(&results))?;
    }
    Ok(if flags.exit_code { worst(&results) } else { Exit::Success })
}

/// The exit code of the worst verdict.
pub fn worst(results: &[RuleResult]) -> Exit {
    let exit = |result: &RuleResult| match result.verdict {
        Verdict::Fail => Exit::Found,
        Verdict::Error => Exit::Trouble,
        Verdict::Pass | Verdict::Warn | Verdict::NoData => Exit::Success,
    };
    results.iter().map(exit).max().unwrap_or(Exit::Success)
}

/// Counts the verdicts, as in `3 pass, 1 fail`.
pub fn tally(results: &[RuleResult]) -> String {
    let mut counts = std::collections::BTreeMap::new();
    results.iter().for_each(|result| *counts.entry(result.verdict).or_insert(0) += 1);
    counts.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect::<Vec<_>>().join(", ")
}

/// Prints results. A table leaves out empty columns, and is followed by the details of the last failures.
pub fn print(output: Output, results: &[RuleResult], all_samples: bool) -> Result<()> {
    let has = |test: fn(&RuleResult) -> bool| output != Output::Table || results.iter().any(test);
    let columns = [
        ("window_start", has(|result| result.window_start.is_some())),
        ("rule", true),
        ("group", has(|result| !result.group.is_empty())),
        ("value", true),
        ("verdict", true),
        ("rows", true),
        ("skipped", true),
        ("note", has(|result| result.note.is_some())),
        ("late", has(|result| result.late > 0)),
        ("samples", output == Output::Csv && all_samples),
    ];
    output::list(
        output,
        results,
        &columns.iter().filter(|(_, is_shown)| *is_shown).map(|(name, _)| *name).collect::<Vec<_>>(),
    )?;

    let explained: Vec<_> = results
        .iter()
        .filter(|result| output == Output::Table && !(result.causes.is_empty() && result.samples.is_empty()))
        .collect();
    let (failures, samples) = if all_samples { (usize::MAX, usize::MAX) } else { BRIEF };
    let mut out = io::stdout().lock();
    for result in &explained[explained.len().saturating_sub(failures)..] {
        let title = [
            result.rule.clone(),
            describe_group(&result.group),
            result.window_start.map(|start| start.to_string()).unwrap_or_default(),
        ];
        writeln!(
            out,
            "\n{}:",
            printable(&title.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  "))
        )?;
        for line in result
            .causes
            .iter()
            .map(ToString::to_string)
            .chain(result.samples.iter().take(samples).map(ToString::to_string))
        {
            writeln!(out, "  {}", printable(&line))?;
        }
    }
    Ok(())
}
