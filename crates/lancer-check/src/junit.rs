//! JUnit XML, which CI systems show as test results.

use std::fmt::Write;

use lancer_model::api::{RuleResult, Verdict, describe_group, rounded};

/// One line of a report.
#[derive(Debug, Clone)]
pub struct TestCase {
    /// The test case's name.
    pub name: String,
    /// The verdict. `no_data` is reported as a skipped test, and `warn` as a passed test.
    pub verdict: Verdict,
    /// The details. The first line is the summary.
    pub lines: Vec<String>,
}

impl TestCase {
    /// The case of one result of a rule with this check.
    pub fn of(result: &RuleResult, check: &str) -> Self {
        let name = [
            result.rule.clone(),
            describe_group(&result.group),
            result.window_start.map(|start| start.to_string()).unwrap_or_default(),
        ];
        let value = result.value.as_ref().map(|value| {
            format!("the value is {}, against `{check}`, in {} rows", rounded(value), result.rows)
        });
        let lines =
            value.into_iter().chain(result.note.clone()).chain(result.causes.iter().map(ToString::to_string));
        Self {
            name: name.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "),
            verdict: result.verdict,
            lines: lines.chain(result.samples.iter().map(ToString::to_string)).collect(),
        }
    }
}

/// A report of one suite.
pub fn junit(suite: &str, cases: &[TestCase]) -> String {
    let [failures, errors, skipped] = [Verdict::Fail, Verdict::Error, Verdict::NoData]
        .map(|verdict| cases.iter().filter(|case| case.verdict == verdict).count());
    let (suite, counts) = (
        escape(suite),
        format!(r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}""#, cases.len()),
    );
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n<testsuite name=\"{suite}\" {counts}>\n"
    );
    for TestCase { name, verdict, lines } in cases {
        let (summary, text) =
            (escape(lines.first().map_or("no data", String::as_str)), escape(&lines.join("\n")));
        let body = match verdict {
            Verdict::Pass => String::new(),
            Verdict::Warn => format!("<system-out>warn: {text}</system-out>"),
            Verdict::Fail => format!(r#"<failure message="{summary}">{text}</failure>"#),
            Verdict::Error => format!(r#"<error message="{summary}">{text}</error>"#),
            Verdict::NoData => format!(r#"<skipped message="{summary}"/>"#),
        };
        _ = writeln!(xml, r#"  <testcase classname="{suite}" name="{}">{body}</testcase>"#, escape(name));
    }
    xml + "</testsuite>\n</testsuites>\n"
}

/// Escapes text for XML. Most control characters are replaced, since XML cannot hold them even escaped.
fn escape(text: &str) -> String {
    let text = text
        .replace(|c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
