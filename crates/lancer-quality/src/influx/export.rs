//! Copies a stream's results, of both paths, from the catalog to the CQ table.

use std::collections::BTreeSet;
use std::fmt::Write;

use lancer_catalog::{ResultsCursor, WindowResults};
use lancer_influx::{push_tag, string_value, tag_value};
use lancer_model::influx::RulePath;
use lancer_model::now_ms;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{CQ, Influx, LINES_AT_ONCE_BYTES};
use crate::{Job, Result};

/// How many groups of one stream's rules get a series of their own.
const MAX_SERIES: usize = 2000;
const PAGES_AT_ONCE: usize = 10;

/// The export's progress. The points depend only on this state and the results, so a replay writes the same points.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Export {
    cursor: ResultsCursor,
    /// Hashes of the series that have a group.
    series: BTreeSet<u32>,
}

impl Export {
    /// Copies some of the results of the windows that had closed by `judged_ms`. The rest wait in the catalog.
    /// Returns whether none is left.
    pub(crate) async fn advance(&mut self, influx: &Influx, job: &Job, judged_ms: i64) -> Result<bool> {
        for _ in (0..PAGES_AT_ONCE).take_while(|_| !influx.is_resting()) {
            let from = self.cursor.max((now_ms() - CQ.1.ms(), 0, 0));
            let mut page = job.quality.buffer.catalog().results(job.stream.id, None, from).await?;
            page.retain(|window| window.closed_ms <= judged_ms);
            let (mut next, mut lines) = (self.clone(), String::new());
            for window in &page {
                if lines.len() < LINES_AT_ONCE_BYTES {
                    next.add(job.stream.name(), window, &mut lines);
                }
            }
            if page.is_empty() || influx.write(CQ.0, lines).await.is_none() {
                return Ok(page.is_empty());
            }
            *self = next;
        }
        Ok(false)
    }

    fn add(&mut self, stream: &str, window: &WindowResults, lines: &mut String) {
        self.cursor = window.cursor();
        let mut start = "results".to_owned();
        push_tag(&mut start, "stream", stream);
        push_tag(&mut start, "rule_id", &tag_value(&window.rule.as_str().into()));
        for (result, position) in window.results.iter().zip(0..) {
            let (mut series, mut fields) =
                (start.clone(), format!("verdict=\"{}\",rows={}i", result.verdict, result.rows));
            let mut time_ns = result
                .window_start
                .map_or(window.end_ms, |start| start.as_millisecond())
                .saturating_mul(1_000_000);
            if !result.group.is_empty() {
                let group = Value::from(result.group.clone()).to_string();
                let hash = xxh3_64(format!("{start},{group}").as_bytes()) as u32;
                if self.series.contains(&hash) || (self.series.len() < MAX_SERIES && self.series.insert(hash))
                {
                    push_tag(&mut series, "group", &group);
                } else {
                    push_tag(&mut series, "group", "(many)");
                    _ = write!(fields, ",of={}", string_value(&group));
                    time_ns += position;
                }
            }
            if let Some(value) = result.value.as_ref().and_then(serde_json::Number::as_f64) {
                _ = write!(fields, ",value={value:?}");
            }
            let path = if result.path == Some(RulePath::Table) { "table" } else { "streaming" };
            _ = writeln!(lines, "{series} {fields},path=\"{path}\" {time_ns}");
        }
    }
}

#[cfg(test)]
mod tests {
    use lancer_model::api::RuleResult;

    use super::*;

    #[test]
    fn a_group_past_2000_is_a_field() {
        let result = |n: u32| RuleResult {
            group: [("k".to_owned(), Value::from(n))].into_iter().collect(),
            ..RuleResult::default()
        };
        let results = (0..=2000).map(result).collect();
        let window = WindowResults { version: 1, rule: "r".into(), end_ms: 1000, closed_ms: 1000, results };
        let mut lines = String::new();
        Export::default().add("s", &window, &mut lines);
        let many: Vec<_> = lines.lines().filter(|line| line.contains("group=(many)")).collect();
        assert_eq!((lines.lines().count(), many.len()), (2001, 1));
        assert!(many[0].contains(r#",of="{\"k\":2000}""#), "{}", many[0]);
    }
}
