//! Users' unit tests for their rules: made-up events, and what the rules should say of them.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lancer_model::api::{RuleResult, SourceFile, Verdict, describe_group, plain};
use lancer_model::{Format, Period, RuleSpec, suggest, yaml};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Check, CsvOptions, Error, FileFormat, Inputs, Result, TestCase};

const MAX_REPEAT: u64 = 10_000_000;

/// A set of rules, and the tests to run against them.
#[derive(Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
struct Suite {
    /// The path of a rules file or a stream's file, relative to this file.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    rules_file: Option<PathBuf>,
    /// The stream to test, if `rules_file` defines several.
    stream: Option<String>,
    /// Rules defined inline.
    #[serde(default)]
    rules: Vec<RuleSpec>,
    /// The tests. Each runs independently.
    tests: Vec<Test>,
}

/// A test: input events, and the results expected from the rules.
#[derive(Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
struct Test {
    /// The test's name, as shown in the results.
    name: String,
    /// The input events: objects, or raw lines of text.
    #[serde(default)]
    events: Vec<Value>,
    /// A file of input events, read in addition to `events`.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    input: Option<PathBuf>,
    /// Judges the events in windows of this length, by event time.
    window: Option<Period>,
    /// The expected result for each rule name: a verdict, an object with any of `verdict`, `value`, `rows`, `skipped`,
    /// `group` and `window_start`, or a list of these.
    expect: BTreeMap<String, Value>,
}

/// An expected result. Omitted fields match anything.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Expected {
    group: Map<String, Value>,
    window_start: Option<jiff::Timestamp>,
    verdict: Option<Verdict>,
    value: Option<f64>,
    rows: Option<u64>,
    skipped: Option<u64>,
}

/// Runs the tests in a file. `read` is given the paths that it names, which are relative to `dir`.
pub fn run_tests(
    file: &SourceFile,
    dir: &Path,
    read: impl Fn(&Path) -> std::result::Result<SourceFile, String>,
) -> Result<Vec<TestCase>> {
    let mut cases = Vec::new();
    for suite in yaml::parse::<Suite>(file)? {
        let rules_file =
            suite.rules_file.as_ref().map(|path| read(&dir.join(path))).transpose().map_err(Error)?;
        for test in &suite.tests {
            let mut check =
                Check::new(rules_file.clone(), suite.stream.as_deref(), suite.rules.clone(), test.window)?;
            check.is_of_a_stream = true;
            let lines = test
                .run(&check, dir)
                .map_err(|error| Error(format!("{}: test `{}`: {error}", file.name, test.name)))?;
            cases.push(TestCase {
                name: test.name.clone(),
                verdict: if lines.is_empty() { Verdict::Pass } else { Verdict::Fail },
                lines,
            });
        }
    }
    if cases.is_empty() {
        return Err(Error(format!("{} has no `tests:`", file.name)));
    }
    Ok(cases)
}

impl Test {
    /// Runs the test, and returns each mismatch with the expected results.
    fn run(&self, check: &Check, dir: &Path) -> Result<Vec<String>> {
        let are_lines = matches!(&check.spec.format, FileFormat::Events(format) if *format != Format::Json && !format.is_binary())
            && self.events.iter().all(Value::is_string);
        let events = self
            .write_events(if are_lines { ".txt" } else { ".ndjson" })
            .map_err(|error| Error(error.to_string()))?;
        let paths: Vec<_> = [events.path().to_owned()]
            .into_iter()
            .chain(self.input.iter().map(|path| dir.join(path)))
            .collect();
        let options = check.options((!are_lines).then_some(FileFormat::Auto), CsvOptions::default());
        let report =
            check.run(&Arc::new(Inputs::open(&paths, options, Arc::default())?), &BTreeMap::new())?;
        if self.expect.is_empty() {
            return Err(Error("`expect` is empty; give the expected result of at least one rule".into()));
        }
        let mut mismatches = Vec::new();
        for (rule, expected) in &self.expect {
            let results: Vec<_> = report.results().filter(|result| result.rule == *rule).collect();
            if results.is_empty() {
                return Err(Error(format!(
                    "there is no rule `{rule}`{}",
                    suggest(rule, check.spec.rules.iter().map(RuleSpec::name))
                )));
            }
            for expected in expected.as_array().map_or(std::slice::from_ref(expected), Vec::as_slice) {
                let whole = if expected.is_string() {
                    serde_json::json!({"verdict": expected})
                } else {
                    expected.clone()
                };
                let expected: Expected = serde_json::from_value(whole)
                    .map_err(|error| Error(format!("in `expect` for rule `{rule}`: {error}")))?;
                mismatches.extend(expected.mismatch(&results).map(|mismatch| format!("{rule}: {mismatch}")));
            }
        }
        Ok(mismatches)
    }

    fn write_events(&self, suffix: &str) -> io::Result<tempfile::NamedTempFile> {
        let file = tempfile::Builder::new().suffix(suffix).tempfile()?;
        let mut out = BufWriter::new(file.as_file());
        for mut event in self.events.iter().cloned() {
            let times = event
                .as_object_mut()
                .and_then(|event| event.shift_remove("_repeat"))
                .map_or(Some(1), |times| times.as_u64());
            let times = times.filter(|times| *times <= MAX_REPEAT).ok_or_else(|| {
                io::Error::other(format!("`_repeat` must be a whole number, up to {MAX_REPEAT}"))
            })?;
            let line = plain(&event);
            (0..times).try_for_each(|_| writeln!(out, "{line}"))?;
        }
        out.flush()?;
        drop(out);
        Ok(file)
    }
}

impl Expected {
    /// Compares the expectation with the worst of the results that it applies to, and describes any mismatch.
    fn mismatch(&self, results: &[&RuleResult]) -> Option<String> {
        let is_about = |result: &&&RuleResult| {
            let has = |(key, value): (&String, &Value)| {
                result.group.get(key).is_some_and(|found| plain(found) == plain(value))
            };
            self.group.iter().all(has)
                && self.window_start.is_none_or(|start| result.window_start == Some(start))
        };
        let badness = |result: &&&RuleResult| {
            [Verdict::NoData, Verdict::Pass, Verdict::Warn, Verdict::Fail, Verdict::Error]
                .iter()
                .position(|verdict| *verdict == result.verdict)
        };
        let Some(result) = results.iter().filter(is_about).max_by_key(badness) else {
            return Some(
                format!(
                    "there is no result for {} {}",
                    describe_group(&self.group),
                    self.window_start.map(|start| start.to_string()).unwrap_or_default()
                )
                .trim_end()
                .to_owned(),
            );
        };
        let value = result.value.as_ref().and_then(serde_json::Number::as_f64);
        let is_near = |expected: f64| {
            value.is_some_and(|value| {
                (value - expected).abs() <= 1e-4 * expected.abs().min(1.0) + 1e-12 * expected.abs()
            })
        };
        let wrong = [
            self.verdict.filter(|verdict| *verdict != result.verdict).map(|verdict| verdict.to_string()),
            self.value.filter(|value| !is_near(*value)).map(|value| format!("the value {value}")),
            self.rows.filter(|rows| *rows != result.rows).map(|rows| format!("{rows} rows")),
            self.skipped.filter(|rows| *rows != result.skipped).map(|rows| format!("{rows} skipped")),
        ];
        let wrong: Vec<_> = wrong.into_iter().flatten().collect();
        let RuleResult { verdict, rows, skipped, note, group, .. } = result;
        let context = [describe_group(group), note.clone().unwrap_or_default()]
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(|part| format!("; {part}"));
        let value = value.map_or("no value".to_owned(), |value| format!("the value {value}"));
        (!wrong.is_empty()).then(|| {
            format!(
                "expected {}, but found {verdict} with {value}, {rows} rows and {skipped} skipped{}",
                wrong.join(" and "),
                context.collect::<String>()
            )
        })
    }
}

#[test]
fn the_reference_is_current() {
    let yaml = lancer_reference::Yaml::new("tests", "Unit tests of rules").of::<Suite>();
    lancer_reference::check_yaml(&yaml.with_shorthand("RuleSpec"));
}
