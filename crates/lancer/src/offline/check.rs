//! `lancer check`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lancer_check::{Check, Report, TestCase};
use lancer_model::api::{RecordedWindow, Recording, RuleResult, SourceFile, Verdict};
use lancer_model::{BUILT_IN_PREFIX, Period, RuleSpec};
use lancer_rules::{Judged, Memo, Past};
use reqwest::{Method, StatusCode};

use super::remote::Local;
use super::{InputFlags, with_inputs, write_junit};
use crate::client::{Client, Refused};
use crate::output::{self, Output};
use crate::yaml_files::read_source;
use crate::{Exit, results};

#[derive(clap::Args)]
pub struct Flags {
    /// A file of rules, unless --rule gives them; then files, directories, globs, - or URLs, each optionally as NAME=INPUT
    #[arg(required = true, value_name = "RULES.yaml|INPUT")]
    paths: Vec<PathBuf>,
    /// A check, such as 'missing_percent(user_id) < 2%'; may be repeated
    #[arg(long = "rule", value_name = "CHECK", allow_hyphen_values = true)]
    rules: Vec<String>,
    /// Cut the rows into windows by their time, instead of judging them as a whole
    #[arg(long, value_name = "TIME")]
    window: Option<Period>,
    /// The stream whose rules to use, if the file has several streams
    #[arg(long)]
    stream: Option<String>,
    /// Do not fail just because there are no rows
    #[arg(long)]
    allow_empty: bool,
    /// Do not fail just because some rows are malformed
    #[arg(long)]
    allow_malformed: bool,
    /// Show every sample row of every failure
    #[arg(long)]
    samples: bool,
    /// Also write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Keep the results on the server under this stream, with history and alerts
    #[arg(long, value_name = "STREAM")]
    record: Option<String>,
    #[command(flatten)]
    input: InputFlags,
}

/// Reads a file of rules, or converts a data contract to rules.
pub fn read_rules(path: &Path, stream: Option<&str>) -> Result<SourceFile> {
    let file = read_source(path)?;
    if !lancer_check::is_contract(&file) {
        return Ok(file);
    }
    let (text, left_out) = lancer_check::import_contract(&file, stream, true)?;
    left_out.iter().for_each(|what| output::warn(&format!("not checked: {what}")));
    Ok(SourceFile { name: format!("{} (as imported)", file.name), text })
}

pub async fn run(client: &Client, output: Output, flags: Flags) -> Result<Exit> {
    let is_yaml = flags.paths[0]
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"));
    let (rules_path, paths) = flags.paths.split_at(usize::from(is_yaml || flags.rules.is_empty()));
    ensure!(
        !paths.is_empty(),
        "give the rules and then the input: `lancer check RULES.yaml INPUT…`, or `lancer check --rule 'count() > 0' INPUT…`"
    );
    let hint = || {
        if is_yaml {
            "cannot use the rules"
        } else {
            "the first argument must be a YAML file of rules, unless --rule gives them"
        }
    };
    let file = rules_path
        .first()
        .map(|path| read_rules(path, flags.stream.as_deref()))
        .transpose()
        .with_context(hint)?;
    let check = Check::new(
        file,
        flags.stream.as_deref(),
        flags.rules.iter().map(|check| RuleSpec::new(check)).collect(),
        flags.window,
    );
    let mut check = if is_yaml || rules_path.is_empty() { check? } else { check.with_context(hint)? };
    flags.input.overrule(&mut check.spec.time);

    let past = match &flags.record {
        Some(stream) => recall(client, stream, &check).await?,
        None => BTreeMap::new(),
    };
    let local = Local::of(paths, &flags.input.tables).await?;
    let report = with_inputs(
        &local.paths,
        lancer_check::Options {
            multiline: flags.input.multiline.clone(),
            ..check.options(flags.input.format.clone(), flags.input.csv.options())
        },
        |inputs| check.run(inputs, &past),
    )?;
    let all: Vec<_> = report.results().cloned().collect();
    let demands = Demand::of(&report, &flags);
    let unmet = || demands.iter().filter_map(|demand| Some((demand.title, demand.failure.clone()?)));

    if let Some(path) = &flags.junit {
        let of_rules = report.rules.iter().flat_map(|rule| {
            rule.windows
                .iter()
                .flat_map(|judged| &judged.results)
                .map(|result| TestCase::of(result, rule.spec.query.as_ref().unwrap_or(&rule.spec.check)))
        });
        let of_input = unmet().map(|(title, failure)| TestCase {
            name: title.into(),
            verdict: Verdict::Fail,
            lines: vec![failure],
        });
        write_junit(
            path,
            Some(check.spec.stream.as_str()).filter(|name| !name.is_empty()).unwrap_or("lancer check"),
            &of_rules.chain(of_input).collect::<Vec<_>>(),
        )?;
    }
    // A closed pipe must change neither the recorded results nor the exit code.
    let printed = results::print(output, &all, flags.samples).and_then(|()| match output {
        Output::Table => Ok(writeln!(io::stdout(), "\n{} rows: {}", report.rows, results::tally(&all))?),
        _ => Ok(()),
    });
    if let Some(stream) = &flags.record {
        let request = client
            .request(Method::POST, &["streams", stream, "results"])
            .json(&recordings(&check, report, &demands));
        client.send(request).await.context("the results were not recorded")?;
    }
    printed.or_else(|error| if crate::is_broken_pipe(&error) { Ok(()) } else { Err(error) })?;
    unmet().for_each(|(_, failure)| eprintln!("check failed: {failure}"));
    Ok(results::worst(&all).max(if unmet().next().is_some() { Exit::Found } else { Exit::Success }))
}

/// A requirement that every check has of its input, without any rule.
struct Demand {
    /// The name that it is recorded under, after the prefix of the built-in checks.
    name: &'static str,
    title: &'static str,
    check: &'static str,
    value: u64,
    failure: Option<String>,
}

impl Demand {
    fn of(report: &Report, flags: &Flags) -> [Self; 2] {
        let Report { rows, is_empty, malformed, .. } = *report;
        [
            Self {
                name: "has-rows",
                title: "the input has rows",
                check: "count() > 0",
                value: rows,
                failure: (is_empty && !flags.allow_empty).then(|| "the input has no rows; if that is fine, add --allow-empty".into()),
            },
            Self {
                name: "well-formed",
                title: "every row can be read",
                check: "malformed_count() = 0",
                value: malformed,
                failure: (malformed > 0 && !flags.allow_malformed).then(|| {
                    format!("{malformed} of the rows could not be read; if that is fine, add --allow-malformed, or a rule on `malformed_count()`")
                }),
            },
        ]
    }
}

/// Fetches the memos of earlier runs, for rules that look back. This also detects a missing server before the work starts.
async fn recall(client: &Client, stream: &str, check: &Check) -> Result<BTreeMap<i64, Past>> {
    lancer_wire::check_name(stream)?;
    match client.send(client.get(&["streams", stream])).await {
        Err(error) if matches!(error.downcast_ref(), Some(Refused(StatusCode::NOT_FOUND, _))) => {
            return Ok(BTreeMap::new());
        }
        outcome => outcome?,
    };
    let mut past = BTreeMap::new();
    for series in check.series() {
        let memos: Vec<(i64, String)> =
            client.json(client.get(&["streams", stream, "memos"]).query(&[("series", series)])).await?;
        past.insert(
            series,
            memos.into_iter().filter_map(|(start, memo)| Some((start, Memo::decode(&memo)?))).collect(),
        );
    }
    Ok(past)
}

fn recordings(check: &Check, mut report: Report, demands: &[Demand]) -> Vec<Recording> {
    // Unmet demands fail the run, so they must be recorded too.
    let now_ms = lancer_model::now_ms();
    for Demand { name, check, value, failure, .. } in demands {
        let result = RuleResult {
            verdict: if failure.is_some() { Verdict::Fail } else { Verdict::Pass },
            value: Some((*value).into()),
            rows: report.rows,
            ..RuleResult::default()
        };
        report.rules.push(lancer_check::Checked {
            spec: RuleSpec { name: Some(format!("{BUILT_IN_PREFIX}{name}")), ..RuleSpec::new(check) },
            series: None,
            windows: vec![Judged { span: now_ms..now_ms, results: vec![result], memo: None }],
        });
    }
    let window = |Judged { span, results, memo }| RecordedWindow {
        start_ms: span.start,
        end_ms: span.end,
        results,
        memo: memo.as_ref().map(|(_, memo)| memo.encode()),
        step_ms: memo.map(|(start_ms, _)| start_ms).filter(|start_ms| *start_ms != span.start),
    };
    let recording = |checked: lancer_check::Checked| {
        let notify =
            checked.spec.notify.clone().or(Some(check.spec.notify.clone()).filter(|names| !names.is_empty()));
        let (series, keep_ms) = checked.series.unwrap_or_default();
        Recording {
            rule: RuleSpec { notify, ..checked.spec },
            series,
            keep_ms,
            windows: checked.windows.into_iter().map(window).collect(),
        }
    };
    report.rules.into_iter().map(recording).collect()
}
